"""`diff` and `mutate`."""

import json

import numpy as np
import pytest

import warpproof as wp
from tests import support
from tests.support import EXAMPLES, KERNELS, command
from warpproof.frontend.ptx.mutations import mutations

CONCRETE = KERNELS / "concrete.ptx"
SOURCE = CONCRETE.with_suffix(".cu").read_text().splitlines()
MATMUL = {
    "arrays": ["a=f32[32,32]:in", "b=f32[32,32]:in", "c=f32[32,32]:out"],
    "params": ["ptr:a", "ptr:b", "ptr:c", "int:32"],
}
TILED = {"grid": (2, 2), "block": (16, 16)}


def against_plain(kernel):
    shapes = {"grid": 32, "block": 32, "grid2": (2, 2), "block2": (16, 16)}
    return wp.diff(CONCRETE, CONCRETE, kernel1="matmul_plain", kernel2=kernel, **shapes, **MATMUL)


@pytest.mark.parametrize(
    ("kernel", "line", "words", "share", "phases"),
    [
        ("short", "// product", "lacks 16 terms", 0, [True, False, None]),
        ("mispaired", "// product", "never multiplies", 0, [True, False, None]),
        ("misscaled", "// scaling", "off by a factor", 0.75, [True, True, False]),
    ],
)
def test_a_slip_is_found_across_tilings(kernel, line, words, share, phases):
    report = against_plain(f"matmul_{kernel}")
    divergence, (row, column) = report.divergence, divmod(report.witness.index, 32)
    assert SOURCE[divergence.location.source_line - 1].endswith(line)
    assert (divergence.block, divergence.thread) == (
        (column // 16, row // 16, 0),
        row % 16 * 16 + column % 16,
    )
    assert words in divergence.reason
    assert divergence.share_right == share
    assert {p.name: p.agrees for p in divergence.phases} == dict(
        zip(["prologue", "main loop", "epilogue"], phases)
    )


def test_equal_kernels_have_no_divergence():
    report = against_plain("matmul_tiled")
    assert (report.verdict, report.divergence) == ("equivalent", None)


def test_a_missing_rescale_is_found_and_compare_points_to_diff():
    done = command("diff examples/softmax.toml --case rescaling --json")
    divergence = json.loads(done.stdout)["divergence"]
    assert (done.returncode, divergence["location"]["source_line"]) == (1, 20)
    files = "examples/softmax.ptx " * 2 + "--kernel1 softmax_online --kernel2 softmax_no_rescale"
    launch = "-b 64 -a x=f32[70]:in -a y=f32[70]:out -p ptr:x -p ptr:y -p int:70"
    assert "`warpproof diff`" in command(f"compare {files} {launch}").stdout
    assert "It first leaves the reference here" in command(f"diff {files} {launch}").stdout


def test_mutants_are_labelled_saved_and_located(tmp_path):
    options = {"kernel": "matmul_tiled", "count": 14, "trials": 2, **TILED, **MATMUL}
    result = wp.mutate(CONCRETE, out=tmp_path, **options)
    assert len(result.wrong + result.equivalent) == 14
    assert {it.verdict for it in result.wrong if it.kind == "barrier"} == {"race"}
    different = [it for it in result.wrong if it.verdict == "different"]
    assert len({it.kind for it in different}) >= 3
    for mutant in different:
        label = json.loads((tmp_path / f"{mutant.name}.json").read_text())
        assert (label["location"]["line"], label["difficulty"]) == (
            mutant.location.line,
            mutant.difficulty,
        )
        names = {"kernel1": "matmul_tiled", "kernel2": "matmul_tiled"}
        report = wp.diff(CONCRETE, mutant.file, **names, **TILED, **MATMUL)
        assert report.divergence.location.line == mutant.location.line
        replay = {
            "kernel": "matmul_tiled",
            "replay": tmp_path / f"{mutant.name}.npz",
            **TILED,
            **MATMUL,
        }
        first, second = (wp.run(file, **replay).arrays["c"] for file in (CONCRETE, mutant.file))
        assert not np.array_equal(first, second)
    with pytest.raises(wp.InputError, match="empty"):
        wp.mutate(CONCRETE, out=tmp_path, **options)


def test_mutation_follows_its_seed():
    def lines(seed):
        study = wp.mutate(EXAMPLES / "matmul.toml", count=3, seed=seed, kinds=["index"], trials=0)
        return sorted((m.name, m.location.line, m.text) for m in study.wrong + study.equivalent)

    assert lines(1) == lines(1) != lines(2)


def test_difficulty_is_how_rarely_random_inputs_show_it(tmp_path):
    body = "ld.global.f32 %f1, [%x];\nmin.f32 %f1, %f1, 0f40C00000;\nst.global.f32 [%y], %f1;"
    (file := tmp_path / "clamp.ptx").write_text(support.module(body, {"x": "f32", "y": "f32"}))
    arrays, params = ["x=f32[1]:in", "y=f32[1]:out"], ["ptr:x", "ptr:y"]
    result = wp.mutate(file, arrays=arrays, params=params, kinds=["constant"])
    assert {it.text[-9:-1]: it.difficulty for it in result.wrong} == {"40C1EB85": 1, "C0C00000": 0}


def test_a_faulty_kernel_is_not_mutated():
    done = command("mutate examples/softmax.toml --case barrier")
    assert (done.returncode, "race" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("line", "kind", "text"),
    [
        ("\tbar.sync \t0;", "barrier", ""),
        ("cp.async.wait_group 1;", "wait", "cp.async.wait_group 2;"),
        ("mbarrier.try_wait.parity.shared.b64 p, [%r1], %r2;", "wait", "mov.pred p, 1;"),
        ("setp.ltu.f32 %p1, %f1, %f2;", "mask", "setp.leu.f32 %p1, %f1, %f2;"),
        (
            "@%p1 st.global.b32 [ %rd1 + 0 ], { %r1 };",
            "mask",
            "st.global.b32 [ %rd1 + 0 ], { %r1 };",
        ),
        (
            "ld.shared.v2.f32 {%f1, %f2}, [%r1+-8];",
            "index",
            "ld.shared.v2.f32 {%f1, %f2}, [%r1+0];",
        ),
        ("fma.rn.f32 %f1, %f2, %f3, %f4; // c", "operator", "mul.rn.f32 %f1, %f2, %f3; // c"),
    ],
)
def test_kinds_of_mutation(line, kind, text):
    assert (kind, text) in [(it, new.strip()) for it, new in mutations(line)]
