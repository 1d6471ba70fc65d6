"""How one run of a launch treats its strong accesses. A run that finds it too coarse refines it."""

from typing import Any

from msgspec import Struct

from warpproof.findings import Location
from warpproof.ir.polls import Polls


class Plan(Struct):
    polls: Polls
    turns: set[Location] = set()
    """The accesses that wait for their turn. Any other poll gives an arbitrary value."""
    contested: set[Location] = set()
    """More that load or leave an arbitrary value, since their order was seen to matter."""
    guarded: set[Location] = set()
    """Those that cannot wait for a turn, as when some inputs do not reach them."""
    cuts: dict[Location, set[int]] = {}
    """For a counter, after how many draws a thread can tell its ticket from the one before."""
    singles: set[Location] = set()
    """The atomics whose threads must go one at a time."""
    spins: set[Location] = set()
    """The polls whose failed tries must be run."""
    tiles: dict[int, list[int]] = {}
    """For each word of the driver's shared memory, the bits that one wide tile's barrier has."""
    queues: dict[Location, set[int | str]] = {}
    """For an atomic that threads come back to, the registers and variables that then differ."""
    learnt: dict[object, Any] = {}
    """What the argument about queues keeps from one run to the next."""
    may_fold: bool = True
    """Whether a loop of compare-and-swap may be taken as one update."""
    may_seat: bool = True
    """Whether one order of rivals may stand for all, by symmetry."""
    may_part: bool = True
    """Whether blocks that share nothing may have their orders searched at once."""

    @property
    def loads(self) -> frozenset[Location]:
        polls = self.polls
        return polls.loads - polls.seeds if self.may_fold else polls.loads | polls.seeds

    @property
    def atomics(self) -> frozenset[Location]:
        return self.polls.atomics - self.polls.swaps if self.may_fold else self.polls.atomics

    def go_singly(self, place: Location) -> "Refined":
        self.singles.add(place)
        return Refined()

    def loosen(self, places: set[Location]) -> "Refined":
        self.turns -= places
        self.guarded |= places
        return Refined()

    def unfold(self) -> "Refined":
        self.may_fold = False
        if self.turns:
            self.turns |= self.loads | self.atomics
        return Refined()

    def unseat(self) -> "Refined":
        self.may_seat, self.queues = False, {}
        return Refined()


class Refined(Exception):
    """The plan has changed, so the launch must run again."""
