"""What ptxas can know of a kernel before it runs: its constants, and its dead code."""

from enum import Flag, auto
from functools import reduce
from operator import or_
from typing import TypeGuard

from warpproof.ir.chains import Chains, Use
from warpproof.ir.instructions import (
    Arbitrary,
    Branch,
    Collective,
    Compute,
    Instr,
    Load,
    Move,
    Store,
    is_collective,
)
from warpproof.ir.operations import COMPARISONS, Operation, is_approximate, meaning
from warpproof.ir.program import Program
from warpproof.ir.types import PRED


class Unknown(Flag):
    """What ptxas cannot tell of a value."""

    VALUE = auto()
    RANGE = auto()
    """Nor can it bound it, as it can a thread's number."""
    LANES = auto()
    """Nor that a warp's lanes agree on it."""


_NOTHING = Unknown(0)
_SPECIALS = {
    **dict.fromkeys(["%tid.x", "%laneid"], Unknown.VALUE | Unknown.LANES),
    **dict.fromkeys(["%ctaid", "%nctaid"], Unknown.VALUE | Unknown.RANGE),
    "%ntid": _NOTHING,  # a directive may fix it
}
_LANE_BITS = 5


def is_shuffle(instruction: Instr) -> TypeGuard[Collective]:
    """Its operands begin with the mask and the value."""
    return is_collective(instruction, "shfl")


def _has_effect(instruction: Instr) -> bool:
    """Even a shuffle goes if nothing uses its result."""
    if isinstance(instruction, Collective):
        return not instruction.results
    return not isinstance(instruction, Compute | Move | Arbitrary | Load)


def _may_drop_lanes(operation: Operation, values: list[int | None]) -> bool:
    if operation.name == "shr":
        return values[1] is None or values[1] >= _LANE_BITS
    if operation.name == "and":
        return any(it is not None and not it % (1 << _LANE_BITS) for it in values)
    return operation.name in ("div", "mulhi") and not operation.type.is_float


def _of_result(operation: Operation, operands: list[Unknown], values: list[int | None]) -> Unknown:
    result = reduce(or_, operands)
    if operation.name == "select":
        return result if operands[0] else operands[1] & operands[2]
    if operation.name in COMPARISONS and Unknown.RANGE not in result:
        return _NOTHING
    if operation.type is PRED and operation.name in ("and", "or"):
        return operands[0] & operands[1]  # one operand may decide
    return result & ~Unknown.LANES if _may_drop_lanes(operation, values) else result


def _has_one_result(operation: Operation, last: int | None) -> bool:
    return not is_approximate(operation) and (operation.name not in ("div", "rem") or last != 0)


class Foresight:
    """An operand is a literal, is known only at run time, or lies between, as a loop's counter."""

    def __init__(self, program: Program) -> None:
        self.program, self.chains = program, Chains(program.blocks)
        self._has_locals = any(it.space == "local" for it in program.variables)
        self._literals: dict[Instr, int | None] = {}
        self._unknowns: dict[Instr, Unknown] = {}
        effects: list[Instr] = []
        reached = {0}
        for number, block in enumerate(program.blocks):
            if number not in reached:
                continue
            for instruction in (*block.body, block.last):
                self._learn(instruction)
            effects += filter(_has_effect, (*block.body, block.last))
            taken = self.literal((block.last, 0)) if isinstance(block.last, Branch) else None
            reached.update(block.successors if taken is None else [block.successors[not taken]])
        self.needed = self._needed_by(effects)
        lasting = [it for it in effects if not self.is_local(it)]
        self.surely_needed = self._needed_by(lasting) if self._has_locals else self.needed
        """Without what only goes to local memory, where nothing may read it."""

    def _learn(self, instruction: Instr) -> None:
        uses = [(instruction, position) for position in range(len(instruction.operands))]
        values, unknowns = list(map(self.literal, uses)), list(map(self.unknown, uses))
        if isinstance(instruction, Move):
            self._literals[instruction], self._unknowns[instruction] = values[0], unknowns[0]
        elif isinstance(instruction, Compute):
            operation = instruction.op
            if None not in values and _has_one_result(operation, values[-1]):
                self._literals[instruction] = int(meaning(operation)(*values))
            self._unknowns[instruction] = _of_result(operation, unknowns, values)
        elif not self.is_local(instruction):
            lanes = unknowns[0] & Unknown.LANES if isinstance(instruction, Load) else _NOTHING
            if is_shuffle(instruction) and instruction.mode != "idx":
                lanes = unknowns[1] & Unknown.LANES
            self._unknowns[instruction] = Unknown.VALUE | Unknown.RANGE | lanes

    def _needed_by(self, effects: list[Instr]) -> set[Instr]:
        needed, pending = set(effects), list(effects)
        while pending:
            user = pending.pop()
            for position in range(len(user.operands)):
                fresh = set(self.chains.definitions.get((user, position), ())) - needed
                needed |= fresh
                pending += fresh
        return needed

    def is_local(self, instruction: Instr) -> bool:
        """Whether it may access local memory, which ptxas keeps in registers where it can."""
        spaces = ("local", "generic") if self._has_locals else ()
        return isinstance(instruction, Load | Store) and instruction.access.space in spaces

    def literal(self, use: Use) -> int | None:
        definitions = self.chains.definitions.get(use, ())
        if len(definitions) == 1:
            return self._literals.get(definitions[0])
        return self.program.constants.get(use[0].operands[use[1]])

    def unknown(self, use: Use) -> Unknown:
        """What comes round a loop does not count, since ptxas may peel the first lap."""
        if special := self.program.specials.get(use[0].operands[use[1]]):
            return _SPECIALS.get(special) or _SPECIALS.get(special[:-2], Unknown.VALUE)
        earlier = (
            it for it in self.chains.definitions.get(use, ()) if self.chains.precedes(it, use[0])
        )
        return reduce(or_, (self._unknowns.get(it, _NOTHING) for it in earlier), _NOTHING)

    def is_at_run_time(self, use: Use) -> bool:
        return Unknown.VALUE in self.unknown(use)

    def uses(self, instruction: Instr) -> list[Use]:
        return [it for it in self.chains.uses.get(instruction, ()) if it[0] in self.needed]
