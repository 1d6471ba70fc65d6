"""What generated CUDA writes where PyTorch has something slightly else, each with a near miss."""

import pytest
import torch
from torch.nn import functional

import warpproof as wp

KERNEL = """__global__ void k(const float* x, const bool* mask, float* y) {{
  float v = x[threadIdx.x], sum = 0;
  {}
  y[threadIdx.x] = v;
}}"""
MASKED = "for (int i = 0; i <= threadIdx.x; ++i) if ({}mask[i]) sum += x[i]; v = sum;"
SMOOTH = """
  for (int i = 0; i < 24; ++i) v = x[i], sum += fabsf(v) < 1 ? 0.5f * v * {} : fabsf(v) - 0.5f;
  v = sum;"""


def smooth(x, _):
    return functional.smooth_l1_loss(x, 0 * x, reduction="sum").expand(24)


@pytest.mark.parametrize(
    ("reference", "statement", "right", "wrong"),
    [
        (lambda x, _: (x * x + 1e-5).rsqrt(), "v = rsqrtf(v * v + {});", "1e-5", "1.1e-5"),
        (lambda x, _: (x / 2).tanh(), "v = tanhf(v * 0.25 * {});", "sqrt(4.0)", "-sqrt(4.0)"),
        (lambda x, _: (x * 0.3).tanh(), "v = tanhf(v * {});", "0.3", "-0.3"),
        (lambda x, mask: (x * mask).cumsum(0), MASKED, "", "!"),
        (smooth, SMOOTH, "v", "fabsf(v)"),
    ],
)
def test_it_is_proved_and_its_near_miss_is_not(tmp_path, reference, statement, right, wrong):
    def verdict(part):
        (file := tmp_path / "k.cu").write_text(KERNEL.format(statement.format(part)))

        def candidate(x, mask):
            wp.kernel(file)[1, 24](x, mask, y := torch.empty_like(x))
            return y

        examples = torch.empty(24), torch.empty(24, dtype=torch.bool)
        return wp.compare(reference, candidate, *examples, mode="reals").verdict

    assert [verdict(right), verdict(wrong)] == ["equivalent", "different"]
