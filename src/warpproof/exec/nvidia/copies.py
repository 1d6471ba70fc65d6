"""Asynchronous copies and their groups.

A copy moves its data at once. The log says that it is in flight until a wait covers it, so any
access that could tell the difference is a race.
"""

from collections import defaultdict

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.exec.groups import PATH, Group
from warpproof.exec.memory import atomics, indirect
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request, pick
from warpproof.exec.nvidia import tensor_maps
from warpproof.exec.ordering.clocks import NEVER
from warpproof.exec.ordering.log import READ, Flight
from warpproof.exec.storage.sites import Site
from warpproof.exec.sync.mbarriers import Mbarriers
from warpproof.findings import Finding, Location, Stop
from warpproof.graph.arrays import distinct
from warpproof.graph.refs import BITS, REFS, Value
from warpproof.ir import layout
from warpproof.ir.instructions import Access, AsyncCopy, BulkCopy, Copy, Mbarrier, Via
from warpproof.ir.types import S32, Lanes


class Pending(Struct):
    lanes: Lanes
    numbers: Lanes
    """For each lane, how many groups it had committed before."""
    reads: Flight
    writes: Flight
    results: slice | None = None
    """For `wgmma`, where its results wait."""


class Queue:
    """One kind of asynchronous group, for every thread."""

    def __init__(self, lanes: int) -> None:
        self.commits = np.zeros(lanes, np.int64)
        self.pending: list[Pending] = []

    def add(self, name: str, lanes: Lanes) -> Pending:
        reads, writes = Flight.of(name, len(lanes)), Flight.of(name, len(lanes))
        self.pending.append(Pending(lanes, self.commits[lanes], reads, writes))
        return self.pending[-1]

    def due(self, lanes: Lanes, allowed: int) -> list[tuple[Pending, Lanes]]:
        """What these lanes wait for, if they let the last `allowed` groups stay in flight."""
        limits = np.zeros_like(self.commits)
        limits[lanes] = self.commits[lanes] - allowed
        self.pending = [it for it in self.pending if (it.writes.waited == NEVER).any()]
        chosen = ((it, it.numbers < limits[it.lanes]) for it in self.pending)
        return [(it, covered) for it, covered in chosen if covered.any()]


class Copies:
    def __init__(self, memory: Memory, mbarriers: Mbarriers) -> None:
        self.memory, self.mbarriers, self.graph = memory, mbarriers, memory.graph
        self.queues: dict[str, Queue] = defaultdict(lambda: Queue(len(memory.batch.exists)))
        self._bulk: list[tuple[int, Flight, Location]] = []
        """Each bulk copy's use of shared memory, with the lane that started it."""

    def require_over(self) -> None:
        """At the end of a batch. A block that has exited has given up its shared memory."""
        memory, clocks = self.memory, self.memory.clocks
        rows = clocks.now.rows.reshape(-1, memory.batch.stride)
        for lane, flight, location in self._bulk:
            seen = clocks.table[rows[lane // memory.batch.stride], flight.columns[0]].max()
            if flight.waited[0] == NEVER and seen <= flight.signalled[0]:
                message = "a block exits while a bulk copy may still be using its shared memory"
                advice = "Wait for it first: with `cp.async.bulk.wait_group`, or at its mbarrier."
                event = memory.batch.event(lane, "starts the copy", location)
                memory.record.fault(Finding("race", message, (event,), advice))

    def wait(self, lanes: Lanes, queue: str, allowed: int, only_reads: bool) -> None:
        time = self.memory.clocks.tick() - 1
        for pending, covered in self.queues[queue].due(lanes, allowed):
            for flight in (pending.reads,) if only_reads else (pending.reads, pending.writes):
                np.minimum(flight.waited, time, out=flight.waited, where=covered)

    def _width(self, site: Site, address: Value) -> int:
        """The size of piece that a copy from here can move without taking cells apart."""
        first = address if type(address) is int else address.item(0)
        storage = self.memory.storages.get(layout.allocation_key((first & site.mask) + site.offset))
        return min(storage.granule, 4) if storage and storage.granule != 8 else 4

    def copy(self, instr: AsyncCopy, group: Group, sizes: Value) -> None:
        """`cp.async`. Each lane reads `sizes` bytes, and fills the rest with zeros."""
        memory, lanes, (to, start, _), detail = (
            self.memory,
            group.lanes,
            instr.operands,
            instr.copy,
        )
        total, pending = detail.source.size, self.queues["cp.async"].add("`cp.async`", group.lanes)
        sizes, owners = np.broadcast_to(sizes, len(lanes)), np.arange(len(lanes))
        lengths = distinct(sizes).tolist()
        if lengths[-1] > total:
            raise Stop(
                "unknown",
                f"a `cp.async` that reads {lengths[-1]} of {total} bytes is undefined",
                memory.batch.event(int(lanes[0]), "copies", instr.location),
            )
        width = min(
            [
                self._width(Site(detail.source, 1, instr.location), group[start]),
                *(size & -size for size in lengths if size),
            ]
        )
        data = np.zeros((total // width, len(lanes)), REFS)
        for size in filter(None, lengths):
            chosen = sizes == size if len(lengths) > 1 else None
            # The log takes sizes that are powers of two, so a short read goes piece by piece.
            for first, count in (
                [(0, total // width)] if size == total else [(n, 1) for n in range(size // width)]
            ):
                access = replace(
                    detail.source, size=width, offset=detail.source.offset + first * width
                )
                site = Site(access, count, instr.location, width if first else total)
                request = Request(
                    site,
                    pick(lanes, chosen),
                    pick(group[start], chosen),
                    pick(group[PATH], chosen),
                    pending.reads,
                    pick(owners, chosen),
                )
                values = indirect.read(memory, request)
                data[first : first + count, request.owners] = [
                    self.graph.as_refs(value, len(request.lanes)) for value in values
                ]
        site = Site(replace(detail.destination, size=width), len(data), instr.location)
        memory.write(
            Request(site, lanes, group[to], group[PATH], pending.writes, owners),
            [self.graph.as_value(row) for row in data],
        )

    def arrive_after_copies(self, instr: Mbarrier, group: Group, counts: Lanes) -> None:
        request = Request(
            Site(instr.access, 1, instr.location), group.lanes, group[instr.operands[0]]
        )
        for barrier, chosen in self.mbarriers.find(request):
            lanes = group.lanes[chosen]
            for pending in self.queues["cp.async"].pending:
                # A flight has one announcer. If it had another already, the first stands.
                covered = np.isin(pending.lanes, lanes) & (pending.writes.signalled == NEVER)
                if covered.any():
                    barrier.phases[-1].flights += [
                        (pending.reads, covered),
                        (pending.writes, covered),
                    ]
            self.mbarriers.signal(
                barrier,
                lanes,
                instr.location,
                int(counts[chosen].sum()),
                must_precede=not counts.all(),
            )

    def bulk_copy(self, instr: BulkCopy, lanes: Lanes, operands: list[int]) -> None:
        """For one thread, with concrete operands."""
        (to, start, barrier, *extent), copy = operands, instr.copy
        is_load = copy.destination.space == "shared"
        near, far = (copy.destination, copy.source) if is_load else (copy.source, copy.destination)
        near_address, far_address = (to, start) if is_load else (start, to)
        is_aligned = not (near_address + near.offset | far_address + far.offset) % 16
        if not copy.rank and not extent[0] and is_aligned:
            return  # an empty range cannot overflow, wherever it starts
        self.memory.places(
            Request(Site(near, 1, instr.location, 128 if copy.rank else 16), lanes, near_address),
            READ,
        )
        near_address = (near_address + near.offset) & 0xFFFFFFFF
        if copy.rank:
            tiling = self._tiling(
                Request(
                    Site(replace(far, size=4, via=Via.TENSOR_MAP), 32, instr.location, 64),
                    lanes,
                    far_address,
                ),
                copy.rank,
            )
            corner = [S32.signed_value(coordinate) for coordinate in extent]
            if problem := tiling.refuses(corner, is_load):
                raise Stop(
                    *problem, self.memory.batch.event(int(lanes[0]), "copies", instr.location)
                )
            addresses, inside = tiling.tile(corner)
            width, fill = (
                tiling.type.bits // 8,
                tiling.type.mask >> 1 if tiling.fills_with_nan else 0,
            )
            nearby = tensor_maps.swizzled(
                near_address + width * np.arange(len(addresses)), tiling.swizzle
            )
            copy = replace(
                copy, reduction=copy.reduction and replace(copy.reduction, type=tiling.type)
            )
        else:
            site = Site(far, 1, instr.location)
            self.memory.places(Request(site, lanes, far_address), READ)
            if extent[0] % 16 or not extent[0] <= layout.MAX_VARIABLE_BYTES:
                raise Stop(
                    "misaligned",
                    f"a bulk copy of {extent[0]} bytes: the size must be a multiple of 16",
                    self.memory.batch.event(int(lanes[0]), "copies", instr.location),
                )
            width, fill = (
                copy.reduction.type.bits // 8 if copy.reduction else self._width(site, far_address),
                0,
            )
            steps = np.arange(0, extent[0], width)
            addresses, inside, nearby = (
                far_address + far.offset + steps,
                steps >= 0,
                near_address + steps,
            )
        if is_load:
            flight = Flight.of("a bulk copy", 1)
            self._bulk.append((int(lanes[0]), flight, instr.location))
            data = np.full(len(inside), fill, REFS)
            if inside.any():
                request = self._request(
                    "global", width, instr.location, lanes, addresses[inside], flight
                )
                data[inside] = self.graph.as_refs(self.memory.read(request)[0], 0)
            self.memory.write(
                self._request("shared", width, instr.location, lanes, nearby, flight),
                [self.graph.as_value(data)],
            )
            for target, _ in self.mbarriers.find(
                Request(
                    Site(Access("shared", 8, via=Via.MBARRIER), 1, instr.location), lanes, barrier
                )
            ):
                target.phases[-1].flights.append((flight, np.array([0])))
                self.mbarriers.signal(target, lanes, instr.location, owed=-width * len(inside))
        elif inside.any():
            self._store(copy, width, instr.location, lanes, nearby[inside], addresses[inside])

    def _store(
        self,
        copy: Copy,
        width: int,
        location: Location,
        lanes: Lanes,
        sources: Lanes,
        addresses: Lanes,
    ) -> None:
        pending = self.queues["bulk"].add("a bulk copy", lanes)
        self._bulk.append((int(lanes[0]), pending.reads, location))
        values = self.memory.read(
            self._request("shared", width, location, lanes, sources, pending.reads)
        )
        request = self._request("global", width, location, lanes, addresses, pending.writes)
        if copy.reduction is None:
            self.memory.write(request, values)
        else:
            request.site.scope = copy.reduction.access.scope
            combine = atomics.combiner(self.memory, copy.reduction, "global")
            self.memory.update(request, atomics.kind_of(copy.reduction, values), values, combine)

    def _request(
        self,
        space: str,
        width: int,
        location: Location,
        lanes: Lanes,
        addresses: Lanes,
        flight: Flight,
    ) -> Request:
        site, count = Site(Access(space, width, via=Via.BULK_COPY), 1, location), len(addresses)
        return Request(
            site, np.repeat(lanes, count), addresses.astype(BITS), 1, flight, np.zeros(count, REFS)
        )

    def _tiling(self, request: Request, rank: int) -> tensor_maps.Tiling:
        words = [
            self.memory.concrete(request, word, "a tensor map")
            for word in self.memory.read(request)
        ]
        tiling = tensor_maps.decode(np.array(words, "<u4").tobytes(), rank)
        if isinstance(tiling, str):
            event = self.memory.batch.event(int(request.lanes[0]), "copies", request.site.location)
            raise Stop("unsupported", f"{tiling} is not modelled", event)
        return tiling
