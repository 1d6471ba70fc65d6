"""What a register holds at some place in a program, and the removal of dead code."""

from functools import cached_property

from msgspec import Struct

from warpproof.ir import flow
from warpproof.ir.dominance import immediate_dominators
from warpproof.ir.instructions import Branch, Compute, Instr, Jump, Move, operation_of
from warpproof.ir.operations import binary
from warpproof.ir.program import Block, Program
from warpproof.ir.types import PRED

_MOST_BLOCKS_IN_CHOICE = 12


class Place(Struct, frozen=True):
    """Just before an instruction of a block's body, or at its end."""

    block: int
    index: int


class Expression(Struct, frozen=True):
    """The value that a register has had since a place. With no place, it has always had it."""

    register: int
    since: Place | None


Shape = tuple[str, str, tuple["Expression | Choice | None", ...]]
"""An operation's name, its rounding mode, and its operands."""


class Choice(Struct, frozen=True):
    """One value or another, as a branch went. None stands for an arm too tangled to follow."""

    condition: Expression
    yes: "Expression | Choice | None"
    no: "Expression | Choice | None"


class Dataflow:
    def __init__(self, program: Program) -> None:
        self.program, self.blocks = program, program.blocks
        self.before = flow.predecessors(program.blocks)
        self._entering: dict[tuple[int, int], Expression] = {}
        self._definitions: dict[int, list[Place]] = {}
        for number, block in enumerate(self.blocks):
            for index, instr in enumerate((*block.body, block.last)):
                for register in instr.results:
                    self._definitions.setdefault(register, []).append(Place(number, index))

    @cached_property
    def dominators(self) -> dict[int, int]:
        """For each block, the nearest that every path to it passes."""
        return immediate_dominators({at: it.successors for at, it in enumerate(self.blocks)})

    def joins(self) -> list[Expression]:
        """The registers that several definitions may reach where paths meet."""
        live = flow.live_registers(self.blocks)
        several = [register for register, places in self._definitions.items() if len(places) > 1]
        meetings = [number for number, sources in enumerate(self.before) if len(sources) > 1]
        return [
            Expression(register, Place(number, 0))
            for number in meetings
            for register in several
            if live[number] >> register & 1
            and self._entering_block(register, number).since == Place(number, 0)
        ]

    def at(self, register: int, place: Place) -> Expression:
        """Looks through moves."""
        while True:
            definitions = self._definitions.get(register, ())
            here = [
                it.index for it in definitions if it.block == place.block and it.index < place.index
            ]
            if here:
                found = Expression(register, Place(place.block, here[-1] + 1))
            else:
                found = (
                    self._entering_block(register, place.block)
                    if definitions
                    else Expression(register, None)
                )
            instr = self._instruction(found)
            if instr is None or not isinstance(instr, Move) or found.since is None:
                return found
            register, place = instr.operands[0], Place(found.since.block, found.since.index - 1)

    def _entering_block(self, register: int, number: int) -> Expression:
        """The one definition that reaches the block, or else the last meeting of several."""
        if (register, number) not in self._entering:
            defined = {place.block: place.index for place in self._definitions[register]}
            block, found = number, None
            while found is None:
                above = self.dominators[block]
                is_by_last = defined.get(above) == len(self.blocks[above].body)  # a shuffle, say
                if block == 0 or is_by_last or defined.keys() & self._between(above, block):
                    found = Expression(register, Place(block, 0))
                elif above in defined:
                    found = Expression(register, Place(above, defined[above] + 1))
                block = above
            self._entering[register, number] = found
        return self._entering[register, number]

    def _between(self, above: int, block: int) -> set[int]:
        """The blocks that may run after one block and before another."""
        seen: set[int] = set()
        pending = [block]
        while pending:
            fresh = set(self.before[pending.pop()]) - seen - {above}
            seen |= fresh
            pending += fresh
        return seen

    def _instruction(self, expression: Expression) -> Instr | None:
        if expression.since is None or not 0 < expression.since.index <= len(
            self.blocks[expression.since.block].body
        ):
            return None
        return self.blocks[expression.since.block].body[expression.since.index - 1]

    def constant(self, term: "Expression | Choice | None") -> int | None:
        return self.program.constants.get(term.register) if isinstance(term, Expression) else None

    def shape(self, term: "Expression | Choice") -> Shape | None:
        """A `select` on a negation comes with its arms swapped instead."""
        if isinstance(term, Choice):
            negated = self._instruction(term.condition)
            if operation_of(negated) is binary("xor", PRED) and (
                inner := self.shape(term.condition)
            ):
                plain, mask = inner[2]
                if self.constant(mask) == 1 and isinstance(plain, Expression):
                    return self.shape(Choice(plain, term.no, term.yes))
            return "select", "rn", (term.condition, term.yes, term.no)
        if term.since is None:
            return None
        if term.since.index == 0:
            choice = self._choice(
                term.register, self.dominators[term.since.block], term.since.block, 0
            )
            return self.shape(choice) if isinstance(choice, Choice) else None
        instruction = self._instruction(term)
        if instruction is None or not isinstance(instruction, Compute):
            return None
        operands = [
            self.at(register, Place(term.since.block, term.since.index - 1))
            for register in instruction.operands
        ]
        operation = instruction.op
        if operation.name == "select":
            return self.shape(Choice(*operands))
        name = (
            operation.name
            if operation.operands[0].is_float
            else f"{operation.name}.{operation.operands[0]}"
        )
        if name == "convert" and (operation.operands[0].name, operation.type.name) == (
            "f64",
            "f32",
        ):
            return "narrow", operation.rounding, tuple(operands)
        is_narrow_or_wide = any(
            type.is_float and type.name != "f32" for type in (operation.type, *operation.operands)
        )
        if is_narrow_or_wide or (
            operation.name == "convert"
            and not operation.type.is_float
            and operation.type.name != "s32"
        ):
            return None
        return name, operation.rounding, tuple(operands)

    def _choice(
        self, register: int, number: int, join: int, depth: int
    ) -> "Expression | Choice | None":
        """The register's value at the join, by the branches from this block on."""
        block, end = self.blocks[number], Place(number, len(self.blocks[number].body))
        if (
            not isinstance(block.last, Jump | Branch)
            or depth > _MOST_BLOCKS_IN_CHOICE
            or max(self.before[join], default=join) >= join
        ):
            return None
        arms = [
            self.at(register, end)
            if target == join
            else self._choice(register, target, join, depth + 1)
            if number < target < join
            else None
            for target in block.successors
        ]
        yes, no = arms[0], arms[-1]
        return yes if yes == no else Choice(self.at(block.last.operands[0], end), yes, no)


def without_dead_code(blocks: list[Block]) -> list[Block]:
    """Drops computations that nothing uses, and branches whose arms are then the same."""
    is_changing = True
    while is_changing:
        live, is_changing = flow.live_registers(blocks), False
        for block in blocks:
            if isinstance(block.last, Branch) and len(set(block.successors)) == 1:
                block.last, block.successors = (
                    Jump((), (), block.last.location),
                    block.successors[:1],
                )
                is_changing = True
            needed, kept = sum(1 << register for register in set(block.last.operands)), []
            for target in block.successors:
                needed |= live[target]
            for instr in reversed(block.body):
                results = sum(1 << register for register in set(instr.results))
                if not isinstance(instr, Compute | Move) or needed & results:
                    kept.append(instr)
                    needed = needed & ~results | sum(
                        1 << register for register in set(instr.operands)
                    )
            is_changing |= len(kept) < len(block.body)
            block.body = kept[::-1]
        blocks = flow.tidied(blocks)
    return blocks
