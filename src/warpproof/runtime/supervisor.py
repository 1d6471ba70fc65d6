"""The program of a worker: a warm process that forks runners, and watches them.

The supervisor runs no task itself. So it can always enforce a limit or notice that its owner has
gone, and a runner forked from it holds nothing that an earlier one left.
"""

import gc
import os
import pickle
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import NoReturn

from warpproof.runtime.budget import resident_mebibytes
from warpproof.runtime.isolation import end_group, flush_streams, has_exited, start_group
from warpproof.runtime.tasks import Ended, Link, Outcome, Task

_POLL_SECONDS = 0.05
_MOST_GROWTH_MEBIBYTES = 128


def _run_tasks(supervisor: Connection, parent: int) -> None:
    start_group()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    send, itself = supervisor.send, os.getpid()
    link = Link(lambda stage: send(("stage", stage)), lambda: send(("restart", None)))
    while os.getppid() == parent:
        result = supervisor.recv().function(link)
        if os.getpid() != itself:  # the task forked, and both came back
            return
        flush_streams()
        send(("done", result))


class _Supervisor:
    def __init__(self, owner: Connection) -> None:
        self.owner = owner
        self.runner: tuple[int, Connection] | None = None
        self.warmed: set[Callable[[], None]] = set()

    def leave(self, *_: object) -> NoReturn:
        self._end_runner()
        os._exit(0)

    def _end_runner(self) -> int:
        """Gives its exit code."""
        if self.runner is None:
            return 0
        (process, connection), self.runner = self.runner, None
        code = end_group(process)
        connection.close()
        return code

    def _warm(self, prepare: Callable[[], None]) -> None:
        # The owner says nothing during a task, so anything to read means that it has gone.
        signal.signal(signal.SIGALRM, lambda *_: self.leave() if self.owner.poll() else None)
        signal.setitimer(signal.ITIMER_REAL, _POLL_SECONDS, _POLL_SECONDS)
        gc.disable()
        with suppress(Exception):  # the task will meet the same trouble, and report it
            prepare()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        gc.freeze()  # a collection in a runner would copy every page
        gc.enable()
        self.warmed.add(prepare)

    def _fork(self) -> tuple[int, Connection]:
        (ours, theirs), parent = Pipe(), os.getpid()
        if process := os.fork():
            theirs.close()
            return process, ours
        try:
            with suppress(EOFError, ConnectionError):
                ours.close()
                self.owner.close()
                _run_tasks(theirs, parent)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def run(self, message: bytes) -> Outcome:
        task: Task = pickle.loads(message)
        if task.prepare not in self.warmed:
            self._warm(task.prepare)
        if self.runner and (task.is_alone or self.runner[1].poll()):  # or it died while idle
            self._end_runner()
        process, connection = self.runner = self.runner or self._fork()
        with suppress(OSError):
            connection.send_bytes(message)
        outcome = self._watch(task, process, connection)
        growth = resident_mebibytes(process) - resident_mebibytes(os.getpid())
        if task.is_alone or isinstance(outcome, Ended) or growth > _MOST_GROWTH_MEBIBYTES:
            self._end_runner()
        return outcome

    def _watch(self, task: Task, process: int, connection: Connection) -> Outcome:
        deadline = time.monotonic() + task.seconds
        while True:
            ready = wait([self.owner, connection], _POLL_SECONDS)
            if self.owner in ready:
                self.leave()
            if ready:
                try:
                    kind, content = connection.recv()
                except (EOFError, OSError, pickle.UnpicklingError):
                    time.sleep(_POLL_SECONDS)  # lets it finish dying, so that the cause is its own
                    return Ended.of_exit(self._end_runner())
                if kind == "done":
                    return bytes(content)
                if kind == "restart":
                    deadline = time.monotonic() + task.seconds
                else:
                    self.owner.send(content)
            elif has_exited(process) and not connection.poll():  # its child holds the pipe open
                return Ended.of_exit(self._end_runner())
            if time.monotonic() > deadline:
                return Ended("time")
            if task.mebibytes and resident_mebibytes(process) > task.mebibytes:
                return Ended("memory")


def serve(descriptor: int) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is a result, not a file
    os.set_inheritable(descriptor, False)
    supervisor = _Supervisor(Connection(descriptor))
    signal.signal(signal.SIGTERM, supervisor.leave)
    try:
        with suppress(EOFError, ConnectionError):
            while True:
                supervisor.owner.send(supervisor.run(supervisor.owner.recv_bytes()))
    except Exception:
        traceback.print_exc()
    finally:
        supervisor.leave()
