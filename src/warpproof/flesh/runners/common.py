"""What all runners share."""

import ctypes
import math
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

HANG = "did not finish in time"
LIMITS = {"seconds": 60.0, "mebibytes": 4096.0}
"""For each program that a runner starts."""


class Description(NamedTuple):
    version: str
    subgroup_size: int = 4


class Launch(NamedTuple):
    name: str
    groups: int
    threads: int
    inputs: list[int]
    output_length: int


Run = Callable[[Launch], list[int]]


class Failed(Exception):
    """The compiler gave no code, or the code no result. With their own words."""

    def __init__(self, words: str, *, is_hang: bool = False, is_signal: bool = False) -> None:
        super().__init__(words)
        self.is_hang, self.is_signal = is_hang, is_signal


class Missing(Exception):
    """Something is not installed. The message says how to get it."""


def package(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        root = name.partition(".")[0]
        raise Missing(f"it needs {root}: pip install 'warpproof[flesh]'") from None


def require(program: str, advice: str) -> None:
    if not shutil.which(program):
        raise Missing(f"there is no program `{program}`: {advice}")


def call(*command: str, given: bytes = b"") -> bytes:
    """The program's standard output. The limits pass on to whatever it starts."""
    # `preexec_fn` would copy this whole process for each call.
    seconds, size = math.ceil(LIMITS["seconds"]), int(LIMITS["mebibytes"]) << 10
    limited = f'ulimit -S -t {seconds}; ulimit -S -d {size}; exec "$@"'
    done = subprocess.run(
        ["sh", "-c", limited, "sh", *command], input=given, capture_output=True, check=False
    )
    if not done.returncode:
        return done.stdout
    words = (done.stderr or done.stdout).decode(errors="replace").strip()
    name = os.path.basename(command[0])
    # A driver such as gcc has only words for how its own child ended.
    if done.returncode == -signal.SIGXCPU or "CPU time limit exceeded" in words:
        raise Failed(f"{name} {HANG}", is_hang=True)
    if done.returncode < 0:
        cause = signal.Signals(-done.returncode).name
        raise Failed(f"{name} was ended by {cause}\n{words}", is_signal=True)
    raise Failed(f"{name} failed\n{words}")


def first_line(*command: str) -> str:
    """Of both streams, since programs disagree about where a version goes."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return done.stdout.decode(errors="replace").strip().partition("\n")[0]


def run_native(address: int, launch: Launch) -> list[int]:
    """Calls a function once for each group."""
    pointer = ctypes.c_void_p
    function = ctypes.CFUNCTYPE(None, pointer, pointer, ctypes.c_uint32)(address)
    spare = 1024  # so that a wrong path seldom damages this process
    inputs = (ctypes.c_uint32 * (len(launch.inputs) + spare))(*launch.inputs)
    outputs = (ctypes.c_uint32 * (launch.output_length + spare))()
    for group in range(launch.groups):
        function(inputs, outputs, group)
    return list(outputs[: launch.output_length])


def words(data: Any) -> list[int]:
    return list(memoryview(data).cast("B").cast("I"))
