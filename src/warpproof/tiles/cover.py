"""Covers two tensors with classes of tiles, and builds one tile of each class on both sides."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from warpproof.exec.classes.partition import Group, turns
from warpproof.exec.classes.shifts import STILL, Conditions, Index
from warpproof.exec.record import Record
from warpproof.findings import Stop
from warpproof.graph.refs import is_input, source_of
from warpproof.ir.types import Lanes
from warpproof.tiles.demand import Plan
from warpproof.tiles.nodes import Counting, Layout, Tiles, View

_MOST_TILES = 1 << 20
_TILE_OVER_LAUNCHES = 256
"""A smaller one would lie at many different places in a block."""
_MOST_NODES = 1 << 25
_SHARE_OF_THE_TIME = 1 / 3


class Built(Struct):
    """A class's representative."""

    elements: Lanes
    """Their numbers, row by row."""
    cells: Lanes
    refs: Lanes
    """Both have a row for each side."""
    pattern: Lanes
    starts: Lanes
    """Those of all its tiles."""
    shifts: dict[int, Lanes]
    """Where bits are compared: for each input, by its number, how far each tile shifts it."""


def _even_tiles(shape: Sequence[int], has_launches: bool) -> list[Tiles]:
    """As small as may be, and in step with the rows if that can be."""
    size = math.prod(shape)
    least = min(max(-(-size // _MOST_TILES), _TILE_OVER_LAUNCHES if has_launches else 1), size)
    length = 1
    for extent in reversed(shape):
        wanted = -(-least // length)
        divisors = (it for it in range(wanted, min(extent, 16 * wanted)) if not extent % it)
        length *= next(divisors, extent if extent <= 16 * wanted else wanted)
        if length >= least:
            break
    whole, rest = divmod(size, length)
    found = [Tiles(np.arange(length), np.arange(whole) * length)]
    return found + [Tiles(np.arange(rest), np.array([size - rest]))] * bool(rest)


class Cover:
    def __init__(self, record: Record, views: Sequence[View]) -> None:
        """The views have one shape. Tiles follow the last, in its order in memory."""
        self._record, order = record, views[-1].layout.order
        self.order = tuple(order)
        self._views = [it.laid_out(it.layout.permuted(order)) for it in views]
        self._numbers = Layout.plain(views[-1].shape).permuted(order)
        self.built: list[Built] = []
        self.covered, self.gap = 0, ""
        """How many elements are in a class, and why the others are not."""

    def _tiles(self) -> list[Tiles]:
        hints = (it.node.tiles() for it in reversed(self._views) if it.is_whole)
        has_launches = any(it.node.has_launches for it in self._views)
        return next(filter(None, hints), None) or _even_tiles(self._numbers.shape, has_launches)

    def build(self) -> None:
        record, tiles = self._record, self._tiles()
        groups = [Group(at, len(it.starts), it.first) for at, it in enumerate(tiles)]
        seconds = record.budget.remaining * _SHARE_OF_THE_TIME
        for group, conditions in turns(groups, seconds, record.budget):
            if self.built and record.graph.size > _MOST_NODES:
                break
            try:
                self._build(tiles[group.number], group, conditions)
            except Stop as stop:
                if stop.finding.verdict != "unknown" or record.budget.has_run_out:
                    raise
                self.gap = self.gap or stop.finding.message
                group.give_up()
        if not self.gap and self.covered < self._numbers.size:
            self.gap = "the elements fall into too many classes"

    def _build(self, tiles: Tiles, group: Group, conditions: Conditions) -> None:
        shift = conditions.of_members("start", lambda members: tiles.starts[members])
        at = Index(tiles.pattern + tiles.starts[conditions.representative], shift, conditions)
        roots = [(it.node, it.layout.cells(at)) for it in self._views]
        (plan := Plan(self._record, roots)).run()
        refs = np.array([plan.read(node, cells.values) for node, cells in roots])
        elements = self._numbers.cells(at.fixed(at.values)).values
        cells = np.array([it.values for _, it in roots])
        members = group.take(conditions)
        self.covered += len(members) * len(elements)
        shifts = {
            source_of(leaf.first): conditions.values(asked.shift, members)
            for leaf, asked in (plan.leaves.items() if self._record.graph.is_bitwise else ())
            if isinstance(leaf, Counting) and is_input(leaf.first)
        }
        self.built.append(
            Built(elements, cells, refs, tiles.pattern, tiles.starts[members], shifts)
        )

    def numbered(self, pattern: Lanes, starts: Lanes) -> Lanes:
        """The elements of some tiles, with a row for each."""
        flat = Index(starts[:, None] + pattern, STILL, Conditions(0, self._record.budget))
        return self._numbers.cells(flat).values
