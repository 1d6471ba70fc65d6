"""Polynomials over unbounded integers, and conditions on them."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from warpproof.ir.types import Lanes

Bound = int | float
"""A float is an infinity."""
Monomial = tuple["Atom", ...]
_HUGE, _MOST_DIVISION_STEPS = 1 << 80, 64
_numbers = itertools.count()


def next_number() -> int:
    """Atoms made from now on have greater ones."""
    return next(_numbers)


class Atom:
    """An integer that is not a polynomial of others."""

    def __init__(self, low: Bound = -math.inf, high: Bound = math.inf) -> None:
        self.number = next_number()
        self.low = -math.inf if low < -_HUGE else min(low, _HUGE)
        self.high = math.inf if high > _HUGE else max(high, -_HUGE)
        self.facts: list[Formula] = []
        """They hold on every path, and at most define it."""
        self.table: Lanes | None = None
        """If it depends on nothing but the thread, its value in each."""
        self.remake: Callable[[Any], Polynomial] | None = None
        """Makes it again from substituted operands, if it is a function of them."""

    def __lt__(self, other: "Atom") -> bool:
        return self.number < other.number

    @cached_property
    def value(self) -> "Polynomial":
        return Polynomial({(self,): 1})


def _times(a: Bound, b: Bound) -> Bound:
    return a * b if a and b else 0


def range_of(monomial: Monomial) -> tuple[Bound, Bound]:
    low: Bound = 1
    high: Bound = 1
    for atom in monomial:
        corners = [_times(a, b) for a in (low, high) for b in (atom.low, atom.high)]
        low, high = min(corners), max(corners)
    return low, high


class Polynomial:
    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}

    @cached_property
    def _key(self) -> frozenset[tuple[Monomial, int]]:
        return frozenset(self.terms.items())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __add__(self, other: "Polynomial | int") -> "Polynomial":
        terms = dict(self.terms)
        for monomial, factor in lifted(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return Polynomial(terms)

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(
            self.terms.items(), lifted(other).terms.items()
        ):
            monomial = tuple(sorted(left + right)) if left and right else left or right
            terms[monomial] = terms.get(monomial, 0) + a * b
        return Polynomial(terms)

    def divided(self, divisor: int) -> "Polynomial":
        """Each factor is rounded down."""
        return Polynomial({monomial: it // divisor for monomial, it in self.terms.items()})

    def divided_by(self, divisor: "Polynomial") -> "tuple[Polynomial, Polynomial]":
        """A quotient, and a rest in which the divisor's leading term divides nothing."""
        lead, quotient, rest = max(divisor.terms, key=_rank), ZERO, self
        for _ in range(_MOST_DIVISION_STEPS):
            fitting = (
                it
                for it, factor in rest.terms.items()
                if Counter(lead) <= Counter(it) and not factor % divisor.terms[lead]
            )
            if (monomial := max(fitting, key=_rank, default=None)) is None:
                break
            others = tuple(sorted((Counter(monomial) - Counter(lead)).elements()))
            part = Polynomial({others: rest.terms[monomial] // divisor.terms[lead]})
            quotient, rest = quotient + part, rest - part * divisor
        return quotient, rest

    def cofactor(self, atom: Atom) -> "Polynomial":
        places = ((m, m.index(atom), factor) for m, factor in self.terms.items() if atom in m)
        return Polynomial({m[:at] + m[at + 1 :]: factor for m, at, factor in places})

    def only(self, keeps: Callable[[Monomial, int], object]) -> "Polynomial":
        return Polynomial({m: factor for m, factor in self.terms.items() if keeps(m, factor)})

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        return None if self.atoms else self.offset

    @property
    def divisor(self) -> int:
        return math.gcd(*self.terms.values())

    @cached_property
    def atoms(self) -> frozenset[Atom]:
        return frozenset(itertools.chain(*self.terms))

    @cached_property
    def table(self) -> Any:
        """Its value in each thread, or its only one. None if it depends on more than the thread."""
        if any(it.table is None for it in self.atoms):
            return None
        return self.at({it: it.table for it in self.atoms})

    def at(self, values: Mapping[Atom, Any]) -> Any:
        return sum(math.prod((values[it] for it in m), start=f) for m, f in self.terms.items())

    @property
    def range(self) -> tuple[Bound, Bound]:
        by_thread = self.only(lambda monomial, _: all(it.table is not None for it in monomial))
        low = high = table = by_thread.table
        if by_thread.atoms:
            low, high = table.min(), table.max()
        for monomial, factor in self.terms.items():
            if monomial not in by_thread.terms:
                ends = sorted(_times(factor, end) for end in range_of(monomial))
                low, high = low + ends[0], high + ends[1]
        return low, high

    def replaced(self, value_of: Callable[[Atom], "Polynomial"]) -> "Polynomial":
        values = {it: value_of(it) for it in sorted(self.atoms)}
        if all(value is it.value for it, value in values.items()):
            return self
        parts = (
            math.prod((values[it] for it in m), start=lifted(f)) for m, f in self.terms.items()
        )
        return sum(parts, ZERO)


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [it.number for it in reversed(monomial)]


def lifted(term: Polynomial | int) -> Polynomial:
    return term if isinstance(term, Polynomial) else Polynomial({(): int(term)})


ZERO = lifted(0)


class Formula:
    """`term >= 0`, or all or any of its parts. Each exists once."""

    def __init__(self, kind: str, term: Polynomial, parts: tuple["Formula", ...]) -> None:
        self.kind, self.term, self.parts, self.number = kind, term, parts, next_number()

    @cached_property
    def negation(self) -> "Formula":
        if self.kind == ">=":
            return at_least(-self.term, 1)
        return (any_of if self.kind == "and" else all_of)(~it for it in self.parts)

    def __invert__(self) -> "Formula":
        return self.negation

    def __and__(self, other: "Formula") -> "Formula":
        return all_of([self, other])

    def __or__(self, other: "Formula") -> "Formula":
        return any_of([self, other])

    @cached_property
    def table(self) -> Any:
        """As a polynomial's."""
        if self.kind == ">=":
            return None if self.term.table is None else self.term.table >= 0
        tables = [it.table for it in self.parts]
        if any(it is None for it in tables):
            return None
        return np.all(tables, axis=0) if self.kind == "and" else np.any(tables, axis=0)

    @property
    def conjuncts(self) -> tuple["Formula", ...]:
        return self.parts if self.kind == "and" else (self,)


_formulas: "WeakValueDictionary[tuple[object, ...], Formula]" = WeakValueDictionary()


def _formula(kind: str, term: Polynomial, parts: tuple[Formula, ...]) -> Formula:
    return _formulas.setdefault((kind, term, frozenset(parts)), Formula(kind, term, parts))


TRUE, FALSE = _formula("and", ZERO, ()), _formula("or", ZERO, ())


def at_least(a: Polynomial, b: Polynomial | int) -> Formula:
    low, high = (term := a - b).range
    if low >= 0 or high < 0:
        return TRUE if low >= 0 else FALSE
    return _formula(">=", term.divided((term - term.offset).divisor), ())


def equal(a: Polynomial, b: Polynomial | int) -> Formula:
    return at_least(a, b) & at_least(lifted(b), a)


def within(a: Polynomial, low: Polynomial | int, high: Polynomial | int) -> Formula:
    return at_least(a, low) & at_least(lifted(high), a)


def _joined(kind: str, formulas: Iterable[Formula]) -> Formula:
    absorbing = FALSE if kind == "and" else TRUE
    parts = dict.fromkeys(
        part for it in formulas for part in (it.parts if it.kind == kind else [it])
    )
    if absorbing in parts or any(it.kind == ">=" and ~it in parts for it in parts):
        return absorbing
    return next(iter(parts)) if len(parts) == 1 else _formula(kind, ZERO, tuple(parts))


def all_of(formulas: Iterable[Formula]) -> Formula:
    return _joined("and", formulas)


def any_of(formulas: Iterable[Formula]) -> Formula:
    return _joined("or", formulas)


def nodes_of(formulas: Iterable[Formula]) -> Iterator[Formula]:
    seen = set(pending := list(formulas))
    while pending:
        yield (formula := pending.pop())
        pending += (fresh := [part for part in formula.parts if part not in seen])
        seen.update(fresh)


def literals_of(*formulas: Formula) -> list[Formula]:
    return sorted(
        (it for it in nodes_of(formulas) if it.kind == ">="), key=lambda formula: formula.number
    )


def mapped(
    formula: Formula, change: Callable[[Formula], Formula], done: dict[Formula, Formula]
) -> Formula:
    """With each literal changed."""
    if formula not in done:
        parts = (mapped(part, change, done) for part in formula.parts)
        done[formula] = change(formula) if formula.kind == ">=" else _joined(formula.kind, parts)
    return done[formula]
