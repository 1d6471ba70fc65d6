"""The steps that only AMD's programs have: accesses under EXEC, at any alignment, and checks."""

from functools import cache

import numpy as np
from msgspec.structs import replace

from warpproof.exec.amd.waves import Exchanges
from warpproof.exec.groups import PATH, Group
from warpproof.exec.memory import indirect
from warpproof.exec.memory.accesses import Step
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request
from warpproof.exec.record import Fault
from warpproof.exec.storage.sites import Site
from warpproof.findings import Event, Finding
from warpproof.graph import logic
from warpproof.graph.refs import REFS, Value
from warpproof.ir.instructions import Exchange, Instr, Load, Masked, Require, Store
from warpproof.ir.operations import select
from warpproof.ir.types import UNSIGNED, Lanes


def _user(memory: Memory, instr: Instr, lane: int) -> Event:
    return memory.batch.event(lane, "uses it", instr.location)


def _defined(memory: Memory, instr: Instr, group: Group, use: str) -> Lanes:
    value = group[instr.operands[0]]
    if memory.graph.concrete(value) is None:
        value = memory.record.defined(
            value, group.lanes, group[PATH], use, lambda lane: _user(memory, instr, lane)
        )
    return memory.graph.as_refs(value, len(group.lanes))


def exchange(memory: Memory, instr: Exchange) -> Step:
    function = getattr(Exchanges, instr.name)

    def step(group: Group) -> None:
        def concrete(value: Value, use: str) -> Value:
            return memory.record.concrete(
                value, group.lanes, group[PATH], use, lambda lane: _user(memory, instr, lane)
            )

        exchanges = Exchanges(memory.graph, len(group.lanes), concrete)
        result = function(exchanges, instr.mode, *(group[register] for register in instr.operands))
        group.update(zip(instr.results, result if isinstance(result, list) else [result]))

    return step


def require(memory: Memory, instr: Require) -> Step:
    graph, (condition,) = memory.graph, instr.operands

    def finding(lane: int) -> Finding:
        return Finding(
            instr.requirement.verdict,
            instr.requirement.message,
            (memory.batch.event(lane, "reaches it", instr.location),),
        )

    def step(group: Group) -> None:
        if type(holds := group[condition]) is int and holds == 1:
            return
        fails = graph.negation(graph.as_value(_defined(memory, instr, group, "an address")))
        paths = graph.as_refs(graph.both(group[PATH], fails), len(group.lanes))
        if paths.any():
            lanes = group.lanes[paths != 0]
            memory.record.obligations.append(
                Fault(lanes, finding).on_paths(lanes, paths[paths != 0])
            )

    return step


def masked(memory: Memory, instr: Masked, inner: Step) -> Step:
    graph, guard = memory.graph, instr.operands[0]
    access = instr.inner.access
    choose = select(UNSIGNED[8 * access.size])

    def step(group: Group) -> None:
        if type(group[guard]) is int is type(group[PATH]) and group[guard] == group[PATH] == 1:
            inner(group)
            return
        count = len(group.lanes)
        wanted = graph.as_value(_defined(memory, instr, group, "whether a lane accesses memory"))
        paths = graph.as_refs(logic.simplified(graph, graph.both(group[PATH], wanted)), count)
        results, chosen = np.zeros((len(instr.results), count), REFS), paths != 0
        while chosen.any():
            part = group.arm(chosen)
            part[PATH] = 1 if (paths[chosen] == 1).all() else graph.as_value(paths[chosen])
            try:
                inner(part)
            except Fault as fault:  # on a path that no input may take
                is_bad = np.isin(group.lanes, fault.lanes)
                memory.record.obligations.append(fault.on_paths(group.lanes[is_bad], paths[is_bad]))
                chosen &= ~is_bad
                continue
            for row, register in zip(results, instr.results):
                row[chosen] = graph.as_refs(part[register], len(part.lanes))
            break
        for row, register in zip(results, instr.results):
            group[register] = graph.apply(choose, wanted, graph.as_value(row), 0)

    return step


def access(memory: Memory, instr: Load | Store) -> Step:
    """A load or a store, in pieces as large as its addresses are aligned."""
    graph, (base, *sources), size = memory.graph, instr.operands, instr.access.size
    total = size * len(instr.results or sources)

    @cache
    def pieces(alignment: int) -> list[Site]:
        unit = min(alignment, size)
        return [
            Site(
                replace(instr.access, size=unit, offset=instr.access.offset + at),
                alignment // unit,
                instr.location,
            )
            for at in range(0, total, alignment)
        ]

    def step(group: Group) -> None:
        lanes, address, path = group.lanes, group[base], group[PATH]
        known = graph.concrete(address)
        bits = (
            size
            if known is None
            else known
            if type(known) is int
            else int(np.bitwise_or.reduce(known))
        )
        bits |= total | instr.access.offset | 16
        sites = pieces(bits & -bits)
        unit, each = 8 * sites[0].size, sites[0].count
        if sources:
            values = [group[source] for source in sources]
            if unit < 8 * size:
                wholes = (graph.as_refs(value, len(lanes)) for value in values)
                values = [
                    graph.as_value(part)
                    for one in wholes
                    for part in graph.split(one, 8 * size, unit)
                ]
            for number, site in enumerate(sites):
                own = values[number * each : (number + 1) * each]
                if not (
                    type(path) is int
                    and path == 1
                    and memory.write_quickly(site, lanes, address, own)
                ):
                    indirect.change(memory, Request(site, lanes, address, path), own, memory.write)
            return
        values = []
        for site in sites:
            read = memory.read_quickly(site, lanes, address, path)
            values += read or indirect.read(memory, Request(site, lanes, address, path))
        if (count := 8 * size // unit) > 1:
            parts = [graph.as_refs(value, len(lanes)) for value in values]
            values = [
                graph.as_value(graph.join(parts[n : n + count], unit))
                for n in range(0, len(parts), count)
            ]
        group.update(zip(instr.results, values))

    return step
