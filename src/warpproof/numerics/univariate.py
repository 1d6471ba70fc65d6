"""Bounds the distance between two functions of one value, by cutting its interval into pieces."""

from collections.abc import Callable
from itertools import product

import numpy as np

from warpproof.findings import Range
from warpproof.ir import floats
from warpproof.ir.operations import Operation
from warpproof.ir.types import Lanes
from warpproof.numerics.tape import Tape

_MONOTONE = frozenset([
    "add", "sub", "mul", "fma", "div", "rcp", "neg", "abs", "min", "max", "saturate", "convert",
    "sqrt", "rsqrt", "exp", "ex2", "log", "lg2", "tanh", "erf",
])  # fmt: skip
"""In each operand, on either side of zero."""
_MOST_STEPS, _MOST_PIECES, _SPLIT = 200, 1 << 19, 8
_SLOP = 2.0**-48


def _interval(op: Operation, *operands: Lanes) -> Lanes:
    """The first half of the columns has the low ends. NaN is for no answer."""
    ends = [np.split(values, 2, axis=1) for values in operands]
    if op.name == "select":
        (must, may), yes, no = ends
        low = np.where(must > 0, yes[0], np.where(may > 0, np.minimum(yes[0], no[0]), no[0]))
        high = np.where(must > 0, yes[1], np.where(may > 0, np.maximum(yes[1], no[1]), no[1]))
        return np.where(np.isnan(operands[0]), np.nan, np.concatenate([low, high], axis=1))
    if op.name in ("lt", "le"):
        (a, b), relation = ends, floats.IN_DOUBLES[op.name]
        truths = np.concatenate([relation(a[1], b[0]), relation(a[0], b[1])], axis=1)
        return np.where(np.isnan(operands[0] + operands[1]), np.nan, truths)
    corners = np.array([floats.IN_DOUBLES[op.name](*corner) for corner in product(*ends)])
    low, high = corners.min(axis=0), corners.max(axis=0)
    spans_zero = (ends[-1][0] <= 0) & (ends[-1][1] >= 0)
    if op.name in ("abs", "div", "rcp"):
        low = np.where(spans_zero, 0 if op.name == "abs" else np.nan, low)
    slop = (
        _SLOP * (abs(low) + abs(high) + (abs(operands[2]).max() if op.name == "fma" else 0))
        + 1e-300
    )
    return np.concatenate([low - slop, high + slop], axis=1)


def is_covered(tape: Tape) -> bool:
    def knows(op: Operation) -> bool:
        is_real = op.operands[-1].is_float and (op.type.is_float or op.name in ("lt", "le"))
        return is_real and op.name in _MONOTONE | {"select", "lt", "le"}

    steps = tape.steps
    return len(tape.inputs) == 1 and len(steps) <= _MOST_STEPS and all(knows(it[1]) for it in steps)


def distance(tape: Tape, interval: Range, allowed: Callable[[Lanes], Lanes]) -> float | None:
    """Between the tape's two roots, if it is everywhere within what the first one's size allows."""
    lows, highs, largest, pieces = np.array(interval[:1]), np.array(interval[1:]), 0.0, 0
    while len(lows):
        if (pieces := pieces + len(lows) * _SPLIT) > _MOST_PIECES:
            return None
        cuts = np.linspace(lows, highs, _SPLIT + 1)
        lows, highs = cuts[:-1].ravel(), cuts[1:].ravel()
        table = tape.run(np.concatenate([lows, highs])[None], _interval)
        first, second = table[tape.roots].reshape(2, 2, -1)
        with np.errstate(all="ignore"):
            gaps = np.maximum(first[1] - second[0], second[1] - first[0])
            is_near = gaps <= allowed(np.maximum(np.maximum(first[0], -first[1]), 0))
        largest = max(largest, gaps[is_near].max(initial=0))
        lows, highs = lows[~is_near], highs[~is_near]
    return float(largest)
