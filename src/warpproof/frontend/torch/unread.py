"""What `item()` gives for a symbolic f32, which host code may only hand on to C++ and its kernels.

C++ gets a signalling NaN that names it, so arithmetic and comparisons trap. Only a change of sign
does not. That shows on one of two calls, since they get NaNs of opposite signs.
"""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from warpproof.findings import Stop
from warpproof.ir.types import Lanes

_TAG, _TAG_MASK, MOST = 0x7F9A0000, 0x7FBF0000, 1 << 16
_USES = """bool float int index complex abs neg pos round trunc floor ceil format hash array
    eq ne lt le gt ge"""
_ARITHMETIC = "add sub mul truediv floordiv mod pow"


class Unread:
    def __init__(
        self,
        ref: int,
        number: int,
        is_negative: bool,
        refusal: Stop,
        abort: Callable[[Stop], BaseException],
    ) -> None:
        self.ref, self.refusal, self._abort = ref, refusal, abort
        self.bits = _TAG | number | is_negative << 31
        self.is_handed_on = False

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise self._abort(self.refusal)


for _name in (*_USES.split(), *(side + it for it in _ARITHMETIC.split() for side in ("", "r"))):
    setattr(Unread, f"__{_name}__", Unread._refuse)


def tags_in(data: bytes) -> Lanes:
    """The positions of the words that are such NaNs, or were."""
    return np.flatnonzero(np.frombuffer(data, "<u4", len(data) // 4) & _TAG_MASK == _TAG)
