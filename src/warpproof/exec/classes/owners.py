"""Which block of a launch writes each element of an array."""

import numpy as np
from msgspec import Struct

from warpproof.graph.refs import REFS
from warpproof.ir.types import Lanes


class Accesses(Struct):
    """Those of one class, to one array."""

    blocks: Lanes
    shifts: Lanes
    """For each block, in elements."""
    elements: Lanes
    """The representative's, in order."""

    @property
    def count(self) -> int:
        """Of runs, in all blocks."""
        return len(self.blocks) * len(runs_of(self.elements)[0])

    def runs(self) -> Lanes:
        """The rows are starts, ends and blocks."""
        starts, ends = (self.shifts[:, None] + it for it in runs_of(self.elements))
        return np.array(np.broadcast_arrays(starts, ends, self.blocks[:, None])).reshape(3, -1)


def runs_of(elements: Lanes) -> tuple[Lanes, Lanes]:
    """The starts and the ends of the runs of neighbours, among elements that are in order."""
    breaks = np.flatnonzero(np.diff(elements) != 1)
    if not len(elements):
        return elements, elements
    return elements[np.append(0, breaks + 1)], elements[np.append(breaks, -1)] + 1


class Owners:
    def __init__(self, writes: list[Accesses]) -> None:
        runs = np.concatenate([it.runs() for it in writes], axis=1)
        self.starts, self.ends, self.blocks = runs[:, np.argsort(runs[0], kind="stable")]

    def rivals(self, reads: list[Accesses]) -> tuple[int, int] | None:
        """Two blocks, of which one writes an element that the other reads or writes."""
        if len(clashes := np.flatnonzero(self.starts[1:] < self.ends[:-1])):
            return self.blocks.item(clashes[0]), self.blocks.item(clashes[0] + 1)
        changes = np.cumsum(np.diff(self.blocks, prepend=-1) != 0)
        for starts, ends, readers in (it.runs() for it in reads):
            first, last = self._met(starts, ends)
            first, last, readers = (it[first <= last] for it in (first, last, readers))
            is_foreign = (self.blocks[first] != readers) | (changes[first] != changes[last])
            for at in np.flatnonzero(is_foreign)[:1].tolist():
                writers = self.blocks[first[at] : last[at] + 1]
                return readers.item(at), writers[writers != readers[at]].item(0)
        return None

    def _met(self, starts: Lanes, ends: Lanes) -> tuple[Lanes, Lanes]:
        """For each of these runs, the first and the last of ours that it overlaps."""
        return self.ends.searchsorted(starts, "right"), self.starts.searchsorted(ends) - 1

    def of(self, elements: Lanes) -> Lanes:
        """Their blocks, or -1."""
        at = self.starts.searchsorted(elements, "right") - 1
        return np.where((at >= 0) & (elements < self.ends[at]), self.blocks[at], -1)

    def are_touched(self, starts: Lanes, ends: Lanes) -> Lanes:
        found: Lanes = np.less_equal(*self._met(starts, ends))
        return found

    def gaps(self, length: int) -> tuple[Lanes, Lanes]:
        """The starts and the ends of the runs that no block writes."""
        starts, ends = np.append(0, self.ends), np.append(self.starts, length).astype(REFS)
        return starts[starts < ends], ends[starts < ends]
