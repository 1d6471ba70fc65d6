"""Proves that a row's bits depend neither on the size of its batch nor on its place in it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor

from warpproof.bits.choices import Unfused
from warpproof.bits.first_difference import Sides
from warpproof.bits.forms import Form, Forms, digest
from warpproof.check import bitwise
from warpproof.check.outputs import Pair
from warpproof.check.subject import Variant
from warpproof.findings import Coverage, InputError, Report, Stop
from warpproof.frontend.torch import objects
from warpproof.frontend.torch.examples import argument_names, module_of
from warpproof.frontend.torch.tuning import Tuning
from warpproof.ir.types import Lanes
from warpproof.options import Options
from warpproof.report import summary
from warpproof.runtime.budget import Budget
from warpproof.runtime.collector import without_cycle_collection
from warpproof.subjects.fingerprints import Computed, reading
from warpproof.subjects.functions import Functions
from warpproof.subjects.traced import Task
from warpproof.tune.launching import name_of

_Function = Callable[..., Any]


def batch_invariant(
    function: Callable[..., Any],
    *examples: Any,
    sizes: Sequence[int] = (1, 2, 3, 8, 17),
    batched: Sequence[int] = (0,),
    arch: str = "sm_80",
    timeout: float | None = None,
    max_memory: int | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """`batched` has the positions of the arguments whose first dimension is the batch.

    The verdict is `bit-identical` if every row of every output is one function of its own inputs.
    """
    if not sizes or not all(type(it) is int and it > 0 for it in sizes):
        raise InputError("`sizes` must be positive integers")
    arguments, largest = list(examples), max(sizes)
    for at in batched:
        batch = arguments[at] if 0 <= at < len(arguments) else None
        if not isinstance(batch, Tensor) or not batch.dim() or not len(batch):
            raise InputError(f"argument {at} is not a tensor with a batch; see `batched`")
        if len(batch) < largest:
            arguments[at] = batch.detach()[torch.arange(largest) % len(batch)]
    batches = _Batches(function, sorted(set(sizes)), batched, arguments)
    task, tuning = (
        Task(
            name_of(function), [batches.host_function()], arguments, most_calls=1, most_built=None
        ),
        Tuning(),
    )
    read = reading(arch, Budget(timeout, max_memory, progress), partial(batches.check, tuning))

    def check(variant: Variant) -> Report:
        if (report := read(variant)).verdict != "clean":
            report.summary += f", in a batch of {batches.running}" * bool(batches.running)
            return report
        report.verdict, scope = "bit-identical", summary.scope(report.coverage or Coverage())
        report.elements_checked = report.elements_total = batches.elements
        where = f"{batches.where} in a batch of {', '.join(map(str, batches.sizes))}"
        return replace(report, summary=f"a row is proved to have the same bits {where}, {scope}")

    with without_cycle_collection():
        return Functions(task, Options(arch=arch), tuning).explore(check)


class _Row(Struct):
    label: str
    forms: Forms
    outputs: dict[str, tuple[Pair, Lanes]]
    """By name, each whole output and this row's values."""

    def form(self) -> Form:
        return digest(*(self.forms.of_all(row, it.type) for it, row in self.outputs.values()))


class _Choice(Struct):
    """What the rows are under one of an autotuner's configs."""

    config: str | None
    form: Form
    unfused: Form
    depends_on_ptxas: bool


class _Batches:
    def __init__(
        self, function: _Function, sizes: list[int], batched: Sequence[int], arguments: list[Any]
    ) -> None:
        self.function, self.sizes, self.batched, self.running = function, sizes, batched, 0
        self.names = argument_names(function, len(arguments))
        self.widths = {self.names[at]: math.prod(arguments[at].shape[1:]) for at in batched}
        self.outputs: list[tuple[int, str]] = []
        """The size and the name of each tensor that the last run returned."""
        self._first: _Choice | None = None

    def host_function(self) -> Callable[..., list[Tensor]]:
        def at_each_size(*arguments: Any) -> list[Tensor]:
            self.outputs, results = [], []
            for self.running in self.sizes:  # noqa: B020
                for name, tensor in self._outputs(list(arguments)).items():
                    if not tensor.dim() or len(tensor) != self.running:
                        raise InputError(f"`{name}` does not have one row for each of the batch")
                    self.outputs.append((self.running, name))
                    results.append(tensor)
            self.running = 0
            return results

        signature = getattr(self.function, "forward", self.function)
        vars(at_each_size).update(__wrapped__=signature, __self__=module_of(self.function))
        return at_each_size

    def _outputs(self, arguments: list[Any]) -> dict[str, Tensor]:
        """With the batched arguments, which the function may have changed."""
        for at in self.batched:
            arguments[at] = arguments[at][: self.running].clone()
        found = objects.tensors("output", self.function(*arguments))
        return found | {self.names[at]: arguments[at] for at in self.batched}

    def _row(self, computed: Computed, size: int, row: int) -> _Row:
        def namer(array: str, index: int) -> str:
            if array not in self.widths:
                return f"{array} {index}"
            owner, within = divmod(index, self.widths[array])
            return f"{array} of {'this row' if owner == row else (owner, row, size)} {within}"

        outputs = {
            name: (written, written.candidate.values.reshape(size, -1)[row])
            for (own, name), written in zip(self.outputs, computed.outputs)
            if own == size
        }
        return _Row(f"row {row} of a batch of {size}", computed.renamed(namer), outputs)

    def _require_one_class(self, rows: list[_Row], config: str | None) -> None:
        form = digest(*(it.form() for it in rows))
        unfused = digest(*(replace(it, forms=Unfused.like(it.forms)).form() for it in rows))
        own = _Choice(config, form, unfused, any(it.forms.choices for it in rows))
        first = self._first = self._first or own
        if own.form == first.form:
            return
        message = f"the autotuner may choose {first.config}"
        if own.unfused == first.unfused and (own.depends_on_ptxas or first.depends_on_ptxas):
            raise Stop("unknown", f"{message}, for which ptxas may round otherwise")
        raise Stop("bits-differ", f"{message}, which gives other bits")

    def check(self, tuning: Tuning, computed: Computed) -> None:
        if len(computed.outputs) > len(self.outputs):
            name = computed.outputs[-1].array.name
            raise Stop("unsupported", f"the function changes `{name}`, which no row owns")
        # Rows whose own values were needed are alike only at one place.
        goes_by_place = not self.widths.keys().isdisjoint(computed.execution.coverage.kept)
        self.where = "at its own place" if goes_by_place else "anywhere"
        firsts: dict[int, _Row] = {}
        for size in self.sizes:
            for number in range(size):
                row = self._row(computed, size, number)
                _require_alike(computed, firsts.setdefault(number * goes_by_place, row), row)
        self._require_one_class(list(firsts.values()), tuning.config)
        bitwise.state_scope(computed.record, [it.forms for it in firsts.values()])
        self.elements = sum(
            len(written.candidate.values)
            for (_, name), written in zip(self.outputs, computed.outputs)
            if name not in self.widths
        )


def _require_alike(computed: Computed, first: _Row, second: _Row) -> None:
    layouts = [
        {name: (it.array.shape[1:], it.type) for name, (it, _) in row.outputs.items()}
        for row in (first, second)
    ]
    if layouts[0] != layouts[1]:
        raise Stop("bits-differ", f"{second.label} has other shapes or types than {first.label}")
    for name, (written, values) in first.outputs.items():
        for index, refs in enumerate(zip(values.tolist(), second.outputs[name][1].tolist())):
            if first.forms.of(refs[0], written.type) != second.forms.of(refs[1], written.type):
                sides = Sides((first.forms, second.forms), (first.label, second.label))
                parting = sides.first_difference(((refs[0], written.type), (refs[1], written.type)))
                element = replace(written.array, name=name).element(index).replace("[0", "[row", 1)
                what = f"`{element}`, in {second.label} against {first.label},"
                raise Stop.of(bitwise.difference(computed.record, sides, parting, what))
