"""mbarrier objects: phases, arrivals and transaction counts."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from warpproof.exec.groups import Group
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request
from warpproof.exec.ordering.log import Flight
from warpproof.exec.simulation import Cause
from warpproof.exec.storage.sites import Site
from warpproof.findings import Event, Location, Stop, count
from warpproof.graph.arrays import distinct
from warpproof.graph.refs import Value
from warpproof.ir.instructions import Mbarrier, PhaseWait
from warpproof.ir.layout import SHARED_OFFSET_MASK
from warpproof.ir.types import Lanes

_MOST_ARRIVALS = _MOST_BYTES = (1 << 20) - 1


class _Visit(Struct):
    lanes: Lanes
    time: int
    location: Location


class _Phase(Struct):
    known: Lanes
    """What a thread learns by seeing it complete."""
    arrivals: list[_Visit] = []
    flights: list[tuple[Flight, Lanes]] = []
    waits: list[_Visit] = []
    """The waits that this phase's end would leave stuck, had they not passed by then."""
    additions: list[_Visit] = []
    """What only raised a count. The phase must be unable to end before them."""
    promises: list[_Visit] = []
    """The `.noComplete` arrivals that no later arrival is known to follow."""
    ended: int = 0


class MbarrierState(Struct):
    name: str
    column: int
    expected: int
    pending: int
    phases: list[_Phase]
    """The last is the current one."""
    bytes_owed: int = 0


class Mbarriers:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.clocks, self.record = memory, memory.clocks, memory.record
        self._objects: dict[tuple[int, int], MbarrierState] = {}
        self.causes: dict[int, Cause] = {}
        """For observers, what ended the phase that each lane last waited for."""
        self._opaque = memory.graph.add_origin(
            "unknown", lambda _: "the opaque bits of an mbarrier"
        )

    def _touch(
        self, request: Request, is_write: bool = False
    ) -> Iterator[tuple[tuple[int, int], Lanes]]:
        """Each object that the lanes address, and which do. The log orders use after `init`."""
        memory, site, lanes = self.memory, request.site, request.lanes
        if is_write:
            memory.write(request, [self._opaque])
        elif (
            is_other := memory.graph.as_refs(memory.read(request)[0], len(lanes)) != self._opaque
        ).any():
            event = memory.batch.event(int(lanes[np.argmax(is_other)]), "uses it", site.location)
            raise Stop("uninitialized", "an mbarrier was never set up, or was stored over", event)
        address = np.broadcast_to(
            memory.concrete(request, request.address, "an address"), len(lanes)
        )
        keys = (
            lanes // memory.batch.stride << 32
            | (address.astype(np.int64) + site.offset) & 0xFFFFFFFF
        )
        for key in distinct(keys).tolist():
            yield divmod(key, 1 << 32), keys == key

    def find(self, request: Request) -> Iterator[tuple[MbarrierState, Lanes]]:
        for key, chosen in self._touch(request):
            if key not in self._objects:
                event = self.memory.batch.event(
                    int(request.lanes[chosen][0]), "uses it", request.site.location
                )
                raise Stop("uninitialized", "an mbarrier is used after `mbarrier.inval`", event)
            yield self._objects[key], chosen

    def initialise(self, request: Request, counts: Lanes | None) -> None:
        """With no counts, invalidates."""
        for key, chosen in self._touch(request, is_write=True):
            was_valid = self._objects.pop(key, None) is not None
            if counts is None:
                continue
            expected, lane = int(counts[chosen][0]), int(request.lanes[chosen][0])
            if not 1 <= expected <= _MOST_ARRIVALS or (counts[chosen] != expected).any():
                event = self.memory.batch.event(lane, "sets it up", request.site.location)
                raise Stop("unknown", f"an mbarrier with a count of {expected} is undefined", event)
            if was_valid:
                event = self.memory.batch.event(lane, "sets it up again", request.site.location)
                self.record.doubts("`mbarrier.init` with no `mbarrier.inval` is undefined", event)
            block = self.memory.batch.block_name(lane)
            name = f"the mbarrier at shared offset {key[1] & SHARED_OFFSET_MASK}, {block}"
            self._objects[key] = MbarrierState(
                name, self.clocks.agent(key[1]), expected, expected, [_Phase(self.clocks.nothing())]
            )

    def _event(self, visit: _Visit, action: str) -> Event:
        return Event(
            f"{self.memory.batch.thread_name(int(visit.lanes[0]))} {action}", visit.location
        )

    def _know_ended(self, mbarrier: MbarrierState, phase: _Phase, lanes: Lanes) -> Lanes:
        clocks = self.clocks
        known: Lanes = clocks.table[clocks.now.rows[lanes], mbarrier.column] >= phase.ended
        if not phase.flights and not known.all():
            known |= np.all([clocks.knows(lanes, v.lanes, v.time) for v in phase.arrivals], axis=0)
        return known

    def signal(
        self,
        mbarrier: MbarrierState,
        lanes: Lanes,
        location: Location,
        arrivals: int = 0,
        owed: int = 0,
        releases: bool = False,
        must_precede: bool = False,
        may_complete: bool = True,
    ) -> None:
        """Changes the counts of the current phase, and ends it if both reach zero."""
        phase, visit = mbarrier.phases[-1], _Visit(lanes, self.clocks.now.time, location)
        is_early = (
            len(mbarrier.phases) > 1
            and not self._know_ended(mbarrier, mbarrier.phases[-2], lanes).all()
        )
        if is_early or arrivals > mbarrier.pending:
            message = (
                f"which phase an arrival counts for depends on the schedule, at {mbarrier.name}"
            )
            self.record.doubts(message, self._event(visit, "arrives"))
        phase.arrivals.append(visit)
        if phase.promises and (arrivals or owed < 0):
            known = self.clocks.release(lanes)
            phase.promises = [
                _Visit(promise.lanes[unseen], promise.time, promise.location)
                for promise in phase.promises
                if (unseen := known[promise.lanes % self.clocks.stride] <= promise.time).any()
            ]
        if not may_complete:
            phase.promises.append(visit)
        if must_precede or (owed > 0 and not arrivals):
            phase.additions.append(visit)
        if releases:
            phase.known = self.clocks.joined(phase.known, self.clocks.release(lanes))
        mbarrier.bytes_owed += owed
        if abs(mbarrier.bytes_owed) > _MOST_BYTES:
            message = (
                f"a count of {mbarrier.bytes_owed:,} bytes is out of range, at {mbarrier.name}"
            )
            self.record.doubts(message, self._event(visit, "changes it"))
        while arrivals >= mbarrier.pending and not mbarrier.bytes_owed:
            arrivals -= mbarrier.pending
            self._end_phase(mbarrier, visit)
            if not arrivals:
                break
        mbarrier.pending = max(mbarrier.pending - arrivals, 0)

    def _end_phase(self, mbarrier: MbarrierState, cause: _Visit) -> None:
        phase = mbarrier.phases[-1]
        phase.ended = self.clocks.tick()
        phase.known = self.clocks.joined(phase.known, self.clocks.nothing())
        phase.known[mbarrier.column] = phase.ended
        for flight, chosen in phase.flights:
            flight.columns[chosen], flight.signalled[chosen] = mbarrier.column, phase.ended - 1
        for visit in phase.additions:
            if (phase.known[visit.lanes % self.clocks.stride] <= visit.time).any():
                events = self._event(visit, "adds to its count"), self._event(cause, "ends it")
                message = f"a phase can end before what is meant to hold it up, at {mbarrier.name}"
                raise Stop("race", message, *events, advice="Nothing orders the two.")
        for visit in phase.promises[:1]:
            message = (
                f"a `.noComplete` arrival may end its phase, which is undefined, at {mbarrier.name}"
            )
            self.record.doubts(message, self._event(visit, "arrives"))
        for wait in phase.waits:
            if (late := ~self.clocks.have_passed(wait.lanes, wait.time, phase.known)).any():
                raise self._overtaken(
                    mbarrier, _Visit(wait.lanes[late], wait.time, wait.location), cause
                )
        mbarrier.pending = max(mbarrier.expected, 1)
        mbarrier.phases.append(_Phase(phase.known))

    def _overtaken(self, mbarrier: MbarrierState, wait: _Visit, cause: _Visit) -> Stop:
        return Stop(
            "race",
            f"a later phase can overtake a wait on {mbarrier.name}",
            self._event(wait, "waits"),
            self._event(cause, "ends the next phase"),
            advice="Nothing orders the wait before the end of the next phase. Check its parity.",
        )

    def step(self, instruction: Mbarrier, group: Group, amounts: Lanes) -> Value:
        """Any operation but a wait. Returns the state that an arrival gives."""
        name, access = instruction.action, instruction.access
        location, lanes = instruction.location, group.lanes
        request = Request(Site(access, 1, location), lanes, group[instruction.operands[0]])
        states = np.zeros(len(lanes), np.uint64)
        if name in ("init", "inval"):
            self.initialise(request, amounts if name == "init" else None)
            return states
        for mbarrier, chosen in self.find(request):
            total, states[chosen] = int(amounts[chosen].sum()), len(mbarrier.phases) - 1
            if not name.startswith("arrive"):
                self.signal(
                    mbarrier, lanes[chosen], location, owed=total if name == "expect_tx" else -total
                )
                continue
            arrivals, owed = (
                (int(chosen.sum()), total) if name.endswith("expect_tx") else (total, 0)
            )
            mbarrier.expected -= arrivals if name.startswith("arrive_drop") else 0
            is_free = not name.endswith("noComplete")
            self.signal(
                mbarrier,
                lanes[chosen],
                location,
                arrivals,
                owed,
                releases=True,
                may_complete=is_free,
            )
        return states

    def wait(self, instruction: PhaseWait, group: Group, awaited: Lanes) -> Lanes:
        """Says which lanes pass. A parity names the first such phase that may be current."""
        location = instruction.location
        request = Request(
            Site(instruction.access, 1, location), group.lanes, group[instruction.operands[0]]
        )
        passes = np.zeros(len(group.lanes), bool)
        for mbarrier, chosen in self.find(request):
            lanes, targets = group.lanes[chosen], awaited[chosen].astype(np.int64) + 1
            if instruction.by_parity:
                seen = np.zeros(len(lanes), np.int64)
                for number in reversed(range(len(mbarrier.phases) - 1)):
                    if seen.all():
                        break
                    seen[
                        (seen == 0) & self._know_ended(mbarrier, mbarrier.phases[number], lanes)
                    ] = number + 1
                targets = seen + (seen + targets) % 2
            passes[chosen] = targets < len(mbarrier.phases)
            for target in distinct(targets[passes[chosen]]).tolist():
                visit = _Visit(lanes[targets == target], self.clocks.now.time, location)
                if target < len(mbarrier.phases) - 1:
                    raise self._overtaken(mbarrier, visit, mbarrier.phases[target].arrivals[-1])
                mbarrier.phases[target].waits.append(visit)
                if target:
                    self.clocks.acquire(visit.lanes, mbarrier.phases[target - 1].known)
                if target and self.memory.touches is not None:
                    last = mbarrier.phases[target - 1].arrivals[-1]
                    cause = Cause(int(last.lanes[-1]), last.location)
                    self.causes.update(dict.fromkeys(visit.lanes.tolist(), cause))
        return passes

    def shortfall(self, instruction: PhaseWait, group: Group) -> str:
        site = Site(instruction.access, 1, instruction.location)
        mbarrier, _ = next(self.find(Request(site, group.lanes, group[instruction.operands[0]])))
        awaited = f"{count(mbarrier.pending, 'arrival')} and {count(mbarrier.bytes_owed, 'byte')}"
        return f"Phase {len(mbarrier.phases) - 1} of {mbarrier.name}, still awaits {awaited}."
