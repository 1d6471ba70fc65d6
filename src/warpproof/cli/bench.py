"""`warpproof bench`."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click
from click import argument, option

from warpproof.cli.flags import flags as shared_flags
from warpproof.cli.logs import LOG
from warpproof.cli.terminal import progress_shown
from warpproof.findings import BAD_INPUT, FAULT, PROVED, InputError, count
from warpproof.options import Options
from warpproof.report.text import printable
from warpproof.runtime.atomic_write import write_file

_PATH = click.Path(path_type=Path)
_TIMES = {"generate": "vc_gen_median_secs", "solve": "solve_median_secs"}

_SOLVING = ("sample", "audit", "verify_numeric", "recycle_terms", "z3_timeout")


def _show(is_verbose: bool, record: dict[str, Any]) -> None:
    cells = [f"{name} {record[field]:.3f} s" for name, field in _TIMES.items() if field in record]
    for name, z3 in (("Z3", record.get("z3")), ("with axiom", record.get("z3", {}).get("axiom"))):
        if z3:
            outcomes = ", ".join(f"{n} {outcome}" for outcome, n in z3["counts"].items() if n)
            cells.append(f"{name} {z3['solve_median_secs']:.3f} s ({outcomes})")
    cells += (
        [record["detail"]] * is_verbose if record["passed"] else [f"FAILED: {record['detail']}"]
    )
    line = f"{record['status']:7} {record['name']:50} {'  '.join(cells)}".rstrip()
    LOG.record(line)
    print(printable(line), flush=True)


def _tables(folder: Path, is_latex: bool, output: Path | None, plot: Path | None) -> None:
    from warpproof.bench import tables

    text = tables.render(results := tables.collect(folder), is_latex)
    if output is None:
        print(printable(text), end="")
    else:
        write_file(output, text.encode())
    if tables.can_plot():
        tables.plot(results, plot := plot or folder / "times.svg")
        print(f"The plot is in {plot}.", file=sys.stderr)
    elif plot is None:
        LOG.say("warn", "no plot: run pip install '.[plot]' in warpproof's folder")
    else:
        raise InputError("a plot needs Matplotlib: run pip install '.[plot]' in warpproof's folder")


@click.command()
@argument("words", nargs=-1, required=True, metavar="COMMAND")
@option(
    "--root",
    "--kernels-dir",
    "root",
    type=_PATH,
    metavar="DIR",
    help="Volta's crates/volta_bench/kernels.",
)
@option("--cases", type=_PATH, metavar="FILE.toml", help="Benchmarks other than the paper's.")
@option("--out-dir", type=_PATH, default="bench-out", metavar="DIR", help="For dumps and results.")
@option("--json", "copy", type=_PATH, metavar="FILE", help="Write the results here too.")
@option("--iterations", type=click.IntRange(1), default=10, metavar="N", help="Default 10.")
@option("-v", "--verbose", is_flag=True, help="Show each benchmark's summary.")
@option("--z3", is_flag=True, help="With all, category or single: ask Z3 too.")
@option("--backend", type=click.Choice(["decision", "z3", "both"]), help="With solve: who decides.")
@shared_flags(*_SOLVING)
@option("--timeout", type=click.FloatRange(0), default=0, metavar="SECONDS", help="For each phase.")
@option("--format", "style", type=click.Choice(["md", "markdown", "latex"]), help="With tables.")
@option("-o", "--output", type=_PATH, metavar="FILE", help="With tables. Default: standard output.")
@option(
    "--plot", type=_PATH, metavar="FILE", help="With tables. Default: times.svg, by the results."
)
def bench(words: tuple[str, ...], **flags: Any) -> None:
    """Run the Volta paper's benchmarks.

    \b
    list                                  name them
    all | category NAME | single NAME     generate their conditions, and solve them
    generate all | category ...           only generate, into dumps
    solve all | category ...              only solve, from those dumps
    tables [DIR]                          render the results
    """
    from warpproof.bench import harness

    command, *rest = words
    if command == "tables" and len(rest) <= 1:
        folder = Path(rest[0]) if rest else flags["out_dir"]
        return _tables(folder, flags["style"] == "latex", flags["output"], flags["plot"])
    root = flags["root"] or (None if flags["cases"] else Path())
    cases = harness.benchmarks(flags["cases"] or harness.PAPER, root)
    if command == "list":
        return print(printable("\n".join(f"{it.category:12} {it.name}" for it in cases)))
    is_half = command in ("generate", "solve")
    if (flags["z3"] and is_half) or (flags["backend"] and command != "solve"):
        raise InputError("--z3 goes with all, category and single, and --backend with solve")
    plan = harness.Plan(
        command,
        flags["backend"] or ("both" if flags["z3"] else "decision"),
        Options(mode="reals", **{name: flags[name] for name in _SOLVING}),
        flags["iterations"],
        flags["out_dir"],
        flags["copy"],
        flags["timeout"],
    )
    chosen = harness.selected(cases, rest if is_half else words)
    if LOG.is_on("info"):
        LOG.say("warn", "logging at this level disturbs the times")
    with progress_shown() as progress:
        path, records = harness.run(
            chosen,
            plan,
            partial(_show, flags["verbose"]),
            lambda text: LOG.say("warn", text),
            progress,
        )
    failed = [it for it in records if not it["passed"]]
    print(f"{len(records) - len(failed)} of {count(len(records), 'benchmark')} passed; see {path}")
    sys.exit(
        BAD_INPUT if any(it["status"] == "ERROR" for it in failed) else FAULT if failed else PROVED
    )
