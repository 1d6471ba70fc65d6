"""Runs one side of a case on the simulator."""

from contextlib import AbstractContextManager

import numpy as np

from warpproof.findings import InputError, count
from warpproof.launch.model import Array, Case
from warpproof.observations import Run
from warpproof.options import Options
from warpproof.runtime.collector import without_cycle_collection
from warpproof.simulator.events import Filter
from warpproof.simulator.execution import MAX_READ, Execution, Job
from warpproof.simulator.observing import Runs
from warpproof.simulator.selection import Region, locations
from warpproof.subjects.jobs import Setup, job_of
from warpproof.subjects.kernels import Kernels
from warpproof.subjects.selection import side_of


def setup_of(options: Options) -> Setup:
    return Setup(options.seed, options.schedule, options.load or {}, options.replay)


def job_for(case: Case, options: Options) -> Job:
    return job_of(case, side_of(case, options), Kernels(), setup_of(options))


def run_case(
    case: Case, options: Options, runs: Runs, observed: AbstractContextManager[None]
) -> Run:
    """The options are checked against the job before `observed` opens any file."""
    job, shown = job_for(case, options), options.print_outputs
    programs, only = [program for program, _ in job.launches], Filter.parse(options.filters)
    watched = [it for it in (*(options.save or ()), *options.watch) if it not in ("nan", "inf")]
    for region in [*map(Region.parse, watched), *only.addresses]:
        region.check(job.arrays, programs)
    if not all(any(map(matches, locations(programs))) for matches in only.lines):
        raise InputError("no instruction is at the line that a filter names")
    with observed, without_cycle_collection():
        execution = runs.run(job)
    result = Run(execution.report())
    for array, declared in zip(job.arrays, case.arrays):
        if declared.type is None:
            result.report.notes.append(f"`{array.name}` is taken to hold {array.type}.")
        if array.length <= MAX_READ:
            result.arrays[array.name] = execution.values(array.name)
        _describe(result, execution, array, shown)
    return result


def _describe(result: Run, execution: Execution, array: Array, shown: int) -> None:
    written, report = execution.written(array.name), result.report
    for index, value in zip(
        written[:shown].tolist(), execution.values(array.name, written[:shown])
    ):
        report.outputs[array.element(index)] = str(value)
    is_partial = array.kind == "out" and len(written) < array.length and execution.has_finished
    if is_partial and array.name not in execution.job.data.given:
        left = f"{array.length - len(written):,} of the {count(array.length, 'element')}"
        report.notes.append(f"Nothing wrote {left} of `{array.name}`.")


def show(result: Run, names: list[str], shown: int) -> None:
    for name in names:
        values = np.asarray(result.arrays[name])
        array = Array(name, None, 1, values.shape, "out")
        for index, value in enumerate(values.ravel()[:shown]):
            result.report.outputs[array.element(index)] = str(value)
