"""Threads that stand at one instruction, and their registers."""

from collections.abc import Callable

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, Value, uniform
from warpproof.ir.types import Lanes

PATH = 0
"""The register that holds the condition, on the inputs, under which a lane is here."""
_MAX_DEPTH = 12
_LANES_REMEMBERED = 1 << 15


class Choice:
    """Some of a group's lanes.

    A loop makes one choice again and again. It then gets the very same arrays, so that whatever
    remembers an array's identity still finds it.
    """

    __slots__ = ("_picked", "lanes", "picks")

    def __init__(self, lanes: Lanes, picks: Lanes) -> None:
        self.picks, self.lanes = picks, lanes[picks]
        self._picked: dict[int, tuple[Value, Lanes]] = {}

    def of_bits(self, bits: Lanes) -> Value:
        if (known := self._picked.get(id(bits))) is None:
            if len(self._picked) * (len(bits) + 64) > _LANES_REMEMBERED:
                self._picked.clear()
            known = self._picked[id(bits)] = uniform(bits[self.picks]), bits
        return known[0]


class Group(dict[int, Value]):
    """Maps a register to its value in these lanes.

    A group that splits off holds only what it has touched, and fetches the rest from its parent.
    So a short divergence costs nothing for the registers that it does not use.
    """

    __slots__ = ("census", "choice", "depth", "graph", "inherited", "lanes", "parent", "unwritten")

    def __init__(self, graph: Graph, lanes: Lanes, unwritten: Callable[[int], Value]) -> None:
        self.graph, self.lanes, self.unwritten = graph, lanes, unwritten
        self.parent: Group | None = None
        self.choice: Choice
        """Which of the parent's lanes these are."""
        self.depth = 0
        """Steps to the nearest group that does not write back: the first, or a branch's arm."""
        self.inherited: dict[int, Value] = {}
        self.census: dict[int, tuple[int, bool]] = {}

    def __missing__(self, register: int) -> Value:
        if self.parent is None:
            return self.unwritten(register)
        value = self.parent[register]
        if type(value) is not int:
            is_bits, choice = value.dtype is BITS, self.choice
            value = (
                choice.of_bits(value)
                if is_bits
                else uniform(self.graph.as_value(value[choice.picks]))
            )
        self[register] = self.inherited[register] = value
        return value

    def _child(self, choice: Choice, depth: int) -> "Group":
        child = Group(self.graph, choice.lanes, self.unwritten)
        child.parent, child.choice, child.depth = self, choice, depth
        return child

    def choose(self, chosen: Lanes) -> Choice:
        return Choice(self.lanes, chosen.nonzero()[0])

    def part(self, chosen: Lanes | Choice) -> "Group":
        return self._child(
            chosen if isinstance(chosen, Choice) else self.choose(chosen), self.depth + 1
        )

    def arm(self, chosen: Lanes) -> "Group":
        """A part whose writes stay its own."""
        return self._child(self.choose(chosen), 0)

    def changed(self) -> set[int]:
        inherited = self.inherited
        return {
            register for register, value in self.items() if inherited.get(register) is not value
        }

    def above(self, steps: int) -> "Group":
        group = self
        for _ in range(steps):
            assert group.parent is not None
            group = group.parent
        return group

    def write_back(self, ancestor: "Group", live: int) -> Lanes:
        """Gives an ancestor the live registers that changed since. Returns the lanes' positions."""
        if self.parent is ancestor and self.depth > ancestor.depth:
            positions, changed = self.choice.picks, self.changed()
        else:
            positions = np.searchsorted(ancestor.lanes, self.lanes)
            levels = range(self.depth - ancestor.depth)
            changed = set().union(*(self.above(steps).changed() for steps in levels))
        for register in changed:
            if live >> register & 1:
                ancestor[register] = ancestor.patched(register, positions, self[register])
        return positions

    def patched(self, register: int, positions: Lanes, value: Value) -> Value:
        old, graph = self[register], self.graph
        if len(positions) == len(self.lanes) or (type(old) is type(value) is int and old == value):
            return value
        refs = graph.as_refs(old, len(self.lanes)).copy()
        refs[positions] = graph.as_refs(value, len(positions))
        return graph.as_value(refs)

    def shallow(self, live: int) -> "Group":
        """The same group, without a long line of ancestors."""
        if self.depth < _MAX_DEPTH:
            return self
        top = self.above(self.depth)
        return top._child(Choice(top.lanes, self.write_back(top, live)), 1)


def merged(first: Group, second: Group, live: int) -> Group:
    depth = min(first.depth, second.depth)
    common, other = first.above(first.depth - depth), second.above(second.depth - depth)
    while common is not other:
        common, other = common.above(1), other.above(1)
    own, others = first.write_back(common, live), second.write_back(common, live)
    if len(own) + len(others) == len(common.lanes):
        return common
    chosen = np.zeros(len(common.lanes), bool)
    chosen[own] = chosen[others] = True
    return common.part(chosen)
