"""Batches on a real Dask scheduler and workers, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

import warpproof
from tests.support import EXAMPLES
from tests.support.batches import (
    RACE,
    STORE,
    cases,
    is_gone,
    model,
    run,
    started,
    until,
    verdicts,
)
from warpproof.runtime import cluster

# Python runs this at the start of each worker, and of each process that a worker starts.
BLINDFOLD = """\
import sys
def hook(event, arguments):
    if event == "open" and str(arguments[0]).startswith({folder!r}):
        raise FileNotFoundError(2, "No such file or directory")
sys.addaudithook(hook)
"""


@contextmanager
def dask(flags, folder):
    command = [sys.executable, "-m", "dask", *flags.split(), "--host", "127.0.0.1"]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    own = {"PYTHONPATH": paths, "DASK_TEMPORARY_DIRECTORY": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=os.environ | own) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The scheduler's address, its two workers, and a folder that they cannot see."""
    theirs, ours = tmp_path_factory.mktemp("theirs"), tmp_path_factory.mktemp("ours")
    (theirs / "sitecustomize.py").write_text(BLINDFOLD.format(folder=str(ours)))
    with ExitStack() as stack:
        stack.enter_context(dask("scheduler --port 0 --scheduler-file at.json", theirs))
        flags = "worker --scheduler-file at.json --nthreads 1 --no-nanny"
        workers = [stack.enter_context(dask(flags, theirs)) for _ in range(2)]
        file = theirs / "at.json"
        until(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        yield json.loads(file.read_text())["address"], workers, ours


def test_results_are_those_of_a_local_run(site, monkeypatch):
    address, _, folder = site
    monkeypatch.chdir(folder)
    cases(folder / "kernels" / "a.toml", ptx=RACE, source="k.cu", absent="absent.cu")
    (folder / "kernels" / "k.cu").write_text(
        "#include <put.h>\n__global__ void k(int* y) { put(y); }"
    )
    (folder / "headers").mkdir()
    (folder / "headers" / "put.h").write_text("__device__ void put(int* y) { *y = threadIdx.x; }")
    there, here = (
        warpproof.verify("kernels", includes=["headers"], cluster=it) for it in (address, None)
    )
    assert [it.verdict for it in there] == ["race", "race", "error"]
    assert [replace(it, seconds=0) for it in there[:2]] == [
        replace(it, seconds=0) for it in here[:2]
    ]
    assert f" {folder}/kernels/absent.cu" in f" {there[2].summary}"


def test_workers_with_another_version_are_refused(site, monkeypatch):
    monkeypatch.setattr(cluster, "_own_version", lambda: "99")
    with pytest.raises(warpproof.InputError, match=r"has warpproof .*, and this is 99"):
        warpproof.verify(EXAMPLES / "matmul.toml", cluster=site[0])


def test_a_crash_and_a_killed_worker_lose_nothing(site, tmp_path):
    address, workers, folder = site
    (batch := folder / "batch").mkdir()
    cases(batch / "a.toml", **{f"case{it}": STORE for it in range(6)})
    shutil.copy(EXAMPLES / "rms_norm_model.py", batch)
    model(batch / "crash.py", "ctypes.string_at(0)")
    # The first time that it runs, it says where, and waits to be killed.
    mark = tmp_path / "mark"
    waits = f"if not os.path.lexists({str(mark)!r}): os.symlink(str(os.getpid()), {str(mark)!r}); "
    model(batch / "waits.py", f"from near import two\n{waits}time.sleep(500)", "x * two")
    (batch / "near.py").write_text("two = 2")
    with started(f"{batch} --json --shrink --cluster {address}") as command:
        until(mark.is_symlink)
        runner = psutil.Process(int(os.readlink(mark)))
        (victim,) = (it for it in workers if it.pid in [up.pid for up in runner.parents()])
        victim.kill()
        lines = command.communicate(timeout=100)[0]
    expected = {"crash.py": "error", "rms_norm_model.py": "different", "waits.py": "equivalent"}
    assert verdicts(lines) == {f"case{it}": "clean" for it in range(6)} | expected
    assert lines.count("\n") == 9 and until(lambda: is_gone(runner))
    (wrong,) = (it for it in map(json.loads, lines.splitlines()) if it["verdict"] == "different")
    files = {Path(it["location"]["source_file"]) for it in wrong["finding"]["events"]}
    assert files == {batch / "rms_norm_model.py"} and "theirs" not in lines


def test_an_address_that_does_not_answer_is_bad_input():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        done = run(f"{EXAMPLES / 'matmul.toml'} --cluster {address}")
    assert (done.returncode, done.stderr) == (2, f"error: {address}: no Dask scheduler answers\n")


def test_the_missing_extra_is_named(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(warpproof.InputError, match=r"\[cluster\]"):
        warpproof.verify(EXAMPLES / "matmul.toml", cluster=site[0])
