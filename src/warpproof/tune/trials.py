"""Calls a black box on test inputs, and holds its results against descriptors, bit for bit."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle

import numpy as np
from msgspec.structs import replace

from warpproof.graph.hardware import Hardware
from warpproof.graph.refs import Value
from warpproof.ir import accumulation, floats
from warpproof.ir.types import F32, F64, TYPES, Lanes, Type
from warpproof.tune.black_box import BlackBox
from warpproof.tune.descriptor import GemmDescriptor
from warpproof.tune.orders import Runs
from warpproof.tune.prediction import merged, part_sums

Inputs = tuple[Lanes, Lanes]
_STYLES = ((2, 53), (8, 53), (16, 53), (28, 53), (4, 53), (12, 12), (22, 53), (40, 53))
"""How many binades the terms cover, and how many bits the inputs have. A wide accumulator rounds
only over many binades, and 12 bits make ties for what has 11."""
_VANISHING_EXPONENTS = (-40, -154, -1100)
"""Of products just too small for f16, f32 and f64. A tensor core drops the sign of smaller ones."""
_TOTAL_EXPONENT = 11
"""Of a typical sum. That fits in f16, and so does its rounding error in f32."""


def random_inputs(
    box: BlackBox, random: np.random.Generator, parts: Sequence[Runs], has_exact_products: bool
) -> Iterator[Inputs]:
    """Without end. In most, terms cancel in pairs, within each part or across the whole sum.

    The result is then all rounding error. Otherwise a narrow type would hide nearly all that a
    wider one did before it.
    """
    factors = 1 if box.is_sum or has_exact_products else 2
    top = (_TOTAL_EXPONENT - math.log2(box.terms) / 2) / factors
    by_part = [np.concatenate([np.arange(*run) for run in runs]) for runs in parts]

    def matrix(lines: int, type: Type, spread: int, bits: int) -> Lanes:
        shape, largest = (lines, box.terms), floats.largest(type)
        values = random.normal(size=shape) * 2 ** (top - random.uniform(0, spread / factors, shape))
        fractions, exponents = np.frexp(values)
        values = np.ldexp(np.rint(fractions * 2.0**bits), exponents - bits)
        return floats.rounded(values.clip(-largest, largest), type)

    for groups, (spread, bits) in zip(cycle([by_part, [np.arange(box.terms)], []]), cycle(_STYLES)):
        a = matrix(box.rows, box.inputs[0], spread, bits)
        b = matrix(box.columns, box.inputs[1], spread, bits)
        b = b if factors == 2 else np.ones_like(b)
        for terms in groups:
            first, second = random.permutation(terms)[: len(terms) & -2].reshape(2, -1)
            a[:, second], b[:, second] = -a[:, first], b[:, first]
        yield a, b


def vanishing_inputs(box: BlackBox) -> Iterator[Inputs]:
    """Terms that are -0 or round to it. The sign of the result shows where +0 is added."""
    pairs = [(-0.0, 1.0)]
    for exponent in () if box.is_sum else _VANISHING_EXPONENTS:
        a, b = (2.0 ** max(exponent // 2, floats.least_exponent(it)) for it in box.inputs)
        pairs.append((-a, b))
    for a, b in dict.fromkeys(pairs):
        yield np.full((box.rows, box.terms), a), np.full((box.columns, box.terms), b)


def _sample(random: np.random.Generator, lines: int, most: int) -> Lanes:
    """With both ends, where a library's edge cases are."""
    if lines <= most:
        return np.arange(lines)
    return np.array([0, *random.choice(np.arange(1, lines - 1), most - 2, False), lines - 1])


class Trials:
    def __init__(
        self, box: BlackBox, inputs: Iterable[Inputs], random: np.random.Generator, most_lines: int
    ) -> None:
        """Of each result, it keeps at most so many rows and columns."""
        kept = []
        for a, b in inputs:
            rows, columns = (_sample(random, len(it), most_lines) for it in (a, b))
            kept.append((a[rows], b[columns], box(a, b)[np.ix_(rows, columns)]))
        a, b, results = map(np.array, zip(*kept))
        self.a, self.b = floats.encode(a, box.inputs[0]), floats.encode(b, box.inputs[1])
        self.results, self.budget = floats.encode(results.ravel(), F64), box.budget
        self._sums: dict[GemmDescriptor, list[Value]] = {}

    def agree_with(self, descriptor: GemmDescriptor) -> bool:
        """Which NaN a result is does not count."""
        self.budget.check()
        graph = Hardware(accumulation.capability(descriptor.target))
        same = F32.name  # the sums of the parts do not depend on what follows them
        key = replace(descriptor, partials=same, merge=same)
        key = replace(key, merge_adds_zero=False, output_rounding="rn")
        if key not in self._sums:
            self._sums[key] = part_sums(graph, descriptor, self.a, self.b)
        bits = merged(graph, descriptor, self._sums[key])
        predicted = floats.decode(bits, TYPES[descriptor.output])
        return np.array_equal(floats.encode(predicted, F64), self.results)
