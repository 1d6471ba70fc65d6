"""Shows that no rounding turns a branch or an index into a fault, or finds where one does."""

import numpy as np

from warpproof.findings import Witness
from warpproof.graph.store import Source
from warpproof.graph.terms import Terms
from warpproof.ir import floats
from warpproof.ir.operations import COMPARISONS, Operation, binary, reads_a_float, select
from warpproof.ir.types import PRED, Lanes, Type
from warpproof.numerics import arithmetic
from warpproof.numerics.analysis import Analysis
from warpproof.numerics.intervals import Bound
from warpproof.numerics.rebuilding import rebuilt
from warpproof.numerics.samples import Samples
from warpproof.numerics.shrinking import shrunk
from warpproof.numerics.tape import Tape
from warpproof.prove.prover import Prover
from warpproof.prove.spreading import Spreading

_ROUNDS_OF_SHRINKING = 6
_MOST_STAND_INS = 1 << 30


class _Loosening(Analysis):
    """Where a rounded float decides something, a new input stands in for it, within its bound."""

    def __init__(self, prover: Prover) -> None:
        super().__init__(Terms(prover.graph), prover.budget.check)
        self.graph = prover.graph
        self.looser: dict[int, int] = {}
        self._stand_ins: dict[tuple[int, Type], int] = {}
        self._next: dict[Type, int] = {}

    def _node(self, ref: int, op: Operation, refs: tuple[int, ...], bounds: list[Bound]) -> Bound:
        result = self._applied(op, bounds)
        looser = [self.looser.get(operand, operand) for operand in refs]
        if reads_a_float(op) and any(bound.error for bound in bounds):
            self.looser[ref] = self._decision(op, result, bounds, looser)
        elif tuple(looser) != refs:
            self.looser[ref] = rebuilt(self.graph, op, looser)
        return result

    def _free(self, bound: Bound, type: Type) -> int:
        if (key := (id(bound), type)) not in self._stand_ins:
            if type not in self._next:
                source = Source("a rounded value", type, _MOST_STAND_INS, str, is_bounded=False)
                self._next[type] = self.graph.add_source(source)
            self._stand_ins[key], self._next[type] = self._next[type], self._next[type] + 1
        return self._stand_ins[key]

    def _stand_in(self, bound: Bound, type: Type) -> int:
        """The largest finite value does for an infinity."""
        ref = self._free(bound, type)
        for name, end, mode in (("max", bound.low, "rm"), ("min", bound.high, "rp")):
            if abs(end) < floats.largest(type):
                limit = floats.encode(np.array([end]), type, mode).item()
                ref = rebuilt(self.graph, binary(name, type), [ref, limit])
        return ref

    def _decision(self, op: Operation, result: Bound, bounds: list[Bound], refs: list[int]) -> int:
        if result.low == result.high:
            return int(result.low)
        type = op.operands[0].storage
        is_vast = [bound.size >= floats.largest(type) for bound in bounds]
        if op.name not in (*COMPARISONS, "convert") or all(is_vast):
            return self._free(result, op.type.storage)
        own = [self._stand_in(it, type) if it.error else ref for it, ref in zip(bounds, refs)]
        decided = rebuilt(self.graph, op, own)
        for bound in (it for it in bounds if it.may_be_nan):
            on_nan = (
                int(op.name == "unordered")
                if op.type is PRED
                else self._free(result, op.type.storage)
            )
            decided = rebuilt(
                self.graph, select(op.type.storage), [self._free(bound, PRED), on_nan, decided]
            )
        return decided


class Decisions(Spreading):
    """For pairs of values that are equal over the reals, and must be so with any rounding."""

    def __init__(self, prover: Prover) -> None:
        super().__init__(prover.graph, prover.budget)
        self._analysis = _Loosening(prover)
        self._prover = Prover(prover.graph, prover.budget, reads_literals=False)
        self._prover.shrinks = self.has_rounding = False

    def _settle(self, refs: list[int], type: Type) -> Witness | str | None:
        analysis, before = self._analysis, self._analysis.work
        roots = [analysis.terms.read(ref, type) for ref in refs]
        for root in roots:
            analysis.of(root, type)
        self._work = analysis.work - before + 10
        if (looser := [analysis.looser.get(root, root) for root in roots]) == roots:
            return None
        self.has_rounding, self._work = True, self._work + 50_000
        goals = list(map(self.graph.as_ref, looser))
        if self._prover.decide(goals[0], goals[1], type) is None:
            return None
        return _searched(Tape(analysis.terms, roots, type)) or "a float's rounding may decide it"


def _searched(tape: Tape) -> Witness | None:
    samples = Samples(tape)

    def differ(inputs: Lanes) -> list[bool]:
        left, right = tape.run(samples.held(inputs), arithmetic.rounded)[tape.roots].view(np.int64)
        return list((left != right).tolist())

    ordinary = samples.ordinary()
    inputs = np.hstack([ordinary, samples.hostile(ordinary), samples.edges()])
    if not any(found := differ(inputs)):
        return None
    column = shrunk(inputs[:, found.index(True)], samples.in_range, differ, _ROUNDS_OF_SHRINKING)
    return samples.witness(column)
