"""Stops a run at the instruction that first makes or stores a NaN, an infinity, or an element."""

from collections.abc import Sequence

import numpy as np

from warpproof.exec.simulation import Executed, Part, Touch
from warpproof.findings import Event, Finding, Stop
from warpproof.graph.refs import CLOSED, Value
from warpproof.ir import floats
from warpproof.ir.instructions import Collective
from warpproof.ir.types import Lanes, Type
from warpproof.launch.model import Array
from warpproof.simulator.arrays import number
from warpproof.simulator.events import extent_of
from warpproof.simulator.registers import UNDEFINED, Catalogue, float_uses
from warpproof.simulator.selection import Region

_SPECIAL = {"nan": (np.isnan, "NaN"), "inf": (np.isinf, "an infinity")}


class Watch:
    """An observer. `what` is `nan`, `inf`, or a spelling of memory."""

    def __init__(self, what: str) -> None:
        self.what, self._registers = what, Catalogue()
        self.region = None if what in _SPECIAL else Region.parse(what)
        self.arrays: Sequence[Array] = ()
        self.lane = 0
        """That of the last finding."""

    def __call__(self, step: Executed) -> None:
        if finding := self.finding(step):
            raise Stop.of(finding)

    def finding(self, step: Executed) -> Finding | None:
        for part in step.parts if self.region is None else ():
            if found := self._made(step, part):
                return found
        for touch in step.touches:
            if touch.kind != "read" and (found := self._stored(step, touch)):
                return found
        return None

    def _holds(self, step: Executed, value: Value, type: Type, count: int, width: int) -> Lanes:
        refs = step.graph.as_refs(value, count)
        bits = step.graph.bits_of(np.where(refs < CLOSED, 0, refs))
        pieces = [bits >> at & type.mask for at in range(0, max(width, type.bits), type.bits)]
        values = floats.decode(np.array(pieces), type.storage)
        return np.asarray(_SPECIAL[self.what][0](values).any(0))

    def _made(self, step: Executed, part: Part) -> Finding | None:
        instr, count = part.instruction, len(step.lanes)
        uses = float_uses(instr) if part.results else []
        last = len(uses) - len(instr.results)

        def any_of(chosen: list[tuple[int, Type]], values: dict[int, Value]) -> Lanes:
            found = np.zeros(count, bool)
            for register, type in chosen:
                width = step.program.widths.get(register, 0) if isinstance(instr, Collective) else 0
                found |= self._holds(step, values[register], type, count, width)
            return found

        if last < 0 or tuple(register for register, _ in uses[last:]) != instr.results:
            return None
        if not (has_it := any_of(uses[last:], dict(zip(instr.results, part.results)))).any():
            return None
        had_it = any_of(uses[:last], dict(zip(instr.operands, part.operands)))
        if isinstance(instr, Collective):
            had_it = np.isin(step.lanes // 32, step.lanes[had_it] // 32)
        if (has_it & ~had_it).any():
            verb, has_it = "makes", has_it & ~had_it
        elif self.what == "nan":
            verb = "passes on"
        else:
            return None  # masks start from an infinity
        what = _SPECIAL[self.what][1]
        return self._finding(step, int(step.lanes[np.argmax(has_it)]), f"{verb} {what}")

    def _stored(self, step: Executed, touch: Touch) -> Finding | None:
        storage, size, region = touch.storage, touch.size, self.region
        declared = storage.type
        if region is None and not (declared and declared.is_float and declared.bits <= 8 * size):
            return None
        if region is not None and region.name != storage.name:
            return None
        for position, value in enumerate(touch.values):
            offsets = touch.offsets + position * size
            if region is not None:
                start, length = extent_of(region, storage, self.arrays, size)
                hits = (start < offsets + size) & (offsets < start + length)
            else:
                assert declared is not None
                start, hits = 0, self._holds(step, value, declared, len(offsets), 8 * size)
            if hits.any():
                at = int(np.argmax(hits))
                offset, bits = max(int(offsets[at]), start), step.bits(value, at)
                is_packed = declared is not None and declared.bits < 8 * size
                type = self._registers(step.program).memory_type(step, declared, size)
                if is_packed and declared and bits is not None:
                    type, bits = declared, bits >> 8 * (offset - int(offsets[at]))
                    while region is None and not self._holds(step, bits, type, 1, 0)[0]:
                        offset, bits = offset + type.bits // 8, bits >> type.bits
                shown = UNDEFINED if bits is None else number(bits, type)
                action = f"stores {shown} to {storage.describe(offset)}"
                return self._finding(step, int(touch.lanes[at]), action)
        return None

    def _finding(self, step: Executed, lane: int, action: str) -> Finding:
        registers, batch, self.lane = self._registers(step.program), step.batch, lane
        at, who = int(np.searchsorted(step.lanes, lane)), batch.thread_name(lane)
        operands = [
            f"{registers.names[register]} = {step.address(bits) or registers.value(register, bits)}"
            for register, value in registers.operands(step)
            for bits in [step.bits(value, at)]
        ]
        return Finding(
            "watched",
            f"{who} of {batch.block_name(lane)} {action}",
            (Event(f"{who} {action}", step.location),),
            f"{step.location.text}" + f"  with {', '.join(operands)}" * bool(operands),
        )
