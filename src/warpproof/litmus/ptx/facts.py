"""Turns a test into the facts that `flow.lp` and `model.lp` start from."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from warpproof.litmus.numbering import instances, location
from warpproof.litmus.program import Instruction, NoAnswer, Test, Thread
from warpproof.litmus.ptx import unrolling
from warpproof.litmus.ptx.unrolling import Step, Target

MAX_EVENTS = 100


class Unrolled:
    """A test whose branches all go forward, with a name for each of its events."""

    def __init__(self, test: Test) -> None:
        self.steps = {thread: unrolling.unroll(thread) for thread in test.threads}
        threads = (
            replace(thread, instructions=tuple(thread.instructions[it.position] for it in steps))
            for thread, steps in self.steps.items()
        )
        self.test = replace(test, threads=tuple(threads))
        if len(self.test.instructions) > MAX_EVENTS:
            raise NoAnswer(f"the loops unroll to more than {MAX_EVENTS} instructions")

    def names(self) -> Iterator[str]:
        """`T1.2`, and `T1.2'` in the next lap."""
        copies: Counter[str] = Counter()
        for thread, steps in self.steps.items():
            for name in (f"T{thread.number}.{it.position + 1}" for it in steps):
                yield name + "'" * copies[name]
                copies[name] += 1

    def facts(self) -> Iterator[str]:
        test, first = self.test, 0
        yield from instances(test)
        for thread, steps in self.steps.items():
            yield from _flow(thread, steps, first)
            first += len(steps)
        addresses = sorted({test.address(it.reference) for it in test.instructions})
        for event, thread, instr in test.events():
            yield f"instruction({event},{thread.number})"
            yield from _behaviour(event, instr)
            if instr.reference:
                yield f"location({event},{location(test, instr.reference)})"
                yield f"address({event},{addresses.index(test.address(instr.reference))})"


def _flow(thread: Thread, steps: list[Step], first: int) -> Iterator[str]:
    """The thread's events are numbered from `first`."""

    def named(target: Target) -> str:
        return str(first + target) if isinstance(target, int) else f"{target}({thread.number})"

    yield f"start({named(0 if steps else 'end')})"
    for event, step in enumerate(steps, first):
        if step.following is not None:
            yield f"following({event},{named(step.following)})"
        if step.target is not None:
            yield f"target({event},{named(step.target)})"
        if step.target == "cut":
            loop = unrolling.loop(thread, step.position)
            laps = (at for at, it in enumerate(steps, first) if it.position in loop)
            yield from (f"in_loop({it},{event})" for it in laps)
            if unrolling.carries_registers(thread, step.position):
                yield f"carries_registers({event})"
    for branch, own in unrolling.controlled(steps).items():
        yield from (f"controls({first + branch},{first + it})" for it in sorted(own))


def _behaviour(event: int, instr: Instruction) -> Iterator[str]:
    is_barrier = instr.kind == "cbar"
    flags = {
        "load": instr.reads,
        "store": instr.writes,
        "reduction": instr.kind == "rmw" and not instr.register,
        "compare_and_swap": instr.operation == "cas",
        "fence": instr.kind == "membar",
        "fence_sc": instr.sequential,
        "acquire": instr.acquire and not is_barrier,
        "release": instr.release and not is_barrier,
        "waits": instr.acquire and is_barrier,
        "arrives": instr.release and is_barrier,
    }
    yield from (f"{name}({event})" for name, applies in flags.items() if applies)
    if instr.kind == "proxy_fence":
        yield f"proxy_fence({event},{instr.proxy})"
    elif is_barrier:
        yield f"barrier({event},{instr.scope:d},{instr.barrier or 0})"
        yield from [] if instr.quorum is None else [f"quorum({event},{instr.quorum})"]
    elif instr.reference or instr.kind == "membar":
        yield f"proxy({event},{instr.proxy})"
        yield from [] if instr.scope is None else [f"scope({event},{instr.scope:d})"]
