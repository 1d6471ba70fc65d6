"""The `bounds` and `header` commands."""

import sys
from typing import Any

import click
from click import argument, option

import warpproof
from warpproof.cli.flags import build_flags, json_flag, kernel_flag, limit_flags
from warpproof.cli.terminal import progress_shown, show


@click.command()
@argument("file")
@kernel_flag
@option("-b", "--block", default="1", metavar="X[,Y,Z]", help="Threads in a block.")
@option("-g", "--grid", default="1", metavar="X[,Y,Z]", help="Expressions, as (n + 127) // 128.")
@option(
    "-a",
    "--array",
    "arrays",
    multiple=True,
    metavar="ARRAY",
    help="x=f32[rows,cols]:in, or ids=i32[n]:in=0..vocab.",
)
@option(
    "-p", "--param", "params", multiple=True, metavar="VALUE", help="In order: ptr:x, int:rows, ..."
)
@option("--dyn-shared", default="0", metavar="BYTES", help="Dynamic shared memory.")
@option("-r", "--requires", multiple=True, metavar="CONDITION", help="As 1 <= rows <= 65536.")
@limit_flags
@build_flags
@option("--html", metavar="FILE", help="Write a page.")
@option("--sarif", metavar="FILE", help="Write SARIF, for code review.")
@json_flag
def bounds(file: str, as_json: bool, **options: Any) -> None:
    """Prove every access inside its array and aligned, at every allowed size.

    With no launch, it proves only the contracts of the file's device functions.
    """
    with progress_shown() as progress:
        report = warpproof.prove_bounds(file, progress=progress, **options)
    show(report, as_json)
    sys.exit(report.status)


@click.command()
def header() -> None:
    """Print warpproof.h, for builds of code that has contracts."""
    from warpproof.frontend.cuda.includes import INCLUDE

    print((INCLUDE / "warpproof.h").read_text(), end="")


COMMANDS = bounds, header
