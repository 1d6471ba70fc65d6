"""`warpproof verify` and `warpproof grade`."""

import gc
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from click import argument

import warpproof
from warpproof.cli.flags import flags_of
from warpproof.cli.terminal import progress_shown, show, show_row
from warpproof.findings import BAD_INPUT, FAULT, INTERRUPTED, NO_ANSWER, PROVED, Report, count
from warpproof.report.text import printable

_MOST_LISTED = 50


class _Tally:
    """What the closing table needs, in a size that does not grow with the batch."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.verdicts, self.statuses = Counter[str](), Counter[int]()
        self.seconds: dict[str, float] = {}
        self.failures: list[str] = []
        self.expected = self.surprises = 0

    def add(self, report: Report) -> None:
        self.verdicts[report.verdict] += 1
        self.statuses[report.status] += 1
        self.seconds[report.verdict] = self.seconds.get(report.verdict, 0) + report.seconds
        self.expected += bool(report.expect)
        self.surprises += report.expect is not None and report.verdict not in report.expect
        if report.status != PROVED and len(self.failures) < _MOST_LISTED:
            file = report.file or ""
            place = file if Path(file).name == report.name else f"{file}: {report.name}"
            self.failures.append(f"  {report.verdict:17}{' '.join(place.splitlines())}")

    @property
    def failed(self) -> int:
        return self.statuses.total() - self.statuses[PROVED]

    def table(self, lists_failures: bool) -> str:
        lines = ["", f"{'verdict':19}{'cases':>7}{'seconds':>10}"]
        for verdict, number in self.verdicts.most_common():
            lines.append(f"{verdict:19}{number:7,}{self.seconds[verdict]:10,.1f}")
        lines.append(f"{'elapsed':26}{time.monotonic() - self.started:10,.1f}")
        if lists_failures and self.failures:
            unlisted = self.failed - len(self.failures)
            lines += ["", "failed:", *self.failures, *[f"  and {unlisted:,} more"] * bool(unlisted)]
        return printable("\n".join([*lines, ""]))

    def line(self) -> str:
        total = self.verdicts.total()
        counts = ", ".join(f"{number} {verdict}" for verdict, number in self.verdicts.items())
        surprises = f"; {self.surprises} not as expected"
        ending = surprises if self.surprises else "; all as expected" * (self.expected == total)
        return f"{count(total, 'case')}: {counts}{ending}"


class _Display:
    """A spinner for one case, and a bar for several."""

    def __init__(self, stack: ExitStack, as_json: bool, as_rows: bool) -> None:
        self._as_rows = as_rows and not as_json
        self.stack, self.as_json, self.tally, self.total = stack, as_json, _Tally(), 0
        self._spinner: Callable[[str], None] | None = None
        self._bar: Any = None

    def start(self, total: int) -> None:
        self.total = total
        if total == 1:
            self._spinner = self.stack.enter_context(progress_shown())
            return
        gc.enable()  # the command starts without it, which suits only a single check
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=Console(stderr=True, soft_wrap=True),
                transient=True,
                refresh_per_second=4,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._task = self._bar.add_task("", total=total)
            self.stack.enter_context(self._bar)

    def stage(self, text: str) -> None:
        if self._spinner:
            self._spinner(text)

    def add(self, report: Report) -> None:
        if self._as_rows:
            show_row(report)
        else:
            show(report, self.as_json, True)
        self.tally.add(report)
        if self._bar is not None:
            self._bar.update(self._task, advance=1, description=f"{self.tally.failed:,} failed")


@click.command()
@argument("files", nargs=-1, required=True)
@flags_of("verify")
def verify(files: tuple[str, ...], **options: Any) -> None:
    """Check case files, model .py files, and folders of them. The limits are for each case.

    Model files are run.
    """
    _run(warpproof.verify, files, as_rows=False, **options)


@click.command()
@argument("problems")
@argument("solutions")
@flags_of("grade")
def grade(problems: str, solutions: str, **options: Any) -> None:
    """Check a folder of generated solutions against KernelBench's problems, a row for each.

    The solutions are run. The limits are for each one.
    """
    _run(warpproof.grade, (problems, solutions), as_rows=True, **options)


def _run(
    check: Callable[..., object], files: Sequence[str], as_rows: bool, as_json: bool, **options: Any
) -> None:
    stack = ExitStack()
    display = _Display(stack, as_json, as_rows)
    tally = display.tally
    try:
        with stack:
            check(
                *files,
                progress=display.stage,
                on_start=display.start,
                on_report=display.add,
                keep_reports=False,
                **options,
            )
    except KeyboardInterrupt:
        done = f" after {tally.verdicts.total():,} of {display.total:,} cases"
        hint = f"{done}; run it again with --resume to continue" * (display.total > 1)
        print(f"interrupted{hint}", file=sys.stderr)
        sys.exit(INTERRUPTED)
    if display.total > 1:
        print(
            tally.table(lists_failures=as_json or not as_rows),
            tally.line(),
            sep="\n",
            file=sys.stderr if as_json else sys.stdout,
        )
    elif not as_json:
        print(tally.line())
    sys.exit(next((it for it in (BAD_INPUT, FAULT, NO_ANSWER) if tally.statuses[it]), PROVED))
