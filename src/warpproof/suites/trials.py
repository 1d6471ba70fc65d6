"""One test or script on the simulated GPU: its run, then its proofs, and what came of both."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct

from warpproof.findings import FAULT, PROVED, Report, Stop
from warpproof.frontend.fake_gpu import pretend_gpu
from warpproof.frontend.torch.deadline import Abort, deadline
from warpproof.frontend.torch.patches import patched
from warpproof.frontend.torch.session import Session
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.suites import benchmarks, draws, proving
from warpproof.suites.recording import Recorder

Grade = Literal["proved", "only run", "out of reach", "faulty", "with no kernel"]


class Outcome(Struct):
    grade: Grade
    reason: str
    reports: list[Report] = []
    """One for each comparison, or the fault's."""


class Trial:
    def __init__(self, name: str, options: Options) -> None:
        """`timeout` is for the run."""
        self.name, self.options = name, options
        self.host = Recorder(options.arch, options.budget())

    @contextmanager
    def running(self) -> Iterator[None]:
        """It may be entered again. What stops the run ends the block, and is kept for `end`."""
        host = self.host
        host.record.budget.stage = lambda: "running the host code"
        with ExitStack() as stack:
            stack.enter_context(pretend_gpu(self.options.arch, self._stop))
            stack.enter_context(benchmarks.left_out(host.record.notes))
            stack.enter_context(patched((Session, "current", host), *draws.stand_ins()))
            try:
                with deadline(host.record.budget, host.abort), host.modes():
                    yield
            except Abort:
                assert host.stop

    def _stop(self, stop: Stop) -> None:
        raise self.host.abort(stop)

    @property
    def end(self) -> Outcome | None:
        """If the run met a fault, or could not go on."""
        host = self.host
        if (stop := Stop.of(host.fault) if host.fault else host.stop) is None:
            return None
        report = stop.report(self.name)
        report.kernels, report.config = list(host.kernels), host.tuning.config
        return Outcome(
            "faulty" if report.status == FAULT else "out of reach", report.summary, [report]
        )

    def proved(self, seconds: float) -> Outcome:
        """The time is for all the comparisons together."""
        if end := self.end:
            return end
        if not self.host.tape.launches:
            return Outcome("with no kernel", "")
        if not seconds:
            return Outcome("only run", "no proof was asked for")
        reports, budget = (
            [],
            Budget(seconds, self.options.max_memory, self.options.progress),
        )
        for comparison in self.host.looks.comparisons:
            report = proving.proved(self.host, comparison, self.options.but(timeout=None), budget)
            if report and report.status == FAULT:
                return Outcome("faulty", report.summary, [report])
            reports += [report] if report else []
        if not reports:
            return Outcome("only run", "no kernel's result is compared with another tensor")
        if unproved := [it for it in reports if it.status != PROVED]:
            return Outcome("only run", f"{unproved[0].name}: {unproved[0].summary}", reports)
        if place := proving.left_out(self.host):
            where = f"{Path(place.file).name}:{place.line}"
            return Outcome("only run", f"{where}: a result is tested by no comparison", reports)
        kept = sorted({name for it in reports if it.coverage for name in it.coverage.kept})
        scope = [f"with the drawn values of `{it}`" for it in kept]
        scope += ["with the values of floats that it read or did not draw"] * proving.rests_on_data(
            self.host
        )
        scope += ["with one config of each autotuner"] * self.host.tuning.has_choices
        return Outcome("proved", ", ".join(scope), reports)
