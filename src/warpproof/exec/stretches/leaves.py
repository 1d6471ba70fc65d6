"""What a stretch starts from: the registers that it finds, and what it loads."""

from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import Struct

from warpproof.exec.groups import Group
from warpproof.exec.storage.sites import Loaded, Sites
from warpproof.exec.stretches.plan import Name, Plan, unconverted
from warpproof.graph.refs import CLOSED, REFS, Value, is_open

ZERO: Name = ("zero",)
_PATIENCE = 8


class Lap(Struct):
    """The leaves of one run, where lanes differ. Where all agree, they are a list of refs."""

    found: list[Value]
    loaded: list[Loaded]

    def row(self, load: int | None, at: int) -> Value:
        if load is None:
            return self.found[at]
        return self.loaded[load].refs[at].take(self.loaded[load].which)


class Leaves:
    def __init__(self, plan: Plan) -> None:
        self.memory, self.graph = plan.dispatcher.memory, plan.dispatcher.graph
        self.found, self.patience = list(plan.found), _PATIENCE
        self.loads = [(key[0], Sites(sites)) for key, sites in plan.loads.items()]
        self.names = [ZERO, *(("found", register) for register in plan.found)]
        self.places: list[tuple[int | None, int]] = [(None, at) for at in range(len(self.names))]
        """For each, its load if it has one, and its row there."""
        for number, (key, sites) in enumerate(plan.loads.items()):
            own = [("load", key, at, n) for at, it in enumerate(sites) for n in range(it.count)]
            self.names += own
            self.places += [(number, at) for at in range(len(own))]
        rows = {name: row for row, name in enumerate(self.names)}
        # A node over another is open, and differs from lane to lane if that one does.
        heads = [
            [rows[unconverted(it)] for it in (*own, ZERO, ZERO)[:3]]
            for _, own in plan.nodes.values()
            if plan.nodes.keys().isdisjoint(own)
        ]
        self.heads, self.head_rows = [itemgetter(*own) for own in heads], np.array(heads)
        likeliest = sorted({max(own) for own in heads})
        self.likely_open = itemgetter(*likeliest, likeliest[0])
        self._zeros = np.zeros(0, int)

    def read(self, group: Group, first: Lap | list[int] | None = None) -> Any:
        """None if the instructions must run one by one. `first` is an earlier lap of the loop."""
        if not self.patience:
            return None
        found = [0, *map(group.__getitem__, self.found)]
        read, lanes, lap = self.memory.read_together, group.lanes, None
        loaded: list[Any] = [read(sites, lanes, group[base]) for base, sites in self.loads]
        kinds = {*map(type, found), *map(type, loaded)}
        if kinds <= {int, list} and type(first) is not Lap:
            lap = self._all_alike(found, loaded, first is None)
        elif type(None) not in kinds and type(first) is not list:
            lap = self._in_lanes(len(lanes), found, loaded, first is None)
        self.patience = self.patience - 1 if lap is None else _PATIENCE
        return lap

    def _all_alike(self, table: list[int], loaded: list[list[int]], is_first: bool) -> Any:
        for refs in loaded:
            table += refs
        is_in_doubt = is_first and max(self.likely_open(table)) >= CLOSED
        may_fold = is_in_doubt and max(min(operands(table)) for operands in self.heads) >= CLOSED
        return None if may_fold else table

    def _in_lanes(self, count: int, found: list[Value], loaded: list[Any], is_first: bool) -> Any:
        if len(self._zeros) != count:
            self._zeros = np.zeros(count, int)
        spread = [
            it if type(it) is Loaded else Loaded(np.array(it, REFS)[:, None], self._zeros)
            for it in loaded
        ]
        lap = Lap(found, spread)
        return lap if not is_first or self._always_makes_nodes(lap, min(count - 1, 1)) else None

    def _always_makes_nodes(self, lap: Lap, second: int) -> bool:
        """Nothing may fold, and lanes that would share their nodes are left to do so."""
        differs = [type(it) is not int and it.item(0) != it.item(second) for it in lap.found]
        opens = list(map(is_open, lap.found))
        for it in lap.loaded:
            opens += (it.refs.max(axis=1) < CLOSED).tolist()
            differs += (it.refs[:, it.which[0]] != it.refs[:, it.which[second]]).tolist()
        wanted = np.array([opens, differs if second else opens])
        return bool(wanted[:, self.head_rows].any(axis=2).all())
