"""Makes one node of each chain of multiply-adds, as a matrix product has them.

The node holds two vectors of factors. Lanes that multiply the same row or column share its vector.
"""

from collections import Counter
from collections.abc import Collection
from itertools import product
from operator import itemgetter

import numpy as np

from warpproof.exec.stretches.leaves import Lap, Leaves
from warpproof.exec.stretches.plan import Name, Planned, unconverted
from warpproof.graph.refs import REFS
from warpproof.ir.operations import Operation
from warpproof.ir.types import F32, Lanes

_MOST_REMEMBERED = 1 << 14
_ODD = 0x9E3779B1


def conversion(name: Name) -> Operation | None:
    return name[2] if name[0] == "convert" else None


def origin(name: Name) -> str:
    """The same for values that are loaded from one base address, and converted alike."""
    raw = unconverted(name)
    code = op.code if (op := conversion(name)) else None
    return repr((raw[: 1 + (raw[0] == "load")], code))


def joined(nodes: Planned, live: Collection[Name], shortest: int) -> Planned:
    """Each chain whose partial sums nothing else needs becomes one `fma` of two vectors."""
    uses = Counter([*live, *(name for _, operands in nodes.values() for name in operands)])
    chains: dict[Name, list[Name]] = {}
    for name, (op, operands) in nodes.items():
        factors, addend = operands[:2], operands[-1]
        is_link = op.name == "fma" and op.type is F32 and not op.situation
        if is_link and nodes.keys().isdisjoint(factors):
            continues = addend in chains and uses[addend] == 1 and nodes[addend][0] is op
            chains[name] = [*(chains.pop(addend) if continues else ()), name]
    result = dict(nodes)
    for last, links in chains.items():
        sides = list(zip(*(sorted(nodes[link][1][:2], key=origin) for link in links)))
        if len(links) >= shortest and all(len({*map(conversion, it)}) == 1 for it in sides):
            vectors = [("vector", *side) for side in sides]
            result[last] = nodes[last][0], [*vectors, nodes[links[0]][1][2]]
            for link in links[:-1]:
                del result[link]
    return result


class Vectors:
    """Some of one length and origin, each given as rows of a table. Later laps lengthen them."""

    def __init__(self, leaves: Leaves, rows: list[list[int]], converted: Operation | None) -> None:
        self.graph, self.count = leaves.graph, len(rows)
        self._convert = converted and self.graph.function(converted)
        self._getters = [itemgetter(*own) for own in rows]
        self._places = [leaves.places[row] for own in rows for row in own]
        loads, within = zip(*self._places)
        self._load, self._within = loads[0] if len({*loads}) == 1 else None, np.array(within)
        self._known: dict[tuple[object, ...], int] = {}
        self._firsts = self._which = np.zeros(0, int)
        """One lane of each kind, and each lane's kind, as they were last time."""

    def _stored(self, vectors: Lanes) -> Lanes:
        graph = self.graph
        if self._convert:
            converted = self._convert(graph.as_value(vectors.ravel()))
            vectors = graph.as_refs(converted, vectors.size).reshape(vectors.shape)
        return graph.add_vectors(vectors)

    def in_column(self, laps: list[list[int]]) -> list[int]:
        """Their offsets, where all lanes agree."""
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        offsets = []
        for getter in self._getters:
            if (offset := self._known.get(refs := tuple(map(getter, laps)))) is None:
                offset = self._known[refs] = self._stored(np.reshape(refs, (1, -1))).item()
            offsets.append(offset)
        return offsets

    def in_lanes(self, laps: list[Lap], lanes: int) -> Lanes:
        """A row of offsets for each."""
        loaded = [] if self._load is None else [lap.loaded[self._load] for lap in laps]
        if loaded and all(it.which is loaded[0].which for it in loaded):
            kept, which = np.array([it.refs for it in loaded])[:, self._within], loaded[0].which
        else:
            refs = np.empty((len(laps) * len(self._places), lanes), REFS)
            for row, (lap, place) in enumerate(product(laps, self._places)):
                refs[row] = lap.row(*place)
            kept, which = self._by_contents(refs), self._which
        vectors = kept.reshape(len(laps), self.count, -1, kept.shape[-1]).transpose(1, 3, 0, 2)
        offsets = self._stored(vectors.reshape(self.count, kept.shape[-1], -1))
        return np.asarray(offsets.take(which, axis=1))

    def _by_contents(self, refs: Lanes) -> Lanes:
        if (kept := self._distinct(refs)) is None:
            keys = np.cumprod(np.full(len(refs), _ODD)) @ refs
            _, self._firsts, self._which = np.unique(keys, return_index=True, return_inverse=True)
        if kept is None and (kept := self._distinct(refs)) is None:
            self._firsts = self._which = np.arange(refs.shape[1])
        return refs if kept is None else kept

    def _distinct(self, refs: Lanes) -> Lanes | None:
        """The first lane of each kind, if the others are indeed the same."""
        if refs.shape[1] != len(self._which):
            return None
        kept = refs.take(self._firsts, axis=1)
        return kept if (kept.take(self._which, axis=1) == refs).all() else None
