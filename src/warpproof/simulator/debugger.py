"""The debugger, as a Python object."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from warpproof.exec.batch import coordinates
from warpproof.exec.simulation import Executed
from warpproof.findings import Finding, InputError, Report
from warpproof.ir.instructions import Jump
from warpproof.simulator import commands, selection
from warpproof.simulator.breakpoints import Breakpoint
from warpproof.simulator.conditions import Condition
from warpproof.simulator.events import Filter
from warpproof.simulator.execution import Job
from warpproof.simulator.history import position_of
from warpproof.simulator.inspection import Answer, Inspection, answer, shown
from warpproof.simulator.stepping import Stepper
from warpproof.simulator.watching import Watch

DEFAULT_TIMEOUT = 60.0
UNITS = ("thread", "warp", "block")


class Debugger:
    """A run that stands before its first instruction, with its focus on one thread.

    Each method returns a dict of JSON data, whose `text` is for people, or raises `InputError`.
    """

    def __init__(self, job: Job, timeout: float | None = None) -> None:
        self._job, self._timeout = job, DEFAULT_TIMEOUT if timeout is None else timeout
        self._points: dict[int, tuple[str, Breakpoint | Watch]] = {}
        self._numbered = 0
        self._restart()

    def _restart(self) -> None:
        self._stepper, self._lane = Stepper(self._job), 0
        self._stepper.execution.simulation.observers.append(self._observe)
        self._watched: tuple[int, int, Finding] | None = None
        self._has_told_of_race = False

    def _observe(self, step: Executed) -> None:
        for number, (_, point) in self._points.items():
            if isinstance(point, Watch) and not self._watched and (finding := point.finding(step)):
                self._watched = number, point.lane, finding

    def _look(self) -> Inspection:
        batch = self._stepper.batch
        if self._lane >= len(batch.exists) or not batch.exists[self._lane]:
            self._lane = 0
        return Inspection(self._stepper, self._lane)

    def do(self, command: str) -> Answer:
        """One line of the command language. `help` lists it."""
        actions: dict[str, Callable[..., Answer]] = {
            "break": self._break,
            "watch": self.watch,
            "breakpoints": self.breakpoints,
            "delete": lambda number: self.delete(int(number) if number else None),
            "continue": self.resume,
            "step": lambda unit, count: self.step(unit or "thread", int(count or 1)),
            "next": lambda unit: self.step_line(unit or "thread"),
            "back": lambda count: self.back(int(count or 1)),
            "restart": self.restart,
            "thread": lambda thread, block: self.focus(int(thread), block),
            "where": self.where,
            "threads": self.threads,
            "registers": self.registers,
            "print": self._print,
            "who": self.writer,
            "origin": lambda what, depth: self.origin(what, int(depth or 3)),
            "why": self.why,
            "help": commands.help_on,
            "quit": lambda: answer([], quit=True),
        }
        name, groups = commands.parse(command)
        return actions[name](*groups)

    def _break(self, line: str | None, filters: str, condition: str | None) -> Answer:
        words = filters.split()
        return self.break_at(line, **dict(zip(words[::2], words[1::2])), condition=condition)

    def _print(self, first: str, count: str | None, type: str | None, rest: str) -> Answer:
        if self._look().is_register(first):
            return self.registers(first, *[type] if type else [], *rest.split())
        return self.memory(first, int(count or 0), type)

    @property
    def report(self) -> Report | None:
        """Once the run has ended."""
        return self._stepper.execution.report() if self._stepper.has_ended else None

    def break_at(
        self,
        line: int | str | None = None,
        *,
        thread: int | str | None = None,
        warp: int | str | None = None,
        block: int | str | None = None,
        condition: str | None = None,
    ) -> Answer:
        """`line` is one of PTX, or `file.cu:26`. It stops before the instruction."""
        given = {"thread": thread, "warp": warp, "block": block}
        filters = [f"{key}={value}" for key, value in given.items() if value is not None]
        text = None if line is None else str(line)
        if text is None and not filters and not condition:
            raise InputError("break on a line, a thread, a warp, a block or a condition")
        point = Breakpoint(text, Filter.parse(filters), Condition(condition) if condition else None)
        programs = [program for program, _ in self._job.launches]
        point.check([self._stepper.history.registers(program) for program in programs])
        if not any(map(point.matches, selection.locations(programs))):
            raise InputError(f"no instruction is at line {line}")
        words = [text or "", *filters, f"if {condition}" if condition else ""]
        described = " ".join(filter(None, words)).replace("=", " ", len(filters))
        return self._add(f"break {described}", point)

    def watch(self, what: str) -> Answer:
        """Stops after an instruction makes `nan` or `inf`, or stores to memory such as `y[2,5]`."""
        watch = Watch(what)
        watch.arrays = self._job.arrays
        if watch.region is not None:
            watch.region.check(self._job.arrays, [program for program, _ in self._job.launches])
        return self._add(f"watch {what}", watch)

    def _add(self, text: str, point: Breakpoint | Watch) -> Answer:
        self._numbered += 1
        self._points[self._numbered] = text, point
        return answer([f"{self._numbered}: {text}"], breakpoint=self._numbered)

    def delete(self, number: int | None = None) -> Answer:
        """One breakpoint, or all."""
        if number is not None and number not in self._points:
            raise InputError(f"there is no breakpoint {number}")
        self._points = {n: it for n, it in self._points.items() if number not in (None, n)}
        return self.breakpoints()

    def breakpoints(self) -> Answer:
        texts = {str(number): text for number, (text, _) in self._points.items()}
        lines = [f"{number}: {text}" for number, text in texts.items()]
        return answer(lines or ["There is no breakpoint."], breakpoints=texts)

    def focus(self, thread: int, block: int | str | None = None) -> Answer:
        """`thread` is a linear number. The block stays, unless one is given."""
        batch, index = self._stepper.batch, self._look().lane // self._stepper.batch.stride
        if block is not None:
            running = [coordinates(it, batch.launch.grid) for it in batch.blocks]
            if (wanted := selection.block(str(block))) not in running:
                hint = f"`break block {block}` waits for it"
                raise InputError(f"block {block} is not running now; {hint}")
            index = running.index(wanted)
        if not 0 <= thread < batch.threads:
            raise InputError(f"a block has the threads 0 to {batch.threads - 1}")
        self._lane = index * batch.stride + thread
        return self.where()

    def resume(self) -> Answer:
        """Runs all threads by the schedule, to a breakpoint, a fault or the end."""
        stepper = self._running()
        with self._interruptible() as is_due:
            while not (stepper.has_ended or self._has_news() or is_due()):
                stepper.make(("choose", None))
                if stepper.has_ended:
                    break
                if hit := self._hit():
                    self._lane = hit[1]
                    return self._stopped("breakpoint", f"Breakpoint {hit[0]}:", breakpoint=hit[0])
                stepper.make(("execute", None))
        return self._stopped("interrupted", "Interrupted:")

    def step(self, unit: str = "thread", count: int = 1) -> Answer:
        """Runs the thread in focus, or its warp or block. The others stand still."""
        return self._step(unit, lambda done: done >= count)

    def step_line(self, unit: str = "thread") -> Answer:
        """Steps until the thread in focus is at another line of source."""

        def line() -> object:
            standing = self._stepper.standing(self._lane)
            at = standing and standing.location
            return at and (at.source_file, at.source_line or at.line)

        first = line()
        return self._step(unit, lambda _: line() != first)

    def _step(self, unit: str, is_done: Callable[[int], bool]) -> Answer:
        if unit not in UNITS:
            raise InputError(f"step a thread, a warp or a block, not `{unit}`")
        stepper, done = self._running(), 0
        widths = {"thread": 1, "warp": stepper.batch.warp, "block": stepper.batch.stride}
        lanes = self._look().unit(widths[unit])
        with self._interruptible() as is_due:
            while not (stepper.has_ended or self._has_news() or (done and is_done(done))):
                if is_due():
                    break
                if not stepper.step(lanes):
                    if (why := self.why())["blocked"]:
                        return self._stopped("blocked", "") | {"why": why, "text": why["text"]}
                    return self._stopped("step", "")
                done += 1
        return self._stopped("step", "")

    def back(self, count: int = 1) -> Answer:
        """Goes back to before the focused thread's last instructions. All threads go back too."""
        stepper, lane = self._stepper, self._look().lane
        steps = (it for it in stepper.history.before(None) if it.stage != "release")
        own = (it for it in steps if position_of(it, stepper.batch, lane) is not None)
        earlier = [it for _, it in zip(range(count), own)]
        if stepper.has_ended and stepper.moves[-1][0] == "execute" and count > 0:
            ends = [len(stepper.moves) - 1, *(stepper.ends[it.number - 1] for it in earlier)]
            end = sorted(set(ends), reverse=True)[:count][-1]  # the fault counts as one
        elif earlier:
            end = stepper.ends[earlier[-1].number - 1]
        else:
            raise InputError("this thread has executed nothing to go back over")
        self._rewind(end)
        self._lane = lane
        return self._stopped("back", "")

    def restart(self) -> Answer:
        self._restart()
        return self.where()

    def _rewind(self, end: int) -> None:
        moves = self._stepper.moves[:end]
        self._restart()
        for move in moves:
            self._stepper.make(move)
            if move[0] == "choose" and move[1] is None:
                self._hit()
        self._watched = None
        self._has_told_of_race = self._stepper.execution.simulation.race is not None

    @contextmanager
    def _interruptible(self) -> Iterator[Callable[[], bool]]:
        deadline = time.monotonic() + (self._timeout or np.inf)
        try:
            yield lambda: time.monotonic() > deadline
        except KeyboardInterrupt:  # perhaps in the midst of a move
            lane = self._lane
            self._rewind(len(self._stepper.moves) - 1)
            self._lane = lane

    def _running(self) -> Stepper:
        if self._stepper.has_ended:
            raise InputError("the run has ended; use `back` or `restart`")
        return self._stepper

    def _hit(self) -> tuple[int, int] | None:
        """A breakpoint and a lane, for the turn that was just chosen."""
        runner, hits = self._stepper.runner, []
        assert runner.turn is not None
        instr = runner.statements(runner.turn.place[0])[runner.turn.place[1]][0]
        for number, (_, point) in (
            self._points.items()
            if not isinstance(instr, Jump) or "bra" in instr.location.text
            else ()
        ):
            if isinstance(point, Breakpoint):
                registers = self._stepper.history.registers(runner.program)
                lane = point.hit(instr.location, self._stepper.batch, runner.turn.group, registers)
                hits += [] if lane is None else [(number, lane)]
        return hits[0] if hits else None

    def _has_news(self) -> bool:
        has_race = self._stepper.execution.simulation.race is not None
        return self._watched is not None or (has_race and not self._has_told_of_race)

    def _stopped(self, reason: str, head: str, **fields: object) -> Answer:
        stepper, finding = self._stepper, None
        if self._watched:
            (number, self._lane, finding), self._watched = self._watched, None
            reason, fields = "watched", {"breakpoint": number}
        elif stepper.has_ended:
            finding = stepper.execution.finding
            reason = "fault" if finding else "finished"
            head = "The run has finished, with no fault."
            self._lane = stepper.culprit() if finding else self._lane
        elif self._has_news():
            reason, finding = "fault", stepper.execution.simulation.race
            self._has_told_of_race = True
        where, lines = self.where(), [head] * bool(head)
        if finding:
            lines = [f"{finding.verdict}: {finding.message}"]
            lines += [f"  {it.action}, at {shown(it.location)}" for it in finding.events]
            lines += [f"  {line}" for line in finding.advice.splitlines()]
        lines += [where["text"]] * (reason != "finished")
        return where | answer(lines, stopped=reason, finding=finding, **fields)

    def where(self) -> Answer:
        return self._look().where()

    def threads(self) -> Answer:
        """Where each thread of the block in focus stands."""
        return self._look().threads()

    def registers(self, *names: str) -> Answer:
        return self._look().registers(list(names))

    def memory(self, what: str, count: int | None = None, type: str | None = None) -> Answer:
        """`what` is `x`, `x[2,5]` or `x+52`. Shared and local memory are those of the focus."""
        return self._look().memory(what, count, type)

    def writer(self, what: str) -> Answer:
        """Who last wrote a byte, or a register."""
        return self._look().origin(what, 0)

    def origin(self, what: str, depth: int = 3) -> Answer:
        """Where a value came from, through memory and shuffles, for `depth` computations."""
        return self._look().origin(what, depth)

    def why(self) -> Answer:
        """Why the thread in focus is blocked, and where those that it waits for are."""
        return self._look().why()
