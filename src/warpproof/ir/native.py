"""Short cuts for the commonest float operations, on the processor's own arithmetic.

Each gives the same bits as `floats.evaluate`, and leaves to it what is rare or delicate: NaN,
subnormal results, and sums that land halfway between two floats.
"""

import math
import operator
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from warpproof.ir.operations import Meaning, Operation, meaning
from warpproof.ir.types import F32, F64, Lanes

_UFUNCS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_ON_SCALARS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "fma": lambda a, b, c: a * b + c,
    "min": min,
    "max": max,
}
_BELOW_F32, _HALFWAY = (1 << 29) - 1, 1 << 28
"""The bits of a double that a float lacks, and their value at a tie."""
_LEAST_NORMAL, _PAST_LARGEST = 2.0**-126, 2.0**127


def function(op: Operation) -> Meaning:
    """`meaning(it)`, only quicker."""
    general, remembered = meaning(op), lru_cache(maxsize=1 << 12)(meaning(op))
    is_plain = op.flags <= {"rn"} and all(type is op.type for type in op.operands)
    on_scalars: Meaning = remembered
    on_lanes = general
    if is_plain and op.type is F32 and op.name in _ON_SCALARS:
        on_scalars = _scalar(_ON_SCALARS[op.name], len(op.operands), remembered)
    if is_plain and op.type in (F32, F64) and op.name in _UFUNCS:
        on_lanes = _elementwise(_UFUNCS[op.name], np.dtype(f"f{op.type.bits // 8}"), general)
    elif is_plain and op.type is F32 and op.name == "fma":
        on_lanes = _fused(general)

    def apply(a: Any, *rest: Any) -> Any:
        are_scalars = type(a) is int and all(type(bits) is int for bits in rest)
        return (on_scalars if are_scalars else on_lanes)(a, *rest)

    return apply


def _scalar(compute: Callable[..., float], count: int, general: Meaning) -> Meaning:
    pack, unpack = struct.Struct(f"<{count}Q").pack, struct.Struct("<" + "f4x" * count).unpack
    narrow, widen = struct.Struct("<df").pack, struct.Struct("<QI").unpack

    def apply(*bits: int) -> Any:
        operands = unpack(pack(*bits))
        value = compute(*operands)
        if _LEAST_NORMAL <= abs(value) < _PAST_LARGEST and not math.isnan(sum(operands)):
            double, single = widen(narrow(value, value))
            if count < 3 or double & _BELOW_F32 != _HALFWAY:
                return single
        return general(*bits)

    return apply


def _floats(bits: Any, dtype: np.dtype[Any]) -> Lanes:
    """A view, so that nothing is converted."""
    lanes = np.array([bits], np.uint64) if type(bits) is int else np.ascontiguousarray(bits)
    return lanes.view(dtype)[:: 8 // dtype.itemsize]


def _elementwise(ufunc: np.ufunc, dtype: np.dtype[Any], general: Meaning) -> Meaning:
    @np.errstate(all="ignore")
    def apply(a: Any, b: Any) -> Any:
        bits = np.zeros(len(b if type(a) is int else a), np.uint64)
        values = ufunc(_floats(a, dtype), _floats(b, dtype), out=_floats(bits, dtype))
        return general(a, b) if math.isnan(values.max()) else bits

    return apply


def _fused(general: Meaning) -> Meaning:
    single = np.dtype("f4")

    @np.errstate(all="ignore", under="raise")
    def apply(*operands: Any) -> Any:
        a, b, c = (_floats(bits, single) for bits in operands)
        total = np.multiply(a, b, dtype=np.float64) + c  # only the sum is rounded
        bits = np.zeros(len(total), np.uint64)
        try:
            _floats(bits, single)[...] = total
        except FloatingPointError:
            return general(*operands)
        if math.isnan(total.item(total.argmax())):
            return general(*operands)
        if (ties := total.view(np.int64) & _BELOW_F32 == _HALFWAY).any():
            bits[ties] = general(*(it if type(it) is int else it[ties] for it in operands))
        return bits

    return apply
