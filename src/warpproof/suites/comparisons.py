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


@cache
def _asserting_lines(file: str) -> frozenset[int]:
    nodes = ast.walk(ast.parse("".join(linecache.getlines(file))))
    spans = (range(it.lineno, (it.end_lineno or 0) + 1) for it in nodes if type(it) is ast.Assert)
    return frozenset().union(*spans)


def is_asserting() -> bool:
    """What an `assert` statement reads can only make it raise."""
    frame = next(filter(is_users, stack_from(sys._getframe())), None)
    return frame is not None and frame.f_lineno in _asserting_lines(frame.f_code.co_filename)


def are_near(first: Tensor, second: Tensor) -> bool:
    """Two that are far apart are expected to differ, or the test fails by itself."""
    if first.shape != second.shape or first.is_complex() or second.is_complex():
        return False
    left, right = (it.detach().double().nan_to_num(0, 0, 0) for it in (first, second))
    return bool(first.numel() and (left - right).norm() <= _NEAR * right.norm() + 1e-6)
