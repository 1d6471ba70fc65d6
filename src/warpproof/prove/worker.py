"""Runs Z3 in a process of its own, since only killing it is sure to stop it.

The process reads lines of JSON, each an SMT-LIB2 text and a time limit, and answers with a line.
This file is also its program, so it imports nothing of the package.
"""

import atexit
import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from typing import Any, NamedTuple

Model = dict[str, int | float]
_MOST_MEGABYTES = 4096
_START_SECONDS, _MOST_SECONDS = 20, 4e6


class Answer(NamedTuple):
    outcome: str
    """`sat`, `unsat`, `unknown`, `timeout` or `error`."""
    seconds: float
    """The solver's alone. After a timeout, the limit."""
    model: Model


class Solver:
    _process: "subprocess.Popen[str] | None" = None

    def __init__(self) -> None:
        self._lock = threading.Lock()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        """A forked copy has no thread to listen with, and must not use its owner's solver."""
        self._inherited, self._process, self._lock = self._process, None, threading.Lock()

    def _start(self) -> "subprocess.Popen[str]":
        command = [sys.executable, "-P", __file__, *sys.path]
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere, text=True)
        lines: queue.Queue[str] = queue.Queue()

        def listen() -> None:
            assert process.stdout is not None
            with process.stdout:
                for line in process.stdout:
                    lines.put(line)
            lines.put("")

        threading.Thread(target=listen, daemon=True).start()
        self._process, self._lines = process, lines
        lines.get(timeout=_START_SECONDS)
        return process

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            if self._process.stdin is not None:
                with contextlib.suppress(OSError):
                    self._process.stdin.close()
            self._process = None

    def ask(self, query: str, seconds: float) -> Answer:
        with self._lock:
            line, failure = "", Answer("error", 0.0, {})
            try:
                process = self._process or self._start()
                limit = min(max(seconds, 0.001), _MOST_SECONDS)
                print(json.dumps([query, limit]), file=process.stdin, flush=True)
                failure = Answer("timeout", seconds, {})
                line = self._lines.get(timeout=limit + 0.5)
                failure = Answer("error", 0.0, {})  # if the line is empty, the process has died
            except (queue.Empty, OSError):
                pass
            finally:
                if not line:
                    self.stop()
            return Answer(*json.loads(line)) if line else failure


SOLVER = Solver()


def _number(z3: Any, value: Any) -> int | float | None:
    if z3.is_bv_value(value) or z3.is_int_value(value):
        return int(value.as_long())
    value = value.approx(20) if z3.is_algebraic_value(value) else value
    if z3.is_rational_value(value) and abs(fraction := value.as_fraction()) < 2**1023:
        return float(fraction)
    return None


def _answer(z3: Any, query: str, seconds: float) -> Answer:
    solver = z3.Solver(ctx=z3.Context())
    solver.set(timeout=max(int(seconds * 1000), 1))
    started = time.perf_counter()
    try:
        solver.from_string(query)
        outcome = str(solver.check())
    except z3.Z3Exception as error:
        outcome = "unknown" if "memory" in str(error) else "error"
    if (spent := time.perf_counter() - started) >= seconds and outcome == "unknown":
        return Answer("timeout", seconds, {})
    model: Any = solver.model() if outcome == "sat" else ()
    values = {it.name(): _number(z3, model[it]) for it in model if not it.arity()}
    return Answer(outcome, spent, {name: it for name, it in values.items() if it is not None})


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _serve() -> None:
    sys.path[:] = sys.argv[1:]
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    import z3

    z3.set_param("memory_max_size", _MOST_MEGABYTES)
    print(flush=True)
    for line in sys.stdin:
        print(json.dumps(_answer(z3, *json.loads(line))), flush=True)


if __name__ == "__main__":
    _serve()
