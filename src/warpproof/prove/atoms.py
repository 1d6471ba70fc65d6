"""The atoms of polynomials, and the test for zero.

An atom stands for a real number. Most are opaque: a function of normalised arguments. Three kinds
have definitions that the test for zero may unfold:

    sum    a polynomial that got a name, so that it can divide or stay unexpanded
    root   the square root of a polynomial
    exp    e to the power of a monomial; `exp(c * m)` is that atom to the power `c`

Each atom also has a sample value. Samples only steer: they say which equalities are worth proving.
"""

import cmath
import math
import random
from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from warpproof.prove.polynomial import (
    UNIT,
    Frozen,
    Monomial,
    Polynomial,
    accumulate,
    add_product,
    constant,
    difference,
    freeze,
    scaled,
    times,
)
from warpproof.runtime.budget import Budget

UNKNOWN_SIGN, NONNEGATIVE, POSITIVE = 0, 1, 2
MOST_WORK = 6_000_000
"""Terms that one product, or one test for zero, may touch."""
_FEWEST_SPLIT = 64
_COST_OF_A_POWER, _COST_OF_UNFOLDING = 100, 15


class TooLarge(Exception):
    """Expanding would take too long."""


class Swelling(Exception):
    """The forms grow much faster than the graph, and may be better named at its joints."""


class Atom(Struct, frozen=True):
    kind: str
    key: Any
    sign: int
    sample: complex
    """For `exp`, the exponent's."""


class Atoms:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.table: list[Atom] = []
        self.work = 0
        self.patience = math.inf
        """The work past which it raises `Swelling`."""
        self._numbers: dict[tuple[str, Hashable], int] = {}
        self._defined: set[int] = set()
        """The atoms that can be unfolded."""
        self._random = random.Random(0)
        self._input_samples: dict[int, float] = {}
        self._by_sample: dict[str, Frozen] = {}
        self._canonical: dict[Frozen, Frozen] = {}
        self._sums_of_squares: dict[str, Polynomial] = {}

    def atom(self, kind: str, key: Any, sign: int = UNKNOWN_SIGN) -> int:
        number = self._numbers.setdefault((kind, key), len(self.table))
        if number == len(self.table):
            sample = complex(self._random.uniform(0.5, 1.5))
            if kind in ("sum", "root", "exp"):
                sample = self._sample({key: 1} if kind == "exp" else dict(key))[0]
            if kind in ("sum", "root") or (kind == "exp" and self._sum_in(key) is not None):
                self._defined.add(number)
            self.table.append(
                Atom(kind, key, sign, cmath.sqrt(sample) if kind == "root" else sample)
            )
        return number

    def find(self, kind: str, key: Any) -> int | None:
        return self._numbers.get((kind, key))

    def kind(self, atom: int) -> str:
        return "input" if atom < 0 else self.table[atom].kind

    def is_exponential(self, atom: int) -> bool:
        return atom >= 0 and self.table[atom].kind == "exp"

    def atom_sign(self, atom: int) -> int:
        return UNKNOWN_SIGN if atom < 0 else self.table[atom].sign

    def sign(self, poly: Polynomial) -> int:
        """What is plain about its sign, wherever it is defined."""
        best = NONNEGATIVE
        for monomial, coefficient in poly.items():
            term = POSITIVE if coefficient > 0 else UNKNOWN_SIGN
            for atom, power in monomial:
                term = min(
                    term, self.atom_sign(atom) or (NONNEGATIVE if power % 2 == 0 else UNKNOWN_SIGN)
                )
            if term == UNKNOWN_SIGN:
                return UNKNOWN_SIGN
            best = max(best, term)
        return best

    def spend(self, terms: int) -> None:
        if terms > MOST_WORK:
            raise TooLarge
        self.work += terms
        if self.work > self.patience:
            raise Swelling
        self.budget.check()

    def product(self, first: Polynomial, second: Polynomial) -> Polynomial:
        self.spend(len(first) * len(second))
        return add_product({}, first, second)

    def _sample(self, poly: Polynomial) -> tuple[complex, float]:
        """The value, and the size of the terms that it came from."""
        total, size, table, inputs = 0j, 0.0, self.table, self._input_samples
        try:
            for monomial, coefficient in poly.items():
                term: complex = float(coefficient)
                exponent = 0j
                for atom, power in monomial:
                    if atom < 0:
                        if atom not in inputs:
                            inputs[atom] = self._random.uniform(0.2, 1.0) * self._random.choice(
                                (-1, 1)
                            )
                        term *= inputs[atom] ** int(power)
                    elif table[atom].kind == "exp":
                        exponent += table[atom].sample * float(power)
                    else:
                        term *= table[atom].sample ** int(power)
                term = term * cmath.exp(exponent) if exponent else term
                total, size = total + term, size + abs(term)
        except (ArithmeticError, ValueError):
            return cmath.nan, cmath.nan
        return total, size

    def _may_be_zero(self, poly: Polynomial) -> bool:
        value, size = self._sample(poly)
        return not math.hypot(value.real, value.imag) > 1e-9 * size

    def _looks_zero(self, poly: Polynomial) -> bool:
        value, size = self._sample(poly)
        return math.hypot(value.real, value.imag) < 1e-9 * size

    def canonical(self, poly: Polynomial) -> Frozen:
        """The first polynomial seen that is provably equal to this one."""
        frozen = freeze(poly)
        if frozen not in self._canonical:
            value = self._sample(poly)[0] if len(poly) > 1 else cmath.nan
            earlier = (
                self._by_sample.setdefault(f"{value:.7e}", frozen) if value == value else frozen
            )
            is_new = earlier is frozen or not self.is_zero(
                difference(poly, dict(earlier)), everywhere=True
            )
            self._canonical[frozen] = frozen if is_new else earlier
        return self._canonical[frozen]

    def note_sum_of_squares(self, poly: Polynomial) -> None:
        """Expanding one hides its sign, so the normaliser says how it was made."""
        self._sums_of_squares[f"{self._sample(poly)[0]:.7e}"] = dict(poly)

    def is_sum_of_squares(self, poly: Polynomial) -> bool:
        known = self._sums_of_squares and self._sums_of_squares.get(f"{self._sample(poly)[0]:.7e}")
        return bool(known and self.is_zero(difference(poly, known), everywhere=True))

    def is_zero(self, poly: Polynomial, everywhere: bool = False) -> bool:
        """True only if it is zero wherever its denominators are not.

        With `everywhere`, it unfolds only denominators and roots that are always defined.
        """
        if poly and not self._may_be_zero(poly):
            return False
        groups = self._by_exponentials(poly) if len(poly) > _FEWEST_SPLIT else []
        pending, limit = groups or [poly], self.work + MOST_WORK
        try:
            while pending:
                if not (poly := pending.pop()):
                    continue
                self.patience -= _COST_OF_UNFOLDING * len(poly)
                self.spend(len(poly))
                atom = self._newest_defined(poly)
                if atom is None or self.work > limit:
                    return False
                pending += self._without(poly, atom, everywhere)
        except TooLarge:
            return False
        return True

    def _by_exponentials(self, poly: Polynomial) -> list[Polynomial]:
        """Its terms for each key of a softmax, if each group looks zero by itself."""
        groups: dict[Monomial, Polynomial] = {}
        for monomial, coefficient in poly.items():
            weight = frozenset(it for it in monomial if self.is_exponential(it[0]))
            groups.setdefault(weight, {})[monomial] = coefficient
        parts = sorted(groups.values(), key=len)
        return parts if len(parts) > 1 and all(map(self._looks_zero, parts)) else []

    def _newest_defined(self, poly: Polynomial) -> int | None:
        atoms = {atom for atom, _ in UNIT.union(*poly) if atom >= 0}
        return max(atoms & self._defined, default=None)

    def _sum_in(self, monomial: Monomial) -> int | None:
        return max(
            (atom for atom, power in monomial if power > 0 and self.kind(atom) == "sum"),
            default=None,
        )

    def _without(self, poly: Polynomial, atom: int, everywhere: bool) -> list[Polynomial]:
        """Polynomials free of the atom such that, if all are zero, so is `it`."""
        parts: dict[Any, Polynomial] = {0: dict(poly)}
        for factor in [it for it in UNIT.union(*poly) if it[0] == atom]:
            having, own = [it for it in poly if factor in it], frozenset([factor])
            parts[factor[1]] = {it - own: parts[0].pop(it) for it in having}
        parts = {power: part for power, part in parts.items() if part}
        if len(parts) == 1 or all(map(self._looks_zero, sorted(parts.values(), key=len))):
            return list(parts.values())
        kind, key = self.table[atom].kind, self.table[atom].key
        if kind == "exp":
            inner = self._sum_in(key)
            assert inner is not None
            exponent = scaled(dict(self.table[inner].key), 1, times(key, frozenset([(inner, -1)])))
            total: Polynomial = {}
            for power, part in parts.items():
                self.spend(len(part) * len(exponent))
                by = frozenset(
                    (self.atom("exp", m, POSITIVE), c * power) for m, c in exponent.items() if power
                )
                accumulate(total, part, 1, by)
            return [total]
        lowest, step = min(parts), 2 if kind == "root" else 1
        may_divide_by_zero = lowest < 0 and self.table[atom].sign != POSITIVE
        if everywhere and (may_divide_by_zero or (kind == "root" and not self.sign(dict(key)))):
            return [constant(1)]
        self.spend(int(max(parts) - lowest) * _COST_OF_A_POWER)
        # Horner's rule, on each class of powers that the definition can reach.
        totals: list[Polynomial] = [{} for _ in range(step)]
        for power in range(int(max(parts)), int(lowest) - 1, -1):
            at = (power - int(lowest)) % step
            small, large = sorted(
                [self.product(totals[at], dict(key)), parts.get(power, {})], key=len
            )
            totals[at] = accumulate(large, small)
        return totals
