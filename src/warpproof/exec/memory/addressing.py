"""Turns addresses into places, checks bounds and alignment, and logs the accesses."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.exec.memory.benign_races import BenignRaces
from warpproof.exec.ordering.happens_before import HappensBefore
from warpproof.exec.ordering.log import READ, WRITE, Entry, Flight
from warpproof.exec.record import Fault, Record
from warpproof.exec.simulation import Touch
from warpproof.exec.storage import sites
from warpproof.exec.storage.cells import Cells, Contents, Dense, Paged, Storage, Stored
from warpproof.exec.storage.sites import Loaded, Site, Sites
from warpproof.exec.storage.spans import Span, Spans
from warpproof.findings import Event, Finding, Location, count
from warpproof.graph.arrays import distinct
from warpproof.graph.refs import BITS, REFS, Value, is_concrete
from warpproof.ir import layout
from warpproof.ir.instructions import Via
from warpproof.ir.operations import select
from warpproof.ir.types import UNSIGNED, Lanes

Place = tuple[Storage, Value, Lanes | None]
"""Where some lanes' accesses fall, and which lanes, if not all."""


class InputWritten(Exception):
    """An array declared `in` is written after all, so its reads should have been logged."""

    def __init__(self, name: str, location: Location) -> None:
        self.name, self.location = name, location


class Request(Struct):
    """One execution of a site. A lane may appear more than once."""

    site: Site
    lanes: Lanes
    address: Value
    condition: Value = 1
    flight: Flight | None = None
    owners: Lanes | None = None


def pick(value: Value, chosen: Lanes | None) -> Value:
    return value if chosen is None or value is None or type(value) is int else value[chosen]


class Memory:
    def __init__(self, record: Record, clocks: HappensBefore, storages: list[Storage]) -> None:
        self.record, self.graph, self.clocks = record, record.graph, clocks
        self.storages = {layout.allocation_key(it.base): it for it in storages}
        self.version = 0
        """Counts stores, so that a spinning thread can tell that nothing changed."""
        self.updated: list[tuple[Cells, Value, int]] = []
        """Where atomics went."""
        self.touches: list[Touch] | None = None
        """If a list, every access is added to it, for a run's observers."""
        self.benign: BenignRaces | None = None
        self._spans = Spans()

    def start_batch(self) -> None:
        self.batch = self.clocks.now.batch
        self._spans.clear()
        self.shuffled = np.zeros(len(self.batch.exists), REFS)
        """For observers, the lane that each read in its last shuffle."""
        for storage in self.storages.values():
            if isinstance(storage, Dense):
                storage.stride = 0

    def concrete(self, request: Request, value: Value, use: str) -> Value:
        def who(lane: int) -> Event:
            return self.batch.event(lane, "uses it", request.site.location)

        return self.record.concrete(value, request.lanes, request.condition, use, who)

    def copy_starts(self, storage: Storage, lanes: Lanes, size: int) -> Value:
        """Where each lane's own block's, or thread's, copy of a variable begins."""
        if not isinstance(storage, Dense):
            return 0
        batch, is_local = self.batch, storage.space == "local"
        if not storage.stride:
            storage.allocate(len(batch.lanes) if is_local else len(batch.blocks), min(size, 8))
        lane = lanes.item(0) if len(lanes) == 1 else lanes
        if is_local:
            return (lane - lane // batch.stride * (batch.stride - batch.threads)) * storage.stride
        return 0 if len(batch.blocks) == 1 else lane // batch.stride * storage.stride

    def places(self, request: Request, verb: str) -> list[Place]:
        site, lanes, address = request.site, request.lanes, request.address
        if not is_concrete(address):
            address = self.concrete(request, address, "an address")
        if type(address) is int:
            generic = (address & site.mask) + site.offset
            if (storage := self._holder(site, generic)) is None:
                return self._examined(request, np.full(len(lanes), address, BITS), verb)
            starts = self.copy_starts(storage, lanes, site.size)
            return [(storage, storage.locate(generic - storage.base) + starts, None)]
        if (span := self.span(site, lanes, address)) is None:
            return self._examined(request, address, verb)
        shift = span.low + site.offset - span.storage.base
        return [(span.storage, span.storage.locate(span.positions + shift), None)]

    def _holder(self, site: Site, generic: int) -> Storage | None:
        """Where one access falls, if it is good."""
        storage = self.storages.get(layout.allocation_key(generic))
        if storage is None or storage.space not in site.spaces:
            return None
        fits = 0 <= generic - storage.base <= storage.size - site.total
        return storage if fits and not generic % site.alignment else None

    def span(self, site: Site, lanes: Lanes, address: Lanes) -> Span | None:
        """Where the accesses fall, if all are good and in one allocation."""
        known = self._spans.by_identity.get(id(address))
        if known is not None and known[1] is lanes and known[2] == site.mask:
            span: Span | None = known[3]
        else:
            span = self._measure(site, lanes, address)
        if span is None:
            return None
        storage, first = span.storage, span.low + site.offset
        is_good = (
            storage.base <= first
            and span.high + site.offset + site.total <= storage.base + storage.size
            and not (span.bits | first) % site.alignment
            and storage.space in site.spaces
        )
        return span if is_good else None

    def window(self, site: Site, address: int | None) -> tuple[int, int, int, int, Contents]:
        """A short cut into read-only memory for one address in all lanes, as one thread has.

        After a good read at `address`: the lowest and highest that are as good, the shift from
        bytes to cells, an input's first ref or else 0, and the contents. The range is empty where
        there is no short cut.
        """
        storage = (
            None
            if address is None or address < 0
            else self.storages.get(layout.allocation_key(address + site.offset))
        )
        if (
            storage is None
            or self.touches is not None
            or storage.is_writable
            or storage.granule != site.size
            or site.size == 8
            or storage.base % site.total
        ):
            return 1, 0, 0, 0, int
        low, first = storage.base - site.offset, 0 if storage.source is None else storage.initial(0)
        return (
            low,
            low + storage.size - site.total,
            site.size.bit_length() - 1,
            first,
            storage.initial,
        )

    def _measure(self, site: Site, lanes: Lanes, address: Lanes) -> Span | None:
        key = self._spans.key(address, lanes, site.mask)
        if (span := self._spans.by_contents.get(key)) is not None:
            key = None
        else:
            masked = (address & site.mask if site.space == "shared" else address).view(REFS)
            low, high = masked.item(masked.argmin()), masked.item(masked.argmax())
            if (storage := self.storages.get(layout.allocation_key(low + site.offset))) is None:
                return None
            span = Span(storage, masked, low, high, self.copy_starts(storage, lanes, site.size))
        self._spans.keep(span, address, lanes, site.mask, key)
        return span

    def _run(
        self, site: Site, lanes: Lanes, address: Lanes, condition: Value, values: list[Value]
    ) -> tuple[Storage, Lanes, int] | None:
        """The usual access, to whole cells in no need of paging: logs it, and gives its cells."""
        if address.dtype is not BITS or site.scope or self.touches is not None:
            return None
        span = self.span(site, lanes, address)
        if span is None or (storage := span.storage).granule != site.size:
            return None
        if type(storage) is Paged or (values and type(storage) is not Dense):
            return None
        shift = span.low + site.offset - storage.base
        self._log_at(site, storage, lanes, span.positions, shift, condition, values)
        return storage, span.cells(site.size), shift // site.size

    def _one_cell(
        self, site: Site, lanes: Lanes, address: int, condition: Value, values: list[Value]
    ) -> tuple[Dense, int] | None:
        """The same, for one address in the shared memory of a batch with one block."""
        if address < 0 or site.scope or self.touches is not None or len(self.batch.blocks) > 1:
            return None
        storage = self._holder(site, generic := (address & site.mask) + site.offset)
        if type(storage) is not Dense or storage.space != "shared" or not storage.stride:
            return None
        if storage.granule != site.size or site.size == 8:
            return None
        position = generic - storage.base
        self._log_at(site, storage, lanes, position, 0, condition, values)
        return storage, position // site.size

    def _log_at(
        self,
        site: Site,
        storage: Storage,
        lanes: Lanes,
        positions: Value,
        shift: int,
        condition: Value,
        values: list[Value],
    ) -> None:
        if storage.log is not None:
            kind, now = WRITE if values else READ, self.clocks.now
            entry = Entry(kind, lanes, positions, site.total, now, site.location, condition)
            entry.values, entry.shift, entry.via = values, shift, site.via
            storage.log.add(entry)

    def read_quickly(
        self, site: Site, lanes: Lanes, address: Value, condition: Value
    ) -> list[Value] | None:
        """None if it takes `read`."""
        if type(address) is int:
            if (cell := self._one_cell(site, lanes, address, condition, [])) is None:
                return None
            return [cell[0].cells.item(at) for at in range(cell[1], cell[1] + site.count)]
        if (run := self._run(site, lanes, address, condition, [])) is None:
            return None
        storage, cells, first = run
        return [storage.take(cells, at) for at in range(first, first + site.count)]

    def read_together(
        self, loads: Sites, lanes: Lanes, address: Value
    ) -> Loaded | list[int] | None:
        """A list if all lanes agree. None if it takes `read`.

        The caller must be certain to get here.
        """
        site = loads.whole
        positions: Value = 0
        if type(address) is int:
            low, high, bits, first = loads.window
            if low <= address <= high and not (address - low) % site.alignment:
                first += address - low >> bits
                return [first + cell for cell in loads.cells]
            generic = (address & site.mask) + site.offset
            if address < 0 or (storage := self._holder(site, generic)) is None:
                return None
            shift = generic - storage.base
            if storage.is_writable:
                positions = self.copy_starts(storage, lanes, site.size)
        elif address.dtype is BITS and (span := self.span(site, lanes, address)):
            storage, positions = span.storage, span.positions
            shift = span.low + site.offset - storage.base
        else:
            return None
        if storage.granule != site.size or type(storage) is Paged or not loads.can_align:
            return None
        if (log := storage.log) is not None:
            now = self.clocks.now
            log.add_reads(
                [
                    Entry(
                        READ,
                        lanes,
                        positions,
                        it.total,
                        now,
                        it.location,
                        shift=shift + at,
                        via=it.via,
                    )
                    for it, at in zip(loads.members, loads.shifts)
                ]
            )
        if type(positions) is not int:
            cells, which = loads.spread(positions)
            return Loaded(storage.take_rows(cells + shift // site.size, loads.column), which)
        first = (positions + shift) // site.size
        if storage.source is None:
            return list(storage.fetch(loads.column.ravel() + first).tolist())
        first = storage.initial(first)
        if log is None and not storage.base % site.alignment:
            low = storage.base - site.offset
            high = min(low + storage.size - site.total, site.mask)
            loads.window = low, high, site.size.bit_length() - 1, storage.initial(0)
        return [first + cell for cell in loads.cells]

    def write_quickly(self, site: Site, lanes: Lanes, address: Value, values: list[Value]) -> bool:
        """For a store that is certain. False if it takes `write`."""
        if type(address) is int:
            if (cell := self._one_cell(site, lanes, address, 1, values)) is None:
                return False
            self.version += 1
            for at, value in enumerate(values, cell[1]):
                cell[0].cells[at] = value if type(value) is int else value.item(-1)
            return True
        if (run := self._run(site, lanes, address, 1, values)) is None:
            return False
        storage, cells, first = run
        assert isinstance(storage, Dense)
        self.version += 1
        for at, value in enumerate(values, first):
            storage.put(cells, at, value)
        return True

    def _examined(self, request: Request, address: Lanes, verb: str) -> list[Place]:
        """The slow way: lanes fall in several allocations, or some access is a fault."""
        site, lanes = request.site, request.lanes
        generic = ((address & site.mask) + site.offset % (1 << 64)).view(REFS)
        keys, places = layout.allocation_key(generic), []
        is_bad = generic % site.alignment != 0
        for key in distinct(keys).tolist():
            storage, chosen = self.storages.get(key), keys == key
            if storage is None or storage.space not in site.spaces:
                is_bad |= chosen
                continue
            offsets = generic - storage.base
            is_bad |= chosen & ((offsets < 0) | (offsets > storage.size - site.total))
            if not is_bad.any():
                starts = self.copy_starts(storage, lanes[chosen], site.size)
                places.append((storage, storage.locate(offsets[chosen]) + starts, chosen))
        if is_bad.any():
            raise self._fault(site, lanes[is_bad], address[is_bad], verb)
        return list(places)

    def _fault(self, site: Site, lanes: Lanes, addresses: Lanes, verb: str) -> Fault:
        first = dict(zip(lanes[::-1].tolist(), addresses[::-1].tolist()))

        def finding(lane: int) -> Finding:
            event = self.batch.event(lane, f"{verb} {count(site.total, 'byte')}", site.location)
            return replace(sites.explain(self.storages, site, first[lane]), events=(event,))

        return Fault(distinct(lanes), finding)

    def _log(self, request: Request, place: Place, kind: str, values: list[Value]) -> None:
        (storage, positions, chosen), site = place, request.site
        assert storage.log is not None
        entry = Entry(
            kind,
            pick(request.lanes, chosen),
            positions,
            site.total,
            self.clocks.now,
            site.location,
            pick(request.condition, chosen),
            site.scope,
            values,
            request.flight,
            pick(request.owners, chosen),
            via=site.via,
        )
        storage.log.add(entry)

    def _note(
        self, request: Request, place: Place, kind: Any, values: list[Value], wrote: Any = None
    ) -> None:
        """Tells observers, and those who follow locks. `wrote` picks the lanes that did."""
        site, is_followed = request.site, self.clocks.follows_atomics and request.site.scope
        if self.touches is None and not is_followed:
            return
        storage, positions, chosen = place
        lanes = pick(request.lanes, chosen)
        offsets = np.broadcast_to(storage.offset_of(positions), len(lanes))
        if self.touches is not None:
            self.touches.append(
                Touch(kind, storage, lanes, offsets, site.size, values, site.location)
            )
        if is_followed:
            self.clocks.atomic(lanes, storage.base + offsets, wrote, site.polls)

    def note_atomic(
        self, request: Request, place: Place, kind: str, values: list[Value], wrote: Lanes
    ) -> None:
        storage, positions, chosen = place
        if storage.log is not None and wrote.any():
            among = np.flatnonzero(wrote) if chosen is None else np.flatnonzero(chosen)[wrote]
            self._log(request, (storage, positions[wrote], among), kind, [])
        self._note(request, place, "atomic", values, wrote)

    def read(self, request: Request) -> list[Value]:
        site, parts = request.site, []
        for place in self.places(request, READ):
            storage, positions, chosen = place
            values = storage.read(positions, site.size, site.count)
            if site.via is Via.READ_ONLY_CACHE and isinstance(storage, Paged):
                self._require_fresh(request, storage, positions, chosen)
            if self.benign and type(storage) is Paged and storage.log is not None:
                values = self._unless_benign(self.benign, request, place, values)
            elif storage.log is not None:
                self._log(request, place, READ, [])
            self._note(request, place, "read", values)
            if chosen is None:
                return values
            parts.append((chosen, values))
        results = np.empty((site.count, len(request.lanes)), REFS)
        for chosen, values in parts:
            results[:, chosen] = [self.graph.as_refs(value, 0) for value in values]
        return [self.graph.as_value(row) for row in results]

    def _require_fresh(
        self, request: Request, storage: Paged, positions: Value, chosen: Lanes | None
    ) -> None:
        """The read-only cache does not see the launch's own stores, whatever orders them."""
        site, lanes, graph = request.site, pick(request.lanes, chosen), self.graph
        positions = np.broadcast_to(positions, len(lanes))
        paths = graph.as_refs(pick(request.condition, chosen), len(lanes))
        for store, reads, conditions in storage.stores_under(positions, site.total):

            def finding(at: int, where: Location = store.location, reads: Lanes = reads) -> Finding:
                what = storage.describe(int(storage.offset_of(positions[reads[at]])))
                read = self.batch.event(int(lanes[reads[at]]), "reads it by `.nc`", site.location)
                advice = "The read-only cache may not see the store. Use a plain load."
                events = Event("the kernel writes", where), read
                return Finding("race", f"global memory {what}", events, advice)

            both = graph.both(graph.as_value(paths[reads]), graph.as_value(conditions))
            self.record.fault_if(graph.as_refs(both, len(reads)), finding)

    def _unless_benign(
        self, benign: BenignRaces, request: Request, place: Place, values: list[Value]
    ) -> list[Value]:
        """Logs the reads that are not known to race. Those that are give no value."""
        (storage, positions, chosen), batch, graph = place, self.batch, self.graph
        threads = pick(request.lanes, chosen) + batch.serial * batch.stride
        refs = benign.refs(
            (storage.name, request.site.location), threads, storage.offset_of(positions)
        )
        if refs is None:
            self._log(request, place, READ, [])
            return values
        if len(rest := np.flatnonzero(refs == 0)):
            among = rest if chosen is None else np.flatnonzero(chosen)[rest]
            self._log(request, (storage, pick(positions, rest), among), READ, [])
        return [graph.as_value(np.where(refs, refs, graph.as_refs(it, len(refs)))) for it in values]

    def writable(self, request: Request) -> Iterator[tuple[Cells, Value, Lanes | None]]:
        for storage, positions, chosen in self.places(request, WRITE):
            if not isinstance(storage, Cells):
                if storage.space == "global":
                    raise InputWritten(storage.name, request.site.location)
                lanes = pick(request.lanes, chosen)
                addresses = np.broadcast_to(
                    storage.base + positions - request.site.offset, len(lanes)
                )
                raise self._fault(request.site, lanes, addresses, WRITE)
            if isinstance(storage, Paged):
                site, condition = request.site, pick(request.condition, chosen)
                storage.stores.append(Stored(positions, site.total, site.location, condition))
            yield storage, positions, chosen

    def _writable(
        self, request: Request, kind: str, values: list[Value]
    ) -> Iterator[tuple[Cells, Value, Lanes | None]]:
        """Logs the accesses too."""
        self.version += 1
        for place in self.writable(request):
            picked = values if place[2] is None else [pick(value, place[2]) for value in values]
            if place[0].log is not None:
                self._log(request, place, kind, picked)
            self._note(request, place, "write" if kind == WRITE else "atomic", picked, slice(None))
            yield place

    def write(self, request: Request, values: list[Value]) -> None:
        condition = request.condition
        if type(condition) is not int or condition != 1:
            self.update(request, WRITE, values, lambda _, new: new)
            return
        for storage, positions, chosen in self._writable(request, WRITE, values):
            picked = (
                values
                if chosen is None
                else [value if type(value) is int else value[chosen] for value in values]
            )
            storage.write(positions, request.site.size, picked)

    def update(
        self,
        request: Request,
        kind: str,
        values: list[Value],
        combine: Callable[[Value, Value], Value],
    ) -> None:
        """Replaces each old value by `combine(old, value)`. Lanes that share a cell take turns."""
        size, graph = request.site.size, self.graph
        choose = graph.function(select(UNSIGNED[8 * size]))
        for storage, positions, chosen in self._writable(request, kind, values):
            positions = np.broadcast_to(positions, len(pick(request.lanes, chosen)))
            operands = [pick(value, chosen) for value in (request.condition, *values)]
            if kind != WRITE and isinstance(storage, Paged):
                self.updated.append((storage, positions, request.site.total))
            for turn in turns(positions):
                self.record.budget.check()
                at, (condition, *news) = (
                    lane_or_lanes(positions, turn),
                    (lane_or_lanes(it, turn) for it in operands),
                )
                olds = storage.read(at, size, len(news))
                storage.write(
                    at,
                    size,
                    [choose(condition, combine(old, new), old) for old, new in zip(olds, news)],
                )


def lane_or_lanes(value: Value, turn: Lanes) -> Value:
    return value if type(value) is int else value.item(turn[0]) if len(turn) == 1 else value[turn]


def turns(positions: Lanes) -> list[Lanes]:
    """Splits the accesses so that no part has a position twice."""
    order = np.argsort(positions, kind="stable")
    ordered = positions[order]
    ranks = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return np.split(order[np.argsort(ranks, kind="stable")], np.cumsum(np.bincount(ranks))[:-1])
