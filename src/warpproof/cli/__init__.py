"""The `warpproof` command: flags in, one call to the API, text or JSON out."""

import gc
import os
import sys
from contextlib import suppress
from typing import Any, NoReturn

import click
import msgspec
from click import argument

import warpproof
from warpproof.cli import batch, bench, classes, flesh, litmus, locales, probing, simulation
from warpproof.cli.exit_status import guarding_status
from warpproof.cli.flags import flags_of, log_flags, logged
from warpproof.cli.logs import LOG
from warpproof.cli.terminal import progress_shown, show
from warpproof.findings import BAD_INPUT, InputError, Report
from warpproof.report import text as render


def _check_one(name: str, *files: str, as_json: bool, **options: Any) -> None:
    with progress_shown() as progress:
        report: Report = getattr(warpproof, name)(*files, progress=progress, **options)
    show(report, as_json)
    has_element = report.verdict == "different" and report.witness and report.witness.element
    if name == "compare" and has_element and not as_json:
        print("  `warpproof diff`, with the same files and launch, shows where the two part.")
    sys.exit(report.status)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="warpproof")
@log_flags
def commands() -> None:
    """Prove GPU kernels free of races and equal to their reference, with no GPU.

    Exit status: 0 proved, 1 fault found, 2 bad usage or input, 3 no answer.
    """


@commands.command()
@argument("file")
@flags_of("parse")
def parse(as_json: bool, **options: Any) -> None:
    """Check a PTX or CUDA file's syntax, and list its kernels."""
    summary = warpproof.parse(**options)
    LOG.record(f"parsed {len(summary.entries)} kernels")
    print(msgspec.json.encode(summary).decode() if as_json else render.summary(summary))


@commands.command()
@argument("files", nargs=-1, required=True)
@flags_of("analyze", print_outputs=8, profile=True)
def analyze(files: tuple[str, ...], **options: Any) -> None:
    """Find races, deadlocks and bad accesses in a .ptx, .cu or model .py file.

    With no launch given, a program's `main` is run. It may be in several files.
    """
    _check_one("analyze", *files, **options)


@commands.command()
@argument("reference", required=False)
@argument("candidate", required=False)
@flags_of("compare", profile=True)
def compare(**options: Any) -> None:
    """Prove a kernel equal to its reference, or show where they differ.

    The files are .ptx or .cu, or one or two .py files in KernelBench's convention, which are run.
    """
    _check_one("compare", **options)


@commands.command()
@argument("reference")
@argument("candidate", required=False)
@flags_of("diff")
def diff(**options: Any) -> None:
    """Compare, and name the instruction and thread at which the candidate first goes wrong.

    It takes the files of `compare`, or a case file.
    """
    _check_one("diff", **options)


@commands.command()
@argument("subject", metavar="FILE")
@flags_of("prove_bounds")
def bounds(**options: Any) -> None:
    """Prove every access inside its array and aligned, at every allowed size.

    Shapes, the grid and parameters may be expressions, as in x=f32[rows,cols]:in and
    (n + 127) // 128. With no launch, it proves only the contracts of the file's device functions.
    """
    _check_one("prove_bounds", **options)


@commands.command()
def header() -> None:
    """Print warpproof.h, for builds of code that has contracts."""
    from warpproof.frontend.cuda.includes import INCLUDE

    print((INCLUDE / "warpproof.h").read_text(), end="")


for _command in (
    batch.verify,
    batch.grade,
    bench.bench,
    classes.classes,
    flesh.flesh,
    probing.probe,
    *simulation.COMMANDS,
):
    commands.add_command(_command)
for _command in (*commands.commands.values(), *litmus.litmus.commands.values()):
    logged(_command)
commands.add_command(litmus.litmus)


def _fail(message: str) -> NoReturn:
    print(f"error: {render.printable(message)}", file=sys.stderr)
    LOG.record(f"error: {message}")
    sys.exit(BAD_INPUT)


def main() -> None:
    locales.leave_ascii()
    with guarding_status(sys.argv[1:]):
        _main()


def _main() -> None:
    locales.escape_output()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread for each core
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # and so would PyTorch
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) > 1:
        os.environ.setdefault("WARPPROOF_CORES", "2")
    gc.disable()
    try:
        commands(prog_name="warpproof")
    except InputError as error:
        _fail(str(error))
    except OSError as error:  # such as standard output on a full disk
        _fail(f"{error.filename or 'cannot go on'}: {(error.strerror or str(error)).lower()}")
    except Exception as error:  # Python would give it the status of a fault
        import traceback

        LOG.record(traceback.format_exc())
        _fail(f"internal error: {type(error).__name__}: {error}; the run's log says where")
    finally:
        LOG.close()
        if "torch" in sys.modules:  # a model file may have left something to print at exit
            with suppress(OSError):
                sys.stdout.flush()
                os.dup2(2, 1)
        if "triton" not in sys.modules:  # which would complain of leaks
            gc.freeze()  # spares the exit a search through everything that the check made
