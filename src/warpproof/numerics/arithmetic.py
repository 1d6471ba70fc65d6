"""Each operation on arrays of doubles, with a GPU's rounding or without.

An integer's bits lie where a double would. This only has to be close to the simulator, which
replays whatever a search finds.
"""

from collections.abc import Callable

import numpy as np

from warpproof.graph.refs import BITS
from warpproof.ir import floats
from warpproof.ir.operations import INNER, Operation, link_of, meaning
from warpproof.ir.types import F32, TF32, Lanes, Type

_FUNCTIONS: dict[str, Callable[..., Lanes]] = floats.IN_DOUBLES | {
    "min": np.fmin,
    "max": np.fmax,
    "saturate": lambda a: np.where(a > 0, np.minimum(a, 1.0), 0.0),
    "dot": lambda left, right, addend: np.einsum("nks,nks->ns", left, right) + addend,
}
_EXACT = frozenset(["neg", "abs", "min", "max", "copysign", "saturate", "round"])
_TF32_BITS = -1 << 42


def numbers(values: Lanes, type: Type) -> Lanes:
    """As doubles, integers too."""
    if type.is_float:
        return values
    bits = values.view(BITS)
    return (((bits ^ type.sign) - type.sign).view(np.int64) if type.is_signed else bits).astype(
        float
    )


def held(numbers: Lanes, type: Type) -> Lanes:
    """The other way, for numbers that the type has."""
    return numbers if type.is_float else floats.to_integer(numbers, F32, type, "rz").view(float)


def exact(op: Operation, *operands: Lanes) -> Lanes:
    """A dot product's operands are two arrays of vectors, and the addends."""
    name, source, a = op.name, op.operands[0], operands[0]
    if name == "select":
        return np.where(a.view(BITS), *operands[1:])
    if name == "bitcast":
        bits = floats.encode(a, source.storage) if source.is_float else a.view(BITS)
        return floats.decode(bits, op.type.storage) if op.type.is_float else bits.view(float)
    if not source.is_float:
        return numbers(a, source) if op.type.is_float else _on_integers(op, *operands).view(float)
    if not op.type.is_float:
        if name == "convert":
            return floats.to_integer(a, source, op.type, op.rounding).view(float)
        return _FUNCTIONS[name](*operands).astype(BITS).view(float)
    if name == "round":
        return floats.TO_INTEGRAL[op.rounding](a)
    return np.asarray((floats.IN_DOUBLES if "NaN" in op.flags else _FUNCTIONS)[name](*operands))


def _on_integers(op: Operation, *operands: Lanes) -> Lanes:
    a, *others = (values.view(BITS) for values in operands)
    if op.name == "dot":
        return np.asarray((a * others[0]).sum(axis=1) + others[1] & op.type.mask)
    if op.name in ("div", "rem"):
        others = [np.maximum(others[0], 1)]
    return np.asarray(meaning(op)(*(bits.ravel() for bits in (a, *others))), BITS).reshape(a.shape)


def rounded(op: Operation, *operands: Lanes) -> Lanes:
    type = op.type
    if link := link_of(op):
        left, right, total = operands
        for at in range(left.shape[1]):
            total = rounded(link, left[:, at], right[:, at], total)
        return total
    if op.name == "dot" and op.operands[0] is TF32:
        left, right = ((it.view(np.int64) & _TF32_BITS).view(float) for it in operands[:2])
        operands = left, right, operands[2]
    if flushes := "ftz" in op.flags and op.operands[0] is F32:
        operands = tuple(map(_flushed, operands))
    if not type.is_float or op.name in ("select", "bitcast"):
        return exact(op, *operands)
    value = exact(op, *operands)
    if op.name == "div" and "approx" in op.flags:
        value = np.where(abs(operands[1]) > 2.0**126, 0 * operands[0], value)
    if op.name not in _EXACT and op.flags != INNER:
        is_native = type is F32 and op.rounding == "rn"
        value = (
            value.astype("f4").astype(float)
            if is_native
            else floats.rounded(value, type, op.rounding)
        )
    return _flushed(value) if flushes and type is F32 else value


def blurred(share: float, op: Operation, *operands: Lanes) -> Lanes:
    """Exact, but a sum is off by this share of what cancels in it."""
    result = exact(op, *operands)
    if not (op.type.is_float and op.name in ("add", "sub", "fma")):
        return result
    first = operands[0] * operands[1] if op.name == "fma" else operands[0]
    cancelled = np.nan_to_num(abs(first) + abs(operands[-1]) - abs(result), posinf=0, neginf=0)
    return np.asarray(result + share * cancelled * np.sign(first))


def _flushed(values: Lanes) -> Lanes:
    return np.asarray(values * (abs(values) >= 2.0**-126))
