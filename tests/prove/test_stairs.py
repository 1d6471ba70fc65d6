"""Step functions of one float: scales from exponent bits, and small floats coded by hand."""

import random

import gmpy2
import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp
from warpproof.ir.operations import binary, extract, operation
from warpproof.ir.types import F32, S32, U32
from warpproof.prove.spans import span_of

FP8 = torch.float8_e4m3fn


def verdict(reference, candidate, *examples, **options):
    return wp.compare(reference, candidate, *examples, timeout=30, **options).verdict


@triton.jit
def to_mxfp8(x, y, scales, ROUNDS_UP: tl.constexpr, BIAS: tl.constexpr):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    values = tl.load(x + at).to(tl.float32)
    peak = tl.max(tl.abs(values))
    if ROUNDS_UP:
        bits = (peak / 448).to(tl.int32, bitcast=True)
        exponent = (bits >> 23) + ((bits & 0x7FFFFF) != 0) - 127
    else:
        exponent = (peak.to(tl.int32, bitcast=True) >> 23 & 255) - 127 - BIAS
    exponent = tl.minimum(tl.maximum(exponent, -100), 119)
    inverse = ((127 - exponent) << 23).to(tl.float32, bitcast=True)
    tl.store(y + at, tl.clamp(values * inverse, -448, 448).to(tl.float8e4nv))
    tl.store(scales + tl.program_id(0), (exponent + 127).to(tl.uint8))


@pytest.mark.parametrize(
    ("is_ceiling", "rounds_up", "bias", "dtype", "expected"),
    [
        (False, False, 8, torch.float32, "equivalent"),
        (True, True, 0, torch.bfloat16, "equivalent"),
        (False, False, 7, torch.float32, "different"),
        (True, False, 8, torch.bfloat16, "different"),
    ],
)
def test_a_block_scale_from_exponent_bits(is_ceiling, rounds_up, bias, dtype, expected):
    def reference(x):
        peak = x.float().abs().amax(1, keepdim=True)
        exponent = (peak / 448).log2().ceil() if is_ceiling else peak.log2().floor() - 8
        exponent = exponent.clamp(-100, 119)
        return (x / exponent.exp2()).clamp(-448, 448).to(FP8), (exponent + 127).to(torch.uint8)

    def candidate(x):
        y, scales = torch.empty_like(x, dtype=FP8), x.new_empty(len(x), 1, dtype=torch.uint8)
        to_mxfp8[(len(x),)](x, y, scales, rounds_up, bias)
        return y, scales

    assert verdict(reference, candidate, torch.empty(2, 32, dtype=dtype), arch="sm_90") == expected


@pytest.mark.parametrize("edge", [2.5, 2.5000002, 2.4999998])
def test_one_float_on_the_wrong_side_of_a_step_is_enough(edge):
    def by_comparing(x):
        return (x > 0.5).int() + (x >= 1.5).int() + (x > edge).int()

    found = verdict(lambda x: x.clamp(0, 3).round().int(), by_comparing, torch.empty(3))
    assert (found == "equivalent") == (edge == 2.5)


@pytest.mark.parametrize("tiny", [2.0**-9, 2.0**-10])
def test_an_8_bit_float_decoded_by_hand(tiny):
    def by_hand(x):
        bits = x.view(torch.uint8).int()
        exponent, mantissa = bits >> 3 & 15, bits & 7
        normal = (exponent + 120 << 23 | mantissa << 20).view(torch.float32)
        size = torch.where(exponent == 0, mantissa * tiny, normal)
        return torch.where(bits > 127, -size, size)

    found = verdict(lambda x: x.float(), by_hand, torch.empty(3, dtype=FP8))
    assert (found == "equivalent") == (tiny == 2.0**-9)


ON_INTEGERS = [
    *(
        binary(name, U32)
        for name in [
            "add",
            "sub",
            "mul",
            "and",
            "or",
            "xor",
            "shl",
            "shr",
            "min",
            "max",
            "lt",
            "le",
            "eq",
        ]
    ),
    *(binary(name, S32) for name in ["shr", "min", "max", "lt", "le"]),
    extract(32, 8, 8),
    operation("convert", F32, S32),
    operation("bitcast", F32, U32),
]
ON_FLOATS = [
    *(binary(name, F32) for name in ["add", "sub", "mul", "div", "min", "max", "lt", "le", "eq"]),
    *(operation(name, F32, F32) for name in ["abs", "neg", "rcp", "sqrt", "lg2", "ex2"]),
    operation("convert", S32, F32, flags=frozenset(["rz"])),
    operation("bitcast", U32, F32),
]


@pytest.mark.parametrize("op", ON_INTEGERS + ON_FLOATS, ids=lambda it: it.name)
def test_a_span_holds_every_result(op):
    draw = random.Random(0)

    def three(type):
        if type.is_float:
            return sorted(gmpy2.mpfr(draw.randrange(-8, 16) / 2) for _ in range(3))
        start, step = draw.choice([0, 250, 2**31 - 9, 2**32 - 17]), draw.choice([1, 5, 17])
        return sorted(start + draw.randrange(step) for _ in range(3))

    known = 0
    for _ in range(200):
        operands = list(map(three, op.operands))
        if span := span_of(op, [(low, high) for low, _, high in operands]):
            value, _ = span_of(op, [(it, it) for _, it, _ in operands])
            assert span[0] <= value <= span[1], operands
            known += 1
    assert known


@triton.jit
def sorting(x, y, DOWN: tl.constexpr):
    at = tl.arange(0, 16)
    tl.store(y + at, tl.sort(tl.load(x + at), descending=DOWN))


@pytest.mark.parametrize(("is_down", "expected"), [(True, "equivalent"), (False, "different")])
def test_tritons_sort(is_down, expected):
    def candidate(x):
        sorting[(1,)](x, y := torch.empty_like(x), is_down)
        return y

    assert verdict(lambda x: x.sort(descending=True)[0], candidate, torch.empty(16)) == expected


@triton.jit
def clamping(x, y, LIMIT: tl.constexpr):
    at = tl.arange(0, 4)
    tl.store(y + at, tl.clamp(tl.load(x + at) / tl.load(x + 4), -LIMIT, LIMIT))


@pytest.mark.parametrize(("limit", "expected"), [(7.0, "equivalent"), (7.5, "different")])
def test_hoppers_clamp_by_the_sign(limit, expected):
    def candidate(x):
        clamping[(1,)](x, y := x.new_empty(4), limit)
        return y

    reference = lambda x: (x[:4] / x[4]).clamp(-7, 7)  # noqa: E731
    assert verdict(reference, candidate, torch.empty(5), arch="sm_90", mode="reals") == expected


@pytest.mark.parametrize(("low", "expected"), [(-1, "equivalent"), (-2, "different")])
def test_clamps_in_any_order(low, expected):
    def nested(x):
        return -(-2 * x.sin().exp()).clamp(-9, 9).clamp(min=-6).clamp(max=-2 * low).div(2)

    assert verdict(lambda x: x.sin().exp().clamp(low, 3), nested, torch.empty(2)) == "equivalent"
    found = verdict(
        lambda x: x.clamp(-1, 3), lambda x: x.clamp(max=3).clamp(low, 4), torch.empty(2)
    )
    assert found == expected


@pytest.mark.parametrize(("high", "expected"), [(2, "equivalent"), (2.5, "different")])
def test_a_clamp_beyond_the_range_does_nothing(high, expected):
    options = {"ranges": {"*": (-9, high)}, "mode": "reals"}
    assert verdict(torch.exp, lambda x: x.clamp(max=2).exp(), torch.empty(2), **options) == expected
