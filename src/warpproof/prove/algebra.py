"""Normal forms of the functions of real numbers.

Each function returns a polynomial that is equal to it wherever it is defined, and adds to `needs`
what must hold for it to be defined, unless that is plain.
"""

from collections.abc import Hashable, Iterable, Iterator

import gmpy2
from gmpy2 import mpq
from msgspec import Struct

from warpproof.prove.atoms import NONNEGATIVE, POSITIVE, UNKNOWN_SIGN, Atoms
from warpproof.prove.polynomial import (
    UNIT,
    Frozen,
    Monomial,
    Polynomial,
    Rational,
    accumulate,
    as_constant,
    as_multiple,
    constant,
    difference,
    factored,
    freeze,
    leading,
    raised,
    scaled,
    times,
    variable,
)
from warpproof.runtime.budget import Budget

DomainCondition = tuple[Hashable, ...]
NEVER: DomainCondition = ("never",)
"""The condition of something that is not defined at all."""

LONG = 12
"""A sum with more terms gets a name before it is multiplied."""
_SHORT, _LARGE_PRODUCT = 3, 64
_SMALL_PRIMES = [n for n in range(2, 200) if all(n % d for d in range(2, n))]


def _factors(value: Rational) -> Iterator[tuple[Rational, int]]:
    """A positive rational as powers of small primes, and of what they leave."""
    for number, sign in ((value.numerator, 1), (value.denominator, -1)):
        for prime in _SMALL_PRIMES:
            number, count = gmpy2.remove(number, prime)
            if count:
                yield prime, sign * count
        if number > 1:
            yield (gmpy2.isqrt(number), 2 * sign) if gmpy2.is_square(number) else (number, sign)


class Supposition(Struct, frozen=True):
    """That `base - threshold` has this sign."""

    base: Frozen
    threshold: Rational
    sign: int


class Algebra(Atoms):
    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.log2e = self.atom("log2e", None, POSITIVE)
        self.needs: set[DomainCondition] = set()
        self.names = 0
        self._surds: dict[int, Rational] = {}
        """The atoms that are roots of numbers, with those numbers."""
        self._absolutes: dict[int, Frozen] = {}
        """The atoms that are absolute values of short sums, with those sums."""
        self.supposed: list[Supposition] = []
        """These decide comparisons and maxima. They never reach an atom, which outlives them."""
        self.first_undecided: tuple[Frozen, Rational] | None = None

    def _factored(self, poly: Polynomial) -> tuple[Rational, Monomial, Polynomial]:
        self.spend(len(poly))
        return factored(poly, self.is_exponential)

    def as_term(self, poly: Polynomial) -> tuple[Rational, Monomial]:
        """A nonzero polynomial as one term, with a name for what does not factor out."""
        if len(poly) > 1:
            coefficient, factor, rest = self._factored(poly)
            if self.find("sum", freeze(rest)) is None:
                earlier = dict(self.canonical(poly))
                if earlier and earlier != poly:
                    coefficient, factor, rest = self._factored(earlier)
            if len(rest) > 1:
                name = self.atom("sum", freeze(rest), self.sign(rest))
                return coefficient, times(factor, frozenset([(name, 1)]))
            poly = scaled(rest, coefficient, factor)
        ((monomial, coefficient),) = poly.items()
        return coefficient, monomial

    def named(self, poly: Polynomial) -> Polynomial:
        # A name would hide that its terms cancel.
        may_cancel = any(atom >= 0 for monomial in poly for atom, _ in monomial)
        if may_cancel and self._looks_zero(poly) and self.is_zero(poly, everywhere=True):
            return {}
        coefficient, monomial = self.as_term(poly)
        return {monomial: coefficient}

    def short(self, poly: Polynomial) -> Polynomial:
        """Names a long sum. One with exponentials stays open, so that they can cancel."""
        if len(poly) <= LONG or any(self.is_exponential(atom) for m in poly for atom, _ in m):
            return poly
        self.names += 1
        logs = {m: c for m, c in poly.items() if any(self.kind(atom) == "log" for atom, _ in m)}
        if 0 < len(logs) <= _SHORT:  # a log-sum-exp, which an exponential may yet undo
            return accumulate(self.named(difference(poly, logs)), logs)
        return self.named(poly)

    def _by_known_name(self, poly: Polynomial) -> Polynomial:
        """A sum that has been a denominator may be about to cancel."""
        is_known = self.find("sum", freeze(self._factored(poly)[2])) is not None
        return self.named(poly) if is_known else poly

    def operands_of_product(
        self, first: Polynomial, second: Polynomial
    ) -> tuple[Polynomial, Polynomial]:
        first, second = self.short(first), self.short(second)
        if len(first) > 1 < len(second):
            first, second = map(self._by_known_name, (first, second))
            if min(len(first), len(second)) > 2 and len(first) * len(second) > _LARGE_PRODUCT:
                first, second = self.named(first), self.named(second)
        return first, second

    def multiply(self, first: Polynomial, second: Polynomial) -> Polynomial:
        return self.product(*self.operands_of_product(first, second))

    def _is_supposed_zero(self, poly: Polynomial) -> bool:
        question = self.first_undecided
        sign = self._compared_with_zero(dict(self.argument(poly)))
        self.first_undecided = question
        return sign == 0

    def reciprocal(self, poly: Polynomial) -> Polynomial:
        if not poly or (self.supposed and self._is_supposed_zero(poly)):
            self.needs.add(NEVER)
            return {}
        coefficient, monomial = self.as_term(poly)
        unsure = (atom for atom, n in monomial if n > 0 and self.atom_sign(atom) != POSITIVE)
        self.needs.update(("nonzero", atom) for atom in unsure)
        return {raised(monomial, -1): 1 / mpq(coefficient)}

    def power(self, poly: Polynomial, exponent: int) -> Polynomial:
        base, result = self.reciprocal(poly) if exponent < 0 else poly, constant(1)
        for _ in range(abs(exponent)):
            result = self.multiply(result, base)
        return result

    def argument(self, poly: Polynomial) -> Frozen:
        return self.canonical(self._with_plain_squares(self._with_plain_surds(self.short(poly))))

    def _with_plain_squares(self, poly: Polynomial) -> Polynomial:
        """The square of `abs(x)` becomes that of `x`."""
        if not self._absolutes:
            return poly
        result: Polynomial = {}
        for monomial, coefficient in poly.items():
            squared = frozenset((a, n) for a, n in monomial if n == 2 and a in self._absolutes)
            term = {monomial - squared: coefficient}
            for inner in (dict(self._absolutes[atom]) for atom, _ in squared):
                term = self.product(self.product(term, inner), inner)
            accumulate(result, term)
        return result

    def _with_plain_surds(self, poly: Polynomial) -> Polynomial:
        """`1 / sqrt(2)` becomes `sqrt(2) / 2`, so that the two give one atom."""
        if not self._surds:
            return poly
        result: Polynomial = {}
        for monomial, coefficient in poly.items():
            for atom, power in [(a, n) for a, n in monomial if a in self._surds and n != 1]:
                coefficient *= mpq(self._surds[atom]) ** (power // 2)
                monomial = times(monomial, frozenset([(atom, power % 2 - power)]))
            accumulate(result, {monomial: coefficient})
        return result

    def exp(self, poly: Polynomial) -> Polynomial:
        result, powers = constant(1), []
        for monomial, coefficient in self._with_plain_surds(self.short(poly)).items():
            single = as_multiple({monomial: 1})
            is_small = coefficient % 1 == 0 and abs(coefficient) <= 1 << 11
            if is_small and monomial == {(self.log2e, -1)}:
                result = scaled(result, mpq(2) ** int(coefficient))
            elif is_small and abs(coefficient) <= 8 and single and self.kind(single[0]) == "log":
                needs = set(self.needs)  # the logarithm's own need covers a division
                power = self.power(dict(self.table[single[0]].key), int(coefficient))
                result = self.multiply(result, power)
                self.needs = needs
            else:
                powers.append((self.atom("exp", monomial, POSITIVE), coefficient))
        return scaled(result, 1, frozenset(powers))

    def log(self, poly: Polynomial) -> Polynomial:
        if not poly:
            self.needs.add(NEVER)
            return {}
        coefficient, monomial = self.as_term(poly)
        result: Polynomial = {}
        for atom, power in monomial:
            if self.is_exponential(atom):
                accumulate(result, {self.table[atom].key: power})
            elif self.atom_sign(atom) == POSITIVE:
                accumulate(result, self._log_of(variable(atom)), power)
        size = abs(mpq(coefficient))
        for prime, count in _factors(size):
            accumulate(result, self._log_of(constant(prime)), count)
        unsure = frozenset(pair for pair in monomial if self.atom_sign(pair[0]) != POSITIVE)
        if unsure or coefficient < 0:
            rest = {unsure: coefficient / size}
            self.needs.add(("positive", freeze(rest)))
            accumulate(result, self._log_of(rest))
        return result

    def _log_of(self, poly: Polynomial) -> Polynomial:
        if as_constant(poly) == 2:
            return variable(self.log2e, -1)
        return variable(self.atom("log", freeze(poly)))

    def root(self, poly: Polynomial) -> Polynomial:
        """Factors that are known not to be negative come out, each under a root of its own."""
        if not poly:
            return {}
        coefficient, monomial = self.as_term(poly)
        result, inside = constant(1), UNIT
        if coefficient < 0 or any(n % 2 and not self.atom_sign(atom) for atom, n in monomial):
            # Where a factor is zero the rest may have any sign, so only positive ones come out.
            inside = frozenset(pair for pair in monomial if self.atom_sign(pair[0]) != POSITIVE)
            rest = freeze({inside: 1 if coefficient > 0 else -1})
            self.needs.add(("nonnegative", rest))
            result = variable(self.atom("root", rest, NONNEGATIVE))
        for prime, count in _factors(abs(mpq(coefficient))):
            result = scaled(result, mpq(prime) ** (count // 2))
            if count % 2:
                result = self.product(result, self._root_of(constant(prime)))
        for atom, power in monomial - inside:
            if self.is_exponential(atom):
                factor = variable(atom, mpq(power) / 2)
            elif power % 2:
                factor = self._whole_power(self._root_of(variable(atom)), int(power))
            else:
                factor = self._whole_power(self.absolute(variable(atom)), int(power) // 2)
            result = self.product(result, factor)
        return result

    def _root_of(self, poly: Polynomial) -> Polynomial:
        atom = self.atom("root", freeze(poly), self.sign(poly))
        if number := as_constant(poly):
            self._surds[atom] = number
        return variable(atom)

    def _whole_power(self, poly: Polynomial, exponent: int) -> Polynomial:
        coefficient, monomial = self.as_term(poly)
        return {raised(monomial, exponent): mpq(coefficient) ** exponent}

    def tanh(self, poly: Polynomial) -> Polynomial:
        denominator = accumulate(self.exp(scaled(poly, 2)), constant(1))
        return accumulate(constant(1), self.reciprocal(denominator), -2)

    def symmetric(self, name: str, poly: Polynomial, is_odd: bool) -> Polynomial:
        """An opaque function: odd and so 0 at 0, or else the cosine."""
        if not (poly := dict(self.argument(poly))):
            return constant(int(not is_odd))
        sign = 1 if leading(poly) > 0 else -1
        return scaled(variable(self.atom(name, freeze(scaled(poly, sign)))), sign if is_odd else 1)

    def members(self, poly: Polynomial) -> Iterable[Frozen]:
        """The polynomials that this one is the greatest of."""
        single = as_multiple(poly)
        if single is None or single[1] < 0 or self.kind(single[0]) != "max":
            return [self.argument(poly)]
        members: frozenset[Frozen] = self.table[single[0]].key
        self.spend(len(members) // 16)
        scale = single[1]
        return members if scale == 1 else [freeze(scaled(dict(it), scale)) for it in members]

    def greatest(self, members: set[Frozen], floor: Rational | None = None) -> Polynomial:
        """`floor` is a number that some member is known not to be below."""
        short = [dict(member) for member in members if len(member) <= 1]
        numbers = [value for it in short if (value := as_constant(it)) is not None]
        members = members - {freeze(constant(value)) for value in numbers}
        if numbers and (floor is None or max(numbers) > floor):
            members.add(freeze(constant(max(numbers))))
        if len(members) == 1:
            return dict(next(iter(members)))
        sign = max((self.sign(it) for it in short), default=UNKNOWN_SIGN)
        if len(members) == 2:
            first, second = map(dict, members)
            gap = difference(first, second)
            for high, excess in ((first, gap), (second, scaled(gap, -1))):
                if self.sign(excess) or self.is_sum_of_squares(excess):
                    return high
            if (order := self._compared_with_zero(dict(self.argument(gap)))) is not None:
                return first if order > 0 else second
            sign = max(sign, NONNEGATIVE if first == scaled(second, -1) else UNKNOWN_SIGN)
        return variable(self.atom("max", frozenset(members), sign))

    def absolute(self, poly: Polynomial) -> Polynomial:
        if not (poly := dict(self.argument(poly))):
            return {}
        size = abs(mpq(leading(poly)))
        members = {freeze(scaled(poly, sign / size)) for sign in (1, -1)}
        result = self.greatest(members)
        if len(poly) <= _SHORT and (atom := self.find("max", frozenset(members))) is not None:
            self._absolutes[atom] = freeze(scaled(poly, 1 / size))
        return scaled(result, size)

    def _compared_with_zero(self, poly: Polynomial) -> int | None:
        """The sign, if it is plain or is supposed. Otherwise notes the question."""
        base = {monomial: value for monomial, value in poly.items() if monomial}
        if not base:
            return int(gmpy2.sign(mpq(poly.get(UNIT, 0))))
        for sign in (1, -1):
            if self.sign(scaled(poly, sign)) == POSITIVE:
                return sign
        lead = mpq(leading(base))
        key, threshold = freeze(scaled(base, 1 / lead)), -poly.get(UNIT, 0) / lead
        for known in self.supposed:
            side = int(gmpy2.sign(known.threshold - threshold))
            if known.base == key and side * known.sign >= 0:
                return (known.sign or side) * (1 if lead > 0 else -1)
        self.first_undecided = self.first_undecided or (key, threshold)
        return None

    def is_negative(self, poly: Polynomial) -> Polynomial:
        """A truth, as a polynomial modulo 2."""
        poly = dict(self.argument(poly))
        if (sign := 1 if self.sign(poly) else self._compared_with_zero(poly)) is not None:
            return constant(int(sign < 0))
        return variable(self.atom("negative", freeze(scaled(poly, 1 / abs(mpq(leading(poly)))))))

    def vanishes(self, poly: Polynomial) -> Polynomial:
        poly = dict(self.argument(poly))
        if (sign := self._compared_with_zero(poly)) is not None:
            return constant(int(sign == 0))
        return variable(self.atom("zero", freeze(scaled(poly, 1 / mpq(leading(poly))))))
