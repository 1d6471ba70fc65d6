"""The delta rule in chunks of 16 tokens, each of which solves a triangular system."""

import torch
import triton
import triton.language as tl

SIZE = CHUNK = tl.constexpr(16)


@triton.jit
def inverse(below):
    """Of the identity plus a strictly lower matrix, by forward substitution."""
    at = tl.arange(0, CHUNK)
    result = -below
    for step in range(1, CHUNK):
        row = tl.sum(tl.where(at[:, None] == step, result, 0), 0)
        row += tl.sum(row[:, None] * result, 0)
        result = tl.where((at[:, None] == step) & (at[None, :] < step), row[None, :], result)
    return result + (at[:, None] == at[None, :])


@triton.jit
def chunks(q, k, v, beta, out, tokens):
    at = tl.arange(0, CHUNK)
    state = tl.zeros([SIZE, SIZE], tl.float32)
    for start in range(0, tokens, CHUNK):
        tile = (start + at)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
        queries, keys, rate = tl.load(q + tile), tl.load(k + tile), tl.load(beta + start + at)
        overlaps = tl.where(at[:, None] > at[None, :], tl.dot(keys, keys.T) * rate[:, None], 0)
        errors = (tl.load(v + tile) - tl.dot(keys, state)) * rate[:, None]
        updates = tl.dot(inverse(overlaps), errors)
        scores = tl.where(at[:, None] >= at[None, :], tl.dot(queries, keys.T), 0)
        tl.store(out + tile, tl.dot(queries, state) + tl.dot(scores, updates))
        state += tl.dot(keys.T, updates)


def triton_delta(q, k, v, beta):
    chunks[(1,)](q, k, v, beta, out := torch.empty_like(v), len(q), num_warps=1)
    return out


def torch_delta(q, k, v, beta):
    state, rows = q.new_zeros(16, 16), []
    for query, key, value, rate in zip(q, k, v, beta):
        state = state + key[:, None] * (rate * (value - key @ state))
        rows.append(query @ state)
    return torch.stack(rows)
