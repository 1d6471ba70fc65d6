"""Puts one equality to Z3: bit-vectors for integers, and extended reals for floats."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import z3

from warpproof.graph import ranges
from warpproof.graph.refs import INDEX_BITS, INDEX_MASK, INPUT, NODE, source_of
from warpproof.graph.store import Source
from warpproof.graph.traversal import Step
from warpproof.ir import floats
from warpproof.ir.operations import (
    Operation,
    binary,
    is_arithmetic_on_floats,
    may_ignore_an_operand,
    only_changes_format,
    tests_for_definedness,
)
from warpproof.ir.types import Type
from warpproof.prove.literals import Idealised, multiplicands
from warpproof.prove.worker import SOLVER, Model

Expression = Any
TRUE, FALSE = z3.BoolVal(True), z3.BoolVal(False)
_MOST_PAIRS = 12
"""Applications of one monotonic function that are related pair by pair."""


class Term(NamedTuple):
    value: Expression
    defined: Expression = TRUE
    above: Expression = FALSE
    """Whether it is +inf; `value` then means nothing."""
    below: Expression = FALSE

    @property
    def is_finite(self) -> bool:
        return self.above is FALSE and self.below is FALSE

    @property
    def infinite(self) -> Expression:
        return _any(self.above, self.below)


def _all(*truths: Expression) -> Expression:
    rest = [truth for truth in truths if truth is not TRUE]
    if any(it is FALSE for it in rest):
        return FALSE
    return z3.And(rest) if len(rest) > 1 else (*rest, TRUE)[0]


def _any(*truths: Expression) -> Expression:
    rest = [truth for truth in truths if truth is not FALSE]
    return z3.Or(rest) if len(rest) > 1 else (*rest, FALSE)[0]


def _choose(condition: Expression, yes: Term, no: Term) -> Term:
    return Term(*(a if a is b else z3.If(condition, a, b) for a, b in zip(yes, no)))


def _bit(truth: Expression) -> Expression:
    return z3.If(truth, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1))


def _resized(value: Expression, bits: int, is_signed: bool = False) -> Expression:
    if bits <= value.size():
        return z3.Extract(bits - 1, 0, value)
    return (z3.SignExt if is_signed else z3.ZeroExt)(bits - value.size(), value)


def on_integers(
    op: Operation, a: Expression, b: Expression = None, *more: Expression
) -> Expression:
    bits, is_signed = op.type.bits, op.operands[0].is_signed
    less, width = operator.lt if is_signed else z3.ULT, op.operands[0].bits

    def bit(position: int) -> Expression:
        return z3.Extract(position, position, a)

    def amount() -> Expression:
        return _resized(z3.If(z3.ULT(b, bits), b, z3.BitVecVal(bits, 32)), bits)

    def dot() -> Expression:
        operands, half = (a, b, *more), 1 + len(more) // 2
        return sum(map(operator.mul, operands[:half], operands[half:]), more[-1])

    table: dict[str, Callable[[], Expression]] = {
        "add": lambda: a + b,
        "sub": lambda: a - b,
        "mul": lambda: a * b,
        "mulhi": lambda: z3.Extract(
            2 * bits - 1, bits, _resized(a, 2 * bits, is_signed) * _resized(b, 2 * bits, is_signed)
        ),
        "div": lambda: a / b if is_signed else z3.UDiv(a, b),
        "rem": lambda: z3.SRem(a, b) if is_signed else z3.URem(a, b),
        "min": lambda: z3.If(less(a, b), a, b),
        "max": lambda: z3.If(less(a, b), b, a),
        "and": lambda: a & b,
        "or": lambda: a | b,
        "xor": lambda: a ^ b,
        "shl": lambda: a << amount(),
        "shr": lambda: a >> amount() if is_signed else z3.LShR(a, amount()),
        "popc": lambda: sum(_resized(bit(n), bits) for n in range(width)),
        "clz": lambda: reduce(
            lambda rest, n: z3.If(bit(n) == 1, width - 1 - n, rest),
            range(width),
            z3.BitVecVal(width, bits),
        ),
        "brev": lambda: z3.Concat([bit(n) for n in range(width)]),
        "eq": lambda: _bit(a == b),
        "lt": lambda: _bit(less(a, b)),
        "le": lambda: _bit(z3.Not(less(b, a))),
        "convert": lambda: _resized(a, bits, is_signed),
        "pack": lambda: z3.Concat(b, a),
        "extract": lambda: z3.Extract(op.detail + bits - 1, op.detail, a),
        "dot": dot,
    }
    return table[op.name]()


def _less(a: Term, b: Term) -> Expression:
    if a.is_finite and b.is_finite:
        return a.value < b.value
    return z3.And(z3.Not(a.above), z3.Not(b.below), z3.Or(a.below, b.above, a.value < b.value))


def _equal(a: Term, b: Term) -> Expression:
    if a.is_finite and b.is_finite:
        return a.value == b.value
    return z3.And(a.above == b.above, a.below == b.below, z3.Or(a.infinite, a.value == b.value))


def _negated(a: Term) -> Term:
    return Term(-a.value, TRUE, a.below, a.above)


def _integral(value: Expression, mode: str) -> Expression:
    down, up = z3.ToInt(value), -z3.ToInt(-value)
    nearest = z3.If(2 * (value - down) == 1, down + down % 2, z3.ToInt(value + z3.Q(1, 2)))
    return {"rm": down, "rp": up, "rz": z3.If(value < 0, up, down), "rn": nearest}[mode]


def _tolerating(
    op: Operation, refs: tuple[int, ...], operands: list[Term], result: Term, defined: Expression
) -> tuple[Term, Expression]:
    """An operation's result and definedness, where an operand may be undefined.

    A fresh truth is safe: nothing can be assumed of it, and nothing proved.
    """
    if tests_for_definedness(op, refs):
        return Term(z3.If(defined, result.value, _bit(z3.FreshBool()))), TRUE
    if op.type.bits == 1 and op.name in ("and", "or"):
        deciding = (z3.And(term.defined, term.value == int(op.name == "or")) for term in operands)
        return result, z3.Or(defined, *deciding)
    return result, z3.Or(defined, z3.FreshBool()) if may_ignore_an_operand(op) else defined


def _rational(value: Any) -> Expression:
    return z3.Q(*map(int, value.as_integer_ratio()))


class Query:
    """Functions that Z3 lacks are uninterpreted, with a few true facts about them."""

    def __init__(self, sources: list[Source], readings: Idealised) -> None:
        self.sources, self.readings = sources, readings
        self.terms: dict[int, Term] = {}
        self.inputs: dict[int, Expression] = {}
        self.facts: list[Expression] = []
        self._applications: dict[str, list[tuple[Expression, Expression]]] = {}
        self._gathers: list[tuple[int, Expression, Expression]] = []
        self._log2e = z3.Real("log2e")

    def term(self, ref: int, type: Type, multiplies: bool = False) -> Term:
        if ref < NODE and ref not in self.terms:
            self.inputs[ref] = self._fresh_input(f"input{-ref}", self.sources[source_of(ref)])
            self.terms[ref] = Term(self.inputs[ref])
        if ref < 0:
            return self.terms[ref]
        if not type.is_float:
            return Term(z3.BitVecVal(ref, type.bits))
        if (reading := self.readings.get((ref, type.storage))) and (
            multiplies or reading.is_epsilon
        ):
            value = _rational(reading.scale)
            if reading.under_root != 1:
                value *= self._function("sqrt", _rational(reading.under_root))
            return Term(value * self._log2e_to(reading.log2e) if reading.log2e else value)
        value = floats.decode_one(ref, type)
        if math.isfinite(value):
            return Term(_rational(value))
        truths = value == value, value > 0, value < 0
        return Term(z3.RealVal(0), *(TRUE if holds else FALSE for holds in truths))

    def _log2e_to(self, power: int) -> Expression:
        low, high = z3.Q(1442695, 10**6), z3.Q(1442696, 10**6)
        self.facts.append(z3.And(self._log2e > low, self._log2e < high))
        return self._log2e if power > 0 else 1 / self._log2e

    def _fresh_input(self, name: str, source: Source) -> Expression:
        type, (low, high) = source.type, source.limits or ranges.extent(source.type)
        if type.is_float:
            value = z3.Real(name)
            self.facts.append(z3.And(_rational(low) <= value, value <= _rational(high)))
            return value
        value = z3.BitVec(name, type.bits)
        self.facts += [z3.ULE(value - low, high - low)] if source.limits else []
        return value

    def add(self, order: list[Step]) -> None:
        for ref, op, refs in order:
            count = multiplicands(op)
            typed = enumerate(zip(refs, op.operands))
            operands = [self.term(operand, type, n < count) for n, (operand, type) in typed]
            defined = _all(*(operand.defined for operand in operands))
            if op.name == "select":
                condition, *arms = operands
                result, defined = _choose(condition.value == 1, *arms), condition.defined
            else:
                result = self._apply(op, *(operand._replace(defined=TRUE) for operand in operands))
            if defined is not TRUE and op.name != "select":
                result, defined = _tolerating(op, refs, operands, result, defined)
            self.terms[ref] = result._replace(defined=_all(defined, result.defined))

    def _apply(self, op: Operation, *operands: Term) -> Term:
        values = [operand.value for operand in operands]
        if op.name == "gather":
            return self._gather(op, values[0])
        if not is_arithmetic_on_floats(op):
            return Term(
                on_integers(op, *values), values[1] != 0 if op.name in ("div", "rem") else TRUE
            )
        if (result := self._extended(op, *operands)) is not None:
            return result
        result, infinite = self._finite(op, *values), _any(*(it.infinite for it in operands))
        if infinite is FALSE:
            return result
        return _choose(infinite, self._anything(op, result), result)

    def _anything(self, op: Operation, like: Term) -> Term:
        infinities = (z3.FreshBool(), z3.FreshBool()) if op.type.is_float else ()
        return Term(z3.FreshConst(like.value.sort()), z3.FreshBool(), *infinities)

    def _gather(self, op: Operation, offset: Expression) -> Term:
        source = self.sources[op.detail]
        width = source.type.bits // 8
        value = self._fresh_input(f"gathered{len(self._gathers)}", source)
        self.facts += [
            z3.Implies(offset == at, value == other)
            for number, at, other in self._gathers
            if number == op.detail
        ]
        self._gathers.append((op.detail, offset, value))
        return Term(value, z3.And(z3.ULT(offset, source.length * width), offset & width - 1 == 0))

    def _extended(self, op: Operation, a: Term, *others: Term) -> Term | None:
        """The operations whose meaning on infinities is modelled."""
        name, b = op.name, others[0] if others else a
        if name in ("add", "sub"):
            b = _negated(b) if name == "sub" else b
            clash = _any(_all(a.above, b.below), _all(a.below, b.above))
            defined = TRUE if clash is FALSE else z3.Not(clash)
            return Term(a.value + b.value, defined, _any(a.above, b.above), _any(a.below, b.below))
        if name == "mul" and not (a.is_finite and b.is_finite):
            zero = Term(z3.RealVal(0))
            infinite, is_negative = _any(a.infinite, b.infinite), _less(a, zero) != _less(b, zero)
            defined = z3.Not(z3.And(infinite, z3.Or(_equal(a, zero), _equal(b, zero))))
            above, below = z3.And(infinite, z3.Not(is_negative)), z3.And(infinite, is_negative)
            return Term(a.value * b.value, defined, above, below)
        if name in ("fma", "dot"):
            operands, length = (a, *others), (len(others) + 1) // 2
            pairs = zip(operands[:length], operands[length:])
            products = [self._apply(binary("mul", op.type), *pair) for pair in pairs]
            total = operands[-1]
            for product in products:
                step = self._apply(binary("add", op.type), product, total)
                total = step._replace(defined=_all(step.defined, product.defined, total.defined))
            return total
        if name in ("min", "max", "abs"):
            b = _negated(a) if name == "abs" else b
            return _choose(_less(a, b), *((a, b) if name == "min" else (b, a)))
        if name == "unordered":
            return Term(_bit(FALSE))
        if name in ("lt", "le", "eq"):
            holds = _less if name == "lt" else _equal
            return Term(_bit(z3.Not(_less(b, a)) if name == "le" else holds(a, b)))
        if name in ("exp", "ex2"):
            exponent = a.value * self._log2e_to(-1) if name == "ex2" else a.value
            value = self._function("exp", exponent)
            return Term(value if a.below is FALSE else z3.If(a.below, 0, value), TRUE, a.above)
        return _negated(a) if name == "neg" else a if only_changes_format(op) else None

    def _finite(self, op: Operation, a: Expression, b: Expression = None) -> Term:
        name, type, source = op.name, op.type, op.operands[0]
        if name == "pow" and z3.is_rational_value(b) and b.as_fraction() in range(1, 9):
            return Term(z3.Product([a] * int(b.as_fraction())))
        if name == "copysign":  # the sign of a zero is open
            size, open = z3.If(b < 0, -b, b), self._opaque(op, a, b).value
            return Term(z3.If(z3.Or(a > 0, z3.And(a == 0, open > 0)), size, -size))
        if name in ("bitcast", "pow"):
            return self._opaque(op, a, b)
        if name == "convert" and not type.is_float:
            whole = _integral(a, op.rounding)
            low, high = (-type.sign, type.sign - 1) if type.is_signed else (0, type.mask)
            clamped = z3.If(whole < low, low, z3.If(whole > high, high, whole))
            return Term(z3.Int2BV(clamped, type.bits))
        table: dict[str, Callable[[], Term]] = {
            "mul": lambda: Term(a * b),
            "div": lambda: Term(a / b, b != 0),
            "rcp": lambda: Term(1 / a, a != 0),
            "saturate": lambda: Term(z3.If(a < 0, 0, z3.If(a > 1, 1, a))),
            "round": lambda: Term(z3.ToReal(_integral(a, op.rounding))),
            "convert": lambda: Term(
                a if source.is_float else z3.ToReal(z3.BV2Int(a, source.is_signed))
            ),
            "sqrt": lambda: Term(self._function("sqrt", a), a >= 0),
            "rsqrt": lambda: Term(1 / self._function("sqrt", a), a > 0),
            "log": lambda: Term(self._function("log", a), a > 0),
            "lg2": lambda: Term(self._function("log", a) * self._log2e_to(1), a > 0),
        }
        return table[name]() if name in table else Term(self._function(name, a))

    def _opaque(self, op: Operation, *arguments: Expression) -> Term:
        arguments = tuple(argument for argument in arguments if argument is not None)
        name = f"{op.name}.{op.type}.{op.operands[0]}" if op.name == "bitcast" else op.name

        def applied(suffix: str, sort: Expression) -> Expression:
            return z3.Function(name + suffix, *(it.sort() for it in arguments), sort)(*arguments)

        if not op.type.is_float:
            return Term(applied("", z3.BitVecSort(op.type.bits)))
        if op.name != "copysign":
            return Term(applied("", z3.RealSort()), applied(".defined", z3.BoolSort()))
        sign, size = arguments[0], z3.If(arguments[1] < 0, -arguments[1], arguments[1])
        return Term(z3.If(z3.Or(sign < 0, z3.And(sign == 0, z3.FreshBool())), -size, size))

    def _function(self, name: str, x: Expression) -> Expression:
        y = z3.Function(name + "_", z3.RealSort(), z3.RealSort())(x)
        keeps_sign = z3.And((x > 0) == (y > 0), (x < 0) == (y < 0), y > -1, y < 1)
        facts = {
            "sqrt": z3.Implies(x >= 0, z3.And(y >= 0, y * y == x)),
            "exp": z3.And(y > 0, y >= 1 + x, (x > 0) == (y > 1)),
            "log": z3.Implies(x > 0, z3.And(y <= x - 1, (x >= 1) == (y >= 0))),
            "tanh": keeps_sign,
            "erf": keeps_sign,
        }
        self.facts.append(facts.get(name, z3.And(y >= -1, y <= 1)))
        earlier = self._applications.setdefault(name, [])
        if name in ("exp", "log", "tanh", "erf") and len(earlier) < _MOST_PAIRS:
            for u, v in earlier:
                are_defined = z3.And(x > 0, u > 0) if name == "log" else TRUE
                keeps_order = z3.And((x < u) == (y < v), (u < x) == (v < y))
                self.facts.append(z3.Implies(are_defined, keeps_order))
            earlier.append((x, y))
        return y

    def refute(
        self, reference: int, candidate: int, type: Type, seconds: float
    ) -> dict[int, int | float] | bool:
        """False if the two are proved equal. Otherwise inputs worth trying, or just True."""
        left, right = self.term(reference, type), self.term(candidate, type)
        offsets = [z3.BitVec(f"offset{n}", 64) == it[1] for n, it in enumerate(self._gathers)]
        given = [*self.facts, *offsets, left.defined]
        model = solve([*given, z3.Not(z3.And(right.defined, _equal(left, right)))], seconds)
        if model is False:  # a reference that is never defined equals nothing
            return left.defined is not TRUE and solve(given, seconds) is False
        if not isinstance(model, dict):
            return True
        inputs = {ref: model.get(str(value), 0) for ref, value in self.inputs.items()}
        for number, (source, _, value) in enumerate(self._gathers):
            index = int(model.get(f"offset{number}", 0)) // (self.sources[source].type.bits // 8)
            inputs[INPUT + (source << INDEX_BITS) + (index & INDEX_MASK)] = model.get(str(value), 0)
        return inputs


def solve(assertions: list[Expression], seconds: float) -> Model | bool | None:
    # A `z3.Solver` would simplify them here, where no time limit holds.
    goal = z3.And(assertions)
    context = goal.ctx_ref()
    text = z3.Z3_benchmark_to_smtlib_string(context, "", "", "unknown", "", 0, None, goal.ast)
    answer = SOLVER.ask(text, seconds)
    return answer.model if answer.outcome == "sat" else False if answer.outcome == "unsat" else None
