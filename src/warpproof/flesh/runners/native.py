"""A C compiler. The options are its command line."""

import ctypes
import os
from itertools import count
from pathlib import Path

from warpproof.flesh.runners import common
from warpproof.flesh.runners.common import Description, Launch, Run, call, run_native

PACKAGES = ()
_NUMBERS = count()


def describe(options: list[str]) -> Description:
    common.require(options[0], "apt-get install gcc clang")
    build("void nothing(void) {}\n", options)  # a misspelt flag is not a crash
    return Description(common.first_line(options[0], "--version"))


def build(source: str, options: list[str]) -> Run:
    stem = f"test{os.getpid()}-{next(_NUMBERS)}"  # the loader remembers a library by its name
    text, library = Path(f"{stem}.c"), Path(f"{stem}.so").absolute()
    try:
        text.write_text(source)
        call(*options, "-w", "-fPIC", "-shared", "-nostdlib", str(text), "-o", str(library))
        loaded = ctypes.CDLL(str(library))
    finally:
        text.unlink(missing_ok=True)
        library.unlink(missing_ok=True)

    def run(launch: Launch) -> list[int]:
        return run_native(ctypes.cast(loaded[launch.name], ctypes.c_void_p).value or 0, launch)

    return run
