"""A suite as its authors would write it for a GPU. Each name says how it must end."""

import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp


@triton.jit
def rms_kernel(x, y, n, FAULT: tl.constexpr):
    at = tl.arange(0, 32)
    start = tl.program_id(0) * n
    row = tl.load(x + start + at, at < n + (FAULT == "overrun"), 0)
    if FAULT == "clamped":
        row = tl.minimum(row, 6)
    scale = tl.rsqrt(tl.sum(row * row) / n + 1e-6) * (1.001 if FAULT == "slight" else 1)
    tl.store(y + (0 if FAULT == "racing" else start) + at, row * scale, at < n)


def rms(x, fault=""):
    rms_kernel[(len(x),)](x, y := torch.empty_like(x), x.shape[1], fault)
    return y


def reference(x):
    return torch.nn.functional.rms_norm(x, x.shape[1:], eps=1e-6)


@triton.jit
def product_kernel(a, b, c, FACTOR: tl.constexpr):
    at = tl.arange(0, 8)
    tl.store(c + at, tl.load(a + at) * tl.load(b + at) * FACTOR)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.x, ctx.slope = x, slope
        product_kernel[(1,)](x, x, y := torch.empty(8, device="cuda"), 1)
        return y

    @staticmethod
    def backward(ctx, gradient):
        product_kernel[(1,)](gradient, ctx.x, y := torch.empty(8, device="cuda"), ctx.slope)
        return y, None


@pytest.fixture
def x():
    return torch.randn(3, 20, device="cuda")


def assert_mostly_close(label, expected, actual):
    error = (expected - actual).square().mean().sqrt().item()
    assert error < 0.01, label


def test_proved_by_assert_close(x):
    torch.testing.assert_close(rms(x), reference(x))


def test_proved_by_a_helper_and_twice(x):
    assert not x.isnan().any()
    assert_mostly_close("first", reference(x), rms(x))
    assert torch.allclose(rms(x * 2).cpu(), reference(x * 2).cpu(), atol=1e-5)


def test_proved_by_a_distance(x):
    print(x, x.sum().item())
    assert (rms(x) - reference(x)).abs().max() < 1e-4


def test_proved_for_the_range_that_is_drawn():
    x = torch.rand(3, 20, device="cuda")
    torch.testing.assert_close(rms(x, "clamped"), reference(x))


def test_proved_beside_what_must_differ(x):
    y = rms(x)
    assert not torch.allclose(y, x)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(y, reference(x) * 0.99)
    torch.testing.assert_close(y, reference(x))


def gradients(slope):
    x, seed = torch.randn(8, device="cuda", requires_grad=True), torch.randn(8, device="cuda")
    Square.apply(x, slope).backward(seed)
    torch.testing.assert_close(x.grad, 2 * x.detach() * seed, atol=0.1, rtol=0.1)


def test_proved_gradient():
    gradients(2)


def test_faulty_gradient():
    gradients(2.01)


@pytest.mark.parametrize("fault", ["slight", "clamped", "overrun", "racing"])
def test_faulty_kernel(x, fault):
    torch.testing.assert_close(rms(x, fault), reference(x), atol=0.1, rtol=0.1)


@triton.jit
def cap_kernel(y):
    at = tl.arange(0, 8)
    tl.store(y + at, 6, tl.load(y + at) > 6)


def capped(x):
    cap_kernel[(1,)](y := x.clone())
    return y


def test_faulty_launch_that_stores_nothing_on_these_inputs():
    x = torch.randn(8, device="cuda")
    torch.testing.assert_close(capped(Square.apply(x / 9, 2)), (x / 9).square())


def test_proved_launch_that_stores_nothing_on_these_inputs():
    x = torch.randn(8, device="cuda")
    torch.testing.assert_close(capped(x), x.clamp(max=6))


def test_faulty_after_a_copy_in_inference_mode(x):
    with torch.inference_mode():
        y = x.t().contiguous()
        torch.testing.assert_close(rms(y, "clamped"), reference(y))


def assert_both_close(a, b, c, d):
    assert (a - b).abs().max() < 1e-5
    assert (c - d).abs().max() < 1e-5


def test_faulty_second_pair_of_a_helper(x):
    assert_both_close(rms(x), reference(x), rms(x, "clamped"), reference(x))


def test_proved_with_one_seed_twice():
    seeded = (torch.Generator("cuda").manual_seed(1) for _ in "xy")
    x, y = (torch.randn(3, 20, device="cuda", generator=it) for it in seeded)
    torch.testing.assert_close(rms(x), reference(y))


def test_only_run_since_a_result_is_tested_in_another_way(x):
    torch.testing.assert_close(rms(x), reference(x))
    assert torch.cosine_similarity(rms(x, "clamped"), reference(x)).min() > 0.99


def test_only_run_since_an_assertion_goes_by_what_it_reads(x):
    assert torch.allclose(rms(x, "clamped" if x.max() < 40 else ""), reference(x))


def test_only_run_since_the_kernel_has_only_constants(x):
    data = torch.tensor(torch.randn(3, 20).tolist(), device="cuda")
    torch.testing.assert_close(rms(data, "clamped") + x, reference(data) + x)


def test_only_run_since_gradcheck_only_estimates():
    x = torch.randn(8, device="cuda", requires_grad=True)
    with pytest.warns(UserWarning, match="double"):
        torch.autograd.gradcheck(Square.apply, (x, 2), eps=1e-2, atol=1e-2)


def test_only_run_since_the_host_reads_a_value(x):
    fault = "clamped" if x.max() < 40 else ""
    torch.testing.assert_close(rms(x, fault), reference(x))


def test_only_run_since_numpy_may_write(x):
    expected = reference(x).cpu()
    expected.numpy()[0, 0] += 1e-7
    torch.testing.assert_close(rms(x).cpu(), expected)


def test_only_run_on_constants():
    x = torch.arange(40.0, device="cuda").view(2, 20) / 10
    torch.testing.assert_close(rms(x, "clamped"), reference(x))


@pytest.mark.warpproof_only_run
def test_only_run_when_marked(x):
    torch.testing.assert_close(rms(x, "slight"), reference(x), atol=0.1, rtol=0.1)


def test_out_of_reach_of_the_simulator():
    torch.cuda.temperature()


def test_out_of_reach_of_the_prover():
    wp.assert_equivalent(torch.fft.fft, torch.fft.fft, torch.empty(4))


def test_with_no_kernel():
    wp.assert_equivalent(reference, rms, torch.empty(3, 20))


def test_with_no_kernel_a_sum_of_halves_is_a_gpus():
    table = torch.zeros(1, 4, device="cuda", dtype=torch.half, requires_grad=True)
    torch.embedding(table, torch.zeros(4096, device="cuda", dtype=torch.long)).sum().backward()
    assert table.grad.max() == 4096
    x = (torch.randn(64, 8, device="cuda") + 300).half()
    weight = torch.ones(8, device="cuda", dtype=torch.half, requires_grad=True)
    torch.layer_norm(x, [8], weight).sum().backward()
    assert torch.allclose(weight.grad.float(), torch.layer_norm(x.float(), [8]).sum(0), atol=0.05)


def test_its_own_failure(x):
    assert rms(x).sum() > 1000
