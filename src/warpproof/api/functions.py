"""Checks Python functions and modules that compute on tensors and launch kernels."""

import gc
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_flatten_with_path, tree_map_only

from warpproof.api import obligations, runs
from warpproof.api.checking import Check, clean
from warpproof.api.comparison import Pair
from warpproof.api.options import Options
from warpproof.api.outputs import Output, settled
from warpproof.budget import Budget
from warpproof.findings import Location, Report, Stop, Verdict, Witness
from warpproof.launch.model import Array
from warpproof.render import snippets
from warpproof.sources.device import pretend_gpu, properties
from warpproof.sources.elements import Elements
from warpproof.sources.examples import Examples, Function, leaf_name, restoring, state_of, symbols
from warpproof.sources.heap import describe, type_of, within
from warpproof.sources.host import Host
from warpproof.sources.numpy_arrays import NumpyArray, symbolic_numpy
from warpproof.sources.tuning import Tuning


class Task(Struct):
    name: str
    functions: list[Function]
    """The reference, if there is one, and the candidate."""
    arguments: list[Any]
    preamble: str = ""
    """Python that defines `reference` and `candidate`, for a witness's snippet."""


class Results(Struct):
    host: Host
    returned: dict[str, Any]
    """With the gradients."""
    inputs: dict[str, Tensor]
    before: dict[str, Elements]

    def plain_values(self) -> dict[str, object]:
        return {name: it for name, it in self.returned.items() if not isinstance(it, Tensor)}


def check_functions(task: Task, options: Options, budget: Budget) -> Report:
    properties(options.arch)
    try:
        examples = Examples(task.functions, task.arguments)
    except Stop as end:
        return Report(
            name=task.name, verdict=end.finding.verdict, summary=str(end), finding=end.finding
        )
    tuning, reports, passed_over = Tuning(), [], []
    while True:
        tuning.start()
        check = FunctionCheck(task, examples, tuning, options, budget)
        report = check.run()
        if report.verdict == "unsupported" and examples.keep(check.record.needed):
            continue
        del check
        gc.collect(0)  # its graph
        reports.append(report)
        could_launch = report.verdict != "unable-to-launch"
        passed_over.append(not could_launch and tuning.running is not None)
        if not tuning.finish(could_launch):
            return runs.of_configs(reports, passed_over, tuning.unchecked, tuning.has_combinations)


class FunctionCheck(Check):
    def __init__(
        self, task: Task, examples: Examples, tuning: Tuning, options: Options, budget: Budget
    ) -> None:
        super().__init__(task.name, options, budget)
        self.task, self.examples, self.tuning = task, examples, tuning
        self._values: dict[str, Elements] = {}
        self._seeds: dict[str, Array] = {}
        """The gradients that flow into the outputs."""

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
            arrays = [*examples.arrays(), *self._seeds.values()]
            self.complete_witness(arrays, self._snippet)
        return report

    def _snippet(self) -> str:
        examples, task = self.examples, self.task
        calls = [
            snippets.tensor(
                name, str(it.dtype), tuple(it.shape), None if it.is_contiguous() else it.stride()
            )
            if isinstance(it, Tensor)
            else repr(it)
            if isinstance(it, int | float | str | None)
            else "..."
            for name, it in zip(examples.names, examples.arguments)
        ]
        preamble = task.preamble or snippets.imports(task.functions)
        seeds = list(self._seeds)
        return snippets.for_functions(
            preamble, calls, examples.state_names, seeds, examples.is_numpy, self.report
        )

    def _decide(self) -> tuple[Verdict, str]:
        self._values = self.examples.declare(self.graph)
        sides = [self._run_side(side) for side in range(len(self.task.functions))]
        self.after_both_sides()
        scope = f"for {self.options.arch}"
        if kept := sorted(self.examples.kept):
            scope += f", with the given values of {' and '.join(f'`{name}`' for name in kept)} only"
        verdict = self.conclusion(sides, scope)
        if self.options.require_kernel:
            self._require_kernel(sides[-1])
        return verdict

    def conclusion(self, sides: list[Results], scope: str) -> tuple[Verdict, str]:
        if len(sides) == 1:
            return clean(scope)
        verdict = self.compare(pairs := self.pairs(*sides), scope)
        if self.ran and self.tuning.has_combinations:
            self._require_one_class(pairs)
        return verdict

    def _require_one_class(self, pairs: list[Pair]) -> None:
        """Autotuners choose apart from each other, so each config must agree with all others."""
        from warpproof.api.readings import Written, whole_form
        from warpproof.bits.forms import Forms

        forms = Forms(self.prover.terms, self.budget, self.targets[0], self.record.library)
        written = [
            Written(it.array, it.indices, it.candidate.values, it.candidate.unwritten)
            for it in pairs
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

    def _run_side(self, side: int) -> Results:
        task, examples, report = self.task, self.examples, self.report
        function, is_candidate = task.functions[side], side == len(task.functions) - 1
        if len(task.functions) > 1:
            report.side = "candidate" if is_candidate else "reference"
        self.before_side()
        self.targets.append(self.options.arch.removesuffix("a"))
        host = Host(self.record, f"the {report.side or 'function'}", self.options.arch, self.tuning)
        arguments, inputs = examples.place(host.heap, self._values, side, function)
        # Aliases, since the code may change a tensor's shape or a module's attribute.
        aliases = {name: it.detach() for name, it in inputs.items()}
        before = {name: host.heap.read(it) for name, it in aliases.items()}
        variables = self._variables(inputs)
        if takes_numpy := examples.is_numpy and not is_candidate:
            if self.graph.is_bitwise:
                raise Stop("unsupported", "a NumPy reference has no order of operations to compare")
            arguments = tree_map_only(Tensor, NumpyArray, arguments)

        def call() -> dict[str, Any]:
            with torch.set_grad_enabled(bool(variables)):
                leaves = tree_flatten_with_path(function(*arguments))[0]
            returned = {leaf_name("output", path): _unwrapped(it) for path, it in leaves}
            return returned | (
                self._gradients(host, returned, variables) if self.options.backward else {}
            )

        try:
            with restoring(function), pretend_gpu(self.options.arch):
                with symbolic_numpy(function) if takes_numpy else nullcontext():
                    returned = host.call(call)
                state = state_of(function)
        finally:
            if is_candidate:
                report.kernels, report.operators = list(host.kernels), list(host.operators)
        # `x.data = ...` and `x.set_(...)` change what the caller sees too.
        aliases |= {name: it for name, it in inputs.items() if it.shape == aliases[name].shape}
        aliases |= {
            name: state[key] for name, key in examples.state_names[side].items() if key in state
        }
        results = Results(host, returned, aliases, before)
        for name, it in (returned | aliases).items():
            if isinstance(it, Tensor):
                self._output(results, name, it, np.arange(it.numel()))
        obligations.discharge(self.record, self.prover)
        return results

    def _variables(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """What gradients are taken for: what asks for them, or else every float argument."""
        examples, state = self.examples.tensors, self.examples.state_names[0]
        arguments = {name: it for name, it in inputs.items() if name not in state}
        chosen = [name for name in arguments if examples[name].requires_grad]
        if self.options.backward:
            chosen = chosen or [name for name, it in arguments.items() if it.is_floating_point()]
            chosen += [name for name in state if examples[name].requires_grad]
        return {
            name: inputs[name].requires_grad_() if name in arguments else inputs[name]
            for name in chosen
        }

    def _gradients(
        self, host: Host, returned: dict[str, Any], variables: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        edges, seeds = [], []
        for name, it in returned.items():
            if isinstance(it, Tensor) and it.requires_grad:
                seeds.append(seed := torch.empty(it.shape, dtype=it.dtype))
                edges.append(get_gradient_edge(it))
                with host.engine():
                    if self._seeds.get(name := f"grad_{name}") != describe(name, seed):
                        self._seeds[name] = describe(name, seed)
                        self._values[name] = symbols(self.graph, name, seed)
                    host.heap.set_contents(seed, self._values[name].refs.ravel().copy(), name)
        # Edges, since with tensors PyTorch would leave our pretence of a GPU while it runs.
        wanted = {name: get_gradient_edge(it) for name, it in variables.items() if it.requires_grad}
        found = {}
        if edges and wanted:
            gradients = torch.autograd.grad(edges, list(wanted.values()), seeds, allow_unused=True)
            found = {name: it for name, it in zip(wanted, gradients) if it is not None}
        return {
            f"grad_{name}": found[name] if name in found else torch.zeros_like(it)
            for name, it in variables.items()
        }

    def _output(
        self, results: Results, name: str, tensor: Tensor, indices: Any, like: Tensor | None = None
    ) -> Output:
        heap, like = results.host.heap, tensor if like is None else like
        values = heap.read(tensor).to(type_of(like.dtype)).refs.ravel()[indices]
        if not heap.is_symbolic(tensor):
            return settled(
                self.record, describe(name, like), indices, values, 0 * indices, lambda _: None
            )
        shadow = heap.shadow(tensor)
        offsets = within(np.arange(len(shadow.refs)) * shadow.width, tensor).ravel()
        may_be_left_out = shadow.unwritten and len(self.task.functions) > 1

        def writer(index: int) -> Location | None:
            places = (it(int(offsets[index])) for it in reversed(shadow.writers))
            return next((place for place in places if place and place.line), None)

        own = offsets[indices] + shadow.unwritten if may_be_left_out else 0 * indices
        return settled(self.record, describe(name, like), indices, values, own, writer)

    def pairs(self, first: Results, second: Results) -> list[Pair]:
        pairs = []

        def add(name: str, left: Tensor, right: Tensor, indices: Any) -> None:
            outputs = (
                self._output(first, name, left, indices, right),
                self._output(second, name, right, indices),
            )
            pairs.append(Pair(describe(name, right), indices, *outputs))

        for name in first.returned | second.returned:
            left, right = (it.returned.get(name, "nothing") for it in (first, second))
            if not _are_alike(name, left, right, self.examples.is_numpy):
                raise _unlike(name, left, right)
            if isinstance(left, Tensor):
                add(name, left, right, np.arange(left.numel()))
        for name, left in first.inputs.items():
            right, shape = second.inputs[name], first.before[name].shape
            if not left.shape == right.shape == shape:
                raise _unlike(name, left, right)
            changed = [
                it.host.heap.read(it.inputs[name]).refs != it.before[name].refs
                for it in (first, second)
            ]
            if len(indices := np.flatnonzero(changed[0] | changed[1])):
                add(name, left, right, indices)
        return pairs

    def _require_kernel(self, results: Results) -> None:
        heap = results.host.heap
        outputs = {name: it for name, it in results.returned.items() if isinstance(it, Tensor)}
        for name, it in outputs.items():
            if it.numel() and not (heap.is_symbolic(it) and heap.shadow(it).is_from_kernel):
                raise Stop("no-kernel", f"`{name}` owes nothing to any kernel that was launched")
        if not results.host.kernels:
            raise Stop("no-kernel", "no kernel was launched")


def _unwrapped(it: Any) -> Any:
    if isinstance(it, np.ndarray | np.generic):
        return torch.from_numpy(np.array(it))
    return it.current() if isinstance(it, NumpyArray) else it


def _shown(it: Any) -> str:
    if isinstance(it, Tensor):
        return describe("", it).spelling
    return (
        repr(it)
        if isinstance(it, int | float | None)
        else it
        if isinstance(it, str)
        else f"a {type(it).__name__}"
    )


def _are_alike(name: str, left: Any, right: Any, is_numpy: bool) -> bool:
    for it in (left, right):
        if not isinstance(it, Tensor | int | float | str | None):
            raise Stop(
                "unsupported",
                f"`{name}` is {_shown(it)}, and only tensors and numbers can be compared",
            )
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        return _shown(left) == _shown(right)
    # NumPy drifts into doubles, and nobody means a kernel to follow.
    is_drift = is_numpy and left.is_floating_point() and right.is_floating_point()
    return left.shape == right.shape and (left.dtype is right.dtype or is_drift)


def _unlike(name: str, left: Any, right: Any) -> Stop:
    message = f"`{name}` is {_shown(left)} in the reference and {_shown(right)} in the candidate"
    witness = Witness({}, array=name, reference=_shown(left), candidate=_shown(right))
    return Stop("different", message, witness=witness)
