"""Keeps an input's values in its range."""

import math
from functools import cache

import numpy as np

from warpproof.findings import Range
from warpproof.ir import floats
from warpproof.ir.types import Lanes, Type


def extent(type: Type) -> Range:
    if type.is_float:
        return -floats.largest(type), floats.largest(type)
    return (-type.sign, type.sign - 1) if type.is_signed else (0, type.mask)


@cache
def held(wanted: Range, type: Type) -> Range:
    """The least and the greatest value that the type has there. They cross if it has none."""
    low, high = max(wanted[0], extent(type)[0]), min(wanted[1], extent(type)[1])
    if not type.is_float:
        return math.ceil(low), math.floor(high)
    ends = (
        floats.rounded(np.array([end]), type, mode) for end, mode in ((low, "rp"), (high, "rm"))
    )
    return next(ends).item() + 0.0, next(ends).item() + 0.0


def folded(values: Lanes, type: Type, limits: Range) -> Lanes:
    """Values of the type. Those outside the limits wrap around, so that they stay varied."""
    low, high = map(float, limits)
    with np.errstate(all="ignore"):
        steps = np.nan_to_num(abs(values) % (high - low + (not type.is_float)))
    inside = low + steps if abs(low) <= abs(high) else high - steps
    values = np.where((low <= values) & (values <= high), values, inside)
    values = floats.rounded(values, type) if type.is_float else np.floor(values)
    return np.asarray(values.clip(low, high) + 0.0)


def folded_bits(bits: Lanes, type: Type, limits: Range) -> Lanes:
    """The same, for the bits of integers."""
    numbers = ((bits ^ type.sign) - type.sign).view(np.int64) if type.is_signed else bits
    inside = folded(numbers.astype(float), type, limits).astype(np.int64).view(bits.dtype)
    return np.where((limits[0] <= numbers) & (numbers <= limits[1]), bits, inside & type.mask)
