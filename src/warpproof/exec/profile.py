"""Counts the instructions that threads executed, by kind."""

import re
from collections import Counter

from warpproof.ir.instructions import Branch
from warpproof.ir.program import Program

_OPCODE = re.compile(r"[{\s]*(?:[$\w]+:\s*)?(@!?[%\w]+\s+)?([a-z][a-z0-9_]*)((?:\.[\w:]+)*)")
_SPACE = re.compile(r"\.(global|shared|local|const|param|warp|async|load|store|mma)\b")


def by_kind(program: Program, visits: list[int]) -> Counter[str]:
    """`visits` has how many threads went through each block. A line of PTX counts once."""
    counts: Counter[str] = Counter()
    for block, threads in zip(program.blocks, visits):
        lines = {it.location.line: it for it in (*block.body, block.last)} if threads else {}
        for instr in lines.values():
            match = _OPCODE.match(instr.location.text)
            # A guard is a branch of its own. What it guards is counted where that runs.
            if match and (match[2] == "bra" or not isinstance(instr, Branch)):
                space = _SPACE.search(match[3])
                counts[match[2] + (space[0] if space else "")] += threads
    return counts
