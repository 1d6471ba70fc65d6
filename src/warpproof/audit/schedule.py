"""Orders a graph's nodes into batches that one NumPy call each can evaluate."""

from collections.abc import Iterator
from itertools import groupby, pairwise, product

import numpy as np

from warpproof.graph.arrays import distinct
from warpproof.graph.refs import BITS, CLOSED, NODE
from warpproof.graph.store import Store
from warpproof.ir.operations import OPERATIONS
from warpproof.ir.types import Lanes

Batch = slice | Lanes
"""Nodes of one operation, whose operands are all in earlier batches."""
SEGMENT, _WINDOW = 1 << 20, 1 << 16
_NEAR, _SHORTEST_RUN = 32, 400
"""A run ends where the operation changes, and as a rule where an operand is near."""


def is_local(graph: Store, end: int) -> bool:
    """Whether each operand is in its user's segment, or the one before."""
    for start, column in product(range(2 * SEGMENT, end, _WINDOW), graph.columns):
        indices = (column[start : start + _WINDOW] ^ NODE).view(BITS)
        indices &= ~np.uint64(CLOSED - NODE)  # which leaves what is no node larger than any index
        if graph.vectors_size or indices.min() < (start // SEGMENT - 1) * SEGMENT:
            return False
    return True


def segments(graph: Store, end: int) -> Iterator[tuple[int, Iterator[Batch]]]:
    """The first node of each, and its batches.

    The lanes of a kernel make long runs of independent nodes. One thread's loop does not.
    """
    lengths = np.array([len(op.operands) // 2 * (op.name == "dot") for op in OPERATIONS])
    vectors = np.maximum.accumulate(_indices(graph.vectors[: graph.vectors_size]))

    def window(start: int) -> tuple[bool, int, Lanes]:
        span = slice(start, min(start + _WINDOW, end))
        latest = _indices(*(column[span] for column in graph.columns))
        if len(vectors) and len(dots := np.flatnonzero(own := lengths.take(graph.codes[span]))):
            offsets = np.maximum(*(column[span][dots] for column in graph.columns[:2]))
            latest[dots] = np.maximum(latest[dots], vectors[offsets + own[dots] - 1])
        near = np.count_nonzero(latest >= np.arange(start - _NEAR, span.stop - _NEAR))
        changes = np.count_nonzero(np.diff(graph.codes[span]))
        return bool(max(near * _NEAR, changes * _SHORTEST_RUN) > len(latest)), start, latest

    def batches(begin: int) -> Iterator[Batch]:
        windows = map(window, range(begin, min(begin + SEGMENT, end), _WINDOW))
        for is_chained, group in groupby(windows, lambda own: own[0]):
            if not is_chained:
                for _, start, latest in group:
                    yield from _runs(graph, start, latest)
                continue
            starts = [(start, start + len(latest)) for _, start, latest in group]
            yield from _levels(graph, starts[0][0], starts[-1][1], lengths)

    return ((begin, batches(begin)) for begin in range(0, end, SEGMENT))


def _indices(*columns: Lanes) -> Lanes:
    """The index of the latest node among the refs, or else a negative number."""
    latest = columns[0].view(BITS) | CLOSED - NODE  # without a sign, nodes are the largest refs
    for column in columns[1:]:
        np.maximum(latest, column.view(BITS) | CLOSED - NODE, out=latest)
    indices: Lanes = (np.maximum(latest, NODE % (1 << 64)) - CLOSED % (1 << 64)).view(np.int64)
    return indices


def _changes(keys: Lanes) -> list[int]:
    return [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]


def _runs(graph: Store, first: int, latest: Lanes) -> Iterator[Batch]:
    reach = np.maximum.accumulate(latest)
    for low, high in pairwise(_changes(graph.codes[first : first + len(latest)])):
        while low < high:
            stop = min(max(int(reach.searchsorted(first + low)), low + 1), high)
            yield slice(first + low, first + stop)
            low = stop


def _levels(graph: Store, first: int, end: int, lengths: Lanes) -> Iterator[Batch]:
    """By the length of the longest path that leads to each run of independent nodes."""
    codes = graph.codes[first:end]
    columns = [_indices(column[first:end]) - first for column in graph.columns]
    dots = np.flatnonzero(lengths.take(codes))
    is_start = np.append(True, codes[1:] != codes[:-1])
    is_start[dots] = True
    start = np.maximum.accumulate(np.where(is_start, np.arange(len(codes)), 0))
    is_start |= np.maximum.reduce(columns) >= start
    runs = np.cumsum(is_start) - 1
    users = [np.flatnonzero(it >= 0) for it in columns]
    edges = [(at, column[at]) for at, column in zip(users, columns)]
    edges += _edges_to_vectors(graph, first, dots, lengths)
    keys = distinct(np.concatenate([_unrepeated(runs[a] << 32 | runs[b]) for a, b in edges]))
    levels = [0] * (runs.item(-1) + 1)
    for user, operand in zip((keys >> 32).tolist(), (keys & 0xFFFFFFFF).tolist()):
        if levels[operand] >= levels[user]:
            levels[user] = levels[operand] + 1
    starts = np.flatnonzero(is_start)
    keys = np.array(levels) << 16 | codes[starts]
    order = np.argsort(keys, kind="stable")
    sizes = np.diff(starts, append=len(codes))[order]
    before = np.append(0, np.cumsum(sizes))
    nodes = np.repeat(first + starts[order] - before[:-1], sizes) + np.arange(len(codes))
    for low, high in pairwise(before[_changes(keys[order])].tolist()):
        yield nodes[low:high]


def _unrepeated(keys: Lanes) -> Lanes:
    return np.asarray(keys[np.diff(keys, prepend=-1) != 0])


def _edges_to_vectors(
    graph: Store, first: int, dots: Lanes, lengths: Lanes
) -> Iterator[tuple[Lanes, Lanes]]:
    """Dot products and their factors, both counted from `first`. Earlier ones are left out."""
    own = lengths.take(graph.codes[first + dots])
    for length, column in product(distinct(own).tolist(), graph.columns[:2]):
        users = dots[own == length]
        starts, which = np.unique(column[first + users], return_inverse=True)
        factors = _indices(graph.vectors[starts[:, None] + np.arange(length)]) - first
        chosen = np.flatnonzero(factors.max(axis=1)[which] >= 0)
        factors = factors[which[chosen]]
        yield users[chosen].repeat((factors >= 0).sum(axis=1)), factors[factors >= 0]
