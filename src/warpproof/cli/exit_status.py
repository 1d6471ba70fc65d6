"""A user's file must not be able to end a command with the status of a proof."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from warpproof.findings import BAD_INPUT

_ISOLATING = ("analyze", "compare", "verify")
"""These commands run a file in a process of its own anyway."""


def _runs_python(arguments: list[str]) -> bool:
    is_named = any(it.lower().endswith(".py") or ".py:" in it.lower() for it in arguments)
    return is_named and not any(it in _ISOLATING for it in arguments[:1])


@contextmanager
def guarding_status(arguments: list[str]) -> Iterator[None]:
    """The command goes on in a child. Only a status that it announces is passed on."""
    if not (hasattr(os, "fork") and _runs_python(arguments)):
        yield
        return
    from warpproof.runtime.isolation import die_with_parent

    listening, announcing = os.pipe()
    if child := os.fork():
        os.close(announcing)
        _pass_on(child, listening)
    die_with_parent()
    try:
        yield
    except SystemExit as end:
        os.write(announcing, bytes([end.code if isinstance(end.code, int) else bool(end.code)]))
        raise


def _pass_on(child: int, listening: int) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the child too
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.set_blocking(listening, False)
    with open(listening, "rb", buffering=0) as pipe:
        status = pipe.read(1)
    if not status:
        from warpproof.runtime.tasks import Ended

        print(
            f"error: the command {Ended.of_exit(code).detail} before it had an answer",
            file=sys.stderr,
        )
    sys.stderr.flush()
    os._exit(status[0] if status else BAD_INPUT)
