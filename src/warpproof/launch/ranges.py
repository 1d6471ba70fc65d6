"""The ranges that a user gives to inputs, as flags, arguments and case files spell them."""

import sys
from collections.abc import Mapping, Sequence
from numbers import Real

from warpproof.findings import EVERY_INPUT, InputError, Range
from warpproof.launch.arg_syntax import as_float, number

Spelled = float | Sequence[float]
"""The two ends, or else the largest size."""
Ranges = Spelled | Mapping[str, Spelled]


def range_flag(text: str) -> tuple[str, Spelled]:
    name, _, ends = text.rpartition("=")
    numbers = [number(end, f"range `{text}`") for end in ends.split(",")]
    return name.strip() or EVERY_INPUT, numbers if numbers[1:] else numbers[0]


def by_name(given: Ranges | None) -> dict[str, Range]:
    if given is None or isinstance(given, Mapping):
        return {name: _range(name, spelled) for name, spelled in (given or {}).items()}
    return {EVERY_INPUT: _range(EVERY_INPUT, given)}


def _range(name: str, spelled: object) -> Range:
    match spelled:
        case Real() if not spelled < 0 and spelled == spelled:
            return -_finite(spelled), _finite(spelled)
        case [Real() as low, Real() as high] if low <= high:
            return _finite(low), _finite(high)
    whose = "the range" if name == EVERY_INPUT else f"the range of `{name}`"
    raise InputError(f"{whose} is {spelled!r}; give its low and high ends, or the largest size")


def _finite(end: Real) -> float:
    value = as_float(end) if isinstance(end, int) else float(end)
    return max(min(value + 0.0, sys.float_info.max), -sys.float_info.max)
