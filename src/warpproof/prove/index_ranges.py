"""Guesses the values of an index input for which some gathers stay in bounds.

A range is the user's to keep only if the kernel passes the index on as it comes, so that the offset
runs away with it. Where a clamp, a mask or a guard holds the offset back, the kernel has set the
limit itself, and no range is offered. The prover checks each guess.
"""

from collections.abc import Iterable

import numpy as np

from warpproof.graph.refs import BITS, REFS, is_node, source_of
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import Parts, walk
from warpproof.ir.operations import meaning
from warpproof.ir.types import Lanes, Type

Range = tuple[int, int]
"""Both ends are in it."""
_FAR = 1 << 30
"""An offset this far from where it started may wrap at the next step."""


def whole_range(type: Type) -> Range:
    return (-type.sign, type.sign - 1) if type.is_signed else (0, type.mask)


def down_to_indices(terms: Terms, ref: int) -> Parts:
    """An index is an element of an input, which may itself have been gathered."""
    operation, operands = terms.parts(ref)
    return operation, () if operation.name == "gather" else operands


def source_of_index(terms: Terms, ref: int) -> int:
    return int(terms.graph.parts(ref)[0].detail if is_node(ref) else source_of(ref))


class Reads:
    """Gathers that depend on the same indices. `names` gives equal indices one ref."""

    def __init__(
        self, terms: Terms, faults: list[int], offsets: list[int], names: dict[int, int]
    ) -> None:
        self.faults, self.offsets, self.names = faults, offsets, names
        steps = walk(lambda ref: down_to_indices(terms, ref), faults + offsets)[0]
        self.steps = [step for step in steps if step[0] not in names]
        sources = terms.graph.sources
        self.types = {it: sources[source_of_index(terms, it)].type for it in names.values()}

    def form(self) -> tuple[object, ...]:
        """The same for reads that differ only in their indices."""
        numbers = {name: -1 - at for at, name in enumerate(self.types)}
        numbers = {ref: numbers[name] for ref, name in self.names.items()}
        numbers |= {step[0]: -1 - len(self.types) - at for at, step in enumerate(self.steps)}
        steps = ((it, *(numbers.get(ref, ref) for ref in refs)) for _, it, refs in self.steps)
        return (*self.types.values(), *steps)

    def _at(self, values: dict[int, Lanes]) -> tuple[Lanes, Lanes]:
        """For each point, whether a read is a fault; and each read's offset there."""
        known = {ref: values[name] for ref, name in self.names.items()}
        count = len(next(iter(values.values())))
        with np.errstate(all="ignore"):
            for ref, operation, operands in self.steps:
                given = [known[it] if it < 0 else np.full(count, it, BITS) for it in operands]
                if operation.name in ("div", "rem"):
                    given[1] = np.maximum(given[1], 1)
                known[ref] = np.asarray(meaning(operation)(*given), BITS)

        def table(refs: list[int]) -> Lanes:
            return np.array([known[it] if it < 0 else np.full(count, it, BITS) for it in refs])

        return np.asarray(table(self.faults).any(axis=0)), table(self.offsets).view(REFS)

    def _along(
        self, index: int, points: list[int], corners: list[dict[int, int]]
    ) -> tuple[Lanes, Lanes]:
        """With the other indices at each corner. The distances are from the first point."""
        bad, distances = np.zeros(len(points), bool), np.zeros(len(points))
        for corner in corners:
            values = {it: self._bits(it, [value] * len(points)) for it, value in corner.items()}
            faults, offsets = self._at(values | {index: self._bits(index, points)})
            bad |= faults
            distances = np.maximum(distances, np.abs(offsets - 1.0 * offsets[:, :1]).max(axis=0))
        return bad, distances

    def _bits(self, index: int, values: Iterable[int]) -> Lanes:
        return np.array([it & self.types[index].mask for it in values], BITS)

    def ranges(self, known: list[Range]) -> list[Range]:
        """For each index, starting from what other gathers need of it."""
        found = dict(zip(self.types, known))
        for small in (0, *(1 << power for power in range(16))):
            start = {it: min(max(small, low), high) for it, (low, high) in found.items()}
            if not self._at({it: self._bits(it, [value]) for it, value in start.items()})[0][0]:
                break
        else:
            return known

        def reach(index: int) -> float:
            return float(self._along(index, [start[index], start[index] + 64], [start])[1][1])

        corners = [start, dict(start)]
        for index in sorted(found, key=reach, reverse=True):  # a row before its column
            ends = zip(found[index], whole_range(self.types[index]))
            low, high = (
                self._end(index, start[index], end, end != limit, corners) for end, limit in ends
            )
            found[index] = low, high
            corners = [corners[0] | {index: low}, corners[1] | {index: high}]
        return list(found.values())

    def _end(
        self, index: int, start: int, limit: int, is_limited: bool, corners: list[dict[int, int]]
    ) -> int:
        """The last good value on the way to the limit, if it is for the user to stay within."""
        length, sign = abs(limit - start), 1 if limit > start else -1
        steps = {0, length * 7 // 8, length, *(1 << it for it in range(length.bit_length()))}
        points = [start + sign * step for step in sorted(steps)]
        bad, distances = self._along(index, points, corners)
        if not (first := int(bad.argmax())):
            return limit
        last = max(first, int(np.append(distances[:-1] >= _FAR, True).argmax()))
        runs_away = bad[first : last + 1].all() and distances[last] > distances[last - 1]
        if not (runs_away or is_limited):
            return limit
        good, wrong = points[first - 1 : first + 1]
        while abs(wrong - good) > 1:
            middle = (good + wrong) // 2
            is_bad = self._along(index, [middle], corners)[0][0]
            good, wrong = (good, middle) if is_bad else (middle, wrong)
        return good
