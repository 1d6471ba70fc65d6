"""The results of atomics that commute, while nothing tells one from another.

Such a *ticket* is a variable with a known set of values. Where a branch or an address does differ
between two of them, the plan gets a cut there, and threads then draw each side of it apart.
"""

import numpy as np
from msgspec import Struct

from warpproof.exec.plan import Plan, Refined
from warpproof.findings import Location
from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, CLOSED, REFS
from warpproof.graph.unknowns import Unknowns
from warpproof.ir.types import Lanes, Type


class Draw(Struct, eq=False):
    place: Location
    values: Lanes
    levels: Lanes
    """For each value, how many have drawn before."""
    first: int = 0


class Tickets(Unknowns):
    def __init__(self, graph: Graph, plan: Plan) -> None:
        super().__init__(graph, "a ticket")
        self.plan = plan
        self._draws: dict[int, Draw] = {}

    def draw(self, type: Type, count: int, draw: Draw) -> list[int]:
        refs: list[int] = self.fresh(type, count).tolist()
        draw.first = refs[0]
        self._draws |= dict.fromkeys(refs, draw)
        return refs

    def like(self, ref: int) -> int:
        """One ticket for all of a draw."""
        return self._draws[ref].first if ref in self._draws else ref

    def outcomes(self, ref: int) -> tuple[Lanes | None, list[Draw]]:
        """Its bits for each value of the one ticket in it, if nothing else has a say."""
        tickets = self.above([ref])[1]
        draws, graph = [self._draws[it] for it in tickets], self.graph
        if len(draws) > 1:
            return None, draws
        (value,) = self.substituted([ref], {tickets[0]: draws[0].values})
        refs = graph.as_refs(value, len(draws[0].values))
        return graph.bits_of(refs) if refs.min() >= CLOSED else None, draws

    def constant(self, ref: int) -> int | None:
        bits = self.outcomes(ref)[0]
        return bits.item(0) if bits is not None and (bits == bits[0]).all() else None

    def _cut(self, draw: Draw, bits: Lanes | None) -> None:
        levels, firsts = np.unique(draw.levels, return_index=True)
        if bits is None or (bits != bits[firsts][draw.levels - levels[0]]).any():
            self.plan.singles.add(draw.place)
        else:
            cuts = levels[1:][bits[firsts][1:] != bits[firsts][:-1]]
            self.plan.cuts.setdefault(draw.place, set()).update(cuts.tolist())

    def settled(self, refs: Lanes) -> Lanes:
        """With no tickets left in them. Raises `Refined` if one matters."""
        if not (is_tainted := self.is_tainted(refs)).any():
            return refs
        distinct, which = np.unique(refs[is_tainted], return_inverse=True)
        values, is_refined = np.zeros(len(distinct), BITS), False
        for at, ref in enumerate(distinct.tolist()):
            bits, draws = self.outcomes(ref)
            if bits is not None and (bits == bits[0]).all():
                values[at] = bits[0]
                continue
            is_refined = True
            for draw in draws:
                self._cut(draw, bits)
        if is_refined:
            raise Refined
        settled = np.array(refs, REFS)
        settled[is_tainted] = self.graph.as_refs(values, 0)[which]
        return settled
