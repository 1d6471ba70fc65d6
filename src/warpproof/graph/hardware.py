"""A graph that rounds as a GPU does, so that known operands always give known bits.

Its only nodes are those that have something undefined under them.
"""

import numpy as np

from warpproof.graph.build import Function, Graph
from warpproof.graph.refs import BITS, CLOSED, Value
from warpproof.ir import accumulation, native
from warpproof.ir.operations import Operation
from warpproof.ir.types import Lanes


class Hardware(Graph):
    def __init__(self, capability: int) -> None:
        """`capability` says whose tensor cores it has: 80 for sm_80."""
        super().__init__()
        self.capability = capability

    def _on_floats(self, op: Operation) -> Function:
        on_bits = native.function(op)

        def build(*values: Value) -> Value:
            for value in values:
                if value < 0 if type(value) is int else value.dtype is not BITS:
                    return self._in_general(op, values)
            return on_bits(*values)

        return build

    def _evaluate(self, op: Operation, operands: list[Lanes]) -> tuple[Lanes, Value]:
        return super()._evaluate(op, operands)[0], True

    def dot_products(self, op: Operation, left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
        if not op.type.is_float:
            if min(left.min(), right.min(), addend.min()) >= 0:
                return super().dot_products(op, left, right, addend)
            known = super().dot_products(op, *(m.clip(0) for m in (left, right, addend)))
        else:
            bits = (self.bits_of(np.where(m < CLOSED, 0, m)) for m in (left, right, addend))
            known = accumulation.dot_products(op, self.capability, *bits)
            known = self.as_refs(known.ravel(), 0).reshape(addend.shape)
        rows, columns = left.min(axis=2) < CLOSED, right.min(axis=2) < CLOSED
        if (undefined := rows[:, :, None] | columns[:, None, :] | (addend < CLOSED)).any():
            return np.where(undefined, super().dot_products(op, left, right, addend), known)
        return known
