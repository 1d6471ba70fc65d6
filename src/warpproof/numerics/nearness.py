"""Proves that two sides which differ over the reals stay within the tolerance, for inputs in range.

Each side is rid of what hardly matters there: the exponential of a huge negative number, an
epsilon that the other side lacks, or a threshold past which both arms agree. The analysis bounds
what that changes, and the prover shows that what is left is equal.
"""

from collections.abc import Callable

from warpproof.graph.refs import NODE, source_of
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir import floats
from warpproof.ir.operations import Operation
from warpproof.ir.types import Type
from warpproof.numerics import intervals, univariate
from warpproof.numerics.analysis import Analysis
from warpproof.numerics.intervals import Bound
from warpproof.numerics.rebuilding import rebuilt
from warpproof.numerics.samples import limits_of
from warpproof.numerics.tape import Tape
from warpproof.prove import literals
from warpproof.prove.prover import Prover
from warpproof.prove.spreading import Spreading

_NEGLIGIBLE, _LARGEST_EPSILON = 1e-30, 1e-3
_ADDENDS = {"add": (0, 1), "sub": (1,), "fma": (2,)}
_SHARE_FOR_A_THRESHOLD = 1 / 20
"""Of the tolerance."""


class _Simplifying(Analysis):
    """Nothing rounds. What counts as computed is the simpler value."""

    rounds = False

    def __init__(
        self,
        terms: Terms,
        check: Callable[[], None],
        epsilons: set[literals.Literal],
        tolerance: float,
    ) -> None:
        super().__init__(terms, check)
        self.simpler: dict[int, int] = {}
        self._epsilons, self._share = epsilons, tolerance * _SHARE_FOR_A_THRESHOLD
        self._zeros: dict[Bound, Bound] = {}
        self._agreeing: dict[tuple[object, ...], bool] = {}

    def _node(self, ref: int, op: Operation, refs: tuple[int, ...], bounds: list[Bound]) -> Bound:
        simpler = [self.simpler.get(operand, operand) for operand in refs]
        for at in _ADDENDS.get(op.name, ()):
            if (refs[at], op.type) in self._epsilons:
                bounds[at], simpler[at] = self._dropped(bounds[at]), 0
        result, arms = self._applied(op, bounds), slice(op.name == "select", None)
        if op.name in ("select", "min", "max") and result in bounds[arms]:
            self.simpler[ref] = simpler[arms][bounds[arms].index(result)]
        elif op.name in ("exp", "ex2") and 0 < result.high < _NEGLIGIBLE and not result.may_be_nan:
            self.simpler[ref], result = 0, self._dropped(result)
        elif op.name == "select" and (arm := self._arm_for_both(op, refs, bounds[0])):
            self.simpler[ref] = simpler[arm]
            result = intervals.perturbed(bounds[arm], 2 * self._share, 0.0)
        elif tuple(simpler) != refs:
            self.simpler[ref] = rebuilt(self.terms.graph, op, simpler)
        return result

    def _dropped(self, value: Bound) -> Bound:
        dropped = Bound(min(value.low, 0), max(value.high, 0), 0.0, value.size)
        return self._zeros.setdefault(value, dropped)

    def _arm_for_both(self, op: Operation, refs: tuple[int, ...], condition: Bound) -> int | None:
        """Of a choice at a threshold: an arm that is as good as the other, on that one's side."""
        if not op.type.is_float or (test := self.threshold(condition)) is None:
            return None
        below, above = (test.value.low, test.edge.high), (test.edge.low, test.value.high)
        sides = {1: below, 2: above} if test.holds_below else {1: above, 2: below}
        alike = [refs[0]]
        for leaf in alike:  # the arms may start from before the value was widened
            operands = self.terms.parts(leaf)[1] if leaf >= NODE else ()
            alike += (it for it in operands if self.bounds.get(it) in (condition, test.value))
            for kept, other in ((1, 2), (2, 1)) if self.bounds[leaf] is test.value else ():
                tape = Tape(self.terms, [refs[kept], refs[other]], op.type, {leaf})
                if tape.inputs.tolist() == [leaf] and self._agree(tape, sides[other]):
                    return kept
        return None

    def _agree(self, tape: Tape, interval: tuple[float, float]) -> bool:
        steps = ((op, *map(tape.row, refs, op.operands)) for _, op, refs in tape.steps)
        if (key := (interval, *tape.roots.tolist(), *tape.constants, *steps)) not in self._agreeing:
            self._agreeing[key] = univariate.is_covered(tape) and (
                univariate.distance(tape, interval, lambda size: self._share * size) is not None
            )
        return self._agreeing[key]


class Nearness(Spreading):
    def __init__(self, prover: Prover, tolerance: float, floor: float) -> None:
        """An element may be off by the tolerance times its size, or at least the floor."""
        super().__init__(prover.graph, prover.budget)
        self.terms, self.tolerance, self.floor = Terms(prover.graph), tolerance, floor
        self.prover = Prover(prover.graph, prover.budget, prover.reads_literals)
        self.prover.terms, self.prover.has_other_means = self.terms, False
        self.distance = 0.0
        self._sides: list[_Simplifying] = []

    def _start(self, roots: list[int]) -> None:
        constants = [
            {literal for literal, _ in literals.constants(walk(self.terms.parts, [root])[0])}
            for root in roots
        ]
        for own in (constants[0] - constants[1], constants[1] - constants[0]):
            small = {it for it in own if abs(floats.decode_one(*it)) <= _LARGEST_EPSILON}
            self._sides.append(_Simplifying(self.terms, self.budget.check, small, self.tolerance))

    def _settle(self, refs: list[int], type: Type) -> str | None:
        roots = [self.terms.read(ref, type) for ref in refs]
        if not self._sides:
            self._start(roots)
        before = sum(side.work for side in self._sides)
        bounds = [side.of(root, type) for side, root in zip(self._sides, roots)]
        self._work = 4 * (sum(side.work for side in self._sides) - before) + 10
        simpler = [side.simpler.get(root, root) for side, root in zip(self._sides, roots)]
        distance = 0.0 if simpler == roots else self._between(*bounds)
        goals = [self.graph.as_ref(ref) for ref in simpler]
        if distance is None or self.prover.decide(goals[0], goals[1], type) is not None:
            distance = self._by_pieces(roots, type)
        self.distance = max(self.distance, distance or 0.0)
        return "no bound was found" if distance is None else None

    def _between(self, reference: Bound, candidate: Bound) -> float | None:
        if not (reference.is_finite and candidate.is_finite and candidate.relative < 0.5):
            return None
        relative = (reference.relative + candidate.relative) / (1 - candidate.relative)
        absolute = (reference.absolute + candidate.absolute) / (1 - candidate.relative)
        least, most = reference.least_size, reference.size
        sizes = least, min(max(self.floor, least), most), most
        is_near = all(
            relative * it + absolute <= self.tolerance * max(it, self.floor) for it in sizes
        )
        return relative * reference.size + absolute if is_near else None

    def _by_pieces(self, roots: list[int], type: Type) -> float | None:
        if not univariate.is_covered(tape := Tape(self.terms, roots, type)):
            return None
        self._work += 100_000
        limits = limits_of(self.graph.sources[source_of(tape.inputs.item())])
        return univariate.distance(
            tape, limits, lambda size: self.tolerance * size.clip(self.floor)
        )
