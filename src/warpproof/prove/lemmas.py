"""Finds inner values of the two sides that look equal, though they branch in different ways.

A sum of a thousand activations has too many cases to try. But each term can be proved equal to its
partner alone, and can then be replaced by it. Samples only pick the pairs; the prover proves them.
"""

import random
from collections.abc import Hashable
from functools import partial

from warpproof.graph.terms import Terms
from warpproof.graph.traversal import Step, walk
from warpproof.prove.algebra import Algebra
from warpproof.prove.evaluate import Evaluation
from warpproof.prove.normal import Normaliser
from warpproof.prove.witness import Search, drawn

_PIECEWISE = frozenset(["select", "min", "max", "abs", "saturate", "copysign"])
_FEWEST_PIECES, _MOST_NODES = 12, 200_000
"""With fewer pieces, a proof by cases does as well."""


def candidates(
    terms: Terms, search: Search, order: list[Step], refuted: set[int]
) -> list[tuple[int, int]]:
    """The lowest such pairs. The first of each is the reference's, and is defined everywhere."""
    pieces = sum(op.name in _PIECEWISE for _, op, _ in order)
    if pieces < _FEWEST_PIECES or len(order) > _MOST_NODES:
        return []
    samples, draw = [], random.Random(0)
    for spread in (0.25, 1, 2, 4, 8, 32) * 2:
        inputs = drawn(partial(draw.gauss, 0, spread))
        search.budget.check()
        samples.append(Evaluation(search.sources, inputs).run(order).values)

    def look(ref: int) -> Hashable:
        values = [sample[ref] for sample in samples]
        texts = tuple(f"{float(it) + 0.0:.4e}" for it in values if it is not None)
        is_telling = len(texts) == len(values) and len(set(texts)) > 1
        return (terms.type_of(ref), texts) if is_telling else None

    theirs = dict.fromkeys(ref for ref, _, _ in walk(terms.parts, search.roots[:1])[0])
    partners = {look(ref): ref for ref in reversed(theirs)} | {None: 0}
    branching, above, pairs = set[int](), set[int](), []
    for ref, op, operands in order:
        if ref in theirs or ref in search.roots:
            continue
        if not above.isdisjoint(operands):
            above.add(ref)
        elif op.name in _PIECEWISE or not branching.isdisjoint(operands):
            branching.add(ref)
            if op.type.bits > 1 and ref not in refuted and (partner := partners.get(look(ref))):
                above.add(ref)
                pairs.append((partner, ref))
    normaliser = Normaliser(terms, Algebra(search.budget))
    return [pair for pair in pairs if normaliser.is_always_defined(pair[0])]
