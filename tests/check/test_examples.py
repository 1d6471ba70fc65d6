import json
import runpy

import numpy as np
import pytest

import warpproof
from tests import support
from tests.support import EXAMPLES

LAUNCH = {
    "kernel1": "softmax_naive",
    "block2": 64,
    "grid": 2,
    "arrays": ["x=f32[2,70]:in", "y=f32[2,70]:out"],
    "params": ["ptr:x", "ptr:y", "int:70"],
}


@pytest.mark.parametrize(("name", "proofs"), [("triton_softmax.py", 1), ("cuda_softmax.py", 2)])
def test_a_script_proves_its_kernel(name, proofs, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert capsys.readouterr().out.count("elements proved equal") == proofs


def test_the_model_is_right_only_at_a_round_size():
    path = EXAMPLES / "rms_norm_model.py"
    assert warpproof.compare(path, sizes={"rows": 3, "features": 128}).verdict == "equivalent"
    assert warpproof.compare(path, shrink=True).verdict == "different"


def test_a_difference_in_cuda_source_is_saved_in_every_form(tmp_path):
    paths = {"html": tmp_path / "a.html", "sarif": tmp_path / "a.sarif", "witness": tmp_path / "w"}
    source = EXAMPLES / "softmax.cu"
    report = warpproof.compare(source, source, kernel2="softmax_no_rescale", **LAUNCH, **paths)
    assert set(report.maps["y"].states) <= set("x~.") and report.maps["y"].states[0] == "x"
    assert "merge(peaks[warp]" in paths["html"].read_text()
    (result,) = json.loads(paths["sarif"].read_text())["runs"][0]["results"]
    line = result["locations"][0]["physicalLocation"]["region"]["startLine"]
    assert "y[i] = __expf" in source.read_text().splitlines()[line - 1]
    with np.load(paths["witness"]) as data:
        row, snippet = data["x"][0].astype(float), data["reproduce.py"].decode()
    assert report.witness.reference == pytest.approx(np.exp(row[0]) / np.exp(row).sum())
    assert np.count_nonzero(row) <= 4 and (row == row.round()).all()
    assert compile(snippet, "reproduce.py", "exec") and "softmax_no_rescale" in snippet


def test_the_map_shows_which_elements_differ(tmp_path):
    copy = "ld.global.f32 %f1, [%x_t]; {} st.global.f32 [%y_t], %f1;"
    wrong = "setp.ge.u32 %p1, %t, 5; @%p1 neg.f32 %f1, %f1;"
    arrays = {"x": "f32[2,5]:in", "y": "f32[2,5]:out"}
    report = support.compare(
        copy.format(""), copy.format(wrong), arrays, block=8, html=tmp_path / "a"
    )
    assert report.maps == {"y": warpproof.ElementMap((2, 5), "=====x~~..")}


def test_a_race_has_the_barriers_around_its_accesses():
    body = """bar.sync 0;
        mov.u32 %r1, s; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t;
        bar.warp.sync -1;
        xor.b32 %r2, %r2, 128; ld.shared.u32 %r3, [%r2];
        bar.sync 0;"""
    timeline = support.analyze(
        body, top=".shared .align 256 .u32 s[64];", block=64
    ).finding.timeline
    assert [(it.who, it.event.location.text.split()[0]) for it in timeline] == [
        ("both", "bar.sync"),
        ("first", "mov.u32"),
        ("both", "bar.warp.sync"),
        ("second", "xor.b32"),
        ("both", "bar.sync"),
    ]


@pytest.mark.parametrize("name", ["softmax.ptx", "missing/page.html", "."])
def test_an_output_that_would_fail_or_destroy_an_input_is_refused_first(name):
    with pytest.raises(warpproof.InputError, match=r"cannot write|reads that file"):
        warpproof.analyze(EXAMPLES / "softmax.ptx", html=EXAMPLES / name)
