"""The contents of arrays, as bits and as NumPy values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from warpproof.findings import InputError, Number
from warpproof.ir import floats
from warpproof.ir.types import F16, F32, F64, Lanes, Type

_IN_NUMPY = (F16, F32, F64)


class Contents(Struct):
    bits: Lanes
    """Unsigned integers, as wide as an element."""
    is_unwritten: Lanes | None = None


def _dtype(type: Type) -> np.dtype[Any]:
    kind = "f" if type.is_float else "i" if type.is_signed else "u"
    return np.dtype(f"{kind}{type.bits // 8}")


def to_numpy(contents: Contents, type: Type, shape: Sequence[int]) -> Lanes:
    """A format that NumPy lacks comes as float32. What nothing wrote is NaN, or 0."""
    if type.is_float and type not in _IN_NUMPY:
        values = floats.decode(contents.bits.astype(np.uint64), type).astype(np.float32)
    else:
        values = contents.bits.view(_dtype(type)).copy()
    if contents.is_unwritten is not None:
        values[contents.is_unwritten] = np.nan if type.is_float else 0
    return values.reshape(shape)


def from_numpy(values: Any, type: Type, length: int, name: str) -> Lanes:
    """Floats are rounded to the type. Integers must fit it."""
    try:
        values = np.asarray(values).ravel()
        if values.dtype.kind == "V" and values.dtype.name.startswith(("float", "bfloat")):
            values = values.astype(np.float64)
    except (TypeError, ValueError):
        values = np.array([None])
    if values.dtype.kind not in "biuf":
        raise InputError(f"the values for `{name}` are not real numbers")
    if len(values) != length:
        raise InputError(f"`{name}` has {length:,} elements, but {len(values):,} were given")
    unsigned = f"u{type.bits // 8}"
    if (type in _IN_NUMPY or not type.is_float) and values.dtype == _dtype(type):
        bits: Lanes = values.view(unsigned).copy()  # NaN keeps its payload
        return bits
    if type.is_float:
        return floats.encode(values.astype(np.float64), type).astype(unsigned)
    is_whole = values.dtype.kind != "f" or bool(
        np.all(np.isfinite(values) & (values == values // 1))
    )
    if not is_whole or not -type.sign <= int(values.min()) <= int(values.max()) <= type.mask:
        raise InputError(f"the values for `{name}` are not all integers that fit {type.bits} bits")
    return np.asarray(values.astype(np.int64 if values.min() < 0 else np.uint64), unsigned)


def number(bits: int, type: Type) -> Number:
    """With as few digits as tell it from its neighbours."""
    if not type.is_float:
        return type.signed_value(bits & type.mask)
    value = floats.decode_one(bits & type.mask, type.storage)
    if not np.isfinite(value):
        return str(value)
    return value if type is F64 else float(str(np.float32(value)))


@np.errstate(all="ignore")
def are_close(first: Lanes, second: Lanes, precision: int) -> Lanes:
    """Which elements differ by no more than rounding to so many bits would explain."""
    if first.dtype.kind != "f":
        return np.asarray(first == second)
    first, second = first.astype(np.float64), second.astype(np.float64)
    # An element that cancelled to nearly zero still carries the error of its terms.
    scale = np.abs(first[np.isfinite(first)]).max(initial=0)
    is_near = np.abs(first - second) <= scale * 2.0 ** -(precision * 0.6)
    return np.asarray(is_near | (first == second) | (np.isnan(first) & np.isnan(second)))
