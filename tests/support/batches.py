"""Writes small batches, runs `verify` on them, and watches its processes."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from tests.support import module

COMMAND = [sys.executable, "-m", "warpproof", "verify"]
STORE = "st.global.u32 [%y_t], %t;"
RACE = "st.global.u32 [%y], %t;"
MODEL = """\
import ctypes, os, signal, subprocess, sys, time, torch
{top}
size = 4
class Model(torch.nn.Module):
    def forward(self, x): return x + x
class ModelNew(torch.nn.Module):
    def forward(self, x): return {result}
def get_inputs(): return [torch.randn(size)]
def get_init_inputs(): return []
"""


def model(path, top="", result="x * 2"):
    path.write_text(MODEL.format(top=top, result=result))


def cases(path, **kernels):
    """A case for each kernel, which is a file's name or the body of one."""
    path.parent.mkdir(exist_ok=True)
    tables = []
    for name, kernel in kernels.items():
        file = kernel if kernel.endswith(".cu") else f"{name}.ptx"
        if file != kernel:
            (path.parent / file).write_text(module(kernel, {"y": "u32[2]:out"}))
        tables.append(
            f'[[case]]\nname = "{name}"\narrays = {{ y = "u32[2]:out" }}\n'
            f'candidate = [{{ file = "{file}", block = 2, params = ["ptr:y"] }}]\n'
        )
    path.write_text("".join(tables))


def run(flags):
    return subprocess.run([*COMMAND, *flags.split()], capture_output=True, text=True, timeout=100)


def verdicts(lines):
    return {it["name"]: it["verdict"] for it in map(json.loads, lines.splitlines())}


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def started(flags):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*COMMAND, *flags.split()], stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()
