"""Finds the nodes that have certain leaves under them."""

from abc import ABC, abstractmethod

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import INDEX_MASK, NODE, Value, is_node
from warpproof.ir.operations import OPERATIONS
from warpproof.ir.types import Lanes

_CHUNK = 1 << 14
_VECTOR_ROUNDS = 16


class Taint(ABC):
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._tainted = np.zeros(0, bool)
        self._scanned = self._vectors_scanned = 0
        self._is_clean = True

    @abstractmethod
    def is_source(self, refs: Value) -> Value:
        """Which refs are such leaves."""

    def _has_sources(self, refs: Lanes) -> bool:
        """It may err towards yes."""
        return bool(self.is_source(refs).any())

    def is_tainted(self, refs: Lanes) -> Lanes:
        """Which refs have a source under them, on any path."""
        self._catch_up()
        tainted: Lanes = self.is_source(refs) if self._is_clean else self._look_up(refs)
        return tainted

    def __contains__(self, ref: object) -> bool:
        """Whether a walk may pass over a node that `is_tainted` has seen."""
        return isinstance(ref, int) and (self._is_clean or not self._tainted[ref & INDEX_MASK])

    def _look_up(self, refs: Lanes) -> Lanes:
        tainted: Lanes = self.is_source(refs) | self._tainted[(refs & INDEX_MASK) * is_node(refs)]
        return tainted

    def _catch_up(self) -> None:
        graph, start = self.graph, self._scanned
        if self._is_clean:
            fresh = [column[start : graph.size] for column in graph.columns]
            fresh.append(graph.vectors[self._vectors_scanned : graph.vectors_size])
            self._is_clean = not any(map(self._has_sources, fresh))
        self._scanned, self._vectors_scanned = graph.size, graph.vectors_size
        if self._is_clean:
            return
        if len(self._tainted) < graph.size:
            tainted, self._tainted = self._tainted, np.zeros(2 * graph.size, bool)
            self._tainted[: len(tainted)] = tainted
        for first in range(start, graph.size, _CHUNK):
            self._spread(np.arange(first, min(first + _CHUNK, graph.size)))

    def _spread(self, indices: Lanes) -> None:
        graph, codes = self.graph, self.graph.codes[indices]
        edges = []
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            users = indices[codes == code]
            edges += [(users, refs) for refs in graph.operands_of(OPERATIONS[code], users)]
        for _ in range(_VECTOR_ROUNDS):
            before = self._tainted[indices].sum()
            for users, refs in edges:
                self._tainted[users[self._look_up(refs)]] = True
            if self._tainted[indices].sum() == before:
                return
        tainted = self._tainted.data  # a long chain: follow it one node at a time
        for index in indices.tolist():
            tainted[index] = any(
                self.is_source(ref) or (NODE <= ref < 0 and tainted[ref & INDEX_MASK])
                for ref in graph.parts(index)[1]
            )
