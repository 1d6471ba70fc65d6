"""The smallest steps by which a test asks for less."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from warpproof.vulkan.litmus.executions import names
from warpproof.vulkan.litmus.mnemonics import spell
from warpproof.vulkan.litmus.program import Instruction, Scope, Test


def weaker(it: Instruction, scopes: tuple[Scope, ...]) -> Iterator[Instruction]:
    """The instruction with one thing less, or with the next narrower of the scopes."""
    if it.make_available:
        yield replace(it, make_available=False)
    if it.make_visible:
        yield replace(it, make_visible=False)
    # A memory barrier that neither acquires nor releases is no instruction at all.
    is_last_order = it.acquire != it.release
    if not (is_last_order and it.kind == "membar"):
        rest = () if is_last_order else it.semantics
        if it.acquire:
            yield replace(it, acquire=False, make_visible=False, semantics=rest)
        if it.release:
            yield replace(it, release=False, make_available=False, semantics=rest)
    if len(it.semantics) > 1:
        for dropped in it.semantics:
            yield replace(it, semantics=tuple(own for own in it.semantics if own != dropped))
    narrower = [own for own in scopes if it.scope is not None and own < it.scope]
    if narrower and it.kind != "cbar":
        yield replace(it, scope=max(narrower))
    if it.atomic and it.kind != "rmw" and not it.semantics:
        yield replace(it, atomic=False, coherent=True)
    if it.coherent:
        yield replace(it, coherent=False, scope=None)
    if it.non_private and it.scope is None:
        yield replace(it, non_private=False)


def halves(it: Instruction) -> Iterator[Instruction]:
    """A read-modify-write's read alone, and its write alone."""
    if it.kind == "rmw":
        read = replace(it, kind="ld", release=False, make_available=False, operands=())
        write = replace(it, kind="st", acquire=False, make_visible=False, expected=None)
        for half in (read, write):
            yield half if half.acquire or half.release else replace(half, semantics=())


def weakenings(test: Test, scopes: tuple[Scope, ...]) -> Iterator[tuple[str, Test]]:
    """Each step that weakens the test, and its result. Removals come first."""
    events = [it for it in test.events() if it[2].kind not in ("avdevice", "visdevice")]
    own = names(test)
    for event, _, _ in events:
        yield f"{own[event]} is removed", _with(test, event, None)
    for steps, (event, _, it) in product((halves, lambda it: weaker(it, scopes)), events):
        for new in steps(it):
            yield f"{own[event]} becomes {spell(new).split()[0]}", _with(test, event, new)


def _with(test: Test, changed: int, new: Instruction | None) -> Test:
    """A read whose write has gone may return anything."""
    kept = [
        (thread, own)
        for event, thread, it in test.events()
        if (own := new if event == changed else it)
    ]
    stored = {(it.reference, it.operands[0]) for _, it in kept if it.writes}

    def freed(it: Instruction) -> Instruction:
        is_orphan = it.kind == "ld" and it.expected and (it.reference, it.expected) not in stored
        return replace(it, expected=None) if is_orphan else it

    threads = [
        replace(thread, instructions=instructions)
        for thread in test.threads
        if (instructions := tuple(freed(it) for own, it in kept if own is thread))
    ]
    numbers = {it.number for it in threads}
    dependencies = tuple(it for it in test.dependencies if {*it} <= numbers)
    return replace(test, threads=tuple(threads), dependencies=dependencies)
