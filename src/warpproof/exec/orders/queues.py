"""Rivals that come back to a counter for more work, in every way of sharing it out.

Each draw starts a *task*, as an agent of its own that may use nothing that ever differs between
draws. Then it does not matter who has which. Where the first draw has an instruction to itself, one
run starts every task from there, and another from the loop's. Each task must do the same in both.
"""

from collections import defaultdict

import numpy as np

from warpproof.exec.orders.history import Cell, Waiter
from warpproof.exec.orders.rivals import Rivals, State
from warpproof.exec.orders.tree import Tree
from warpproof.exec.plan import Refined
from warpproof.exec.storage.cells import Paged
from warpproof.findings import Location
from warpproof.graph.refs import REFS
from warpproof.ir.types import Lanes


class Queues:
    def __init__(self, rivals: Rivals, tree: Tree) -> None:
        self.rivals, self.memory, self.plan, self.tree = rivals, rivals.memory, rivals.plan, tree
        places = sorted(self.plan.queues, key=lambda it: it.line)
        self._start = places[tree.choose(0, len(places)).taken] if places else None
        """Where this run starts each task."""
        self._cells: set[Cell] = set()
        self._has_learnt = False

    def seat(self, waiters: list[Waiter]) -> list[Waiter]:
        """Gives those that it has moved to another instruction."""
        alike, moved = defaultdict(list), []
        for waiter in waiters:
            if waiter.instr.location in self.plan.queues and waiter.seating is None:
                alike[waiter.cell, waiter.instr.location].append(waiter)
        for (cell, place), own in alike.items():
            state = self.rivals.state(own)
            if state is None or any(self.rivals.open_accesses(state.lanes)):
                raise self.plan.unseat()
            name = cell.storage.name, cell.storage.offset_of(cell.position)
            draw = getattr(own[0].instr, "update", None), own[0].operands
            if self.plan.learnt.setdefault((name, "draw"), draw) != draw:
                raise self.plan.unseat()
            self._learn(name, place, state)
            self._cells.add(cell)
            for key in self.plan.queues[place] & state.values.keys():
                self.rivals.put(state, key, self._anything(state.values[key]))
            if place != self._start and (usual := self.plan.learnt.get((name, self._start))):
                self._move(state, usual)
                moved += own
            self.rivals.link(own, state, cell, None)
        return moved

    def _anything(self, like: Lanes) -> Lanes:
        return np.full(like.shape, self.memory.record.varying.fresh("what a rival kept", 1).item())

    def _learn(self, name: object, place: Location, state: State) -> None:
        """What differs from the first draw there. A variable is held against the first of all."""
        self._has_learnt |= (name, place) not in self.plan.learnt
        usual, first = (self.plan.learnt.setdefault(it, state) for it in ((name, place), name))
        if not np.array_equal(usual.places[0], state.places[0]):
            raise self.plan.unseat()
        if not np.array_equal(first.places[0] < 0, state.places[0] < 0):
            raise self.plan.unseat()
        for key, values in state.values.items():
            known = (first if isinstance(key, str) else usual).values.get(key, values[:, :0])[0]
            if key not in self.plan.queues[place] and not self._is_usual(known, values):
                stale = (
                    self.plan.queues.values() if isinstance(key, str) else [self.plan.queues[place]]
                )
                for own in stale:
                    own.add(key)
                self._has_learnt = True

    def _is_usual(self, known: Lanes, values: Lanes) -> bool:
        if known.shape != values[0].shape:
            return False
        pairs = np.broadcast_arrays(known, values)
        return bool(self.memory.record.shapes.are_alike(pairs[0].ravel(), pairs[1].ravel()).all())

    def _move(self, state: State, usual: State) -> None:
        assert self._start is not None
        rivals, stale, lanes = self.rivals, self.plan.queues[self._start], state.lanes
        targets = np.broadcast_to(usual.places[0], lanes.shape)
        for source, target in set(zip(state.places[0].tolist(), usual.places[0].tolist())) - {
            (-1, -1)
        }:
            chosen = (state.places == source) & (targets == target)
            order, values = np.argsort(lanes[chosen]), {}
            for key in rivals.registers(target):
                refs = np.broadcast_to(usual.values[key][0], lanes.shape)[chosen][order]
                values[key] = rivals.graph.as_value(self._anything(refs) if key in stale else refs)
            rivals.move(source, np.isin(rivals.parked[source].lanes, lanes[chosen]), target, values)

    def _accesses(self) -> list[bytes]:
        """Each task's to global memory, with its condition and what it stores."""
        record, clocks, found = self.memory.record, self.memory.clocks, []
        for storage in self.memory.storages.values():
            rows = [np.zeros((6, 0), REFS)]
            for entry in storage.log.entries if isinstance(storage, Paged) and storage.log else ():
                kind = entry.kind, entry.size, entry.scope
                count, epoch = len(entry.lanes), clocks.epoch(entry.moment.time)
                for at, value in enumerate([entry.condition, *entry.values]):
                    refs = record.shapes.of(record.graph.as_refs(value, count))
                    columns = (
                        entry.lanes,
                        epoch,
                        storage.offset_of(entry.starts),
                        hash(kind),
                        at,
                        refs,
                    )
                    rows.append(np.array(np.broadcast_arrays(*columns)))
            found.append(np.unique(np.hstack(rows), axis=1, return_counts=True))
        return [it.tobytes() for pair in found for it in pair]

    def finish(self, events: list[Waiter]) -> None:
        if self._has_learnt:
            raise Refined
        if self._cells and any(it.cell not in self._cells or not it.seating for it in events):
            raise self.plan.unseat()
        if self._cells and len(self.plan.queues) > 1:
            if self.tree.is_first:
                self.plan.learnt["accesses"] = self._accesses()
            elif self.plan.learnt["accesses"] != self._accesses():
                raise self.plan.unseat()
