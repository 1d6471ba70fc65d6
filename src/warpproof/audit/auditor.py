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
_MARGIN = 16
"""A gap stands only if it is this many times what rounding can explain."""

Eager = Callable[[int, bool], Lanes | None]
"""From a sample, and whether to compute in doubles, to what the reference's own code gives."""


class Claim(Struct):
    """That two arrays of refs are equal, element by element, wherever the first has a value."""

    reference: Lanes
    candidate: Lanes
    type: Type
    eager: Eager | None = None


class Disagreement(Struct, frozen=True):
    claim: int
    position: int
    values: tuple[float, float]
    """The reference's in the graph, and the other."""
    is_with_eager: bool = False
    """If so, the other is what the reference's own code gave. If not, it is the candidate's."""


def _numbers(values: Lanes, type: Type) -> Lanes:
    return values if type.is_float else integers.numbers(values.view(BITS), type)


def _gaps(left: Lanes, right: Lanes, type: Type) -> Lanes:
    """Relative to each element and to a typical one. 0 where the first has no value."""
    if not type.is_float:
        return np.asarray(left != right, float)
    gaps = np.nan_to_num(abs(left - right) / (abs(left) + _typical(left)), nan=np.inf)
    return np.where((left == right) | np.isnan(left), 0, gaps)


def _typical(values: Lanes) -> float:
    sizes = np.sort(abs(values[np.isfinite(values) & (values != 0)]))
    return float(sizes[len(sizes) // 2]) if len(sizes) else 0.0


def _largest(gaps: Lanes, tolerance: float) -> list[int]:
    beyond = np.flatnonzero(gaps > tolerance)
    return list(beyond[np.argsort(-gaps[beyond], kind="stable")][:_MOST_CONFIRMED].tolist())


class Auditor:
    def __init__(
        self, graph: Store, check: Callable[[], None], is_bitwise: bool, reads_literals: bool
    ) -> None:
        """`reads_literals` says whether the proofs took some literal for a real close to it."""
        self.graph, self.check, self.is_bitwise = graph, check, is_bitwise
        self.moves_literals = reads_literals or is_bitwise
        self.evaluated: list[int] = []
        """For each claim, how many elements some sample gave a value."""
        self.has_run_eager = False

    def run(self, claims: Sequence[Claim], is_thorough: bool = False) -> Disagreement | None:
        roots = np.concatenate([side for it in claims for side in (it.reference, it.candidate)])
        end = int((roots[is_node(roots)] & INDEX_MASK).max(initial=0)) + 1
        is_open = [np.ones(len(it.reference), bool) for it in claims]
        passes: list[Sequence[int]] = [range(samples.COUNT)]
        if end + len(roots) > _MOST_NODES_FOR_ALL_SAMPLES:
            passes = [[sample] for sample in range(samples.COUNT if is_thorough else _MOST_PASSES)]
        with np.errstate(all="ignore"), gmpy2.context(precision=PRECISION):
            for chosen in passes:
                sweep = Sweep(self.graph, Doubles(chosen), self.is_bitwise).run(end, self.check)
                for number, claim in enumerate(claims):
                    for found in self._disagreements(number, claim, sweep, chosen, is_open[number]):
                        return found
                self.evaluated = [int((~it).sum()) for it in is_open]
                if not (is_thorough or any(map(np.any, is_open))):
                    break
        return None

    def _disagreements(
        self, number: int, claim: Claim, sweep: Sweep, chosen: Sequence[int], is_open: Lanes
    ) -> Iterator[Disagreement]:
        """Also closes the elements that have a value."""
        type, tolerance = claim.type, _TOLERANCE_OF_LITERALS if self.moves_literals else _TOLERANCE
        sides = (
            _numbers(sweep.read(it, type), type).T for it in (claim.reference, claim.candidate)
        )
        for sample, left, right in zip(chosen, *sides):
            is_new = is_open & (left == left)
            is_open &= ~is_new
            for at in _largest(_gaps(left, right, type), tolerance):
                if values := self._confirmed(claim, at, sample):
                    yield Disagreement(number, at, values)
            if claim.eager and is_new.any():
                for at, values in self._against_eager(claim, claim.eager, left, sample):
                    yield Disagreement(number, at, values, is_with_eager=True)

    def _precisely(self, roots: list[int], type: Type, sample: int, moves: bool) -> Lanes | None:
        """A row for each root, or None if the first has no value or the evaluation cannot tell."""
        graph, refs = cone(self.graph, roots)
        sweep = Sweep(graph, Precise(sample, moves), self.is_bitwise).run(graph.size, self.check)
        values = sweep.read(refs, type)
        if None in values.ravel().tolist() or (values[0] != values[0]).any():
            return None
        return values if type.is_float else _numbers(values.astype(BITS), type).astype(object)

    def _confirmed(self, claim: Claim, at: int, sample: int) -> tuple[float, float] | None:
        roots = [claim.reference.item(at), claim.candidate.item(at)]
        values = self._precisely(roots, claim.type, sample, self.moves_literals)
        if values is None or (values[0] == values[1]).any():
            return None
        gaps = values[0] - values[1]
        noise = _MARGIN * abs(gaps - gaps[0]).max() + (abs(values[0, 0]) + 1) * 2.0**-64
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
            values = self._precisely([claim.reference.item(at)], claim.type, sample, True)
            if values is not None:
                noise = _MARGIN * abs(values - values[0, 0]).max()
                if abs(values[0, 0] - wide.item(at)) > noise + abs(traced.item(at) - values[0, 0]):
                    yield at, (float(values[0, 0]), float(wide[at]))
