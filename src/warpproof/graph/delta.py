"""The nodes that a forked copy of a graph has made, on their way to the original."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct

from warpproof.graph.refs import INDEX_MASK, is_node
from warpproof.graph.store import BOX, Store
from warpproof.ir.operations import OPERATIONS, operation
from warpproof.ir.types import TYPES, Lanes

Mark = tuple[int, int]
"""How many nodes, and how many refs in vectors, the two graphs have in common."""
_NODES_IN_CACHE = 1 << 14


def _inputs(graph: Store) -> list[object]:
    return [(it.name, it.type.name, it.length, it.is_open) for it in graph.sources]


class Delta(Struct):
    """Nothing undefined may be reached from the refs that go with it: origins do not travel."""

    start: Mark
    inputs: list[object]
    operations: list[tuple[Any, ...]]
    codes: Lanes
    columns: list[Lanes]
    vectors: Lanes
    closed: Lanes
    bits: Lanes

    @staticmethod
    def mark(graph: Store) -> Mark:
        return graph.size, graph.vectors_size

    @staticmethod
    def since(graph: Store, mark: Mark) -> "Delta":
        fresh = slice(mark[0], graph.size)
        closed = np.flatnonzero(graph.hardware[fresh])
        operations = [
            (op.name, [type.name for type in (op.type, *op.operands)], op.flags, op.detail)
            for op in OPERATIONS
        ]
        return Delta(
            mark,
            _inputs(graph),
            operations,
            graph.codes[fresh],
            [column[fresh] for column in graph.columns],
            graph.vectors[mark[1] : graph.vectors_size],
            closed,
            graph.hardware[fresh][closed],
        )

    def add_to(self, graph: Store) -> Callable[[Lanes], Lanes] | None:
        """Gives what turns the copy's refs into the original's. None if the two have parted."""
        if self.inputs != _inputs(graph)[: len(self.inputs)] or (self.codes == BOX.code).any():
            return None
        first, shift = graph.size, graph.size - self.start[0]

        def moved(refs: Lanes) -> Lanes:
            if refs.min(initial=0) >= 0:
                return refs
            is_fresh = is_node(refs) & (refs & INDEX_MASK >= self.start[0])
            return np.where(is_fresh, refs + shift, refs)

        operations = [
            operation(name, *map(TYPES.__getitem__, types), flags=flags, detail=detail)
            for name, types, flags, detail in self.operations
        ]
        codes = np.array([it.code for it in operations], np.uint16)
        by_dots = np.array([len(it.operands) > 3 for it in operations]) * (
            graph.vectors_size - self.start[1]
        )
        if len(self.vectors):
            graph.add_vectors(moved(self.vectors))
        for start in range(0, len(self.codes), _NODES_IN_CACHE):
            own = slice(start, start + _NODES_IN_CACHE)
            left, right, addends = (moved(column[own]) for column in self.columns)
            offsets = by_dots.take(self.codes[own])
            graph.nodes(
                codes.take(self.codes[own]), len(left), left + offsets, right + offsets, addends
            )
        graph.hardware[first + self.closed] = self.bits
        return moved
