"""Sums of monomials with exact coefficients. Powers may be negative, or fractions."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from gmpy2 import mpq

Rational = Any
"""An int or an `mpq`."""
Monomial = frozenset[tuple[int, Rational]]
"""Atoms with their powers. An input's atom is its ref; other atoms count up from 0."""
Polynomial = dict[Monomial, Rational]
Frozen = frozenset[tuple[Monomial, Rational]]

UNIT: Monomial = frozenset()


def constant(value: Rational) -> Polynomial:
    return {UNIT: value} if value else {}


def variable(atom: int, power: Rational = 1) -> Polynomial:
    return {frozenset([(atom, power)]): 1}


def freeze(poly: Polynomial) -> Frozen:
    return frozenset(poly.items())


def as_constant(poly: Polynomial) -> Rational | None:
    return 0 if not poly else poly.get(UNIT) if len(poly) == 1 else None


def as_multiple(poly: Polynomial) -> tuple[int, Rational] | None:
    """`(atom, c)` if the polynomial is `c * atom`."""
    if len(poly) == 1:
        ((monomial, coefficient),) = poly.items()
        if len(monomial) == 1:
            ((atom, power),) = monomial
            return (atom, coefficient) if power == 1 else None
    return None


def times(first: Monomial, second: Monomial) -> Monomial:
    if not first or not second:
        return first or second
    powers = dict(first)
    for atom, power in second:
        if total := powers.get(atom, 0) + power:
            powers[atom] = total
        else:
            del powers[atom]
    return frozenset(powers.items())


def raised(monomial: Monomial, exponent: Rational) -> Monomial:
    return frozenset((atom, power * exponent) for atom, power in monomial) if exponent else UNIT


def accumulate(
    total: Polynomial, poly: Polynomial, factor: Rational = 1, by: Monomial = UNIT
) -> Polynomial:
    """Adds `factor * by * it` to `total`, in place."""
    for monomial, coefficient in poly.items():
        key = times(monomial, by) if by else monomial
        if value := total.get(key, 0) + coefficient * factor:
            total[key] = value
        else:
            total.pop(key, None)
    return total


def scaled(poly: Polynomial, factor: Rational, by: Monomial = UNIT) -> Polynomial:
    return accumulate({}, poly, factor, by)


def difference(first: Polynomial, second: Polynomial) -> Polynomial:
    return accumulate(dict(first), second, -1)


def add_product(total: Polynomial, first: Polynomial, second: Polynomial) -> Polynomial:
    shorter, longer = (first, second) if len(first) < len(second) else (second, first)
    for monomial, coefficient in shorter.items():
        accumulate(total, longer, coefficient, monomial)
    return total


def leading(poly: Polynomial) -> Rational:
    """The coefficient of one monomial, the same one whatever order the terms came in."""
    return poly[min(poly, key=hash)]


def factored(
    poly: Polynomial, is_exponential: Callable[[int], bool]
) -> tuple[Rational, Monomial, Polynomial]:
    """`(c, m, p)` with `it = c * m * p`, and the same `p` for every such multiple of `it`."""
    powers: dict[int, list[Rational]] = defaultdict(list)
    for monomial in poly:
        for atom, power in monomial:
            powers[atom].append(power)
    common = []
    for atom, found in powers.items():
        absent = len(poly) - len(found)
        if not is_exponential(atom):
            power = min(min(found), 0) if absent else min(found)
        elif absent > len(found):
            continue
        else:  # any power divides, and the median leaves the fewest behind
            power = sorted(found + [0] * absent)[(len(poly) - 1) // 2]
        if power:
            common.append((atom, power))
    factor = frozenset(common)
    rest = scaled(poly, 1, raised(factor, -1)) if factor else poly
    lead = leading(rest)
    return lead, factor, rest if lead == 1 else scaled(rest, 1 / mpq(lead))


def has_grown_huge(poly: Polynomial) -> bool:
    """Judged by one coefficient. Repeated squaring doubles their lengths each time."""
    number = next(iter(poly.values()), 0)
    return bool(number.numerator.bit_length() + number.denominator.bit_length() > 1 << 18)
