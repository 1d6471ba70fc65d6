"""Intervals with error terms, and what each operation does to them."""

import math
from collections.abc import Callable

from warpproof.ir import floats
from warpproof.ir.types import E5M2, Type

INF = math.inf
_SLOP, _LEAST = 2.0**-50, 1e-300
"""They cover the rounding of this module's own doubles."""


class Bound:
    """`low` and `high` enclose a value, both exact and as any GPU computes it, unless it is NaN.

    The two differ by at most `relative * |exact| + absolute`.
    """

    __slots__ = ("absolute", "bit", "fact", "high", "low", "may_be_nan", "relative")

    def __init__(
        self,
        low: float,
        high: float,
        relative: float = 0.0,
        absolute: float = 0.0,
        may_be_nan: bool = False,
    ) -> None:
        self.low, self.high, self.may_be_nan = low, high, may_be_nan
        self.relative, self.absolute = relative, INF if may_be_nan else absolute
        self.fact: object = None
        """What else is known of it. See `facts`."""
        self.bit = 0
        """Stands for it in sets of values, once one needs it."""

    @property
    def numbers(self) -> tuple[float, float, float, float, bool]:
        return self.low, self.high, self.relative, self.absolute, self.may_be_nan

    @property
    def size(self) -> float:
        return self.high if self.high > -self.low else -self.low

    @property
    def least_size(self) -> float:
        return self.low if self.low > 0 else -self.high if self.high < 0 else 0.0

    @property
    def is_finite(self) -> bool:
        return self.size < INF and not self.may_be_nan

    @property
    def is_zero(self) -> bool:
        return self.low == 0 == self.high and not self.may_be_nan

    @property
    def error(self) -> float:
        error = times(self.relative, self.size) + self.absolute
        return min(error, self.high - self.low) if error and self.is_finite else error

    @property
    def share(self) -> float:
        """The error as a share of the value alone."""
        if not self.absolute:
            return self.relative
        return self.relative + self.absolute / self.least_size if self.least_size else INF

    def narrow(self, low: float, high: float, error: float = INF) -> None:
        """A relative error is worth more than a somewhat smaller absolute one, so it may stay."""
        self.low, self.high = max(self.low, below(low)), min(self.high, above(high))
        if 4 * error < times(self.relative, self.size) + self.absolute:
            self.relative, self.absolute = 0.0, error


def anything() -> Bound:
    return Bound(-INF, INF, may_be_nan=True)


def times(a: float, b: float) -> float:
    return a * b if a and b else 0.0


def above(end: float) -> float:
    return end * (1 + _SLOP) + _LEAST if end > 0 else end * (1 - _SLOP)


def below(end: float) -> float:
    return -above(-end)


def exp(value: float) -> float:
    return math.exp(value) if value < 709 else INF


def negated(a: Bound) -> Bound:
    return Bound(-a.high, -a.low, a.relative, a.absolute, a.may_be_nan)


def magnitude(a: Bound) -> Bound:
    return Bound(a.least_size, a.size, a.relative, a.absolute, a.may_be_nan)


def total(a: Bound, b: Bound) -> Bound:
    clashes = (a.high == INF and b.low == -INF) or (a.low == -INF and b.high == INF)
    if clashes:
        return anything()
    low, high, may_be_nan = (
        below(a.low + b.low),
        above(a.high + b.high),
        a.may_be_nan or b.may_be_nan,
    )
    if (a.low >= 0 and b.low >= 0) or (a.high <= 0 and b.high <= 0):
        return Bound(low, high, max(a.relative, b.relative), a.absolute + b.absolute, may_be_nan)
    return Bound(low, high, 0.0, 0.0 if low == high else a.error + b.error, may_be_nan)


def product(a: Bound, b: Bound) -> Bound:
    first, second = a.size, b.size
    if first == INF or second == INF:
        ends = [times(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
        if (first == INF and not b.least_size) or (second == INF and not a.least_size):
            return anything()
    else:
        ends = [a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high]
    low, high = 0.0 if a is b and not a.least_size else min(ends), max(ends)
    if first and second and first * second < _LEAST:  # too small for a double, and yet not zero
        low, high = -_LEAST, _LEAST
    relative = a.relative + b.relative + times(a.relative, b.relative)
    absolute = times(a.absolute, second * (1 + b.relative) + b.absolute)
    absolute += times(b.absolute, first * (1 + a.relative))
    return Bound(below(low), above(high), relative, absolute, a.may_be_nan or b.may_be_nan)


def reciprocal(a: Bound) -> Bound:
    if not a.least_size:
        return Bound(-INF, INF, 0.0, INF, a.may_be_nan)
    low, high, share = below(1 / a.high), above(1 / a.low), a.share
    errors = (share / (1 - share), 0.0) if share < 0.5 else (0.0, INF)
    return Bound(low, high, *errors, a.may_be_nan)


def hull(a: Bound, b: Bound) -> Bound:
    """For one of the two, the same one exactly and as computed."""
    errors = max(a.relative, b.relative), max(a.absolute, b.absolute)
    return Bound(min(a.low, b.low), max(a.high, b.high), *errors, a.may_be_nan or b.may_be_nan)


def maximum(a: Bound, b: Bound, passes_nan: bool) -> Bound:
    if a.may_be_nan or b.may_be_nan:  # as a rule a NaN loses, and leaves the other as it is
        lows = [other.low for own, other in ((a, b), (b, a)) if own.may_be_nan]
        may_be_nan = passes_nan or len(lows) == 2
        return Bound(min(lows), max(a.high, b.high), 0.0, INF, may_be_nan)
    low, high = max(a.low, b.low), max(a.high, b.high)
    if a.low >= 0 <= b.low:
        return Bound(low, high, max(a.relative, b.relative), max(a.absolute, b.absolute))
    return Bound(low, high, 0.0, max(a.error, b.error))


def _rising(
    function: Callable[[float], float], a: Bound, relative: float, absolute: float
) -> Bound:
    return Bound(below(function(a.low)), above(function(a.high)), relative, absolute, a.may_be_nan)


def exponential(a: Bound, rate: float) -> Bound:
    result = _rising(lambda end: exp(rate * end), a, exp(rate * a.error) - 1, 0.0)
    result.low, result.high = result.low * (1 - 2.0**-40), result.high * (1 + 2.0**-40)
    result.high += _LEAST * (a.high > -INF)
    if result.relative > 1:
        result.relative, result.absolute = 0.0, INF
    result.low = min(result.low, 1 / _LEAST)
    return result


def logarithm(a: Bound, rate: float) -> Bound:
    if a.low < 0:
        return anything()
    error = -math.log1p(-a.share) / rate if a.share < 1 else INF
    return _rising(lambda end: math.log(end) / rate if end else -INF, a, 0.0, error)


def root(a: Bound) -> Bound:
    if a.low < 0:
        return anything()
    if a.share < 0.5:
        return _rising(math.sqrt, a, a.share / 2 * (1 + a.share), 0.0)
    return _rising(math.sqrt, a, a.relative, math.sqrt(a.absolute))


def saturating(function: Callable[[float], float], a: Bound) -> Bound:
    """For `tanh` and `erf`, which are odd, concave past zero, and never steeper than 1.13."""
    if a.relative < 0.5:
        return _rising(function, a, a.relative, 1.13 * a.absolute)
    return _rising(function, a, 0.0, 1.13 * a.error)


def saturated(a: Bound) -> Bound:
    """To the interval from 0 to 1. A NaN becomes 0."""
    low, high = (min(max(end, 0.0), 1.0) for end in (0 if a.may_be_nan else a.low, a.high))
    return Bound(low, high, 0.0, a.error)


def with_sign(sign: Bound, a: Bound) -> Bound:
    is_sure = not sign.error or (sign.least_size and not sign.may_be_nan)
    return Bound(-a.size, a.size, a.relative, a.absolute if is_sure else INF, a.may_be_nan)


def wave(a: Bound) -> Bound:
    return Bound(-1.0, 1.0, 0.0, a.error, not a.is_finite)


def whole(a: Bound) -> Bound:
    """Rounded to an integer, in any direction."""
    low, high = (
        f(end) if math.isfinite(end) else end
        for f, end in ((math.floor, a.low), (math.ceil, a.high))
    )
    return Bound(float(low), float(high), 0.0, a.error + 1 if a.error else 0.0, a.may_be_nan)


def perturbed(a: Bound, unit: float, slack: float, keeps_sign: bool = True) -> Bound:
    """What is computed moves by the share `unit`, and by `slack` besides."""
    low = a.low * (1 + unit if a.low < 0 else 1 - unit) - slack
    high = a.high * (1 + unit if a.high > 0 else 1 - unit) + slack
    if keeps_sign:
        low, high = max(low, 0.0) if a.low >= 0 else low, min(high, 0.0) if a.high <= 0 else high
    errors = a.relative + unit * (1 + a.relative), a.absolute * (1 + unit) + slack
    return Bound(low, high, *errors, a.may_be_nan)


def fit(a: Bound, before: Bound, type: Type) -> None:
    """Lets a rounded value overflow. It does so only if it was too large `before` the rounding."""
    largest = floats.largest(type)
    if before.size <= largest:
        a.low, a.high = max(a.low, -largest), min(a.high, largest)
        return
    a.low, a.high = -INF if a.low < -largest else a.low, INF if a.high > largest else a.high
    a.low, a.high, a.absolute, a.fact = min(a.low, largest), max(a.high, -largest), INF, None
    a.may_be_nan |= type.bits == 8 and type is not E5M2  # the others have no infinity
