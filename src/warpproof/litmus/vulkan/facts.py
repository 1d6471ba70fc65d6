"""Turns a test into the facts that `model.lp` starts from."""

from collections.abc import Iterator

from warpproof.litmus.numbering import instances, location
from warpproof.litmus.program import Instruction, Test


def layout(test: Test, sets: list[tuple[int, ...]] | None = None) -> Iterator[str]:
    """Who executes what, and on which memory. Users' names become numbers."""
    references = sorted({it.reference for it in test.instructions})
    for event, thread, instr in test.events():
        yield f"instruction({event},{thread.number},{event})"
        if instr.reference:
            yield f"reference({event},{references.index(instr.reference)})"
            yield f"location({event},{location(test, instr.reference)})"
            yield f"storage_class({event},{instr.storage_class})"
    yield from instances(test)
    yield from (f"execution_dependency({first},{second})" for first, second in test.dependencies)
    for number, classes in enumerate(class_sets(test) if sets is None else sets):
        yield from (f"class_set({number},{it})" for it in classes)


def class_sets(test: Test) -> list[tuple[int, ...]]:
    """The sets of storage classes worth trying: what the semantics along a chain have in common.

    A smaller set orders no more along that chain. Where there are no semantics, any set will do.
    """
    found: set[tuple[int, ...]] = set()
    for own in {it.semantics for it in test.instructions}:
        found |= {own, *(tuple(it for it in other if it in own) for other in found)}
    return sorted(found - {()}) or [(0,)]


def behaviour(event: int, instr: Instruction) -> list[str]:
    """What an instruction does. Without these facts, it might as well not be there."""
    flags = {
        "read": instr.reads,
        "write": instr.writes,
        "memory_barrier": instr.is_barrier,
        "device_available": instr.kind == "avdevice",
        "device_visible": instr.kind == "visdevice",
        "atomic": instr.atomic,
        "non_private": instr.non_private and not instr.atomic,
        "pointer_available": instr.coherent and instr.writes,
        "pointer_visible": instr.coherent and instr.reads,
        "acquire": instr.acquire,
        "release": instr.release,
        "make_available": instr.make_available,
        "make_visible": instr.make_visible,
    }
    facts = [f"{name}({event})" for name, applies in flags.items() if applies]
    facts += [f"semantics({event},{own})" for own in instr.semantics]
    facts += [f"control_barrier({event},{instr.barrier})"] if instr.kind == "cbar" else []
    return facts if instr.scope is None else [*facts, f"scope({event},{instr.scope:d})"]


def sources(test: Test, read: Instruction) -> list[str]:
    """The writes that a read's fixed value names. With none, it may read from any."""
    if read.expected == 0:
        return ["initial"]
    wanted = read.reference, (read.expected,)
    writes = ((event, it) for event, _, it in test.events() if it.writes and it is not read)
    return [str(event) for event, it in writes if (it.reference, it.operands) == wanted]
