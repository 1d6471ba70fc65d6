"""How far an output may be from its reference."""

from collections.abc import Iterable

from warpproof.ir.types import BF16, F16, F32, F64, Type

_BY_TYPE = {F64: 1e-9, F32: 2e-3, F16: 1e-2, BF16: 5e-2}
"""TF32 passes for f32, and bf16 does not."""


def default(output: Type, inputs: Iterable[Type]) -> float:
    """That of the output's type, or of a coarser input's. An 8-bit float may be a step off."""
    if not output.is_float:
        return 0.0
    own = _BY_TYPE.get(output, 2.0 ** (1 - output.precision))
    return max([own, *(_BY_TYPE[type] for type in inputs if type in _BY_TYPE)])
