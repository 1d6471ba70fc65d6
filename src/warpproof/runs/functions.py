"""Runs a function or a model file on real tensors, with its kernels on the simulator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from warpproof.exec.record import Record
from warpproof.exec.run import Launches
from warpproof.findings import Finding, InputError, Report, Stop
from warpproof.frontend.fake_gpu import pretend_gpu
from warpproof.frontend.torch import objects, placement
from warpproof.frontend.torch.concrete import RealHost, witness_values
from warpproof.frontend.torch.examples import held_by, state_of
from warpproof.frontend.torch.torch_cuda import properties
from warpproof.frontend.torch.tuning import Tuning
from warpproof.graph.build import Graph
from warpproof.launch.model import Array
from warpproof.observations import Run
from warpproof.options import Options, refuse
from warpproof.runs.cases import setup_of
from warpproof.simulator.data import Data
from warpproof.simulator.execution import Execution, Job, report_of
from warpproof.simulator.observing import Runs
from warpproof.subjects.models import ModelFiles
from warpproof.subjects.selection import Given, name_of
from warpproof.subjects.traced import Task


class HostRun:
    def __init__(self, options: Options, runs: Runs, wanted: int | None = None) -> None:
        """With `wanted`, it ends before that launch, and keeps it as `captured`."""
        refuse("a run of host code", blocks=options.blocks)
        self.options, self.setup, self.runs, self.wanted = options, setup_of(options), runs, wanted
        self.capability = properties(options.arch).capability
        self.captured: Job | None = None
        self._reports: list[Report] = []
        self._result: Run | None = None

    def start(self, file: Given, arguments: Sequence[Any]) -> Run:
        options = self.options
        if callable(file):
            report = self._run(Task(name_of(file), [file], list(arguments)))
        else:
            refuse("a model file", arguments=len(arguments))
            if any(
                not isinstance(it, int) and len(it) != 1 for it in (options.sizes or {}).values()
            ):
                raise InputError("a run takes one value for each size")
            # A witness names things as the reference does.
            has_both = options.side == "reference" or options.replay is not None
            report = ModelFiles([Path(file)], has_both, options, self.runs.budget).sweep(self._run)
        return replace(self._result or Run(report), report=report)

    def _execute(self, arrays: tuple[Array, ...], launches: Launches, data: Data) -> Execution:
        data, schedule = replace(data, seed=self.setup.seed), self.setup.schedule
        job = Job(
            launches[0][0].name, arrays, launches, data, self.capability, "all", schedule, True
        )
        if len(self._reports) == self.wanted:
            self.captured = self.runs.prepared(job)
            raise Stop("unknown", "the debugger takes over")
        execution = self.runs.run(job)
        self._reports.append(execution.report())
        return execution

    def _run(self, task: Task) -> Report:
        side = 0 if self.options.side == "reference" else len(task.functions) - 1
        function, examples = task.functions[side], task.examples
        state = {name: state_of(function)[key] for name, key in examples.state_names[side].items()}
        given = self._given(examples.tensors)
        arguments = examples.mapped(lambda name, example: given.get(name, example))
        inputs = examples.named(arguments) | state
        with (
            _holding([(it, given[name]) for name, it in state.items() if name in given]),
            placement.on_gpu([*inputs.values(), *held_by(function).values()]),
        ):
            host, value, finding = self._call(function, arguments, list(inputs.values()))
            outputs = objects.tensors("output", value)
            arrays = {name: _in_numpy(it) for name, it in (inputs | outputs).items()}
        for name, tensor in outputs.items():
            if finding is None and (index := host.first_unwritten(tensor)) is not None:
                element = Array(name, None, 1, tuple(tensor.shape), "out").element(index)
                finding = Finding("uninitialized", f"nothing that was written reaches `{element}`")
        report = report_of(task.name, self._reports, finding, self.setup.schedule, self.runs.budget)
        report.kernels, report.config = list(host.kernels), host.tuning.config
        self._result = Run(report, arrays, value)
        return report

    def _call(
        self, function: Any, arguments: list[Any], inputs: list[Tensor]
    ) -> tuple[RealHost, Any, Finding | None]:
        """With the first autotune config that can launch."""
        tuning, before, arch = Tuning(), [it.detach().clone() for it in inputs], self.options.arch
        while True:
            tuning.start()
            self._reports.clear()
            host = RealHost(
                Record(Graph(is_bitwise=True), self.runs.budget), arch, tuning, self._execute
            )
            try:
                with pretend_gpu(arch):
                    return host, host.call(lambda: function(*arguments)), host.fault
            except Stop as end:
                is_passed_over = end.finding.verdict == "unable-to-launch" and tuning.running
                if not (is_passed_over and tuning.finish(could_launch=False)):
                    return host, None, host.fault or end.finding
            for tensor, values in zip(inputs, before):
                if not torch.equal(tensor, values) and 0 not in tensor.stride():
                    tensor.detach().copy_(values)

    def _given(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """What is loaded or replayed, each with the type and the strides of its input."""
        values = {
            name: it for name, it in self.setup.replayed().items() if not name.startswith("grad_")
        }
        if (witness := self.setup.witness) is not None:
            values |= {name: witness_values(witness, name, it) for name, it in inputs.items()}
        given = {}
        for name, contents in (values | self.setup.loaded()).items():
            if name not in inputs:
                known = ", ".join(inputs) or "none"
                raise InputError(f"values were given for `{name}`, but the inputs are: {known}")
            like = inputs[name]
            if np.size(contents) != like.numel() or np.asarray(contents).dtype.kind not in "biuf":
                raise InputError(f"`{name}` takes {like.numel():,} numbers")
            strides = like.contiguous().stride() if 0 in like.stride() else like.stride()
            given[name] = torch.empty_strided(like.shape, strides, dtype=like.dtype)
            given[name].copy_(torch.tensor(np.asarray(contents)).reshape(like.shape))
        return given


@contextmanager
def _holding(pairs: list[tuple[Tensor, Tensor]]) -> Iterator[None]:
    """Gives parameters other values for a while."""
    saved = [it.data for it, _ in pairs]
    try:
        for tensor, values in pairs:
            tensor.data = values.to(tensor.dtype)
        yield
    finally:
        for (tensor, _), values in zip(pairs, saved):
            tensor.data = values


def _in_numpy(tensor: Tensor) -> Any:
    is_foreign = tensor.is_floating_point() and tensor.dtype not in (
        torch.half,
        torch.float,
        torch.double,
    )
    return (tensor.detach().float() if is_foreign else tensor.detach()).clone().numpy()
