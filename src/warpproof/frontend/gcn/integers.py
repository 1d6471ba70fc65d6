"""Lowers the vector unit's moves and integer arithmetic."""

from collections.abc import Callable
from functools import reduce

from warpproof.frontend.gcn import bitwise
from warpproof.frontend.gcn.bitwise import LOGIC, RELATIONS
from warpproof.frontend.gcn.statement import Statement, lowers
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir.builder import Word, joined
from warpproof.ir.types import S32, S64, SIGNED, TYPES, U32, U64, UNSIGNED

_OF_THREE: dict[str, Callable[[Word, Word, Word], Word]] = {
    "add3": lambda a, b, c: a + b + c,
    "or3": lambda a, b, c: a | b | c,
    "and_or": lambda a, b, c: a & b | c,
    "xad": lambda a, b, c: (a ^ b) + c,
    "lshl_add": lambda a, b, c: bitwise.shifted("lshl", a, b) + c,
    "lshl_or": lambda a, b, c: bitwise.shifted("lshl", a, b) | c,
    "add_lshl": lambda a, b, c: bitwise.shifted("lshl", a + b, c),
    "bfi": lambda a, b, c: a & b | ~a & c,
    "bfe": lambda a, b, c: bitwise.bit_field(a, b.view(U32), c.view(U32) & 31),
    "alignbit": lambda a, b, c: (joined([b, a]) >> (c & 31)).field(0, U32),
    "alignbyte": lambda a, b, c: (joined([b, a]) >> ((c & 3) << 3)).field(0, U32),
    "sad": lambda a, b, c: a.do("max", b) - a.do("min", b) + c,
    "mad": lambda a, b, c: a * b + c,
    "min3": lambda a, b, c: a.do("min", b).do("min", c),
    "max3": lambda a, b, c: a.do("max", b).do("max", c),
    "med3": lambda a, b, c: a.do("min", b).do("max", a.do("max", b).do("min", c)),
}


@lowers(r"v_(?:mov|accvgpr_read|accvgpr_write|accvgpr_mov)(?:_b(32|64))?")
def _move(stmt: Statement, bits: str) -> None:
    """Moves."""
    stmt.write(stmt.next(), stmt.source(U64 if bits == "64" else U32))


@lowers("v_swap_b32")
def _swap(stmt: Statement) -> None:
    """Swapping."""
    first, second = stmt.next(), stmt.next()
    for target, value in ((first, stmt.value(second, U32)), (second, stmt.value(first, U32))):
        stmt.write(target, value)


@lowers("v_cndmask_b32")
def _select(stmt: Statement) -> None:
    """Selection by a mask."""
    target, (no, yes) = stmt.next(), stmt.sources(U32, 2)
    stmt.write(target, stmt.mask(stmt.next()).choose(yes, no))


def arithmetic(name: str, a: Word, b: Word, clamps: bool) -> Word:
    if name.endswith("rev"):
        name, a, b = name.removesuffix("rev"), b, a
    if clamps:
        if name not in ("add", "sub"):
            raise Unsupported(f"`clamp` on `{name}`")
        type, exact = a.type, a.resize(S64).do(name, b.resize(S64))
        least = -type.sign if type.is_signed else 0
        return exact.do("max", least).do("min", least + type.mask).field(0, type)
    if name in ("lshl", "lshr", "ashr"):
        return bitwise.shifted(name, a, b)
    if name in LOGIC:
        return LOGIC[name](a, b)
    return a.do({"mul_lo": "mul", "mul_hi": "mulhi"}.get(name, name), b)


@lowers(
    r"v_(add|sub|subrev|mul_lo|mul_hi|min|max|and|or|xor|xnor)_([biu](?:16|32))",
    r"v_(lshlrev|lshrrev|ashrrev)_([bi](?:16|32|64))",
)
def _binary(stmt: Statement, name: str, type: str) -> None:
    """Arithmetic, logic and shifts, with `clamp` on sums."""
    target, own = stmt.next(), TYPES[type]
    a, b = (stmt.source(U32), stmt.source(own)) if own.bits == 64 else stmt.sources(own, 2)
    is_newer = type == "i16" and name in ("add", "sub")
    stmt.write(target, arithmetic(name, a, b, stmt.has("clamp")), keeps_other_half=is_newer)


@lowers(r"v_(add|sub|subrev|addc|subb|subbrev)_co_u32")
def _carrying(stmt: Statement, name: str) -> None:
    """With carries."""
    target, flag, (a, b) = stmt.next(), stmt.next(), stmt.sources(U32, 2)
    carry = stmt.mask(stmt.next()) if name in ("addc", "subb", "subbrev") else None
    a, b = (b, a) if name.endswith("rev") else (a, b)
    result, carry = bitwise.with_carry(a, b, carry, name.startswith("sub"))
    stmt.write(target, result)
    stmt.write_mask(flag, carry)


@lowers("v_lshl_add_u64")
def _add_wide(stmt: Statement) -> None:
    """Addresses."""
    target, a, amount = stmt.next(), stmt.source(U64), stmt.source(U32)
    stmt.write(target, (a << (amount & 7)) + stmt.source(U64))


@lowers(r"v_mad_([iu]64)_([iu]32)")
def _multiply_wide(stmt: Statement, wide: str, narrow: str) -> None:
    """Wide products."""
    target, flag, (a, b), type = (
        stmt.next(),
        stmt.next(),
        stmt.sources(TYPES[narrow], 2),
        TYPES[wide],
    )
    product, addend = a.resize(type) * b.resize(type), stmt.source(type)
    total = product + addend
    # Where only the low half is wanted, compilers leave the addend's high half unwritten.
    stmt.write(target, joined([a * b + addend.field(0, U32), total.field(32, U32)]))
    carry = total.view(U64) < addend.view(U64)
    stmt.write_mask(flag, carry ^ (product < 0) ^ (addend < 0) if type.is_signed else carry)


@lowers(r"v_(mul|mul_hi|mad)_([iu]32)_[iu](24|16)")
def _multiply_narrow(stmt: Statement, name: str, type: str, bits: str) -> None:
    """Products of 24 and 16 bits."""
    target, own = stmt.next(), TYPES[type]
    start, width = stmt.wave.constant(0), stmt.wave.constant(int(bits))
    a, b = (bitwise.bit_field(word, start, width) for word in stmt.sources(own, 2))
    product = a.do("mulhi" if name == "mul_hi" else "mul", b)
    stmt.write(target, product + stmt.source(own) if name == "mad" else product)


@lowers(rf"v_({'|'.join(_OF_THREE)})(_legacy)?_([biu](?:16|32))")
def _ternary(stmt: Statement, name: str, is_legacy: str, type: str) -> None:
    """Fused operations, bit fields and medians."""
    target, own = stmt.next(), TYPES[type]
    if own.bits == 16 and name not in ("mad", "min3", "max3", "med3"):
        raise Unsupported(f"`{stmt.opcode}`")
    stmt.write(target, _OF_THREE[name](*stmt.sources(own, 3)), own.bits == 16 and not is_legacy)


@lowers("v_perm_b32")
def _permute_bytes(stmt: Statement) -> None:
    """With a selector that is not an input."""
    stmt.write(stmt.next(), stmt.wave.exchange("bytes", U32, *stmt.sources(U32, 3)))


@lowers(r"v_(not|bfrev|ffbh|ffbl|bfm|bcnt_u32)_([biu]32)")
def _on_bits(stmt: Statement, name: str, type: str) -> None:
    """Reversing, counting and finding bits."""
    target, a = stmt.next(), stmt.source(TYPES[type])
    results: dict[str, Callable[[], Word]] = {
        "not": lambda: ~a,
        "bfrev": lambda: a.apply("brev"),
        "ffbh": lambda: bitwise.first_bit(a, from_top=True),
        "ffbl": lambda: bitwise.first_bit(a, from_top=False),
        "bfm": lambda: bitwise.bit_mask(a, stmt.source(U32), a),
        "bcnt_u32": lambda: bitwise.counted("popc", a) + stmt.source(U32),
    }
    stmt.write(target, results[name]())


@lowers(r"v_dot([248])(c)?_([iu])32_[iu](?:16|8|4)")
def _dot(stmt: Statement, count: str, accumulates: str, sign: str) -> None:
    """Dot products of packed integers."""
    target, (a, b) = stmt.next(), stmt.sources(U32, 2)
    type = (SIGNED if sign == "i" else UNSIGNED)[32 // int(count)]
    products = (x.resize(S32) * y.resize(S32) for x, y in zip(a.fields(type), b.fields(type)))
    total = stmt.value(target, S32) if accumulates else stmt.source(S32)
    stmt.write(target, reduce(Word.__add__, products, total))


def write_comparison(stmt: Statement, target: str, truth: Word, changes_exec: str) -> None:
    stmt.write_mask(target, truth)
    if changes_exec:
        stmt.write_mask("exec", truth)


@lowers(r"v_cmp(x)?_(eq|ne|lt|le|gt|ge)_([iu](?:16|32|64))")
def _compare(stmt: Statement, changes_exec: str, relation: str, type: str) -> None:
    """Comparisons."""
    write_comparison(
        stmt, stmt.next(), RELATIONS[relation](*stmt.sources(TYPES[type], 2)), changes_exec
    )
