"""Integer functions that the scalar and the vector units share."""

from collections.abc import Callable

from warpproof.ir.builder import Word
from warpproof.ir.operations import operation
from warpproof.ir.types import U32, U64

LOGIC: dict[str, Callable[[Word, Word], Word]] = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "andn1": lambda a, b: ~a & b,
    "andn2": lambda a, b: a & ~b,
    "orn1": lambda a, b: ~a | b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
RELATIONS: dict[str, Callable[[Word, Word], Word]] = {
    "eq": lambda a, b: a.equals(b),
    "ne": lambda a, b: ~a.equals(b),
    "lg": lambda a, b: ~a.equals(b),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a.do("le", b),
    "gt": lambda a, b: b < a,
    "ge": lambda a, b: b.do("le", a),
}


def shifted(name: str, value: Word, amount: Word) -> Word:
    amount = amount.view(U32) & value.type.bits - 1
    return value << amount if name == "lshl" else value >> amount


def bit_field(value: Word, start: Word, width: Word) -> Word:
    rest = start.like(value.type.bits) - width.do("min", value.type.bits)
    if value.type.is_signed:
        return shifted("ashr", value, start) << rest >> rest
    return shifted("lshr", value, start) & value.like(-1) >> rest


def bit_mask(width: Word, start: Word, like: Word) -> Word:
    return shifted("lshl", shifted("lshl", like.like(1), width) - 1, start)


def counted(name: str, value: Word) -> Word:
    return value.builder.compute(operation(name, U32, value.type.storage), value)


def first_bit(value: Word, from_top: bool) -> Word:
    """The distance to the first bit that is set, or that is not the sign; -1 if there is none."""
    if value.type.is_signed:
        value = (value ^ value >> value.type.bits - 1).view(value.type.storage)
    distance = counted("clz", value if from_top else value.apply("brev"))
    return value.equals(0).choose(distance.like(-1), distance)


def with_carry(a: Word, b: Word, carry: Word | None, subtracts: bool) -> tuple[Word, Word]:
    """For 32-bit words: the result, and the carry or the borrow."""
    name = "sub" if subtracts else "add"
    result, wide = a.do(name, b), a.view(U64).do(name, b.view(U64))
    if carry is not None:
        result, wide = result.do(name, carry.view(U32)), wide.do(name, carry.view(U64))
    return result, wide.like(U32.mask) < wide
