"""Index inputs, module variables and unwritten memory, in kernels as people write them."""

import pytest

import warpproof as wp

ARRAYS = ["ids=i32[8]:in", "table=f32[100]:in", "y=f32[8]:out"]
KERNEL = """
__global__ void {}(int* ids, float* table, float* y) {{
  int t = threadIdx.x, id = ids[t];
  {}
}}
"""


@pytest.fixture
def check(tmp_path):
    def run(*bodies, top="", arrays=ARRAYS, command=None, **options):
        file, names = tmp_path / "kernel.cu", ["reference", "candidate"][-len(bodies) :]
        file.write_text(top + "".join(map(KERNEL.format, names, bodies)))
        options = {
            "block": 8,
            "arrays": arrays,
            "params": ["ptr:ids", "ptr:table", "ptr:y"],
        } | options
        if len(bodies) == 1:
            return (command or wp.analyze)(file, **options)
        return wp.compare(file, file, kernel1="reference", kernel2="candidate", **options)

    return run


@pytest.mark.parametrize(
    ("body", "needed"),
    [
        ("y[t] = table[id];", "`ids` from 0 to 99"),
        ("y[t] = table[id - 1];", "`ids` from 1 to 100"),
        ("y[t] = table[id + 1] - table[id];", "`ids` from 0 to 98"),
        ("y[t] = table[ids[0] * 8 + t];", "`ids` from 0 to 11"),
        ("y[t] = id >= 0 ? table[id] : 0;", "to 99"),
        ("y[t] = table[ids[id]];", "`ids` from 0 to 7"),
        ("y[t] = table[min(max(id, 0), 99)];", None),
        ("y[t] = table[id & 63];", None),
        ("y[t] = (unsigned)id < 100 ? table[id] : 0;", None),
    ],
)
def test_a_gather_states_the_range_that_it_needs(check, body, needed):
    report = check(body)
    assert report.verdict == "clean"
    assert needed in report.summary if needed else " from " not in report.summary


@pytest.mark.parametrize(
    "index",
    [
        "min(max(id, 0), 100)",
        "min(max(id, -1), 99)",
        "id & 127",
        "(unsigned)id % 101",
        "id % 100",
        "id >= 0 && id <= 100 ? id : 0",
        "max(id, 0) - 1",
        "(int)table[t]",
    ],
)
def test_the_kernels_own_limit_on_an_index_must_be_right(check, index):
    report = check(f"y[t] = table[{index}];")
    assert report.verdict == "out-of-bounds" and report.witness.inputs


def test_a_gather_must_be_aligned(check):
    assert check("y[t] = ((float2*)table)[id].x + ((float2*)table)[id].y;").verdict == "clean"
    pair = "float2 v = *(float2*)(table + (id & 63)); y[t] = v.x + v.y;"
    assert check(pair).verdict == "misaligned"


SKIPS = "y[t] = id == -100 ? 0 : table[id];"
LOADS = "float v = ((volatile float*)table)[id{}]; y[t] = {};"


@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        ("y[t] = table[id] * 2;", "y[t] = table[id] + table[id];", "equivalent"),
        (SKIPS, "float v = 0; if (id != -100) v = table[id]; y[t] = v;", "equivalent"),
        (SKIPS, LOADS.format("", "id == -100 ? 0 : v"), "out-of-bounds"),
        ("y[t] = table[id];", LOADS.format(" + 1", "table[id]"), "out-of-bounds"),
        ("y[t] = table[id] + table[id + 2];", LOADS.format(" + 1", "table[id] + table[id + 2]"), "equivalent"),
        ("y[t] = 0;", LOADS.format("", "0"), "out-of-bounds"),
    ],
)  # fmt: skip
def test_a_candidate_may_need_only_what_its_reference_needs(check, reference, candidate, expected):
    assert check(reference, candidate).verdict == expected


TAPS = "__constant__ float taps[2];"
FORWARDS, BACKWARDS = (f"y[t] = taps[{n}] * table[t] + taps[{1 - n}];" for n in (0, 1))


def test_a_variable_that_nothing_sets_is_an_input(check, tmp_path):
    assert check(FORWARDS, "y[t] = taps[1] + table[t] * taps[0];", top=TAPS).verdict == "equivalent"
    report = check(FORWARDS, BACKWARDS, top=TAPS, witness=tmp_path / "witness.npz")
    assert report.verdict == "different" and "::taps" in report.witness.inputs
    assert any("With a GPU's rounding" in it for it in report.notes)
    replayed = check(FORWARDS, top=TAPS, command=wp.run, replay=tmp_path / "witness.npz")
    assert replayed.arrays["y"][report.witness.index] == report.witness.reference
    assert (
        check(FORWARDS, BACKWARDS, top=TAPS, globals={"taps": [3.0, 3.0]}).verdict == "equivalent"
    )


@pytest.mark.parametrize(
    ("top", "body"),
    [
        (TAPS, FORWARDS),
        ("__device__ double taps[2];", "y[t] = (float)taps[0] * table[t] + (float)taps[1];"),
        ("__constant__ int taps[2];", FORWARDS),
        (TAPS, "__shared__ float s[2]; s[t % 2] = taps[t % 2]; __syncthreads(); y[t] = s[0] * table[t] + s[1];"),
    ],
)  # fmt: skip
def test_whole_numbers_fill_a_table_as_its_own_type(check, top, body):
    report = check("y[t] = 2 * table[t] + 3;", body, top=top, globals={"taps": [2, 3]})
    assert report.verdict == "equivalent"


@pytest.mark.parametrize(("reset", "expected"), [("", "different"), ("total = 0;", "equivalent")])
def test_a_variable_that_a_kernel_changes_is_there_on_the_second_call(check, reset, expected):
    candidate = f"total += table[0]; y[0] = total; calls++; {reset}"
    top = "__device__ float total; __device__ int calls;"
    report = check("y[0] = table[0];", candidate, top=top, block=1)
    assert report.verdict == expected and "call" in report.summary


def test_an_input_that_only_the_candidate_writes_is_a_difference(check):
    plain, clobbering = "y[t] = table[t];", "y[t] = table[t]; table[t] = 0;"
    assert check(plain, clobbering).verdict == "different"
    assert (
        check(clobbering, "float v = table[t]; table[t] = v * 0; y[t] = v;").verdict == "equivalent"
    )
    assert check(plain, clobbering, check=["y"]).verdict == "equivalent"


SPARE = """__shared__ volatile float tile[8], out[8];
if (t < 5) tile[t] = table[t];
__syncthreads();
float v = tile[t];
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (v > 1) out[t] = 1 / v; else out[t] = 1; if (t < 5) y[t] = out[t];", "clean"),
        ("if (v > 1) out[t] = 1 / v; else out[t] = 1; if (t < 6) y[t] = out[t];", "uninitialized"),
        ("if (v > 1) y[t] = 1;", "uninitialized"),
        ("if (v > 1 && t > 4) out[t + 1] = 1;", "uninitialized"),
        ("if (v > 1 && t > 4) out[0] = t;", "uninitialized"),
        ("if (t > 4 && v > 1) __syncwarp(0xe0);", "uninitialized"),
        ("if (t > 4) while (v > 1) out[t] = v *= 0.5f;", "uninitialized"),
    ],
)
def test_a_branch_on_unwritten_memory_matters_only_if_it_decides_something(check, body, expected):
    assert check(SPARE + body).verdict == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("(pair + 1) & 0xffff", "clean"),
        ("(pair >> 8) & 0xff", "clean"),
        ("(pair >> 8) & 0x1ff", "uninitialized"),
        ("(pair + 1) >> 16", "uninitialized"),
        ("((pair << 16 | pair >> 16) + 0xffff) >> 16", "uninitialized"),
    ],
)
def test_an_unwritten_half_spoils_only_the_bits_that_it_can_reach(check, result, expected):
    body = "__shared__ __align__(4) volatile short s[2]; s[0] = id; unsigned pair = *(volatile unsigned*)s;"
    assert check(f"{body} y[0] = {result};", block=1).verdict == expected
