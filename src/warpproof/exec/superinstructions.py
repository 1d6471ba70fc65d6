"""Runs the body of an inner loop, a stretch of loads and float arithmetic, as one step.

Arithmetic on inputs always makes a node, so the refs of a stretch's results are known before any of
it runs. Its values are laid out as a table, with a row for each value and a column for each lane,
and all of its nodes are written at once. Where that does not hold, its instructions run one by one.
"""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import numpy as np

from warpproof.exec.dispatch import Dispatcher
from warpproof.exec.groups import Group
from warpproof.exec.memory.accesses import Step
from warpproof.exec.storage.sites import Site, Sites
from warpproof.graph.refs import CLOSED, REFS, Value, uniform
from warpproof.graph.store import Nodes
from warpproof.ir.instructions import Compute, Instr, Load, Move
from warpproof.ir.operations import Operation, is_arithmetic_on_floats
from warpproof.ir.program import Block
from warpproof.ir.types import Lanes

_FEWEST_LOADS, _FEWEST_NODES = 3, 6
_MOST_CELLS = 1 << 18
"""A larger table leaves the cache, and its lanes are enough to pay for a step each."""
_PATIENCE = 8

_Name = tuple[Any, ...]
"""Of a value: a register as the stretch finds it, a load, its conversion, or a node."""
_ZERO: _Name = ("zero",)


def steps_of(
    dispatcher: Dispatcher, block: Block, plain: list[Step], live_after: int
) -> list[Step]:
    """The block's steps, with one in the place of each stretch."""
    last_read = {r: at for at, it in enumerate([*block.body, block.last]) for r in it.operands}
    steps: list[Step] = []
    plan, start = _Plan(dispatcher), 0
    for at, is_shared in enumerate([*_shares_its_base(block.body), None]):
        while is_shared is None or not plan.takes(block.body[at], plain[at], is_shared):
            if len(plan.nodes) < _FEWEST_NODES:
                steps += plain[start:at]
            else:
                live = [r for r in plan.names if last_read.get(r, -1) >= at or live_after >> r & 1]
                steps += [*plan.before, _Stretch(plan, live)]
            plan, start = _Plan(dispatcher), at
            if is_shared is None or not _may_move(block.body[at]):
                steps += plain[at : at + 1]
                start = at + 1
                break
    return steps


def _may_move(instr: Instr) -> bool:
    if isinstance(instr, Load):
        return instr.access.scope is None and not instr.access.is_volatile
    return isinstance(instr, Compute | Move)


def _shares_its_base(body: list[Instr]) -> Iterator[bool]:
    """For each instruction, whether it is one of several loads from one address plus offsets."""
    versions, keys = Counter[int](), list[object]()
    for instr in body:
        is_load = isinstance(instr, Load) and instr.access.size < 8
        keys.append((instr.operands, versions[instr.operands[0]]) if is_load else None)
        versions.update(instr.results)
    counts = Counter(key for key, it in zip(keys, body) for _ in it.results)
    return (key is not None and counts[key] >= _FEWEST_LOADS for key in keys)


class _Plan:
    """Sorts instructions into those of the table, and others that can run before them all."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.before: list[Step] = []
        self.one_by_one: list[Step] = []
        self.names: dict[int, _Name] = {}
        """What the table's instructions have put in each register."""
        self.found: dict[int, None] = {}
        self.loads: dict[tuple[int, str, int], list[Site]] = {}
        self.conversions: dict[tuple[object, Operation], dict[_Name, None]] = {}
        self.nodes: list[tuple[Operation, list[_Name]]] = []
        self._read: set[int] = set()

    def takes(self, instr: Instr, step: Step, shares_base: bool) -> bool:
        if not _may_move(instr):
            return False
        if made := self._tabulate(instr, shares_base):
            self._read.update(instr.operands)
            self.names.update(zip(instr.results, made))
            self.one_by_one.append(step)
        elif self._read.isdisjoint(instr.results) and not self.names.keys() & (
            instr.results + instr.operands
        ):
            self.before.append(step)
        else:
            return False
        return True

    def _tabulate(self, instr: Instr, shares_base: bool) -> list[_Name]:
        first = self.names.get(instr.operands[0])
        if isinstance(instr, Move):
            return [first] if first else []
        if isinstance(instr, Load):
            if first or not shares_base:
                return []
            key = instr.operands[0], instr.access.space, instr.access.size
            sites = self.loads.setdefault(key, [])
            sites.append(Site(instr.access, len(instr.results), instr.location))
            return [("load", key, len(sites) - 1, n) for n in range(len(instr.results))]
        assert isinstance(instr, Compute)
        operation = instr.op
        is_narrow = all(type.bits < 64 for type in (operation.type, *operation.operands))
        if not (is_arithmetic_on_floats(operation) and is_narrow) or self.dispatcher.is_butterfly(
            instr
        ):
            return []
        if operation.name == "convert" and not first:
            return []
        if operation.name == "convert" and first and first[0] == "load":
            name = ("convert", first, operation)
            self.conversions.setdefault((first[1], operation), {})[name] = None
            return [name]
        self.found.update(dict.fromkeys(r for r in instr.operands if r not in self.names))
        self.nodes.append((operation, [self.names.get(r, ("found", r)) for r in instr.operands]))
        return [("node", len(self.nodes) - 1)]


class _Stretch:
    def __init__(self, plan: _Plan, results: list[int]) -> None:
        self.memory, self.graph = plan.dispatcher.memory, plan.dispatcher.graph
        self.found, self.one_by_one = list(plan.found), plan.one_by_one
        self.loads = [(key[0], Sites(sites)) for key, sites in plan.loads.items()]
        names = [_ZERO, *(("found", register) for register in plan.found)]
        for key, sites in plan.loads.items():
            names += [("load", key, at, n) for at, it in enumerate(sites) for n in range(it.count)]
        names += [name for converted in plan.conversions.values() for name in converted]
        self.leaves = len(names)
        names += [("node", at) for at in range(len(plan.nodes))]
        rows = {name: row for row, name in enumerate(names)}
        self.conversions = [
            (self.graph.function(operation), [rows[name[1]] for name in converted])
            for (_, operation), converted in plan.conversions.items()
        ]
        operands = [[rows[it] for it in (*own, _ZERO, _ZERO)[:3]] for _, own in plan.nodes]
        self.nodes = Nodes([it.code for it, _ in plan.nodes], operands)
        # A node over another is open, and differs from lane to lane if that one does.
        heads = [own for own in operands if max(own) < self.leaves]
        self.heads, self.head_rows = [itemgetter(*own) for own in heads], np.array(heads)
        likeliest = sorted({max(own) for own in heads})
        self.likely_open = itemgetter(*likeliest, likeliest[0])
        self.results = results
        self.result_rows = [rows[plan.names[register]] for register in self.results]
        self.height, self.patience = len(names), _PATIENCE

    def __call__(self, group: Group) -> None:
        if self.patience and len(group.lanes) * self.height <= _MOST_CELLS:
            found = [group[register] for register in self.found]
            read, lanes = self.memory.read_together, group.lanes
            loaded = [read(sites, lanes, group[base]) for base, sites in self.loads]
            kinds = {*map(type, found), *map(type, loaded)}
            if type(None) not in kinds and (
                self._in_lanes if np.ndarray in kinds else self._all_alike
            )(group, found, loaded):
                self.patience = _PATIENCE
                return
            self.patience -= 1
        for step in self.one_by_one:
            step(group)

    def _all_alike(self, group: Group, found: list[int], loaded: list[Any]) -> bool:
        """The table has one column, as for a reference in one thread. Lists are then faster."""
        table = [0, *found]
        for refs in loaded:
            table += refs
        for convert, rows in self.conversions:
            table += [convert(table[row]) for row in rows]
        is_in_doubt = max(self.likely_open(table)) >= CLOSED
        if is_in_doubt and max(min(operands(table)) for operands in self.heads) >= CLOSED:
            return False
        self.graph.add_column(self.nodes, table)
        group.update(zip(self.results, map(table.__getitem__, self.result_rows)))
        return True

    def _in_lanes(self, group: Group, found: list[Value], loaded: list[Any]) -> bool:
        graph, table = self.graph, np.empty((self.height, len(group.lanes)), REFS)
        for row, value in enumerate((0, *found)):
            table[row] = value
        end = 1 + len(found)
        for refs in loaded:
            table[end : (end := end + len(refs))] = np.reshape(refs, (len(refs), -1))
        for convert, rows in self.conversions:
            given = table[rows].ravel()
            converted = graph.as_refs(convert(graph.as_value(given)), len(given))
            table[end : (end := end + len(rows))].ravel()[:] = converted
        if not self._always_makes_nodes(table[:end]):
            return False
        graph.add_rows(self.nodes, table)
        for register, row in zip(self.results, self.result_rows):
            group[register] = table[row] if row >= end else uniform(graph.as_value(table[row]))
        return True

    def _always_makes_nodes(self, leaves: Lanes) -> bool:
        """Nothing may fold, and lanes that would share their nodes are left to do so."""
        is_open = leaves.max(axis=1) < CLOSED
        differs = leaves[:, 0] != leaves[:, 1] if leaves.shape[1] > 1 else is_open
        return bool(np.array([is_open, differs])[:, self.head_rows].any(axis=2).all())
