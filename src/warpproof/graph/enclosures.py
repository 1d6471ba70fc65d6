"""Bounds on constants whose last bits are up to the hardware or to ptxas.

Where bits are compared, such a constant stays a node. A comparison of it, or its conversion to an
integer, still has a known result if every value within the bounds gives the same.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from warpproof.graph.refs import BITS, CLOSED, NODE, Value
from warpproof.graph.store import Store
from warpproof.graph.traversal import walk
from warpproof.ir import floats
from warpproof.ir.operations import Operation, meaning
from warpproof.ir.types import F32, Lanes

Bounds = tuple[float, float]
_MONOTONE = frozenset([
    "add", "sub", "mul", "fma", "div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "neg", "abs", "min",
    "max", "round", "saturate",
])  # fmt: skip
"""In each operand, on either side of zero."""
_ERROR, _LEAST_NORMAL = 2.0**-20, 2.0**-126
"""Relative, and for `lg2` absolute too. The ISA allows none of these more than 2 ** -22."""


def is_constant(graph: Store, ref: int) -> bool:
    pending, seen = [ref], {ref}
    for part in pending:
        if part < NODE:
            return False
        if part < CLOSED:
            pending += (fresh := set(graph.parts(part)[1]) - seen)
            seen |= fresh
    return True


def _at_corners(operation: Operation, operands: list[Bounds]) -> Lanes:
    ends = ([low, high, *[0.0] * (low < 0 < high)] for low, high in operands)
    columns = np.array(list(product(*ends))).T
    return np.asarray(meaning(operation)(*(floats.encode(it, F32) for it in columns)), BITS)


class Enclosures:
    def __init__(self, graph: Store) -> None:
        self.graph = graph
        self._known: dict[int, Bounds | None] = {}

    def deciding(self, operation: Operation, plain: Callable[..., Value]) -> Callable[..., Value]:
        """For an operation from f32 to an integer or a predicate."""
        graph = self.graph

        def decide(*values: Value) -> Value:
            result = plain(*values)
            if not graph.has_open_constants:
                return result
            refs = graph.as_refs(result, 1).copy()
            for lane in np.flatnonzero(refs < CLOSED).tolist():
                if not is_constant(graph, refs.item(lane)):
                    break  # as a rule, neither are the other lanes
                if (bits := self._decided(operation, refs.item(lane))) is not None:
                    refs[lane] = graph.as_ref(bits)
            settled = graph.as_value(refs)
            return settled.item() if type(result) is int else settled

        return decide

    def _decided(self, operation: Operation, ref: int) -> int | None:
        operands = self.graph.parts(ref)[1]
        for node, step, own in walk(self._parts, operands, self._known)[0]:
            self._known[node] = self._of_node(node, step, own)
        if (bounds := self._of_all(operands)) is None:
            return None
        lows, highs = zip(*bounds)
        if operation.name == "eq" and max(lows) <= min(highs):
            return None
        results = set(_at_corners(operation, bounds).tolist())
        return results.pop() if len(results) == 1 else None

    def _parts(self, ref: int) -> tuple[Operation, tuple[int, ...]]:
        step, operands = self.graph.parts(ref)
        return step, operands if ref < CLOSED else ()

    def _of_all(self, refs: tuple[int, ...]) -> list[Bounds] | None:
        found = [self._known[it] if it < 0 else self._exactly(it) for it in refs]
        return None if None in found else [it for it in found if it]

    def _exactly(self, ref: int) -> Bounds:
        value = floats.decode_one(self.graph.bits_of(np.array([ref])).item() & F32.mask, F32)
        return value, value

    def _of_node(self, ref: int, step: Operation, operands: tuple[int, ...]) -> Bounds | None:
        if ref >= CLOSED:
            return self._exactly(ref)
        is_covered = step.name in _MONOTONE and step.type is F32
        if not is_covered or (bounds := self._of_all(operands)) is None:
            return None
        values = floats.decode(_at_corners(step, bounds), F32)
        if not np.isfinite(values).all():
            return None
        slack = (
            _ERROR * (abs(values) + (step.name == "lg2")) + _LEAST_NORMAL if step.situation else 0
        )
        return float((values - slack).min()), float((values + slack).max())
