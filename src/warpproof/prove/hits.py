"""An arg-maximum that is found as the first or last index whose key equals the maximum."""

from msgspec import Struct

from warpproof.ir.operations import Operation
from warpproof.prove.diagrams import FALSE, TRUE
from warpproof.prove.ranks import Labels, Place, Ranks, Value, span


class Hits(Struct, frozen=True, cache_hash=True):
    """The first or last index whose key equals `best`, or else `default`."""

    best: Value
    keys: frozenset[Value]
    labels: Labels
    default: int
    name: str = ""


def merged(ranks: Ranks, op: Operation, one: Hits, other: Hits) -> tuple[Hits, list[Place]] | None:
    """The `min` or `max` of two, and its readings as the place of a pick."""
    labels = ranks.union(one.labels, other.labels)
    is_alike = (one.best, one.default) == (other.best, other.default)
    if labels is None or not is_alike or not {one.name, other.name} <= {"", op.name}:
        return None
    hits = Hits(one.best, one.keys | other.keys, labels, one.default, op.name)
    default, indices = op.type.signed_value(hits.default), span(labels)
    if labels and (default > indices[0] if op.name == "max" else default < indices[-1]):
        return None
    places, direction = [], 1 if op.name == "max" else -1
    if labels:
        for neutral, tie in ((FALSE, direction), (TRUE, -direction)):
            value: Value | None = Value(neutral)
            for key in sorted(hits.keys, key=lambda it: ranks.key_of(it) or 0):
                value = value and ranks.joined(neutral, value, key)
            if value and ranks.settled(value) == hits.best:
                places.append(Place(value, labels, tie))
    return hits, places
