"""Gives each node under some values its bound, for all inputs in range."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from warpproof.graph import ranges
from warpproof.graph.refs import NODE, source_of
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir import floats
from warpproof.ir.operations import COMMUTATIVE, COMPARISONS, Operation, is_approximate
from warpproof.ir.types import Type
from warpproof.numerics import accuracy, intervals
from warpproof.numerics.intervals import INF, Bound, anything
from warpproof.numerics.relations import Overflowing, Relations, Weights
from warpproof.numerics.samples import limits_of
from warpproof.prove.literals import Idealised, largest_move

_RATES = {"exp": 1.0, "log": 1.0, "ex2": math.log(2), "lg2": math.log(2)}
_DEEPEST_SUPPOSITION = 12
_HUGE_DIVISOR = 2.0**126


class Analysis:
    """Values that are computed alike have one bound, which is how a relation finds them again."""

    def __init__(
        self, terms: Terms, check: Callable[[], None], readings: Idealised | None = None
    ) -> None:
        """With `readings`, a literal's exact value may be the real that it is read as."""
        self.terms, self.check, self.readings = terms, check, readings or {}
        self.relations = Relations()
        self.bounds: dict[int, Bound] = {}
        self.work = 0
        self._known: dict[tuple[Any, ...], Bound] = {}
        self._recipes: dict[int, tuple[Operation, list[Bound]]] = {}
        """By a bound's `id`, how it was first made."""
        self._supposed: list[Bound] = []
        """They are kept, so that no `id` is used twice."""
        self._is_supposing = False

    def of(self, ref: int, type: Type) -> Bound:
        """For a ref that has been read as the type."""
        order, uses = walk(self.terms.parts, [ref], self.bounds)
        for count, (own, op, operands) in enumerate(order):
            self.bounds[own] = self._node(own, op, operands)
            self.work += len(operands)
            if not count & 0xFF:
                self.check()
        self.work += len(uses)
        return self._operand(ref, type)

    def _node(self, ref: int, op: Operation, operands: tuple[int, ...]) -> Bound:
        return self._applied(op, list(map(self._operand, operands, op.operands)))

    def _operand(self, ref: int, type: Type) -> Bound:
        if ref >= 0:
            if (ref, type.storage) not in self._known:
                self._known[ref, type.storage] = self._constant(ref, type.storage)
            return self._known[ref, type.storage]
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
        """An integer's bound is on its bits, with no sign."""
        source = self.terms.graph.sources[number]
        if source.type.is_float:
            return Bound(*limits_of(source))
        low, high = source.limits or (0, source.type.mask)
        return Bound(low, high) if low >= 0 else Bound(0, source.type.mask)

    def _applied(self, op: Operation, operands: list[Bound]) -> Bound:
        ids = list(map(id, operands))
        if op.name in COMMUTATIVE and ids[0] > ids[1]:
            ids[:2] = ids[1], ids[0]
        if (result := self._known.get(key := (op, *ids))) is None:
            result = self._known[key] = self._computed(op, *operands)
            self._recipes.setdefault(id(result), (op, operands))
        return result

    def _step(self, rule: Callable[..., Bound], relate: Callable[..., None], *parts: Any) -> Bound:
        """One with no rounding. Relations hold only among finite values."""
        key = rule, *(id(part) if type(part) is Bound else part for part in parts)
        if (result := self._known.get(key)) is None:
            result = self._known[key] = rule(*parts)
            if (
                all(part.is_finite for part in parts if type(part) is Bound)
                and not result.may_be_nan
            ):
                relate(result, *parts)
        return result

    def _negated(self, a: Bound) -> Bound:
        return self._step(intervals.negated, self.relations.of_negation, a)

    def _sum(self, a: Bound, b: Bound) -> Bound:
        if a.is_zero or b.is_zero:
            return b if a.is_zero else a
        result = self._step(intervals.total, self.relations.of_sum, a, b)
        for one, other in ((a, b), (b, a)):
            if isinstance(one.fact, Overflowing) and other.low >= 0 and other.is_finite:
                result.fact = Overflowing(intervals.total(one.fact.rest, other), one.fact.huge)
        return result

    def _product(self, a: Bound, b: Bound) -> Bound:
        for one, other in ((a, b), (b, a)):
            if one.low == one.high and one.is_finite:
                if abs(one.low) == 1:
                    return other if one.low > 0 else self._negated(other)
                if one.low == 0 and other.is_finite:
                    return one
        return self._step(intervals.product, self.relations.of_product, a, b)

    def _reciprocal(self, a: Bound) -> Bound:
        if isinstance(a.fact, Overflowing) and a.low > 0:  # as in a sigmoid
            return self._perturbed(intervals.reciprocal(a.fact.rest), 0.0, 1 / a.fact.huge)
        return self._step(intervals.reciprocal, self.relations.of_reciprocal, a)

    def _root(self, a: Bound) -> Bound:
        return self._step(intervals.root, self.relations.of_root, a)

    def _exponential(self, a: Bound, rate: float) -> Bound:
        return self._step(intervals.exponential, self.relations.of_exponential, a, rate)

    def _maximum(self, a: Bound, b: Bound, passes_nan: bool) -> Bound:
        for one, other in ((a, b), (b, a)):
            if (one is other or other.high <= one.low) and not (a.may_be_nan or b.may_be_nan):
                return one
        result = intervals.maximum(a, b, passes_nan)
        if a.is_finite and b.is_finite:
            self.relations.of_maximum(result, a, b)
        return result

    def _perturbed(self, a: Bound, unit: float, slack: float, keeps_sign: bool = True) -> Bound:
        if a.low == a.high and (a.size == INF or (a.size == 0 and keeps_sign)):
            return a
        result = self._known[intervals.perturbed, len(self._known)] = intervals.perturbed(
            a, unit, slack, keeps_sign
        )
        if keeps_sign:
            self.relations.of_rounding(result, a, unit, slack)
        return result

    def _rounded(self, a: Bound, op: Operation, is_exact: bool = False) -> Bound:
        unit, slack = accuracy.of_result(op)
        result = self._perturbed(a, unit * (not is_exact), slack, keeps_sign=op.name != "lg2")
        if result is not a:
            intervals.fit(result, result if is_approximate(op) else a, op.type)
        if result.high == INF and result.low >= 0 and not result.may_be_nan:
            known = a.fact if isinstance(a.fact, Overflowing) else Overflowing(a, INF)
            rest, largest = intervals.perturbed(known.rest, unit, slack), floats.largest(op.type)
            if rest.relative < 0.1 and rest.absolute < 0.1 * largest:
                result.fact = Overflowing(rest, min(known.huge, largest / 2))
        return result

    def _computed(self, op: Operation, a: Bound, *others: Bound) -> Bound:
        name, type, source = op.name, op.type, op.operands[0]
        if name == "select":
            return self._chosen(a, *others)
        if name == "gather":
            result = (
                self._input(op.detail)
                if self.terms.graph.sources[op.detail].type.storage is type.storage
                else anything()
            )
            return Bound(result.low, result.high, 0.0, INF if a.error else 0.0, result.may_be_nan)
        if name == "bitcast" and type.is_float:
            return anything()
        if not type.is_float:
            return _whole(op, a, *others)
        if not source.is_float:
            is_positive = not source.is_signed or a.high < source.sign
            low, high = (a.low, a.high) if is_positive else ranges.extent(source)
            return self._rounded(Bound(float(low), float(high), 0.0, INF if a.error else 0.0), op)
        if "ftz" in op.flags:
            a, *others = map(partial(self._flushed, source), (a, *others))  # type: ignore[assignment]
        if (
            name == "convert"
            and type.precision >= source.precision
            and floats.largest(type) >= floats.largest(source)
        ):
            return a
        if name == "dot":
            return self._dot(op, [a, *others])
        if exact := self._never_rounded(op, a, *others):
            return exact
        result = self._unrounded(op, a, *others)
        is_as_given = (
            name != "convert"
            and not is_approximate(op)
            and any(result is it for it in (a, *others))
        )
        is_exact = name == "mul" and any(map(_is_power_of_two, (a, *others)))
        return result if is_as_given else self._rounded(result, op, is_exact)

    def _flushed(self, type: Type, a: Bound) -> Bound:
        """A subnormal operand becomes zero. That matters only if the bound keeps it from zero."""
        least = accuracy.least_step(type, True)
        return self._perturbed(a, 0.0, least) if 0 < a.least_size < least else a

    def _never_rounded(self, op: Operation, a: Bound, *others: Bound) -> Bound | None:
        passes_nan = "NaN" in op.flags
        match op.name:
            case "neg":
                return self._negated(a)
            case "abs":
                return self._step(intervals.magnitude, self.relations.of_magnitude, a)
            case "max":
                return self._maximum(a, others[0], passes_nan)
            case "min":
                pair = [self._negated(it) for it in (a, others[0])]
                greatest = self._maximum(pair[0], pair[1], passes_nan)
                return (
                    a
                    if greatest is pair[0]
                    else others[0]
                    if greatest is pair[1]
                    else intervals.negated(greatest)
                )
            case "saturate":
                low, high = (
                    min(max(end, 0.0), 1.0)
                    for end in (a.low * (not a.may_be_nan) if a.low > 0 else 0, a.high)
                )
                return Bound(low, high, 0.0, a.error)
            case "copysign":
                size, is_sure = (
                    others[0].size,
                    not a.error or bool(a.least_size and not a.may_be_nan),
                )
                return Bound(
                    -size,
                    size,
                    others[0].relative,
                    others[0].absolute if is_sure else INF,
                    others[0].may_be_nan,
                )
            case "round":
                return intervals.whole(a)
            case "sin" | "cos":
                error = accuracy.of_wave(op, a.size)
                return (
                    self._perturbed(intervals.wave(a), 0.0, error, False)
                    if error < INF
                    else anything()
                )
        return None

    def _unrounded(
        self, op: Operation, a: Bound, b: Bound | None = None, c: Bound | None = None
    ) -> Bound:
        b = b or a
        match name := op.name:
            case "convert":
                return a
            case "add" | "sub":
                return self._sum(a, self._negated(b) if name == "sub" else b)
            case "mul" | "fma":
                return self._sum(self._product(a, b), c) if c else self._product(a, b)
            case "div" if "approx" in op.flags and b.size > _HUGE_DIVISOR:  # which may give zero
                if b.low > 0 and a.is_finite:
                    return self._product(
                        a, self._perturbed(self._reciprocal(b), 0.0, 2 / _HUGE_DIVISOR)
                    )
                quotient = self._product(a, self._reciprocal(b))
                return Bound(
                    min(quotient.low, 0), max(quotient.high, 0), 0.0, INF, quotient.may_be_nan
                )
            case "div":
                return self._product(a, self._reciprocal(b))
            case "rcp" | "rsqrt":
                return self._reciprocal(self._root(a) if name == "rsqrt" else a)
            case "sqrt":
                return self._root(a)
            case "exp" | "ex2":
                return self._exponential(a, _RATES[name])
            case "log" | "lg2":
                return intervals.logarithm(a, _RATES[name])
            case "tanh" | "erf":
                return intervals.saturating(getattr(math, name), a)
            case "pow" if a.low > 0:
                return intervals.exponential(intervals.product(intervals.logarithm(a, 1.0), b), 1.0)
        return anything()

    def _dot(self, op: Operation, operands: list[Bound]) -> Bound:
        """Whatever a tensor core does, it is as if each term were a little off."""
        (unit, addend_unit), length = accuracy.of_dot(op), len(operands) // 2
        slack = accuracy.least_step(op.type, False) * length
        pairs = list(zip(operands[:length], operands[length:]))
        addend = self._perturbed(operands[-1], addend_unit, slack)
        if any(isinstance(operand.fact, Weights) for operand in operands):
            terms = [self._perturbed(self._product(a, b), unit, slack) for a, b in pairs]
            result, reach = reduce(self._sum, terms, addend), sum(it.size for it in terms)
        else:  # the same, but terms with like bounds are worked out once
            kinds: dict[tuple[float | bool, ...], list[Any]] = {}
            for a, b in pairs:
                key = (
                    a.low,
                    a.high,
                    a.relative,
                    a.absolute,
                    b.low,
                    b.high,
                    b.relative,
                    b.absolute,
                    a.may_be_nan or b.may_be_nan,
                )
                kinds.setdefault((*key, a is b), [a, b, 0])[2] += 1
            terms = [
                intervals.product(
                    self._perturbed(intervals.product(a, b), unit, slack), Bound(count, count)
                )
                for a, b, count in kinds.values()
            ]
            result, reach = reduce(intervals.total, terms, addend), sum(it.size for it in terms)
        return result if self._fits(reach + addend.size, op.type) else anything()

    def _fits(self, size: float, type: Type) -> bool:
        return size <= floats.largest(type)

    def _chosen(self, condition: Bound, yes: Bound, no: Bound) -> Bound:
        if condition.low == condition.high or yes is no:
            return yes if condition.low else no
        if (test := self.threshold(condition)) is None:
            result = intervals.hull(yes, no)
            result.absolute = INF if condition.error else result.absolute
            return result
        value, edge, is_below = test
        low, high = edge.low - value.error - edge.error, edge.high + value.error + edge.error
        sides = [(-INF, high), (low, INF)][:: 1 if is_below else -1]
        arms = [self._supposing(arm, value, *side) for arm, side in zip((yes, no), sides)]
        result = intervals.hull(*arms)
        if condition.error:  # it may go the other way, but only near the edge
            near = intervals.hull(*(self._supposing(arm, value, low, high) for arm in (yes, no)))
            result.absolute += near.high - near.low if near.is_finite else INF
        return result

    def threshold(self, condition: Bound) -> tuple[Bound, Bound, bool] | None:
        """If it compares a value with a constant: those, and whether it holds below that."""
        op, operands = self._recipes.get(id(condition), (None, []))
        if (
            self._is_supposing
            or not op
            or op.name not in ("lt", "le")
            or not op.operands[0].is_float
        ):
            return None
        for value, edge in (operands, operands[::-1]):
            if edge.high - edge.low <= 1e-6 * edge.size and value.is_finite and edge.is_finite:
                return value, edge, value is operands[0]
        return None

    def _supposing(self, root: Bound, value: Bound, low: float, high: float) -> Bound:
        """The root's bound if the value were in this interval."""
        narrowed = Bound(max(value.low, low), min(value.high, high), value.relative, value.absolute)
        self._supposed.append(narrowed)
        found = {id(value): narrowed}

        def again(bound: Bound, depth: int) -> Bound:
            if id(bound) not in found:
                op, operands = self._recipes.get(id(bound), (None, []))
                own = (
                    [again(it, depth - 1) for it in operands]
                    if depth and len(operands) < 4
                    else operands
                )
                found[id(bound)] = bound if own == operands or not op else self._applied(op, own)
            return found[id(bound)]

        self._is_supposing = True
        try:
            return again(root, _DEEPEST_SUPPOSITION) if narrowed.low <= narrowed.high else root
        finally:
            self._is_supposing = False


def _is_power_of_two(a: Bound) -> bool:
    return a.low == a.high and math.frexp(a.size)[0] == 0.5


def _whole(op: Operation, a: Bound, b: Bound | None = None, *others: Bound) -> Bound:
    """An integer or a truth. It is either exact, or anywhere within its bound."""
    name, type, source, b = op.name, op.type, op.operands[0], b or a
    low, high = 0.0, float(type.mask)
    if name in COMPARISONS and source.is_float:
        low, high = _truth(name, a, b)
    elif name == "convert" and source.is_float and a.low >= 0 and a.high < type.sign:
        high = math.ceil(a.high)
    elif name == "and":
        low, high = min(a.low, b.low) if type.bits == 1 else 0, min(a.high, b.high)
    elif name == "or" and type.bits == 1:
        low, high = max(a.low, b.low), max(a.high, b.high)
    elif name == "xor" and type.bits == 1 and a.low == a.high and b.low == b.high:
        low = high = a.low != b.low
    elif name == "shr" and not type.is_signed and type.bits < 64:
        high = int(a.high) >> min(int(b.low), 64)
    is_exact = low == high or not any(operand.error for operand in (a, b, *others))
    return Bound(low, high, 0.0, 0.0 if is_exact else INF)


def _truth(name: str, a: Bound, b: Bound) -> tuple[float, float]:
    """Whether a comparison must hold, and whether it may."""
    may_be_nan = a.may_be_nan or b.may_be_nan
    if name == "unordered":
        return 0, may_be_nan
    if name == "eq":
        return a is b and not may_be_nan, a.low <= b.high and b.low <= a.high
    if name == "lt":
        return a.high < b.low and not may_be_nan, a.low < b.high
    return a.high <= b.low and not may_be_nan, a.low <= b.high
