"""The Python values that stand for a struct or a vector type."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from warpproof.findings import InputError
from warpproof.frontend.torch.launches import Fields
from warpproof.launch.model import Scalar

_POINTER = 8
_C_TYPES = {bool: np.bool_, int: np.int32, float: np.float32}


def members_of(value: Any) -> dict[Any, Any] | None:
    """By name, or by position for a plain tuple. None if it is no struct."""
    if dataclasses.is_dataclass(value):
        return {it.name: getattr(value, it.name) for it in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    return dict(value) if isinstance(value, Mapping) else None


def laid_out(value: Any) -> tuple[Fields, int]:
    """As C lays it out, with its alignment. PTX keeps no types of fields, so the values decide."""
    if isinstance(value, Mapping):
        raise InputError("a kernel's fields go by their order, so give a tuple or a dataclass")
    if isinstance(value, Tensor):
        return Fields([(0, value)], _POINTER), _POINTER
    if (members := members_of(value)) is None and not isinstance(value, list | np.ndarray):
        number = _number(value)
        bits = Scalar(number.view(f"u{number.itemsize}").item(), f"u{8 * number.itemsize}")
        return Fields([(0, bits)], number.itemsize), number.itemsize
    whole, widest = Fields([], 0), 1
    for part, alignment in map(laid_out, value if members is None else members.values()):
        start, widest = whole.size + -whole.size % alignment, max(widest, alignment)
        whole.fields += [(start + offset, field) for offset, field in part.fields]
        whole.size = start + part.size
    whole.size += -whole.size % widest
    return whole, widest


def _number(value: Any) -> Any:
    if value is None:
        return np.uint64(0)
    if isinstance(value, np.number | np.bool_) and value.itemsize <= _POINTER:
        return value
    if type(value) not in _C_TYPES:
        raise InputError(f"a struct's field cannot be a `{type(value).__name__}`")
    if type(value) is int and not -(1 << 31) <= value < 1 << 31:
        raise InputError(f"{value} does not fit an `int`; give its type, as in `np.int64(...)`")
    return _C_TYPES[type(value)](value)
