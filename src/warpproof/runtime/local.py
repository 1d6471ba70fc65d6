"""Runs tasks in warm processes on this machine.

`multiprocessing` and the pools built on it would import the user's script again or fork the user's
threads, and none gives each task a fresh copy of a warm process under limits of its own.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Pipe

from warpproof.runtime.tasks import Abandoned, Ended, Outcome, Task

_POLL_SECONDS = 0.2
_STANDARD_ERROR = 2
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from warpproof.runtime.supervisor import serve; serve(int(sys.argv[1]))"
)


class _Worker:
    def __init__(self, prepare: Callable[[], None]) -> None:
        self.prepare = prepare
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=[theirs.fileno()],
                env={"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", **os.environ},
                start_new_session=True,  # Ctrl-C is for the owner, or it would look like a crash
            )

    def stop(self) -> int:
        self.connection.close()
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(2)
        self.process.kill()
        return self.process.wait()


class Workers:
    """Any number of threads may call `run`. Each call has a worker to itself."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def run(
        self,
        task: Task,
        on_stage: Callable[[str], None] = lambda _: None,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> Outcome:
        worker, is_sound = self._take(task), False
        try:
            worker.connection.send(task)
            while not self._is_closed and is_wanted():
                if worker.connection.poll(_POLL_SECONDS):
                    message: Outcome | str = worker.connection.recv()
                    if not isinstance(message, str):
                        is_sound = True
                        return message
                    on_stage(message)
            raise Abandoned
        except (EOFError, OSError):
            return Ended.of_exit(worker.stop())
        finally:
            with self._lock:
                if is_kept := is_sound and not self._is_closed:
                    self._idle.append(worker)
            if not is_kept:
                worker.stop()

    def _take(self, task: Task) -> _Worker:
        with self._lock:
            if self._is_closed:
                raise Abandoned
            for worker in [it for it in self._idle if it.prepare == task.prepare]:
                self._idle.remove(worker)
                if worker.process.poll() is None:
                    return worker
                worker.stop()
        return _Worker(task.prepare)

    def stop_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for worker in idle:
            worker.stop()

    def close(self) -> None:
        """Calls in progress soon stop their own workers, and raise `Abandoned`."""
        self._is_closed = True
        self.stop_idle()
