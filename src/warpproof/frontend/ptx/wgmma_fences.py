"""Has each `wgmma` require the `wgmma.fence` that must follow other uses of its registers.

Each set of operand registers gets two flags, which the kernel then keeps as it runs. Compilers put
copies and constants right before the instruction that needs them, wherever the source had them. So
those need a fence only somewhere since the last `wgmma`, while a computed value needs one after it.
"""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from warpproof.findings import Location
from warpproof.ir.builder import Builder, Word
from warpproof.ir.instructions import (
    Collective,
    Compute,
    Instruction,
    Move,
    Product,
    Require,
    Requirement,
    is_collective,
)
from warpproof.ir.types import PRED

_COPIES = frozenset(["pack", "extract", "bitcast"])
_REQUIREMENT = Requirement(
    "race", "a `wgmma` uses registers with no `wgmma.fence` since the kernel last touched them"
)


class WgmmaFence(Instruction):
    """It lasts only until `require_fences` has run."""


class _Operand(Struct, eq=False):
    """An accumulator, or a matrix A in registers."""

    is_accumulator: bool
    is_ready: Word
    is_fenced: Word
    """Whether a fence has come since its last `wgmma`."""


def _operands(instruction: Instruction | int) -> Iterator[tuple[int, ...]]:
    """The accumulator's registers, and then those of A."""
    if isinstance(instruction, Collective) and instruction.name == "wgmma":
        yield instruction.results
        if isinstance(instruction.mode, Product) and (count := instruction.mode.a.registers):
            yield instruction.operands[3 : 3 + count]


def require_fences(builder: Builder) -> None:
    """Rewrites the builder's code."""
    instructions = (it for it in builder.code if isinstance(it, Instruction))
    if any(isinstance(it, WgmmaFence) or is_collective(it, "wgmma") for it in instructions):
        _Flags(builder).add()


class _Flags:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.code = builder, builder.code
        self.operands: dict[tuple[int, ...], _Operand] = {}
        self.holding: dict[int, list[_Operand]] = defaultdict(list)
        for instruction in self.code:
            for position, registers in enumerate(_operands(instruction)):
                if registers not in self.operands:
                    flags = builder.variable(PRED), builder.variable(PRED)
                    operand = self.operands[registers] = _Operand(position == 0, *flags)
                    for register in set(registers):
                        self.holding[register].append(operand)
        self._computed: set[int] = set()
        """The registers that have been since the last fence, in the order of the text."""
        self._known: dict[_Operand, str] = {}
        """What straight code has done to each operand's flags, and need not do again."""

    def add(self) -> None:
        builder = self.builder
        builder.code = []
        self._set_all(0, next(it.location for it in self.code if isinstance(it, Instruction)))
        for instruction in self.code:
            if isinstance(instruction, int):
                self._known.clear()
            elif isinstance(instruction, WgmmaFence):
                self._set_all(1, instruction.location)
                continue
            else:
                builder.location = instruction.location
                self._before(instruction)
            builder.code.append(instruction)

    def _set_all(self, value: int, location: Location) -> None:
        self.builder.location = location
        self._computed.clear()
        self._known.clear()
        for operand in self.operands.values():
            for flag in (operand.is_ready, operand.is_fenced):
                self.builder.assign(flag, self.builder.constant(value, PRED))

    def _before(self, instruction: Instruction) -> None:
        builder, results, sources = self.builder, instruction.results, instruction.operands
        own = [self.operands[registers] for registers in _operands(instruction)]
        for operand in own:
            builder.emit(Require, [], [operand.is_ready], _REQUIREMENT)
            builder.assign(operand.is_fenced, builder.constant(0, PRED))
            self._known.pop(operand, None)
        is_copy = isinstance(instruction, Move) or (
            isinstance(instruction, Compute) and instruction.op.name in _COPIES
        )
        is_computed = not is_copy or not self._computed.isdisjoint(sources)
        if not own:
            (self._computed.update if is_computed else self._computed.difference_update)(results)
        for operand in self._holders(results):
            if is_computed and operand not in own:
                self._touch(operand, "written")
            elif is_copy and (sources[0] in builder.constants or not operand.is_accumulator):
                self._touch(operand, "used")
        for operand in self._holders(() if is_copy or own else sources):
            if operand.is_accumulator:
                self._touch(operand, "used")

    def _holders(self, registers: tuple[int, ...]) -> list[_Operand]:
        return [operand for it in registers for operand in self.holding.get(it, ())]

    def _touch(self, operand: _Operand, how: str) -> None:
        if self._known.get(operand) not in (how, "written"):
            self._known[operand], ready = how, operand.is_ready
            self.builder.assign(
                ready, ready & operand.is_fenced if how == "used" else ready.like(0)
            )
