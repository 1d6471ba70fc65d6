"""Turns a condition into SMT-LIB, as it is or with its products made linear."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property

import numpy as np
from msgspec import Struct

from warpproof.bounds.integers import Wrap
from warpproof.bounds.terms import (
    Atom,
    Formula,
    Monomial,
    Polynomial,
    all_of,
    any_of,
    at_least,
    equal,
    lifted,
    literals_of,
    mapped,
    nodes_of,
    range_of,
)

_MOST_LEMMAS, _MOST_LIKELY = 4000, 120


class Lemma(Struct, eq=False):
    """If two terms are at least 0, so is their product."""

    term: Polynomial
    factor: Polynomial
    product: Polynomial


def name_of(monomial: Monomial) -> str:
    return "_".join(f"a{it.number}" for it in monomial)


def _integer(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


class Query:
    """Whether a condition can hold, with the facts of all its atoms."""

    def __init__(
        self, condition: Formula, known: Mapping[Atom, Polynomial], is_exact: bool = True
    ) -> None:
        """`known` has the atoms that are equal to terms, wherever the condition holds."""
        self.known, self.formulas = known, []
        self.atoms: set[Atom] = set()
        pending, done = [condition], dict[Formula, Formula]()
        while pending:
            formula = mapped(
                all_of(pending), lambda formula: at_least(self.term(formula.term), 0), done
            )
            fresh = {atom for one in literals_of(formula) for atom in one.term.atoms} - self.atoms
            self.formulas.append(formula)
            self.atoms |= fresh
            pending = [
                fact
                for atom in sorted(fresh)
                for fact in (
                    atom.near_facts if isinstance(atom, Wrap) and not is_exact else atom.facts
                )
            ]

    def term(self, poly: Polynomial) -> Polynomial:
        return poly.replaced(
            lambda atom: self.term(self.known[atom]) if atom in self.known else atom.value
        )

    @property
    def degree(self) -> int:
        return max((len(m) for it in literals_of(*self.formulas) for m in it.term.terms), default=0)

    def _between_threads(self, lists_all: bool) -> Iterator[Formula]:
        """How the functions of the thread's number go together."""
        atoms = sorted(it for it in self.atoms if it.table is not None)
        if not atoms:
            return
        table = np.array([it.table for it in atoms], object).T
        for at, atom in enumerate(atoms if len(atoms) > 1 else ()):
            others = np.insert(np.delete(table, at, 1), 0, 1, 1).astype(float)
            factors = np.linalg.lstsq(others, table[:, at].astype(float))[0].round()
            terms = [lifted(1), *(it.value for it in atoms if it is not atom)]
            guess = sum((it * int(factor) for it, factor in zip(terms, factors)), -atom.value)
            if not np.any(guess.table):
                yield from (Formula(">=", guess * sign, ()) for sign in (1, -1))  # not to be folded
        rows = sorted(set(map(tuple, table)))
        if lists_all and len(rows) < math.prod(it.high + 1 for it in atoms):
            yield any_of(all_of(equal(it.value, n) for it, n in zip(atoms, row)) for row in rows)

    def exact(self) -> str:
        return _Text(is_linear=False).of([*self.formulas, *self._between_threads(True)], self.atoms)

    def linear(self, lemmas: Iterable[Lemma], lists_threads: bool) -> str:
        """Each product is a new unknown, of which only the lemmas say anything."""
        text = _Text(is_linear=True)
        for lemma in lemmas:
            signs = " ".join(map(text.literal, (lemma.term, lemma.factor)))
            text.lines.append(f"(assert (=> {signs} {text.literal(lemma.product)}))")
        return text.of([*self.formulas, *self._between_threads(lists_threads)], self.atoms)

    @cached_property
    def likely_lemmas(self) -> list[Lemma]:
        """In `row * width + column`, all that matters of `row` is whether it is below 0, or 1."""
        found = {}
        for term in (it.term for it in literals_of(*self.formulas)):
            for atom in sorted({it for m in term.terms if len(m) > 1 for it in m}):
                cofactor = term.cofactor(atom)
                for sign, least in itertools.product((1, -1), (0, 1)):
                    if (case := at_least(cofactor * sign, least)).kind == ">=":
                        found[case, atom] = Lemma(case.term, atom.value, case.term * atom.value)
        return list(found.values())[:_MOST_LIKELY]

    @cached_property
    def lemmas(self) -> list[Lemma]:
        """The products of inequalities that say something of the products at hand."""
        formulas, degree = [*self.formulas, *self._between_threads(False)], self.degree
        terms = dict.fromkeys(it.term for it in literals_of(*formulas))
        products = dict.fromkeys(m for it in terms for m in it.terms if len(m) > 1)
        found: dict[tuple[Polynomial, Monomial], Lemma] = {}
        for _ in range(2):
            cofactors = _cofactors(products)
            terms |= dict.fromkeys([*_ends(cofactors), *([] if not found else _orders(cofactors))])
            for term in terms:
                room = degree - max(map(len, term.terms))
                for other in (it for m in term.terms for it in cofactors.get(m, ())):
                    if (
                        len(other) <= room
                        and (term, other) not in found
                        and len(found) < _MOST_LEMMAS
                    ):
                        factor = Polynomial({other: 1}) - int(max(range_of(other)[0], 0))
                        lemma = found[term, other] = Lemma(term, factor, term * factor)
                        products |= dict.fromkeys(m for m in lemma.product.terms if len(m) > 1)
        return list(found.values())

    def broken_by(self, model: Mapping[str, int | float]) -> list[Lemma]:
        """Those that a model of the linear problem breaks, with the fewest new products first."""

        @cache
        def value(monomial: Monomial) -> int:
            if (name := name_of(monomial)) in model or len(monomial) == 1:
                return int(model.get(name, 0))
            return math.prod(value((atom,)) for atom in monomial)

        def holds(term: Polynomial) -> bool:
            return sum(factor * value(m) for m, factor in term.terms.items()) >= 0

        broken = [
            lemma
            for lemma in self.lemmas
            if not holds(lemma.product) and holds(lemma.term) and holds(lemma.factor)
        ]
        return sorted(
            broken, key=lambda lemma: sum(name_of(m) not in model for m in lemma.product.terms if m)
        )


def _cofactors(products: Mapping[Monomial, None]) -> dict[Monomial, dict[Monomial, None]]:
    found: dict[Monomial, dict[Monomial, None]] = defaultdict(dict)
    for product in products:
        for picks in list(itertools.product((0, 1), repeat=len(product)))[1:-1]:
            first, second = (
                tuple(a for a, pick in zip(product, picks) if pick == side) for side in (0, 1)
            )
            found[first][second] = None
    return found


def _ends(cofactors: Mapping[Monomial, object]) -> Iterator[Polynomial]:
    for monomial in cofactors:
        poly = Polynomial({monomial: 1})
        for end, sign in zip(range_of(monomial), (1, -1)):
            yield from [] if isinstance(end, float) else [(poly - end) * sign]
        yield from (poly, poly - 1)


def _orders(cofactors: Mapping[Monomial, Mapping[Monomial, None]]) -> Iterator[Polynomial]:
    """Of two multiples of one thing, the greater is greater by all of it."""
    for others in cofactors.values():
        for a, b in itertools.permutations(others, 2):
            yield from (Polynomial({a: 1, b: -1}) - gap for gap in (0, 1))


class _Text:
    def __init__(self, is_linear: bool) -> None:
        self.is_linear, self.lines = is_linear, list[str]()
        self.unknowns: dict[Monomial, None] = {}

    def _monomial(self, monomial: Monomial) -> str:
        if self.is_linear or len(monomial) == 1:
            self.unknowns[monomial] = None
            return name_of(monomial)
        return f"(* {' '.join(self._monomial((atom,)) for atom in monomial)})"

    def literal(self, term: Polynomial, relation: str = ">=") -> str:
        parts = (f"(* {_integer(f)} {self._monomial(m)})" for m, f in term.terms.items() if m)
        return f"({relation} (+ 0 {' '.join(parts)}) {_integer(-term.offset)})"

    def _formula(self, formula: Formula) -> str:
        if formula.kind == ">=":
            return self.literal(formula.term)
        terms = {part.term for part in formula.parts if part.kind == ">=" and formula.kind == "and"}
        parts = [
            self.literal(part.term, "=")
            if part.kind == ">=" and -part.term in terms
            else f"f{part.number}"
            for part in formula.parts
        ]
        return f"({formula.kind} {'true' if formula.kind == 'and' else 'false'} {' '.join(parts)})"

    def of(self, formulas: list[Formula], atoms: set[Atom]) -> str:
        for formula in sorted(set(nodes_of(formulas)), key=lambda formula: formula.number):
            self.lines.append(f"(define-fun f{formula.number} () Bool {self._formula(formula)})")
        self.lines += [f"(assert f{it.number})" for it in formulas]
        declarations = []
        for monomial in self.unknowns | dict.fromkeys((it,) for it in sorted(atoms)):
            declarations.append(f"(declare-const {(name := name_of(monomial))} Int)")
            for end, relation in zip(range_of(monomial), (">=", "<=")):
                if not isinstance(end, float):
                    declarations.append(f"(assert ({relation} {name} {_integer(end)}))")
        return "\n".join(declarations + self.lines)
