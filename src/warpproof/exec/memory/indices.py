"""Reads an address as a function of one *index*, whose values can be listed."""

import numpy as np
from msgspec import Struct

from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, CLOSED, NODE, is_input, source_of
from warpproof.ir.operations import Operation, is_arithmetic_on_floats, meaning
from warpproof.ir.types import PRED, U64, UNSIGNED, Lanes, Type

_AFFINE = ("add", "sub", "mul", "shl", "convert", "extract")


class Indexed(Struct):
    """An address, as some operations with constants on an index."""

    index: int
    type: Type
    steps: list[tuple[Operation, list[int | None]]]
    """The outermost first. None stands for the result of the next."""

    def at(self, values: Lanes) -> Lanes:
        bits = values.astype(BITS) & self.type.mask
        for op, operands in reversed(self.steps):
            bits = meaning(op)(*(bits if it is None else it for it in operands))
        return np.asarray(bits, BITS)

    def line(self) -> tuple[int, int]:
        """Its value at 0, and its slope."""
        start, following = self.at(np.arange(2)).tolist()
        return start, (following - start + U64.sign & U64.mask) - U64.sign

    @property
    def is_affine(self) -> bool:
        """Until something wraps."""
        return all(
            op.name in _AFFINE and not op.detail and (op.name != "shl" or it[0] is None)
            for op, it in self.steps
        )


def type_of(graph: Graph, ref: int) -> Type:
    if is_input(ref):
        return UNSIGNED[graph.sources[source_of(ref)].type.bits]
    type = graph.parts(ref)[0].type if ref >= NODE else U64
    return type if type is PRED else UNSIGNED[type.bits]


def readings(graph: Graph, address: int) -> list[Indexed]:
    """From the address itself down to its innermost index."""
    found = [Indexed(address, type_of(graph, address), [])]
    while NODE <= (ref := found[-1].index) < CLOSED:
        op, operands = graph.parts(ref)
        constants = [graph.concrete(it) for it in operands]
        is_plain = op.name not in ("gather", "select", "bitcast") and op.type is not PRED
        if not is_plain or is_arithmetic_on_floats(op) or constants.count(None) != 1:
            break
        if op.name in ("div", "rem") and not constants[1]:
            break
        inner = operands[constants.index(None)]
        found.append(Indexed(inner, type_of(graph, inner), [*found[-1].steps, (op, constants)]))
    return found
