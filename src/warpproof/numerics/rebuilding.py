"""Makes a node again, on other operands."""

import numpy as np

from warpproof.graph.build import Graph
from warpproof.ir.operations import Operation


def rebuilt(graph: Graph, op: Operation, operands: list[int]) -> int:
    """A constant operand is its bits."""
    refs = list(map(graph.as_ref, operands))
    if op.name == "dot":
        refs = [*graph.add_vectors(np.array(refs[:-1]).reshape(2, -1)).tolist(), refs[-1]]
    return graph.node(op.code, *refs)
