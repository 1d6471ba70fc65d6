"""Takes each case of a batch from the journal or else to a worker, and gives the results."""

import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from itertools import islice
from pathlib import Path

import msgspec

from warpproof.batch.bundle import pack
from warpproof.batch.dependencies import digest, inputs_of
from warpproof.batch.journal import BatchJournal, fingerprint, own_journal
from warpproof.batch.work import Result, Work, check, encodable, local_task, report_of
from warpproof.findings import Report
from warpproof.launch.casefile import Malformed
from warpproof.launch.model import Case
from warpproof.runtime.atomic_write import cannot_write
from warpproof.runtime.budget import Budget
from warpproof.runtime.cluster import Cluster
from warpproof.runtime.local import Workers
from warpproof.runtime.tasks import Ended

Done = tuple[int, Report]
"""With the case's place in the batch."""


class Batch:
    """What it opens is closed with `stack`. `name` tells its journal from other batches'."""

    def __init__(
        self,
        stack: ExitStack,
        works: list[Work],
        name: object,
        jobs: int | None,
        cluster: str | None,
        output: Path | None,
        resume: bool,
    ) -> None:
        self._works, self._version = works, version("warpproof")
        self._lock, self._stack = threading.Lock(), stack
        self._events: queue.SimpleQueue[Future[Done] | str] = queue.SimpleQueue()
        self._journals: list[BatchJournal] = []
        if output is not None:
            try:
                self._journals.append(BatchJournal(output, resume, is_users=True))
            except OSError as error:
                raise cannot_write(output, error) from None
            stack.callback(self._journals[0].close)
        self._source = self._journals[0] if self._journals else None
        self._workers = Workers()
        self._cluster = None if cluster is None else Cluster(cluster)
        stack.callback(self._close_executors)
        self._jobs = jobs or (self._cluster.capacity if self._cluster else 1)
        needs_own = len(works) > 1 or resume
        if needs_own and (own := own_journal(fingerprint(name), resume and output is None)):
            stack.callback(own.close)
            self._journals.append(own)
            self._source = self._source or own
        is_one_case = len(works) == 1 and isinstance(works[0].item.subject, Case)
        self._is_in_process = cluster is None and (is_one_case or not hasattr(os, "fork"))

    def _close_executors(self) -> None:
        self._workers.close()
        if self._cluster:
            self._cluster.close()

    def _cases(self) -> list[tuple[int, str]]:
        """Each case's place, and a name for it that lasts while others come and go."""
        seen, cases = Counter[str](), []
        for at, work in enumerate(self._works):
            seen[name := fingerprint(os.path.abspath(work.item.file), work.item.name)] += 1
            cases.append((at, fingerprint(name, seen[name])))
        if self._jobs > 1:  # a long case that started last would leave the other cores idle
            cases.sort(key=lambda case: -self._works[case[0]].item.size)
        return cases

    def results(self, progress: Callable[[str], None] | None) -> Iterator[Done]:
        """In order with one job, and otherwise as they come. `progress` runs in this thread."""
        if self._is_in_process:
            yield from (self._settle(*it, progress) for it in self._cases())
            return
        threads = ThreadPoolExecutor(self._jobs)
        self._stack.callback(threads.shutdown, cancel_futures=True)
        self._stack.callback(self._close_executors)  # first, or the threads would not end
        waiting, tell = iter(self._cases()), self._events.put if progress else None

        def start(count: int) -> None:
            for case in islice(waiting, count):
                threads.submit(self._settle, *case, tell).add_done_callback(self._events.put)

        # Enough that no worker waits, and few enough that results cannot pile up.
        start(2 * self._jobs)
        for _ in self._works:
            while isinstance(event := self._events.get(), str):
                if progress:
                    progress(event)
            start(1)
            yield event.result()

    def _settle(self, at: int, case: str, tell: Callable[[str], None] | None) -> Done:
        work = self._works[at]
        files = inputs_of(work.item)
        inputs = fingerprint(self._version, work, [(str(it), digest(it)) for it in files])
        with self._lock:
            stored = self._source.find(case, inputs) if self._source else None
        result = stored or self._run(work, files, tell)
        with self._lock:
            for journal in list(self._journals):
                try:
                    if stored is None or journal is not self._source:
                        journal.add(case, inputs, result)
                except OSError as error:
                    if journal.is_users:
                        raise cannot_write(journal.path, error) from None
                    self._journals.remove(journal)
                    self._source = None if journal is self._source else self._source
        return at, result.report

    def _run(self, work: Work, files: list[Path], tell: Callable[[str], None] | None) -> Result:
        if self._is_in_process or isinstance(work.item.subject, Malformed):
            result = Result(check(work, Budget(work.timeout, work.max_memory, tell)))
        else:
            started = time.monotonic()
            if self._cluster:
                outcome = self._cluster.run(pack(work, files).unpack)
            else:
                outcome = self._workers.run(local_task(work, bool(tell)), tell or (lambda _: None))
            if isinstance(outcome, Ended):
                result = Result(report_of(work, outcome))
                result.report.seconds = round(time.monotonic() - started, 3)
            else:
                result = msgspec.json.decode(outcome, type=Result)
        result.report.file = str(work.item.file)
        return encodable(result)
