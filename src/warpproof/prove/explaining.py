"""Says where a proof stopped: the lowest two values that look equal, and are not known to be."""

from contextlib import suppress

from warpproof.graph import show
from warpproof.graph.traversal import walk
from warpproof.prove.atoms import TooLarge
from warpproof.prove.joints import Joints
from warpproof.prove.normal import Normaliser

_MOST_NODES = 20_000


def where_stuck(by: Normaliser, reference: int, candidate: int) -> str:
    """Empty if no such floats are found, or if there is too much to look at."""
    terms = by.terms
    ours, theirs = (walk(terms.parts, [root])[0] for root in (reference, candidate))
    if len(ours) + len(theirs) > _MOST_NODES:
        return ""
    (joints := Joints(terms, by.readings)).extend(reference, candidate)
    partners = {joints.looks[ref]: ref for ref, _, _ in reversed(ours) if ref in joints}
    with suppress(TooLarge):
        for ref in (it for it, _, _ in theirs if it in joints):
            pair = [(it, terms.type_of(it)) for it in (partners.get(joints.looks[ref], ref), ref)]
            if by.identity(*pair[0]) != by.identity(*pair[1]):
                left, right = (show.formula(terms, *it) for it in pair)
                return f"The proof stops at:\nreference: {left}\ncandidate: {right}"
    return ""
