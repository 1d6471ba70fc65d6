"""What `pytest --warpproof` does around each test."""

from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import msgspec
import pytest

from warpproof.findings import NoAnswer, Report
from warpproof.frontend.fake_gpu import pretend_gpu
from warpproof.options import Options
from warpproof.report import text
from warpproof.report.files import Files
from warpproof.suites.trials import Grade, Outcome, Trial

Wrapper = Generator[None, Any, Any]
_GRADES = get_args(Grade)


def _halt(outcome: Outcome) -> None:
    """No answer is no fault."""
    __tracebackhide__ = True
    if outcome.grade == "faulty":
        raise pytest.fail.Exception(text.report(outcome.reports[0]), pytrace=False) from None
    if outcome.grade == "out of reach":
        pytest.skip(f"out of warpproof's reach: {outcome.reason}", allow_module_level=True)


@contextmanager
def simulated(trial: Trial) -> Iterator[None]:
    """What stopped the run comes before the errors that followed from it."""
    __tracebackhide__ = True
    try:
        with trial.running():
            yield
    except Exception:
        if not trial.end:
            raise
    if trial.end:
        _halt(trial.end)


class Hooks:
    def __init__(self, options: Options, proof_seconds: float, sarif: Path | None) -> None:
        self.options, self.proof_seconds = options, proof_seconds
        self.files = Files([], sarif=sarif)
        self._trial: Trial | None = None
        self._outcome: Outcome | None = None
        self._outcomes: dict[str, Outcome] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        """Modules ask for the GPU as they are imported."""
        collect = collector.collect

        def collecting() -> list[Any]:
            with simulated(Trial(collector.nodeid, self.options)):
                return list(collect())

        vars(collector)["collect"] = collecting
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Wrapper:
        """For each conftest.py, and its hooks."""
        with pretend_gpu(self.options.arch):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        self._trial, self._outcome = Trial(item.nodeid, self.options), None
        with simulated(self._trial):
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        __tracebackhide__ = True
        assert self._trial
        try:
            with simulated(self._trial):
                yield
        except NoAnswer as error:
            self._outcome = Outcome("out of reach", error.report.summary)
        else:
            is_wanted = not item.get_closest_marker("warpproof_only_run")
            self._outcome = self._trial.proved(self.proof_seconds * is_wanted)
        _halt(self._outcome)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapper:
        self._trial = None  # its tape
        with simulated(Trial(item.nodeid, self.options)):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        """It travels with the report, which xdist may have to send."""
        outcome = self._trial and (self._outcome or self._trial.end)
        if outcome:
            item.user_properties += [
                ("warpproof", outcome.grade),
                ("warpproof_reason", outcome.reason),
            ]
        report = yield
        if outcome:
            report.warpproof = msgspec.json.encode(outcome).decode()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if encoded := getattr(report, "warpproof", None):
            self._outcomes[report.nodeid] = msgspec.json.decode(encoded, type=Outcome)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("warpproof")
        reasons = Counter(
            (it.grade, it.reason)
            for it in self._outcomes.values()
            if it.reason and it.grade != "faulty"
        )
        shown = reasons.most_common(None if terminalreporter.verbosity > 0 else 10)
        for (grade, reason), number in sorted(shown, key=lambda it: _GRADES.index(it[0][0])):
            terminalreporter.line(text.printable(f"{number} {grade}: {reason}".splitlines()[0]))
        counts = Counter(it.grade for it in self._outcomes.values())
        grades = (it for at, it in enumerate(_GRADES) if at < 3 or counts[it])
        terminalreporter.line(", ".join(f"{counts[it]} {it}" for it in grades))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not hasattr(session.config, "workerinput"):
            faults: list[Report] = [
                it.reports[0] for it in self._outcomes.values() if it.grade == "faulty"
            ]
            self.files.write(faults)
