"""The stage after the reals: searches each output for inputs that rounding ruins, and bounds it."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from warpproof.check.context import Context
from warpproof.check.outputs import Pair, element_type
from warpproof.check.subject import Variant
from warpproof.findings import DEFAULT_RANGE, Accuracy, Witness
from warpproof.graph.refs import is_node
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir.types import Lanes, Type
from warpproof.launch.model import call_of
from warpproof.prove.prover import Prover
from warpproof.prove.spreading import Outcome
from warpproof.prove.witness import drawn

if TYPE_CHECKING:
    from warpproof.numerics.search import Search
    from warpproof.numerics.survey import Survey

_WORK_SEARCHED, _MOST_SEARCHED = 8_000, 512
"""In operands, and in elements."""
_WORK_FOR_BOUNDS, _WORK_IF_ASKED = 40_000, 4_000_000
_LEAST_DISTANCE = 1e-30
_TRY_A_RANGE = (
    "This is slight, or needs huge inputs. With a `--range`, it may be within the tolerance."
)
_OUR_FAULT = "A search passed the proved bound of `{}`, which is a fault in warpproof."
_SLIGHT = "they differ by less than the tolerance on all inputs tried, but that is not proved"


def _spread_out(count: int) -> list[int]:
    """The first and the last, and then ever more between them."""
    shares = np.arange(1, min(4 * count, _MOST_SEARCHED)) * 0.6180339887 % 1
    return [0, count - 1, *(shares * count).astype(int).tolist()]


class Floats:
    def __init__(self, variant: Variant, context: Context, is_as_computed: bool) -> None:
        self.variant, self.context, self.is_as_computed = variant, context, is_as_computed
        self.options, self.terms = context.options, Terms(context.graph)
        self.distance = 0.0
        """The most by which the sides were proved to differ."""
        self._survey: Survey | None = None
        self._roots = np.zeros(0, np.int64)
        context.report.floats = {}

    def _search(self, pair: Pair, type: Type, first: list[int]) -> "tuple[Search, list[int]]":
        """Of as many elements as is cheap, with their positions."""
        from warpproof.numerics.search import Search

        terms, seen, goals = self.terms, set[int](), dict[int, list[int]]()

        def take(positions: Iterable[int], work: int, fewest: int = 0) -> None:
            for at in (at for at in positions if at not in goals):
                if len(goals) == _MOST_SEARCHED or (work < 0 and len(goals) >= fewest):
                    return
                goals[at] = [
                    terms.read(it.values.item(at), type) for it in (pair.reference, pair.candidate)
                ]
                for ref, _, operands in walk(terms.graph.parts, goals[at], seen)[0]:
                    seen.add(ref)
                    work -= len(operands)

        take(first + _spread_out(len(pair.indices)), _WORK_SEARCHED, max(2, len({*first})))
        take(
            range(next(iter(goals)), len(pair.indices)), _WORK_SEARCHED // 4
        )  # a row shares its work
        sides = [list(side) for side in zip(*goals.values())]
        search = Search(terms, sides, type, self.options.tolerance, self.context.budget.check)
        return search, list(goals)

    def _may_accept(self, type: Type) -> bool:
        return bool(type.is_float and self.options.checks_floats and self.context.graph.ranges)

    def within_tolerance(self, pair: Pair, type: Type) -> Outcome | None:
        """With a range, a proof that the sides are equal or near, if the quick means give one."""
        if not self._may_accept(type) or self.options.backend == "z3":
            return None
        from warpproof.numerics.nearness import Nearness

        prover, goals = (
            self.context.prover,
            np.stack([pair.reference.values, pair.candidate.values]),
        )
        quick = Prover(prover.graph, prover.budget, prover.reads_literals)
        quick.has_other_means = False
        if (outcome := quick.decide_all(goals[0], goals[1], type, 1)).position is not None:
            search, _ = self._search(pair, type, [])
            nearness = Nearness(quick, search.tolerance, search.floor)
            if (outcome := nearness.spread(goals, type)).position is not None:
                return None
            distance = nearness.distance and max(nearness.distance, _LEAST_DISTANCE)
            self.distance, quick = max(self.distance, distance), nearness.prover
        prover.readings = prover.readings | quick.readings
        return outcome

    def second_look(self, pair: Pair, type: Type, outcome: Outcome) -> Outcome:
        """Where there is no proof, hostile inputs may yet show a fault. Raises `Stop` for one.

        With a range, a difference must also pass the tolerance.
        """
        position, witness, prover = outcome.position, outcome.witness, self.context.prover
        if position is None:
            return outcome
        if witness and not self._may_accept(type):
            if type.is_float and self.options.checks_floats and _is_marginal(witness):
                self.context.record.notes[_TRY_A_RANGE] = None
            return outcome
        from warpproof.check.instability import Replays

        search, positions = self._search(pair, type, [position])
        if witness and _gap(witness) > search.tolerance * max(_size(witness), search.floor):
            return outcome
        replays = Replays(self.variant, self.context, pair, search, positions)
        for suspect in replays.suspects(prover.undefined_on):
            at, plain = positions[suspect.element], search.shrunk(suspect)
            reals = prover.search(
                pair.reference.values.item(at), pair.candidate.values.item(at), type
            )
            reals.shrinks = False  # it would not keep the difference past the tolerance
            is_real = np.isfinite(plain.inputs).all() and search.is_exact_fault(plain)
            if is_real and (found := reals.confirm(drawn(lambda: 0, search.by_ref(plain)))):
                return Outcome(outcome.proved, outcome.is_open, at, found)
            replays.confirm(suspect, plain)
        return (
            Outcome(outcome.proved, outcome.is_open, position, None, _SLIGHT)
            if witness
            else outcome
        )

    def check(self, pairs: list[Pair]) -> None:
        """For pairs that are proved. Raises `Stop`."""
        pairs = [self._computed(pair) for pair in pairs if not call_of(pair.array.name)]
        sides = [side.values for pair in pairs for side in (pair.reference, pair.candidate)]
        self._roots = np.concatenate([self._roots, *sides])
        for pair in (pair for pair in pairs if len(pair.indices)):
            self.context.budget.stage = lambda pair=pair: f"checking the floats of `{pair.name}`"  # type: ignore[misc]
            type = element_type(
                self.terms, pair.array, pair.reference.values, pair.candidate.values
            )
            self._check(pair, type)

    def _computed(self, pair: Pair) -> Pair:
        """Without the elements that both sides only copy."""
        left, right = pair.reference.values, pair.candidate.values
        return pair.only(np.flatnonzero((left != right) | is_node(left)))

    def _check(self, pair: Pair, type: Type) -> None:
        from warpproof.check.instability import Replays

        accuracy = Accuracy(tolerance=0.0, elements=0, samples=0)
        first = self._bound(pair.candidate.values, type, accuracy)
        search, positions = self._search(pair, type, first)
        if not search.has_floats:
            return
        if len(positions) < len(pair.indices) and not {*(worst := self._worst(pair, type))} <= {
            *positions
        }:
            search, positions = self._search(pair, type, worst + first)
        replays = Replays(self.variant, self.context, pair, search, positions)
        suspects = replays.suspects({})
        accuracy.tolerance, accuracy.elements, accuracy.samples = (
            search.tolerance,
            len(positions),
            search.tried,
        )
        accuracy.reference, accuracy.candidate = search.errors
        self.context.report.floats[pair.name] = accuracy
        for suspect in suspects:
            replays.confirm(suspect)
        if replays.doubt:
            raise replays.doubt
        if accuracy.bound is not None and search.own_error > accuracy.bound:
            accuracy.bound, accuracy.is_proved_finite = None, False
            self.context.record.warnings[_OUR_FAULT.format(pair.name)] = None

    def _bound(self, refs: Lanes, type: Type, accuracy: Accuracy) -> list[int]:
        """Fills in what it proves. Gives the position of an element that it could not clear."""
        if not (type.is_float and self.is_as_computed):
            return []
        from warpproof.numerics.bounds import Bounds

        is_asked = self.context.graph.ranges or self.options.tolerance is not None
        bounds = Bounds(self.context.prover, _WORK_IF_ASKED if is_asked else _WORK_FOR_BOUNDS)
        if (position := bounds.spread(refs[None], type).position) is not None:
            return [position]
        accuracy.is_proved_finite, accuracy.bound = True, bounds.error
        return []

    def _worst(self, pair: Pair, type: Type) -> list[int]:
        from warpproof.numerics.survey import Survey

        self._survey = self._survey or Survey(
            self.context.graph, self._roots, self.context.budget.check
        )
        return self._survey.worst(np.stack([pair.reference.values, pair.candidate.values]), type)


def _size(witness: Witness) -> float:
    return min(abs(float(witness.reference or 0)), sys.float_info.max / 2)


def _gap(witness: Witness) -> float:
    return abs(float(witness.reference or 0) - float(witness.candidate or 0))


def _is_marginal(witness: Witness) -> bool:
    floats = (it for own in witness.inputs.values() for it in own.values() if isinstance(it, float))
    return (
        _gap(witness) < 1e-3 * _size(witness) or max(map(abs, floats), default=0) > DEFAULT_RANGE[1]
    )
