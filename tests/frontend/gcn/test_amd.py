"""Kernels for gfx942: by hand, from clang, and from Triton."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp
from examples import tunable
from tests.support import KERNELS, command
from tests.support.assembly import check, text

WAVES = KERNELS / "waves.amdgcn"
LOADS = "global_load_dword v5, v10, s[4:5] & global_load_dword v6, v10, s[4:5]"
LDS = (
    "ds_write_b32 v10, v1 & {} & v_xor_b32 v5, {}, v10 & ds_read_b32 v4, v5 & s_waitcnt lgkmcnt(0)"
)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (f"{LOADS} & s_waitcnt vmcnt(1) & v_mov_b32 v4, v5", "clean"),
        (f"{LOADS} & s_waitcnt vmcnt(1) & v_mov_b32 v4, v6", "race"),
        (f"{LOADS} & s_waitcnt lgkmcnt(0) & v_mov_b32 v4, v5", "race"),
        (f"{LOADS} & v_mov_b32 v6, 0", "race"),
        ("s_load_dword s8, s[4:5], 0 & s_load_dword s9, s[4:5], 4 & s_waitcnt lgkmcnt(1) & v_mov_b32 v4, s8", "race"),
        ("s_load_dword s8, s[4:5], 0 & s_load_dword s8, s[4:5], 4", "race"),
        ("s_load_dword s8, s[4:5], 2", "unsupported"),
        ("v_sad_u16 v4, v1, v2, v3", "unsupported"),
        ("ds_swizzle_b32 v4, v1 offset:swizzle(BITMASK_PERM)", "unsupported"),
        ("ds_bpermute_b32 v4, v10, v1", "race"),
        (f"{LOADS} & s_cmp_eq_u32 0, 0 & s_cbranch_scc0 over & s_waitcnt vmcnt(0) & over: & v_mov_b32 v4, v6", "clean"),
        (f"{LOADS} & s_cmp_eq_u32 0, 1 & s_cbranch_scc0 over & s_waitcnt vmcnt(0) & over: & v_mov_b32 v4, v6", "race"),
        (LDS.format("s_nop 0", 4), "clean"),
        (LDS.format("s_nop 0", 256), "race"),
        (LDS.format("s_waitcnt lgkmcnt(0) & s_barrier", 256), "clean"),
        (LDS.format("s_barrier", 256), "unknown"),
        (LDS.format("s_nop 0", 512), "uninitialized"),
        (LDS.format("s_nop 0", 1024), "out-of-bounds"),
        ("v_and_b32 v5, -8, v10 & ds_write_b32 v5, v1", "race"),
        ("v_mov_b32 v4, v9", "uninitialized"),
        ("v_cubeid_f32 v4, v1, v2, v3", "unsupported"),
        ("v_add_f32 v4, v1, v2 mul:2", "unsupported"),
        (".long 0xbf800000", "unsupported"),
        ("s_trap 2", "trap"),
    ],
)  # fmt: skip
def test_faults(body, verdict):
    report = check(wp.analyze, body, block=128)
    assert report.verdict == verdict, report.summary


EXP = "v_mov_b32 v5, {} & v_cmp_gt_f32 vcc, v2, v1 & v_cndmask_b32 v5, 0, v5, vcc & v_add_f32 v4, v1, v5 & v_exp_f32 v4, v4 & v_not_b32 v6, 63 & {} & v_cndmask_b32 v6, 0, v6, vcc & v_ldexp_f32 v4, v4, v6"
BF16 = "v_bfe_u32 v5, v1, {}, 1 & s_movk_i32 s8, 0x7fff & v_add3_u32 v5, v1, v5, s8 & v_lshrrev_b32 v5, 16, v5 & v_cmp_o_f32 vcc, v1, v1 & v_mov_b32 v6, s8 & v_cndmask_b32 v5, v6, v5, vcc & v_lshlrev_b32 v4, 16, v5"
DIVISION = "v_div_scale_f32 v4, s[8:9], v2, v2, v1 & v_rcp_f32 v5, v4 & v_div_scale_f32 v6, vcc, v1, v2, v1 & v_fma_f32 v7, -v4, v5, 1.0 & v_fmac_f32 v5, v7, v5 & v_mul_f32 v7, v6, v5 & v_fma_f32 v8, -v4, v7, v6 & v_fmac_f32 v7, v8, v5 & v_fma_f32 v4, -v4, v7, v6 & v_div_fmas_f32 v4, v4, v5, v7 & v_div_fixup_f32 v4, v4, v2, v1"
QUOTIENT = "v_rcp_f32 v4, v2 & v_mul_f32 v4, v1, v4"


@pytest.mark.parametrize(
    ("function", "whole", "near_misses"),
    [
        ("v_exp_f32 v4, v1", EXP.format("0x42800000", "s_nop 0"), [EXP.format("0x42820000", "s_nop 0"), EXP.format("0x42800000", "v_cmp_gt_f32 vcc, v3, v1")]),
        ("v_mov_b32 v4, v1", BF16.format(16), [BF16.format(17), BF16.format(16).replace("v5, v1, v5", "v5, v2, v5")]),
        (QUOTIENT, DIVISION, [DIVISION.replace("1.0", "2.0"), DIVISION.replace("v6, vcc,", "v6, s[8:9],"), DIVISION.replace("v4, v4, v2, v1", "v4, v4, v2, v3")]),
    ],
)  # fmt: skip
def test_a_sequence_is_recognised_only_whole(function, whole, near_misses):
    assert check(wp.compare, function, whole, mode="reals").verdict == "equivalent"
    for body in near_misses:
        assert check(wp.compare, function, body, mode="reals").verdict in (
            "different",
            "unknown",
            "unsupported",
        )


def test_exec_that_depends_on_inputs():
    selected = "v_cmp_lt_f32 vcc, 0, v1 & v_cndmask_b32 v4, v3, v2, vcc"
    branched = (
        "v_cmp_lt_f32 vcc, 0, v1 & s_and_saveexec_b64 s[8:9], vcc & s_xor_b64 s[8:9], exec, s[8:9]"
        " & s_cbranch_execz other & v_mov_b32 v4, v2 & other: & s_andn2_saveexec_b64 s[8:9], s[8:9]"
        " & v_mov_b32 v4, v3 & s_or_b64 exec, exec, s[8:9]"
    )
    assert check(wp.compare, selected, branched).verdict == "equivalent"
    never_rejoined = branched.rpartition(" & ")[0]
    assert check(wp.compare, selected, never_rejoined).verdict == "different"
    # A scalar instruction runs if any lane is active, so what it writes depends on the other lanes.
    scalar = (
        "s_mov_b32 s10, 0 & v_cmp_lt_f32 vcc, 0, v1 & s_and_saveexec_b64 s[8:9], vcc & s_cbranch_execz"
        " over & s_mov_b32 s10, 1.0 & over: & s_mov_b64 exec, s[8:9] & v_mov_b32 v4, s10"
    )
    own = "v_cmp_lt_f32 vcc, 0, v1 & v_cndmask_b32 v4, 0, 1.0, vcc"
    assert check(wp.compare, own, scalar).verdict == "different"


def compared(first, second, block, block2, arrays, params, **options):
    return wp.compare(
        WAVES,
        WAVES,
        kernel1=first,
        kernel2=second,
        block=block,
        block2=block2,
        arrays=arrays,
        params=params,
        **options,
    )


@pytest.mark.parametrize(
    ("kernel", "block", "verdict"),
    [("sum_tree", 256, "equivalent"), ("sum_racy", 256, "race"), ("sum_racy", 64, "equivalent"),
     ("sum_tree", 96, "different"), ("sum_permutes", 64, "equivalent"), ("sum_atomic", 128, "equivalent")],
)  # fmt: skip
def test_sums_from_clang(kernel, block, verdict):
    arrays, params = ["x=f32[2,100]:in", "y=f32[2]:zeros"], ["ptr:x", "ptr:y", "int:100"]
    report = compared("sum_serial", kernel, 1, block, arrays, params, grid=2)
    assert report.verdict == verdict, report.summary


def test_branches_and_mfma_from_clang():
    arrays, params = ["x=f32[70]:in", "y=f32[70]:out"], ["ptr:x", "ptr:y", "int:70"]
    report = compared("ramp_selected", "ramp_branched", 40, 40, arrays, params, grid=2)
    assert report.verdict == "equivalent", report.summary
    arrays, params = (
        ["a=f32[16,8]:in", "b=f32[8,16]:in", "c=f32[16,16]:out"],
        ["ptr:a", "ptr:b", "ptr:c"],
    )
    report = compared("product_plain", "product_mfma", (16, 16), 64, arrays, params)
    assert report.verdict == "equivalent", report.summary


@pytest.mark.parametrize("schedule", ["lockstep", "run-until-blocked", "sequential", "random"])
def test_runs_keep_waves_together(schedule):
    device = wp.Device(arch="gfx942", schedule=schedule)
    x, y = device.allocate(500, "i32"), device.allocate(8, "i32")
    device.write(x, values := np.random.default_rng(0).integers(0, 99, 500, np.int32))
    device.write(y, np.zeros(8, np.int32))
    report = device.launch(WAVES, "histogram", 1, 200, x, y, 500)
    assert report.verdict == "ran", report.summary
    assert (device.read(y) == np.bincount(values & 7)).all()


def collatz_steps(number):
    return 0 if number < 2 else 1 + collatz_steps(3 * number + 1 if number & 1 else number // 2)


def test_integer_code_from_clang():
    v = np.random.default_rng(1).integers(-(2**31), 2**31, 64) >> np.arange(64) % 24
    w, n = v[np.arange(64) ^ 1] | 1, 1000
    wide, low = v * w + (n << 33), 2**32 - 1
    expected = [
        np.trunc(v / w), np.fmod(v, w), (v & low) // (w & low), wide >> 35,
        np.sign(wide) * (abs(wide) // (n + 7)), np.bitwise_count(v & low),
        [32 - int(it & low).bit_length() for it in w], np.log2((v | 1 << 30) & -(v | 1 << 30)),
        (v >> 8).astype("i1") * w.astype("i2").astype(int), np.minimum(v, w), v * ((w & low) % 20),
        [collatz_steps(it & 255) for it in v], np.trunc((v >> 8) / 4), [(v > 0).sum()] * 64,
        np.trunc(v / w), v.astype("i4").byteswap(),
    ]  # fmt: skip
    arrays, params = ["x=i32[64]:in", "y=i32[16,64]:out"], ["ptr:x", "ptr:y", f"int:{n}"]
    run = wp.run(WAVES, kernel="integers", block=64, arrays=arrays, params=params, load={"x": v})
    for found, row in zip(run.arrays["y"], expected, strict=True):
        assert (found == np.array(row).astype("i8").astype("i4")).all()


def test_a_trace_shows_a_waves_registers():
    events = []
    check(
        wp.run, "v_mov_b32 v4, 77", type="u32", hooks=[events.append], filters=["line=11", "warp=0"]
    )
    assert len(events) == 64 and all("v4" in str(it) and "77" in str(it) for it in events)


REFERENCES = {
    "swish": (lambda x, y: (x.float() / (1 + (-x.float()).exp()) * y + 0.5).to(x.dtype), [(301,)] * 2),
    "softmax": (lambda x: x.float().softmax(1), [(2, 70)]),
    "matmul": (lambda a, b: a.float() @ b.float(), [(40, 48), (48, 33)]),
    "attention": (lambda q, k, v: (q.float() @ k.float().T / 4).softmax(1) @ v.float(), [(16, 16), (48, 16), (48, 16)]),
}  # fmt: skip


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("swish", torch.bfloat16), ("softmax", torch.float32), ("matmul", torch.float32),
     ("matmul", torch.float8_e4m3fnuz), ("attention", torch.float16)],
)  # fmt: skip
def test_triton_kernels(name, dtype):
    (reference, shapes), candidate = REFERENCES[name], getattr(tunable, name)
    random = torch.Generator().manual_seed(0)
    examples = [torch.randn(shape, generator=random).to(dtype) for shape in shapes]
    wp.assert_equivalent(reference, candidate, *examples, arch="gfx942")
    found = wp.run(candidate, *examples, arch="gfx942").value
    torch.testing.assert_close(found, reference(*examples), atol=0.03, rtol=0.01)


@triton.jit
def logarithm_kernel(x, y):
    values = tl.load(x + tl.arange(0, 64))
    tl.store(y + tl.arange(0, 64), tl.where(values > 1, tl.log(values), tl.log2(values)))


def test_logarithms():
    def candidate(x):
        logarithm_kernel[(1,)](x, y := torch.empty_like(x))
        return y

    x = torch.empty(64)
    wp.assert_equivalent(
        lambda x: torch.where(x > 1, x.log(), x.log2()), candidate, x, arch="gfx942"
    )
    assert wp.compare(torch.log, candidate, x, arch="gfx942").verdict == "different"


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (
            lambda listing: listing[: listing.index("amdhsa.kernels")],
            "ends before its `.amdgpu_metadata`",
        ),
        (lambda listing: listing.replace(".name: k", ".name: [k"), "not a list of kernels"),
        (lambda listing: listing.replace(".size: 8, ", ""), "needs '.size'"),
        (
            lambda listing: listing.replace("s_nop 0", "s_branch nowhere"),
            ":11: the label `nowhere`",
        ),
        (lambda listing: listing.replace("s_nop 0", "{ what }"), ":11: expected an instruction"),
    ],
)
def test_bad_files(edit, problem):
    with pytest.raises(wp.InputError, match=problem):
        check(wp.analyze, "s_nop 0", edit=edit)


def test_files_as_people_save_them(tmp_path):
    (path := tmp_path / "k.s").write_bytes(
        f"\ufeff; é\n{text('s_nop 0')}\0".replace("\n", "\r\n").encode()
    )
    assert "assembly for gfx942, 1 kernel" in command("parse", path).stdout
    other = check(wp.analyze, "s_nop 0", edit=lambda listing: listing.replace("gfx942", "gfx1100"))
    assert other.verdict == "unsupported" and "gfx1100" in other.summary
