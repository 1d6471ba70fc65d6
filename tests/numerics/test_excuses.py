"""Each excuse for an error has a near miss that it does not cover."""

import pytest
import torch

import warpproof as wp


def test_cancellation_of_the_candidates_own_is_not_excused():
    def shifted(x):
        return (x[0] + 300) - (x[1] + 300)

    example = torch.empty(2, 8, dtype=torch.bfloat16)
    assert wp.compare(lambda x: x[0] - x[1], shifted, example).verdict == "unstable"


def test_an_exponent_in_a_narrow_format_is_not_excused():
    def narrow(x):
        return (x * 3).bfloat16().float().softmax(0)

    assert wp.compare(lambda x: (x * 3).softmax(0), narrow, torch.empty(8)).verdict == "unstable"


def test_a_candidates_own_test_for_infinity_is_no_padding():
    def guarded(x):
        return torch.where(x.abs() == torch.inf, torch.nan, x.tanh())

    assert wp.compare(torch.tanh, guarded, torch.empty(4)).verdict == "unstable"


ZEROS = """
extern "C" __global__ void k(const float *x, float *y) {
    int t = threadIdx.x;
    float peak = x[t];
    for (int i = 1; i < 4; ++i) peak = peak > x[(t + i) %% 4] ? peak : x[(t + i) %% 4];
    y[0] = peak;
    y[1] = %s;
}
"""


@pytest.mark.parametrize(
    ("zero", "is_clean"), [("0.0f", True), ("t + x[4] > 1 ? 0.0f : -0.0f", False)]
)
def test_one_pick_excuses_no_other_pair_of_zeros(tmp_path, zero, is_clean):
    (path := tmp_path / "k.cu").write_text(ZEROS % zero)
    kernel = wp.kernel(path)
    report = wp.analyze(lambda x: kernel[1, 4](x, x.new_empty(2)), torch.empty(5))
    assert (report.verdict == "clean") == is_clean
