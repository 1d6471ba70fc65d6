"""Evaluates every element that was proved, and confirms in high precision any that disagrees."""

from collections.abc import Callable, Iterator, Sequence

import gmpy2
import numpy as np
from msgspec import Struct

from warpproof.audit import integers, samples
from warpproof.audit.reals import PRECISION, Doubles, Precise
from warpproof.audit.sweep import Sweep, cone
from warpproof.graph.refs import BITS, INDEX_MASK, is_node
from warpproof.graph.store import Store
from warpproof.ir.types import Lanes, Type

_MOST_NODES_FOR_ALL_SAMPLES = 10_000
_MOST_PASSES = 3
_MOST_CONFIRMED = 3
"""For each claim and sample. The largest gaps go first."""
_TOLERANCE, _TOLERANCE_OF_LITERALS = 1e-9, 1e-5
_PLAIN_GAP = 1e-3
_LEAST_MOVE = 2.0**-21
_MARGIN = 16
"""A gap stands only if it is this many times what rounding can explain."""

Eager = Callable[[int, bool], Lanes | None]
"""From a sample, and whether to compute in doubles, to what the reference's own code gives."""
Evaluated = list[list[Lanes]]
"""For each claim and side, a row for each sample."""


class Claim(Struct):
    """That two arrays of refs are equal, element by element, wherever the first has a value."""

    reference: Lanes
    candidate: Lanes
    type: Type
    eager: Eager | None = None
    distance: float = 0.0
    """How far apart they may be."""


class Disagreement(Struct, frozen=True):
    claim: int
    position: int
    values: tuple[float, float]
    """The reference's in the graph, and the other."""
    is_with_eager: bool = False
    """If so, the other is what the reference's own code gave. If not, it is the candidate's."""


def _roots(claims: Sequence[Claim]) -> Lanes:
    return np.concatenate([side for it in claims for side in (it.reference, it.candidate)])


def _numbers(values: Lanes, type: Type) -> Lanes:
    return values if type.is_float else integers.numbers(values.view(BITS), type)


def _gaps(left: Lanes, right: Lanes, type: Type) -> Lanes:
    """Relative to each element and to a typical one. 0 where the first has no value."""
    if not type.is_float:
        return np.asarray(left != right, float)
    gaps = np.nan_to_num(abs(left - right) / (abs(left) + _typical(left)), nan=np.inf)
    return np.where((left == right) | np.isnan(left), 0, gaps)


def farthest(sides: list[Lanes], type: Type) -> int | None:
    """The position at which the first sample shows a gap that no literal's rounding explains."""
    with np.errstate(all="ignore"):
        return next(iter(_largest(_gaps(sides[0][0], sides[1][0], type), _PLAIN_GAP)), None)


def _typical(values: Lanes) -> float:
    sizes = np.sort(abs(values[np.isfinite(values) & (values != 0)]))
    return float(sizes[len(sizes) // 2]) if len(sizes) else 0.0


def _largest(gaps: Lanes, tolerance: float) -> list[int]:
    beyond = np.flatnonzero(gaps > tolerance)
    return list(beyond[np.argsort(-gaps[beyond], kind="stable")][:_MOST_CONFIRMED].tolist())


class Auditor:
    def __init__(
        self, graph: Store, check: Callable[[], None], is_bitwise: bool, move: float
    ) -> None:
        """`move` is the largest share by which the proofs moved a literal, to read it as a real."""
        self.graph, self.check, self.is_bitwise = graph, check, is_bitwise
        self.move = max(move, _LEAST_MOVE) if move or is_bitwise else 0.0
        self.evaluated: list[int] = []
        """For each claim, how many elements some sample gave a value."""
        self.has_run_eager = False

    def _passes(self, claims: Sequence[Claim], is_thorough: bool) -> list[Sequence[int]]:
        roots = _roots(claims)
        end = int((roots[is_node(roots)] & INDEX_MASK).max(initial=0))
        if end + len(roots) < _MOST_NODES_FOR_ALL_SAMPLES:
            return [range(samples.COUNT)]
        return [[sample] for sample in range(samples.COUNT if is_thorough else _MOST_PASSES)]

    def evaluate(self, claims: Sequence[Claim], chosen: Sequence[int] | None = None) -> Evaluated:
        """By default for the first pass, which another process may make."""
        domain = Doubles(chosen or self._passes(claims, False)[0])
        with np.errstate(all="ignore"):
            sweep = Sweep(self.graph, domain, self.is_bitwise).run(_roots(claims), self.check)
            return [
                [
                    _numbers(sweep.read(side, claim.type), claim.type).T
                    for side in (claim.reference, claim.candidate)
                ]
                for claim in claims
            ]

    def run(
        self, claims: Sequence[Claim], is_thorough: bool = False, first: Evaluated | None = None
    ) -> Disagreement | None:
        is_open = [np.ones(len(it.reference), bool) for it in claims]
        with np.errstate(all="ignore"), gmpy2.context(precision=PRECISION):
            for chosen in self._passes(claims, is_thorough):
                values, first = first or self.evaluate(claims, chosen), None
                for number, (claim, sides) in enumerate(zip(claims, values)):
                    for found in self._disagreements(number, claim, sides, chosen, is_open[number]):
                        return found
                self.evaluated = [int((~it).sum()) for it in is_open]
                if not (is_thorough or any(map(np.any, is_open))):
                    break
        return None

    def _disagreements(
        self, number: int, claim: Claim, sides: list[Lanes], chosen: Sequence[int], is_open: Lanes
    ) -> Iterator[Disagreement]:
        """Also closes the elements that have a value."""
        type, tolerance = claim.type, _TOLERANCE_OF_LITERALS if self.move else _TOLERANCE
        for sample, left, right in zip(chosen, *sides):
            is_new = is_open & (left == left)
            is_open &= ~is_new
            gaps = _gaps(left, right, type)
            gaps = (
                np.where(abs(left - right) <= claim.distance, 0, gaps) if claim.distance else gaps
            )
            for at in _largest(gaps, tolerance):
                if values := self._confirmed(claim, at, sample):
                    yield Disagreement(number, at, values)
            if claim.eager and is_new.any():
                for at, values in self._against_eager(claim, claim.eager, left, sample):
                    yield Disagreement(number, at, values, is_with_eager=True)

    def _precisely(self, roots: list[int], type: Type, sample: int, move: float) -> Lanes | None:
        """A row for each root, or None if the first has no value or the evaluation cannot tell."""
        graph, refs = cone(self.graph, roots)
        sweep = Sweep(graph, Precise(sample, move), self.is_bitwise).run(refs, self.check)
        values = sweep.read(refs, type)
        if None in values.ravel().tolist() or (values[0] != values[0]).any():
            return None
        return values if type.is_float else _numbers(values.astype(BITS), type).astype(object)

    def _confirmed(self, claim: Claim, at: int, sample: int) -> tuple[float, float] | None:
        roots = [claim.reference.item(at), claim.candidate.item(at)]
        values = self._precisely(roots, claim.type, sample, self.move)
        if values is None or (values[0] == values[1]).any():
            return None
        gaps = values[0] - values[1]
        noise = _MARGIN * abs(gaps - gaps[0]).max() + (abs(values[0, 0]) + 1) * 2.0**-64
        noise += claim.distance
        is_explained = claim.type.is_float and gmpy2.is_finite(gaps[0]) and abs(gaps[0]) <= noise
        return None if is_explained else (float(values[0, 0]), float(values[1, 0]))

    def _against_eager(
        self, claim: Claim, eager: Eager, traced: Lanes, sample: int
    ) -> Iterator[tuple[int, tuple[float, float]]]:
        """What the code does in its own types shows how much of a gap is due to those types."""
        if (wide := eager(sample, True)) is None:
            return
        self.has_run_eager = True
        gaps = np.where(np.isfinite(wide), _gaps(traced, wide, claim.type), 0)
        if not (gaps > _TOLERANCE_OF_LITERALS).any() or (own := eager(sample, False)) is None:
            return
        if claim.type.is_float:
            drift = _MARGIN * (abs(own - wide) + _typical(own - wide))
            gaps[~(abs(traced - wide) > drift)] = 0
        else:
            gaps[own != wide] = 0
        for at in _largest(gaps, _TOLERANCE_OF_LITERALS):
            values = self._precisely([claim.reference.item(at)], claim.type, sample, _LEAST_MOVE)
            if values is not None:
                noise = _MARGIN * abs(values - values[0, 0]).max()
                if abs(values[0, 0] - wide.item(at)) > noise + abs(traced.item(at) - values[0, 0]):
                    yield at, (float(values[0, 0]), float(wide[at]))
