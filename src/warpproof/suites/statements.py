"""Tells from the stack why host code reads a tensor: to compare, to assert, or to go by it."""

import ast
import dis
import linecache
import re
import sys
from functools import cache
from types import FrameType
from typing import Literal

from msgspec import Struct
from torch import Tensor

from warpproof.frontend.torch.frames import is_users, stack_from

Purpose = Literal["compare", "bound", "deny", "assert", "print"]
"""`bound` is `assert a < b`, and `deny` is `assert not a`."""
_COMPARING = re.compile(r"(?!test)((.*_)?(all)?close(_|$)|.*assert_?equal)", re.IGNORECASE)


class Scope(Struct):
    """A statement, or a comparing function, whose reads decide nothing outside it."""

    frame: FrameType
    purpose: Purpose
    lines: range = range(sys.maxsize)

    @property
    def is_running(self) -> bool:
        return self.frame in stack_from(sys._getframe()) and self.frame.f_lineno in self.lines

    @property
    def has_returned(self) -> bool:
        """And did not raise."""
        return dis.opname[self.frame.f_code.co_code[self.frame.f_lasti]].startswith("RETURN")


def comparing_call() -> tuple[Scope, list[Tensor]] | None:
    """The innermost function with a name such as `assert_close`, and its first two tensors."""
    for frame in stack_from(sys._getframe()):
        if _COMPARING.match((code := frame.f_code).co_name):
            values = map(frame.f_locals.get, code.co_varnames[: code.co_argcount])
            if len(pair := [it for it in values if isinstance(it, Tensor)][:2]) == 2:
                return Scope(frame, "compare"), pair
    return None


def is_estimating() -> bool:
    """`gradcheck` compares with finite differences."""
    modules = (it.f_globals.get("__name__") for it in stack_from(sys._getframe()))
    return "torch.autograd.gradcheck" in modules


def _purpose(node: ast.AST) -> Purpose | None:
    match node:
        case ast.Assert(ast.Compare(left, [ast.Lt() | ast.LtE() | ast.Eq()])):
            return "assert" if isinstance(left, ast.Constant) else "bound"
        case ast.Assert(ast.UnaryOp(ast.Not())):
            return "deny"
        case ast.Assert():
            return "assert"
        case ast.Expr(ast.Call(ast.Name("print"))):
            return "print"
    return None


@cache
def _purposes(file: str) -> dict[int, tuple[Purpose, range]]:
    found: dict[int, tuple[Purpose, range]] = {}
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.stmt) and (purpose := _purpose(node)):
            lines = range(node.lineno, (node.end_lineno or 0) + 1)
            if not any(isinstance(it, ast.NamedExpr) for it in ast.walk(node)):
                found |= dict.fromkeys(lines, (purpose, lines))
    return found


def statement(start: FrameType | None = None) -> Scope | None:
    """If the user's code is in an `assert` or a `print`."""
    frame = next(filter(is_users, stack_from(start or sys._getframe())), None)
    found = frame and _purposes(frame.f_code.co_filename).get(frame.f_lineno)
    return Scope(frame, *found) if frame and found else None
