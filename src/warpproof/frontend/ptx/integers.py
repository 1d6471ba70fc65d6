"""Lowers integer, logic and bit instructions."""

from functools import reduce

from warpproof.frontend.ptx.statement import Statement, Unsupported, lowers
from warpproof.ir.builder import Word, joined
from warpproof.ir.operations import operation
from warpproof.ir.types import PRED, S8, S32, S64, SIGNED, U8, U16, U32, U64, UNSIGNED, Type


def _type(stmt: Statement) -> Type:
    if (type := stmt.type()).is_float:
        raise Unsupported(f"`{stmt.opcode}` on floats")
    return type


def _like(type: Type, bits: int) -> Type:
    if bits > 64:
        raise Unsupported("a 128-bit result")
    return (SIGNED if type.is_signed else UNSIGNED)[bits]


def clamped(value: Word, type: Type) -> Word:
    """The nearest value that `type` has."""
    source = value.type
    if source.is_signed and (not type.is_signed or type.bits < source.bits):
        value = value.do("max", -type.sign if type.is_signed else 0)
    if type.bits - type.is_signed < source.bits - source.is_signed:
        value = value.do("min", type.mask >> type.is_signed)
    return value.resize(type)


def _sum(stmt: Statement, name: str, a: Word, b: Word) -> Word:
    """With `.sat`, and the carries of `.cc`, `addc`, `subc` and `madc`."""
    if a.type is S32 and stmt.has("sat"):
        return clamped(a.resize(S64).do(name, b.resize(S64)), S32)
    carry, takes_carry = stmt.context.carry, stmt.opcode in ("addc", "subc", "madc")
    partial = a.do(name, b)
    # The hardware's flag is the complement of a borrow, as a kernel sees if it mixes the two.
    total = (
        partial.do(name, (~carry if name == "sub" else carry).view(a.type))
        if takes_carry
        else partial
    )
    if stmt.has("cc"):
        first, second, third = (word.view(a.type.storage) for word in (a, partial, total))
        wrapped = (second < first) | (third < second) if name == "add" else (
            (first < second) | (second < third)
        )  # fmt: skip
        stmt.builder.assign(carry, ~wrapped if name == "sub" else wrapped)
    return total


def _product(stmt: Statement, a: Word, b: Word) -> Word:
    half = stmt.require("lo", "hi", "wide")
    if stmt.opcode.endswith("24"):
        a, b = ((word << 8 >> 8).resize(_like(a.type, 64)) for word in (a, b))
        return (a * b >> (16 if half == "hi" else 0)).resize(_like(a.type, 32))
    if half == "wide":
        wide = _like(a.type, 2 * a.type.bits)
        return a.resize(wide) * b.resize(wide)
    return a * b if half == "lo" else a.do("mulhi", b)


def arithmetic(stmt: Statement, a: Word, others: list[Word]) -> Word:
    """The integer forms of the opcodes that floats share."""
    name = stmt.opcode
    if name in ("neg", "abs") and not others:
        return a.like(0) - a if name == "neg" else a.do("max", a.like(0) - a)
    if len(others) == 1 and name in ("add", "sub", "addc", "subc"):
        return _sum(stmt, name[:3], a, others[0])
    if len(others) == 1 and name in ("mul", "mul24"):
        return _product(stmt, a, others[0])
    if len(others) == 2 and name in ("mad", "mad24", "madc"):
        product = _product(stmt, a, others[0])
        return _sum(stmt, "add", product, others[1].view(product.type))
    if len(others) == 1 and name in ("min", "max", "div", "rem"):
        result = a.do(name, others[0])
        return result.do("max", 0) if a.type.is_signed and stmt.has("relu") else result
    raise Unsupported(f"this form of `{name}`")


@lowers("and", "or", "xor", "not", "cnot", "shl", "shr")
def _logic(stmt: Statement) -> None:
    """Predicates and 16 to 64 bits."""
    type, result = _type(stmt), stmt.next()
    a = stmt.take(type)
    if stmt.opcode == "not":
        stmt.write(result, ~a)
    elif stmt.opcode == "cnot":
        stmt.write(result, a.equals(0).view(type))
    else:
        stmt.write(result, a.do(stmt.opcode, stmt.take(U32 if stmt.opcode[:2] == "sh" else type)))


@lowers("popc", "clz", "brev")
def _count(stmt: Statement) -> None:
    """32 and 64 bits."""
    type, result = _type(stmt).storage, stmt.next()
    counted = operation(stmt.opcode, type if stmt.opcode == "brev" else U32, type)
    stmt.write(result, stmt.builder.compute(counted, stmt.take(type)))


@lowers("bfind")
def _find_bit(stmt: Statement) -> None:
    """With `.shiftamt`."""
    type, result = _type(stmt), stmt.next()
    a = stmt.take(type)
    a = a ^ (a >> (type.bits - 1)) if type.is_signed else a
    zeros = stmt.builder.compute(operation("clz", U32, type.storage), a)
    position = zeros if stmt.has("shiftamt") else zeros.like(type.bits - 1) - zeros
    stmt.write(result, a.equals(0).choose(position.like(-1), position))


@lowers("fns")
def _find_nth_bit(stmt: Statement) -> None:
    """All forms."""
    type, result = _type(stmt), stmt.next()
    mask, base, offset = stmt.take(type), stmt.take(U32), stmt.take(S32)
    is_backward, wanted = offset < 0, offset.do("max", offset.like(0) - offset).view(U32)
    found = (offset.equals(0) & (mask >> base & 1).equals(1)).choose(base, -1)
    seen = stmt.constant(0)
    for step in range(32):
        position = is_backward.choose(base - step, base + step)
        bit = mask >> position & 1
        seen = seen + bit
        found = (bit.equals(1) & seen.equals(wanted)).choose(position, found)
    stmt.write(result, found)


@lowers("sad")
def _absolute_difference(stmt: Statement) -> None:
    """All forms."""
    type, result = _type(stmt), stmt.next()
    a, b, c = stmt.take(type), stmt.take(type), stmt.take(type)
    stmt.write(result, c + (a < b).choose(b - a, a - b))


def _low_mask(length: Word, type: Type) -> Word:
    return ~(length.builder.constant(-1, type.storage) << length)


def _extended(value: Word, length: Word) -> Word:
    """The low `length` bits of a value, extended as its sign says."""
    if not value.type.is_signed:
        return value & _low_mask(length, value.type)
    rest = length.like(value.type.bits) - length.do("min", value.type.bits)
    if value.type.bits == 32 and rest.value in (16, 24):
        return value.field(0, SIGNED[32 - rest.value]).resize(value.type)
    return value << rest >> rest


@lowers("bfe")
def _extract_field(stmt: Statement) -> None:
    """Signed and unsigned."""
    type, result = _type(stmt), stmt.next()
    a, start, length = stmt.take(type), stmt.take(U32) & 0xFF, stmt.take(U32) & 0xFF
    if length.value in (8, 16) and start.value in range(0, type.bits, length.value or 1):
        stmt.write(result, a.field(start.value or 0, _like(type, length.value or 0)).resize(type))
    else:
        stmt.write(result, _extended(a >> start, length))


@lowers("bfi")
def _insert_field(stmt: Statement) -> None:
    """32 and 64 bits."""
    type, result = _type(stmt), stmt.next()
    a, b, start, length = (
        stmt.take(type),
        stmt.take(type),
        stmt.take(U32) & 0xFF,
        stmt.take(U32) & 0xFF,
    )
    mask = _low_mask(length, type) << start
    stmt.write(result, b & ~mask | a << start & mask)


def _amount(stmt: Statement, clamps: bool) -> Word:
    return stmt.take(U32).do("min", 32) if clamps else stmt.take(U32) & 31


@lowers("szext", "bmsk")
def _extend_or_mask(stmt: Statement) -> None:
    """`.clamp` and `.wrap`."""
    type, result, clamps = _type(stmt), stmt.next(), stmt.require("clamp", "wrap") == "clamp"
    if stmt.opcode == "szext":
        stmt.write(result, _extended(stmt.take(type), _amount(stmt, clamps)))
    else:
        start, length = _amount(stmt, clamps), _amount(stmt, clamps)
        stmt.write(result, _low_mask(length, U32) << start)


@lowers("shf")
def _funnel_shift(stmt: Statement) -> None:
    """Left and right, `.clamp` and `.wrap`."""
    type, result, is_left = _type(stmt), stmt.next(), stmt.require("l", "r") == "l"
    a, b = stmt.take(type), stmt.take(type)
    amount = _amount(stmt, stmt.require("clamp", "wrap") == "clamp")
    rest = amount.like(32) - amount
    stmt.write(result, b << amount | a >> rest if is_left else b << rest | a >> amount)


def _by_table(table: int, inputs: list[Word], zero: Word) -> Word:
    """The function with this truth table, split on its first input."""
    if not inputs:
        return zero.like(-table)
    first, width = inputs[0], 1 << (len(inputs) - 1)
    low, high, ones = table & ((1 << width) - 1), table >> width, (1 << width) - 1

    def rest(part: int) -> Word:
        return _by_table(part, inputs[1:], zero)

    if low == high:
        return rest(low)
    if low == high ^ ones:
        return first ^ rest(low)
    if low == 0 or high == 0:
        return first & rest(high) if low == 0 else ~first & rest(low)
    if high & low == low:
        return rest(low) | (first if high == ones else first & rest(high & ~low))
    return first & rest(high) | ~first & rest(low)


@lowers("lop3")
def _three_way_logic(stmt: Statement) -> None:
    """With the predicate result."""
    type, (result, predicate) = _type(stmt), stmt.next_pair()
    inputs = [stmt.take(type) for _ in range(3)]
    value = _by_table(stmt.take_integer() & 0xFF, inputs, stmt.constant(0))
    if predicate is not None:
        stmt.write(predicate, (~value.equals(0)).do(stmt.require("and", "or"), stmt.take(PRED)))
    stmt.write(result, value)


_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@lowers("prmt")
def _permute(stmt: Statement) -> None:
    """The generic form and every mode."""
    type, result = _type(stmt), stmt.next()
    sources, control = [stmt.take(type), stmt.take(type)], stmt.take(U32)
    if mode := stmt.choice(*_PERMUTATIONS):
        table = sum(row << 16 * number for number, row in enumerate(_PERMUTATIONS[mode]))
        control = (stmt.constant(table, U64) >> ((control & 3) << 4)).field(0, U32)

    def byte(selector: Word) -> Word:
        if selector.value is None:
            picked = (joined(sources) >> ((selector & 7) << 3)).field(0, U8)
        else:
            picked = sources[selector.value >> 2 & 1].field(8 * (selector.value & 3), U8)
        is_plain = (selector & 8).equals(0)
        return picked if is_plain.value else is_plain.choose(picked, picked.view(S8) >> 7)

    def half(selectors: Word) -> Word:
        if selectors.value in (0x10, 0x32, 0x54, 0x76):
            return sources[selectors.value >> 2 & 1].field(8 * (selectors.value & 3), U16)
        if selectors.value in (0x80, 0x91, 0xA2, 0xB3, 0xC4, 0xD5, 0xE6, 0xF7):
            return byte(selectors & 7).view(S8).resize(U16)
        return joined([byte(selectors & 15), byte(selectors >> 4)])

    if control.value is not None and control.value & 0xFFFF in range(0x8880, 0x10000, 0x1111):
        stmt.write(result, byte(control & 7).view(S8).resize(U32))
    else:
        stmt.write(result, joined([half(control & 0xFF), half(control >> 8 & 0xFF)]))


@lowers("dp4a", "dp2a")
def _dot_product(stmt: Statement) -> None:
    """Every mix of signs."""
    left, right, result = _type(stmt), _type(stmt), stmt.next()
    a = stmt.take(left).fields(_like(left, 8 if stmt.opcode == "dp4a" else 16))
    b = stmt.take(right).fields(_like(right, 8))
    if stmt.opcode == "dp2a" and stmt.require("lo", "hi") == "hi":
        b = b[2:]
    products = [x.resize(U32) * y.resize(U32) for x, y in zip(a, b)]
    stmt.write(result, reduce(Word.__add__, products, stmt.take(U32)))


@lowers("cvt.pack")
def _convert_and_pack(stmt: Statement) -> None:
    """To 16, 8, 4 and 2 bits."""
    stmt.require("sat")
    narrow, source, result = _type(stmt), _type(stmt), stmt.next()
    high, low = (clamped(stmt.take(source), narrow) for _ in range(2))
    pair = joined([low, high]).view(U32)
    stmt.write(
        result, pair if narrow.bits == 16 else pair | stmt.take(_type(stmt)) << 2 * narrow.bits
    )
