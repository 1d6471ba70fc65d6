"""An operator whose every element needs only the same element of its operands."""

from collections.abc import Callable

import numpy as np

from warpproof.exec.classes.shifts import Index
from warpproof.findings import Location
from warpproof.frontend.torch.elements import Elements
from warpproof.graph.build import Graph
from warpproof.ir.types import Lanes
from warpproof.tiles.nodes import Node, Read, Step, Tiles, View


class Elementwise(Node):
    """A function of views that all have its shape, with its cells row by row."""

    def __init__(
        self,
        graph: Graph,
        function: Callable[..., Elements],
        operands: list[View],
        width: int,
        location: Location | None,
    ) -> None:
        super().__init__(operands[0].layout.size, width, [it.node for it in operands])
        self._graph, self._function, self._operands = graph, function, operands
        self._location = location

    def step(self, at: Index) -> Step:
        needs = [(it.node, it.layout.cells(at)) for it in self._operands]

        def compute(read: Read) -> Lanes:
            operands = [
                Elements.stored(self._graph, read(view.node, cells.values), view.type)
                for view, (_, cells) in zip(self._operands, needs)
            ]
            return np.broadcast_to(self._function(*operands).refs, len(at.values))

        return Step(needs, compute)

    def tiles(self) -> list[Tiles] | None:
        alike = (it.node for it in self._operands if it.is_whole and it.node.has_launches)
        return next((it.tiles() for it in alike), None)

    def writer(self, cell: int) -> Location | None:
        return self._location
