"""Barriers across the grid, in libraries, and under conditions on the inputs."""

import pytest
import torch

import warpproof as wp
from tests.exec.orders.conftest import counters, zeros

GRID = """
#include <cooperative_groups.h>
__device__ void meet(unsigned* count, int lap) { cooperative_groups::this_grid().sync(); }
__global__ void k(const float* x, unsigned* count, float* a, float* y) {
  int i = blockIdx.x * 32 + threadIdx.x, n = gridDim.x * 32;
  y[i] = x[i];
  meet(count, 1);
  a[i] = y[(i + 32) % n];
  meet(count, 2);
  y[i] = a[(i + 32) % n];
}
"""
SYNC = "cooperative_groups::this_grid().sync();"
BY_HAND = (
    SYNC,
    """__syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(count, 1);
      while (*(volatile unsigned*)count < lap * gridDim.x) {}
      __threadfence();
    }
    __syncthreads();""",
)


def rolled(kernel, blocks):
    def candidate(x):
        kernel[blocks, 32](x, counters(), torch.empty_like(x), y := torch.empty_like(x))
        return y

    return wp.compare(lambda x: x.roll(-64), candidate, torch.empty(32 * blocks))


def test_grid_sync(cuda):
    assert rolled(cuda(GRID), 40).verdict == "equivalent"
    assert rolled(cuda(GRID, ("meet(count, 2);", "")), 3).verdict == "race"
    assert rolled(cuda(GRID, ("meet(count, 2);", "if (blockIdx.x) meet(count, 2);")), 3).status == 1
    assert rolled(cuda(GRID), 4000).verdict == "unable-to-launch"


def test_a_barrier_by_hand(cuda):
    assert rolled(cuda(GRID, BY_HAND, cooperative=True), 40).verdict == "equivalent"
    assert rolled(cuda(GRID, BY_HAND), 3).verdict == "deadlock"


@pytest.mark.parametrize(
    ("edit", "verdict"),
    [
        (("< lap * gridDim.x", "!= lap * gridDim.x"), "deadlock"),
        (("lap * gridDim.x", "lap * gridDim.x - 1"), "race"),
    ],
)
def test_a_barrier_that_miscounts(cuda, edit, verdict):
    assert rolled(cuda(GRID, BY_HAND, edit, cooperative=True), 3).verdict == verdict


TILES = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void k(const float* x, float* y) {
  auto tile = cg::tiled_partition<WIDTH>(cg::this_thread_block());
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = cg::reduce(tile, x[i], cg::plus<float>());
  if (tile.thread_rank() == 0) y[i / WIDTH] = sum;
}
"""


@pytest.mark.parametrize(("width", "threads"), [(64, 128), (128, 128)])
def test_wide_tiles(cuda, width, threads):
    kernel = cuda(TILES, ("WIDTH", str(width)))

    def candidate(x):
        kernel[2, threads](x, y := zeros(len(x)))
        return y

    example = torch.empty(2 * threads // width, width)
    assert wp.compare(lambda x: x.sum(1), candidate, example, timeout=60).verdict == "equivalent"


PIPELINE = """
#include <cooperative_groups.h>
#include <cuda/pipeline>
__global__ void k(const float* x, float* y) {
  __shared__ float stage[2][128];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cooperative_groups::this_thread_block();
  auto pipe = cuda::make_pipeline(block, &state);
  for (int t = 0; t < 4; ++t) {
    pipe.producer_acquire();
    cuda::memcpy_async(block, stage[t % 2], x + 128 * t, 512, pipe);
    pipe.producer_commit();
    pipe.consumer_wait();
    y[128 * t + threadIdx.x] = stage[t % 2][127 - threadIdx.x];
    pipe.consumer_release();
  }
}
"""
DEVICE_BARRIER = """
#include <cuda/atomic>
__global__ void k(const float* x, float* y, int* word) {
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(*word);
  if (blockIdx.x == 0) { y[0] = x[0]; flag.store(1, cuda::memory_order_release); }
  else { flag.wait(0, cuda::memory_order_acquire); y[1] = y[0]; }
}
"""


def test_a_pipeline(cuda):
    def verdict(kernel):
        def candidate(x):
            kernel[1, 128](x, y := torch.empty_like(x))
            return y

        return wp.compare(lambda x: x.flip(1), candidate, torch.empty(4, 128)).verdict

    assert verdict(cuda(PIPELINE)) == "equivalent"
    assert verdict(cuda(PIPELINE, ("pipe.consumer_wait();", ""))) == "race"


@pytest.mark.parametrize(
    ("meeting", "verdict"), [("arrive_and_wait()", "equivalent"), ("arrive()", "race")]
)
def test_a_barrier_whose_first_try_is_peeled(cuda, meeting, verdict):
    kernel = cuda(f"""#include <cuda/barrier>
    __global__ void k(const float* x, float* y) {{
      __shared__ float staged[64];
      __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
      if (!threadIdx.x) init(&barrier, 64);
      __syncthreads();
      staged[threadIdx.x] = x[threadIdx.x];
      (void)barrier.{meeting};
      y[threadIdx.x] = staged[63 - threadIdx.x];
    }}""")

    def candidate(x):
        kernel[1, 64](x, y := zeros(64))
        return y

    assert wp.compare(lambda x: x.flip(0), candidate, torch.empty(64)).verdict == verdict


@pytest.mark.parametrize(("order", "verdict"), [("acquire", "equivalent"), ("relaxed", "race")])
def test_a_wait_that_backs_off(cuda, order, verdict):
    kernel = cuda(DEVICE_BARRIER, ("order_acquire", f"order_{order}"))

    def candidate(x):
        kernel[2, 1](x, y := zeros(2), counters())
        return y

    assert wp.compare(lambda x: x.repeat(2), candidate, torch.empty(1)).verdict == verdict


GUARDED = """
__global__ void k(const float* x, const float* gate, float* y) {
  __shared__ float s[64];
  int i = blockIdx.x * 64 + threadIdx.x;
  s[threadIdx.x] = x[i];
  float v = 0;
  if (gate[blockIdx.x] > 0) {
    __syncthreads();
    v = __shfl_xor_sync(~0u, s[63 - threadIdx.x], 0);
    __syncthreads();  // second
  }
  s[threadIdx.x] = v;
  y[i] = v;
  // end
}
"""


def gated(kernel):
    def candidate(x, gate):
        kernel[2, 64](x, gate, y := torch.empty_like(x))
        return y

    def reference(x, gate):
        return x.flip(1).where(gate > 0, 0)

    return wp.compare(reference, candidate, torch.empty(2, 64), torch.ones(2, 1))


def test_a_barrier_under_a_uniform_condition(cuda):
    report = gated(cuda(GUARDED))
    assert (report.verdict, report.coverage.kept) == ("equivalent", ())


@pytest.mark.parametrize(
    "edits",
    [
        [("__syncthreads();  // second", "")],
        [("  s[threadIdx.x] = v;", ""), ("// end", "if (s[63 - threadIdx.x] == 77) y[i] = 1;")],
        [
            (
                "  s[threadIdx.x] = v;",
                "s[63 - threadIdx.x] = v; __syncthreads(); v = s[63 - threadIdx.x];",
            )
        ],
    ],
)
def test_it_orders_nothing_where_it_is_skipped(cuda, edits):
    alive = "y[i] = v;", "y[i] = v; if (gate[0] == 123) y[i] = ((volatile float*)s)[threadIdx.x];"
    assert gated(cuda(GUARDED, *edits, alive)).verdict == "race"
