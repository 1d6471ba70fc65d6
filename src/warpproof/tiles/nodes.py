"""What a storage holds, as a recipe for any of its cells. A node never changes."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.exec.classes.shifts import Index
from warpproof.findings import Location
from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, REFS, Value
from warpproof.ir.types import Lanes, Type

Read = Callable[["Node", Value], Value]
"""The refs in some of a node's cells."""
_serials = itertools.count()


class Step(Struct):
    """How some cells of a node are made."""

    needs: "list[tuple[Node, Index]]"
    compute: Callable[[Read], Lanes]
    work: int = 0
    """The graph nodes that it makes, where they far outnumber what it needs."""


class Tiles(Struct):
    """Sets of cells that are the same but for where they start."""

    pattern: Lanes
    starts: Lanes
    first: int = 0
    """The one that is best tried first."""


class Node(ABC):
    moves_as_one = True
    """Whether all that is asked of it must shift by one amount."""

    def __init__(self, length: int, width: int, operands: "Sequence[Node]" = ()) -> None:
        self.length, self.width = length, width
        self.serial = next(_serials)
        """It is above those of its operands."""
        self.has_launches: bool = any(it.has_launches for it in operands)

    @abstractmethod
    def step(self, at: Index) -> Step:
        """For distinct cells, in order. It adds the conditions on their shift."""

    def is_same(self, other: "Node") -> bool:
        return self is other

    def tiles(self) -> list[Tiles] | None:
        """All of its cells, if some way to divide them suits it best."""
        return None

    def writer(self, cell: int) -> Location | None:
        return None


class Leaf(Node):
    """One that needs no other."""

    @abstractmethod
    def refs(self, cells: Value) -> Value: ...

    def step(self, at: Index) -> Step:
        return Step([], lambda _: self.refs(at.values))


class Counting(Leaf):
    """An input, or something undefined. A proof holds whichever of its cells are meant."""

    def __init__(self, length: int, width: int, first: int, stride: int = 1) -> None:
        super().__init__(length, width)
        self.first, self.stride = first, stride

    def refs(self, cells: Value) -> Value:
        return self.first + (cells if self.stride == 1 else cells * self.stride)


class Filled(Leaf):
    moves_as_one = False

    def __init__(self, length: int, width: int, ref: int) -> None:
        super().__init__(length, width)
        self.ref = ref

    def refs(self, cells: Value) -> Value:
        return cells * 0 + self.ref

    def is_same(self, other: Node) -> bool:
        return isinstance(other, Filled) and self.ref == other.ref


class Fixed(Leaf):
    """Constants that a function gives."""

    def __init__(self, length: int, width: int, contents: Callable[[Value], Value]) -> None:
        super().__init__(length, width)
        self._contents = contents

    def refs(self, cells: Value) -> Value:
        return self._contents(cells)

    def step(self, at: Index) -> Step:
        at.pinned()
        return super().step(at)


class Table(Fixed):
    """Constants that differ from cell to cell."""

    def __init__(self, graph: Graph, bits: Lanes) -> None:
        def refs(cells: Value) -> Value:
            if type(cells) is int:
                return graph.as_ref(bits.item(cells))
            own = bits[cells].astype(BITS)
            return graph.as_refs(own.ravel(), 0).reshape(own.shape) if own.size else cells

        super().__init__(len(bits), bits.itemsize, refs)
        self._bits = bits

    def is_same(self, other: Node) -> bool:
        return isinstance(other, Table) and np.array_equal(self._bits, other._bits)


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[at + 1 :]) for at in range(len(shape)))


def coordinates(flat: Index, shape: Sequence[int]) -> list[Index]:
    found = []
    for extent in reversed(shape[1:]):
        flat, rest = divmod(flat, extent)
        found.append(rest)
    return [flat, *reversed(found)][: len(shape)]


class Layout(Struct, frozen=True):
    """Where a tensor's elements lie among the cells."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def plain(shape: Sequence[int]) -> "Layout":
        return Layout(tuple(shape), row_major(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> list[int]:
        """The axes, from the one with the longest stride."""
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def permuted(self, order: Sequence[int]) -> "Layout":
        shape, strides = (tuple(it[axis] for axis in order) for it in (self.shape, self.strides))
        return Layout(shape, strides, self.offset)

    def broadcast_to(self, shape: Sequence[int]) -> "Layout":
        own = [stride * (extent > 1) for extent, stride in zip(self.shape, self.strides)]
        return Layout(tuple(shape), (*[0] * len(shape), *own)[len(own) :], self.offset)

    def merged(self) -> "Layout":
        """The same order of cells, with the fewest axes."""
        axes: list[tuple[int, int]] = []
        for extent, stride in zip(self.shape, self.strides):
            if axes and axes[-1][1] == extent * stride:
                extent *= axes.pop()[0]
            axes += [(extent, stride)] * (extent != 1)
        return Layout(tuple(it for it, _ in axes), tuple(it for _, it in axes), self.offset)

    def is_all_of(self, length: int) -> bool:
        """Whether its elements, row by row, are just so many cells in order."""
        return self.size == length and not self.offset and self.merged().strides in ((), (1,))

    def at(self, axes: Sequence[Index], start: Index) -> Index:
        """The cells at these coordinates, which broadcast. `start` is zeros."""
        for axis, stride in zip(axes, self.strides):
            start += axis * stride
        return start + self.offset

    def cells(self, flat: Index) -> Index:
        """Those of the elements that have these numbers, row by row."""
        merged = self.merged()
        return merged.at(coordinates(flat, merged.shape), flat.fixed(np.zeros_like(flat.values)))


class View(Struct, frozen=True):
    """A tensor at one time."""

    node: Node
    layout: Layout
    type: Type

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    def laid_out(self, layout: Layout) -> "View":
        return replace(self, layout=layout)

    @property
    def is_whole(self) -> bool:
        return self.layout.is_all_of(self.node.length)


class Overlay(Node):
    """A node, with a slice of it replaced."""

    def __init__(self, base: Node, layout: Layout, part: Node) -> None:
        """The layout's strides descend, and its axes nest. `part` has its elements row by row."""
        super().__init__(base.length, base.width, [base, part])
        self._base, self._layout, self._part = base, layout.merged(), part

    def _split(self, at: Index) -> tuple[Lanes, Index]:
        """Which are in the slice, and the numbers of those."""
        layout, rest = self._layout, at + -self._layout.offset
        chosen = np.flatnonzero(~(rest < 0))
        rest, number = rest[chosen], at.fixed(np.zeros(len(chosen), REFS))
        for extent, stride in zip((*layout.shape, 1), (*layout.strides, 1)):
            coordinate, rest = divmod(rest, stride)
            is_in = coordinate < extent
            chosen, rest, number = chosen[is_in], rest[is_in], (number * extent + coordinate)[is_in]
        is_inside = np.zeros(len(at.values), bool)
        is_inside[chosen] = True
        return is_inside, number

    def step(self, at: Index) -> Step:
        is_inside, numbers = self._split(at)

        def compute(read: Read) -> Lanes:
            refs = np.empty(len(is_inside), REFS)
            refs[is_inside] = read(self._part, numbers.values)
            refs[~is_inside] = read(self._base, at.values[~is_inside])
            return refs

        return Step([(self._part, numbers), (self._base, at[~is_inside])], compute)
