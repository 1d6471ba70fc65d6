"""On random small kernels, `bounds` agrees with running every allowed size."""

import itertools
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tests.support.randomness import chance, examples, once_each
from warpproof.check import driver
from warpproof.launch import arg_syntax, family
from warpproof.launch.model import Case
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects import bounds
from warpproof.subjects.kernels import Kernels
from warpproof.subjects.launches import CaseLaunches

KERNELS, MOST_N, MOST_M = 32, 9, 3
PARAMETERS = ["ptr:x", "ptr:y", "int:{n}", "int:{m}"]
LOOPS = [
    "for (int j = 0; j < m; ++j)",
    "for (int j = threadIdx.x; j < m; j += 4)",
    "for (int j = m - 1; j >= 0; --j)",
    "for (int j = 1; j < m; j *= 2)",
    "for (int j = m / 2; j; j /= 2)",
    "for (int j = 0; j != m; ++j)",
    "for (int k = 0, j = 0; k < n; ++k, j = j + 1 == m ? 0 : j + 1)",
    "if (int j = i % m; true)",
    "if (int j = i & 1; j < m)",
]
ROWS = ["i", "n - 1 - i", "i / 2", "(i + 3) % n", "min(i + 2, n - 1)", "i & ~1", "i * 7 % n"]
PLACES = ["({r}) * m + j", "j * n + ({r})", "n * m - 1 - (({r}) * m + j)", "({r}) + j * (n - 1)"]
SLIPS = [
    ("i < n", "i <= n"),
    ("j < m", "j <= m"),
    ("- 1", ""),
    ("* m", "* (m + 1)"),
    ("+ j", "- j"),
    ("% n", "% (n + 1)"),
    ("x[", "x[(i == 8 && m == 3) + "),
    ("x[", "x[(unsigned(i) << 29 >> 29) - i + "),
    ("x[", "x[(int(unsigned(i) * 0x30000000u) < 0) + "),
]


@st.composite
def bodies(draw):
    place = draw(st.sampled_from(PLACES)).format(r=draw(st.sampled_from(ROWS)))
    text = f"if (i < n) {draw(st.sampled_from(LOOPS))} total += x[{place}];"
    slips = st.sampled_from([slip for slip in SLIPS if slip[0] in text])
    return text.replace(*draw(slips), 1) if draw(chance(8)) else text


def faults_at_some_size(file, kernels):
    for n, m in itertools.product(range(1, MOST_N + 1), range(1, MOST_M + 1)):
        arrays = (arg_syntax.array("x", f"f32[{n},{m}]:in"), arg_syntax.array("y", "f32[12]:out"))
        parameters = [it.format(n=n, m=m) for it in PARAMETERS]
        launch = arg_syntax.launch(file, None, (n + 3) // 4, 4, parameters, 0, {})
        verdict = driver.check(
            CaseLaunches(Case("", arrays, (launch,)), kernels), Options(), Budget()
        ).verdict
        if verdict != "clean":
            assert verdict == "out-of-bounds"
            return True
    return False


def proved(file):
    arrays = [family.array("x", "f32[n,m]"), family.array("y", "f32[12]")]
    shaped = family.launch("(n + 3) // 4", [it.format(n="n", m="m") for it in PARAMETERS], 0)
    sizes = family.family([f"1 <= n <= {MOST_N}", f"1 <= m <= {MOST_M}"], arrays, [shaped])
    case = Case("", (), (arg_syntax.launch(file, None, 1, 4, (), 0, {}),), family=sizes)
    return bounds.of_case(case, Budget(20)).verdict


def test_no_proof_is_contradicted_and_most_safe_kernels_are_proved(tmp_path):
    numbers, tally = itertools.count(), Counter()

    @examples(KERNELS)
    @given(bodies())
    @once_each
    def check(body):
        (file := tmp_path / f"k{next(numbers)}.cu").write_text(
            "__global__ void k(const float *x, float *y, int n, int m) {\n"
            "  int i = blockIdx.x * 4 + threadIdx.x; float total = 0;\n"
            f"  {body}\n  y[i] = total;\n}}\n"
        )
        faults, verdict = faults_at_some_size(file, Kernels()), proved(file)
        assert verdict in ("out-of-bounds" if faults else "in-bounds", "unknown")
        tally[faults, verdict] += 1

    check()
    print(tally)
    assert tally[False, "in-bounds"] >= 4 * tally[False, "unknown"]
    assert min(tally[False, "in-bounds"], tally[True, "out-of-bounds"]) >= KERNELS // 5
