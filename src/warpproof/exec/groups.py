"""Threads that stand at one instruction, and their registers."""

from collections.abc import Callable

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, Value, uniform
from warpproof.ir.types import Lanes

PATH = 0
"""The register that holds the condition, on the inputs, under which a lane is here."""
_MAX_DEPTH = 12


class Group(dict[int, Value]):
    """Maps a register to its value in these lanes.

    A group that splits off holds only what it has touched, and fetches the rest from its parent.
    So a short divergence costs nothing for the registers that it does not use.
    """

    __slots__ = ("census", "depth", "graph", "inherited", "lanes", "parent", "picks", "unwritten")

    def __init__(self, graph: Graph, lanes: Lanes, unwritten: Callable[[int], Value]) -> None:
        self.graph, self.lanes, self.unwritten = graph, lanes, unwritten
        self.parent: Group | None = None
        self.picks = lanes
        """Where these lanes are among the parent's."""
        self.depth = 0
        """Steps to the nearest group that does not write back: the first, or a branch's arm."""
        self.inherited: dict[int, Value] = {}
        self.census: dict[int, tuple[int, bool]] = {}

    def __missing__(self, register: int) -> Value:
        if self.parent is None:
            return self.unwritten(register)
        value = self.parent[register]
        if type(value) is not int:
            value = value[self.picks]
            value = uniform(value if value.dtype is BITS else self.graph.as_value(value))
        self[register] = self.inherited[register] = value
        return value

    def _child(self, picks: Lanes, depth: int) -> "Group":
        child = Group(self.graph, self.lanes[picks], self.unwritten)
        child.parent, child.picks, child.depth = self, picks, depth
        return child

    def part(self, chosen: Lanes) -> "Group":
        return self._child(np.flatnonzero(chosen), self.depth + 1)

    def arm(self, chosen: Lanes) -> "Group":
        """A part whose writes stay its own."""
        return self._child(np.flatnonzero(chosen), 0)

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
        positions = np.searchsorted(ancestor.lanes, self.lanes)
        levels = range(self.depth - ancestor.depth)
        for register in set().union(*(self.above(steps).changed() for steps in levels)):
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
        return top._child(self.write_back(top, live), 1)


def merged(first: Group, second: Group, live: int) -> Group:
    depth = min(first.depth, second.depth)
    common, other = first.above(first.depth - depth), second.above(second.depth - depth)
    while common is not other:
        common, other = common.above(1), other.above(1)
    chosen = np.zeros(len(common.lanes), bool)
    chosen[first.write_back(common, live)] = chosen[second.write_back(common, live)] = True
    return common if len(first.lanes) + len(second.lanes) == len(chosen) else common.part(chosen)
