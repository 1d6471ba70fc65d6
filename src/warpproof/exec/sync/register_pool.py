"""`setmaxnreg`: a warp that asks for registers waits until its block's pool has them.

Waiting changes no value, so the requests are only noted as they come. At the end they are granted
in any order that the block's synchronisation allows, and one that is left over waits for ever.
"""

import math

import numpy as np
from msgspec import Struct

from warpproof.exec.batch import WARP
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.ordering.clocks import Moment
from warpproof.findings import Location, Stop
from warpproof.graph.arrays import distinct
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes
from warpproof.launch.gpus import REGISTERS

_WARPGROUP = 4 * WARP
_MOST_PER_THREAD = 256


class _Request(Struct):
    lane: int
    """The first of its warp."""
    count: int
    moment: Moment
    location: Location


def _at_launch(program: Program) -> int | None:
    """A thread's registers. ptxas gives all that it may, or else ignores `setmaxnreg`."""
    directives = program.directives
    limits = list(directives.get("maxnreg", ()))
    if block := directives.get("maxntid") or directives.get("reqntid"):
        threads = -(-math.prod(block) // _WARPGROUP) * _WARPGROUP
        blocks = directives.get("minnctapersm", ())
        if blocks or limits:
            limits.append(REGISTERS // (threads * max([1, *blocks])) // 8 * 8)
    return min(_MOST_PER_THREAD, *limits) if limits else None


class RegisterPool:
    def __init__(self, memory: Memory, program: Program) -> None:
        self.memory, self.clocks, self.at_launch = memory, memory.clocks, _at_launch(program)

    def start_batch(self) -> None:
        self._requests: dict[int, list[_Request]] = {}
        """By block."""

    def request(self, lanes: Lanes, count: int, location: Location) -> None:
        self.clocks.tick()
        for lane in (distinct(lanes // WARP) * WARP).tolist():
            request = _Request(lane, count, self.clocks.now, location)
            self._requests.setdefault(lane // self.clocks.stride, []).append(request)

    def end_batch(self) -> None:
        for block, requests in self._requests.items():
            self._require_whole_warpgroups(block, requests)
            if self.at_launch is not None:
                self._grant(requests, self.at_launch)

    def _deadlock(self, request: _Request, message: str, advice: str = "") -> Stop:
        event = self.memory.batch.event(request.lane, "waits at `setmaxnreg`", request.location)
        return Stop("deadlock", message, event, advice=advice)

    def _require_whole_warpgroups(self, block: int, requests: list[_Request]) -> None:
        stride = self.clocks.stride
        for start in range(0, stride, _WARPGROUP):
            lanes = range(start, min(start + _WARPGROUP, stride), WARP)
            warps = [[it for it in requests if it.lane == block * stride + at] for at in lanes]
            if len({tuple(it.count for it in warp) for warp in warps}) > 1:
                message = "the warps of a warpgroup do not all run the same `setmaxnreg`"
                raise self._deadlock(max(warps, key=len)[-1], message)

    def _grant(self, waiting: list[_Request], at_launch: int) -> None:
        held: dict[int, int] = {}
        free = 0
        while waiting:
            left: list[_Request] = []
            for request in waiting:
                needed = request.count - held.get(request.lane, at_launch)
                if needed > free or self._follows_any(request, left):
                    left.append(request)
                else:
                    held[request.lane], free = request.count, free - needed
            if len(left) == len(waiting):
                message = f"no warp frees enough registers for one to have {left[0].count} a thread"
                advice = f"The block starts with {at_launch} for each thread, and gets no more."
                raise self._deadlock(left[0], message, advice)
            waiting = left

    def _follows_any(self, request: _Request, earlier: list[_Request]) -> bool:
        others = np.array([it.lane for it in earlier], np.int64)
        times = np.array([it.moment.time - 1 for it in earlier], np.int64)
        lanes = np.full(len(earlier), request.lane)
        return bool(self.clocks.follows(request.moment, lanes, others, times).any())
