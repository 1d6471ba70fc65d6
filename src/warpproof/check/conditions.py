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


def solve(conditions: Conditions, options: Options, budget: Budget) -> Report:
    if conditions.pairs is None:
        return conditions.report
    report = _solve_once(conditions, conditions.pairs, options, budget)
    times = [report.seconds]
    for _ in range(options.iterations - 1 if options.backend == "decision" else 0):
        budget.restart()
        again = _solve_once(
            conditions, conditions.pairs, replace(options, maps=False, verify_numeric=False), budget
        )
        times.append(again.seconds)
        if (again.verdict, again.elements_checked) != (report.verdict, report.elements_checked):
            summary = (
                f"iteration {len(times)} gave `{again.verdict}: {again.summary}`, unlike the first"
            )
            report = replace(report, verdict="unknown", summary=summary, finding=None, witness=None)
            break
    return replace(
        report, seconds=round(conditions.report.seconds + sum(times), 3), solve_seconds=times
    )


def _solve_once(
    conditions: Conditions, pairs: list[Pair], options: Options, budget: Budget
) -> Report:
    check = Check(conditions.report.name, options, budget, conditions.graph)
    record, check.report = check.record, replace(conditions.report)
    record.assumptions, record.warnings, record.notes = map(
        dict.fromkeys,
        (conditions.report.assumptions, conditions.report.warnings, conditions.report.notes),
    )
    check.ran = conditions.ran
    check.trail = conditions.trail and replace(conditions.trail, jobs=conditions.jobs)
    report = check.conclude(lambda: check.compare(pairs, conditions.scope))
    check.complete_witness(conditions.inputs, lambda: conditions.snippet(report))
    is_second = bool(report.witness and call_of(report.witness.array))
    if conditions.jobs and report.verdict == "different" and report.witness and not is_second:
        from warpproof.simulator.witnesses import try_out

        try_out(report, conditions.jobs(report.witness), budget)
    return report
