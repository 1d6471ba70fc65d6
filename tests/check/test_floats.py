"""The search for inputs that rounding ruins, and the options that steer it."""

import json
import math

import msgspec
import numpy as np
import pytest
import torch
from torch.nn import functional

import warpproof as wp
from tests import support
from tests.support import EXAMPLES, formulas
from warpproof.report import text

X, PTX = torch.empty(3, 20), EXAMPLES / "softmax.ptx"


def naive_softmax(x):
    return x.exp() / x.exp().sum(1, True)


def moments_norm(x):
    mean = x.mean(1, True)
    return (x - mean) * (x.square().mean(1, True) - mean * mean + 1e-5).rsqrt()


def shifted_by_at_least_zero(x):
    weights = (x - x.amax(1, True).relu()).exp()
    return weights / weights.sum(1, True)


def softmax(x):
    return x.softmax(1)


def layer_norm(x):
    return functional.layer_norm(x, x.shape[1:])


def softmaxes(columns=200, **options):
    """The candidate subtracts no maximum, unless the kernels are named."""
    kernels = {"kernel1": "softmax_online", "block": 64, "kernel2": "softmax_naive", "block2": 1}
    arrays = [f"x=f32[{columns}]:in", f"y=f32[{columns}]:out"]
    launch = {"arrays": arrays, "params": ["ptr:x", "ptr:y", f"int:{columns}"]}
    return wp.compare(PTX, PTX, **kernels | launch | options)


@pytest.mark.parametrize(
    ("reference", "candidate", "culprit"),
    [
        (softmax, naive_softmax, "the candidate overflows f32: exp(100) gives inf"),
        (softmax, shifted_by_at_least_zero, "the candidate underflows f32: exp("),
        (layer_norm, moments_norm, "the candidate cancels: "),
        (torch.square, lambda x: x.half().square().float(), "the candidate overflows f16: "),
        (torch.clone, lambda x: x.bfloat16().float(), "the candidate drops bits in bf16: "),
        (lambda x: x.bfloat16().float(), torch.clone, "the reference drops bits in bf16: "),
        (lambda x: x + 1, lambda x: (x * x - 1) / (x - 1), "the candidate has no value: 0 / 0"),
    ],
)
def test_a_fault_names_its_operation_and_its_witness_holds(reference, candidate, culprit):
    report = wp.compare(reference, candidate, X)
    assert (report.verdict, report.status) == ("unstable", 1)
    (event,), witness = report.finding.events, report.witness
    assert event.action.startswith(culprit) and event.location.file == __file__
    ((_, values),) = witness.inputs.items()
    assert all(float(f"{value:.6g}") == value for value in values.values())
    x = torch.zeros(X.numel()).index_put_(
        (torch.tensor([*values]),), torch.tensor([*values.values()])
    )
    really = [side(x.view_as(X)).ravel()[witness.index].item() for side in (reference, candidate)]
    np.testing.assert_allclose(really, [witness.reference, float(witness.candidate)], rtol=1e-6)


def test_a_kernel_s_witness_is_plain_and_runs():
    report = softmaxes()
    assert report.verdict == "unstable" and report.finding.events[0].location.source_line == 8
    assert [value for value in report.witness.inputs["x"].values() if value] == [100]
    assert report.witness.is_replayed and "cupy" in report.witness.snippet


def test_the_reals_leave_rounding_out_and_so_does_voltas_spelling():
    report = softmaxes(mode="reals")
    assert (report.verdict, report.floats, report.warnings) == ("equivalent", {}, [])
    arrays = ["x:0x10000:4:200:in", "y:0x20000:4:200:out"]
    assert softmaxes(arrays=arrays).verdict == "equivalent"
    assert softmaxes(arrays=arrays, mode="floats").verdict == "unstable"


@pytest.mark.parametrize(("mode", "verdict"), [("floats", "unstable"), ("reals", "different")])
def test_a_candidate_with_no_value_is_a_fault_in_either_mode(mode, verdict):
    kernels = {"kernel1": "softmax_naive", "block": 1, "kernel2": "softmax_online", "block2": 64}
    report = softmaxes(20, mode=mode, **kernels)
    assert report.verdict == verdict and "-inf - -inf" in report.finding.events[0].action
    only_at_one_point = formulas.compare("1.0 + 0.0 * x", "s = x + y - 3.25; s / s", mode=mode)
    assert only_at_one_point.verdict == verdict


def test_no_value_on_the_way_is_no_fault_if_a_gpu_comes_to_the_right_one():
    assert (
        formulas.compare("x * x / (1.0 + x * x)", "rcp(1.0 + rcp(x * x))", mode="floats").status
        != 1
    )


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (naive_softmax, softmax),
        (moments_norm, layer_norm),
        (lambda x: x.sum(1), lambda x: x.flip(1).cumsum(1)[:, -1]),
        (lambda x: 1 / x.sum(1), lambda x: 1 / x.cumsum(1)[:, -1]),
        (lambda x: (x / 3).floor(), lambda x: (x * (1 / 3)).floor()),
        (torch.expm1, lambda x: x.exp() - 1),
        (lambda x: x.exp() - 1, torch.expm1),
        (torch.sigmoid, lambda x: 0.5 + 0.5 * (x / 2).tanh()),
    ],
)
def test_no_blame_for_conditioning_or_for_being_more_accurate(reference, candidate):
    assert wp.compare(reference, candidate, X).verdict == "equivalent"


def test_flash_attention_s_fused_exponent_is_not_judged_on_scores_with_no_fraction():
    scores = "u = x * x[1] * 64.0; v = y * x[1] * 64.0; "
    plain = "m = max(u, v); p = exp2((u - m) * 0.3); p / (p + exp2((v - m) * 0.3))"
    fused = "m = -(max(u, v) * 0.3); p = exp2(fma(u, 0.3, m)); cvt_f32_f16(cvt_rn_f16_f32(p)) / (p + exp2(fma(v, 0.3, m)))"  # fmt: skip
    assert formulas.compare(scores + plain, scores + fused, mode="floats").verdict == "equivalent"


def test_an_input_that_the_maximum_misses_is_aimed_at():
    def candidate(x):
        weights = (x - torch.cat([x[:57], x[58:]]).max()).exp()
        return weights / weights.sum()

    witness = wp.compare(lambda x: x.softmax(0), candidate, torch.empty(131)).witness
    assert witness.candidate == "nan" and witness.inputs["x"][57] > 88


def test_a_finite_start_of_a_maximum_meets_scores_below_it():
    def attention(start):
        def function(q, k):
            weights = (q @ k.T - (q @ k.T).amax(1, True).clamp(min=start)).exp()
            return weights / weights.sum(1, True)

        return function

    assert wp.compare(attention(-math.inf), attention(-5e4), X, X).verdict == "unstable"


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (lambda x: x.expm1() / x, lambda x: (x.exp() - 1) / x),
        (lambda x: x.log1p() / x, lambda x: (1 + x).log() / x),
    ],
)
def test_a_careful_routine_keeps_its_accuracy(reference, candidate):
    assert wp.compare(reference, candidate, X).verdict == "unstable"
    assert wp.compare(candidate, reference, X).verdict == "equivalent"


def test_a_value_may_be_kept_in_the_inputs_format_but_a_running_sum_may_not():
    def gradient(kept):
        def function(x, g):
            y = x.float().softmax(1).to(kept).float()
            return (y * (g - (y * g).sum(1, True))).bfloat16()

        return function

    x = X.bfloat16()
    assert (
        wp.compare(gradient(torch.float32), gradient(torch.bfloat16), x, x).verdict == "equivalent"
    )
    assert wp.compare(torch.sum, lambda x: sum(x.ravel()), x).verdict == "unstable"


def test_a_backward_kernel_is_replayed_with_its_gradient_on_the_gpu(tmp_path):
    (
        file := tmp_path / "k.cu"
    ).write_text("""__global__ void k(const float* x, const float* g, float* y) {
        float e = expf(2 * x[0]); y[0] = g[0] * 4 * e / ((e + 1) * (e + 1)); }""")

    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.tanh()

        @staticmethod
        def backward(context, g):
            wp.kernel(file)[1, 1](*context.saved_tensors, g, y := torch.empty_like(g))
            return y

    report = wp.compare(torch.tanh, Tanh.apply, torch.empty(1), backward=True)
    assert report.verdict == "unstable" and report.witness.array.startswith("grad_")


def test_a_padded_gradient_of_one_row_is_an_input_of_its_own_size():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 2)
        backward = staticmethod(lambda _, g: g.as_strided(g.shape, g.stride()) * 2)

    assert wp.compare(lambda x: x * 2, Double.apply, torch.empty(1, 4), backward=True).status == 0


def test_one_element_of_many_is_found():
    def candidate(x):
        y = x * 2
        y[54_321] = x[54_321].bfloat16() * 2 + x[54_321].bfloat16() * 64 - x[54_321] * 64
        return y

    report = wp.compare(lambda x: x * 2, candidate, torch.empty(100_000))
    assert (report.verdict, report.witness.index) == ("unstable", 54_321)


def test_the_largest_errors_are_data_and_words():
    report = wp.compare(torch.clone, lambda x: x.bfloat16().float(), X, tolerance=1e-2, ranges=4)
    found = report.floats["output"]
    assert found.reference == wp.Errors(0, 0) and found.tolerance == 1e-2
    assert 2**-10 < found.candidate.ordinary < 2**-8 and found.candidate.absolute <= 2**-7
    assert "proved finite, and off by at most 0.016" in text.report(report)
    assert msgspec.json.decode(msgspec.json.encode(report), type=wp.Report) == report


def test_a_range_narrows_the_verdict_and_says_so():
    report = softmaxes(ranges={"x": (-20, 20)})
    assert report.verdict == "equivalent" and "for `x` from -20 to 20" in report.summary
    assert report.coverage.limits == {"x": (-20, 20)} and report.floats["y"].is_proved_finite
    assert min(softmaxes(ranges=(90, 95)).witness.inputs["x"].values()) >= 90


@pytest.mark.parametrize("mode", ["floats", "reals"])
def test_a_range_holds_the_witnesses_over_the_reals(mode):
    report = formulas.compare("min(x, 900.0)", "x", ranges=(100, 1000), mode=mode)
    assert report.verdict == "different" and 900 < report.witness.inputs["x"][0] <= 1000
    assert formulas.compare("min(x, 900.0)", "x", ranges=(100, 900), mode=mode).status == 0
    assert formulas.compare("a & 15", "a", ranges={"a": (3, 15)}, mode=mode).status == 0
    assert formulas.compare("a & 15", "a", ranges={"a": (3, 16)}, mode=mode).witness.inputs == {
        "a": {0: 16}
    }


def test_infinities_are_inputs_where_a_side_tests_for_them():
    pair = lambda x: x.nan_to_num(0, 0, 0), torch.clone, X
    assert wp.compare(*pair).witness.candidate in ("inf", "-inf", "nan")
    assert wp.compare(*pair, ranges=100).verdict == "equivalent"
    assert wp.compare(pair[0], lambda x: torch.where(x.isfinite(), x, 0), X).verdict == "equivalent"


def test_a_nan_that_is_dropped_is_a_fault_only_on_request():
    drops, keeps = (lambda x: torch.where(x > 0, x, 0)), (lambda x: torch.where(x < 0, 0, x))
    assert wp.compare(torch.relu, drops, X).verdict == "equivalent"
    assert wp.compare(torch.relu, keeps, X, non_finite=True).verdict == "equivalent"
    witness = wp.compare(torch.relu, drops, X, non_finite=True).witness
    assert (witness.reference, witness.candidate) == ("nan", 0)


@pytest.mark.parametrize("beta", [0.9, 0.99, 0.999, 0.999**3, 0.9999])
def test_the_rounding_of_one_scalar_is_no_difference(beta):
    single = 1 - torch.tensor(beta)
    assert wp.compare(lambda v: v * (1 - beta), lambda v: v * single, X).verdict == "equivalent"
    assert wp.compare(lambda v: v * single, lambda v: v * (1 - beta), X).verdict == "equivalent"
    assert wp.compare(lambda v: v * (1 - beta), lambda v: v * (single * 1.002), X).status == 1


def test_nor_is_what_follows_from_it():
    root = (1 - torch.tensor(0.999) ** 2).sqrt()
    assert wp.compare(lambda v: v / math.sqrt(1 - 0.999**2), lambda v: v / root, X).status != 1


def test_a_dump_keeps_the_mode_and_the_ranges_but_cannot_replay(tmp_path):
    for options, verdict in (
        ({"mode": "reals"}, "equivalent"),
        ({"ranges": 9}, "equivalent"),
        ({}, "unknown"),
    ):
        softmaxes(dump_vcs=tmp_path / "d", **options)
        assert wp.compare(from_dump=tmp_path / "d").verdict == verdict


CASE = """
[[case]]
name = "naive"
arrays = {{ x = {{ type = "f32[200]:in"{} }}, y = "f32[200]:out" }}
reference = [{{ file = "softmax.ptx", kernel = "softmax_online", block = 64, params = ["ptr:x", "ptr:y", "int:200"] }}]
candidate = [{{ file = "softmax.ptx", kernel = "softmax_naive", block = 1, params = ["ptr:x", "ptr:y", "int:200"] }}]
{}
"""


@pytest.mark.parametrize(
    ("own", "line", "flags", "verdict"),
    [
        ("", "", "", "unstable"),
        ("", 'mode = "reals"', "--tolerance 0.1", "equivalent"),
        ("", 'mode = "floats"', "--mode reals", "unstable"),
        ("", "", "--mode reals", "equivalent"),
        (", range = [-5, 5.5]", "", "--range 1000", "equivalent"),
        ("", "range = 5", "", "equivalent"),
        ("", "", "--range x=-5,5", "equivalent"),
        ("", "range = [5, -5]", "", "error"),
        ("", "tolerance = 2", "", "error"),
        ("", 'mode = "reals"\nnon_finite = true', "", "error"),
    ],
)
def test_case_files_and_flags(tmp_path, own, line, flags, verdict):
    (file := tmp_path / "c.toml").write_text(CASE.format(own, line))
    done = support.command(f"verify --json --root examples {flags}", file)
    assert json.loads(done.stdout)["verdict"] == verdict


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"ranges": {"z": 1}},
            "a range was given for `z`, but the inputs that can have one are: x$",
        ),
        ({"ranges": (3, 1)}, "give its low and high ends"),
        ({"ranges": "wide"}, "give its low and high ends"),
        ({"ranges": -(10**400)}, "give its low and high ends"),
        ({"ranges": math.nan}, "give its low and high ends"),
        ({"ranges": (1e39, 1e40)}, "`x` is f32, which has no value in its range"),
        ({"tolerance": -1}, "`tolerance` must be"),
        ({"tolerance": 0.1, "mode": "reals"}, "`tolerance` does not apply to the mode `reals`"),
        ({"ranges": 1, "mode": "bits"}, "`ranges` does not apply to the mode `bits`"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(wp.InputError, match=message):
        wp.compare(softmax, softmax, X, **options)
