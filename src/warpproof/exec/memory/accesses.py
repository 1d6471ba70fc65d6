"""The steps for loads, stores and atomics."""

from collections.abc import Callable

import numpy as np

from warpproof.exec.groups import PATH, Group
from warpproof.exec.memory import atomics, indirect
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request, pick
from warpproof.exec.ordering.log import EXCHANGE, READ
from warpproof.exec.storage.sites import Site
from warpproof.graph.refs import Value
from warpproof.ir.instructions import Atomic, Load, Scope, Store
from warpproof.ir.polls import is_swap

Step = Callable[[Group], None]


def site_of(memory: Memory, instr: Load | Store | Atomic) -> Site:
    plan, place, polls = memory.plan, instr.location, memory.plan.polls
    count = (
        len(instr.results) if isinstance(instr, Load) else len(instr.operands) - 1 - is_swap(instr)
    )
    site = Site(instr.access, count, place)
    is_poll = isinstance(instr, Load) and (place in polls.loads or place in polls.seeds)
    if not site.scope and (is_poll or (instr.access.is_volatile and polls.has_strong)):
        site.scope, site.is_volatile = Scope.SYS, not is_poll
    is_covered = is_poll or place in plan.turns or place in plan.contested
    site.any_order = bool(site.scope and (is_covered or memory.record.simulation))
    return site


def load(memory: Memory, instr: Load) -> Step:
    site, (base,), results = site_of(memory, instr), instr.operands, instr.results

    low, high, shift, first, fetch = memory.window(site, None)
    only, uneven = results[0] if len(results) == 1 else None, site.total - 1

    def step(group: Group) -> None:
        address = group[base]
        if type(address) is not int or not low <= address <= high or address - low & uneven:
            in_general(group, address)
        elif first and only:
            group[only] = first + (address - low >> shift)
        else:
            for cell, result in enumerate(results, address - low >> shift):
                group[result] = fetch(cell)

    def in_general(group: Group, address: Value) -> None:
        nonlocal low, high, shift, first, fetch
        lanes, path = group.lanes, group[PATH]
        values = memory.read_quickly(site, lanes, address, path)
        group.update(
            zip(results, values or indirect.read(memory, Request(site, lanes, address, path)))
        )
        if type(address) is int:
            low, high, shift, first, fetch = memory.window(site, address)

    return step


def store(memory: Memory, instr: Store) -> Step:
    base, *sources = instr.operands
    site = site_of(memory, instr)

    def step(group: Group) -> None:
        lanes, address, path = group.lanes, group[base], group[PATH]
        values = [group[source] for source in sources]
        is_certain = type(path) is int and path == 1
        if not (is_certain and memory.write_quickly(site, lanes, address, values)):
            indirect.change(memory, Request(site, lanes, address, path), values, memory.write)

    return step


def atomic(memory: Memory, instr: Atomic) -> Step:
    """A symbolic run leaves its results to the caller."""
    update, (base, *sources), site = instr.update, instr.operands, site_of(memory, instr)
    combine = atomics.combiner(memory, update, update.access.space)

    def change(request: Request, values: list[Value]) -> None:
        if update.name != "cas":
            memory.update(request, atomics.kind_of(update, values), values, combine)
            return
        # Lanes that share a cell contest it, so they need not take turns.
        result = combine(*memory.read(request), *values)
        memory.update(request, EXCHANGE, [result], lambda _, value: value)

    def step(group: Group) -> None:
        request = Request(site, group.lanes, group[base], group[PATH])
        values = [group[source] for source in sources]
        if memory.record.simulation is None:
            indirect.change(memory, request, values, change)
        elif memory.record.simulation.schedule != "reversed":
            group.update(zip(instr.results, atomics.perform(memory, request, instr, values)))
        else:
            back = np.arange(len(group.lanes))[::-1]
            request = Request(site, group.lanes[back], pick(request.address, back))
            olds = atomics.perform(memory, request, instr, [pick(it, back) for it in values])
            group.update(zip(instr.results, (it[back] for it in olds)))

    return step


def arbitrary(memory: Memory, instr: Load | Store | Atomic) -> Step:
    """A strong access for every order at once: what it loads, or leaves, may be anything."""
    site, varying = site_of(memory, instr), memory.record.varying
    what = f"the order of the accesses at {instr.location}"

    def anything(count: int) -> list[Value]:
        return [varying.fresh(what, count) for _ in range(site.count)]

    def read(request: Request, _: list[Value]) -> list[Value]:
        values, places = memory.read(request), memory.places(request, READ)
        return anything(len(request.lanes)) if any(it[0].is_writable for it in places) else values

    def step(group: Group) -> None:
        request = Request(site, group.lanes, group[instr.operands[0]], group[PATH])
        if isinstance(instr, Load):
            group.update(zip(instr.results, indirect.perform(memory, request, read)))
        else:
            indirect.change(memory, request, anything(len(group.lanes)), memory.write)

    return step
