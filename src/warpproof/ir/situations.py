"""Marks each instruction whose bits the text leaves open with the situation that settles them.

Only a comparison of bits runs a marked program. Two marked operations match only if the assembler
must treat them alike.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from warpproof.findings import Stop
from warpproof.ir.chains import Use
from warpproof.ir.contraction import Contraction, Fate, is_product
from warpproof.ir.foresight import Foresight
from warpproof.ir.instructions import Compute, Instr
from warpproof.ir.operations import is_approximate, operation
from warpproof.ir.program import Assembly, Block, Program

Knowledge = Literal["literal", "open"]
_MOST = 4096
"""Each makes operations, whose codes have 16 bits."""
_DIVISION_SCALES = frozenset([0x4F7FFFFE, 0x5F7FFFFC])
"""Just under 2 ** 32 and 2 ** 64. AMD's division of integers scales a reciprocal by one of them, or
for short integers truncates a quotient."""


class Situation(Struct, frozen=True):
    """With no field set, it says only that the result of constants cannot be worked out."""

    products: tuple[Fate | None, ...] = ()
    """For each operand, the fate of a product in it."""
    constants: tuple[Knowledge | None, ...] = ()
    """For each operand of an approximate instruction, whether ptxas knows its value."""
    options: str = ""
    site: str = ""
    """Where anything is open: the very kernel, and the instruction's place in it."""


class Situations:
    def __init__(self) -> None:
        self.numbered = [Situation()]
        """By `Operation.situation`."""
        self._numbers: dict[Situation, int] = {}
        self._programs: dict[int, tuple[Program, Program]] = {}

    def marked(self, program: Program) -> Program:
        if id(program) not in self._programs:
            found = _in_ptx(program, program.assembly) if program.assembly else _on_amd(program)
            blocks = [
                Block([self._mark(it, found.get(it)) for it in own.body], own.last, own.successors)
                for own in program.blocks
            ]
            self._programs[id(program)] = program, replace(program, blocks=blocks)
        return self._programs[id(program)][1]

    def _mark(self, instruction: Instr, situation: Situation | None) -> Instr:
        if situation is None or not isinstance(instruction, Compute):
            return instruction
        if situation not in self._numbers:
            if len(self.numbered) > _MOST:
                raise Stop("unknown", f"ptxas decides the bits of over {_MOST:,} instructions")
            self._numbers[situation] = len(self.numbered)
            self.numbered.append(situation)
        plain, number = instruction.op, self._numbers[situation]
        own = operation(plain.name, plain.type, *plain.operands, flags=plain.flags, detail=number)
        return replace(instruction, op=own)


def _computations(program: Program) -> list[Compute]:
    return [it for block in program.blocks for it in block.body if isinstance(it, Compute)]


def _on_amd(program: Program) -> dict[Instr, Situation]:
    """Its assembly is final. A division of integers corrects the reciprocal that it starts from."""
    steps = _computations(program)
    truncates = any((it.op.name, it.op.rounding) == ("round", "rz") for it in steps)
    divides = truncates or not _DIVISION_SCALES.isdisjoint(program.constants.values())
    chosen = (it for it in steps if not (divides and it.op.name == "rcp"))
    return {it: Situation() for it in chosen if is_approximate(it.op)}


def _knowledge(sight: Foresight, use: Use) -> Knowledge | None:
    if sight.is_at_run_time(use):
        return None
    return "open" if sight.literal(use) is None else "literal"


def _in_ptx(program: Program, assembly: Assembly) -> dict[Instr, Situation]:
    steps = _computations(program)
    approximations = {it for it in steps if is_approximate(it.op)}
    fuses = assembly.fuses and any(map(is_product, steps))
    if not (approximations or fuses):
        return {}
    sight = Foresight(program)
    contraction = Contraction(sight, assembly) if fuses else None
    fates, unrounded = (contraction.fates, contraction.unrounded) if contraction else ({}, set())
    chosen, found = approximations | unrounded | {user for user, _ in fates}, {}
    for number, instruction in enumerate(sight.chains.places):
        if instruction not in chosen:
            continue
        uses = [(instruction, position) for position in range(len(instruction.operands))]
        products = tuple(map(fates.get, uses))
        constants = tuple(_knowledge(sight, it) for it in uses if instruction in approximations)
        products, constants = products * any(products), constants * any(constants[-1:])
        site = f"{assembly.digest} {number}" * ("open" in products + constants)
        found[instruction] = Situation(products, constants, assembly.options, site)
    return found
