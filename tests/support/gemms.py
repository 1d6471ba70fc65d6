"""Triton GEMMs as people write them, with switches for what decides their bits."""

from functools import partial

import torch
import triton
import triton.language as tl

LOOSE = tl.constexpr("mul.f32 $0, $1, $2;")


@triton.jit
def gemm_kernel(
    a,
    b,
    c,
    m,
    n,
    k,
    STYLE: tl.constexpr,
    SPLITS: tl.constexpr,
    INTERLEAVED: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    split, share = tl.program_id(2), tl.cdiv(k, SPLITS)
    if INTERLEAVED:
        start, stop, stride = split * BLOCK_K, k, SPLITS * BLOCK_K
    else:
        start, stop, stride = split * share, tl.minimum(k, (split + 1) * share), BLOCK_K
    total = tl.zeros((TILE, TILE), tl.float16 if STYLE == "half" else tl.float32)
    for first in range(start, stop, stride):
        at = first + tl.arange(0, BLOCK_K)
        x = tl.load(a + rows * k + at[None, :], (rows < m) & (at[None, :] < stop), 0.0)
        y = tl.load(b + at[:, None] * n + columns, (columns < n) & (at[:, None] < stop), 0.0)
        if STYLE == "outer":
            total += x.to(tl.float32) * y.to(tl.float32)
        elif STYLE == "loose":
            factors = [x.to(tl.float32), y.to(tl.float32)]
            total += tl.inline_asm_elementwise(LOOSE, "=f,f,f", factors, tl.float32, True, 1)
        elif STYLE == "ieee":
            total = tl.dot(x.to(tl.float32), y.to(tl.float32), total, input_precision="ieee")
        elif STYLE == "rna":
            x = tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [x], x.dtype, True, 1)
            y = tl.inline_asm_elementwise("cvt.rna.tf32.f32 $0, $1;", "=r,r", [y], y.dtype, True, 1)
            total = tl.dot(x, y, total)
        else:
            total = tl.dot(x, y, total, out_dtype=total.dtype)
    if STYLE == "truncated":
        total = total.to(c.dtype.element_ty, fp_downcast_rounding="rtz")
    tl.store(c + (split * m + rows) * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def merge_kernel(parts, c, size, SPLITS: tl.constexpr, MERGE: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    parts, mask = parts + at, at < size
    if MERGE == "pairs":
        first = tl.load(parts, mask) + tl.load(parts + 2 * size, mask)
        total = first + (tl.load(parts + size, mask) + tl.load(parts + 3 * size, mask))
    else:
        total = tl.zeros((256,), tl.float32)
        for split in range(SPLITS):
            total += tl.load(parts + split * size, mask)
    if MERGE == "atomic":
        tl.atomic_add(c + at % 16, total, mask)
    else:
        tl.store(c + at, total, mask)


def gemm(
    a,
    b,
    *,
    style="dot",
    splits=1,
    interleaved=False,
    partials=torch.float32,
    merge="in turn",
    output=None,
    tile=32,
    block_k=32,
    **options,
):
    (m, k), n = a.shape, b.shape[1]
    c = torch.zeros(m, n, dtype=output or a.dtype, device="cuda")
    parts = c if splits == 1 else torch.empty(splits, m, n, dtype=partials, device="cuda")
    grid = triton.cdiv(m, tile), triton.cdiv(n, tile), splits
    gemm_kernel[grid](a, b, parts, m, n, k, style, splits, interleaved, tile, block_k, **options)
    if merge == "torch":
        return parts.sum(0)
    if splits > 1:
        merge_kernel[(triton.cdiv(m * n, 256),)](parts, c, m * n, splits, merge)
    return c


def matrices(dtype, k, m=32, n=16):
    return torch.zeros(m, k, dtype=dtype), torch.zeros(k, n, dtype=dtype)


def case(dtype, k, arch="sm_80", **switches):
    return partial(gemm, **switches), matrices(dtype, k), arch


GEMMS = {
    "fma": case(torch.float32, 48, style="ieee", block_k=16),
    "fma, padded": case(torch.float32, 37, style="ieee", block_k=16),
    "mul+add, 2 parts": case(
        torch.float32, 24, style="outer", block_k=1, splits=2, enable_fp_fusion=False
    ),
    "mma f16": case(torch.float16, 64),
    "mma f16, f16 accumulator": case(torch.float16, 64, style="half"),
    "mma f16, 3 parts in f16": case(torch.float16, 96, splits=3, partials=torch.float16),
    "mma bf16, truncated": case(torch.bfloat16, 64, style="truncated"),
    "mma tf32, 4 parts in pairs": case(
        torch.float32, 128, splits=4, interleaved=True, merge="pairs", block_k=16
    ),
    "mma tf32, rounded inputs": case(torch.float32, 32, style="rna"),
    "wgmma bf16, 2 parts": case(torch.bfloat16, 128, "sm_90", splits=2, tile=64),
    "wgmma e4m3": case(torch.float8_e4m3fn, 64, "sm_90", tile=64, output=torch.float32),
}
"""Each is a function, its examples, and an architecture."""
