"""The library routines that compilers inline, as patterns of operations and constants."""

from functools import reduce


class Pattern:
    """An operation on patterns and on constants' bits. `name` may end in `@` and a rounding mode.

    The name `either` matches if any operand does, and a name with no operands is a variable.
    """

    def __init__(self, name: str, *operands: "Pattern | int") -> None:
        self.name, _, rounding = name.partition("@")
        self.rounding, self.operands = rounding or "rn", operands


P = Pattern
X, Y, ADDEND = P("x"), P("y"), P("addend")
SIGN, ONE, HALF, INFINITY = 0x80000000, 0x3F800000, 0x3F000000, 0x7F800000
LOG2E, LN2 = 0x3FB8AA3B, 0x3F317218
SQUARE = P("square")
"""Of `X`, once that is bound. If `X` is a negation, a compiler squares what was negated."""
WIDE = P("wide")
"""The double that `X` was rounded from, whose sign a compiler takes for that of `X`."""
ANYTHING, IS_HUGE = P("anything"), P("le", 0x47CE4780, P("abs", X))


def _horner(x: Pattern, *coefficients: Pattern | int) -> Pattern:
    first, second, *rest = coefficients
    return reduce(
        lambda total, coefficient: P("fma", total, x, coefficient), rest, P("fma", first, x, second)
    )


def _minus(a: Pattern, b: Pattern | int) -> Pattern:
    if isinstance(b, int):
        return P("either", P("sub", a, b), P("add", a, b ^ SIGN))
    return P("either", P("sub", a, b), P("add", a, P("neg", b)))


def _twice(a: Pattern) -> Pattern:
    return P("either", P("add", a, a), P("mul", a, 0x40000000))


def _less_bits(a: Pattern, b: int) -> Pattern:
    return P("either", P("add.u32", a, -b & 0xFFFFFFFF), P("sub.u32", a, b))


def _bits(words: str) -> list[int]:
    return [int(word, 16) for word in words.split()]


def _with_sign(size: Pattern) -> Pattern:
    is_negative = P("eq.u64", P("and.u64", P("shr.u64", WIDE, 63), 1), 1)
    by_wide = P("select", is_negative, P("neg", P("abs", size)), P("abs", size))
    return P("either", P("copysign", X, size), P("or.u32", P("and.u32", X, SIGN), size), by_wide)


def _exp_factors(sign: int) -> tuple[Pattern, Pattern]:
    """With `SIGN`, for the negation of `X`, which a compiler has folded into the constants."""
    shifted = P(
        "fma@rm", P("saturate", P("fma", X, 0x3BBB989D ^ sign, HALF)), 0x437C0000, 0x4B400001
    )
    whole = P("either", P("neg", _minus(shifted, 0x4B40007F)), P("sub", 0x4B40007F, shifted))
    fraction = P("fma", X, 0x32A57060 ^ sign, P("fma", X, LOG2E ^ sign, whole))
    return P("ex2", fraction), P("shl.u32", shifted, 23)


def _tanh() -> Pattern:
    size = P("abs", X)
    large = P("fma", P("rcp", P("add", P("ex2", P("mul", size, 0x4038AA3B)), ONE)), 0xC0000000, ONE)
    small = P("fma", _horner(SQUARE, 0x3C80F082, 0xBD563CAE, 0x3E085941, 0xBEAAA9ED, 0), X, X)
    saturated = _with_sign(P("select", P("le", 0x41102CB4, size), ONE, large))
    return P("select", P("le", 0x3F19999A, size), saturated, small)


def _hyperbolic(sign: int) -> Pattern:
    """`cosh` of the size of `X`, or with `SIGN`, its `sinh`."""
    size = P("abs", X)
    whole = P("round@rz", P("mul", size, LOG2E))
    whole = P(
        "select", P("lt", 0x42FC0000, P("abs", whole)), P("copysign", whole, 0x42FC0000), whole
    )
    rest = P("fma", whole, 0x3102E308, P("fma", whole, LN2 ^ SIGN, size))
    scale = P("shl.u32", P("add", whole, 0x4B40007D), 23)
    quarter = P("mul", P("ex2", P("mul", rest, LOG2E)), scale)
    return P("fma", 0x40000000, quarter, P("div", 0x3E000000 ^ sign, quarter))


def _sinh() -> Pattern:
    series = _horner(SQUARE, *_bits("363D0ADA 394FFF49 3C08889A 3E2AAAAB"))
    small = P("fma", P("mul", SQUARE, series), X, X)
    return P("select", P("le", ONE, P("abs", X)), _with_sign(_hyperbolic(SIGN)), small)


def _erf(large: list[int]) -> Pattern:
    """Toolkits differ in the coefficients for large arguments."""
    size = P("abs", X)
    is_large = P("le", 0x3F8060FE, size)
    small = 0x38B1E96A, 0xBA574D20, 0x3BAAD5EA, 0xBCDC1BE7, 0x3DE718AF, 0xBEC093AC, 0x3E0375D3
    variable = P("select", is_large, size, SQUARE)
    factor = P("select", is_large, P("neg", P("either", size, variable)), X)
    series = P(
        "fma",
        _horner(variable, *(P("select", is_large, *pair) for pair in zip(large, small))),
        factor,
        factor,
    )
    return P("select", is_large, _with_sign(P("sub", ONE, P("ex2", series))), series)


def _reduced(scale: int, offset: int, lowest: int) -> tuple[Pattern, Pattern, Pattern]:
    """`X` made normal, its significand from `lowest` up, and its exponent.

    A scale of 0 is for a build that flushes subnormal numbers, and so leaves `X` as it is.
    """
    is_tiny = P("lt", X, 0x00800000)
    normal = P("select", is_tiny, P("mul", X, scale), X) if scale else X
    shift = P("select", is_tiny, offset, 0) if scale else 0
    bits = P("and.u32", _less_bits(normal, lowest), 0xFF800000)
    return (
        normal,
        P("sub.u32", normal, bits),
        P("fma", P("convert.s32", bits), 0x34000000, shift),
    )


def _guarded(normal: Pattern, usual: Pattern, sign: int = 0) -> Pattern:
    """What the logarithms do with zero, negative and infinite arguments."""
    finite = _if_bits_below(normal, INFINITY, usual, P("fma", normal, INFINITY, INFINITY))
    # A compiler folds the caller's negation into the last choice.
    return P(
        "select", P("eq", normal, 0), INFINITY ^ SIGN ^ sign, P("neg", finite) if sign else finite
    )


def _if_bits_below(
    bits: Pattern, limit: int, yes: Pattern, no: Pattern, type: str = "u32"
) -> Pattern:
    return P(
        "either",
        P("select", P(f"lt.{type}", bits, limit), yes, no),
        P("select", P(f"lt.{type}", limit - 1, bits), no, yes),
        P("select", P(f"le.{type}", limit, bits), no, yes),
    )


def _log(sign: int) -> Pattern:
    normal, significand, exponent = _reduced(0x4B000000, 0xC1B80000, 0x3F2AAAAB)
    small = _minus(significand, ONE)
    series = _horner(
        small,
        *_bits("BE055027 3E1039F6 BDF8CDCC 3E0F2955 BE2AD8B9 3E4CED0B BE7FFF22 3EAAAA78 BF000000"),
    )
    return _guarded(
        normal, P("fma", exponent, LN2, P("fma", P("mul", small, series), small, small)), sign
    )


def _log2(sign: int) -> Pattern:
    normal, significand, exponent = _reduced(0x4B000000, 0xC1B80000, 0x3F3504F3)
    small = _minus(significand, ONE)
    series = _horner(
        small,
        *_bits(
            "3DC6B27F BE2C7F30 3E2FCF2A BE374E43 3E520BF4 "
            "BE763C8B 3E93BF99 BEB8AA49 3EF6384A BF38AA3B"
        ),
    )
    fraction = P("fma", small, LOG2E, P("mul", small, P("mul", small, series)))
    return _guarded(normal, P("add", exponent, fraction), sign)


def _log1p() -> Pattern:
    bits = P("and.u32", _less_bits(P("add@rz", X, ONE), 0x3F400000), 0xFF800000)
    small = P(
        "add",
        P("fma", 0x3E800000, P("sub.u32", 0x40800000, bits), ONE ^ SIGN),
        P("sub.u32", X, bits),
    )
    series = _horner(
        small,
        *_bits("BD39BF78 3DD80012 BE0778E0 3E146475 BE2A68DD 3E4CAF9E BE800042 3EAAAAE6 BF000000"),
    )
    exponent = P("mul", P("convert.s32", bits), 0x34000000)
    usual = P("fma", exponent, LN2, P("fma", P("mul", small, series), small, small))
    negative = _if_bits_below(X, 0xBF800001, usual, P("fma", X, INFINITY, INFINITY), "s32")
    return _if_bits_below(X, INFINITY, usual, P("select", P("eq", X, 0), SIGN, negative))


def _expm1() -> Pattern:
    whole = P("select", P("lt", P("abs", X), 0x3ED1EB85), 0, P("round", P("mul", X, LOG2E)))
    small = P("fma", P("neg", whole), 0x35BFBE8E, P("fma", P("neg", whole), 0x3F317200, X))
    is_top = P("eq", whole, 0x43000000)
    exponent = P("select", is_top, P("either", _minus(whole, ONE), 0x42FE0000), whole)
    series = _horner(small, *_bits("3AB5EBE6 3C095663 3D2AABE3 3E2AA9F6 3EFFFFFE"))
    power = P("ex2", exponent)
    usual = P("fma", P("fma", P("mul", small, series), small, small), power, _minus(power, ONE))
    result = P(
        "select",
        P("lt", 0x43000000, exponent),
        INFINITY,
        P("select", is_top, P("add", usual, usual), usual),
    )
    result = P("select", P("lt", exponent, 0xC1C80000), ONE ^ SIGN, result)
    return P("select", P("eq", X, 0), P("add", X, X), result)


def _power(scale: int) -> Pattern:
    """The core of `powf`, for a positive base. The special cases around it are plain branches."""
    _, significand, exponent = _reduced(scale, 0xC1C00000, 0x3F3504F3)
    less, inverse = _minus(significand, ONE), P("rcp", P("add", significand, ONE))
    ratio = P("mul", _twice(less), inverse)
    square, gap = (
        P("mul", ratio, ratio),
        P("either", P("sub", less, ratio), P("fma", P("neg", inverse), _twice(less), less)),
    )
    ratio_error = P("mul", inverse, P("fma", P("neg", ratio), less, _twice(gap)))
    series = P("mul", _horner(square, 0x3A2C32E4, 0x3B52E7DB, 0x3C93BB73, 0x3DF6384F), square)
    head = P("fma", ratio, LOG2E, exponent)
    tail = P("fma", ratio_error, LOG2E, P("fma", ratio, LOG2E, P("sub", exponent, head)))
    tail = P("fma", P("mul", series, 0x40400000), ratio_error, P("fma", ratio, 0x32A55E34, tail))
    tail = P("fma", series, ratio, tail)
    high = P("add", head, tail)
    product = P("mul", high, Y)
    error = P("fma", _minus(tail, _minus(high, head)), Y, P("fma", high, Y, P("neg", product)))
    whole = P("round", product)
    fraction = _horner(
        P("add", error, P("sub", product, whole)),
        0x391FCB8E,
        0x3AAF85ED,
        0x3C1D9856,
        0x3D6357BB,
        0x3E75FDEC,
        LN2,
        ONE,
    )
    bias = P("select", P("lt", 0, whole), 0, 0x83000000)
    integer = P("either", P("convert@rz", whole), P("convert", product))
    scaled = P(
        "mul",
        P("mul", fraction, P("add.u32", bias, 0x7F000000)),
        P("sub.u32", P("shl.u32", integer, 23), bias),
    )
    return P(
        "select",
        P("lt", 0x43180000, P("abs", product)),
        P("select", P("lt", product, 0), 0, INFINITY),
        scaled,
    )


def _if_bit(number: Pattern, bit: int, yes: Pattern | int, no: Pattern | int) -> Pattern:
    masked = P("and.u32", number, bit)
    return P(
        "either",
        P("select", P("eq.u32", masked, 0), no, yes),
        P("select", P("eq.u32", masked, bit), yes, no),
    )


def _wave(is_cosine: bool) -> Pattern:
    """`sinf` or `cosf`, alone or as half of `sincosf`."""
    turns = P("convert", P("mul", X, 0x3F22F983))
    rest = X
    for part in _bits("BFC90FDA B3A22168 A7C234C5"):  # of -pi/2
        rest = P("fma", P("convert.s32", turns), part, rest)
    rest, turns = (P("select", IS_HUGE, ANYTHING, usual) for usual in (rest, turns))
    quadrant, square = P("add.u32", turns, 1) if is_cosine else turns, P("mul", rest, rest)

    def by_parity(of_cosine: Pattern | int, of_sine: Pattern | int) -> Pattern:
        arms = (of_sine, of_cosine) if is_cosine else (of_cosine, of_sine)
        return P("either", _if_bit(quadrant, 1, of_cosine, of_sine), _if_bit(turns, 1, *arms))

    def series(first: Pattern | int, base: Pattern | int, *others: Pattern | int) -> Pattern:
        return P("fma", _horner(square, first, *others), P("fma", square, base, 0), base)

    sine: tuple[Pattern | int, ...] = 0xB94D4153, rest, 0x3C0885E4, 0xBE2AAAA8
    first = P("fma", 0x37CBAC00, square, 0xBAB607ED)
    cosine: tuple[Pattern | int, ...] = first, ONE, 0x3D2AAABB, 0xBEFFFFFF
    size = P(
        "either",
        series(*map(by_parity, cosine, sine)),
        by_parity(_horner(square, first, *cosine[2:], ONE), series(*sine)),
    )
    negated = P("either", P("fma", size, ONE ^ SIGN, 0), P("sub", 0, size), P("neg", size))
    return _if_bit(quadrant, 2, negated, size)


def _exp(sign: int) -> Pattern:
    factors = _exp_factors(sign)
    return P("either", P("mul", *factors), P("fma", *factors, ADDEND))


def routines() -> list[tuple[int, str, Pattern]]:
    """Each with a constant that gives it away."""
    return [
        (0x3BBB989D, "exp", _exp(0)),
        (0x3BBB989D ^ SIGN, "-exp", _exp(SIGN)),
        (0x4038AA3B, "tanh", _tanh()),
        (
            0x38EB4C3A,
            "erf",
            _erf(_bits("38EB4C3A BAAE005B 3C09919F BD24D99A 3E235519 3F69B4F9 3F210A14")),
        ),
        (
            0x3789CA3C,
            "erf",
            _erf(_bits("3789CA3C B9F560B9 3BAC840B BD0C8162 3E1CF906 3F6A937E 3F20D842")),
        ),
        (0xBE055027, "log", _log(0)),
        (0xBE055027, "-log", _log(SIGN)),
        (0x3DC6B27F, "log2", _log2(0)),
        (0x3DC6B27F, "-log2", _log2(SIGN)),
        (0x4B40007D, "cosh", _hyperbolic(0)),
        (0x363D0ADA, "sinh", _sinh()),
        (0xBD39BF78, "log1p", _log1p()),
        (0x3AB5EBE6, "expm1", _expm1()),
        (0x3A2C32E4, "pow", _power(0x4B800000)),
        (0x3A2C32E4, "pow", _power(0)),
        (0xA7C234C5, "sin", _wave(is_cosine=False)),
        (0xA7C234C5, "cos", _wave(is_cosine=True)),
    ]
