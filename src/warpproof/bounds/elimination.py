"""Proves a polynomial inequality by putting a bound in the place of each unknown, newest first.

That is how one argues that `(plane * h + row) * w + column` is below `planes * h * w`. A solver
finds it hard once three sizes multiply.
"""

from collections.abc import Iterator, Mapping

from warpproof.bounds.integers import Choice, Quotient, Wrap, limits_of
from warpproof.bounds.queries import Query
from warpproof.bounds.terms import Atom, Formula, Polynomial, within

_MOST_STEPS = 300
"""For one inequality."""
_MOST_SLACK = 256


class Elimination:
    """What follows on one path."""

    def __init__(self, path: Formula, known: Mapping[Atom, Polynomial]) -> None:
        self._equal, self._seen, self._steps = dict(known), set[Atom](), 0
        self._facts: list[Polynomial] = []
        """Each is at least 0."""
        self._zeros: list[tuple[Polynomial, Polynomial]] = []
        """For each division, its quotient times its divisor, and what that is equal to."""
        self._learn(Query(path, known, is_exact=False), is_assumed=True)

    def proves(self, goal: Formula) -> bool:
        self._learn(Query(goal, self._equal, is_exact=False), is_assumed=False)
        return self._holds(goal)

    def _learn(self, query: Query, is_assumed: bool) -> None:
        """Its first formula is its condition, and the others define its atoms."""
        formulas = query.formulas[0 if is_assumed else 1 :]
        conjuncts = (it for formula in formulas for it in formula.conjuncts if it.kind == ">=")
        self._assume(*(it.term for it in conjuncts))
        for atom in sorted(query.atoms - self._seen):
            self._seen.add(atom)
            if isinstance(atom, Wrap) and self._holds(within(atom.term, *limits_of(atom.type))):
                self._replace(atom, atom.term)
            elif isinstance(atom, Choice) and self._holds(atom.condition):
                self._replace(atom, atom.yes)
            elif isinstance(atom, Choice) and self._holds(~atom.condition):
                self._replace(atom, atom.no)
            elif isinstance(atom, Quotient):
                self._divide(atom)

    def _assume(self, *terms: Polynomial) -> None:
        facts = [*self._facts, *map(self._replaced, terms)]
        # What only defines a remainder would lead the search astray.
        pairs = [it for it in zip(facts, map(self._by_remainders, facts)) if it[1].atoms]
        self._facts = list(dict.fromkeys(it for pair in pairs for it in pair))

    def _replace(self, atom: Atom, term: Polynomial) -> None:
        self._equal[atom] = term
        facts, self._facts = self._facts, []
        self._assume(*facts)

    def _replaced(self, term: Polynomial) -> Polynomial:
        return term.replaced(
            lambda it: self._replaced(self._equal[it]) if it in self._equal else it.value
        )

    def _divide(self, quotient: Quotient) -> None:
        a, b = map(self._replaced, (quotient.dividend, quotient.divisor))
        if not (self._is_natural(a) and self._is_natural(b - 1)):
            return
        q, r = quotient.value, quotient.remainder.value
        # What is below a multiple of the divisor has a quotient below that multiple's.
        for dividend in dict.fromkeys([a, self._by_remainders(a)]):
            for fact in list(self._facts):
                multiple, rest = (fact + dividend + 1).divided_by(b)
                if multiple.terms and rest.range[1] <= 0:
                    self._assume(multiple - 1 - q)
        self._zeros.append((q * b, a - r))
        self._assume(q, r, b - 1 - r)

    def _by_remainders(self, term: Polynomial) -> Polynomial:
        """A compiler writes a remainder as `a - a / b * b`."""
        for product, value in reversed(self._zeros):
            multiple, rest = term.divided_by(product)
            term = rest + multiple * value
        return term

    def _holds(self, formula: Formula) -> bool:
        if formula.kind == ">=":
            return self._is_natural(self._replaced(formula.term))
        return (all if formula.kind == "and" else any)(map(self._holds, formula.parts))

    def _is_natural(self, term: Polynomial) -> bool:
        for own in dict.fromkeys([self._by_remainders(term), term]):
            self._steps = _MOST_STEPS
            if self._follows(own):
                return True
        return False

    def _follows(self, term: Polynomial) -> bool:
        """Whether it is at least 0."""
        low, high = term.range
        if low >= 0 or high < 0 or self._steps <= 0:
            return low >= 0
        self._steps -= 1
        if any(it.atoms == term.atoms and (term - it).range[0] >= 0 for it in self._facts):
            return True
        atom = max(term.atoms)
        slope = term.cofactor(atom)

        def strangeness(bound: tuple[int, Polynomial]) -> tuple[int, int]:
            """The likeliest brings in no other atom, and relates this one to some that are here."""
            return len(bound[1].atoms - term.atoms), -len(bound[1].atoms)

        for sign in (1, -1):
            if self._follows(slope * sign):
                # Less a positive multiple of a fact, it can only be smaller.
                return any(
                    self._follows(term * factor - fact * slope * sign)
                    for factor, fact in sorted(self._bounds(atom, sign), key=strangeness)
                )
        return False

    def _bounds(self, atom: Atom, sign: int) -> Iterator[tuple[int, Polynomial]]:
        """Facts with no newer atom, where its factor is a constant of this sign, and that size."""
        for fact in (it for it in reversed(self._facts) if atom in it.atoms):
            newer = fact.only(lambda monomial, _: any(atom < it for it in monomial))
            factor = (fact.cofactor(atom).constant or 0) * sign
            # The remainder of a division by a constant comes after its quotient.
            if factor > 0 and len(newer.atoms) < 2 and newer.range[1] <= _MOST_SLACK:
                yield factor, fact - newer + int(newer.range[1])
        if not isinstance(end := atom.low if sign > 0 else atom.high, float):
            yield 1, (atom.value - end) * sign
