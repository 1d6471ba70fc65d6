"""The ATen operators that multiply matrices or slide a window. They are called as `GENERAL` is."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.heap import require_small
from warpproof.frontend.torch.rules.operators import Rule
from warpproof.ir.types import S64, Lanes, Type

Each = int | Sequence[int]
"""One number for all spatial axes, or one for each."""
PADDING, BEYOND = -1, -2
"""Positions outside the image. With `ceil_mode`, a window may reach past the padding too."""


def each(value: Each, rank: int) -> list[int]:
    values = [value] if isinstance(value, int) else list(value)
    return values * (rank // len(values))


def _windows(
    image: Sequence[int],
    size: Each,
    stride: Each,
    padding: Each,
    dilation: Each,
    ceil: bool = False,
) -> Lanes:
    """The flat position in the image of each tap of each window, by [window, tap]."""
    rank, positions = len(image), np.zeros((1, 1), np.int64)
    geometry = (each(it, rank) for it in (size, stride or size, padding, dilation))
    for extent, taps, step, pad, gap in zip(image, *geometry):
        count = (extent + 2 * pad - gap * (taps - 1) - 1 + ceil * (step - 1)) // step + 1
        count -= ceil and (count - 1) * step >= extent + pad
        at = np.arange(count)[:, None] * step - pad + np.arange(taps) * gap
        at = np.where(at >= extent + pad, BEYOND, np.where((at < 0) | (at >= extent), PADDING, at))
        positions = _with_axis(positions, at, extent)
    return positions


def _with_axis(positions: Lanes, at: Lanes, extent: int) -> Lanes:
    """Extends windows by those along one more axis."""
    outer, at = positions[:, None, :, None], at[:, None]
    require_small(outer.size * at.size, "a table of windows")
    joined = np.where(np.minimum(outer, at) < 0, np.minimum(outer, at), outer * extent + at)
    return joined.reshape(len(positions) * len(at), -1)


def _taps(images: Elements, rank: int, windows: Lanes, outside: float) -> Elements:
    """By [image, window, tap]."""
    flat = images.refs.reshape(-1, math.prod(images.shape[-rank:]))
    require_small(len(flat) * windows.size, "a table of windows")
    return images.with_refs(np.where(windows >= 0, flat[:, windows], images.like(outside).refs))


def _spread(shape: Sequence[int], rank: int, windows: Lanes, taps: Elements) -> Elements:
    """The reverse of `_taps`: adds each tap to its place in images that start as zero."""
    starts = np.arange(0, math.prod(shape), math.prod(shape[-rank:]))[:, None, None]
    zeros = taps.with_refs(np.zeros(shape, np.int64))
    return zeros.add_at(np.where(windows >= 0, starts + windows, -1), taps)


class _Convolution:
    """From images by [batch, channel, ...] to features, as one matrix product for each group."""

    def __init__(
        self, images: Sequence[int], weight: Elements, groups: int, *geometry: Any
    ) -> None:
        self.shape, self.rank, self.groups = images, len(images) - 2, groups
        self.windows = _windows(images[2:], weight.shape[2:], *geometry)
        self.weight = weight.reshape(groups, weight.shape[0] // groups, -1)

    def _patches(self, images: Elements) -> Elements:
        """By [group, channel and tap, batch and window]."""
        taps = _taps(images, self.rank, self.windows, 0)
        taps = taps.reshape(self.shape[0], self.groups, -1, *self.windows.shape)
        return taps.transpose(1, 2, 4, 0, 3).reshape(self.groups, self.weight.shape[2], -1)

    def _by_group(self, features: Elements) -> Elements:
        features = features.reshape(self.shape[0], *self.weight.shape[:2], -1)
        return features.transpose(1, 2, 0, 3).reshape(*self.weight.shape[:2], -1)

    def forward(self, images: Elements) -> Elements:
        product = self.weight @ self._patches(images)
        return product.reshape(-1, self.shape[0], len(self.windows)).transpose(1, 0, 2)

    def backward(self, features: Elements) -> Elements:
        taps = self.weight.transpose(0, 2, 1) @ self._by_group(features)
        taps = taps.reshape(-1, self.windows.shape[1], self.shape[0], len(self.windows))
        return _spread(self.shape, self.rank, self.windows, taps.transpose(2, 0, 3, 1))

    def weight_gradient(self, images: Elements, features: Elements) -> Elements:
        return self._by_group(features) @ self._patches(images).transpose(0, 2, 1)


def _convolve(type: Type, x: Elements, weight: Elements, bias: Elements | None, *rest: Any) -> Any:
    stride, padding, dilation, is_transposed, extra, groups = rest
    if not is_transposed:
        result = _Convolution(x.shape, weight, groups, stride, padding, dilation).forward(x)
    else:
        sizes = [each(it, len(x.shape) - 2) for it in (stride, padding, dilation, extra)]
        if any(more >= step for step, more in zip(sizes[0], sizes[3])):
            raise NotImplementedError
        extents = [
            (extent - 1) * step - 2 * pad + gap * (taps - 1) + more + 1
            for extent, taps, step, pad, gap, more in zip(x.shape[2:], weight.shape[2:], *sizes)
        ]
        shape = [x.shape[0], weight.shape[1] * groups, *extents]
        result = _Convolution(shape, weight, groups, stride, padding, dilation).backward(x)
    return result if bias is None else result.reshape(*result.shape[:2], -1) + bias[:, None]


def _convolve_back(
    type: Type, gradient: Elements, x: Elements, weight: Elements, *rest: Any
) -> Any:
    _, stride, padding, dilation, is_transposed, _, groups, _ = rest
    images, features = (gradient, x) if is_transposed else (x, gradient)
    convolution = _Convolution(images.shape, weight, groups, stride, padding, dilation)
    by_channel = gradient.to(type).reshape(*gradient.shape[:2], -1).transpose(1, 0, 2)
    return [
        convolution.forward(gradient) if is_transposed else convolution.backward(gradient),
        convolution.weight_gradient(images, features),
        by_channel.reshape(gradient.shape[1], -1).reduce("add", 0),
    ]


def _largest(x: Elements, rank: int, windows: Lanes) -> list[Elements]:
    """Each window's greatest value, and its first position."""
    if (windows < 0).all(axis=1).any():
        raise NotImplementedError
    # A tap outside the image repeats the window's last one inside, and so changes nothing.
    windows = np.sort(np.where(windows < 0, windows.max(axis=1, keepdims=True), windows))
    return _taps(x, rank, windows, 0).extreme("max", windows)


def _max_pool(rank: int) -> Rule:
    def rule(
        type: Type,
        x: Elements,
        size: Each,
        stride: Each = (),
        padding: Each = 0,
        dilation: Each = 1,
        ceil_mode: bool = False,
    ) -> list[Elements]:
        windows = _windows(x.shape[-rank:], size, stride, padding, dilation, ceil_mode)
        return _largest(x.to(type), rank, windows)

    return rule


def _averaging(
    image: Sequence[int],
    size: Each,
    stride: Each = (),
    padding: Each = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> tuple[Lanes, Lanes]:
    """The windows, and what each one's sum is divided by."""
    if divisor and divisor < 0:
        raise NotImplementedError
    windows = _windows(image, size, stride, padding, 1, ceil_mode)
    counts = (windows > (BEYOND if counts_padding else PADDING)).sum(axis=1)
    return windows, np.full_like(counts, divisor) if divisor else counts


def _means(x: Elements, rank: int, windows: Lanes, counts: Lanes) -> Elements:
    return _taps(x, rank, windows, 0).reduce("add", 0) / Elements(x.graph, counts, S64)


def _shares(
    gradient: Elements, shape: Sequence[int], rank: int, windows: Lanes, counts: Lanes
) -> Elements:
    """The gradient of `_means`."""
    shares = gradient.reshape(-1, len(counts)) / Elements(gradient.graph, counts, S64)
    taps = np.repeat(shares.refs[..., None], windows.shape[1], axis=-1)
    return _spread(shape, rank, windows, shares.with_refs(taps))


def _average_pool(rank: int, type: Type, x: Elements, *geometry: Any) -> Elements:
    return _means(x.to(type), rank, *_averaging(x.shape[-rank:], *geometry))


def _average_back(rank: int, type: Type, gradient: Elements, x: Elements, *rest: Any) -> Elements:
    return _shares(gradient.to(type), x.shape, rank, *_averaging(x.shape[-rank:], *rest))


def _adaptive_windows(image: Sequence[int], size: Sequence[int]) -> Lanes:
    """As `_windows`. The shorter ones are filled up with padding."""
    positions = np.zeros((1, 1), np.int64)
    for extent, count in zip(image, size):
        starts = np.arange(count) * extent // count
        ends = -(-np.arange(1, count + 1) * extent // count)
        at = starts[:, None] + np.arange((ends - starts).max())
        positions = _with_axis(positions, np.where(at < ends[:, None], at, PADDING), extent)
    return positions


def _adaptive_average(type: Type, x: Elements, size: Sequence[int]) -> Elements:
    windows = _adaptive_windows(x.shape[-len(size) :], size)
    return _means(x.to(type), len(size), windows, (windows >= 0).sum(axis=1))


def _adaptive_back(rank: int, type: Type, gradient: Elements, x: Elements) -> Elements:
    windows = _adaptive_windows(x.shape[-rank:], gradient.shape[-rank:])
    return _shares(gradient.to(type), x.shape, rank, windows, (windows >= 0).sum(axis=1))


def _adaptive_max(type: Type, x: Elements, size: Sequence[int]) -> list[Elements]:
    return _largest(x.to(type), len(size), _adaptive_windows(x.shape[-len(size) :], size))


WINDOWED: dict[str, Rule] = {
    "mm": lambda _, a, b: a[None] @ b[None],
    "bmm": lambda _, a, b: a @ b,
    "convolution": _convolve,
    "convolution_backward": _convolve_back,
    **{f"max_pool{rank}d_with_indices": _max_pool(rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d_backward": partial(_average_back, rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": _adaptive_average for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d_backward": partial(_adaptive_back, rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": _adaptive_max for rank in (2, 3)},
}
