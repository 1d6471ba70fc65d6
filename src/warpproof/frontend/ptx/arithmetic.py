"""Lowers arithmetic, comparisons, selections, conversions and moves."""

from functools import reduce

from warpproof.frontend.ptx import integers
from warpproof.frontend.ptx.statement import Statement, Unsupported, lowers
from warpproof.frontend.ptx.syntax import Name
from warpproof.ir import floats
from warpproof.ir.builder import Word, joined
from warpproof.ir.operations import operation
from warpproof.ir.types import PRED, TYPES, U32, UNSIGNED, Type

_ROUNDINGS = ("rn", "rz", "rm", "rp")
_FLOAT_OPERANDS = {
    **dict.fromkeys(["neg", "abs", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh"], 1),
    **dict.fromkeys(["add", "sub", "mul", "div", "copysign"], 2),
    "fma": 3,
}
_NEEDS_A_MANNER = _FLOAT_OPERANDS.keys() - {"neg", "abs", "add", "sub", "mul", "copysign"}


def _take_each(it: Statement, type: Type, count: int) -> list[Word]:
    """The halves of a packed operand, or the operand itself."""
    return [it.take(type)] if count == 1 else it.take(UNSIGNED[2 * type.bits]).fields(type)


def _number(like: Word, value: float) -> Word:
    return like.like(floats.encode_one(value, like.type))


def _finished(it: Statement, value: Word, flags: frozenset[str] = frozenset()) -> Word:
    if it.has("sat"):
        return value.apply("saturate", flags=flags)
    return value.apply("max", value.like(0), flags=frozenset(["NaN"])) if it.has("relu") else value


def extreme(name: str, operands: list[Word], flags: frozenset[str]) -> Word:
    values = [word.apply("abs") for word in operands] if "abs" in flags else operands
    result = reduce(lambda a, b: a.apply(name, b, flags=flags & {"ftz", "NaN"}), values)
    if "xorsign" in flags:
        bits = UNSIGNED[result.type.bits]
        sign = (operands[0].view(bits) ^ operands[1].view(bits)).view(result.type)
        return result.apply("unordered", result).choose(result, sign.apply("copysign", result))
    return result


def _float_arithmetic(it: Statement, a: Word, others: list[Word]) -> Word:
    name = "fma" if it.opcode == "mad" else it.opcode
    if name in ("min", "max") and len(others) in (1, 2):
        return extreme(name, [a, *others], it.flags("ftz", "NaN", "abs", "xorsign"))
    if _FLOAT_OPERANDS.get(name) != 1 + len(others):
        raise Unsupported(f"this form of `{it.opcode}`")
    flags = it.flags(*_ROUNDINGS, "ftz", "approx", "full")
    if name in _NEEDS_A_MANNER and a.type.bits >= 32 and not flags - {"ftz"}:
        it.malformed(f"`{it.opcode}` needs a rounding or `.approx`")
    return _finished(it, a.apply(name, *others, flags=flags))


@lowers("add", "sub", "mul", "mad", "fma", "div", "rem", "abs", "neg", "min", "max", "copysign")
def _arithmetic(it: Statement) -> None:
    """Integers, floats and packed pairs, with roundings, `.ftz`, `.sat`, `.relu` and `.cc`."""
    (type, count), result = it.packed_type(), it.next()
    operands: list[list[Word]] = []
    while it.operands:
        is_wide = "wide" in it.modifiers and len(operands) == 2
        operands.append(
            _take_each(it, UNSIGNED.get(2 * type.bits, type) if is_wide else type, count)
        )
    if not operands:
        it.malformed("an operand is missing")
    lower, modifiers = _float_arithmetic if type.is_float else integers.arithmetic, it.modifiers
    parts = []
    for first, *others in zip(*operands):
        it.modifiers = list(modifiers)
        parts.append(lower(it, first, others))
    it.write(result, parts[0] if count == 1 else joined(parts))


@lowers("addc", "subc", "madc", "mul24", "mad24")
def _extended_arithmetic(it: Statement) -> None:
    """All forms."""
    _arithmetic(it)


@lowers("rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh")
def _function(it: Statement) -> None:
    """All forms. Over the reals, `.approx` is the function itself."""
    _arithmetic(it)


_UNSIGNED_RELATIONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_OPPOSITES = {"ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "neu": "eq", "num": "nan"}
_RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge", "equ", "nan", *_OPPOSITES, *_UNSIGNED_RELATIONS)


def _compare(relation: str, a: Word, b: Word, flags: frozenset[str]) -> Word:
    relation = _UNSIGNED_RELATIONS.get(relation, relation)
    if relation in _OPPOSITES:
        return ~_compare(_OPPOSITES[relation], a, b, flags)
    if relation in ("gt", "ge"):
        return _compare("l" + relation[1], b, a, flags)
    if relation in ("nan", "equ") and not a.type.is_float:
        raise Unsupported(f"`.{relation}` on integers")
    if relation == "ne":
        return ~_compare("equ" if a.type.is_float else "eq", a, b, flags)
    if relation == "equ":
        return _compare("eq", a, b, flags) | a.apply("unordered", b)
    if not a.type.is_float:
        return a.do(relation, b)
    return a.apply("unordered" if relation == "nan" else relation, b, flags=flags)


@lowers("setp", "set")
def _set(it: Statement) -> None:
    """Every relation, on integers, floats and packed pairs."""
    relation, flags = it.require(*_RELATIONS), it.flags("ftz")
    result_type = it.packed_type()[0] if it.opcode == "set" else PRED
    (type, count), (result, second) = it.packed_type(), it.next_pair()
    pairs = zip(_take_each(it, type, count), _take_each(it, type, count))
    truths = [_compare(relation, a, b, flags) for a, b in pairs]
    if second is not None and count == 1:
        truths.append(~truths[0])
    if combine := it.choice("and", "or", "xor"):
        other = it.take(PRED)
        truths = [truth.do(combine, other) for truth in truths]
    if it.opcode == "set":
        true = it.constant(-1, UNSIGNED[result_type.bits // count])
        true = _number(true.view(result_type), 1) if result_type.is_float else true
        it.write(result, joined([truth.choose(true, 0) for truth in truths]))
        return
    for target, truth in zip((result, second), truths):
        it.write(target or Name("_"), truth)


@lowers("selp", "slct")
def _select(it: Statement) -> None:
    """All forms."""
    type, result = it.type(), it.next()
    a, b = it.take(type), it.take(type)
    c = it.take(PRED if it.opcode == "selp" else it.type())
    condition = c if it.opcode == "selp" else _compare("ge", c, c.like(0), it.flags("ftz"))
    it.write(result, condition.choose(a, b))


@lowers("testp")
def _test(it: Statement) -> None:
    """Every property."""
    test = it.require("finite", "infinite", "number", "notanumber", "normal", "subnormal")
    type, result = it.type(), it.next()
    if not type.is_float:
        raise Unsupported("`testp` on integers")
    size = it.take(type).apply("abs")
    if test in ("number", "notanumber"):
        truth = _compare("num" if test == "number" else "nan", size, size, frozenset())
    elif test in ("finite", "infinite"):
        truth = size.apply("lt" if test == "finite" else "eq", _number(size, float("inf")))
    else:
        least_normal = size.like(1 << (type.precision - 1))
        truth = size.like(0).apply("lt", size) & size.apply("lt", least_normal)
        truth = (
            truth if test == "subnormal" else ~truth & size.apply("lt", _number(size, float("inf")))
        )
    it.write(result, truth)


def _converted(it: Statement, value: Word, type: Type) -> Word:
    source = value.type
    if not source.is_float and not type.is_float:
        return integers.clamped(value, type) if it.has("sat") else value.resize(type)
    flags = it.flags(*_ROUNDINGS, "rna", "ftz")
    if source.is_float and type.is_float and it.has("satfinite"):
        for name, sign in (("min", 1), ("max", -1)):
            limit = _number(value, sign * floats.largest(type))
            value = value.apply(name, limit, flags=frozenset(["NaN"]))
    if integral := it.choice(*(mode + "i" for mode in _ROUNDINGS)):
        flags |= {integral[:2]}
    if not type.is_float:
        it.has("sat")  # it always saturates
    elif integral and source.is_float:
        value, flags = value.apply("round", flags=flags), frozenset()
    if value.type is type and flags == {"ftz"} and "sat" in it.modifiers:
        return _finished(it, value, flags)  # one operation, as the library's patterns expect
    if value.type is not type or flags:
        value = it.builder.compute(operation("convert", type, source, flags=flags), value)
    return _finished(it, value) if type.is_float else value


@lowers("cvt")
def _convert(it: Statement) -> None:
    """Between integers, f64, f32, tf32, f16, bf16, e4m3 and e5m2, packed too. Not `.rs`."""
    (type, count), (source, source_count), result = it.packed_type(), it.packed_type(), it.next()
    values = _take_each(it, source, source_count)
    if count > source_count:
        values.insert(0, it.take(source))
    parts, modifiers = [], it.modifiers
    for value in values:
        it.modifiers = list(modifiers)
        parts.append(_converted(it, value, type))
    it.write(result, parts[0] if count == 1 else joined(parts))


@lowers("mov")
def _move(it: Statement) -> None:
    """Registers, vectors, packing, addresses and special registers. Not `.b128`."""
    is_vector = it.choice("v2", "v4", "v8")
    type, count = it.packed_type()
    type = U32 if count > 1 else type
    if not is_vector and not any(it.components(operand) != [operand] for operand in it.operands):
        it.write(it.next(), it.take(type))
        return
    results, sources = it.next_vector(), it.next_vector()
    part = type if is_vector else TYPES.get(f"b{type.bits // max(len(results), len(sources), 1)}")
    if part is None or (
        len(results) != len(sources) if is_vector else 1 not in (len(results), len(sources))
    ):
        it.malformed("the operands do not fit together")
    if is_vector:
        values = [it.builder.variable(type) for _ in sources]  # the two may overlap
        for value, source in zip(values, sources):
            it.builder.assign(value, it.read(source, type))
    elif len(results) == 1:
        values = [joined([it.read(source, part) for source in sources])]
    else:
        values = it.read(sources[0], type).fields(part)
    for result, value in zip(results, values):
        it.write(result, value)
