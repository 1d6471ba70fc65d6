"""Proves a comparison that a run made, for all values of what it drew at random."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor

from warpproof.check import driver
from warpproof.findings import (
    DEFAULT_RANGE,
    EVERY_INPUT,
    FAULT,
    Event,
    InputError,
    Location,
    Report,
    Stop,
    Witness,
)
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects.functions import Functions
from warpproof.subjects.traced import Task
from warpproof.suites.comparisons import Comparison
from warpproof.suites.draws import Draw
from warpproof.suites.recording import Recorder
from warpproof.suites.tape import Slot, Step, redone

_ROUNDING = 1e-6


class _Side:
    """A function of the draws."""

    def __init__(self, steps: list[Step], result: Slot, names: dict[Draw, str], dtype: Any) -> None:
        self._steps, self._result, self._draws, self._dtype = steps, result, list(names), dtype
        kind = inspect.Parameter.POSITIONAL_ONLY
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(it, kind) for it in names.values()]
        )

    def __call__(self, *inputs: Tensor) -> Tensor:
        return redone(self._steps, dict(zip(self._draws, inputs)), self._result).to(self._dtype)


def _names(steps: list[Step]) -> dict[Draw, str]:
    names: dict[Draw, str] = {}
    for step in steps:
        if (draw := step.draw) and draw not in names:
            name = draw.name if draw.name.isidentifier() else f"drawn_at_{step.location.line}"
            taken = {*names.values(), "output"}
            names[draw] = next(it for it in (name, f"{name}_{len(names)}") if it not in taken)
    return names


def _is_huge(witness: Witness) -> bool:
    values = (it for own in witness.inputs.values() for it in own.values() if type(it) is float)
    return max(map(abs, values), default=0) > DEFAULT_RANGE[1]


def _checked(task: Task, options: Options, budget: Budget) -> Report:
    """No test means its normal values to be huge, so a difference that needs them is none."""
    report = driver.check(Functions(task, options), options, budget)
    if report.status == FAULT and report.witness and _is_huge(report.witness):
        options = options.but(ranges=options.limits | {EVERY_INPUT: DEFAULT_RANGE})
        return driver.check(Functions(task, options), options, budget)
    return report


def proved(
    host: Recorder, comparison: Comparison, options: Options, budget: Budget
) -> Report | None:
    """None if no kernel has a part in it."""
    sides = [(host.tape.behind([it], comparison.end), it) for it in reversed(comparison.sides)]
    launches = [sum(it.is_launch for it in steps) for steps, _ in sides]
    if not any(launches):
        return None
    if launches[0] and not launches[1]:  # the reference is the second, unless only that launches
        sides.reverse()
    name = f"{Path(comparison.location.file).name}:{comparison.location.line}"
    names = _names(sides[0][0] + sides[1][0])
    earlier = (it for it in host.looks.deciding if it.end <= comparison.end)
    read = {step.draw for it in earlier for step in host.tape.behind(it.slots, it.end)}
    kept = [own for draw, own in names.items() if draw in read]
    if floats := [
        own for it, own in names.items() if it in read and it.example.is_floating_point()
    ]:
        return Stop("unknown", f"host code reads a value that depends on `{floats[0]}`").report(
            name
        )
    launched = (step for steps, _ in sides for step in steps if step.is_launch)
    if len(kept) == len(names) or any(map(host.tape.has_only_data, launched)):
        message = "none of a kernel's inputs is drawn at random by PyTorch in this test"
        return Stop("unknown", message).report(name)
    dtypes = [it.dtype for it in comparison.sides]
    dtype = dtypes[0] if dtypes[0] is dtypes[1] else torch.double
    functions: list[Callable[..., Any]] = [_Side(*it, names, dtype) for it in sides]
    task = Task(name, functions, [it.example for it in names])
    ranges = {own: it.limits for it, own in names.items() if it.limits and own not in kept}
    options = options.but(keep=kept, ranges=ranges)
    try:
        report = _checked(task, options, budget)
    except InputError as error:
        return Stop("unsupported", str(error)).report(name)
    return _judged(report, comparison)


def _judged(report: Report, comparison: Comparison) -> Report:
    if report.status != FAULT or report.finding is None:
        return report
    is_of_values = report.verdict in ("different", "unstable")
    is_slight = report.witness and report.witness.is_within(_ROUNDING)
    if is_of_values and (is_slight or not comparison.is_claimed):
        message = f"they differ in a way that the test may allow: {report.summary}"
        return Stop("unknown", message).report(report.name)
    events = (*report.finding.events, Event("compared here", comparison.location))
    return replace(report, finding=replace(report.finding, events=events))


def left_out(host: Recorder) -> Location | None:
    """Where a kernel's result is tested, that is behind no comparison."""
    tape, looks = host.tape, host.looks
    compared = {it for own in looks.comparisons for it in tape.results_behind(own.sides, own.end)}
    untied = (it for it in looks.tested if tape.results_behind(it.slots, it.end) - compared)
    return next((it.location for it in untied), None)


def rests_on_data(host: Recorder) -> bool:
    steps = (it for own in host.looks.comparisons for it in host.tape.behind(own.sides, own.end))
    read = (it for own in host.looks.deciding for it in host.tape.behind(own.slots, own.end))
    has_read = any(it.draw and it.draw.example.is_floating_point() for it in read)
    return has_read or any(it.is_data for it in steps)
