"""Checks a case: launches of PTX or CUDA kernels on declared arrays."""

import math
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec.structs import replace

from warpproof.check import obligations
from warpproof.check.checking import Check, clean
from warpproof.check.comparison import Pair
from warpproof.check.conditions import Conditions, solve
from warpproof.check.outputs import element_type, read_output, written_elements
from warpproof.exec.record import Gather
from warpproof.exec.run import Launches, Side, run_side
from warpproof.exec.setup.inputs import Inputs, LeftBehind, unset_variables
from warpproof.exec.storage.cells import Paged
from warpproof.findings import InputError, Report, Stop, Verdict, Witness
from warpproof.graph import show
from warpproof.launch.model import CALL_MARK, Array, Case
from warpproof.options import Options
from warpproof.report import snippets
from warpproof.runtime.budget import Budget
from warpproof.runtime.fork import has_second_core
from warpproof.subjects.forked_reference import Written, reference_beside
from warpproof.subjects.kernels import Kernels

if TYPE_CHECKING:
    from warpproof.simulator.execution import Job

Role = Literal["reference", "candidate"]
_UNDECIDED: tuple[Verdict, str] = (
    "unknown",
    "both sides have run, but their outputs have not been compared",
)


def _jobs(case: Case, kernels: Kernels, witness: Witness) -> "tuple[Job, Job]":
    from warpproof.subjects.jobs import Setup, job_of

    setup = Setup(replay=witness)
    return job_of(case, case.reference, kernels, setup), job_of(
        case, case.candidate, kernels, setup
    )


class CaseCheck(Check):
    def __init__(self, case: Case, options: Options, budget: Budget) -> None:
        super().__init__(case.name, options.for_case(case), budget)
        self.case, self.inputs, blocks = case, Inputs(self.graph, case.arrays), case.blocks
        self.report.blocks = blocks if isinstance(blocks, str) else ",".join(map(str, blocks))
        self.report.expect = None if case.expect is None else list(case.expect)
        outputs = [array for array in case.arrays if array.is_output]
        self.arrays = [it for it in outputs if case.check is None or it.name in case.check]
        self._sides: dict[str, Launches] = {}
        self._pairs: list[Pair] | None = None
        self._gathers: dict[Role, list[Gather]] = {}
        self._ranges: list[str] = []
        """Those that index inputs must be in."""
        self.record.assume("arrays do not overlap")

    def run(self, kernels: Kernels, edited: Launches | None = None) -> Report:
        return solve(self.generate(kernels, edited), self.options, self.budget)

    def generate(self, kernels: Kernels, edited: Launches | None = None) -> Conditions:
        """Runs the sides. `edited` takes the place of the candidate's own programs."""
        report, arrays = self.conclude(lambda: self._decide(kernels, edited)), self.case.arrays
        inputs = [*arrays, *unset_variables(self.graph)]
        if self.has_second_call or self.call:
            inputs += [replace(it, name=it.name + CALL_MARK) for it in arrays]
        snippet = partial(snippets.for_case, self.case, self._sides)
        self.complete_witness(inputs, lambda: snippet(report))
        jobs = partial(_jobs, self.case, kernels) if edited is None else None
        return Conditions(
            report,
            self.graph,
            inputs,
            self._pairs,
            self._scope(),
            snippet,
            self.trail,
            jobs,
            self.ran,
        )

    def _decide(self, kernels: Kernels, edited: Launches | None) -> tuple[Verdict, str]:
        case = self.case
        if case.family:
            raise InputError(f"{case.name}: a case with the mode `bounds` is only for `verify`")
        load = partial(kernels.load, as_written=self.graph.is_bitwise)
        self._sides = {
            "reference": [(load(launch), launch) for launch in case.reference],
            "candidate": edited or [(load(launch), launch) for launch in case.candidate],
        }
        for launches in self._sides.values() if self.graph.is_bitwise else ():
            targets = {kernels.module(launch)[0].target.removesuffix("a") for _, launch in launches}
            self.targets += [" and ".join(sorted(targets))] * bool(targets)
        if self._may_run_both_at_once():
            self._pairs = self._run_both_at_once()
            return _UNDECIDED
        sides = self._run_both(self.inputs, self.inputs)
        if self.options.print_outputs:
            self._show_outputs(sides[-1])
        self.after_both_sides()
        pairs = self._paired(*sides) if case.reference else None
        if any(states := [side.variables.changed() for side in sides]):
            pairs = self._call_again(states, pairs)
        self._pairs = pairs
        return _UNDECIDED if case.reference else clean(self._scope())

    def _run_both(self, first: Inputs, second: Inputs) -> list[Side]:
        case = self.case
        sides = [self._run_side("reference", first)] if case.reference else []
        is_same = case.candidate == case.reference
        return sides + (sides if is_same else [self._run_side("candidate", second)])

    def _call_again(self, states: list[LeftBehind], pairs: list[Pair] | None) -> list[Pair] | None:
        """On fresh inputs, and the module variables as the first call left them."""
        fresh = Inputs(self.graph, self.case.arrays, mark=CALL_MARK)
        first, second = copy(fresh), copy(fresh)
        first.left_behind, second.left_behind = states[0], states[-1]
        self.call = 1
        sides = self._run_both(first, second)
        self.after_both_sides()
        self.call, self.has_second_call = 0, True
        return None if pairs is None else pairs + self._paired(*sides)

    def after_both_sides(self) -> None:
        gathers, self._gathers = self._gathers, {}
        if any(gathers.values()):
            from warpproof.check.gathers import Gathers

            check = Gathers(self.record, self.prover)
            for number, role in enumerate(sorted(gathers, reverse=True)):
                self.report.side = role if self.case.reference else None
                if number:
                    check.check_candidate(gathers[role])
                elif ranges := check.check_alone(gathers[role], role == "reference"):
                    self._ranges.append(ranges)
                    self.record.assume(f"indices are in range: {ranges}")
                obligations.discharge(self.record, self.prover)
        super().after_both_sides()

    def _compared(self, side: Side) -> list[Array]:
        """With the inputs that it writes after all, unless the user has picked the arrays."""
        if self.case.check is not None:
            return self.arrays
        storages = ((it, side.arrays[it.name]) for it in self.case.arrays)
        return [
            it for it, own in storages if it.is_output or (isinstance(own, Paged) and own.stores)
        ]

    def _paired(self, *sides: Side) -> list[Pair]:
        pairs = []
        for array in dict.fromkeys(it for side in sides for it in self._compared(side)):
            indices = np.union1d(*(written_elements(it, array) for it in sides))
            outputs = (read_output(it, array, indices) for it in sides)
            pairs.append(Pair(sides[0].inputs.marked(array), indices, *outputs))
        return pairs

    def _may_run_both_at_once(self) -> bool:
        case, options = self.case, self.options
        needs_the_runs = self.ran or options.locates or options.print_outputs
        has_two = bool(case.reference) and case.candidate != case.reference
        variables = (
            it for side in self._sides.values() for program, _ in side for it in program.variables
        )
        needs_the_runs = needs_the_runs or any(it.space == "global" for it in variables)
        return has_two and not needs_the_runs and self.budget.may_fork and has_second_core()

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
        with reference_beside(
            self, programs, lambda: self._written(self._run_side("reference"))
        ) as take:
            try:
                theirs = self._written(second := self._run_side("candidate"))
            except Stop as end:
                fault = end
            record.obligations.clear()
            own = take()
        if (
            own
            and not fault
            and theirs
            and all(np.array_equal(a[0], b[0]) for a, b in zip(own, theirs))
        ):
            self.after_both_sides()
            return [Pair(it, a[0], a[1], b[1]) for it, a, b in zip(self.arrays, own, theirs)]
        if own is None or not fault:
            del record.visits[: len(programs) * (own is not None)]
            doubt, record.doubt = record.doubt, None
            first = self._run_side("reference")
            record.doubt = record.doubt or doubt
        if fault:
            self.report.side = "candidate"
            raise fault
        self.after_both_sides()
        return self._paired(first, second)

    def _run_side(self, role: Role, inputs: Inputs | None = None) -> Side:
        self.report.side = role if self.case.reference else None
        name = f"the {role}" if self.case.reference else "kernel"
        self.before_side()
        self.record.gathers = self._gathers[role] = []
        launches, blocks = self._sides[role], self.case.blocks
        side = run_side(self.record, inputs or self.inputs, launches, blocks, name)
        for array in self._compared(side):
            read_output(side, array, written_elements(side, array))
        obligations.discharge(self.record, self.prover)
        return side

    def _scope(self) -> str:
        ranges = f", for {self._ranges[0]}" if self._ranges else ""
        return self._blocks() + ranges + ", on each of two calls" * self.has_second_call

    def _blocks(self) -> str:
        blocks, launches = self.case.blocks, self.case.candidate + self.case.reference
        if blocks == "all" or all(math.prod(launch.grid) == 1 for launch in launches):
            return "over the whole grid"
        which = f"the {blocks} block" if isinstance(blocks, str) else f"block {self.report.blocks}"
        return f"in {which} only (--blocks all checks the whole grid)"

    def _show_outputs(self, side: Side) -> None:
        terms = self.prover.terms
        for array in self.arrays:
            indices = written_elements(side, array)[: self.options.print_outputs]
            output = read_output(side, array, indices)
            type = element_type(terms, array, output.values)
            for index, ref, is_known in zip(indices, output.values.tolist(), output.is_known):
                if is_known:
                    self.report.outputs[array.element(int(index))] = show.formula(terms, ref, type)
