"""One run of a user's host code, with its operators traced and its launches executed."""

from collections.abc import Iterator
from contextlib import contextmanager

from warpproof.frontend.torch.escapes import guarded
from warpproof.frontend.torch.session import Session
from warpproof.frontend.torch.tracing import Tracer


class Host(Session):
    @contextmanager
    def modes(self) -> Iterator[None]:
        with guarded(self), Tracer(self):
            yield
