"""Finds a black box's order of summation, from inputs that cancel.

Two terms are huge and opposite, and the others are units. A unit that is added to either before
they meet is lost. So the units that are lost count the smallest subtree that holds both.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from operator import itemgetter

import numpy as np
from msgspec import Struct

from warpproof.findings import Stop, count
from warpproof.ir import floats
from warpproof.ir.types import Lanes, Type
from warpproof.tune.black_box import BlackBox
from warpproof.tune.orders import Order, canonical


class Scale(Struct, frozen=True):
    huge: int
    unit: int
    """Both are exponents of two."""
    most_units: int
    """In one sum. They must add up exactly, and yet vanish beside a huge term."""


_SCALES = (
    Scale(100, 0, 1 << 24),
    Scale(100, 0, 1 << 8),  # where partial sums are bf16
    Scale(15, -24, 1 << 11),  # where anything is f16
    Scale(15, -18, 1 << 6),  # for 8-bit floats
    Scale(15, -14, 1 << 3),  # where subnormals are flushed
)
"""The types inside the box are not known, so these are tried in turn."""


class _Inconsistent(Exception):
    """The answers fit no tree."""


class _Group(Struct):
    """Terms that make up one or more whole addends of a step."""

    terms: list[int]
    step: list[int]
    outsider: list[int]
    """Another term under that step, if any. It is lost only to terms that meet at the step."""


class _Question(Struct):
    number: int
    pair: tuple[int, int]
    units: Lanes


def recover(box: BlackBox, random: np.random.Generator) -> Order:
    """Raises `Stop` if the answers fit no tree."""
    for scale in _SCALES:
        if (factors := _factors(box, scale)) is not None:
            with suppress(_Inconsistent):
                return _Search(box, scale, factors, random).order()
    causes = "it may vary by element, by call or with the values, or be compensated"
    raise Stop("unknown", f"the results fit no one order of summation: {causes}")


def _holds(type: Type, values: Lanes) -> bool:
    return np.array_equal(floats.rounded(values, type), values)


def _factors(box: BlackBox, scale: Scale) -> Lanes | None:
    """For `a` and for `b`, its share of a huge term and of a unit."""
    exponents = np.array([scale.huge, scale.unit])
    shares = [[exponents, 0 * exponents]]
    if not box.is_sum:
        shares = [*shares, shares[0][::-1]][:: -1 if box.columns > box.rows else 1]
        shares.append([exponents - exponents // 2, exponents // 2])
    for factors in 2.0 ** np.array(shares):
        if all(map(_holds, box.inputs, factors)) and _holds(box.output, factors[:, 1:].prod(0)):
            return np.array(factors)
    return None


class _Search:
    def __init__(
        self, box: BlackBox, scale: Scale, factors: Lanes, random: np.random.Generator
    ) -> None:
        self.box, self.factors, self.random = box, factors, random
        self.most_units = min(scale.most_units, 1 << box.output.precision)
        self.steps: list[list[int]] = []
        self.placed = 0

    def order(self) -> Order:
        """Splits every group about one of its terms, as quicksort does, a round at a time."""
        terms = self.box.terms
        self.box.budget.stage = lambda: (
            f"probing, {self.placed:,} of {count(terms, 'term')} placed"
            f" after {count(self.box.calls, 'call')}"
        )
        groups = [_Group(list(range(terms)), [], [])]
        while groups:
            self.placed += len(groups)
            lost = iter(self._lost(groups))
            answers = [list(islice(lost, len(it.terms) - 1)) for it in groups]
            groups = [smaller for it in zip(groups, answers) for smaller in self._split(*it)]
        return canonical(terms, self.steps)

    def _split(self, group: _Group, lost: list[int]) -> Iterator[_Group]:
        """Follows the group's first term up the tree. Each step on the way adds other terms."""
        pivot, *others = group.terms
        below, size = pivot, 1
        for number, pairs in groupby(sorted(zip(lost, others)), key=itemgetter(0)):
            terms = [term for _, term in pairs]
            size += len(terms)
            if len(terms) > 0.75 * len(group.terms):  # the first term may always be a poor pivot
                terms.insert(0, terms.pop(self.random.integers(len(terms))))
            if number == size:
                self.steps.append([below])
                below = self.box.terms + len(self.steps) - 1
                yield _Group(terms, self.steps[-1], [pivot])
            elif number == len(group.terms) + len(group.outsider):
                yield _Group(terms, group.step, group.outsider)
            else:
                raise _Inconsistent
        group.step.append(below)

    def _questions(self, groups: list[_Group]) -> Iterator[_Question]:
        number = 0
        for group in groups:
            members = np.array(group.terms[1:] + group.outsider, int)
            for other in group.terms[1:]:
                units = members[members != other]
                for start in range(0, len(units), self.most_units):
                    own = units[start : start + self.most_units]
                    yield _Question(number, (group.terms[0], other), own)
                number += 1

    def _lost(self, groups: list[_Group]) -> list[int]:
        """For each group's first term with each other one, how many terms vanish, with the two."""
        box, lost = self.box, [2] * sum(len(it.terms) - 1 for it in groups)
        # A matrix whose factors are all alike serves every question, and the other has one a row.
        sides = [side for side in (0, 1) if self.factors[side, 0] != self.factors[side, 1]]
        questions, width = self._questions(groups), min((box.rows, box.columns)[it] for it in sides)
        while batch := list(islice(questions, width)):
            for question, left in zip(batch, self._units_left(batch, sides).tolist()):
                if not (0 <= left <= len(question.units) and left.is_integer()):
                    raise _Inconsistent
                lost[question.number] += len(question.units) - int(left)
        return lost

    def _units_left(self, batch: list[_Question], sides: list[int]) -> Lanes:
        box, asked = self.box, np.arange(len(batch))
        matrices = [
            np.full((lines, box.terms), float(side not in sides))
            for side, lines in enumerate((box.rows, box.columns))
        ]
        for side in sides:
            huge, unit = self.factors[side]
            for line, question in zip(matrices[side], batch):
                line[question.units], line[list(question.pair)] = unit, huge
                line[question.pair[1]] *= -1 if side == sides[0] else 1
        results = box(*matrices)[asked * (0 in sides), asked * (1 in sides)]
        left: Lanes = results / self.factors[:, 1].prod()
        return left
