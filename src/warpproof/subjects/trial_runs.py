"""Runs both sides once on ordinary inputs, as a test on a GPU would. That is no proof."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from warpproof.findings import Failed, InputError, Report, Stop
from warpproof.frontend.torch.concrete import real_host
from warpproof.frontend.torch.heap import type_of
from warpproof.frontend.torch.tuning import Tuning
from warpproof.numerics import tolerances
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects import real_calls
from warpproof.subjects.calls import Given
from warpproof.subjects.traced import Task


def tested(task: Task, options: Options, budget: Budget) -> Report:
    """`clean` if each config agrees with the reference. Raises `Stop` if not."""
    if options.backward:
        raise Stop("unknown", "such a run has no backward pass")
    inputs = {name: it.detach() for name, it in task.examples.tensors.items()}
    tilted = inputs | {it: _tilted(inputs[it]) for it in task.examples.named(task.arguments)}
    expected, last, values = {}, len(task.functions) - 1, inputs
    for values in (tilted, inputs) if last else ():  # the first may be outside its domain
        with task.around_reference(), suppress(*[InputError] * (values is tilted)):
            expected = _run(task, values, 0, Tuning(), options, budget)
        if expected and all(it.isfinite().all() for it in expected.values()):
            break
    tuning = Tuning()
    while True:
        tuning.start()
        try:
            found = _run(task, values, last, tuning, options, budget)
        except Stop as end:
            if end.finding.verdict != "unable-to-launch" or tuning.running is None:
                raise
            could_launch = False  # Triton passes over such a config
        else:
            could_launch = True
            for name, tensor in expected.items():
                _require_close(name, tensor, found.get(name), task, options)
        if not tuning.finish(could_launch, False):
            return Report(name=task.name, verdict="clean", summary="")


def _tilted(example: Tensor) -> Tensor:
    """It grows to its end, and to each row's. A mean of part of it is then not that of all."""
    if not (example.is_floating_point() and example.dim() and example.element_size() > 1):
        return example
    whole = torch.linspace(0.5, 3, example.numel()).view(example.shape)
    return whole.mul_(torch.linspace(1, 1.5, example.shape[-1])).to(example.dtype).mul_(example)


def _run(
    task: Task,
    values: dict[str, Tensor],
    side: int,
    tuning: Tuning,
    options: Options,
    budget: Budget,
) -> dict[str, Any]:
    host, given = real_host(options.arch, budget, tuning), Given(task.examples, {}, None)
    budget.stage = lambda: "running the file on ordinary inputs"

    found = real_calls.simulated(given, task.functions[side], side, values.get, host, _copy)
    if host.fault and host.fault.verdict == "race":  # only a check can tell a harmless one
        message = f"a run on ordinary inputs has a race: {host.fault.message}"
        raise Stop.of(Failed("unknown", message, host.fault.events))
    if host.fault:
        raise Stop.of(host.fault)
    return found


def _copy(value: Any) -> Tensor:
    return torch.as_tensor(value).detach().clone()


def _require_close(
    name: str, expected: Tensor, found: Tensor | None, task: Task, options: Options
) -> None:
    if found is None or (found.shape, found.dtype) != (expected.shape, expected.dtype):
        if name.startswith("output"):
            raise _failure(f"`{name}` has another shape or type in the candidate")
        return
    if torch.equal(expected, found):
        return
    left, right = expected.flatten(), found.flatten()
    is_close = left == right
    if expected.is_floating_point():
        inputs = (type_of(it.dtype) for it in task.examples.tensors.values())
        share = options.tolerance or tolerances.default(type_of(expected.dtype), inputs)
        left, right = (it if it.dtype is torch.double else it.float() for it in (left, right))
        size = float(left.nan_to_num(0, 0, 0).norm()) / len(left) ** 0.5
        is_close = torch.isclose(right, left, share, share * size, equal_nan=True)
    if not is_close.all():
        at = int(is_close.logical_not().byte().argmax())
        index = ",".join(str(int(it)) for it in torch.unravel_index(torch.tensor(at), found.shape))
        values = (
            f"{left[at].item():.7g} in the reference and {right[at].item():.7g} in the candidate"
        )
        raise _failure(f"`{name}{f'[{index}]' * bool(index)}` is {values}")


def _failure(what: str) -> Stop:
    return Stop.of(Failed("unknown", f"on ordinary inputs, {what}"))
