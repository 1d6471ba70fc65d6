"""Finds where undefined values reach. They are harmless until they do."""

from functools import reduce
from operator import or_

import numpy as np
from msgspec import Struct

from warpproof.graph.arrays import distinct
from warpproof.graph.build import Graph
from warpproof.graph.refs import INPUT, REFS, Value, origin_of
from warpproof.graph.taint import Taint
from warpproof.graph.traversal import Parts, walk
from warpproof.graph.unknowns import applied
from warpproof.ir.operations import OPERATIONS, Operation, is_arithmetic_on_floats, meaning, select
from warpproof.ir.types import PRED, Lanes

_DEEPEST_IN_BULK = 5


class Exposure(Struct, frozen=True):
    value: int
    """The ref with zero in place of everything undefined."""
    condition: int = 0
    """When something undefined reaches it."""
    culprit: int = 0
    """One undefined ref that may."""
    bits: int = 0
    """Those that it may reach. Packed code works on a defined part beside an undefined one."""


class Poison(Taint):
    def __init__(self, graph: Graph, origin: int | None = None, but: int | None = None) -> None:
        """`is_tainted` may look only for the values of one origin, or for all `but` those."""
        super().__init__(graph)
        self._origin, self._but = origin, but
        self._exposures: dict[int, Exposure] = {}

    def is_source(self, refs: Value) -> Value:
        if self._origin is not None:
            return origin_of(refs) == self._origin
        return (
            refs < INPUT if self._but is None else (refs < INPUT) & (origin_of(refs) != self._but)
        )

    def _has_sources(self, refs: Lanes) -> bool:
        return bool(refs.min(initial=0) < INPUT)

    def __contains__(self, ref: object) -> bool:
        """Whether a node's exposure needs no more work."""
        return ref in self._exposures or super().__contains__(ref)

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
        return Exposure(graph.as_ref(applied(graph, op, values)), condition, culprit, bits)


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
