"""Runs the chosen benchmarks through their phases, and writes the results document."""

import difflib
import gc
import itertools
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct

from warpproof.bench import phases
from warpproof.bench.phases import NOISY, Record, Settings
from warpproof.bench.store import Store, write_document
from warpproof.findings import InputError
from warpproof.launch.casefile import Malformed, read_cases
from warpproof.launch.model import Build, Case
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.runtime.collector import without_cycle_collection

PAPER = Path(__file__).with_name("paper.toml")


class Plan(Struct):
    command: str
    """`generate` or `solve`, or else the selector of a run that does both."""
    backend: str
    """`decision`, `z3` or `both`."""
    options: Options
    iterations: int
    folder: Path
    copy: Path | None = None
    timeout: float | None = None


def benchmarks(file: Path, root: Path | None) -> list[Case]:
    cases = read_cases(file, root, Build())
    for case in cases:
        if isinstance(case, Malformed):
            raise InputError(case.message)
    return [case for case in cases if isinstance(case, Case)]


def selected(cases: list[Case], words: Sequence[str]) -> list[Case]:
    if list(words) == ["all"]:
        return cases
    if len(words) != 2 or words[0] not in ("category", "single"):
        raise InputError("choose benchmarks with `all`, `category NAME` or `single NAME`")
    is_single = words[0] == "single"
    names = [case.name if is_single else case.category for case in cases]
    chosen = [case for case, name in zip(cases, names) if name.lower() == words[1].lower()]
    if not chosen:
        known = list(dict.fromkeys(names))
        known = difflib.get_close_matches(words[1], known, cutoff=0) if is_single else known
        raise InputError(f"nothing is named `{words[1]}`; try {', '.join(known)}")
    return chosen


def run(
    cases: list[Case],
    plan: Plan,
    on_record: Callable[[Record], None],
    warn: Callable[[str], None],
    progress: Callable[[str], None] | None,
) -> tuple[Path, list[Record]]:
    store, started, records = Store(plan.folder, warn), int(time.time()), list[Record]()
    store.entries()  # a bad manifest fails before any work
    missing = (it.file for case in cases for it in case.candidate if not it.file.is_file())
    if plan.command != "solve" and (file := next(missing, None)):
        advice = "give crates/volta_bench/kernels, in a checkout of Volta, as --root"
        raise InputError(f"{file}: there is no such kernel; {advice}")
    names = (f"{started + n}-{os.getpid()}-{plan.command}.json" for n in itertools.count())
    path = next(it for it in map((plan.folder / "results").joinpath, names) if not it.exists())
    options = plan.options
    header = {
        "command": plan.command,
        "argv": sys.argv,
        "timestamp_unix": started,
        "iterations": plan.iterations,
        "sample": options.sample,
        "recycle_terms": options.recycle_terms,
        "verify_numeric": options.verify_numeric,
        "backend": plan.backend,
        "z3": plan.backend != "decision",
        "z3_timeout_secs": options.z3_timeout,
        "vcs_from_dumps": plan.command == "solve",
    }
    for case in [None, *cases]:  # written from the start, so that an interrupted run keeps its rows
        if case is not None:
            records.append(record := _record(case, plan, store, progress))
            on_record(record)
            for prefix in ("vc_gen", "solve"):
                if (spread := record.get(f"{prefix}_cv") or 0) > NOISY:
                    warn(f"{case.name}: `{prefix}` times vary by {spread:.0%} of their mean")
        for target in filter(None, (path, plan.copy)):
            write_document(target, header | {"benchmarks": records})
    return path, records


def _record(case: Case, plan: Plan, store: Store, progress: Callable[[str], None] | None) -> Record:
    def budget(phase: str) -> Budget:
        gc.collect()  # the last phase's graph
        shown = progress and (lambda stage: progress(f"{case.name}, {phase}: {stage}"))
        return Budget(plan.timeout, None, shown)

    record: Record = {"name": case.name, "category": case.category}
    settings = Settings(plan.options, plan.iterations, budget)
    if plan.command == "solve" and not case.reference:
        return record | {"status": "SKIP", "detail": "settled by `generate`", "passed": True}
    try:
        with without_cycle_collection():
            obtain = phases.load if plan.command == "solve" else partial(phases.generate, settings)
            if (conditions := obtain(case, store, record)) is None:
                store.discard(case.name)
                return record
            if plan.command != "generate" and plan.backend != "z3":
                phases.decide(case, conditions, settings, record)
            if plan.command != "generate" and plan.backend != "decision":
                phases.ask_z3(conditions, settings, record)
    except InputError as error:
        if plan.command != "solve":
            store.discard(case.name)
        record |= phases.failure(str(error))
    return record
