"""Flags that several commands share."""

import sys
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import click
from click import option

from warpproof.cli.logs import LEVELS, LOG
from warpproof.findings import INTERRUPTED, InputError
from warpproof.launch.arg_syntax import global_flag, size_flag
from warpproof.launch.ranges import range_flag
from warpproof.options import COMMANDS, OPTIONS, TYPES, File

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_PARSERS: dict[str, Callable[[str], tuple[str, Any]]] = {
    "globals": global_flag,
    "globals2": global_flag,
    "sizes": size_flag,
    "ranges": range_flag,
    **dict.fromkeys(["load", "save"], lambda text: text.partition("=")[::2]),
}
"""For the options that are tables, from one flag to its key and value."""


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def _table(_: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> object:
    pairs = dict(map(_PARSERS[str(flag.name)], texts))
    if flag.name in ("load", "save") and (not all(pairs.values()) or len(pairs) < len(texts)):
        raise InputError(f"--{flag.name}: write NAME=FILE.npy, once for each name")
    return pairs or None


def flag(name: str, **own: Any) -> Decorator:
    """That of an option, as it is declared. `own` overrides what Click is told."""
    declared, types = OPTIONS[name], TYPES[name]
    *names, metavar = declared.usage.split()
    told: dict[str, Any] = {"default": declared.default, "help": declared.help}
    if types is bool:
        return option(*names, metavar, name, is_flag=True, **told | own)
    if name in _PARSERS:
        told |= {"multiple": True, "callback": _table}
    elif types in (Sequence[str], Sequence[File], Sequence[str] | None):
        told |= {"multiple": True, "callback": lambda _, __, texts: texts or declared.default}
    elif types in (int, int | None):
        told["type"] = click.IntRange(declared.least)
    elif types in (float, float | None):
        told["type"] = click.FloatRange(0)
    elif "|" in metavar:
        told["type"] = click.Choice(metavar.split("|"))
    return option(*names, name, metavar=metavar, **told | own)


def flags(*names: str) -> Decorator:
    return together(*map(flag, names))


def flags_of(command: str, **defaults: object) -> Decorator:
    """All that the API's function of this name takes, and `--json`."""
    names = [name for name in COMMANDS[command] if OPTIONS[name].usage]
    own = {name: {"default": value} for name, value in defaults.items()}
    return together(*(flag(name, **own.get(name, {})) for name in names), json_flag)


json_flag = option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")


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
