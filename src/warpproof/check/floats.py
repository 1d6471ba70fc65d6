"""The stage after the reals: searches each output for inputs that rounding ruins, and bounds it."""

from typing import TYPE_CHECKING

import numpy as np

from warpproof.check.context import Context
from warpproof.check.outputs import Pair, element_type
from warpproof.check.subject import Variant
from warpproof.findings import Accuracy, Witness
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

_WORK_SEARCHED, _FEWEST_SEARCHED, _MOST_SEARCHED = 8_000, 2, 512
"""In operands, and in elements."""
_WORK_FOR_BOUNDS, _WORK_IF_ASKED = 40_000, 4_000_000
_OUR_FAULT = "A search passed the proved bound of `{}`, which is a fault in warpproof."
_SLIGHT = "they differ by less than the tolerance on all inputs tried, but that is not proved"


def _spread_out(count: int) -> list[int]:
    """The first and the last, and then ever more between them."""
    shares = np.arange(1, min(4 * count, _MOST_SEARCHED)) * 0.6180339887 % 1
    return [
        0,
        count - 1,
        *(shares * count).astype(int).tolist(),
        *range(min(count, _MOST_SEARCHED)),
    ]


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

        terms, goals, seen, work = self.terms, list[list[int]]([[], []]), set[int](), 0
        positions = list(dict.fromkeys(first + _spread_out(len(pair.indices))))[:_MOST_SEARCHED]
        for count, at in enumerate(positions, 1):
            for side, output in zip(goals, (pair.reference, pair.candidate)):
                side.append(terms.read(output.values.item(at), type))
                order, _ = walk(terms.graph.parts, side[-1:], seen)
                seen.update(ref for ref, _, _ in order)
                work += sum(len(operands) for _, _, operands in order)
            if work > _WORK_SEARCHED and count >= max(_FEWEST_SEARCHED, len(set(first))):
                break
        search = Search(terms, goals, type, self.options.tolerance, self.context.budget.check)
        return search, positions[: len(goals[0])]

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
            self.distance, quick = max(self.distance, nearness.distance), nearness.prover
        prover.readings = prover.readings | quick.readings
        return outcome

    def second_look(self, pair: Pair, type: Type, outcome: Outcome) -> Outcome:
        """Where there is no proof, hostile inputs may yet show a fault. Raises `Stop` for one.

        With a range, a difference must also pass the tolerance.
        """
        position, witness, prover = outcome.position, outcome.witness, self.context.prover
        if position is None or (witness and not self._may_accept(type)):
            return outcome
        from warpproof.check.instability import Replays

        search, positions = self._search(pair, type, [position])
        if witness and not _is_slight(witness, search):
            return outcome
        for suspect in (
            replays := Replays(self.variant, self.context, pair, search, positions)
        ).suspects(prover.undefined_on):
            at = positions[suspect.element]
            roots = pair.reference.values.item(at), pair.candidate.values.item(at)
            inputs = drawn(lambda: 0, search.by_ref(suspect))
            if np.isfinite(suspect.inputs).all() and (
                found := prover.search(*roots, type).confirm(inputs, is_plain=not witness)
            ):
                return Outcome(outcome.proved, outcome.is_open, at, found)
            replays.confirm(suspect)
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
        bounds = Bounds(
            self.context.graph,
            self.context.budget,
            _WORK_IF_ASKED if is_asked else _WORK_FOR_BOUNDS,
        )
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


def _is_slight(witness: Witness, search: "Search") -> bool:
    reference, candidate = float(witness.reference or 0), float(witness.candidate or 0)
    return abs(reference - candidate) <= search.tolerance * (abs(reference) + search.floor) < np.inf
