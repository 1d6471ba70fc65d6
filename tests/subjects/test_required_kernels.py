"""`require_kernel` refuses a kernel that only passes on what PyTorch computed."""

import pytest
import torch

import warpproof as wp

SOURCE = """
__global__ void scale(const float* x, float* y, float by) { y[threadIdx.x] = by * x[threadIdx.x]; }
__global__ void flip(const float* x, float* y) { y[threadIdx.x] = x[7 - threadIdx.x]; }
__global__ void square(const float* x, float* y) {
  y[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x];
}
"""


@pytest.mark.parametrize(
    ("reference", "candidate", "verdict"),
    [
        (torch.square, lambda x, run: run("square", x), "equivalent"),
        (torch.square, lambda x, run: run("scale", x * (x / 2), 2.0), "equivalent"),
        (lambda x: x.flip(0), lambda x, run: run("flip", x), "equivalent"),
        (torch.square, lambda x, run: run("scale", x * x, 1.0), "no-kernel"),
        (torch.square, lambda x, run: run("flip", run("flip", x * x)), "no-kernel"),
        (torch.square, lambda x, run: x * x + run("scale", x, 0.0), "no-kernel"),
        (lambda x: x.flip(0), lambda x, run: run("scale", x.flip(0), 1.0), "no-kernel"),
    ],
)
def test_verdicts(tmp_path, reference, candidate, verdict):
    (file := tmp_path / "k.cu").write_text(SOURCE)

    def run(name, x, *others):
        wp.kernel(file, name)[1, 8](x, y := torch.empty_like(x), *others)
        return y

    report = wp.compare(reference, lambda x: candidate(x, run), torch.empty(8), require_kernel=True)
    assert report.verdict == verdict
