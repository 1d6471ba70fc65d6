"""What the operations and relations of a test mean, on unsigned 32-bit words."""

import operator
from collections.abc import Callable

WORD = 0xFFFF_FFFF


def signed(word: int) -> int:
    return word - (word >> 31 << 32)


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "copy": lambda left, _: left,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "rem": operator.mod,  # only by a literal other than 0
    "shr": operator.rshift,  # only by a literal below 32
}
RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "ult": operator.lt,
    "ule": operator.le,
    "slt": lambda left, right: signed(left) < signed(right),
    "sle": lambda left, right: signed(left) <= signed(right),
}
