"""Tensor-core instructions, and the loads and stores that feed them."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from warpproof.exec.batch import WARP
from warpproof.exec.groups import Group
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request
from warpproof.exec.nvidia import fragments
from warpproof.exec.nvidia.copies import Pending, Queue
from warpproof.exec.ordering.log import READ
from warpproof.exec.storage.sites import Site
from warpproof.exec.sync.warps import Meeting
from warpproof.findings import Stop
from warpproof.graph.arrays import distinct
from warpproof.graph.refs import BITS, INDEX_MASK, INPUT, REFS, Value, is_open, origin_of
from warpproof.ir import layout
from warpproof.ir.instructions import Access, Fragment, MatrixAccess, Product, Via
from warpproof.ir.operations import binary, operation, select
from warpproof.ir.types import S32, S64, U32, U64, UNSIGNED, Lanes, Type

_WARPS_IN_GROUP = 4
_LANE = np.arange(WARP)
_MOST_ADDRESSES, _MOST_FRAGMENTS = 1 << 20, 64
_Addresses = tuple[Lanes, Lanes, tuple[int, ...]]
"""For each element its lane and its address, and the shape that they had."""


class TensorCores:
    """Arrays of elements are indexed [element of a lane, warp, lane]."""

    def __init__(self, memory: Memory, queue: Queue) -> None:
        self.memory, self.graph, self.clocks, self.queue = (
            memory,
            memory.graph,
            memory.clocks,
            queue,
        )
        self._results = np.zeros(0, REFS)
        """Of each `wgmma`. Until its wait, a register holds an undefined ref that points here."""
        self._has_landed = np.zeros(0, bool)
        self._used = 0
        self._addresses: dict[tuple[Value, ...], _Addresses] = {}
        self._unpacked: dict[int, tuple[tuple[int, int], list[Value], Lanes]] = {}
        """The widths, registers and elements of recent fragments, which a product reads next."""
        self.operations: dict[str, Callable[..., list[Value]]] = {
            "ldmatrix": self._move_rows,
            "stmatrix": self._move_rows,
            "movmatrix": self._transpose,
            "wmma.load": self._move_fragment,
            "wmma.store": self._move_fragment,
            "mma": self._multiply,
            "wgmma": self._multiply_in_group,
        }

    def _elements(
        self, registers: list[Value] | tuple[Value, ...], count: int, whole: int, bits: int
    ) -> Lanes:
        known = self._unpacked.get(id(registers[0]))
        if known and known[0] == (whole, bits) and [*map(id, registers)] == [*map(id, known[1])]:
            return known[2]
        refs = np.concatenate([self.graph.as_refs(value, count) for value in registers])
        if whole == bits:
            return refs.reshape(-1, count // WARP, WARP)
        parts = np.array(self.graph.split(refs, whole, bits)).reshape(-1, len(registers), count)
        return parts.swapaxes(0, 1).reshape(-1, count // WARP, WARP)

    def _registers(self, elements: Lanes, whole: int, bits: int) -> list[Value]:
        each, count = whole // bits, elements[0].size
        joined = self.graph.join([elements[part::each].ravel() for part in range(each)], bits)
        rows = joined.reshape(-1, count)
        if not is_open(joined):
            return list(map(self.graph.as_value, rows))
        if len(self._unpacked) == _MOST_FRAGMENTS:
            self._unpacked.clear()
        registers = list(rows)
        if each == 1 or elements.min() >= INPUT:  # packing may merge undefined parts
            self._unpacked[id(registers[0])] = (whole, bits), registers, elements
        return list(registers)

    def _matrices(
        self, fragment: Fragment, registers: list[Value] | tuple[Value, ...], count: int
    ) -> Lanes:
        elements = self._elements(
            registers, count, fragments.register_bits(fragment), fragment.type.bits
        )
        element, lane = fragments.holders(fragment)
        return elements.swapaxes(0, 1)[:, element, lane].reshape(-1, *element.shape[1:])

    def _spread(self, fragment: Fragment, matrices: Lanes) -> list[Value]:
        matrix, row, column = fragments.coordinates(fragment)
        elements = matrices.reshape(-1, *fragments.shape(fragment))[
            :, matrix, row, column
        ].swapaxes(0, 1)
        return self._registers(elements, fragments.register_bits(fragment), fragment.type.bits)

    def _access(self, site: Site, addresses: _Addresses, values: Lanes | None) -> Lanes:
        """Reads or writes one element for each address."""
        memory, (lanes, address, shape) = self.memory, addresses
        with self.clocks.as_warps():
            if values is None:
                read = memory.read_quickly(site, lanes, address, 1)
                (value,) = read or memory.read(Request(site, lanes, address))
                return self.graph.as_refs(value, 0).reshape(shape)
            stored = [self.graph.as_value(values.ravel())]
            if not memory.write_quickly(site, lanes, address, stored):
                memory.write(Request(site, lanes, address), stored)
        return values

    def _remembered(
        self, meeting: Meeting, key: tuple[Value, ...], find: Callable[[], Lanes]
    ) -> _Addresses:
        """A loop comes back to the same tiles, whose addresses are then worked out once."""
        key = tuple(
            it.tobytes() if isinstance(it, np.ndarray) else it for it in (meeting.lanes, *key)
        )
        if key not in self._addresses:
            found = find()
            if len(self._addresses) * found.size > _MOST_ADDRESSES:
                self._addresses.clear()
            self._addresses[key] = (
                np.tile(meeting.lanes, len(found)),
                found.ravel().view(BITS),
                found.shape,
            )
        return self._addresses[key]

    def _by_warp(self, meeting: Meeting, value: Value, use: str) -> Lanes:
        bits = meeting.concrete(value, use)
        bits = np.full(len(meeting.lanes), bits, BITS).view(REFS) if type(bits) is int else bits
        by_warp: Lanes = bits.reshape(-1, WARP)
        return by_warp

    def _agreed(self, meeting: Meeting, value: Value, use: str) -> Lanes:
        """One value for each warp, which all of its lanes must give."""
        by_warp = self._by_warp(meeting, value, use)
        if (differs := by_warp != by_warp[:, :1]).any():
            lane = int(meeting.lanes[np.argmax(differs.ravel())])
            raise Stop(
                "unknown",
                f"threads of one warp disagree about {use}, which is undefined",
                meeting.who(lane),
            )
        return by_warp[:, 0]

    def _row_addresses(self, meeting: Meeting, access: MatrixAccess, address: Value) -> Lanes:
        gives_row = np.tile(8 * access.count > _LANE, len(meeting.lanes) // WARP)
        address = address if type(address) is int else np.where(gives_row, address, 0)
        rows = self._by_warp(meeting, address, "an address")
        whole_rows = Site(replace(access.access, size=16), 1, meeting.location)
        self.memory.places(
            Request(whole_rows, meeting.lanes[gives_row], rows.ravel()[gives_row].view(BITS)), READ
        )
        matrix = np.arange(access.count)[:, None, None]
        if access.is_transposed:
            row, offset = 8 * matrix + 2 * (_LANE % 4) + np.arange(2)[:, None], 2 * (_LANE // 4)
        else:
            row, offset = 8 * matrix + _LANE // 4, 4 * (_LANE % 4)
        addresses: Lanes = rows[:, row.reshape(-1, WARP)].swapaxes(0, 1) + offset
        return addresses

    def _move_rows(
        self, meeting: Meeting, access: MatrixAccess, address: Value, *values: Value
    ) -> list[Value]:
        addresses = self._remembered(
            meeting, (access, address), lambda: self._row_addresses(meeting, access, address)
        )
        bits = 16 if access.is_transposed else 32
        site = Site(replace(access.access, size=bits // 8), 1, meeting.location)
        stored = self._elements(values, len(meeting.lanes), 32, bits) if values else None
        elements = self._access(site, addresses, stored)
        return [] if values else self._registers(elements, 32, bits)

    def _transpose(self, meeting: Meeting, _: None, value: Value) -> list[Value]:
        halves = self._elements([value], len(meeting.lanes), 32, 16).swapaxes(0, 1)
        source = 4 * (2 * (_LANE % 4) + np.arange(2)[:, None]) + _LANE // 8
        return self._registers(halves[:, _LANE // 4 % 2, source].swapaxes(0, 1), 32, 16)

    def _fragment_addresses(
        self, meeting: Meeting, access: MatrixAccess, address: Value, stride: Value
    ) -> Lanes:
        assert access.fragment is not None
        start = self._agreed(meeting, address, "an address")
        pitch = self._agreed(meeting, stride, "a stride") * access.access.size
        for first in (start, start + pitch):
            site = Site(access.access, 1, meeting.location, alignment=16)
            self.memory.places(Request(site, meeting.lanes[::WARP], first.view(BITS)), READ)
        _, row, column = fragments.coordinates(access.fragment)
        major, minor = (column, row) if access.is_transposed else (row, column)
        within: Lanes = major[:, None] * pitch[:, None] + minor[:, None] * access.access.size
        within += start[:, None]
        return within

    def _move_fragment(
        self, meeting: Meeting, access: MatrixAccess, address: Value, stride: Value, *values: Value
    ) -> list[Value]:
        assert access.fragment is not None
        self.memory.record.assume(
            "no result depends on which thread holds which element of a `wmma` fragment"
        )
        addresses = self._remembered(
            meeting,
            (access, address, stride),
            lambda: self._fragment_addresses(meeting, access, address, stride),
        )
        whole, bits = fragments.register_bits(access.fragment), access.fragment.type.bits
        stored = self._elements(values, len(meeting.lanes), whole, bits) if values else None
        elements = self._access(Site(access.access, 1, meeting.location), addresses, stored)
        return [] if values else self._registers(elements, whole, bits)

    def _multiply(self, meeting: Meeting, product: Product, *values: Value) -> list[Value]:
        count, first, second = (
            len(meeting.lanes),
            product.a.registers,
            product.a.registers + product.b.registers,
        )
        a, b = (
            self._matrices(product.a, values[:first], count),
            self._matrices(product.b, values[first:second], count),
        )
        return self._spread(
            product.d,
            self._product(
                product, a, b.swapaxes(1, 2), self._matrices(product.c, values[second:], count)
            ),
        )

    def _product(self, product: Product, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        graph = self.graph

        def each(name: str, matrix: Lanes, *types: Type) -> Lanes:
            return graph.on_refs(operation(name, *types), matrix.ravel()).reshape(matrix.shape)

        a, b = (
            each("neg", m, f.type, f.type)
            if negated
            else each("convert", m, U32, f.type)
            if f.type.is_signed
            else m
            for m, f, negated in zip((a, b), (product.a, product.b), product.negated)
        )
        if product.is_xor:  # a ^ b is a * (1 - b) + (1 - a) * b
            not_a, not_b = (
                graph.as_refs(graph.negation(graph.as_value(m.ravel())), 0).reshape(m.shape)
                for m in (a, b)
            )
            return graph.dot_products(
                product.dot, a, not_b, graph.dot_products(product.dot, not_a, b, c)
            )
        if not product.saturates:
            return graph.dot_products(product.dot, a, b, c)
        products = graph.dot_products(product.dot, a, b, np.zeros_like(c))
        total = graph.apply(
            binary("add", U64),
            *(graph.as_value(each("convert", m, U64, S32).ravel()) for m in (products, c)),
        )
        total = graph.apply(
            binary("max", S64),
            graph.apply(binary("min", S64), total, S32.sign - 1),
            -S32.sign & U64.mask,
        )
        return graph.split(graph.as_refs(total, 0), 64, 32)[0].reshape(c.shape)

    def _multiply_in_group(
        self,
        meeting: Meeting,
        product: Product,
        descriptor: Value,
        accumulates: Value,
        *values: Value,
    ) -> list[Value]:
        graph, count, first = self.graph, len(meeting.lanes), product.a.registers or 1
        self.clocks.tick()
        pending = self.queue.add("`wgmma`", meeting.lanes)
        groups = meeting.lanes % self.memory.batch.stride // (WARP * _WARPS_IN_GROUP)
        pending.reads.columns[:] = np.array(
            [self.clocks.agent(("wgmma", n)) for n in range(groups.max() + 1)]
        )[groups]
        pending.reads.signalled[:] = self.clocks.now.time
        if product.a.registers:
            a = self._matrices(product.a, values[:first], count)
        else:
            a = self._from_shared(meeting, pending, product.a, values[0], product.transposed[0])
        b = self._from_shared(meeting, pending, product.b, descriptor, product.transposed[1])
        choose = graph.function(select(UNSIGNED[32]))
        addends = [
            choose(accumulates, self._resolved(value, count, only_landed=False), 0)
            for value in values[first:]
        ]
        results = self._spread(
            product.d, self._product(product, a, b, self._matrices(product.c, addends, count))
        )
        start, self._used = self._used, self._used + count * len(results)
        if self._used > len(self._results):
            self._results, self._has_landed = (
                np.pad(column, (0, self._used)) for column in (self._results, self._has_landed)
            )
        pending.results = slice(start, self._used)
        self._results[pending.results] = np.concatenate(
            [graph.as_refs(value, count) for value in results]
        )
        return list(np.arange(start, self._used).reshape(-1, count) + graph.in_flight)

    def _from_shared(
        self,
        meeting: Meeting,
        pending: Pending,
        fragment: Fragment,
        descriptor: Value,
        is_transposed: bool,
    ) -> Lanes:
        """For each warp, its rows of A or all columns of B, by k."""
        tiles = []
        for warp, bits in enumerate(
            self._agreed(meeting, descriptor, "a matrix descriptor").view(BITS).tolist()
        ):
            offsets = fragments.descriptor_offsets(
                bits,
                fragment.rows if fragment.role == "a" else fragment.columns,
                fragment.type.bits,
                is_transposed,
            )
            if fragment.role == "a":
                offsets = offsets.reshape(_WARPS_IN_GROUP, fragments.WARP_ROWS, -1)[
                    warp % _WARPS_IN_GROUP
                ]
            tiles.append(offsets + self._slot_at((bits & 0x3FFF) << 4))
        addresses = np.array(tiles)
        owners = np.repeat(np.arange(0, len(meeting.lanes), WARP), addresses[0].size)
        site = Site(Access("shared", fragment.type.bits // 8, via=Via.WGMMA), 1, meeting.location)
        request = Request(
            site, meeting.lanes[owners], addresses.ravel().view(BITS), 1, pending.reads, owners
        )
        with self.clocks.as_warps():
            return self.graph.as_refs(self.memory.read(request)[0], 0).reshape(addresses.shape)

    def _slot_at(self, offset: int) -> int:
        """A descriptor keeps only an address's offset. This gives back the rest."""
        for storage in self.memory.storages.values():
            start = storage.base & layout.SHARED_OFFSET_MASK
            if storage.space == "shared" and start <= offset < start + storage.size:
                return storage.base - layout.WINDOWS["shared"] - start
        return 0

    def _resolved(self, value: Value, count: int, only_landed: bool) -> Value:
        refs = self.graph.as_refs(value, count)
        waiting = origin_of(refs) == origin_of(self.graph.in_flight)
        if not waiting.any():
            return value
        places = (refs & INDEX_MASK) * waiting
        waiting &= self._has_landed[places] | (not only_landed)
        return self.graph.as_value(np.where(waiting, self._results[places], refs))

    def wait(self, group: Group, allowed: int, live: int) -> None:
        """`wgmma.wait_group`. A warp's wait covers the reads of its whole warpgroup."""
        count = len(group.lanes)
        for pending, covered in self.queue.due(group.lanes, allowed):
            assert pending.results is not None
            self._has_landed[pending.results].reshape(-1, len(covered))[:, covered] = True
            pending.writes.waited[covered] = 0
            for column in distinct(pending.reads.columns[covered]).tolist():
                known = self.clocks.nothing()
                known[column] = pending.reads.signalled[0] + 1
                self.clocks.acquire(
                    pending.lanes[covered & (pending.reads.columns == column)], known
                )
        for register in range(live.bit_length()):
            if live >> register & 1 and self.graph.concrete(group[register]) is None:
                group[register] = self._resolved(group[register], count, only_landed=True)
