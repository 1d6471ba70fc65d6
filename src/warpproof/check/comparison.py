"""Compares what two sides left in their arrays."""

from collections import Counter
from contextlib import suppress

import numpy as np
from msgspec.structs import astuple, replace

from warpproof.check import parallel_prove, z3_backend
from warpproof.check.context import Context
from warpproof.check.outputs import Output, Pair, element_type
from warpproof.check.subject import Variant
from warpproof.findings import DEFAULT_RANGE, ElementMap, Event, Finding, Stop, Witness, count
from warpproof.graph import show
from warpproof.ir.types import PRED, Lanes, Type
from warpproof.launch.model import Array, call_of, on_call
from warpproof.prove import parting
from warpproof.prove.spreading import Outcome
from warpproof.runtime.budget import watched_by

_MOST_MAPPED = 1 << 24
_TRY_A_RANGE = "This is slight, or needs huge inputs. Given a `--range`, it may be accepted."


class Comparison:
    def __init__(self, variant: Variant, context: Context) -> None:
        self.variant, self.context, self.distance = variant, context, 0.0
        self.record, self.prover, self.options = context.record, context.prover, context.options
        self.report = context.report
        self.report.queries, self.report.maps = [], {}

    def run(self, pairs: list[Pair]) -> None:
        """Raises a difference, or else the first element that has no answer."""
        self.record.assume("inputs are finite")
        self.record.assume("the reference is defined (no division by zero, no domain error)")
        try:
            with watched_by(self.record.budget):
                undecided = [reason for pair in pairs for reason in self._array(pair)]
        finally:
            self.report.outcomes = dict(Counter(query.outcome for query in self.report.queries))
        if undecided:
            raise Stop.of(undecided[0])

    def refute(self, pair: Pair, position: int) -> None:
        """Raises the difference at one element, if the first few inputs show it."""
        type = element_type(self.prover.terms, pair.array, *pair.goals)
        if pair.reference.unwritten[position] or pair.candidate.unwritten[position]:
            return
        self.record.budget.stage = lambda: (
            f"looking for inputs on which `{pair.array.name}` differs"
        )
        left, right = pair.goals[:, position].tolist()
        search = self.prover.search(left, right, type)
        if witness := search.among(search.first_samples()):
            raise self._difference(pair, position, witness, type, True)

    def _map(
        self, array: Array, indices: Lanes, left: Output, right: Output, outcome: Outcome
    ) -> None:
        states = np.full(array.length, ord("."), np.uint8)
        states[indices] = ord("=")
        if outcome.position is not None:
            type = element_type(self.prover.terms, array, left.values, right.values)
            both = (left.unwritten == 0) & (right.unwritten == 0)
            states[indices] = np.where(left.unwritten + right.unwritten == 1, ord("x"), ord("."))
            states[indices[both]] = self.prover.survey(left.values[both], right.values[both], type)
            states[indices[outcome.position]] = ord("x" if outcome.witness else "?")
        self.report.maps[array.name] = ElementMap(array.shape, states.tobytes().decode())

    def _decide(self, array: Array, indices: Lanes, goals: list[Lanes], type: Type) -> Outcome:
        prover, options = self.prover, self.options
        if options.backend == "z3":
            names = list(map(array.element, indices.tolist()))
            return z3_backend.decide_all(prover, goals, type, names, options, self.report.queries)
        return parallel_prove.decide_all(prover, goals[0], goals[1], type)

    def _settle(self, pair: Pair, type: Type) -> Outcome:
        """With a range, the sides need only be within the tolerance."""
        context, count = self.context, len(pair.indices)
        has_tolerance = type.is_float and self.options.checks_floats
        may_be_near = has_tolerance and bool(context.graph.ranges)
        if may_be_near and self.options.backend != "z3":
            from warpproof.check.tolerance import proved_distance

            if (distance := proved_distance(self.variant, context, pair, type)) is not None:
                self.distance = max(self.distance, distance)
                return Outcome(count, np.zeros(count, bool))
        outcome = self._decide(pair.array, pair.indices, list(pair.goals), type)
        if outcome.position is not None and (may_be_near or not outcome.witness):
            from warpproof.check.tolerance import second_look

            return second_look(self.variant, context, pair, type, outcome)
        if outcome.witness and has_tolerance and _is_marginal(outcome.witness):
            self.record.notes[_TRY_A_RANGE] = None
        return outcome

    def _array(self, pair: Pair) -> list[Finding]:
        array, indices, left, right = astuple(pair)
        prover, elements = self.prover, count(len(indices), "element")
        type = element_type(prover.terms, array, left.values, right.values)
        self.record.budget.stage = lambda: (
            f"proving `{array.name}`, {prover.proved:,} of {elements} done"
        )
        started = self.record.budget.elapsed
        outcome = prover.decide_all(left.unwritten, right.unwritten, PRED)
        both_write = outcome.position is None
        if both_write:
            try:
                outcome = self._settle(pair, type)
            except Stop as end:
                raise self._with_outlook(end, started) from None
            self.report.elements_checked = (self.report.elements_checked or 0) + outcome.proved
        if self.options.html and self.options.backend != "z3" and array.length <= _MOST_MAPPED:
            self._map(array, indices, left, right, outcome)
        if outcome.position is None:
            return []
        if outcome.witness is None:
            index, advice = int(indices[outcome.position]), ""
            with suppress(Stop):  # the time may be up
                left_ref, right_ref = pair.goals[:, outcome.position].tolist()
                advice = prover.where_stuck(left_ref, right_ref, type) if both_write else ""
            message = f"`{array.element(index)}` has no answer: {outcome.reason}"
            return [Finding("unknown", message, tuple(_writers(pair, index)), advice)]
        raise self._difference(pair, outcome.position, outcome.witness, type, both_write)

    def _with_outlook(self, end: Stop, started: float) -> Stop:
        """Says what would finish, if the time ran out after some elements were proved."""
        budget, done = self.record.budget, self.prover.proved
        if not (budget.remaining < 0 < done and end.finding.verdict == "unknown"):
            return end
        before = self.report.elements_checked or 0
        rest = (self.report.elements_total or 0) - before - done
        seconds = budget.elapsed + (budget.elapsed - started) * rest / done
        advice = (
            f"At this rate it would finish with outputs of {count(before + done, 'element')}, "
            f"or in about {seconds:,.0f} s. Take smaller shapes, or raise --timeout."
        )
        return Stop.of(replace(end.finding, advice=advice))

    def _difference(
        self, pair: Pair, position: int, witness: Witness, type: Type, both_write: bool
    ) -> Stop:
        (array, indices, left, right), prover = astuple(pair), self.prover
        element = array.element(index := int(indices[position]))
        values = left.values.item(position), right.values.item(position)
        if not both_write:
            idle = "reference" if witness.reference else "candidate"
            witness = replace(prover.search(*values, type).completed(witness), **{idle: None})
        formulas = [show.formula(prover.terms, value, type) for value in values]
        witness = replace(witness, array=array.name, index=index, element=element)
        part = parting.where_they_part(prover.terms, *values, type) if both_write else ""
        return _worded(witness, formulas, part, _writers(pair, index))


def _writers(pair: Pair, index: int) -> list[Event]:
    places = {"candidate": pair.candidate.writer(index), "reference": pair.reference.writer(index)}
    return [Event(f"the {side} writes it", at) for side, at in places.items() if at]


def _is_marginal(witness: Witness) -> bool:
    floats = (it for own in witness.inputs.values() for it in own.values() if isinstance(it, float))
    return witness.is_within(1e-3) or max(map(abs, floats), default=0) > DEFAULT_RANGE[1]


def _worded(witness: Witness, formulas: list[str], part: str, events: list[Event]) -> Stop:
    values = {"reference": witness.reference, "candidate": witness.candidate}
    states = [
        f"{'not written' if value is None else value} in the {side}"
        for side, value in values.items()
    ]
    shown = {side: it for side, it in zip(values, formulas) if values[side] is not None}
    advice = "\n".join([*(f"{side}: {it}" for side, it in shown.items()), part]).strip()
    message = f"`{witness.element}` is {' and '.join(states)}{on_call(call_of(witness.array))}"
    return Stop.of(Finding("different", message, (*events,), advice, formulas=shown), witness)
