"""Interrupts the user's code at the time limit. Our own code looks at the clock by itself."""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from warpproof.findings import Stop
from warpproof.frontend.torch.frames import is_users, stack_from
from warpproof.runtime.budget import Budget

_SECONDS_BETWEEN_RINGS = 0.1
_LONGEST_WAIT = 1e8


class Abort(BaseException):
    """Passes `except Exception`. Code that catches even this does not change the outcome."""


def _unwind(_: FrameType, event: str, __: Any) -> Any:
    if event == "line":
        raise Abort
    return _unwind


class _Alarm:
    def __init__(self, budget: Budget, abort: Callable[[Stop], BaseException]) -> None:
        self.budget, self.abort = budget, abort
        self.outer = set(filter(is_users, stack_from(sys._getframe())))
        """The frames that asked for the check."""
        self.has_rung, self._trace = False, sys.gettrace()

    def restore_trace(self) -> None:
        if self.has_rung:
            sys.settrace(self._trace)

    def due(self, frame: FrameType | None) -> list[FrameType]:
        """The user's frames, if there are some and the time is up."""
        frames = [it for it in stack_from(frame) if it not in self.outer and is_users(it)]
        if not frames or self.budget.remaining > 0:
            return []
        self.abort(self.budget.out_of_time())
        return frames

    def on_signal(self, _: int, frame: FrameType | None) -> None:
        """A handler that catches everything is left at its first line, by a trace function."""
        frames = self.due(frame)
        if frames and self.has_rung:
            sys.settrace(lambda *_: None)
            for user in frames:
                user.f_trace = _unwind
        self.has_rung = self.has_rung or bool(frames)
        if frames:
            raise Abort

    def watch(self, thread: int, is_over: threading.Event) -> None:
        seconds = self.budget.remaining
        while not is_over.wait(max(seconds, _SECONDS_BETWEEN_RINGS)):
            if self.due(sys._current_frames().get(thread)):
                raising = ctypes.pythonapi.PyThreadState_SetAsyncExc
                raising(ctypes.c_ulong(thread), ctypes.py_object(Abort))
            seconds = 0


@contextmanager
def deadline(budget: Budget, abort: Callable[[Stop], BaseException]) -> Iterator[None]:
    """Calls `abort`, and raises `Abort` in the user's code, until that code has ended."""
    alarm, thread = _Alarm(budget, abort), threading.current_thread()
    can_ring = hasattr(signal, "setitimer") and thread is threading.main_thread()
    with ExitStack() as stack:
        if budget.remaining > _LONGEST_WAIT:
            pass
        elif can_ring and not signal.getitimer(signal.ITIMER_REAL)[0]:
            handler = signal.signal(signal.SIGALRM, alarm.on_signal)
            stack.callback(signal.signal, signal.SIGALRM, handler)
            stack.callback(alarm.restore_trace)
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            seconds = max(budget.remaining, 0) + _SECONDS_BETWEEN_RINGS
            signal.setitimer(signal.ITIMER_REAL, seconds, _SECONDS_BETWEEN_RINGS)
        else:  # no signal is to be had, so a wait in the system is not cut short
            is_over = threading.Event()
            watcher = threading.Thread(
                target=alarm.watch, args=(thread.ident, is_over), daemon=True
            )
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(is_over.set)
        yield
