"""Splits configs into classes by their bits. Each is run once, and gives one canonical form."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from warpproof.findings import InputError, Report
from warpproof.frontend import require_torch
from warpproof.launch.casefile import Malformed, read_cases
from warpproof.launch.model import Build
from warpproof.options import Options, Progress, refuse
from warpproof.runtime.budget import Budget
from warpproof.runtime.collector import without_cycle_collection
from warpproof.tune.partition import Classes, Setting, partition

if TYPE_CHECKING:
    from warpproof.subjects.fingerprints import Computed
    from warpproof.subjects.traced import Task

Run = tuple[dict[str, Setting], bytes | None, Report]


def classes(
    kernel: Any,
    configs: Iterable[Any] | None = None,
    *examples: Any,
    grid: Any = None,
    constants: Mapping[str, Any] | None = None,
    arch: str = "sm_80",
    shrink: bool = False,
    sizes: Mapping[str, int] | None = None,
    root: str | PathLike[str] | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    progress: Callable[[str], None] | None = None,
) -> Classes:
    """`kernel` is a host function that takes a config's keywords, a Triton kernel with its `grid`
    and `constants`, a model file, or a case file. With no `configs`, autotuners give theirs.

    The time limit is for each config.
    """
    reader = Reader(arch, Budget(timeout, max_memory), progress)
    with without_cycle_collection():
        if isinstance(kernel, str | PathLike):
            refuse("a file", configs=configs is not None, examples=len(examples), grid=grid)
            path = Path(kernel)
            if path.suffix.lower() == ".py":
                runs = reader.of_model(path, shrink, sizes or {})
            else:
                runs = reader.of_cases(path, root)
            return partition(path.name, runs, reader.scope)
        refuse("a function", shrink=shrink, sizes=sizes, root=root)
        require_torch()
        from warpproof.tune.launching import name_of, settings_of

        given = [{}] if configs is None else list(configs)
        if not given:
            raise InputError("there is no config to classify")
        runs = []
        for config in given:
            task = _task(kernel, config, examples, grid, constants or {})
            settings, label = settings_of(config), f"config {len(runs) + 1} of {len(given)}"
            try:
                runs += reader.of_task(task, settings, label)
            except InputError as error:  # it does not compile, say
                failure = Report(name=task.name, verdict="error", summary=str(error))
                runs.append((_plain(settings), None, failure))
        if all(report.verdict == "error" for *_, report in runs):
            raise InputError(runs[0][2].summary)
        return partition(name_of(kernel), runs, reader.scope)


def _task(
    kernel: Any, config: Any, examples: Sequence[Any], grid: Any, constants: Mapping[str, Any]
) -> "Task":
    from warpproof.frontend.torch.examples import module_of
    from warpproof.subjects.traced import Task
    from warpproof.tune import launching

    if launching.is_kernel(kernel):
        if grid is None:
            raise InputError("a Triton kernel needs its `grid`")
        arguments = dict(zip(kernel.arg_names, examples)) | dict(constants)
        return launching.task_of(kernel, grid, arguments, config)
    if not callable(kernel):
        raise InputError(f"expected a function, a kernel or a file, not a {type(kernel).__name__}")
    refuse("a host function", grid=grid is not None)
    function = partial(kernel, **{**constants, **launching.settings_of(config)})
    vars(function)["__self__"] = module_of(kernel)
    return Task(launching.name_of(kernel), [function], list(examples))


def _plain(settings: Mapping[str, Any]) -> dict[str, Setting]:
    return {name: it if isinstance(it, Setting) else str(it) for name, it in settings.items()}


class Reader:
    def __init__(self, arch: str, budget: Budget, progress: Progress | None = None) -> None:
        self.arch, self.budget, self.progress = arch, budget, progress
        self.scope: dict[str, str] = {}
        self.has_used_values = False

    def _announce(self, label: str) -> None:
        if progress := self.progress:
            self.budget.progress = lambda stage: progress(f"{label}: {stage}")

    def _form(self, computed: "Computed") -> bytes:
        from warpproof.bits.forms import digest, named
        from warpproof.check.bitwise import whole_form
        from warpproof.check.class_forms import form_of_classes

        inputs = [f"{array.name}={array.spelling}" for array in computed.inputs]
        self.scope |= {"inputs": " ".join(inputs), "architecture": computed.forms.target}
        if computed.execution.coverage.kept:
            self.scope["values"] = (
                f"those given for {', '.join(sorted(computed.execution.coverage.kept))}"
            )
            self.has_used_values = True
        others, classes = (inputs, computed.execution.plain), computed.execution.classes
        if not classes:
            return whole_form(computed.forms, computed.outputs, others)
        each = (form_of_classes(computed.forms, *it) for it in zip(computed.outputs, classes))
        return digest(named(repr(others)), *each)

    def of_task(self, task: "Task", settings: Mapping[str, Any], label: str) -> Iterator[Run]:
        from warpproof.frontend.torch.tuning import Tuning
        from warpproof.subjects.fingerprints import reading
        from warpproof.subjects.functions import Functions

        self._announce(label)
        forms: list[bytes] = []
        check = reading(
            self.arch, self.budget, lambda execution: forms.append(self._form(execution))
        )
        functions = Functions(replace(task, most_calls=1), Options(arch=self.arch))
        for report in functions.each_config(check, tuning := Tuning()):
            yield _plain({**settings, **tuning.settings}), forms.pop() if forms else None, report
        if scalars := [repr(it) for it in task.arguments if isinstance(it, int | float)]:
            self.scope["numbers"] = " ".join(scalars)
        if triton := sys.modules.get("triton"):
            variables = sorted(it for it in os.environ if it.startswith("TRITON_"))
            switches = [f"{it}={os.environ[it]}" for it in variables]
            fusion = getattr(triton.knobs.language, "default_fp_fusion", True)
            self.scope["compiler"] = f"Triton {triton.__version__}"
            self.scope["options"] = " ".join([f"enable_fp_fusion={fusion} by default", *switches])

    def of_model(self, path: Path, shrink: bool, sizes: Mapping[str, int]) -> list[Run]:
        require_torch()
        from warpproof.subjects.models import ModelFiles

        if not all(isinstance(it, int) for it in sizes.values()):
            raise InputError("classes hold for one shape, so give each size one value")
        runs: list[Run] = []

        def check(task: "Task") -> Report:
            runs.extend(self.of_task(task, {}, path.name))
            return Report(name=task.name, verdict="clean", summary="")

        options = Options(mode="bits", arch=self.arch, shrink=shrink, sizes=sizes)
        report = ModelFiles([path], False, options, self.budget).sweep(check)
        return runs if report.verdict == "clean" else [({}, None, report)]

    def of_cases(self, path: Path, root: str | PathLike[str] | None) -> list[Run]:
        """Each case's candidate is a config."""
        from warpproof.subjects.fingerprints import case_form
        from warpproof.subjects.kernels import Kernels

        runs: list[Run] = []
        kernels = Kernels()
        for case in read_cases(path, None if root is None else Path(root), Build(self.arch)):
            if isinstance(case, Malformed):
                raise InputError(case.message)
            self._announce(case.name)
            self.budget.restart()
            runs.append(({"case": case.name}, *case_form(case, kernels, self.budget)))
        self.scope["inputs"] = "each case's own arrays and launches"
        return runs
