"""Finds the offsets into arrays that are worked out in 32 bits, and so wrap at some size.

The part of an address with the longest stride is taken to span the array. That is a guess from the
text alone, for advice. Whether a given launch wraps is decided by running it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from warpproof.findings import Location
from warpproof.ir.instructions import AsyncCopy, Atomic, Compute, Instr, Load, Move, Store
from warpproof.ir.program import Program

_MOST_STEPS = 200


class Narrow(Struct, frozen=True):
    parameter: int
    """The address, among the parameters, of the pointer."""
    limit: int
    """The first offset in bytes that is not reached."""
    location: Location


class _Part(Struct, frozen=True):
    stride: float
    """In bytes. It is infinite if only a run would tell."""
    register: int
    is_signed: bool


def narrow_offsets(program: Program) -> Iterator[Narrow]:
    addresses = _Addresses(program)
    for register in dict.fromkeys(filter(None, map(_address, program.instructions()))):
        pointers, parts = addresses.parts_of(register)
        widest = max((it.stride for it in parts if addresses.grows(it.register)), default=math.inf)
        for part in (it for it in parts if it.stride == widest < math.inf):
            if product := addresses.product_in(part.register):
                limit = int(widest) << 32 - part.is_signed
                yield from (Narrow(it, limit, product.location) for it in pointers)


def _address(instr: Instr) -> int | None:
    if isinstance(instr, Load | Store | Atomic) and "global" in instr.access.spaces:
        return instr.operands[0]
    return instr.operands[1] if isinstance(instr, AsyncCopy) else None


class _Addresses:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.makers: dict[int, list[Instr]] = defaultdict(list)
        users: dict[int, list[int]] = defaultdict(list)
        pending = [it for it, name in program.specials.items() if name.startswith("%ctaid")]
        for instr in program.instructions():
            for result in instr.results:
                self.makers[result].append(instr)
            if isinstance(instr, Load) and "global" in instr.access.spaces:
                pending += instr.results
            for operand in instr.operands if isinstance(instr, Compute | Move) else ():
                users[operand] += instr.results
        self._growing = set(pending)
        while pending:
            pending += (fresh := set(users[pending.pop()]) - self._growing)
            self._growing |= fresh

    def grows(self, register: int) -> bool:
        """Whether it follows the block's index, or an index that is loaded."""
        return register in self._growing

    def parts_of(self, address: int) -> tuple[list[int], list[_Part]]:
        """The pointers that it may start from, and the integers of 32 bits that are added."""
        constants, widths = self.program.constants, self.program.widths
        pointers, parts = list[int](), list[_Part]()
        pending: list[tuple[int, float]] = [(address, 1)]
        for register, stride in (pending[at] for at in range(_MOST_STEPS) if at < len(pending)):
            if widths.get(register, 32) <= 32 and register not in constants:
                parts.append(_Part(stride, register, False))
                continue
            for instr in self.makers[register]:
                name = instr.op.name if isinstance(instr, Compute) else ""
                found: list[tuple[int, float]] = []
                if isinstance(instr, Load) and instr.access.space == "param":
                    start = constants.get(instr.operands[0], 0) + instr.access.offset
                    pointers += [start + 8 * instr.results.index(register)] * (stride == 1)
                elif isinstance(instr, Load):
                    parts.append(_Part(math.inf, register, False))
                elif name == "add" and register in instr.operands:  # a pointer walks in a loop
                    is_short = not constants.keys().isdisjoint(instr.operands)
                    parts += [_Part(math.inf, register, False)] * (not is_short)
                elif name == "convert":
                    parts.append(_Part(stride, instr.operands[0], True))
                elif name in ("mul", "shl"):
                    for own, other in (instr.operands, instr.operands[::-1])[: 1 + (name == "mul")]:
                        factor = constants.get(other, math.inf)
                        found.append(
                            (own, stride * (2 ** min(factor, 99) if name == "shl" else factor))
                        )
                else:
                    found = [(it, stride) for it in instr.operands[name == "select" :]]
                pending += [it for it in found if it not in pending]
        return pointers, parts

    def product_in(self, register: int) -> Instr | None:
        """The nearest multiplication in 32 bits that it rests on, of something that grows."""
        pending = [register]
        for own in pending:
            for instr in self.makers[own] if self.grows(own) else ():
                if isinstance(instr, Compute) and instr.op.type.bits == 32:
                    if instr.op.name in ("mul", "shl"):
                        return instr
                    if instr.op.name not in ("add", "sub", "or", "select"):
                        continue
                elif not isinstance(instr, Move):
                    continue
                pending += [it for it in instr.operands if it not in pending]
        return None
