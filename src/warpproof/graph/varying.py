"""Values that are defined, but depend on the order in which threads run."""

from bisect import bisect_right

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import origin_of
from warpproof.graph.undefined import Poison
from warpproof.ir.operations import select
from warpproof.ir.types import UNSIGNED, Lanes


class Varying(Poison):
    """They count as undefined, so nothing is proved of one. But they are no fault in themselves."""

    def __init__(self, graph: Graph) -> None:
        self._first = graph.add_origin("unknown", self._describe)
        super().__init__(graph, origin_of(self._first))
        self.others = Poison(graph, but=origin_of(self._first))
        self.count = 0
        self._starts: list[int] = []
        self._whats: list[str] = []

    def _describe(self, index: int) -> str:
        what = self._whats[bisect_right(self._starts, index) - 1]
        return f"{what}, which varies from run to run"

    def fresh(self, what: str, count: int) -> Lanes:
        """Each has a ref of its own, so no two count as equal."""
        self._starts.append(self.count)
        self._whats.append(what)
        self.count += count
        return self._first + np.arange(self.count - count, self.count)

    def perhaps(self, what: str, refs: Lanes, bits: int) -> Lanes:
        """For cells that some orders overwrite. One that may stay undefined still shows it."""
        fresh, is_undefined = self.fresh(what, len(refs)), self.others.is_tainted(refs)
        if is_undefined.any():
            own, choose = fresh[is_undefined], select(UNSIGNED[bits])
            fresh[is_undefined] = self.graph.nodes(
                choose.code, len(own), own, own, refs[is_undefined]
            )
        return fresh

    def is_all_that_is_open(self, refs: Lanes) -> Lanes:
        if not self.count:
            return np.zeros(len(refs), bool)
        only: Lanes = self.is_tainted(refs) & ~self.others.is_tainted(refs)
        return only
