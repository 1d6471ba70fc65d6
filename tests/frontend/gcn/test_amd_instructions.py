"""gfx942's instructions, against what its manual says of them."""

import numpy as np
import pytest

import warpproof as wp
from tests.support.assembly import check, result
from warpproof.ir import accumulation, floats
from warpproof.ir.operations import dot
from warpproof.ir.types import F16, F32

RANDOM = np.random.default_rng(0)
WORDS = RANDOM.integers(0, 1 << 32, (3, 64), np.uint32)
WORDS[:, :6] = [
    [0, 1, 1 << 31, 2**32 - 1, 5, 0],
    [0, 2**32 - 1, 1 << 31, 1, 5, 32],
    [0, 1, 31, 32, 8, 7],
]
FLOATS = RANDOM.normal(size=(3, 64)).astype("f4")
LANE = np.arange(64)


def signed(value, bits=32):
    return (value & (1 << bits) - 1 ^ 1 << bits - 1) - (1 << bits - 1)


def field(value, start, width):
    return value >> start & (1 << width) - 1


def permuted(a, b, c):
    source = [*(a << 32 | b).to_bytes(8, "little")]
    source += [255 * (source[at] >> 7) for at in (1, 3, 5, 7)] + [0, 255, 255, 255]
    return int.from_bytes([source[code & 15] for code in c.to_bytes(4, "little")], "little")


def first_from_top(value):
    return 32 - value.bit_length() if value else -1


VECTOR = {
    "v_subrev_u32 v4, v1, v2": lambda a, b, c: b - a,
    "v_sub_u32 v4, v1, v2 clamp": lambda a, b, c: max(a - b, 0),
    "v_add_i32 v4, v1, v2 clamp": lambda a, b, c: sorted([-(2**31), signed(a) + signed(b), 2**31 - 1])[1],
    "v_mul_hi_i32 v4, v1, v2": lambda a, b, c: signed(a) * signed(b) >> 32,
    "v_ashrrev_i32 v4, v1, v2": lambda a, b, c: signed(b) >> a % 32,
    "v_lshlrev_b16 v4, v1, v2": lambda a, b, c: b << a % 16 & 0xFFFF,
    "v_mov_b32 v4, v3 & v_mad_u16 v4, v1, v2, v3": lambda a, b, c: c & ~0xFFFF | a * b + c & 0xFFFF,
    "v_bfe_u32 v4, v1, v2, v3": lambda a, b, c: field(a, b % 32, c % 32),
    "v_bfe_i32 v4, v1, v2, v3": lambda a, b, c: signed(signed(a) >> b % 32, c % 32) if c % 32 else 0,
    "v_bfi_b32 v4, v1, v2, v3": lambda a, b, c: a & b | ~a & c,
    "v_bfm_b32 v4, v1, v2": lambda a, b, c: (1 << a % 32) - 1 << b % 32,
    "v_alignbit_b32 v4, v1, v2, v3": lambda a, b, c: (a << 32 | b) >> c % 32,
    "v_alignbyte_b32 v4, v1, v2, v3": lambda a, b, c: (a << 32 | b) >> c % 4 * 8,
    "v_med3_i32 v4, v1, v2, v3": lambda *all: sorted(map(signed, all))[1],
    "v_sad_u32 v4, v1, v2, v3": lambda a, b, c: abs(a - b) + c,
    "v_mad_i32_i24 v4, v1, v2, v3": lambda a, b, c: signed(a, 24) * signed(b, 24) + c,
    "v_mul_hi_u32_u24 v4, v1, v2": lambda a, b, c: field(a, 0, 24) * field(b, 0, 24) >> 32,
    "v_mad_i64_i32 v[4:5], vcc, v1, v2, v[2:3] & v_mov_b32 v4, v5": lambda a, b, c: signed(a) * signed(b) + (c << 32 | b) >> 32,
    "v_sub_co_u32 v5, vcc, v1, v2 & v_subb_co_u32 v4, vcc, v3, v1, vcc": lambda a, b, c: c - a - (a < b),
    "v_add_co_u32 v5, s[8:9], v1, v2 & v_addc_co_u32 v4, vcc, 0, v3, s[8:9]": lambda a, b, c: c + (a + b >> 32),
    "v_ffbh_i32 v4, v1": lambda a, b, c: first_from_top(a ^ -(a >> 31) & 2**32 - 1),
    "v_ffbl_b32 v4, v1": lambda a, b, c: (a & -a).bit_length() - 1,
    "v_and_b32 v3, 0x0f0f0f0f, v3 & v_perm_b32 v4, v1, v2, v3": permuted,
    "v_dot4_i32_i8 v4, v1, v2, v3": lambda a, b, c: c + sum(signed(a >> n, 8) * signed(b >> n, 8) for n in (0, 8, 16, 24)),
    "v_pk_sub_u16 v4, v1, v2 op_sel:[1,0] op_sel_hi:[0,1]": lambda a, b, c: (a >> 16) - b & 0xFFFF | a - (b >> 16) << 16,
    "v_add_u32_sdwa v4, sext(v1), v2 dst_sel:BYTE_2 dst_unused:UNUSED_PAD src0_sel:BYTE_1 src1_sel:WORD_1": lambda a, b, c: (signed(a >> 8, 8) + (b >> 16) & 255) << 16,
    "v_cmp_le_i32 vcc, v1, v2 & v_cndmask_b32 v4, v1, v3, vcc": lambda a, b, c: c if signed(a) <= signed(b) else a,
}  # fmt: skip


@pytest.mark.parametrize("body", VECTOR)
def test_vector_integers(body):
    expected = [VECTOR[body](*lane) % 2**32 for lane in WORDS.T.tolist()]
    assert result(body, WORDS).tolist() == expected


SCALAR = {
    "s_add_i32 s8, s10, s11": lambda a, b: (a + b, signed(a + b) != signed(a) + signed(b)),
    "s_sub_i32 s8, s10, s11": lambda a, b: (a - b, signed(a - b) != signed(a) - signed(b)),
    "s_sub_u32 s8, s10, s11 & s_subb_u32 s8, s11, s10": lambda a, b: (b - a - (a < b), a + (a < b) > b),
    "s_max_i32 s8, s10, s11": lambda a, b: (max(signed(a), signed(b)), signed(a) >= signed(b)),
    "s_absdiff_i32 s8, s10, s11": lambda a, b: (abs(signed(a - b)), a != b),
    "s_lshl3_add_u32 s8, s10, s11": lambda a, b: (8 * a + b, 8 * a + b >= 2**32),
    "s_bfe_i32 s8, s10, 0x50003": lambda a, b: (signed(a >> 3, 5), field(a, 3, 5) != 0),
    "s_andn2_b64 s[8:9], s[10:11], -16": lambda a, b: (a & 15, a & 15 != 0),
    "s_ashr_i64 s[8:9], s[10:11], 40": lambda a, b: (signed(b) >> 8, b >> 8 != 0),
    "s_bcnt0_i32_b64 s8, s[10:11]": lambda a, b: (64 - a.bit_count() - b.bit_count(), True),
    "s_flbit_i32_b32 s8, s10 & s_cmpk_lt_i32 s11, 0xfffe": lambda a, b: (first_from_top(a), signed(b) < -2),
    "s_pack_lh_b32_b16 s8, s10, s11 & s_cmp_lg_u64 s[10:11], 0": lambda a, b: (a & 0xFFFF | b & ~0xFFFF, a | b != 0),
    "s_mov_b32 s8, s10 & s_bitset0_b32 s8, s11 & s_bitcmp1_b32 s10, s11": lambda a, b: (a & ~(1 << b % 32), a >> b % 32 & 1),
}  # fmt: skip


@pytest.mark.parametrize("body", SCALAR)
def test_scalar_integers(body):
    lines = [
        f"v_readlane_b32 s10, v1, {n} & v_readlane_b32 s11, v2, {n} & {body} & s_cselect_b32 s9, 1, 0"
        f" & v_writelane_b32 v4, s8, {2 * n} & v_writelane_b32 v4, s9, {2 * n + 1}"
        for n in range(10)
    ]
    expected = [int(it) % 2**32 for pair in WORDS[:2, :10].T.tolist() for it in SCALAR[body](*pair)]
    assert result(" & ".join(lines), WORDS)[:20].tolist() == expected


def halves(words):
    return words.view("f2").reshape(-1, 2).T.astype("f4")


ON_FLOATS = {
    "v_subrev_f32 v4, -|v1|, v2": lambda a, b, c: b + abs(a),
    "v_fmamk_f32 v4, v1, 0x40400000, v2": lambda a, b, c: a.astype("f8") * 3 + b,
    "v_add_f32 v4, v1, 0.5 clamp": lambda a, b, c: (a + 0.5).clip(0, 1),
    "v_med3_f32 v4, v1, v2, v3": lambda *all: np.median(all, 0),
    "v_cvt_i32_f32 v5, v2 & v_ldexp_f32 v4, v1, v5": lambda a, b, c: np.ldexp(a, b.astype("i4")),
    "v_mov_b32 v5, 0xffffff74 & v_ldexp_f32 v4, v1, v5": lambda a, b, c: np.ldexp(a, -140),
    "v_cmp_class_f32 vcc, v1, 8 & v_cndmask_b32 v4, v2, v3, vcc": lambda a, b, c: np.where(a < 0, c, b),
    "v_cmp_nge_f32 vcc, v1, v2 & v_cndmask_b32 v4, v2, -v3, vcc": lambda a, b, c: np.where(a < b, -c, b),
    "v_pk_mul_f32 v[4:5], v[2:3], v[2:3] op_sel:[1,0] neg_lo:[0,1]": lambda a, b, c: c * -b,
    "v_cvt_pkrtz_f16_f32 v5, 1.0, 4.0 & v_fma_mix_f32 v4, -v5, v1, v5 op_sel:[1,0,0] op_sel_hi:[1,0,1]": lambda a, b, c: 1 - 4 * a,
    "v_cvt_f64_f32 v[6:7], v1 & v_mul_f64 v[6:7], v[6:7], 0x40080000 & v_cvt_f32_f64 v4, v[6:7]": lambda a, b, c: a * 3,
}  # fmt: skip


@pytest.mark.parametrize("body", ON_FLOATS)
def test_floats(body):
    assert (result(body, FLOATS).view("f4") == ON_FLOATS[body](*FLOATS).astype("f4")).all()


@pytest.mark.parametrize(("mode", "overflow"), [(0, np.nan), (1, 240)])
def test_fp8_saturates_only_in_that_mode(mode, overflow):
    x = np.zeros((3, 64), "f4")
    x[0, :4] = 1.06, 2**-10, 240, 300
    body = (
        f"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), {mode} & v_cvt_pk_fp8_f32 v6, v2, v1 op_sel:[0,0,1]"
        " & v_cvt_f32_fp8_sdwa v4, v6 src0_sel:BYTE_3"
    )
    np.testing.assert_equal(result(body, x).view("f4")[:4], [1, 2**-10, 240, overflow])


KEPT = -1
SOURCES = {
    "quad_perm:[3,3,0,1]": LANE // 4 * 4 + np.tile([3, 3, 0, 1], 16),
    "row_shr:3": np.where(LANE % 16 < 3, KEPT, LANE - 3),
    "row_shl:3": np.where(LANE % 16 > 12, KEPT, LANE + 3),
    "row_ror:3": np.roll(LANE.reshape(4, 16), 3, 1).ravel(),
    "wave_shr:1": LANE - 1,
    "wave_rol:1": np.roll(LANE, -1),
    "row_mirror": LANE.reshape(4, 16)[:, ::-1].ravel(),
    "row_half_mirror bank_mask:0x5": np.where(LANE & 4, KEPT, LANE.reshape(8, 8)[:, ::-1].ravel()),
    "row_bcast:15 row_mask:0xa": np.repeat([KEPT, 15, KEPT, 47], 16),
    "row_bcast:31 row_mask:0xc": np.repeat([KEPT, 31], 32),
}


@pytest.mark.parametrize("control", SOURCES)
def test_dpp(control):
    found = result(f"v_mov_b32 v4, v2 & v_mov_b32_dpp v4, v1 {control}", WORDS)
    assert (found == np.where(SOURCES[control] == KEPT, WORDS[1], WORDS[0][SOURCES[control]])).all()


def test_lanes_outside_exec_give_nothing_and_keep_their_registers():
    odd = "v_mov_b32 v4, v2 & s_mov_b32 exec_lo, 0xaaaaaaaa & {} & s_waitcnt 0 & s_mov_b64 exec, -1"
    active = (LANE % 2 == 1) | (LANE > 31)
    expected = np.where(active, np.where(LANE < 32, 0, WORDS[0][LANE ^ 1]), WORDS[1])
    for body in (
        "v_mov_b32_dpp v4, v1 quad_perm:[1,0,3,2] bound_ctrl:1",
        "v_xor_b32 v5, 4, v10 & ds_bpermute_b32 v4, v5, v1",
        "ds_swizzle_b32 v4, v1 offset:swizzle(SWAP,1)",
        'ds_swizzle_b32 v4, v1 offset:swizzle(BITMASK_PERM,"ppppi")',
        "v_xor_b32 v5, 4, v10 & ds_permute_b32 v4, v5, v1",
    ):
        assert (result(odd.format(body), WORDS) == expected).all(), body
    first = result(odd.format("v_readfirstlane_b32 s8, v1") + " & v_mov_b32 v4, s8", WORDS)
    assert (first == WORDS[0, 1]).all()
    votes = result(odd.format("v_cmp_eq_u32 vcc, v1, v1") + " & v_mov_b32 v4, vcc_lo", WORDS)
    assert (votes == 0xAAAAAAAA).all()


def test_unaligned_accesses_go_piece_by_piece():
    body = "ds_write_b32 v10, v1 offset:1 & ds_read_u16 v4, v10 offset:2 & s_waitcnt lgkmcnt(0)"
    assert (result(body, WORDS) == WORDS[0] >> 8 & 0xFFFF).all()
    found = result("global_load_dwordx2 v[4:5], v10, s[4:5] offset:6 & s_waitcnt vmcnt(0)", WORDS)
    assert found.tobytes() == WORDS.tobytes()[6:][:256]


BUFFER = "s_mov_b64 s[8:9], s[4:5] & s_mov_b32 s10, {} & s_mov_b32 s11, 0x27000 & buffer_load_dword v4, v10, s[8:11], {} offen & s_waitcnt vmcnt(0)"


def test_a_buffer_gives_zero_past_its_range_and_checks_nothing_more():
    assert (result(BUFFER.format(40, 0), WORDS) == WORDS[0] * (LANE < 10)).all()
    assert check(wp.analyze, BUFFER.format(4000, 600)).verdict == "out-of-bounds"
    assert check(wp.analyze, BUFFER.format(42, 0)).verdict == "unsupported"


def mfma(a, b, c):
    left, right = (floats.encode(np.array([[[*it, *[0] * 8][:8]]], float), F16) for it in (a, b))
    addend = floats.encode(np.array([[[c]]], float), F32)
    bits = accumulation.dot_products(dot(F32, F16, F16, F32, 8), 942, left, right, addend)
    return floats.decode(bits, F32).item()


def test_mfma_rounds_as_the_published_model_does():
    tiny = 2.0**-12
    assert mfma([1, tiny, tiny], [1, tiny, tiny], 0) == 1 + 2**-23  # 24 bits are kept
    assert mfma([1, *[tiny] * 4], [1, *[tiny / 2] * 4], 0) == 1  # and the 25th is cut
    assert mfma([tiny] * 4, [tiny / 2] * 4, 1) == 1 + 2**-23  # products meet before the addend
    assert mfma([1], [1], -(2**-30)) == 1 - 2**-24  # a small addend rounds down
    assert mfma([1], [-1], 2**-30) == -1
    assert mfma([tiny, tiny], [tiny, 2 * tiny], 1) == 1 + 2**-22  # to nearest, ties to even
