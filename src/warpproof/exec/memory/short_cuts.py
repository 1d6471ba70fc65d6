"""The usual weak accesses, with less work. Each gives up where the general way is needed."""

from warpproof.exec.memory.places import Places
from warpproof.exec.ordering.log import READ, WRITE, Entry
from warpproof.exec.storage.cells import Contents, Dense, Paged, Storage
from warpproof.exec.storage.sites import Loaded, Site, Sites
from warpproof.graph.refs import BITS, Value
from warpproof.ir import layout
from warpproof.ir.types import Lanes


class ShortCuts(Places):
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
