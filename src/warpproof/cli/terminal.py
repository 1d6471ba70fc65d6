"""Progress on standard error, and results on standard output."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import msgspec

from warpproof.cli.logs import LOG
from warpproof.findings import Report
from warpproof.report import text as render

_QUIET_SECONDS, _FRAME_SECONDS = 1.0, 0.1


@contextmanager
def progress_shown() -> Iterator[Callable[[str], None] | None]:
    """Shows a spinner on a terminal, once a run has lasted long enough to need one."""
    started = drawn = time.monotonic()
    spinners: list[Any] = []
    with ExitStack() as stack:

        def show(stage: str) -> None:
            nonlocal drawn
            if time.monotonic() - started < _QUIET_SECONDS:
                return
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner
            from rich.text import Text

            if not spinners:
                spinners.append(Spinner("dots"))
                console, shares_terminal = Console(stderr=True), sys.stdout.isatty()
                live = Live(
                    spinners[0],
                    console=console,
                    transient=True,
                    redirect_stdout=shares_terminal,
                    auto_refresh=False,  # its thread would keep a check from forking
                )
                spinners.append(stack.enter_context(live))
            spinners[0].update(text=Text(render.printable(stage)))
            if time.monotonic() - drawn > _FRAME_SECONDS:
                drawn = time.monotonic()
                spinners[1].refresh()

        def log(stage: str) -> None:
            # Stages differ in their counts, which only a trace wants each time.
            if (kind := stage if LOG.is_on("trace") else stage.partition(",")[0]) not in stages:
                stages[:] = [kind]
                LOG.say("info", stage)

        stages: list[str] = []
        yield log if LOG.is_on("info") else show if sys.stderr.isatty() else None


def _log(report: Report) -> None:
    LOG.record(f"{report.name}: {report.verdict}: {report.summary}")
    LOG.say("info", f"{report.name} took {report.seconds:.3f} s")
    if LOG.is_on("debug"):
        LOG.say("debug", msgspec.json.encode(report).decode())


def show_row(report: Report) -> None:
    _log(report)
    first_lines = " ".join(report.summary.splitlines()[:2])
    row = f"{report.name}  {report.verdict:16} {report.seconds:5.1f} s  {first_lines}"
    print(render.printable(row), flush=True)


def show(report: Report, as_json: bool, is_one_of_many: bool = False) -> None:
    _log(report)
    print(
        msgspec.json.encode(report).decode() if as_json else render.report(report, is_one_of_many),
        flush=True,
    )
