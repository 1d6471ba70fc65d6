"""One order of a launch's strong accesses, and the marks that lead to every other.

This is partial-order reduction with sleep sets. Two accesses to a cell *conflict* if one writes. An
access that conflicts with an earlier one, and owes nothing to it, marks that one's choice: in
another run, the earlier one waits. A read may also miss writes that it does follow, unless they
happen before it. That gives the weak executions, but for those in which a write overtakes an access
that it follows. Where one may, there is no answer.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from operator import and_, or_

import numpy as np

from warpproof.exec.batch import WARP
from warpproof.exec.memory import atomics
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request
from warpproof.exec.ordering.chains import PLANES, Link, Overwritten, Seated
from warpproof.exec.ordering.clocks import Points
from warpproof.exec.ordering.gossip import Gossip
from warpproof.exec.ordering.log import EXCHANGE
from warpproof.exec.orders.history import FIRM, STARTED, Cell, Event, Version, Waiter, reachable
from warpproof.exec.orders.lookahead import Lookahead
from warpproof.exec.orders.tickets import Draw, Tickets
from warpproof.exec.orders.tree import Choice, Tree
from warpproof.exec.plan import Refined
from warpproof.exec.storage.cells import Cells
from warpproof.findings import Event as Line
from warpproof.findings import Stop
from warpproof.graph.refs import BITS
from warpproof.ir.instructions import Atomic, Barrier, Collective, Store
from warpproof.ir.polls import is_swap
from warpproof.ir.types import UNSIGNED


class Interleaving:
    def __init__(self, memory: Memory, tree: Tree, tickets: Tickets, lookahead: Lookahead) -> None:
        self.memory, self.tree, self.tickets, self.lookahead = memory, tree, tickets, lookahead
        self.plan, self.clocks, self.graph = memory.plan, memory.clocks, memory.graph
        self.cells: dict[int, Cell] = {}
        self.events: list[Event] = []
        self.stale: list[Event] = []
        """The reads that no interleaving explains."""
        self.seat: Callable[[list[Waiter]], bool] = lambda _: False
        """Makes rivals stand for each other, if they can."""
        self._chains = self.clocks.chains()
        self._pasts = Gossip(self.clocks, len(self._chains.own))
        self._all = 0
        self.circles: set[tuple[int, Cell, int]] = set()
        """A lane, a cell and a value, for each poll of a lap that changed nothing."""
        self._hopes: set[tuple[Waiter, Barrier | Collective]] = set()
        memory.swaying = defaultdict(set)
        self.clocks.on_link = self._cross

    def _cross(self, link: Link) -> None:
        self._chains.cross(link)
        if isinstance(link, Seated):
            self._pasts.level(link.points, link.cell is not None)
        for cell in link.cells if isinstance(link, Overwritten) else ():
            if cell in self.cells:
                self.cells[cell].is_overwritten = True

    def line(self, waiter: Waiter, action: str) -> Line:
        return self.memory.batch.event(waiter.lane, action, waiter.instr.location)

    def is_futile(self, waiter: Waiter, value: int) -> bool:
        if not waiter.is_polling or waiter.instr.location in self.plan.spins:
            return False
        if value not in waiter.retries:
            is_idle = waiter.only_reads or waiter.leaves(value) == value
            look = waiter.number, waiter.registers, value
            waiter.retries[value] = self.lookahead.retry(*look) if is_idle else None
        return waiter.retries[value] is not None

    def _are_alike(self, waiter: Waiter, first: int, second: int) -> bool:
        """Whether the thread goes on in one way, whichever it reads."""
        if first == second or not waiter.is_polling:
            return True
        one, other = (
            self.lookahead.end(waiter.number, waiter.registers, it) for it in (first, second)
        )
        if not one.is_like(other) or (one.hopes and waiter.instr.location in self.plan.spins):
            return False
        self._hopes |= {(waiter, it) for it in one.hopes}
        return True

    def serve(self, cell: Cell) -> None:
        """Lets all of its waiters go that can. Readers see each value before it is replaced."""
        if cell.is_overwritten:
            cell.is_overwritten = False
            value = cell.storage.read(cell.position, cell.size, 1)[0]
            cell.versions.append(Version(value if cell.mask is None else 0))
        while True:
            for reader in [it for it in cell.waiters if it.only_reads]:
                self._offer(reader)
            writers = [it for it in cell.waiters if not it.only_reads]
            if not (self._offer_together(writers) or any(map(self._offer, writers))):
                return

    def _knowledge(self, waiter: Waiter) -> tuple[int, int]:
        if waiter.knowledge is None:  # it learns nothing while it waits
            point = Points.at(self.clocks.now, np.array([waiter.lane]))
            past = self._pasts.known_at(point)[0] | 1 << PLANES * waiter.block + STARTED
            waiter.knowledge = self._chains.known_at(point)[0], past
        return waiter.knowledge

    def _writes(self, waiter: Waiter, value: int) -> bool:
        """A compare-and-swap that fails does not. Raises `Stop` if that is open."""
        if not is_swap(waiter.instr):
            return not waiter.only_reads
        if value == (expected := waiter.operands[0]) or min(value, expected) >= 0:
            return value == expected
        message = "whether a compare-and-swap succeeds depends on the inputs"
        raise Stop("unknown", message, self.line(waiter, "tries it"))

    def _offer(self, waiter: Waiter) -> bool:
        cell = waiter.cell
        if waiter.is_asleep or self.is_futile(waiter, cell.latest.value):
            return False
        known, past = self._knowledge(waiter)
        ranks = self._ranks(waiter, known, past)
        if waiter.seating and len(ranks) > 1:
            raise self.plan.unseat()
        choice = None if waiter.seating else self.tree.choose(waiter.block, len(ranks))
        if choice and choice.waits:
            waiter.is_asleep = True
            return False
        (event,) = self._perform([waiter], ranks[choice.taken if choice else 0], choice)
        if choice and choice.taken:
            self.stale.append(event)
        return True

    def _ranks(self, waiter: Waiter, known: int, past: int) -> list[int]:
        """The versions that it may find here. The first is that of the interleaving."""
        versions, ranks = waiter.cell.versions, [len(waiter.cell.versions) - 1]
        if not waiter.is_polling or self._writes(waiter, versions[-1].value):
            return ranks + self._failures(waiter, known, past)
        is_chain = True
        for rank in reversed(range(waiter.cell.floor(known), len(versions))):
            version = versions[rank]
            values = version.partials(known)
            if values is None or not all(self.is_futile(waiter, it) for it in values):
                raise self.plan.go_singly(version.writers[0].waiter.instr.location)
            if rank == len(versions) - 1:
                continue
            following = versions[rank + 1]
            is_chain &= following.is_update
            if self.is_futile(waiter, version.value):
                continue
            would_write = self._writes(waiter, version.value)
            if (
                is_chain
                and not would_write
                and self._are_alike(waiter, version.value, versions[-1].value)
            ):
                ranks[0] = rank  # the same, with less to acquire
                continue
            if following.bits & ~past and not following.bits & waiter.passed_by:
                self._mark(following.writers[0], waiter)
            if (following.bits & past or self.stale) and not would_write:
                ranks.append(rank)
        return ranks

    def _failures(self, waiter: Waiter, known: int, past: int) -> list[int]:
        """The stale versions on which a compare-and-swap would fail."""
        versions = waiter.cell.versions
        return [
            rank
            for rank in range(waiter.cell.floor(known), len(versions) - 1)
            if waiter.is_polling
            and (versions[rank + 1].bits & past or self.stale)
            and not self._writes(waiter, versions[rank].value)
            and not self.is_futile(waiter, versions[rank].value)
        ]

    def _mark(self, event: Event, later: Waiter) -> None:
        if event.choice is not None:
            event.choice.may_wait = True
        elif event.waiter.seating is None:
            raise self.plan.go_singly(event.waiter.instr.location)
        elif later.is_polling and later.instr.location not in self.plan.queues:
            self.plan.queues |= {it.instr.location: set() for it in (event.waiter, later)}
            raise Refined
        else:
            raise self.plan.unseat()

    def _offer_together(self, writers: list[Waiter]) -> bool:
        """Atomics that commute go at once, as far as their results cannot be told apart."""
        if len(writers) < 2 or any(it.is_asleep or it.seating for it in writers):
            return False
        first, plan = writers[0], self.plan
        instr, start = first.instr, first.cell.latest.value
        if not isinstance(instr, Atomic) or any(it.instr is not instr for it in writers):
            return False
        kinds = {atomics.kind_of(instr.update, list(it.operands)) for it in writers}
        values = list(itertools.accumulate(writers, lambda old, it: it.leaves(old), initial=start))
        is_spin = first.is_polling and any(a == b for a, b in itertools.pairwise(values))
        commute = len(kinds) == 1 and EXCHANGE not in kinds and not is_spin
        cuts, is_single = plan.cuts.get(instr.location, set()), instr.location in plan.singles
        ends = sorted(it for it in cuts if it < len(writers))
        if ends or is_single or not commute:
            if self.is_futile(first, start) or self.seat(writers):
                return False
            if is_single or not commute:
                return False
        before = self._all
        for begin, end in itertools.pairwise([0, *ends, len(writers)]):
            choice = self.tree.choose(first.block, math.comb(len(writers), end - begin))
            some = next(
                itertools.islice(itertools.combinations(writers, end - begin), choice.taken, None)
            )
            for waiter in some:
                waiter.passed_by |= self._all - before
            self._perform(list(some), len(first.cell.versions) - 1, None, begin)
            writers = [it for it in first.cell.waiters if not it.only_reads]
        return True

    def _perform(
        self, waiters: list[Waiter], rank: int, choice: Choice | None, level: int = 0
    ) -> list[Event]:
        """One access, or several updates in every order."""
        first, clocks = waiters[0], self.clocks
        cell, found = first.cell, first.cell.versions[rank]
        wrote, value = self._writes(first, found.value), found.value
        knowledge, time = list(map(self._knowledge, waiters)), clocks.tick()
        events = []
        for waiter, (_, past) in zip(waiters, knowledge):
            bit = self._chains.source(waiter.lane, time)
            events.append(Event(waiter, bit, rank, wrote, past, choice))
            self._all |= bit
            value = waiter.leaves(value) if wrote else value
        self._give_results(waiters, found.value, level)
        self._access(waiters, value, wrote, len(cell.versions) - 1 - rank)
        version = Version(value, events, found.value)
        inherited = found.past
        if isinstance(first.instr, Store):  # it does not need the last writer to have started
            inherited &= self._all * (1 | 1 << FIRM)
        if wrote:
            inherited |= self._follow(cell, version, knowledge)
        for event in events:
            past = event.past | inherited | event.bit | event.bit << FIRM
            self._pasts.learn(event.waiter.lane, time, past)
            version.past |= past
        if wrote:
            version.sealed = reduce(or_, (it for it, _ in knowledge), found.sealed | version.bits)
            cell.versions.append(version)
        gone = set(waiters)
        cell.waiters = [it for it in cell.waiters if it not in gone]
        for other in cell.waiters:
            if other.is_asleep and (wrote or not other.only_reads):
                other.is_asleep, other.passed_by = False, other.passed_by | version.bits
        cell.events += events
        self.events += events
        return events

    def _give_results(self, waiters: list[Waiter], start: int, level: int) -> None:
        instr, alike = waiters[0].instr, defaultdict(list)
        for waiter in waiters:
            waiter.result = start
            alike[waiter.operands].append(waiter)
        for own in alike.values() if waiters[0].is_polling and len(waiters) > 1 else ():
            if (states := reachable(start, [it for it in waiters if it is not own[0]])) is None:
                raise self.plan.go_singly(instr.location)
            levels, values = np.array(sorted(states), BITS).T
            draw = Draw(instr.location, values, levels.astype(int) + level)
            tickets = self.tickets.draw(UNSIGNED[8 * instr.access.size], len(own), draw)
            for waiter, ticket in zip(own, tickets):
                waiter.result = ticket

    def _access(self, waiters: list[Waiter], value: int, wrote: bool, age: int) -> None:
        memory, first = self.memory, waiters[0]
        cell, lanes, instr = first.cell, np.array([it.lane for it in waiters]), first.instr
        request = Request(first.site, lanes, first.address)
        place = cell.storage, np.full(len(lanes), cell.position), None
        if wrote:
            assert isinstance(cell.storage, Cells)
            cell.storage.write(cell.position, cell.size, [value])
            memory.version += value != cell.latest.value
        observes, did = bool(instr.results), np.full(len(lanes), wrote)
        memory.note_atomic(request, place, [value], did, observes)
        link = memory.accessed(request, place, did, observes, isinstance(instr, Atomic))
        link.cells = np.full(len(lanes), cell.number)
        link.age, link.is_unordered = age, len(waiters) > 1
        self.clocks.link(link)

    def _follow(self, cell: Cell, version: Version, knowledge: list[tuple[int, int]]) -> int:
        """Marks what a write could have come before. Gives the past of the reads before it."""
        writer, followed = version.writers[0].waiter, 0
        common = reduce(and_, (it.past for it in version.writers))
        covered = reduce(and_, (it.waiter.passed_by for it in version.writers))
        # One read that woke it is covered by the run in which it did not wait. Of two, neither is.
        reads = [it for it in cell.events if not it.wrote and it.rank == len(cell.versions) - 1]
        common |= covered & ~sum(it.bit for it in reads * (len(reads) > 1))
        self._doubt_overtaking(cell, version, knowledge)
        for event in cell.events:
            if not event.wrote and not self._tells_apart(event, version):
                continue
            if not event.wrote:
                followed |= (event.past | event.bit) & self._all
            is_alike = writer.seating is not None and writer.seating is event.waiter.seating
            if event.bit & common or is_alike or self._is_in_the_way(event, writer):
                continue
            if len(version.writers) > 1:
                raise self.plan.go_singly(writer.instr.location)
            self._mark(event, writer)
        return followed

    def _is_in_the_way(self, event: Event, writer: Waiter) -> bool:
        """Whether the writer would only have spun, had it come before the event."""
        return event.wrote and self.is_futile(writer, writer.cell.versions[event.rank].value)

    def _tells_apart(self, read: Event, version: Version) -> bool:
        """Whether it would matter to a read to come after this write."""
        reader = read.waiter
        if not reader.is_polling:
            return False
        if not (version.is_update and reader.only_reads) or (values := version.partials()) is None:
            return True
        if not any(it.past & read.bit for it in version.writers):
            values = values | {version.value}
        return not all(self._are_alike(reader, reader.result, it) for it in values)

    def _doubt_overtaking(
        self, cell: Cell, version: Version, knowledge: list[tuple[int, int]]
    ) -> None:
        for event, (known, past) in zip(version.writers, knowledge):
            loose = past >> FIRM & self._all & ~known & ~cell.versions[cell.floor(known)].sealed
            for earlier in self._overtaken(cell, loose) if loose else ():
                if self.memory.record.may_vary:  # it may do to take what they read as arbitrary
                    raise self.plan.loosen(
                        {it.waiter.instr.location for it in (*cell.events, event)}
                    )
                self.memory.record.doubts(
                    "no fence keeps a relaxed write behind an access that led to it, "
                    "and executions in which it overtakes that one are not searched",
                    self.line(earlier.waiter, "accesses the cell"),
                    self.line(event.waiter, "writes it"),
                )

    def _overtaken(self, cell: Cell, bits: int) -> Iterator[Event]:
        """All that follows a spin depends on it, and so cannot have been what ended it."""
        for event in cell.events:
            if event.bit & bits and (event.wrote or not any(event.waiter.retries.values())):
                yield event

    def require_spins_idle(self) -> None:
        """A thread that had tried in vain must go on just as one that had not."""
        for waiter in (it.waiter for it in self.events):
            for retry in set(filter(None, waiter.retries.values())):
                self._hopes |= {(waiter, it) for it in retry.hopes}
                at_once = self.lookahead.end(waiter.number, waiter.registers, waiter.result)
                later = self.lookahead.end(retry.block, waiter.registers, waiter.result, retry)
                if not at_once.is_like(later):
                    self.plan.spins.add(waiter.instr.location)
                    raise Refined
        assert self.memory.swaying is not None
        for waiter, vote in self._hopes:
            size = self.memory.batch.stride if isinstance(vote, Barrier) else WARP
            others = self.memory.swaying[vote.location] - {waiter.lane}
            if any(it // size == waiter.lane // size for it in others):
                self.plan.spins.add(waiter.instr.location)
                raise Refined
