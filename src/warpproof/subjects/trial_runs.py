"""Runs both sides once on their examples, as a test on a GPU would. That is no proof."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from warpproof.findings import Failed, Report, Stop
from warpproof.frontend.fake_gpu import pretend_gpu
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
    given, last = Given(task.examples, {}, None), len(task.functions) - 1
    with task.around_reference():
        expected = _run(task, given, 0, Tuning(), options, budget) if last else {}
    tuning = Tuning()
    while True:
        tuning.start()
        try:
            found = _run(task, given, last, tuning, options, budget)
        except Stop as end:
            if end.finding.verdict != "unable-to-launch" or tuning.running is None:
                raise
            found = {}  # Triton passes over such a config
        for name in expected if found else ():
            _require_close(name, expected[name], found.get(name), task, options)
        if not tuning.finish(bool(found), False):
            return Report(name=task.name, verdict="clean", summary="")


def _run(
    task: Task, given: Given, side: int, tuning: Tuning, options: Options, budget: Budget
) -> dict[str, Any]:
    host = real_host(options.arch, budget, tuning)
    budget.stage = lambda: "running the file on its own inputs"

    def run(call: Callable[[], Any]) -> Any:
        with pretend_gpu(options.arch):
            return host.call(call)

    def values(name: str, like: Tensor) -> Tensor:
        return task.examples.tensors.get(name, like).detach()

    found = real_calls.call(given, task.functions[side], side, values, run, keep=_copy)
    if host.fault and host.fault.verdict == "race":  # only a check can tell a harmless one
        message = f"a run on the file's own inputs has a race: {host.fault.message}"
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
        raise _failure(f"`{name}[{index}]` is {values}")


def _failure(what: str) -> Stop:
    return Stop.of(Failed("unknown", f"on the file's own inputs, {what}"))
