"""`interpolate` and its gradient, as a GPU computes them. The rules are called as `GENERAL` is."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct

from warpproof.findings import Stop
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.rules.operators import Rule
from warpproof.ir import floats
from warpproof.ir.types import F32, Lanes, Type

Shape = Sequence[int]
Taps = list[tuple[Lanes, Elements]]
"""For each tap: the position that each output reads, and its weight."""
_CUBIC = -0.75


class _Axis(Struct):
    number: int
    before: int
    after: int
    factor: float | None

    @property
    def is_kept(self) -> bool:
        return self.before == self.after

    @property
    def is_rounded(self) -> bool:
        """Whether the factor is not the ratio of the sizes."""
        return self.factor is not None and self.before * self.factor != self.after

    def step(self, real: Any) -> Any:
        """How far apart in the input two neighbouring outputs lie."""
        return real(1 / self.factor) if self.factor else real(self.before) / real(self.after)


def _axes(before: Shape, after: Shape, factors: Sequence[Any]) -> list[_Axis]:
    factors = [it if it and it > 0 else None for it in (*factors, None, None, None)]
    return [_Axis(2 + at, *sizes) for at, sizes in enumerate(zip(before[2:], after, factors))]


def _devices_differ() -> Stop:
    message = "with this scale factor, `interpolate` reads other pixels on a CPU than on a GPU"
    return Stop("unsupported", message, advice="Give `size`, or `recompute_scale_factor=True`.")


def _nearest(offset: float, _: Type, x: Elements, size: Shape, *factors: Any) -> Elements:
    axes = _axes(x.shape, size, factors)
    for axis in axes:
        at = np.arange(axis.after)
        source = (at.astype(np.float32) + np.float32(offset)) * axis.step(np.float32)
        source = np.minimum(source.astype(np.int64), axis.before - 1)
        if len(axes) == 2:  # only for images do the devices have short cuts, and not the same ones
            if axis.is_kept and offset and (source != at).any():
                raise _devices_differ()
            if axis.after == 2 * axis.before and not offset and (source != at // 2).any():
                raise _devices_differ()
            source = at if axis.is_kept else source
        x = x.with_refs(x.refs.take(source, axis.number))
    return x


def _nearest_back(
    offset: float, type: Type, gradient: Elements, size: Shape, shape: Shape, *factors: Any
) -> Elements:
    """Each input sums a range of outputs. It is rounded apart from the forward pass's index."""
    axes, gradient = _axes(shape, size, factors), gradient.to(type)
    if len(axes) == 2 and all(it.is_kept for it in axes):
        return gradient
    for axis in axes:
        ratio = np.float32(axis.factor or np.float32(axis.after) / np.float32(axis.before))
        ends = np.ceil(np.arange(axis.before + 1, dtype=np.float32) * ratio - np.float32(offset))
        owners = np.searchsorted(ends, np.arange(axis.after), "right") - 1
        gradient = _added_at(gradient, axis, np.where(owners < axis.before, owners, -1))
    return gradient


def _added_at(values: Elements, axis: _Axis, at: Lanes) -> Elements:
    """The reverse of taking these positions along the axis. A negative one is left out."""
    shape = [*values.shape[: axis.number], axis.before, *values.shape[axis.number + 1 :]]
    zeros = values.with_refs(np.zeros(shape, np.int64))
    places = np.arange(zeros.refs.size).reshape(shape).take(at, axis.number)
    is_used = (at >= 0).reshape(-1, *[1] * (len(shape) - axis.number - 1))
    return zeros.add_at(np.where(is_used, places, -1), values)


def _cubic_weights(fraction: Lanes) -> list[Lanes]:
    def near(x: Lanes) -> Lanes:
        return ((_CUBIC + 2) * x - (_CUBIC + 3)) * x * x + 1

    def far(x: Lanes) -> Lanes:
        return ((_CUBIC * x - 5 * _CUBIC) * x + 8 * _CUBIC) * x - 4 * _CUBIC

    return [far(fraction + 1), near(fraction), near(1 - fraction), far(1 - fraction + 1)]


def _taps(x: Elements, axis: _Axis, is_cubic: bool, aligns_corners: bool) -> Taps:
    real: Any = np.float32 if x.type is F32 else np.float64
    at = np.arange(axis.after, dtype=real)
    if aligns_corners:
        source = at * (real(axis.before - 1) / real(max(axis.after - 1, 1)))
    else:
        source = (at + 0.5) * axis.step(real) - 0.5
    source = source if is_cubic else source.clip(0)
    first, fraction = np.floor(source).astype(np.int64), source - np.floor(source)

    def constants(values: Lanes) -> Elements:
        refs = x.graph.as_refs(floats.encode(values.astype(np.float64), x.type), 0)
        return x.with_refs(refs.reshape(-1, *[1] * (len(x.shape) - axis.number - 1)))

    if is_cubic:
        first, weights = first - 1, list(map(constants, _cubic_weights(fraction)))
    else:
        weights = [x.like(1) - constants(fraction), constants(fraction)]
    return [((first + tap).clip(0, axis.before - 1), it) for tap, it in enumerate(weights)]


def _moving(axes: list[_Axis], is_cubic: bool, aligns_corners: bool) -> list[_Axis]:
    """A GPU copies if every axis keeps its size. A CPU skips each that does, unless cubic."""
    is_copy = all(it.is_kept for it in axes)
    is_shifted = not aligns_corners and any(it.is_kept and it.is_rounded for it in axes)
    if is_shifted and is_copy == is_cubic:
        raise _devices_differ()
    return [] if is_copy else [it for it in axes if is_shifted or not it.is_kept]


def _smooth(
    is_cubic: bool, type: Type, x: Elements, size: Shape, aligns: bool, *factors: Any
) -> Elements:
    if not type.is_float:
        raise NotImplementedError
    for axis in reversed(_moving(_axes(x.shape, size, factors), is_cubic, aligns)):
        x = x.to(type)
        first, *others = (
            x.with_refs(x.refs.take(at, axis.number)) * weight
            for at, weight in _taps(x, axis, is_cubic, aligns)
        )
        x = sum(others, first)
    return x


def _smooth_back(
    is_cubic: bool,
    type: Type,
    gradient: Elements,
    size: Shape,
    shape: Shape,
    aligns: bool,
    *factors: Any,
) -> Elements:
    for axis in _moving(_axes(shape, size, factors), is_cubic, aligns):
        gradient = gradient.to(type)
        first, *others = (
            _added_at(gradient * weight, axis, at)
            for at, weight in _taps(gradient, axis, is_cubic, aligns)
        )
        gradient = sum(others, first)
    return gradient


_OFFSETS = {f"upsample_nearest{rank}d": 0.0 for rank in (1, 2, 3)} | {
    f"_upsample_nearest_exact{rank}d": 0.5 for rank in (1, 2, 3)
}
_SMOOTH = [f"upsample_{it}" for it in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")]
RESIZING: dict[str, Rule] = {
    **{name: partial(_nearest, offset) for name, offset in _OFFSETS.items()},
    **{f"{name}_backward": partial(_nearest_back, offset) for name, offset in _OFFSETS.items()},
    **{name: partial(_smooth, "cubic" in name) for name in _SMOOTH},
    **{f"{name}_backward": partial(_smooth_back, "cubic" in name) for name in _SMOOTH},
}
