"""The balanced sum: one tree for every layout, at a small cost."""

from functools import partial

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp
from tests.support.row_sums import instructions, row_sums
from warpproof.tune.balanced import balanced_sum

KNOBS = [(1024, 4), (1024, 1), (256, 8), (64, 2)]
"""Block sizes and warps. A row of 1,000 takes one block of some, and several of others."""


def verdict(first, second, x):
    return wp.compare(first, second, x, mode="bits").verdict


def pairwise(x):
    while x.shape[-1] > 1:
        x = np.pad(x, ((0, 0), (0, x.shape[-1] % 2)))
        x = x[:, ::2] + x[:, 1::2]
    return x[:, 0] + 0


@pytest.mark.parametrize(("length", "vector"), [(1008, None), (1001, 1)])
@pytest.mark.parametrize(("block", "warps"), KNOBS)
def test_every_layout_has_the_same_bits_at_a_small_cost(block, warps, length, vector):
    x, candidate = (
        torch.empty(2, length),
        partial(row_sums, block=block, warps=warps, vector=vector),
    )
    assert verdict(partial(row_sums, block=512, warps=4), candidate, x) == "bit-identical"
    cost = instructions(x, block, warps, vector=vector)
    assert cost <= 1.5 * instructions(x, block, warps, is_balanced=False)


def test_doubles_have_one_tree_too():
    sides = [partial(row_sums, block=block, warps=2) for block in (256, 1024)]
    assert verdict(*sides, torch.empty(8, 777, dtype=torch.float64)) == "bit-identical"


def test_tl_sum_does_depend_on_the_layout():
    sides = [partial(row_sums, block=1024, warps=it, is_balanced=False) for it in (4, 1)]
    assert verdict(*sides, torch.empty(2, 1008)) == "bits-differ"


def test_neither_padding_nor_a_product_before_the_sum_shows():
    exact, wide = (partial(row_sums, block=it, warps=2, squares=True) for it in (64, 512))
    report = wp.compare(exact, wide, torch.empty(2, 64), mode="bits")
    assert (report.verdict, report.warnings) == ("bit-identical", [])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_the_tree_adds_neighbours(dtype):
    x = np.random.default_rng(0).normal(size=(8, 777)) * 2.0 ** (np.arange(777) % 20 - 10)
    x = x.astype(dtype)
    sums = wp.run(partial(row_sums, block=256, warps=2), torch.from_numpy(x)).value.numpy()
    assert np.array_equal(sums, pairwise(x.astype(sums.dtype)))


@triton.jit
def tile_kernel(x, y, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tl.store(y + rows, balanced_sum(tl.load(x + rows[:, None] * 1024 + tl.arange(0, 1024))))


def test_a_tile_of_rows_has_the_bits_of_single_rows():
    def by_tiles(x):
        y = torch.empty(8, device="cuda")
        tile_kernel[(2,)](x, y, 4)
        return y

    by_rows = partial(row_sums, block=1024, warps=4)
    assert verdict(by_rows, by_tiles, torch.empty(8, 1024)) == "bit-identical"
