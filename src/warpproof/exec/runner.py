"""The scheduler for concrete runs. It can stop after any instruction, and run any threads next."""

import itertools
import math
from collections import deque
from functools import cache

import numpy as np
from msgspec import Struct

from warpproof.exec.dispatch import Dispatcher
from warpproof.exec.groups import Group, merged
from warpproof.exec.memory.accesses import Step
from warpproof.exec.observation import Observation
from warpproof.exec.record import Fault
from warpproof.exec.scheduler import Ready, Scheduler
from warpproof.exec.simulation import Part, Simulation
from warpproof.exec.waiting import Released
from warpproof.findings import Stop
from warpproof.graph.refs import Value
from warpproof.ir.instructions import Atomic, Branch, Instr, Jump, Load, Store, Wait
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes

Place = tuple[int, int]
"""A block, and how many of its statements are done."""
_LAPS_BETWEEN_LOOKS = 1024
_MEAN_RANDOM_TURN = 12


class Turn(Struct):
    place: Place
    group: Group
    fuel: float = math.inf
    """How many more statements it may run."""


class _Loop(Struct):
    polls: bool
    waits: bool
    carried: list[int]


class Runner(Scheduler):
    """A *statement* is what one PTX instruction lowered to, within one block."""

    def __init__(self, program: Program, dispatcher: Dispatcher, simulation: Simulation) -> None:
        super().__init__(program, dispatcher)
        self.simulation, self._needed = simulation, list(self.live)
        self.observation = (
            Observation(program, dispatcher, simulation) if simulation.observers else None
        )
        self._everything = (2 << max(program.widths, default=0)) - 1
        if self.observation:  # a debugger shows dead registers too
            self.live[:] = [self._everything] * len(self.live)
        self.by_blocks = not self.observation and simulation.schedule in (
            "lockstep",
            "run-until-blocked",
            "reversed",
        )
        self._random = np.random.default_rng([simulation.seed, simulation.launches])
        self.statements = cache(self._statements)
        self._compiled, self._loop = cache(self._steps_of), cache(self._loop_of)
        self._script = deque(simulation.script)
        self._lines = {line for *_, line in simulation.script}
        self.ready: dict[Place, Group] = {}
        self.turn: Turn | None = None
        self._round: list[tuple[Place, Group]] = []
        self._laps = self._turns = 0
        self._seen: dict[tuple[int, bytes], tuple[int, list[Value]]] = {}

    def _statements(self, number: int) -> list[list[Instr]]:
        """The last holds the block's end alone."""
        block = self.program.blocks[number]
        runs = itertools.groupby(block.body, lambda instr: self.by_blocks or id(instr.location))
        return [*(list(run) for _, run in runs), [block.last]]

    def _steps_of(self, place: Place) -> list[Step]:
        return [self.dispatcher.step(it) for it in self.statements(place[0])[place[1]]]

    def _loop_of(self, head: int, end: int) -> _Loop:
        blocks = self.program.blocks[head : end + 1]
        written = {r for block in blocks for it in (*block.body, block.last) for r in it.results}
        return _Loop(
            any(self.dispatcher.polling[head : end + 1]),
            any(isinstance(block.last, Wait) for block in blocks),
            [register for register in sorted(written) if self._needed[head] >> register & 1],
        )

    def run_batch(self) -> None:
        self.start_batch()
        while self.choose():
            self.execute()

    def start_batch(self) -> None:
        self.ready = {(0, 0): self._everyone()}
        self._seen.clear()

    def groups(self) -> list[tuple[str, Place, Group]]:
        """Every thread that has not exited, with its state."""
        blocks, running = (
            self.waiting.parked,
            [(self.turn.place, self.turn.group)] if self.turn else [],
        )
        return [
            *(("ready", *it) for it in [*running, *self.ready.items(), *self._round]),
            *(("waiting", (n, len(self.statements(n)) - 1), it) for n, it in blocks.items()),
            *(("ready" if seen < 0 else "spinning", (n, 0), it) for seen, n, it in self._spinners),
        ]

    def _enqueue(self, _: Ready, number: int, group: Group) -> None:
        self._put((number, 0), group)

    def _put(self, place: Place, group: Group) -> None:
        live, ready = self._everything if place[1] else self.live[place[0]], self.ready
        ready[place] = merged(ready[place], group, live) if place in ready else group.shallow(live)

    def _take(self, place: Place, chosen: Lanes) -> Group:
        group = self.ready.pop(place)
        if chosen.all():
            return group
        self._put(place, group.part(~chosen))
        return group.part(chosen)

    def _end_turn(self) -> None:
        if self.turn is not None:
            self._put(self.turn.place, self.turn.group)
            self.turn = None

    def choose(self) -> Turn | None:
        """Who runs next. None once the batch is over."""
        if self.turn is None:
            while not (self.ready or self._round):
                self.release(is_last_resort=True)
                self._wake()
                if not self.ready and (self.waiting.parked or self._spinners):
                    raise self._stuck([(number, group) for _, number, group in self._spinners])
                if not self.ready:
                    return None
            self.turn = self._by_schedule()
        return self.turn

    def choose_among(self, lanes: Lanes) -> Turn | None:
        """Overrules the schedule, if one of these lanes can run."""
        self._end_turn()
        self._wake(even_if_stuck=True)
        while self._round:
            self._put(*self._round.pop())
        width = self.program.wave or 1
        for place, group in sorted(self.ready.items()):
            if (chosen := np.isin(group.lanes // width, lanes // width)).any():
                self.turn = Turn(place, self._take(place, chosen), 1)
                break
        return self.turn

    def _by_schedule(self) -> Turn:
        ready, schedule, random = self.ready, self.simulation.schedule, self._random
        if self._script and (turn := self._by_script()):
            return turn
        if schedule in ("lockstep", "order"):
            return Turn(place := min(ready), ready.pop(place))
        if schedule == "reversed":
            self.release(is_last_resort=False)
            place = max(ready, key=lambda key: ready[key].lanes[-1])
            warps = ready[place].lanes // self.dispatcher.memory.batch.warp
            return Turn(place, self._take(place, warps == warps[-1]))
        if schedule == "run-until-blocked":
            place = min(ready, key=lambda key: ready[key].lanes[0])
            dispatcher = ready[place].lanes // (self.program.wave or 1)
            return Turn(place, self._take(place, dispatcher == dispatcher[0]))
        if schedule == "sequential":
            if not self._round:
                self.release(is_last_resort=False)
                self._wake()
                self._round = sorted(ready.items(), key=lambda item: -item[1].lanes[0])
                ready.clear()
            return Turn(*self._round.pop(), 1)
        if random.random() < 1 / 4:
            self.release(is_last_resort=False)
            self._wake()
        place = sorted(ready)[random.integers(len(ready))]
        batch = self.dispatcher.memory.batch
        dispatcher = ready[place].lanes // random.choice(
            [batch.wave or 1, batch.warp, batch.stride]
        )
        coins = random.random(dispatcher[-1] + 1) < 1 / 2
        chosen = coins[dispatcher] == coins[random.choice(dispatcher)]
        return Turn(place, self._take(place, chosen), random.geometric(1 / _MEAN_RANDOM_TURN))

    def _by_script(self) -> Turn | None:
        """The accesses that it names wait for their turn. It ends if the next cannot be made."""

        def is_held(place: Place) -> bool:
            statement = self.statements(place[0])[place[1]]
            is_access = any(isinstance(it, Load | Store | Atomic) for it in statement)
            return is_access and statement[0].location.line in self._lines

        if all(map(is_held, self.ready)):
            self.release(is_last_resort=False)
            self._wake(even_if_stuck=True)
        if free := [it for it in self.ready if not is_held(it)]:
            return Turn(min(free), self.ready.pop(min(free)), 1)
        block, thread, line = self._script.popleft()
        batch = self.dispatcher.memory.batch
        lane = (block - batch.serial) * batch.stride + thread
        for place, group in self.ready.items():
            if self.statements(place[0])[place[1]][0].location.line == line and lane in group.lanes:
                return Turn(place, self._take(place, group.lanes == lane), 1)
        self._script.clear()
        return None

    def _wake(self, even_if_stuck: bool = False) -> None:
        spinners, self._spinners = self._spinners, []
        for version, number, group in spinners:
            if version == self.dispatcher.memory.version and not even_if_stuck:
                self._spinners.append((version, number, group))
            else:
                self._put((number, 0), group)

    def release(self, is_last_resort: bool) -> None:
        """Lets waiting threads go on where they may."""
        if not self.waiting.parked:
            return
        observation = self.observation
        before = observation.before_release(self.waiting.parked) if observation else {}
        try:
            released = self.waiting.release(is_last_resort)
        except Fault as fault:
            raise Stop.of(fault.finding(int(fault.lanes[0]))) from None
        for number, group in released:
            if observation:
                observation.released(self.program.blocks[number].last, group, *before[number])
            self._put((self.program.blocks[number].successors[0], 0), group)

    def _stuck(self, spinners: Released) -> Stop:
        batch = self.dispatcher.memory.batch
        if spinners and len(batch.blocks) == math.prod(batch.launch.grid):
            return self.waiting.deadlock(spinners)
        return super()._stuck(spinners) if spinners else self.waiting.deadlock(spinners)

    def execute(self) -> None:
        """Runs one statement of the turn that was chosen."""
        turn = self.turn
        assert turn is not None
        (number, index), group = turn.place, turn.group
        if not index:
            self.visits[number] += len(group.lanes)
        self._turns += 1
        if not self._turns % 64:
            self.record.budget.check()
        try:
            if index < len(self.statements(number)) - 1:
                self._run_statement(turn.place, group)
                turn.place = number, index + 1
            elif (following := self._run_end(number, group)) is None:
                self.turn = None
                return
            else:
                turn.place = following, 0
        except Fault as fault:
            raise Stop.of(fault.finding(int(fault.lanes[0]))) from None
        turn.fuel -= 1
        is_behind = self.simulation.schedule in ("lockstep", "order") and self.ready
        if turn.fuel <= 0 or (is_behind and turn.place >= min(self.ready)):
            self._end_turn()

    def _run_statement(self, place: Place, group: Group) -> None:
        if self.observation is None:
            for step in self._compiled(place):
                step(group)
            return
        parts = []
        for instr, step in zip(self.statements(place[0])[place[1]], self._compiled(place)):
            operands = [group[register] for register in instr.operands]
            step(group)
            parts.append(Part(instr, operands, [group[register] for register in instr.results]))
        self.observation.executed(group, parts)

    def _run_end(self, number: int, group: Group) -> int | None:
        """Returns the block at which the whole group goes on, if it does."""
        block, observation = self.program.blocks[number], self.observation
        last = block.last
        operands = observation.reached(last, group) if observation else []
        if isinstance(last, Branch):
            following = self._branch({}, number, group, group[last.operands[0]])
        elif isinstance(last, Jump) or self._passes(number, last, group):
            following = block.successors[0]
            if observation and not isinstance(last, Jump):
                observation.released(last, group, group.lanes, operands)
        else:
            return None
        if following is None:  # it split up, and some may have gone round a loop
            for head in block.successors:
                if head <= number and self._loop(head, number).polls:
                    self._spinners.append((-1, head, self.ready.pop((head, 0))))
        elif following <= number and self._yields(following, number, group):
            return None
        return following

    def _yields(self, head: int, end: int, group: Group) -> bool:
        """At the end of a lap. A loop that polls lets others run, and one that is stuck stops."""
        loop, memory = self._loop(head, end), self.dispatcher.memory
        self._laps += 1
        if not loop.polls and self._laps % _LAPS_BETWEEN_LOOKS > 1:
            return False
        if len(self._seen) > _LAPS_BETWEEN_LOOKS:
            self._seen.clear()
        key, values = (head, group.lanes.tobytes()), [group[register] for register in loop.carried]
        version, before = self._seen.get(key, (-1, values))
        self._seen[key] = memory.version, values
        # Threads that it meets in the loop may be getting somewhere.
        is_alone = not loop.waits or memory.batch.covers(group, memory.batch.stride)
        is_stuck = is_alone and version == memory.version and all(map(_are_same, before, values))
        if is_stuck or loop.polls:
            self._spinners.append((version if is_stuck else -1, head, group))
        return is_stuck or loop.polls


def _are_same(first: Value, second: Value) -> bool:
    return bool(np.all(first == second))
