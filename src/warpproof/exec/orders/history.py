"""The strong accesses of one run, cell by cell.

An event has a bit, which is its source in `Chains`. Its *past* has three planes of such bits: the
events that it follows in this interleaving; those that it follows by more than a read that came
too early; and the blocks that must have started.
"""

from collections import Counter
from collections.abc import Callable
from functools import cached_property

from msgspec import Struct

from warpproof.exec.orders.lookahead import End, Registers
from warpproof.exec.orders.tree import Choice
from warpproof.exec.storage.cells import Storage
from warpproof.exec.storage.sites import Site
from warpproof.graph.refs import Value
from warpproof.ir.instructions import Atomic, Load, Store

FIRM, STARTED = 1, 2
"""The planes after the first."""
_MOST_PARTIALS = 1 << 12


class Waiter(Struct, eq=False):
    """A thread that stands at a turn."""

    lane: int
    block: int
    """In the launch."""
    number: int
    """The block of the program that the turn ends."""
    instr: Load | Store | Atomic
    site: Site
    cell: "Cell"
    address: int
    operands: tuple[int, ...]
    """Besides the address."""
    registers: Registers
    leaves: Callable[[Value], Value]
    """What it leaves in the cell, from what it finds."""
    is_polling: bool
    """Whether it uses what it finds."""
    is_asleep: bool = False
    """Whether it has chosen to wait until another access to its cell has gone first."""
    passed_by: int = 0
    """The events that woke it."""
    seating: object = None
    """The same for rivals that stand for each other."""
    retries: dict[int, End | None] = {}
    """For each value that it was tried on, where it would try again."""
    knowledge: tuple[int, int] | None = None
    """What happens before it, and its past."""
    result: int = 0

    @property
    def only_reads(self) -> bool:
        return isinstance(self.instr, Load)


class Event(Struct, eq=False):
    waiter: Waiter
    bit: int
    rank: int
    """Of the version that it read or, if it wrote, replaced."""
    wrote: bool
    past: int
    choice: Choice | None
    """None if it went with others, in a way that stands for several orders."""


class Version(Struct, dict=True):
    """A value that a cell held. With no writers it is the first, or a weak store's."""

    value: int
    writers: list[Event] = []
    before: int = 0
    past: int = 0
    """What reading it adds to a thread's."""
    sealed: int = 0
    """The events that coherence puts before it."""

    @cached_property
    def bits(self) -> int:
        return sum(it.bit for it in self.writers)

    @property
    def is_update(self) -> bool:
        return bool(self.writers) and isinstance(self.writers[0].waiter.instr, Atomic)

    def partials(self, done: int = 0) -> set[int] | None:
        """What the cell may hold once these of its writers have gone, and before all have."""
        if len(self.writers) < 2 or not self.bits & ~done:
            return set()
        start, rest = self.before, [it.waiter for it in self.writers if not it.bit & done]
        for event in (it for it in self.writers if it.bit & done):
            start = event.waiter.leaves(start)
        if (key := (start, *sorted(it.operands for it in rest))) not in self._partials:
            states = reachable(start, rest)
            own = range(not self.bits & done, len(rest))
            self._partials[key] = (
                None if states is None else {it for count, it in states if count in own}
            )
        return self._partials[key]

    @cached_property
    def _partials(self) -> dict[object, set[int] | None]:
        return {}


def reachable(start: int, waiters: list[Waiter]) -> set[tuple[int, int]] | None:
    """How many of these updates were made, and what they leave. None if that is too much."""
    if min([start, *(it for waiter in waiters for it in waiter.operands)]) < 0:
        return None
    states, examples = {(0, start)}, {it.operands: it for it in waiters}
    for operands, count in Counter(it.operands for it in waiters).items():
        latest = set(states)
        for _ in range(count):
            latest = {(done + 1, examples[operands].leaves(value)) for done, value in latest}
            states |= latest
            if len(states) > _MOST_PARTIALS:
                return None
    return states


class Cell(Struct, eq=False):
    number: int
    storage: Storage
    position: int
    size: int
    versions: list[Version] = []
    events: list[Event] = []
    waiters: list[Waiter] = []
    mask: int | None = None
    """The bits that count, if it is one of several in a word."""
    is_overwritten: bool = True
    """Whether memory holds something that no version has."""

    @property
    def latest(self) -> Version:
        return self.versions[-1]

    def floor(self, known: int) -> int:
        """The rank of the oldest version that coherence lets a thread read."""
        ranks = reversed(range(len(self.versions)))
        return next(it for it in ranks if not (bits := self.versions[it].bits) or bits & known)
