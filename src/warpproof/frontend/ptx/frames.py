"""Splits a function's stack frame into the arrays that the compiler packed into it.

An index that leaves one local array for the next is then out of bounds, as it is in the source.
"""

import math

from msgspec.structs import replace

from warpproof.frontend.ptx.syntax import Address, Declaration, Instruction, Name, Scope

_POINTERS = {"%SPL": "mov.u64", "%SP": "cvta.local.u64"}
"""The frame's local and generic address, each with how to take a variable's."""


def _offset(instruction: Instruction) -> int | None:
    """Of the array whose address this takes. Compilers add any further offset afterwards."""
    match instruction.opcode, instruction.operands:
        case "add.u64", (_, Name(pointer), int(offset)) if pointer in _POINTERS:
            return offset
    return None


def _uses_frame(instruction: Instruction) -> bool:
    bases = [it.base if isinstance(it, Address) else it for it in instruction.operands]
    names = [it.text if isinstance(it, Name) else "" for it in bases]
    is_prologue = instruction.opcode in _POINTERS.values() and names[0] in _POINTERS
    return not is_prologue and not _POINTERS.keys().isdisjoint(names)


def split(body: Scope) -> Scope:
    """The body stays as it is if the frame is also reached in another way, as under `-G`."""
    declared = (it for it in body.statements if isinstance(it, Declaration))
    frame = next((it for it in declared if it.name.startswith("__local_depot")), None)
    if frame is None or len(frame.extents) != 1:
        return body
    offsets = {_offset(it) for it in body.instructions() if _uses_frame(it)}
    starts, size = sorted(it for it in offsets if it is not None), frame.extents[0] or 0
    if None in offsets or len(starts) < 2 or not 0 <= starts[0] < starts[-1] < size:
        return body
    parts = {
        start: replace(
            frame,
            name=f"{frame.name}_{start}",
            extents=(end - start,),
            alignment=math.gcd(frame.alignment or 1, start),
        )
        for start, end in zip(starts, [*starts[1:], size])
    }

    def rewritten(scope: Scope) -> Scope:
        statements = list(scope.statements)
        for at, statement in enumerate(statements):
            if isinstance(statement, Scope):
                statements[at] = rewritten(statement)
            elif isinstance(statement, Instruction) and (start := _offset(statement)) is not None:
                result, pointer, _ = statement.operands
                assert isinstance(pointer, Name)
                operands = result, Name(parts[start].name)
                statements[at] = replace(
                    statement, opcode=_POINTERS[pointer.text], operands=operands
                )
        return Scope(statements)

    return Scope([*parts.values(), *rewritten(body).statements])
