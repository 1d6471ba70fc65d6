"""Finds where undefined values reach. They are harmless until they do."""

from functools import reduce
from operator import or_

import numpy as np
from msgspec import Struct

from warpproof.graph.arrays import distinct
from warpproof.graph.build import Graph
from warpproof.graph.refs import INDEX_MASK, INPUT, NODE, REFS, Value, is_node, origin_of
from warpproof.graph.traversal import Parts, walk
from warpproof.ir.operations import OPERATIONS, Operation, is_arithmetic_on_floats, meaning, select
from warpproof.ir.types import PRED, Lanes

_DEEPEST_IN_BULK = 5
_CHUNK = 1 << 14
_VECTOR_ROUNDS = 16


class Exposure(Struct, frozen=True):
    value: int
    """The ref with zero in place of everything undefined."""
    condition: int = 0
    """When something undefined reaches it."""
    culprit: int = 0
    """One undefined ref that may."""
    bits: int = 0
    """Those that it may reach. Packed code works on a defined part beside an undefined one."""


class Poison:
    def __init__(self, graph: Graph, origin: int | None = None) -> None:
        """With an `origin`, `is_tainted` looks only for the values that come from there."""
        self.graph, self._origin = graph, origin
        self._tainted = np.zeros(0, bool)
        self._scanned = self._vectors_scanned = 0
        self._is_clean = True
        self._exposures: dict[int, Exposure] = {}

    def is_tainted(self, refs: Lanes) -> Lanes:
        """Which refs have something undefined under them, on any path."""
        self._catch_up()
        tainted: Lanes = self._is_undefined(refs) if self._is_clean else self._look_up(refs)
        return tainted

    def _is_undefined(self, refs: Value) -> Value:
        return refs < INPUT if self._origin is None else origin_of(refs) == self._origin

    def _look_up(self, refs: Lanes) -> Lanes:
        tainted: Lanes = (
            self._is_undefined(refs) | self._tainted[(refs & INDEX_MASK) * is_node(refs)]
        )
        return tainted

    def _catch_up(self) -> None:
        graph, start = self.graph, self._scanned
        if self._is_clean:
            fresh = [column[start : graph.size] for column in graph.columns]
            fresh.append(graph.vectors[self._vectors_scanned : graph.vectors_size])
            self._is_clean = all(refs.min(initial=0) >= INPUT for refs in fresh)
        self._scanned, self._vectors_scanned = graph.size, graph.vectors_size
        if self._is_clean:
            return
        if len(self._tainted) < graph.size:
            self._tainted = np.concatenate([self._tainted, np.zeros(2 * graph.size, bool)])
        for first in range(start, graph.size, _CHUNK):
            self._spread(np.arange(first, min(first + _CHUNK, graph.size)))

    def _spread(self, indices: Lanes) -> None:
        graph, codes = self.graph, self.graph.codes[indices]
        edges = []
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            users = indices[codes == code]
            edges += [(users, refs) for refs in graph.operands_of(OPERATIONS[code], users)]
        for _ in range(_VECTOR_ROUNDS):
            before = self._tainted[indices].sum()
            for users, refs in edges:
                self._tainted[users[self._look_up(refs)]] = True
            if self._tainted[indices].sum() == before:
                return
        tainted = self._tainted.data  # a long chain: follow it one node at a time
        for index in indices.tolist():
            tainted[index] = any(
                self._is_undefined(ref) or (NODE <= ref < 0 and tainted[ref & INDEX_MASK])
                for ref in graph.parts(index)[1]
            )

    def __contains__(self, ref: object) -> bool:
        """Whether a node's exposure needs no more work."""
        return isinstance(ref, int) and (
            ref in self._exposures or not self._tainted[ref & INDEX_MASK]
        )

    def exposure(self, root: int) -> Exposure:
        if not self.is_tainted(np.array([root]))[0]:
            return Exposure(root)
        for ref, op, operands in walk(self.graph.parts, [root], self)[0]:
            self._exposures[ref] = self._combined(
                op, [self._known(operand) for operand in operands]
            )
        return self._known(root)

    def all_without_kept(self, refs: Lanes, initial: Lanes, depth: int = 0) -> tuple[Lanes, Lanes]:
        """`without_kept` for many, whose stores are a few branches deep as a rule."""
        graph, is_kept = self.graph, (refs == initial) & (initial < 0)
        values, kept, codes = np.where(is_kept, 0, refs), is_kept.astype(REFS), graph.codes_of(refs)
        is_open = (initial < 0) & self.is_tainted(refs)
        for code in distinct(codes[is_open]).tolist():
            if (op := OPERATIONS[code]).name != "select":
                continue
            at = np.flatnonzero(is_open & (codes == code))
            condition, *arms = graph.operands_of(op, refs[at])
            if depth == _DEEPEST_IN_BULK or self.is_tainted(condition).any():
                pairs = map(self.without_kept, refs[at].tolist(), initial[at].tolist())
                values[at], kept[at] = zip(*pairs)
                continue
            (yes, by_yes), (no, by_no) = (
                self.all_without_kept(it, initial[at], depth + 1) for it in arms
            )
            values[at] = graph.nodes(code, len(at), condition, yes, no)
            kept[at] = graph.on_refs(select(PRED), condition, by_yes, by_no)
        return values, kept

    def without_kept(self, ref: int, initial: int) -> tuple[int, int]:
        """For an element that is stored to only on some paths: its value, and when it is not."""
        graph, results = self.graph, {initial: (0, 1)} if initial < 0 else {}

        def arms(node: int) -> Parts:
            op, operands = graph.parts(node)
            return op, operands[1:] if op.name == "select" else ()

        for node, step, operands in walk(arms, [ref])[0]:
            if any(operand in results for operand in operands):
                condition = graph.parts(node)[1][0]
                values, kept = zip(*(results.get(operand, (operand, 0)) for operand in operands))
                value = graph.node(
                    step.code, condition, *values
                )  # unfolded: the condition may be undefined
                is_kept = graph.apply(select(PRED), self.exposure(condition).value, *kept)
                results[node] = value, is_kept
        return results.get(ref, (ref, 0))

    def _known(self, ref: int) -> Exposure:
        return Exposure(0, 1, ref, -1) if ref < INPUT else self._exposures.get(ref) or Exposure(ref)

    def _combined(self, op: Operation, operands: list[Exposure]) -> Exposure:
        graph, values = self.graph, [operand.value for operand in operands]
        conditions = [operand.condition for operand in operands]
        culprit = max(
            operands, key=lambda operand: (operand.condition == 1, operand.condition != 0)
        ).culprit
        if op.name == "select":
            conditions[1:] = [graph.apply(select(PRED), values[0], *conditions[1:])]
        elif op.type is PRED and op.name in ("and", "or"):  # the other operand may decide alone
            undecided = values if op.name == "and" else [graph.negation(value) for value in values]
            matters = map(graph.either, undecided[::-1], conditions[::-1])
            conditions = list(map(graph.both, conditions, matters))
        bits = _undefined_bits(op, operands) & op.type.mask
        if 1 in conditions and bits == op.type.mask:
            return Exposure(0, 1, culprit, bits)
        condition = 0
        for other in filter(None, conditions if bits else ()):
            condition = graph.either(condition, other)
        bits *= condition != 0
        if len(values) <= 3:
            return Exposure(graph.as_ref(graph.apply(op, *values)), condition, culprit, bits)
        left, right = np.array(values[:-1]).reshape(2, 1, 1, -1)
        value = graph.dot_products(op, left, right, np.array([[values[-1:]]])).item()
        return Exposure(value, condition, culprit, bits)


def _undefined_bits(operation: Operation, operands: list[Exposure]) -> int:
    """Which bits of a result may depend on its operands' undefined ones."""
    masks = [it.bits & type.mask for it, type in zip(operands, operation.operands)]
    name, either = operation.name, reduce(or_, masks, 0)
    if not either or is_arithmetic_on_floats(operation):
        return -bool(either)
    constants = [it.value for it in operands if it.value >= 0 and not it.bits]
    if name == "pack":
        return masks[0] | masks[1] << operation.operands[0].bits
    if name == "extract":
        return masks[0] >> operation.detail
    if name in ("and", "or") and constants:
        return either & (constants[0] if name == "and" else ~constants[0])
    if name in ("and", "or", "xor") or (name == "select" and not masks[0]):
        return either
    if name in ("shl", "shr") and constants and not masks[1]:
        return int(meaning(operation)(masks[0], constants[0]))
    return -(either & -either) if name in ("add", "sub", "mul") else -1  # carries only go up
