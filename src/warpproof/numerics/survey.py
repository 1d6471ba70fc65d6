"""Rounds every element of a large output once, to pick those that deserve a search."""

from collections.abc import Callable

import numpy as np

from warpproof.audit.reals import Doubles
from warpproof.audit.sweep import Sweep
from warpproof.graph.store import Store
from warpproof.ir.operations import Operation
from warpproof.ir.types import Lanes, Type
from warpproof.numerics import arithmetic

_MOST_NODES_FOR_TWO = 1_000_000
_SAMPLES = (0, 3)
"""Of the audit's: one on both sides of zero, and a larger, positive one."""


class _Rounded(Doubles):
    def apply(self, op: Operation, *operands: Lanes) -> Lanes:
        return arithmetic.rounded(op, *operands)


class Survey:
    def __init__(self, graph: Store, roots: Lanes, check: Callable[[], None]) -> None:
        domain = _Rounded(_SAMPLES[: 1 + (graph.size < _MOST_NODES_FOR_TWO)])
        with np.errstate(all="ignore"):
            self._sweep = Sweep(graph, domain).run(roots, check)

    @np.errstate(all="ignore")
    def worst(self, goals: Lanes, type: Type) -> list[int]:
        """For each sample, the position at which the sides are farthest apart."""
        left, right = (arithmetic.numbers(self._sweep.read(it, type), type) for it in goals)
        gaps = np.where(np.isfinite(left), np.nan_to_num(abs(left - right), nan=np.inf), 0)
        return list(gaps.argmax(axis=0).tolist())
