"""Divides a kernel into its loops and what lies between, and says which of those still agree."""

import itertools
from operator import itemgetter

from msgspec import Struct

from warpproof.exec.batch import Batch
from warpproof.findings import Divergence, Location, Phase
from warpproof.ir.instructions import Collective, Compute, Instr, Jump
from warpproof.ir.program import Program, source_name
from warpproof.simulator.selection import block_of

Visits = list[tuple[Program, list[int]]]
"""For each launch, how many threads went through each block."""
_Part = tuple[str, list[Instr]]


class Culprit(Struct):
    reason: str
    location: Location | None
    batch: Batch | None = None
    lane: int = 0
    launch: int | None = None
    visits: Visits = []


def _accumulates(instr: Instr) -> bool:
    if isinstance(instr, Collective):
        return instr.name in ("mma", "wgmma")
    return isinstance(instr, Compute) and instr.op.name == "fma"


def _parts(program: Program, visits: list[int]) -> list[_Part]:
    """Loops are contiguous, so a jump back spans one."""
    heads = list[int | None]([None] * len(program.blocks))
    for end, block in enumerate(program.blocks):
        for head in (it for it in block.successors if it <= end and visits[end]):
            outermost = head if (known := heads[head]) is None else known
            heads[head : end + 1] = [outermost] * (end + 1 - head)
    executed = [
        (head, instr, count)
        for head, block, count in zip(heads, program.blocks, visits)
        for instr in (*block.body, block.last)
        if count and not isinstance(instr, Jump)
    ]
    runs = [(head, list(run)) for head, run in itertools.groupby(executed, itemgetter(0))]
    weights = {head: sum(it[2] for it in run) for head, run in runs if head is not None}
    if not weights:
        return _unrolled([it for _, it, _ in executed])
    main, parts = max(weights, key=weights.__getitem__), list[_Part]()
    for number, (head, run) in enumerate(runs):
        between = {0: "prologue", len(runs) - 1: "epilogue"}.get(number, "between loops")
        name = between if head is None else "main loop" if head == main else "loop"
        parts.append((name, [it for _, it, _ in run]))
    return parts


def _unrolled(code: list[Instr]) -> list[_Part]:
    at = [number for number, it in enumerate(code) if _accumulates(it)]
    if len(at) < 2:
        return [("body", code)]
    pieces = code[: at[0]], code[at[0] : at[-1] + 1], code[at[-1] + 1 :]
    return [it for it in zip(("prologue", "main loop", "epilogue"), pieces) if it[1]]


def divergence(culprit: Culprit, share: float) -> Divergence:
    """What follows the culprit works on wrong values, so it is not judged."""
    phases: list[Phase] = []
    agrees: bool | None = None if culprit.launch is None else True
    for launch, (program, visits) in enumerate(culprit.visits):
        for name, code in _parts(program, visits):
            is_here = launch == culprit.launch and culprit.location in [it.location for it in code]
            state = False if agrees and is_here else agrees
            phases.append(Phase(name, source_name(program.name), code[0].location, state))
            agrees = None if state is False else agrees
    block = thread = None
    if culprit.batch is not None:
        block, thread = block_of(culprit.batch, culprit.lane), culprit.lane % culprit.batch.stride
    return Divergence(
        culprit.reason, culprit.location, culprit.launch, block, thread, share, tuple(phases)
    )
