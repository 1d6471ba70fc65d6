"""What a run compares, and which values it looks at besides."""

import sys
from collections.abc import Callable
from types import FrameType

import torch
from msgspec import Struct
from torch import Tensor

from warpproof.findings import Location
from warpproof.frontend.torch.frames import is_users, stack_from
from warpproof.suites.statements import Scope, comparing_call, is_estimating, statement
from warpproof.suites.tape import Slot, Tape, is_plain

_NEAR = 0.2
_SIZES = frozenset(["abs", "linalg_vector_norm"])
_MEASURING = _SIZES | {"max", "amax", "mean", "sum", "lt", "le", "all", "_to_copy", "clone"}


class Comparison(Struct, eq=False):
    sides: tuple[Slot, Slot]
    end: int
    """How many steps came before it."""
    location: Location
    is_claimed: bool = False
    """False if the difference is only measured, as for printing."""


class Read(Struct):
    slots: list[Slot]
    end: int
    location: Location


class _Call(Struct):
    """Of a comparing function. Its pair counts unless it says more exactly what it compares."""

    scope: Scope
    pair: Comparison | None
    is_claimed: bool
    inner: list[Comparison] = []


def _are_near(first: Tensor, second: Tensor) -> bool:
    """Two that are far apart are expected to differ, or the test fails by itself."""
    left, right = (it.detach().double().nan_to_num(0, 0, 0) for it in (first, second))
    return bool(first.numel() and (left - right).norm() <= _NEAR * right.norm() + 1e-6)


class Looks:
    def __init__(self, tape: Tape, place_of: Callable[[FrameType | None], Location]) -> None:
        self._tape, self._place_of = tape, place_of
        self.comparisons: list[Comparison] = []
        self.deciding: list[Read] = []
        """What host code may have gone by."""
        self.tested: list[Read] = []
        self._pending: list[tuple[Scope, Read]] = []
        """These decide something only if their scope goes on to do it."""
        self._calls: list[_Call] = []
        self._differences: dict[int, tuple[Comparison, bool]] = {}
        """For a storage, the two tensors whose distance it holds, and whether that is a size."""

    def note_operator(self, name: str, operands: list[Tensor], result: Tensor) -> None:
        """Keeps track of `(a - b).abs().max()`."""
        first, made = (self._tape.slot(it).storage for it in (operands[0], result))
        known = self._differences.get(first)
        is_whole = operands[0].nbytes == operands[0].untyped_storage().nbytes()
        self._differences.pop(made, None)
        if name == "sub" and len(operands) == 2 and first != made:
            if found := self._comparison(operands):
                self._differences[made] = found, False
        elif name in _MEASURING and known and is_whole:
            self._differences[made] = known[0], known[1] or name in _SIZES

    def note_match(self, pair: list[Tensor]) -> None:
        """`allclose` or `equal` holds."""
        self.tested.append(self._read(pair))
        if found := self._comparison(pair):
            self._add(found, is_claimed=True)

    def note_read(self, tensors: list[Tensor], is_harmless: bool = False) -> None:
        read, call = self._read(tensors), self._call()
        scope = call.scope if call else statement()
        purpose = scope and scope.purpose
        if not (is_harmless or purpose == "print"):
            self.tested.append(read)
        if (known := self._differences.get(read.slots[0].storage)) and known[1]:
            self._add(known[0], is_claimed=purpose == "bound")
        elif scope and not is_harmless:
            self._pending.append((scope, read))
        elif not is_harmless:
            self.deciding.append(read)

    def note_work(self, is_launch: bool = True) -> None:
        """A launch or a comparison may rest on what its own statement has read."""
        running = [it for it in self._pending if it[0].is_running]
        self._pending = [it for it in running if it[0].purpose == "compare" and not is_launch]
        self.deciding += [
            read for scope, read in running if is_launch or scope.purpose != "compare"
        ]

    def settle(self) -> None:
        """A comparing function that raised has claimed nothing."""
        ended = [it for it in self._calls if not it.scope.is_running]
        self._calls = [it for it in self._calls if it.scope.is_running]
        self._pending = [it for it in self._pending if it[0].is_running]
        for call in (it for it in ended if it.scope.has_returned):
            for found in call.inner or filter(None, [call.pair]):
                found.is_claimed = call.is_claimed
                self.comparisons.append(found)

    def _read(self, tensors: list[Tensor]) -> Read:
        return Read(list(map(self._tape.slot, tensors)), len(self._tape.steps), self._caller())

    def _call(self) -> _Call | None:
        if (found := comparing_call()) is None:
            return None
        scope, pair = found
        if known := next((it for it in self._calls if it.scope == scope), None):
            return known
        self.settle()
        self.note_work(is_launch=False)
        outer = statement(scope.frame.f_back)
        is_claimed = not (outer and outer.purpose in ("deny", "print"))
        self._calls.append(_Call(scope, self._comparison(pair), is_claimed))
        return self._calls[-1]

    def _add(self, found: Comparison, is_claimed: bool) -> None:
        self.note_work(is_launch=False)
        found.is_claimed |= is_claimed
        known = call.inner if (call := self._call()) else self.comparisons
        known += [found] * (found not in known)

    def _comparison(self, pair: list[Tensor]) -> Comparison | None:
        if not self._tape.launches or any(it.is_complex() or not is_plain(it) for it in pair):
            return None
        shapes = zip(*(reversed(it.shape) for it in pair))
        if any(a != b and 1 not in (a, b) for a, b in shapes) or is_estimating():
            return None
        first, second = torch.broadcast_tensors(*pair)
        if first.numel() > max(it.numel() for it in pair) or not _are_near(first, second):
            return None
        sides = self._tape.slot(first), self._tape.slot(second)
        return Comparison(sides, len(self._tape.steps), self._caller())

    def _caller(self) -> Location:
        """The line that asks for a comparison, and not one inside a helper."""
        found = comparing_call()
        start = found[0].frame.f_back if found else sys._getframe()
        return self._place_of(next(filter(is_users, stack_from(start)), None))
