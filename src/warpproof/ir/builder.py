"""Emits instructions. Operators on a `Word` emit them too, so lowerings read like the ISA."""

from collections.abc import Callable
from typing import TypeVarTuple

from warpproof.findings import Location
from warpproof.ir import operations
from warpproof.ir.instructions import Arbitrary, Branch, Compute, Instruction, Jump, Move, Registers
from warpproof.ir.operations import Operation, binary, is_arithmetic_on_floats, meaning, operation
from warpproof.ir.types import PRED, U32, UNSIGNED, Type

Fields = TypeVarTuple("Fields")
Kind = Callable[[Registers, Registers, Location, *Fields], Instruction]
"""A class of instructions, with the fields that are its own."""


class Builder:
    def __init__(self, location: Location) -> None:
        self.location = location
        self.code: list[Instruction | int] = []
        self.constants: dict[int, int] = {}
        self.widths: dict[int, int] = {}
        self._constant_registers: dict[int, int] = {}
        self._numbers = 0
        self._temporary = -1

    def fresh(self) -> int:
        """A new register or label."""
        self._numbers += 1
        return self._numbers

    def variable(self, type: Type) -> "Word":
        register = self.fresh()
        self.widths[register] = type.bits
        return Word(self, register, type)

    def constant(self, bits: int, type: Type = U32) -> "Word":
        bits &= type.mask
        if bits not in self._constant_registers:
            register = self._constant_registers[bits] = self.fresh()
            self.constants[register] = bits
        return Word(self, self._constant_registers[bits], type)

    def emit(
        self, kind: "Kind[*Fields]", results: "list[Word]", operands: "list[Word]", *fields: *Fields
    ) -> None:
        written, read = tuple(it.register for it in results), tuple(it.register for it in operands)
        self.code.append(kind(written, read, self.location, *fields))

    def compute(self, op: Operation, *operands: "Word") -> "Word":
        known = [operand.value for operand in operands]
        if None not in known and not is_arithmetic_on_floats(op) and op.name not in ("div", "rem"):
            return self.constant(meaning(op)(*known), op.type)
        result = self.variable(op.type)
        self.emit(Compute, [result], list(operands), op)
        self._temporary = result.register
        return result

    def unknown(self, why: str, type: Type, first_bit: int | None = None) -> "Word":
        result = self.variable(type)
        self.emit(Arbitrary, [result], [], why, first_bit)
        return result

    def assign(self, target: "Word", value: "Word") -> None:
        """Uses up `value`: if it was just computed, it is computed straight into `target`."""
        last = self.code[-1] if self.code else None
        if isinstance(last, Instruction) and last.results == (value.register,) == (
            self._temporary,
        ):
            last.results = (target.register,)
        else:
            self.emit(Move, [target], [value])

    def jump(self, label: int) -> None:
        self.emit(Jump, [], [], (label,))

    def branch(self, condition: "Word", when_true: int, when_false: int) -> None:
        self.emit(Branch, [], [condition], (when_true, when_false))


class Word:
    """A register, read as some type."""

    __slots__ = ("builder", "register", "type")

    def __init__(self, builder: Builder, register: int, type: Type) -> None:
        self.builder, self.register, self.type = builder, register, type

    @property
    def value(self) -> int | None:
        return self.builder.constants.get(self.register)

    def like(self, other: "Word | int") -> "Word":
        return self.builder.constant(other, self.type) if isinstance(other, int) else other

    def view(self, type: Type) -> "Word":
        return Word(self.builder, self.register, type)

    def do(self, name: str, other: "Word | int") -> "Word":
        other = self.like(other)
        if (
            other.value == 0
            and name in ("add", "or", "xor", "shl", "shr")
            and not self.type.is_float
        ):
            return self
        type = self.type.storage if name in _SIGNLESS else self.type
        result = self.builder.compute(binary(name, type), self, other)
        return result if result.type is PRED else result.view(self.type)

    def apply(self, name: str, *others: "Word", flags: frozenset[str] = frozenset()) -> "Word":
        """An operation whose operands all have this word's type."""
        result = PRED if name in operations.COMPARISONS else self.type
        op = operation(name, result, *[self.type] * (1 + len(others)), flags=flags)
        return self.builder.compute(op, self, *others)

    def __add__(self, other: "Word | int") -> "Word":
        return self.do("add", other)

    def __sub__(self, other: "Word | int") -> "Word":
        return self.do("sub", other)

    def __mul__(self, other: "Word | int") -> "Word":
        return self.do("mul", other)

    def __and__(self, other: "Word | int") -> "Word":
        return self.do("and", other)

    def __or__(self, other: "Word | int") -> "Word":
        return self.do("or", other)

    def __xor__(self, other: "Word | int") -> "Word":
        return self.do("xor", other)

    def __invert__(self) -> "Word":
        return self.do("xor", -1)

    def __lshift__(self, amount: "Word | int") -> "Word":
        return self.do("shl", amount)

    def __rshift__(self, amount: "Word | int") -> "Word":
        return self.do("shr", amount)

    def __lt__(self, other: "Word | int") -> "Word":
        return self.do("lt", other)

    def equals(self, other: "Word | int") -> "Word":
        return self.do("eq", other)

    def choose(self, yes: "Word", no: "Word | int") -> "Word":
        no = yes.like(no)
        if self.value is not None:
            return yes if self.value else no
        return self.builder.compute(operations.select(yes.type.storage), self, yes, no).view(
            yes.type
        )

    def field(self, start: int, type: Type) -> "Word":
        if type.bits == self.type.bits:
            return self.view(type)
        op = operations.extract(self.type.bits, start, type.bits)
        return self.builder.compute(op, self).view(type)

    def fields(self, type: Type) -> "list[Word]":
        return [self.field(start, type) for start in range(0, self.type.bits, type.bits)]

    def resize(self, type: Type) -> "Word":
        """Truncates, or extends as this word's own sign says."""
        if type.bits <= self.type.bits:
            return self.field(0, type)
        if not self.type.is_signed:
            return self.view(type)
        return self.builder.compute(operation("convert", type.storage, self.type), self).view(type)


_SIGNLESS = frozenset(["add", "sub", "mul", "and", "or", "xor", "shl", "eq"])


def joined(parts: list[Word]) -> Word:
    """Equally wide words as one, the first lowest."""
    while len(parts) > 1:
        op = operations.pack(parts[0].type.bits)
        parts = [low.builder.compute(op, low, high) for low, high in zip(parts[::2], parts[1::2])]
    return parts[0].view(UNSIGNED[parts[0].type.bits])
