"""Turns the part of a graph under some values into plain columns, and back.

Nodes, operations and vectors are numbered afresh, so the result owes nothing to the process.
"""

import numpy as np
from msgspec import Struct

from warpproof.graph.arrays import distinct
from warpproof.graph.build import Graph
from warpproof.graph.refs import (
    BITS,
    CLOSED,
    INDEX_MASK,
    INPUT,
    NODE,
    REFS,
    is_input,
    is_node,
    source_of,
)
from warpproof.graph.store import BOX, NOTHING
from warpproof.ir.operations import OPERATIONS, Operation, is_well_formed, operation
from warpproof.ir.types import TYPES, Lanes

_CHUNK = 1 << 20


class Kind(Struct, array_like=True):
    """An operation."""

    name: str
    type: str
    operands: list[str]
    flags: list[str]
    detail: int


class Packed(Struct):
    kinds: list[Kind]
    columns: list[Lanes]
    """Each node's kind, its three operands and its hardware bits; then the vectors."""


def _lengths(operations: list[Operation]) -> Lanes:
    """Of each operation's vectors, or 0 if it has none."""
    return np.array([len(it.operands) // 2 * (len(it.operands) > 3) for it in operations], REFS)


def _spans(starts: Lanes, lengths: Lanes) -> Lanes:
    """The places that these vectors take up, one after another."""
    shifts = np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
    spans: Lanes = shifts + np.arange(lengths.sum())
    return spans


def _reached(graph: Graph, roots: Lanes) -> tuple[Lanes, Lanes]:
    """Which nodes lie under the roots, and which places of `vectors` they use."""
    nodes, places = np.zeros(graph.size, bool), np.zeros(graph.vectors_size, bool)
    lengths, refs, nodes[0] = _lengths(OPERATIONS), roots, True
    while len(refs):
        indices = refs[is_node(refs)] & INDEX_MASK
        indices = distinct(indices[~nodes[indices]])
        nodes[indices] = True
        operands = [column[indices] for column in graph.columns]  # offsets look like constants
        if (is_dot := (own := lengths[graph.codes[indices]]) > 0).any():
            starts, first = np.unique(np.concatenate([it[is_dot] for it in operands[:2]]), True)
            used = _spans(starts, np.tile(own[is_dot], 2)[first])
            operands.append(graph.vectors[used[~places[used]]])
            places[used] = True
        refs = np.concatenate(operands)
    return nodes, places


def operations_under(graph: Graph, roots: Lanes) -> list[Operation]:
    return _used(graph.codes[: graph.size][_reached(graph, roots)[0]])


def _used(codes: Lanes) -> list[Operation]:
    return [OPERATIONS[code] for code in np.flatnonzero(np.bincount(codes)).tolist()]


def pack(graph: Graph, roots: Lanes) -> tuple[Packed, Lanes]:
    """Also gives the roots by their new numbers."""
    nodes, places = _reached(graph, roots)
    numbers, offsets = np.cumsum(nodes) - 1, np.cumsum(places) - 1

    def renumbered(refs: Lanes) -> Lanes:
        for start in range(0, len(refs), _CHUNK):
            part = refs[start : start + _CHUNK]
            indices = part[is_node(part)] & INDEX_MASK
            part[is_node(part)] += numbers[indices] - indices
        return refs

    codes = graph.codes[: graph.size][nodes]
    used = _used(codes)
    kinds = [
        Kind(op.name, op.type.name, [it.name for it in op.operands], sorted(op.flags), op.detail)
        for op in used
    ]
    order = sorted(range(len(used)), key=lambda at: repr(kinds[at]))
    table = np.zeros(len(OPERATIONS), np.uint16)
    table[[used[at].code for at in order]] = range(len(order))
    columns = [renumbered(column[: graph.size][nodes]) for column in graph.columns]
    is_dot = (_lengths(OPERATIONS) > 0)[codes]
    for column in columns[:2]:
        column[is_dot] = offsets[column[is_dot]]
    columns.append(graph.hardware[: graph.size][nodes].view(REFS))
    columns.append(renumbered(graph.vectors[: len(places)][places]))
    return Packed([kinds[at] for at in order], [table[codes], *columns]), renumbered(roots.copy())


def _operation(kind: Kind, sources: int) -> Operation:
    types = [TYPES[name] for name in (kind.type, *kind.operands)]
    made = operation(kind.name, *types, flags=frozenset(kind.flags), detail=kind.detail)
    is_known = made in (BOX, NOTHING) or is_well_formed(made)
    if not is_known or (kind.name == "gather" and not 0 <= kind.detail < sources):
        raise ValueError(f"there is no operation `{made}`")
    return made


def check_refs(graph: Graph, refs: Lanes, limits: Lanes | int) -> None:
    """Each must be a constant, an element of an input, or a node below its limit."""
    others = refs < 0
    open_nodes = refs[is_node(refs) & (refs < CLOSED)] - NODE
    if (graph.codes.take(open_nodes, mode="clip") == BOX.code).any():
        raise ValueError("a constant is referred to as an operation")
    for first in (NODE + 1, CLOSED + 1):  # node 0 stands for nothing
        others &= (refs - first).view(BITS) >= np.maximum(limits - 1, 0).astype(BITS)
    rest, lengths = refs[others], np.array([it.length for it in graph.sources] + [0])
    sources = np.minimum(source_of(np.maximum(rest, INPUT)), len(lengths) - 1)
    if not (is_input(rest) & (rest & INDEX_MASK < lengths[sources])).all():
        raise ValueError("a node refers to something that does not come before it")


def unpack(graph: Graph, packed: Packed) -> None:
    """Into a graph that has its sources and no nodes. Raises `ValueError` or `LookupError`."""
    operations = [_operation(kind, len(graph.sources)) for kind in packed.kinds]
    kinds, a, b, c, hardware, vectors = packed.columns
    if len(set(map(len, packed.columns[:5]))) != 1 or operations[kinds[0]] is not NOTHING:
        raise ValueError("the columns do not fit together")
    codes = np.array([made.code for made in operations], np.uint16)[kinds]
    if (codes[1:] == NOTHING.code).any():
        raise ValueError("a node has no operation")
    graph.adopt(codes, [a, b, c], hardware.view(BITS), vectors)
    lengths = _lengths(operations)
    for start in range(0, len(codes), _CHUNK):
        indices = np.arange(start, min(start + _CHUNK, len(codes)))
        own = lengths[kinds[indices]]
        for column in (a, b, c):
            check_refs(graph, column[indices], indices)
        for column in (a, b) if own.any() else ():
            users, starts = indices[own > 0], column[indices][own > 0]
            if starts.min() < 0 or (starts + own[own > 0]).max() > len(vectors):
                raise ValueError("a vector lies outside its table")
            # A vector's first user has the tightest limit.
            first = np.unique(starts << 20 | own[own > 0], return_index=True)[1]
            counts = own[own > 0][first]
            check_refs(
                graph, vectors[_spans(starts[first], counts)], np.repeat(users[first], counts)
            )
