"""Puts one step in the place of each stretch, or of a whole loop that only accumulates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpproof.exec.dispatch import Dispatcher
from warpproof.exec.groups import Group
from warpproof.exec.memory.accesses import Step
from warpproof.exec.stretches import addresses, chains
from warpproof.exec.stretches.leaves import Leaves
from warpproof.exec.stretches.plan import Plan, Planned, may_move, shares_its_base, unconverted
from warpproof.exec.stretches.table import Table
from warpproof.graph.refs import BITS, uniform
from warpproof.ir.instructions import Branch
from warpproof.ir.program import Block

_FEWEST_NODES, _SHORTEST_CHAIN, _LONGEST_CHAIN = 6, 4, 128
_MOST_CELLS_OF_LAPS = 1 << 23


def steps_of(
    dispatcher: Dispatcher,
    block: Block,
    number: int,
    plain: list[Step],
    live_after: int,
    note_lap: Callable[[Group], None],
) -> list[Step]:
    """`plain` has a step for each instruction. A step that goes round again calls `note_lap`."""
    steps, body, plain = addresses.hoisted(block.body, plain)
    last_read = {r: at for at, it in enumerate([*body, block.last]) for r in it.operands}
    plan, start = Plan(dispatcher), 0
    loop: Stretch | None = None
    for at, is_shared in enumerate([*shares_its_base(body), None]):
        while is_shared is None or not plan.takes(body[at], plain[at], is_shared):
            live = [r for r in plan.names if last_read.get(r, -1) >= at or live_after >> r & 1]
            nodes = _joined(plan, live, _SHORTEST_CHAIN)
            loops = number in block.successors and _only_accumulates(plan, live, block)
            if len(nodes) == len(plan.nodes) < _FEWEST_NODES and not loops:
                steps += plain[start:at]
            else:
                steps += [*plan.before, stretch := Stretch(plan, nodes, live)]
                loop = stretch if loops else loop
            plan, start = Plan(dispatcher), at
            if is_shared is None or not may_move(body[at]):
                steps += plain[at : at + 1]
                start = at + 1
                break
    if loop is None:
        return steps
    again = block.last.operands[0], 1 - block.successors.index(number)
    at = steps.index(loop)
    return [Laps(steps[:at], loop, steps[at + 1 :], again, note_lap)]


def _joined(plan: Plan, live: list[int], shortest: int) -> Planned:
    """Bits are compared tree by tree, so there each node stays as it is."""
    if plan.dispatcher.graph.is_bitwise:
        return plan.nodes
    return chains.joined(plan.nodes, [plan.names[register] for register in live], shortest)


def _only_accumulates(plan: Plan, live: list[int], block: Block) -> bool:
    """Whether each lap only lengthens some chains, whose sums nothing else in the loop touches."""
    if not (plan.nodes and isinstance(block.last, Branch) and all(map(may_move, block.body))):
        return False
    nodes, own = _joined(plan, live, 1), set(map(id, plan.tabulated))
    others = [it for it in (*block.body, block.last) if id(it) not in own]
    touched = {register for it in others for register in (*it.operands, *it.results)}
    for name, (_, operands) in nodes.items():
        addend = operands[-1]
        if operands[0][0] != "vector" or addend[0] != "found" or plan.names.get(addend[1]) != name:
            return False
        factors = (unconverted(it) for vector in operands[:2] for it in vector[1:])
        touched.update(it[1] for it in factors if it[0] == "found")
    touched.update(base for base, *_ in plan.loads)
    return touched.isdisjoint(live) and all(plan.names[register] in nodes for register in live)


class Stretch:
    def __init__(self, plan: Plan, nodes: Planned, results: list[int]) -> None:
        self.plan, self.leaves = plan, Leaves(plan)
        self.table = Table(plan, self.leaves, nodes, results)

    def __call__(self, group: Group) -> None:
        if len(group.lanes) <= self.table.most_lanes and (lap := self.leaves.read(group)):
            self.table.build(group, [lap])
        else:
            self.one_by_one(group)

    def one_by_one(self, group: Group) -> None:
        for step in self.plan.one_by_one:
            step(group)


class Laps:
    """Goes round while all lanes do, and then makes one node for each sum."""

    def __init__(
        self,
        before: list[Step],
        stretch: Stretch,
        after: list[Step],
        again: tuple[int, int],
        note_lap: Callable[[Group], None],
    ) -> None:
        """`again` is the register that the branch tests, and the value that leads back."""
        self.before, self.stretch, self.after = before, stretch, after
        self.again, self.note_lap = again, note_lap
        plan, results = stretch.plan, stretch.table.results
        nodes = _joined(plan, results, 1)
        self.leaves, self.table = stretch.leaves, Table(plan, stretch.leaves, nodes, results)
        self.most_laps = _LONGEST_CHAIN // max(len(own[0]) - 1 for _, own in nodes.values())

    def __call__(self, group: Group) -> None:
        laps: list[Any] = []
        most = min(
            self.most_laps, _MOST_CELLS_OF_LAPS // len(self.leaves.names) // len(group.lanes)
        )
        while True:
            for step in self.before:
                step(group)
            if (lap := self.leaves.read(group, laps[0] if laps else None)) is None:
                self._finish(group, laps)
                self.stretch.one_by_one(group)
            else:
                laps.append(lap)
            for step in self.after:
                step(group)
            if lap is None or len(laps) >= most or not self._goes_again(group):
                return self._finish(group, laps)
            self.note_lap(group)

    def _goes_again(self, group: Group) -> bool:
        condition = group[self.again[0]]
        if type(condition) is np.ndarray and condition.dtype is BITS:
            condition = uniform(condition)
        return type(condition) is int and condition == self.again[1]

    def _finish(self, group: Group, laps: list[Any]) -> None:
        if laps:
            (self.table if laps[1:] else self.stretch.table).build(group, laps)
            laps.clear()
