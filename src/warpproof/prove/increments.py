"""Proves two running sums equal from the last two that were, as in a scan.

Each prefix of a scan is a long sum, so their normal forms together are quadratic. What two
neighbours have in common cancels in the graph, and only a few terms are left.
"""

import heapq

from warpproof.graph.refs import NODE
from warpproof.graph.terms import Terms
from warpproof.ir.operations import binary, only_changes_format

_SIGNS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}
_MOST_STEPS = 1 << 12


def remainder(terms: Terms, last: tuple[int, int], own: tuple[int, int]) -> dict[int, int] | None:
    """The gap of one pair less that of the last, as multiples of what is no sum.

    It has every term that may be undefined, even one that cancels, unless the last pair has it.
    None if little cancels.
    """
    factors: dict[int, int] = {}
    pending, defined = list[int](), set[int]()

    def add(ref: int, factor: int, is_defined: bool) -> None:
        defined.update([ref] * is_defined)
        if ref not in factors and NODE <= ref < 0:
            heapq.heappush(pending, -ref)  # the latest first, so that all its users are done
        factors[ref] = factors.get(ref, 0) + factor

    for ref, factor in zip((*own, *last), (1, -1, -1, 1)):
        add(ref, factor, ref in last)
    for _ in range(_MOST_STEPS):
        if not pending:
            return {ref: it for ref, it in factors.items() if it or ref not in defined}
        if not factors[ref := -heapq.heappop(pending)] and ref in defined:
            continue
        op, operands = terms.parts(ref)
        if op.name == "fma" and operands[2] <= 0:
            product = terms.graph.node(
                binary("mul", op.type).code, *map(terms.graph.as_ref, operands[:2])
            )
            op, operands = binary("add", op.type), (product, operands[2])
        signs = (1,) if only_changes_format(op) else _SIGNS.get(op.name, ())
        if signs and op.type.is_float and max(operands) <= 0:
            factor = factors.pop(ref)
            for operand, sign in zip(operands, signs):
                add(operand, sign * factor, ref in defined)
    return None
