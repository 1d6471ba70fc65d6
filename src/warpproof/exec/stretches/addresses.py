"""Runs a block's integer arithmetic as one step, which remembers its results.

An inner loop works the same addresses out again in each lap of an outer one. The same arrays then
also find their spans again.
"""

from collections.abc import Hashable

from warpproof.exec.groups import Group
from warpproof.exec.memory.accesses import Step
from warpproof.graph.refs import Value, is_concrete
from warpproof.ir.instructions import Compute, Instr, Load, Move, Store
from warpproof.ir.operations import is_arithmetic_on_floats

_FEWEST_STEPS = 4
_LANES_REMEMBERED = 1 << 19
_PATIENCE = 128
"""How many more misses than hits it puts up with."""


def hoisted(body: list[Instr], plain: list[Step]) -> tuple[list[Step], list[Instr], list[Step]]:
    """A step for the arithmetic that can come first, if it is worth one, and what is left."""
    read, written, moved, made = set[int](), set[int](), list[int](), set[int]()
    for at, instr in enumerate(body):
        if not isinstance(instr, Compute | Move | Load | Store):
            break
        is_integer = isinstance(instr, Compute) and not (
            is_arithmetic_on_floats(instr.op) or instr.op.name in ("select", "pack", "extract")
        )
        is_free = written.isdisjoint(instr.operands + instr.results) and read.isdisjoint(
            instr.results
        )
        if is_free and (is_integer or (isinstance(instr, Move) and instr.operands[0] in made)):
            moved.append(at)
            made.update(instr.results)
        else:
            read.update(instr.operands)
            written.update(instr.results)
    if len(moved) < _FEWEST_STEPS:
        return [], body, plain
    rest = sorted(set(range(len(body))).difference(moved))
    step = _Remembering([body[at] for at in moved], [plain[at] for at in moved])
    return [step], [body[at] for at in rest], [plain[at] for at in rest]


class _Remembering:
    def __init__(self, body: list[Instr], steps: list[Step]) -> None:
        self.steps, self.patience = steps, _PATIENCE
        self.given: dict[int, None] = {}
        self.made: dict[int, None] = {}
        for instr in body:
            self.given.update((it, None) for it in instr.operands if it not in self.made)
            self.made.update(dict.fromkeys(instr.results))
        self.known: dict[Hashable, tuple[dict[int, Value], list[Value]]] = {}
        """The results, and the operands, which are kept so that their `id` stays their own."""

    def __call__(self, group: Group) -> None:
        if self.patience < 0:
            for step in self.steps:
                step(group)
            return
        given = list(map(group.__getitem__, self.given))
        key = tuple([it if type(it) is int else (id(it),) for it in given])
        if known := self.known.get(key):
            self.patience += 1
            return group.update(known[0])
        self.patience -= 1
        for step in self.steps:
            step(group)
        if len(self.known) * len(self.made) * (len(group.lanes) + 16) > _LANES_REMEMBERED:
            self.known.clear()
        if all(map(is_concrete, given)):
            self.known[key] = {register: group[register] for register in self.made}, given
