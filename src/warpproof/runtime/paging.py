"""Has a second core fault in the memory that the first is about to write.

A fresh page costs several times as much as filling it, and more in a virtual machine.
"""

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

_POPULATE_WRITE = 23
"""Linux's advice that faults pages in and leaves their contents alone. Before 5.14 it fails."""


class _Pager(threading.Thread):
    def __init__(self, arrays: Sequence[NDArray[np.generic]]) -> None:
        super().__init__(daemon=True)
        self.arrays = arrays

    def run(self) -> None:
        advise = ctypes.CDLL(None).madvise  # unlike mmap's, it lets other threads run
        advise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
        for array in self.arrays:
            start = array.ctypes.data
            advise(start - start % mmap.PAGESIZE, array.nbytes, _POPULATE_WRITE)


def _pagers() -> list[threading.Thread]:
    return [it for it in threading.enumerate() if isinstance(it, _Pager)]


def is_offered_a_core() -> bool:
    return os.environ.get("WARPPROOF_CORES") == "2" and sys.platform == "linux"


def prepare(arrays: Sequence[NDArray[np.generic]]) -> None:
    """Does nothing while earlier ones are under way, so the two cores share the faults."""
    if is_offered_a_core() and not _pagers():
        with suppress(RuntimeError):  # no room for a thread
            _Pager(arrays).start()


def wait() -> None:
    for thread in _pagers():
        thread.join()
