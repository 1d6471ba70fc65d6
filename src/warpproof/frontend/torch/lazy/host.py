"""A run of host code that computes nothing until its results are asked for."""

from collections.abc import Iterator
from contextlib import contextmanager

from warpproof.exec.classes.survey import Survey
from warpproof.exec.record import Record
from warpproof.frontend.torch.escapes import guarded
from warpproof.frontend.torch.lazy.heap import LazyHeap
from warpproof.frontend.torch.lazy.tracing import LazyTracer
from warpproof.frontend.torch.session import Session
from warpproof.frontend.torch.tuning import Tuning


class LazyHost(Session):
    heap: LazyHeap

    def __init__(self, record: Record, role: str, arch: str, tuning: Tuning) -> None:
        super().__init__(record, role, arch, tuning)
        self.heap = LazyHeap(record.graph)
        self.surveys: list[Survey] = []
        """One for each launch."""

    @contextmanager
    def modes(self) -> Iterator[None]:
        with guarded(self), LazyTracer(self):
            yield
