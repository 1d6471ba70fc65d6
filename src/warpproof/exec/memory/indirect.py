"""Accesses whose addresses depend on the inputs: a choice among a few, a gather, or a scatter."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from warpproof.exec.memory import scatter
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request, pick
from warpproof.exec.memory.scatter import Action, Scatter
from warpproof.exec.ordering.log import READ, WRITE
from warpproof.exec.record import Fault
from warpproof.exec.storage.cells import Storage
from warpproof.exec.storage.sites import Site
from warpproof.findings import Event
from warpproof.graph.build import Graph
from warpproof.graph.refs import CLOSED, NODE, REFS, Value
from warpproof.graph.traversal import Parts, walk
from warpproof.ir import layout
from warpproof.ir.operations import binary, is_arithmetic_on_floats, meaning, operation, select
from warpproof.ir.types import PRED, U64, UNSIGNED, Lanes

Alternatives = list[tuple[int, int]]
"""Conditions, of which exactly one holds, each with a value."""
_MOST_ALTERNATIVES = 64


def _arithmetic(graph: Graph, ref: int) -> Parts:
    """A node's parts, as far as they are integer arithmetic that an address is made of."""
    op, operands = graph.parts(ref)
    if op.name == "select" and op.type is not PRED:
        return op, operands[1:]
    is_opaque = op.type is PRED or op.name in ("gather", "dot") or ref >= CLOSED
    return op, () if is_opaque or is_arithmetic_on_floats(op) else operands


def _alternatives(
    graph: Graph, root: int, found: dict[int, Alternatives | None]
) -> Alternatives | None:
    """The value with its selects taken apart, or None if that gives too many."""
    for ref, op, operands in walk(lambda ref: _arithmetic(graph, ref), [root], found)[0]:
        lists = [found.get(operand, [(1, operand)]) for operand in operands]
        parts = [part for part in lists if part is not None]
        is_select = op.name == "select" and bool(operands)
        sizes = [len(part) for part in parts]
        if (
            len(parts) < len(lists)
            or (sum(sizes) if is_select else np.prod(sizes)) > _MOST_ALTERNATIVES
        ):
            found[ref] = None
        elif is_select:
            condition = graph.parts(ref)[1][0]
            sides = zip((condition, graph.negation(condition)), parts)
            found[ref] = [(graph.both(side, c), value) for side, part in sides for c, value in part]
        elif op.type is PRED:
            found[ref] = [(ref, 1), (graph.negation(ref), 0)]
        elif max(sizes, default=1) == 1:
            found[ref] = [(1, ref)]
        else:
            combined = []
            for choice in itertools.product(*parts):
                conditions, values = zip(*choice)
                value = graph.as_ref(graph.apply(op, *(_unboxed(graph, v) for v in values)))
                combined.append((graph.both(conditions[0], conditions[-1]), value))
            found[ref] = combined
    return found.get(root, [(1, root)])


def _unboxed(graph: Graph, ref: int) -> int:
    bits = graph.concrete(ref)
    return ref if bits is None else int(bits)


def _allocations(graph: Graph, site: Site, refs: list[int]) -> set[int]:
    """Which allocations the addresses would point into, were every input 0.

    A select between whole pointers counts as two allocations, since it may be.
    """
    values: dict[int, int] = {}
    keys = set()
    for ref, op, operands in walk(lambda ref: _arithmetic(graph, ref), refs)[0]:
        bits = [operand if operand >= 0 else values.get(operand, 0) for operand in operands]
        if op.name == "select" and bits:
            values[ref] = bits[0]
            keys |= (
                {0, 1}
                if len({(b + (1 << 39)) >> 40 for b in bits}) > 1 and max(bits) < 1 << 62
                else set()
            )
        else:
            values[ref] = meaning(op)(*bits) if bits else graph.concrete(ref) or 0
    return keys | {
        layout.allocation_key(values.get(ref, max(ref, 0)) + site.offset) for ref in refs
    }


def _gather(memory: Memory, request: Request, storage: Storage, is_safe: bool) -> list[Lanes]:
    """From an input, which needs no list of cells."""
    graph, site, count = memory.graph, request.site, len(request.lanes)
    assert storage.source is not None
    gather = scatter.gather_of(memory, storage, request, np.arange(count), READ)
    memory.record.gathers += [gather] * (not is_safe)
    fetch = operation(
        "gather", graph.sources[storage.source].type.storage, U64, detail=storage.source
    )
    steps = (np.full(count, it) for it in range(0, site.total, storage.width))
    elements = [
        graph.nodes(fetch.code, count, graph.on_refs(binary("add", U64), gather.offsets, it))
        for it in steps
    ]
    each = site.size // storage.width
    parts = (elements[at : at + each] for at in range(0, len(elements), each))
    return [graph.join(part, 8 * storage.width) for part in parts]


def _anywhere(
    memory: Memory, request: Request, action: Action, values: list[Value] | None
) -> list[Lanes]:
    """For addresses that are no choice among a few."""
    graph, site, is_read = memory.graph, request.site, values is None
    addresses, paths = (
        graph.as_refs(it, len(request.lanes)).tolist()
        for it in (request.address, request.condition)
    )
    keys = _allocations(graph, site, addresses) if is_read else set()
    storage = memory.storages.get(keys.pop()) if len(keys) == 1 else None
    found = map(partial(scatter.target_of, memory, site), addresses, paths)
    if (
        storage
        and storage.source is not None
        and storage.space in site.spaces
        and site.size >= storage.width
    ):
        return _gather(memory, request, storage, all(it and it.is_safe for it in found))
    targets = list(itertools.takewhile(bool, found)) if memory.record.lists_cells else []
    if len(targets) < len(addresses) or not Scatter.is_small(listed := list(filter(None, targets))):
        user = memory.batch.event(request.lanes.item(0), "uses it", site.location)
        raise memory.record.needs_values(
            addresses[len(targets) % len(addresses)], "an address", user
        )
    memory.record.on_index(addresses[0])
    guarded = Scatter(memory, request, listed, READ if is_read else WRITE)
    return guarded.read(action) if values is None else guarded.change(action, values)


def _part(
    graph: Graph, request: Request, at: Lanes, conditions: Lanes, addresses: Lanes
) -> Request:
    """Some lanes' accesses, each at one of its alternatives."""
    path = graph.both(pick(request.condition, at), graph.as_value(conditions))
    lanes, owners = request.lanes[at], pick(request.owners, at)
    return replace(request, lanes=lanes, address=addresses, condition=path, owners=owners)


def _attempt(
    memory: Memory, request: Request, action: Action, values: list[Value]
) -> tuple[Lanes, list[Value]]:
    """Performs the accesses that are no fault, and says which those were."""
    graph, is_left = memory.graph, np.ones(len(request.lanes), bool)
    paths = graph.as_refs(request.condition, len(is_left))
    while is_left.any():
        lanes, owners = request.lanes[is_left], pick(request.owners, is_left)
        address, path = graph.bits_of(request.address[is_left]), graph.as_value(paths[is_left])
        try:
            part = replace(request, lanes=lanes, address=address, condition=path, owners=owners)
            return is_left, action(part, [pick(it, is_left) for it in values]) or []
        except Fault as fault:
            is_bad = is_left & np.isin(request.lanes, fault.lanes)
            memory.record.obligations.append(fault.on_paths(request.lanes[is_bad], paths[is_bad]))
            is_left &= ~is_bad
    return is_left, []


def perform(
    memory: Memory, request: Request, action: Action, values: list[Value] | None = None
) -> list[Value]:
    """Without `values` it is a read, and gives what was read."""
    graph, site, lanes = memory.graph, request.site, request.lanes

    def who(lane: int) -> Event:
        return memory.batch.event(lane, "uses it", site.location)

    address = memory.record.defined(request.address, lanes, request.condition, "an address", who)
    if (other := memory.detour(request := replace(request, address=address), values)) is not None:
        return other
    if graph.concrete(address) is not None:
        return action(request, values or []) or []
    found: dict[int, Alternatives | None] = {}
    choices = []
    for ref, path in zip(
        *(graph.as_refs(it, len(lanes)).tolist() for it in (address, request.condition))
    ):
        memory.record.budget.check()
        options = _alternatives(graph, ref, found) if NODE <= ref < CLOSED else None
        if options and path != 1:
            low, high = memory.graph.extents.of(ref, path)
            options = [it for it in options if it[1] < 0 or low <= it[1] <= high] or options
        known = [value for _, value in options or ()]
        is_open = not options or (
            min(known) < CLOSED and len(_allocations(graph, site, known)) == 1
        )
        choices.append([(1, ref)] if is_open or not options else [it for it in options if it[0]])
    results, is_set = np.zeros((site.count, len(lanes)), REFS), np.zeros(len(lanes), bool)

    def merge(at: Lanes, conditions: Lanes, loaded: Sequence[Value]) -> None:
        for row, value in zip(results, loaded):
            refs = graph.as_refs(value, len(at))
            row[at] = graph.on_refs(
                select(UNSIGNED[8 * site.size]), np.where(is_set[at], conditions, 1), refs, row[at]
            )
        is_set[at] = True

    for number in reversed(range(max(map(len, choices)))):
        at = np.flatnonzero([number < len(options) for options in choices])
        table = np.array([(position, *choices[position][number]) for position in at.tolist()], REFS)
        is_known = table[:, 2] >= CLOSED
        for chosen in (it for it in (~is_known, is_known) if it.any()):
            at, conditions, addresses = table[chosen].T
            part = _part(graph, request, at, conditions, addresses)
            own = None if values is None else [pick(it, at) for it in values]
            if chosen is is_known:
                done, loaded = _attempt(memory, part, action, own or [])
                merge(at[done], conditions[done], loaded)
            else:
                merge(at, conditions, _anywhere(memory, part, action, own))
    return [graph.as_value(row) for row in results]


def read(memory: Memory, request: Request) -> list[Value]:
    if memory.graph.concrete(request.address) is not None:
        return memory.read(request)
    return perform(memory, request, lambda part, _: memory.read(part))


def change(memory: Memory, request: Request, values: list[Value], how: Action) -> None:
    """A store or an atomic."""
    if memory.graph.concrete(request.address) is not None:
        how(request, values)
    else:
        perform(memory, request, how, values)
