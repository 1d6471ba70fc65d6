"""The commands that run kernels on concrete values: `run`, `debug`, `trace` and `mutate`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click import argument, option

import warpproof
from warpproof.cli.flags import (
    blocks_flag,
    build_flags,
    case_flags,
    json_flag,
    kernel_flag,
    launch_flags,
    limit_flags,
    print_outputs,
    profile_flag,
    size_flags,
    together,
)
from warpproof.cli.terminal import progress_shown, show
from warpproof.findings import BAD_INPUT, FAULT, NO_ANSWER, PROVED, InputError
from warpproof.report import text as render
from warpproof.report.files import check_writable
from warpproof.runtime.text import read_text

if TYPE_CHECKING:
    from warpproof.simulator.debugger import Debugger


def _named_files(_: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = dict(text.partition("=")[::2] for text in texts)
    if not all(pairs.values()) or len(pairs) < len(texts):
        raise InputError(f"--{flag.name}: write NAME=FILE.npy, once for each name")
    return pairs


_FILES: dict[str, Any] = {"multiple": True, "callback": _named_files, "metavar": "NAME=FILE.npy"}
_subject_flags = together(
    argument("file"),
    kernel_flag,
    launch_flags,
    blocks_flag,
    case_flags,
    option("--side", default="candidate", metavar="SIDE", help="Or `reference`."),
    build_flags,
    option("--seed", type=click.IntRange(0), default=0, help="For all that is random."),
)
_input_flags = together(
    option("--load", help="Values for an input. The rest are random.", **_FILES),
    option("--replay", metavar="FILE.npz", help="The inputs of a saved witness."),
    option(
        "--schedule",
        default="lockstep",
        metavar="NAME",
        help="lockstep, run-until-blocked, sequential or random.",
    ),
    size_flags,
)


@click.command()
@_subject_flags
@_input_flags
@option("--save", help="Write an array afterwards.", **_FILES)
@option("--watch", multiple=True, metavar="WHAT", help="Stop at nan, inf, or a store to y[2,5].")
@option("--trace", metavar="FILE.jsonl", help="Write each event.")
@option("--perfetto", metavar="FILE.json", help="Write them for Perfetto.")
@option(
    "--filter",
    "filters",
    multiple=True,
    metavar="KEY=VALUE",
    help="Keep events by thread, warp, block, line, address or kind.",
)
@print_outputs(8)
@profile_flag
@limit_flags
@json_flag
def run(as_json: bool, **options: Any) -> None:
    """Run a .ptx, .cu, case or model .py file on the CPU, bit for bit."""
    with progress_shown() as progress:
        report = warpproof.run(progress=progress, **options).report
    show(report, as_json)
    sys.exit(report.status)


@click.command()
@argument("file")
@option("--perfetto", metavar="FILE.json", help="Convert it for Perfetto.")
def trace(file: str, perfetto: str | None) -> None:
    """Print a trace that `run` wrote, or convert it."""
    from warpproof.simulator.traces import perfetto_to

    events = warpproof.read_trace(file)
    if perfetto is None:
        for event in events:
            print(render.event(event))
        return
    check_writable([Path(file)], [Path(perfetto)])
    with perfetto_to(Path(perfetto)) as put:
        for event in events:
            put(event)


@click.command()
@_subject_flags
@_input_flags
@option("--launch", "launch_number", default=0, metavar="N", help="Which one, of a model file.")
@option("--script", metavar="FILE", help="Take commands from it, and not from standard input.")
@option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="For a command. Default 60.")
@json_flag
def debug(script: str | None, as_json: bool, **options: Any) -> None:
    """Step through a kernel. Type `help` for the commands."""
    is_person = script is None and sys.stdin.isatty()
    commands = (
        read_text(Path(script)).splitlines() if script else _typed() if is_person else sys.stdin
    )
    debugger = warpproof.debug(**options)
    if is_person:
        print(render.printable(debugger.where()["text"]), "Type `help` for the commands.", sep="\n")
    failures = 0
    for line in filter(None, (it.partition("#")[0].strip() for it in commands)):
        answer = _answer(debugger, line)
        failures += "error" in answer
        if answer.get("quit"):
            break
        text = msgspec.json.encode(answer).decode() if as_json else render.printable(answer["text"])
        print(text, flush=True)
    sys.exit(BAD_INPUT if failures and not is_person else PROVED)


def _answer(debugger: "Debugger", line: str) -> dict[str, Any]:
    try:
        return {"command": line, **debugger.do(line)}
    except InputError as error:
        return {"command": line, "error": str(error), "text": f"error: {error}"}


def _typed() -> Iterator[str]:
    """An empty line repeats the last."""
    from warpproof.simulator.commands import COMMANDS

    with suppress(ImportError):
        import readline

        readline.set_completer(
            lambda text, n: [*(it for it in COMMANDS if it.startswith(text)), None][n]
        )
        readline.parse_and_bind("tab: complete")
    line = ""
    while True:
        try:
            yield (line := input("(warpproof) ").strip() or line)
        except KeyboardInterrupt:
            print()
        except EOFError:
            print()
            return


@click.command()
@_subject_flags
@option("-n", "--count", type=click.IntRange(1), default=20, help="How many to try. Default 20.")
@option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="barrier, mask, index, constant, operator or wait. Default: all.",
)
@option("--trials", type=click.IntRange(0), default=8, help="Runs that measure a difficulty.")
@option("--out", metavar="DIR", help="Write each wrong kernel, its label and its witness.")
@option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="For each. Default 30.")
@json_flag
def mutate(as_json: bool, **options: Any) -> None:
    """Turn a correct kernel into subtly wrong ones, each confirmed and labelled."""
    with progress_shown() as progress:
        result = warpproof.mutate(progress=progress, **options)
    print(msgspec.json.encode(result).decode() if as_json else render.mutants(result))
    status = result.original.status
    sys.exit(status if status in (FAULT, NO_ANSWER) else PROVED)


COMMANDS = (run, trace, debug, mutate)
