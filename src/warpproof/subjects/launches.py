"""A case as a subject: launches of PTX, CUDA or AMD kernels on declared arrays."""

import math
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec.structs import replace

from warpproof.check import obligations, witnesses
from warpproof.check.context import Context
from warpproof.check.outputs import Pair, read_output, written_elements
from warpproof.check.subject import Check, Execution, Variant
from warpproof.exec.record import Gather
from warpproof.exec.run import Launches, Side, run_side
from warpproof.exec.setup.inputs import Inputs, LeftBehind, unset_variables
from warpproof.exec.storage.cells import Paged
from warpproof.findings import Coverage, InputError, Report, Stop, Witness
from warpproof.graph.arrays import distinct
from warpproof.ir.types import Lanes
from warpproof.launch.arg_syntax import blocks_text
from warpproof.launch.model import CALL_MARK, Array, Case
from warpproof.report import snippets
from warpproof.runtime.budget import Budget
from warpproof.runtime.fork import has_second_core
from warpproof.subjects.forked_reference import Written, forked_reference
from warpproof.subjects.kernels import Kernels

if TYPE_CHECKING:
    from warpproof.simulator.execution import Job

Role = Literal["reference", "candidate"]


class CaseLaunches(Variant):
    """Its own only variant."""

    def __init__(self, case: Case, kernels: Kernels, edited: Launches | None = None) -> None:
        """`edited` takes the place of the candidate's own programs."""
        self.name, self.case, self.kernels, self.edited = case.name, case, kernels, edited
        outputs = [array for array in case.arrays if array.is_output]
        self.arrays = [it for it in outputs if case.check is None or it.name in case.check]
        self._sides: dict[str, Launches] = {}
        self._gathers: dict[Role, list[Gather]] = {}
        self._coverage = Coverage()

    def explore(self, check: Check) -> Report:
        return check(self)

    def execute(self, context: Context) -> Execution:
        case, kernels, report = self.case, self.kernels, context.report
        if case.family:
            raise InputError(f"{case.name}: a case with the mode `bounds` is only for `verify`")
        self.context, self.record, self._inputs = (
            context,
            context.record,
            Inputs(context.graph, case.arrays),
        )
        report.blocks, report.expect = (
            blocks_text(case.blocks),
            None if case.expect is None else list(case.expect),
        )
        if any(math.prod(launch.grid) > 1 for launch in case.candidate + case.reference):
            self._coverage = Coverage(blocks=report.blocks)
        self.record.assume("arrays do not overlap")
        self.record.lists_cells = not self.record.is_by_classes
        self.record.may_vary = not (case.reference or context.graph.is_bitwise)
        load = partial(kernels.load, as_written=context.graph.is_bitwise)
        self._sides = {
            "reference": [(load(launch), launch) for launch in case.reference],
            "candidate": self.edited or [(load(launch), launch) for launch in case.candidate],
        }
        targets = [
            " and ".join(sorted({kernels.module(it)[0].target.removesuffix("a") for it in side}))
            for side in filter(None, (case.reference, case.candidate))
        ]
        pairs = self._run()
        execution = Execution(pairs, self._coverage, bool(case.reference), tuple(targets))
        return replace(execution, is_as_computed=not self.record.has_float_atomics)

    def inputs(self, context: Context) -> list[Array]:
        again = self.case.arrays if self._coverage.calls > 1 else ()
        marked = (replace(array, name=array.name + CALL_MARK) for array in again)
        return [*self.case.arrays, *unset_variables(context.graph), *marked]

    def script(self, report: Report, context: Context) -> str:
        return snippets.for_case(self.case, self._sides, report)

    def jobs(self, witness: Witness) -> "tuple[Job, Job] | None":
        from warpproof.subjects.jobs import Setup, job_of

        job = partial(job_of, self.case, kernels=self.kernels, setup=Setup(replay=witness))
        return None if self.edited else (job(self.case.reference), job(self.case.candidate))

    def again(self) -> "CaseLaunches":
        return CaseLaunches(self.case, self.kernels, self.edited)

    def replayed(self, witness: Witness, budget: Budget) -> list[str] | None:
        from warpproof.simulator.execution import Execution

        name, values = str(witness.array), []
        for job in self.jobs(witness) or ():
            run = Execution(job, budget).run()
            if run.finding and (witness.index is None or not run.has_finished):
                raise Stop.of(run.finding)
            if witness.index is None:
                continue
            is_written = witness.index in run.written(name) or job.array(name).kind != "out"
            value = run.values(name, np.array([witness.index]))[0]
            values.append(str(value + 0) if is_written else witnesses.NOT_WRITTEN)
        return values

    def simulated(self, witness: Witness, schedule: str, budget: Budget) -> dict[str, Lanes]:
        from warpproof.simulator.execution import Execution

        if (jobs := self.jobs(witness)) is None:
            return {}
        if (run := Execution(replace(jobs[1], schedule=schedule), budget).run()).finding:
            raise Stop.of(run.finding)
        return {it.name: run.values(it.name) for it in self.arrays}

    def _run(self) -> list[Pair]:
        return self._run_both_at_once() if self._may_run_both_at_once() else self._run_in_turn()

    def _run_in_turn(self) -> list[Pair]:
        sides = self._run_both(self._inputs, self._inputs)
        states = [side.variables.changed() for side in sides]
        return self._paired(sides) + (self._call_again(states) if any(states) else [])

    def _run_both(self, first: Inputs, second: Inputs) -> list[Side]:
        case = self.case
        sides = [self._run_side("reference", first)] if case.reference else []
        sides += (
            sides if case.candidate == case.reference else [self._run_side("candidate", second)]
        )
        self._check_gathers()
        return sides

    def _call_again(self, states: list[LeftBehind]) -> list[Pair]:
        """On fresh inputs, and the module variables as the first call left them."""
        fresh = Inputs(self.context.graph, self.case.arrays, mark=CALL_MARK)
        first, second = copy(fresh), copy(fresh)
        first.left_behind, second.left_behind = states[0], states[-1]
        self.context.call, self._coverage = 1, replace(self._coverage, calls=2)
        sides = self._run_both(first, second)
        self.context.call = 0
        return self._paired(sides)

    def _check_gathers(self) -> None:
        gathers, self._gathers = self._gathers, {}
        self.record.gathers = []
        if not any(gathers.values()):
            return
        from warpproof.check.gathers import check_sides

        ranges = check_sides(
            self.context,
            [gathers[it] for it in sorted(gathers, reverse=True)],
            bool(self.case.reference),
        )
        self._coverage = replace(self._coverage, ranges=self._coverage.ranges or ranges)

    def _compared(self, side: Side) -> list[Array]:
        """With the inputs that it writes after all, unless the user has picked the arrays."""
        if self.case.check is not None:
            return self.arrays
        storages = ((it, side.arrays[it.name]) for it in self.case.arrays)
        return [
            it for it, own in storages if it.is_output or (isinstance(own, Paged) and own.stores)
        ]

    def _paired(self, sides: list[Side]) -> list[Pair]:
        pairs = []
        for array in dict.fromkeys(it for side in sides for it in self._compared(side)):
            indices = distinct(np.concatenate([written_elements(side, array) for side in sides]))
            outputs = [read_output(side, array, indices) for side in sides]
            pairs.append(Pair(sides[0].inputs.marked(array), indices, outputs[0], outputs[-1]))
        return pairs

    def _may_run_both_at_once(self) -> bool:
        case, context = self.case, self.context
        programs = (program for side in self._sides.values() for program, _ in side)
        has_state = any(it.space == "global" for program in programs for it in program.variables)
        needs_the_runs = context.graph.is_bitwise or context.options.locate or has_state
        has_two = bool(case.reference) and case.candidate != case.reference
        return has_two and not needs_the_runs and context.budget.may_fork and has_second_core()

    def _written(self, side: Side) -> Written:
        """Nothing if there is more to it than its outputs."""
        if any(self._gathers.values()) or self._compared(side) != self.arrays:
            return []
        indices = [written_elements(side, it) for it in self.arrays]
        return [(own, read_output(side, it, own)) for it, own in zip(self.arrays, indices)]

    def _run_both_at_once(self) -> list[Pair]:
        """As when they run in turn, a fault in the reference comes first."""
        record, fault = self.record, None
        programs = [program for program, _ in self._sides["reference"]]
        run = partial(self._run_side, "reference", self._inputs)
        with forked_reference(self.context, programs, lambda: self._written(run())) as take:
            try:
                theirs = self._written(second := self._run_side("candidate", self._inputs))
            except Stop as end:
                fault = end
            record.obligations.clear()
            own = take()
        both = list(zip(self.arrays, own or (), theirs if not fault else ()))
        if both and all(np.array_equal(a[0], b[0]) for _, a, b in both):
            return [Pair(array, a[0], a[1], b[1]) for array, a, b in both]
        if own is None or not fault:
            del record.visits[: len(programs) * (own is not None)]
            doubt, record.doubt = record.doubt, None
            first = run()
            record.doubt = record.doubt or doubt
        if fault:
            self.context.report.side = "candidate"
            raise fault
        self._check_gathers()
        return self._paired([first, second])

    def _start(self, role: Role) -> str:
        """Gives the side's name."""
        self.context.report.side = role if self.case.reference else None
        self.context.before_side()
        return f"the {role}" if self.case.reference else "kernel"

    def _run_side(self, role: Role, inputs: Inputs) -> Side:
        name = self._start(role)
        self.record.gathers = self._gathers[role] = []
        side = run_side(self.record, inputs, self._sides[role], self.case.blocks, name)
        for array in self._compared(side):
            read_output(side, array, written_elements(side, array))
        obligations.discharge(self.record, self.context.prover)
        return side
