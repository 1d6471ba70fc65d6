"""The order that locks and flags gave to accesses, in the one schedule that ran.

An access comes before another if a chain leads from it to the other: its thread then wrote an
atomic cell or passed a barrier, another thread read that cell or passed that barrier, and so on.
Most kernels never ask, so the chains are followed only on demand.
"""

from bisect import bisect_left

import numpy as np
from msgspec import Struct

from warpproof.exec.batch import Batch
from warpproof.ir import layout
from warpproof.ir.program import Instruction, Program
from warpproof.ir.types import Lanes

FENCES = "fences are in place around the atomics that hand data from one thread to another"
NO_FENCES = "`{}` hands data over through atomics with no fence, so a GPU may read stale values."
_SOURCES_AT_ONCE = 64


def polls(program: Program, instr: Instruction, used: set[int]) -> bool:
    """Whether a thread may learn from it what another has done, with no barrier."""
    if instr.kind == "load":
        return instr.detail.scope is not None or (instr.detail.is_volatile and program.has_fences)
    return instr.kind == "atomic" and not used.isdisjoint(instr.results)


def moment_of(batch: Batch, time: int) -> int:
    """Comparable between batches, whose clocks each start at 0."""
    return (batch.serial << 32) + time


class _Exchange(Struct):
    threads: Lanes
    cells: Lanes | None
    """None for a barrier, whose threads meet in units of `width`."""
    gives: Lanes | slice | None = None
    takes: bool = False
    width: int = 0


class Handoffs:
    def __init__(self, threads: int, has_fences: bool) -> None:
        self._threads, self.has_fences = threads, has_fences
        self._moments: list[int] = []
        self._exchanges: list[_Exchange] = []
        self.were_needed = False

    def _add(self, batch: Batch, time: int, exchange: _Exchange) -> None:
        exchange.threads = exchange.threads + batch.serial * batch.stride
        self._moments.append(moment_of(batch, time))
        self._exchanges.append(exchange)

    def meet(self, batch: Batch, time: int, lanes: Lanes, width: int) -> None:
        self._add(batch, time, _Exchange(lanes, None, width=width))

    def access(
        self,
        batch: Batch,
        time: int,
        lanes: Lanes,
        addresses: Lanes,
        gives: Lanes | slice | None,
        takes: bool,
    ) -> None:
        """`gives` picks the lanes that wrote."""
        # Each block has its own cell at a shared address.
        blocks = lanes // batch.stride + batch.serial
        cells = np.where(addresses < layout.FIRST_GLOBAL, -addresses - (blocks << 42), addresses)
        self._add(batch, time, _Exchange(lanes, cells, gives, takes))

    def order(self, first: Lanes, since: Lanes, second: Lanes, until: Lanes) -> Lanes:
        """For pairs of accesses, by thread and moment: whether the first comes before the other."""
        result = np.zeros(len(first), bool)
        sources, which = np.unique(np.stack([since, first]), axis=1, return_inverse=True)
        which = which.ravel()
        pairs = np.argsort(which, kind="stable")
        starts = range(0, sources.shape[1], _SOURCES_AT_ONCE)
        for start, chosen in zip(
            starts, np.split(pairs, np.searchsorted(which[pairs], starts[1:]))
        ):
            some = sources[:, start : start + _SOURCES_AT_ONCE]
            known = self._follow(some[0], some[1], second[chosen], until[chosen])
            result[chosen] = known >> (which[chosen] - start).astype(np.uint64) & 1
        self.were_needed |= bool(result.any())
        return result

    def _follow(self, since: Lanes, sources: Lanes, targets: Lanes, until: Lanes) -> Lanes:
        """For each target, a bit for each of the sources that it knew of by then."""
        known, answers = np.zeros(self._threads, np.uint64), np.zeros(len(targets), np.uint64)
        published: dict[int, int] = {}
        entering, asking = (np.searchsorted(self._moments, it) for it in (since, until))
        entries, questions = set(entering.tolist()), set(asking.tolist())
        for number in range(bisect_left(self._moments, since[0]), max(questions) + 1):
            if number in questions:
                answers[asking == number] = known[targets[asking == number]]
            for bit in np.flatnonzero(entering == number).tolist() if number in entries else ():
                known[sources[bit]] |= 1 << bit
            if number < len(self._exchanges):
                _pass_on(self._exchanges[number], known, published)
        return answers


def _pass_on(exchange: _Exchange, known: Lanes, published: dict[int, int]) -> None:
    held = known[exchange.threads]
    if exchange.cells is None:
        units = np.unique(exchange.threads // exchange.width, return_inverse=True)[1]
        pooled = np.zeros(len(held), np.uint64)
        np.bitwise_or.at(pooled, units, held)
        known[exchange.threads] = pooled[units]
        return
    if exchange.gives is not None:
        cells, given = exchange.cells[exchange.gives], held[exchange.gives]
        for cell, bits in zip(cells[given != 0].tolist(), given[given != 0].tolist()):
            published[cell] = published.get(cell, 0) | bits
    if exchange.takes and published:
        cells, which = np.unique(exchange.cells, return_inverse=True)
        learnt = np.array([published.get(cell, 0) for cell in cells.tolist()], np.uint64)
        known[exchange.threads] = held | learnt[which]
