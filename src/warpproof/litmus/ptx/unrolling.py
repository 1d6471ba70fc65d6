"""Unrolls a thread's loops, so that each branch goes forward and each step runs at most once."""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct

from warpproof.litmus.program import NoAnswer, Thread

LAPS = 2
"""Enough for a loop that only waits: a lap that fails, and the lap that leaves."""
MAX_STEPS = 60

Target = int | Literal["end", "cut"]
"""A step, the thread's end, or a lap too many."""


class Step(Struct, frozen=True):
    position: int
    """Of its instruction, in the thread."""
    following: Target | None
    target: Target | None
    """Where a branch goes if it is taken."""


class _Point(Struct, frozen=True):
    position: int
    laps: tuple[int, ...] = ()
    """The backward branches that were taken, of the loops that the thread is still in."""


def unroll(thread: Thread) -> list[Step]:
    """The steps come in an order that every path follows."""
    end = len(thread.instructions)

    def move(point: _Point, to: int | None) -> _Point | Literal["end", "cut"] | None:
        if to is None or to == end:
            return None if to is None else "end"
        laps = (*point.laps, point.position) if to <= point.position else point.laps
        if laps.count(point.position) == LAPS:
            return "cut"
        return _Point(to, tuple(sorted(it for it in laps if it >= to)))

    moves: dict[_Point, list[_Point | Literal["end", "cut"] | None]] = {}
    waiting = {_Point(0)} if end else set()
    while waiting:
        # Every move raises this key, as a later loop's lap counts for more than an earlier one's.
        point = min(waiting, key=lambda it: _progress(it, end))
        moves[point] = [move(point, to) for to in _exits(thread, point.position)]
        waiting = waiting - {point} | {it for it in moves[point] if isinstance(it, _Point)}
        if len(moves) > MAX_STEPS:
            raise NoAnswer(f"thread {thread.number} unrolls to more than {MAX_STEPS} instructions")
    order = list(moves)
    return [
        Step(point.position, *(order.index(it) if isinstance(it, _Point) else it for it in own))
        for point, own in moves.items()
    ]


def _progress(point: _Point, end: int) -> list[int]:
    """For each instruction from the last: whether it is behind the thread, or else its laps."""
    return [LAPS if at < point.position else point.laps.count(at) for at in reversed(range(end))]


def _exits(thread: Thread, position: int) -> tuple[int | None, int | None]:
    """Where an instruction falls through to, and where it branches to."""
    instr = thread.instructions[position]
    is_goto = instr.kind == "branch" and not instr.operands
    return None if is_goto else position + 1, dict(thread.labels).get(instr.label)


def _successors(thread: Thread, position: int) -> list[int]:
    is_end = position == len(thread.instructions)
    return [] if is_end else [it for it in _exits(thread, position) if it is not None]


def _reached(
    thread: Thread, starts: Iterable[int], stops: Callable[[int], bool] = lambda _: False
) -> set[int]:
    found = {*starts}
    while more := {to for it in found if not stops(it) for to in _successors(thread, it)} - found:
        found |= more
    return found


def loop(thread: Thread, branch: int) -> set[int]:
    """The instructions that are on a cycle with this branch."""
    later = _reached(thread, _successors(thread, branch))
    return {it for it in later if branch in _reached(thread, [it])}


def carries_registers(thread: Thread, branch: int) -> bool:
    """Whether a lap that ends at this branch can leave a value for later, or for a claim."""
    instructions, end = thread.instructions, len(thread.instructions)
    head = dict(thread.labels)[instructions[branch].label]

    def is_live(register: str) -> bool:
        writers = {at for at, it in enumerate(instructions) if it.register == register}
        before = _reached(thread, [head], writers.__contains__)
        return any(it == end or register in instructions[it].operands for it in before)

    return any(map(is_live, {instructions[it].register for it in loop(thread, branch)} - {""}))


def controlled(steps: list[Step]) -> dict[int, set[int]]:
    """For each conditional branch, the steps between it and the point where its arms join."""
    possible: dict[Target, set[Target]] = {"end": {"end"}, "cut": {"cut"}}
    certain = dict(possible)
    found = {}
    for at, step in reversed(list(enumerate(steps))):
        exits = [it for it in (step.following, step.target) if it is not None]
        later = set.union(*(possible[it] for it in exits))
        joined = set.intersection(*(certain[it] for it in exits))
        possible[at], certain[at] = {at, *later}, {at, *joined}
        if len(exits) == 2:
            join = min((it for it in joined if isinstance(it, int)), default=len(steps))
            found[at] = {it for it in later if isinstance(it, int) and it < join}
    return found
