"""Writes a value as a short formula."""

import re
from collections import defaultdict
from functools import cache

import numpy as np

from warpproof.graph.refs import INDEX_MASK, NODE, source_of
from warpproof.graph.terms import Terms
from warpproof.ir import floats
from warpproof.ir.operations import only_changes_format
from warpproof.ir.types import F64, Type

_INFIX = {
    "or": ("|", 1),
    "xor": ("^", 2),
    "and": ("&", 3),
    "eq": ("==", 0),
    "lt": ("<", 0),
    "le": ("<=", 0),
    "shl": ("<<", 4),
    "shr": (">>", 4),
    "add": ("+", 5),
    "sub": ("-", 5),
    "mul": ("*", 6),
    "div": ("/", 6),
    "rem": ("%", 6),
}
_DEEPEST, _LONGEST, _MOST_STEPS = 12, 160, 30_000
_FEWEST_IN_A_RANGE = 4
_INDEX = re.compile(r"(?<=[\[,])\d+(?=[,\]+])")
_FOLDS = {"add": "sum", "fma": "sum", "dot": "sum", "min": "min", "max": "max"}


def number(bits: int, type: Type) -> str:
    """As few digits as tell it from its neighbours."""
    if not type.is_float:
        return str(type.signed_value(bits))
    value = floats.decode_one(bits, type)
    return str(value if type is F64 else np.float32(value)).removesuffix(".0")


def _as_range(name: str, texts: list[str]) -> str | None:
    """Terms that differ only in indices that go up in equal steps."""
    rows = np.array(sorted([*map(int, _INDEX.findall(it))] for it in texts))
    steps = np.diff(rows, axis=0)
    if len(texts) < _FEWEST_IN_A_RANGE or not steps.any() or (steps != steps[0]).any():
        return None
    variable = next(it for it in "ijklmnpqrstuv" if f"for {it} in" not in texts[0])

    def index(start: int, step: int) -> str:
        moving = {0: "", 1: variable, -1: f"-{variable}"}.get(step, f"{step}*{variable}")
        return "+".join(filter(None, [str(start or ""), moving])).replace("+-", "-") or "0"

    indices = map(index, rows[0].tolist(), steps[0].tolist())
    term = _INDEX.sub(lambda _: next(indices), texts[0])
    return f"{name}({term} for {variable} in range({len(texts)}))"


def _folded(name: str, terms: list[str]) -> tuple[str, int]:
    groups = defaultdict(list)
    for term in terms if name == "sum" else dict.fromkeys(terms):
        groups[_INDEX.sub("#", term)].append(term)
    parts = []
    for group in groups.values():
        more = [f"... {len(group) - 2} more"] if group[3:] else group[2:]
        parts += [whole] if (whole := _as_range(name, group)) else group[:2] + more
    if len(parts) == 1 and parts[0].startswith(f"{name}("):
        return parts[0], 9
    return (" + ".join(parts), 5) if name == "sum" else (f"{name}({', '.join(parts)})", 9)


class _Writer:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.steps = terms, 0
        self.text = cache(self._text)

    def _text(self, ref: int, type: Type, depth: int, context: int = 0) -> str:
        if ref >= 0:
            return number(ref, type.storage if type.is_float else type)
        if ref < NODE:
            return self.terms.graph.sources[source_of(ref)].element(ref & INDEX_MASK)
        self.steps += 1
        if not depth or self.steps > _MOST_STEPS:
            return "..."
        result, binding = self._of_node(ref, depth, context)
        if len(result) > 4 * _LONGEST:
            return "... " * _LONGEST
        return f"({result})" if binding < context else result

    def _of_node(self, ref: int, depth: int, context: int) -> tuple[str, int]:
        op, operands = self.terms.parts(ref)

        def operand(position: int, binding: int = 0) -> str:
            return self.text(operands[position], op.operands[position], depth - 1, binding)

        if only_changes_format(op):
            return self.text(operands[0], op.operands[0], depth, context), context
        if op.name == "gather":
            return f"{self.terms.graph.sources[op.detail].name}[at byte {operand(0)}]", context
        if (name := _FOLDS.get(op.name)) and (op.name == "dot" or op.type.is_float):
            terms = self._terms(ref, name, op.type, depth - 1)
            if len(terms) >= _FEWEST_IN_A_RANGE or op.name == "dot":
                return _folded(name, terms)
        if op.name in _INFIX:
            sign, binding = _INFIX[op.name]
            return (
                f"{operand(0, binding)} {sign} {operand(1, binding + (sign not in '+*'))}",
                binding,
            )
        if op.name == "fma":
            return f"{operand(0, 6)} * {operand(1, 6)} + {operand(2, 5)}", 5
        if op.name == "select":
            return f"{operand(0)} ? {operand(1, 1)} : {operand(2, 1)}", 0
        name = op.type.name if op.name == "convert" else op.name
        return f"{name}({', '.join(map(operand, range(len(operands))))})", context

    def _terms(self, root: int, name: str, type: Type, depth: int) -> list[str]:
        """Those of a chain of one operation, in any order."""
        found, pending, binding = list[str](), [(root, type)], 5 * (name == "sum")
        while pending and (self.steps <= _MOST_STEPS or not found):
            (ref, type), self.steps = pending.pop(), self.steps + 1
            op, operands = self.terms.parts(ref) if NODE <= ref < 0 else (None, ())
            if op is None or not (_FOLDS.get(op.name) == name or only_changes_format(op)):
                found.append(self.text(ref, type, depth, binding))
                continue
            typed, half = list(zip(operands, op.operands)), len(operands) // 2
            if op.name in ("fma", "dot"):
                pairs = (it for it in zip(typed[:half], typed[half:]) if it[0][0] and it[1][0])
                found += (" * ".join(self.text(*it, depth, 6) for it in pair) for pair in pairs)
            pending += typed[-1:] if op.name in ("fma", "dot") else typed[::-1]
        neutral = {"sum": "0", "max": "-inf", "min": "inf"}[name]
        return [it for it in found if it != neutral] + ["..."] * bool(pending) or [neutral]


def total(addends: list[str]) -> str:
    return _folded("sum", addends)[0].replace("+ -", "- ")[:_LONGEST] or "0"


def factor(terms: Terms, root: int, type: Type) -> str:
    return formula(terms, root, type, _INFIX["mul"][1] + 1)


def formula(terms: Terms, root: int, type: Type, context: int = 0) -> str:
    """As deep as fits a line or two. What lies below that is written `...`."""
    root, text = terms.read(root, type), "..."
    for depth in range(1, _DEEPEST + 1):
        writer = _Writer(terms)
        deeper = writer.text(root, type, depth, context)
        if depth > 1 and writer.steps > _MOST_STEPS:
            break
        if depth == 1 or len(deeper) <= _LONGEST:
            text = deeper
        if "..." not in deeper:
            break
    return text[:_LONGEST]
