"""The values under one element of an output, at one input and at two that are very near it.

A value's two *slopes* say how it moves with the inputs. They tell it from other values whatever
constant it is multiplied by, so two kernels that scale in different places still meet.
"""

import math
import random
from bisect import bisect_left, insort
from collections.abc import Callable
from typing import Any

from gmpy2 import mpfr
from msgspec import Struct

from warpproof.graph.terms import Terms
from warpproof.graph.traversal import Step, walk
from warpproof.ir.operations import Operation
from warpproof.ir.types import Type
from warpproof.prove.evaluate import Evaluation, Number

Inputs = Callable[[int, Type], Number]
_NUDGE, _TOLERANCE = 2.0**-60, 1e-5


def are_near(a: float, b: float, floor: float = 0) -> bool:
    return a == b or abs(a - b) <= _TOLERANCE * (abs(a) + floor)


class Sample(Struct, frozen=True):
    value: float
    slopes: tuple[float, float]

    def times(self, other: "Sample") -> "Sample":
        (a, b), (c, d) = self.slopes, other.slopes
        return Sample(self.value * other.value, (a + c, b + d))


class _Unshifted(Evaluation):
    """Takes each maximum for 0. An online softmax is then a plain one."""

    def _function(self, op: Operation) -> Callable[..., Number]:
        is_shift = op.name == "max" and op.type.is_float
        return (lambda *_: mpfr(0)) if is_shift else super()._function(op)


class Cone:
    def __init__(self, terms: Terms, root: int, type: Type) -> None:
        self.terms, self.type, self.root = terms, type, terms.read(root, type)
        self.order, self.uses = walk(terms.parts, [self.root])
        self.steps: dict[int, Step] = {it[0]: it for it in self.order}
        self._evaluations: list[Evaluation] = []

    def evaluation(self, inputs: Inputs, is_unshifted: bool = False) -> Evaluation:
        kind = _Unshifted if is_unshifted else Evaluation
        return kind(self.terms.graph.sources, inputs).run(self.order)

    def result(self, evaluation: Evaluation) -> float:
        value = evaluation.value(self.root, self.type)
        return math.nan if value is None else float(value)

    def measure(self, inputs: Inputs, is_unshifted: bool) -> None:
        def nudged(direction: int) -> Inputs:
            def value(ref: int, type: Type) -> Number:
                step = random.Random(ref << 1 | direction).uniform(-_NUDGE, _NUDGE)
                plain = inputs(ref, type)
                return plain * (1 + mpfr(step, 256)) if type.is_float else plain

            return value

        nearby = inputs, nudged(0), nudged(1)
        self._evaluations = [self.evaluation(it, is_unshifted) for it in nearby]

    def raw(self, ref: int, type: Type) -> Number:
        return self._evaluations[0].value(ref, type)

    def sample(self, ref: int, type: Type) -> Sample:
        values: list[Any] = [it.value(ref, type) for it in self._evaluations]
        if None in values:
            return Sample(math.nan, (0, 0))
        first = values[0]
        if not type.is_float or not first or not math.isfinite(first):
            return Sample(float(first), (0, 0))
        a, b = (float((it - first) / first) / _NUDGE for it in values[1:])
        return Sample(float(first), (a, b))


class Families:
    """Numbers the values so that those which differ by a constant factor share a number."""

    def __init__(self) -> None:
        self._sorted: list[tuple[float, float, int]] = []
        self._flat: dict[float, int] = {}
        """Integers have no slopes."""
        self.members: list[list[float]] = []

    def find(self, sample: Sample) -> int | None:
        first, second = sample.slopes
        if not (first or second):
            return self._flat.get(sample.value)
        reach = _TOLERANCE * (abs(first) + 1e-3)
        for at in range(bisect_left(self._sorted, (first - reach,)), len(self._sorted)):
            one, other, number = self._sorted[at]
            if one > first + reach:
                break
            if are_near(second, other, 1e-3):
                return number
        return None

    def add(self, sample: Sample) -> int:
        if (number := self.find(sample)) is None:
            number = len(self.members)
            self.members.append([])
            if any(sample.slopes):
                insort(self._sorted, (*sample.slopes, number))
            else:
                self._flat[sample.value] = number
        self.members[number].append(sample.value)
        return number

    def has(self, sample: Sample) -> bool:
        number = self.find(sample)
        return number is not None and any(are_near(sample.value, v) for v in self.members[number])
