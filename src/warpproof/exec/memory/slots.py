"""Stores at an index that an atomic counter gave, as a compaction makes them, in every order.

Each ticket owns the indices from itself up to what its thread added, and no two share one. So such
stores cannot race, and all lie below the sum of the additions. Which value lands where varies.
"""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.exec.groups import PATH, Group
from warpproof.exec.memory import accesses, indices, scatter
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request
from warpproof.exec.ordering.log import READ, WRITE
from warpproof.exec.storage.cells import Dense, Paged, Storage, overlaps
from warpproof.findings import Finding, Location, Stop, count
from warpproof.graph.extents import Extent, Extents, conjuncts
from warpproof.graph.refs import CLOSED, NODE, Value
from warpproof.graph.unknowns import Unknowns
from warpproof.ir import layout
from warpproof.ir.instructions import Atomic
from warpproof.ir.operations import Operation, binary, select
from warpproof.ir.types import U64, UNSIGNED, Lanes, Type

_MOST_TICKETS = 1 << 30


class _Counter(Struct, eq=False):
    storage: Storage
    position: int
    type: Type
    first: int
    value: int = 0
    """What it holds now."""
    most: int = 0
    """The most that it can."""
    draws: int = 0
    places: set[Location] = set()
    has_slots: bool = False
    is_reserved: bool = False
    """Whether its total has been taken from another counter, so that it must grow no more."""
    disturbance: Stop | None = None


class _Ticket(Struct):
    counter: _Counter
    amount: int
    path: int
    shared_by: _Counter | None = None
    """For a block's ticket, the counter whose tickets divide it."""


class _Store(Struct):
    request: Request
    """One lane's."""
    ticket: int
    end: int
    """What its path lets it reach, in bytes."""


class _Slots(Struct, eq=False):
    """Those of one counter in one array: `width` bytes for each index, from `start`."""

    counter: _Counter
    storage: Storage
    start: int
    width: int
    stores: list[_Store] = []
    owners: dict[tuple[int, int], int] = {}
    """For each ticket and each byte of its own, the lane that stores it."""
    filled: int = 0
    """How many tickets are sure to have all of their bytes stored."""


class _Extents(Extents):
    """A slot is refused if its counter could get any higher."""

    def __init__(self, tickets: Unknowns) -> None:
        super().__init__(tickets.graph)
        self.tickets = tickets

    def leaf(self, ref: int, op: Operation | None) -> Extent:
        return (0, _MOST_TICKETS - 1) if self.tickets.is_source(ref) else super().leaf(ref, op)


class Slots(Unknowns):
    def __init__(self, memory: Memory) -> None:
        super().__init__(memory.graph, "a slot")
        self.memory, self.record = memory, memory.record
        self._start = self.record.mark()
        self._counters: dict[tuple[Storage, int], _Counter] = {}
        self._all: list[_Counter] = []
        """With those that have been set anew since."""
        self._tickets: dict[int, _Ticket] = {}
        self._open: list[_Slots] = []
        self._extents = _Extents(self)
        memory.detour = self._store

    def refusal(self, lane: int, location: Location) -> Stop:
        message = "what a thread does depends on a ticket, which varies from run to run"
        return Stop("unknown", message, self.memory.batch.event(lane, "uses it", location))

    def draw(self, instr: Atomic, update: accesses.Step, group: Group) -> bool:
        """Makes the update. Says whether its results are tickets."""
        memory, graph, size = self.memory, self.graph, len(group.lanes)
        site, address = accesses.site_of(memory, instr), group[instr.operands[0]]
        amounts = graph.as_refs(1 if instr.update.name == "inc" else group[instr.operands[1]], size)
        is_counter = (
            instr.update.name == "add"
            or graph.concrete(group[instr.operands[1]]) == instr.update.type.mask
        )
        if not is_counter or graph.concrete(address) is None or not amounts.all():
            update(group)
            return False
        cells: list[tuple[int, Storage, int]] = []
        for storage, positions, chosen in memory.places(Request(site, group.lanes, address), WRITE):
            own = np.arange(size) if chosen is None else np.flatnonzero(chosen)
            cells += zip(
                own.tolist(), [storage] * size, np.broadcast_to(positions, len(own)).tolist()
            )
        type = instr.update.type.storage
        counters = {key: self._counter(key[0], key[1], type) for key in {it[1:] for it in cells}}
        if any(it.is_reserved for it in counters.values()):
            raise self.refusal(group.lanes.item(0), instr.location)
        update(group)
        for (storage, position), counter in counters.items():
            counter.value = storage.read(position, site.size, 1)[0]
            counter.places.add(instr.location)
        refs, paths = self.fresh(instr.update.type.storage, size), graph.as_refs(group[PATH], size)
        for at, storage, position in cells:
            ticket = self._tickets[refs.item(at)] = _Ticket(
                counters[storage, position], amounts.item(at), paths.item(at)
            )
            ticket.counter.most += memory.graph.extents.of(ticket.amount, ticket.path)[1]
            ticket.counter.draws += 1
        group[instr.results[0]] = refs
        self.record.varying.fresh("a ticket", 1)  # a search must know that this run was a guess
        return True

    def _counter(self, storage: Storage, position: int, type: Type) -> _Counter:
        value, known = (
            storage.read(position, type.bits // 8, 1)[0],
            self._counters.get((storage, position)),
        )
        if known is None or known.value != value:
            first, most = self.memory.graph.extents.of(value)
            known = self._counters[storage, position] = _Counter(
                storage, position, type, first, value, most
            )
            self._all.append(known)
        return known

    def _store(self, request: Request, values: list[Value] | None) -> list[Value] | None:
        graph, site, size = self.graph, request.site, len(request.lanes)
        addresses, paths = (graph.as_refs(it, size) for it in (request.address, request.condition))
        if not (is_slot := self.is_tainted(addresses)).any():
            return None
        stored = [graph.as_refs(it, size) for it in values or ()]
        is_plain = values is not None and not (site.scope or request.flight)
        if not (is_plain and is_slot.all()) or any(
            self.record.varying.others.is_tainted(it).any() for it in stored
        ):
            raise self.refusal(request.lanes.item(0), site.location)
        for at in range(size):
            address, path = self._on_path(addresses.item(at), paths.item(at))
            self._add(Request(site, request.lanes[at : at + 1], address, path))
        return []

    def _on_path(self, address: int, path: int) -> list[int]:
        """Both, without the arms that a store on this path cannot have come by."""
        graph, shapes, taken = self.graph, self.record.shapes, dict[int, int]()
        holding = shapes.of(np.array([it for it, holds in conjuncts(graph, path) if holds] or [1]))
        for ref, op, operands in self.above([address])[0]:
            for arm, other in (operands[1:], operands[:0:-1]) if op.name == "select" else ():
                is_sure = arm == operands[1] and shapes.of(np.array(operands[:1]))[0] in holding
                if is_sure or (other >= 0 and self.substituted([path], {ref: other}) == [0]):
                    taken[ref] = taken.get(arm, arm)
        return self.substituted([address, path], taken)

    def _composite(self, index: int) -> tuple[int, int] | None:
        """A block's ticket, and a thread's own from the counter that gave the block's amount."""
        op, operands = self.graph.parts(index) if NODE <= index < CLOSED else (None, ())
        for outer, inner in (operands, operands[::-1]) if op and op.name == "add" else ():
            if outer in self._tickets and inner in self._tickets:
                counter, whole = self._tickets[inner].counter, self._tickets[outer]
                if counter.value == whole.amount and not counter.first:
                    whole.shared_by, counter.is_reserved = whole.shared_by or counter, True
                    return (outer, inner) if whole.shared_by is counter else None
        return None

    def _add(self, request: Request) -> None:
        site, lane, extents = request.site, request.lanes.item(0), self._extents
        indexed = indices.readings(self.graph, request.address)[-1]
        outer, inner = self._composite(indexed.index) or (indexed.index, indexed.index)
        start, width = indexed.line()
        generic = (start & site.mask) + site.offset
        storage = self.memory.storages.get(layout.allocation_key(generic))
        if outer not in self._tickets or not indexed.is_affine or width <= 0 or storage is None:
            raise self.refusal(lane, site.location)
        if storage.space not in site.spaces or (generic | width) % site.alignment:
            raise self.refusal(lane, site.location)
        counter, ticket = self._tickets[outer].counter, self._tickets[inner]
        if storage.space != "global" and (storage.space, counter.storage.space) != (
            "shared",
            "shared",
        ):
            raise self.refusal(lane, site.location)
        least, offset = extents.of(ticket.amount, request.condition)[0], generic - storage.base
        known = (
            it
            for it in self._open
            if (it.counter, it.storage, it.width) == (counter, storage, width)
        )
        slots = next(
            (it for it in known if 0 <= offset - it.start <= least * width - site.total), None
        )
        counter.has_slots = ticket.counter.has_slots = True
        if slots is None:
            self._open.append(slots := _Slots(counter, storage, offset, width))
        own = range(offset - slots.start, offset - slots.start + site.total)
        is_new = (inner, own[0]) not in slots.owners
        is_apart = all(slots.owners.setdefault((inner, it), lane) == lane for it in own)
        is_mixed = bool(slots.stores) and (inner == outer) != (self._composite_of(slots) is None)
        if own.stop > least * width or not is_apart or is_mixed:
            raise self.refusal(lane, site.location)
        is_whole = (
            len(own) == ticket.amount * width
            and self.record.shapes.are_alike(
                np.array([request.condition]), np.array([ticket.path])
            )[0]
        )
        slots.filled += is_new and is_whole and inner == outer
        end = offset + width * extents.of(indexed.index, request.condition)[1] + site.total
        slots.stores.append(_Store(request, inner, end))

    def _composite_of(self, slots: _Slots) -> _Counter | None:
        counter = self._tickets[slots.stores[0].ticket].counter
        return None if counter is slots.counter else counter

    def close(self, settled: Lanes | None = None) -> None:
        """For shared memory, once a barrier or the end of the batch has settled these lanes."""
        if not self._counters:
            return
        shared = [it for it in self._open if isinstance(it.storage, Dense)]
        lanes = [it.stores[0].request.lanes.item(0) for it in shared]
        self._close([it for it, lane in zip(shared, lanes) if settled is None or settled[lane]])
        self._require_undisturbed(Dense)

    def _require_undisturbed(self, kind: type[Storage]) -> None:
        """Other atomics on a counter would move its tickets."""
        for counter in (it for it in self._all if isinstance(it.storage, kind)):
            for entry in counter.storage.log.entries if counter.storage.log else ():
                is_other = (
                    entry.scope and entry.kind != READ and entry.location not in counter.places
                )
                if (
                    is_other
                    and (abs(entry.starts - counter.position) < counter.type.bits // 8).any()
                ):
                    counter.disturbance = self.refusal(entry.lanes.item(0), entry.location)
            if counter.has_slots and counter.disturbance:
                raise counter.disturbance

    def _close(self, some: list[_Slots]) -> None:
        self._open = [it for it in self._open if it not in some]
        for slots in some:
            counter, storage, last = slots.counter, slots.storage, slots.stores[-1].request
            lane, site = last.lanes.item(0), last.site
            low = slots.start + slots.width * counter.first
            high = (
                slots.start
                + slots.width * (counter.most - 1)
                + max(it[1] % slots.width for it in slots.owners)
                + 1
            )
            high = min(high, max(it.end for it in slots.stores))
            if low < 0 or high > storage.size or slots.width * counter.most >= _MOST_TICKETS:
                self._owe_bounds(slots)
                self.record.doubt = self.record.doubt or self.refusal(lane, site.location).finding
            if len(
                offsets := np.arange(
                    max(low, 0), min(high, storage.size) - site.size + 1, site.size
                )
            ):
                self._fill(slots, offsets)

    def _owe_bounds(self, slots: _Slots) -> None:
        """For the order in which the last thread to store has drawn last."""
        graph, store = self.graph, slots.stores[-1]
        values = {}
        for ref in self.above([store.request.address, store.request.condition])[1]:
            ticket = self._tickets[ref]
            values[ref] = graph.apply(
                binary("sub", ticket.counter.type), ticket.counter.value, ticket.amount
            )
        address, path = self.substituted([store.request.address, store.request.condition], values)
        request = replace(store.request, address=address, condition=path)
        gather = scatter.gather_of(self.memory, slots.storage, request, np.arange(1), WRITE)
        is_outside = graph.apply(
            binary("lt", U64), max(gather.size - gather.total, 0), graph.as_value(gather.offsets)
        )
        length = count(gather.size // gather.width, "element")
        message = f"a slot from an atomic counter leaves `{gather.name}`, which has {length}"
        finding = Finding("out-of-bounds", message, (gather.event(0),))
        self.record.fault_if(graph.as_refs(graph.both(path, is_outside), 1), lambda _: finding)

    def _fill(self, slots: _Slots, offsets: Lanes) -> None:
        """No other access may have touched these bytes, since nothing here orders the two."""
        memory, graph, storage, last = (
            self.memory,
            self.graph,
            slots.storage,
            slots.stores[-1].request,
        )
        site, lanes = last.site.single(), np.repeat(last.lanes, len(offsets))
        request = Request(site, lanes, (offsets + (storage.base - site.offset)).astype(np.uint64))
        ((_, positions, _),) = memory.places(request, WRITE)
        for entry in storage.log.entries if storage.log else ():
            if len(overlaps(positions, site.size, entry.starts, entry.size)[0]):
                raise self.refusal(entry.lanes.item(0), entry.location)
        what, old = (
            f"the order of the stores at {site.location}",
            storage.refs(positions, site.size),
        )
        new, counter = self.record.varying.perhaps(what, old, 8 * site.size), slots.counter
        if slots.filled == counter.draws and not counter.first:
            numbers = graph.as_value((offsets - slots.start) // slots.width)
            is_filled = graph.as_refs(
                graph.apply(binary("lt", counter.type), numbers, counter.value), len(old)
            )
            new = graph.on_refs(
                select(UNSIGNED[8 * site.size]),
                is_filled,
                self.record.varying.fresh(what, len(old)),
                old,
            )
        memory.write(request, [new])

    def end_batch(self) -> None:
        self.close()
        self._all = [it for it in self._all if isinstance(it.storage, Paged)]
        self._counters = {
            key: it for key, it in self._counters.items() if isinstance(it.storage, Paged)
        }

    def finish(self) -> None:
        if not self:
            return
        self._require_undisturbed(Paged)
        self._close(self._open)
        varying, what = self.record.varying, "a ticket"
        if any(map(self.taints, self.record.owed_since(self._start))):
            self.record.take_back(self._start)
            raise self.refusal(0, min(next(iter(self._tickets.values())).counter.places, key=str))
        for storage in self.memory.storages.values():
            if isinstance(storage, Paged) and (is_open := self.is_tainted(storage.cells)).any():
                storage.cells[is_open] = varying.perhaps(
                    what, storage.cells[is_open], 8 * storage.granule
                )
