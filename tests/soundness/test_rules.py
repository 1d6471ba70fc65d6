"""Each rule that can lead to `equivalent`, with a pair that it proves and a near miss."""

import subprocess
import sys

import pytest

from tests import support
from tests.support import formulas

THIRD, LOG2E, LN2 = "0.3333333333", "1.4426950409", "0.6931471806"
SIGN, SIZE = "0x80000000", "0x7fffffff"
HALVES = "low = cvt_u16_u32(a); high = cvt_u16_u32(a >> 16); "
SOFTMAX = "m = max(x, y); p = exp2(x - m); q = exp2(y - m); "
GUARDED = "g = 1.0 / x if z > 0.0 else 0.0; one = 1.0 if z > 0.0 else 0.0; "

# The reference, a candidate that is equal to it, and one that is not.
RULES = {
    "folded constants": ("x * 1.6732632 * 1.050701", "x * 1.7580993", "x * 1.7581993"),
    "fraction": ("x * 7.0 / 6.0", "x * 1.16666667", "x * 1.1667"),
    "unbiased variance": ("x * 1443.0 / 1442.0", "x * 1.00069348", "x * 1.00069396"),
    "root of two": ("x / sqrt(2.0) / 2.0", "x * 0.35355339", "x * 0.3535"),
    "commutativity": ("x * y + z", "z + y * x", "z + y * y"),
    "association": ("(x - y) - z", "x - (y + z)", "x - (y - z)"),
    "distribution": ("(x + y) * (x - y)", "x * x - y * y", "x * x + y * y"),
    "fma": ("x * y + z", "fma(x, y, z)", "fma(x, z, y)"),
    "last bit of a constant": ("x + 1.0", "x + 0.5 + 0.5", "x + 1.00000012"),
    "tiny term": ("x", "x + y * 1e-40 - y * 1e-40", "x + y * 1e-40"),
    "formats": ("x", "cvt_f32_f16(cvt_rn_f16_f32(x))", "cvt_rni_f32_f32(x)"),
    "cancelled denominator": ("x * y / y", "x", "x * z / z"),
    "common denominator": ("x / z + y / z", "(x + y) / z", "(x + y) / (z + z)"),
    "cross-multiplying": ("(x * x - y * y) / (x - y)", "x + y", "x - y"),
    "reciprocal": ("x / (y + z)", "x * rcp(z + y)", "x * (rcp(y) + rcp(z))"),
    "positive denominator": ("x", "x * (y * y + 1.0) / (y * y + 1.0)", "x * (y * y) / (y * y)"),
    "sum of exponentials": (
        "x",
        "s = exp2(y) + exp2(z); x * s / s",
        "s = exp2(y) - exp2(z); x * s / s",
    ),
    "guarded division": (
        "0.0 if y == 0.0 else x / y",
        "x * rcp(y) if y != 0.0 else 0.0",
        "x / y",
    ),
    "guarded reciprocal in a denominator": (
        GUARDED + "1.0 / (g + y)",
        GUARDED + "rcp(y + g)",
        GUARDED + "x / (one + x * y)",
    ),
    "exp of a sum": ("exp2(x + y)", "exp2(x) * exp2(y)", "exp2(x) + exp2(y)"),
    "exp of a constant": ("exp2(x + 3.0)", "exp2(x) * 8.0", "exp2(x) * 6.0"),
    "exp of a log": ("exp2(lg2(x) * 2.0)", "x * x", "x + x"),
    "log of an exp": ("x", "lg2(exp2(x))", "exp2(lg2(x))"),
    "log of a product": ("lg2(x * exp2(y))", "lg2(x) + y", "lg2(x) * y"),
    "log of a square": ("lg2(x * x * 4.0)", "lg2(x * x) + 2.0", "lg2(x) * 2.0 + 2.0"),
    "root of a square": ("sqrt(x * x)", "abs(x)", "x"),
    "square of a root": ("x * x", "sqrt(x * x) * sqrt(x * x)", "x * (sqrt(x) * sqrt(x))"),
    "square of a root, for x": ("x", "x + sqrt(y * y) - abs(y)", "sqrt(x) * sqrt(x)"),
    "square of the reference's root": ("sqrt(x) * sqrt(x)", "x", "-x"),
    "root of a product": ("sqrt(x * y * 4.0)", "sqrt(y * x) * 2.0", "sqrt(x) * sqrt(y) * 2.0"),
    "root with a factor of zero": ("sqrt(x * x * y)", "sqrt(y * x * x)", "abs(x) * sqrt(y)"),
    "root of an exp": ("sqrt(exp2(x))", "exp2(x * 0.5)", "exp2(sqrt(x))"),
    "rsqrt": ("x / sqrt(y)", "x * rsqrt(y)", "x * rsqrt(y * y)"),
    "tanh": (
        "tanh(x)",
        f"1.0 - 2.0 / (exp2(x * 2.0 * {LOG2E}) + 1.0)",
        f"1.0 - 2.0 / (exp2(x * {LOG2E}) + 1.0)",
    ),
    "odd tanh": ("tanh(x - y)", "-tanh(y - x)", "tanh(y - x)"),
    "odd sine": ("sin(x - y)", "-sin(y - x)", "sin(y - x)"),
    "even cosine": ("cos(x - y)", "cos(y - x)", "-cos(y - x)"),
    "max as a set": ("max(max(x, y), z)", "max(max(z, x), max(y, x))", "max(max(z, x), min(y, x))"),
    "min by max": ("min(x, y)", "-max(-x, -y)", "-max(x, y)"),
    "scaled max": ("max(max(x, y) * 2.0, z)", "max(x + x, max(y + y, z))", "max(x + x, max(y, z))"),
    "negated max": ("max(-max(x, y), z)", "max(z, min(-x, -y))", "max(z, max(-x, -y))"),
    "max of a positive": ("exp2(x)", "max(exp2(x), 0.0)", "max(exp2(x), 1e-30)"),
    "max of a sum of squares": (
        "d = x - y; (d * d + z * z) * 0.5",
        "d = x - y; max((d * d + z * z) * 0.5, 0.0)",
        "d = x - y; max((d * d + z * z) * 0.5, 1e-9)",
    ),
    "scaled abs": ("abs(x - y) * 2.0", "abs(2.0 * y - 2.0 * x)", "abs(2.0 * y + 2.0 * x)"),
    "-FLT_MAX start": ("max(x, y)", "max(max(-FLT_MAX, x), y)", "max(max(-1e38, x), y)"),
    "FLT_MAX start": ("min(x, y)", "min(min(FLT_MAX, x), y)", "min(min(1e38, x), y)"),
    "-FLT_MAX below inputs only": ("x * 2.0", "max(-FLT_MAX, x) * 2.0", "max(-FLT_MAX, x * 2.0)"),
    "max of -inf": ("x", "max(-inf, x)", "min(-inf, x)"),
    "exp of -inf": ("x", "x + exp2(y - inf)", "x + exp2(inf - y)"),
    "inf - inf": ("x", "x + 1.0 / (inf + inf)", "x + exp2(inf - inf) * 0.0"),
    "inf times a sign": ("-inf", "exp2(x) * -inf", "x * x * -inf"),
    "comparing with inf": ("x", "x if y < inf else z", "x if inf <= y else z"),
    "masked by -inf": (
        "exp2(x) if y > 0.0 else 0.0",
        "exp2(x if y > 0.0 else -inf)",
        "exp2(x if y > 0.0 else -1e30)",
    ),
    "NaN": ("x", "x if exp2(y) > 0.0 else nan", "x if y * y > 0.0 else nan"),
    "select as max": ("max(x, y)", "x if x > y else y", "x if x > z else y"),
    "select as min": ("min(x, y)", "x if x <= y else y", "y if x <= y else x"),
    "select on equality": ("y", "x if x == y else y", "y if x == y else x"),
    "select as a factor": (
        "x + y if z > 0.0 else x",
        "x + y * (1.0 if z > 0.0 else 0.0)",
        "x + y * (1.0 if z >= 0.0 else 0.0)",
    ),
    "negated select": ("x if y < z else y", "y if ~(y < z) else x", "y if z <= x else x"),
    "retested select": (
        "x if a < b else z",
        "p = a < b; (x if p else y) if p else z",
        "p = a < b; (y if p else x) if p else z",
    ),
    "softmax": ("exp2(x) / (exp2(x) + exp2(y))", SOFTMAX + "p / (p + q)", SOFTMAX + "q / (p + q)"),
    "online softmax": (
        SOFTMAX + "p + q",
        "exp2(x - y) + 1.0 if x < y else 1.0 + exp2(y - x)",
        "exp2(y - x) + 1.0 if x < y else 1.0 + exp2(x - y)",
    ),
    "online softmax, select by select": (
        SOFTMAX + "p * z + q",
        "k = x < y; (exp2(x - y) if k else 1.0) * z + (1.0 if k else exp2(y - x))",
        "k = x < y; (exp2(x - y) if k else 1.0) * z + (exp2(y - x) if k else 1.0)",
    ),
    "cases": (
        "1.0 / (1.0 + exp2(-x))",
        "e = exp2(-abs(x)); (1.0 if x >= 0.0 else e) / (1.0 + e)",
        "e = exp2(-abs(x)); (1.0 if x >= 0.001 else e) / (1.0 + e)",
    ),
    "cases at a threshold": (
        "x * x if x > 1.0 else x",
        "x * x if x >= 1.0 else x",
        "x * x if x > 1.0 else (y if x == 0.8125 else x)",
    ),
    "clamp": ("min(max(x, 0.0), 1.0)", "cvt_sat_f32_f32(x)", "min(max(x, 1.0), 0.0)"),
    "lattice laws": (
        "min(x, max(y, z))",
        "max(min(x, y), min(x, z))",
        "max(min(x, y), z)",
    ),
    "bit identity by Z3": ("a + b", "(a ^ b) + ((a & b) << 1)", "(a ^ b) + (a & b)"),
    "one integer in 2^32": ("a", "(a & b) | (a & ~b)", "0 if a * 3 == 0x12345679 else a"),
    "one over n": ("x / 3.0", f"x * {THIRD}", "x * 0.3333"),
    "log2(e) and ln 2": ("x", f"x * {LOG2E} * {LN2}", f"x * 1.4427 * {LN2}"),
    "one over the other side's": ("x / 1.7", "x * 0.58823529", "x * 0.5882"),
    "only multiplicands are read": (
        "(x + 1.0) / 3.0",
        f"(x + 1.0) * {THIRD}",
        f"x / 3.0 + {THIRD}",
    ),
    "a reading that moves the result": (
        "x / 3.0, 0.0",
        f"x * {THIRD}, 0.0",
        f"x * {THIRD}, fma(x * 3.0, {THIRD}, -x) * 33554432.0",
    ),
    "integer ring": ("(a + b) * (a - b)", "a * a - b * b", "a * a + b * b"),
    "wrapping": ("a * 0x80000000 * 2", "a - a", "a * 0x40000000 * 2"),
    "shift as a product": ("a * 8", "a << 3", "(a << 4) >> 1"),
    "shifts clamp": ("a - a", "a << 32", "a << 31"),
    "signed shift": ("shr_s32(a, 31)", "0 - (a >> 31)", "a >> 31"),
    "signed division": ("a // 4", "a >> 2", "div_s32(a, 4)"),
    "remainder": ("a % 8", "a & 7", "rem_s32(a, 8)"),
    "candidate's integer division": ("a", "a + b // 3 - b // 3", "a + b // c - b // c"),
    "a divisor's width": (
        "a // b",
        "q = a // b; q + q - q",
        "q = cvt_u32_u16(div_u16(cvt_u16_u32(a), cvt_u16_u32(b))); a // b + q - q",
    ),
    "signed comparison": ("min_s32(a, b)", "a if setp_lt_s32(a, b) else b", "a if a < b else b"),
    "integer sets": ("max(max(a, b), c)", "max(a, max(c, b))", "max(a, max_s32(c, b))"),
    "xor cancels": ("a ^ b", "(a ^ c) ^ (b ^ c)", "(a | c) ^ (b | c)"),
    "complement": ("~a", "-1 - a", "0 - a"),
    "neutral elements": ("a", "((a | 0) & -1) * 1 + 0", "a & 0x7fffffff"),
    "zero extension": ("a & 0xffff", HALVES + "cvt_u32_u16(low)", HALVES + "cvt_s32_s16(low)"),
    "sign extension": ("shr_s32(a, 16)", HALVES + "cvt_s32_s16(high)", "a >> 16"),
    "narrow arithmetic": (
        "(a + b) & 0xffff",
        "cvt_u32_u16(add_u16(cvt_u16_u32(a), cvt_u16_u32(b)))",
        "(a & 0xffff) + (b & 0xffff)",
    ),
    "wide arithmetic": (
        "cvt_u32_u64(shr_u64(mul_lo_u64(cvt_u64_u32(a), cvt_u64_u32(b)), 32))",
        "mul_hi_u32(b, a)",
        "cvt_u32_u64(shr_u64(cvt_u64_u32(a * b), 32))",
    ),
    "integer to float": (
        HALVES + "cvt_rn_f32_s16(low)",
        HALVES + "cvt_rn_f32_s32(cvt_s32_s16(low))",
        HALVES + "cvt_rn_f32_u32(cvt_s32_s16(low))",
    ),
    "float of a wrapped sum": (
        "cvt_rn_f32_u32(a + b)",
        "cvt_rn_f32_u32(b + a)",
        "cvt_rn_f32_u32(a) + cvt_rn_f32_u32(b)",
    ),
    "packing": ("a", "prmt_b32(a, b, 0x3210)", "prmt_b32(a, b, 0x3214)"),
    "swapped halves": ("prmt_b32(a, a, 0x1032)", "(a >> 16) | (a << 16)", "(a >> 16) | (a << 15)"),
    "shifted pack": ("b & 0xffff", "prmt_b32(a, b, 0x5410) >> 16", "prmt_b32(a, b, 0x5410) >> 8"),
    "sign bit flipped": ("-x", f"as_float(as_bits(x) ^ {SIGN})", f"as_float(as_bits(x) | {SIGN})"),
    "sign bit cleared": (
        "abs(x)",
        f"as_float(as_bits(x) & {SIZE})",
        "as_float(as_bits(x) & 0x7ffffffe)",
    ),
    "sign bit copied": (
        "copysign(x, y)",
        f"as_float((as_bits(x) & {SIGN}) | (as_bits(y) & {SIZE}))",
        f"as_float((as_bits(x) & {SIGN}) | as_bits(y))",
    ),
    "sign of a constant": ("-abs(x)", "copysign(-2.0, x)", "copysign(2.0, x)"),
    "copysign is defined at zero": (
        "copysign(x, y)",
        "copysign(x, y + z - z)",
        "z if x == 0.0 else copysign(x, y)",
    ),
    "copysign of zero on one path": (
        "copysign(0.0, y) if x == 0.8125 else y",
        "y if x != 0.8125 else copysign(0.0, y)",
        "y",
    ),
    "gather": ("x[(a + b) & 63]", "x[(b + a) & 63]", "x[(a - b) & 63]"),
    "gather's array": ("x[a & 63] * 2.0", "x[a & 63] + x[a & 63]", "x[a & 63] + y[a & 63]"),
    "rounding to integers": ("cvt_rmi_f32_f32(x)", "-cvt_rpi_f32_f32(-x)", "cvt_rzi_f32_f32(x)"),
    "rounding a large value": (
        "cvt_rni_f32_f32(x)",
        "cvt_rni_f32_f32(x * 1.0)",
        "cvt_rn_f32_s32(cvt_rni_s32_f32(x))",
    ),
    "satfinite is a clamp": (
        "min(max(x, -65504.0), 65504.0)",
        "cvt_f32_f16(cvt_rn_satfinite_f16_f32(x))",
        "cvt_f32_f16(cvt_rn_f16_f32(x))",
    ),
    "and.pred guards a division": (
        "z if (y != 0.0) & (x / y > 1.0) else x",
        "z if (x * rcp(y) > 1.0) & (y != 0.0) else x",
        "(z if (y != 0.0) & (x / y > 1.0) else x) * y / y",
    ),
    "or.pred guards a root": (
        "z if (x < 0.0) | (sqrt(x) > 1.0) else y",
        "z if (sqrt(x) > 1.0) | (x < 0.0) else y",
        "z if sqrt(x) > 1.0 else y",
    ),
    "and.pred guards a root": (
        "z if (x >= 0.0) & (sqrt(x) >= 0.0) else y",
        "z if x >= 0.0 else y",
        "z",
    ),
    "isnan of a partial value": (
        "r = sqrt(x); y if testp_notanumber_f32(r) else r",
        "r = sqrt(x * 1.0); y if testp_notanumber_f32(r) else r",
        "sqrt(x)",
    ),
    "isfinite of a partial value": (
        "r = x / y; r if testp_finite_f32(r) else z",
        "r = x * rcp(y); r if testp_finite_f32(r) else z",
        "x / y",
    ),
    "self-comparison of a partial value": (
        "r = lg2(x); r if r == r else z",
        "r = lg2(x + 0.0); r if r == r else z",
        "r = lg2(x); r if r == r else y",
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_proves_its_pair(rule):
    reference, equal, _ = RULES[rule]
    report = formulas.compare(reference, equal)
    assert report.verdict == "equivalent", report.summary


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_refuses_its_near_miss(rule):
    reference, _, miss = RULES[rule]
    report = formulas.compare(reference, miss, timeout=12)
    assert report.verdict in ("different", "unknown"), report.summary


def test_the_two_zeros_give_different_signs():
    report = formulas.compare("copysign(0.0, x)", "copysign(-0.0, x)")
    assert report.verdict in ("different", "unknown")


def test_exact_constants_allows_no_reading():
    pair = "x / 3.0", f"x * {THIRD}"
    assert any("1/3" in it for it in formulas.compare(*pair).assumptions)
    assert formulas.compare(*pair, exact_constants=True).verdict == "unknown"


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ("x * 0.1 * 0.7", "x * 0.07"),
        ("exp2(x * 1e30) / exp2(x * 1e30)", "1.0"),
        ("tanh(x * 1e30)", "1.0 - 2.0 / (exp2(x * 2e30 * 1.442695) + 1.0)"),
        ("cvt_rni_f32_f32(x * 0.0078125)", "x * 0.0078125 + 12582912.0 - 12582912.0 + 0.0"),
    ],
    ids=["rounded literals", "overflow", "overflow in tanh", "rounding trick"],
)
def test_no_witness_rests_on_rounding_or_overflow(reference, candidate):
    assert formulas.compare(reference, candidate, timeout=6).verdict in ("equivalent", "unknown")


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ("2.0", "exp2(x + 1.0) / exp2(x) * one"),
        ("1.0", "one if 1.0 + exp2(x) > 1.0 else 0.0"),
        ("z", "z if sin(y + y) - 2.0 * sin(y) * cos(y) == 0.0 else x"),
        ("0.0", "sqrt(abs(one - 1.0))"),
    ],
    ids=["underflow", "absorption", "cancellation", "amplified error"],
)
def test_no_witness_rests_on_the_error_of_its_own_evaluation(reference, candidate):
    """The prover knows no trigonometry, so it goes on to look for a witness."""
    one = "one = sin(y) * sin(y) + cos(y) * cos(y); "
    report = formulas.compare(reference, one + candidate, timeout=6)
    assert report.verdict in ("equivalent", "unknown"), report.witness


def test_rounding_a_large_value_to_an_integer_leaves_it_whole():
    reference = "big = cvt_rn_f32_u32(a) * 1099511627776.0; cvt_rni_f32_f32(big) - big"
    assert formulas.compare(reference, "0.0", timeout=6).verdict in ("equivalent", "unknown")
    assert formulas.compare("x * 1e30", "x * cvt_rzi_f32_f32(1e30)").verdict == "equivalent"


def test_repeated_squaring_of_huge_coefficients_ends():
    """In a process of its own, since a call into Z3 that never returns cannot be interrupted."""
    pair = [f"s = x * {factor}; {'s = s * s; ' * 40}s" for factor in ("3e30", "5e30")]
    program = (
        f"import sys; sys.path[:] = {sys.path}; from tests.support import formulas; "
        f"print(formulas.compare(*{pair}, timeout=3).verdict)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=20)
    assert output.strip() in ("different", "unknown")


def test_a_row_transfers_only_to_rows_like_it():
    row = "s = x[t] + y[t] + z[t]; x / s, y / s, z / s"
    scaled = "r = rcp(z + y + x); x * r, y * r, {} * r"
    assert formulas.compare(row, scaled.format("z"), block=64).verdict == "equivalent"
    report = formulas.compare(row, scaled.format("z[t - 1 if t == 41 else t]"), block=64)
    assert (report.verdict, report.witness.index) == ("different", 3 * 41 + 2)


def test_a_shared_input_must_have_one_partner_in_a_transfer():
    report = formulas.compare("x * y - y[t + 1 if t == 9 else t] * x", "0.0", block=32)
    assert (report.verdict, report.witness.index) == ("different", 9)


def scores(order, last="t"):
    """Forty sums, each long enough to be named, so that the prover cuts them."""
    lines = [
        f"s{n} = "
        + " + ".join(f"x[{last if n == 39 else 't'} * 16 + {k}] * y[{16 * n + k}]" for k in order)
        for n in range(40)
    ]
    return "; ".join([*lines, "total = " + " + ".join(f"s{n} * s{n}" for n in range(40)), ""])


@pytest.mark.parametrize(
    ("last", "verdict"), [("t", "equivalent"), ("(0 if t == 13 else t)", "different")]
)
def test_cut_dot_products_are_one_variable_only_if_their_products_match(last, verdict):
    pair = scores(range(16)) + "total", scores(range(15, -1, -1), last) + "total"
    assert formulas.compare(*pair, block=16, length=1024).verdict == verdict


@pytest.mark.parametrize(("wrong", "verdict"), [(99, "equivalent"), (13, "different")])
def test_a_row_proved_before_a_cut_does_not_transfer_across_it(wrong, verdict):
    """`split` is `s0` by algebra alone, so that once cut the two are unrelated variables."""
    terms = [f"x[t * 16 + {k}] * y[{k} + (16 if t == {wrong} else 0)]" for k in range(16)]
    split = f"split = {' + '.join(f'{term} + {term}' for term in terms)}; "
    reference = scores(range(16)) + "s0 * z, s0 * y, total, total * z"
    candidate = scores(range(15, -1, -1)) + split + "split * 0.5 * z, s0 * y, total, z * total"
    assert formulas.compare(reference, candidate, block=16, length=1024).verdict == verdict


ARRAYS = {"x": "f32[4]:in", "y": "f32[4]:in", "a": "u32[4]:in", "out": "f32[4]:out"}
LOADS = """
    ld.global.v4.f32 {%f0, %f1, %f2, %f3}, [%x]; ld.global.v2.u32 {%r0, %r1}, [%a];
    setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %r0, %r1;
"""


@pytest.mark.parametrize(
    ("first", "second", "is_one_value"),
    [
        ("add.f32 %f9, %f0, %f1", "add.f32 %f9, %f1, %f0", True),
        ("add.f32 %f9, %f0, %f1", "add.f32 %f9, %f0, %f2", False),
        ("add.rn.f32 %f9, %f0, %f1", "add.rz.f32 %f9, %f0, %f1", False),
        (
            "add.f32 %f8, %f0, %f1; add.f32 %f9, %f8, %f2",
            "add.f32 %f8, %f1, %f2; add.f32 %f9, %f0, %f8",
            False,
        ),
        ("shl.b32 %f9, %r0, 1", "add.u32 %r2, %r0, %r0; mov.b32 %f9, %r2", True),
        ("mov.b32 %f9, 0", "mov.b32 %f9, 0x80000000", False),
        ("selp.b32 %f9, %f0, 0, %p1", "selp.b32 %f9, %f0, 0x80000000, %p1", False),
        ("mov.b32 %f9, %clock", "mov.b32 %f9, %clock", False),
    ],
)
def test_unordered_stores_are_excused_only_if_their_bits_are_equal(first, second, is_one_value):
    body = f"{LOADS} @%p0 bra OTHER; {first}; bra STORE; OTHER: {second}; STORE:"
    report = support.analyze(body + "st.global.f32 [%out], %f9;", ARRAYS, block=2)
    assert report.verdict in (["clean"] if is_one_value else ["race", "unknown"]), report.summary


@pytest.mark.parametrize(
    ("second", "verdict", "warns"),
    [
        ("mul.f32 %f8, %f3, %f2; fma.rn.f32 %f9, %f1, %f0, %f8", "clean", False),
        ("mul.f32 %f8, %f0, %f1; fma.rn.f32 %f9, %f2, %f3, %f8", "clean", True),
        ("mul.f32 %f7, %f0, %f1; mul.f32 %f8, %f2, %f3; add.f32 %f9, %f7, %f8", "clean", True),
        ("mul.f32 %f8, %f0, %f2; fma.rn.f32 %f9, %f1, %f3, %f8", "race", None),
    ],
)
def test_unordered_stores_that_fuse_different_products_get_a_warning(second, verdict, warns):
    first = "mul.f32 %f8, %f2, %f3; fma.rn.f32 %f9, %f0, %f1, %f8"
    body = f"{LOADS} @%p0 bra OTHER; {first}; bra STORE; OTHER: {second}; STORE:"
    report = support.analyze(body + "st.global.f32 [%out], %f9;", ARRAYS, block=2)
    assert report.verdict == verdict
    assert warns in (None, any("fuse different products" in it for it in report.warnings))


def test_the_clock_in_two_lanes_is_not_one_value():
    stores = ".shared .u32 s; mov.u32 %r0, %clock; st.shared.u32 [s], %r0;"
    assert support.analyze(stores, block=64).verdict in ("race", "unknown")
    gap = """mov.u32 %r0, %clock; shfl.sync.bfly.b32 %r1, %r0, 1, 31, -1;
        sub.u32 %r2, %r0, %r1; st.global.u32 [%out_t], %r2;"""
    report = support.compare("st.global.u32 [%out_t], 0;", gap, {"out": "u32[32]:out"}, block=32)
    assert report.verdict == "unknown"


@pytest.mark.parametrize(
    ("use", "verdict"),
    [
        ("selp.f32 %f8, %f0, %f7, %p0", "equivalent"),
        ("selp.f32 %f6, %f0, %f7, %p1; selp.f32 %f8, %f6, %f0, %p1", "equivalent"),
        ("selp.f32 %f8, %f0, %f7, %p1", "uninitialized"),
        ("fma.rn.f32 %f8, %f7, 0f00000000, %f0", "uninitialized"),
    ],
)
def test_an_unwritten_value_is_harmless_only_where_a_select_discards_it(use, verdict):
    store = "st.global.f32 [%out], %f{};".format
    candidate = f"{LOADS} .shared .f32 s; ld.shared.f32 %f7, [s]; {use}; {store(8)}"
    assert support.compare(LOADS + store(0), candidate, ARRAYS).verdict == verdict


def test_a_shared_variable_of_a_function_is_one_variable_in_two_calls():
    top = """.func put(.param .b32 v) { .reg .b32 %v; .shared .u32 s;
        ld.param.b32 %v, [v]; st.shared.u32 [s], %v; ret; }"""
    call = "{{ .param .b32 v; st.param.b32 [v], {}; call put, (v); }}".format
    body = f"setp.eq.u32 %p0, %t, 0; @%p0 bra OTHER; {call(1)} ret; OTHER: {call(2)}"
    assert support.analyze(body, top=top, block=2).verdict == "race"


@pytest.mark.parametrize(
    ("arms", "verdicts"), [("%x, %y", ["equivalent"]), ("%y, %x", ["different"])]
)
def test_an_address_chosen_between_two_arrays_reads_the_chosen_one(arms, verdicts):
    store = "st.global.f32 [%out], %f8;"
    reference = f"{LOADS} ld.global.f32 %f4, [%y]; selp.f32 %f8, %f0, %f4, %p1; {store}"
    candidate = f"{LOADS} selp.b64 %rd0, {arms}, %p1; ld.global.f32 %f8, [%rd0]; {store}"
    report = support.compare(reference, candidate, ARRAYS)
    assert report.verdict in verdicts, report.summary


@pytest.mark.parametrize(("odd_one", "verdict"), [("0.0", "equivalent"), ("1.0", "different")])
def test_lemmas_prove_a_long_sum_of_branches_and_none_is_taken_on_trust(odd_one, verdict):
    """One term looks like its partner on every sample, yet differs far from them."""
    plain = [f"min(max(x[{n}] + 3.0, 0.0), 6.0) / 2.0" for n in range(16)]
    other = [f"min(max(x[{n}] * 0.5 + 1.5, 0.0), 3.0)" for n in range(16)]
    other[9] = f"({odd_one} if x[9] < -77777.0 else {other[9]})"
    report = formulas.compare(*(f"exp2({' + '.join(it)})" for it in (plain, other)), timeout=30)
    assert report.verdict == verdict


@pytest.mark.parametrize(
    ("constant", "is_beside"), [("0xFF80000000000000", True), ("0x3F80000000000001", False)]
)
def test_a_float_with_a_constant_beside_it_is_still_that_float(constant, is_beside):
    start = "ld.global.v2.f32 {%f0, %f1}, [%x]; add.f32 %f2, %f0, %f1;"
    paired = f"""mov.b32 %r0, %f2; cvt.u64.u32 %rd0, %r0; or.b64 %rd0, %rd0, {constant};
        mov.b64 {{%f3, %f4}}, %rd0; st.global.v2.f32 [%out], {{%f3, %f4}};"""
    plain = f"mov.f32 %f4, 0f{constant[2:10]}; st.global.v2.f32 [%out], {{%f2, %f4}};"
    shown = support.outputs(start + paired, ARRAYS)["out"]
    assert (shown == support.outputs(start + plain, ARRAYS)["out"]) == is_beside


@pytest.mark.parametrize(
    ("logic", "other", "value", "is_constant"),
    [
        ("and", "ne.u32 %p3, %r0, 0", 0, True),
        ("or", "ne.u32 %p3, %r0, 0", 1, True),
        ("and", "ne.u32 %p3, %r0, 1", 0, False),
        ("or", "ne.u32 %p3, %r1, 0", 1, False),
        ("and", "eq.u32 %p3, %r0, 0", 0, False),
    ],
)
def test_a_truth_beside_its_negation_decides(monkeypatch, logic, other, value, is_constant):
    monkeypatch.setattr("warpproof.prove.prover._SOLVER_NODES", 0)
    body = f"""{LOADS} setp.eq.u32 %p2, %r0, 0; setp.{other}; {logic}.pred %p4, %p2, %p1;
        {logic}.pred %p4, %p4, %p3; selp.f32 %f9, 1.0, 0.0, %p4; st.global.f32 [%out], %f9;"""
    report = support.compare(f"st.global.f32 [%out], {value}.0;", body, ARRAYS)
    assert (report.verdict == "equivalent") == is_constant


@pytest.mark.parametrize(("slip", "verdict"), [(0, "equivalent"), (5, "different")])
def test_an_element_closed_before_a_cut_is_no_part_of_a_row_after_it(slip, verdict):
    """Elements 0, 3 and 9 are proved only by looking inside their dot products."""
    labels = iter(range(10_000))

    def product(start, length, to="%f3"):
        label = f"again{next(labels)}"
        return f"""mov.f32 {to}, 0.0; mov.u32 %r0, {start};
            {label}: mad.wide.u32 %rd0, %r0, 4, %a; mad.wide.u32 %rd1, %r0, 4, %b;
            ld.global.f32 %f1, [%rd0]; ld.global.f32 %f2, [%rd1]; fma.rn.f32 {to}, %f1, %f2, {to};
            add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {start + length}; @%p0 bra {label};"""

    def whole(start, _=0):
        return product(start, 16) + "neg.f32 %f0, %f3;"

    def halves(start, slip=0):
        both = product(start, 8) + product(start + 8 + slip, 8, "%f4")
        return both + "neg.f32 %f3, %f3; neg.f32 %f4, %f4; add.rn.f32 %f0, %f3, %f4;"

    def costly(start, count):
        add = "ld.global.f32 %f4, [%c+{}]; fma.rn.f32 %f0, %f3, %f4, %f0;"
        terms = (product(start + 20 * n, 20) + add.format(4 * n) for n in range(count))
        return "mov.f32 %f0, 0.0;" + "".join(terms)

    def cheap(at):
        return f"ld.global.f32 %f4, [%c+{4 * at}]; add.rn.f32 %f0, %f4, %f4;"

    def side(way):
        parts = [way(0), costly(100, 90), cheap(100), way(16), costly(100, 91), cheap(1), cheap(2)]
        parts += [costly(120, 90), cheap(103), way(32, slip)]
        return "\n".join(f"{it} st.global.f32 [%y+{4 * n}], %f0;" for n, it in enumerate(parts))

    arrays = {"a": "f32[4096]:in", "b": "f32[4096]:in", "c": "f32[128]:in", "y": "f32[10]:out"}
    assert support.compare(side(whole), side(halves), arrays).verdict == verdict
