"""Sorts the blocks of a launch into classes, by running one block of each.

A fault in any block is then a fault of its representative. What is left to check is that no block
uses what another one writes.
"""

import math
import time
from collections.abc import Callable

import numpy as np
from msgspec import Struct

from warpproof.exec.classes.following import Follower, TooLong
from warpproof.exec.classes.owners import Accesses, Owners
from warpproof.exec.classes.partition import Group, turns
from warpproof.exec.classes.shifts import STILL, Conditions, Shift
from warpproof.exec.record import Record
from warpproof.exec.run import Side, run_side
from warpproof.exec.setup.inputs import Inputs
from warpproof.exec.storage.cells import Paged, Writers
from warpproof.findings import Stop
from warpproof.ir.mangling import demangled
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes
from warpproof.launch.model import Launch

MOST_BLOCKS = 1 << 26
_MOST_RUNS = 1 << 24
_PATIENCE = 2
"""A block that has started may go on for so many times the survey's share of the time."""

Ties = dict[str, int | None]
"""Arrays with one label hold the same, and so must shift alike. Those with None hold constants
that differ, and may not shift. What a block reads there may decide what it does."""


class Written(Struct):
    """What a representative left in one array."""

    elements: Lanes
    refs: Lanes
    writer: Writers


class BlockClass(Struct, eq=False):
    blocks: Lanes
    representative: int
    shifts: dict[str, Lanes]
    """For each array that they access, each block's, in elements."""
    reads: dict[str, Lanes]
    """The elements whose earlier values the representative may need."""
    writes: dict[str, Written]
    nodes: int
    """How many the representative made."""


class Survey:
    def __init__(
        self,
        record: Record,
        inputs: Inputs,
        program: Program,
        launch: Launch,
        role: str,
        ties: Ties,
    ) -> None:
        self._ties = ties
        self._record, self.inputs, self._role = record, inputs, role
        self.program, self.launch, self.total = program, launch, math.prod(launch.grid)
        self.classes: list[BlockClass] = []
        self.owners: dict[str, Owners] = {}
        """For each array that is written."""
        self.doubt = ""
        """Why blocks may depend on each other, if they may."""
        self.are_independent = True
        """Whether those that have a class do not."""
        self.is_in_bounds = False
        """Whether that is known of the blocks that have none, by other means."""
        self._written: set[str] = set()

    @property
    def kernel(self) -> str:
        return (demangled(self.program.name).parts or [self.program.name])[-1]

    @property
    def covered(self) -> int:
        """How many blocks have a class."""
        return sum(len(it.blocks) for it in self.classes)

    @property
    def written(self) -> set[str]:
        """The arrays that are. A block with no class may write any that the others do not read."""
        known = {name for it in self.classes for name in it.writes}
        unread = self.inputs.arrays.keys() - {name for it in self.classes for name in it.reads}
        return known | unread if self.covered < self.total else known

    def take(self, seconds: float) -> None:
        """Raises the fault of any block."""
        budget = self._record.budget
        if self.total > MOST_BLOCKS:
            blocks = f"{self.total:,} blocks, past the limit of {MOST_BLOCKS:,}"
            raise Stop("unknown", f"the grid is too large: it has {blocks}")
        deadline, reason = time.monotonic() + _PATIENCE * seconds, "fall into too many classes"
        try:
            for group, conditions in turns([Group(0, self.total, 0)], seconds, budget):
                follower = Follower(self.inputs, self.launch.grid, conditions, deadline)
                self.classes.append(self._class(follower, conditions, group))
        except TooLong:
            reason = "take too long"
        if self.covered < self.total:
            self.doubt = f"the blocks of `{self.kernel}` {reason}"
        for name in sorted({name for it in self.classes for name in it.writes}):
            self._find_owners(name)

    def run(
        self, inputs: Inputs, blocks: list[int], edit: Callable[[Program], Program] | None = None
    ) -> Side:
        launches = [(self.program, self.launch)]
        side = run_side(
            self._record, inputs, launches, blocks, self._role, edit=edit, written=self._written
        )
        if side.variables.changed():
            raise Stop("unknown", "a kernel that writes a variable needs every block run")
        return side

    def _class(self, follower: Follower, conditions: Conditions, group: Group) -> BlockClass:
        graph, arrays = self._record.graph, self.inputs.arrays
        start = graph.size
        side = self.run(self.inputs, [conditions.representative], follower.followed)
        follower.finish()
        reads, writes = {name: follower.reads(name) for name in follower.shifts}, {}
        leaders: dict[int | None, Shift] = {None: STILL}
        for name in (it for it in reads if it in self._ties and len(reads[it])):
            shift = follower.shifts[name]
            conditions.pin(shift - leaders.setdefault(self._ties[name], shift))
        for name, array in arrays.items():
            if array.variable:  # nothing follows the reads of constant memory
                conditions.pin(follower.shifts.setdefault(name, STILL))
                reads[name] = np.arange(array.length)
            if isinstance(storage := side.arrays[name], Paged) and storage.stores:
                if storage.is_read or storage.granule < array.width:  # it may keep some bytes
                    reads[name] = np.union1d(reads[name], storage.written_elements())
                elements = storage.written_elements()
                writes[name] = Written(
                    elements, storage.elements(elements), storage.writers(array.width)
                )
        self._written.update(writes)
        blocks = group.take(conditions)
        shifts = {
            name: conditions.values(shift, blocks) // arrays[name].width
            for name, shift in follower.shifts.items()
        }
        reads = {name: it for name, it in reads.items() if len(it)}
        return BlockClass(
            blocks, conditions.representative, shifts, reads, writes, graph.size - start
        )

    def _find_owners(self, name: str) -> None:
        own = [it for it in self.classes if name in it.shifts]
        writes = [
            Accesses(it.blocks, it.shifts[name], it.writes[name].elements)
            for it in own
            if name in it.writes
        ]
        reads = [
            Accesses(it.blocks, it.shifts[name], it.reads[name]) for it in own if name in it.reads
        ]
        if sum(it.count for it in (*writes, *reads)) > _MOST_RUNS:
            self.doubt = f"the accesses of `{self.kernel}` to `{name}` are too scattered"
            self.are_independent = False
        elif rivals := self.owners.setdefault(name, Owners(writes)).rivals(reads):
            self.run(self.inputs, sorted(rivals))  # which raises their race, if it is one
            self.doubt = f"the blocks of `{self.kernel}` share elements of `{name}`"
            self.are_independent = False
