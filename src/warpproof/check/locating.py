"""After `different`: where the candidate leaves the reference, and how much of it is right."""

from contextlib import suppress

import numpy as np

from warpproof.check.context import Context
from warpproof.check.outputs import Pair, element_type
from warpproof.exec.record import Provenance, Record, find_provenance
from warpproof.findings import Divergence, Location, Stop, Witness
from warpproof.graph.traversal import walk
from warpproof.ir.instructions import Load, Store
from warpproof.ir.types import Lanes, Type
from warpproof.prove.evaluate import Evaluation
from warpproof.prove.prover import Prover
from warpproof.simulator import cones, lockstep_diff, phases
from warpproof.simulator.execution import Job
from warpproof.simulator.phases import Culprit
from warpproof.simulator.samples import are_near

_MOST_EVALUATED, _DOT_WEIGHT = 500_000, 8
Found = tuple[Provenance, int]
"""A step and a lane."""


def _plainly_differ(prover: Prover, goals: Lanes, type: Type, witness: Witness) -> Lanes:
    """One evaluation of them all, where the prover would look for a witness for each."""
    terms, differ = prover.terms, np.zeros(goals.shape[1], bool)
    if terms.graph.size + terms.graph.vectors_size * _DOT_WEIGHT > _MOST_EVALUATED:
        return differ
    roots = [[terms.read(ref, type) for ref in pair] for pair in goals.T.tolist()]
    order = walk(terms.parts, [ref for pair in roots for ref in pair])[0]
    for attempt in (0, 2):
        prover.budget.check()
        evaluation = Evaluation(
            terms.graph.sources, cones.sample_inputs(terms, witness, attempt)
        ).run(order)
        for at, pair in enumerate(roots):
            a, b = (evaluation.value(ref, type) for ref in pair)
            differ[at] |= a is not None and b is not None and not are_near(a, b, 0.1)
    return differ


def _share_right(prover: Prover, pairs: list[Pair], witness: Witness) -> float:
    right = total = 0
    for pair in pairs:
        left, other = pair.reference, pair.candidate
        is_known = left.is_known & other.is_known
        is_alike = is_known & (left.unwritten == other.unwritten)
        type = element_type(prover.terms, pair.array, left.values, other.values)
        goals = np.stack([left.values[is_alike], other.values[is_alike]])
        goals = goals[:, ~_plainly_differ(prover, goals, type, witness)]
        states = prover.survey(goals[0], goals[1], type)
        right += int(np.count_nonzero(states == ord("=")))
        total += int(np.count_nonzero(is_known))
    return right / max(total, 1)


def locate(
    context: Context, jobs: tuple[Job, Job] | None, pairs: list[Pair], witness: Witness
) -> Divergence:
    assert witness.array is not None and witness.index is not None
    culprit, prover, budget = None, context.prover, context.budget
    budget.stage = lambda: "looking for where the candidate leaves the reference"
    if jobs and lockstep_diff.are_twins(*jobs):
        culprit = lockstep_diff.locate(*jobs, witness.array, witness.index, budget)
    pair = next(it for it in pairs if it.array.name == witness.array)
    culprit = culprit or _by_values(context.record, prover, pair, witness)
    share = 0.0
    with suppress(Stop):
        share = _share_right(prover, pairs, witness)
    return phases.divergence(culprit, share)


def _by_values(record: Record, prover: Prover, pair: Pair, witness: Witness) -> Culprit:
    assert witness.index is not None and record.provenance is not None
    at, steps = int(np.searchsorted(pair.indices, witness.index)), record.provenance
    roots = pair.reference.values.item(at), pair.candidate.values.item(at)
    earlier = sum(role == "the reference" for role, *_ in record.visits)
    visits = [(program, counts) for _, program, counts in record.visits[earlier:]]
    if witness.candidate is None:
        return Culprit("no thread writes the element", None, visits=visits)
    blamed = cones.Blamed("the reference does not write this element", None)
    if witness.reference is not None:
        type = element_type(prover.terms, pair.array, pair.reference.values, pair.candidate.values)
        blamed = cones.locate(prover.terms, roots, type, witness)
    store = pair.candidate.writer(witness.index)
    if blamed.node is None:
        found = find_provenance([it for it in steps if it.instruction.location == store], roots[1])
    else:
        found = find_provenance(
            [it for it in steps if not isinstance(it.instruction, Store)], blamed.node
        )
    if found and blamed.input is not None:
        found = _load(steps, *found, blamed.input) or found
    if found:
        made, lane = found
        return Culprit(
            blamed.reason,
            made.instruction.location,
            made.batch,
            lane,
            made.launch - earlier,
            visits,
        )
    if blamed.node is not None:
        return Culprit(f"{blamed.reason}, on the way to this store", store, visits=visits)
    return Culprit(blamed.reason, store, launch=_launch_of(store, steps, earlier), visits=visits)


def _launch_of(location: Location | None, steps: list[Provenance], earlier: int) -> int | None:
    return next((it.launch - earlier for it in steps if it.instruction.location == location), None)


def _load(steps: list[Provenance], user: Provenance, lane: int, input: int) -> Found | None:
    """The one that gave a thread the input, last before it used it."""
    end = next(number for number, it in enumerate(steps) if it is user)
    loads = [
        it for it in steps[:end] if it.batch is user.batch and isinstance(it.instruction, Load)
    ]
    return find_provenance(loads[::-1], input, lane)
