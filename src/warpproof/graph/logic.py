"""Simplifies small conditions by their truth tables. Lanes that parted on AMD meet again by it."""

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import NODE, REFS, Value, is_concrete, uniform
from warpproof.ir.types import PRED

_MOST_LEAVES = 10
_CONNECTIVES = ("and", "or", "xor", "select")


def _simplest(graph: Graph, root: int) -> int:
    """A constant, or the oldest part of the condition that is equal to all of it."""
    leaves, inner, pending = {root}, {}, [root]
    for ref in pending:
        if ref in inner or not NODE <= ref < 0:
            continue
        op, operands = graph.parts(ref)
        fresh = {operand for operand in operands if operand < 0 and operand not in inner}
        if op.type is PRED and op.name in _CONNECTIVES and len(leaves | fresh) <= _MOST_LEAVES + 1:
            inner[ref], leaves = (op.name, operands), leaves - {ref} | fresh
            pending += sorted(fresh)
    rows = 1 << len(leaves)
    true = (1 << rows) - 1
    tables = {0: 0, 1: true}
    for number, leaf in enumerate(sorted(leaves)):
        tables[leaf] = true // ((1 << (1 << number)) + 1)
    for ref, (name, operands) in sorted(inner.items(), key=lambda item: item[0] % (1 << 40)):
        a, b, c = (*(tables[operand] for operand in operands), 0)[:3]
        tables[ref] = {"and": a & b, "or": a | b, "xor": a ^ b, "select": a & b | ~a & c}[name]
    return next(ref for ref, table in tables.items() if table == tables[root])


def simplified(graph: Graph, condition: Value) -> Value:
    if is_concrete(condition):
        return condition if type(condition) is int else uniform(condition)
    distinct, which = np.unique(graph.as_refs(condition, 1), return_inverse=True)
    results = [ref if ref >= 0 else _simplest(graph, ref) for ref in distinct.tolist()]
    return uniform(graph.as_value(np.array(results, REFS)[which]))
