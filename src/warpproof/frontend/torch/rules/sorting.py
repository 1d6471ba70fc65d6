"""The operators that order or count their values, as networks that branch on nothing."""

from typing import Any

import numpy as np

from warpproof.frontend.torch.elements import Elements, compute_type
from warpproof.frontend.torch.rules.operators import Rule, along
from warpproof.ir.types import PRED, S32, S64, Type

Pairs = list[Elements]
"""Values, and their indices."""
_FILLER = S32.sign - 1
"""The index of what fills a row up to a power of two, and always comes last."""


def _exchanged(a: Pairs, b: Pairs, descends: bool) -> tuple[Pairs, Pairs]:
    """The one that comes first, and the other. Of equal values, the lower index does."""
    is_better = a[0] > b[0] if descends else a[0] < b[0]
    leads = is_better.do("or", a[0].equals(b[0]) & (a[1] < b[1]))
    best, worst = (a[0].do(it, b[0]) for it in (("max", "min") if descends else ("min", "max")))
    a_fills, b_fills = (it[1].refs == _FILLER for it in (a, b))

    def unless_filled(found: Pairs, ours: Pairs, theirs: Pairs) -> Pairs:
        return [
            own.with_refs(np.where(b_fills, one.refs, np.where(a_fills, other.refs, own.refs)))
            for own, one, other in zip(found, ours, theirs)
        ]

    return (
        unless_filled([best, leads.choose(a[1], b[1])], a, b),
        unless_filled([worst, leads.choose(b[1], a[1])], b, a),
    )


def _side_by_side(first: Pairs, second: Pairs) -> Pairs:
    return [a.with_refs(np.concatenate([a.refs, b.refs], -1)) for a, b in zip(first, second)]


def _firsts(rows: Elements, count: int, descends: bool) -> Pairs:
    """A bitonic sort along the last axis, whose merges keep no more than is asked for."""
    length = rows.shape[-1]
    size, kept = (1 << (it - 1).bit_length() for it in (length, count))
    values = rows[..., np.minimum(np.arange(size), length - 1)]
    labels = np.where(np.arange(size) < length, np.arange(size), _FILLER)
    indices = Elements(rows.graph, np.broadcast_to(labels, values.shape), S32)
    runs = [it[..., None] for it in (values, indices)]
    while runs[0].shape[-2] > 1:
        width = runs[0].shape[-1]
        halves = _exchanged(
            [it[..., ::2, :] for it in runs], [it[..., 1::2, ::-1] for it in runs], descends
        )
        runs = halves[0] if width == kept else _side_by_side(*halves)
        shape = runs[0].shape
        while width := width // 2:
            parts = [it.reshape(*shape[:-1], -1, 2, width) for it in runs]
            halves = _exchanged(*([it[..., at, :] for it in parts] for at in (0, 1)), descends)  # type: ignore[call-arg,arg-type]
            runs = [it.reshape(*shape) for it in _side_by_side(*halves)]
    return [it[..., 0, :count] for it in runs]


def _ordered(a: Elements, dim: int, count: int | None, descends: bool, is_stable: bool) -> Pairs:
    rows = along(a.to(S32 if a.type is PRED else compute_type(a.type)), dim)
    count = count or rows.shape[-1]
    values, indices = _firsts(rows, count, descends)
    if not is_stable and rows.shape[-1] > 1:
        for at, repeats in enumerate(_repeats(rows, values)):
            ties = zip(indices.refs[..., at].ravel().tolist(), repeats.refs.ravel().tolist())
            a.graph.open_ties.update(it for it in ties if it[0] < 0)
    results = values, indices.to(S64)
    return [it.with_refs(np.moveaxis(it.refs, -1, dim if a.shape else 0)) for it in results]


def _repeats(rows: Elements, values: Elements) -> list[Elements]:
    """Whether each of the first values is there twice."""
    count = values.shape[-1]
    is_next = [values[..., at].equals(values[..., at + 1]) for at in range(count - 1)]
    is_last = rows.equals(values[..., -1:]).to(S32).reduce("add", 0) > 1
    return [
        a.do("or", b) for a, b in zip([*is_next, is_last], [*is_next[:1], *is_next] or [is_last])
    ]


def _sort(
    _: Type, a: Elements, dim: int = -1, descending: bool = False, stable: Any = None
) -> Pairs:
    return _ordered(a, dim, None, descending, bool(stable))


def _topk(
    _: Type, a: Elements, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Pairs:
    """With `sorted=False`, the order is PyTorch's own secret."""
    if not sorted and k > 1:
        raise NotImplementedError
    return _ordered(a, dim, k, largest, False)


def _kthvalue(_: Type, a: Elements, k: int, dim: int = -1, keepdim: bool = False) -> Pairs:
    firsts = _ordered(along(a, dim), -1, k, False, False)
    return [it[..., -1] for it in firsts]


def _median(type: Type, a: Elements, dim: int | None = None, keepdim: bool = False) -> Any:
    rows = along(a, dim)
    found = _kthvalue(type, rows, (rows.shape[-1] + 1) // 2)
    return found[0] if dim is None else found


def _running(name: str) -> Rule:
    def rule(_: Type, a: Elements, dim: int) -> Pairs:
        """Of equal values, the last has the index."""
        refs = np.moveaxis(np.array(a.to(type := compute_type(a.type)).refs, ndmin=1), dim, 0)
        values = Elements(a.graph, refs, type)
        indices = Elements(a.graph, np.zeros_like(refs), S32)
        for at in range(1, len(refs)):
            best, own = values[at - 1], values[at]
            stays = best > own if name == "max" else best < own
            indices.refs[at] = stays.choose(indices[at - 1], at).refs
            values.refs[at] = best.do(name, own).refs
        return [it.with_refs(np.moveaxis(it.refs, 0, dim)) for it in (values, indices.to(S64))]

    return rule


def _searchsorted(
    type: Type, edges: Elements, a: Any, right: bool = False, side: Any = None, **rest: Any
) -> Elements:
    """The binary search itself, since nothing makes the edges sorted."""
    if rest.get("sorter") is not None or not isinstance(a, Elements) or a.type is not edges.type:
        raise NotImplementedError
    edges, a = edges.to(compute_type(a.type)), a.to(compute_type(a.type))

    def within(low: int, high: int) -> Elements:
        if low == high:
            return Elements(a.graph, np.full(a.shape, low), type)
        middle = (low + high) // 2
        edge = edges[..., middle, None] if len(edges.shape) > 1 else edges[middle]
        is_past = edge.do("le" if right or side == "right" else "lt", a)
        return is_past.choose(within(middle + 1, high), within(low, middle))

    return within(0, edges.shape[-1])


SORTING: dict[str, Rule] = {
    "sort": _sort,
    "topk": _topk,
    "kthvalue": _kthvalue,
    "median": _median,
    **{f"cum{name}": _running(name) for name in ("max", "min")},
    "searchsorted": _searchsorted,
    "bucketize": lambda type, a, edges, **options: _searchsorted(type, edges, a, **options),
}
