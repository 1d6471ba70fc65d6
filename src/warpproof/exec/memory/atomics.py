"""Atomic operations on concrete values. The lanes of a step take their turns in order."""

from collections.abc import Callable

import numpy as np

from warpproof.exec.memory.addressing import Memory, lane_or_lanes, turns
from warpproof.exec.memory.places import Request, pick
from warpproof.exec.ordering.log import EXCHANGE
from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, REFS, Value, is_concrete
from warpproof.ir.instructions import Atomic, Update
from warpproof.ir.operations import binary, operation, select
from warpproof.ir.types import F32, Lanes

_FLUSHING = {"global": frozenset(["ftz"]), "generic": frozenset(["ftz", "if_global"])}
"""NVIDIA's sums of f32 flush subnormal numbers in global memory."""


def combiner(memory: Memory, atomic: Update, space: str) -> Callable[..., Value]:
    """What an atomic operation leaves in memory, from the old value and its operands."""
    graph, type, flushes = memory.graph, atomic.type, _FLUSHING.get(space)
    memory.record.has_float_atomics |= type.is_float and atomic.name == "add"
    if memory.clocks.now.batch.wave or not (graph.is_bitwise or memory.record.simulation):
        flushes = None

    def do(name: str, a: Value, b: Value) -> Value:
        return graph.apply(binary(name, type), a, b)

    choose = graph.function(select(type.storage))
    if atomic.name == "exch":
        return lambda _, new: new
    if atomic.name == "cas":
        return lambda old, expected, new: choose(do("eq", old, expected), new, old)
    if atomic.name == "inc":
        return lambda old, most: choose(do("lt", old, most), do("add", old, 1), 0)
    if atomic.name == "dec":
        return lambda old, most: choose(do("lt", do("sub", old, 1), most), do("sub", old, 1), most)
    if atomic.name == "add" and type is F32 and flushes:
        return graph.function(operation("add", F32, F32, F32, flags=flushes))
    return graph.function(
        binary(atomic.name, type if atomic.name in ("min", "max") else type.storage)
    )


def kind_of(update: Update, operands: list[Value]) -> str:
    """Atomics commute if they are of one kind, unless that is `EXCHANGE`."""
    if update.name in ("inc", "dec") and type(operands[0]) is int:
        return f"{update.name} {operands[0]}"
    if update.name in ("inc", "dec", "exch", "cas"):
        return EXCHANGE
    return f"{update.name} {update.type if update.name in ('min', 'max') else update.type.storage}"


def perform(memory: Memory, request: Request, instr: Atomic, values: list[Value]) -> list[Value]:
    """Returns the old values."""
    graph, site, atomic = memory.graph, request.site, instr.update
    results = np.empty((site.count, len(request.lanes)), REFS)
    for storage, positions, chosen in memory.writable(request):
        lanes = pick(request.lanes, chosen)
        positions = np.broadcast_to(positions, len(lanes))
        combine = combiner(memory, atomic, storage.space)
        stored, changes = [], np.zeros(len(lanes), bool)
        for number in range(site.count):
            operands = values if atomic.name == "cas" else values[number : number + 1]
            order = np.argsort(positions, kind="stable")
            at, operands = (
                positions[order] + number * site.size,
                [pick(pick(v, chosen), order) for v in operands],
            )
            olds, news = np.empty((2, len(at)), REFS)
            first = storage.read(at, site.size, 1)[0]
            olds[order], news[order] = _in_turn(graph, atomic, combine, at, first, operands)
            is_last = np.append(at[1:] != at[:-1], True)
            storage.write(at[is_last], site.size, [graph.as_value(news[order[is_last]])])
            results[number, slice(None) if chosen is None else chosen] = olds
            changes |= olds != news
            stored.append(graph.as_value(news))
        memory.version += bool(changes.any())
        wrote = np.ones(len(lanes), bool)
        if atomic.name == "cas":
            wrote = olds == graph.as_refs(pick(values[0], chosen), len(lanes))
        memory.note_atomic(
            request, (storage, positions, chosen), stored, wrote, bool(instr.results)
        )
    return [graph.as_value(row) for row in results]


def _in_turn(
    graph: Graph,
    atomic: Update,
    combine: Callable[..., Value],
    cells: Lanes,
    first: Value,
    operands: list[Value],
) -> tuple[Lanes, Lanes]:
    """For lanes sorted by cell: the value that each finds, and the one that it leaves."""
    count, starts = len(cells), np.searchsorted(cells, cells)
    olds = graph.as_refs(first, count).copy()
    is_known = is_concrete(first) and all(map(is_concrete, operands))
    if is_known and atomic.name == "add" and not atomic.type.is_float:
        amounts = np.broadcast_to(np.asarray(operands[0], BITS), count)
        totals = np.cumsum(amounts)
        after = first + totals - (totals - amounts)[starts]
        mask = atomic.type.mask
        return graph.as_refs(after - amounts & mask, 0), graph.as_refs(after & mask, 0)
    if is_known and atomic.name in ("cas", "exch", "min", "max", "and", "or"):
        # As a rule few lanes change the cell, so each round skips to the next one that does.
        settled = np.zeros(count, bool)
        while True:
            news = graph.as_refs(combine(graph.as_value(olds), *operands), count).copy()
            if not len(changers := np.flatnonzero((news != olds) & ~settled)):
                return olds, news
            changers = changers[np.unique(starts[changers], return_index=True)[1]]
            leader = np.full(count, count)
            leader[starts[changers]] = changers
            follows = np.arange(count) > leader[starts]
            olds[follows], settled = news[leader[starts][follows]], ~follows
    news = np.empty(count, REFS)
    for rank, turn in enumerate(turns(cells)):
        if rank:
            olds[turn] = news[turn - 1]
        old = lane_or_lanes(olds, turn)
        old = old if type(old) is int else graph.as_value(old)
        new = combine(old, *(lane_or_lanes(value, turn) for value in operands))
        news[turn] = graph.as_ref(new) if type(new) is int else graph.as_refs(new, 0)
    return olds, news
