"""For each operator, which slices of its operands give a slice of its result.

The rule that computes whole tensors then computes the slice.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from msgspec import Struct
from torch.utils._pytree import tree_leaves, tree_map_only

from warpproof.exec.classes.shifts import Index
from warpproof.findings import Location, Stop
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.rules.operators import Rule
from warpproof.frontend.torch.rules.windows import Each, each
from warpproof.graph.build import Graph
from warpproof.graph.refs import REFS
from warpproof.ir.types import S64, Lanes, Type
from warpproof.tiles.demand import require_modest
from warpproof.tiles.nodes import Node, Read, Step, View, coordinates

POINTWISE_RULES = frozenset(["clone", "_to_copy", "copy", "fill", "where", "isnan", "pow"])
"""Among the general ones."""


class Call(Struct):
    """Of a rule. Its tensors are views."""

    name: str
    rule: Rule
    args: Sequence[Any]
    kwargs: dict[str, Any]
    shape: tuple[int, ...]
    """Of the result."""
    part: int | None
    """Which result is meant, if there are several."""

    def on(self, *args: Any, **kwargs: Any) -> Elements:
        try:
            results = self.rule(*args, **kwargs)
        except NotImplementedError:
            raise Stop("unsupported", f"this use of `aten.{self.name}` is not covered") from None
        result: Elements = results if self.part is None else results[self.part]
        return result

    def views(self) -> list[View]:
        return [it for it in tree_leaves((self.args, self.kwargs)) if isinstance(it, View)]

    def with_tensors(self, *tensors: Elements) -> Elements:
        """They take the places of its views."""
        rest = iter(tensors)
        args, kwargs = tree_map_only(View, lambda _: next(rest), (self.args, self.kwargs))
        return self.on(*args, **kwargs)


class Slice(Struct):
    """Every combination of some coordinates along each axis."""

    view: View
    axes: list[Index]
    inside: dict[int, Lanes] = {}
    """For axes with padding, which coordinates are not in it. Padding is zeros."""


class Selection(Struct):
    operands: list[Slice]
    compute: Callable[..., Elements]
    axes: list[Lanes]
    """The coordinates that the result has, in order."""


class Wanted(Struct):
    """The coordinates of a result, along each axis."""

    axes: list[Index]
    origin: Index

    @property
    def values(self) -> list[Lanes]:
        return [it.values for it in self.axes]

    def all_of(self, *extents: int) -> list[Index]:
        require_modest(math.prod(extents))
        return [self.origin.fixed(np.arange(it)) for it in extents]

    def whole(self, *axes: int, of: Sequence[int]) -> list[Lanes]:
        """The result's coordinates, if it is computed all along these axes."""
        found = self.values
        for axis in axes:
            self.axes[axis].pinned()
            found[axis] = np.arange(of[axis])
        return found


def _whole(call: Call, wanted: Wanted) -> Selection:
    operands = [Slice(it, wanted.all_of(*it.shape)) for it in call.views()]
    return Selection(
        operands, call.with_tensors, wanted.whole(*range(len(call.shape)), of=call.shape)
    )


def _by_image(rank: int, call: Call, wanted: Wanted) -> Selection:
    """For an operator that takes the last so many axes together."""
    x = call.args[0]
    operand = Slice(x, [*wanted.axes[:-rank], *wanted.all_of(*x.shape[-rank:])])
    return Selection([operand], call.with_tensors, wanted.whole(*range(-rank, 0), of=call.shape))


def _reduction(call: Call, wanted: Wanted) -> Selection:
    x, dim = call.args[0], call.args[1] if call.args[1:] else call.kwargs.get("dim")
    if not (rank := len(x.shape)) or dim is None or dim == []:
        return _whole(call, wanted)
    reduced = sorted({it % rank for it in np.ravel(dim).tolist()})
    axes = dict(zip(reduced, wanted.all_of(*(x.shape[it] for it in reduced))))
    kept = (it for at, it in enumerate(wanted.axes) if len(call.shape) < rank or at not in axes)
    operand = Slice(x, [axes[at] if at in axes else next(kept) for at in range(rank)])
    return Selection([operand], call.with_tensors, wanted.values)


def _scan(call: Call, wanted: Wanted) -> Selection:
    if not call.shape:
        return _whole(call, wanted)
    axes, dim = list(wanted.axes), call.args[1]
    (axes[dim],) = wanted.all_of(axes[dim].pinned().item(-1) + 1)
    return Selection([Slice(call.args[0], axes)], call.with_tensors, [it.values for it in axes])


def _product(call: Call, wanted: Wanted) -> Selection:
    (left, right), (*stack, rows, columns) = call.args[:2], wanted.axes
    inner = wanted.all_of(left.shape[-1])
    operands = [Slice(left, [*stack, rows, *inner]), Slice(right, [*stack, *inner, columns])]
    return Selection(operands, call.with_tensors, wanted.values)


def _taps(places: Sequence[Index], *geometry: Each) -> list[Index]:
    """Along each axis, by [place, tap]. The geometry is size, stride, padding and dilation."""
    return [
        at[:, None] * stride + (np.arange(size) * gap - padding)
        for at, size, stride, padding, gap in zip(
            places, *(each(it, len(places)) for it in geometry)
        )
    ]


def _windows(x: View, leading: list[Index], taps: list[Index], inside: list[Lanes]) -> Slice:
    """Its windows lie side by side, so their stride is their size."""
    masks = {len(leading) + at: it.ravel() for at, it in enumerate(inside)}
    return Slice(x, [*leading, *(it.flat for it in taps)], masks)


def _in_image(x: View, taps: list[Index]) -> list[Lanes]:
    return [it.is_within(extent) for it, extent in zip(taps, x.shape[-len(taps) :])]


def _filled_up(given: Sequence[Any], *defaults: Any) -> list[Any]:
    return [*given, *defaults[len(given) :]]


def _max_pool(rank: int, call: Call, wanted: Wanted) -> Selection:
    x, size, stride, padding, dilation, _ = _filled_up(call.args, None, None, (), 0, 1, False)
    if call.part or call.kwargs:  # an index counts from the start of its image
        return _by_image(rank, call, wanted)
    taps = _taps(wanted.axes[-rank:], size, stride or size, padding, dilation)
    if not all(it.any(axis=1).all() for it in _in_image(x, taps)):
        return _by_image(rank, call, wanted)
    # A tap outside the image repeats the window's last one inside.
    taps = [
        it.moved_to(np.where(own, it.values, it.values.max(1, keepdims=True, where=own, initial=0)))
        for it, own in zip(taps, _in_image(x, taps))
    ]
    operand = _windows(x, wanted.axes[:-rank], taps, [])
    return Selection([operand], lambda images: call.on(images, size), wanted.values)


def _average_pool(rank: int, call: Call, wanted: Wanted) -> Selection:
    operands = _filled_up(call.args, None, None, (), 0, False, True, None)
    x, size, stride, padding, _, counts_padding, divisor = operands
    if divisor or call.kwargs:
        return _by_image(rank, call, wanted)
    taps = _taps(wanted.axes[-rank:], size, stride or size, padding, 1)
    counted = inside = _in_image(x, taps)
    if counts_padding:
        counted = [
            it < end + pad for it, end, pad in zip(taps, x.shape[-rank:], each(padding, rank))
        ]
    counts = reduce(np.multiply.outer, (it.sum(axis=1) for it in counted))

    def compute(images: Elements) -> Elements:
        sums = call.on(images, size, (), 0, False, True, 1).reshape(-1, *counts.shape)
        return sums / Elements(sums.graph, counts, S64)

    return Selection([_windows(x, wanted.axes[:-rank], taps, inside)], compute, wanted.values)


def _convolution(call: Call, wanted: Wanted) -> Selection:
    x, weight, bias, stride, padding, dilation, is_transposed, _, groups = call.args
    (batch, channels, *places), size = wanted.axes, weight.shape[2:]
    inward, outward = x.shape[1] // groups, call.shape[1] // groups
    split = (
        divmod(channels, outward) if groups > 1 else (channels.fixed(np.zeros(1, REFS)), channels)
    )
    group, within = (it.distinct() for it in split)
    sources = (group[:, None] * inward + np.arange(inward)).flat
    results = (group[:, None] * outward + within).flat
    if is_transposed:  # a tap counts if it falls on an element of the image, and not between two
        geometry = (
            [-it for it in each(padding, len(size))],
            [-it for it in each(dilation, len(size))],
        )
        parts = list(map(divmod, _taps(places, size, 1, *geometry), each(stride, len(size))))
        taps = [at for at, _ in parts]
        inside = [own & (rest < 1) for own, (_, rest) in zip(_in_image(x, taps), parts)]
        filters = [sources, within]
    else:
        inside = _in_image(x, taps := _taps(places, size, stride, padding, dilation))
        filters = [results, *wanted.all_of(inward)]
    operands = [
        _windows(x, [batch, sources], taps, inside),
        Slice(weight, filters + wanted.all_of(*size)),
    ]
    count = len(group.values)

    def compute(images: Elements, filters: Elements, added: Elements | None = None) -> Elements:
        if is_transposed:
            filters = filters.reshape(count, inward, len(within.values), -1).transpose(0, 2, 1, 3)
        return call.on(
            images, filters.reshape(-1, inward, *size), added, size, 0, 1, False, 0, count
        )

    axes = [batch.values, results.values, *wanted.values[2:]]
    return Selection(operands + ([Slice(bias, [results])] if bias else []), compute, axes)


_REDUCTIONS = "sum prod amax amin any mean var var_mean max min argmax argmin"
_SELECTIONS: dict[str, Callable[[Call, Wanted], Selection]] = {
    **dict.fromkeys(_REDUCTIONS.split(), _reduction),
    **dict.fromkeys(["cumsum", "cumprod", "logcumsumexp"], _scan),
    **dict.fromkeys(["mm", "bmm"], _product),
    "convolution": _convolution,
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)},
    **{f"_adaptive_avg_pool{rank}d": partial(_by_image, rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": partial(_by_image, rank) for rank in (2, 3)},
}


def _along(values: Lanes, axis: int, rank: int) -> Lanes:
    return values.reshape(-1, *[1] * (rank - axis - 1))


class Result(Node):
    """One of an operator's, with its cells row by row."""

    def __init__(
        self, graph: Graph, call: Call, type: Type, width: int, location: Location
    ) -> None:
        super().__init__(math.prod(call.shape), width, [it.node for it in call.views()])
        self._graph, self._call, self._type, self._location = graph, call, type, location

    def step(self, at: Index) -> Step:
        call, origin = self._call, at.fixed(np.zeros((), REFS))
        places = coordinates(at, call.shape)
        wanted = Wanted([it.distinct() for it in places], origin)
        selection = _SELECTIONS.get(call.name, _whole)(call, wanted)
        shape = tuple(map(len, selection.axes))
        require_modest(math.prod(shape))
        located = [_located(it, origin) for it in selection.operands]

        def compute(read: Read) -> Lanes:
            tensors = []
            for operand, (cells, inside) in zip(selection.operands, located):
                refs = np.zeros(inside.shape, REFS)
                refs[inside] = read(operand.view.node, cells.values)
                tensors.append(Elements.stored(self._graph, refs, operand.view.type))
            refs = selection.compute(*tensors).to(self._type).refs
            refs = (
                refs.reshape(shape)
                if refs.size == math.prod(shape)
                else np.broadcast_to(refs, shape)
            )
            picks = (own.searchsorted(it.values) for own, it in zip(selection.axes, places))
            return np.reshape(refs[tuple(picks)], -1)

        needs = [(it.view.node, cells) for it, (cells, _) in zip(selection.operands, located)]
        return Step(needs, compute, math.prod(shape))

    def writer(self, cell: int) -> Location | None:
        return self._location


def _located(part: Slice, origin: Index) -> tuple[Index, Lanes]:
    """The cells of its elements that are not padding, and which those are."""
    rank, shape = len(part.axes), [len(it.values) for it in part.axes]
    require_modest(math.prod(shape))
    inside = np.ones(shape, bool)
    for axis, own in part.inside.items():
        inside &= _along(own, axis, rank)
    axes = [it.moved_to(_along(it.values, at, rank)) for at, it in enumerate(part.axes)]
    cells = part.view.layout.at(axes, origin)
    return cells.moved_to(np.asarray(cells.values)[inside]), inside
