"""What a kernel's registers hold, so that their bits can be shown as values."""

import re
from functools import cache

from warpproof.exec.simulation import Executed
from warpproof.findings import Number
from warpproof.graph.refs import Value
from warpproof.ir.instructions import (
    Atomic,
    Collective,
    Compute,
    Fragment,
    Instr,
    Load,
    Move,
    Product,
    Store,
    is_collective,
)
from warpproof.ir.program import Program
from warpproof.ir.types import PRED, SIGNED, TYPES, UNSIGNED, Type
from warpproof.simulator.arrays import number

UNDEFINED = "undefined"
_FLOAT = re.compile(r"\.(f16|f32|f64)\s")
Held = tuple[int, Value]
"""A register and its value."""


class Registers:
    """Compilers declare most registers as bits, so a type comes from how a register is used."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._floats: dict[int, Type] = {}
        copies: dict[int, list[int]] = {}
        for instr in (it for block in program.blocks for it in (*block.body, block.last)):
            for register, type in float_uses(instr) + _moved_floats(instr):
                if program.widths.get(register) == type.bits:
                    self._floats.setdefault(register, type.storage)
            for source in _copied(instr):
                if source in program.widths:
                    copies.setdefault(source, []).append(instr.results[0])
                    copies.setdefault(instr.results[0], []).append(source)
        pending = list(self._floats)
        for register in pending:
            for other in copies.get(register, ()):
                if other not in self._floats and program.widths[other] == program.widths[register]:
                    self._floats[other] = self._floats[register]
                    pending.append(other)
        self.names = program.names | program.specials
        self.numbers: dict[str, list[int]] = {}
        """A name stands for several if a function is inlined more than once, or scopes nest."""
        for register, name in self.names.items():
            self.numbers.setdefault(name, []).append(register)

    def learn(self, step: Executed) -> None:
        """A register that is only copied has the type of the array that it is loaded from."""
        for type in (it.storage.type for it in step.touches if it.kind == "read"):
            for register in step.parts[-1].instruction.results if type and type.is_float else ():
                if type and self.program.widths[register] == type.bits:
                    self._floats.setdefault(register, type)

    def type(self, register: int) -> Type:
        width = self.program.widths.get(register, 64)
        return self._floats.get(register) or (PRED if width == 1 else SIGNED[width])

    def is_float(self, register: int) -> bool:
        return register in self._floats

    def value(self, register: int, bits: int | None) -> Number:
        return UNDEFINED if bits is None else number(bits, self.type(register))

    def operands(self, step: Executed) -> list[Held]:
        """The named registers that a statement reads."""
        found: dict[int, Value] = {}
        made: set[int] = set()
        for part in step.parts:
            for register, value in zip(part.instruction.operands, part.operands):
                if register in self.names and register not in made:
                    found.setdefault(register, value)
            made.update(part.instruction.results)
        return list(found.items())

    def results(self, step: Executed) -> list[Held]:
        pairs = (it for part in step.parts for it in zip(part.instruction.results, part.results))
        return [it for it in dict(pairs).items() if it[0] in self.names]

    def memory_type(self, step: Executed, declared: Type | None, size: int) -> Type:
        """Of what a statement moves to or from an array whose type may be declared."""
        if declared is not None and declared.bits == 8 * size:
            return declared
        for register, _ in self.results(step) + self.operands(step):
            if self.is_float(register) and self.type(register).bits == 8 * size:
                return self.type(register)
        return UNSIGNED[8 * size]


class Catalogue:
    """Looks at each program once."""

    def __init__(self) -> None:
        self._known: dict[int, Registers] = {}

    def __call__(self, program: Program) -> Registers:
        if id(program) not in self._known:
            self._known[id(program)] = Registers(program)
        return self._known[id(program)]


def _moved_floats(instr: Instr) -> list[tuple[int, Type]]:
    """`ir` moves bits, but the PTX may say that they are floats."""
    named = isinstance(instr, Load | Store | Move) and _FLOAT.search(instr.location.text)
    return (
        [(register, TYPES[named[1]]) for register in instr.results or instr.operands[1:]]
        if named
        else []
    )


def _copied(instr: Instr) -> tuple[int, ...]:
    if isinstance(instr, Compute) and instr.op.name == "select":
        return instr.operands[1:]
    if is_collective(instr, "shfl"):
        return instr.operands[1:2]
    return instr.operands if isinstance(instr, Move) else ()


@cache
def _each(*fragments: Fragment) -> list[Type]:
    return [it.type for it in fragments for _ in range(it.registers)]


def float_uses(instr: Instr) -> list[tuple[int, Type]]:
    """The registers that it reads or writes as floats, the results last. Some hold several."""
    pairs: list[tuple[int, Type]] = []
    if isinstance(instr, Compute):
        pairs = list(zip((*instr.operands, *instr.results), (*instr.op.operands, instr.op.type)))
    elif isinstance(instr, Atomic):
        pairs = [
            (register, instr.update.type) for register in (*instr.operands[1:], *instr.results)
        ]
    elif isinstance(instr, Collective) and isinstance(product := instr.mode, Product):
        if instr.name == "mma":
            pairs = list(zip(instr.operands[1:], _each(product.a, product.b, product.c)))
        pairs += zip(instr.results, _each(product.d))
    return [pair for pair in pairs if pair[1].is_float]
