"""Roundings that move an address or a branch."""

import pytest

import warpproof as wp

SIGMOID = "float p = 1 / (1 + __expf(-x[0])); "
COUNT = "int at = 0; for (int edge = 1; edge <= {}; ++edge) at += 4 * p >= edge; y[at] = 1;"


def analyze(folder, body, **options):
    (file := folder / "k.cu").write_text(
        f"__global__ void k(const float* x, float* y) {{ {body} }}"
    )
    arrays = ["x=f32[2]:in", "y=f32[4]:zeros"]
    return wp.analyze(file, arrays=arrays, params=["ptr:x", "ptr:y"], **options)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        (SIGMOID + COUNT.format(4), SIGMOID + COUNT.format(3)),
        (SIGMOID + "y[p < 1 ? 0 : 4] = 1;", SIGMOID + "y[p < 2 ? 0 : 4] = 1;"),
        ("y[x[0] + 1e-6f > x[0] ? 0 : 4] = 1;", "y[x[0] * x[0] + 1 > 0 ? 0 : 4] = 1;"),
        ("y[__expf(x[0]) > 0 ? 0 : 4] = 1;", "y[__expf(x[0]) >= 0 ? 0 : 4] = 1;"),
    ],
)
def test_a_fault_that_needs_rounding_is_found(tmp_path, wrong, right):
    report = analyze(tmp_path, wrong)
    assert report.verdict == "out-of-bounds" and "rounding" in report.finding.advice
    assert analyze(tmp_path, wrong, mode="reals").verdict == "clean"
    assert analyze(tmp_path, right).verdict == "clean"


@pytest.mark.parametrize(
    "index",
    ["int(4 / (1 + __expf(-x[0])))", "int((x[0] - floorf(x[0])) * 4)", "x[0] < 1 && x[0] > -1 ? int((x[0] + 1) * 2) : 0"],
)  # fmt: skip
def test_a_gather_at_a_rounded_index(tmp_path, index):
    (file := tmp_path / "k.cu").write_text(
        "__global__ void k(const float* x, const float* w, float* y) { y[0] = w[AT]; }"
    )
    launch = {
        "arrays": ["x=f32[1]:in", "w=f32[4]:in", "y=f32[1]:out"],
        "params": ["ptr:x", "ptr:w", "ptr:y"],
    }
    assert wp.analyze(file, defines=[f"AT={index}"], **launch).verdict == "out-of-bounds"
    assert wp.analyze(file, defines=[f"AT=min(max({index}, 0), 3)"], **launch).verdict == "clean"


def test_a_range_rules_it_out(tmp_path):
    assert analyze(tmp_path, SIGMOID + COUNT.format(4), ranges=5).verdict == "clean"


def test_branches_that_exclude_each_other_do_so_with_any_rounding(tmp_path):
    body = "float p = x[0] * x[1]; if (threadIdx.x ? p < 0.3f : p >= 0.3f) y[0] = threadIdx.x;"
    assert analyze(tmp_path, body, block=2).verdict == "clean"


def test_branches_on_values_that_round_apart_are_not_taken_to_exclude_each_other(tmp_path):
    body = """float p = threadIdx.x ? x[0] * x[1] * 3 : x[0] * 3 * x[1];
        if (threadIdx.x ? p < 0.3f : p >= 0.3f) y[0] = threadIdx.x;"""
    assert analyze(tmp_path, body, block=2, mode="reals").verdict == "clean"
    assert analyze(tmp_path, body, block=2).verdict in ("race", "unknown")
