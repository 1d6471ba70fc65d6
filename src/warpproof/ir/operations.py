"""The typed operations that every instruction lowers to, and what each does to concrete bits.

integers      add sub mul mulhi div rem min max and or xor shl shr popc clz brev
floats        add sub mul fma div neg abs min max copysign saturate round rcp sqrt rsqrt
              ex2 lg2 sin cos tanh, and the library's exp log erf pow
either        eq lt le select convert dot
bit layout    pack extract bitcast

Floats also have `unordered`, which is true when either operand is NaN.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from warpproof.ir import floats, integers
from warpproof.ir.types import PRED, U32, UNSIGNED, Type

Meaning = Callable[..., Any]
"""From operands' bits to the result's. Each is a Python int or an array of uint64."""

COMMUTATIVE = frozenset(
    ["add", "mul", "mulhi", "min", "max", "and", "or", "xor", "eq", "unordered", "fma"]
)
"""Their first two operands can swap without changing a bit."""
INNER = frozenset(["inner"])
"""The flag of a step within `expm1` or the like, whose real routine does not lose its last bits."""
_CHAINED = "chained"
COMPARISONS = frozenset(["eq", "lt", "le", "unordered"])


class Operation:
    """Made by `operation`, so that each exists once and has a small number, its `code`."""

    __slots__ = ("code", "detail", "flags", "name", "operands", "type")

    def __init__(
        self, name: str, type: Type, operands: tuple[Type, ...], flags: frozenset[str], detail: int
    ) -> None:
        self.name = name
        self.type = type
        self.operands = operands
        self.flags = flags
        """The rounding mode, `ftz`, `approx` and the like. The reals ignore all but `round`'s."""
        self.detail = detail
        """The first bit of an `extract`, the source of a `gather`, or else the situation."""
        self.code = len(OPERATIONS)

    def __repr__(self) -> str:
        return ".".join([self.name, *sorted(self.flags), self.type.name])

    @property
    def situation(self) -> int:
        """Not 0 if the text leaves its bits open. See ir/situations.py."""
        return 0 if self.name in ("extract", "gather") else self.detail

    @property
    def rounding(self) -> str:
        return min(self.flags & floats.ROUNDINGS, default="rn")


OPERATIONS: list[Operation] = []
"""By code."""
RESULT_BITS = np.zeros(1 << 16, np.int64)
IS_FLOAT = np.zeros(1 << 16, bool)


@cache
def _interned(*key: Any) -> Operation:
    made = Operation(*key)
    OPERATIONS.append(made)
    RESULT_BITS[made.code], IS_FLOAT[made.code] = made.type.bits, made.type.is_float
    return made


def operation(
    name: str, type: Type, *operands: Type, flags: frozenset[str] = frozenset(), detail: int = 0
) -> Operation:
    return _interned(name, type, operands, flags, detail)


def binary(name: str, type: Type) -> Operation:
    result = PRED if name in COMPARISONS else type
    return operation(name, result, type, U32 if name in ("shl", "shr") else type)


def select(type: Type) -> Operation:
    return operation("select", type, PRED, type, type)


def pack(half_bits: int) -> Operation:
    """Joins a low and a high half."""
    return operation("pack", UNSIGNED[2 * half_bits], UNSIGNED[half_bits], UNSIGNED[half_bits])


def extract(whole_bits: int, start: int, bits: int) -> Operation:
    return operation("extract", UNSIGNED[bits], UNSIGNED[whole_bits], detail=start)


def dot(
    result: Type,
    left: Type,
    right: Type,
    addend: Type,
    length: int,
    flags: frozenset[str] = frozenset(),
) -> Operation:
    """A tensor core's `a[0]*b[0] + ... + c`. The operands are all of a, all of b, then c."""
    return operation("dot", result, *[left] * length, *[right] * length, addend, flags=flags)


@cache
def chain(link: Operation, length: int) -> Operation:
    """So many of one `fma`, each adding to the last, as a dot product that rounds as they do."""
    return dot(link.type, link.type, link.type, link.type, length, link.flags | {_CHAINED})


@cache
def link_of(op: Operation) -> Operation | None:
    """The `fma` of a chain."""
    if _CHAINED not in op.flags:
        return None
    return operation("fma", op.type, *[op.type] * 3, flags=op.flags - {_CHAINED})


def _arities(*names: str) -> dict[str, int]:
    """From those that take one operand, two, and three."""
    return {name: count for count, words in enumerate(names, 1) for name in words.split()}


_ON_EITHER = _arities("convert bitcast", "add sub mul div min max eq lt le", "select")
_ON_INTEGERS = _arities("popc clz brev extract gather", "mulhi rem and or xor shl shr pack")
_ON_FLOATS = _arities(
    "neg abs saturate round rcp sqrt rsqrt ex2 lg2 sin cos tanh exp log erf",
    "copysign pow unordered",
    "fma",
)


def is_well_formed(op: Operation) -> bool:
    """For one that was read from a file."""
    if not op.operands or op.name == "dot":
        return len(op.operands) % 2 == 1 and len(op.operands) > 3
    counts = _ON_EITHER | (_ON_FLOATS if op.operands[0].is_float else _ON_INTEGERS)
    keeps_kind = op.name not in ("select", "convert", "bitcast", "gather")
    kinds = {type.is_float for type in (*op.operands, *[op.type] * (op.name not in COMPARISONS))}
    return counts.get(op.name) == len(op.operands) and not (keeps_kind and len(kinds) > 1)


def is_arithmetic_on_floats(op: Operation) -> bool:
    return op.name != "select" and (op.type.is_float or op.operands[0].is_float)


def reads_a_float(op: Operation) -> bool:
    """Whether it makes an integer or a truth from one."""
    return bool(op.operands) and op.operands[0].is_float and not op.type.is_float


def is_approximate(op: Operation) -> bool:
    """Whether its bits are those of some hardware, and not of a standard."""
    is_function = op.name in (
        "rsqrt",
        "ex2",
        "lg2",
        "sin",
        "cos",
        "tanh",
        "exp",
        "log",
        "erf",
        "pow",
        "dot",
    )
    return op.type.is_float and (is_function or not op.flags.isdisjoint(["approx", "full"]))


def only_changes_format(op: Operation) -> bool:
    """Whether it is the identity over the reals."""
    return op.name == "convert" and op.type.is_float and op.operands[0].is_float


@cache
def meaning(op: Operation) -> Meaning:
    if op.name == "bitcast":
        return lambda bits: bits
    if is_arithmetic_on_floats(op):
        return integers.on_scalars_too(lambda *bits: evaluate_float(op, *bits)[0])
    return integers.meaning(op.name, op.type, op.operands[0], op.detail)


def evaluate_float(op: Operation, *bits: Any) -> tuple[Any, Any]:
    """The result's bits, and for each lane whether they are its exact value."""
    return floats.evaluate(op.name, op.type, op.operands, op.flags, bits)


def may_ignore_an_operand(op: Operation) -> bool:
    """Whether one operand can decide the result, so that the other need not be defined."""
    return not op.type.is_float and op.name in ("and", "or", "mul", "min", "max")


def tests_for_definedness(op: Operation, operands: tuple[int, ...]) -> bool:
    """`isnan` and `isfinite`, however they are written. A constant operand is its bits."""
    type = op.operands[0]
    if op.name not in COMPARISONS or not type.is_float:
        return False
    limits = (abs(floats.decode_one(bits, type)) for bits in operands if bits >= 0)
    is_by_limit = any(limit >= floats.largest(type) for limit in limits)
    return op.name == "unordered" or operands[0] == operands[1] or is_by_limit
