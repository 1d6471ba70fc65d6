"""Lowers the scalar unit's instructions."""

from warpproof.frontend.gcn import bitwise
from warpproof.frontend.gcn.bitwise import LOGIC, RELATIONS
from warpproof.frontend.gcn.statement import Statement, integer, lowers
from warpproof.ir.builder import Word, joined
from warpproof.ir.types import PRED, S16, S32, TYPES, U16, U32, U64


def _take(stmt: Statement, *types: str) -> list[Word]:
    return [stmt.value(stmt.next(), TYPES[type]) for type in types]


def _write(stmt: Statement, target: str, value: Word, condition: Word | None = None) -> None:
    stmt.write(target, value)
    if condition is not None:
        stmt.wave.set("scc", condition)


def _write_tested(stmt: Statement, target: str, value: Word) -> None:
    _write(stmt, target, value, ~value.equals(0))


def _both_views(stmt: Statement, operand: str) -> list[Word]:
    """A 64-bit operand as this lane's bit, its low half and its high half."""
    return [stmt.mask(operand), *stmt.value(operand, U64).fields(U32)]


def _write_views(stmt: Statement, target: str, views: list[Word], tests: bool = False) -> None:
    stmt.wave.write_mask(stmt.pair(target), views[0], views[1:])
    if tests:
        stmt.wave.set("scc", stmt.wave.exchange("any", PRED, views[0]))


@lowers(r"s_(mov|cmov|cselect)_b(32|64)")
def _move(stmt: Statement, name: str, bits: str) -> None:
    """Moves and selections."""
    target, condition = stmt.next(), stmt.wave.get("scc", PRED)
    sources = [stmt.next(), stmt.next() if name == "cselect" else target][: 1 + (name != "mov")]
    views = [_both_views(stmt, one) if bits == "64" else [stmt.value(one, U32)] for one in sources]
    result = views[0] if name == "mov" else [condition.choose(*pair) for pair in zip(*views)]
    if bits == "64":
        _write_views(stmt, target, result)
    else:
        stmt.write(target, result[0])


@lowers(r"s_(and|or|xor|andn2|orn2|nand|nor|xnor|not)_b(32|64)")
def _logic(stmt: Statement, name: str, bits: str) -> None:
    """Logic, on words and on masks."""
    target, a = stmt.next(), stmt.next()
    b, function = ("-1", LOGIC["xor"]) if name == "not" else (stmt.next(), LOGIC[name])
    if bits == "32":
        _write_tested(stmt, target, function(stmt.value(a, U32), stmt.value(b, U32)))
    else:
        _write_views(
            stmt, target, list(map(function, _both_views(stmt, a), _both_views(stmt, b))), True
        )


@lowers(r"s_(and|or|xor|andn1|andn2|orn1|orn2|nand|nor|xnor)_(save|wr)exec_b64")
def _change_exec(stmt: Statement, name: str, kept: str) -> None:
    """Logic on EXEC."""
    target, old = stmt.next(), _both_views(stmt, "exec")
    new = list(map(LOGIC[name], _both_views(stmt, stmt.next()), old))
    _write_views(stmt, "exec", new)
    stmt.wave.set("scc", stmt.wave.exchange("any", PRED, stmt.wave.exec))
    _write_views(stmt, target, old if kept == "save" else new)


@lowers(r"s_(add|sub)(c|b)?_u32")
def _add_unsigned(stmt: Statement, name: str, carries: str) -> None:
    """With carries."""
    target, (a, b) = stmt.next(), _take(stmt, "u32", "u32")
    carry = stmt.wave.get("scc", PRED) if carries else None
    _write(stmt, target, *bitwise.with_carry(a, b, carry, name == "sub"))


def _constant(stmt: Statement, is_signed: bool = True) -> Word:
    bits = integer(stmt.next()) & U16.mask
    return (
        stmt.wave.constant(S16.signed_value(bits), S32) if is_signed else stmt.wave.constant(bits)
    )


@lowers(r"s_(add|sub)(k)?_i32")
def _add_signed(stmt: Statement, name: str, is_short: str) -> None:
    """With overflow."""
    target = stmt.next()
    a, b = (stmt.value(target, S32), _constant(stmt)) if is_short else _take(stmt, "i32", "i32")
    result = a.do(name, b)
    _write(stmt, target, result, (a ^ result) & (a ^ b if name == "sub" else ~(a ^ b)) < 0)


@lowers(r"s_(mov|cmov|mul)k_i32")
def _with_constant(stmt: Statement, name: str) -> None:
    """With a 16-bit constant."""
    target, value = stmt.next(), _constant(stmt)
    if name == "cmov":
        value = stmt.wave.get("scc", PRED).choose(value, stmt.value(target, S32))
    stmt.write(target, stmt.value(target, S32) * value if name == "mul" else value)


@lowers(r"s_(mul|mul_hi|min|max)_([iu]32)")
def _arithmetic(stmt: Statement, name: str, type: str) -> None:
    """Products and extremes."""
    target, (a, b) = stmt.next(), _take(stmt, type, type)
    picks_first = {"min": RELATIONS["lt"], "max": RELATIONS["ge"]}.get(name)
    _write(stmt, target, a.do(name.replace("_", ""), b), picks_first(a, b) if picks_first else None)


@lowers(r"s_abs(diff)?_i32")
def _absolute(stmt: Statement, subtracts: str) -> None:
    """Absolute values."""
    target, (value,) = stmt.next(), _take(stmt, "i32")
    value = value - _take(stmt, "i32")[0] if subtracts else value
    _write_tested(stmt, target, (value < 0).choose(value.like(0) - value, value))


@lowers(r"s_(lshl|lshr|ashr)_([bi](?:32|64))")
def _shift(stmt: Statement, name: str, type: str) -> None:
    """Shifts."""
    target = stmt.next()
    _write_tested(stmt, target, bitwise.shifted(name, *_take(stmt, type, "u32")))


@lowers(r"s_lshl([1-4])_add_u32")
def _shift_and_add(stmt: Statement, amount: str) -> None:
    """A shift and a sum."""
    target, (a, b) = stmt.next(), _take(stmt, "u32", "u32")
    wide = (a.view(U64) << int(amount)) + b.view(U64)
    _write(stmt, target, (a << int(amount)) + b, wide.like(U32.mask) < wide)


@lowers(r"s_(bfe|bfm|bitset0|bitset1|bitcmp0|bitcmp1)_([biu](?:32|64))")
def _fields(stmt: Statement, name: str, type: str) -> None:
    """Bit fields and single bits."""
    first, one = stmt.next(), stmt.wave.constant(1, TYPES[type])
    if name == "bfe":
        value, control = _take(stmt, type, "u32")
        _write_tested(stmt, first, bitwise.bit_field(value, control, control >> 16 & 127))
    elif name == "bfm":
        width, start = _take(stmt, "u32", "u32")
        stmt.write(first, bitwise.bit_mask(width, start, one))
    else:
        value, bit = stmt.value(first, one.type), bitwise.shifted("lshl", one, *_take(stmt, "u32"))
        if name.startswith("bitset"):
            stmt.write(first, value | bit if name == "bitset1" else value & ~bit)
        else:
            stmt.wave.set("scc", (value & bit).equals(bit if name == "bitcmp1" else 0))


@lowers(r"s_(brev|bcnt0_i32|bcnt1_i32|ff0_i32|ff1_i32|flbit_i32)(?:_([bi](?:32|64)))?")
def _count(stmt: Statement, name: str, type: str) -> None:
    """Reversing, counting and finding bits."""
    target, (value,) = stmt.next(), _take(stmt, type or "i32")
    value = ~value if "0" in name else value
    if name.startswith("bcnt"):
        _write_tested(stmt, target, bitwise.counted("popc", value))
    elif name == "brev":
        stmt.write(target, value.apply("brev"))
    else:
        stmt.write(target, bitwise.first_bit(value, name == "flbit_i32"))


@lowers(r"s_sext_i32_(i8|i16)")
def _extend(stmt: Statement, type: str) -> None:
    """Sign extension."""
    stmt.write(stmt.next(), _take(stmt, type)[0].resize(S32))


@lowers(r"s_pack_(ll|lh|hh)_b32_b16")
def _pack(stmt: Statement, halves: str) -> None:
    """Packing halves."""
    target, words = stmt.next(), _take(stmt, "u32", "u32")
    stmt.write(target, joined([w.field(16 * (half == "h"), U16) for w, half in zip(words, halves)]))


@lowers(r"s_cmp(k)?_(eq|lg|gt|ge|lt|le)_(i32|u32|u64)")
def _compare(stmt: Statement, is_short: str, relation: str, type: str) -> None:
    """Comparisons."""
    if type == "u64" and relation in ("eq", "lg"):  # of masks, as a rule
        differs = stmt.wave.exchange("any", PRED, stmt.mask(stmt.next()) ^ stmt.mask(stmt.next()))
        stmt.wave.set("scc", differs if relation == "lg" else ~differs)
        return
    (a,) = _take(stmt, type)
    b = _constant(stmt, type == "i32") if is_short else _take(stmt, type)[0]
    stmt.wave.set("scc", RELATIONS[relation](a, b))
