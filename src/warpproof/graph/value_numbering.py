"""Numbers values so that two get one number only if they are computed in the same way."""

from collections.abc import Hashable

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import CLOSED, INDEX_MASK, REFS, is_node
from warpproof.graph.store import BOX
from warpproof.graph.traversal import walk
from warpproof.ir.operations import COMMUTATIVE, OPERATIONS, Operation, operation
from warpproof.ir.types import Lanes

_FEWEST_COPIES = 32


def _distinct_pairs(left: Lanes, right: Lanes) -> tuple[Lanes, Lanes]:
    order = np.lexsort((left, right))
    left, right, is_first = left[order], right[order], np.ones(len(order), bool)
    is_first[1:] = (left[1:] != left[:-1]) | (right[1:] != right[:-1])
    return left[is_first], right[is_first]


class ValueNumbering:
    """Equal trees, up to commutativity, share a number: the ref of the first that was seen.

    An `fma` counts as the `mul` and `add` that it fuses, as a compiler may treat it. In a butterfly
    that starts from products, each lane fuses its own, and so rounds a little differently.
    That is not so where bits are compared.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._numbers: dict[int, int] = {}
        self._twins = np.zeros(0, REFS)
        """For each node, one that it is known to be a copy of."""
        self._first: dict[Hashable, int] = {}
        self._fused: dict[int, int] = {}
        """For the number of a sum that was first seen as an `fma`, the number of its product."""
        self.rounds_apart = False
        """Whether two trees have shared a number, although they fuse different products."""

    def _number(self, op: Operation, name: str, operands: list[int], fresh: int) -> int:
        if name in COMMUTATIVE and operands[0] > operands[1] and not op.detail:
            operands[0], operands[1] = operands[1], operands[0]
        is_fusable = op.type.is_float and name in ("add", "mul")
        kind = (name, op.type, op.flags - {"rn"}, op.detail) if is_fusable else op.code
        return self._first.setdefault((kind, *operands), fresh)

    def _product(self, fused: Operation, factors: list[int]) -> int:
        """It needs a node, since numbers are refs. Constants fold as they would have."""
        graph = self.graph
        op = operation("mul", fused.type, fused.type, fused.type, flags=fused.flags)
        if min(factors) < 0:
            return self._number(op, "mul", factors, graph.node(op.code, *factors))
        ref: int = graph.on_refs(op, *np.array(factors)[:, None]).item()
        return ref if ref >= 0 else self._number(op, "mul", factors, ref)

    def are_copies(self, left: Lanes, right: Lanes) -> bool:
        """Whether each pair is one tree, operand for operand, as when warps repeat some work."""
        graph, before = self.graph, list[tuple[Lanes, Lanes]]()
        if len(self._twins) < graph.size:
            self._twins = np.concatenate([self._twins, np.zeros(graph.size, REFS)])
        while (differ := left != right).any():
            left, right = left[differ], right[differ]
            codes = graph.codes_of(left)
            are_nodes = (is_node(left) & is_node(right)).all() and not (codes == BOX.code).any()
            if not are_nodes or (codes != graph.codes_of(right)).any():
                for at, twins in reversed(before):
                    self._twins[at] = twins
                return False
            is_new = self._twins[right & INDEX_MASK] != left
            left, right = _distinct_pairs(left[is_new], right[is_new])
            before.append((at := right & INDEX_MASK, self._twins[at]))
            self._twins[at], codes, pairs = left, graph.codes_of(left), [np.zeros((2, 0), REFS)]
            for code in np.flatnonzero(np.bincount(codes)).tolist():
                nodes = np.array([left, right])[:, codes == code]
                count = len(OPERATIONS[code].operands)
                operands = [column[nodes & INDEX_MASK] for column in graph.columns[:count]]
                for side in range(2 * (count > 3)):
                    starts = np.array(_distinct_pairs(*operands[side]))[..., None]
                    operands[side] = graph.vectors[starts + np.arange(count // 2)].reshape(2, -1)
                pairs += operands
            left, right = np.concatenate(pairs, axis=1)
        return True

    def are_alike(self, left: Lanes, right: Lanes) -> Lanes:
        alike: Lanes = left == right
        rest = np.array([left, right])[:, ~alike]
        if rest.shape[1] >= _FEWEST_COPIES and self.are_copies(*rest):
            return np.ones_like(alike)
        alike[~alike] = np.equal(*self.of(rest.ravel()).reshape(2, -1))
        return alike

    def of(self, refs: Lanes) -> Lanes:
        distinct, which = np.unique(refs, return_inverse=True)
        numbers, roots = self._numbers, distinct.tolist()
        for ref, op, operands in walk(self.graph.unchained, roots, numbers)[0]:
            key = [numbers.get(operand, operand) for operand in operands]
            name, product = op.name, None
            if name == "fma" and not self.graph.is_bitwise:
                product = self._product(op, key[:2])
                name, key = "add", [product, key[2]]
            is_box = ref >= CLOSED and not operands
            number = numbers[ref] = ref if is_box else self._number(op, name, key, ref)
            if number != ref:
                self.rounds_apart |= self._fused.get(number) != product
            elif product is not None:
                self._fused[ref] = product
        result: Lanes = np.array([numbers.get(root, root) for root in roots], np.int64)[which]
        return result
