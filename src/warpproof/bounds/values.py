"""What a register holds, and what each operation of `ir` makes of it."""

import numpy as np
from msgspec import Struct

from warpproof.bounds.integers import Integers, limits_of, reduced, unwrapped
from warpproof.bounds.terms import ZERO, Atom, Formula, Polynomial, all_of, at_least, equal, lifted
from warpproof.ir.instructions import Compute, Instr
from warpproof.ir.operations import Operation, meaning
from warpproof.ir.types import PRED, SIGNED, U32, UNSIGNED, Type

_RING = frozenset(["add", "sub", "mul"])
_MOST_TERMS, _MOST_DEGREE = 256, 6


class Number(Struct, eq=False):
    """Its bits are `term` modulo 2^bits, so sums and products need no thought of wrapping."""

    term: Polynomial
    bits: int
    maker: Instr | None = None
    operands: tuple["Value", ...] = ()


Value = Number | Formula


def anything(bits: int) -> Value:
    if bits == 1:
        return at_least(Atom(0, 1).value, 1)
    return Number(Atom(*limits_of(SIGNED[bits])).value, bits)


class Values(Integers):
    def raw(self, value: Value, bits: int) -> Polynomial:
        """Right modulo 2^bits."""
        if isinstance(value, Formula):
            return self.choose(value, lifted(1), ZERO)
        if value.bits < bits:
            return self.wrapped(value.term, UNSIGNED[value.bits], value)
        return value.term if value.bits == bits else reduced(unwrapped(value.term, bits), bits)

    def exact(self, value: Value, type: Type) -> Polynomial:
        return self.wrapped(self.raw(value, type.bits), type, value)

    def truth(self, value: Value) -> Formula:
        return value if isinstance(value, Formula) else at_least(self.low_bits(value.term, 1), 1)

    def selected(self, condition: Formula, yes: Value, no: Value, bits: int) -> Value:
        if yes is no:
            return yes
        if bits == 1:
            return condition & self.truth(yes) | ~condition & self.truth(no)
        return Number(
            self.choose(condition, self.raw(yes, bits), self.raw(no, bits)), bits, None, (yes, no)
        )

    def computed(self, instr: Compute, operands: list[Value]) -> Value:
        operation, bits = instr.op, instr.op.type.bits
        if operation.name == "select":
            return self.selected(self.truth(operands[0]), operands[1], operands[2], bits)
        if operation.type is PRED:
            return self._condition(operation, operands)
        term = self._by_thread(operation, operands) or self._term(operation, operands)
        if (
            term is None
            or len(term.terms) > _MOST_TERMS
            or max(map(len, [(), *term.terms])) > _MOST_DEGREE
        ):
            return anything(bits)
        return Number(reduced(term, bits), bits, instr, tuple(operands))

    def _condition(self, op: Operation, operands: list[Value]) -> Value:
        name, type = op.name, op.operands[0]
        if name == "eq":
            difference = self.raw(operands[0], type.bits) - self.raw(operands[1], type.bits)
            low, high = difference.range
            if not -type.mask <= low <= high <= type.mask:
                difference = self.wrapped(difference, SIGNED[type.bits], operands[0])
            return equal(difference, 0)
        if name in ("lt", "le"):
            a, b = (self.exact(operand, type) for operand in operands)
            if type.is_signed and b.constant == -(name == "le"):
                return ~self._is_natural(operands[0], type)
            if type.is_signed and a.constant == -(name == "lt"):
                return self._is_natural(operands[1], type)
            return at_least(b - a, name == "lt")
        if name not in ("and", "or", "xor"):
            return anything(1)
        p, q = map(self.truth, operands)
        return p & q if name == "and" else p | q if name == "or" else p & ~q | ~p & q

    def _is_natural(self, value: Value, type: Type) -> Formula:
        """Compilers test two signs at once, as in `(row | column) >= 0`."""
        match value:
            case Number(bits=type.bits, maker=Compute(op=Operation(name="or"))):
                return all_of(self._is_natural(it, type) for it in value.operands)
        return at_least(self.exact(value, type), 0)

    def _by_thread(self, op: Operation, operands: list[Value]) -> Polynomial | None:
        """Tricks on the thread's number are simply worked out for each thread."""
        terms = [self.raw(operand, type.bits) for operand, type in zip(operands, op.operands)]
        is_linear = op.name in ("add", "sub") or (op.name in ("mul", "shl") and not terms[1].atoms)
        if is_linear or any(term.table is None for term in terms):
            return None
        tables = [
            np.atleast_1d(np.asarray(term.table & type.mask, object)).astype(np.uint64)
            for term, type in zip(terms, op.operands)
        ]
        if op.name in ("div", "rem") and not tables[1].all():
            return None
        result = meaning(op)(*np.broadcast_arrays(*tables)).astype(object)
        return self.of_table((result ^ op.type.sign) - op.type.sign)

    def _term(self, op: Operation, operands: list[Value]) -> Polynomial | None:
        name, type, first, last = op.name, op.operands[0], operands[0], operands[-1]
        if name in _RING:
            a, b = (self.raw(operand, type.bits) for operand in operands)
            return a + b if name == "add" else a - b if name == "sub" else a * b
        if name in ("and", "or", "xor"):
            a, b = (self.raw(operand, type.bits) for operand in operands)
            both = self.common_bits(a, b, type.storage)
            return both if name == "and" else a + b - both * (1 + (name == "xor"))
        if name in ("shl", "shr"):
            return self._shifted(name, first, self.exact(last, U32), type)
        if name == "extract":
            whole = self.raw(
                first, min(type.bits, op.detail + op.type.bits) if not op.detail else type.bits
            )
            return self.divide(whole, 1 << op.detail)[0]
        if name == "pack":
            return self.exact(first, type) + self.raw(last, type.bits) * (type.mask + 1)
        if name in ("popc", "clz"):
            return Atom(0, type.bits).value
        a, b = self.exact(first, type), self.exact(last, type)
        if name in ("div", "rem"):
            return self.divide_towards_zero(a, b)[name == "rem"]
        if name == "mulhi":
            return self.divide(a * b, type.mask + 1)[0]
        return (
            self.extreme(name, a, b) if name in ("min", "max") else a if name == "convert" else None
        )

    def _shifted(self, name: str, value: Value, amount: Polynomial, type: Type) -> Polynomial:
        if name == "shr" and amount.constant == type.bits - 1:  # a test of the sign
            is_natural = at_least(self.exact(value, SIGNED[type.bits]), 0)
            return self.choose(is_natural, ZERO, lifted(-1 if type.is_signed else 1))
        low, high = (int(min(end, type.bits)) for end in amount.range)
        term = self.raw(value, type.bits) if name == "shl" else self.exact(value, type)

        def by(count: int) -> Polynomial:
            return term * (1 << count) if name == "shl" else self.divide(term, 1 << count)[0]

        result = by(high)
        for count in reversed(range(low, high)):
            result = self.choose(at_least(amount, count + 1), result, by(count))
        return result
