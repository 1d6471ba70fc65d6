"""A run's arithmetic, bit for bit."""

import gmpy2
import numpy as np
import pytest

import warpproof
from tests import support
from warpproof.ir import native
from warpproof.ir.operations import meaning, operation
from warpproof.ir.types import F32, F64

MODES = {
    "rn": gmpy2.RoundToNearest,
    "rz": gmpy2.RoundToZero,
    "rm": gmpy2.RoundDown,
    "rp": gmpy2.RoundUp,
}


def awkward(count, operands, seed=0):
    """Bits of floats: any at all, and some so close in size that sums cancel and tie."""
    random = np.random.default_rng(seed)
    bits = random.integers(0, 1 << 32, (operands, count), dtype=np.uint64)
    bits[:, count // 4 :] = bits[:, count // 4 :] & 0x81FFF001 | 0x3E000000
    edges = np.array([0, 1 << 31, 1, 0x7F800000, 0x7FC00000, 0x7F7FFFFF, 0x00800000, 0x3F800000])
    bits[:, :64] = random.choice(edges, (operands, 64))
    return bits


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("name", "arity"), [("add", 2), ("mul", 2), ("fma", 3), ("div", 2), ("sqrt", 1)]
)
def test_single_precision_is_correctly_rounded(name, arity, mode):
    x = awkward(1024, arity).astype(np.uint32).view(np.float32)
    loads = "".join(f"ld.global.f32 %f{n}, [%x_t+{4096 * n}];" for n in range(arity))
    operands = ", ".join(f"%f{n}" for n in range(arity))
    body = f"{loads} {name}.{mode}.f32 %f9, {operands}; st.global.f32 [%y_t], %f9;"
    arrays = {"x": f"f32[{arity},1024]:in", "y": "f32[1024]:out"}
    found = support.run(body, arrays, block=1024, load={"x": x}).arrays["y"]
    context = gmpy2.ieee(32)
    context.round = MODES[mode]
    exact = [float(getattr(context, name)(*map(gmpy2.mpfr, it))) for it in x.T.tolist()]
    expected = np.where(np.isnan(exact), 0x7FFFFFFF, np.float32(exact).view(np.uint32))
    assert found.view(np.uint32).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "type"),
    [
        *((it, F32) for it in ("add", "sub", "mul", "div", "fma", "min", "max")),
        ("add", F64),
        ("div", F64),
    ],
)
def test_the_short_cuts_give_the_same_bits(name, type):
    op = operation(name, type, *[type] * (3 if name == "fma" else 2))
    bits = awkward(2048, len(op.operands), 1) << (type.bits - 32)
    quick, expected = native.function(op), meaning(op)(*bits)
    for part in np.split(np.arange(2048), 256):  # one NaN sends its whole part the slow way
        assert quick(*bits[:, part]).tolist() == expected[part].tolist()
    assert [quick(*lane) for lane in bits.T.tolist()] == expected.tolist()


@pytest.mark.parametrize(
    ("code", "bits"),
    [
        ("mul.ftz.f32 %r1, 0f00800000, 0.5;", 0),
        ("mul.f32 %r1, 0f00800000, 0.5;", 0x00400000),
        ("fma.rn.f32 %r1, 0f3F800001, 0f3F7FFFFE, -1.0;", 0xA8800000),
        ("min.f32 %r1, 0f7FC00000, 1.0;", 0x3F800000),
        ("min.NaN.f32 %r1, 0f7FC00000, 1.0;", 0x7FFFFFFF),
        ("cvt.rn.satfinite.e4m3x2.f32 %h1, 1000.0, 0.3; cvt.u32.u16 %r1, %h1;", 0x7E2A),
        ("cvt.rz.bf16x2.f32 %r1, 0f3F80FFFF, 0fBF81FFFF;", 0x3F80BF81),
        ("sub.cc.u32 %r2, 1, 2; addc.u32 %r1, 0, 0;", 0),
        ("sub.cc.u32 %r2, 1, 2; subc.u32 %r1, 5, 0;", 4),
        (".reg .v2 .b16 %v; mov.b32 %v, 0x12345678; cvt.u32.u16 %r1, %v.y;", 0x1234),
    ],
)
def test_known_bits(code, bits):
    assert (
        support.run(f"{code} st.global.b32 [%y], %r1;", {"y": "u32[1]:out"}).arrays["y"][0] == bits
    )


def dot(a, b, c, arch, tmp_path):
    """Element (0, 0) of one `mma` on halves."""
    body = """ld.global.b32 %r0, [%a_t]; ld.global.b32 %r1, [%a_t+16];
        ld.global.b32 %r2, [%b_t]; ld.global.b32 %r3, [%b_t+16]; ld.global.f32 %f0, [%c];
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
            {%f1, %f2, %f3, %f4}, {%r0, 0, %r1, 0}, {%r2, %r3}, {%f0, %f0, %f0, %f0};
        st.global.f32 [%d_t], %f1;"""
    arrays = {"a": "u32[40]:in", "b": "u32[40]:in", "c": "f32[1]:in", "d": "f32[32]:out"}
    (file := tmp_path / "dot.ptx").write_text(
        support.module(body, arrays).replace("sm_90a", "sm_80")
    )
    rows = {
        n: np.pad(np.float16(it), (0, 80 - len(it))).view(np.uint32) for n, it in zip("ab", (a, b))
    }
    return warpproof.run(
        file,
        arrays=[f"{name}={it}" for name, it in arrays.items()],
        params=[f"ptr:{name}" for name in arrays],
        block=32,
        arch=arch,
        load=rows | {"c": [c]},
    ).arrays["d"][0]


@pytest.mark.parametrize(
    ("a", "b", "on_a100", "on_h100"),
    [
        ([2.0**-12] * 2, [2.0**-12] * 2, 1, 1),  # both keep one bit below the last
        ([2.0**-12] * 4, [2.0**-13] * 4, 0, 1),  # only the H100 keeps two
        ([2.0**-12] * 3, [2.0**-12] * 3, 1, 1),  # the sum is cut off, not rounded
        ([2.0**-12, *[0] * 7, 2.0**-12], [2.0**-12] * 9, 0, 1),  # the A100 adds eight at a time
    ],
)
def test_tensor_cores_accumulate_as_their_generation_does(a, b, on_a100, on_h100, tmp_path):
    found = [(dot(a, b, 1.0, arch, tmp_path) - 1) * 2**23 for arch in ("sm_80", "sm_90")]
    assert found == [on_a100, on_h100]


@pytest.mark.parametrize(
    "row",
    [
        # As ptxas 13.0 folds them. Half a subnormal step below 2^-126 is a 24-bit number.
        "mul.rn.ftz.f32 00800000 3F7FFFFF = 00000000",
        "mul.rn.ftz.f32 80800000 3F7FFFFF = 80000000",
        "mul.rn.ftz.f32 00800001 3F7FFFFE = 00800000",
        "mul.rn.f32 00800000 3F7FFFFF = 00800000",
        "div.full.ftz.f32 00FFFFFF 40000000 = 00000000",
        "cvt.rn.ftz.f32.f64 380FFFFFE0000000 = 00000000",
        "cvt.rn.ftz.f32.f64 380FFFFFFF000000 = 00800000",
        "div.approx.f32 7F7FFFFF 7F7FFFFF = 00000000",
        "div.approx.f32 3F800000 FF000000 = 80000000",
        "div.approx.f32 7E800000 7E800000 = 3F800000",
        "div.approx.f32 00000001 00000001 = 3F800000",
        "div.approx.ftz.f32 7F7FFFFF 7F7FFFFF = 00000000",
        "div.full.ftz.f32 7F7FFFFF 7F7FFFFF = 3F800000",
        "div.full.f32 42240000 42240000 = 3F7FFFFF",
        "rcp.approx.f32 7F000000 = 00400000",
        "rcp.approx.ftz.f32 7E800001 = 00000000",
        "sqrt.approx.ftz.f32 80000001 = 80000000",
        "lg2.approx.f32 00000001 = C3150000",
        "ex2.approx.f32 C3100000 = 00000020",
        "sin.approx.f32 00000001 = 00000000",
        # From the ISA.
        "div.approx.f32 7F800000 7F7FFFFF = 7FFFFFFF",
        "div.approx.f32 3F800000 FF800000 = 80000000",
        "rcp.approx.f32 80000000 = FF800000",
        "rsqrt.approx.f32 80000000 = FF800000",
        "rsqrt.approx.f32 7F800000 = 00000000",
        "sqrt.approx.f32 FF800000 = 7FFFFFFF",
        "lg2.approx.ftz.f32 80000001 = FF800000",
        "ex2.approx.f32 FF800000 = 00000000",
        "sin.approx.f32 80000000 = 80000000",
        "cos.approx.f32 7F800000 = 7FFFFFFF",
        "tanh.approx.f32 80000001 = 80000001",
        "tanh.approx.f32 FF800000 = BF800000",
        "rcp.approx.ftz.f64 4000000012345678 = 3FE0000000000000",
        "rcp.approx.ftz.f64 4008000000000000 = 3FD5555500000000",
        "rcp.approx.ftz.f64 800FFFFF00000000 = FFF0000000000000",
        "rcp.approx.ftz.f64 7FE0000000000000 = 0000000000000000",
        "rcp.approx.ftz.f64 FFFFFFFFFFFFFFFF = 7FFFFFFF00000000",
        "rsqrt.approx.ftz.f64 BFF0000000000000 = 7FFFFFFF00000000",
        "rsqrt.approx.ftz.f64 4010000012345678 = 3FE0000000000000",
        "abs.f64 FFF8000000000001 = FFF8000000000001",
        "abs.f64 FFF0000000000000 = 7FF0000000000000",
    ],
)
def test_the_ends_of_the_range(row):
    opcode, *operands, _, result = row.split()
    bits, register = 4 * len(result), "%f0" if len(result) == 8 else "%fd0"
    literals = ", ".join(f"0{'f' if len(it) == 8 else 'd'}{it}" for it in operands)
    body = f"{opcode} {register}, {literals}; st.global.b{bits} [%y], {register};"
    assert support.run(body, {"y": f"u{bits}[1]:out"}).arrays["y"][0] == int(result, 16)


def test_a_proof_knows_that_a_huge_divisor_gives_zero():
    divided = "div.approx.f32 %f0, 0f7F7FFFFF, 0f7F7FFFFF; st.global.f32 [%y], %f0;"
    for stored, verdict in (("0f3F800000", "different"), ("0f00000000", "equivalent")):
        plain = f"mov.f32 %f0, {stored}; st.global.f32 [%y], %f0;"
        assert support.compare(plain, divided, {"y": "f32[1]:out"}).verdict == verdict


@pytest.mark.parametrize("manner", ["full", "approx", "approx.ftz"])
def test_a_proof_knows_that_an_approximate_quotient_falls_short(manner):
    """41 / 41 is just below 1, so an index that is cut from it is 0."""
    index = f"""cvt.rn.f32.u32 %f0, %t; div.{manner}.f32 %f0, %f0, 0f42240000;
        cvt.rzi.u32.f32 %r0, %f0; st.global.u32 [%y_t], %r0;"""
    for least, verdict in ((41, "different"), (42, "equivalent")):
        plain = f"set.ge.u32.u32 %r0, %t, {least}; neg.s32 %r0, %r0; st.global.u32 [%y_t], %r0;"
        assert support.compare(plain, index, {"y": "u32[64]:out"}, block=64).verdict == verdict
