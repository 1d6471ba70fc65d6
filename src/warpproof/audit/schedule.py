"""Orders a graph's nodes into batches that one NumPy call each can evaluate."""

from collections.abc import Iterator
from itertools import groupby, pairwise, product

import numpy as np

from warpproof.graph.refs import BITS, CLOSED, INDEX_MASK, NODE, is_node
from warpproof.graph.store import Store
from warpproof.ir.operations import OPERATIONS
from warpproof.ir.types import Lanes

Batch = slice | Lanes
"""Nodes of one operation, whose operands are all in earlier batches."""
SEGMENT, _WINDOW = 1 << 20, 1 << 16
_NEAR = 32
"""Where more than one node in so many has an operand this near, there are no long runs."""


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
        return bool(near * _NEAR > len(latest)), start, latest

    def batches(begin: int) -> Iterator[Batch]:
        windows = map(window, range(begin, min(begin + SEGMENT, end), _WINDOW))
        for is_chained, group in groupby(windows, lambda own: own[0]):
            if not is_chained:
                for _, start, latest in group:
                    yield from _runs(graph, start, latest)
                continue
            _, starts, parts = zip(*group)
            first, latest = starts[0], np.concatenate(parts)
            is_dot = lengths.take(graph.codes[first : first + len(latest)]) > 0
            for low, high in pairwise(_changes(is_dot)):
                if is_dot[low]:
                    yield from _runs(graph, first + low, latest[low:high])
                else:
                    yield from _levels(graph, first + low, first + high)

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


def _levels(graph: Store, first: int, end: int) -> Iterator[Batch]:
    """By the length of the longest path that leads to each."""
    columns = (column[first:end] for column in graph.columns)
    operands = (np.where(is_node(refs), (refs & INDEX_MASK) - first + 1, 0) for refs in columns)
    levels = [0]
    for a, b, c in zip(*(it.clip(0).tolist() for it in operands)):
        a, b, c = levels[a], levels[b], levels[c]
        levels.append(1 + (a if a > b and a > c else b if b > c else c))  # `max` is twice as slow
    keys = np.array(levels[1:]) << 16 | graph.codes[first:end]
    order = np.argsort(keys, kind="stable")
    for low, high in pairwise(_changes(keys[order])):
        yield order[low:high] + first
