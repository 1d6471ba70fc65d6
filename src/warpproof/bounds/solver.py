"""Decides conditions on integers, with Z3, in bounded time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from warpproof.bounds.elimination import Elimination
from warpproof.bounds.integers import Wrap, limits_of
from warpproof.bounds.queries import Query, name_of
from warpproof.bounds.terms import (
    FALSE,
    TRUE,
    Atom,
    Formula,
    Polynomial,
    all_of,
    lifted,
    mapped,
    within,
)
from warpproof.findings import InputError
from warpproof.prove.worker import SOLVER, Answer
from warpproof.runtime.budget import Budget

Model = dict[Atom, int]
Key = TypeVar("Key")
_QUICK, _PATIENT = 0.8, 3.0
_MOST_STEPS, _MOST_ROUNDS, _LEMMAS_IN_ROUND = 40, 24, 12


def value_in(term: Polynomial, model: Model) -> int:
    """An atom that the model leaves open is as near to 0 as its range allows."""
    return int(term.at({it: int(min(max(it.low, 0), it.high)) for it in term.atoms} | model))


def _holds(formula: Formula, model: Model) -> bool:
    return (
        mapped(formula, lambda one: TRUE if value_in(one.term, model) >= 0 else FALSE, {}) is TRUE
    )


class Solver:
    def __init__(self, budget: Budget, given: Formula) -> None:
        self.budget, self.given = budget, given
        self.known: dict[Atom, Polynomial] = {}
        """Which guessed invariants stand."""
        self._settled: dict[Formula, dict[Atom, bool]] = {}
        self._eliminations: dict[Formula, Elimination] = {}

    def start(self, known: dict[Atom, Polynomial]) -> None:
        self.known, self._settled, self._eliminations = known, {}, {}

    def _ask(self, text: str, seconds: float) -> Answer:
        self.budget.check()
        return SOLVER.ask(text, min(seconds, self.budget.remaining))

    def _refutes(self, query: Query, seconds: float, rounds: int = _MOST_ROUNDS) -> bool:
        """Adds lemmas to the linear problem for as long as its models break some."""
        lemmas, lists_threads = list(query.likely_lemmas), False
        for _ in range(0 if FALSE in query.formulas else rounds):
            if (answer := self._ask(query.linear(lemmas, lists_threads), seconds)).outcome != "sat":
                return answer.outcome == "unsat"
            if broken := query.broken_by(answer.model) if rounds > 1 else []:
                lemmas += broken[:_LEMMAS_IN_ROUND]
            elif lists_threads or all(it.table is None for it in query.atoms):
                break
            else:
                lists_threads = True
        return FALSE in query.formulas

    def _without_wraps(self, path: Formula, query: Query) -> dict[Atom, Polynomial]:
        """Oldest first, proves that what could wrap does not on this path."""
        known, settled = dict(self.known), self._settled.setdefault(path, {})
        for atom in sorted(query.atoms):
            if isinstance(atom, Wrap):
                if atom not in settled:
                    wraps = ~within(atom.term, *limits_of(atom.type))
                    settled[atom] = self._refutes(
                        Query(path & wraps, known, is_exact=False), _QUICK
                    )
                if settled[atom]:
                    known[atom] = atom.term
        return known

    def _elimination(self, path: Formula) -> Elimination:
        if path not in self._eliminations:
            self._eliminations[path] = Elimination(path, self.known)
        return self._eliminations[path]

    def proves(self, path: Formula, goal: Formula, is_patient: bool = True) -> bool:
        path, seconds = self.given & path, _PATIENT if is_patient else _QUICK
        fails = path & ~goal
        if self._refutes(query := Query(fails, self.known, is_exact=False), _QUICK, 1):
            return True
        if query.degree > 1 and self._elimination(path).proves(goal):
            return True
        quick = self._ask(Query(fails, self.known).exact(), _QUICK / 4).outcome
        if quick in ("sat", "unsat"):
            return quick == "unsat"
        known = self._without_wraps(path, Query(goal, self.known))
        if self._refutes(Query(fails, known, is_exact=False), seconds):
            return True
        if not is_patient:
            return False
        query = Query(fails, self._without_wraps(path, query))
        return self._ask(query.exact(), seconds).outcome == "unsat"

    def unproved(self, path: Formula, goals: Mapping[Key, Formula]) -> list[Key]:
        """One model often breaks many goals at once."""
        left = dict(goals)
        while isinstance(found := self.model(path & ~all_of(left.values()), _QUICK / 4), dict):
            kept = {key: it for key, it in left.items() if _holds(it, found)}
            if len(kept) == len(left):
                break
            left = kept
        proved = {key for key, it in left.items() if found is False or self.proves(path, it, False)}
        return [key for key in goals if key not in proved]

    def model(
        self, condition: Formula, seconds: float = _PATIENT, fixed: Model | None = None
    ) -> Model | bool:
        """False if there is none, and True if the solver gave up."""
        fixed = fixed or {}
        condition &= self.given
        query = Query(condition, self.known | {it: lifted(value) for it, value in fixed.items()})
        answer = self._ask(query.exact(), seconds)
        if answer.outcome != "sat":
            return answer.outcome != "unsat"
        return {it: int(answer.model.get(name_of((it,)), 0)) for it in query.atoms} | fixed

    def require_nonzero(self, divisors: Sequence[Polynomial]) -> None:
        if any(isinstance(self.model(within(it, 0, 0)), dict) for it in divisors):
            raise InputError("an expression divides by something that the conditions let be 0")

    def search(self, condition: Formula, sizes: Sequence[Atom]) -> Model | None:
        """Fixed sizes leave little that is not linear, so some are tried if the solver gives up."""
        found = self.model(condition, _PATIENT / 2)
        for corner in _corners(sizes) if found is True else ():
            if isinstance(found := self.model(condition, _QUICK, corner), dict):
                break
        return found if isinstance(found, dict) else None

    def smallest(self, condition: Formula, model: Model, atoms: Sequence[Atom]) -> Model:
        """Each in turn gets as near to 0 as the solver can take it."""
        fixed: Model = {}
        for atom in (it for it in atoms if it in model):
            low, patience = int(max(atom.low, 0)), 3
            for step in range(_MOST_STEPS):
                if abs(model[atom]) <= low or self.budget.remaining < 3 * _PATIENT:
                    break
                # The least is the likeliest, and then no better than the present.
                most = (
                    (low, abs(model[atom]) - 1)[step] if step < 2 else (low + abs(model[atom])) // 2
                )
                found = self.model(condition & within(atom.value, -most, most), _QUICK / 2, fixed)
                model, low = (found, low) if isinstance(found, dict) else (model, most + 1)
                if (patience := patience - (found is True)) < 0:
                    break
            fixed[atom] = model[atom]
        return model


def _corners(sizes: Sequence[Atom]) -> Iterator[Model]:
    """All but one size at an end of its range."""
    for end in ("low", "high"):
        ends = {it: value for it in sizes if isinstance(value := getattr(it, end), int)}
        yield from ({it: value for it, value in ends.items() if it is not free} for free in sizes)
