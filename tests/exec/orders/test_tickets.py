"""Counters whose results decide what a thread does: the last block, queues and look-back scans."""

import pytest
import torch

import warpproof as wp
from tests.exec.orders.conftest import counters, zeros

LAST = """
__global__ void k(const float* x, float* parts, int* tickets, float* y) {
  __shared__ int ticket;
  float v = x[blockIdx.x * 32 + threadIdx.x];
  for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
  if (threadIdx.x == 0) parts[blockIdx.x] = v;
  __threadfence();  // release
  __syncthreads();
  if (threadIdx.x == 1) ticket = atomicAdd(tickets, 1);
  __syncthreads();
  if (ticket != gridDim.x - 1) return;
  __threadfence();  // acquire
  if (threadIdx.x) return;
  float sum = 0;
  for (int b = 0; b < gridDim.x; ++b) sum += parts[b];
  *y = sum;
  *tickets = 0;
}
"""
RELEASE, ACQUIRE = "__threadfence();  // release", "__threadfence();  // acquire"


def total(kernel, blocks, **options):
    def candidate(x):
        kernel[blocks, 32](x, zeros(blocks), counters(), y := zeros(1))
        return y

    return wp.compare(lambda x: x.sum()[None], candidate, torch.empty(32 * blocks), **options)


def test_the_last_of_many_blocks(cuda):
    assert total(cuda(LAST), 100).verdict == "equivalent"


@pytest.mark.parametrize(
    ("edit", "advice"),
    [
        ((RELEASE, ""), "add `__threadfence()` before"),
        ((ACQUIRE, ""), "add `__threadfence()` after"),
        ((RELEASE, "__threadfence_block();"), "widen the scope"),
        ((RELEASE, "if (blockIdx.x != 5) __threadfence();"), "add `__threadfence()` before"),
        (("atomicAdd(", "atomicAdd_block("), "scope"),
        (("gridDim.x - 1", "gridDim.x - 2"), ""),
    ],
)
def test_a_missing_fence_is_named(cuda, edit, advice):
    report = total(cuda(LAST, edit), 6)
    assert report.verdict == "race"
    assert advice in report.finding.advice


def test_a_fence_that_is_not_sc_does_not_reach_past_a_barrier(cuda):
    """It makes a pattern only with its own thread's atomic."""
    weaker = RELEASE, 'asm volatile("fence.acq_rel.gpu;" ::: "memory");'
    assert total(cuda(LAST, weaker), 3).verdict == "race"


def test_a_last_block_that_knows_itself(cuda):
    own = "sum += parts[b]", "sum += b == blockIdx.x ? v : parts[b]"
    assert total(cuda(LAST, own), 12).verdict == "equivalent"


def test_a_result_that_holds_only_for_some_last_blocks(cuda):
    """The first order is right. Both schedules replay."""
    kernel = cuda(LAST, ("*y = sum;", "*y = blockIdx.x == 1 ? 0 : sum;"))
    report = total(kernel, 4)
    assert report.verdict == "race"
    assert "`output[0]` depends on the order" in report.summary

    def candidate(x):
        kernel[4, 32](x, zeros(4), counters(), y := zeros(1))
        return y

    one, other = (
        wp.run(candidate, torch.empty(128), replay=report.witness, schedule=it).value.item()
        for it in report.finding.schedules
    )
    assert (one == 0) != (other == 0)


@pytest.mark.parametrize("schedule", ["lockstep", "reversed", "random:3"])
def test_a_run_assumes_no_fence(cuda, schedule):
    def verdict(kernel):
        def candidate(x):
            kernel[4, 32](x, zeros(4), counters(), zeros(1))

        return wp.run(candidate, torch.ones(128), schedule=schedule).report.verdict

    assert [verdict(cuda(LAST, *it)) for it in ([], [(RELEASE, "")], [(ACQUIRE, "")])] == [
        "ran",
        "race",
        "race",
    ]


QUEUE = """
__global__ void k(const float* x, int* next, float* y, int tiles) {
  __shared__ int tile;
  float carried = 0;
  while (true) {
    if (threadIdx.x == 0) tile = atomicAdd(next, 1);
    __syncthreads();
    int t = tile;
    if (t >= tiles) break;
    y[t * 32 + threadIdx.x] = 2 * x[t * 32 + threadIdx.x];
    __syncthreads();  // again
  }
}
"""
BY_THREADS = """
__global__ void k(const float* x, int* next, float* y, int tiles) {
  for (int i; (i = atomicAdd(next, 1)) < 32 * tiles;) y[i] = 2 * x[i];
}
"""


def doubled(kernel, blocks=6, tiles=40, **options):
    def candidate(x):
        kernel[blocks, 32](x, counters(), y := torch.empty_like(x), tiles)
        return y

    return wp.compare(lambda x: 2 * x, candidate, torch.empty(32 * tiles), **options)


def test_a_queue(cuda):
    assert doubled(cuda(QUEUE)).verdict == "equivalent"


def test_a_queue_for_threads(cuda):
    assert doubled(cuda(BY_THREADS), 2, 5).verdict == "equivalent"


@pytest.mark.parametrize(
    "edits",
    [
        [("__syncthreads();  // again", "")],
        [
            ("= 2 * x", "= carried + 2 * x"),
            ("__syncthreads();  // again", "carried = t == 1; __syncthreads();"),
        ],
        [("= 2 * x", "= (blockIdx.x == 0 && t == 1 ? 3 : 2) * x")],
    ],
)
def test_a_queue_that_is_right_in_some_orders(cuda, edits):
    assert doubled(cuda(QUEUE, *edits), 2, 3).verdict == "race"


FLAGS = """
__global__ void k(const float* x, volatile int* flags, float* totals, float* y) {
  int b = blockIdx.x;
  if (b) { while (!flags[b - 1]) {} __threadfence(); }
  y[b] = totals[b] = x[b] + (b ? totals[b - 1] : 0);
  __threadfence();
  flags[b] = 1;
}
"""


def scanned(kernel, blocks=20):
    def candidate(x):
        kernel[blocks, 1](x, counters(blocks), zeros(blocks), y := torch.empty_like(x))
        return y

    return wp.compare(lambda x: x.cumsum(0), candidate, torch.empty(blocks))


def test_waiting_for_a_lower_block_is_an_assumption(cuda):
    report = scanned(cuda(FLAGS))
    assert report.verdict == "equivalent"
    assert "blocks start in the order of their numbers" in report.assumptions


def test_waiting_for_a_higher_block_needs_a_cooperative_launch(cuda):
    backwards = "b = blockIdx.x", "b = gridDim.x - 1 - blockIdx.x"
    report = scanned(cuda(FLAGS, backwards))
    assert (report.verdict, "need not be resident" in report.summary) == ("deadlock", True)
    assert scanned(cuda(FLAGS, backwards, cooperative=True)).verdict == "equivalent"


def test_tiles_by_ticket_need_no_assumption(cuda):
    drawn = "b = blockIdx.x", "b = atomicAdd((int*)flags + gridDim.x - 1, 1)"
    report = scanned(cuda(FLAGS, drawn, ("flags[b] = 1", "if (b + 1 < gridDim.x) flags[b] = 1")))
    assert report.verdict == "equivalent"
    assert not any("blocks start" in it for it in report.assumptions)


def test_a_wait_on_two_cells_must_not_need_a_higher_block(cuda):
    backwards = "b = blockIdx.x", "b = gridDim.x - 1 - blockIdx.x"
    aborts = "while (!flags[b - 1]) {}", "while (!flags[b - 1]) if (flags[b]) return;"
    assert "need not be resident" in scanned(cuda(FLAGS, backwards, aborts), 2).summary


@pytest.mark.parametrize(("vote", "verdict"), [("all", "equivalent"), ("any", "race")])
def test_lanes_that_wait_for_different_flags(cuda, vote, verdict):
    kernel = cuda(f"""__global__ void k(const float* x, volatile int* flags, float* w, float* y) {{
      int b = blockIdx.x, t = threadIdx.x;
      if (b < 2) {{ if (!t) {{ w[b] = x[b]; __threadfence(); flags[b] = 1; }} return; }}
      while (!__{vote}_sync(3, flags[t])) {{}}
      __threadfence();
      __syncwarp(3);
      if (!t) *y = w[0] + w[1];
    }}""")

    def candidate(x):
        kernel[3, 2](x, counters(2), zeros(2), y := zeros(1))
        return y

    assert wp.compare(lambda x: x.sum()[None], candidate, torch.empty(2)).verdict == verdict


def test_a_flag_that_is_never_set(cuda):
    assert scanned(cuda(FLAGS, ("flags[b] = 1", "flags[b] = b != 2"))).verdict == "deadlock"


def test_a_wait_that_gives_up(cuda):
    impatient = "while (!flags[b - 1]) {}", "for (int n = 0; n < 3 && !flags[b - 1]; ++n) {}"
    assert scanned(cuda(FLAGS, impatient), 2).verdict == "race"
