"""Writes a value as a short formula."""

import re

import numpy as np

from warpproof.graph.refs import INDEX_MASK, NODE, source_of
from warpproof.graph.terms import Terms
from warpproof.ir import floats
from warpproof.ir.types import F64, Type

_INFIX = {
    "or": ("|", 1),
    "xor": ("^", 2),
    "and": ("&", 3),
    "eq": ("==", 0),
    "lt": ("<", 0),
    "le": ("<=", 0),
    "shl": ("<<", 4),
    "shr": (">>", 4),
    "add": ("+", 5),
    "sub": ("-", 5),
    "mul": ("*", 6),
    "div": ("/", 6),
    "rem": ("%", 6),
}
_MOST_OPERATIONS, _DEEPEST = 10, 14


def number(bits: int, type: Type) -> str:
    """As few digits as tell it from its neighbours."""
    if not type.is_float:
        return str(type.signed_value(bits))
    value = floats.decode_one(bits, type)
    return str(value if type is F64 else np.float32(value)).removesuffix(".0")


def formula(terms: Terms, root: int, type: Type) -> str:
    """Operations past the first few, counted from the top, are written `...`."""
    root = terms.read(root, type)
    shown, frontier = set[int](), [root]
    for ref in frontier:
        if NODE <= ref < 0 and len(shown) < _MOST_OPERATIONS:
            shown.add(ref)
            operands = terms.parts(ref)[1]
            half = len(operands) // 2
            frontier += operands if len(operands) <= 3 else (operands[0], operands[half])

    for ref in frontier[1:3]:  # one way down to an input says what the rest are like
        for _ in range(_DEEPEST):
            if NODE <= ref < 0:
                shown.add(ref)
                ref = min(terms.parts(ref)[1], default=0)

    def text(ref: int, type: Type, context: int = 0) -> str:
        if ref >= 0:
            return number(ref, type.storage if type.is_float else type)
        if ref < NODE:
            return terms.graph.sources[source_of(ref)].element(ref & INDEX_MASK)
        if ref not in shown:
            return "..."
        op, operands = terms.parts(ref)

        def operand(position: int, binding: int = 0) -> str:
            return text(operands[position], op.operands[position], binding)

        if op.name == "convert" and op.type.is_float and op.operands[0].is_float:
            return operand(0, context)
        if op.name == "gather":
            return f"{terms.graph.sources[op.detail].name}[at byte {operand(0)}]"
        if op.name in _INFIX:
            sign, binding = _INFIX[op.name]
            result = f"{operand(0, binding)} {sign} {operand(1, binding + (sign not in '+*'))}"
        elif op.name == "fma":
            binding, result = 5, f"{operand(0, 6)} * {operand(1, 6)} + {operand(2, 5)}"
        elif op.name == "dot":
            binding, result = 5, f"{operand(0, 6)} * {operand(len(operands) // 2, 6)} + ..."
        elif op.name == "select":
            binding, result = 0, f"{operand(0)} ? {operand(1, 1)} : {operand(2, 1)}"
        else:
            name = op.type.name if op.name == "convert" else op.name
            return f"{name}({', '.join(map(operand, range(len(operands))))})"
        return f"({result})" if binding < context else result

    return re.sub(r"\.\.\.( \+ \.\.\.(?! [*/]))+", "...", text(root, type))
