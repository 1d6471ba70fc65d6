"""Builds the cells that are asked for, and just those that they need.

Each node is asked once, for all that its users want of it, and with one shift. So within a class
each input moves as a whole, and a member's values are its representative's with other elements of
the same inputs put in.
"""

import heapq
from collections import defaultdict

import numpy as np

from warpproof.exec.classes.shifts import Index
from warpproof.exec.record import Record
from warpproof.findings import Stop
from warpproof.graph.arrays import distinct
from warpproof.graph.refs import Value
from warpproof.ir.types import Lanes
from warpproof.runtime.budget import watched_by
from warpproof.tiles.nodes import Leaf, Node, Step

MOST_WORK = 1 << 24
"""In cells and graph nodes, for one representative."""


def require_modest(work: int) -> None:
    if work > MOST_WORK:
        raise Stop("unknown", f"some elements rest on over {MOST_WORK:,} values")


class Plan:
    """Making one adds the conditions of a class. It builds nothing until it is `run`."""

    def __init__(self, record: Record, roots: list[tuple[Node, Index]]) -> None:
        self._record, self.work = record, 0
        self._steps: list[tuple[Node, Lanes, Step]] = []
        self._wanted: dict[Node, list[Index]] = defaultdict(list)
        self._pending: list[tuple[int, Node]] = []
        self._built: dict[Node, tuple[Lanes, Lanes]] = {}
        self.leaves: dict[Leaf, Index] = {}
        """Each with one thing that is asked of it."""
        self._ask(roots)
        while self._pending:
            record.budget.check()
            self._expand(heapq.heappop(self._pending)[1])

    def _ask(self, needs: list[tuple[Node, Index]]) -> None:
        for node, at in needs:
            if at.values.size:
                if node not in self._wanted:
                    heapq.heappush(self._pending, (-node.serial, node))
                self._wanted[node].append(at)

    def _expand(self, node: Node) -> None:
        first, *others = self._wanted.pop(node)
        for other in others if node.moves_as_one else ():
            first.conditions.pin(other.shift - first.shift)
        if isinstance(node, Leaf):
            node.step(self.leaves.setdefault(node, first))
            return
        cells = distinct(np.concatenate([it.values.ravel() for it in (first, *others)]))
        step = node.step(first.moved_to(cells))
        self.work += step.work + sum(at.values.size for _, at in step.needs)
        require_modest(self.work)
        self._steps.append((node, cells, step))
        self._ask(step.needs)

    def run(self) -> None:
        with watched_by(self._record.budget):
            while self._steps:
                node, cells, step = self._steps.pop()
                self._built[node] = cells, step.compute(self.read)

    def read(self, node: Node, cells: Value) -> Value:
        """A launch fetches whole pages, so it may ask for cells that were not planned."""
        if isinstance(node, Leaf):
            return node.refs(cells)
        if node not in self._built:
            return cells * 0 + self._record.unplanned
        known, refs = self._built[node]
        at = known.searchsorted(cells).clip(max=len(known) - 1)
        found = np.where(known[at] == cells, refs[at], self._record.unplanned)
        return found.item() if type(cells) is int else found
