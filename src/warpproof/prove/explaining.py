"""Says where a proof stopped: the lowest two values that look equal, and are not known to be."""

from collections.abc import Hashable
from contextlib import suppress

from warpproof.graph import show
from warpproof.graph.traversal import walk
from warpproof.prove.atoms import TooLarge
from warpproof.prove.joints import Joints
from warpproof.prove.normal import Normaliser

_MOST_NODES = 5_000
_SPREADS = [1.6**it for it in range(-3, 13)]
"""On a few samples, a maximum would pass for one of its operands."""


def where_stuck(by: Normaliser, reference: int, candidate: int) -> str:
    """Empty if no such floats are found, or if there is too much to look at."""
    terms = by.terms
    ours, theirs = (walk(terms.parts, [root])[0] for root in (reference, candidate))
    if len(ours) + len(theirs) > _MOST_NODES:
        return ""
    samples = [Joints(terms, by.readings, it) for it in _SPREADS]
    for joints in samples:
        joints.extend(reference, candidate)

    def look(ref: int) -> tuple[Hashable, ...]:
        return tuple(it.looks.get(ref) for it in samples)

    partners = {look(ref): ref for ref, _, _ in reversed(ours) if any(look(ref))}
    with suppress(TooLarge):
        for ref in (it for it, _, _ in theirs if look(it) in partners):
            pair = [(it, terms.type_of(it)) for it in (partners[look(ref)], ref)]
            if by.identity(*pair[0]) != by.identity(*pair[1]):
                left, right = (show.formula(terms, *it) for it in pair)
                return f"The proof stops at:\nreference: {left}\ncandidate: {right}"
    return ""
