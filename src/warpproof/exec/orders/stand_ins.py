"""Variables for what differs between rivals: one for whoever takes each *seat* in their order.

The results of any other order are then those of this one, with the variables permuted. A swap and a
rotation generate all permutations, so results that neither changes are the same in every order.
"""

from bisect import bisect_right

import numpy as np
from msgspec import Struct

from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request
from warpproof.exec.ordering.log import READ
from warpproof.exec.orders import outcomes
from warpproof.exec.record import Fault
from warpproof.exec.storage.cells import Paged
from warpproof.graph.refs import CLOSED, INPUT, REFS, Value
from warpproof.graph.terms import Terms
from warpproof.graph.unknowns import Unknowns
from warpproof.ir.types import PRED, Lanes


class _Table(Struct):
    first: int
    actual: Lanes
    """A row for each value that differs, and a column for each rival."""
    seating: object


class StandIns(Unknowns):
    def __init__(self, memory: Memory) -> None:
        super().__init__(memory.graph, "a rival's value")
        self.memory, self.record, self.plan = memory, memory.record, memory.plan
        self._tables: list[_Table] = []
        self._loaded: dict[object, list[Lanes]] = {}

    def of(self, values: Lanes, bits: int, seating: object) -> Lanes:
        """For values with a row for each rival. Those on which all agree stay."""
        result = values.copy()
        differs = np.flatnonzero((values != values[0]).any(axis=0))
        actual = values[:, differs].T
        is_open = (self.record.poison.is_tainted(actual) | self.is_tainted(actual)).any(axis=1)
        result[:, differs[is_open]] = self.record.varying.fresh("a rival's value", 1)
        if len(actual := actual[~is_open]):
            examples = actual[actual >= INPUT][:: len(values)][:8].tolist()
            type = PRED if bits == 1 else Terms(self.graph).natural_type(examples, bits)
            refs = self.fresh(type, actual.size)
            self._tables.append(_Table(refs.item(0), actual, seating))
            self._tables.sort(key=lambda it: it.first)
            result[:, differs[~is_open]] = refs.reshape(actual.shape).T
        return result

    def _place(self, ref: int) -> tuple[_Table, int, int]:
        """Its table, row and seat."""
        table = self._tables[bisect_right(self._tables, ref, key=lambda it: it.first) - 1]
        row, seat = divmod(ref - table.first, table.actual.shape[1])
        return table, row, seat

    def _for_each_rival(self, ref: int) -> tuple[Lanes, object, int] | None:
        """Its bits, whoever has the seat that it depends on; and that seat."""
        places = {it: self._place(it) for it in self.above([ref])[1]}
        seats = {(table.seating, seat) for table, _, seat in places.values()}
        rows = {it: table.actual[row] for it, (table, row, _) in places.items()}
        if len(seats) != 1 or any(it.min() < CLOSED for it in rows.values()):
            return None
        (value,) = self.substituted([ref], {it: self.graph.as_value(rows[it]) for it in rows})
        refs = self.graph.as_refs(value, len(next(iter(rows.values()))))
        return (self.graph.bits_of(refs), *seats.pop()) if refs.min() >= CLOSED else None

    def settled(self, refs: Lanes) -> Lanes:
        """With a constant for each that is the same for all rivals."""
        result = refs.copy()
        for at in np.flatnonzero(self.is_tainted(refs)).tolist():
            if (found := self._for_each_rival(refs.item(at))) and (found[0] == found[0][0]).all():
                result[at] = self.graph.as_ref(found[0].item(0))
        return result

    def read(self, request: Request, stored: list[Value] | None) -> list[Value] | None:
        """A rival's own part of an input is one more value that differs."""
        addresses, site = self.graph.as_refs(request.address, len(request.lanes)), request.site
        if not self.is_tainted(addresses).any():
            return None
        if stored is not None:
            raise self.plan.unseat()
        results = np.empty((site.count, len(addresses)), REFS)
        for at, ref in enumerate(addresses.tolist()):
            if (found := self._for_each_rival(ref)) is None:
                raise self.plan.unseat()
            column, seating, seat = found
            if (key := (column.tobytes(), seating, site)) not in self._loaded:
                lanes = np.repeat(request.lanes[at], len(column))
                self._loaded[key] = self._columns(Request(site, lanes, column), seating)
            results[:, at] = [it[seat] for it in self._loaded[key]]
        return [self.graph.as_value(row) for row in results]

    def _columns(self, request: Request, seating: object) -> list[Lanes]:
        try:
            places = self.memory.places(request, READ)
        except Fault:
            raise self.plan.unseat() from None
        if any(storage.is_writable for storage, *_ in places):
            raise self.plan.unseat()
        rows = (self.graph.as_refs(it, len(request.lanes)) for it in self.memory.read(request))
        return [self.of(it[:, None], 8 * request.site.size, seating).ravel() for it in rows]

    def remove_from(self, storage: Paged) -> None:
        """Puts the values of one order in their place, if all orders give the same."""
        size = outcomes.unit_of(storage)
        positions = storage.locate(outcomes.written_offsets([storage], size))
        refs = storage.refs(positions, size) if len(positions) else positions
        if not (is_tainted := self.is_tainted(refs)).any():
            return
        positions, roots = positions[is_tainted], refs[is_tainted].tolist()
        places = {it: self._place(it) for it in self.above(roots)[1]}
        if self.record.may_vary:
            what, bits = "the order of rivals", 8 * size
            storage.write(
                positions, size, [self.record.varying.perhaps(what, refs[is_tainted], bits)]
            )
            return
        self._require_apart(roots, {it: table.seating for it, (table, *_) in places.items()})
        swap = {it: it + (1, -1, 0)[min(seat, 2)] for it, (*_, seat) in places.items()}
        turn = {
            it: it - seat + (seat + 1) % table.actual.shape[1]
            for it, (table, _, seat) in places.items()
        }
        for moved in (swap, turn):
            others = self._as_refs(self.substituted(roots, moved))
            if outcomes.differences(self.record, refs[is_tainted], others, 8 * size)[0].any():
                raise self.plan.unseat()
        actual = {it: table.actual.item(row, seat) for it, (table, row, seat) in places.items()}
        storage.write(positions, size, [self._as_refs(self.substituted(roots, actual))])

    def _as_refs(self, values: list[Value]) -> Lanes:
        return np.array(list(map(self.graph.as_ref, values)), REFS)

    def _require_apart(self, roots: list[int], seatings: dict[int, object]) -> None:
        """All sets of rivals are permuted at once, so no value may depend on two."""
        for ref, _, operands in self.above(roots)[0]:
            own = {seatings[it] for it in operands if it in seatings}
            if len(own) > 1:
                raise self.plan.unseat()
            seatings[ref] = own.pop()
