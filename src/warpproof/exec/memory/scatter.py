"""An access at an address from the inputs, as a guarded one to each cell that it may touch."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.exec.memory import indices
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.indices import Indexed
from warpproof.exec.memory.places import Request, pick
from warpproof.exec.record import Gather
from warpproof.exec.storage.cells import Storage
from warpproof.exec.storage.sites import Site
from warpproof.findings import Event, count
from warpproof.graph.build import Graph
from warpproof.graph.refs import REFS, Value, is_node
from warpproof.graph.traversal import walk
from warpproof.graph.unknowns import applied
from warpproof.ir import layout
from warpproof.ir.operations import binary, select
from warpproof.ir.types import PRED, U64, UNSIGNED, Lanes

Action = Callable[[Request, list[Value]], list[Value] | None]
"""Performs a request whose addresses are concrete, on these values. A read gives its own."""
_MOST_VALUES = 1 << 12
"""Of one index."""
_MOST_GUARDED = 1 << 22
"""For all lanes of one access."""
_MOST_REBUILT = 6


class Target(Struct):
    """Where one lane's access may go."""

    indexed: Indexed
    storage: Storage
    values: Lanes
    """Those of the index for which it is no fault."""
    addresses: Lanes
    is_safe: bool
    """Whether the index can have no other."""
    is_window: bool = False
    """Whether other values were left out unseen."""


def _offsets(site: Site, storage: Storage, addresses: Lanes) -> Lanes:
    return ((addresses & site.mask) + (site.offset - storage.base) % (1 << 64)).view(REFS)


def _target(memory: Memory, site: Site, indexed: Indexed, values: Lanes) -> Target | None:
    addresses = indexed.at(values)
    keys = layout.allocation_key(((addresses & site.mask) + site.offset % (1 << 64)).view(REFS))
    storages = [memory.storages[it] for it in set(keys.tolist()) if it in memory.storages]
    if len(storages) != 1 or storages[0].space not in site.spaces:
        return None
    offsets = _offsets(site, storage := storages[0], addresses)
    is_good = (offsets >= 0) & (offsets <= storage.size - site.total)
    is_good &= (offsets + storage.base) % site.alignment == 0
    return Target(indexed, storage, values[is_good], addresses[is_good], bool(is_good.all()))


def _values(graph: Graph, index: int, path: int) -> range:
    """All that it can have, and at least one. A mask may leave out the low bits."""
    (low, high), step = graph.extents.of(index, path), 1
    op, operands = graph.parts(index) if is_node(index) else (None, ())
    if op and op.name == "and" and (mask := max(operands)) > 0:
        step = mask & -mask
    return range(low // step * step, max(high, low) + 1, step)


def target_of(memory: Memory, site: Site, address: int, path: int) -> Target | None:
    """None if it may go to too many places, or if an approximation's last bits may say where."""
    if memory.graph.has_open_constants:
        return None
    readings = indices.readings(memory.graph, address)[::-1]
    spans = [_values(memory.graph, it.index, path) for it in readings]
    indexed, values = min(
        zip(readings, spans), key=lambda it: it[1].stop // it[1].step - it[1].start // it[1].step
    )
    if values.stop <= min(values.start + values.step * _MOST_VALUES, U64.sign):
        return _target(memory, site, indexed, np.array(values))
    start, slope = (indexed := next(it for it in readings if it.is_affine)).line()
    generic = (start & site.mask) + site.offset
    if not slope or (storage := memory.storages.get(layout.allocation_key(generic))) is None:
        return None
    low, high = sorted((storage.base + it - generic) // slope for it in (0, storage.size))
    low, high = max(low, -indexed.type.sign), min(high, indexed.type.sign - 1)
    if high - low > _MOST_VALUES or not (
        found := _target(memory, site, indexed, np.arange(low, high + 1))
    ):
        return None
    is_whole = not len(found.values) or np.ptp(found.values) < len(found.values)
    return replace(found, is_safe=False, is_window=True) if is_whole else None


class Scatter:
    """One access of several lanes."""

    def __init__(self, memory: Memory, request: Request, targets: list[Target], verb: str) -> None:
        self.memory, self.graph, self.request = memory, memory.graph, request
        graph, sizes = self.graph, [len(it.values) for it in targets]
        self.owners = np.repeat(np.arange(len(targets)), sizes)
        """For each guarded access, its lane's position."""
        self.guards = np.zeros(len(self.owners), REFS)
        refs, values = (
            np.array([it.indexed.index for it in targets])[self.owners],
            [it.values for it in targets],
        )
        widths = np.array([it.indexed.type.bits for it in targets])[self.owners]
        for type in {it.indexed.type for it in targets if len(it.values)}:
            own = widths == type.bits
            constants = graph.as_refs(np.concatenate(values)[own].astype(np.uint64) & type.mask, 0)
            is_truth = type is PRED
            self.guards[own] = graph.on_refs(
                binary("xor" if is_truth else "eq", type), refs[own], constants ^ is_truth
            )
        self.addresses = np.concatenate([it.addresses for it in targets])
        self.key = b"".join(it.tobytes() for it in (request.lanes[self.owners], refs, *values))
        self.ranks = np.arange(len(self.owners)) - np.searchsorted(self.owners, self.owners)
        for storage in {it.storage for it in targets if not it.is_safe}:
            at = np.flatnonzero([it.storage is storage and not it.is_safe for it in targets])
            self._owe_bounds(storage, at, [targets[it] for it in at.tolist()], verb)

    @staticmethod
    def is_small(targets: list[Target]) -> bool:
        return sum(len(it.values) for it in targets) <= _MOST_GUARDED

    def _owe_bounds(self, storage: Storage, at: Lanes, targets: list[Target], verb: str) -> None:
        graph, request = self.graph, self.request
        gather = gather_of(self.memory, storage, request, at, verb)
        gather.missed = np.zeros(len(at), REFS)
        for position, target in enumerate(targets):
            if target.is_window and len(target.values):
                type, first = target.indexed.type, target.values.item(0)
                distance = graph.apply(binary("sub", type), target.indexed.index, first & type.mask)
                gather.missed[position] = graph.apply(
                    binary("le", type), len(target.values), distance
                )
            elif target.is_window:
                gather.missed[position] = 1
        self.memory.record.gathers.append(gather)

    def _guarded(self) -> Request:
        request, owners = self.request, self.owners
        condition = self.graph.both(
            pick(request.condition, owners), self.graph.as_value(self.guards)
        )
        return Request(
            request.site,
            request.lanes[owners],
            self.addresses,
            condition,
            request.flight,
            pick(request.owners, owners),
        )

    def read(self, action: Action) -> list[Lanes]:
        graph, site, size = self.graph, self.request.site, len(self.owners)
        results = np.zeros((site.count, len(self.request.lanes)), REFS)
        values = (
            [graph.as_refs(it, size) for it in action(self._guarded(), []) or ()] if size else []
        )
        by_rank = np.argsort(self.ranks, kind="stable")
        choose = select(UNSIGNED[8 * site.size])
        for at in (
            np.split(by_rank, np.flatnonzero(np.diff(self.ranks[by_rank])) + 1) if size else ()
        ):
            lanes, guards = self.owners[at], np.where(self.ranks[at], self.guards[at], 1)
            for row, own in zip(results, values):
                row[lanes] = graph.on_refs(choose, guards, own[at], row[lanes])
        self.memory.last_scatter = self.key, list(results), values
        return list(results)

    def change(self, action: Action, values: list[Value]) -> list[Lanes]:
        if len(self.owners):
            action(self._guarded(), [self._for_each(it) for it in values])
        return []

    def _for_each(self, value: Value) -> Value:
        """After `a[i] += x`, a cell holds its own old value and `x`, and not a choice of all."""
        graph, (key, results, loaded) = self.graph, self.memory.last_scatter
        if key != self.key or graph.concrete(value) is not None:
            return pick(value, self.owners)
        roots, parts = graph.as_refs(value, len(self.request.lanes)), []
        starts = np.searchsorted(self.owners, np.arange(len(roots) + 1)).tolist()
        for at, root in enumerate(roots.tolist()):
            span = slice(starts[at], starts[at + 1])
            known = {
                row.item(at): graph.as_value(own[span])
                for row, own in zip(results, loaded)
                if span.start < span.stop and row[at] < 0
            }
            older = _Older(min(known, default=root))
            steps = walk(graph.parts, [root], older)[0] if known else []
            for ref, op, operands in steps if len(steps) <= _MOST_REBUILT else ():
                if len(operands) <= 3 and not known.keys().isdisjoint(operands):
                    known[ref] = applied(graph, op, [known.get(it, it) for it in operands])
            parts.append(graph.as_refs(known.get(root, root), span.stop - span.start))
        return graph.as_value(np.concatenate(parts))


class _Older(Struct):
    """The nodes that cannot have a given one under them."""

    ref: int

    def __contains__(self, other: object) -> bool:
        return isinstance(other, int) and other <= self.ref


def gather_of(memory: Memory, storage: Storage, request: Request, at: Lanes, verb: str) -> Gather:
    """The question whether these lanes' accesses stay in bounds."""
    graph, site, batch, lanes = memory.graph, request.site, memory.batch, request.lanes[at]

    def event(position: int) -> Event:
        return batch.event(
            int(lanes[position]), f"{verb} {count(site.total, 'byte')}", site.location
        )

    addresses = graph.as_refs(request.address, len(request.lanes))[at]
    if site.mask != U64.mask:
        addresses = graph.on_refs(binary("and", U64), addresses, np.full(len(at), site.mask))
    shift = graph.as_refs((site.offset - storage.base) & U64.mask, len(at))
    offsets = graph.on_refs(binary("add", U64), addresses, shift)
    paths = graph.as_refs(request.condition, len(request.lanes))[at]
    sizes = storage.size, storage.width, site.total, site.alignment, storage.base
    return Gather(storage.name, *sizes, offsets, paths, event)
