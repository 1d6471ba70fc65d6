"""Data-parallel primitives: an operand that comes from another lane."""

import re
from collections.abc import Callable

from warpproof.frontend.gcn.registers import Wave
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir.builder import Word
from warpproof.ir.types import PRED, U32

_NONE = -1
_SOURCES: dict[str, Callable[..., int]] = {
    "quad_perm": lambda lane, *picks: lane & ~3 | picks[lane & 3] & 3,
    "row_shl": lambda lane, by: lane + by if lane % 16 + by < 16 else _NONE,
    "row_shr": lambda lane, by: lane - by if lane % 16 >= by else _NONE,
    "row_ror": lambda lane, by: lane & ~15 | (lane - by) % 16,
    "wave_shl": lambda lane, _: lane + 1 if lane < 63 else _NONE,
    "wave_shr": lambda lane, _: lane - 1,
    "wave_rol": lambda lane, _: (lane + 1) % 64,
    "wave_ror": lambda lane, _: (lane - 1) % 64,
    "row_mirror": lambda lane: lane ^ 15,
    "row_half_mirror": lambda lane: lane ^ 7,
    "row_bcast": lambda lane, last: {15: (lane & ~15) - 1, 31: (lane & 32) - 1}[last],
    "row_newbcast": lambda lane, which: lane & ~15 | which & 15,
}


def from_lanes(wave: Wave, value: Word, sources: Word) -> tuple[Word, Word]:
    """The value in each lane's source, and whether that lane is in EXEC."""
    return (
        wave.exchange("permute", U32, value, sources),
        wave.exchange("permute", PRED, wave.exec, sources),
    )


def moved(wave: Wave, value: Word, modifiers: dict[str, str]) -> tuple[Word, Word]:
    """The operand, and the lanes that may write the result."""
    try:
        name = next(it for it in modifiers if it in _SOURCES)
        settings = [int(it, 0) for it in re.findall(r"\w+", modifiers.pop(name))]
        sources = [_SOURCES[name](lane, *settings) for lane in range(64)]
        rows, banks = (int(modifiers.pop(it, "15"), 0) for it in ("row_mask", "bank_mask"))
    except (StopIteration, LookupError, TypeError, ValueError):
        raise Unsupported("this DPP control") from None
    value, is_active = from_lanes(wave, value, wave.by_lane([it % 64 for it in sources]))
    is_valid = wave.by_lane([it != _NONE for it in sources], PRED).choose(is_active, 0)
    enabled = wave.by_lane([rows >> n // 16 & banks >> n // 4 % 4 & 1 for n in range(64)], PRED)
    # Both `bound_ctrl:0` and `bound_ctrl:1` are spellings of the bit that is set.
    gives_zero = modifiers.pop("bound_ctrl", None) is not None
    return is_valid.choose(value, 0), enabled if gives_zero else enabled.choose(is_valid, 0)
