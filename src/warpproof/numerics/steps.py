"""Arithmetic on bounds, with their relations. The same step on the same bounds gives one bound."""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from typing import Any

from warpproof.ir import floats
from warpproof.ir.operations import Operation, is_approximate
from warpproof.ir.types import Type
from warpproof.numerics import accuracy, intervals
from warpproof.numerics.facts import Overflowing, Weights
from warpproof.numerics.intervals import INF, Bound
from warpproof.numerics.relations import Relations


class Steps:
    """Only `perturbed`, `rounded` and `dot` round, and without `rounds` not even they."""

    def __init__(self, rounds: bool) -> None:
        self.rounds, self.relations = rounds, Relations()
        self._known: dict[tuple[object, ...], tuple[Bound, tuple[object, ...]]] = {}
        """The operands are kept, so that their `id` stays their own."""

    def _step(self, rule: Callable[..., Bound], relate: Callable[..., None], *parts: Any) -> Bound:
        """Relations hold only among finite values."""
        key = rule, *(id(part) if type(part) is Bound else part for part in parts)
        if key not in self._known:
            self._known[key] = result, _ = rule(*parts), parts
            are_finite = all(part.is_finite for part in parts if type(part) is Bound)
            if are_finite and not result.may_be_nan:
                relate(result, *parts)
        return self._known[key][0]

    def negated(self, a: Bound) -> Bound:
        return self._step(intervals.negated, self.relations.of_negation, a)

    def magnitude(self, a: Bound) -> Bound:
        return self._step(intervals.magnitude, self.relations.of_magnitude, a)

    def root(self, a: Bound) -> Bound:
        return self._step(intervals.root, self.relations.of_root, a)

    def exponential(self, a: Bound, rate: float) -> Bound:
        return self._step(intervals.exponential, self.relations.of_exponential, a, rate)

    def sum(self, a: Bound, b: Bound) -> Bound:
        if a.is_zero or b.is_zero:
            return b if a.is_zero else a
        result = self._step(intervals.total, self.relations.of_sum, a, b)
        for one, other in ((a, b), (b, a)):
            if isinstance(one.fact, Overflowing) and other.low >= 0 and other.is_finite:
                result.fact = Overflowing(intervals.total(one.fact.rest, other), one.fact.huge)
        return result

    def product(self, a: Bound, b: Bound) -> Bound:
        for one, other in ((a, b), (b, a)):
            if one.is_zero and other.is_finite:
                return one
            if one.low == one.high and one.size == 1 and not one.may_be_nan:
                return other if one.low > 0 else self.negated(other)
        return self._step(intervals.product, self.relations.of_product, a, b)

    def reciprocal(self, a: Bound) -> Bound:
        if isinstance(a.fact, Overflowing) and a.low > 0:  # as in a sigmoid
            return self.perturbed(intervals.reciprocal(a.fact.rest), 0.0, 1 / a.fact.huge)
        return self._step(intervals.reciprocal, self.relations.of_reciprocal, a)

    def maximum(self, a: Bound, b: Bound, passes_nan: bool) -> Bound:
        for one, other in ((a, b), (b, a)):
            if (one is other or other.high <= one.low) and not (a.may_be_nan or b.may_be_nan):
                return one
        result = intervals.maximum(a, b, passes_nan)
        if a.is_finite and b.is_finite:
            self.relations.of_maximum(result, a, b)
        return result

    def minimum(self, a: Bound, b: Bound, passes_nan: bool) -> Bound:
        greatest = self.maximum(self.negated(a), self.negated(b), passes_nan)
        chosen = (operand for operand in (a, b) if greatest is self.negated(operand))
        return next(chosen, None) or intervals.negated(greatest)

    def perturbed(self, a: Bound, unit: float, slack: float, keeps_sign: bool = True) -> Bound:
        is_fixed = a.low == a.high and (a.size == INF or (a.size == 0 and keeps_sign))
        if is_fixed or not self.rounds:
            return a
        result = intervals.perturbed(a, unit, slack, keeps_sign)
        if keeps_sign:
            self.relations.of_rounding(result, a, unit, slack)
        return result

    def rounded(self, a: Bound, op: Operation, only_scales: bool = False) -> Bound:
        """`only_scales` is for a product with a power of two, which can only leave the range."""
        unit, slack = accuracy.of_result(op)
        result = self.perturbed(a, unit * (not only_scales), slack, keeps_sign=op.name != "lg2")
        if result is a:
            return a
        intervals.fit(result, result if is_approximate(op) else a, op.type)
        if result.high == INF and result.low >= 0 and not result.may_be_nan:
            known = a.fact if isinstance(a.fact, Overflowing) else Overflowing(a, INF)
            rest, largest = intervals.perturbed(known.rest, unit, slack), floats.largest(op.type)
            if rest.relative < 0.1 and rest.absolute < 0.1 * largest:
                result.fact = Overflowing(rest, min(known.huge, largest / 2))
        return result

    def flushed(self, a: Bound, type: Type) -> Bound:
        least = accuracy.least_step(type, flushes=True)
        return self.perturbed(a, 0.0, least) if a.least_size < least else a

    def dot(self, op: Operation, operands: list[Bound]) -> Bound:
        """Whatever a tensor core does, it is as if each term were a little off."""
        (unit, addend_unit), length = accuracy.of_dot(op), len(operands) // 2
        slack = accuracy.least_step(op.type, flushes=False) * length
        pairs = list(zip(operands[:length], operands[length:]))
        terms = [self.perturbed(operands[-1], addend_unit, slack)]
        if any(isinstance(operand.fact, Weights) for operand in operands):
            terms += [self.perturbed(self.product(a, b), unit, slack) for a, b in pairs]
            result = reduce(self.sum, terms)
        else:  # with no relation to keep, terms that have the same numbers are worked out once
            for (a, b), count in Counter((a.numbers, b.numbers) for a, b in pairs).items():
                term = self.perturbed(intervals.product(Bound(*a), Bound(*b)), unit, slack)
                terms.append(intervals.product(term, Bound(count, count)))
            result = reduce(intervals.total, terms)
        may_overflow = sum(term.size for term in terms) > floats.largest(op.type)
        return intervals.anything() if may_overflow and self.rounds else result
