"""`run`, `debug` and `mutate`: kernels on concrete values. Each may raise `InputError`."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from warpproof.findings import InputError, Stop
from warpproof.observations import Mutants, Run, TraceEvent
from warpproof.options import (
    FUNCTIONS,
    MODEL,
    PROGRAM,
    File,
    Options,
    path_of,
    refuse,
    with_options,
)
from warpproof.report.files import check_writable
from warpproof.runs import cases
from warpproof.runtime.atomic_write import write_file
from warpproof.runtime.budget import Budget
from warpproof.simulator import traces
from warpproof.simulator.debugger import Debugger
from warpproof.simulator.observing import Runs
from warpproof.subjects.selection import Given, case_of, is_script, kind_of, name_of, paths_in

_NOT_FOR_SCRIPTS = [
    "side",
    "seed",
    "schedule",
    "load",
    "replay",
    "save",
    "watch",
    "hooks",
    "filters",
    "trace",
    "perfetto",
]


@with_options
def run(file: Given, *inputs: Any, **options: Any) -> Run:
    """Runs a kernel, a case, a model file, a script or a function on the CPU.

    A function is called on `inputs` themselves. Others are loaded, replayed or random.
    """
    kind, chosen = kind_of(file), Options.of("run", options)
    if is_script(file):
        from warpproof.suites.scripts import run_script

        refuse(
            "a script",
            examples=len(inputs),
            **{it: chosen.is_given(it) for it in _NOT_FOR_SCRIPTS},
        )
        return Run(run_script(paths_in(file)[0], chosen.applied_to(PROGRAM)))
    chosen = chosen.applied_to(kind)
    chosen = chosen.but(filters=_listed(chosen.filters), watch=_listed(chosen.watch))
    save, outputs = chosen.save or {}, (chosen.trace, chosen.perfetto)
    sources = paths_in(file, chosen.replay, *(chosen.load or {}).values())
    check_writable(sources, paths_in(*outputs, *save.values()))
    runs, name = Runs(chosen.budget()), name_of(file)
    observed = runs.observed(
        name, chosen.hooks, chosen.filters, chosen.watch, *map(path_of, outputs)
    )
    if kind in FUNCTIONS | MODEL:
        from warpproof.runs.functions import HostRun

        with observed:
            result = HostRun(chosen, runs).start(file, inputs)
        cases.show(
            result, [it for it in result.arrays if it.startswith("output")], chosen.print_outputs
        )
    else:
        refuse("PTX or CUDA", arguments=len(inputs))
        case = case_of(paths_in(file), chosen)
        try:
            result = cases.run_case(case, chosen, runs, observed)
        except Stop as end:
            result = Run(end.report(name))
    result.report.profile = result.report.profile if chosen.profile else {}
    _save(result, save)
    return result


def _listed(texts: Sequence[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _save(result: Run, save: Mapping[str, File]) -> None:
    for name, file in save.items():
        if name in result.arrays:
            np.save(stream := io.BytesIO(), result.arrays[name])
            write_file(Path(file), stream.getvalue())
        elif result.report.verdict == "ran":
            known = ", ".join(result.arrays) or "none"
            raise InputError(f"cannot save `{name}`; there are: {known}")
        else:
            result.report.warnings.append(f"There is no `{name}`, so {file} was not written.")


@with_options
def debug(file: Given, *arguments: Any, **options: Any) -> Debugger:
    """A debugger for what `run` would run. Of host code, it takes the launch of `launch_number`.

    `timeout` is for each command.
    """
    chosen = Options.of("debug", options).applied_to(kind := kind_of(file))
    try:
        if kind not in FUNCTIONS | MODEL:
            refuse("PTX or CUDA", arguments=len(arguments))
            return Debugger(cases.job_for(case_of(paths_in(file), chosen), chosen), chosen.timeout)
        from warpproof.runs.functions import HostRun

        host = HostRun(chosen, Runs(Budget()), chosen.launch_number)
        report = host.start(file, arguments).report
    except Stop as end:
        raise InputError(str(end)) from None
    if host.captured is None:
        outcome = f"{report.verdict}: {report.summary}"
        raise InputError(f"launch {chosen.launch_number} is never made; {outcome}")
    return Debugger(host.captured, chosen.timeout)


def read_trace(file: File) -> Iterator[TraceEvent]:
    """The events of a file that `run` wrote."""
    return traces.read(Path(file))


@with_options
def mutate(file: File, **options: Any) -> Mutants:
    """Makes `count` kernels that each differ in one line, and checks them.

    `timeout` is for each mutant, and `trials` runs give its difficulty.
    """
    from warpproof.runs import mutants

    chosen = Options.of("mutate", options).applied_to(kind_of(file))
    return mutants.mutate(case_of([Path(file)], chosen), chosen)
