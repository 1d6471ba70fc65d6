"""Proves an equality by cases, on the signs of what its comparisons and maxima look at."""

from warpproof.graph.refs import NODE
from warpproof.ir.types import Type
from warpproof.prove.algebra import Supposition
from warpproof.prove.normal import Normaliser
from warpproof.prove.polynomial import as_multiple, constant, difference, scaled

_MOST_CASES = 120
_MOST_WORK = 400_000


def are_equal(parent: Normaliser, reference: int, candidate: int, type: Type) -> bool:
    """Each case is below, at or above one threshold, so together they cover every input."""
    algebra, limit = parent.algebra, parent.algebra.work + _MOST_WORK
    pending: list[list[Supposition]] = [[]]
    try:
        for _ in range(_MOST_CASES):
            if not pending or algebra.work > limit:
                break
            algebra.supposed, algebra.first_undecided = pending.pop(), None
            case = parent.for_a_case()
            for supposition in algebra.supposed:
                single = as_multiple(dict(supposition.base))
                if supposition.sign == 0 and single and single[0] < NODE:
                    case.fixed[single[0]] = constant(supposition.threshold)
            if case.are_equal(reference, candidate, type, may_be_vacuous=bool(algebra.supposed)):
                continue
            if (question := algebra.first_undecided) is None:
                return False
            gap = difference(dict(question[0]), constant(question[1]))
            signs = (it for it in (0, -1, 1) if not (it and algebra.sign(scaled(gap, -it))))
            pending += [[*algebra.supposed, Supposition(*question, sign)] for sign in signs]
        return not pending
    finally:
        algebra.supposed = []
