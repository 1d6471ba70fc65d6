"""No run of the simulator passes a proved bound, on random formulas and on slips in known ones."""

import re
from collections import Counter

import gmpy2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tests.support import formulas
from tests.support.randomness import RANDOMS, chance, examples, once_each

THREADS = 96
RANGES = [(-1, 1), (-10, 10), (0.25, 4), (-60, 60), (100, 101), (-1e4, 1e4), (1e-6, 1e-3)]
LEAVES = ["x", "y", "z", "x", "y", "0.5", "1.0", "-3.0", "0.0009765625", "20.0", "1.4375"]
SHAPES = [
    *(f"({{}} {sign} {{}})" for sign in "++--**/"),
    *(f"{name}({{}})" for name in ("abs", "sqrt", "rsqrt", "rcp", "exp2", "lg2", "tanh", "sin")),
    *(f"{name}({{}}, {{}})" for name in ("min", "max", "copysign", "div_approx_f32", "add_rz_f32")),
    "fma({}, {}, {})",
    "cvt_f32_f16(cvt_rn_f16_f32({}))",
    "cvt_rmi_f32_f32({})",
    "({} if {} < {} else {})",
    "({} if {} < 0.5 else {})",
    "(1.0 / (1.0 + exp2({})))",
]
KNOWN = [
    "m = max(max(x, y), z); p = exp2(x - m); p / (p + exp2(y - m) + exp2(z - m))",
    "m = max(x, y); p = exp2((x - m) * 1.4375); q = exp2((y - m) * 1.4375); (p * z + q * x) / (p + q)",
    "m = max(x, y) * 1.4375; p = exp2(fma(x, 1.4375, -m)); q = exp2(fma(y, 1.4375, -m)); p / (p + q) * z + q / (p + q) * y",
    "m = max(x, y); s = exp2(x - m) + exp2(y - m); n = max(m, z); s = s * exp2(m - n) + exp2(z - n); exp2(y - n) / s",
    "m = max(x, y); p = exp2(x - m); q = exp2(y - m); n = max(m, z); d = exp2(m - n); r = exp2(z - n); ((p * y + q * z) * d + r * x) / ((p + q) * d + r)",
    "m = max(x, y); lg2(exp2(x - m) + exp2(y - m)) + m",
    "x * rsqrt((x * x + y * y + z * z) * 0.25 + 0.0009765625)",
    "m = (x + y + z) / 3.0; u = x - m; v = y - m; w = z - m; u / sqrt((u * u + v * v + w * w) / 3.0 + 0.0009765625)",
    "cvt_f32_f16(cvt_rn_f16_f32(x / (max(max(abs(x), abs(y)), 0.0009765625) / 20.0)))",
    "p = exp2(x * 0.0009765625); q = exp2(y * 0.0009765625); p / (p + q + exp2(z * 0.0009765625))",
    "x if x > 20.0 else lg2(1.0 + exp2(x))",
]  # fmt: skip
SWAPS = ["x y z", "m n", "p q", "u v w", "max min", "+ - *", "1.4375 0.5 -3.0", "exp2 abs"]
EXACT = {
    **{name: getattr(gmpy2, name) for name in ("sqrt", "exp2", "tanh", "sin", "fma")},
    "rsqrt": gmpy2.rec_sqrt,
    "rcp": lambda a: 1 / a,
    "lg2": gmpy2.log2,
    "copysign": lambda sign, size: gmpy2.copy_sign(gmpy2.mpfr(size), gmpy2.mpfr(sign)),
    "div_approx_f32": lambda a, b: a / b,
    "add_rz_f32": lambda a, b: a + b,
    "cvt_rmi_f32_f32": gmpy2.floor,
    **dict.fromkeys(["cvt_f32_f16", "cvt_rn_f16_f32"], lambda a: a),
}


def grown(random, depth):
    if not depth or random.random() < 0.15:
        return random.choice(LEAVES)
    shape = random.choice(SHAPES)
    return shape.format(*(grown(random, depth - 1) for _ in range(shape.count("{}"))))


@st.composite
def slipped(draw):
    """A formula that the relations are for, most often with one word changed."""
    text = draw(st.sampled_from(KNOWN))
    swaps = [
        (found.span(), other)
        for words in map(str.split, SWAPS)
        for found in re.finditer(r"[\w.]+|(?<= )[-+*](?= )", text)
        for other in words
        if found[0] in words and other != found[0] and not text.startswith(" =", found.end())
        if len(other) != 1 or not other.isalpha() or other in "xyz" or f"{other} =" in text[: text.rfind(";", 0, found.start()) + 1]
    ]  # fmt: skip
    (start, end), word = draw(st.sampled_from(swaps))
    return text[:start] + word + text[end:] if draw(chance(8)) else text


def inputs_in(limits, seed):
    """Anywhere, at the ends, near zero, and nearly equal."""
    random, (low, high) = np.random.default_rng(seed), limits
    values = random.uniform(low, high, (3, THREADS))
    values[:, :27] = np.array(np.meshgrid(*[[low, high, 0]] * 3)).reshape(3, -1)
    values[:, 27:50] *= 10.0 ** random.uniform(-6, 0, (3, 23))
    values[:, 50:70] = values[0, 50:70] * (1 + 1e-4 * random.normal(size=(3, 20)))
    return values.clip(low * (1 + 1e-7 * np.sign(low)), high * (1 - 1e-7)).astype("f4")


def exactly(formula, values):
    *steps, last = re.sub(r"(\d+\.\d+)", r"real(\1)", formula).split("; ")
    names = EXACT | dict(zip("xyz", map(gmpy2.mpfr, values.tolist())), real=gmpy2.mpfr)
    with gmpy2.context(precision=200):
        exec("; ".join([*steps, f"result = {last}"]), names)
    return float(names["result"])


def is_bounded(formula, limits):
    """Whether a bound is proved. If one is, it must hold."""
    report = formulas.compare(formula, formula, mode="floats", ranges=limits, timeout=1)
    assert not report.warnings
    if "out" not in report.floats or (bound := report.floats["out"].bound) is None:
        return False
    values = inputs_in(limits, len(formula))
    arrays = {
        name: f"f32[{THREADS}]:{'out' if name == 'out' else 'in'}"
        for name in ("x", "y", "z", "out")
    }
    run = support.run(
        formulas.compiled(formula)[0], arrays, block=THREADS, load=dict(zip("xyz", values))
    )
    errors = abs(run.arrays["out"] - np.array([exactly(formula, column) for column in values.T]))
    assert np.isfinite(run.arrays["out"]).all(), formula
    assert not (errors > bound).any(), (formula, bound, values.T[np.nanargmax(errors)])
    return True


def test_no_run_of_a_random_formula_passes_its_bound():
    tally = Counter()

    @examples(150)
    @given(RANDOMS, st.sampled_from(RANGES))
    def check(random, limits):
        tally[is_bounded(grown(random, 3), limits)] += 1

    check()
    assert tally[True] > 0.4 * tally.total(), tally


def test_no_run_of_a_slipped_softmax_or_norm_passes_its_bound():
    tally = Counter()

    @examples(150)
    @given(slipped(), st.sampled_from(RANGES))
    @once_each
    def check(formula, limits):
        tally[is_bounded(formula, limits)] += 1

    check()
    assert min(tally[True], tally[False]) > 0.1 * tally.total(), tally


def test_each_known_formula_is_bounded_in_the_default_range():
    assert [formula for formula in KNOWN if not is_bounded(formula, (-1e4, 1e4))] == []
