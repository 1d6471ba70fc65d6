"""Where a debugger stops."""

from collections.abc import Callable

import numpy as np

from warpproof.exec.batch import Batch
from warpproof.exec.groups import Group
from warpproof.findings import InputError, Location
from warpproof.graph.refs import CLOSED
from warpproof.ir import floats
from warpproof.ir.integers import to_signed
from warpproof.ir.types import F64, Lanes
from warpproof.simulator import selection
from warpproof.simulator.conditions import Condition
from warpproof.simulator.events import Filter
from warpproof.simulator.registers import Registers

SPECIALS = [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
SPECIALS += ["%laneid", "%warpid"]


def special(batch: Batch, name: str, lanes: Lanes) -> Lanes:
    values = np.broadcast_to(batch.special(name), len(batch.lanes))
    return np.asarray(values[np.searchsorted(batch.lanes, lanes)], np.int64)


class Breakpoint:
    """It is hit when a thread comes to match, and not again until the thread has ceased to."""

    def __init__(self, line: str | None, only: Filter, condition: Condition | None) -> None:
        self.matches: Callable[[Location], bool] = selection.line(line) if line else lambda _: True
        self.only, self.condition = only, condition
        self._batch: Batch | None = None
        self._matched = np.zeros(0, bool)

    def check(self, catalogues: list[Registers]) -> None:
        known = {name for it in catalogues for name in it.numbers} | {*SPECIALS, "thread", "warp"}
        for name in self.condition.names if self.condition else ():
            if name not in known:
                raise InputError(f"no register is named `{name}`")

    def hit(
        self, location: Location, batch: Batch, group: Group, registers: Registers
    ) -> int | None:
        """A lane, for a group that is about to execute."""
        if batch is not self._batch:
            self._batch, self._matched = batch, np.zeros(len(batch.exists), bool)
        if not self.matches(location):
            self._matched[group.lanes] = False
            return None
        now = self.only.lanes(batch, group.lanes)
        if self.condition and now.any():
            now &= self.condition.holds(lambda name: _read(name, batch, group, registers, now))
        fresh = now & ~self._matched[group.lanes]
        self._matched[group.lanes] = now
        return int(group.lanes[np.argmax(fresh)]) if fresh.any() else None


def _read(name: str, batch: Batch, group: Group, registers: Registers, is_defined: Lanes) -> Lanes:
    """Clears `is_defined` where the register has no value."""
    lanes, graph = group.lanes, group.graph
    if name in ("thread", "warp"):
        return np.asarray(lanes % batch.stride // (batch.warp if name == "warp" else 1))
    if name in SPECIALS:
        return special(batch, name, lanes)
    values, has_value = np.zeros(len(lanes), np.int64), np.zeros(len(lanes), bool)
    for register in registers.numbers.get(name, ()):
        refs, type = graph.as_refs(group[register], len(lanes)), registers.type(register)
        bits = graph.bits_of(np.where(refs < CLOSED, 0, refs))
        if type.is_float:  # so that `== 0.1` means the register's own 0.1
            own = floats.decode(bits, type).astype(np.float64 if type is F64 else np.float32)
        else:
            own = to_signed(bits, type) if type.is_signed else bits.astype(np.int64)
        values = np.where(refs < CLOSED, values.astype(own.dtype), own)
        has_value |= refs >= CLOSED
    is_defined &= has_value
    return values
