"""Lowers floating-point arithmetic, conversions and packed operations."""

from collections.abc import Callable
from functools import partial, reduce

from warpproof.frontend.gcn import integers
from warpproof.frontend.gcn.registers import Wave
from warpproof.frontend.gcn.statement import Statement, lowers
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir import floats
from warpproof.ir.builder import Word, joined
from warpproof.ir.instructions import Requirement
from warpproof.ir.operations import operation
from warpproof.ir.types import (
    E4M3_FNUZ,
    E5M2_FNUZ,
    F16,
    F32,
    F64,
    PRED,
    S32,
    TYPES,
    U8,
    U16,
    U32,
    Type,
)

BYTE_FLOATS = {"fp8": E4M3_FNUZ, "bf8": E5M2_FNUZ}
_FUNCTIONS = {
    "rcp": "rcp",
    "rcp_iflag": "rcp",
    "sqrt": "sqrt",
    "rsq": "rsqrt",
    "exp": "ex2",
    "log": "lg2",
}
_TO_INTEGRAL = {"trunc": "rz", "ceil": "rp", "floor": "rm", "rndne": "rn"}
_OPPOSITES = {
    "nge": "ge",
    "nlg": "lg",
    "ngt": "gt",
    "nle": "le",
    "neq": "eq",
    "nlt": "lt",
    "o": "u",
}


def _flags(wave: Wave, type: Type, *others: str) -> frozenset[str]:
    return frozenset([*others, *["ftz"] * (wave.flushes and type is F32)])


def _number(like: Word, value: float) -> Word:
    return like.like(floats.encode_one(value, like.type))


def _do(wave: Wave, name: str, a: Word, *others: Word) -> Word:
    if name in ("min", "max"):
        wave.assumptions.add("no NaN is a signalling one")
        return a.apply(name, *others, flags=_flags(wave, a.type))
    if a.type is F16 and wave.may_clamp:
        problem = "arithmetic on f16 under `FP16_OVFL` is not modelled"
        wave.require(~wave.get("clamps", PRED), Requirement("unsupported", problem))
    return a.apply(name, *others, flags=_flags(wave, a.type, "rn"))


@lowers(r"v_(add|sub|subrev|mul|min|max)_(f16|f32|f64)")
def _binary(stmt: Statement, name: str, type: str) -> None:
    """With `-`, `| |` and `clamp`, as for all floats. Not the output multipliers."""
    target, (a, b) = stmt.next(), stmt.sources(TYPES[type], 2)
    a, b = (b, a) if name == "subrev" else (a, b)
    stmt.write(target, _do(stmt.wave, name.removesuffix("rev"), a, b))


@lowers(r"v_fma(c|ak|mk|_legacy)?_(f16|f32|f64)")
def _fused(stmt: Statement, form: str, type: str) -> None:
    """Fused multiply-adds."""
    target, own = stmt.next(), TYPES[type]
    operands = (
        [*stmt.sources(own, 2), stmt.value(target, own)] if form == "c" else stmt.sources(own, 3)
    )
    if form == "_legacy" and own is not F16:
        raise Unsupported(f"`{stmt.opcode}`")
    stmt.write(target, _do(stmt.wave, "fma", *operands), own is F16 and form != "_legacy")


@lowers(r"v_(min|max|med)3_(f16|f32)")
def _of_three(stmt: Statement, name: str, type: str) -> None:
    """Extremes and medians."""
    target, (a, b, c), do = stmt.next(), stmt.sources(TYPES[type], 3), partial(_do, stmt.wave)
    if name == "med":
        middle = do("max", do("min", a, b), do("min", do("max", a, b), c))
        has_nan = a.apply("unordered", b) | c.apply("unordered", c)
        result = has_nan.choose(do("min", do("min", a, b), c), middle)
    else:
        result = do(name, do(name, a, b), c)
    stmt.write(target, result, type == "f16")


def _approximate(name: str, value: Word) -> Word:
    return value.apply(name, flags=frozenset(["approx", *["ftz"] * (value.type is F32)]))


@lowers(rf"v_({'|'.join(_FUNCTIONS)})_(f16|f32|f64)")
def _function(stmt: Statement, name: str, type: str) -> None:
    """Approximate. Over the reals, each is its function."""
    stmt.write(stmt.next(), _approximate(_FUNCTIONS[name], stmt.source(TYPES[type])))


@lowers(rf"v_({'|'.join(_TO_INTEGRAL)})_(f16|f32|f64)")
def _round(stmt: Statement, name: str, type: str) -> None:
    """Rounding to whole numbers."""
    target, value = stmt.next(), stmt.source(TYPES[type])
    stmt.write(
        target, value.apply("round", flags=_flags(stmt.wave, value.type, _TO_INTEGRAL[name]))
    )


@lowers("v_ldexp_f32")
def _scale(stmt: Statement) -> None:
    """Scaling by a power of two."""
    target, multiply = (
        stmt.next(),
        operation("mul", F32, F32, F32, flags=_flags(stmt.wave, F32, "rn")),
    )
    stmt.write(
        target, stmt.wave.exchange("scale", F32, stmt.source(F32), stmt.source(S32), mode=multiply)
    )


@lowers(r"v_div_(scale|fmas|fixup)_(f32|f64)")
def _divide(stmt: Statement, step: str, type: str) -> None:
    """Only as the whole sequence that LLVM emits, which is a correctly rounded division."""
    target, own, wave = stmt.next(), TYPES[type], stmt.wave
    if step == "scale":
        flag, operands = stmt.next(), stmt.sources(own, 3)
        stmt.write(target, wave.division_step("v_div_scale", own, *operands))
        stmt.write_mask(flag, wave.division_step("v_div_scale", PRED, *operands))
    elif step == "fmas":
        stmt.write(
            target, wave.division_step("v_div_fmas", own, *stmt.sources(own, 3), stmt.mask("vcc"))
        )
    else:
        quotient, below, above = stmt.sources(own, 3)
        if wave.flushes or quotient.register != _refined(wave, above, below).register:
            raise Unsupported("a division that is not LLVM's usual sequence")
        stmt.write(target, _do(wave, "div", above, below))


def _refined(wave: Wave, above: Word, below: Word) -> Word:
    """What `v_div_fixup` should be given. No temporary is made twice, so it is the same one."""
    type, fma, one = above.type, partial(_do, wave, "fma"), _number(above, 1)
    divisor, dividend = (
        wave.division_step("v_div_scale", type, it, below, above) for it in (below, above)
    )
    inverse, less = _approximate("rcp", divisor), divisor.apply("neg")
    for _ in range(1 + (type is F64)):
        inverse = fma(fma(less, inverse, one), inverse, inverse)
    quotient = _do(wave, "mul", dividend, inverse)
    if type is F32:
        quotient = fma(fma(less, quotient, dividend), inverse, quotient)
    flag = wave.exec.choose(wave.division_step("v_div_scale", PRED, above, below, above), 0)
    return wave.division_step(
        "v_div_fmas", type, fma(less, quotient, dividend), inverse, quotient, flag
    )


def _related(wave: Wave, relation: str, a: Word, b: Word) -> Word:
    if relation in _OPPOSITES:
        return ~_related(wave, _OPPOSITES[relation], a, b)
    if relation == "lg":
        return _related(wave, "lt", a, b) | _related(wave, "gt", a, b)
    if relation in ("gt", "ge"):
        relation, a, b = relation.replace("g", "l"), b, a
    return a.apply("unordered" if relation == "u" else relation, b, flags=_flags(wave, a.type))


@lowers(rf"v_cmp(x)?_(lt|eq|le|gt|lg|ge|u|{'|'.join(_OPPOSITES)})_(f16|f32|f64)")
def _compare(stmt: Statement, changes_exec: str, relation: str, type: str) -> None:
    """Comparisons."""
    target, operands = stmt.next(), stmt.sources(TYPES[type], 2)
    integers.write_comparison(stmt, target, _related(stmt.wave, relation, *operands), changes_exec)


@lowers(r"v_cmp(x)?_class_(f16|f32|f64)")
def _classify(stmt: Statement, changes_exec: str, type: str) -> None:
    """Every NaN counts as quiet."""
    stmt.wave.assumptions.add("no NaN is a signalling one")
    target, value, wanted = stmt.next(), stmt.source(TYPES[type]), stmt.source(U32)
    size, zero = value.apply("abs"), value.like(0)
    is_negative = value.apply("copysign", _number(value, 1)).apply("lt", zero)
    is_small = size.apply("lt", value.like(1 << value.type.precision - 1))
    infinity = _number(value, float("inf"))
    kinds = [
        size.apply("eq", zero),
        is_small & zero.apply("lt", size),
        ~is_small & size.apply("lt", infinity),
        size.apply("eq", infinity),
    ]

    def asks(bit: int) -> Word:
        return (wanted >> bit & 1).equals(1)

    tests = [is_negative.choose(asks(5 - n), asks(6 + n)) & kind for n, kind in enumerate(kinds)]
    truth = reduce(Word.__or__, tests, asks(1) & value.apply("unordered", value))
    integers.write_comparison(stmt, target, truth, changes_exec)


def _converted(wave: Wave, value: Word, type: Type, mode: str = "rn") -> Word:
    source = value.type
    if not type.is_float:  # NaN gives 0
        whole = wave.compute(operation("convert", type, source, flags=frozenset(["rz"])), value)
        return (
            value.apply("unordered", value).choose(whole.like(0), whole) if source is F64 else whole
        )
    if source is F32 and type.bits < 32 and wave.may_clamp:
        keeps_nan, largest = frozenset(["NaN"]), floats.largest(type)
        clamped = value.apply("min", _number(value, largest), flags=keeps_nan)
        clamped = clamped.apply("max", _number(value, -largest), flags=keeps_nan)
        is_infinite = value.apply("abs").apply("eq", _number(value, float("inf")))
        value = wave.get("clamps", PRED).choose(is_infinite.choose(value, clamped), value)
    rounds = not source.is_float or source.precision > type.precision
    flags = _flags(wave, F32 if F32 in (source, type) else type, *[mode] * rounds)
    return wave.compute(operation("convert", type, source, flags=flags), value)


@lowers(
    r"v_cvt_(f32|f64)_([iu]32)",
    r"v_cvt_([iu]32)_(f32|f64)",
    r"v_cvt_(f16|f64|[iu]16)_(f32|f16)",
    r"v_cvt_(f32|f16)_(f16|f64|[iu]16)",
)
def _convert(stmt: Statement, type: str, source: str) -> None:
    """Conversions."""
    stmt.write(stmt.next(), _converted(stmt.wave, stmt.source(TYPES[source]), TYPES[type]))


@lowers(r"v_cvt_f32_ubyte([0-3])")
def _convert_byte(stmt: Statement, index: str) -> None:
    """From a byte."""
    stmt.write(stmt.next(), _converted(stmt.wave, stmt.source(U32).field(8 * int(index), U8), F32))


@lowers(r"v_cvt_(pk_)?f32_(fp8|bf8)")
def _widen(stmt: Statement, is_pair: str, source: str) -> None:
    """From e4m3fnuz and e5m2fnuz."""
    target, values = stmt.next(), stmt.source(U16 if is_pair else U8).fields(BYTE_FLOATS[source])
    for name, value in zip(stmt.names(target, len(values)), values):
        stmt.wave.write(name, _converted(stmt.wave, value, F32))


@lowers(r"v_cvt_pk_(fp8|bf8)_f32")
def _narrow(stmt: Statement, type: str) -> None:
    """To them. `FP16_OVFL` makes finite values saturate."""
    target, values = stmt.next(), stmt.sources(F32, 2)
    stmt.modifiers |= {"dst_half": "1"} if any(stmt.bits("op_sel")[2:]) else {}
    pair = joined([_converted(stmt.wave, value, BYTE_FLOATS[type]) for value in values])
    stmt.write(target, pair, keeps_other_half=True)


@lowers(r"v_(cvt_pkrtz_f16_f32|pack_b32_f16)")
def _pack(stmt: Statement, name: str) -> None:
    """Packing two halves."""
    target, values = stmt.next(), stmt.sources(TYPES[name[-3:]], 2)
    halves = [v if v.type is F16 else _converted(stmt.wave, v, F16, "rz") for v in values]
    stmt.write(target, joined(halves))


@lowers(r"v_fma_mix(lo|hi)?_f(?:32|16)")
def _mixed(stmt: Statement, half: str) -> None:
    """Fused in f32, on halves or floats."""
    target, halves, are_halves, wave = (
        stmt.next(),
        stmt.bits("op_sel"),
        stmt.bits("op_sel_hi"),
        stmt.wave,
    )
    operands = [
        _converted(wave, stmt.part(stmt.next(), F16, index), F32) if is_half else stmt.source(F32)
        for index, is_half in zip(halves[:3], are_halves)
    ]
    result = _do(wave, "fma", *operands)
    stmt.modifiers |= {"dst_half": "1"} if half == "hi" else {}
    # The manual rounds twice here. In case the hardware does not, this matches no other rounding.
    stmt.write(target, _converted(wave, result, F16, "mixed") if half else result, bool(half))


def _on_halves(stmt: Statement, type: Type, count: int, function: Callable[..., Word]) -> None:
    target, operands = stmt.next(), [stmt.next() for _ in range(count)]
    results, clamps = [], type.is_float and stmt.has("clamp")
    for picks, signs in (
        (stmt.bits("op_sel"), stmt.bits("neg_lo")),
        (stmt.bits("op_sel_hi", 1), stmt.bits("neg_hi")),
    ):
        if any(signs) and not type.is_float:
            raise Unsupported("negation of packed integers")
        values = [stmt.part(operand, type, pick) for operand, pick in zip(operands, picks)]
        result = function(*(v.apply("neg") if sign else v for v, sign in zip(values, signs)))
        results.append(result.apply("saturate") if clamps else result)
    words = [joined(results)] if type.bits == 16 else results
    for name, word in zip(stmt.names(target, len(words)), words):
        stmt.wave.write(name, word)


@lowers(r"v_pk_(add|mul|fma|min|max)_(f16|f32)")
def _packed(stmt: Statement, name: str, type: str) -> None:
    """Pairs of floats."""
    _on_halves(stmt, TYPES[type], 2 + (name == "fma"), partial(_do, stmt.wave, name))


@lowers(r"v_pk_(add|sub|mul_lo|min|max|lshlrev|lshrrev|ashrrev|mad)_([biu]16)")
def _packed_integers(stmt: Statement, name: str, type: str) -> None:
    """Pairs of integers."""
    if name == "mad":
        _on_halves(stmt, TYPES[type], 3, lambda a, b, c: a * b + c)
    else:
        _on_halves(
            stmt, TYPES[type], 2, partial(integers.arithmetic, name, clamps=stmt.has("clamp"))
        )


@lowers("v_pk_mov_b32")
def _move_pair(stmt: Statement) -> None:
    """Pairs of words."""
    names, picks = stmt.names(stmt.next(), 2), stmt.bits("op_sel")
    stmt.bits("op_sel_hi")  # it has no effect here
    for name, word in zip(names, [stmt.part(stmt.next(), U32, pick) for pick in picks[:2]]):
        stmt.wave.write(name, word)
