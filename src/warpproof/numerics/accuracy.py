"""How far each operation's result may be from the exact one, on any GPU.

The figures for `.approx` are the PTX ISA's, rounded up. Those for tensor cores follow from the
adders of `ir/accumulation`.
"""

import math
from functools import cache

from warpproof.ir import floats
from warpproof.ir.operations import Operation, is_approximate
from warpproof.ir.types import F16, F32, F64, TF32, Type

_LIBRARY_ULPS = 8
"""Taken for `expf`, `logf`, `tanhf`, `erff`, `powf`, `sinf`, `cosf` and PyTorch's like."""
_ERRORS_OF_WAVES = ((math.tau, 2.0**-20), (100 * math.pi, 2.0**-14))
"""Up to each size of angle. Past the last, the ISA promises nothing."""


def least_step(type: Type, flushes: bool) -> float:
    is_flushed = flushes or type.bits >= 32
    return 2.0 ** (floats.least_exponent(type) - (0 if is_flushed else type.precision - 1))


@cache
def of_result(op: Operation) -> tuple[float, float]:
    """A share of the result, and an amount besides."""
    type, ulp = op.type, 2.0 ** (1 - op.type.precision)
    slack = least_step(type, "ftz" in op.flags)
    if not is_approximate(op):
        return ulp / (2 if op.rounding in ("rn", "rna") else 1), slack
    if op.flags.isdisjoint(["approx", "full"]):
        return _LIBRARY_ULPS * ulp, slack
    if op.name == "tanh":
        return (2.0**-11 + ulp, slack) if type is F32 else (0.0, ulp)
    unit = 2.0**-18 if type is F64 else 4 * ulp if type is F32 else 2 * ulp
    return unit, unit if op.name == "lg2" else slack


def of_wave(op: Operation, angle: float) -> float:
    """The absolute error of a sine or a cosine."""
    if "approx" not in op.flags:
        return _LIBRARY_ULPS * 2.0 ** (1 - op.type.precision)
    own = next((error for limit, error in _ERRORS_OF_WAVES if angle <= limit), math.inf)
    return own + 2.0 ** (1 - op.type.precision)


@cache
def of_dot(op: Operation) -> tuple[float, float]:
    """The share by which each product may be off, and the share for the addend."""
    length, source = len(op.operands) // 2, op.operands[0]
    step = 2.0**-52 if source is F64 else 2.0**-12 if source.bits == 8 else 2.0**-23
    unit = (length + 2) * step + (length / 4 + 1) * 2.0**-11 * (op.type is F16)
    unit = math.expm1(unit)
    return (1 + unit) * (1 + 2.0**-10 * (source is TF32)) ** 2 - 1, unit
