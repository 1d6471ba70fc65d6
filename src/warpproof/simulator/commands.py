"""The debugger's command language."""

import difflib
import re
from typing import Any

from msgspec import Struct

from warpproof.findings import InputError
from warpproof.simulator.inspection import Answer, answer

_NUMBER, _UNIT = r"([1-9][0-9]{0,8})", "(thread|warp|block)"


class Command(Struct):
    usage: str
    help: str
    pattern: str = ""
    """For the words after its name, each with a space before it."""


_TABLE = [
    Command(
        "break [LINE] [thread N] [warp N] [block X,Y,Z] [if CONDITION]",
        "Stop before a line (42 in the PTX, or k.cu:26), or when `%r3 > 4 and isnan(%f1)` holds.",
        r"(?: ((?:\S+:)?\d\S*))?((?: (?:thread|warp|block) \S+)*)(?: if (.+))?",
    ),
    Command(
        "watch nan|inf|MEMORY",
        "Stop after an instruction makes the value, or stores to x, x[2,5] or x+52.",
        r" (.+)",
    ),
    Command("breakpoints", "List them."),
    Command("delete [N]", "Remove a breakpoint, or all.", f"(?: {_NUMBER})?"),
    Command("continue", "Run all threads, by the schedule."),
    Command(
        "step [thread|warp|block] [N]",
        "Run N instructions of the thread in focus, or of its warp or block.",
        f"(?: {_UNIT})?(?: {_NUMBER})?",
    ),
    Command("next [thread|warp|block]", "Step to the next line of source.", f"(?: {_UNIT})?"),
    Command(
        "back [N]",
        "Go back to before the last N instructions of the thread in focus.",
        f"(?: {_NUMBER})?",
    ),
    Command("restart", "Go back to the start."),
    Command("thread N [block X,Y,Z]", "Move the focus.", r" ([0-9]{1,9})(?: block (\S+))?"),
    Command("where", "Show where the thread in focus is."),
    Command("threads", "Show where each thread of its block is."),
    Command("registers", "Show each register that has a value."),
    Command(
        "print REGISTER... | print MEMORY [COUNT] [TYPE]",
        "Show %f1, or elements from x, x[2,5] or x+52 on.",
        rf" (\S+)(?: {_NUMBER})?(?: (\S+))?(.*)",
    ),
    Command("who MEMORY|REGISTER", "Who last wrote this?", r" (\S+)"),
    Command(
        "origin MEMORY|REGISTER [DEPTH]",
        "Where did this value come from?",
        rf" (\S+)(?: {_NUMBER})?",
    ),
    Command("why", "Why is the thread in focus blocked?"),
    Command("help [COMMAND]", "Show this.", r"(?: (\S+))?"),
    Command("quit", "Leave."),
]
COMMANDS = {it.usage.split()[0]: it for it in _TABLE}
_SHORT = {name[0]: name for name in ("break", "continue", "step", "next", "print", "help", "quit")}


def _find(name: str) -> Command:
    if (command := COMMANDS.get(_SHORT.get(name, name))) is None:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f"did you mean `{close[0]}`?" if close else "`help` lists them"
        raise InputError(f"no command is named `{name}`; {hint}")
    return command


def help_on(name: str | None) -> Answer:
    chosen = [_find(name)] if name else list(COMMANDS.values())
    lines = [line for it in chosen for line in (it.usage, f"    {it.help}")]
    return answer(lines, commands={it.usage: it.help for it in chosen})


def parse(line: str) -> tuple[str, tuple[Any, ...]]:
    """The command's full name, and the groups of its pattern."""
    name, *words = re.sub(r",\s+", ",", line).split() or ["where"]
    command = _find(name)
    if not (match := re.fullmatch(command.pattern, "".join(f" {word}" for word in words))):
        raise InputError(f"write: {command.usage}")
    return _SHORT.get(name, name), match.groups()
