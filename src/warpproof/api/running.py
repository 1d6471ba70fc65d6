"""`run` and `debug`: kernels on concrete values."""

import io
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from warpproof.api import File, Progress, Sizes, Subject, is_python, refuse, require_torch
from warpproof.findings import InputError, Report, Stop, Witness
from warpproof.observations import Hook, Run, TraceEvent
from warpproof.report.files import check_writable
from warpproof.runs.launching import Launching
from warpproof.runtime.atomic_write import write_file
from warpproof.runtime.budget import Budget

if TYPE_CHECKING:
    from warpproof.simulator.debugger import Debugger


def _paths(*files: object) -> list[Path]:
    return [Path(it) for it in files if isinstance(it, str | PathLike)]


def run(
    file: Subject,
    *arguments: Any,
    seed: int = 0,
    schedule: str = "lockstep",
    load: Mapping[str, Any] | None = None,
    replay: File | Witness | None = None,
    save: Mapping[str, File] | None = None,
    watch: Sequence[str] = (),
    hooks: Sequence[Hook] = (),
    filters: Sequence[str] = (),
    trace: File | None = None,
    perfetto: File | None = None,
    print_outputs: int = 0,
    profile: bool = False,
    shrink: bool = False,
    sizes: Sizes | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
    **launch: Any,
) -> Run:
    """Runs a kernel, a case, a model file or a function on the CPU. Raises `InputError`.

    `launch` takes the launch arguments of `analyze`, and for a case file `case`, `root` and `side`.
    A function is called on `arguments` themselves. Other inputs are loaded, replayed or random.
    """
    from warpproof.runs import cases
    from warpproof.simulator.observing import Runs
    from warpproof.subjects.jobs import Setup

    setup, save, subject = (
        Setup(seed, schedule, load or {}, replay),
        save or {},
        Launching(**launch),
    )
    check_writable(
        _paths(file, replay, *setup.load.values()), _paths(trace, perfetto, *save.values())
    )
    runs = Runs(Budget(timeout, max_memory, progress))
    name = getattr(file, "__name__", type(file).__name__) if callable(file) else Path(file).name
    files = (None if it is None else Path(it) for it in (trace, perfetto))
    observed = runs.observed(name, hooks, _listed(filters), _listed(watch), *files)
    if callable(file) or is_python(file):
        require_torch()
        from warpproof.runs.functions import HostRun

        with observed:
            result = HostRun(subject, setup, runs).start(file, arguments, shrink, sizes or {})
        cases.show(result, [it for it in result.arrays if it.startswith("output")], print_outputs)
    else:
        refuse("PTX or CUDA", arguments=len(arguments), shrink=shrink, sizes=sizes)
        case = subject.read(file)
        try:
            wanted = [*save, *_listed(watch)], _listed(filters)
            result = cases.run_case(case, subject, setup, runs, observed, wanted, print_outputs)
        except Stop as end:
            finding = end.finding
            result = Run(
                Report(name=name, verdict=finding.verdict, summary=str(end), finding=finding)
            )
    result.report.profile = result.report.profile if profile else {}
    _save(result, save)
    return result


def _listed(texts: Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _save(result: Run, save: Mapping[str, File]) -> None:
    import numpy as np

    for name, file in save.items():
        if name in result.arrays:
            np.save(stream := io.BytesIO(), result.arrays[name])
            write_file(Path(file), stream.getvalue())
        elif result.report.verdict == "ran":
            raise InputError(
                f"cannot save `{name}`; there are: {', '.join(result.arrays) or 'none'}"
            )
        else:
            result.report.warnings.append(f"There is no `{name}`, so {file} was not written.")


def debug(
    file: Subject,
    *arguments: Any,
    seed: int = 0,
    schedule: str = "lockstep",
    load: Mapping[str, Any] | None = None,
    replay: File | Witness | None = None,
    launch_number: int = 0,
    shrink: bool = False,
    sizes: Sizes | None = None,
    timeout: float | None = None,
    **launch: Any,
) -> "Debugger":
    """A debugger for what `run` would run. Of host code, it takes the launch with this number.

    `timeout` is for each command.
    """
    from warpproof.simulator.debugger import Debugger
    from warpproof.simulator.observing import Runs
    from warpproof.subjects.jobs import Setup, job_of
    from warpproof.subjects.kernels import Kernels

    setup, subject = Setup(seed, schedule, load or {}, replay), Launching(**launch)
    try:
        if callable(file) or is_python(file):
            require_torch()
            from warpproof.runs.functions import HostRun

            host = HostRun(subject, setup, Runs(Budget()), launch_number)
            report = host.start(file, arguments, shrink, sizes or {}).report
            if host.captured is None:
                raise InputError(
                    f"launch {launch_number} is never made; {report.verdict}: {report.summary}"
                )
            return Debugger(host.captured, timeout)
        refuse(
            "PTX or CUDA",
            arguments=len(arguments),
            shrink=shrink,
            sizes=sizes,
            launch_number=launch_number,
        )
        case = subject.read(file)
        return Debugger(job_of(case, subject.launches(case), Kernels(), setup), timeout)
    except Stop as end:
        raise InputError(str(end)) from None


def read_trace(file: File) -> Iterator[TraceEvent]:
    """The events of a file that `run` wrote. Raises `InputError`."""
    from warpproof.simulator import traces

    return traces.read(Path(file))
