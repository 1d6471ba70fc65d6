"""Checks Python functions and modules that compute on tensors and launch kernels."""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor

from warpproof.check import joining, obligations
from warpproof.check.checking import Check, clean
from warpproof.check.comparison import Pair
from warpproof.exec.setup.inputs import unset_variables
from warpproof.findings import PROVED, Report, Stop, Verdict
from warpproof.frontend.torch.examples import Examples, Function
from warpproof.frontend.torch.gradients import Layout
from warpproof.frontend.torch.host import Host
from warpproof.frontend.torch.torch_cuda import properties
from warpproof.frontend.torch.tuning import Tuning
from warpproof.graph import show
from warpproof.ir.types import Lanes, Type
from warpproof.launch.model import CALL_MARK, ORDINALS, call_of
from warpproof.options import Options
from warpproof.prove.prover import Prover
from warpproof.report import snippets
from warpproof.runtime.budget import Budget
from warpproof.subjects import pairing
from warpproof.subjects.calls import Caller, Contents, Given, Results


class Task(Struct):
    name: str
    functions: list[Function]
    """The reference, if there is one, and the candidate."""
    arguments: list[Any]
    preamble: str = ""
    """Python that defines `reference` and `candidate`, for a witness's snippet."""
    around_reference: Callable[[], AbstractContextManager[None]] = nullcontext
    """Raises `Stop` if the reference is no longer what it was."""
    may_mix_devices: bool = True
    """In one operator, as code that is written for the CPU does. A model file is not."""


def check_functions(task: Task, options: Options, budget: Budget) -> Report:
    properties(options.arch)
    try:
        examples = Examples(task.functions, task.arguments)
    except Stop as end:
        return Report(
            name=task.name, verdict=end.finding.verdict, summary=str(end), finding=end.finding
        )
    run = partial(_check_configs, task, examples, options, budget)
    report, layouts = run(Layout.CONTIGUOUS if options.backward else None)
    for layout in layouts:
        if report.status == PROVED and (other := run(layout)[0]).status != PROVED:
            summary = f"{other.summary}, when the incoming gradient is {layout.value}"
            return replace(other, summary=summary)
    return report


def _check_configs(
    task: Task, examples: Examples, options: Options, budget: Budget, layout: Layout | None
) -> tuple[Report, list[Layout]]:
    """Also gives the other layouts of the gradients that could give another answer."""
    tuning, reports, passed_over = Tuning(is_thorough=True), [], []
    layouts: list[Layout] = []
    while True:
        tuning.start()
        check = FunctionCheck(task, examples, tuning, options, budget, layout)
        report = check.run()
        if report.verdict == "unsupported" and examples.keep(check.record.needed):
            continue
        layouts = max(layouts, check.other_layouts, key=len)
        del check
        gc.collect(0)  # its graph
        could_launch = report.verdict != "unable-to-launch"
        if not (tuning.is_timed and report.status == PROVED):
            reports.append(report)
            passed_over.append(not could_launch and tuning.running is not None)
        if not tuning.finish(could_launch, report.status == PROVED):
            return joining.of_configs(reports, passed_over, tuning.unchecked), layouts


class FunctionCheck(Check):
    most_calls = len(ORDINALS)

    def __init__(
        self,
        task: Task,
        examples: Examples,
        tuning: Tuning,
        options: Options,
        budget: Budget,
        layout: Layout | None = None,
    ) -> None:
        super().__init__(task.name, options, budget)
        self.task, self.examples, self.tuning = task, examples, tuning
        self.given, self.layout_matters = Given(examples, {}, layout), False
        self._calls: list[list[Results]] = []
        """Each side's. There are several if one leaves state behind."""
        self._is_written_for_cpu = False

    @property
    def other_layouts(self) -> list[Layout]:
        has_several = sum(not call_of(name) for name in self.given.seeds) > 1
        others = [it for it in list(Layout)[1:] if has_several or it is not Layout.MIXED]
        return others if self.layout_matters else []

    def run(self) -> Report:
        report, examples = self.conclude(self._decide), self.examples
        report.config = self.tuning.config
        if report.verdict in ("different", "bits-differ") and examples.guessed:
            names = ", ".join(f"`{name}`" for name in examples.guessed)
            report.verdict, report.finding, report.witness = "unknown", None, None
            report.summary = (
                f"they differ, but {names} may have been matched wrongly; name them alike"
            )
        if report.witness is not None:
            arrays = examples.arrays()
            marked = (replace(it, name=it.name + mark) for mark in self._marks[1:] for it in arrays)
            arrays += [it for it in list(marked) if it.name in self.given.values]
            arrays += [*self.given.seeds.values(), *unset_variables(self.graph)]
            self.complete_witness(arrays, self._snippet)
        return report

    @property
    def _marks(self) -> list[str]:
        """Those of the calls that the witness needs."""
        last = max(self.call, call_of(self.report.witness.array if self.report.witness else None))
        return [CALL_MARK * number for number in range(last + 1)]

    def _snippet(self) -> str:
        examples, task, given = self.examples, self.task, self.given
        calls = [
            snippets.Call(
                [_spelled(name + mark, it) for name, it in zip(examples.names, examples.arguments)],
                [
                    snippets.seed(name, given.strides[name])
                    for name in given.seeds
                    if call_of(name) == len(mark)
                ],
                [name for name in examples.state_names[0] if mark and name + mark in given.values],
            )
            for mark in self._marks
        ]
        preamble = task.preamble or snippets.imports(task.functions)
        return snippets.for_functions(
            preamble, calls, examples.state_names, examples.is_numpy, self.report
        )

    def _decide(self) -> tuple[Verdict, str]:
        self.given.values = self.examples.declare(self.graph)
        calls = self._calls = self._run_sides()
        self.after_both_sides()
        sides, scope = [it[0] for it in calls], f"for {self.options.arch}"
        if kept := sorted(self.examples.kept):
            scope += f", with the given values of {' and '.join(f'`{name}`' for name in kept)} only"
        if len(calls[0]) > 1:
            scope += f", on each of {('two', 'three', 'four')[len(calls[0]) - 2]} calls"
        self._show_outputs(sides[-1])
        verdict = self.conclusion(sides, scope)
        if self.options.require_kernel:
            self._require_kernel(sides[-1])
        return verdict

    def _run_sides(self) -> list[list[Results]]:
        """Each side's calls. All are called as often as any needs."""
        calls: list[list[Results]] = []
        for side in range(len(self.task.functions)):
            self.targets.append(self.options.arch.removesuffix("a"))
            calls.append(self._run_side(side, 0, max(map(len, calls), default=1)))
        if len(calls[0]) < len(calls[-1]):
            kept = calls[0] if len(calls[0]) == 1 else []  # with no state, any call is as a first
            calls[0] = kept + self._run_side(0, len(kept), len(calls[-1]), len(calls[-1]))
        return calls

    def conclusion(self, sides: list[Results], scope: str) -> tuple[Verdict, str]:
        if len(sides) == 1:
            return clean(scope)
        pairs = self.pairs(*sides)
        for self.call in range(1, len(self._calls[0])):  # noqa: B020
            pairs += self.pairs(*(own[self.call] for own in self._calls))
        pairs += pairing.overwritten(self.record, self._calls)
        self.call = 0
        verdict = self.compare(pairs, scope)
        if self.ran and self.tuning.has_combinations:
            self._require_one_class(pairs)
        return verdict

    def pairs(self, first: Results, second: Results) -> list[Pair]:
        return pairing.pairs(self.record, first, second, self.examples)

    def _require_one_class(self, pairs: list[Pair]) -> None:
        """Autotuners choose apart from each other, so each config must agree with all others."""
        from warpproof.bits.forms import Forms
        from warpproof.subjects.fingerprints import Written, whole_form

        forms = Forms(self.prover.terms, self.budget, self.targets[0], self.record.library)
        written = [
            Written(pair.array, pair.indices, pair.candidate.values, pair.candidate.unwritten)
            for pair in pairs
        ]
        self.tuning.forms.setdefault(whole_form(forms, written), self.tuning.config)
        if len(self.tuning.forms) > 1:
            first = next(iter(self.tuning.forms.values()))
            if forms.choices:
                message = f"the autotuners may choose apart, and {first} may give other bits"
                raise Stop("unknown", message)
            raise Stop(
                "bits-differ", f"the autotuners may choose apart, and {first} gives other bits"
            )

    def _run_side(self, side: int, first: int, least: int, most: int = 0) -> list[Results]:
        """Makes the calls from number `first` on, until there have been enough."""
        task, report = self.task, self.report
        is_candidate = side == len(task.functions) - 1
        if len(task.functions) > 1:
            report.side = "candidate" if is_candidate else "reference"

        self.before_side()
        host = Host(self.record, f"the {report.side or 'function'}", self.options.arch, self.tuning)
        host.are_equal = self._are_equal
        caller = Caller(host, self.given, task.functions[side], side)
        try:
            with nullcontext() if is_candidate else task.around_reference(), caller.open():
                calls: list[Results] = []
                for number in range(first, most or self.most_calls):
                    if number < least or caller.wants_another:
                        calls.append(self._call(caller, number))
                if is_candidate:
                    caller.require_its_kernels()
        finally:
            self.layout_matters |= host.gradients.layout_matters
            if is_candidate:
                report.kernels, report.operators = list(host.kernels), list(host.operators)
        if not is_candidate:
            self._is_written_for_cpu = bool(host.cpu_only or host.mixed)
        elif host.kernels and not self._is_written_for_cpu:
            self._require_fit_for_gpu(host)
        return calls

    def _require_fit_for_gpu(self, host: Host) -> None:
        if host.cpu_only:
            raise host.cpu_only
        if host.mixed and not self.task.may_mix_devices:
            raise host.mixed
        if host.mixed:
            place = host.mixed.finding.events[0].location
            self.record.warnings[f"On a GPU, PyTorch would raise at {place}: {host.mixed}."] = None

    def _call(self, caller: Caller, number: int) -> Results:
        self.call = number
        results = caller.call(number)
        for contents in (*results.returned.values(), *results.inputs.values()):
            if isinstance(contents, Contents):
                contents.output(self.record, np.arange(contents.array.length))
        obligations.discharge(self.record, self.prover)
        self.call = 0
        return results

    def _are_equal(self, left: Lanes, right: Lanes, type: Type) -> bool:
        """By the quick means alone, since failing only costs more runs."""
        if self.graph.is_bitwise:
            from warpproof.bits.forms import Forms

            forms = Forms(self.prover.terms, self.budget, self.targets[0], self.record.library)
            return forms.of_all(left, type) == forms.of_all(right, type)
        prover = Prover(self.graph, self.budget, reads_literals=False)
        prover.has_other_means = False
        return prover.decide_all(left, right, type, most_undecided=1).position is None

    def _show_outputs(self, results: Results) -> None:
        for contents in results.returned.values() if self.options.print_outputs else ():
            if isinstance(contents, Contents):
                indices = np.arange(min(contents.array.length, self.options.print_outputs))
                for index, ref in enumerate(contents.output(self.record, indices).values.tolist()):
                    formula = show.formula(self.prover.terms, ref, contents.values.type)
                    self.report.outputs[contents.array.element(index)] = formula

    def _require_kernel(self, results: Results) -> None:
        for name, it in results.returned.items():
            if isinstance(it, Contents) and it.array.length and not it.is_from_kernel:
                raise Stop("no-kernel", f"`{name}` owes nothing to any kernel that was launched")
        if not self.report.kernels:
            raise Stop("no-kernel", "no kernel was launched")


def _spelled(name: str, argument: Any) -> str:
    if not isinstance(argument, Tensor):
        return repr(argument) if isinstance(argument, int | float | str | None) else "..."
    strides = None if argument.is_contiguous() else argument.stride()
    return snippets.tensor(name, str(argument.dtype), tuple(argument.shape), strides)
