"""An ordinary test for a GPU. `pytest --warpproof` runs it with none, and proves it."""

import pytest
import torch

from examples.triton_softmax import triton_softmax


@pytest.mark.parametrize("columns", [64, 203])
def test_softmax(columns):
    x = torch.randn(5, columns, device="cuda")
    torch.testing.assert_close(triton_softmax(x), x.softmax(1))
