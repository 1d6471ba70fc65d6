"""What is not a polynomial: wrapping, division, choices and bits."""

import math
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from warpproof.bounds.terms import (
    FALSE,
    TRUE,
    ZERO,
    Atom,
    Bound,
    Formula,
    Polynomial,
    at_least,
    equal,
    lifted,
    mapped,
    within,
)
from warpproof.ir.types import Type

_MOST_EXACT_BITS = 10
_NEARBY = 1 << 20


def limits_of(type: Type) -> tuple[int, int]:
    low = -type.sign * type.is_signed
    return low, low + type.mask


class Wrap(Atom):
    """`term` as a machine integer."""

    def __init__(self, term: Polynomial, type: Type, source: Any) -> None:
        super().__init__(*limits_of(type))
        self.term, self.type, self.source = term, type, source
        size = type.mask + 1
        self.facts = [equal(self.value, term - Atom().value * size)]
        self.near_facts = [
            ~within(term + shift, *limits_of(type)) | equal(self.value, term + shift)
            for shift in (0, size * (not type.is_signed))
        ]
        """Weaker, but far easier on the solver, and enough for most proofs."""


class Choice(Atom):
    def __init__(self, condition: Formula, yes: Polynomial, no: Polynomial) -> None:
        super().__init__(min(yes.range[0], no.range[0]), max(yes.range[1], no.range[1]))
        self.condition, self.yes, self.no = condition, yes, no
        self.facts = [~condition | equal(self.value, yes), condition | equal(self.value, no)]


class Quotient(Atom):
    """Towards zero, by something that is not constant."""

    def __init__(self, dividend: Polynomial, divisor: Polynomial) -> None:
        is_natural = dividend.range[0] >= 0 and divisor.range[0] > 0
        super().__init__(*(0, dividend.range[1]) * is_natural)
        self.dividend, self.divisor = dividend, divisor
        self.remainder = Atom(*(0, divisor.range[1] - 1) * is_natural)


class Opaque(Exception):
    """A term rests on something that a substitution cannot make again."""


class Substitution:
    """Makes terms again, with other values for some atoms. Those older than `since` stay."""

    def __init__(
        self, values: Mapping[Atom, Polynomial], since: int, never_wraps: bool = False
    ) -> None:
        self.values, self.since, self.never_wraps = dict(values), since, never_wraps
        self._formulas: dict[Formula, Formula] = {}

    def _atom(self, atom: Atom) -> Polynomial:
        if atom not in self.values:
            if atom.number < self.since or atom.table is not None:
                return atom.value
            if atom.remake is None:
                raise Opaque
            self.values[atom] = (
                self(atom.term)
                if self.never_wraps and isinstance(atom, Wrap)
                else atom.remake(self)
            )
        return self.values[atom]

    def __call__(self, term: Polynomial) -> Polynomial:
        return term.replaced(self._atom)

    def formula(self, formula: Formula) -> Formula:
        return mapped(formula, lambda literal: at_least(self(literal.term), 0), self._formulas)

    def weakened(self, formula: Formula) -> Formula:
        """What is opaque is taken to hold."""

        def change(literal: Formula) -> Formula:
            with suppress(Opaque):
                return self.formula(literal)
            return TRUE

        return mapped(formula, change, {})


def reduced(term: Polynomial, bits: int) -> Polynomial:
    """The same modulo 2^bits, with the smallest factors."""
    half = 1 << bits - 1
    return Polynomial({m: (factor + half) % (2 * half) - half for m, factor in term.terms.items()})


def unwrapped(term: Polynomial, bits: int) -> Polynomial:
    """The same modulo 2^bits."""
    return term.replaced(
        lambda atom: (
            unwrapped(atom.term, bits)
            if isinstance(atom, Wrap) and atom.type.bits >= bits
            else atom.value
        )
    )


def _floor(end: Bound, divisor: int) -> Bound:
    return end if isinstance(end, float) else end // divisor


class Integers:
    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}

    def once(
        self, key: Hashable, make: Callable[[], Atom], remake: Callable[[Substitution], Polynomial]
    ) -> Polynomial:
        if key not in self._made:
            self._made[key] = make()
            self._made[key].remake = remake
        result: Polynomial = self._made[key].value
        return result

    def of_table(self, values: Any) -> Polynomial:
        """Tables that differ only in scale and offset share an atom."""
        table = np.atleast_1d(values).astype(object)
        low = table.min()
        if not (step := math.gcd(*(table - low))):
            return lifted(low)
        table = (table - low) // step
        if (key := tuple(table)) not in self._made:
            self._made[key] = Atom(0, table.max())
            self._made[key].table = table
        result: Polynomial = self._made[key].value * step + low
        return result

    def wrapped(self, term: Polynomial, type: Type, source: Any = None) -> Polynomial:
        least, size = limits_of(type)[0], type.mask + 1
        first, last = (_floor(end - least, size) for end in term.range)
        if first == last:
            return term - int(first) * size
        if term.table is not None:
            return self.of_table((term.table - least) % size + least)
        return self.once(
            (term, type),
            lambda: Wrap(term, type, source),
            lambda new: self.wrapped(unwrapped(new(term), type.bits), type, source),
        )

    def divide(self, term: Polynomial, divisor: int) -> tuple[Polynomial, Polynomial]:
        """Rounding down, by a positive constant: the quotient and the remainder."""
        whole = term.only(lambda m, factor: not m or factor % divisor == 0).divided(divisor)
        rest = term - whole * divisor
        first, last = (_floor(end, divisor) for end in rest.range)
        if first == last:
            return whole + int(first), rest - int(first) * divisor
        if rest.table is not None:
            return whole + self.of_table(rest.table // divisor), self.of_table(rest.table % divisor)
        if (common := math.gcd(rest.divisor, divisor)) > 1:
            quotient, remainder = self.divide(rest.divided(common), divisor // common)
            return whole + quotient, remainder * common
        quotient, remainder = self._pair(
            (rest, divisor),
            lambda: (Atom(first, last), Atom(0, divisor - 1)),
            lambda q, r: [equal(rest, q * divisor + r)],
            lambda new: self.divide(new(rest), divisor),
        )
        return whole + quotient, remainder

    def _pair(
        self,
        key: Hashable,
        make: Callable[[], tuple[Atom, Atom]],
        facts: Callable[[Polynomial, Polynomial], list[Formula]],
        remake: Callable[[Substitution], tuple[Polynomial, Polynomial]],
    ) -> tuple[Polynomial, Polynomial]:
        if key not in self._made:
            first, second = self._made[key] = make()
            first.facts = second.facts = facts(first.value, second.value)
            first.remake, second.remake = lambda new: remake(new)[0], lambda new: remake(new)[1]
        return self._made[key][0].value, self._made[key][1].value

    def divide_towards_zero(self, a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Both results are open where `b` is 0."""
        if b.constant is not None and b.constant > 0:
            if a.range[0] >= 0:
                return self.divide(a, b.constant)
        elif b.constant == 0:
            return Atom().value, Atom().value

        def make() -> tuple[Atom, Atom]:
            return (quotient := Quotient(a, b)), quotient.remainder

        def facts(q: Polynomial, r: Polynomial) -> list[Formula]:
            size, is_natural = self.choose(at_least(b, 0), b, -b), at_least(a, 0)
            signs = is_natural & within(r, 0, size - 1) | ~is_natural & within(-r, 0, size - 1)
            hint = ~is_natural | ~at_least(b, 1) | within(q, 0, a)
            return [equal(b, 0) | equal(a, q * b + r) & signs, hint]

        return self._pair((a, b), make, facts, lambda new: self.divide_towards_zero(new(a), new(b)))

    def divide_downwards(self, a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
        """As Python does."""
        if b.constant is not None and b.constant > 0:
            return self.divide(a, b.constant)
        q, r = self.divide_towards_zero(a, b)
        is_off = at_least(r, 1) & ~at_least(b, 0) | ~at_least(r, 0) & at_least(b, 1)
        return self.choose(is_off, q - 1, q), self.choose(is_off, r + b, r)

    def choose(self, condition: Formula, yes: Polynomial, no: Polynomial) -> Polynomial:
        if condition in (TRUE, FALSE) or yes == no:
            return no if condition is FALSE else yes
        common = yes.only(lambda m, factor: no.terms.get(m) == factor)
        if () not in common.terms and abs(yes.offset - no.offset) < _NEARBY <= abs(no.offset):
            common += no.offset  # an address stays in sight
        yes, no = yes - common, no - common
        if all(it.table is not None for it in (condition, yes, no)):
            arms = (np.asarray(it.table, object) for it in (yes, no))
            return common + self.of_table(np.where(condition.table, *arms))
        scale = math.gcd(yes.divisor, no.divisor)
        a, b = yes.divided(scale), no.divided(scale)
        made = self.once(
            (condition, a, b),
            lambda: Choice(condition, a, b),
            lambda new: self.choose(new.formula(condition), new(a), new(b)),
        )
        return common + made * scale

    def extreme(self, name: str, a: Polynomial, b: Polynomial) -> Polynomial:
        condition, pick = at_least(a, b), max if name == "max" else min
        yes, no = (a, b) if name == "max" else (b, a)
        if condition in (TRUE, FALSE) or math.gcd(a.divisor, b.divisor) > 1:
            return self.choose(condition, yes, no)

        def make() -> Atom:
            choice = Choice(condition, yes, no)
            choice.low, choice.high = map(pick, a.range, b.range)
            return choice

        return self.once((name, a, b), make, lambda new: self.extreme(name, new(a), new(b)))

    def low_bits(self, term: Polynomial, count: int) -> Polynomial:
        if term.range[0] >= 0 and term.range[1] < 1 << count:
            return term
        return self.divide(unwrapped(term, count), 1 << count)[1]

    def masked(self, term: Polynomial, mask: int, bits: int) -> Polynomial:
        """`term & mask`, modulo 2^bits."""
        result = ZERO
        while mask:
            step = mask & -mask
            count = ((mask // step + 1) & ~(mask // step)).bit_length() - 1
            part = self.divide(term, step)[0]
            result += (part if step << count >> bits else self.low_bits(part, count)) * step
            mask -= (step << count) - step
        return result

    def common_bits(self, a: Polynomial, b: Polynomial, type: Type) -> Polynomial:
        """`a & b`, modulo 2^bits. Between two wide unknowns it is only bounded."""
        for x, y in ((a, b), (b, a)):
            if y.constant is not None:
                return self.masked(x, y.constant & type.mask, type.bits)
            if y.range[0] >= 0 and y.range[1] < type.mask:  # only that many bits of the other count
                low = self.low_bits(x, int(y.range[1]).bit_length())
                if low.table is not None and y.table is not None:
                    return self.of_table(low.table & y.table)
                if low == ZERO:
                    return ZERO
        a, b = self.wrapped(a, type), self.wrapped(b, type)
        counts = sorted(int(it.range[1]).bit_length() for it in (a, b))
        if counts[0] <= _MOST_EXACT_BITS:
            result = ZERO
            for weight in (1 << bit for bit in range(counts[0])):
                x, y = (self.masked(it, weight, type.bits) for it in (a, b))
                result += self.choose(at_least(x, 1), y, ZERO)
            return result

        def make() -> Atom:
            atom = Atom(0, min(a.range[1], b.range[1]))
            atom.facts = [
                within(atom.value, a + b - ((1 << counts[1]) - 1), a),
                at_least(b, atom.value),
            ]
            return atom

        return self.once(("and", a, b), make, lambda new: self.common_bits(new(a), new(b), type))
