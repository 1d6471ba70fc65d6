"""The accesses to one array or variable that may yet take part in a race."""

from collections.abc import Callable, Hashable, Sequence
from itertools import product

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.exec.ordering.clocks import NEVER, Clocks, Moment
from warpproof.findings import Location
from warpproof.graph.refs import Value
from warpproof.ir.instructions import Scope, Via
from warpproof.ir.types import Lanes

READ, WRITE = "reads", "writes"
ATOMIC = "updates"
"""The kind of every strong access whose order is accounted for elsewhere."""
EXCHANGE = "exchanges"
"""The kind of every atomic operation that does not commute with itself."""


class Flight(Struct, eq=False):
    """When each lane's part of an asynchronous operation is known to be over."""

    name: str
    waited: Lanes
    """The time at which its own thread waited for it."""
    columns: Lanes
    signalled: Lanes
    """The time at which the agent in `columns` announced it."""

    @staticmethod
    def of(name: str, count: int) -> "Flight":
        return Flight(name, np.full(count, NEVER), np.zeros(count, np.int64), np.full(count, NEVER))


class Entry(Struct, eq=False):
    """One instruction's accesses. A lane may appear more than once."""

    kind: str
    """`READ`, `WRITE`, or the name of an atomic operation."""
    lanes: Lanes
    positions: Value
    size: int
    moment: Moment
    location: Location
    condition: Value = 1
    scope: Scope | None = None
    values: list[Value] = []
    """What a store wrote, in equal parts."""
    flight: Flight | None = None
    owners: Lanes | None = None
    """Each access's index in `flight`."""
    shift: int = 0
    """Still to be added to `positions`, which most entries never need."""
    via: Via = Via.THREAD
    any_order: bool = False
    is_volatile: bool = False
    """Both are as for a `Site`."""

    @property
    def starts(self) -> Lanes:
        """Each access's position."""
        return np.broadcast_to(self.positions + self.shift, len(self.lanes))

    def subset(self, chosen: Lanes) -> "Entry":
        def pick(value: Value) -> Value:
            return value if value is None or type(value) is int else value[chosen]

        return replace(
            self,
            lanes=self.lanes[chosen],
            positions=pick(self.positions),
            condition=pick(self.condition),
            values=[pick(value) for value in self.values],
            owners=pick(self.owners),
        )


class Log:
    def __init__(self, monitors: Sequence[Callable[[Entry], None]] = ()) -> None:
        self.monitors = monitors
        """They check each access against rules other than those of barriers."""
        self.entries: list[Entry] = []
        self.has_news = False
        """Whether a check could find something that the last one did not."""
        self.harmless: dict[Hashable, object] = {}
        """Sets of entries in which no two agents met. Their arrays are kept, for their `id`."""
        self._has_writes = False

    def add(self, entry: Entry) -> None:
        self._keep(entry)
        for monitor in self.monitors:
            monitor(entry)

    def add_reads(self, entries: list[Entry]) -> None:
        self.entries += entries
        self.has_news = self._has_writes
        for monitor, entry in product(self.monitors, entries):
            monitor(entry)

    def _keep(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._has_writes |= entry.kind != READ
        self.has_news = self._has_writes

    def clear(self) -> None:
        self.entries, self.has_news, self._has_writes = [], False, False

    def retire(self, settled: Lanes | None, clocks: Clocks) -> None:
        """Drops what is ordered before all that follows.

        `settled` lanes have just left a barrier, or their blocks are over. None stands for all.
        """
        entries = self.entries
        self.clear()
        for entry in entries if settled is not None else [it for it in entries if it.flight]:
            done = np.ones(len(entry.lanes), bool) if settled is None else settled[entry.lanes]
            if (flight := entry.flight) is not None:
                known = clocks.table[clocks.now.rows[entry.lanes], flight.columns[entry.owners]]
                done &= (flight.waited[entry.owners] != NEVER) | (
                    flight.signalled[entry.owners] < known
                )
            if not done.all():
                self._keep(entry.subset(~done) if done.any() else entry)
        self.has_news = False
