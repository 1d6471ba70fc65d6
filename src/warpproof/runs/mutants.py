"""`mutate`: changes one line of a correct kernel at a time, for the checker to label."""

import itertools
import os
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from warpproof.check import driver
from warpproof.findings import FAULT, PROVED, InputError, Location, Report
from warpproof.frontend.ptx.mutations import KINDS, mutations
from warpproof.ir.instructions import Jump
from warpproof.ir.program import Program
from warpproof.ir.types import TYPES
from warpproof.launch.model import Case, Launch
from warpproof.observations import Mutant, Mutants
from warpproof.options import Options
from warpproof.report.files import Files
from warpproof.runtime.atomic_write import write_file
from warpproof.runtime.budget import Budget
from warpproof.runtime.collector import without_cycle_collection
from warpproof.simulator.arrays import are_close
from warpproof.simulator.execution import Execution, Job
from warpproof.subjects.jobs import Setup, job_of
from warpproof.subjects.kernels import Kernels
from warpproof.subjects.launches import CaseLaunches
from warpproof.subjects.selection import side_of

DEFAULT_TIMEOUT = 30.0


class Edit(Struct, frozen=True):
    kind: str
    launch: Launch
    location: Location
    text: str
    """The whole new line."""


def _by_line(program: Program, visits: Sequence[int]) -> dict[Location, list[object]]:
    lines: dict[Location, list[object]] = defaultdict(list)
    for block in itertools.compress(program.blocks, visits):
        for instr in (*block.body, block.last):
            if not isinstance(instr, Jump):
                lines[instr.location].append((type(instr), instr.operands, astuple(instr)[3:]))
    return dict(lines)


def edits_of(case: Case, kernels: Kernels, visits: list[list[int]]) -> list[Edit]:
    """For the lines that ran, apart from those of an inlined `expf` and the like."""
    edits = {}
    for launch, counts in zip(case.candidate, visits):
        if kernels.load(launch).wave:
            raise InputError(f"{launch.file}: `mutate` changes PTX, not AMD's assembly")
        whole, lines = kernels.load(launch, as_written=True), kernels.module(launch)[0].lines
        written = _by_line(whole, [1] * len(whole.blocks))
        for location, code in _by_line(kernels.load(launch), counts).items():
            for kind, text in (
                mutations(lines[location.line - 1]) if code == written.get(location) else ()
            ):
                edits[launch.module, location, text] = Edit(kind, launch, location, text)
    return list(edits.values())


def drawn(edits: list[Edit], kinds: Sequence[str], seed: int) -> Iterator[Edit]:
    """The kinds take turns, or indices would crowd out the rest."""
    groups = [[it for it in edits if it.kind == kind] for kind in KINDS if kind in kinds]
    for group in groups:
        random.Random(seed).shuffle(group)
    return (it for turn in itertools.zip_longest(*groups) for it in turn if it is not None)


def differ(first: Execution, second: Execution) -> bool:
    """Whether a test with a tolerance would tell the second run from the first."""
    for array in first.job.arrays if second.has_finished else ():
        at = np.union1d(first.written(array.name), second.written(array.name))
        left, right = (it.values(array.name, at) for it in (first, second))
        if (
            len(at)
            and not are_close(
                left, right, min(TYPES[array.type or ""].precision, first.job.precision)
            ).all()
        ):
            return True
    return not second.has_finished


class Mutator:
    def __init__(self, case: Case, options: Options) -> None:
        self.case, self.kernels = replace(case, reference=()), Kernels()
        self.options = options
        self.timeout = DEFAULT_TIMEOUT if options.timeout is None else options.timeout
        original = CaseLaunches(self.case, self.kernels)
        self.original = driver.check(
            original, Options(mode="reals"), Budget(self.timeout, progress=options.progress)
        )
        self._visits = [counts for *_, counts in original.record.visits]
        self._baselines: list[Execution] = []

    def edits(self) -> list[Edit]:
        return edits_of(self.case, self.kernels, self._visits)

    def mutated(self, edit: Edit) -> tuple[Case, Kernels]:
        """The original is its reference."""
        file = edit.launch.file.with_name("mutant.ptx")
        kernels = self.kernels.with_edit(edit.launch, file, edit.location.line, edit.text)
        launches = tuple(
            replace(launch, file=file, kernel=self.kernels.module(launch)[1].name)
            if self.kernels.module(launch)[0] is self.kernels.module(edit.launch)[0]
            else launch
            for launch in self.case.candidate
        )
        return replace(self.case, reference=self.case.candidate, candidate=launches), kernels

    def label(self, name: str, edit: Edit) -> tuple[Mutant, Report]:
        case, kernels = self.mutated(edit)
        report = driver.check(
            CaseLaunches(case, kernels), Options(mode="reals"), Budget(self.timeout)
        )
        mutant = Mutant(
            name=name,
            kind=edit.kind,
            location=edit.location,
            text=" ".join(edit.text.partition("//")[0].split()),
            verdict=report.verdict,
            summary=report.summary,
            witness=report.witness,
        )
        if report.status == FAULT:
            # Only threads that drift apart show a race.
            setup = Setup(schedule="random" if report.verdict == "race" else "lockstep")
            mutant.difficulty = self._difficulty(job_of(case, case.candidate, kernels, setup))
        return mutant, report

    def _run(self, job: Job, trial: int) -> Execution:
        job = replace(job, data=replace(job.data, seed=self.options.seed + trial))
        return Execution(job, Budget(self.timeout)).run()

    def _difficulty(self, job: Job) -> float | None:
        if not self._baselines:
            original = job_of(self.case, self.case.candidate, self.kernels, Setup())
            self._baselines = [self._run(original, trial) for trial in range(self.options.trials)]
        shows = [
            differ(it, self._run(job, n)) for n, it in enumerate(self._baselines) if it.has_finished
        ]
        return round(shows.count(False) / len(shows), 3) if shows else None


def mutate(case: Case, options: Options) -> Mutants:
    if unknown := set(options.kinds) - KINDS.keys():
        raise InputError(f"no mutation is named `{min(unknown)}`; use {', '.join(KINDS)}")
    if not any(it.is_output for it in case.arrays):
        raise InputError("declare the arrays that the kernel writes, with :out or :inout")
    case = replace(case, candidate=side_of(case, options))
    folder, mutator = (
        None if options.out is None else _empty_folder(Path(options.out)),
        Mutator(case, options),
    )
    result = Mutants(mutator.original, [], [], [])
    if mutator.original.status != PROVED:
        return result
    chosen = drawn(mutator.edits(), options.kinds or list(KINDS), options.seed)
    edits = list(itertools.islice(chosen, options.count))
    for number, edit in enumerate(edits):
        if options.progress:
            options.progress(f"checking mutants, {number:,} of {len(edits):,} done")
        with without_cycle_collection():
            mutant, report = mutator.label(f"{number:0{len(str(len(edits)))}}-{edit.kind}", edit)
        lists = {PROVED: result.equivalent, FAULT: result.wrong}
        lists.get(report.status, result.unanswered).append(mutant)
        if folder and report.status == FAULT:
            text = mutator.kernels.edited_text(edit.launch, edit.location.line, edit.text)
            _keep(folder, mutant, report, text)
    return result


def _empty_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
        if not any(path.iterdir()) and os.access(path, os.W_OK):
            return path
    except OSError as error:
        raise InputError(f"{path}: cannot write there: {(error.strerror or '').lower()}") from None
    raise InputError(f"{path}: mutants go into a folder that is empty, and may be written")


def _keep(folder: Path, mutant: Mutant, report: Report, text: str) -> None:
    mutant.file = str(folder / f"{mutant.name}.ptx")
    write_file(Path(mutant.file), text.encode())
    write_file(folder / f"{mutant.name}.json", msgspec.json.encode(mutant) + b"\n")
    if mutant.witness is not None:
        Files([], witness=folder / f"{mutant.name}.npz").write([report])
