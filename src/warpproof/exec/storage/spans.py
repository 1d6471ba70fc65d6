"""Remembers where arrays of addresses point, since loops come back to the same ones.

Many instructions add different offsets to one register. With its span known, each of them checks
bounds and alignment on two numbers, whatever the count of lanes.
"""

from collections.abc import Hashable

import numpy as np

from warpproof.exec.storage.cells import Storage
from warpproof.graph.refs import Value
from warpproof.ir.types import Lanes

_MOST_LANES_KEPT = 1 << 21
_LANES_WORTH_HASHING = 1024
_OVERHEAD = 128
"""What a span costs besides its arrays, in lanes."""


class Span:
    """Addresses from `low` to `high`. `positions` count from where `low` is."""

    __slots__ = ("_cells", "_size", "bits", "high", "low", "positions", "storage")

    def __init__(
        self, storage: Storage, addresses: Lanes, low: int, high: int, starts: Value
    ) -> None:
        self.storage, self.low, self.high = storage, low, high
        self.positions = addresses - low
        self.bits = int(np.bitwise_or.reduce(self.positions))
        if type(starts) is not int or starts:
            self.positions += starts
        self._size = 0
        self._cells: Lanes = self.positions

    def cells(self, size: int) -> Lanes:
        if size != self._size:
            self._size, self._cells = size, self.positions >> (size.bit_length() - 1)
        return self._cells


class Spans:
    def __init__(self) -> None:
        self.by_identity: dict[int, tuple[Lanes, Lanes, int, Span]] = {}
        """The array is kept beside its span, so that its `id` stays its own."""
        self.by_contents: dict[Hashable, Span] = {}
        self._kept = 0

    def clear(self) -> None:
        self.by_identity.clear()
        self.by_contents.clear()
        self._kept = 0

    @staticmethod
    def key(address: Lanes, lanes: Lanes, mask: int) -> Hashable | None:
        is_small = len(lanes) <= _LANES_WORTH_HASHING
        return (address.tobytes(), lanes.tobytes(), mask) if is_small else None

    def keep(self, span: Span, address: Lanes, lanes: Lanes, mask: int, key: Hashable) -> None:
        if len(self.by_identity) * (len(lanes) + _OVERHEAD) > _MOST_LANES_KEPT // 8:
            self.by_identity.clear()
        self.by_identity[id(address)] = address, lanes, mask, span
        if key is not None:
            self._kept += 2 * len(lanes) + _OVERHEAD
            if self._kept > _MOST_LANES_KEPT:
                self.clear()
            self.by_contents[key] = span
