"""Variables that an argument about all orders needs for a while. No result may keep one."""

from collections.abc import Iterable, Mapping

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import INDEX_MASK, INPUT, NODE, REFS, Value, source_of
from warpproof.graph.store import Source
from warpproof.graph.taint import Taint
from warpproof.graph.traversal import Step, walk
from warpproof.ir.operations import Operation
from warpproof.ir.types import Lanes, Type


def applied(graph: Graph, op: Operation, operands: list[Value]) -> Value:
    """`apply`, for a dot product of single refs too."""
    if len(operands) <= 3:
        return graph.apply(op, *operands)
    refs = np.array(list(map(graph.as_ref, operands)))
    left, right = refs[:-1].reshape(2, 1, 1, -1)
    return graph.dot_products(op, left, right, refs[None, None, -1:]).item()


class Unknowns(Taint):
    def __init__(self, graph: Graph, name: str) -> None:
        super().__init__(graph)
        self.name = name
        self._firsts: dict[Type, int] = {}
        self._numbers: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._firsts)

    def fresh(self, type: Type, count: int) -> Lanes:
        graph = self.graph
        if not self:  # no older node can have one
            self._scanned, self._vectors_scanned = graph.size, graph.vectors_size
        if type not in self._firsts:
            source = Source(f"{self.name} {len(graph.sources)}", type, 0, self._element)
            source.is_bounded = False
            self._firsts[type] = graph.add_source(source)
            self._numbers.add(source_of(self._firsts[type]))
        source = graph.sources[source_of(first := self._firsts[type])]
        source.length += count
        return np.arange(first + source.length - count, first + source.length)

    def _element(self, index: int) -> str:
        return f"{self.name}[{index & INDEX_MASK}]"

    def is_source(self, refs: Value) -> Value:
        if type(refs) is int:
            return INPUT <= refs < NODE and source_of(refs) in self._numbers
        found = np.zeros(refs.shape, bool)
        for number in self._numbers:
            found |= source_of(refs) == number
        return found

    def is_tainted(self, refs: Lanes) -> Lanes:
        return super().is_tainted(refs) if self else np.zeros(refs.shape, bool)

    def taints(self, value: Value) -> bool:
        return bool(self) and bool(self.is_tainted(self.graph.as_refs(value, 1)).any())

    def above(self, roots: Iterable[int]) -> tuple[list[Step], list[int]]:
        """The nodes between the roots and these variables, operands first, and the variables."""
        refs = np.array(list(roots), REFS)
        steps, uses = walk(self.graph.parts, refs[self.is_tainted(refs)].tolist(), self)
        return steps, [it for it in uses if self.is_source(it)]

    def substituted(self, roots: list[int], values: Mapping[int, Value]) -> list[Value]:
        """The roots, with these values for some variables, or for nodes above them."""
        known = dict(values)
        for ref, op, operands in self.above(roots)[0]:
            if ref not in known and not known.keys().isdisjoint(operands):
                known[ref] = applied(self.graph, op, [known.get(it, it) for it in operands])
        return [known.get(it, it) for it in roots]
