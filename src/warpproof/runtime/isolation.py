"""Runs a user's file in a forked process, so that nothing it does outlasts its check."""

import ctypes
import importlib
import os
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, TypeVar

from warpproof.runtime import paging
from warpproof.runtime.tasks import Ended

T = TypeVar("T")
Tell = Callable[[str], None]
_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1
_LIBRARIES = ("numpy", "sympy", "torch", "triton", "warpproof")
_imported_by_children: list[str] = []


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def start_group() -> None:
    """So that its parent can end all that this process starts."""
    os.setpgid(0, 0)
    die_with_parent()


def end_group(process: int) -> int:
    """Also ends what it started. Gives its exit code, which is negative for a signal."""
    for kill in (os.killpg, os.kill):  # it may not have made its group yet
        with suppress(OSError):
            kill(process, signal.SIGKILL)
    with suppress(ChildProcessError):  # the program may have asked to ignore its children
        return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
    return 0


def has_exited(process: int) -> bool:
    flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
    with suppress(ChildProcessError):
        return hasattr(os, "waitid") and os.waitid(os.P_PID, process, flags) is not None
    return True


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()  # type: ignore[union-attr]


def _serve(work: Callable[[Tell], object], owner: Connection) -> NoReturn:
    send, leave, itself, known = owner.send, os._exit, os.getpid(), set(sys.modules)
    try:
        start_group()
        try:
            message = "done", work(lambda stage: send(("stage", stage)))
        except Exception as error:
            error.add_note(traceback.format_exc())
            message = "raised", error
        flush_streams()
        fresh = [it for it in sys.modules if it not in known]
        if os.getpid() == itself:  # the work may have forked
            send(("imported", [it for it in fresh if it.partition(".")[0] in _LIBRARIES]))
            send(message)
    finally:
        leave(0)


def warm_up() -> None:
    """Imports the libraries that earlier children did, so that the next need not."""
    with warnings.catch_warnings(action="ignore"):
        while _imported_by_children:
            with suppress(Exception):
                importlib.import_module(_imported_by_children.pop(0))


def isolated(work: Callable[[Tell], T], tell: Tell, is_overdue: Callable[[], bool]) -> T | Ended:
    """Gives what `work` returns, or raises what it raises. It may tell how far it has got."""
    paging.wait()
    flush_streams()
    ours, theirs = Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore"):  # about the idle threads of libraries
        process = os.fork()
    if not process:
        ours.close()
        _serve(work, theirs)
    theirs.close()
    try:
        kind, content = _last_word(ours, process, tell, is_overdue)
    finally:
        code = end_group(process)
        ours.close()
    if kind == "raised":
        raise content
    result: T = content
    return result if kind == "done" else Ended("time") if kind == "time" else Ended.of_exit(code)


def _last_word(
    child: Connection, process: int, tell: Tell, is_overdue: Callable[[], bool]
) -> tuple[str, Any]:
    is_closed = False
    while not is_overdue():
        if is_closed or not child.poll(_POLL_SECONDS):
            if has_exited(process) and (is_closed or not child.poll()):
                return "ended", None
            time.sleep(_POLL_SECONDS * is_closed)
            continue
        try:
            kind, content = child.recv()
        except Exception:  # it has gone, or wrote something else to the pipe
            is_closed = True
            continue
        if kind == "stage":
            tell(content)
        elif kind == "imported":
            _imported_by_children.extend(content)
        else:
            return kind, content
    return "time", None
