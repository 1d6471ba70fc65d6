"""Makes a program in which threads can wait before their strong accesses."""

from collections.abc import Collection
from itertools import accumulate

from msgspec.structs import replace

from warpproof.findings import Location
from warpproof.ir import flow
from warpproof.ir.instructions import Compute, Instr, Load, Move, Store, Turn
from warpproof.ir.operations import extract, pack
from warpproof.ir.polls import Access
from warpproof.ir.program import Block, Program

WHOLE = "a strong access to two adjacent words is not torn, as CUB needs"


def _as_one_word(instr: Instr, widths: dict[int, int]) -> list[Instr] | None:
    """For a load or a store of a pair that fits 64 bits."""
    if not isinstance(instr, Load | Store) or instr.access.size > 4:
        return None
    parts, bits, place = instr.results or instr.operands[1:], 8 * instr.access.size, instr.location
    if len(parts) != 2:
        return None
    whole, access = 1 + max(widths), replace(instr.access, size=2 * instr.access.size)
    widths[whole] = 2 * bits
    if isinstance(instr, Store):
        joined = Compute((whole,), parts, place, pack(bits))
        return [joined, Store((), (instr.operands[0], whole), place, access)]
    halves = (
        Compute((it,), (whole,), place, extract(2 * bits, at, bits))
        for it, at in zip(parts, (0, bits))
    )
    return [Load((whole,), instr.operands, place, access), *halves]


def with_turns(program: Program, places: Collection[Location]) -> Program:
    """Each access at one of these places ends a block."""
    blocks, pieces = flow.without_idle_branches(program.blocks), list[list[Block]]()
    widths = dict.fromkeys(program.constants, 64) | program.widths
    registers = len(widths)
    # A search may give these other values, so they must count as written.
    specials: list[Instr] = [Move((it,), (it,), program.location) for it in program.specials]
    for block in blocks:
        own, body = list[Block](), [] if pieces else specials
        for given in block.body:
            for instr in (given.location in places and _as_one_word(given, widths)) or [given]:
                if isinstance(instr, Access) and instr.location in places:
                    own.append(
                        Block(body, Turn(instr.results, instr.operands, instr.location, instr))
                    )
                    body = []
                else:
                    body.append(instr)
        pieces.append([*own, Block(body, block.last)])
    starts = list(accumulate(map(len, pieces), initial=0))
    for block, own, start in zip(blocks, pieces, starts):
        for number, piece in enumerate(own, start + 1):
            piece.successors = (number,)
        own[-1].successors = tuple(starts[it] for it in block.successors)
    assumptions = program.assumptions | ({WHOLE} if len(widths) > registers else set())
    blocks = [piece for own in pieces for piece in own]
    return replace(program, blocks=blocks, widths=widths, assumptions=assumptions)
