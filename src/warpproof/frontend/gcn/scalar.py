"""Lowers the scalar unit's instructions."""

from warpproof.frontend.gcn import bitwise
from warpproof.frontend.gcn.bitwise import LOGIC, RELATIONS
from warpproof.frontend.gcn.statement import Statement, integer, lowers
from warpproof.ir.builder import Word, joined
from warpproof.ir.types import PRED, S16, S32, TYPES, U16, U32, U64


def _take(it: Statement, *types: str) -> list[Word]:
    return [it.value(it.next(), TYPES[type]) for type in types]


def _write(it: Statement, target: str, value: Word, condition: Word | None = None) -> None:
    it.write(target, value)
    if condition is not None:
        it.wave.set("scc", condition)


def _write_tested(it: Statement, target: str, value: Word) -> None:
    _write(it, target, value, ~value.equals(0))


def _both_views(it: Statement, operand: str) -> list[Word]:
    """A 64-bit operand as this lane's bit, its low half and its high half."""
    return [it.mask(operand), *it.value(operand, U64).fields(U32)]


def _write_views(it: Statement, target: str, views: list[Word], tests: bool = False) -> None:
    it.wave.write_mask(it.pair(target), views[0], views[1:])
    if tests:
        it.wave.set("scc", it.wave.exchange("any", PRED, views[0]))


@lowers(r"s_(mov|cmov|cselect)_b(32|64)")
def _move(it: Statement, name: str, bits: str) -> None:
    """Moves and selections."""
    target, condition = it.next(), it.wave.get("scc", PRED)
    sources = [it.next(), it.next() if name == "cselect" else target][: 1 + (name != "mov")]
    views = [_both_views(it, one) if bits == "64" else [it.value(one, U32)] for one in sources]
    result = views[0] if name == "mov" else [condition.choose(*pair) for pair in zip(*views)]
    if bits == "64":
        _write_views(it, target, result)
    else:
        it.write(target, result[0])


@lowers(r"s_(and|or|xor|andn2|orn2|nand|nor|xnor|not)_b(32|64)")
def _logic(it: Statement, name: str, bits: str) -> None:
    """Logic, on words and on masks."""
    target, a = it.next(), it.next()
    b, function = ("-1", LOGIC["xor"]) if name == "not" else (it.next(), LOGIC[name])
    if bits == "32":
        _write_tested(it, target, function(it.value(a, U32), it.value(b, U32)))
    else:
        _write_views(it, target, list(map(function, _both_views(it, a), _both_views(it, b))), True)


@lowers(r"s_(and|or|xor|andn1|andn2|orn1|orn2|nand|nor|xnor)_(save|wr)exec_b64")
def _change_exec(it: Statement, name: str, kept: str) -> None:
    """Logic on EXEC."""
    target, old = it.next(), _both_views(it, "exec")
    new = list(map(LOGIC[name], _both_views(it, it.next()), old))
    _write_views(it, "exec", new)
    it.wave.set("scc", it.wave.exchange("any", PRED, it.wave.exec))
    _write_views(it, target, old if kept == "save" else new)


@lowers(r"s_(add|sub)(c|b)?_u32")
def _add_unsigned(it: Statement, name: str, carries: str) -> None:
    """With carries."""
    target, (a, b) = it.next(), _take(it, "u32", "u32")
    carry = it.wave.get("scc", PRED) if carries else None
    _write(it, target, *bitwise.with_carry(a, b, carry, name == "sub"))


def _constant(it: Statement, is_signed: bool = True) -> Word:
    bits = integer(it.next()) & U16.mask
    return it.wave.constant(S16.signed_value(bits), S32) if is_signed else it.wave.constant(bits)


@lowers(r"s_(add|sub)(k)?_i32")
def _add_signed(it: Statement, name: str, is_short: str) -> None:
    """With overflow."""
    target = it.next()
    a, b = (it.value(target, S32), _constant(it)) if is_short else _take(it, "i32", "i32")
    result = a.do(name, b)
    _write(it, target, result, (a ^ result) & (a ^ b if name == "sub" else ~(a ^ b)) < 0)


@lowers(r"s_(mov|cmov|mul)k_i32")
def _with_constant(it: Statement, name: str) -> None:
    """With a 16-bit constant."""
    target, value = it.next(), _constant(it)
    if name == "cmov":
        value = it.wave.get("scc", PRED).choose(value, it.value(target, S32))
    it.write(target, it.value(target, S32) * value if name == "mul" else value)


@lowers(r"s_(mul|mul_hi|min|max)_([iu]32)")
def _arithmetic(it: Statement, name: str, type: str) -> None:
    """Products and extremes."""
    target, (a, b) = it.next(), _take(it, type, type)
    picks_first = {"min": RELATIONS["lt"], "max": RELATIONS["ge"]}.get(name)
    _write(it, target, a.do(name.replace("_", ""), b), picks_first(a, b) if picks_first else None)


@lowers(r"s_abs(diff)?_i32")
def _absolute(it: Statement, subtracts: str) -> None:
    """Absolute values."""
    target, (value,) = it.next(), _take(it, "i32")
    value = value - _take(it, "i32")[0] if subtracts else value
    _write_tested(it, target, (value < 0).choose(value.like(0) - value, value))


@lowers(r"s_(lshl|lshr|ashr)_([bi](?:32|64))")
def _shift(it: Statement, name: str, type: str) -> None:
    """Shifts."""
    target = it.next()
    _write_tested(it, target, bitwise.shifted(name, *_take(it, type, "u32")))


@lowers(r"s_lshl([1-4])_add_u32")
def _shift_and_add(it: Statement, amount: str) -> None:
    """A shift and a sum."""
    target, (a, b) = it.next(), _take(it, "u32", "u32")
    wide = (a.view(U64) << int(amount)) + b.view(U64)
    _write(it, target, (a << int(amount)) + b, wide.like(U32.mask) < wide)


@lowers(r"s_(bfe|bfm|bitset0|bitset1|bitcmp0|bitcmp1)_([biu](?:32|64))")
def _fields(it: Statement, name: str, type: str) -> None:
    """Bit fields and single bits."""
    first, one = it.next(), it.wave.constant(1, TYPES[type])
    if name == "bfe":
        value, control = _take(it, type, "u32")
        _write_tested(it, first, bitwise.bit_field(value, control, control >> 16 & 127))
    elif name == "bfm":
        width, start = _take(it, "u32", "u32")
        it.write(first, bitwise.bit_mask(width, start, one))
    else:
        value, bit = it.value(first, one.type), bitwise.shifted("lshl", one, *_take(it, "u32"))
        if name.startswith("bitset"):
            it.write(first, value | bit if name == "bitset1" else value & ~bit)
        else:
            it.wave.set("scc", (value & bit).equals(bit if name == "bitcmp1" else 0))


@lowers(r"s_(brev|bcnt0_i32|bcnt1_i32|ff0_i32|ff1_i32|flbit_i32)(?:_([bi](?:32|64)))?")
def _count(it: Statement, name: str, type: str) -> None:
    """Reversing, counting and finding bits."""
    target, (value,) = it.next(), _take(it, type or "i32")
    value = ~value if "0" in name else value
    if name.startswith("bcnt"):
        _write_tested(it, target, bitwise.counted("popc", value))
    elif name == "brev":
        it.write(target, value.apply("brev"))
    else:
        it.write(target, bitwise.first_bit(value, name == "flbit_i32"))


@lowers(r"s_sext_i32_(i8|i16)")
def _extend(it: Statement, type: str) -> None:
    """Sign extension."""
    it.write(it.next(), _take(it, type)[0].resize(S32))


@lowers(r"s_pack_(ll|lh|hh)_b32_b16")
def _pack(it: Statement, halves: str) -> None:
    """Packing halves."""
    target, words = it.next(), _take(it, "u32", "u32")
    it.write(target, joined([w.field(16 * (half == "h"), U16) for w, half in zip(words, halves)]))


@lowers(r"s_cmp(k)?_(eq|lg|gt|ge|lt|le)_(i32|u32|u64)")
def _compare(it: Statement, is_short: str, relation: str, type: str) -> None:
    """Comparisons."""
    if type == "u64" and relation in ("eq", "lg"):  # of masks, as a rule
        differs = it.wave.exchange("any", PRED, it.mask(it.next()) ^ it.mask(it.next()))
        it.wave.set("scc", differs if relation == "lg" else ~differs)
        return
    (a,) = _take(it, type)
    b = _constant(it, type == "i32") if is_short else _take(it, type)[0]
    it.wave.set("scc", RELATIONS[relation](a, b))
