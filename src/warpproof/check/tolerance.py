"""Decides a pair that the prover does not settle, by the ranges and by a search of the floats."""

import numpy as np

from warpproof.check.context import Context
from warpproof.check.instability import Replays
from warpproof.check.outputs import Pair
from warpproof.check.subject import Variant
from warpproof.ir.types import Type
from warpproof.numerics.nearness import Nearness
from warpproof.prove.prover import Prover
from warpproof.prove.spreading import Outcome
from warpproof.prove.witness import drawn

_LEAST_DISTANCE = 1e-30
_SLIGHT = "they differ by less than the tolerance on all inputs tried, but that is not proved"


@np.errstate(all="ignore")
def proved_distance(variant: Variant, context: Context, pair: Pair, type: Type) -> float | None:
    """The most by which the sides differ, if the quick means show it to be within the tolerance."""
    prover, distance = context.prover, 0.0
    quick = Prover(prover.graph, prover.budget, prover.reads_literals)
    quick.has_other_means = False
    if quick.decide_all(pair.reference.values, pair.candidate.values, type, 1).position is not None:
        search = Replays(variant, context, pair, type, []).search
        nearness = Nearness(quick, search.tolerance, search.floor)
        if nearness.spread(pair.goals, type).position is not None:
            return None
        distance, quick = nearness.distance, nearness.prover
    prover.readings = prover.readings | quick.readings
    return distance and max(distance, _LEAST_DISTANCE)


@np.errstate(all="ignore")
def second_look(
    variant: Variant, context: Context, pair: Pair, type: Type, outcome: Outcome
) -> Outcome:
    """Hostile inputs may show a fault where there is no proof, or only a slight difference.

    Raises `Stop` for one that needs rounding.
    """
    position, prover = outcome.position or 0, context.prover
    search = (replays := Replays(variant, context, pair, type, [position])).search
    if outcome.witness and not outcome.witness.is_within(search.tolerance, search.floor):
        return outcome
    for suspect in replays.suspects(prover.undefined_on):
        at, plain = replays.positions[suspect.element], search.shrunk(suspect)
        reals = prover.search(pair.reference.values.item(at), pair.candidate.values.item(at), type)
        reals.shrinks = False  # it would not keep the difference past the tolerance
        inputs = drawn(lambda: 0, search.by_ref(plain))
        if search.is_wrong_unrounded(plain) and (witness := reals.confirm(inputs)):
            return Outcome(outcome.proved, outcome.is_open, at, witness)
        replays.confirm(suspect, plain)
    reason = _SLIGHT if outcome.witness else outcome.reason
    return Outcome(outcome.proved, outcome.is_open, position, None, reason)
