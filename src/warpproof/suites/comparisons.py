"""Tells from the stack why host code reads a tensor: to compare, to assert, or to go by it."""

import ast
import linecache
import re
import sys
from functools import cache
from types import FrameType

from msgspec import Struct
from torch import Tensor

from warpproof.findings import Location
from warpproof.frontend.torch.frames import is_users, stack_from
from warpproof.suites.tape import Slot

_COMPARING = re.compile(r"(^|_)(all)?close(_|$)|assert_?equal", re.IGNORECASE)
_NEAR = 0.2


class Comparison(Struct, eq=False):
    sides: tuple[Slot, Slot]
    end: int
    """How many steps came before it."""
    location: Location
    is_claimed: bool
    """False if the difference is only measured, as for printing."""


def comparing_frame() -> tuple[FrameType, list[Tensor]] | None:
    """The innermost function with a name such as `assert_close`, and its first two tensors."""
    for frame in stack_from(sys._getframe()):
        if _COMPARING.search((code := frame.f_code).co_name) and not code.co_name.startswith(
            "test"
        ):
            values = map(frame.f_locals.get, code.co_varnames[: code.co_argcount])
            pair = [it for it in values if isinstance(it, Tensor)][:2]
            if len(pair) == 2:
                return frame, pair
    return None


def _purpose(node: ast.AST) -> str | None:
    match node:
        case ast.Assert():
            return "assert"
        case ast.Expr(ast.Call(ast.Name("print"))):
            return "print"
    return None


@cache
def _purposes(file: str) -> dict[int, str]:
    nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    statements = [it for it in nodes if isinstance(it, ast.stmt)]
    lines = ((line, it) for it in statements for line in range(it.lineno, (it.end_lineno or 0) + 1))
    return {line: purpose for line, it in lines if (purpose := _purpose(it))}


def statement() -> str | None:
    """`assert` or `print`, if the user's code is in one. What those read decides no tensor."""
    frame = next(filter(is_users, stack_from(sys._getframe())), None)
    return frame and _purposes(frame.f_code.co_filename).get(frame.f_lineno)


def are_near(first: Tensor, second: Tensor) -> bool:
    """Two that are far apart are expected to differ, or the test fails by itself."""
    if first.shape != second.shape or first.is_complex() or second.is_complex():
        return False
    left, right = (it.detach().double().nan_to_num(0, 0, 0) for it in (first, second))
    return bool(first.numel() and (left - right).norm() <= _NEAR * right.norm() + 1e-6)
