"""Gives each node under some values its bound, for all inputs in range."""

import math
from collections.abc import Callable
from typing import NamedTuple

from warpproof.graph.refs import NODE, source_of
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir import floats
from warpproof.ir.operations import COMMUTATIVE, Operation, is_approximate
from warpproof.ir.types import Type
from warpproof.numerics import accuracy, integers, intervals
from warpproof.numerics.intervals import INF, Bound, anything
from warpproof.numerics.samples import limits_of
from warpproof.numerics.steps import Steps
from warpproof.prove.literals import Idealised, largest_move

_RATES = {"exp": 1.0, "log": 1.0, "ex2": math.log(2), "lg2": math.log(2)}
_DEEPEST_SUPPOSITION = 12
_WIDEST_DIVISOR = 2.0**126
"""Outside this and its inverse, `div.approx` promises nothing, or gives zero."""


class Threshold(NamedTuple):
    """A comparison of a value with a constant."""

    value: Bound
    edge: Bound
    holds_below: bool


class Analysis:
    """Values that are computed alike have one bound, which is how a relation finds them again."""

    rounds = True

    def __init__(
        self, terms: Terms, check: Callable[[], None], readings: Idealised | None = None
    ) -> None:
        """With `readings`, a literal's exact value may be the real that it is read as."""
        self.terms, self.check, self.readings = terms, check, readings or {}
        self.steps, self.work = Steps(self.rounds), 0
        self.bounds: dict[int, Bound] = {}
        self._constants: dict[tuple[int, Type], Bound] = {}
        self._known: dict[tuple[object, ...], tuple[Bound, list[Bound]]] = {}
        """The operands are kept, so that their `id` stays their own."""
        self._recipes: dict[int, tuple[Operation, list[Bound]]] = {}
        """By a bound's `id`, how it was first made."""
        self._is_supposing = False

    def of(self, ref: int, type: Type) -> Bound:
        """For a ref that has been read as the type."""
        order, uses = walk(self.terms.parts, [ref], self.bounds)
        for count, (own, op, refs) in enumerate(order):
            self.bounds[own] = self._node(
                own, op, refs, list(map(self._operand, refs, op.operands))
            )
            self.work += len(refs)
            if not count & 0xFF:
                self.check()
        self.work += len(uses)
        return self._operand(ref, type)

    def _node(self, ref: int, op: Operation, refs: tuple[int, ...], operands: list[Bound]) -> Bound:
        return self._applied(op, operands)

    def _operand(self, ref: int, type: Type) -> Bound:
        if ref >= 0:
            if (key := (ref, type.storage)) not in self._constants:
                self._constants[key] = self._constant(*key)
            return self._constants[key]
        if ref < NODE and ref not in self.bounds:
            self.bounds[ref] = self._input(source_of(ref))
        return self.bounds[ref]

    def _constant(self, bits: int, type: Type) -> Bound:
        value = floats.decode_one(bits, type) if type.is_float else bits
        if reading := self.readings.get((bits, type)):
            move = 1.001 * largest_move({(bits, type): reading}) + 2.0**-52
            return intervals.perturbed(Bound(value, value), move, 0.0)
        return Bound(value, value) if value == value else anything()

    def _input(self, number: int) -> Bound:
        source = self.terms.graph.sources[number]
        if source.type.is_float:
            return Bound(*limits_of(source))
        low, high = source.limits or (0, source.type.mask)
        return Bound(low, high) if low >= 0 else Bound(0, source.type.mask)

    def _applied(self, op: Operation, operands: list[Bound]) -> Bound:
        ids = list(map(id, operands))
        if op.name in COMMUTATIVE:
            ids[:2] = sorted(ids[:2])
        if (key := (op, *ids)) not in self._known:
            self._known[key] = result, _ = self._computed(op, operands), operands
            self._recipes.setdefault(id(result), (op, operands))
        return self._known[key][0]

    def _computed(self, op: Operation, operands: list[Bound]) -> Bound:
        name, type, source, steps = op.name, op.type, op.operands[0], self.steps
        if name == "select":
            return self._chosen(*operands)
        if name == "gather":
            is_as_stored = self.terms.graph.sources[op.detail].type.storage is type.storage
            result = self._input(op.detail) if is_as_stored else anything()
            result.absolute += INF if operands[0].error else 0
            return result
        if "ftz" in op.flags and source.is_float:
            # A result that is rounded has room for so little, unless it is nearly as small.
            matters = not type.is_float or name in ("round", "copysign")
            operands = [
                steps.flushed(operand, source)
                if matters or operand.least_size or operand.size < 2.0**-60
                else operand
                for operand in operands
            ]
        if not type.is_float:
            return integers.result_of(op, *operands)
        if name == "bitcast":
            return anything()
        if not source.is_float:
            return steps.rounded(integers.as_number(operands[0], source), op)
        if name == "dot":
            return steps.dot(op, operands)
        if exact := self._never_rounded(op, operands[0], operands[-1]):
            return exact
        result = self._unrounded(op, *operands)
        if name != "convert" and not is_approximate(op) and result in operands:
            return result
        return steps.rounded(result, op, name == "mul" and any(map(_is_power_of_two, operands)))

    def _never_rounded(self, op: Operation, a: Bound, b: Bound) -> Bound | None:
        steps, type, source = self.steps, op.type, op.operands[0]
        match op.name:
            case "convert" if type.precision >= source.precision:
                return a if floats.largest(type) >= floats.largest(source) else None
            case "neg":
                return steps.negated(a)
            case "abs":
                return steps.magnitude(a)
            case "max":
                return steps.maximum(a, b, "NaN" in op.flags)
            case "min":
                return steps.minimum(a, b, "NaN" in op.flags)
            case "saturate":
                return intervals.saturated(a)
            case "copysign":
                return intervals.with_sign(a, b)
            case "round":
                return intervals.whole(a)
            case "sin" | "cos" if (error := accuracy.of_wave(op, a.size)) < INF:
                return steps.perturbed(intervals.wave(a), 0.0, error, keeps_sign=False)
        return None

    def _unrounded(self, op: Operation, a: Bound, *others: Bound) -> Bound:
        steps, b = self.steps, others[0] if others else a
        match name := op.name:
            case "convert":
                return a
            case "add" | "sub":
                return steps.sum(a, steps.negated(b) if name == "sub" else b)
            case "mul":
                return steps.product(a, b)
            case "fma":
                return steps.sum(steps.product(a, b), others[1])
            case "div" if "approx" not in op.flags or b.least_size > 1 / _WIDEST_DIVISOR:
                may_vanish = "approx" in op.flags and b.size > _WIDEST_DIVISOR
                inverse = steps.reciprocal(b)
                inverse = (
                    steps.perturbed(inverse, 0.0, 2 / _WIDEST_DIVISOR) if may_vanish else inverse
                )
                return steps.product(a, inverse)
            case "rcp" | "rsqrt":
                return steps.reciprocal(steps.root(a) if name == "rsqrt" else a)
            case "sqrt":
                return steps.root(a)
            case "exp" | "ex2":
                return steps.exponential(a, _RATES[name])
            case "log" | "lg2":
                return intervals.logarithm(a, _RATES[name])
            case "tanh" | "erf":
                return intervals.saturating(getattr(math, name), a)
            case "pow" if a.low > 0:
                return intervals.exponential(intervals.product(intervals.logarithm(a, 1.0), b), 1.0)
        return anything()

    def _chosen(self, condition: Bound, yes: Bound, no: Bound) -> Bound:
        if condition.low == condition.high or yes is no:
            return yes if condition.low else no
        if (test := self.threshold(condition)) is None:
            result = intervals.hull(yes, no)
            result.absolute += INF if condition.error else 0
            return result
        value, margin = test.value, 2 * (test.value.error + test.edge.error)
        low, high = test.edge.low - margin, test.edge.high + margin
        below, above = (yes, no) if test.holds_below else (no, yes)
        arms = self._supposing(below, value, -INF, high), self._supposing(above, value, low, INF)
        result = intervals.hull(*arms)
        if condition.error:  # it may go the other way, but only near the edge
            near = intervals.hull(*(self._supposing(arm, value, low, high) for arm in (yes, no)))
            result.absolute += near.high - near.low if near.is_finite else INF
        return result

    def threshold(self, condition: Bound) -> Threshold | None:
        if self._is_supposing or id(condition) not in self._recipes:
            return None
        op, operands = self._recipes[id(condition)]
        if op.name in ("lt", "le") and op.operands[0].is_float:
            for value, edge in (operands, operands[::-1]):
                if edge.high - edge.low <= 1e-6 * edge.size and value.is_finite and edge.is_finite:
                    return Threshold(value, edge, value is operands[0])
        return None

    def _supposing(self, root: Bound, value: Bound, low: float, high: float) -> Bound:
        """The root's bound if the value were in this interval."""
        narrowed = Bound(max(value.low, low), min(value.high, high), value.relative, value.absolute)
        found = {id(value): narrowed}

        def again(bound: Bound, depth: int) -> Bound:
            if id(bound) not in found and id(bound) in self._recipes and depth:
                op, operands = self._recipes[id(bound)]
                own = operands if op.name == "dot" else [again(it, depth - 1) for it in operands]
                found[id(bound)] = bound if own == operands else self._applied(op, own)
            return found.get(id(bound), bound)

        self._is_supposing = True
        result = again(root, _DEEPEST_SUPPOSITION) if narrowed.low <= narrowed.high else root
        self._is_supposing = False
        return result


def _is_power_of_two(a: Bound) -> bool:
    return a.low == a.high and math.frexp(a.size)[0] == 0.5
