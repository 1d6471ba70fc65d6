"""Puts a test with barriers to our two checkers, which look for races and deadlocks in it."""

from collections.abc import Iterator
from pathlib import Path

from warpproof.flesh.languages import ptx
from warpproof.flesh.lowering import Code
from warpproof.flesh.oracle import Expectation, Thread
from warpproof.flesh.program import Level
from warpproof.litmus.reading import MAX_INSTRUCTIONS

_BARRIER = "cbar.acq.rel.semav.semvis.semsc0.{scope} {instance}"
_SCOPES = {Level.WORKGROUP: "scopewg", Level.SUBGROUP: "scopesg"}


def as_ptx(code: Code, expectation: Expectation, file: Path) -> tuple[Path, dict[str, object]]:
    """A file and its launch, for `analyze` and `run`."""
    file.write_text(ptx.emit([code]))
    inputs = f"inputs=u32[{len(expectation.inputs)}]:in={','.join(map(str, expectation.inputs))}"
    arrays = [inputs, f"outputs=u32[{len(expectation.outputs)}]:zeros"]
    shape = {"grid": len(expectation.workgroups), "block": code.program.threads}
    return file, {**shape, "arrays": arrays, "params": ["ptr:inputs", "ptr:outputs"]}


def litmus_test(writer: Thread, reader: Thread) -> str:
    """The claim that one thread's stores race with none of another's loads, in Khronos's format.

    Only its owner writes a slot, and further threads can only add order. So a workgroup is free of
    races if each such pair is. A long run is cut at the most that `litmus` takes.
    """
    slots = {it.written for it in writer.exchanges}
    is_near = writer.path.owner[1] == reader.path.owner[1]

    def phases(thread: Thread) -> Iterator[list[str]]:
        shared = (it for it in thread.exchanges if is_near or it.level == Level.WORKGROUP)
        for instance, exchange in enumerate(shared):
            barrier = _BARRIER.format(scope=_SCOPES[exchange.level], instance=instance)
            if thread is writer:
                yield [f"st.nonpriv.sc0 slot{exchange.written} = {instance + 1}", barrier]
            else:
                read = sorted({exchange.neighbours, exchange.leaders} & slots)
                yield [barrier, *(f"ld.nonpriv.sc0 slot{own}" for own in read)]

    stores: list[str] = []
    loads: list[str] = []
    for more_stores, more_loads in zip(phases(writer), phases(reader), strict=True):
        if len(stores + more_stores + loads + more_loads) > MAX_INSTRUCTIONS:
            break
        stores, loads = stores + more_stores, loads + more_loads
    lines = ["NEWWG", "NEWSG", "NEWTHREAD", *stores]
    lines += [*["NEWSG"] * (not is_near), "NEWTHREAD", *loads]
    return "\n".join([*lines, "SATISFIABLE consistent[X]", "NOSOLUTION consistent[X] && #dr>0", ""])


def communicating(workgroup: list[Thread]) -> list[tuple[Thread, Thread]]:
    """Each writer, with each other thread that reads what it wrote."""
    return [
        (writer, reader)
        for writer in workgroup
        for slots in [{it.written for it in writer.exchanges}]
        for reader in workgroup
        if reader is not writer
        and any({it.neighbours, it.leaders} & slots for it in reader.exchanges)
    ]
