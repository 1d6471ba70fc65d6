"""Checks one item of a batch, in whichever process it is sent to."""

import importlib
import math
import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warpproof.batch.items import Item
from warpproof.check import driver
from warpproof.findings import Finding, InputError, Report, Verdict
from warpproof.frontend import require_torch
from warpproof.launch.casefile import Malformed
from warpproof.launch.model import Case
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.runtime.tasks import Ended, Link, Task
from warpproof.subjects import selection

# A check that stops itself says where it had got to, so it is given the chance.
_GRACE_SECONDS, _GRACE_MEBIBYTES, _GRACE_FACTOR = 4, 64, 1.05
_STAGE_SECONDS = 0.25
_LESS_MEMORY = "Run fewer --jobs, or check fewer --blocks or smaller sizes."
_FOR_CASES = ("warpproof.subjects.barrier_survey", "warpproof.subjects.selection")
_FOR_MODELS = (
    "warpproof.subjects.models",
    "warpproof.frontend.triton.driver",
    "numpy.ma",
    "triton.experimental.gluon",
    "torch._dynamo",
    "warpproof.frontend.cpp.extensions",
    "torch.fx.experimental.symbolic_shapes",
)


class Work(Struct, frozen=True):
    """Everything that decides a result, apart from the contents of files."""

    item: Item
    options: Options
    timeout: float | None
    max_memory: int | None


class Result(Struct):
    report: Report
    read: dict[str, str] = {}
    """The digests of the user's source files that a model file turned out to use."""


def check(work: Work, budget: Budget) -> Report:
    subject = work.item.subject
    try:
        if isinstance(subject, Malformed):
            raise InputError(subject.message)
        if isinstance(subject, Case):
            return selection.check_case(subject, work.options, budget)
        require_torch()
        models = selection.host_code(work.item.model_files, (), work.options, budget, compares=True)
        return replace(driver.check(models, work.options, budget), name=work.item.name)
    except InputError as error:
        return Report(name=work.item.name, verdict="error", summary=str(error))
    except MemoryError:
        failure = _failure(work, "unknown", "ran out of memory", _LESS_MEMORY)
    except Exception as error:
        message = f"internal error: {type(error).__name__}: {error}"
        failure = _failure(work, "error", message, "".join(traceback.format_exception(error)))
    failure.seconds = round(budget.elapsed, 3)
    return failure


def _failure(work: Work, verdict: Verdict, message: str, advice: str = "") -> Report:
    expect = work.item.subject.expect if isinstance(work.item.subject, Case) else None
    return Report(
        name=work.item.name,
        verdict=verdict,
        summary=message,
        expect=None if expect is None else list(expect),
        finding=Finding(verdict, message, advice=advice),
    )


def report_of(work: Work, end: Ended) -> Report:
    if end.cause == "time":
        message = f"stopped at the time limit of {Budget(work.timeout).timeout:g} s, by force"
        return _failure(work, "unknown", message, "Raise --timeout, or check less.")
    if end.cause == "memory":
        message = f"stopped at the memory limit of {work.max_memory} MiB, by force"
        return _failure(work, "unknown", message, "Raise --max-memory, or check less.")
    if end.cause == "killed":
        message = f"its process {end.detail}, as happens when the machine runs out of memory"
        return _failure(work, "unknown", message, _LESS_MEMORY)
    return _failure(work, "error", f"the check crashed: its process {end.detail}")


def reworded(result: Result, change: Callable[[str], str]) -> Result:
    def visit(part: object) -> object:
        if isinstance(part, dict):
            return {visit(key): visit(value) for key, value in part.items()}
        if isinstance(part, list | tuple):
            return list(map(visit, part))
        return change(part) if isinstance(part, str) else part

    return msgspec.convert(visit(msgspec.to_builtins(result)), Result)


def encodable(result: Result) -> Result:
    """A file's name or an exception's message may hold what UTF-8 cannot."""
    with suppress(UnicodeEncodeError):
        msgspec.json.encode(result)
        return result
    return reworded(result, lambda text: text.encode(errors="replace").decode())


class _WatchedBudget(Budget):
    def __init__(self, work: Work, link: Link, tells_stages: bool) -> None:
        super().__init__(work.timeout, work.max_memory, self._tell if tells_stages else None)
        self._link, self._told = link, -math.inf
        self.may_fork = False  # a batch takes as many cores as it has jobs
        self.is_isolated = True

    def _tell(self, stage: str) -> None:
        if time.monotonic() - self._told > _STAGE_SECONDS:
            self._told = time.monotonic()
            self._link.tell(stage)

    def restart(self) -> None:
        super().restart()
        self._link.restart()


def run(work: Work, link: Link, tells_stages: bool = False) -> Result:
    """For a worker only, since a model file leaves its process unfit for anything else."""
    read: dict[str, str] = {}
    if isinstance(work.item.subject, Path):
        from warpproof.batch.dependencies import watch_reads

        sys.dont_write_bytecode = True  # it would hide an edit made within the same second
        read = watch_reads()
    report = check(work, _WatchedBudget(work, link, tells_stages))
    return encodable(Result(report, {k: it for k, it in read.items() if os.path.isfile(k)}))


def _run_here(work: Work, tells_stages: bool, link: Link) -> bytes:
    return msgspec.json.encode(run(work, link, tells_stages))


def _prepare_for_cases() -> None:
    for name in _FOR_CASES:
        importlib.import_module(name)


def _prepare_for_models() -> None:
    for name in _FOR_MODELS:
        with suppress(ImportError):
            importlib.import_module(name)
    # Triton hashes its own library before its first compilation.
    importlib.import_module("triton.runtime.cache").triton_key()


def task_of(work: Work, function: Callable[[Link], bytes]) -> Task:
    is_model, memory = isinstance(work.item.subject, Path), work.max_memory
    return Task(
        function,
        _prepare_for_models if is_model else _prepare_for_cases,
        is_model or bool(memory),  # what an earlier case left would count against the limit
        Budget(work.timeout).timeout * _GRACE_FACTOR + _GRACE_SECONDS,
        int(memory * _GRACE_FACTOR) + _GRACE_MEBIBYTES if memory else None,
    )


def local_task(work: Work, tells_stages: bool) -> Task:
    return task_of(work, partial(_run_here, work, tells_stages))
