"""Proves that a row's bits depend neither on the size of its batch nor on its place in it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor

from warpproof.api import without_cycle_collection
from warpproof.bits.choices import Unfused
from warpproof.bits.first_difference import Sides
from warpproof.bits.forms import Form, Forms, digest
from warpproof.check import bitwise, joining
from warpproof.exec.record import stop
from warpproof.findings import InputError, Report, Stop
from warpproof.frontend.torch import objects
from warpproof.frontend.torch.examples import argument_names, module_of
from warpproof.frontend.torch.tuning import Tuning
from warpproof.ir.types import Lanes
from warpproof.runtime.budget import Budget
from warpproof.subjects.fingerprints import Reading, Written, read
from warpproof.subjects.functions import Task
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
    task = Task(name_of(function), [batches.host_function()], arguments)
    reports, passed_over, tuning = [], [], Tuning()
    budget, check = Budget(timeout, max_memory, progress), functools.partial(batches.check, tuning)
    with without_cycle_collection():
        for report, elements in read(task, arch, budget, check, tuning):
            if elements is not None:
                report.verdict, report.elements_checked = "bit-identical", elements
                report.elements_total = elements
                report.summary = (
                    f"a row is proved to have the same bits {batches.where} in a batch of "
                    f"{', '.join(map(str, batches.sizes))}, {report.summary}"
                )
            elif batches.running:
                report.summary += f", in a batch of {batches.running}"
            reports.append(report)
            passed_over.append(report.verdict == "unable-to-launch" and tuning.running is not None)
    return joining.of_configs(reports, passed_over, tuning.unchecked)


class _Row(Struct):
    label: str
    forms: Forms
    outputs: dict[str, tuple[Written, Lanes]]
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

    def _row(self, reading: Reading, size: int, row: int) -> _Row:
        def namer(array: str, index: int) -> str:
            if array not in self.widths:
                return f"{array} {index}"
            owner, within = divmod(index, self.widths[array])
            return f"{array} of {'this row' if owner == row else (owner, row, size)} {within}"

        returned = zip(self.outputs, reading.sides[0])
        whole = {name: written for (own, name), written in returned if own == size}
        outputs = {name: (it, it.values.reshape(size, -1)[row]) for name, it in whole.items()}
        return _Row(f"row {row} of a batch of {size}", reading.renamed(namer), outputs)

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

    def check(self, tuning: Tuning, reading: Reading) -> int:
        """Returns how many elements it proved."""
        if len(reading.sides[0]) > len(self.outputs):
            name = reading.sides[0][-1].array.name
            raise Stop("unsupported", f"the function changes `{name}`, which no row owns")
        # Rows whose own values were needed are alike only at one place.
        goes_by_place = not reading.kept.isdisjoint(self.widths)
        self.where = "at its own place" if goes_by_place else "anywhere"
        firsts: dict[int, _Row] = {}
        for size in self.sizes:
            for number in range(size):
                row = self._row(reading, size, number)
                _require_alike(reading, firsts.setdefault(number * goes_by_place, row), row)
        self._require_one_class(list(firsts.values()), tuning.config)
        bitwise.state_scope(reading.record, [it.forms for it in firsts.values()])
        returned = zip(self.outputs, reading.sides[0])
        return sum(len(it.values) for (_, name), it in returned if name not in self.widths)


def _require_alike(reading: Reading, first: _Row, second: _Row) -> None:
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
                parting = sides.parting(((refs[0], written.type), (refs[1], written.type)))
                element = replace(written.array, name=name).element(index).replace("[0", "[row", 1)
                what = f"`{element}`, in {second.label} against {first.label},"
                raise stop(bitwise.difference(reading.record, sides, parting, what))
