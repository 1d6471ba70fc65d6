"""What holds each time round a loop.

A trial lap from unknown values shows how each register changes. One that moves by a fixed step is
known exactly, from the count of laps. For the rest, and for the count, invariants are guessed, and
those that do not prove themselves are dropped later.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from msgspec import Struct

from warpproof.bounds.integers import Choice, Opaque, Substitution, limits_of, reduced
from warpproof.bounds.launch import Origin
from warpproof.bounds.terms import (
    TRUE,
    ZERO,
    Atom,
    Formula,
    Polynomial,
    at_least,
    equal,
    literals_of,
    next_number,
)
from warpproof.bounds.values import Number, Value, Values, anything
from warpproof.ir.types import SIGNED

Registers = dict[int, Value]
Claim = Callable[[Polynomial, Mapping[Atom, Polynomial]], Formula]
"""Of the count of laps so far, and of the values of the registers with no fixed step."""
_MOST_GUESSES = 96


class Guess(Struct, eq=False):
    claim: Claim
    flag: Atom
    """1 while the guess stands."""
    assumed: Formula
    conditions: list[tuple[Formula, Formula]] = []
    """Paths and goals: it holds at first, and a lap keeps it."""


class Counter(Struct):
    laps: Atom
    is_first_lapse: Formula = TRUE
    """Steers a counterexample to the first lap on which something wraps."""


class Loop:
    def __init__(self, values: Values, widths: Mapping[int, int], starts: Registers) -> None:
        self.values, self.widths, self.starts = values, widths, starts
        self.counter = Counter(Atom(0))
        self._heads: dict[int, Origin] = {}
        self._steps: dict[int, Polynomial] = {}
        self._irregular: dict[int, Origin] = {}
        self._ends: Registers = {}

    def _unknown(self, register: int) -> Origin:
        atom = Origin(*limits_of(SIGNED[self.widths[register]]))
        atom.first = self.values.raw(self.starts[register], self.widths[register])
        return atom

    def unknowns(self) -> Registers:
        self._since = next_number()
        self._heads = {it: self._unknown(it) for it in self.starts if self.widths[it] > 1}
        return {
            start: Number(self._heads[start].value, self.widths[start])
            if start in self._heads
            else anything(1)
            for start in self.starts
        }

    def _after(
        self,
        laps: Polynomial,
        never_wraps: bool = False,
        others: Mapping[Atom, Polynomial] | None = None,
    ) -> Substitution:
        """From the trial's values to those after some laps."""
        values: dict[Atom, Polynomial] = dict(others or {})
        for register, step in self._steps.items():
            head, type = self._heads[register], SIGNED[self.widths[register]]
            term = head.first + laps * step
            values[head] = (
                term if never_wraps else self.values.wrapped(term, type, self._ends[register])
            )
        return Substitution(values, self._since, never_wraps)

    def learn(self, path: Formula, ends: Registers, promises: list[Formula]) -> None:
        """`path` and `ends` are those with which the trial came round."""
        values, laps, self._ends = self.values, self.counter.laps.value, ends
        self._path, self._promises, self.now = path, promises, dict[int, Value]()
        for register, head in self._heads.items():
            bits = self.widths[register]
            with suppress(Opaque):
                step = Substitution({}, self._since)(
                    reduced(values.raw(ends[register], bits) - head.value, bits)
                )
                self._steps[register], end = step, ends[register]
                self.now[register] = Number(
                    head.first + laps * step, bits, getattr(end, "maker", None)
                )
        self.reached, last_lap = TRUE, dict[Atom, Polynomial]()
        # Simple ones first, since an address is often worked out from a stage's number.
        for register in sorted(self.starts.keys() - self.now.keys(), key=self._complexity):
            self._follow(register, last_lap)
        self.reached &= equal(laps, 0) | self._after(laps - 1, others=last_lap).weakened(path)

    def _complexity(self, register: int) -> tuple[int, int]:
        end = self._ends[register]
        return sum(map(abs, end.term.terms.values())) if isinstance(
            end, Number
        ) else 1 << 99, register

    def _follow(self, register: int, last_lap: dict[Atom, Polynomial]) -> None:
        """For a register with no fixed step. `last_lap` has what is known of the lap before."""
        values, bits, end = self.values, self.widths[register], self._ends[register]
        is_first = equal(laps := self.counter.laps.value, 0)
        before, last = self._after(laps - 1, others=last_lap), anything(1) if bits == 1 else None
        with suppress(Opaque):
            last = (
                before.formula(values.truth(end))
                if bits == 1
                else Number(before(values.raw(end, bits)), bits)
            )
        if last is not None:
            self.now[register] = values.selected(is_first, self.starts[register], last, bits)
            return
        atom = self._irregular[register] = self._unknown(register)
        self.reached &= ~is_first | equal(atom.value, self._signed(self.starts, register))
        self.now[register], term = Number(atom.value, bits), values.raw(end, bits)
        for inner in term.atoms - set(self._heads.values()):
            # Only one value in such an atom's range has these bits.
            if term == inner.value + term.offset and inner.high - inner.low < 1 << bits:
                middle = int(inner.low) + (1 << bits - 1)
                own = values.wrapped(atom.value - term.offset - middle, SIGNED[bits]) + middle
                last_lap.setdefault(inner, own)

    @property
    def is_irregular(self) -> bool:
        return bool(self._irregular)

    def _signed(self, registers: Registers, register: int) -> Polynomial:
        return self.values.exact(registers[register], SIGNED[self.widths[register]])

    def _irregular_values(self, registers: Registers) -> dict[Atom, Polynomial]:
        return {self._heads[it]: self._signed(registers, it) for it in self._irregular}

    def _claims(self) -> Iterator[Claim]:
        def as_stated(formula: Formula) -> Claim:
            return lambda laps, others: self._after(laps, others=others).formula(formula)

        def last_time(formula: Formula) -> Claim:
            return lambda laps, _: (
                equal(laps, 0) | self._after(laps - 1, never_wraps=True).formula(formula)
            )

        yield from map(as_stated, self._promises)
        tests = literals_of(self._path)
        yield from map(last_time, tests)
        ends = (it.term for it in self._ends.values() if isinstance(it, Number))
        choices = [
            it.condition for end in ends for it in sorted(end.atoms) if isinstance(it, Choice)
        ]
        limits = dict.fromkeys(
            it for test in tests + literals_of(*choices) for it in self._limits(test)
        )
        for register in self._irregular:
            yield from self._templates(register, list(limits))

    def _limits(self, test: Formula) -> Iterator[Polynomial]:
        """What a test holds something that changes against."""
        fixed = test.term.only(lambda monomial, _: all(it.number < self._since for it in monomial))
        factors = list((test.term - fixed).terms.values())
        if factors in ([1], [-1]):
            yield from (fixed * -factors[0] + shift for shift in (-1, 0, 1))

    def _templates(self, register: int, limits: list[Polynomial]) -> Iterator[Claim]:
        head, first, values = (
            self._heads[register],
            self._signed(self.starts, register),
            self.values,
        )
        step = values.raw(self._ends[register], self.widths[register]) - head.value

        def beside(limit: Polynomial, rate: int, sign: int) -> Claim:
            return lambda laps, now: (
                equal(laps, 0) | at_least((now[head] - limit - laps * rate) * sign, 0)
            )

        def multiple(bits: int) -> Claim:
            return lambda _, now: equal(values.low_bits(now[head] - first, bits), 0)

        for sign, rate in zip((1, -1), step.range):
            yield from (beside(limit, 0, sign) for limit in dict.fromkeys([first, ZERO, *limits]))
            if isinstance(rate, int) and abs(rate) < 1 << 30:
                yield beside(first, rate, sign)
        yield from map(multiple, range(1, 5))

    def guesses(self) -> list[Guess]:
        found: dict[Formula, Guess] = {}
        laps, now = self.counter.laps.value, self._irregular_values(self.now)
        for claim in self._claims():
            with suppress(Opaque):
                if (holds := claim(laps, now)) is not TRUE and len(found) < _MOST_GUESSES:
                    flag = Atom(0, 1)
                    found.setdefault(holds, Guess(claim, flag, equal(flag.value, 0) | holds))
        earlier = self._after(laps - 2, never_wraps=True).weakened(self._path)
        self.counter.is_first_lapse = ~at_least(laps, 2) | earlier
        return list(found.values())

    def with_conditions(
        self, guesses: list[Guess], entry: Formula, path: Formula, following: Registers
    ) -> list[Guess]:
        first, later = self._irregular_values(self.starts), self._irregular_values(following)
        for guess in guesses:
            guess.conditions = [
                (entry, guess.claim(ZERO, first)),
                (path, guess.claim(self.counter.laps.value + 1, later)),
            ]
        return guesses
