"""What a module variable holds, which compilers do not say: they declare an array as bytes."""

from collections import defaultdict

from warpproof.ir import layout
from warpproof.ir.instructions import Compute, Instr, Load, Move, Store
from warpproof.ir.operations import is_arithmetic_on_floats
from warpproof.ir.program import Program, Variable
from warpproof.ir.types import Type

_MOVING = frozenset(["select", "bitcast"])


def element_type(program: Program, variable: Variable) -> Type | None:
    """The type that the kernel loads or uses its elements as, if that is one type."""
    if variable.type.is_float or variable.is_integer:
        return variable.type
    instructions = list(program.instructions())
    pointees = _pointees(program, instructions)
    tables, held, declared = {variable.name}, set[int](), set[Type | None]()
    for _ in range(3):  # its values may go through other variables, such as a shared copy
        for instruction in instructions:
            operands = instruction.operands
            if isinstance(instruction, Load) and pointees[operands[0]] & tables:
                held.update(instruction.results)
                if variable.name in pointees[operands[0]]:
                    declared.add(instruction.access.declared)
            elif isinstance(instruction, Store) and not held.isdisjoint(operands[1:]):
                tables |= pointees[operands[0]]
            elif _moves(instruction) and not held.isdisjoint(operands):
                held.update(instruction.results)
    used = {
        type
        for instr in instructions
        if isinstance(instr, Compute) and is_arithmetic_on_floats(instr.op)
        for register, type in zip(instr.operands, instr.op.operands)
        if register in held and type.is_float
    }
    # Halves are loaded as integers, and a compiler may copy floats as integers too.
    types = used or declared - {None}
    return types.pop() if len(types) == 1 else None


def _moves(instruction: Instr) -> bool:
    return isinstance(instruction, Move) or (
        isinstance(instruction, Compute) and instruction.op.name in _MOVING
    )


def _pointees(program: Program, instructions: list[Instr]) -> dict[int, set[str]]:
    """For each register, the variables from whose addresses it may be computed."""
    pointees: dict[int, set[str]] = defaultdict(set)
    for variable in program.variables:
        starts = variable.address, variable.address + layout.WINDOWS[variable.space]
        for register, bits in program.constants.items():
            if any(0 <= bits - start <= (variable.size or 0) for start in starts):
                pointees[register].add(variable.name)
    has_changed = True
    while has_changed:
        has_changed = False
        for instruction in (it for it in instructions if isinstance(it, Compute | Move)):
            names = set[str]().union(*(pointees[it] for it in instruction.operands))
            has_changed |= not names <= pointees[instruction.results[0]]
            pointees[instruction.results[0]] |= names
    return pointees
