"""Makes all the nodes of a stretch at once.

Arithmetic on inputs always makes a node, so the refs of a stretch's results are known before any of
it runs. Its values are laid out as a table, with a row for each value and a column for each lane.
Where all lanes agree, as in a reference with one thread, the table is a list.
"""

from functools import cache
from typing import Any

import numpy as np
from msgspec.structs import astuple

from warpproof.exec.groups import Group
from warpproof.exec.stretches.chains import Vectors, conversion, origin
from warpproof.exec.stretches.leaves import ZERO, Lap, Leaves
from warpproof.exec.stretches.plan import Name, Plan, Planned, unconverted
from warpproof.graph.refs import REFS, uniform
from warpproof.graph.store import Nodes
from warpproof.ir.operations import Operation, chain

_MOST_CELLS, _MOST_CELLS_WITH_CHAINS = 1 << 18, 1 << 23
"""A larger table leaves the cache, and its lanes are enough to pay for a step each."""


class Table:
    """Its rows are the leaves, conversions of loads, the offsets of vectors, and the nodes."""

    def __init__(self, plan: Plan, leaves: Leaves, nodes: Planned, results: list[int]) -> None:
        self.graph, self.results = plan.dispatcher.graph, results
        wanted = [*(it for _, own in nodes.values() for it in own), *map(plan.names.get, results)]
        conversions: dict[tuple[Operation | None, str], dict[Name, None]] = {}
        vectors: dict[tuple[Operation | None, str, int], dict[Name, None]] = {}
        for name in filter(None, wanted):
            if name[0] == "convert":
                conversions.setdefault((conversion(name), origin(name)), {})[name] = None
            elif name[0] == "vector":
                key = conversion(name[1]), origin(name[1]), len(name)
                vectors.setdefault(key, {})[name] = None
        made = [name for own in (*conversions.values(), *vectors.values()) for name in own]
        rows = {name: row for row, name in enumerate([*leaves.names, *made, *nodes])}
        self.first_made = len(leaves.names)
        needed = {
            leaves.places[row][0]
            for it in wanted
            if it and (row := rows[unconverted(it)]) < self.first_made
        }
        self.loads = [(load, leaves.places.index((load, 0))) for load in needed if load is not None]
        """Those that more than vectors need, each with its first row."""
        self.conversions = [
            (self.graph.function(op), [rows[unconverted(name)] for name in own])
            for (op, _), own in conversions.items()
            if op
        ]
        self.vectors = [
            Vectors(leaves, [[rows[unconverted(it)] for it in name[1:]] for name in own], op)
            for (op, *_), own in vectors.items()
        ]
        operands = [[rows[it] for it in (*own, ZERO, ZERO)[:3]] for _, own in nodes.values()]

        def of_laps(laps: int) -> Nodes:
            codes = [
                (chain(op, laps * (len(first) - 1)) if first[0] == "vector" else op).code
                for op, (first, *_) in nodes.values()
            ]
            return Nodes(codes, operands)

        self.nodes = cache(of_laps)
        self.result_rows = [rows[plan.names[register]] for register in results]
        self.height = len(rows)
        self.most_lanes = (_MOST_CELLS_WITH_CHAINS if vectors else _MOST_CELLS) // self.height

    def build(self, group: Group, laps: list[Any]) -> None:
        """From the leaves of one lap, or of several if every node is a chain."""
        (self._all_alike if type(laps[0]) is list else self._in_lanes)(group, laps)

    def _all_alike(self, group: Group, laps: list[list[int]]) -> None:
        table = laps[0]
        for convert, rows in self.conversions:
            table += [convert(table[row]) for row in rows]
        for vectors in self.vectors:
            table += vectors.in_column(laps)
        self.graph.add_column(self.nodes(len(laps)), table)
        group.update(zip(self.results, map(table.__getitem__, self.result_rows)))

    def _in_lanes(self, group: Group, laps: list[Lap]) -> None:
        graph, table = self.graph, np.empty((self.height, len(group.lanes)), REFS)
        for row, value in enumerate(laps[0].found):
            table[row] = value
        for load, row in self.loads:
            refs, which = astuple(laps[0].loaded[load])
            refs.take(which, axis=1, out=table[row : row + len(refs)], mode="clip")
        end = self.first_made
        for convert, rows in self.conversions:
            given = table[rows].ravel()
            converted = graph.as_refs(convert(graph.as_value(given)), len(given))
            table[end : (end := end + len(rows))].ravel()[:] = converted
        for vectors in self.vectors:
            table[end : (end := end + vectors.count)] = vectors.in_lanes(laps, len(group.lanes))
        graph.add_rows(self.nodes(len(laps)), table)
        for register, row in zip(self.results, self.result_rows):
            group[register] = table[row] if row >= end else uniform(graph.as_value(table[row]))
