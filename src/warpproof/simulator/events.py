"""Turns the machine's steps into events for each thread, and keeps those that were asked for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, get_args

import numpy as np
from msgspec import Struct

from warpproof.exec.batch import Batch, coordinates
from warpproof.exec.simulation import Executed, Touch
from warpproof.exec.storage.cells import Storage
from warpproof.findings import InputError, Location
from warpproof.ir.instructions import Branch, Exit
from warpproof.ir.types import Lanes
from warpproof.launch.model import Array, Triple
from warpproof.observations import EventKind, Hook, TraceEvent
from warpproof.simulator import selection
from warpproof.simulator.arrays import number
from warpproof.simulator.registers import UNDEFINED, Catalogue
from warpproof.simulator.selection import Region

KINDS: tuple[str, ...] = get_args(EventKind)
_KINDS: dict[type, str] = {Branch: "branch", Exit: "exit"}


class Filter(Struct):
    """An event must match some entry of each list that has any."""

    threads: selection.Spans = []
    warps: selection.Spans = []
    blocks: list[Triple] = []
    lines: list[Callable[[Location], bool]] = []
    addresses: list[Region] = []
    kinds: list[str] = []

    @classmethod
    def parse(cls, texts: Sequence[str]) -> "Filter":
        """Each reads like `thread=0-3`."""
        only = cls()
        for text in texts:
            key, _, value = (part.strip() for part in text.partition("="))
            if key in ("thread", "warp"):
                (only.threads if key == "thread" else only.warps).extend(
                    selection.spans(value, key)
                )
            elif key == "block":
                only.blocks.append(selection.block(value))
            elif key == "line":
                only.lines.append(selection.line(value))
            elif key == "address":
                only.addresses.append(Region.parse(value))
            elif key == "kind" and set(value.split(",")) <= set(KINDS):
                only.kinds += value.split(",")
            else:
                keys = f"thread, warp, block, line, address, or kind ({', '.join(KINDS)})"
                raise InputError(f"filter `{text}`: write KEY=VALUE, with the key {keys}")
        return only

    def lanes(self, batch: Batch, lanes: Lanes) -> Lanes:
        chosen, threads = np.ones(len(lanes), bool), lanes % batch.stride
        for numbers, spans in ((threads, self.threads), (threads // batch.warp, self.warps)):
            if spans:
                chosen &= selection.within(numbers, spans)
        if self.blocks:
            wanted = [coordinates(it, batch.launch.grid) in self.blocks for it in batch.blocks]
            chosen &= np.array(wanted)[lanes // batch.stride]
        return chosen

    def wants(self, kind: str) -> bool:
        is_access = kind in ("read", "write", "atomic")
        return kind in (self.kinds or KINDS) and (is_access or not self.addresses)


def extent_of(
    region: Region, storage: Storage, arrays: Sequence[Array], size: int
) -> tuple[int, int]:
    """Compilers declare variables as bytes, so there an index counts accesses of `size`."""
    for array in arrays:
        if array.name == storage.name and storage.type is not None:
            return region.in_array(array)
    width = storage.width if storage.width > 1 else size
    return region.extent((max(storage.size // width, 1),), width)


class Events:
    """An observer that calls hooks."""

    def __init__(self, hooks: Sequence[Hook], only: Filter) -> None:
        self.hooks, self.only, self._registers = hooks, only, Catalogue()
        self.arrays: Sequence[Array] = ()
        self.launches = self.steps = 0
        """Of earlier executions in the same run."""

    def __call__(self, step: Executed) -> None:
        self._registers(step.program).learn(step)
        if not self.only.lines or any(matches(step.location) for matches in self.only.lines):
            for event in self._events(step):
                for hook in self.hooks:
                    hook(event)

    def _event(self, step: Executed, kind: Any, lane: int, **fields: Any) -> TraceEvent:
        batch = step.batch
        return TraceEvent(
            step=self.steps + step.number,
            kind=kind,
            launch=self.launches + step.launch,
            block=selection.block_of(batch, lane),
            thread=lane % batch.stride,
            location=step.location,
            **fields,
        )

    def _events(self, step: Executed) -> Iterator[TraceEvent]:
        for touch in step.touches:
            if self.only.wants(touch.kind):
                yield from self._accesses(step, touch)
        registers, last = self._registers(step.program), step.parts[-1]
        chosen = np.flatnonzero(self.only.lanes(step.batch, step.lanes))
        pairs = list(zip(chosen.tolist(), step.lanes[chosen].tolist()))
        kind = _KINDS.get(type(last.instruction), "") if step.stage == "whole" else step.stage
        for at, lane in pairs if kind in KINDS and self.only.wants(kind) else ():
            fields: dict[str, Any] = {}
            if kind == "branch":
                fields["value"] = step.bits(last.operands[0], at)
            elif kind == "release" and (cause := step.causes[at]):
                fields["by_thread"] = cause.lane % step.batch.stride
                fields["by_location"] = cause.location
            yield self._event(step, kind, lane, **fields)
        for register, value in registers.results(step) if self.only.wants("register") else ():
            name = registers.names[register]
            for at, lane in pairs:
                bits = step.bits(value, at)
                shown = registers.value(register, bits)
                yield self._event(step, "register", lane, name=name, value=shown, bits=bits)

    def _accesses(self, step: Executed, touch: Touch) -> Iterator[TraceEvent]:
        storage, size = touch.storage, touch.size
        regions = [it for it in self.only.addresses if it.name == storage.name]
        if self.only.addresses and not regions:
            return
        extents = [extent_of(it, storage, self.arrays, size) for it in regions]
        spans = [(start - size + 1, start + length - 1) for start, length in extents]
        type = self._registers(step.program).memory_type(step, storage.type, size)
        is_wanted = self.only.lanes(step.batch, touch.lanes)
        for position, value in enumerate(touch.values):
            offsets = touch.offsets + position * size
            chosen = is_wanted & selection.within(offsets, spans) if spans else is_wanted
            for at in np.flatnonzero(chosen).tolist():
                bits = step.bits(value, at)
                yield self._event(
                    step,
                    touch.kind,
                    int(touch.lanes[at]),
                    name=storage.name,
                    value=UNDEFINED if bits is None else number(bits, type),
                    bits=bits,
                    space=storage.space,
                    offset=int(offsets[at]),
                    size=size,
                )
