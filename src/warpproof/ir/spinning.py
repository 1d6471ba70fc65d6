"""Tells a wait in a loop that only spins from a poll whose outcome the kernel could observe."""

from collections import defaultdict

from warpproof.ir.instructions import Arbitrary, Branch, Compute, Instr, Move, Pure
from warpproof.ir.operations import is_arithmetic_on_floats, meaning
from warpproof.ir.program import Program

_MOST_BLOCKS = 200


def only_spins(program: Program, wait: int, live: list[int]) -> bool:
    """Whether failing the wait that ends this block leads back to it with nothing changed."""
    instruction = program.blocks[wait].last
    retry = _follow(program, wait, 0)
    if retry is None:
        return False
    definitions: dict[int, list[Instr]] = defaultdict(list)
    for block in program.blocks:
        for instr in (*block.body, block.last):
            for result in instr.results:
                definitions[result].append(instr)
    # A register with one definition, from registers that do not vary, gets the same value again.
    written = {result for it in retry for result in it.results}
    varying = {
        r for r in written if len(definitions[r]) > 1 or isinstance(definitions[r][0], Arbitrary)
    }
    while fresh := {r for it in retry for r in it.results if varying & set(it.operands)} - varying:
        varying |= fresh
    needed = set(instruction.operands)
    (number,), known, rewritten = (
        program.blocks[wait].successors,
        _after(program, instruction, 1),
        set[int](),
    )
    for _ in range(_MOST_BLOCKS):
        block = program.blocks[number]
        if not all(isinstance(it, Pure) for it in (*block.body, block.last)):
            break
        trial = dict(known)
        targets = _run(block.body, block.last, block.successors, trial)
        if len(targets) != 1:
            break
        for instr in block.body:
            needed |= set(instr.operands) - rewritten
            rewritten.update(instr.results)
        (number,), known = targets, trial
    return not any(r in needed or (live[number] >> r & 1 and r not in rewritten) for r in varying)


def _after(program: Program, wait: Instr, outcome: int) -> dict[int, int]:
    return program.constants | {wait.results[0]: outcome}


def _run(
    body: list[Instr], last: Instr, successors: tuple[int, ...], known: dict[int, int]
) -> tuple[int, ...]:
    """Follows constants through a block, and says where it may go."""
    for instr in body:
        values = [known.get(operand) for operand in instr.operands]
        known.pop(instr.results[0], None)
        if isinstance(instr, Move) and values[0] is not None:
            known[instr.results[0]] = values[0]
        elif (
            isinstance(instr, Compute)
            and None not in values
            and not is_arithmetic_on_floats(instr.op)
        ):
            known[instr.results[0]] = meaning(instr.op)(*values)
    if isinstance(last, Branch) and last.operands[0] in known:
        return (successors[1 - known[last.operands[0]]],)
    return successors


def _follow(program: Program, wait: int, outcome: int) -> list[Instr] | None:
    """What runs between a failure and the next try, or None if something else can happen."""
    start = program.blocks[wait]
    pending = [(start.successors[0], _after(program, start.last, outcome))]
    passed: list[Instr] = []
    for _ in range(_MOST_BLOCKS):
        if not pending:
            return passed
        number, known = pending.pop()
        block = program.blocks[number]
        if not all(isinstance(it, Pure) for it in block.body) or (
            number != wait and not isinstance(block.last, Pure)
        ):
            return None
        passed += block.body
        targets = _run(block.body, block.last, block.successors, known)
        pending += [(target, dict(known)) for target in targets if number != wait]
    return None
