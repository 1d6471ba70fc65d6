"""Structs and vector types as the arguments of `wp.kernel`, and the user's compiler flags."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

import warpproof as wp
from warpproof.findings import InputError

SOURCE = """
struct View { bool is_on; const float* data; short stride; double scale; };
template <class T> concept Pair = sizeof(T) == 8;
template <Pair T> __device__ float line(T by, float x) { return by.x * x + by.y; }
__global__ void affine(View view, float2 by, float* y) {
  y[threadIdx.x] = view.is_on * SIGN * view.scale * line(by, view.data[threadIdx.x * view.stride]);
}
"""


class View(NamedTuple):
    is_on: bool
    data: torch.Tensor
    stride: np.int16
    scale: np.float64


@pytest.fixture
def compare(tmp_path):
    (file := tmp_path / "affine.cu").write_text(SOURCE)

    def check(view, by=(2.0, 1.0), flag="-DSIGN=1"):
        def candidate(x):
            wp.kernel(file, flags=[flag])[1, 4](view(x), by, y := x.new_empty(4))
            return y

        return wp.compare(lambda x: 6 * x[::2] + 3, candidate, torch.empty(8)).verdict

    return check


def test_fields_are_laid_out_as_in_c(compare):
    def view(x, stride=2):
        return View(True, x, np.int16(stride), np.float64(3))

    assert compare(view) == "equivalent"
    assert compare(view, by=(1.0, 2.0)) == "different"
    assert compare(view, flag="-DSIGN=-1") == "different"
    assert compare(lambda x: view(x, 3)) == "out-of-bounds"


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda x: (True, x, 2, 3.0), "has 32 bytes, and its fields take 24"),
        (lambda x: {"data": x}, "go by their order"),
        (lambda x: (True, x, 1 << 40), "does not fit an `int`"),
        (lambda x: (True, x, "2"), "cannot be a `str`"),
    ],
)
def test_fields_that_cannot_be_right(compare, view, message):
    with pytest.raises(InputError, match=message):
        compare(view)
