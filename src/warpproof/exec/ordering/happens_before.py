"""Happens-before, for symbolic and concrete runs alike.

Synchronisation within a block is in the vector clocks. A concrete run also knows which write each
atomic read saw, and that adds edges, between blocks too. Few kernels need those, so chains through
them are followed only on demand.
"""

import numpy as np
from msgspec import Struct

from warpproof.exec.batch import Batch
from warpproof.exec.ordering.clocks import Clocks, Points
from warpproof.graph.refs import BITS
from warpproof.ir import layout
from warpproof.ir.instructions import Atomic, Instr, Load
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes

FENCES = "fences are in place around the atomics that hand data from one thread to another"
NO_FENCES = "`{}` hands data over through atomics with no fence, so a GPU may read stale values."
_SOURCES_AT_ONCE = 64


def polls(program: Program, instr: Instr, used: set[int]) -> bool:
    """Whether a thread may learn from it what another has done, with no barrier."""
    if isinstance(instr, Load):
        return instr.access.scope is not None or (instr.access.is_volatile and program.has_fences)
    return isinstance(instr, Atomic) and not used.isdisjoint(instr.results)


class _Edge(Struct):
    """One step's atomic accesses."""

    points: Points
    cells: Lanes
    releases: Lanes | slice | None
    """The lanes that wrote."""
    acquires: bool


class HappensBefore(Clocks):
    def __init__(self, stride: int) -> None:
        super().__init__(stride)
        self.follows_atomics = self.follows_volatile = self.needed_atomics = False
        self._edges: list[_Edge] = []
        self._instants: list[int] = []
        self._starts = np.zeros(0, np.int64)
        """For each block, a number that orders its batch's times after those of earlier ones."""

    def follow_atomics(self, blocks: int, with_volatile: bool) -> None:
        self.follows_atomics, self.follows_volatile = True, with_volatile
        self._starts = np.zeros(blocks, np.int64)

    def start(self, batch: Batch) -> None:
        super().start(batch)
        self._starts[batch.serial : batch.serial + len(batch.blocks)] = batch.serial << 32

    def atomic(
        self, lanes: Lanes, addresses: Lanes, releases: Lanes | slice | None, acquires: bool
    ) -> None:
        points = Points.at(self.now, lanes)
        blocks = points.threads // self.stride  # each has its own cell at a shared address
        cells = np.where(addresses < layout.FIRST_GLOBAL, -addresses - (blocks << 42), addresses)
        self._instants.append((self.now.batch.serial << 32) + self.tick() - 1)
        self._edges.append(_Edge(points, cells, releases, acquires))

    def through_atomics(self, threads: Lanes, times: Lanes, points: Points) -> Lanes:
        """Whether a chain of edges leads from what each thread did at its time to each point."""
        result = np.zeros(len(threads), bool)
        instants = self._starts[threads // self.stride] + times
        sources, which = np.unique(
            np.stack([instants, threads, times]), axis=1, return_inverse=True
        )
        pairs = np.argsort(which := which.ravel(), kind="stable")
        starts = range(0, sources.shape[1], _SOURCES_AT_ONCE)
        for start, chosen in zip(starts, np.split(pairs, which[pairs].searchsorted(starts[1:]))):
            known = self._follow(sources[:, start : start + _SOURCES_AT_ONCE], points[chosen])
            result[chosen] = known >> (which[chosen] - start).astype(BITS) & 1
        self.needed_atomics |= bool(result.any())
        return result

    def _follow(self, sources: Lanes, targets: Points) -> Lanes:
        """For each target, a bit for each of the sources that it knows of."""
        (since, threads, times), chains = sources, _Chains(self, len(self._starts) * self.stride)
        until = self._starts[targets.threads // self.stride] + targets.times
        entering, asking = (np.searchsorted(self._instants, it) for it in (since, until))
        entries, questions = set(entering.tolist()), set(asking.tolist())
        answers = np.zeros(len(until), BITS)
        for number in range(min(entries), max(questions) + 1):
            if number in entries:
                new = np.flatnonzero(entering == number)
                chains.learn(threads[new], times[new], 1 << new.astype(BITS))
            if number in questions:
                answers[asking == number] = chains.known_at(targets[asking == number])
            if number < len(self._edges):
                chains.cross(self._edges[number])
        return answers


class _Chains:
    """Carries a bit for each of some accesses along the edges, and through the clocks."""

    def __init__(self, clocks: Clocks, threads: int) -> None:
        self.clocks, self._own = clocks, np.zeros(threads, BITS)
        self._published: dict[int, int] = {}
        self._learnt: dict[int, list[tuple[int, int, int]]] = {}
        """For each block, which thread learnt which bits, and when."""

    def learn(self, threads: Lanes, times: Lanes, bits: Lanes) -> None:
        new = np.flatnonzero(bits & ~self._own[threads])
        np.bitwise_or.at(self._own, threads, bits)
        for fact in zip(*(column[new].tolist() for column in (threads, times, bits))):
            self._learnt.setdefault(fact[0] // self.clocks.stride, []).append(fact)

    def known_at(self, points: Points) -> Lanes:
        known: Lanes = self._own[points.threads]
        has_met = (points.blocks | points.warps | points.rows) > 0
        blocks = np.where(has_met, points.threads // self.clocks.stride, -1)
        for block in self._learnt.keys() & set(blocks.tolist()):
            threads, times, bits = np.array(self._learnt[block], BITS).T.view(np.int64)
            own = np.flatnonzero(blocks == block)
            heard = self.clocks.have_heard(points[own[:, None]], threads, times)
            known[own] |= np.bitwise_or.reduce(bits.view(BITS) * heard, axis=1)
        return known

    def cross(self, edge: _Edge) -> None:
        points, published = edge.points, self._published
        if edge.releases is not None:
            cells, given = edge.cells[edge.releases], self.known_at(points)[edge.releases]
            for cell, bits in zip(cells[given != 0].tolist(), given[given != 0].tolist()):
                published[cell] = published.get(cell, 0) | bits
        if edge.acquires and published:
            cells, which = np.unique(edge.cells, return_inverse=True)
            seen = np.array([published.get(cell, 0) for cell in cells.tolist()], BITS)
            self.learn(points.threads, points.times, seen[which])
