"""Lends one check a second core, as a forked copy of its process.

The copy only offers a short cut. If it fails in any way, its owner does that work as usual.
"""

import os
import select
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NoReturn

from warpproof.runtime import paging

_POLL_SECONDS = 0.05


def has_second_core() -> bool:
    """Forking is safe only with no other thread that may hold a lock."""
    paging.wait()
    return paging.is_offered_a_core() and threading.active_count() == 1


def _serve(work: Callable[[BinaryIO, Callable[[], None]], None], end: int, owner: int) -> NoReturn:
    def end_with_owner() -> None:
        if os.getppid() != owner:
            os._exit(1)

    try:
        with open(end, "wb") as pipe:
            work(pipe, end_with_owner)
    finally:
        os._exit(0)


@contextmanager
def forked(
    work: Callable[[BinaryIO, Callable[[], None]], None], while_waiting: Callable[[], None]
) -> Iterator[Callable[[], BinaryIO]]:
    """Gives a function that waits for what `work` writes, which may be cut short or empty.

    `work` also gets a function to call often, so that it never outlives its owner.
    """
    (own, theirs), owner, child = os.pipe(), os.getpid(), None
    with open(own, "rb") as pipe:

        def wait() -> BinaryIO:
            poll = select.poll()
            poll.register(pipe, select.POLLIN)
            while not poll.poll(1000 * _POLL_SECONDS):
                while_waiting()
            return pipe

        try:
            with warnings.catch_warnings(), suppress(OSError):
                warnings.simplefilter("ignore", DeprecationWarning)  # about BLAS's idle threads
                child = os.fork()
            if child == 0:
                os.close(own)
                _serve(work, theirs, owner)
            os.close(theirs)
            yield wait
        finally:
            if child:
                with suppress(OSError):  # the program may have asked to ignore its children
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)
