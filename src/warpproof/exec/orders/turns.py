"""The threads that stand at a strong access, until the interleaving lets each go."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from msgspec.structs import replace

from warpproof.exec.groups import Group
from warpproof.exec.memory import accesses, atomics
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request, pick
from warpproof.exec.ordering.log import READ
from warpproof.exec.orders import residency
from warpproof.exec.orders.history import Cell, Waiter
from warpproof.exec.orders.interleaving import Interleaving
from warpproof.exec.orders.lookahead import Lookahead
from warpproof.exec.orders.queues import Queues
from warpproof.exec.orders.rivals import Parked, Rivals
from warpproof.exec.orders.seats import Seats
from warpproof.exec.orders.tickets import Tickets
from warpproof.exec.orders.tree import Tree
from warpproof.exec.orders.wide_tiles import WideTiles
from warpproof.exec.plan import Refined
from warpproof.exec.storage.cells import Paged
from warpproof.findings import NO_ANSWERS, Stop
from warpproof.graph.refs import REFS, Value
from warpproof.ir.instructions import Atomic, Load, Store, Turn
from warpproof.ir.program import RESERVED_SHARED, Program
from warpproof.ir.types import Lanes

_TILE_SHIFT = 40


class Turns:
    def __init__(self, memory: Memory, program: Program, tree: Tree, threads: int) -> None:
        self.memory, self.program, self.tree = memory, program, tree
        self.record, self.graph, self.plan = memory.record, memory.graph, memory.plan
        self.tickets = Tickets(self.graph, self.plan)
        self.lookahead = Lookahead(program, self.record, self.tickets, threads)
        self.order = Interleaving(memory, tree, self.tickets, self.lookahead)
        self.rivals, self._tiles = (
            Rivals(memory, program, self.lookahead.needed),
            WideTiles(self.plan),
        )
        self.seats, self._queues = Seats(self.rivals), Queues(self.rivals, tree)
        self.order.seat, self._slots, memory.detour = self.seats.seat, memory.detour, self._detour
        self._start = self.record.mark()
        self._waiters: dict[int, Waiter] = {}
        self._laps: dict[int, list[tuple[Waiter, tuple[int, object]]]] = {}
        """For each lane, its turns since it last changed anything, each with its state there."""
        self._spinning: dict[int, int] = {}
        """The lanes that have come full circle, with the version of memory that they saw."""

    def granted(self, parked: Parked) -> tuple[Lanes, Lanes]:
        """When no thread can run. Gives the lanes that may go on, and every lane's result."""
        self.rivals.parked = parked
        self._admit_all()
        if self.plan.queues and (moved := self._queues.seat(list(self._waiters.values()))):
            for waiter in moved:
                waiter.cell.waiters.remove(self._waiters.pop(waiter.lane))
            self._admit_all()
            for waiter in moved:
                self._waiters[waiter.lane].seating = waiter.seating
        start = len(self.order.events)
        self._serve()
        if len(self.order.events) == start:  # those that waited for a rival have waited in vain
            for waiter in self._waiters.values():
                if waiter.is_asleep:
                    waiter.is_asleep = False
                    self.tree.repeats(waiter.block)
            self._serve()
        size = len(self.memory.batch.exists)
        is_free, results = np.zeros(size, bool), np.zeros(size, REFS)
        for waiter in (it.waiter for it in self.order.events[start:]):
            del self._waiters[waiter.lane]
            is_free[waiter.lane], results[waiter.lane] = True, self.graph.as_ref(waiter.result)
        return is_free, results

    def _admit_all(self) -> None:
        for number, group in sorted(self.rivals.parked.items()):
            if isinstance(turn := self.program.blocks[number].last, Turn):
                self._admit(number, turn, group)

    def settled(self, refs: Lanes) -> Lanes:
        """For a branch or an address."""
        return self.seats.stand_ins.settled(self.tickets.settled(refs))

    def _detour(self, request: Request, values: list[Value] | None) -> list[Value] | None:
        return self.seats.stand_ins.read(request, values) or self._slots(request, values)

    def refusal(self, turn: Turn) -> Refined:
        """For one under a path condition."""
        if self.rivals.are_seated:
            return self.plan.unseat()
        return self.plan.loosen({turn.location})

    def _serve(self) -> None:
        for lane, version in list(self._spinning.items()):
            if version != self.memory.version:
                del self._spinning[lane]
                self._waiters[lane].cell.waiters.append(self._waiters[lane])
        for cell in dict.fromkeys(self._waiters[lane].cell for lane in sorted(self._waiters)):
            self.record.budget.check()
            cell.waiters.sort(key=lambda it: it.lane)
            self.order.serve(cell)

    def _admit(self, number: int, turn: Turn, parked: Group) -> None:
        memory, instr = self.memory, turn.inner
        is_new = np.array([it not in self._waiters for it in parked.lanes.tolist()])
        if not is_new.any():
            return
        group, site = parked.part(is_new), accesses.site_of(memory, instr)
        request = Request(site, group.lanes, group[instr.operands[0]])
        request.address = memory.concrete(request, request.address, "an address")
        if site.count > 1:
            event = memory.batch.event(group.lanes.item(0), "makes it", instr.location)
            raise Stop(
                "unknown", "threads synchronise through a vector, whose parts may tear", event
            )
        is_polling = instr.location in self.plan.loads | self.plan.atomics | self.plan.contested
        places = (
            memory.places(request, READ) if isinstance(instr, Load) else memory.writable(request)
        )
        for storage, positions, chosen in places:
            indices = pick(np.arange(len(group.lanes)), chosen)
            positions = np.broadcast_to(positions, len(indices))
            keys = memory.strong_cells.numbers(storage, positions, site.size).tolist()
            leaves = self._leaving(instr, storage.space)
            for at, position, key in zip(indices.tolist(), positions.tolist(), keys):
                lane, own = group.lanes.item(at), partial(self._register, group, at)
                address, *operands = map(own, instr.operands)
                cell = Cell(key, storage, position, site.size)
                if storage.name == RESERVED_SHARED:
                    where = storage.offset_of(position), lane % memory.batch.stride
                    cell.mask = self._tiles.bits(*where, instr, operands)
                    cell.number += cell.mask.bit_length() << _TILE_SHIFT
                cell = self.order.cells.setdefault(cell.number, cell)
                waiter = Waiter(
                    lane,
                    lane // memory.batch.stride,
                    number,
                    instr,
                    site,
                    cell,
                    address,
                    tuple(operands),
                    cache(self._anonymous(own)),
                    partial(leaves, operands),
                    is_polling and bool(instr.results),
                )
                self._enter(waiter, own)

    def _leaving(self, instr: Load | Store | Atomic, space: str) -> Callable[..., Value]:
        if isinstance(instr, Atomic):
            combine = atomics.combiner(self.memory, instr.update, space)
            return lambda operands, old: combine(old, *operands)
        return lambda operands, old: operands[0] if operands else old

    def _register(self, group: Group, at: int, register: int) -> int:
        value = group[register]
        ref: int = value if type(value) is int else value.item(at)
        return int(self.graph.as_value(np.array([ref]))[0]) if ref < 0 else ref

    def _anonymous(self, registers: Callable[[int], int]) -> Callable[[int], int]:
        """With one ticket for all of a draw, so that threads can share what is found ahead."""
        owners: dict[int, int] = {}

        def anonymous(register: int) -> int:
            ref = registers(register)
            like = self.tickets.like(ref)
            return like if owners.setdefault(like, ref) == ref else ref

        return anonymous

    def _enter(self, waiter: Waiter, registers: Callable[[int], int]) -> None:
        """A thread that has come full circle waits until something is stored."""
        lane, version = waiter.lane, self.memory.version
        self._waiters[lane] = waiter
        laps = self._laps.setdefault(lane, [])
        laps[:] = [it for it in laps if it[1][0] == version]
        state: object = None
        if any(it.number == waiter.number for it, _ in laps):
            needed = self.lookahead.needed[self.program.blocks[waiter.number].successors[0]]
            live = (it for it in range(needed.bit_length()) if needed >> it & 1)
            state = (
                [registers(it) for it in live if it not in waiter.instr.results],
                waiter.address,
                waiter.operands,
            )
            if any(it.number == waiter.number and own[1] == state for it, own in laps):
                if self.plan.may_part:  # how long it spins depends on what other parts store
                    self.plan.may_part = False
                    raise Refined
                self._spinning[lane] = version
                self.order.circles |= {(lane, it.cell, it.result) for it, _ in laps}
                return
        laps.append((waiter, (version, state)))
        waiter.cell.waiters.append(waiter)

    @property
    def is_in_doubt(self) -> bool:
        """Whether threads that seem to wait for ever may only seem to."""
        return bool(self._spinning) and bool(self.memory.clocks.meetings)

    def require_complete(self) -> None:
        """Every strong access to a cell that is polled must have waited for its turn."""
        memory = self.memory
        missed = {it.location for own, it in memory.strong if memory.strong_cells.under(own, it)}
        missed |= memory.clocks.contested
        if is_apart := missed & self.plan.guarded:
            polled = (
                memory.strong_cells.under(*it) for it in memory.strong if it[1].location in is_apart
            )
            if any(polled):
                place = min(is_apart, key=lambda it: it.line)
                raise Stop("unknown", f"the order of the accesses at {place} cannot be searched")
            self.plan.contested |= is_apart
            raise Refined
        if missed - self.plan.turns:
            self.plan.turns |= missed
            self.plan.contested |= missed
            is_folded = not missed.isdisjoint(self.plan.polls.swaps | self.plan.polls.seeds)
            raise self.plan.unfold() if is_folded else Refined()
        if self._tiles.have_changed():
            raise Refined
        if memory.strong_cells.overlap:
            raise Stop("unknown", "threads synchronise by accesses of several sizes to one word")

    def finish(self, is_cooperative: bool) -> None:
        if not is_cooperative:
            residency.require_progress(self.order)
        self.order.require_spins_idle()
        owed = self.record.owed_since(self._start)
        if self.rivals.are_seated:
            self._queues.finish([it.waiter for it in self.order.events])
            self.seats.finish(owed, self._start.varying)
        for refs in owed:
            if self.tickets.taints(refs):
                refs[:] = self.tickets.settled(refs)
        for storage in self.memory.storages.values():
            if isinstance(storage, Paged):
                storage.cells = self.tickets.settled(storage.cells)

    def explained(self, end: Stop) -> Stop:
        """A fault, with how this order came about."""
        finding, stale = end.finding, self.order.stale
        if self.rivals.are_seated:  # rivals know less than they would
            raise self.plan.unseat()
        if finding.verdict in NO_ANSWERS:
            return end
        if stale:
            read = self.order.line(stale[0].waiter, "misses a write, as nothing orders the two")
            advice = "Only `__threadfence()` keeps a store before a later load of another cell."
            events, advice = (*finding.events, read), f"{finding.advice} {advice}".strip()
            end.finding = replace(finding, events=events, advice=advice)
        elif self.schedule and not self.tree.is_first:
            end.finding = replace(finding, schedules=(self.schedule,))
        return end

    @property
    def schedule(self) -> str:
        """For `run`, if this order is an interleaving."""
        waiters = (it.waiter for it in self.order.events)
        numbers = self.memory.batch.numbers
        steps = ",".join(
            "{}.{}@{}".format(*numbers(it.lane), it.instr.location.line) for it in waiters
        )
        return "" if self.order.stale or not steps else f"order:{steps}"
