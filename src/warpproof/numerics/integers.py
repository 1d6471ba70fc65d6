"""Bounds on truths, and on the bits of integers. Each is either exact, or anywhere in its bound."""

import math

from warpproof.graph import ranges
from warpproof.ir.operations import COMPARISONS, Operation
from warpproof.ir.types import Type
from warpproof.numerics.intervals import INF, Bound


def result_of(op: Operation, *operands: Bound) -> Bound:
    if op.type.bits == 1 and op.name in ("and", "or"):  # one that cannot matter drops out
        for one, other in (operands, operands[::-1]):
            if other.low == other.high == (op.name == "and"):
                return one
    low, high = _ends(op, operands[0], operands[-1])
    is_exact = low == high or not any(operand.error for operand in operands)
    return Bound(low, high, 0.0, 0.0 if is_exact else INF)


def as_number(a: Bound, type: Type) -> Bound:
    low, high = (a.low, a.high) if a.high < type.sign or not type.is_signed else ranges.extent(type)
    return Bound(float(low), float(high), 0.0, INF if a.error else 0.0)


def _ends(op: Operation, a: Bound, b: Bound) -> tuple[float, float]:
    name, type, is_of_floats = op.name, op.type, op.operands[0].is_float
    if name in COMPARISONS and is_of_floats:
        return _truth(name, a, b)
    if name == "convert" and is_of_floats and a.is_finite and 0 <= a.low <= a.high < type.sign - 1:
        return 0, math.ceil(a.high)
    if name == "and":
        return min(a.low, b.low) if type.bits == 1 else 0, min(a.high, b.high)
    if name == "or" and type.bits == 1:
        return max(a.low, b.low), max(a.high, b.high)
    if name == "xor" and type.bits == 1 and a.low == a.high and b.low == b.high:
        return a.low != b.low, a.low != b.low
    if name == "shr" and not type.is_signed:
        return 0, int(a.high) >> min(int(b.low), 64)
    return 0, type.mask


def _truth(name: str, a: Bound, b: Bound) -> tuple[bool, bool]:
    """Whether a comparison must hold, and whether it may."""
    may_be_nan = a.may_be_nan or b.may_be_nan
    if name == "unordered":
        return False, may_be_nan
    if name == "eq":
        return a is b and not may_be_nan, a.low <= b.high and b.low <= a.high
    if name == "lt":
        return a.high < b.low and not may_be_nan, a.low < b.high
    return a.high <= b.low and not may_be_nan, a.low <= b.high
