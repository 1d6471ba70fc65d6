"""The inputs that a search tries: ordinary ones, and hostile ones from all over the range."""

import math
from collections.abc import Callable, Container, Iterable
from itertools import product

import numpy as np

from warpproof.audit.samples import scrambled
from warpproof.findings import DEFAULT_RANGE, Number, Range, Witness
from warpproof.graph import ranges
from warpproof.graph.refs import INDEX_MASK
from warpproof.graph.store import Source
from warpproof.ir import floats
from warpproof.ir.types import Lanes, Type
from warpproof.numerics import arithmetic
from warpproof.numerics.tape import Tape
from warpproof.runtime.budget import check_watching

_MOST_LITERALS = 6
_ORDINARY_INTEGERS = (-100, 100)
_OPPOSED = 200


def limits_of(source: Source, default: Range = DEFAULT_RANGE) -> Range:
    return source.limits or ranges.held(default, source.type)


def uniform(refs: Lanes, salt: int) -> Lanes:
    """Between 0 and 1. Each follows from its ref."""
    return np.asarray(((scrambled(scrambled(refs) + salt) >> 11) + 0.5) * 2.0**-53)


class Draw:
    """For the elements of one array, in one column."""

    def __init__(self, refs: Lanes, salt: int, limits: Range) -> None:
        self.share, self.place = uniform(refs, 2 * salt), np.linspace(0, 1, len(refs))
        radius = np.sqrt(-2 * np.log(uniform(refs, 2 * salt + 1)))
        self.normal = radius * np.cos(1000 * math.tau * self.share)
        self.low, self.high = limits
        self.reach = max(map(abs, limits))

    def one(self, value: float, others: Lanes | float) -> Lanes:
        return np.where(self.share == self.share.max(), value, others)


Style = Callable[[Draw], Lanes | float]


def _affine(scale: float, offset: float = 0.0) -> Style:
    return lambda draw: draw.normal * scale + offset


def _first(value: float) -> Style:
    """A narrow sum that starts so large gains nothing from the ones."""
    return lambda draw: np.where(draw.place == 0, value, 1)


def _nearly_equal(value: float) -> Style:
    return lambda draw: draw.one(value * 1.004, value)


def _one_sided(scale: float) -> Style:
    return lambda draw: abs(draw.normal) * scale


_HOSTILE: list[Style] = [
    *(_affine(scale) for scale in (100, 10, 0)),
    lambda draw: draw.normal * (draw.reach / 4),
    *(_affine(1, offset) for offset in (1000, -1000, 100, -100, 20, -20)),
    *(_affine(scale) for scale in (400, 30, 3, 1e-3, 1e-6, 1e-9)),
    *(_one_sided(scale) for scale in (-10, 10, -200, 200)),
    lambda draw: draw.low,
    lambda draw: draw.high,
    lambda draw: draw.one(draw.high, draw.normal),
    lambda draw: draw.one(draw.low, draw.normal),
    lambda draw: draw.one(300, 0),
    *(_first(value) for value in (300, 5000)),
    lambda draw: np.where(draw.place == 1, 300, draw.normal),
    lambda draw: draw.normal * (draw.share < 0.5),
    lambda draw: np.where(draw.place < 0.5, draw.low, draw.normal),
    lambda draw: np.where(draw.place < 0.5, draw.high, draw.low),
    lambda draw: draw.low * (1 - draw.share) + draw.high * draw.share,
    lambda draw: draw.place * 200 - 100,
    lambda draw: 100 - draw.place * 200,
    lambda draw: np.sign(draw.normal) * draw.reach ** (2 * draw.share - 1),
    lambda draw: draw.high * 0.97 + draw.normal * draw.reach * 1e-3,
    *(_affine(0, value) for value in (1, -1, 9.7, 1234.567)),
    *(_nearly_equal(value) for value in (333.3, 1000, -2777, 7000)),
]
"""The likeliest come first, since a large computation has time for only some."""
_WHOLE: list[Style] = [
    lambda draw: np.rint(draw.share),
    lambda draw: np.rint(draw.low * (1 - draw.share) + draw.high * draw.share),
    lambda draw: 0,
    lambda draw: 1,
    lambda draw: draw.place > 0.5,
    lambda draw: draw.high,
    lambda draw: draw.low,
]
"""For integers, which are masks and indices as often as numbers."""


class Samples:
    def __init__(self, tape: Tape) -> None:
        sources = tape.terms.graph.sources
        self.tape, self.arrays = tape, [(sources[n], rows) for n, rows in tape.by_source()]
        self.is_float = np.zeros(len(tape.inputs), bool)
        for source, rows in self.arrays:
            self.is_float[rows] = source.type.is_float

    def _drawn(
        self, salt: int, style: Style, whole: Style, integers: Range = DEFAULT_RANGE
    ) -> Lanes:
        column = np.empty(len(self.tape.inputs))
        for source, rows in self.arrays:
            is_float = source.type.is_float
            limits = limits_of(source, DEFAULT_RANGE if is_float else integers)
            column[rows] = (style if is_float else whole)(
                Draw(self.tape.inputs[rows], salt, limits)
            )
        return column

    def in_range(self, numbers: Lanes) -> Lanes:
        """Values of each input's type, inside its range."""
        values = np.empty_like(numbers)
        for source, rows in self.arrays:
            default = DEFAULT_RANGE if source.type.is_float else ranges.extent(source.type)
            values[rows] = ranges.folded(numbers[rows], source.type, limits_of(source, default))
        return np.where(np.isfinite(numbers), values, numbers)

    def held(self, numbers: Lanes) -> Lanes:
        """As a tape takes them."""
        values = numbers.copy()
        for source, rows in self.arrays:
            values[rows] = arithmetic.held(numbers[rows], source.type)
        return values

    def _columns(self, columns: Iterable[Lanes]) -> Lanes:
        check_watching()
        return self.in_range(np.nan_to_num(np.stack(list(columns), axis=1)))

    def ordinary(self, count: int = 6) -> Lanes:
        """The last two are from 0 to 1, and the rest standard normal."""
        styles = [_affine(1)] * (count - 2) + [lambda draw: draw.share] * 2
        drawn = (
            self._drawn(100 + n, style, _WHOLE[n % 2], _ORDINARY_INTEGERS)
            for n, style in enumerate(styles)
        )
        return self._columns(drawn)

    def _literals(self) -> list[float]:
        """The largest, with either sign."""
        literals = (floats.decode_one(*it) for it in self.tape.constants if it[1].is_float)
        sizes = sorted({abs(it) for it in literals if 0 < abs(it) < math.inf} - {1}, reverse=True)
        return [size * sign for size in sizes[:_MOST_LITERALS] for sign in (1, -1)]

    def edges(self) -> Lanes:
        """All inputs just short of a literal, of 1, or of 0."""
        shares = {1 - 2.0**-source.type.precision for source, _ in self.arrays} - {0}
        values = [edge * share for edge in (*self._literals(), 1, -1) for share in shares]
        return self._columns(
            self._drawn(0, _affine(0, it), _WHOLE[0]) for it in (*values, 1e-9, -1e-9)
        )

    def hostile(self, ordinary: Lanes) -> Lanes:
        """Each style for all arrays at once, and then for each array beside ordinary others."""
        styles = _HOSTILE + [_affine(0, literal) for literal in self._literals()]
        drawn = [
            self._drawn(n, it, _WHOLE[n % 2], _ORDINARY_INTEGERS) for n, it in enumerate(styles)
        ]
        if not self.is_float.all():
            drawn[2:2] = [self._drawn(0, _affine(1), whole) for whole in _WHOLE[1:]]
        floating = [rows for source, rows in self.arrays if source.type.is_float]
        for rows in floating if floating[1:] else ():  # so that their products are all negative
            drawn.insert(4, self._drawn(0, _affine(_OPPOSED / 20, _OPPOSED), _WHOLE[0]))
            drawn[4][rows] *= -1
        together = self._columns(drawn)
        apart = np.empty((*together.shape, len(floating) * (len(floating) > 1)))
        apart[...] = ordinary[:, :1, None]
        for number, rows in enumerate(floating[: apart.shape[2]]):
            apart[rows, :, number] = together[rows]
        return np.concatenate([together, *apart.swapaxes(0, 1)], axis=1)

    def spiked(self, ordinary: Lanes, groups: list[list[int]]) -> Lanes:
        """For each group of rows: those are large, either way, and the others ordinary or 1."""
        columns = []
        for rows, others, value in product(
            groups, (ordinary[:, 0], ordinary[:, 0] * 0 + 1), (200, -200)
        ):
            columns.append(np.where(self.is_float, others, ordinary[:, 0]))
            columns[-1][rows] = value
        return self._columns(columns) if columns else ordinary[:, :0]

    def non_finite(self, ordinary: Lanes, numbers: Iterable[int]) -> Lanes:
        """For each of these input arrays: one element is infinite or NaN, and then all are."""
        columns, arrays = [], dict(self.tape.by_source())
        for number in numbers:
            type, rows = self.tape.terms.graph.sources[number].type, arrays[number]
            for value in (math.inf, -math.inf, math.nan) if type.bits > 8 else (math.nan,):
                for chosen in (slice(rows.start, rows.start + 1), rows):
                    columns.append(ordinary[:, 0].copy())
                    columns[-1][chosen] = value
        return np.array(columns).reshape(len(columns), len(ordinary)).T

    def signs(self, salt: int) -> Lanes:
        """A random one for each float, and 0 for each integer."""
        return np.asarray(np.sign(uniform(self.tape.inputs, 999 - salt) - 0.5) * self.is_float)

    def moved(self, column: Lanes, least: float) -> Lanes:
        """Near copies, with each float off by an ulp, or by the share `least` if that is more."""
        shares = np.zeros(len(column))
        for source, rows in self.arrays:
            shares[rows] = max(2.0**-source.type.precision * 2, least) * source.type.is_float
        steps = np.stack([np.ones(len(column)), *map(self.signs, range(5))]).T * shares[:, None]
        fraction, exponent = np.frexp(column)
        cut = np.ldexp(np.trunc(fraction / shares * 2) * shares / 2, exponent)  # as TF32 cuts them
        near = column[:, None] * (1 + np.hstack([steps, -steps]))
        return np.column_stack([near, np.where(self.is_float, cut, column)])

    def column(self, witness: Witness) -> Lanes:
        column = np.zeros(len(self.tape.inputs))
        for source, rows in self.arrays:
            given, indices = (
                witness.inputs.get(source.name, {}),
                self.tape.inputs[rows] & INDEX_MASK,
            )
            values = np.array([float(given.get(index, 0)) for index in indices.tolist()])
            column[rows] = floats.rounded(values, source.type) if source.type.is_float else values
        return column

    def witness(self, column: Lanes, refs: Container[int] | None = None) -> Witness:
        """With the values of these inputs, or else of all."""
        inputs: dict[str, dict[int, Number]] = {}
        for source, rows in self.arrays:
            for ref, value in zip(self.tape.inputs[rows].tolist(), column[rows].tolist()):
                if refs is None or ref in refs:
                    inputs.setdefault(source.name, {})[ref & INDEX_MASK] = shown(value, source.type)
        return Witness(inputs)


def shown(value: float, type: Type) -> Number:
    """With the fewest digits that give the same value of the type."""
    if not math.isfinite(value):
        return str(value)
    if not type.is_float:
        return int(value)
    short = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return (
        next((it for it in short if floats.rounded(np.array([it]), type).item() == value), value)
        if value
        else 0.0
    )
