"""PyTorch's attention: its layouts on a GPU, its masked rows, and its errors."""

import math

import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

import warpproof
from tests.support.eager import check, check_gradients, gradients_of, strides, traced

SEEN = torch.tensor([[False, False, False], [False, True, True], [False, True, False]])
BIAS = causal_lower_right(3, 3)
PLAIN, HEADS_INSIDE = [48, 24, 8, 1], [48, 8, 16, 1]


def attend(*operands, **options):
    return F.scaled_dot_product_attention(*operands, **options)


def operands(dtype=torch.float32, width=8, is_transposed=False):
    shape = (2, 3, 2, width) if is_transposed else (2, 2, 3, width)
    made = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    return [it.clone().transpose(1, 2) if is_transposed else it.clone() for it in made]


@pytest.mark.parametrize(
    ("examples", "mask", "expected"),
    [
        (operands(), None, HEADS_INSIDE),  # the memory-efficient back end
        (operands(is_transposed=True), None, HEADS_INSIDE),
        (operands(torch.half), SEEN, HEADS_INSIDE),
        (operands(torch.half), None, PLAIN),  # FlashAttention
        (operands(torch.half, is_transposed=True), None, HEADS_INSIDE),
        (operands(torch.half, 6, is_transposed=True), None, PLAIN),  # with its rows padded
        (operands(torch.double, is_transposed=True), None, PLAIN),  # the formula
        (operands(width=2, is_transposed=True), None, [12, 6, 2, 1]),
        (operands(is_transposed=True), SEEN.T, PLAIN),
        ([it[0] for it in operands(is_transposed=True)], None, PLAIN[1:]),
    ],
)
def test_the_layout_is_that_of_the_back_end(examples, mask, expected):
    [(result, _)] = traced(lambda *given: attend(*given, mask), examples)
    assert strides(result) == expected
    check(lambda *given: attend(*given, mask), examples, has_layout=False)


@pytest.mark.parametrize(("dtype", "expected"), [(torch.half, PLAIN), (torch.float, HEADS_INSIDE)])
def test_so_is_that_of_the_gradients(dtype, expected):
    found = traced(gradients_of(attend, [True] * 3), [*operands(dtype), torch.ones(96)])
    assert [strides(it) for it, _ in found] == [expected] * 3


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("mask", [SEEN, SEEN.T.contiguous(), torch.where(SEEN, 0.5, -math.inf)])
def test_a_query_that_sees_no_key_gives_zeros(mask, is_causal):
    def masked(query, key, value, given=mask):
        return attend(query, key, value, given, is_causal=is_causal)

    for examples in (operands(), [*operands(), mask]) if mask.dtype is torch.bool else [operands()]:
        check(masked, examples, has_layout=False)
        check_gradients(masked, examples, has_layout=False)


def plain(query, key, value, mask):
    return (query @ key.mT).masked_fill(~mask, -math.inf).softmax(-1) @ value


def guarded(query, key, value, mask):
    return plain(query, key, value, mask).where(mask.any(-1, keepdim=True), 0)


def test_a_plain_softmax_is_not_proved_for_every_mask():
    def reference(*given):
        return attend(*given, scale=1.0)

    examples = [*torch.zeros(3, 2, 2).unbind(), torch.ones(2, 2, dtype=torch.bool)]
    assert warpproof.compare(reference, guarded, *examples).verdict == "equivalent"
    assert warpproof.compare(reference, plain, *examples).verdict != "equivalent"


def test_each_layout_that_a_gpu_may_give_is_checked():
    mask, examples = torch.zeros(3, 3, dtype=torch.half), operands(torch.half)

    def reference(*given):
        return attend(*given, mask)

    def as_stored(*given):
        return reference(*given).as_strided((2, 2, 3, 8), HEADS_INSIDE)

    def verdict(candidate, arch):
        return warpproof.compare(reference, candidate, *examples, arch=arch).verdict

    assert verdict(as_stored, "sm_80") == verdict(reference, "sm_90") == "equivalent"
    assert verdict(as_stored, "sm_90") == "different"  # cuDNN follows the query


def only_flash(*given):
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return attend(*given)


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: attend(q, k.half(), v),
        lambda q, k, v: attend(q.int(), k.int(), v.int()),
        lambda q, k, v: attend(q[0, 0, 0], k, v),
        lambda q, k, v: attend(q, k, v, SEEN.int()),
        lambda q, k, v: attend(q, k, v, SEEN.double()),
        lambda q, k, v: attend(q.half(), k.half(), v.half(), SEEN.float()),
        lambda q, k, v: attend(q, k, v, SEEN.expand(2, 2, 2, 3, 3)),
        lambda q, k, v: attend(q[0], k[0], v[0], SEEN, is_causal=True),
        lambda q, k, v: attend(q[:, :1], k, v, enable_gqa=True),
        lambda q, k, v: attend(q, k, v[:, :, :2]),
        lambda q, k, v: attend(q, k, v).view(4, 3, 8),
        only_flash,
    ],
)
def test_what_a_gpu_refuses_is_the_users_error(function):
    with pytest.raises(warpproof.InputError, match="raised"):
        warpproof.analyze(function, *operands())


@pytest.mark.parametrize(
    "function",
    [
        lambda *given: attend(*given, SEEN),
        lambda *given: attend(*given, BIAS),
        lambda *given: attend(*given, dropout_p=0.5),
        lambda *given: torch.ops.aten._scaled_dot_product_flash_attention(*given, 0.5),
    ],
)
def test_what_is_not_modelled_is_refused(function):
    report = warpproof.analyze(function, *operands(torch.half), arch="sm_90")
    assert report.verdict == "unsupported"


def test_other_routes_give_the_same():
    module = torch.nn.MultiheadAttention(8, 2, batch_first=True).requires_grad_(False)
    rows = [it[0] for it in operands()]
    check(lambda *given: module(*given, attn_mask=~SEEN, need_weights=False), rows)
    check(lambda x: torch.ops.aten._safe_softmax(x[..., :3].where(SEEN, -math.inf), -1), rows[:1])
    by_operator = torch.inference_mode()(torch.ops.aten.scaled_dot_product_attention.default)
    assert strides(traced(by_operator, operands())[0][0]) == HEADS_INSIDE


@pytest.mark.parametrize(("scale", "expected"), [(None, "equivalent"), (0.3, "different")])
def test_the_operators_that_compiled_code_calls(scale, expected):
    aten = torch.ops.aten

    def plain(q, k, v, g):
        weights = (q @ k.mT / 2).softmax(-1)
        return weights @ v, weights.mT @ g

    def fused(q, k, v, g):
        out, *saved = aten._scaled_dot_product_efficient_attention(q, k, v, None, True, scale=scale)
        back = aten._scaled_dot_product_efficient_attention_backward
        return out, back(g, q, k, v, None, out, *saved, 0.0, [True] * 3 + [False], scale=scale)[2]

    examples = (torch.empty(1, 2, 3, 4) for _ in "qkvg")
    assert warpproof.compare(plain, fused, *examples, mode="reals").verdict == expected
