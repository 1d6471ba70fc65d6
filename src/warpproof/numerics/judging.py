"""Tells, for some elements and some inputs, where the candidate's rounding is a fault."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import gmpy2
import numpy as np
from msgspec import Struct

from warpproof.graph.refs import NODE
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir import floats
from warpproof.ir.types import F16, F64, Lanes, Type
from warpproof.numerics import arithmetic, tolerances
from warpproof.numerics.samples import Samples
from warpproof.numerics.tape import Arithmetic, Tape
from warpproof.prove.evaluate import Evaluation
from warpproof.prove.witness import drawn

_CELLS_AT_ONCE = 2_000_000
_MANY = 24
"""With fewer elements than this, there are as many ordinary samples, to tell their size."""
_MOST_JUDGED = 16
"""Of the columns that look wrong. Each takes a dozen more, to see how it is conditioned."""
_MARGIN = 4
"""An error counts only if it is this many times what the reference and its inputs explain."""
_MOST_NOISE = 0.01
"""Past this share of its size, or past the tolerance, an element is ill-conditioned."""
_MOST_NOISE_FOR_NAN = 8
"""But that explains a NaN only near a pole, or at the edge of a domain."""
_LEAST_MOVE, _MOVE_OF_TF32 = 2.0**-21, 2.0**-10
_STEEPEST = 2.0
"""How far an exponent may move when the inputs take the least move."""


class Suspect(Struct, frozen=True):
    inputs: Lanes
    element: int
    """Its place among those that are judged."""
    expected: float
    allowed: float
    """How far from that the candidate may be."""
    is_direct: bool = False

    def is_shown_by(self, reference: float, candidate: float, compares_specials: bool) -> bool:
        """By the values of a replay."""
        if not math.isfinite(reference):
            return compares_specials and str(reference) != str(candidate)
        if not math.isfinite(self.expected):
            return not math.isfinite(candidate)
        expected = reference if self.is_direct else self.expected
        is_accurate = abs(reference - expected) <= self.allowed / 2
        return is_accurate and not abs(candidate - expected) <= self.allowed


class Trial(Struct):
    """A column for each sample. All but the inputs have a row for each element."""

    inputs: Lanes
    is_direct: bool
    """Whether the reference's rounded result is expected, and not its exact one."""
    expected: Lanes
    reference: Lanes
    candidate: Lanes
    exact: Lanes
    """The candidate's."""
    counts: Lanes
    """Where the reference is finite, with room to spare."""
    size: Lanes

    def errors(self, side: Lanes) -> Lanes:
        return np.where(self.counts, _distance(side, self.expected), 0)


def _distance(a: Lanes, b: Lanes) -> Lanes:
    return np.asarray(np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))


def _root_mean_square(values: Lanes, counts: Lanes) -> Lanes:
    sizes = np.where(counts, abs(values), 0)
    largest = sizes.max(axis=0).clip(1e-300, 1e300)
    mean = ((sizes / largest) ** 2).sum(axis=0) / counts.sum(axis=0).clip(1)
    return np.asarray(largest * np.sqrt(mean))


class Judge:
    """Its callers turn NumPy's warnings off."""

    def __init__(
        self,
        terms: Terms,
        goals: list[list[int]],
        type: Type,
        tolerance: float | None,
        check: Callable[[], None],
    ) -> None:
        """`goals` has the reference's refs and the candidate's, read as the type."""
        self.terms, self.goals, self.type, self.check = terms, goals, type, check
        self.tape = tape = Tape(terms, goals[0] + goals[1], type)
        self.samples = Samples(tape)
        self.ordinary = self.samples.ordinary(6 if len(goals[0]) >= _MANY else _MANY)
        self.input_types = [source.type for source, _ in self.samples.arrays]
        default = tolerances.default(type, self.input_types)
        self.tolerance = default if tolerance is None or not type.is_float else tolerance
        self.has_exact = not any(
            op.name == "bitcast" and op.operands[0].is_float and refs[0] >= NODE
            for _, op, refs in tape.steps
        )
        """A routine that works on the bits of a float means nothing without its rounding."""

    @cached_property
    def floor(self) -> float:
        """The size of the array on ordinary inputs. On no others does it count as less."""
        expected = self._expected(self.ordinary, is_direct=False)
        sizes = np.sort(_root_mean_square(expected, np.isfinite(expected)))
        least = 2.0 ** floats.least_exponent(self.type) if self.type.is_float else 0
        return max(float(sizes[len(sizes) * 3 // 5]), least)

    @cached_property
    def _move(self) -> float:
        """The least share by which an input moves, to see how the problem is conditioned."""
        operands = {op.operands[0] for _, op, _ in self.tape.steps if op.name == "dot"}
        if self.tolerance > _MOVE_OF_TF32 and any(it.precision == F16.precision for it in operands):
            return _MOVE_OF_TF32
        return 0.0 if self.type is F64 else _LEAST_MOVE

    def _tables(self, inputs: Lanes, how: Arithmetic) -> Iterator[Lanes]:
        step = max(_CELLS_AT_ONCE // (self.tape.cost + 1), 1)
        for start in range(0, inputs.shape[1], step):
            self.check()
            yield self.tape.run(self.samples.held(inputs[:, start : start + step]), how)

    def values(self, inputs: Lanes, how: Arithmetic = arithmetic.rounded) -> Lanes:
        """By side, element and sample."""
        roots = np.hstack([table[self.tape.roots] for table in self._tables(inputs, how)])
        return arithmetic.numbers(roots, self.type).reshape(2, len(self.goals[0]), -1)

    def _expected(self, inputs: Lanes, is_direct: bool) -> Lanes:
        how = arithmetic.exact if self.has_exact and not is_direct else arithmetic.rounded
        return np.asarray(self.values(inputs, how)[0])

    def trial(self, inputs: Lanes, is_direct: bool = False) -> Trial:
        reference, candidate = expected, exact = self.values(inputs)
        if self.has_exact and not is_direct:
            expected, exact = self.values(inputs, arithmetic.exact)
        has_value = np.isfinite(expected)
        counts = has_value & (np.isfinite(reference) | ~has_value).all(axis=0)
        if self.type.is_float and self.type.bits > 8:
            counts &= abs(expected) <= floats.largest(self.type) / 2
        size = np.maximum(abs(expected), _root_mean_square(expected, counts).clip(self.floor))
        return Trial(inputs, is_direct, expected, reference, candidate, exact, counts, size)

    def suspects(self, trial: Trial, among: Lanes | bool = True) -> list[Suspect | None]:
        """For each column, the worst of the elements `among` if that is a fault."""
        errors, own_errors = trial.errors(trial.candidate), trial.errors(trial.reference)
        looks_wrong = among & (
            errors > np.maximum(self.tolerance * trial.size, _MARGIN * own_errors)
        )
        columns = np.flatnonzero(looks_wrong.any(axis=0))
        steepness = self._steepness(trial.inputs[:, columns])
        # Rounding an exponent scales its weight, even a lone one that is divided by its saved sum.
        is_blurred = errors[:, columns] <= trial.size[:, columns] * steepness
        looks_wrong[:, columns] &= ~is_blurred
        columns = columns[(steepness <= _STEEPEST) & looks_wrong[:, columns].any(axis=0)]
        columns = columns[np.argsort(np.isfinite(errors[:, columns]).all(axis=0), kind="stable")]
        found: list[Suspect | None] = [None] * trial.inputs.shape[1]
        for column in columns[:_MOST_JUDGED].tolist():
            wrong = np.where(looks_wrong[:, column], errors[:, column], 0)
            found[column] = self._suspect(trial, column, wrong, own_errors[:, column])
        return found

    def _suspect(self, trial: Trial, column: int, errors: Lanes, own: Lanes) -> Suspect | None:
        inputs, expected, size = (
            it[:, column] for it in (trial.inputs, trial.expected, trial.size)
        )
        moved = self.samples.moved(inputs, self._move)
        # Its rounded results there show if the reference is accurate only by chance.
        near = np.hstack([self._expected(moved, it) for it in {trial.is_direct, True}])
        noise = own + _distance(near, expected[:, None]).max(axis=1)
        if not trial.is_direct:
            noise = np.maximum(noise, _root_mean_square(noise, trial.counts[:, column]))
        allowed = np.maximum(self.tolerance * size, _MARGIN * noise)
        calm = max(self.tolerance, _MOST_NOISE) * size
        is_bounded = (own <= calm) & (noise <= _MOST_NOISE_FOR_NAN * size)
        is_fault = np.where(np.isinf(errors), is_bounded, (errors > allowed) & (noise <= calm))
        if not trial.is_direct:
            is_fault &= np.isinf(errors) | (errors > _MARGIN * self._cancelled(inputs, expected))
        if is_fault.any():
            at = int(np.where(is_fault, errors / (allowed + 1e-300), 0).argmax())
            return Suspect(inputs, at, expected[at], allowed[at], trial.is_direct)
        is_lost = np.isinf(errors) & ~np.isfinite(trial.exact[:, column])
        if not is_lost.any() or trial.is_direct or not self.has_exact:
            return None
        suspect = Suspect(inputs, at := int(is_lost.argmax()), expected[at], size[at])
        return suspect if self.is_undefined(suspect) else None  # no conditioning excuses that

    def _cancelled(self, inputs: Lanes, expected: Lanes) -> Lanes | float:
        """How far the reference moves if what cancels has only its inputs' 16 bits, or TF32's.

        A kernel may keep a value so, as a saved activation is.
        """
        narrow = [type.precision for type in self.input_types if type.is_float and type.bits == 16]
        narrow += [F16.precision] * (self._move == _MOVE_OF_TF32)
        if not (narrow and self.has_exact):
            return 0.0
        blurred = self.values(inputs[:, None], partial(arithmetic.blurred, 2.0 ** -min(narrow)))
        return _distance(blurred[0, :, 0], expected)

    def _steepness(self, inputs: Lanes) -> Lanes:
        """How far an exponent moves with the inputs' last bits. A huge score has no fraction.

        Such a problem is ill-conditioned, even if one weight dwarfs the rest and so nothing moves.
        """
        exponents = (refs[0] for _, op, refs in self.tape.steps if op.name in ("exp", "ex2"))
        rows = [self.tape.rows[ref] for ref in exponents if ref < 0]
        if not (rows and inputs.shape[1]):
            return np.zeros(inputs.shape[1])
        moved = inputs * (1 + _LEAST_MOVE * self.samples.signs(1)[:, None])
        pairs = zip(*(self._tables(own, arithmetic.exact) for own in (inputs, moved)))
        return np.hstack([np.nan_to_num(abs(a[rows] - b[rows])).max(axis=0) for a, b in pairs])

    def is_undefined(self, suspect: Suspect) -> bool:
        """Whether the candidate has no real value there, in high precision."""
        if not np.isfinite(suspect.inputs).all():
            return False
        root = self.goals[1][suspect.element]
        evaluation = Evaluation(self.terms.graph.sources, drawn(lambda: 0, self.by_ref(suspect)))
        value = evaluation.run(walk(self.terms.parts, [root])[0]).value(root, self.type)
        return value is None or not gmpy2.is_finite(value)

    def is_wrong_unrounded(self, suspect: Suspect) -> bool:
        exact = self.values(suspect.inputs[:, None], arithmetic.exact)[1, suspect.element, 0]
        is_off = abs(exact - suspect.expected) > suspect.allowed / 2
        return bool(is_off and np.isfinite(suspect.inputs).all())

    def by_ref(self, suspect: Suspect) -> dict[int, int | float]:
        return dict(zip(self.tape.inputs.tolist(), suspect.inputs.tolist()))
