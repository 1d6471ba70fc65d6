"""Integers as one member of a set has them, and how they shift for the other members.

One member, the *representative*, is run. Each thing that it decides by such an integer adds a
condition on the shift. Those who meet all conditions would have decided alike, and are its class.
The conditions are evaluated for every member, so no solver is involved.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from warpproof.graph.arrays import distinct
from warpproof.graph.refs import REFS
from warpproof.ir.types import S64, Lanes
from warpproof.runtime.budget import Budget

LEAST, MOST = -(1 << 63), (1 << 63) - 1
_MOST_CELLS, _LONGEST_CHUNK = 1 << 24, 1 << 16


class Atom(Struct, eq=False):
    """A function of its operands' values. With no operands, it takes the members' numbers."""

    function: Callable[..., Lanes]
    operands: "tuple[Shift, ...]"


class Shift(Struct, frozen=True, cache_hash=True):
    """A sum of multiples of atoms, modulo 2^64. It is 0 for the representative."""

    terms: frozenset[tuple[Atom, int]] = frozenset()

    @staticmethod
    def _of(terms: dict[Atom, int]) -> "Shift":
        wrapped = ((atom, S64.signed_value(it & S64.mask)) for atom, it in terms.items())
        return Shift(frozenset(term for term in wrapped if term[1]))

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: "Shift") -> "Shift":
        if not (self and other):
            return self or other
        terms = Counter(dict(self.terms))
        terms.update(dict(other.terms))
        return Shift._of(terms)

    def __sub__(self, other: "Shift") -> "Shift":
        return self + other * -1

    def __mul__(self, factor: int) -> "Shift":
        return Shift._of({atom: it * factor for atom, it in self.terms})

    def is_multiple_of(self, power_of_two: int) -> bool:
        """On the face of it."""
        return not any(factor % power_of_two for _, factor in self.terms)


STILL = Shift()


class Conditions:
    """What a member must meet to be in the representative's class."""

    def __init__(self, representative: int, budget: Budget) -> None:
        self.representative, self._budget = representative, budget
        self._ranges: dict[Shift, tuple[int, int]] = {}
        self._atoms: dict[Hashable, Shift] = {}

    def within(self, shift: Shift, low: int = LEAST, high: int = MOST) -> None:
        assert low <= 0 <= high
        if shift:
            least, most = self._ranges.get(shift, (LEAST, MOST))
            self._ranges[shift] = max(low, least), min(high, most)

    def pin(self, shift: Shift) -> None:
        self.within(shift, 0, 0)

    def isolate(self) -> None:
        """Leaves the representative alone in its class."""
        self.pin(self.of_members("number", lambda members: members))

    def align(self, shift: Shift, power_of_two: int) -> None:
        if not shift.is_multiple_of(power_of_two):
            key = "aligned", power_of_two
            self.pin(self.derived(key, lambda own: own & (power_of_two - 1), shift))

    def of_members(self, key: Hashable, function: Callable[[Lanes], Lanes]) -> Shift:
        """The shift of a function of the member's number. One key names one function."""
        own = function(np.array([self.representative])).item()
        return self._atom(key, Atom(lambda members: function(members) - own, ()))

    def derived(self, key: Hashable, function: Callable[..., Lanes], *shifts: Shift) -> Shift:
        """The function must give 0 where all of the shifts are 0, and not raise on any."""
        return self._atom((key, shifts), Atom(function, shifts)) if any(shifts) else STILL

    def _atom(self, key: Hashable, atom: Atom) -> Shift:
        return self._atoms.setdefault(key, Shift(frozenset([(atom, 1)])))

    def _chunks(self, members: Lanes) -> Iterator["_Values"]:
        step = min(max(_MOST_CELLS // (len(self._atoms) + 1), 1), _LONGEST_CHUNK)
        for start in range(0, len(members), step):
            yield _Values(members[start : start + step], self._budget)

    def met_by(self, members: Lanes) -> Lanes:
        """Those that meet all conditions."""
        kept = []
        for chunk in self._chunks(members):
            for shift, (low, high) in self._ranges.items():
                values = chunk.of(shift)
                if values.min() < low or values.max() > high:
                    chunk.keep((values >= low) & (values <= high))
                if not len(chunk.members) or chunk.members.tolist() == [self.representative]:
                    break
            kept.append(chunk.members)
        return np.concatenate(kept)

    def values(self, shift: Shift, members: Lanes) -> Lanes:
        return np.concatenate([chunk.of(shift) for chunk in self._chunks(members)])


class _Values:
    """Those of the atoms, for some members."""

    def __init__(self, members: Lanes, budget: Budget) -> None:
        self.members, self._budget = members, budget
        self._known: dict[Atom, Lanes] = {}

    def keep(self, chosen: Lanes) -> None:
        self.members = self.members[chosen]
        self._known = {atom: values[chosen] for atom, values in self._known.items()}

    def of(self, shift: Shift) -> Lanes:
        pending = [atom for atom, _ in shift.terms]
        while pending:  # a loop can make a long chain of atoms
            atom = pending[-1]
            needed = [it for own in atom.operands for it, _ in own.terms if it not in self._known]
            pending += needed
            if not needed and pending.pop() not in self._known:
                self._budget.check()
                operands = list(map(self._sum, atom.operands)) or [self.members]
                self._known[atom] = atom.function(*operands)
        return self._sum(shift)

    def _sum(self, shift: Shift) -> Lanes:
        total = np.zeros(len(self.members), REFS)
        for atom, factor in shift.terms:
            total += self._known[atom] if factor == 1 else self._known[atom] * factor
        return total


class Index(Struct, eq=False):
    """The representative's integers, which all shift by one amount."""

    values: Lanes
    shift: Shift
    conditions: Conditions

    def moved_to(self, values: Lanes) -> "Index":
        return Index(np.asarray(values), self.shift, self.conditions)

    def fixed(self, values: Lanes) -> "Index":
        """Others, which do not shift."""
        return Index(np.asarray(values), STILL, self.conditions)

    @property
    def flat(self) -> "Index":
        return self.moved_to(self.values.ravel())

    def pinned(self) -> Lanes:
        self.conditions.pin(self.shift)
        return self.values

    def __getitem__(self, key: Any) -> "Index":
        return self.moved_to(self.values[key])

    def __add__(self, other: "Index | Lanes | int") -> "Index":
        if isinstance(other, Index):
            return Index(self.values + other.values, self.shift + other.shift, self.conditions)
        return self.moved_to(self.values + other)

    def __mul__(self, factor: int) -> "Index":
        return Index(self.values * factor, self.shift * factor, self.conditions)

    def __lt__(self, limit: int) -> Lanes:
        is_below: Lanes = self.values < limit
        if self.shift:
            low = limit - int(self.values.min(where=~is_below, initial=MOST))
            high = limit - 1 - int(self.values.max(where=is_below, initial=LEAST))
            self.conditions.within(self.shift, low, high)
        return is_below

    def is_within(self, limit: int) -> Lanes:
        """From 0 up to it."""
        is_inside: Lanes = (self < limit) & ~(self < 0)
        return is_inside

    def __divmod__(self, divisor: int) -> "tuple[Index, Index]":
        """Rounds down. All quotients must shift by one amount too."""
        quotients, rests = np.divmod(self.values, divisor)
        if divisor == 1 or not (self.shift and rests.size):
            return self.moved_to(quotients), self.fixed(rests)
        least = int(rests.min())
        carry = self.conditions.derived(
            ("quotient", least, divisor), lambda own: (own + least) // divisor, self.shift
        )
        rest = self.shift - carry * divisor
        self.conditions.within(rest, high=divisor - 1 - int(rests.max()))
        return Index(quotients, carry, self.conditions), Index(rests, rest, self.conditions)

    def distinct(self) -> "Index":
        """In order."""
        return self.moved_to(distinct(self.values))


def on_distinct(function: Callable[[Lanes], Lanes], width: int) -> Callable[[Lanes], Lanes]:
    """For a function that takes a column of shifts, and spends `width` cells on each."""

    def each(shifts: Lanes) -> Lanes:
        column, positions = np.unique(shifts, return_inverse=True)
        step = max(_LONGEST_CHUNK // width, 1)
        parts = [function(column[at : at + step, None]) for at in range(0, len(column), step)]
        results: Lanes = np.concatenate(parts).astype(REFS)[positions]
        return results

    return each
