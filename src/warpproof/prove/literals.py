"""Reads a literal multiplicand as the real that it was rounded from."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import gmpy2
from gmpy2 import mpfr, mpq
from msgspec import Struct
from msgspec.structs import replace

from warpproof.graph import show
from warpproof.graph.refs import CLOSED
from warpproof.graph.traversal import Step
from warpproof.ir import floats
from warpproof.ir.operations import Operation
from warpproof.ir.types import F32, F64, Type

Literal = tuple[int, Type]
_LARGEST_DENOMINATOR = 1 << 16
_SHORT_DENOMINATOR, _MOST_FOLDED = 100, 12
_FARTHEST_READING, _NEARLY_ONE_SCALAR = 5e-4, 5e-5
"""Enough for `1 - 0.9999f`, and for what is worked out from `1 - 0.999f`."""
_LARGEST_EPSILON = 1e-3
_LOG2E = 1 / math.log(2)


class IdealConstant(Struct, frozen=True):
    """`scale * log2(e) ** log2e * sqrt(under_root)`."""

    scale: Any
    log2e: int = 0
    under_root: Any = 1
    is_epsilon: bool = False
    """Then it is rational, and holds where the literal is added too."""

    def value(self) -> Any:
        """At the current precision."""
        return self.scale * gmpy2.log(mpfr(2)) ** -self.log2e * gmpy2.sqrt(mpfr(self.under_root))

    def __str__(self) -> str:
        scale = mpq(self.scale)
        if max(abs(scale.numerator), scale.denominator).bit_length() <= 20:
            number = str(scale)
        elif gmpy2.popcount(scale.denominator) == 1:
            number = f"{float(scale):.9g}"
        else:
            number = f"1/{float(1 / scale):.9g}"
        factors = [number] * (scale != 1) + [f"sqrt({self.under_root})"] * (self.under_root != 1)
        return " * ".join(factors + {1: ["log2(e)"], -1: ["ln(2)"], 0: []}[self.log2e])


Idealised = dict[Literal, IdealConstant]
Derived = tuple[IdealConstant, list[IdealConstant]]
"""A constant, and those of the other side that it was worked out from."""


def multiplicands(op: Operation) -> int:
    """How many of its first operands multiply or divide."""
    return 2 if op.name in ("mul", "fma", "div") and op.type in (F32, F64) else 0


def constants(order: list[Step]) -> Iterator[tuple[Literal, bool]]:
    """Each finite, nonzero float literal, and whether it multiplies there."""
    seen = {
        (ref, type.storage, position < multiplicands(op))
        for _, op, operands in order
        if max(operands, default=-1) > 0
        for position, (ref, type) in enumerate(zip(operands, op.operands))
        if ref > 0 and type.is_float
    }
    for bits, type, multiplies in sorted(seen, key=str):
        if 0 < abs(floats.decode_one(bits, type)) < math.inf:
            yield (bits, type), multiplies


def looks_rounded(literal: Literal) -> bool:
    """A significand that ends in many zeros was written as it is."""
    bits, type = literal
    return bits % (1 << type.precision // 3) != 0


def uncertainty(literal: Literal) -> float:
    """How far, as a share of itself, it may lie from the real that was meant. 0 if it is exact.

    One such as `1 - 0.999f` is small, but has the whole error of the scalar that it came from.
    """
    size, type = abs(floats.decode_one(*literal)), literal[1]
    if type in (F32, F64) and 0 < size < 0.5:
        scalar = floats.encode_one(1 - size, type), type
        if (
            1 - floats.decode_one(*scalar) == size
            and looks_rounded(scalar)
            and literal[0] % (1 << type.precision - 1)
        ):
            return float(2.0 ** -(type.precision + 1) / size)
    is_whole = size % 1 == 0 and size <= 2**type.precision
    return 2.0**-type.precision * (looks_rounded(literal) and not is_whole)


def uncertainties(first: set[Literal], second: set[Literal]) -> dict[Literal, float]:
    """For the literals of two sides. Two that nearly agree were worked out in different formats."""
    shares = {literal: uncertainty(literal) for literal in first | second}
    own = [sorted(side, key=str)[:_MOST_FOLDED] for side in (first - second, second - first)]
    for pair in itertools.product(*own):
        a, b = (abs(floats.decode_one(*literal)) for literal in pair)
        if (gap := min(abs(a / b - 1), abs(a * b - 1))) <= _NEARLY_ONE_SCALAR:
            shares |= {it: max(shares[it], gap) for it in pair if shares[it]}
    return shares


def largest_move(readings: Idealised) -> float:
    """The largest share by which one of them changes its literal."""
    moves = (ideal.value() / floats.decode_one(*literal) - 1 for literal, ideal in readings.items())
    return float(max(map(abs, moves), default=0))


def _by_complement(literal: Literal, relatives: list[IdealConstant]) -> Derived | None:
    """One side takes a scalar from 1 in f32, and the other does so in doubles."""
    value, share = floats.decode_one(*literal), uncertainty(literal)
    for other in relatives if 2.0 ** -literal[1].precision < share else ():
        gap = abs(other.scale / value - 1)
        if (other.under_root, other.log2e) == (1, 0) and 0 < gap <= min(
            share + 2.0**-23, _FARTHEST_READING
        ):
            return other, [other]
    return None


def _power_of_two(literal: Literal, real: float, slack: float) -> mpq | None:
    """The signed power of two that takes `real` to within `slack` units of the literal, if any."""
    value, precision = floats.decode_one(*literal), literal[1].precision
    if not 0 < abs(ratio := value / real) < 2.0**1000:
        return None
    scale = math.copysign(2.0 ** round(math.log2(abs(ratio))), ratio)
    unit = math.ldexp(1, math.frexp(value)[1] - precision)
    return mpq(scale) if abs(scale * real - value) <= slack * unit else None


def _by_significand(literal: Literal) -> IdealConstant | None:
    for power in (1, -1):
        if scale := _power_of_two(literal, _LOG2E**power, 0.5 if literal[1] is F32 else 1):
            return IdealConstant(scale, power)
    # The root of an odd power of two has the significand of its own inverse, so a relative would
    # be ambiguous. With log2(e), the product was rounded on the host from a rounded factor.
    for power, slack in ((0, 1), (1, 1.5)):
        if scale := _power_of_two(literal, math.sqrt(2) * _LOG2E**power, slack):
            return IdealConstant(scale, power, 2)
    significand = math.frexp(abs(floats.decode_one(*literal)))[0]
    for bits in range(1, _LARGEST_DENOMINATOR.bit_length() - 1):
        denominator = round(2**bits / significand)
        if scale := _power_of_two(literal, 1 / denominator, 0.5):
            return IdealConstant(scale / denominator)
    return None


def _by_relative(literal: Literal, relatives: list[IdealConstant]) -> Derived | None:
    """The product was rounded on the host, from a factor that was rounded here: hence the slack."""
    for other in relatives:
        inverse = IdealConstant(1 / mpq(other.scale), 0, 1 / mpq(other.under_root))
        options = [replace(other, log2e=1), inverse, replace(inverse, log2e=1)]
        # The constant itself, unless the literal's format has it exactly: then it is another one.
        exact = floats.decode_one(floats.encode_one(float(other.scale), literal[1]), literal[1])
        options += [other] * (other.under_root != 1 or exact != other.scale)
        for option in options:
            with gmpy2.context(precision=80):
                if scale := _power_of_two(literal, float(option.value()), 1.5):
                    return replace(option, scale=option.scale * scale), [other]
    return None


def _by_folding(literal: Literal, relatives: list[IdealConstant]) -> Derived | None:
    """The literal is the product or quotient of two constants that the other side keeps apart."""
    numbers = [it for it in relatives if it.under_root == 1][:_MOST_FOLDED]
    for first, second in itertools.permutations(numbers, 2):
        for scale in (first.scale * second.scale, first.scale / second.scale):
            is_in_range = 2.0**-500 < abs(scale) < 2.0**500
            if is_in_range and (unit := _power_of_two(literal, float(scale), 1.5)):
                return IdealConstant(scale * unit), [first, second]
    return None


def _as_fraction(literal: Literal) -> IdealConstant | None:
    """A short one such as 9/10, or the n/(n - 1) of an unbiased variance."""
    value = Fraction(floats.decode_one(*literal))
    options = [value.limit_denominator(_SHORT_DENOMINATOR)]
    if 1 < value < 2 and (count := round(1 / (value - 1))) < _LARGEST_DENOMINATOR:
        options.append(1 + Fraction(1, count))
    for option in options:
        if option and option != value and _power_of_two(literal, float(option), 0.5) == 1:
            return IdealConstant(mpq(option))
    return None


def _as_narrower_epsilon(literal: Literal, theirs: set[Literal]) -> IdealConstant | None:
    """C++ takes `1e-5` for a double, and PyTorch rounds it to f32."""
    value = floats.decode_one(*literal)
    narrow = floats.encode_one(value, F32), F32
    if literal[1] is F64 and 0 < value <= _LARGEST_EPSILON and narrow in theirs:
        rounded = floats.decode_one(*narrow)
        return (
            IdealConstant(mpq(rounded), is_epsilon=True)
            if 0 < abs(rounded / value - 1) < 2.0**-23
            else None
        )
    return None


def _relatives(order: list[Step], taken: Idealised) -> list[IdealConstant]:
    """The constants of one side, and the square roots that it takes of constants."""
    left = (literal for literal, _ in constants(order) if literal not in taken)
    found = [IdealConstant(mpq(floats.decode_one(*literal))) for literal in left]
    for ref, op, operands in order:
        is_root = ref >= CLOSED and op.name in ("sqrt", "rsqrt") and operands[0] > 0
        if is_root and 0 < (value := floats.decode_one(operands[0], op.type)) < math.inf:
            found.append(IdealConstant(1, 0, mpq(value)))
    return found


def extend(readings: Idealised, fixed: set[float], sides: tuple[list[Step], list[Step]]) -> bool:
    """Adds readings for the sides' literals, and says whether it did. `fixed` values get none."""
    count = len(readings)
    open_literals = [
        [it for it, multiplies in constants(order) if multiplies and uncertainty(it)]
        for order in sides
    ]
    for literal in open_literals[0] + open_literals[1]:
        is_new = literal not in readings and looks_rounded(literal)
        if is_new and (reading := _by_significand(literal)):
            readings[literal] = reading

    everywhere = [{it for it, _ in constants(order)} for order in sides]
    for ours, theirs in (everywhere, everywhere[::-1]):
        for literal in ours - theirs - readings.keys():
            if epsilon := _as_narrower_epsilon(literal, theirs):
                readings[literal] = epsilon

    def is_free(literal: Literal) -> bool:
        return literal not in readings and abs(floats.decode_one(*literal)) not in fixed

    def take(literal: Literal, ideal: IdealConstant, sources: list[IdealConstant]) -> None:
        readings[literal] = ideal
        fixed.update(abs(float(it.scale)) for it in sources)

    for own, other in ((1, 0), (0, 1)):
        for literal in filter(is_free, open_literals[own]):
            relatives = _relatives(sides[other], readings)
            found = _by_relative(literal, relatives) if looks_rounded(literal) else None
            ideals = [readings[it] for it in open_literals[other] if it in readings]
            if found := found or _by_complement(literal, relatives + ideals):
                take(literal, *found)
    # These come last, and only once the others have been tried without success.
    for own, other in ((1, 0), (0, 1)) if len(readings) == count else ():
        theirs = {literal for literal, _ in constants(sides[other])}
        rounded = filter(looks_rounded, open_literals[own])
        for literal in (it for it in rounded if is_free(it) and it not in theirs):
            if found := _by_folding(literal, _relatives(sides[other], readings)):
                take(literal, *found)
            elif fraction := _as_fraction(literal):
                readings[literal] = fraction
    return len(readings) > count


def describe(readings: Idealised) -> str:
    texts = {f"{show.number(*literal)} as {ideal}" for literal, ideal in readings.items()}
    return ", ".join(sorted(texts))
