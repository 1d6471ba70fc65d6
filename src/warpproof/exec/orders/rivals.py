"""How the threads around a waiting one stand, and the means to change that.

A *rival* is a block, or in a kernel whose threads meet less, a warp or a thread.
"""

from collections.abc import Callable, Iterator

import numpy as np
from msgspec import Struct

from warpproof.exec.batch import WARP
from warpproof.exec.groups import Group
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.ordering.chains import Seated
from warpproof.exec.ordering.clocks import Points
from warpproof.exec.orders.history import Waiter
from warpproof.exec.storage.cells import Dense
from warpproof.graph.refs import REFS, Value
from warpproof.ir.instructions import (
    ActiveMask,
    Asynchronous,
    Barrier,
    Collective,
    Ordering,
    PhaseWait,
)
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes

Parked = dict[int, Group]
"""By the block of the program at whose end they wait."""
Key = int | str
"""A register, or a variable's name."""


class State(Struct):
    """Of some rivals, with a row for each."""

    lanes: Lanes
    places: Lanes
    """Where each lane waits, or -1."""
    values: dict[Key, Lanes]


class Rivals:
    def __init__(self, memory: Memory, program: Program, needed: list[int]) -> None:
        self.memory, self.program, self.needed = memory, program, needed
        self.record, self.graph, self.plan = memory.record, memory.graph, memory.plan
        self.parked: Parked = {}
        self.move: Callable[[int, Lanes, int, dict[int, Value]], None]
        """Takes some lanes from one place to another, with these registers."""
        self.are_seated = False
        instructions = list(program.instructions())
        self._is_possible = not self.plan.polls.has_narrow and not any(
            isinstance(it, Asynchronous | Ordering | PhaseWait)
            or (isinstance(it, Barrier) and not it.waits)
            for it in instructions
        )
        self._meets_in_block = any(isinstance(it, Barrier) for it in instructions) or any(
            it.space == "shared" for it in program.variables
        )
        self._meets_in_warp = any(isinstance(it, Collective | ActiveMask) for it in instructions)

    @property
    def _width(self) -> int:
        return (
            self.memory.batch.stride if self._meets_in_block else WARP if self._meets_in_warp else 1
        )

    def _private(self) -> Iterator[Dense]:
        return (it for it in self.memory.storages.values() if isinstance(it, Dense) and it.stride)

    def _cells(self, storage: Dense, lanes: Lanes) -> Lanes:
        """Each rival's cells."""
        owners = lanes if storage.space == "local" else lanes[:, :1]
        owners = owners[:, self.memory.batch.exists[owners[0]]]
        starts = np.broadcast_to(self.memory.copy_starts(storage, owners.ravel(), 1), owners.size)
        cells = (starts[:, None] + np.arange(0, storage.stride, storage.granule)) // storage.granule
        return np.reshape(cells, (len(lanes), -1))

    def holders(self, lanes: Lanes) -> Iterator[tuple[int, Group, Lanes, Lanes]]:
        """Each group that has some of these lanes: which they are, and their positions in it."""
        for number, group in self.parked.items():
            at = np.searchsorted(group.lanes, lanes).clip(max=len(group.lanes) - 1)
            if (is_here := group.lanes[at] == lanes).any():
                yield number, group, is_here, at[is_here]

    def registers(self, number: int) -> list[int]:
        block = self.program.blocks[number]
        needed = self.needed[block.successors[0]] & ~sum(1 << it for it in block.last.results)
        needed |= sum(1 << it for it in set(block.last.operands))
        return [it for it in range(needed.bit_length()) if needed >> it & 1]

    def state(self, waiters: list[Waiter]) -> State | None:
        """None unless they are rivals that stand alike."""
        width, first = self._width, waiters[0]
        starts = np.array([it.lane - first.lane % width for it in waiters])
        is_alike = all((it.instr, it.operands) == (first.instr, first.operands) for it in waiters)
        if not (self._is_possible and is_alike) or (starts % width).any():
            return None
        lanes = starts[:, None] + np.arange(width)
        state = State(lanes, np.full(lanes.shape, -1), {})
        for number, group, is_here, at in self.holders(lanes):
            state.places[is_here] = number
            for register in self.registers(number):
                table = state.values.setdefault(register, np.zeros(lanes.shape, REFS))
                table[is_here] = self.graph.as_refs(group[register], len(group.lanes))[at]
        state.values |= {it.name: it.cells[self._cells(it, lanes)] for it in self._private()}
        is_known = (state.places >= 0) == self.memory.batch.alive[lanes]
        stand_alike = is_known.all() and (state.places == state.places[0]).all()
        return state if stand_alike and self._have_one_log(lanes) else None

    def open_accesses(self, lanes: Lanes) -> Iterator[set[bytes]]:
        """For each access to shared memory that may yet race, its forms among the rivals."""
        stride = self.memory.batch.stride
        for storage in self._private():
            for entry in storage.log.entries if storage.log else ():
                if np.isin(entry.lanes, lanes).any():
                    table = np.array([entry.lanes % stride, storage.offset_of(entry.starts)])
                    yield {
                        table[:, entry.lanes // stride == it].tobytes()
                        for it in lanes[:, 0] // stride
                    }

    def _have_one_log(self, lanes: Lanes) -> bool:
        forms, now = list(self.open_accesses(lanes)), Points.at(self.memory.clocks.now, lanes)
        clocks = (now.blocks, now.warps, now.rows) if forms else ()
        return all(len(it) == 1 for it in forms) and all((it == it[0]).all() for it in clocks)

    def put(self, state: State, key: Key, values: Lanes) -> None:
        if isinstance(key, str):
            storage = next(it for it in self._private() if it.name == key)
            storage.cells[self._cells(storage, state.lanes)] = values
            return
        for number, group, is_here, at in self.holders(state.lanes):
            if key in self.registers(number):
                refs = self.graph.as_refs(group[key], len(group.lanes)).copy()
                refs[at] = values[is_here]
                group[key] = self.graph.as_value(refs)

    def bits(self, key: Key) -> int:
        if isinstance(key, str):
            return 8 * next(it.granule for it in self._private() if it.name == key)
        return self.program.widths.get(key, 32)

    def link(self, waiters: list[Waiter], state: State, seating: object, cell: int | None) -> None:
        """From here on each counts as another agent."""
        clocks, self.are_seated = self.memory.clocks, True
        clocks.tick()
        clocks.link(Seated(Points.at(clocks.now, state.lanes), waiters[0].lane % self._width, cell))
        for waiter in waiters:
            waiter.seating, waiter.knowledge = seating, None
