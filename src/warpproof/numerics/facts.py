"""What may be known of a value besides its interval. A set of values is the sum of their bits."""

from msgspec import Struct
from msgspec.structs import replace

from warpproof.numerics.intervals import Bound, times

Factors = tuple[int, ...]
"""The positive values that something has been multiplied by, by their `id`."""


class Peak(Struct, frozen=True):
    """The greatest of some values, times the factors. Rounding moved it by `residue` at most."""

    members: int
    factors: Factors = ()
    residue: float = 0.0


class Scaled(Struct, frozen=True):
    """The same for one value, which needs no bit until it meets others."""

    base: Bound
    factors: Factors
    residue: float


class Negated(Struct, frozen=True):
    value: Bound


class Gap(Struct, frozen=True):
    """`rate * (value - peak)`, for a value that the peak covers. It is off by the share `slip`."""

    value: Bound
    peak: Bound
    factors: Factors = ()
    rate: float = 1.0
    slip: float = 0.0


class Weights(Struct, frozen=True):
    """A sum of `count` terms `c * exp(rate * (member - peak))`, plus at most `slack`.

    With a `divisor`, each exponential is also divided by the sum of that one's. Each `c` is from
    `low` to `high`, and off by at most `error`. Each exponent is off by at most `drift`, apart
    from the error of the peak.
    """

    peak: Bound
    factors: tuple[Factors, float]
    rate: float
    members: int
    count: int
    low: float
    high: float
    error: float
    drift: float
    slack: float
    divisor: Bound | None = None
    earlier: Bound | None = None
    """If this is just the exponential of an earlier peak's gap, that peak."""

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def has_each_once(self) -> bool:
        return self.count == self.members.bit_count()

    def is_like(self, other: "Weights") -> bool:
        is_shifted_alike = self.peak is other.peak and self.divisor is other.divisor
        return is_shifted_alike and self.factors == other.factors

    def times(self, factor: Bound) -> "Weights":
        ends = [a * b for a in (self.low, self.high) for b in (factor.low, factor.high)]
        error = times(self.error, factor.size) + times(self.size, factor.error)
        slack = self.slack * factor.size
        return replace(self, low=min(ends), high=max(ends), error=error, slack=slack, earlier=None)

    def rounded(self, unit: float, slack: float) -> "Weights":
        low, high = self.low - unit * abs(self.low), self.high + unit * abs(self.high)
        error, slack = self.error + unit * self.size, self.slack * (1 + unit) + slack
        return replace(self, low=low, high=high, error=error, slack=slack)


class Norm(Struct, frozen=True):
    """At least `scale * |member| ** power - slack`, for each member.

    For squares: its root is off by at most the share `slip`, and by `sqrt(spread)` besides.
    """

    members: int
    power: int
    scale: float = 1.0
    slack: float = 0.0
    spread: float = 0.0
    slip: float = 0.0


class Inverse(Struct, frozen=True):
    """`1 / divisor`, times a share from `1 - slip` to `1 + slip`."""

    divisor: Bound
    slip: float = 0.0


class Overflowing(Struct, frozen=True):
    """Computed as infinite only if it is past `huge`, and otherwise with the errors of `rest`."""

    rest: Bound
    huge: float
