"""What code that only compares has picked from its keys, by the 0-1 principle.

A value that is made of minima and maxima is at least some threshold just if a monotone function
holds of which keys are. So two values with the same function are equal. Indices break ties, which
makes the order strict, and then the same function also says which key is picked.
"""

from collections.abc import Iterable
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from warpproof.prove.diagrams import FALSE, TRUE, Diagrams

Labels = frozenset[tuple[int, int]]
"""Keys with their indices."""


class Value(Struct, frozen=True, cache_hash=True):
    """`FALSE` is minus infinity, and `TRUE` is infinity."""

    pick: int
    struck: "frozenset[Place]" = frozenset()
    """The keys at these places count as `floor`."""
    floor: int = FALSE

    @property
    def is_finite(self) -> bool:
        return self.pick > TRUE and not self.struck


class Place(Struct, frozen=True, cache_hash=True):
    """The index of the key that is picked. Where that value is infinite, it may be anything."""

    value: Value
    labels: Labels
    tie: int = 0
    """Among equal keys, the greater is that with the greater `tie * index`. 0 for a single key."""


@cache
def span(labels: Labels) -> range:
    indices = [index for _, index in labels] or [0]
    return range(min(indices), max(indices) + 1)


def _is_one_to_one(labels: Labels) -> bool:
    return all(len(set(column)) == len(labels) for column in zip(*labels))


class Ranks:
    def __init__(self) -> None:
        self.diagrams = Diagrams()
        self.joined, self.union = cache(self._joined), cache(self._union)
        self._nth = cache(self._nth_of)

    def key_of(self, value: Value) -> int | None:
        return self.diagrams.as_variable(value.pick)

    def _joined(self, neutral: int, a: Value, b: Value) -> Value | None:
        """The greater if the neutral element is `FALSE`, and else the less."""
        context = b if a.pick <= TRUE else a
        if b.pick > TRUE and (b.struck, b.floor) != (context.struck, context.floor):
            return None
        pick = self.diagrams.join(neutral, a.pick, b.pick)
        return replace(context, pick=pick) if pick > TRUE else Value(pick)

    def _union(self, first: Labels, second: Labels) -> Labels | None:
        labels = first | second
        return labels if _is_one_to_one(labels) else None

    def _nth_of(self, number: int, labels: Labels, floor: int) -> Value:
        """Counted from 1, from the end that is away from the floor."""
        count = number if floor == FALSE else len(labels) + 1 - number
        return Value(self.diagrams.at_least(count, (key for key, _ in labels)))

    def settled(self, value: Value) -> Value:
        """The best of what is left once the first few are struck out is the next."""
        if not value.struck:
            return value
        some, count = next(iter(value.struck)), len(value.struck)
        if count >= len(some.labels) or value.pick != self._nth(1, some.labels, value.floor).pick:
            return value
        firsts = (self._nth(it + 1, some.labels, value.floor) for it in range(count))
        if value.struck != {replace(some, value=it) for it in firsts}:
            return value
        return self._nth(count + 1, some.labels, value.floor)

    def settled_place(self, place: Place) -> Place:
        is_alike = all(
            (it.labels, it.tie) == (place.labels, place.tie) for it in place.value.struck
        )
        return replace(place, value=self.settled(place.value)) if is_alike else place

    def struck(self, value: Value, places: Iterable[Place], index: int, floor: int) -> Value | None:
        """A single key, unless one of these readings of an index is its own."""
        if value.struck and value.floor != floor:
            return None
        for place in places:
            if place.value.is_finite and (self.key_of(value), index) in place.labels:
                return Value(value.pick, value.struck | {place}, floor)
        return None
