"""Runs tasks on a dask.distributed cluster.

A Dask worker hands each task to a process of its own, so that a crash never costs it its life.
"""

import logging
import pickle
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from importlib.metadata import version
from typing import Any

from warpproof.findings import InputError
from warpproof.runtime.local import Workers
from warpproof.runtime.tasks import Abandoned, Ended, Outcome, Task

Unpack = Callable[[str], Task]
"""Makes a task on the worker, given an empty folder that lasts as long as the task."""

_CONNECT_SECONDS = 5
_NO_WORKER_SECONDS = 60
_IDLE_SECONDS = 5
_POLL_SECONDS = 0.2
_FEWEST_AT_ONCE, _MOST_AT_ONCE = 16, 256


def _own_version() -> str:
    return version("warpproof")


class _Host:
    """The processes of one Dask worker. They are stopped once no task has come for a while."""

    def __init__(self) -> None:
        self.workers, self._lock = Workers(), threading.Lock()
        self._timer: threading.Timer | None = None

    def stop_later(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(_IDLE_SECONDS, self.workers.stop_idle)
            self._timer.daemon = True
            self._timer.start()


_host = _Host()


def _run_on_worker(wanted: str, packed: bytes) -> Outcome | None:
    from distributed import get_worker

    worker = get_worker()
    _require_version(worker.address, _own_version(), wanted)  # it may have joined late
    state = worker.state.tasks[worker.get_current_task()]

    def is_wanted() -> bool:
        return state.state != "cancelled" and worker.status.name not in ("closing", "closed")

    scratch = tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True)
    try:
        with scratch as folder:
            task = pickle.loads(packed)(folder)
            return _host.workers.run(task, is_wanted=is_wanted)
    except Abandoned:
        return None
    finally:
        _host.stop_later()


class _Call:
    """Unpickling this makes the call. The scheduler sees only bytes, and needs no warpproof."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __reduce__(self) -> tuple[object, ...]:
        return _run_on_worker, self.arguments


def _require_version(worker: str, found: object, wanted: str) -> None:
    if found != wanted:
        has = f"warpproof {found}" if isinstance(found, str) else "no warpproof"
        raise InputError(f"the worker at {worker} has {has}, and this is {wanted}")


class Cluster:
    """Any number of threads may call `run`."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            advice = "run pip install '.[cluster]' in warpproof's folder"
            raise InputError(f"--cluster needs Dask: {advice}") from None
        self._address, self._version, self._is_closed = address, _own_version(), False
        self._next_census, self._last_staffed = 0.0, time.monotonic()
        with ExitStack() as stack:
            # They would log tracebacks of what we report.
            for logger in map(logging.getLogger, ("distributed", "distributed.client")):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
            try:
                connect: Any = distributed.Client
                self._client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            except Exception as error:
                reason = error if isinstance(error, ValueError) else "no Dask scheduler answers"
                raise InputError(f"{address}: {reason}") from None
            stack.callback(self._client.close, _CONNECT_SECONDS)
            try:
                self._client.wait_for_workers(1, timeout=_NO_WORKER_SECONDS)
                found = self._client.run(version, "warpproof", on_error="return")
                threads = sum(self._client.nthreads().values())
            except OSError:
                raise InputError(f"{address}: the cluster has no worker that answers") from None
            for worker, answer in found.items():
                if not isinstance(answer, OSError):  # one that has just died
                    _require_version(worker, answer, self._version)
            self._cleanup = stack.pop_all()
        # A second task for each thread hides the trip to the scheduler.
        self.capacity = min(max(2 * threads, _FEWEST_AT_ONCE), _MOST_AT_ONCE)

    def run(self, unpack: Unpack) -> Outcome:
        from distributed import KilledWorker

        call = pickle.dumps(_Call(self._version, pickle.dumps(unpack)))
        try:
            future, done = self._client.submit(pickle.loads, call, pure=False), threading.Event()
            future.add_done_callback(lambda _: done.set())
            while not self._is_closed:
                if done.wait(_POLL_SECONDS):
                    # The result may have been lost with its worker, and be on its way again.
                    with suppress(TimeoutError):
                        outcome: Outcome = future.result(_POLL_SECONDS)
                        return outcome
                self._require_workers()
        except KilledWorker:
            return Ended("crash", "was lost with each Dask worker that tried it")
        except InputError:
            raise
        except (Exception, CancelledError) as error:
            if not self._is_closed:
                is_lost = isinstance(error, CancelledError) or self._client.status != "running"
                reason = "the scheduler no longer answers" if is_lost else repr(error)
                raise InputError(f"{self._address}: {reason}") from None
        raise Abandoned

    def _require_workers(self) -> None:
        now = time.monotonic()
        if self._client.status != "running":
            raise CancelledError
        if now > self._next_census:
            self._next_census = now + _CONNECT_SECONDS
            if self._client.nthreads():
                self._last_staffed = now
            elif now - self._last_staffed > _NO_WORKER_SECONDS:
                raise InputError(f"{self._address}: the cluster has no workers left")

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):
            self._cleanup.close()
