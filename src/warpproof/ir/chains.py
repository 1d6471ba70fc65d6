"""Def-use chains: which instructions may read each result, and which may have set each operand."""

from collections import defaultdict
from collections.abc import Iterator

from warpproof.ir import flow
from warpproof.ir.dataflow import Place
from warpproof.ir.instructions import Instr
from warpproof.ir.program import Block

Use = tuple[Instr, int]
"""An instruction, and the position of one of its operands."""


class Chains:
    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.places: dict[Instr, Place] = {}
        """In the program's order."""
        self.uses: dict[Instr, list[Use]] = defaultdict(list)
        self.definitions: dict[Use, list[Instr]] = defaultdict(list)
        self._live = flow.live_registers(blocks)
        self._exposed: list[dict[int, list[Use]]] = []
        """For each block, the uses of what a register holds as the block starts."""
        self._last: list[dict[int, Instr]] = []
        for number, block in enumerate(blocks):
            self._within(number, block)
        for number, last in enumerate(self._last):
            for register, definition in last.items():
                for use in self._beyond(number, register):
                    self._link(definition, use)

    def _link(self, definition: Instr, use: Use) -> None:
        self.uses[definition].append(use)
        self.definitions[use].append(definition)

    def _within(self, number: int, block: Block) -> None:
        exposed: dict[int, list[Use]] = {}
        last: dict[int, Instr] = {}
        for index, instruction in enumerate((*block.body, block.last)):
            self.places[instruction] = Place(number, index)
            for position, register in enumerate(instruction.operands):
                if register in last:
                    self._link(last[register], (instruction, position))
                else:
                    exposed.setdefault(register, []).append((instruction, position))
            last.update(dict.fromkeys(instruction.results, instruction))
        self._exposed.append(exposed)
        self._last.append(last)

    def _beyond(self, number: int, register: int) -> Iterator[Use]:
        seen: set[int] = set()
        pending, bit = list(self.blocks[number].successors), 1 << register
        while pending:
            if (block := pending.pop()) not in seen and self._live[block] & bit:
                seen.add(block)
                yield from self._exposed[block].get(register, ())
                if register not in self._last[block]:
                    pending += self.blocks[block].successors

    def precedes(self, first: Instr, second: Instr) -> bool:
        """If not, a value gets from one to the other only by going round a loop."""
        before, after = self.places[first], self.places[second]
        return (before.block, before.index) < (after.block, after.index)

    def is_near(self, first: Instr, second: Instr) -> bool:
        """Whether the second follows in the same block."""
        is_together = self.places[first].block == self.places[second].block
        return is_together and self.precedes(first, second)
