"""GEMM descriptors: reading them, refusing them, and generating kernels from them."""

import json
from functools import cache, partial

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from msgspec.structs import replace

import warpproof as wp
from tests.support.gemms import GEMMS, gemm, matrices
from warpproof.ir import accumulation, floats, operations
from warpproof.ir.types import BF16, E4M3, F16, F32, TF32
from warpproof.runtime.budget import Budget
from warpproof.tune import products

SPLIT = "mma f16, 3 parts in f16"


@cache
def described(name):
    function, examples, arch = GEMMS[name]
    return wp.describe_gemm(function, *examples, arch=arch)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("fma, padded", {"instruction": "fma", "target": "", "k": 37, "padded": (0,)}),
        ("mul+add, 2 parts", {"instruction": "mul+add", "parts": (((0, 12),), ((12, 24),))}),
        ("mma f16, f16 accumulator", {"accumulator": "f16", "step": 16, "target": "sm_80"}),
        (SPLIT, {"partials": "f16", "merge": "f32", "merge_order": ((0, 1), (3, 2))}),
        ("mma bf16, truncated", {"output": "bf16", "output_rounding": "rz"}),
        ("mma tf32, rounded inputs", {"operands": ("tf32", "tf32"), "operand_rounding": "rna"}),
        ("mma tf32, 4 parts in pairs", {"step": 8, "merge_order": ((0, 2), (1, 3), (4, 5))}),
        ("wgmma e4m3", {"instruction": "wgmma", "step": 32, "target": "sm_90"}),
    ],
)
def test_a_descriptor_says_how_the_kernel_was_written(name, fields):
    descriptor = described(name)
    assert {field: getattr(descriptor, field) for field in fields} == fields
    assert wp.GemmDescriptor.from_json(descriptor.to_json()) == descriptor


def test_tiles_warps_and_stages_do_not_show():
    other = partial(gemm, tile=64, block_k=16, num_warps=8, num_stages=1)
    assert wp.describe_gemm(other, *matrices(torch.half, 64, 70, 9)) == described("mma f16")


def test_amd_has_descriptors_of_its_own():
    descriptor = wp.describe_gemm(gemm, *matrices(torch.half, 64), arch="gfx942")
    assert (descriptor.instruction, descriptor.target, descriptor.parts) == (
        "mfma",
        "gfx942",
        (((0, 64),),),
    )


def test_only_whether_a_tile_overhangs_shows():
    narrow, wide = (partial(gemm, style="ieee", block_k=it) for it in (16, 32))
    exact, examples = partial(gemm, style="outer", block_k=1), matrices(torch.float, 37)
    assert wp.describe_gemm(wide, *examples) == described("fma, padded")
    assert wp.compare(narrow, wide, *examples, mode="bits").verdict == "bit-identical"
    assert wp.compare(narrow, exact, *examples, mode="bits").verdict == "bits-differ"


@pytest.mark.parametrize("capability", [80, 90, 942])
@pytest.mark.parametrize(("type", "result"), [(F16, F16), (BF16, F32), (TF32, F32), (E4M3, F32)])
def test_a_second_step_of_zeros_changes_no_bit(capability, type, result):
    result, length = (F32 if capability == 942 else result), 256 // type.bits
    step = partial(
        accumulation.dot_products,
        operations.dot(result, type, type, result, length),
        capability,
        *np.zeros((2, 1, 64, length), np.uint64),
    )
    bits = np.random.default_rng(0).integers(result.mask, size=(1, 64, 64), dtype=np.uint64)
    bits[0, 0, :3] = floats.encode(np.array([-0.0, np.inf, -(2.0**-140)]), result)
    assert np.array_equal(step(step(bits)), step(bits))
    assert not np.array_equal(step(bits), bits)


def with_one_other_element(a, b):
    c = gemm(a, b)
    c[20, 7] = gemm(a, b, style="half")[20, 7]
    return c


def clearing(a, b):
    c = gemm(a, b)
    a[0, 0] = 0
    return c


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (with_one_other_element, r"`output\[20,7\]` has a narrower accumulator in the kernel"),
        (
            lambda a, b: gemm(a, b).roll(1, 0).index_copy(0, torch.tensor([0]), gemm(a, b)[:1]),
            "1,0",
        ),
        (lambda a, b: gemm(a, b.flip(0)), "not a term of `a @ b`"),
        (lambda a, b: gemm(a[:, :32].contiguous(), b[:32]), "each of its 64 terms once"),
        (lambda a, b: -gemm(a, b), "uses `neg"),
        (lambda a, b: gemm(a, b).T, "one matrix of floats, 32 by 16"),
        (lambda a, b: (gemm(a, b), 1), "one matrix"),
        (clearing, "changes `a`"),
        (partial(gemm, style="loose", block_k=1), "ptxas may or may not fuse"),
        (torch.matmul, "PyTorch's `mm`"),
        (partial(gemm, splits=2, merge="torch"), "PyTorch's `sum`"),
        (partial(gemm, splits=2, merge="atomic", output=torch.float), "atomics"),
    ],
)
def test_a_kernel_with_no_descriptor_is_told_why(function, reason):
    with pytest.raises(wp.InputError, match=f"has no descriptor: .*{reason}"):
        wp.describe_gemm(function, *matrices(torch.half, 64))


@pytest.mark.parametrize(
    "change",
    [
        {"parts": (((0, 16),), ((16, 64),), ((64, 96),))},
        {"parts": (((16, 32), (0, 16)), ((32, 64),), ((64, 96),))},
        {"merge_order": ((1, 2), (0, 3))},
        {"merge_adds_zero": False},
        {"padded": (2,)},
        {"partials": "f32"},
        {"merge": "f16"},
        {"accumulator": "f16"},
        {"step": 8},
        {"instruction": "wgmma"},
        {"operands": ("bf16", "bf16")},
        {"output_rounding": "rz"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_descriptor_that_is_a_near_miss_is_refused(change):
    function, examples, arch = GEMMS[SPLIT]
    check = partial(products.proved, replace(described(SPLIT), **change))
    assert "`output[0,0]` has" in products.for_each_config(
        function, *examples, arch, Budget(), check
    )


@triton.jit
def dot_kernel(a, b, c, BLOCK: tl.constexpr, FIRST: tl.constexpr):
    total, rows, at = tl.zeros((16, 16), tl.float32), tl.arange(0, 16), tl.arange(0, BLOCK)
    for step in range(32 // BLOCK):
        k = (FIRST + step * BLOCK + at) % 32
        x, y = tl.load(a + rows[:, None] * 32 + k), tl.load(b + k[:, None] * 16 + rows)
        total = tl.dot(x, y, total)
    tl.store(c + rows[:, None] * 16 + rows, total)


def tuned(*configs):
    kernel = triton.autotune([triton.Config(it) for it in configs], key=[])(dot_kernel)

    def function(a, b):
        c = torch.empty(16, 16, device="cuda")
        kernel[(1,)](a, b, c)
        return c

    return wp.describe_gemm(function, *matrices(torch.half, 32, 16, 16))


def test_every_autotune_config_must_have_the_descriptor():
    assert tuned({"BLOCK": 16, "FIRST": 0}, {"BLOCK": 32, "FIRST": 0}).parts == (((0, 32),),)
    with pytest.raises(wp.InputError, match="configs differ in `parts`"):
        tuned({"BLOCK": 16, "FIRST": 0}, {"BLOCK": 16, "FIRST": 16})


@pytest.mark.parametrize(
    ("name", "knobs"),
    [
        ("fma, padded", {"block_m": 16, "block_n": 16, "num_warps": 2}),
        ("mul+add, 2 parts", {"block_m": 8, "block_n": 32, "num_warps": 1}),
        (SPLIT, {"block_m": 64, "block_n": 16, "block_k": 16, "num_stages": 2}),
        ("wgmma bf16, 2 parts", {"block_m": 128, "block_n": 16, "block_k": 64, "num_warps": 8}),
    ],
)
def test_a_generated_gemm_has_its_source_s_bits(name, knobs):
    function, examples, arch = GEMMS[name]
    generated = wp.generate_gemm(described(name), **knobs)
    report = wp.compare(function, generated, *examples, mode="bits", arch=arch)
    assert (report.verdict, report.elements_checked) == ("bit-identical", 512)
    assert wp.describe_gemm(generated, *examples, arch=arch) == described(name)


def test_a_generated_gemm_refuses_what_would_change_its_bits():
    descriptor, examples = described("mma f16"), matrices(torch.half, 64)
    with pytest.raises(wp.InputError, match=r"not proved: .*wgmma k16 .* in the kernel"):
        wp.generate_gemm(replace(descriptor, target="sm_90"), block_m=64, block_n=16)
    with pytest.raises(wp.InputError, match="`block_k` must be a power of two"):
        wp.generate_gemm(descriptor, block_k=48)
    generated = wp.generate_gemm(descriptor, block_n=16)
    with pytest.raises(wp.InputError, match="is for sm_80, and this GPU is sm_90"):
        wp.run(generated, *examples, arch="sm_90")
    with pytest.raises(wp.InputError, match="`a` must be a matrix of f16 with 64 columns"):
        wp.run(generated, *matrices(torch.half, 48))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"parts": [[[0, 40]], [[32, 64]], [[64, 96]]]}, "each term once"),
        ({"merge_order": [[0, 1], [3, 1]]}, "each part once"),
        ({"merge_order": [[0, 4], [1, 2]]}, "each part once"),
        ({"padded": [3]}, "does not exist"),
        ({"partials": "i32"}, "not a float type"),
        ({"target": ""}, "needs a target"),
        ({"instruction": "fma"}, "no target"),
        ({"block_m": 64}, "unknown field"),
    ],
)
def test_a_malformed_descriptor_is_refused(change, reason):
    with pytest.raises(wp.InputError, match=reason):
        wp.GemmDescriptor.from_json(json.dumps(json.loads(described(SPLIT).to_json()) | change))


def test_examples_must_be_matrices_that_multiply():
    with pytest.raises(wp.InputError, match="m by k and k by n"):
        wp.describe_gemm(gemm, torch.empty(4, 8), torch.empty(4, 8))
