"""The `classes` command."""

import itertools
import json
import sys
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click import argument, option

from warpproof.cli.flags import flags, json_flag
from warpproof.cli.logs import LOG
from warpproof.cli.terminal import progress_shown
from warpproof.findings import InputError
from warpproof.report.text import printable

if TYPE_CHECKING:
    from warpproof.tune.partition import Classes

_MOST_CONFIGS = 10_000
_EFFECTS = {"changes": "change the bits", "keeps": "keep the bits", "untested": "never vary alone"}


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower())
    except (ValueError, RecursionError):
        return text


def _configs(knobs: tuple[str, ...]) -> list[dict[str, Any]] | None:
    choices = {}
    for text in knobs:
        name, equals, values = text.partition("=")
        if not (equals and name.isidentifier()):
            raise InputError(f"knob `{text}`: write NAME=VALUE[,VALUE...]")
        choices[name] = [_value(it) for it in values.split(",")]
    points = list(itertools.islice(itertools.product(*choices.values()), _MOST_CONFIGS + 1))
    if len(points) > _MOST_CONFIGS:
        raise InputError(f"the knobs make more than {_MOST_CONFIGS:,} configs")
    return [dict(zip(choices, point)) for point in points] if choices else None


def _text(result: "Classes") -> str:
    def label(at: int) -> str:
        return ", ".join(f"{k}={v}" for k, v in result.configs[at].settings.items()) or result.name

    lines = [f"{result.name}: {result.summary}"]
    for number, members in enumerate(result.classes):
        lines += [f"  class {number}", *(f"    {label(at)}" for at in members)]
    for at, config in enumerate(result.configs):
        if config.number is None:
            lines.append(f"  {label(at)}: {config.report.verdict}: {config.report.summary}")
    for effect, words in _EFFECTS.items():
        if knobs := [name for name, own in result.knobs.items() if own == effect]:
            lines.append(f"  knobs that {words}: {', '.join(knobs)}")
    lines += [f"  for {name}: {text}" for name, text in result.scope.items()]
    lines += [f"  assuming that {text}" for text in result.assumptions]
    return printable("\n".join(lines + [f"  warning: {text}" for text in result.warnings]))


@click.command()
@argument("file")
@option("--input", "inputs", multiple=True, metavar="TYPE[SHAPE]", help="An example, or a number.")
@option(
    "--knob", "knobs", multiple=True, metavar="NAME=V[,V...]", help="Every combination is tried."
)
@option("--arch", default="sm_80", metavar="ARCH", help="To compile for. Default: sm_80.")
@flags("shrink", "sizes")
@option("--root", metavar="DIR", help="Where a case file's kernels are, if not beside it.")
@flags("timeout", "max_memory")
@json_flag
def classes(
    file: str,
    inputs: tuple[str, ...],
    knobs: tuple[str, ...],
    sizes: dict[str, list[int]],
    as_json: bool,
    **options: Any,
) -> None:
    """Split configs into classes that are proved to give the same bits.

    FILE is FILE.py:FUNCTION with --input and --knob, a model file with autotuned kernels, or a case
    file. Python files are run.
    """
    from warpproof.tune import classifying, loading

    given = {
        name: values[0] if len(values) == 1 else values for name, values in (sizes or {}).items()
    }
    with (
        progress_shown() as progress,
        loading.subject(file, inputs, options["arch"]) as (kernel, examples),
    ):
        options |= {"sizes": given, "progress": progress}
        result = classifying.classes(kernel, _configs(knobs), *examples, **options)
    LOG.record(f"{result.name}: {result.summary}")
    print(msgspec.json.encode(result).decode() if as_json else _text(result))
    sys.exit(result.status)
