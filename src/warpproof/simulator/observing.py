"""Everything that looks on while one run makes its launches."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from warpproof.exec.simulation import Observer
from warpproof.findings import InputError
from warpproof.graph.refs import CLOSED
from warpproof.observations import Hook
from warpproof.runtime.budget import Budget
from warpproof.simulator import traces
from warpproof.simulator.events import Events, Filter
from warpproof.simulator.execution import Execution, Job
from warpproof.simulator.watching import Watch


class Runs:
    """Runs jobs in turn. A module's variables keep their values from one to the next."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.events: Events | None = None
        self.watches: list[Watch] = []
        self._launches = self._steps = 0
        self._variables: dict[tuple[object, str], bytes] = {}

    @contextmanager
    def observed(
        self,
        name: str,
        hooks: Sequence[Hook],
        filters: Sequence[str],
        watch: Sequence[str],
        trace: Path | None,
        perfetto: Path | None,
    ) -> Iterator[None]:
        only, hooks = Filter.parse(filters), list(hooks)
        if filters and not (hooks or trace or perfetto):
            raise InputError("a filter needs --trace, --perfetto or a hook")
        self.watches = [Watch(it) for it in watch]
        with ExitStack() as stack:
            hooks += [stack.enter_context(traces.lines_to(trace, name))] if trace else []
            hooks += [stack.enter_context(traces.perfetto_to(perfetto))] if perfetto else []
            self.events = Events(hooks, only) if hooks else None
            try:
                yield
            finally:
                self.events, self.watches = None, []

    def prepared(self, job: Job) -> Job:
        """With what earlier jobs left in its variables."""
        launches = []
        for program, launch in job.launches:
            variables = [
                replace(own, initial=self._variables.get((launch.module, own.name), own.initial))
                for own in program.variables
            ]
            launches.append((replace(program, variables=variables), launch))
        return replace(job, launches=launches) if self._variables else job

    def run(self, job: Job) -> Execution:
        observers: list[Observer] = []
        if self.events:
            self.events.arrays = job.arrays
            self.events.launches, self.events.steps = self._launches, self._steps
            observers.append(self.events)
        for watch in self.watches:
            watch.arrays = job.arrays
        execution = Execution(self.prepared(job), self.budget, [*observers, *self.watches]).run()
        self._launches += execution.simulation.launches
        self._steps += execution.simulation.steps
        for key, storage in execution.side.variables.lasting.items():
            if len(written := storage.written_elements()):
                refs = storage.elements(np.arange(written[-1] + 1))
                bits = execution.graph.bits_of(np.where(refs < CLOSED, 0, refs))
                data = bits.astype(f"<u{storage.width}").tobytes()
                variables = (
                    it for program, _ in execution.job.launches for it in program.variables
                )
                before = next(it.initial for it in variables if it.name == key[1])
                self._variables[key] = data + before[len(data) :]
        return execution
