"""What every check does: run its sides, settle what they left open, and report."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from warpproof.check import backends
from warpproof.check.comparison import Comparison, Pair
from warpproof.exec.profile import by_kind
from warpproof.exec.record import Record, stop
from warpproof.findings import Number, Report, Stop, Verdict, count
from warpproof.graph.build import Graph
from warpproof.launch.model import Array, on_call
from warpproof.options import Options
from warpproof.prove import literals
from warpproof.prove.prover import Prover
from warpproof.runtime.budget import Budget

if TYPE_CHECKING:
    from warpproof.check.bitwise import Ran
    from warpproof.check.locating import Trail


class Check:
    def __init__(
        self, name: str, options: Options, budget: Budget, graph: Graph | None = None
    ) -> None:
        self.options, self.budget = options, budget
        self.graph = graph or Graph(is_bitwise=options.mode == "bits")
        self.record = Record(self.graph, budget)
        self.prover = Prover(self.graph, budget, not options.exact_constants, options.recycle_terms)
        self.report = Report(name=name, verdict="unknown", summary="")
        self.trail: Trail | None = None
        """What `diff` needs to know of the run."""
        self.targets: list[str] = []
        """Each side's architecture, where bits are compared."""
        self.ran: Ran | None = None
        self.has_second_call = False
        """Whether one was needed, since the first left state behind."""
        self.call = 0
        """The number of the one that is running."""
        if self.graph.is_bitwise:
            from warpproof.check import bitwise

            self.record.makers, self.ran = [], bitwise.Ran(self.record, self.targets)

    def before_side(self) -> None:
        self.record.polls = False
        if self.options.locates:
            from warpproof.check.locating import Trail

            self.record.makers, self.trail = [], Trail(self.record)

    def conclude(self, decide: Callable[[], tuple[Verdict, str]]) -> Report:
        report, record, started = self.report, self.record, self.budget.elapsed
        try:
            report.verdict, report.summary = decide()
        except Stop as end:
            report.finding, report.witness = end.finding, end.witness
            report.verdict, report.summary = end.finding.verdict, end.finding.message
            report.summary += on_call(self.call)
        except MemoryError:
            report.summary = f"ran out of memory while {self.budget.stage()}"
        if readings := literals.describe(self.prover.readings):
            record.assume(f"these literals are read as reals: {readings}")
        report.assumptions = list(record.assumptions)
        report.warnings, report.notes = list(record.warnings), list(record.notes)
        for role, program, visits in record.visits if self.options.profile else ():
            counts = Counter(report.profile.get(side := role.removeprefix("the "), {}))
            report.profile = report.profile | {
                side: dict((counts + by_kind(program, visits)).most_common())
            }
        report.seconds = round(self.budget.elapsed - started, 6)
        self.budget.stage = lambda: "starting"  # the last one would keep the graph alive
        return report

    def complete_witness(self, inputs: list[Array], snippet: Callable[[], str]) -> None:
        """Adds what it takes to run the witness: shapes, and the values that were not symbolic."""
        if (witness := self.report.witness) is not None:
            types = {it.name: it.type.name.replace("s", "i") for it in self.graph.sources}
            arrays = {
                it.name: replace(it, type=it.type or types.get(it.name)).spelling for it in inputs
            }
            fixed: dict[str, dict[int, Number]] = {
                it.name: dict(enumerate(it.values)) for it in inputs if it.values
            }
            symbols = {it: types[it] for it in witness.inputs if it in types and it not in arrays}
            self.report.witness = witness = replace(witness, arrays=arrays, symbols=symbols)
            self.report.witness = replace(witness, inputs=witness.inputs | fixed, snippet=snippet())

    def after_both_sides(self) -> None:
        self.report.side = None
        if self.record.doubt:
            raise stop(self.record.doubt)

    def compare(self, pairs: list[Pair], scope: str) -> tuple[Verdict, str]:
        total = self.report.elements_total = sum(len(it.indices) for it in pairs)
        if self.ran:
            self._compare_bits(self.ran, pairs)
        else:
            self._compare_reals(pairs)
        if not (checked := self.report.elements_checked):
            raise Stop("unknown", f"no element is written by both sides, {scope}")
        amount = (
            f"{checked:,} of " if checked < total or self.options.sample else "all " * (total > 1)
        )
        amount += count(total, "element")
        if self.ran:
            return "bit-identical", f"{amount} proved to have the same bits, {scope}"
        return "equivalent", f"{amount} proved equal over the reals, {scope}"

    def _compare_bits(self, ran: "Ran", pairs: list[Pair]) -> None:
        from warpproof.check.bitwise import BitComparison

        comparison = BitComparison(self.record, ran, self.prover.terms)
        try:
            comparison.run(pairs, self.options.sample)
        finally:
            self.report.elements_checked = comparison.checked

    def _compare_reals(self, pairs: list[Pair]) -> None:
        comparison, report = Comparison(self.record, self.prover, self.options), self.report
        try:
            comparison.run(pairs)
        except Stop as end:
            if self.trail and end.witness and end.witness.index is not None:
                from warpproof.check.locating import locate

                report.divergence = locate(self.trail, self.prover, pairs, end.witness)
            raise
        finally:
            report.elements_checked, report.maps = comparison.checked, comparison.maps
            report.queries, report.outcomes = comparison.queries, backends.tally(comparison.queries)


def clean(scope: str) -> tuple[Verdict, str]:
    return "clean", f"no race, deadlock or memory fault for any input, {scope}"
