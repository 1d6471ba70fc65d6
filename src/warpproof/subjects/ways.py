"""Runs a side once for each way through its branches on floats, and joins what they gave."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace
from torch import Tensor

from warpproof.check import obligations
from warpproof.check.context import Context
from warpproof.check.outputs import Pair
from warpproof.exec.record import Obligation
from warpproof.findings import FAULT, Finding, InputError, Stop, status_of
from warpproof.frontend.torch import syntax
from warpproof.frontend.torch.branches import Way
from warpproof.frontend.torch.elements import Elements
from warpproof.ir.operations import select
from warpproof.ir.types import PRED, UNSIGNED
from warpproof.subjects.calls import Results
from warpproof.subjects.contents import Built

_MOST_WAYS = 64
Run = Callable[[Way], list[Results]]


class Ways:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.refused = self._truth(0)
        """The condition under which the reference raises. Such inputs are not its concern."""

    def _truth(self, ref: int) -> Elements:
        return Elements(self.context.graph, np.array([ref]), PRED)

    def joined(self, run: Run, is_reference: bool) -> list[Results]:
        self._run, self._is_reference, self._count = run, is_reference, 0
        self._ends: list[Stop | InputError] = []
        if (calls := self._from(Way())) is None:
            raise self._ends[0]
        if self._ends:
            self._require_some_input()
            obligations.discharge(self.context.record, self.context.prover)
        return calls

    def _from(self, way: Way) -> list[Results] | None:
        """What the ways give that start as this one is planned to. None if none of them ends."""
        self._count += 1
        if self._count > _MOST_WAYS:
            raise Stop("unsupported", f"host code branches on floats in over {_MOST_WAYS} ways")
        calls = self._attempt(way)
        for depth in reversed(range(len(way.planned), len(way.taken))):
            others = self._from(other := way.turning_at(depth))
            self._require_same_branches(way, other)
            both = calls and others and _merged(self._truth(way.taken[depth][0]), calls, others)
            calls = both or calls or others
        return calls

    def _require_same_branches(self, first: Way, second: Way) -> None:
        """Up to the one at which they part. Else a run has seen what an earlier one left."""
        count, shapes = len(second.planned), self.context.record.shapes
        truths = [np.array([truth for truth, _ in it.taken[:count]]) for it in (first, second)]
        if len(truths[1]) < count or not shapes.are_alike(*truths).all():
            raise Stop("unsupported", "host code branches on floats, and otherwise on each run")

    def _attempt(self, way: Way) -> list[Results] | None:
        record = self.context.record
        waiting, record.obligations = record.obligations, []
        try:
            calls = self._run(way)
        except (Stop, InputError) as end:
            if not way.taken or (isinstance(end, Stop) and status_of(end.finding.verdict) != FAULT):
                raise
            record.obligations, self.context.call = waiting, 0
            self._ends.append(end)
            self._ended(way, end)
            return None
        record.obligations += waiting
        return calls

    def _ended(self, way: Way, end: Stop | InputError) -> None:
        """A fault on one way counts only if some input takes that way."""
        record, condition = self.context.record, self._truth(1)
        for truth, answer in way.taken:
            condition &= self._truth(truth) if answer else ~self._truth(truth)
        if isinstance(end, InputError) and self._is_reference:
            if not (end.__cause__ and syntax.is_deliberate(end.__cause__)):
                raise end
            self.refused = self.refused.do("or", condition)
            record.assume(f"the inputs are not ones on which {end}".partition("\n")[0])
        elif isinstance(end, Stop) and end.witness:
            message = f"cannot rule out {end.finding.verdict}: {end}; a host's branch may avoid it"
            record.doubts(message, *end.finding.events)
        else:
            finding = end.finding if isinstance(end, Stop) else Finding("different", str(end))
            record.obligations.append(
                Obligation((condition & ~self.refused).refs, lambda _: finding)
            )

    def _require_some_input(self) -> None:
        if not self.refused.is_concrete:
            allowed = self.context.prover.decide_all(self.refused.refs, np.ones(1, int), PRED)
            if allowed.witness is None:
                raise Stop("unknown", f"no input was found that avoids this: {self._ends[0]}")

    def where_allowed(self, pair: Pair) -> Pair:
        """With zeros on both sides for the inputs that the reference refuses."""
        if self.refused.is_concrete or not len(pair.indices):
            return pair
        choose, zeros = select(UNSIGNED[8 * pair.array.width]), np.zeros_like(pair.indices)
        left, right = (
            replace(
                it,
                values=self.context.graph.on_refs(
                    choose, self.refused.refs + zeros, zeros, it.values
                ),
            )
            for it in (pair.reference, pair.candidate)
        )
        return replace(pair, reference=left, candidate=right)


def _merged(truth: Elements, yes: Any, no: Any) -> Any:
    """Two results of one shape, as one that has a choice wherever their values differ."""
    if type(yes) is type(no):
        if (
            isinstance(yes, Built)
            and yes.array == no.array
            and _is_written(yes)
            and _is_written(no)
        ):
            values = truth.reshape().choose(yes.values, no.values)
            is_from_kernel = yes.is_from_kernel and no.is_from_kernel
            return replace(yes, values=values, own=0 * yes.own, is_from_kernel=is_from_kernel)
        if isinstance(yes, np.ndarray) and yes.dtype == bool and yes.shape == no.shape:
            return yes | no  # which elements have changed
        if isinstance(yes, Results):
            return Results(*_merged(truth, astuple(yes), astuple(no)))
        if isinstance(yes, dict) and yes.keys() == no.keys():
            return {key: _merged(truth, it, no[key]) for key, it in yes.items()}
        if isinstance(yes, list | tuple) and len(yes) == len(no):
            return type(yes)(_merged(truth, *it) for it in zip(yes, no))
        if yes is no or (not isinstance(yes, Struct | Tensor | np.ndarray) and yes == no):
            return yes
    message = "a branch on floats decides more than the values in tensors"
    raise Stop("unsupported", message, advice="Let both ways write tensors of the same shapes.")


def _is_written(contents: Built) -> bool:
    return not ((contents.own != 0) & (contents.own == contents.values.refs.ravel())).any()
