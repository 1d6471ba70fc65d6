"""Numbers the cells that strong accesses use, and tells when a weak store replaces one."""

from collections import defaultdict

import numpy as np

from warpproof.exec.ordering.chains import Overwritten
from warpproof.exec.ordering.happens_before import HappensBefore
from warpproof.exec.ordering.log import READ, Entry
from warpproof.exec.storage.cells import Dense, Storage, overlaps
from warpproof.ir.types import Lanes


class StrongCells:
    def __init__(self, clocks: HappensBefore) -> None:
        self.clocks = clocks
        self._positions: dict[Storage, dict[int, set[int]]] = {}
        """By the size of the access."""
        self._firsts: dict[Storage, int] = {}

    def numbers(self, storage: Storage, positions: Lanes, size: int) -> Lanes:
        self._positions.setdefault(storage, defaultdict(set))[size].update(positions.tolist())
        first = self._firsts.setdefault(storage, len(self._firsts) << 48)
        copies = self.clocks.now.batch.serial * storage.stride if isinstance(storage, Dense) else 0
        return positions + (first + copies)

    def under(self, storage: Storage, entry: Entry) -> list[int]:
        """Those that the accesses touch."""
        found = []
        for size, known in self._positions.get(storage, {}).items():
            positions = np.array(list(known))
            hit = np.unique(positions[overlaps(positions, size, entry.starts, entry.size)[0]])
            found += self.numbers(storage, hit, size).tolist()
        return found

    def see(self, storage: Storage, entry: Entry) -> None:
        if entry.kind != READ and not entry.scope and (cells := self.under(storage, entry)):
            self.clocks.link(Overwritten(cells))

    @property
    def overlap(self) -> bool:
        """Whether two of different sizes do."""
        return any(
            len(overlaps(np.array(list(wide)), size, np.array(list(narrow)), 1)[0])
            for own in self._positions.values()
            for size, wide in own.items()
            for smaller, narrow in own.items()
            if smaller < size
        )
