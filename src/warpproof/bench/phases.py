"""Generates and solves one benchmark's conditions, several times over, and fills in its record."""

import statistics
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from warpproof.bench.store import Store
from warpproof.check import dumps
from warpproof.check.driver import Executed, execute, solve
from warpproof.check.outputs import Pair
from warpproof.check.subject import Execution
from warpproof.findings import Coverage, Query, Report
from warpproof.graph.packing import operations_under
from warpproof.ir.types import Lanes
from warpproof.launch.model import Case
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.runtime.text import read_text
from warpproof.subjects.kernels import Kernels
from warpproof.subjects.launches import CaseLaunches

Record = dict[str, Any]
"""One benchmark in the results document, with Volta's field names."""
NOISY = 0.10
_OUTCOMES = ("equivalent", "not_equivalent", "unknown", "timeout", "unsupported", "error")
_SOLVED_ONCE = ("timeout", "unsupported", "error")
_STATUSES = {"equivalent": "EQUIV", "different": "DIFF", "clean": "OK"}


class Settings(Struct):
    options: Options
    iterations: int
    budget: Callable[[str], Budget]
    """A fresh one, for a phase of this name."""


def _statistics(prefix: str, seconds: list[float]) -> Record:
    mean = statistics.fmean(seconds)
    return {
        f"{prefix}_iters_secs": seconds,
        f"{prefix}_median_secs": statistics.median(seconds),
        f"{prefix}_min_secs": min(seconds),
        f"{prefix}_mean_secs": mean,
        f"{prefix}_cv": statistics.stdev(seconds) / mean if len(seconds) > 1 and mean else None,
    }


def _judged(case: Case, report: Report) -> Record:
    status = _STATUSES.get(report.verdict, report.verdict.upper())
    passed = report.verdict in (case.expect or ())
    return {"status": status, "detail": report.summary, "passed": passed}


def failure(detail: str, status: str = "ERROR") -> Record:
    return {"status": status, "detail": detail, "passed": False}


def _pairs(executed: Executed) -> list[Pair]:
    """Those that are left to decide."""
    outcome = executed.outcome
    return outcome.pairs if isinstance(outcome, Execution) and outcome.compares else []


def _fingerprint(executed: Executed) -> tuple[object, ...]:
    graph = executed.context.graph
    columns: list[Lanes] = [graph.codes[: graph.size], *(it[: graph.size] for it in graph.columns)]
    columns.append(graph.vectors[: graph.vectors_size])
    for pair in _pairs(executed):
        columns += [pair.indices, pair.reference.values, pair.candidate.values]
    checksums = [zlib.crc32(column.data) for column in columns]
    return executed.context.report.verdict, executed.context.report.summary, *checksums


def _elements(executed: Executed) -> dict[str, int]:
    return {pair.array.name: len(pair.indices) for pair in _pairs(executed)}


def _lines(path: Path) -> int:
    return sum(bool(line.partition("//")[0].strip()) for line in read_text(path).split("\n"))


def generate(settings: Settings, case: Case, store: Store, record: Record) -> Executed | None:
    """Gives the conditions, if there are any left to solve."""
    kernels, seconds, fingerprints = Kernels(), [], set()
    for launch in case.reference + case.candidate:
        kernels.load(launch)  # parsing is not timed
    for number in range(1, settings.iterations + 1):
        executed = None  # one graph at a time
        kernels.forget_programs()
        budget = settings.budget(f"generating {number} of {settings.iterations}")
        executed = execute(CaseLaunches(case, kernels), settings.options.but(profile=True), budget)
        seconds.append(budget.elapsed)
        fingerprints.add(_fingerprint(executed))
        if len(fingerprints) > 1:
            record |= failure(f"iteration {number} generated other conditions than the first")
            return None
    assert executed is not None
    counts = next(reversed(executed.context.report.profile.values()), {})  # the candidate's
    record |= _statistics("vc_gen", seconds) | {
        "ptx_lines": _lines(case.candidate[0].file),
        "instructions": sum(counts.values()),
        "block_syncs": counts.get("bar", 0) + counts.get("barrier", 0),
        "warp_syncs": counts.get("bar.warp", 0),
        "elements_total": sum(len(pair.indices) for pair in _pairs(executed)),
    }
    if not (isinstance(executed.outcome, Execution) and executed.outcome.compares):
        record |= _judged(case, solve(executed, settings.options, budget))
        return None
    started = time.monotonic()
    path = store.save(case.name, dumps.encode(*astuple(executed)), _elements(executed))
    record |= {"dump_path": str(path), "dump_write_secs": time.monotonic() - started}
    record |= {"status": "GEN", "detail": "generated, not solved", "passed": True}
    return executed


def load(case: Case, store: Store, record: Record) -> Executed:
    started = time.monotonic()
    path, data = store.load(case.name)
    executed = execute(dumps.decode(data, path), Options(mode="reals"), Budget())
    store.check_contents(case.name, executed.context.report.name, _elements(executed))
    record |= {"dump_path": str(path), "dump_load_secs": time.monotonic() - started}
    return executed


def decide(case: Case, executed: Executed, settings: Settings, record: Record) -> None:
    options = settings.options.but(iterations=settings.iterations)
    report = solve(executed, options, settings.budget("solving"))
    record |= _judged(case, report) | _statistics("solve", report.solve_seconds or [0.0])
    record |= {"elements_checked": report.elements_checked, "elements_total": report.elements_total}


def ask_z3(executed: Executed, settings: Settings, record: Record) -> None:
    """Only a confirmed difference fails the row: that Z3 has no answer is what is measured."""
    record.setdefault("passed", True)
    record.setdefault("status", "Z3")
    record.setdefault("detail", "Z3 alone; no verdict of the decision procedure")
    roots = [side.values for it in _pairs(executed) for side in (it.reference, it.candidate)]
    operations = operations_under(
        executed.context.graph, np.concatenate([np.zeros(0, int), *roots])
    )
    record["z3"] = _z3_runs(executed, settings, False, record) | {"axiom": None}
    if any(it.name in ("exp", "ex2") for it in operations):
        record["z3"]["axiom"] = _z3_runs(executed, settings, True, record)


def _z3_runs(executed: Executed, settings: Settings, exp_axiom: bool, record: Record) -> Record:
    options = settings.options.but(backend="z3", exp_axiom=exp_axiom, verify_numeric=False)
    report = solve(executed, options, budget := settings.budget("asking Z3"))
    record.setdefault("elements_checked", len(report.queries))
    record.setdefault("elements_total", report.elements_total)
    if report.verdict == "different":
        record |= failure(report.summary, "Z3 DIFF")
    elif budget.has_run_out:
        record |= failure(report.summary)
    charged = sum(it.seconds for it in report.queries if it.outcome in _SOLVED_ONCE)
    repeated = [it for it in report.queries if it.outcome not in _SOLVED_ONCE]
    seconds, rest = [sum(it.seconds for it in report.queries)], _only(executed, repeated)
    for _ in range(settings.iterations - 1):
        budget = settings.budget("asking Z3 again")
        queries = solve(rest, options, budget).queries if repeated else []
        seconds.append(charged + sum(it.seconds for it in queries))
    outcomes = [it.outcome.replace("different", "not_equivalent") for it in report.queries]
    return _statistics("solve", seconds) | {
        "counts": {outcome: outcomes.count(outcome) for outcome in _OUTCOMES},
        "elements": [
            {"element": query.element, "outcome": outcome, "solve_secs": query.seconds}
            for query, outcome in zip(report.queries, outcomes)
        ],
    }


def _only(executed: Executed, queries: list[Query]) -> Executed:
    names, pairs = {it.element for it in queries}, []
    for pair in _pairs(executed):
        chosen = np.array([pair.array.element(it) in names for it in pair.indices.tolist()], bool)
        pairs.append(replace(pair, reference=replace(pair.reference, is_known=chosen)))
    return replace(executed, outcome=Execution(pairs, Coverage()))
