"""The steps for loads, stores and atomics."""

from collections.abc import Callable

from warpproof.exec.groups import PATH, Group
from warpproof.exec.memory import atomics, indirect
from warpproof.exec.memory.addressing import Memory, Request
from warpproof.exec.ordering.log import EXCHANGE
from warpproof.exec.storage.sites import Site
from warpproof.graph.refs import Value
from warpproof.ir.instructions import Atomic, Load, Scope, Store, Update

Step = Callable[[Group], None]


def _site(memory: Memory, instr: Load | Store, count: int) -> Site:
    """In a run that follows locks and flags, `volatile` counts as relaxed."""
    site = Site(instr.access, count, instr.location)
    if instr.access.is_volatile and memory.clocks.follows_volatile:
        site.scope = Scope.SYS
    site.polls = isinstance(instr, Load)
    return site


def load(memory: Memory, instr: Load) -> Step:
    site, (base,), results = _site(memory, instr, len(instr.results)), instr.operands, instr.results

    low, high, shift, first, fetch = memory.window(site, None)
    memory.record.polls |= site.scope is not None and memory.record.simulation is None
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
    site = _site(memory, instr, len(sources))

    def step(group: Group) -> None:
        lanes, address, path = group.lanes, group[base], group[PATH]
        values = [group[source] for source in sources]
        is_certain = type(path) is int and path == 1
        if not (is_certain and memory.write_quickly(site, lanes, address, values)):
            indirect.change(memory, Request(site, lanes, address, path), values, memory.write)

    return step


def kind_of(update: Update, operands: list[Value]) -> str:
    """Atomics commute if they are of one kind."""
    if update.name in ("inc", "dec") and type(operands[0]) is int:
        return f"{update.name} {operands[0]}"
    if update.name in ("inc", "dec", "exch", "cas"):
        return EXCHANGE
    return f"{update.name} {update.type if update.name in ('min', 'max') else update.type.storage}"


def atomic(memory: Memory, instr: Atomic, is_used: bool) -> Step:
    """A symbolic run leaves its results to the caller."""
    update, (base, *sources) = instr.update, instr.operands
    is_swap, combine = update.name == "cas", atomics.combiner(memory, update, update.access.space)
    site = Site(update.access, len(sources) - is_swap, instr.location)
    site.polls = is_used

    def change(request: Request, values: list[Value]) -> None:
        if not is_swap:
            memory.update(request, kind_of(update, values), values, combine)
            return
        # Lanes that share a cell make the verdict `unknown`, so they need not take turns.
        result = combine(*memory.read(request), *values)
        memory.update(request, EXCHANGE, [result], lambda _, value: value)

    def step(group: Group) -> None:
        request = Request(site, group.lanes, group[base], group[PATH])
        values = [group[source] for source in sources]
        if memory.record.simulation is None:
            indirect.change(memory, request, values, change)
        else:
            group.update(zip(instr.results, atomics.perform(memory, request, update, values)))

    return step
