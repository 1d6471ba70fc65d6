"""Looks for inputs on which the candidate's rounding ruins what the reference gets right."""

import math
from functools import cached_property, reduce
from operator import or_

import numpy as np

from warpproof.findings import Errors
from warpproof.graph.refs import NODE, source_of
from warpproof.graph.traversal import Step, walk
from warpproof.ir.operations import reads_a_float, tests_for_definedness
from warpproof.ir.types import F64, Lanes
from warpproof.numerics import shrinking
from warpproof.numerics.judging import Judge, Suspect, Trial

_MOST_CELLS, _FEWEST_COLUMNS, _MOST_ROUNDS = 6_000_000, 24, 12
_MOST_AIMED, _RUNGS, _PAST_THE_EDGE = 4, 16, 1.2
_MOST_FOLLOWED = 1 << 12
_FEW_BITS = 4
"""A format with no more is a quantiser's, whoever else has it."""


def _precision(steps: list[Step]) -> int:
    """That of the narrowest float that is rounded to."""
    types = (op.type for _, op, _ in steps if op.name != "select")
    return min((type.precision for type in types if type.is_float), default=64)


class Search(Judge):
    tried = 0
    errors: tuple[Errors, Errors] | None = None
    """The reference's, and the candidate's."""
    own_error = 0.0
    """The largest that was seen on the candidate, against its own exact result."""

    def run(self, hint: dict[int, int | float], tries_specials: bool) -> list[Suspect]:
        """`hint` has the values of some inputs that are worth a try."""
        samples, ordinary = self.samples, self.ordinary
        hostile = samples.hostile(ordinary)[
            :, : max(_MOST_CELLS // (self.tape.cost + 1), _FEWEST_COLUMNS)
        ]
        if hint:
            hinted = np.array([float(hint.get(ref, 0)) for ref in self.tape.inputs.tolist()])
            hostile = np.hstack([samples.in_range(hinted[:, None]), hostile])
        hostile = np.hstack([hostile, samples.spiked(ordinary, self._beyond_maxima())])
        trials = [self.trial(ordinary), self.trial(hostile)]
        self._measure(*trials)
        trials[1:1] = [self.trial(ordinary, is_direct=True)] if self._rounds_on_purpose() else []
        found = [suspect for trial in trials for suspect in self.suspects(trial) if suspect]
        if not found and (aimed := self._aimed(trials[0], trials[-1])).shape[1]:
            found += filter(None, self.suspects(self.trial(aimed)))
        specials = samples.non_finite(
            ordinary, self._floats() if tries_specials else self._tested()
        )
        if specials.shape[1]:
            found += filter(None, self.suspects(self.trial(specials, is_direct=True)))
        # Whether an operator passes a NaN on is known only by running it.
        return found + [Suspect(it, 0, math.nan, 0.0, True) for it in specials.T if tries_specials]

    def _measure(self, *trials: Trial) -> None:
        """The first is on ordinary inputs."""

        def largest(values: Lanes) -> float:
            return float(values[np.isfinite(values)].max(initial=0))

        def errors(sides: list[Lanes]) -> Errors:
            own = [trial.errors(side) for trial, side in zip(trials, sides)]
            return Errors(largest(own[0] / trials[0].size), max(map(largest, own)))

        self.tried = sum(trial.inputs.shape[1] for trial in trials)
        if self.has_exact and any(trial.counts.any() for trial in trials):
            self.errors = (
                errors([it.reference for it in trials]),
                errors([it.candidate for it in trials]),
            )
        if self.type is not F64:  # there is nothing more exact to measure that by
            self.own_error = max(largest(abs(it.candidate - it.exact)) for it in trials)

    def _beyond_maxima(self) -> list[list[int]]:
        """For each exponent that is shifted by a maximum, the rows of the inputs that it misses."""
        tape, found = self.tape, dict[int, None]()
        if (
            not {"exp", "ex2"} & (names := {op.name for _, op, _ in tape.steps})
            or "max" not in names
        ):
            return []
        floats = np.flatnonzero(self.samples.is_float)
        rows = floats[:: len(floats) // _MOST_FOLLOWED | 1].tolist()
        # A bit for each of these rows, and the lowest for any input at all.
        under = dict.fromkeys(tape.inputs[floats].tolist(), 1)
        under |= {tape.inputs.item(row): 2 << bit | 1 for bit, row in enumerate(rows)}
        shifts: set[int] = set()
        gaps: dict[int, int] = {}
        for ref, op, refs in tape.steps:
            varying = [it for it in refs if under.get(it)]
            under[ref] = reduce(or_, map(under.__getitem__, varying), 0)
            if op.name == "max" or (len(varying) == 1 and varying[0] in shifts):
                shifts.add(ref)
            if (
                op.name in ("add", "sub", "fma")
                and len(varying) == 2
                and shifts.intersection(varying)
            ):
                gaps[ref] = under[ref] ^ under[varying[varying[1] in shifts]]
            elif len(varying) == 1 and gaps.get(varying[0]):
                gaps[ref] = gaps[varying[0]]
                found |= {gaps[ref]: None} if op.name in ("exp", "ex2") else {}
        chosen = list(found)[:: math.ceil(len(found) / _MOST_AIMED) or 1]
        return [[row for bit, row in enumerate(rows, 1) if gap >> bit & 1] for gap in chosen]

    def _aimed(self, ordinary: Trial, hostile: Trial) -> Lanes:
        """Where both sides overflow, the candidate may do so first. Scales inputs to just there."""
        elements = np.isfinite(ordinary.candidate).any(axis=1)
        is_lost = ~np.isfinite(hostile.candidate) & ~hostile.counts
        columns = np.flatnonzero(is_lost[elements].any(axis=0))
        if not len(columns):
            return hostile.inputs[:, :0]
        directions = hostile.inputs[:, columns[:: math.ceil(len(columns) / _MOST_AIMED)], None]

        def scaled(exponents: Lanes) -> Lanes:
            values = directions * 2.0 ** (exponents * self.samples.is_float[:, None, None])
            return self.samples.in_range(values.reshape(len(values), exponents.size))

        edges = np.zeros((directions.shape[1], 1))
        for step in (1, 1 / _RUNGS):
            rungs = edges - step * np.arange(_RUNGS)
            fails = ~np.isfinite(self.values(scaled(rungs))[1, elements]).all(axis=0)
            edges -= step * (fails.reshape(rungs.shape).cumprod(axis=1).sum(axis=1)[:, None] - 1)
        return scaled(edges + math.log2(_PAST_THE_EDGE))

    def shrunk(self, suspect: Suspect) -> Suspect:
        """The same element goes wrong in the same way, on plainer inputs."""
        is_it = np.arange(len(self.goals[0]))[:, None] == suspect.element
        is_finite = np.isfinite(self.values(suspect.inputs[:, None])[1])

        def judged(inputs: Lanes) -> list[Suspect | None]:
            trial = self.trial(inputs, suspect.is_direct)
            return self.suspects(trial, is_it & (np.isfinite(trial.candidate) == is_finite))

        def holds(inputs: Lanes) -> list[bool]:
            return list(map(bool, judged(inputs)))

        rounds = min(max(_MOST_CELLS // (20 * self.tape.cost + 1), 2), _MOST_ROUNDS)
        plain = shrinking.shrunk(suspect.inputs, self.samples.in_range, holds, rounds)
        return judged(plain[:, None])[0] or suspect

    @cached_property
    def _sides(self) -> list[list[Step]]:
        return [walk(self.tape.parts, side)[0] for side in self.goals]

    def _rounds_on_purpose(self) -> bool:
        """Whether the reference has a format that is narrower than its inputs and output."""
        outer = min(type.precision or 64 for type in (self.type, *self.input_types))
        if _precision(self.tape.steps) >= outer:
            return False
        own, other = map(_precision, self._sides)
        return own < outer and (own < other or own <= _FEW_BITS)

    def _floats(self) -> list[int]:
        """The numbers of the input arrays that hold them."""
        sources = self.terms.graph.sources
        return [number for number, _ in self.tape.by_source() if sources[number].type.is_float]

    def _meets_padding(self, test: int) -> bool:
        """An arg-maximum compares its values with the infinities that fill its last lanes."""
        value, limit = sorted(self.tape.parts(test)[1])
        return limit >= 0 and not (value >= NODE and self.tape.parts(value)[0].name == "abs")

    def _tested(self) -> list[int]:
        """Of those, the ones with no range that a side tests for infinity or NaN.

        A candidate's test counts only if it is on an input itself. It often guards what it has
        computed, such as a running maximum, which says nothing of the inputs.
        """
        tape, sources = self.tape, self.terms.graph.sources
        tests = {
            ref
            for ref, op, refs in tape.steps
            if reads_a_float(op) and tests_for_definedness(op, refs)
        }
        own = (ref for ref in tests if not self._meets_padding(ref))
        under = [operand for ref in own for operand in tape.parts(ref)[1]]
        for ref in under:
            if NODE <= ref < 0 and tape.parts(ref)[0].name in ("abs", "neg", "convert"):
                under += tape.parts(ref)[1]
        if tests and self.has_exact:
            under += walk(tape.parts, tests.intersection(ref for ref, _, _ in self._sides[0]))[1]
        tested = {source_of(ref) for ref in under if ref < NODE}
        return [
            number for number in self._floats() if number in tested and not sources[number].limits
        ]
