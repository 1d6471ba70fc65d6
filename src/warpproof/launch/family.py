"""A launch at every size: arrays, a grid and parameters that are expressions over names."""

import ast
import re
from collections.abc import Sequence

from warpproof.findings import InputError
from warpproof.launch import arg_syntax
from warpproof.launch.model import ELEMENT_BYTES, KINDS, Family, Shaped, ShapedLaunch

_ARRAY = re.compile(r"\s*(\w+)\s*\[(.*)\]\s*(?::\s*(\w+))?\s*(?:=(.*)\.\.(.*))?", re.DOTALL)
_MOST_CHARACTERS = 2000
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod, ast.Pow, ast.USub, ast.UAdd)
_LOGIC = (ast.And, ast.Or, ast.Not, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_STRUCTURE = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Name, ast.Load, ast.Tuple)


def expression(text: str | int) -> ast.expr:
    """Only parsed, and never run."""
    try:
        if len(str(text)) > _MOST_CHARACTERS:
            raise ValueError
        tree = ast.parse(str(text).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"`{str(text)[:80]}` is not an expression") from None
    for node in ast.walk(tree):
        is_extreme = (
            isinstance(node, ast.Call) and ast.unparse(node.func) in ("min", "max") and node.args
        )
        is_integer = isinstance(node, ast.Constant) and isinstance(node.value, int)
        if not (is_extreme or is_integer or isinstance(node, _ARITHMETIC + _LOGIC + _STRUCTURE)):
            raise InputError(f"`{text}`: use integers, names, + - * // %, min, max and comparisons")
    return tree


def listed(given: str | int | Sequence[str | int]) -> tuple[str, ...]:
    """Text may hold several, with commas."""
    if not isinstance(given, str | int):
        return tuple(ast.unparse(expression(it)) for it in given)
    tree = expression(given)
    return tuple(map(ast.unparse, tree.elts if isinstance(tree, ast.Tuple) else [tree]))


def array(name: str, text: str, contents: Sequence[str | int] | None = None) -> Shaped:
    """`f32[rows,cols]:in`, or `i32[n]:in=0..vocab` with a range of contents."""
    if not (match := _ARRAY.fullmatch(text)) or match[3] not in (None, *KINDS):
        raise InputError(f"array `{name}`: `{text}` should read like f32[rows,cols]:in")
    if match[1] not in ELEMENT_BYTES:
        raise InputError(
            f"array `{name}`: unknown type `{match[1]}`; use {' '.join(ELEMENT_BYTES)}"
        )
    ends = listed(contents if contents is not None else match.group(4, 5) if match[4] else ())
    if len(ends) not in (0, 2) or (ends and match[1][0] not in "iu"):
        raise InputError(f"array `{name}`: a range has two ends, and is for integers")
    return Shaped(name, match[1], listed(match[2].strip() or 1), ends, match[3] == "index")


def parameter(text: str) -> str:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    if kind == "int" or (kind in ELEMENT_BYTES and kind[0] in "iu"):
        expression(rest)
    elif kind == "ptr":
        expression(rest.partition("+")[2] or 0)
    elif kind in ("struct", "tensormap"):
        if kind == "tensormap":
            raise InputError("`bounds` takes no tensor map")
        for field in rest.split(","):
            parameter(field.partition("@")[0])
    else:
        arg_syntax.parameter(text)
    return text


def launch(
    grid: str | int | Sequence[str | int], parameters: Sequence[str], shared: str | int
) -> ShapedLaunch:
    if not 1 <= len(extents := listed(grid)) <= 3:
        raise InputError("grid: give one to three extents")
    return ShapedLaunch(
        (*extents, "1", "1")[:3], tuple(map(parameter, parameters)), listed([shared])[0]
    )


def family(
    requires: Sequence[str], arrays: Sequence[Shaped], launches: Sequence[ShapedLaunch]
) -> Family:
    names = [it.name for it in arrays]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"array `{twice[0]}` is declared twice")
    return Family(listed(requires), tuple(arrays), tuple(launches))
