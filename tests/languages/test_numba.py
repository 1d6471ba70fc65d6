"""numba-cuda kernels, called as on a GPU."""

import math

import numpy as np
import pytest
import torch
from numba import cuda, float32

import warpproof as wp
from tests.support.languages import ROWS, softmax, source_lines

TILE = 8
A, B = torch.empty(10, 20), torch.empty(20, 12)


@cuda.jit(device=True)
def total_of(parts):
    total = float32(0)
    for part in parts:
        total += part
    return total


@cuda.jit
def softmax_kernel(x, y, skipped, waits):
    row, lane = cuda.blockIdx.x, cuda.threadIdx.x
    sums = cuda.shared.array(32, float32)
    peak = x[row, 0]
    for column in range(x.shape[1]):
        peak = max(peak, x[row, column])
    own = float32(0)
    for column in range(skipped + lane, x.shape[1], 32):
        own += math.exp(x[row, column] - peak)
    sums[lane] = own
    if waits:
        cuda.syncthreads()
    total = total_of(sums)
    for column in range(lane, x.shape[1], 32):
        y[row, column] = math.exp(x[row, column] - peak) / total


def row_softmax(x, skipped=0, waits=True):
    softmax_kernel[len(x), 32](x, y := torch.empty_like(x), skipped, waits)
    return y


@cuda.jit
def product_kernel(a, b, c, depth):
    left, right = cuda.shared.array((TILE, TILE), float32), cuda.shared.array((TILE, TILE), float32)
    column, row = cuda.grid(2)
    x, y, total = cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
    for start in range(0, depth, TILE):
        left[y, x] = right[y, x] = 0
        if row < a.shape[0] and start + x < depth:
            left[y, x] = a[row, start + x]
        if column < b.shape[1] and start + y < depth:
            right[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    if row < c.shape[0] and column < c.shape[1]:
        c[row, column] = total


def product(a, b, depth=None):
    c = a.new_empty(len(a), b.shape[1])
    product_kernel[(2, 2), (TILE, TILE)](*map(cuda.as_cuda_array, (a, b, c)), depth or len(b))
    return c


@cuda.jit
def scale(x, y, factor):
    at = cuda.grid(1)
    if at < len(x):
        y[at] = x[at] * factor


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_softmax_is_proved_and_a_near_miss_is_not(arch):
    assert wp.assert_equivalent(softmax, row_softmax, ROWS, arch=arch).kernels == ["softmax_kernel"]
    assert wp.compare(softmax, lambda x: row_softmax(x, 1), ROWS, arch=arch).verdict == "different"


@pytest.mark.parametrize("right", [B, torch.empty(12, 21)[:, 1:].T], ids=["plain", "view"])
def test_a_product_is_proved_and_a_near_miss_is_not(right):
    wp.assert_equivalent(torch.matmul, product, A, right)
    assert wp.compare(torch.matmul, lambda a, b: product(a, b, 19), A, right).verdict == "different"


def test_a_race_names_the_users_lines():
    report = wp.analyze(lambda x: row_softmax(x, waits=False), ROWS)
    assert report.verdict == "race"
    assert source_lines(report) == ["sums[lane] = own", "for part in parts:"]


def test_an_overrun_names_the_users_line():
    report = wp.analyze(lambda a, b: product(a, b, 21), A, B)
    assert report.verdict == "out-of-bounds"
    assert source_lines(report) == ["left[y, x] = a[row, start + x]"]


def test_device_arrays_are_made_sliced_and_handed_back():
    def candidate(x):
        half, out = (
            cuda.device_array(len(x), np.float32),
            cuda.to_device(np.ones(len(x), np.float32)),
        )
        scale.forall(len(x), 32)(x, half, np.float32(0.5))
        scale[2, 32](half[1:], out[1:], 6.0)
        cuda.synchronize()
        return torch.as_tensor(out, device="cuda")

    wp.assert_equivalent(
        lambda x: torch.cat([x.new_ones(1), 3 * x[1:]]), candidate, torch.empty(40)
    )


def test_half_precision_links_its_library_and_keeps_its_lines():
    def candidate(x, y):
        scale[1, 64](x, y, np.float16(2))

    x = torch.empty(40, dtype=torch.half)
    assert wp.analyze(candidate, x, x).verdict == "clean"
    assert source_lines(wp.analyze(candidate, x, x[1:].clone())) == ["y[at] = x[at] * factor"]


def test_numpy_examples_go_to_the_device_and_come_back():
    def candidate(x):
        stream, x = cuda.stream(), cuda.to_device(x)
        scale[1, 64, stream](x, y := cuda.device_array_like(x), 2)
        stream.synchronize()
        return y.copy_to_host()

    wp.assert_equivalent(lambda x: 2 * x, candidate, np.zeros(40, np.float32))


def test_a_captured_array_is_unsupported():
    def candidate(x):
        table = cuda.as_cuda_array(x)

        @cuda.jit
        def fill(y):
            y[0] = table[0]

        fill[1, 1](x)

    report = wp.analyze(candidate, torch.empty(4))
    assert report.verdict == "unsupported" and "captures" in report.summary


def test_a_kernel_runs_on_the_stream_that_it_is_given():
    def candidate(x, joins):
        y, side = torch.empty_like(x), torch.cuda.Stream()
        scale[2, 32, cuda.external_stream(side.cuda_stream)](x, y, 2.0)
        if joins:
            torch.cuda.current_stream().wait_stream(side)
        return y + 1

    assert wp.analyze(candidate, torch.empty(40), True).verdict == "clean"
    assert wp.analyze(candidate, torch.empty(40), False).verdict == "race"


@pytest.mark.parametrize(
    ("launch", "verdict", "words"),
    [
        (lambda x: scale[1, 64, 0, 50_000](x, x, 2), "unable-to-launch", "shared memory"),
        (lambda x: scale[0, 64](x, x, 2), "unable-to-launch", "empty grid"),
        (lambda x: scale[1, 64](x, torch.empty(40), 2), "unable-to-launch", "on the CPU"),
        (lambda x: scale[1, 64](x, np.ones(40), 2), "unsupported", "on the host"),
        (lambda x: scale.forall(40)(x, x, 2), "unsupported", "`forall`"),
        (lambda x: cuda.managed_array(40), "unsupported", "not modelled"),
    ],
)
def test_what_a_gpu_would_refuse_or_is_not_modelled(launch, verdict, words):
    report = wp.analyze(launch, torch.empty(40))
    assert report.verdict == verdict and words in report.summary


def test_a_concrete_run_gives_pytorchs_values():
    x = torch.randn(5, 50)
    torch.testing.assert_close(wp.run(row_softmax, x).value, softmax(x))
