"""Causal flash attention's gradients, from a log-sum-exp in base 2 that the forward pass saved."""

import torch
import triton
import triton.language as tl

SIZE = TILE = tl.constexpr(16)
SCALE, LOG2E = tl.constexpr(0.25), tl.constexpr(1.4426950408889634)


@triton.jit
def tile(x, start):
    return x + (start + tl.arange(0, TILE))[:, None] * SIZE + tl.arange(0, SIZE)[None, :]


@triton.jit
def scores(q, k, row, column):
    at = tl.arange(0, TILE)
    products = tl.dot(tl.load(tile(q, row)), tl.load(tile(k, column)).T) * (SCALE * LOG2E)
    return tl.where(column + at[None, :] <= row + at[:, None], products, -float("inf"))


@triton.jit
def forward(q, k, v, g, sums, deltas):
    row = tl.program_id(0) * TILE
    peak = tl.full([TILE], -float("inf"), tl.float32)
    total, mean = tl.zeros([TILE], tl.float32), tl.zeros([TILE, SIZE], tl.float32)
    for column in range(0, row + TILE, TILE):
        own = scores(q, k, row, column)
        higher = tl.maximum(peak, tl.max(own, 1))
        weights, fade = tl.exp2(own - higher[:, None]), tl.exp2(peak - higher)
        total, peak = total * fade + tl.sum(weights, 1), higher
        mean = mean * fade[:, None] + tl.dot(weights, tl.load(tile(v, column)))
    at = row + tl.arange(0, TILE)
    tl.store(sums + at, peak + tl.log2(total))
    tl.store(deltas + at, tl.sum(mean / total[:, None] * tl.load(tile(g, row)), 1))


@triton.jit
def slopes(q, k, v, g, sums, deltas, row, column):
    at = row + tl.arange(0, TILE)
    weights = tl.exp2(scores(q, k, row, column) - tl.load(sums + at)[:, None])
    products = tl.dot(tl.load(tile(g, row)), tl.load(tile(v, column)).T)
    return weights, weights * (products - tl.load(deltas + at)[:, None]) * SCALE


@triton.jit
def backward(q, k, v, g, sums, deltas, dq, dk, dv, tokens):
    own = tl.program_id(0) * TILE
    zeros = tl.zeros([TILE, SIZE], tl.float32)
    for_q, for_k, for_v = zeros, zeros, zeros
    for column in range(0, own + TILE, TILE):
        _, steep = slopes(q, k, v, g, sums, deltas, own, column)
        for_q += tl.dot(steep, tl.load(tile(k, column)))
    for row in range(own, tokens, TILE):
        weights, steep = slopes(q, k, v, g, sums, deltas, row, own)
        for_k += tl.dot(steep.T, tl.load(tile(q, row)))
        for_v += tl.dot(weights.T, tl.load(tile(g, row)))
    tl.store(tile(dq, own), for_q)
    tl.store(tile(dk, own), for_k)
    tl.store(tile(dv, own), for_v)


def triton_gradients(q, k, v, g):
    sums, deltas = q.new_empty(len(q)), q.new_empty(len(q))
    gradients = [torch.empty_like(q) for _ in "qkv"]
    forward[(len(q) // 16,)](q, k, v, g, sums, deltas, num_warps=1)
    backward[(len(q) // 16,)](q, k, v, g, sums, deltas, *gradients, len(q), num_warps=1)
    return gradients


def torch_gradients(q, k, v, g):
    hidden = torch.ones(len(q), len(q), dtype=torch.bool, device=q.device).triu(1)
    weights = (q @ k.T * 0.25).masked_fill(hidden, -torch.inf).softmax(1)
    products = g @ v.T
    steep = weights * (products - (weights * products).sum(1, keepdim=True)) * 0.25
    return [steep @ k, steep.T @ q, weights.T @ g]
