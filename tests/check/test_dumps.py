import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, note

import warpproof
from tests import support
from tests.support import EXAMPLES, ROOT
from tests.support.randomness import RANDOMS, examples
from warpproof import InputError
from warpproof.check import driver, dumps
from warpproof.graph.refs import NODE
from warpproof.options import Options
from warpproof.runtime.budget import Budget

STORED = ROOT / "tests" / "stored"
MATMUL = "examples/matmul.ptx examples/matmul.ptx --kernel1 matmul_naive --kernel2 matmul_wmma "
MATMUL += "-g 16 -b 16 --grid2 1 --block2 32 -a a=f16[16,32]:in -a b=f16[32,16]:in "
MATMUL += "-a c=f32[16,16]:out -p ptr:a -p ptr:b -p ptr:c -p int:16 -p int:32"


def softmax(kernel, **options):
    return warpproof.compare(
        *[EXAMPLES / "softmax.ptx"] * 2,
        kernel1="softmax_naive",
        kernel2=f"softmax_{kernel}",
        grid=2,
        block2=64,
        arrays=["x=f32[2,70]:in", "y=f32[2,70]:out"],
        params=["ptr:x", "ptr:y", "int:70"],
        **options,
    )


def claims(report):
    inputs = report.witness and report.witness.inputs
    return report.verdict, report.summary, report.assumptions, report.elements_checked, inputs


@pytest.mark.parametrize("blocks", ["all", "last"])
@pytest.mark.parametrize("kernel", ["online", "no_rescale", "no_barrier"])
def test_a_replay_claims_what_its_run_did(tmp_path, kernel, blocks):
    run = softmax(kernel, blocks=blocks, dump_vcs=tmp_path / "d")
    assert claims(warpproof.compare(from_dump=tmp_path / "d")) == claims(run)


def test_an_open_obligation_survives_the_dump(tmp_path):
    store = "ld.global.f32 %f1, [%x]; st.global.f32 [%y], %f1;"
    guard = "sin.approx.f32 %f2, %f1; cos.approx.f32 %f3, %f1; add.f32 %f2, %f2, %f3;"
    guard += "setp.gt.f32 %p1, %f2, 1.5; @%p1 trap;"
    arrays = {"x": "f32[1]:in", "y": "f32[1]:out"}
    support.compare(store, store + guard, arrays, dump_vcs=tmp_path / "d")
    replay = warpproof.compare(from_dump=tmp_path / "d")
    assert replay.verdict == "unknown" and "cannot rule out trap" in replay.summary


def test_wide_constants_gathers_and_named_arrays_survive(tmp_path):
    body = """ld.global.u32 %r1, [%i]; mad.wide.u32 %rd1, %r1, 8, %x; ld.global.f64 %fd1, [%rd1];
        div.rn.f64 %fd2, -1.0, 3.0; fma.rn.f64 %fd1, %fd1, -2.5, %fd2; st.global.f64 [%y], %fd1;
        st.global.u32 [%z], {};"""
    arrays = {"i": "u32[1]:in", "x": "f64[9]:in", "y": "f64[1]:out", "z": "u32[1]:out"}
    support.compare(body.format(1), body.format(2), arrays, dump_vcs=(path := tmp_path / "d"))
    assert warpproof.compare(from_dump=path).witness.array == "z"
    assert warpproof.compare(from_dump=path, check=["y"]).verdict == "equivalent"
    with pytest.raises(InputError, match="there are: y, z"):
        warpproof.compare(from_dump=path, check=["x"])


def test_dumps_are_byte_identical_between_processes(tmp_path):
    for seed in "12":
        command = [
            sys.executable,
            "-m",
            "warpproof",
            "compare",
            *MATMUL.split(),
            "--dump-vcs",
            tmp_path / seed,
        ]
        subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


@pytest.mark.parametrize("backend", ["decision", "z3"])
def test_a_stored_dump_of_format_1_still_opens(backend):
    report = warpproof.compare(from_dump=STORED / "matmul-1.vcdump", backend=backend, sample=3)
    assert report.summary.startswith("3 of 256 elements proved")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "not a warpproof dump"),
        (lambda data: b".version 8.0", "not a warpproof dump"),
        (lambda data: b"VOLTAVCD" + data, "Volta's dump"),
        (lambda data: data[:10], "cut off"),
        (lambda data: data[:-1], "cut off"),
        (lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:], "corrupt"),
        (lambda data: data[:16] + b"\3" + data[17:], "format 3, newer"),
    ],
)
def test_a_bad_dump_is_refused(tmp_path, spoil, message):
    (tmp_path / "d").write_bytes(spoil((STORED / "matmul-1.vcdump").read_bytes()))
    with pytest.raises(InputError, match=message):
        warpproof.compare(from_dump=tmp_path / "d")


def test_a_node_that_uses_itself_is_refused():
    path = STORED / "matmul-1.vcdump"
    executed = driver.execute(dumps.decode(path.read_bytes(), path), Options(), Budget())
    graph = executed.context.graph
    graph.columns[2][graph.size - 1] = np.int64(NODE + graph.size - 1)
    with pytest.raises(InputError, match="does not come before"):
        dumps.decode(dumps.encode(executed.variant, executed.context, executed.outcome), path)


def test_a_changed_byte_under_a_good_checksum_never_crashes(tmp_path):
    body, refused = (STORED / "matmul-1.vcdump").read_bytes()[:-32], []

    @examples(300)
    @given(RANDOMS)
    def check(rng):
        at, byte = rng.randrange(len(body)), rng.randrange(256)
        note(f"byte {at} is {byte}")
        data = body[:at] + bytes([byte]) + body[at + 1 :]
        (tmp_path / "d").write_bytes(data + hashlib.sha256(data).digest())
        try:
            warpproof.compare(from_dump=tmp_path / "d", sample=1)
            refused.append(False)
        except InputError:
            refused.append(True)

    check()
    assert sum(refused) > len(refused) / 2
