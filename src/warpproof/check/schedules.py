"""Where the order of threads leaves a check with no answer, looks for a fault on real values."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from warpproof.check import witnesses
from warpproof.check.context import Context
from warpproof.check.subject import Variant
from warpproof.findings import Finding, InputError, Number, SpareRead, Stop, Witness
from warpproof.graph import ranges
from warpproof.ir import floats
from warpproof.ir.types import Lanes
from warpproof.launch.model import Array, call_of
from warpproof.runtime.budget import Budget

_SCHEDULES = ("lockstep", "reversed", *(f"random:{seed}" for seed in range(6)))
_MOST_SUSPICIONS, _MOST_ELEMENTS, _MOST_SECONDS = 3, 1 << 20, 20.0
_PLAIN_GAP, _PLAIN_NARROW_GAP, _LEAST_GAP = 0.1, 0.5, 1e-3
"""Shares of an array's largest value, and an amount, that no order of additions explains."""


def _samples(context: Context) -> Iterator[Witness]:
    """With both signs, and then with one, so that every thread passes a threshold."""
    random = np.random.default_rng(0)
    sources = [it for it in context.graph.sources if it.is_bounded and not call_of(it.name)]
    for low in (-2, 0.5) if sum(it.length for it in sources) <= _MOST_ELEMENTS else ():
        inputs: dict[str, dict[int, Number]] = {}
        for source in sources:
            values = random.uniform(low, 2, source.length)
            values = (
                floats.rounded(values, source.type) if source.type.is_float else abs(values) // 1
            )
            if source.limits:
                values = ranges.folded(values, source.type, source.limits)
            numbers = values if source.type.is_float else values.astype(int)
            inputs[source.name] = dict(enumerate(numbers.tolist()))
        yield Witness(inputs)


def _first_difference(one: Lanes, other: Lanes) -> int | None:
    """One that rounding cannot have made."""
    one, other = one.ravel(), other.ravel()
    differs = one != other
    if one.dtype.kind == "f":
        share = _PLAIN_GAP if one.itemsize > 2 else _PLAIN_NARROW_GAP
        size = np.abs(np.nan_to_num(np.append(one, other), posinf=0, neginf=0)).max(initial=0)
        differs &= ~np.isclose(one, other, 0, max(share * float(size), _LEAST_GAP), True)
    return int(differs.argmax()) if differs.any() else None


class _Trials:
    def __init__(self, variant: Variant, context: Context, reason: Finding) -> None:
        self.variant, self.context, self.reason = variant, context, reason
        seconds = min(_MOST_SECONDS, max(context.budget.remaining / 2, 1.0))
        self.budget = Budget(seconds, context.budget.max_memory)
        sources = (it for it in context.graph.sources if it.is_bounded)
        has_indices = any(not (it.type.is_float or it.limits) for it in sources)
        self.faults = (
            "race",
            "deadlock",
            *(() if has_indices else ("out-of-bounds", "misaligned")),
        )

    def fault(self, witness: Witness, schedules: tuple[str, ...]) -> Stop | None:
        runnable, first = witnesses.runnable(witness, self.variant, self.context), None
        for schedule in schedules:
            try:
                found = self.variant.simulated(runnable, schedule, self.budget)
            except Stop as end:
                if end.finding.verdict not in self.faults or isinstance(end.finding, SpareRead):
                    return None
                return Stop.of(replace(end.finding, schedules=(schedule,)), witness)
            first = first or found
            for name, values in {} if self.context.record.may_vary else found.items():
                if (index := _first_difference(first[name], values)) is not None:
                    element = Array(name, None, 1, values.shape, "out").element(index)
                    both = " or ".join(str(it.ravel()[index] + 0) for it in (first[name], values))
                    message = f"`{element}` depends on the order in which threads run: it is {both}"
                    finding = Finding(
                        "race", message, self.reason.events, schedules=(schedules[0], schedule)
                    )
                    return Stop.of(finding, witness)
        return None


def fault_behind(end: Stop, variant: Variant, context: Context) -> Stop:
    """The fault that some schedule shows, or else the stop as it is."""
    suspicions = context.record.schedules
    if suspicions is None or end.finding.verdict != "unknown" or context.report.side == "reference":
        return end
    trials = _Trials(variant, context, end.finding)
    known = [it for it in suspicions if all(it.schedules)][:_MOST_SUSPICIONS]
    aimed = ((it.witness, it.schedules) for it in known if it.witness)
    schedules = (*_SCHEDULES[:2], *(it for own in known for it in own.schedules), *_SCHEDULES[2:])
    sampled = ((it, schedules) for it in _samples(context))
    with suppress(InputError):
        for witness, tried in itertools.chain(aimed, sampled):
            if fault := trials.fault(Witness(witness.inputs), tried):
                return fault
    return end
