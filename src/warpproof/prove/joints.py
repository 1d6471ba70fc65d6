"""Finds where the two sides of a recurrence meet, such as its state after each step.

A normal form gets a name there, the same on both sides. Each step is then proved from the names
of the step before, and nothing is multiplied out. Samples only say where; a name is exact.
"""

import random
from collections import defaultdict
from collections.abc import Hashable
from functools import partial

import gmpy2

from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.prove.evaluate import Evaluation, as_read
from warpproof.prove.literals import Idealised
from warpproof.prove.witness import drawn

_BITS_COMPARED = 100


class Joints:
    def __init__(self, terms: Terms, readings: Idealised, spread: float = 1) -> None:
        inputs = drawn(partial(random.Random(spread).uniform, -spread, spread))
        self.terms = terms
        self._sample = Evaluation(terms.graph.sources, inputs, partial(as_read, readings))
        self.looks: dict[int, Hashable] = {}
        self.nodes: dict[Hashable, list[int]] = defaultdict(list)
        self._seen: tuple[set[Hashable], ...] = set(), set()

    def extend(self, reference: int, candidate: int) -> None:
        values = self._sample.values
        for root, seen in zip((reference, candidate), self._seen):
            self._sample.run(order := walk(self.terms.parts, [root], values)[0])
            for ref, op, _ in order:
                if op.type.is_float and values[ref]:
                    seen.add(self.looks.setdefault(ref, gmpy2.mpfr(values[ref], _BITS_COMPARED)))
                    self.nodes[self.looks[ref]].append(ref)

    def __contains__(self, ref: int) -> bool:
        look = self.looks.get(ref)
        return look in self._seen[0] and look in self._seen[1]
