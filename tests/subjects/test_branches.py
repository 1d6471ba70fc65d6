"""Host code that branches on floats, selects rows by them, or runs under autocast."""

from contextlib import suppress

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import warpproof as wp
from warpproof.frontend.torch import versions


def check(reference, candidate, *examples, **options):
    return wp.compare(reference, candidate, *(examples or [torch.empty(4)]), timeout=30, **options)


def clipped(x):
    norm = x.abs().amax()
    return torch.where(norm > 1, x / norm, x)


@triton.jit
def scaling(x, y, factor, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(y + at, tl.load(x + at) / tl.load(factor))


def clip_if(test, size=4):
    def candidate(x):
        if not test(norm := x.abs().amax()):
            return x.clone()
        scaling[(1,)](x, y := torch.empty_like(x), norm, size)
        return y

    return candidate


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (clip_if(lambda norm: norm > 1), "equivalent"),
        (clip_if(lambda norm: norm.item() > 1), "equivalent"),
        (clip_if(lambda norm: (norm > 1).item()), "equivalent"),
        (clip_if(lambda norm: norm > 2), "different"),
        (clip_if(lambda norm: 1 < norm.item() < 5000), "different"),
        (clip_if(lambda norm: norm.half().item() > 1), "equivalent"),
        (lambda x: x.cpu() if x.abs().max() < 0 else clip_if(lambda it: it > 1)(x), "equivalent"),
        (clip_if(lambda norm: norm > 1, size=8), "out-of-bounds"),
        (lambda x: x[:2] if x[0] > 9 else clipped(x), "unsupported"),
    ],
)
def test_both_ways_of_a_branch_are_followed(candidate, expected):
    assert check(clipped, candidate).verdict == expected


def test_a_fault_on_a_way_that_no_input_takes_is_none():
    assert check(lambda x: x + 0, clip_if(lambda norm: norm < 0, size=8)).verdict == "equivalent"


def positive_only(x):
    if not (x > 0).all():
        raise ValueError("needs positive values")
    return x.abs()


def test_what_the_reference_refuses_is_left_out():
    report = check(positive_only, lambda x: x + 0)
    assert report.verdict == "equivalent"
    assert "the inputs that the host code accepts" in report.summary
    assert any("needs positive values" in it for it in report.assumptions)
    assert check(positive_only, positive_only).verdict == "equivalent"
    assert check(positive_only, lambda x: x.clamp(max=3)).verdict == "different"


def test_a_candidate_may_not_refuse_more():
    report = check(torch.abs, positive_only)
    assert report.verdict == "different"
    assert "needs positive values" in report.summary


def test_a_reference_that_refuses_everything_proves_nothing():
    def reference(x):
        if (x.abs() >= 0).all():
            raise ValueError
        return x

    assert check(reference, lambda x: x + 1).verdict == "unknown"


def test_a_loop_on_floats_is_cut_short():
    def halving(x):
        while x.abs().max() > 1:
            x = x / 2
        return x

    assert "more than 12 times" in check(halving, halving).summary


def by_masks(x, gate, weights):
    out, winner = torch.zeros_like(x), gate.argmax(1)
    for expert, weight in enumerate(weights):
        if (mask := winner == expert).any():
            out[mask] += gate[mask, expert, None] * F.silu(x[mask] @ weight)
    return out


@pytest.mark.parametrize(
    ("pick", "expected"), [(torch.max, "equivalent"), (torch.min, "different")]
)
def test_experts_chosen_by_a_mask(pick, expected):
    def dense(x, gate, weights):
        best, winner = pick(gate, 1, keepdim=True)
        return torch.where(winner == 0, *(best * F.silu(x @ it) for it in weights))

    examples = torch.empty(2, 2), torch.empty(2, 2), torch.empty(2, 2, 2)
    assert check(by_masks, dense, *examples, mode="reals").verdict == expected


def stored(x, source, target):
    y = x.clone()
    y[target] = x[source] * 2
    return y


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (lambda x: x[x > 0].sum(), "equivalent"),
        (lambda x: x[x > 1].sum(), "different"),
        (lambda x: x[x > 0].cumsum(0).sum(), "unsupported"),
        (lambda x: x[x > 0].softmax(-1).sum(), "unsupported"),
        (lambda x: (x[x > 0] * torch.ones(4)).sum(), "unsupported"),
        (lambda x: (x[x > 0] + 0 * x[x < 0]).sum(), "unsupported"),
        (lambda x: x[x > 0][1:].sum(), "unsupported"),
        (lambda x: x.sum() * len(x[x > 0]), "unsupported"),
        (lambda x: stored(x, x > 0, x < 0).sum(), "unsupported"),
    ],
)
def test_only_what_treats_each_row_alone_is_followed(candidate, expected):
    assert check(lambda x: x.relu().sum(), candidate).verdict == expected


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x @ x, torch.bfloat16),
        (lambda x: F.linear(x, x), torch.bfloat16),
        (lambda x: (x @ x).softmax(1), torch.float32),
        (lambda x: (x @ x).sum(1, dtype=torch.float16), torch.float16),
        (lambda x: (x @ x) + 1, torch.bfloat16),
        (lambda x: x.double() @ x.double(), torch.float64),
        (lambda x: torch.addcmul(x, x @ x, x @ x), torch.float32),
        (lambda x: F.scaled_dot_product_attention(*[x[None]] * 3), torch.bfloat16),
    ],
)
def test_autocast_picks_a_gpus_types(function, dtype):
    seen = []

    def candidate(x):
        with torch.autocast("cuda", torch.bfloat16):
            seen.append(function(x).dtype)
        seen.append((x @ x).dtype)

    assert wp.analyze(candidate, torch.empty(2, 2)).verdict == "clean"
    assert seen[:2] == [dtype, torch.float32]


def test_the_rounding_of_autocast_is_judged():
    def narrow(a, b):
        with torch.autocast("cuda", torch.bfloat16):
            return (a @ b).float()

    examples = torch.empty(4, 8), torch.empty(8, 4)
    assert check(torch.mm, narrow, *examples, mode="reals").verdict == "equivalent"
    assert check(torch.mm, narrow, *examples).verdict == "unstable"


@triton.jit
def counting(x, y):
    total = 0.0
    for _ in range(tl.load(x).to(tl.int32)):
        total += 1
    tl.store(y, total)


def test_one_value_of_every_float_is_no_proof():
    def candidate(x):
        counting[(1,)](x, y := torch.empty_like(x))
        return y

    assert check(torch.floor, candidate, torch.full([1], 2.5)).verdict == "unknown"
    assert (
        check(torch.floor, candidate, torch.full([1], 2.5), keep=["input0"]).verdict == "equivalent"
    )


def test_an_untested_triton_fails_only_its_launches(monkeypatch):
    from warpproof.frontend.triton import driver

    monkeypatch.setattr(versions, "version", lambda _: "4.0.0")
    monkeypatch.delattr(driver.CompiledKernel, "_init_handles")
    assert check(torch.abs, torch.abs).verdict == "equivalent"
    report = check(clipped, clip_if(lambda _: True))
    assert report.verdict == "unsupported"
    assert "triton 4.0.0" in report.summary


@pytest.mark.parametrize(
    ("candidate", "part"),
    [
        (lambda x: x[:7].square().sum().div(8).sqrt() * x[0], "x[7] * x[7] against 0"),
        (lambda x: x.square().sum().div(9).sqrt() * x[0], "8 against 9"),
        (lambda x: x.square().sum().div(8).sqrt() * x[1], "x[0] against x[1]"),
    ],
)
def test_a_difference_shows_the_part_that_differs(candidate, part):
    report = check(lambda x: x.square().sum().div(8).sqrt() * x[0], candidate, torch.empty(8))
    assert report.finding.advice.endswith(f"they differ in: {part}")


def dividing(x):
    peak = x.abs().max().item()
    return x.div(peak) if peak > 100 else x * 1


def asking(x):
    peak = x.abs().max().item()
    return x * 2 if peak > 100 and isinstance(peak, float) else x * 1


def catching(x):
    y = x.clone()
    with suppress(Exception):
        y[x > 100] = x[x > 100].roll(1)
    return y


def telling(x):
    return x * 2 if torch.is_tensor(x[x > 100]) else x * 1


@pytest.mark.parametrize("function", [dividing, asking, catching, telling])
def test_host_code_cannot_tell_what_stands_in_for_a_value(function):
    for sides in ((function, torch.clone), (torch.clone, function)):
        assert check(*sides).verdict in ("unsupported", "different")


def test_an_error_on_one_way_is_no_refusal():
    def slipping(x):
        return x.view(3) if x.max() > 100 else x * 1

    with pytest.raises(wp.InputError, match="invalid for input"):
        check(slipping, torch.clone)
    with pytest.raises(wp.InputError, match="invalid for input"):
        wp.analyze(slipping, torch.empty(4))


def test_each_way_starts_from_the_same_state():
    state = {"step": 0}

    def calibrating(x):
        if not state["step"]:
            state["scale"] = 1.0 if x.abs().max() < 100 else 0.5
        state["step"] += 1
        return x * state["scale"]

    assert check(torch.clone, calibrating).verdict == "different"
