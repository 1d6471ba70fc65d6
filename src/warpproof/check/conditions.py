"""What is left to decide once both sides have run, and deciding it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from warpproof.check.checking import Check
from warpproof.check.comparison import Pair
from warpproof.findings import Report, Witness
from warpproof.graph.build import Graph
from warpproof.launch.model import Array, call_of
from warpproof.options import Options
from warpproof.runtime.budget import Budget

if TYPE_CHECKING:
    from warpproof.check.bitwise import Ran
    from warpproof.check.locating import Trail
    from warpproof.simulator.execution import Job


class Conditions(Struct):
    report: Report
    """With no pairs, the answer: a fault or an open question. Otherwise the scope so far."""
    graph: Graph
    inputs: list[Array]
    pairs: list[Pair] | None = None
    scope: str = ""
    snippet: Callable[[Report], str] = lambda _: ""
    trail: "Trail | None" = None
    jobs: "Callable[[Witness], tuple[Job, Job]] | None" = None
    """Both sides, to run on a witness."""
    ran: "Ran | None" = None


def solve(it: Conditions, options: Options, budget: Budget) -> Report:
    if it.pairs is None:
        return it.report
    report = _solve_once(it, it.pairs, options, budget)
    times = [report.seconds]
    for _ in range(options.iterations - 1 if options.backend == "decision" else 0):
        budget.restart()
        again = _solve_once(
            it, it.pairs, replace(options, maps=False, verify_numeric=False), budget
        )
        times.append(again.seconds)
        if (again.verdict, again.elements_checked) != (report.verdict, report.elements_checked):
            summary = (
                f"iteration {len(times)} gave `{again.verdict}: {again.summary}`, unlike the first"
            )
            report = replace(report, verdict="unknown", summary=summary, finding=None, witness=None)
            break
    return replace(report, seconds=round(it.report.seconds + sum(times), 3), solve_seconds=times)


def _solve_once(it: Conditions, pairs: list[Pair], options: Options, budget: Budget) -> Report:
    check = Check(it.report.name, options, budget, it.graph)
    record, check.report = check.record, replace(it.report)
    record.assumptions, record.warnings, record.notes = map(
        dict.fromkeys, (it.report.assumptions, it.report.warnings, it.report.notes)
    )
    check.ran = it.ran
    check.trail = it.trail and replace(it.trail, jobs=it.jobs)
    report = check.conclude(lambda: check.compare(pairs, it.scope))
    check.complete_witness(it.inputs, lambda: it.snippet(report))
    is_second = bool(report.witness and call_of(report.witness.array))
    if it.jobs and report.verdict == "different" and report.witness and not is_second:
        from warpproof.simulator.witnesses import try_out

        try_out(report, it.jobs(report.witness), budget)
    return report
