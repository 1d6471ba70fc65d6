"""`bounds`: each way to a proof, with a near miss that is refused."""

import json

import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp
from examples import tunable
from examples.triton_softmax import triton_softmax
from tests.support import EXAMPLES, command, module

SIZES = ["1 <= n <= 30000", "1 <= m <= 30000"]
ARRAYS = ["x=f32[n,m]:inout", "ids=i32[n]:in=0..m"]


@pytest.fixture
def bounds(tmp_path):
    def check(body, requires=SIZES, top="", arrays=ARRAYS, **options):
        (file := tmp_path / "k.cu").write_text(
            f"#include <warpproof.h>\n{top}\n__global__ void k(float *x, int *ids, int n, int m) {{\n"
            f"int t = threadIdx.x, row = blockIdx.x, i = row * 64 + t;\n{body}\n}}\n"
        )
        launch = {"grid": "n", "block": 64, "params": ["ptr:x", "ptr:ids", "int:n", "int:m"]}
        return wp.prove_bounds(file, requires=requires, arrays=arrays, **launch | options)

    return check


SHARED = "__shared__ volatile float s[64];"
PAIRS = [
    ("if (t < m) x[row * m + t] = 0;", "t < m", "t <= m"),
    ("for (int j = t; j < m; j += 64) x[row * m + j] += 1;", "row * m", "row * n"),
    ("for (int j = m - 1 - t; j >= 0; j -= 64) x[j * n + row] = 0;", "j >= 0", "j >= -1"),
    ("for (float *p = x + row * m; p != x + (row + 1) * m; ++p) *p += 1;", "+ 1)", "+ 2)"),
    ("for (int j = 1; j < m; j *= 2) x[row * m + j] += 1;", "j < m", "j <= m"),
    ("if (i < n * m) x[i % m * n + i / m] = 0;", "i / m]", "i / n]"),
    ("x[row * m + ids[row]] = 0;", "ids[row]", "ids[row] + 1"),
    ("x[row * m + min(max(int(x[0]), 0), m - 1)] = 0;", "), 0)", "), -1)"),
    ("x[t & 1 ? row : n * m - 1] += 1;", "m - 1", "m"),
    (f"{SHARED} s[t ^ (t >> 3 & 7) << 2] = 0;", "<< 2", "<< 4"),
    (f"{SHARED} for (int d = 32; d; d /= 2) if (t < d) s[t] += s[t + d];", "t < d", "t <= d"),
    (f"{SHARED} for (int j = 0, at = 0; j < m; ++j) s[at] = j, at = at == 63 ? 0 : at + 1;", "== 63", "== 64"),
    (f"{SHARED} s[unsigned(m * row) % 64] = 0;", "unsigned(m * row)", "(m - row)"),
    ("volatile float own[8]; own[m & 7] = 0;", "& 7", "& 9"),
    ("if (x[row] > 0 && t < m) x[t] = 0;", "t < m", "t < m + 1"),
]  # fmt: skip


@pytest.mark.parametrize(("body", "right", "wrong"), PAIRS)
def test_proofs_and_near_misses(bounds, body, right, wrong):
    report = bounds(body)
    assert report.verdict == "in-bounds", report.summary
    report = bounds(body.replace(right, wrong))
    assert report.verdict == "out-of-bounds", report.summary


POOL = """
int oh = (n + 1) / 2, ow = (m + 1) / 2, plane = i / (oh * ow), y = i / ow % oh, z = i % ow;
if (i < planes * oh * ow) for (int a = -1; a < 2; ++a) for (int b = -1; b < 2; ++b) {
  int u = 2 * y + a, v = 2 * z + b;
  if (u >= 0 && u < n && v >= 0 && v < m) x[(plane * n + u) * m + v] += 1;
}"""


@pytest.mark.parametrize(("right", "wrong"), [("", ""), ("v >= 0", "v >= -1")])
def test_products_of_three_sizes_with_floor_division(tmp_path, right, wrong):
    (file := tmp_path / "k.cu").write_text(
        "__global__ void k(float *x, int planes, int n, int m) {\n"
        f"int i = blockIdx.x * 64 + threadIdx.x;{POOL.replace(right, wrong)}}}"
    )
    report = wp.prove_bounds(
        file,
        grid="planes * ((n + 1) // 2) * ((m + 1) // 2) // 64 + 1",
        block=64,
        arrays=["x=f32[planes,n,m]:inout"],
        params=["ptr:x", "int:planes", "int:n", "int:m"],
        requires=[f"1 <= {it} <= 1024" for it in ("planes", "n", "m")],
    )
    assert report.verdict == ("out-of-bounds" if wrong else "in-bounds"), report.summary


def test_a_failure_has_the_smallest_sizes_and_the_range_that_was_needed(bounds):
    report = bounds("if (t <= m && m > 4 && n > 2) x[row * m + t] = 0;")
    assert (report.witness.sizes, report.witness.block) == ({"n": 3, "m": 5}, (2, 0, 0))
    (event,) = report.finding.events
    assert event.action.startswith("thread 5 of") and event.location.source_line == 5
    assert "0 <= index < n * m in `x`" in report.finding.advice


def test_integers_wrap(bounds):
    large = ["1 <= n <= 65536", "1 <= m <= 65536"]
    report = bounds("int at = row * m;\nx[at] = 0;", large)
    assert report.verdict == "out-of-bounds" and "64 bits" in report.finding.advice
    assert "wraps" in report.finding.events[0].action
    assert report.finding.events[0].location.source_line == 5
    assert bounds("x[size_t(row) * m] = 0;", large).verdict == "in-bounds"


def test_alignment(bounds):
    body = "if (4 * t + 3 < m) ((float4 *)(x + row * m))[t] = float4{};"
    assert bounds(body, [*SIZES, "m % 4 == 0"]).verdict == "in-bounds"
    assert bounds(body, [*SIZES, "m % 2 == 0"]).verdict == "misaligned"


def test_an_overrun_does_not_count_as_a_neighbours_element(bounds):
    assert bounds("x[1LL << 38] = 0;").verdict != "in-bounds"
    assert bounds("x[(long long)(t & 1) << 38] = 0;").verdict == "out-of-bounds"


def test_a_range_is_not_trusted_once_the_kernel_writes_the_array(bounds):
    assert bounds("x[ids[0]] = 0; ids[row] = m;").verdict == "unsupported"


def test_what_passes_through_memory_is_unknown_and_names_the_access(bounds):
    report = bounds("__shared__ volatile int at[64]; at[t] = 0; x[at[t]] = 0;")
    assert report.verdict == "unknown" and report.finding.events[0].location.source_line == 5


LOOP = "\n#pragma unroll 1\nfor (int j = 0, a = 0, b = 8; j < m; ++j) {{ {} x[a + b - 8] += 1; int d = x[0] > 0; a += d; b -= d; }}"


def test_an_invariant_is_proved_and_then_used(bounds):
    assert bounds(LOOP.format("WP_INVARIANT(a + b == 8);")).verdict == "in-bounds"
    assert bounds(LOOP.format("WP_INVARIANT(a == 0);")).verdict == "contract-broken"


def test_a_callee_cannot_lend_its_conditions_to_its_caller(bounds):
    top = """__device__ int inner(int a) { WP_REQUIRES(a < 10); return a; }
        __device__ int outer(int a) { WP_REQUIRES(a < %d); return inner(a); }"""
    assert bounds("x[0] = 0;", top=top.replace("\n", " ") % 10).verdict == "in-bounds"
    report = bounds("x[0] = 0;", top=top.replace("\n", " ") % 11)
    assert report.verdict == "contract-broken" and "`outer`, with argument1=10" in report.summary


def test_contradictions_are_errors(bounds):
    for requires in (["n > 5", "n < 3"], ["n * n == 2", "m == 1", "n < 9"], ["n == 0"]):
        with pytest.raises(wp.InputError, match="contradict"):
            bounds("x[-1] = 0;", requires)
    top = "__device__ int f(int a) { WP_REQUIRES(a > 5); WP_REQUIRES(a < 3); WP_ENSURES(a == 77); return a; }"
    with pytest.raises(wp.InputError, match="contradict"):
        bounds("", top=top)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"requires": ["n <"]}, "not an expression"),
        ({"requires": ["n + 1"]}, "not a condition"),
        ({"requires": ["__import__('os')"]}, "use integers"),
        ({"requires": ["n < 9 ** 9 ** 9"]}, "too large"),
        ({"grid": "n // (m - 1)"}, "let be 0"),
        ({"params": ["ptr:x"]}, "1 parameter given"),
        ({"params": ["ptr:x", "ptr:y", "int:n", "int:m"]}, "no array is named `y`"),
        ({"arrays": ["x=f32[n]:in=0..4"]}, "for integers"),
    ],
)
def test_bad_input(bounds, options, problem):
    with pytest.raises(wp.InputError, match=problem):
        bounds("x[0] = 0;", **options)


def test_the_examples():
    reports = wp.verify(EXAMPLES / "bounds" / "indices.toml")
    assert [it.verdict for it in reports] == [it.expect[0] for it in reports]
    assert "3 contracts proved" in reports[0].summary
    assert "asserted" in reports[-1].warnings[0] and "asserted" in reports[-1].assumptions[-1]


def test_the_commands():
    done = command("bounds examples/bounds/offsets.cu -D HEADS=33 --json")
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (1, "contract-broken")
    launch = "bounds examples/bounds/heads.cu -k copy_heads -b 64 -g tokens -p ptr:a -p ptr:b -r 1<=tokens"
    assert (
        command(launch, "-a", "a=f32[tokens,256]:in", "-a", "b=f32[tokens*256]:out").returncode == 0
    )
    assert "#define WP_REQUIRES" in command("header").stdout


def test_triton_with_its_own_grid_and_specialisations():
    report = wp.prove_bounds(
        triton_softmax, "f32[rows,cols]", requires=["2 <= rows <= 99", "15 <= cols <= 17"]
    )
    assert report.verdict == "in-bounds" and "3 specialisations" in report.summary
    report = wp.prove_bounds(
        tunable.row_sum, "f32[rows,cols]", requires=["rows <= 65536", "cols == 65536"]
    )
    assert report.witness.sizes["rows"] == 32769 and "64 bits" in report.finding.advice


def test_a_pipelined_product():
    requires = ["M == 128", "16 <= N <= 4096", "16 <= K <= 4096", "N % 16 == 0", "K % 16 == 0"]
    report = wp.prove_bounds(tunable.matmul, "f16[M,K]", "f16[K,N]", requires=requires)
    assert report.verdict == "in-bounds", report.summary


@triton.autotune([triton.Config({"BLOCK": it}) for it in (32, 64)], key=[])
@triton.jit
def unmasked_kernel(table, ids, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(table + tl.load(ids + at)))


def test_every_config_and_every_branch_of_the_host_code_counts():
    def look_up(table, ids, multiple=64):
        assert len(ids) % multiple == 0
        out = torch.empty(len(ids) - (len(table) == 777), device="cuda")
        unmasked_kernel[lambda meta: (triton.cdiv(len(ids), meta["BLOCK"]),)](table, ids, out)

    inputs, sizes = ("f32[size]", "i32[n]=0..size"), ["2 <= n <= 9999", "size >= 2"]
    report = wp.prove_bounds(look_up, *inputs, requires=[*sizes, "size < 777"])
    assert report.verdict == "in-bounds" and "refuses some sizes" in report.notes[0]
    assert (
        wp.prove_bounds(look_up, *inputs, requires=[*sizes, "size < 999"]).witness.sizes["size"]
        == 777
    )
    assert (
        "BLOCK=64" in wp.prove_bounds(look_up, *inputs, 32, requires=[*sizes, "size < 777"]).config
    )


def test_an_empty_range_excuses_nothing(bounds):
    arrays, body = ["x=f32[m]", "ids=i32[m]=0..m"], "x[t < m ? ids[t] : 0] = 0;"
    assert bounds(body, ["n == 1", "1 <= m <= 99"], arrays=arrays).verdict == "in-bounds"
    assert bounds(body, ["n == 1", "0 <= m <= 99"], arrays=arrays).verdict == "out-of-bounds"


@pytest.mark.parametrize(
    "test", ["(void *)x < ids", "(void *)x > ids", "size_t(x) & 256", "~size_t(x) & 256"]
)
def test_arrays_may_lie_anywhere(bounds, test):
    assert bounds(f"if ({test}) x[-1] = 0;").verdict != "in-bounds"


def test_a_contract_sees_signed_overflow(bounds):
    top = "__device__ int next(int a) { WP_REQUIRES(a %s 2147483647); int b = a + 1; WP_ENSURES(b > a); return b; }"
    assert bounds("next(0);", top=top % "<").verdict == "in-bounds"
    assert bounds("next(0);", top=top % "<=").verdict == "contract-broken"


@pytest.mark.parametrize(("alignment", "verdict"), [(16, "in-bounds"), (4, "misaligned")])
def test_a_variable_is_only_as_aligned_as_declared(tmp_path, alignment, verdict):
    body, top = (
        "ld.global.v4.f32 {%f1, %f2, %f3, %f4}, [table];",
        f".global .align {alignment} .b8 table[16];",
    )
    (file := tmp_path / "k.ptx").write_text(module(body, {}, top))
    assert wp.prove_bounds(file, kernel="k").verdict == verdict


def test_huge_powers_get_an_answer(bounds):
    assert bounds("size_t a = m;" + "a = a * a + 1;" * 7 + "x[a % m] = 0;").status != 2


def changed_in_place(table, ids):
    ids.data.add_(1)
    unmasked_kernel[(1,)](table, ids, table.new_empty(64))


def compiled_beforehand(table, ids):
    unmasked_kernel[(1,)](table, ids, out := table.new_empty(64))
    unmasked_kernel.fn.warmup(table, ids, out, 64, grid=(1,))[(9, 1, 1)](table, ids, out, 64)


def tells_symbols_apart(table, ids):
    assert type(table.shape[0]) is int
    unmasked_kernel[(table.shape[0],)](table, ids, table.new_empty(64))


@pytest.mark.parametrize(
    ("function", "verdict"),
    [(changed_in_place, "out-of-bounds"), (compiled_beforehand, "unsupported"), (tells_symbols_apart, "unsupported")],
)  # fmt: skip
def test_host_code_hides_no_launch(function, verdict):
    assert (
        wp.prove_bounds(function, "f32[n]", "i32[64]=0..n", requires="1 <= n <= 9").verdict
        == verdict
    )


@pytest.mark.parametrize(
    ("launch", "needs", "sizes"),
    [
        ({"grid": ["1", "3 * n"]}, "65,538 blocks along y", {"n": 21846, "m": 1}),
        ({"dyn_shared": "8 * m"}, "166,920 bytes of shared memory", {"n": 1, "m": 20865}),
    ],
)
def test_a_launch_must_fit_at_every_size(bounds, launch, needs, sizes):
    report = bounds("x[0] = 0;", **launch)
    assert (report.verdict, report.witness.sizes) == ("unable-to-launch", sizes)
    assert needs in report.summary
    assert bounds("x[0] = 0;", [*SIZES, "n + m < 20000"], **launch).verdict == "in-bounds"


@triton.jit
def first_block_kernel(x, n, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 0.0)


@pytest.mark.parametrize(("key", "verdict"), [(["n"], "in-bounds"), ([], "out-of-bounds")])
def test_a_winner_is_kept_for_sizes_that_would_have_pruned_it(key, verdict):
    def fitting(configs, named, **_):
        return [it for it in configs if it.kwargs["BLOCK"] <= named["n"]]

    configs = [triton.Config({"BLOCK": it}) for it in (32, 64)]
    tuned = triton.autotune(configs, key, {"early_config_prune": fitting})(first_block_kernel)
    report = wp.prove_bounds(
        lambda x: tuned[(1,)](x, x.shape[0]), "f32[n]", requires="32 <= n <= 99"
    )
    assert report.verdict == verdict
