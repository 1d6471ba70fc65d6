"""Runs host code once for each autotune config, and reads the forms of what it computed."""

import gc
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from msgspec import Struct

from warpproof.bits.forms import Form, Forms, Namer, digest, named
from warpproof.check import bitwise
from warpproof.exec.record import Record
from warpproof.findings import Report, Stop, Verdict
from warpproof.frontend.torch.examples import Examples
from warpproof.frontend.torch.tuning import Tuning
from warpproof.ir.types import PRED, TYPES, Lanes, Type
from warpproof.launch.model import Array
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects.calls import Results
from warpproof.subjects.functions import FunctionCheck, Task

T = TypeVar("T")


class Written(Struct):
    """An output, or an input that was changed."""

    array: Array
    indices: Lanes
    values: Lanes
    unwritten: Lanes

    @property
    def type(self) -> Type:
        return TYPES[self.array.type or ""]


class Reading(Struct):
    """Of one run that had no fault. It lives only as long as the run's graph."""

    record: Record
    forms: Forms
    inputs: list[Array]
    sides: list[list[Written]]
    """For each function."""
    others: list[dict[str, object]]
    """For each function, what it returned besides tensors."""
    kept: set[str]
    """The inputs whose own values were used."""

    def renamed(self, namer: Namer) -> Forms:
        forms = self.forms
        return Forms(forms.terms, forms.budget, forms.target, forms.library, namer)


def whole_form(forms: Forms, outputs: list[Written], others: object = "") -> Form:
    parts = [named(repr(others))]
    for output in outputs:
        parts += [
            named(f"{output.array.name} {output.array.spelling}"),
            digest(output.indices.astype("<i8").tobytes()),
        ]
        parts += [forms.of_all(output.values, output.type), forms.of_all(output.unwritten, PRED)]
    return digest(*parts)


class _Reader(FunctionCheck, Generic[T]):
    use: Callable[[Reading], T]
    result: T | None = None
    most_calls = 1

    def conclusion(self, sides: list[Results], scope: str) -> tuple[Verdict, str]:
        bitwise.require_repeatable(self.record)
        forms = Forms(self.prover.terms, self.budget, self.targets[0], self.record.library)
        written = [
            [
                Written(p.array, p.indices, p.candidate.values, p.candidate.unwritten)
                for p in self.pairs(side, side)
            ]
            for side in sides
        ]
        others = [it.plain_values() for it in sides]
        self.budget.stage = lambda: "reading the order of operations"
        self.result = self.use(
            Reading(self.record, forms, self.examples.arrays(), written, others, self.examples.kept)
        )
        bitwise.state_scope(self.record, [forms])
        return "clean", scope


def read(
    task: Task, arch: str, budget: Budget, use: Callable[[Reading], T], tuning: Tuning | None = None
) -> Iterator[tuple[Report, T | None]]:
    """The report of each run is `clean` if `use` gave a result. `use` may raise `Stop`."""
    try:
        examples = Examples(task.functions, task.arguments)
    except Stop as end:
        yield Report(name=task.name, verdict=end.finding.verdict, summary=str(end)), None
        return
    tuning = tuning or Tuning()
    while True:
        tuning.start()
        budget.restart()
        check: _Reader[T] = _Reader(task, examples, tuning, Options(mode="bits", arch=arch), budget)
        check.use = use
        report = check.run()
        if report.verdict == "unsupported" and examples.keep(check.record.needed):
            continue
        result = check.result
        del check
        gc.collect(0)  # its graph
        yield report, result
        if not tuning.finish(report.verdict != "unable-to-launch"):
            return
