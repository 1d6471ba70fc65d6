"""What `item()` gives for a symbolic f32, which host code may only compare, or hand on to C++.

C++ gets a signalling NaN that names it, so arithmetic and comparisons trap. Only a change of sign
does not. That shows on one of two calls, since they get NaNs of opposite signs.
"""

from collections.abc import Callable
from functools import partialmethod
from typing import NoReturn

import numpy as np

from warpproof.findings import Stop
from warpproof.ir.types import Lanes

_TAG, _TAG_MASK, MOST = 0x7F9A0000, 0x7FBF0000, 1 << 16
_USES = """bool float int index complex abs neg pos round trunc floor ceil format hash array"""
_ARITHMETIC = "add sub mul truediv floordiv mod pow"


class Unread:
    def __init__(
        self,
        ref: int,
        number: int,
        is_negative: bool,
        refusal: Stop,
        abort: Callable[[Stop], BaseException],
        compare: Callable[[str, float, bool], bool] | None,
    ) -> None:
        self.ref, self.refusal, self._abort = ref, refusal, abort
        self.bits = _TAG | number | is_negative << 31
        self._compare = compare
        """Set if the source shows that nothing else is done with it."""
        self.is_handed_on = False

    @property
    def is_used(self) -> bool:
        """One that is not may have gone where we cannot see it."""
        return self.is_handed_on or self._compare is not None

    def _test(self, name: str, is_swapped: bool, other: object) -> bool:
        if not (self._compare and isinstance(other, int | float)):
            self._refuse()
        return self._compare(name, other, is_swapped)

    __lt__, __gt__ = partialmethod(_test, "lt", False), partialmethod(_test, "lt", True)
    __le__, __ge__ = partialmethod(_test, "le", False), partialmethod(_test, "le", True)

    def __eq__(self, other: object) -> bool:
        return self._test("eq", False, other)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise self._abort(self.refusal)


for _name in (*_USES.split(), *(side + it for it in _ARITHMETIC.split() for side in ("", "r"))):
    setattr(Unread, f"__{_name}__", Unread._refuse)


def tags_in(data: bytes) -> Lanes:
    """The positions of the words that are such NaNs, or were."""
    return np.flatnonzero(np.frombuffer(data, "<u4", len(data) // 4) & _TAG_MASK == _TAG)
