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
from warpproof.cli.flags import flags_of
from warpproof.cli.terminal import progress_shown, show
from warpproof.findings import BAD_INPUT, FAULT, NO_ANSWER, PROVED, InputError
from warpproof.report import text as render
from warpproof.report.files import check_writable
from warpproof.runtime.text import read_text

if TYPE_CHECKING:
    from warpproof.simulator.debugger import Debugger


@click.command()
@argument("file")
@flags_of("run", print_outputs=8, profile=True)
def run(as_json: bool, **options: Any) -> None:
    """Run a .ptx, .cu, case, model or script on the CPU, bit for bit."""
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
@argument("file")
@option("--script", metavar="FILE", help="Take commands from it, and not from standard input.")
@flags_of("debug")
def debug(script: str | None, as_json: bool, **options: Any) -> None:
    """Step through a kernel. Type `help` for the commands. The time limit is for each."""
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
@argument("file")
@flags_of("mutate")
def mutate(as_json: bool, **options: Any) -> None:
    """Turn a correct kernel into subtly wrong ones, each confirmed and labelled."""
    with progress_shown() as progress:
        result = warpproof.mutate(progress=progress, **options)
    print(msgspec.json.encode(result).decode() if as_json else render.mutants(result))
    status = result.original.status
    sys.exit(status if status in (FAULT, NO_ANSWER) else PROVED)


COMMANDS = (run, trace, debug, mutate)
