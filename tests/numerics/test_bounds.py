"""What is proved of a candidate's rounding, each beside a near miss of which it is not."""

import runpy

import numpy as np
import pytest
import torch

import warpproof as wp
from tests.support import ROOT, formulas
from warpproof.numerics import intervals
from warpproof.report import text

STUDY = runpy.run_path(str(ROOT / "scripts/float_bounds.py"))
HALF = "cvt_f32_f16(cvt_rn_f16_f32({}))".format
ONLINE = "m = max(x, y); s = exp2(x - m) + exp2(y - m); n = max(m, z); 1.0 / ({} + exp2(z - n))"
FINITE = {
    "a shifted exponent": ("exp2(x - max(x, y))", "exp2(z - max(x, y))"),
    "a scaled one": ("exp2(fma(x, 1.5, -(max(x, y) * 1.5)))", "exp2(fma(x, 1.5, -max(x, y)))"),
    "the sign of the scale": ("exp2((x - max(x, y)) * 1.5)", "exp2((x - max(x, y)) * -1.5)"),
    "a total of at least 1": (
        "m = max(x, y); 1.0 / (exp2(x - m) + exp2(y - m))",
        "m = max(x, y); 1.0 / (exp2(x - m) + exp2(x - m))",
    ),
    "a floor under the maximum": (
        "m = max(max(x, y), -20000.0); 1.0 / (exp2(x - m) + exp2(y - m))",
        "m = max(max(x, y), 0.0); 1.0 / (exp2(x - m) + exp2(y - m))",
    ),
    "a running total": (ONLINE.format("s * exp2(m - n)"), ONLINE.format("s * exp2(x - n)")),
    "a weighted mean": tuple(
        f"m = max(x, y); p = exp2(x - m); q = exp2(y - m); {HALF(f'(p * z + {last} * z) / (p + q) * 6.0')}"
        for last in ("q", "p")
    ),
    "a square": ("sqrt(x * x + 1.0)", "sqrt(x * y + 1.0)"),
    "a norm": tuple(HALF(f"{top} * rsqrt(x * x + y * y + 0.0001)") for top in "xz"),
    "a largest size": tuple(HALF(f"{top} / max(max(abs(x), abs(y)), 0.0001)") for top in "xz"),
    "a guard": ("x if x > 20.0 else lg2(1.0 + exp2(x))", "x if x > 200.0 else lg2(1.0 + exp2(x))"),
    "a clamp": (HALF("min(x * x, 65504.0)"), HALF("min(x * x, 65600.0)")),
    "a harmless overflow": ("1.0 / (1.0 + exp2(x))", "exp2(x) / (1.0 + exp2(x))"),
}  # fmt: skip


def accuracy(formula, **options):
    return formulas.compare(formula, formula, mode="floats", **options).floats["out"]


@pytest.mark.parametrize("name", FINITE)
def test_finiteness_is_proved_and_not_of_a_near_miss(name):
    right, miss = map(accuracy, FINITE[name])
    assert right.is_proved_finite and right.candidate.absolute <= right.bound
    assert not miss.is_proved_finite and miss.bound is None


def test_a_bound_is_for_every_element():
    one_differs = "x * x * (100000000000000000000000000000000.0 if t == 37 else 1.0)"
    assert accuracy(one_differs, block=37).is_proved_finite
    assert not accuracy(one_differs, block=64).is_proved_finite


@pytest.mark.parametrize(
    "formula", ["cvt_rpi_ftz_f32_f32(x)", "1.0 if setp_gt_ftz_f32(x, 0.0) else 0.0"]
)
def test_a_flushed_operand_is_an_error(formula):
    assert accuracy(formula).bound >= 1 and accuracy(formula.replace("_ftz", "")).bound == 0


def test_a_product_that_ptxas_may_fuse_can_pass_its_own_maximum():
    shifted = "s = mul_f32(x * x[1], y); exp2(s - max(s, z))"
    assert accuracy(shifted, ranges=10).is_proved_finite and not accuracy(shifted).is_proved_finite


def test_an_exponential_is_at_most_the_sum_that_it_is_in():
    inside, outside = (
        accuracy(f"exp2({top}) / (exp2(x) + exp2(y))", ranges=20).bound for top in "xz"
    )
    assert inside < 1e-5 < 1 < outside


def test_a_bound_follows_the_range():
    assert accuracy("x * y", ranges=1).bound < 1e-7 < 1 < accuracy("x * y").bound


@pytest.mark.parametrize("name", STUDY["CHECKS"])
def test_the_example_kernels_are_finite_and_their_runs_are_within_the_bounds(name):
    found = STUDY["check"](name, torch.float16).floats["output"]
    assert found.is_proved_finite and found.candidate.absolute <= found.bound
    (formula, shapes), random = STUDY["CHECKS"][name], np.random.default_rng(0)
    inputs = [torch.tensor(random.uniform(-10, 10, shape)).half() for shape in shapes]
    kernel = STUDY["KERNELS"][name]
    names = kernel.__code__.co_varnames
    run = wp.run(kernel, *inputs, load={key: it.numpy() for key, it in zip(names, inputs)})
    exact = formula(*(tensor.double() for tensor in inputs)).numpy()
    assert 0 < abs(run.arrays["output"] - exact).max() <= found.bound


def test_there_is_no_bound_where_pytorch_picks_the_order():
    report = wp.compare(lambda x: x.sum(), lambda x: x.flip(0).sum(), torch.empty(9))
    assert report.verdict == "equivalent" and not report.floats["output"].is_proved_finite
    assert "only searched, not proved" in text.report(report)


def test_a_bound_that_the_search_passes_is_withdrawn(monkeypatch):
    monkeypatch.setattr(intervals, "perturbed", lambda value, *_: value)
    report = formulas.compare("x * y", "y * x", mode="floats")
    assert report.floats["out"].bound is None and "a fault in warpproof" in report.warnings[0]
