"""Recurrences, gradients, decoded bits and roundings, each with a near miss."""

import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp


def verdict(reference, candidate, *examples):
    return wp.compare(reference, candidate, *examples, mode="reals", timeout=30).verdict


def delta_rule(keys, values, read):
    state, rows = torch.zeros(6, 6), []
    for step, (key, value) in enumerate(zip(keys, values)):
        state = state + key[:, None] * (value - read(key, state, step))
        rows.append(state.sum(0))
    return torch.stack(rows)


@pytest.mark.parametrize(("wrong_at", "expected"), [(None, "equivalent"), (15, "different")])
def test_a_recurrence_is_proved_step_by_step(wrong_at, expected):
    def read(key, state, step):
        return (key[:, None] * (state.T if step == wrong_at else state)).flip(0).sum(0)

    sides = (
        lambda keys, values: delta_rule(keys, values, lambda key, state, _: key @ state),
        lambda keys, values: delta_rule(keys, values, read),
    )
    assert verdict(*sides, torch.empty(16, 6), torch.empty(16, 6)) == expected


@pytest.mark.parametrize(
    ("base", "expected"), [(torch.log2, "equivalent"), (torch.log, "different")]
)
def test_weights_from_a_saved_log_sum_exp(base, expected):
    def candidate(q, k):
        scores = q @ k.T * 1.4426950408889634
        peak = scores.amax(1, True)
        return (scores - (peak + base((scores - peak).exp2().sum(1, True)))).exp2()

    examples = torch.empty(2, 16), torch.empty(3, 16)
    assert verdict(lambda q, k: (q @ k.T).softmax(1), candidate, *examples) == expected


@pytest.mark.parametrize(
    ("mask", "bias", "expected"),
    [(15, 1032, "equivalent"), (15, 1031, "different"), (31, 1032, "different")],
)
def test_int4_by_a_magic_number(mask, bias, expected):
    def candidate(packed):
        return ((packed >> 4 & mask | 0x6400).view(torch.half) - bias).float()

    example = torch.zeros(2, dtype=torch.int16)
    assert verdict(lambda packed: ((packed >> 4 & 15) - 8).float(), candidate, example) == expected


@pytest.mark.parametrize(("last", "expected"), [(6.0, "equivalent"), (5.0, "different")])
def test_a_codebook_against_its_formula(last, expected):
    def reference(codes):
        return torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, last])[(codes & 7).long()]

    def candidate(codes):
        exponent, fraction = codes >> 1 & 3, (codes & 1).float() / 2
        return torch.where(exponent == 0, fraction, (1 + fraction) * (1 << exponent) / 2)

    assert verdict(reference, candidate, torch.zeros(2, dtype=torch.uint8)) == expected


@pytest.mark.parametrize(
    ("levels", "half", "expected"),
    [(127, 0.5, "equivalent"), (127, 0.25, "different"), (255, 0.5, "different")],
)
def test_two_ways_to_round_a_scaled_value(levels, half, expected):
    def scaled(x):
        return x * (levels / x.abs().amax().clamp(min=1e-10))

    def reference(x):
        return (scaled(x).sign() * (scaled(x).abs() + 0.5).floor()).clamp(-127, 127).int()

    def candidate(x):
        return (scaled(x) + torch.tensor(half).copysign(scaled(x))).int()

    assert verdict(reference, candidate, torch.empty(20)) == expected


@pytest.mark.parametrize(("limit", "expected"), [(127, "equivalent"), (200, "different")])
def test_a_clamped_value_fits_either_conversion(limit, expected):
    def clamped(x):
        return (x[0] * x[1]).clamp(-limit, limit)

    sides = lambda x: clamped(x).int().clamp(-128, 127), lambda x: clamped(x).short().int()
    assert verdict(*sides, torch.empty(2)) == expected


def test_no_answer_shows_where_the_proof_stops():
    sides = lambda x: (2 * x).sin().exp() + x, lambda x: (2 * x.sin() * x.cos()).exp() + x
    report = wp.compare(*sides, torch.empty(1), mode="reals", timeout=6)
    assert report.verdict == "unknown" and "inputs tried" in report.summary
    assert "reference: sin(x[0] * 2)" in report.finding.advice


def test_a_formula_shows_sums_over_ranges():
    sides = lambda a, b: a @ b, lambda a, b: a[:, 1:] @ b[1:]
    report = wp.compare(*sides, torch.empty(2, 9), torch.empty(9, 2))
    assert report.finding.formulas == {
        "reference": "sum(a[0,i] * b[i,0] for i in range(9))",
        "candidate": "sum(a[0,1+i] * b[1+i,0] for i in range(8))",
    }


@pytest.mark.parametrize(("skipped", "expected"), [(None, "equivalent"), (7, "different")])
def test_a_chunked_recurrence_meets_the_plain_one(skipped, expected):
    def plain(keys, values):
        state, rows = torch.zeros(3), []
        for key, value in zip(keys, values):
            state = state + key * (value - key @ state)
            rows.append(state.sum())
        return torch.stack(rows)

    def chunked(keys, values):
        state, rows = torch.zeros(3), []
        for k, v in zip(keys.split(8), values.split(8)):
            inverse = -(k @ k.T).tril(-1)
            for at in (it for it in range(1, 8) if it != skipped):
                inverse[at, :at] += inverse[at].clone() @ inverse[:, :at].clone()
            updates = (inverse + torch.eye(8)) @ (v - k @ state)
            rows.append(state.sum() + k.sum(1).expand(8, 8).tril() @ updates)
            state = state + k.T @ updates
        return torch.cat(rows)

    assert verdict(plain, chunked, torch.empty(16, 3), torch.empty(16)) == expected


@triton.jit
def int8_product(a, b, c):
    rows, depth = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :]
    product = tl.dot(tl.load(a + rows * 32 + depth), tl.load(b + rows * 32 + depth).T)
    tl.store(c + rows * 16 + rows.T, product)


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        (lambda a, b: a.float() @ b.float().T, "equivalent"),
        (lambda a, b: torch._int_mm(a, b.T).float(), "equivalent"),
        (lambda a, b: (a.long()[:, None] * b.long()).sum(2).float(), "equivalent"),
        (lambda a, b: a.view(torch.uint8).float() @ b.float().T, "different"),
        (lambda a, b: (a.short()[:, None] * b).sum(2, dtype=torch.int16).float(), "different"),
        (lambda a, b: torch._int_mm(a, b.T).clamp(max=2**19 - 1).float(), "not proved"),
    ],
)
def test_an_int8_product_does_not_wrap(reference, expected):
    def candidate(a, b):
        int8_product[(1,)](a, b, c := a.new_empty(16, 16, dtype=torch.float32))
        return c

    examples = [torch.zeros(16, 32, dtype=torch.int8) for _ in "ab"]
    found = wp.compare(reference, candidate, *examples, mode="reals", timeout=3).verdict
    assert found == expected or (expected == "not proved" and found in ("different", "unknown"))


@triton.jit
def scale_in_place(x, flags):
    at = tl.arange(0, 8)
    values = tl.load(x + at, tl.load(flags) > 0, 0)
    tl.store(x + at, values * 2)


def test_a_spare_threads_masked_load_is_no_race():
    def candidate(x, flags):
        scale_in_place[(1,)](x, flags)

    assert wp.analyze(candidate, torch.empty(8), torch.empty(1)).verdict == "clean"


@pytest.mark.parametrize(("power", "expected"), [(1, "equivalent"), (2, "different")])
def test_a_scaled_product_as_the_reference(power, expected):
    def reference(a, b, rows, columns):
        return torch._scaled_mm(a, b.T, rows, columns, out_dtype=torch.float32)

    def candidate(a, b, rows, columns):
        return (a.float() * rows) @ (b.float().T * columns**power)

    a, b = (torch.zeros(16, 16).to(torch.float8_e4m3fn) for _ in "ab")
    assert verdict(reference, candidate, a, b, torch.ones(16, 1), torch.ones(1, 16)) == expected
