"""The normal form of each operation, from those of its operands.

A finite real, or an integer modulo 2^n, is a polynomial; a truth is one modulo 2. What may be
infinite is an `Extended`, on which only a few laws are used.
"""

import math
from collections.abc import Callable
from functools import reduce

from gmpy2 import mpq
from msgspec import Struct

from warpproof.graph.refs import source_of
from warpproof.graph.store import Source
from warpproof.ir import floats
from warpproof.ir.operations import COMMUTATIVE, Operation, binary, meaning
from warpproof.ir.types import PRED, Type
from warpproof.prove import clamps
from warpproof.prove.algebra import LONG, NEVER, Algebra
from warpproof.prove.atoms import NONNEGATIVE, POSITIVE
from warpproof.prove.polynomial import (
    UNIT,
    Frozen,
    Polynomial,
    Rational,
    accumulate,
    as_constant,
    as_multiple,
    constant,
    difference,
    freeze,
    scaled,
    variable,
)
from warpproof.prove.wholes import as_whole


class Extended(Struct, frozen=True):
    """Infinity with a sign, or with sign 0, an opaque atom that may be anything."""

    sign: int
    atom: int = 0


class Gathering(Struct):
    """The operands so far of a chain of one operation that has no order, such as `max`."""

    name: str
    type: Type
    members: set[Frozen]


Form = Polynomial | Extended | Gathering
Settled = Polynomial | Extended

_ROUNDERS: dict[str, Callable[[mpq], int]] = {
    "rn": round,
    "rz": math.trunc,
    "rm": math.floor,
    "rp": math.ceil,
}


def wrapped(poly: Polynomial, type: Type) -> Polynomial:
    return {term: bits for term, coefficient in poly.items() if (bits := coefficient & type.mask)}


def _least(source: Source, sign: Rational) -> mpq:
    """Of an input, or of its negation."""
    largest = floats.largest(source.type)
    low, high = source.limits or (-largest, largest)
    return mpq(max(low, -largest) if sign > 0 else -min(high, largest))


def gathers(op: Operation) -> bool:
    return op.name in ("min", "max") or (
        op.name in ("and", "or", "xor") and op is not binary("xor", PRED)
    )


class Forms:
    def __init__(self, algebra: Algebra, sources: list[Source]) -> None:
        self.algebra, self.sources = algebra, sources
        self.comparisons: dict[Frozen, tuple[Polynomial, Polynomial]] = {}
        """For a truth, two values of which it says that the first is less."""

    def key(self, form: Settled, type: Type) -> Frozen | Extended:
        """What stands for a value as the argument of an opaque atom."""
        if isinstance(form, Extended):
            return form
        return self.algebra.argument(form) if type.is_float else freeze(wrapped(form, type))

    def opaque(self, op: Operation, operands: list[Settled], sign: int = 0) -> int:
        keys = [self.key(form, type) for form, type in zip(operands, op.operands)]
        if op.name in COMMUTATIVE:
            keys[:2] = sorted(keys[:2], key=hash)
        # Over the reals, the formats of floats and their roundings make no difference.
        is_about_bits = op.name in ("bitcast", "gather")
        signature = op.type, *op.operands
        types = tuple(None if it.is_float and not is_about_bits else it for it in signature)
        rounding = (
            op.rounding
            if op.name == "round" or (op.name == "convert" and not op.type.is_float)
            else ""
        )
        return self.algebra.atom(op.name + " of", (types, rounding, op.detail, *keys), sign)

    def apply(self, op: Operation, operands: list[Settled]) -> Settled:
        """Any operation but `select`, and those that gather finite values."""
        finite = [form for form in operands if not isinstance(form, Extended)]
        if len(finite) < len(operands):
            return self._extended(op, operands)
        if op.operands[0].is_float and op.name != "bitcast":
            return self._real(op, *finite)
        if op.type.is_float or op.operands[0].is_float or op.name == "gather":
            return self._across(op, finite[0])
        return self._integer(op, *finite)

    def _across(self, op: Operation, operand: Polynomial) -> Polynomial:
        """Between integers and reals."""
        algebra = self.algebra
        if op.name == "convert":
            type, value = self._narrowest(op.operands[0], operand)
            if type is PRED:
                return self.indicator(value, op.type)
            if (bits := as_constant(value)) is not None:
                return constant(type.signed_value(bits))
            if (whole := as_whole(algebra, value, type)) is None:
                return variable(self._as_real(type, freeze(value)))
            return {
                frozenset((self._as_real(*algebra.table[atom].key), n) for atom, n in term): factor
                for term, factor in whole.poly.items()
            }
        atom = self.opaque(op, [operand])
        if op.name == "bitcast" and op.type.is_float:
            algebra.needs.add(("finite", atom))
        return variable(atom)

    def _as_real(self, type: Type, value: Frozen) -> int:
        return self.algebra.atom("real", (type, value), 0 if type.is_signed else NONNEGATIVE)

    def _narrowest(self, type: Type, value: Polynomial) -> tuple[Type, Polynomial]:
        """The same number, from before it was extended."""
        value = wrapped(value, type)
        single = as_multiple(value)
        kind = self.algebra.kind(single[0]) if single and single[1] == 1 else ""
        if single and kind == "indicator" and type.bits > 1:
            return PRED, dict(self.algebra.table[single[0]].key[1])
        if single and kind == "extended":
            inner, key = self.algebra.table[single[0]].key
            if type.bits > inner.bits and (type.is_signed or not inner.is_signed):
                return inner, dict(key)
        return type, value

    def _integer(self, op: Operation, *operands: Polynomial) -> Polynomial:
        name, algebra, first = op.name, self.algebra, operands[0]
        if name in ("add", "sub") or op is binary("xor", PRED):
            return accumulate(dict(first), operands[1], -1 if name == "sub" else 1)
        if name in ("mul", "dot"):
            total, length = dict(operands[-1]) if name == "dot" else {}, len(operands) // 2
            for a, b in zip(operands[:length], operands[length:]):
                accumulate(total, wrapped(algebra.product(a, b), op.type))
            return total
        known = [as_constant(wrapped(*typed)) for typed in zip(operands, op.operands)]
        if name in ("div", "rem") and not known[1]:
            is_nonzero = "divisor", op.type.bits, freeze(wrapped(operands[1], op.type))
            algebra.needs.add(is_nonzero if known[1] is None else NEVER)
        if None not in known:
            return constant(meaning(op)(*(int(bits or 0) for bits in known)))
        if name == "shl" and known[1] is not None:
            return wrapped(scaled(first, 1 << min(known[1], op.type.bits)), op.type)
        if name == "extract" and op.detail == 0:
            return wrapped(first, op.type)
        if name == "convert":
            type, value = self._narrowest(op.operands[0], first)
            if type is PRED:
                return self.indicator(value, op.type)
            if whole := as_whole(algebra, value, type):
                return whole.poly
            return variable(algebra.atom("extended", (type, freeze(value))))
        if name == "eq" and known[1] in (0, 1):  # a truth that was stored as a number
            type, truth = self._narrowest(op.operands[0], first)
            if type is PRED and op.operands[0] is not PRED:
                return accumulate(constant(1 - known[1]), truth)
        if name == "le":
            is_greater = self._integer(binary("lt", op.operands[0]), *operands[::-1])
            return accumulate(constant(1), is_greater)
        if name in ("eq", "lt") and not wrapped(difference(*operands), op.operands[0]):
            return constant(int(name == "eq"))
        return variable(self.opaque(op, list(operands)))

    def _real(self, op: Operation, a: Polynomial, *others: Polynomial) -> Settled:
        algebra, name, b = self.algebra, op.name, others[0] if others else {}
        by_name: dict[str, Callable[[], Polynomial]] = {
            "add": lambda: accumulate(dict(a), b),
            "sub": lambda: difference(a, b),
            "neg": lambda: scaled(a, -1),
            "mul": lambda: algebra.multiply(a, b),
            "div": lambda: algebra.multiply(a, algebra.reciprocal(b)),
            "rcp": lambda: algebra.reciprocal(a),
            "sqrt": lambda: algebra.root(a),
            "rsqrt": lambda: algebra.reciprocal(algebra.root(a)),
            "exp": lambda: algebra.exp(a),
            "ex2": lambda: algebra.exp(algebra.multiply(a, variable(algebra.log2e, -1))),
            "log": lambda: algebra.log(a),
            "lg2": lambda: algebra.multiply(algebra.log(a), variable(algebra.log2e)),
            "tanh": lambda: algebra.tanh(a),
            "abs": lambda: algebra.absolute(a),
            "lt": lambda: self._less(a, b),
            "le": lambda: accumulate(constant(1), self._less(b, a)),
            "eq": lambda: algebra.vanishes(difference(a, b)),
            "unordered": dict,
            "saturate": lambda: self.extreme(
                "min", op.type, self.extreme("max", op.type, a, {}), constant(1)
            ),
        }
        if name in by_name:
            return by_name[name]()
        if name in ("sin", "cos", "erf"):
            return algebra.symmetric(name, a, is_odd=name != "cos")
        if name == "convert" and op.type.is_float:
            return dict(a)
        number = as_constant(b if name == "pow" else a)
        if name == "copysign" and number == 0:  # over the reals, zero has no sign to copy
            return variable(algebra.atom("anything", object()))
        if name == "copysign" and number:
            return scaled(algebra.absolute(b), 1 if number > 0 else -1)
        if name == "round" and number is not None:
            return constant(int(_ROUNDERS[op.rounding](mpq(number))))
        if name == "pow" and number is not None and number * 2 % 1 == 0 and abs(number) <= 8:
            base, exponent = (a, number) if number % 1 == 0 else (algebra.root(a), 2 * number)
            return algebra.power(base, int(exponent))
        if name == "pow" and algebra.sign(a) == POSITIVE:
            return algebra.exp(algebra.multiply(b, algebra.log(a)))
        atom = self.opaque(op, [a, *others])
        if name == "pow":
            algebra.needs.add(("defined", atom))
        return variable(atom)

    def gather(self, gathering: Gathering, form: Polynomial) -> None:
        """Adds an operand. A minimum of reals is kept as the maximum of their negations."""
        algebra, (name, type) = self.algebra, (gathering.name, gathering.type)
        if type.is_float:
            gathering.members.update(algebra.members(form if name == "max" else scaled(form, -1)))
            return
        single, members = as_multiple(form := wrapped(form, type)), {freeze(form)}
        if single and single[1] == 1 and algebra.kind(single[0]) == f"{name} {type}":
            members = algebra.table[single[0]].key
        if name == "xor":
            gathering.members ^= members
        else:
            gathering.members |= members

    def settled(self, form: Form) -> Settled:
        return self._gathered(form) if isinstance(form, Gathering) else form

    def _gathered(self, gathering: Gathering) -> Polynomial:
        type, name, members = gathering.type, gathering.name, gathering.members
        if type.is_float:
            # No input is beyond its range, so the start of `m = -FLT_MAX` can go.
            singles = filter(None, (as_multiple(dict(it)) for it in members if len(it) == 1))
            inputs = {(source_of(atom), scale) for atom, scale in singles if atom < 0}
            sources = ((self.sources[at], scale) for at, scale in inputs if abs(scale) == 1)
            floor = max((_least(it, scale) for it, scale in sources if it.is_bounded), default=None)
            result = scaled(self.algebra.greatest(members, floor), 1 if name == "max" else -1)
            return clamps.canonical(self.algebra, result) if len(members) == 2 else result
        short = (member for member in members if len(member) <= 1)
        numbers = {it: value for it in short if (value := as_constant(dict(it))) is not None}
        least, most = (type.sign, type.sign - 1) if type.is_signed else (0, type.mask)
        neutral = most if name in ("min", "and") else least
        number = reduce(meaning(binary(name, type)), map(int, numbers.values()), neutral)
        members = members - numbers.keys()
        if not members or (number == (least if neutral == most else most) and name != "xor"):
            return constant(number)
        if type is PRED and name != "xor" and any(it ^ {(UNIT, 1)} in members for it in members):
            return constant(int(name == "or"))  # a truth and its negation
        if name in ("min", "max") and len(members) == 1:  # a saturation that cannot happen
            whole, limit = as_whole(self.algebra, dict(*members), type), type.signed_value(number)
            limit = limit if type.is_signed else number
            if whole and (whole.most <= limit if name == "min" else limit <= whole.least):
                return dict(*members)
        is_complement = name == "xor" and number == most
        members |= set() if number == neutral or is_complement else {freeze(constant(number))}
        if len(members) == 1:
            result = dict(next(iter(members)))
        else:
            result = variable(self.algebra.atom(f"{name} {type}", frozenset(members)))
        return difference(constant(-1), result) if is_complement else result

    def extreme(self, name: str, type: Type, *operands: Polynomial) -> Polynomial:
        gathering = Gathering(name, type, set())
        for operand in operands:
            self.gather(gathering, operand)
        return self._gathered(gathering)

    def indicator(self, truth: Polynomial, type: Type) -> Polynomial:
        """1 or 0, as a real or as an integer."""
        truth = wrapped(truth, PRED)
        is_negation = truth.pop(UNIT, 0)
        key = type.is_float, freeze(truth)
        form = variable(self.algebra.atom("indicator", key, NONNEGATIVE)) if truth else {}
        return difference(constant(1), form) if is_negation else form

    def _less(self, low: Polynomial, high: Polynomial) -> Polynomial:
        truth = self.algebra.is_negative(difference(low, high))
        if as_constant(truth) is None and max(len(low), len(high)) <= LONG:
            self.comparisons[freeze(truth)] = dict(low), dict(high)
        return truth

    def _sign_of(self, form: Settled) -> int:
        """1 or -1 if that is certain and the value is not zero."""
        if isinstance(form, Extended):
            return form.sign
        sign = self.algebra.sign
        return (sign(form) == POSITIVE) - (sign(scaled(form, -1)) == POSITIVE)

    def _extended(self, op: Operation, operands: list[Settled]) -> Settled:
        infinities = [form.sign if isinstance(form, Extended) else None for form in operands]
        signs = [sign or 0 for sign in infinities]
        if 0 not in infinities and (result := self._infinite(op, operands, signs)) is not None:
            return result
        if op.name == "convert" and op.type.is_float:
            return operands[0]
        atom = self.opaque(op, operands)
        self.algebra.needs.add(("defined", atom))
        return Extended(0, atom) if op.type.is_float else variable(atom)

    def _infinite(self, op: Operation, operands: list[Settled], signs: list[int]) -> Settled | None:
        """`signs` has 0 for each finite operand."""
        name, a, b = op.name, signs[0], signs[-1] * (-1 if op.name == "sub" else 1)
        if name in ("add", "sub"):
            if a * b < 0:
                self.algebra.needs.add(NEVER)
            return Extended(a or b)
        if name in ("min", "max"):
            return operands[0] if (a > b) == (name == "max") else operands[1]
        if name in ("lt", "le", "eq", "unordered"):
            truths = {"lt": a < b, "le": a <= b, "eq": a == b, "unordered": False}
            return constant(int(truths[name]))
        if (name in ("exp", "ex2") and a < 0) or name == "rcp" or (name == "div" and not a):
            return {}
        if name == "mul" or (name == "div" and not b):
            if {} in operands:
                self.algebra.needs.add(NEVER)
            sign = self._sign_of(operands[0]) * self._sign_of(operands[1])
            return Extended(sign) if sign else None
        if name in ("neg", "abs") or (name in ("exp", "ex2", "log", "lg2", "sqrt") and a > 0):
            return Extended(-a if name == "neg" else 1)
        return constant(a) if name in ("tanh", "erf") else None
