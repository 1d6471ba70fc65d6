"""The debugger's command language."""

import difflib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from warpproof.findings import InputError
from warpproof.simulator.inspection import Answer, answer

if TYPE_CHECKING:
    from warpproof.simulator.debugger import Debugger

_NUMBER, _UNIT = r"([1-9][0-9]{0,8})", "(thread|warp|block)"


class Command(Struct):
    usage: str
    help: str
    pattern: str
    """For the words after its name, each with a space before it."""
    action: Callable[..., Answer]
    """Takes the debugger and the pattern's groups."""


def _count(text: str | None, default: int = 1) -> int:
    return int(text) if text else default


def _break(debugger: "Debugger", line: str | None, filters: str, condition: str | None) -> Answer:
    words = filters.split()
    return debugger.break_at(line, **dict(zip(words[::2], words[1::2])), condition=condition)


def _print(
    debugger: "Debugger", first: str, count: str | None, type: str | None, rest: str
) -> Answer:
    if debugger._look().is_register(first):
        return debugger.registers(first, *[type] if type else [], *rest.split())
    return debugger.memory(first, _count(count, 0), type)


def _help(_: "Debugger", name: str | None) -> Answer:
    chosen = [_find(name)] if name else list(COMMANDS.values())
    lines = [line for it in chosen for line in (it.usage, f"    {it.help}")]
    return answer(lines, commands={it.usage: it.help for it in chosen})


_TABLE = [
    Command(
        "break [LINE] [thread N] [warp N] [block X,Y,Z] [if CONDITION]",
        "Stop before a line (42 in the PTX, or k.cu:26), or when `%r3 > 4 and isnan(%f1)` holds.",
        r"(?: ((?:\S+:)?\d\S*))?((?: (?:thread|warp|block) \S+)*)(?: if (.+))?",
        _break,
    ),
    Command(
        "watch nan|inf|MEMORY",
        "Stop after an instruction makes the value, or stores to x, x[2,5] or x+52.",
        r" (.+)",
        lambda it, what: it.watch(what),
    ),
    Command("breakpoints", "List them.", "", lambda it: it.breakpoints()),
    Command(
        "delete [N]",
        "Remove a breakpoint, or all.",
        f"(?: {_NUMBER})?",
        lambda it, number: it.delete(int(number) if number else None),
    ),
    Command("continue", "Run all threads, by the schedule.", "", lambda it: it.resume()),
    Command(
        "step [thread|warp|block] [N]",
        "Run N instructions of the thread in focus, or of its warp or block.",
        f"(?: {_UNIT})?(?: {_NUMBER})?",
        lambda it, unit, count: it.step(unit or "thread", _count(count)),
    ),
    Command(
        "next [thread|warp|block]",
        "Step to the next line of source.",
        f"(?: {_UNIT})?",
        lambda it, unit: it.step_line(unit or "thread"),
    ),
    Command(
        "back [N]",
        "Go back to before the last N instructions of the thread in focus.",
        f"(?: {_NUMBER})?",
        lambda it, count: it.back(_count(count)),
    ),
    Command("restart", "Go back to the start.", "", lambda it: it.restart()),
    Command(
        "thread N [block X,Y,Z]",
        "Move the focus.",
        r" ([0-9]{1,9})(?: block (\S+))?",
        lambda it, thread, block: it.focus(int(thread), block),
    ),
    Command("where", "Show where the thread in focus is.", "", lambda it: it.where()),
    Command("threads", "Show where each thread of its block is.", "", lambda it: it.threads()),
    Command("registers", "Show each register that has a value.", "", lambda it: it.registers()),
    Command(
        "print REGISTER... | print MEMORY [COUNT] [TYPE]",
        "Show %f1, or elements from x, x[2,5] or x+52 on.",
        rf" (\S+)(?: {_NUMBER})?(?: (\S+))?(.*)",
        _print,
    ),
    Command(
        "who MEMORY|REGISTER",
        "Who last wrote this?",
        r" (\S+)",
        lambda it, what: it.writer(what),
    ),
    Command(
        "origin MEMORY|REGISTER [DEPTH]",
        "Where did this value come from?",
        rf" (\S+)(?: {_NUMBER})?",
        lambda it, what, depth: it.origin(what, _count(depth, 3)),
    ),
    Command("why", "Why is the thread in focus blocked?", "", lambda it: it.why()),
    Command("help [COMMAND]", "Show this.", r"(?: (\S+))?", _help),
    Command("quit", "Leave.", "", lambda _: answer([], quit=True)),
]
COMMANDS = {it.usage.split()[0]: it for it in _TABLE}
_SHORT = {name[0]: name for name in ("break", "continue", "step", "next", "print", "help", "quit")}


def _find(name: str) -> Command:
    if (command := COMMANDS.get(_SHORT.get(name, name))) is None:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        hint = f"did you mean `{close[0]}`?" if close else "`help` lists them"
        raise InputError(f"no command is named `{name}`; {hint}")
    return command


def perform(debugger: "Debugger", line: str) -> Answer:
    name, *words = re.sub(r",\s+", ",", line).split() or ["where"]
    command = _find(name)
    if not (match := re.fullmatch(command.pattern, "".join(f" {word}" for word in words))):
        raise InputError(f"write: {command.usage}")
    return command.action(debugger, *match.groups())
