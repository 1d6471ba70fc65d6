"""One kernel that sums rows, with `tl.sum` or with the balanced sum."""

import torch
import triton
import triton.language as tl

import warpproof as wp
from warpproof.tune.balanced import balanced_sum, with_block_sum


@triton.jit
def _block(x, n, at, SQUARES: tl.constexpr):
    values = tl.load(x + at, at < n, 0.0)
    return values * values if SQUARES else values


@triton.jit
def row_kernel(
    x,
    y,
    n,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    BALANCED: tl.constexpr,
    VECTOR: tl.constexpr,
    SQUARES: tl.constexpr,
):
    x, at = x + tl.program_id(0) * n, tl.arange(0, BLOCK)
    if BLOCKS == 1:
        values = _block(x, n, at, SQUARES)
        total = balanced_sum(values, VECTOR) if BALANCED else tl.sum(values.to(y.dtype.element_ty))
    elif BALANCED:
        sums = tl.zeros([BLOCKS], y.dtype.element_ty)
        for index in range(tl.cdiv(n, BLOCK)):
            sums = with_block_sum(sums, index, _block(x, n, index * BLOCK + at, SQUARES), VECTOR)
        total = balanced_sum(sums)
    else:
        total = tl.zeros([], y.dtype.element_ty)
        for index in range(tl.cdiv(n, BLOCK)):
            total += tl.sum(_block(x, n, index * BLOCK + at, SQUARES).to(total.dtype))
    tl.store(y + tl.program_id(0), total)


def row_sums(x, block, warps, is_balanced=True, vector=None, squares=False):
    rows, n = x.shape
    y = torch.empty(rows, dtype=torch.promote_types(x.dtype, torch.float32), device="cuda")
    blocks = triton.next_power_of_2(triton.cdiv(n, block))
    row_kernel[(rows,)](x, y, n, block, blocks, is_balanced, vector, squares, num_warps=warps)
    return y


def instructions(x, *knobs, **switches):
    """How many the threads execute in all."""
    report = wp.analyze(lambda x: row_sums(x, *knobs, **switches), x, profile=True)
    assert report.profile, report.summary
    return sum(sum(counts.values()) for counts in report.profile.values())
