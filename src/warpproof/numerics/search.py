"""Looks for inputs on which the candidate's rounding ruins what the reference gets right."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import gmpy2
import numpy as np
from msgspec import Struct

from warpproof.findings import Errors
from warpproof.graph.refs import NODE, source_of
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import Step, walk
from warpproof.ir import floats
from warpproof.ir.operations import tests_for_definedness
from warpproof.ir.types import F16, F32, Lanes, Type
from warpproof.numerics import arithmetic, tolerances
from warpproof.numerics.samples import Samples
from warpproof.numerics.shrinking import shrunk
from warpproof.numerics.tape import Arithmetic, Tape
from warpproof.prove.evaluate import Evaluation
from warpproof.prove.witness import drawn

_MOST_CELLS, _CELLS_AT_ONCE, _FEWEST_COLUMNS = 6_000_000, 2_000_000, 24
_MOST_JUDGED = 16
"""Of the columns that look wrong. Each takes eight more, to see how it is conditioned."""
_MARGIN = 4
"""An error counts only if it is this many times what the reference and its inputs explain."""
_MOST_NOISE = 0.01
"""Past this share of its size, or past the tolerance, an element is ill-conditioned."""
_LEAST_MOVE, _MOVE_OF_TF32 = 2.0**-21, 2.0**-10
_STEEPEST = 2.0
"""How far an exponent may move when the inputs take the least move."""
_MOST_ROUNDS = 12
_MOST_AIMED, _RUNGS, _PAST_THE_EDGE = 4, 16, 1.2


class Suspect(Struct, frozen=True):
    inputs: Lanes
    element: int
    """Its place among those that are searched."""
    expected: float
    allowed: float
    """How far from that the candidate may be."""
    is_direct: bool = False
    """Whether the reference's rounded result is expected, and not its exact one."""

    def is_shown_by(self, reference: float, candidate: float, compares_specials: bool) -> bool:
        if not math.isfinite(reference):
            return compares_specials and str(reference) != str(candidate)
        if not math.isfinite(self.expected):
            return not math.isfinite(candidate)
        expected = reference if self.is_direct else self.expected
        is_accurate = abs(reference - expected) <= self.allowed / 2
        return is_accurate and not abs(candidate - expected) <= self.allowed


class _Trial(Struct):
    """A row for each element, and a column for each sample."""

    expected: Lanes
    reference: Lanes
    candidate: Lanes
    exact: Lanes
    """The candidate's."""
    counts: Lanes
    """Where the reference is finite, with room to spare."""
    size: Lanes

    def gap(self, side: Lanes) -> Lanes:
        return np.where(
            self.counts, np.nan_to_num(abs(side - self.expected), nan=np.inf, posinf=np.inf), 0
        )


def _root_mean_square(values: Lanes, counts: Lanes) -> Lanes:
    sizes = np.where(counts, abs(values), 0)
    largest = sizes.max(axis=0).clip(min=1e-300)
    return np.asarray(
        largest * np.sqrt(((sizes / largest) ** 2).sum(axis=0) / counts.sum(axis=0).clip(1))
    )


def _precision(steps: list[Step]) -> int:
    """That of the narrowest float that is rounded to."""
    types = (op.type for _, op, _ in steps if op.name != "select")
    return min((type.precision for type in types if type.is_float), default=64)


class Search:
    def __init__(
        self,
        terms: Terms,
        goals: list[list[int]],
        type: Type,
        tolerance: float | None,
        check: Callable[[], None],
    ) -> None:
        """`goals` has the reference's refs and the candidate's, read as the type."""
        self.tape, self.type, self.check = Tape(terms, goals[0] + goals[1], type), type, check
        self.goals, self.samples = goals, Samples(self.tape)
        self._input_types = [source.type for source, _ in self.samples.arrays]
        default = tolerances.default(type, self._input_types)
        self.tolerance = default if tolerance is None or not type.is_float else tolerance
        ops = {op for _, op, _ in self.tape.steps}
        is_tensor = any(
            it.name == "dot" and it.operands[0].precision == F16.precision for it in ops
        )
        self._move = _MOVE_OF_TF32 if is_tensor and self.tolerance > _MOVE_OF_TF32 else _LEAST_MOVE
        self._move *= F32.precision >= min(
            (it.precision or 64 for it in self._input_types), default=0
        )
        self.has_exact = not any(
            op.name == "bitcast" and op.operands[0].is_float and operands[0] >= NODE
            for _, op, operands in self.tape.steps
        )
        """A routine that works on the bits of a float means nothing without its rounding."""
        self.has_floats = any(op.type.is_float or op.operands[0].is_float for op in ops)
        self.ordinary, self.tried = self.samples.ordinary(), 0
        self.own_error = 0.0
        """The largest that was seen on the candidate, against its own exact result."""
        self._seen = np.full((2, 2), -1.0)

    def values(self, inputs: Lanes, how: Arithmetic) -> Lanes:
        """By side, element and sample."""
        parts, step = [], max(_CELLS_AT_ONCE // self.tape.cost, 1) if self.tape.cost else 1
        for start in range(0, inputs.shape[1], step):
            self.check()
            table = self.tape.run(self.samples.held(inputs[:, start : start + step]), how)
            parts.append(arithmetic.numbers(table[self.tape.roots], self.type))
        return np.concatenate(parts, axis=1).reshape(2, len(self.goals[0]), -1)

    @cached_property
    def floor(self) -> float:
        """The size of an array on ordinary inputs. On no others does it count as less."""
        expected = self._expected(self.ordinary, is_direct=False)
        sizes = np.sort(_root_mean_square(expected, np.isfinite(expected)))
        least = 2.0 ** floats.least_exponent(self.type) if self.type.is_float else 0
        return max(float(sizes[len(sizes) // 2]), least)

    def _expected(self, inputs: Lanes, is_direct: bool) -> Lanes:
        is_exact = self.has_exact and not is_direct
        return np.asarray(
            self.values(inputs, arithmetic.exact if is_exact else arithmetic.rounded)[0]
        )

    def _trial(self, inputs: Lanes, is_direct: bool = False) -> _Trial:
        reference, candidate = self.values(inputs, arithmetic.rounded)
        is_exact = self.has_exact and not is_direct
        expected, exact = (
            self.values(inputs, arithmetic.exact) if is_exact else (reference, candidate)
        )
        has_value = np.isfinite(expected)
        counts = has_value & (np.isfinite(reference) | ~has_value).all(axis=0)
        if self.type.is_float and self.type.bits > 8:
            counts &= abs(expected) <= floats.largest(self.type) / 2
        size = np.maximum(abs(expected), _root_mean_square(expected, counts).clip(self.floor))
        return _Trial(expected, reference, candidate, exact, counts, size)

    @np.errstate(all="ignore")
    def judged(self, inputs: Lanes, is_direct: bool = False) -> list[Suspect | None]:
        """For each column, its worst element if that is a fault."""
        return self._judged(inputs, self._trial(inputs, is_direct), is_direct)

    def _judged(
        self, inputs: Lanes, trial: _Trial, is_direct: bool, only: int | None = None
    ) -> list[Suspect | None]:
        gaps, found = trial.gap(trial.candidate), list[Suspect | None]([None] * inputs.shape[1])
        if only is not None:
            gaps[np.arange(len(gaps)) != only] = 0
        own_errors = trial.gap(trial.reference)
        looks_wrong = gaps > np.maximum(self.tolerance * trial.size, _MARGIN * own_errors)
        columns = np.flatnonzero(looks_wrong.any(axis=0))
        columns = columns[~self._are_steep(inputs[:, columns])]
        columns = columns[np.argsort(np.isfinite(gaps[:, columns]).all(axis=0), kind="stable")]
        for column in columns[:_MOST_JUDGED].tolist():
            expected, size, gap = (it[:, column] for it in (trial.expected, trial.size, gaps))
            near = self._expected(self.samples.moved(inputs[:, column], self._move), is_direct)
            noise = np.nan_to_num(abs(near - expected[:, None]).max(axis=1), nan=np.inf)
            noise += own_errors[:, column]
            if not is_direct:
                noise = np.maximum(noise, _root_mean_square(noise, trial.counts[:, column]))
            allowed = np.maximum(self.tolerance * size, _MARGIN * noise)
            is_calm = noise <= max(self.tolerance, _MOST_NOISE) * size
            excess = np.where(is_calm & (gap > allowed), gap / (allowed + 1e-300), 0)
            if excess[at := int(excess.argmax())]:
                found[column] = Suspect(inputs[:, column], at, expected[at], allowed[at], is_direct)
            elif (
                not is_direct
                and (lost := np.isinf(gap) & ~np.isfinite(trial.exact[:, column])).any()
            ):
                # No conditioning excuses having no value at all.
                suspect = Suspect(
                    inputs[:, column], at := int(lost.argmax()), expected[at], size[at]
                )
                found[column] = suspect if self.has_exact and self.is_undefined(suspect) else None
        return found

    def _are_steep(self, inputs: Lanes) -> Lanes:
        """Where an exponent is so large that f32 leaves it no fraction, as a score can be.

        Such a problem is ill-conditioned, even if one weight dwarfs the rest and so nothing moves.
        """
        tape, are_steep = self.tape, np.zeros(inputs.shape[1], bool)
        rows = [
            tape.rows[refs[0]]
            for _, op, refs in tape.steps
            if op.name in ("exp", "ex2") and refs[0] < 0
        ]
        step = max(_CELLS_AT_ONCE // (tape.cost + 1), 1)
        for start in range(0, inputs.shape[1] if rows else 0, step):
            own = inputs[:, start : start + step]
            moved = own * (1 + _LEAST_MOVE * self.samples.signs(1)[:, None])
            before, after = (
                tape.run(self.samples.held(it), arithmetic.exact)[rows] for it in (own, moved)
            )
            are_steep[start : start + step] = (abs(after - before) > _STEEPEST).any(axis=0)
        return are_steep

    def is_undefined(self, suspect: Suspect) -> bool:
        """Whether the candidate has no real value there, in high precision."""
        if not np.isfinite(suspect.inputs).all():
            return False
        root, terms = self.goals[1][suspect.element], self.tape.terms
        evaluation = Evaluation(terms.graph.sources, drawn(lambda: 0, self.by_ref(suspect)))
        value = evaluation.run(walk(terms.parts, [root])[0]).value(root, self.type)
        return value is None or not gmpy2.is_finite(value)

    def is_exact_fault(self, suspect: Suspect) -> bool:
        """Whether the candidate would be as far off with no rounding."""
        exact = self.values(suspect.inputs[:, None], arithmetic.exact)[1, suspect.element, 0]
        return bool(abs(exact - suspect.expected) > suspect.allowed / 2)

    def by_ref(self, suspect: Suspect) -> dict[int, int | float]:
        return dict(zip(self.tape.inputs.tolist(), suspect.inputs.tolist()))

    def _note(self, trial: _Trial, is_ordinary: bool) -> None:
        self.tried += trial.counts.shape[1]
        own = np.nan_to_num(abs(trial.candidate - trial.exact), posinf=0)
        self.own_error = max(self.own_error, own.max() * (self.type.precision <= F32.precision))
        for seen, side in zip(self._seen, (trial.reference, trial.candidate)):
            gaps = np.nan_to_num(trial.gap(side), posinf=0)
            if trial.counts.any() and self.has_exact:
                seen[0] = max(seen[0], np.nanmax(gaps / trial.size.clip(1e-300)) * is_ordinary)
                seen[1] = max(seen[1], gaps.max())

    @property
    def errors(self) -> list[Errors | None]:
        return [Errors(*seen) if min(seen) >= 0 else None for seen in self._seen.tolist()]

    def suspects(self, hint: dict[int, int | float], tries_specials: bool) -> Iterator[Suspect]:
        """`hint` has the values of some inputs that are worth a try."""
        with np.errstate(all="ignore"):
            found = self._among_all(hint, tries_specials)
        return (suspect for suspect in found if suspect)

    def _among_all(
        self, hint: dict[int, int | float], tries_specials: bool
    ) -> list[Suspect | None]:
        samples, ordinary = self.samples, self.ordinary
        self._note(trial := self._trial(ordinary), is_ordinary=True)
        found = self._judged(ordinary, trial, False)
        found += self.judged(ordinary, is_direct=True) if self._rounds_on_purpose() else []
        most = max(_MOST_CELLS // max(self.tape.cost, 1), _FEWEST_COLUMNS)
        hostile = samples.hostile(ordinary)[:, :most]
        if hint:
            hinted = np.array([[float(hint.get(ref, 0))] for ref in self.tape.inputs.tolist()])
            hostile = np.concatenate([samples.in_range(hinted), hostile], axis=1)
        self._note(trial := self._trial(hostile), is_ordinary=False)
        found += self._judged(hostile, trial, False)
        if not any(found) and (aimed := self._aimed(hostile, trial)).shape[1]:
            found += self.judged(aimed)
        if (specials := samples.non_finite(ordinary, self._tested(tries_specials))).shape[1]:
            found += self.judged(specials, is_direct=True)
        # Whether an operator passes a NaN on is known only by running it.
        found += [Suspect(it, 0, math.nan, 0.0, True) for it in specials.T if tries_specials]
        return found

    def shrunk(self, suspect: Suspect) -> Suspect:
        """The same element goes wrong in the same way, on plainer inputs."""
        element, samples = suspect.element, self.samples
        is_lost = not np.isfinite(
            self.values(suspect.inputs[:, None], arithmetic.rounded)[1, element, 0]
        )

        def judged(inputs: Lanes) -> list[Suspect | None]:
            with np.errstate(all="ignore"):
                trial = self._trial(inputs, suspect.is_direct)
                has_changed = np.isfinite(trial.candidate[element]) == is_lost
                trial.candidate = np.where(has_changed, trial.expected, trial.candidate)
                return self._judged(inputs, trial, suspect.is_direct, element)

        rounds = min(max(_MOST_CELLS // (20 * self.tape.cost), 2), _MOST_ROUNDS)
        plain = shrunk(
            suspect.inputs, samples.in_range, lambda it: list(map(bool, judged(it))), rounds
        )
        return judged(plain[:, None])[0] or suspect

    def _aimed(self, inputs: Lanes, trial: _Trial) -> Lanes:
        """Where both sides overflow, the candidate may do so first. Finds the scale at which."""
        is_lost = ~np.isfinite(trial.candidate) & ~trial.counts
        is_fine_at_first = np.isfinite(self.values(self.ordinary, arithmetic.rounded)[1]).any(
            axis=1
        )
        columns = np.flatnonzero(is_lost[is_fine_at_first].any(axis=0))
        columns = columns[:: -(-len(columns) // _MOST_AIMED) or 1]
        if not len(columns):
            return inputs[:, :0]
        directions, is_float = inputs[:, columns, None], self.samples.is_float[:, None, None]

        def at(exponents: Lanes) -> Lanes:
            scaled = np.where(is_float, directions * 2.0**exponents, directions)
            return self.samples.in_range(scaled.reshape(len(inputs), exponents.size))

        edge, step = np.zeros((len(columns), 1)), 1.0
        for _ in range(2):
            rungs = edge - step * np.arange(_RUNGS)
            candidate = self.values(at(rungs), arithmetic.rounded)[1, is_fine_at_first]
            fails = ~np.isfinite(candidate).all(axis=0).reshape(rungs.shape)
            edge, step = (
                edge - step * (fails.cumprod(axis=1).sum(axis=1)[:, None] - 1),
                step / _RUNGS,
            )
        return at(edge + math.log2(_PAST_THE_EDGE))

    @cached_property
    def steps(self) -> list[list[Step]]:
        """Each side's."""
        by_ref = {step[0]: step[1:] for step in self.tape.steps}
        return [walk(by_ref.__getitem__, side)[0] for side in self.goals]

    def _rounds_on_purpose(self) -> bool:
        """Whether the reference has a format that is narrower than its inputs and output."""
        outer = min(type.precision or 64 for type in (self.type, *self._input_types))
        if _precision(self.tape.steps) >= outer:
            return False
        own, other = map(_precision, self.steps)
        return own < outer and (own < other or own <= 4)

    def _tested(self, takes_all: bool) -> list[int]:
        """The float inputs that a side tests for infinity or NaN.

        Candidates often guard what they have computed, as a running maximum, which says nothing
        of their inputs.
        """
        tape, sources = self.tape, self.tape.terms.graph.sources
        by_ref = {step[0]: step[1:] for step in tape.steps}
        tests = (
            []
            if takes_all
            else [
                ref
                for ref, op, operands in tape.steps
                if op.type.bits == 1
                and op.operands[0].is_float
                and tests_for_definedness(op, operands)
            ]
        )
        under = set(tape.inputs.tolist() if takes_all else ())
        if tests:
            own = {ref for ref, _, _ in self.steps[0]}
            under |= walk(by_ref.__getitem__, own.intersection(tests) if self.has_exact else ())[
                1
            ].keys()
            pending = [operand for ref in tests for operand in by_ref[ref][1]]
            for ref in pending:
                op, operands = by_ref.get(ref, (None, ()))
                pending += operands if op and op.name in ("abs", "neg", "convert") else ()
            under.update(pending)
        numbers = sorted({source_of(ref) for ref in under if ref < NODE})
        return [
            n for n in numbers if sources[n].type.is_float and (takes_all or not sources[n].limits)
        ]
