"""The least and the greatest result of an operation, where each operand lies between two values."""

import itertools
import math
import operator
from collections.abc import Callable
from functools import cache

import gmpy2

from warpproof.ir import floats
from warpproof.ir.operations import Operation
from warpproof.prove.evaluate import Number, exactly, function

Span = tuple[Number, Number] | None
"""An integer's ends are its bits. None if nothing is known, not even that it has a value."""

_MONOTONE = frozenset(
    [
        "add",
        "sub",
        "mul",
        "fma",
        "div",
        "rcp",
        "neg",
        "abs",
        "min",
        "max",
        "saturate",
        "sqrt",
        "ex2",
        "exp",
        "lg2",
        "log",
        "round",
        "convert",
    ]
) | {"bitcast", "lt", "le", "shr", "pow"}
"""In each operand alone, as long as it keeps its sign."""
_SIGNLESS = frozenset(["add", "sub", "mul", "fma", "neg", "min", "max", "lt", "le", "ex2", "exp"])
_WRAPPING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "shl": operator.lshift}


@cache
def _exact(op: Operation) -> Callable[..., Number]:
    """A float's bits are those of the nearest, and the logarithm of 0 is as on a GPU."""
    if op.name == "bitcast" and (source := op.operands[0]).is_float and not op.type.is_float:
        return lambda value: floats.encode_one(float(value), source)
    if op.name == "bitcast" and not op.operands[0].is_float:
        return lambda bits: exactly(bits, op.type)
    return {"lg2": gmpy2.log2, "log": gmpy2.log}.get(op.name) or function(op)


def _varying(low: int, high: int) -> int:
    return (1 << (low ^ high).bit_length()) - 1


def _on_bits(op: Operation, spans: list[tuple[int, int]]) -> Span:
    """None unless the operation wraps or works bit by bit."""
    (a, b), (c, d) = spans[0], spans[-1]
    if op.name == "and" and c == d and not _varying(a, b) & ~c:
        return a & c, b & c
    if op.name in ("and", "or", "xor"):
        varying = _varying(a, b) | _varying(c, d)
        varying &= (a | _varying(a, b)) & (c | _varying(c, d)) if op.name == "and" else -1
        least = _exact(op)(a, c) & ~varying
        return least, least | varying
    if op.name == "pack":
        return _exact(op)(a, c), _exact(op)(b, d)
    if op.name == "extract":
        ends = [a >> op.detail, b >> op.detail]
    elif op.name in _WRAPPING and (op.name != "shl" or d < op.type.bits):
        ends = list(itertools.starmap(_WRAPPING[op.name], itertools.product(*spans)))
    else:
        return None
    wraps = min(ends) >> op.type.bits != max(ends) >> op.type.bits
    return (0, op.type.mask) if wraps else (min(ends) & op.type.mask, max(ends) & op.type.mask)


def _keeps_its_sign(op: Operation, at: int, low: Number, high: Number) -> bool:
    if not (type := op.operands[at]).is_float:
        return bool((low ^ high) < type.sign)
    if op.name == "pow":
        return bool(at or (low == high and low > 0))
    return op.name in _SIGNLESS or gmpy2.is_signed(low) == gmpy2.is_signed(high)


def span_of(op: Operation, given: list[Span]) -> Span:
    if op.name == "select" and (truth := given[0]) and truth[0] == truth[1]:
        return given[1] if truth[0] else given[2]
    if len(spans := list(filter(None, given))) < len(given):
        return None
    if op.name == "select":
        return min(spans[1][0], spans[2][0]), max(spans[1][1], spans[2][1])
    if op.name == "unordered":
        return 0, 0
    if op.name in ("mul", "fma", "div") and not all(map(math.isfinite, itertools.chain(*spans))):
        is_point = all(low == high for low, high in spans)
        return _at_corners(op, spans) if is_point else None  # 0 times infinity may lie inside
    if any(low != high for low, high in spans):
        if op.name == "eq":
            (a, b), (c, d) = spans
            return 0, int(a <= d and c <= b)
        if not (op.type.is_float or op.operands[0].is_float) and (span := _on_bits(op, spans)):
            return span
        is_steady = all(_keeps_its_sign(op, at, *it) for at, it in enumerate(spans))
        if not (op.name in _MONOTONE and is_steady):
            return None
    return _at_corners(op, spans)


def _at_corners(op: Operation, spans: list[tuple[Number, Number]]) -> Span:
    corners = itertools.product(*(it[: 1 + (it[0] != it[1])] for it in spans))
    ends = list(itertools.starmap(_exact(op), corners))
    if any(it is None or math.isnan(it) for it in ends):
        return None
    if not op.type.is_float and min(ends) ^ max(ends) >= op.type.sign:
        return 0, op.type.mask
    return min(ends), max(ends)
