import pytest
import torch

import warpproof as wp
from examples import attention_backward, chunked_delta, public_faults


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (public_faults.unmasked_scale, "out-of-bounds"),
        (public_faults.expanded_gradient, "out-of-bounds"),
        (public_faults.shifted_in_place, "race"),
        (public_faults.finite_mask, "different"),
        (public_faults.plain_softplus, "unstable"),
        (public_faults.factored_gates, "unstable"),
        (public_faults.half_accumulator, "unstable"),
    ],
)
def test_each_reproducer_shows_its_fault(check, verdict):
    assert check().verdict == verdict


def test_the_gradients_of_flash_attention():
    sides = attention_backward.torch_gradients, attention_backward.triton_gradients
    examples = (torch.empty(16, 16) for _ in "qkvg")
    assert wp.compare(*sides, *examples, sample=48).verdict == "equivalent"


def test_the_chunked_delta_rule():
    sides = chunked_delta.torch_delta, chunked_delta.triton_delta
    examples = *(torch.empty(32, 16) for _ in "qkv"), torch.empty(32)
    assert wp.compare(*sides, *examples, sample=96, mode="reals").verdict == "equivalent"
