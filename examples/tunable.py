"""Six Triton kernels whose host functions take a config, for `warpproof.classes`."""

import torch
import triton
import triton.language as tl


@triton.jit
def swish_kernel(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    first = tl.load(x + at, mask=at < count).to(tl.float32)
    second = tl.load(y + at, mask=at < count).to(tl.float32)
    tl.store(out + at, first / (1 + tl.exp(-first)) * second + 0.5, mask=at < count)


def swish(x, y, BLOCK=256, **options):
    out = torch.empty_like(x)
    swish_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, y, out, x.numel(), BLOCK, **options)
    return out


@triton.jit
def row_sum_kernel(x, out, columns, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + row * columns + at, mask=at < columns, other=0.0).to(tl.float32)
    tl.store(out + row, tl.sum(total))


def row_sum(x, BLOCK=256, **options):
    out = torch.empty(len(x), device=x.device, dtype=torch.float32)
    row_sum_kernel[(len(x),)](x, out, x.shape[1], BLOCK, **options)
    return out


@triton.jit
def softmax_kernel(x, out, rows, columns, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)
    at, inside = row % rows * columns + column, column < columns
    values = tl.where(inside, tl.load(x + at, mask=inside).to(tl.float32), -float("inf"))
    weights = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(out + at, weights / tl.sum(weights, 1)[:, None], mask=inside & (row < rows))


def softmax(x, ROWS=1, **options):
    out, block = torch.empty_like(x, dtype=torch.float32), triton.next_power_of_2(x.shape[1])
    softmax_kernel[(triton.cdiv(len(x), ROWS),)](x, out, *x.shape, ROWS, block, **options)
    return out


@triton.jit
def layer_norm_kernel(x, weight, out, columns, BLOCK: tl.constexpr):
    x += tl.program_id(0) * columns
    out += tl.program_id(0) * columns
    total, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + at, mask=at < columns, other=0.0).to(tl.float32)
    mean = tl.sum(total) / columns
    # A second pass, since the mean of the squares less the squared mean can round to below zero.
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + at, mask=at < columns).to(tl.float32)
        centred = tl.where(at < columns, values - mean, 0.0)
        squares += centred * centred
    scale = 1 / tl.sqrt(tl.sum(squares) / columns + 1e-5)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + at, mask=at < columns).to(tl.float32)
        weights = tl.load(weight + at, mask=at < columns).to(tl.float32)
        tl.store(out + at, (values - mean) * scale * weights, mask=at < columns)


def layer_norm(x, weight, BLOCK=256, **options):
    out = torch.empty_like(x)
    layer_norm_kernel[(len(x),)](x, weight, out, x.shape[1], BLOCK, **options)
    return out


@triton.jit
def matmul_kernel(
    a, b, parts, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, SPLIT_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    part, total = tl.program_id(2), tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    share = tl.cdiv(K, SPLIT_K)
    end = min(K, (part + 1) * share)
    for start in range(part * share, end, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        left = tl.load(a + rows * K + k[None, :], mask=(rows < M) & (k[None, :] < end), other=0.0)
        at = b + k[:, None] * N + columns
        right = tl.load(at, mask=(k[:, None] < end) & (columns < N), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(parts + (part * M + rows) * N + columns, total, mask=(rows < M) & (columns < N))


@triton.jit
def specialised_kernel(
    a, b, parts, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, SPLIT_K: tl.constexpr,
):  # fmt: skip
    """For Hopper, where some warps only fetch tiles. K is in whole tiles for each part."""
    row, column, part = tl.program_id(0) * BLOCK_M, tl.program_id(1) * BLOCK_N, tl.program_id(2)
    left = tl.make_tensor_descriptor(a, [M, K], [K, 1], [BLOCK_M, BLOCK_K])
    right = tl.make_tensor_descriptor(b, [K, N], [N, 1], [BLOCK_K, BLOCK_N])
    out = tl.make_tensor_descriptor(parts + part * M * N, [M, N], [N, 1], [BLOCK_M, BLOCK_N])
    total, share = tl.zeros([BLOCK_M, BLOCK_N], tl.float32), K // SPLIT_K
    for k in tl.range(part * share, (part + 1) * share, BLOCK_K, warp_specialize=True):
        total = tl.dot(left.load([row, k]), right.load([k, column]), total)
    out.store([row, column], total)


@triton.jit
def merge_kernel(parts, out, count, SPLIT_K: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    total = tl.load(parts + at, mask=at < count)
    for part in tl.static_range(1, SPLIT_K):
        total += tl.load(parts + part * count + at, mask=at < count)
    tl.store(out + at, total, mask=at < count)


def matmul(a, b, BLOCK_M=32, BLOCK_N=32, BLOCK_K=32, SPLIT_K=1, SPECIALISE=False, **options):
    (M, K), N = a.shape, b.shape[1]
    parts = torch.empty(SPLIT_K, M, N, device=a.device, dtype=torch.float32)
    out = torch.empty(M, N, device=a.device, dtype=torch.float32)
    grid = triton.cdiv(M, BLOCK_M), triton.cdiv(N, BLOCK_N), SPLIT_K
    kernel = specialised_kernel if SPECIALISE else matmul_kernel
    kernel[grid](a, b, parts, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K, SPLIT_K, **options)
    merge_kernel[(triton.cdiv(M * N, 256),)](parts, out, M * N, SPLIT_K)
    return out


@triton.jit
def attention_kernel(
    q, k, v, out, queries, keys, scale,
    WIDTH: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    rows, across = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, WIDTH)
    mine = rows[:, None] * WIDTH + across
    query = tl.load(q + mine, mask=rows[:, None] < queries, other=0.0)
    peak, total = tl.full([BLOCK_M], -float("inf"), tl.float32), tl.zeros([BLOCK_M], tl.float32)
    result = tl.zeros([BLOCK_M, WIDTH], tl.float32)
    for start in range(0, keys, BLOCK_N):
        at = start + tl.arange(0, BLOCK_N)
        key = tl.load(k + at[None, :] * WIDTH + across[:, None], mask=at < keys, other=0.0)
        scores = tl.where(at < keys, tl.dot(query, key) * scale, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        value = tl.load(v + at[:, None] * WIDTH + across, mask=at[:, None] < keys, other=0.0)
        result = tl.dot(weights.to(value.dtype), value, result * decay[:, None])
        peak, total = higher, total * decay + tl.sum(weights, 1)
    tl.store(out + mine, result / total[:, None], mask=rows[:, None] < queries)


def attention(q, k, v, BLOCK_M=32, BLOCK_N=32, **options):
    out, width = torch.empty_like(q, dtype=torch.float32), q.shape[1]
    attention_kernel[(triton.cdiv(len(q), BLOCK_M),)](
        q, k, v, out, len(q), len(k), width**-0.5, width, BLOCK_M, BLOCK_N, **options
    )
    return out
