"""Integer operations on arrays of unsigned bits, written apart from those that fold constants."""

from collections.abc import Callable

import numpy as np

from warpproof.graph.refs import BITS
from warpproof.ir.operations import Operation
from warpproof.ir.types import Lanes, Type

RELATIONS = {"eq": np.equal, "lt": np.less, "le": np.less_equal}
_PLAIN: dict[str, Callable[..., Lanes]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
    "rem": np.fmod,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "convert": lambda a: a,
    "dot": lambda a, b, c: (a.view(BITS) * b.view(BITS)).sum(axis=1) + c.view(BITS),
    **RELATIONS,
}


def numbers(bits: Lanes, type: Type) -> Lanes:
    """With their signs, if the type has them."""
    spare = 64 - type.bits
    return (bits << spare).view(np.int64) >> spare if type.is_signed else bits


def apply(op: Operation, *operands: Lanes) -> Lanes:
    """A division by zero gives zero."""
    type, bits = op.operands[0], operands[0]
    is_extended = op.name != "dot"  # its operands already are
    a, *others = map(numbers, operands, op.operands) if is_extended else operands
    match op.name:
        case "shl" | "shr":
            amount = others[0].clip(max=type.bits).astype(a.dtype)
            result = a << amount if op.name == "shl" else a >> amount
        case "mulhi":
            result = (a.astype(object) * others[0].astype(object) >> type.bits) & type.mask
        case "popc":
            result = np.bitwise_count(bits)
        case "clz":
            result = sum((bits >> place == 0) * 1 for place in range(type.bits))
        case "brev":
            result = sum((bits >> n & 1) << type.bits - 1 - n for n in range(type.bits))
        case "pack":
            result = bits | operands[1] << type.bits
        case "extract":
            result = bits >> op.detail
        case name:
            result = _PLAIN[name](a, *others)
    return np.asarray(result).astype(BITS) & op.type.mask
