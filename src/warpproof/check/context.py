"""What the stages of one check share: a graph, a prover, and the report that they fill in."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TypeVar

from warpproof.exec.profile import by_kind
from warpproof.exec.record import Record
from warpproof.findings import Report, Stop, Witness
from warpproof.graph.build import Graph
from warpproof.ir.types import Lanes
from warpproof.options import Options
from warpproof.prove import literals
from warpproof.prove.prover import Prover
from warpproof.report import summary
from warpproof.result import Result, result_of
from warpproof.runtime.budget import Budget

T = TypeVar("T")


def _unproved(
    graph: Graph, budget: Budget, left: Lanes, right: Lanes, bits: int
) -> tuple[Lanes, Witness | None]:
    prover, stage = Prover(graph, budget, reads_literals=False), budget.stage
    prover.shrinks = False
    type = prover.terms.natural_type([left.item(0), right.item(0)], bits)
    outcome = prover.decide_all(left, right, type, most_undecided=1)
    is_open, budget.stage = outcome.is_open.copy(), stage
    if outcome.position is not None:
        is_open[outcome.position] = True
    return is_open, outcome.witness


class Context:
    def __init__(self, name: str, options: Options, budget: Budget) -> None:
        self.options, self.budget = options, budget
        self.report = Report(name=name, verdict="unknown", summary="")
        self.call = 0
        """The number of the one that is running."""
        self.use(Graph(is_bitwise=options.mode == "bits"))

    def use(self, graph: Graph) -> None:
        self.graph, self.record = graph, Record(graph, self.budget)
        graph.ranges.update(self.options.limits)
        self.record.checks_floats = self.options.checks_floats
        self.record.provenance = [] if graph.is_bitwise else None
        self.record.unproved = partial(_unproved, graph, self.budget)
        self._start_proving()

    def _start_proving(self) -> None:
        reads_literals = not self.options.exact_constants
        self.prover = Prover(self.graph, self.budget, reads_literals, self.options.recycle_terms)

    def again(self, options: Options, budget: Budget) -> "Context":
        """For another go at what has been executed, which leaves this one as it is."""
        other = copy(self)
        other.options, other.budget = options, budget
        other.report, other.record = copy(self.report), self.record.continued(budget)
        other._start_proving()
        return other

    def before_side(self) -> None:
        if self.options.locate:
            self.record.provenance = []

    def attempt(self, stage: Callable[[], T]) -> T | Result:
        """What the stage gives, or else why it stopped."""
        started = self.budget.elapsed
        try:
            return stage()
        except Stop as end:
            return result_of(end)
        except MemoryError:
            self.budget.has_run_out = True
            return result_of(Stop("unknown", f"ran out of memory while {self.budget.stage()}"))
        finally:
            self._take_stock()
            self.report.seconds = round(self.report.seconds + self.budget.elapsed - started, 6)
            self.budget.stage = lambda: "starting"  # the last one would keep the graph alive

    def _take_stock(self) -> None:
        report, record = self.report, self.record
        if readings := literals.describe(self.prover.readings):
            record.assume(f"these literals are read as reals: {readings}")
        report.assumptions = list(record.assumptions)
        report.warnings, report.notes = list(record.warnings), list(record.notes)
        if self.options.profile and record.visits and not record.is_by_classes:
            sides: dict[str, Counter[str]] = {}
            for role, program, visits in record.visits:
                sides.setdefault(role.removeprefix("the "), Counter()).update(
                    by_kind(program, visits)
                )
            report.profile = {side: dict((+counts).most_common()) for side, counts in sides.items()}

    def conclude(self, result: Result) -> Report:
        summary.state(self.report, result, self.call)
        return self.report
