"""The stage after the reals: searches each output for inputs that rounding ruins, and bounds it."""

from functools import cached_property

import numpy as np

from warpproof.check.context import Context
from warpproof.check.instability import Replays
from warpproof.check.outputs import Pair, element_type
from warpproof.check.subject import Variant
from warpproof.findings import Accuracy
from warpproof.graph.refs import is_node
from warpproof.ir.types import Lanes, Type
from warpproof.launch.model import call_of
from warpproof.numerics.bounds import Bounds
from warpproof.numerics.survey import Survey
from warpproof.runtime.budget import watched_by

_WORK_FOR_BOUNDS, _WORK_IF_ASKED = 40_000, 4_000_000
"""In operands."""
_OUR_FAULT = "A search passed the proved bound of `{}`, which is a fault in warpproof."


def _computed(pair: Pair) -> Pair:
    """Without the elements that both sides only copy."""
    left, right = pair.goals
    return pair.only(np.flatnonzero((left != right) | is_node(left)))


class Floats:
    def __init__(
        self, variant: Variant, context: Context, pairs: list[Pair], is_as_computed: bool
    ) -> None:
        """For pairs that are proved. The floats of a later call are those of the first."""
        self.variant, self.context, self.is_as_computed = variant, context, is_as_computed
        self.pairs = [_computed(pair) for pair in pairs if not call_of(pair.array.name)]

    @np.errstate(all="ignore")
    def check(self) -> None:
        """Fills in the report's `floats`. Raises `Stop`."""
        self.context.report.floats = {}
        for pair in (pair for pair in self.pairs if len(pair.indices)):
            with watched_by(self.context.budget):
                self._check(pair, element_type(self.context.prover.terms, pair.array, *pair.goals))

    def _check(self, pair: Pair, type: Type) -> None:
        context = self.context
        context.budget.stage = lambda: f"checking the floats of `{pair.name}`"
        bound, uncleared = self._bound(pair.candidate.values, type)
        replays = Replays(self.variant, context, pair, type, uncleared)
        if not (type.is_float or replays.search.tape.has_floats):
            return
        is_whole = len(replays.positions) == len(pair.indices)
        if not is_whole and not {*replays.positions}.issuperset(
            worst := self._survey.worst(pair.goals, type)
        ):
            replays = Replays(self.variant, context, pair, type, worst + uncleared)
        search, suspects = replays.search, replays.suspects({})
        if bound is not None and search.own_error > bound:
            bound, context.record.warnings[_OUR_FAULT.format(pair.name)] = None, None
        reference, candidate = search.errors or (None, None)
        context.report.floats[pair.name] = Accuracy(
            tolerance=search.tolerance,
            elements=len(replays.positions),
            samples=search.tried,
            reference=reference,
            candidate=candidate,
            is_proved_finite=bound is not None,
            bound=bound,
        )
        for suspect in suspects:
            replays.confirm(suspect)
        if replays.doubt:
            raise replays.doubt

    def _bound(self, refs: Lanes, type: Type) -> tuple[float | None, list[int]]:
        """On the error, or else the position of an element for which none was found."""
        if not (type.is_float and self.is_as_computed):
            return None, []
        is_asked = self.context.graph.ranges or self.context.options.tolerance is not None
        bounds = Bounds(self.context.prover, _WORK_IF_ASKED if is_asked else _WORK_FOR_BOUNDS)
        position = bounds.spread(refs[None], type).position
        return (bounds.error, []) if position is None else (None, [position])

    @cached_property
    def _survey(self) -> Survey:
        roots = np.concatenate([pair.goals.ravel() for pair in self.pairs])
        return Survey(self.context.graph, roots, self.context.budget.check)
