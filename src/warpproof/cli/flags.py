"""Flags that several commands share."""

import sys
from collections.abc import Callable
from functools import reduce
from typing import Any

import click
from click import option

from warpproof.cli.logs import LEVELS, LOG
from warpproof.findings import INTERRUPTED
from warpproof.launch.arg_syntax import Globals, global_flag, size_flag

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_OWN = "The candidate's, if it differs."


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(
        lambda inner, decorate: decorate(inner), reversed(decorators), command
    )


def parse_globals(_: click.Context, __: click.Parameter, flags: tuple[str, ...]) -> Globals | None:
    return dict(map(global_flag, flags)) if flags else None


def _sizes(_: click.Context, __: click.Parameter, flags: tuple[str, ...]) -> dict[str, list[int]]:
    return dict(map(size_flag, flags))


def print_outputs(default: int) -> Decorator:
    text = "Show N elements of each output as formulas."
    return option(
        "--print-outputs", type=click.IntRange(0), default=default, metavar="N", help=text
    )


json_flag = option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
exact_flag = option("--exact-constants", is_flag=True, help="Read no literal as another real.")
mode_flag = option(
    "--mode", type=click.Choice(["reals", "bits"]), default="reals", help="What must be equal."
)
launch_flags = together(
    option("-b", "--block", default="1", metavar="X[,Y,Z]", help="Threads in a block."),
    option("-g", "--grid", default="1", metavar="X[,Y,Z]", help="Blocks in the grid."),
    option(
        "-a",
        "--array",
        "arrays",
        multiple=True,
        metavar="ARRAY",
        help="x=f32[4,128]:in, or name:base:width:length:kind.",
    ),
    option(
        "-p",
        "--param",
        "params",
        multiple=True,
        metavar="VALUE",
        help="In order: ptr:NAME, int:N, float:X, sym:NAME, ...",
    ),
    option("--dyn-shared", default=0, metavar="BYTES", help="Dynamic shared memory."),
    option(
        "--global",
        "globals",
        multiple=True,
        callback=parse_globals,
        metavar="NAME=VALUE",
        help="Set a module's variable.",
    ),
)
kernel_flag = option("-k", "--kernel", metavar="NAME", help="Default: the first.")
pair_flags = together(
    option("--kernel1", metavar="NAME", help="The reference. Default: its file's first."),
    option("--kernel2", metavar="NAME", help="The candidate. Default: its file's first."),
    launch_flags,
    option("--block2", metavar="X[,Y,Z]", help=_OWN),
    option("--grid2", metavar="X[,Y,Z]", help=_OWN),
    option("--param2", "params2", multiple=True, metavar="VALUE", help=_OWN),
    option("--dyn-shared2", type=int, metavar="BYTES", help=_OWN),
    option(
        "--global2",
        "globals2",
        multiple=True,
        callback=parse_globals,
        metavar="NAME=VALUE",
        help=_OWN,
    ),
    option(
        "--check-array",
        "check",
        multiple=True,
        metavar="NAME",
        help="Default: every written array.",
    ),
    exact_flag,
)
case_flags = together(
    option("--case", metavar="NAME", help="Which one, of a case file."),
    option("--root", metavar="DIR", help="Where its kernels are, if not beside it."),
)
build_flags = together(
    option("--arch", default="sm_80", metavar="ARCH", help="To compile for. Default: sm_80."),
    option("-I", "--include", "includes", multiple=True, metavar="DIR", help="For CUDA source."),
    option("-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="Likewise."),
    option("--nvcc", is_flag=True, help="Compile CUDA with nvcc, not NVRTC."),
)
size_flags = together(
    option("--shrink", is_flag=True, help="Pick small, awkward sizes for a model file."),
    option(
        "--set",
        "sizes",
        multiple=True,
        callback=_sizes,
        metavar="NAME=N[,N...]",
        help="Override one of its sizes; several make a sweep.",
    ),
)
model_flags = together(
    size_flags,
    option("--backward", is_flag=True, help="Take its gradients too."),
    option("--require-kernel", is_flag=True, help="Fail an output that no kernel produced."),
)
witness_flag = option("--witness", metavar="FILE.npz", help="Save the inputs that show a fault.")
blocks_flag = option("--blocks", metavar="WHICH", help="all, first, last or X,Y,Z.")
limit_flags = together(
    option(
        "--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Default 600; 0 for none."
    ),
    option("--max-memory", type=click.IntRange(1), metavar="MIB", help="Stop past this much."),
)
scope_flags = together(
    blocks_flag,
    limit_flags,
    build_flags,
    option("--html", metavar="FILE", help="Write a page."),
    option("--sarif", metavar="FILE", help="Write SARIF, for code review."),
    json_flag,
)

profile_flag = option(
    "--profile/--no-profile", default=True, help="Count the instructions executed, by kind."
)
solver_flags = together(
    option(
        "--sample",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Prove only the first N elements of each array.",
    ),
    option(
        "--verify-numeric", is_flag=True, help="Also evaluate what was proved, on random inputs."
    ),
    option(
        "--recycle-terms",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Keep at most about N terms.",
    ),
    option(
        "--z3-timeout",
        type=click.FloatRange(0),
        default=30.0,
        metavar="SECONDS",
        help="For each query. Default 30; 0 for none.",
    ),
)


def _to_log(field: str) -> dict[str, Any]:
    def callback(_: click.Context, __: click.Parameter, value: object) -> None:
        if value:
            setattr(LOG, field, value)

    return {"expose_value": False, "callback": callback}


log_flags = together(
    option("--log-dir", metavar="DIR", help="Where the run's log goes.", **_to_log("folder")),
    option("--no-log-file", is_flag=True, help="Write no log.", **_to_log("has_no_file")),
    option("--log-level", type=click.Choice(LEVELS), help="What else to say.", **_to_log("level")),
)


def logged(command: click.Command) -> None:
    """As in Volta, the flags may come before the command's name, or after it."""
    run = command.callback
    assert run is not None

    def callback(**options: Any) -> None:
        LOG.open(command.name or "")
        try:
            run(**options)
        except KeyboardInterrupt:  # Click would give it the status of a fault
            print("interrupted", file=sys.stderr)
            sys.exit(INTERRUPTED)

    command.callback = callback
    log_flags(command)
