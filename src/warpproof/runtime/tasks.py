"""What an executor is given, and what it gives back."""

import signal
from collections.abc import Callable
from typing import Literal

from msgspec import Struct


class Link(Struct, frozen=True):
    """How a running task reaches whoever watches it."""

    tell: Callable[[str], None]
    """Says how far it has got."""
    restart: Callable[[], None]
    """Starts its time limit afresh."""


class Task(Struct, frozen=True):
    """The functions must be ones that can be pickled."""

    function: Callable[[Link], bytes]
    prepare: Callable[[], None]
    """Called once in a worker. Tasks share a worker only if they share this."""
    is_alone: bool
    """Whether it needs a process that no other task uses, before or after."""
    seconds: float
    mebibytes: int | None


class Ended(Struct, frozen=True):
    """Why a task gave no result. `killed` is by someone else, who is usually the OOM killer."""

    cause: Literal["time", "memory", "killed", "crash"]
    detail: str = ""
    signal: int | None = None

    @staticmethod
    def of_exit(code: int) -> "Ended":
        if code >= 0:
            return Ended("crash", f"exited with status {code}")
        name = next((it.name for it in signal.Signals if it == -code), f"signal {-code}")
        return Ended("killed" if name == "SIGKILL" else "crash", f"was ended by {name}", -code)


Outcome = bytes | Ended


class Abandoned(Exception):
    """The batch ended before this task did, so it has no outcome."""
