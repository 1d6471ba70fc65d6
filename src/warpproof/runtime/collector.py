"""Keeps Python's cycle collector out of a check."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """A check makes millions of small containers that live until it ends, and few cycles."""
    was_enabled = gc.isenabled()
    gc.collect(0)  # what the last check left
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
