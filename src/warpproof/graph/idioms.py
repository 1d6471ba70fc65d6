"""Sequences that AMD's compiler emits for one function, recognised as their nodes are made.

Their constants come in registers that were set long before, under any EXEC, so only a run can see
them. A sequence is recognised whole, or stays as it is.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from warpproof.graph.build import Function, Graph
from warpproof.graph.refs import INDEX_MASK, Value, is_concrete
from warpproof.ir.operations import COMMUTATIVE, OPERATIONS, Operation, operation
from warpproof.ir.routines import INFINITY, ONE, Pattern, X, Y
from warpproof.ir.types import BF16, F32, Lanes

P = Pattern
Bindings = dict[Pattern, Lanes]
Rule = tuple[Pattern, Callable[[Graph, Bindings], Lanes]]
_IS_TINY = P("condition")


@cache
def _name(op: Operation) -> str:
    if op.name == "select" or all(type is F32 for type in op.operands):
        return op.name
    return f"{op.name}.{op.type}" + f".{op.detail}" * (op.name == "extract")


def _matched(
    graph: Graph, pattern: Pattern | int, refs: Lanes, where: Lanes, found: Bindings
) -> tuple[Lanes, Bindings]:
    """The lanes, of those given, that match. All ran one instruction, so all match one way."""
    if isinstance(pattern, int):
        return where & (refs == pattern), found
    if not pattern.operands:
        return where & (refs == found.get(pattern, refs)), {pattern: refs} | found
    attempts = [(np.zeros_like(where), found)]
    if pattern.name == "either":
        attempts += [_matched(graph, it, refs, where, found) for it in pattern.operands]
    codes = graph.codes_of(refs)
    for code in np.flatnonzero(np.bincount(codes[where])).tolist():
        if _name(op := OPERATIONS[code]) == pattern.name:
            mine = where & (codes == code)
            a, b, c = (column[(refs & INDEX_MASK) * mine] for column in graph.columns)
            for order in ((a, b, c), (b, a, c))[: 1 + (op.name in COMMUTATIVE)]:
                attempt = mine, found
                for part, operand in zip(pattern.operands, order):
                    attempt = (
                        _matched(graph, part, operand, *attempt) if attempt[0].any() else attempt
                    )
                attempts.append(attempt)
    return max(attempts, key=lambda attempt: np.count_nonzero(attempt[0]))


def _if_tiny(yes: int, no: int) -> Pattern:
    return P("select", _IS_TINY, yes, no)


def _do(name: str) -> Callable[[Graph, Bindings], Lanes]:
    return lambda graph, found: graph.on_refs(operation(name, F32, F32), found[X])


def _power_of_product(graph: Graph, found: Bindings) -> Lanes:
    product = graph.on_refs(operation("mul", F32, F32, F32), found[X], found[Y])
    return _do("ex2")(graph, {X: product})


def _over_the_reals() -> list[Rule]:
    """Subnormal numbers are scaled out of the way of the approximate instructions."""
    raised, lowered = _if_tiny(0x42800000, 0), _if_tiny(0x1F800000, ONE)
    binary = P("lg2", P("mul", X, _if_tiny(0x4F800000, ONE)))
    head = P("mul", binary, 0x3F317217)
    tail = P("fma", binary, 0x3377D1CF, P("fma", binary, 0x3F317217, P("neg", head)))
    natural = P("either", P("add", head, tail), P("fma", binary, 0x3F317217, tail))
    guarded = P("select", P("lt", P("abs", binary), INFINITY), natural, binary)
    return [
        (P("mul", P("ex2", P("add", X, raised)), lowered), _do("ex2")),
        (P("mul", P("ex2", P("fma", X, Y, raised)), lowered), _power_of_product),
        (P("sub", binary, _if_tiny(0x42000000, 0)), _do("lg2")),
        (P("sub", guarded, _if_tiny(0x41B17218, 0)), _do("log")),
    ]


def _in_every_bit() -> list[Rule]:
    """gfx942 has no instruction that rounds to bf16."""

    def high(word: Pattern) -> Pattern:
        return P("either", P("shr.u32", word, 16), P("extract.u16.16", word))

    odd, half = P("and.u32", high(X), 1), 0x7FFF
    orders = ((X, odd, half), (X, half, odd), (odd, half, X))
    total = P("either", *(P("add.u32", P("add.u32", a, b), c) for a, b, c in orders))
    rounding = operation("convert", BF16, F32, flags=frozenset(["rn"]))
    pattern = P("select", P("unordered", X, X), half, high(total))
    return [(pattern, lambda graph, found: graph.on_refs(rounding, found[X]))]


def recognising(graph: Graph, op: Operation) -> Function:
    """`graph.function(it)`, but where that ends a sequence, the function that it computes."""
    rules = _rules(graph.is_bitwise, _name(op)) if op.type.bits == 32 else []
    plain = graph.function(op)

    def function(*values: Value) -> Value:
        result = plain(*values)
        if is_concrete(result) or (op.name == "select" and is_concrete(values[0])):
            return result
        refs = graph.as_refs(result, 1)
        for pattern, replacement in rules:
            where, found = _matched(graph, pattern, refs, refs < 0, {})
            if where.any():
                refs = refs.copy()
                refs[where] = replacement(graph, {key: own[where] for key, own in found.items()})
                return refs.item() if type(result) is int else refs
        return result

    return function if rules else plain


@cache
def _rules(is_bitwise: bool, name: str) -> list[Rule]:
    rules = _in_every_bit() + ([] if is_bitwise else _over_the_reals())
    return [rule for rule in rules if rule[0].name == name]
