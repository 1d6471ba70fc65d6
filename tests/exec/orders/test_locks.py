"""Locks, and loops of compare-and-swap."""

import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp
from tests.exec.orders.conftest import counters, zeros

LOCK = """
__global__ void k(const float* x, int* lock, float* y) {
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();  // acquire
  *y += x[blockIdx.x * blockDim.x + threadIdx.x];
  __threadfence();  // release
  atomicExch(lock, 0);
}
"""
TAKE = "while (atomicCAS(lock, 0, 1)) {}"


def reduced(kernel, blocks, threads=1, reference=torch.sum, **options):
    def candidate(x):
        kernel[blocks, threads](x, counters(2), y := zeros(1))
        return y

    example = torch.empty(blocks * threads)
    return wp.compare(lambda x: reference(x)[None], candidate, example, **options)


@pytest.mark.parametrize("shape", [(40, 1), (2, 16)])
def test_many_sections_that_commute(cuda, shape):
    assert reduced(cuda(LOCK), *shape).verdict == "equivalent"


@pytest.mark.parametrize(
    "edits",
    [
        [(TAKE, "while (atomicExch(lock, 1)) __nanosleep(20);")],
        [(TAKE, "do { while (*(volatile int*)lock) {} } while (atomicCAS(lock, 0, 1));")],
        [("atomicExch(lock, 0)", "*(volatile int*)lock = 0")],
        [
            (TAKE, "int t = atomicAdd(lock + 1, 1); while (*(volatile int*)lock != t) {}"),
            ("atomicExch(lock, 0)", "atomicAdd(lock, 1)"),
        ],
    ],
)
def test_other_locks(cuda, edits):
    assert reduced(cuda(LOCK, *edits), 3).verdict == "equivalent"


@pytest.mark.parametrize(
    ("edit", "verdict"),
    [
        (("__threadfence();  // acquire", ""), "race"),
        (("__threadfence();  // release", ""), "race"),
        (("atomicExch(lock, 0)", "*lock = 0"), "race"),
        ((TAKE, "atomicCAS(lock, 0, 1);"), "race"),
        (("atomicExch(lock, 0)", "if (blockIdx.x != 2) atomicExch(lock, 0)"), "deadlock"),
    ],
)
def test_broken_locks(cuda, edit, verdict):
    assert reduced(cuda(LOCK, edit), 3).verdict == verdict


@pytest.mark.parametrize("section", ["*y = 2 * *y + ", "*y = "])
def test_sections_that_do_not_commute(cuda, section):
    """The reference is what the first order gives."""
    weights = torch.tensor([4.0, 2, 1] if "2" in section else [0.0, 0, 1])
    report = reduced(cuda(LOCK, ("*y += ", section)), 3, reference=lambda x: x @ weights)
    assert (report.verdict, len(report.finding.schedules)) == ("race", 2)


def test_a_sum_under_a_lock_has_no_one_set_of_bits(cuda):
    kernel = cuda(LOCK)

    def side(x):
        kernel[3, 1](x, counters(), y := zeros(1))
        return y

    assert wp.compare(side, side, torch.empty(3), mode="bits").status != 0


@triton.jit
def split_sum(x, y, locks, SPLITS: tl.constexpr, FIRST: tl.constexpr):
    tile, at = tl.program_id(0) // SPLITS, tl.arange(0, 64)
    part = tl.load(x + tl.program_id(0) * 64 + at)
    while tl.atomic_cas(locks + 2 * tile, 0, 1) == 1:
        pass
    count = tl.load(locks + 2 * tile + 1)
    if count >= FIRST:
        part += tl.load(y + tile * 64 + at)
    tl.store(y + tile * 64 + at, part)
    tl.debug_barrier()
    tl.store(locks + 2 * tile + 1, count + 1)
    tl.debug_barrier()
    tl.atomic_xchg(locks + 2 * tile, 0)


@pytest.mark.parametrize(("splits", "first", "verdict"), [(6, 1, "equivalent"), (2, 2, "race")])
def test_split_k_in_triton(splits, first, verdict):
    def candidate(x):
        y = torch.empty(5, 64, device="cuda")
        split_sum[(5 * splits,)](x, y, counters(10), splits, first, num_warps=2)
        return y

    assert wp.compare(lambda x: x.sum(1), candidate, torch.empty(5, splits, 64)).verdict == verdict


SWAP = """
__global__ void k(const float* x, int*, float* y) {
  float v = x[blockIdx.x * blockDim.x + threadIdx.x];
  int old = *(int*)y, seen;
  do {
    seen = old;
    old = atomicCAS((int*)y, seen, __float_as_int(v + __int_as_float(seen)));
  } while (seen != old);
}
"""
PEAK = """
__global__ void k(const float* x, int*, float* y) {
  float v = x[blockIdx.x * blockDim.x + threadIdx.x];
  int old = *(volatile int*)y;
  while (v > __int_as_float(old)) {
    int seen = old;
    old = atomicCAS((int*)y, seen, __float_as_int(v));
    if (old == seen) break;
  }
}
"""


def test_a_loop_of_compare_and_swap_is_one_update(cuda):
    assert reduced(cuda(SWAP), 3, 40).verdict == "equivalent"


@pytest.mark.parametrize("edits", [[], [("if (old == seen) break;", "")]])
def test_a_loop_that_ends_early(cuda, edits):
    report = reduced(cuda(PEAK, *edits), 2, 4, lambda x: x.amax().clamp(min=0))
    assert report.verdict == "equivalent"


@pytest.mark.parametrize(
    "edits",
    [
        [("seen != old", "false")],
        [("seen != old", "seen != old && ++tries < 5"), ("int old", "int tries = 0, old")],
        [("__int_as_float(seen)", "first"), ("  do {", "float first = __int_as_float(old); do {")],
        [("v + __int_as_float(seen)", "v + 2 * __int_as_float(seen)")],
        [
            ("v + __int_as_float(seen)", "v + __int_as_float(seen) + late"),
            ("old = *", "late = 0, old = *"),
            ("  } while", "late = 1; } while"),
        ],
    ],
)
def test_loops_that_are_not_one_update(cuda, edits):
    assert reduced(cuda(SWAP, *edits), 2, 8).verdict == "race"


def test_a_loop_that_ignores_the_old_value_is_an_exchange(cuda):
    kernel = cuda(SWAP, ("v + __int_as_float(seen)", "v"))
    assert reduced(kernel, 1, 3, lambda x: x[2]).verdict == "race"


def test_a_loop_must_end(cuda):
    kernel = cuda(PEAK, ("if (old == seen) break;", ""), ("v >", "v >="))
    assert reduced(kernel, 1, 2, lambda x: x.amax().clamp(min=0)).verdict == "deadlock"


def test_a_stale_seed_is_no_reason_to_give_up(cuda):
    reset = "__syncthreads(); if (!threadIdx.x) *y = -100; __syncthreads(); while (v"
    report = reduced(cuda(PEAK, ("while (v", reset)), 1, 2, lambda x: x.amax().clamp(min=-100))
    assert report.verdict in ("different", "unknown")


def test_giving_up_must_change_nothing(cuda):
    report = reduced(
        cuda(PEAK, ("old == seen", "old != seen")), 2, 8, lambda x: x.amax().clamp(min=0)
    )
    assert report.verdict == "race"


@pytest.mark.parametrize("type", ["__nv_bfloat16", "__nv_bfloat162"])
def test_cudas_own_atomic_add_for_bf16(cuda, type):
    kernel = cuda(
        f"""#include <cuda_bf16.h>
        __global__ void k(const {type}* x, {type}* y) {{
          atomicAdd(y + threadIdx.x, x[blockIdx.x * blockDim.x + threadIdx.x]);
        }}"""
    )

    def candidate(x):
        kernel[3, 4 if type.endswith("2") else 8](x, y := zeros(8, torch.bfloat16))
        return y

    example = torch.empty(3, 8, dtype=torch.bfloat16)
    assert wp.compare(lambda x: x.sum(0), candidate, example).verdict == "equivalent"
