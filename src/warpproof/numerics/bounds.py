"""Proves that every element of an output is finite, and bounds its error."""

from warpproof.graph.terms import Terms
from warpproof.ir.types import Type
from warpproof.numerics.analysis import Analysis
from warpproof.prove.prover import Prover
from warpproof.prove.spreading import Spreading

_MOST_BITS = 30_000
"""Sets of values get slow past this, so the analysis starts again."""


class Bounds(Spreading):
    def __init__(self, prover: Prover, most_work: int) -> None:
        super().__init__(graph := prover.graph, prover.budget)
        self.terms, self.work_left, self.error = Terms(graph), most_work, 0.0
        self._analysis = Analysis(self.terms, prover.budget.check, prover.readings)

    def _settle(self, refs: list[int], type: Type) -> str | None:
        if self.work_left < 0:
            return "it would take too long"
        if self._analysis.steps.relations.bits > _MOST_BITS:
            self._analysis = Analysis(self.terms, self.budget.check, self._analysis.readings)
        before = self._analysis.work
        bound = self._analysis.of(self.terms.read(refs[0], type), type)
        self._work = self._analysis.work - before + 10
        self.work_left -= self._work
        self.error = max(self.error, bound.error)
        return None if bound.is_finite else "it may not be finite"
