"""Accesses whose addresses depend on the inputs: a choice among a few, or a gather."""

import itertools
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from warpproof import findings
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request, pick
from warpproof.exec.record import Fault, Gather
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
Action = Callable[[Request, Lanes], list[Value]]
"""Performs a request whose addresses are concrete, for the lanes at these positions."""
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


def _gather(
    memory: Memory, site: Site, lanes: Lanes, addresses: Lanes, paths: Lanes
) -> list[Lanes]:
    graph, count = memory.graph, len(addresses)
    keys = _allocations(graph, site, addresses.tolist())
    storage, batch = memory.storages.get(keys.pop()), memory.batch

    def event(at: int) -> Event:
        action = f"reads {findings.count(site.total, 'byte')}"
        return batch.event(int(lanes[at]), action, site.location)

    is_input = storage is not None and storage.space in site.spaces and not keys
    if storage is None or not is_input or storage.source is None or site.size < storage.width:
        user = memory.batch.event(int(lanes[0]), "uses it", site.location)
        raise memory.record.needs_values(int(addresses[0]), "an address", user)
    type = graph.sources[storage.source].type.storage
    fetch, elements = operation("gather", type, U64, detail=storage.source), []
    for step in range(0, site.total, storage.width):
        shift = graph.as_refs((site.offset + step - storage.base) & U64.mask, count)
        offsets = graph.on_refs(binary("add", U64), addresses, shift)
        elements.append(graph.nodes(fetch.code, count, offsets))
        if not step:
            sizes = storage.size, storage.width, site.total, site.alignment, storage.base
            memory.record.gathers.append(Gather(storage.name, *sizes, offsets, paths, event))
    each = site.size // storage.width
    parts = (elements[at : at + each] for at in range(0, len(elements), each))
    return [graph.join(part, 8 * storage.width) for part in parts]


def _attempt(
    memory: Memory, request: Request, at: Lanes, conditions: Lanes, addresses: Lanes, action: Action
) -> tuple[Lanes, list[Value]]:
    """Performs the accesses that are no fault, and says which those were."""
    graph, is_left = memory.graph, np.ones(len(at), bool)
    paths = graph.both(pick(request.condition, at), graph.as_value(conditions))
    paths = graph.as_refs(paths, len(at))
    while is_left.any():
        lanes, owners = request.lanes[at[is_left]], pick(request.owners, at[is_left])
        address, path = graph.bits_of(addresses[is_left]), graph.as_value(paths[is_left])
        try:
            part = replace(request, lanes=lanes, address=address, condition=path, owners=owners)
            return is_left, action(part, at[is_left])
        except Fault as fault:
            is_bad = is_left & np.isin(request.lanes[at], fault.lanes)
            memory.record.obligations.append(
                fault.on_paths(request.lanes[at[is_bad]], paths[is_bad])
            )
            is_left &= ~is_bad
    return is_left, []


def perform(memory: Memory, request: Request, action: Action, is_read: bool) -> list[Value]:
    """Returns what was read, if it is a read."""
    graph, site, lanes = memory.graph, request.site, request.lanes

    def who(lane: int) -> Event:
        return memory.batch.event(lane, "uses it", site.location)

    address = memory.record.defined(request.address, lanes, request.condition, "an address", who)
    found: dict[int, Alternatives | None] = {}
    choices = []
    for ref in graph.as_refs(address, len(lanes)).tolist():
        memory.record.budget.check()
        options = _alternatives(graph, ref, found) if NODE <= ref < CLOSED else None
        values = [value for _, value in options or ()]
        is_gather = not options or (
            min(values) < CLOSED and len(_allocations(graph, site, values)) == 1
        )
        choices.append([(1, ref)] if is_gather or not options else [it for it in options if it[0]])
    results, is_set = np.zeros((site.count, len(lanes)), REFS), np.zeros(len(lanes), bool)

    def merge(at: Lanes, conditions: Lanes, values: list[Value]) -> None:
        for row, value in zip(results, values):
            refs = graph.as_refs(value, len(at))
            row[at] = graph.on_refs(
                select(UNSIGNED[8 * site.size]), np.where(is_set[at], conditions, 1), refs, row[at]
            )
        is_set[at] = True

    for number in reversed(range(max(map(len, choices)))):
        at = np.array(
            [position for position, options in enumerate(choices) if number < len(options)]
        )
        conditions, addresses = np.array([choices[position][number] for position in at], REFS).T
        if not (known := addresses >= CLOSED).all():
            event = who(int(lanes[at[np.argmin(known)]]))
            if not is_read:
                raise memory.record.needs_values(int(addresses.min()), "an address", event)
            rest = at[~known]
            paths = graph.both(pick(request.condition, rest), graph.as_value(conditions[~known]))
            paths = graph.as_refs(paths, len(rest))
            gathered = _gather(memory, site, lanes[rest], addresses[~known], paths)
            merge(rest, conditions[~known], list(gathered))
        if known.any():
            at, conditions = at[known], conditions[known]
            done, values = _attempt(memory, request, at, conditions, addresses[known], action)
            merge(at[done], conditions[done], values)
    return [graph.as_value(row) for row in results]


def read(memory: Memory, request: Request) -> list[Value]:
    if memory.graph.concrete(request.address) is not None:
        return memory.read(request)
    return perform(memory, request, lambda part, _: memory.read(part), is_read=True)


def change(
    memory: Memory,
    request: Request,
    values: list[Value],
    how: Callable[[Request, list[Value]], None],
) -> None:
    """A store or an atomic."""

    def action(part: Request, at: Lanes) -> list[Value]:
        how(part, [pick(value, at) for value in values])
        return []

    if memory.graph.concrete(request.address) is not None:
        how(request, values)
    else:
        perform(memory, request, action, is_read=False)
