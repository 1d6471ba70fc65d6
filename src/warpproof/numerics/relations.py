"""What intervals cannot see: that a shifted exponent is not positive, that a softmax's total is at
least 1 and its mean lies among the values, and that a norm is no less than any of its parts.

A bound may have one fact. Each rule takes an operation's result, as intervals give it, and its
operands. It may narrow the result, and give it a fact.
"""

import math

from msgspec.structs import replace

from warpproof.numerics.facts import Gap, Inverse, Negated, Norm, Peak, Scaled, Weights
from warpproof.numerics.intervals import Bound, exp, times

_DEEPEST_EXPONENT = 100.0
"""Below its negative, a weight is too small for its exponent's rounding to matter."""


class Relations:
    def __init__(self) -> None:
        self.bits = 0
        """How many values have one."""

    def _bit(self, value: Bound) -> int:
        if not value.bit:
            value.bit, self.bits = 1 << self.bits, self.bits + 1
        return value.bit

    def _peak(self, value: Bound) -> Peak:
        match value.fact:
            case Peak() as peak:
                return peak
            case Scaled(base, factors, residue):
                return Peak(self._bit(base), factors, residue)
            case Negated(Bound(fact=Scaled(residue=residue))):
                return Peak(self._bit(value), (), 2 * residue)
        return Peak(self._bit(value))

    def of_negation(self, result: Bound, a: Bound) -> None:
        result.fact = a.fact.times(Bound(-1.0, -1.0)) if isinstance(a.fact, Weights) else Negated(a)

    def of_magnitude(self, result: Bound, a: Bound) -> None:
        result.fact = Norm(self._bit(a), 1)

    def of_maximum(self, result: Bound, a: Bound, b: Bound) -> None:
        if isinstance(a.fact, Norm) or isinstance(b.fact, Norm):
            if a.low >= 0 <= b.low:
                self._of_norms(result, a, b)
        elif (first := self._peak(a)).factors == (second := self._peak(b)).factors:
            residue = max(first.residue, second.residue)
            result.fact = Peak(first.members | second.members, first.factors, residue)

    def of_sum(self, result: Bound, a: Bound, b: Bound) -> None:
        if isinstance(a.fact, Weights) or isinstance(b.fact, Weights):
            self._of_weighted_sum(result, *((a, b) if isinstance(a.fact, Weights) else (b, a)))
        elif isinstance(b.fact, Negated) or isinstance(a.fact, Negated):
            for value, other in ((a, b), (b, a)):
                if isinstance(other.fact, Negated) and self._covers(other.fact.value, value):
                    result.fact = Gap(value, peak := other.fact.value)
                    residue = self._peak(value).residue + self._peak(peak).residue
                    result.narrow(-math.inf, residue)
        elif (isinstance(a.fact, Norm) or isinstance(b.fact, Norm)) and a.low >= 0 <= b.low:
            self._of_norms(result, a, b)

    def _covers(self, peak: Bound, value: Bound) -> bool:
        bases = [it.fact.base if isinstance(it.fact, Scaled) else it for it in (peak, value)]
        if bases[0] is not bases[1] and not isinstance(peak.fact, Peak):
            return False
        first, second = self._peak(peak), self._peak(value)
        return first.factors == second.factors and not second.members & ~first.members

    def _of_norms(self, result: Bound, a: Bound, b: Bound) -> None:
        """For a sum or a maximum, which is no less than either."""
        a, b = (a, b) if isinstance(a.fact, Norm) else (b, a)
        first, second = (
            Norm(self._bit(value), 1)
            if isinstance(value.fact, Norm) and not value.fact.members
            else value.fact
            for value in (a, b)
        )
        assert isinstance(first, Norm)
        if not (isinstance(second, Norm) and second.power == first.power):
            result.fact = replace(first, spread=first.spread + b.error)
            return
        result.fact = Norm(
            first.members | second.members,
            first.power,
            min(first.scale, second.scale),
            max(first.slack, second.slack),
            first.spread + second.spread,
            max(first.slip, second.slip),
        )

    def _of_weighted_sum(self, result: Bound, a: Bound, b: Bound) -> None:
        first, second = a.fact, b.fact
        assert isinstance(first, Weights)
        if not isinstance(second, Weights):
            self._weigh(result, replace(first, slack=first.slack + b.size, earlier=None))
        elif first.is_like(second):
            both = replace(
                first,
                members=first.members | second.members,
                count=first.count + second.count,
                low=min(first.low, second.low),
                high=max(first.high, second.high),
                error=max(first.error, second.error),
                drift=max(first.drift, second.drift),
                slack=first.slack + second.slack,
                earlier=None,
            )
            self._weigh(result, both)

    def _total(self, weights: Weights) -> tuple[float, float]:
        """The least and the most that its exponentials add up to."""
        if weights.divisor is not None:
            return 0.0, 1.0 if weights.has_each_once else weights.count
        peak = self._peak(weights.peak)
        most = exp(weights.rate * peak.residue)
        return 0.0 if peak.members & ~weights.members else 1 / most, weights.count * most

    def _weigh(self, result: Bound, weights: Weights) -> None:
        least, most = self._total(weights)
        if not most * weights.size + weights.slack < math.inf:
            return
        shared = weights.drift if weights.divisor else weights.rate * weights.peak.error
        error = most * (weights.error + times(weights.size, exp(weights.drift + shared) - 1))
        low, high = (
            weights.low * (least if weights.low > 0 else most),
            weights.high * (least if weights.high < 0 else most),
        )
        result.narrow(low - weights.slack, high + weights.slack, error + 2 * weights.slack)
        result.fact = weights

    def of_product(self, result: Bound, a: Bound, b: Bound) -> None:
        if a is b:
            result.fact = Norm(self._bit(a), 2, spread=a.error * a.error)
            return
        for value, other in ((a, b), (b, a)):
            if isinstance(other.fact, Inverse) and self._of_quotient(result, value, other.fact):
                return
            if isinstance(value.fact, Weights) and self._of_rescaling(result, value.fact, other):
                return
        if isinstance(a.fact, Weights) or isinstance(b.fact, Weights):
            a, b = (a, b) if isinstance(a.fact, Weights) else (b, a)
            assert isinstance(a.fact, Weights)
            self._weigh(result, a.fact.times(b))
        elif _is_factor(a) or _is_factor(b):
            self._of_scaling(result, *((a, b) if _is_factor(b) else (b, a)))
        else:  # ptxas may fuse it into one use and round it for another
            result.fact = Scaled(result, (), 0.0)

    def _of_scaling(self, result: Bound, value: Bound, factor: Bound) -> None:
        match fact := value.fact:
            case Gap():
                slip = (1 + fact.slip) * (1 + factor.share) - 1
                factors = (*fact.factors, id(factor))
                result.fact = replace(
                    fact, factors=factors, rate=fact.rate * factor.high, slip=slip
                )
            case Norm():
                scale, slack, spread = (
                    fact.scale * factor.low,
                    fact.slack * factor.high,
                    fact.spread * factor.high,
                )
                slip = (1 + fact.slip) * (1 + factor.share) - 1
                result.fact = Norm(fact.members, fact.power, scale, slack, spread, slip)
            case Peak() | Scaled():
                factors, residue = (*fact.factors, id(factor)), fact.residue * factor.high
                result.fact = replace(fact, factors=factors, residue=residue)
            case _:
                result.fact = Scaled(value, (id(factor),), 0.0)

    def _of_rescaling(self, result: Bound, weights: Weights, factor: Bound) -> bool:
        """A running sum moves on to a later peak."""
        decay = factor.fact
        if not (isinstance(decay, Weights) and decay.earlier is weights.peak):
            return False
        if weights.divisor or decay.factors != weights.factors:
            return False
        moved = replace(
            weights.times(Bound(decay.low, decay.high, 0.0, decay.error)), peak=decay.peak
        )
        most = weights.size * self._total(weights)[1]
        slack = weights.slack * factor.size + decay.slack * most
        self._weigh(result, replace(moved, slack=slack))
        return True

    def _of_quotient(self, result: Bound, value: Bound, inverse: Inverse) -> bool:
        divisor, weights = inverse.divisor, value.fact
        match fact := divisor.fact:
            case Norm(power=1) if value.bit & fact.members:
                limit = (1 + fact.slack / divisor.low) / fact.scale * (1 + inverse.slip)
                result.narrow(-limit, limit)
            case Weights(divisor=None) if isinstance(weights, Weights) and weights.is_like(fact):
                least = self._total(fact)[0]
                if weights.members & ~fact.members or not (
                    least and fact.has_each_once and weights.has_each_once
                ):
                    return False
                low, high = fact.low - fact.slack / least, fact.high + fact.slack / least
                if low > 0:
                    low, high = (1 - inverse.slip) / high, (1 + inverse.slip) / low
                    shares = weights.times(Bound(low, high, 0.0, high - low))
                    slack, drift = (
                        weights.slack / divisor.low * (1 + inverse.slip),
                        max(weights.drift, fact.drift),
                    )
                    self._weigh(result, replace(shares, divisor=divisor, slack=slack, drift=drift))
                return low > 0
        return False

    def of_reciprocal(self, result: Bound, a: Bound) -> None:
        result.fact = Inverse(a) if a.low > 0 else None

    def of_root(self, result: Bound, a: Bound) -> None:
        if isinstance(norm := a.fact, Norm) and norm.power == 2:
            result.fact = Norm(norm.members, 1, math.sqrt(norm.scale), math.sqrt(norm.slack))
            own = math.sqrt(norm.spread) * (1 + norm.slip) + math.sqrt(norm.slack)
            if norm.slip * result.low + own < result.relative * result.low + result.absolute:
                result.relative, result.absolute = norm.slip, own

    def of_exponential(self, result: Bound, a: Bound, rate: float) -> None:
        if not isinstance(gap := a.fact, Gap) or gap.slip > 0.01:
            result.fact = Norm(0, 1)  # it will be a member of the sums that it is in
            return
        own, scale = self._peak(gap.value), rate * gap.rate
        moved = (
            scale * own.residue + 2 * gap.slip * min(rate * a.size, _DEEPEST_EXPONENT) + 2.0**-40
        )
        if moved < 1:
            is_one, high = own.members.bit_count() == 1, math.exp(moved)
            weights = Weights(
                gap.peak,
                (gap.factors, rate),
                scale,
                own.members * is_one,
                1,
                1 / high,
                high,
                high - 1,
                scale * gap.value.error,
                math.exp(-0.98 * _DEEPEST_EXPONENT),
                earlier=gap.value,
            )
            self._weigh(result, weights)

    def of_rounding(self, result: Bound, a: Bound, unit: float, slack: float) -> None:
        match fact := a.fact:
            case Peak() | Scaled():
                result.fact = replace(fact, residue=fact.residue + unit * a.size + slack)
            case Gap() if slack * fact.rate < 2.0**-100:
                result.fact = replace(fact, slip=fact.slip + unit * (1 + fact.slip))
            case Weights():
                result.fact = fact.rounded(unit, slack)
            case Norm():
                slip, slack = fact.slip + unit * (1 + fact.slip), fact.slack + slack
                spread = fact.spread + slack
                result.fact = Norm(
                    fact.members, fact.power, fact.scale * (1 - unit), slack, spread, slip
                )
            case Inverse():
                result.fact = Inverse(
                    fact.divisor, (1 + fact.slip) * (1 + unit + slack / a.low) - 1
                )


def _is_factor(value: Bound) -> bool:
    """A positive constant, or as good as one."""
    return value.low > 0 and value.high < value.low * 1.001
