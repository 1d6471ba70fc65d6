"""Small kernels with the faults that docs/outside-kernels.md lists in public ones."""

import torch
import triton
import triton.language as tl

import warpproof as wp


@triton.jit
def scaled_blocks(x, scales, y, n):
    """The values are masked, and the scale of a block past the end is not."""
    for block in range(2):
        at = block * 8 + tl.arange(0, 8)
        tl.store(y + at, tl.load(x + at, at < n) * tl.load(scales + block), at < n)


def unmasked_scale():
    def candidate(x, scales):
        scaled_blocks[(1,)](x, scales, y := torch.empty_like(x), len(x))
        return y

    return wp.compare(torch.mul, candidate, torch.empty(5), torch.empty(1))


def finite_mask():
    hidden = torch.tensor([False, False, True])
    return wp.compare(
        lambda scores: scores.masked_fill(hidden, -torch.inf).softmax(0),
        lambda scores: scores.masked_fill(hidden, -1e8).softmax(0),
        torch.empty(3),
    )


def plain_softplus():
    def shares(weights):
        return weights.sqrt() / weights.sqrt().sum()

    return wp.compare(
        lambda x: shares(torch.nn.functional.softplus(x)),
        lambda x: shares(torch.where(x > 20, x, (1 + x.exp()).log())),
        torch.empty(3),
    )


def factored_gates():
    return wp.compare(
        lambda gates, x: x[1] * gates[1].exp(),
        lambda gates, x: x[1] * gates.sum().exp() * (-gates[0]).exp(),
        torch.empty(2),
        torch.empty(2),
    )


def half_accumulator():
    levels = torch.tensor([8.0, -5.0])
    return wp.compare(
        lambda x: (x.float() @ levels).half(),
        lambda x: (x.float() * levels).half().sum(),
        torch.empty(2, dtype=torch.half),
    )


@triton.jit
def doubled(x, y):
    tl.store(y + tl.arange(0, 8), 2 * tl.load(x + tl.arange(0, 8)))


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        doubled[(1,)](x, y := torch.empty_like(x))
        return y

    @staticmethod
    def backward(_, gradient):
        """That of `y.sum()` is one element, with a stride of 0."""
        doubled[(1,)](gradient, result := gradient.new_empty(8))
        return result


def expanded_gradient():
    return wp.compare(lambda x: 2 * x, Doubling.apply, torch.empty(8), backward=True)


@triton.jit
def shift(cache):
    at = tl.arange(0, 32)
    tl.store(cache + at, tl.load(cache + at + 1, at < 31, 0))


def shifted_in_place():
    return wp.analyze(lambda cache: shift[(1,)](cache, num_warps=1), torch.empty(32))
