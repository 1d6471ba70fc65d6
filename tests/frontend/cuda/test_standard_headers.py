"""NVRTC with our stand-in headers gives the types and values that nvcc does on Linux."""

import numpy as np
import pytest

import warpproof
from warpproof.frontend.cuda.headers import STAND_INS
from warpproof.frontend.cuda.loading import load_file
from warpproof.launch.model import Build

LIBRARIES = ["cuda/std/cstdint", "cuda_fp16.h", "cuda_bf16.h"]
HEADERS = "".join(f"#include <{it}>\n" for it in [*STAND_INS, *LIBRARIES])
TYPES = {
    "long": """int64_t() std::int64_t() int_least64_t() int_fast16_t() std::int_fast32_t()
        int_fast64_t() intmax_t() intptr_t() ptrdiff_t() ssize_t() INT64_MAX INT64_C(1) LONG_MIN
        INT_FAST32_MAX PTRDIFF_MAX SSIZE_MAX std::abs(1L) std::labs(1L) lround(1)""",
    "unsigned long": """uint64_t() cuda::std::uint64_t() uint_fast16_t() uint_fast32_t() size_t()
        uintptr_t() uintmax_t() UINT64_MAX UINT64_C(1) SIZE_MAX UINT_FAST16_MAX""",
    "unsigned long long": "ULLONG_MAX",
    "signed char": "int_fast8_t() int_least8_t()",
    "int": "INT8_C(1) UINT16_C(1) UINT16_MAX int_least32_t() abs(short(1))",
    "unsigned": "UINT32_C(1) UINT32_MAX min(1,1u)",
    "float": """INFINITY NAN HUGE_VALF FLT_MAX abs(1.f) std::abs(1.f) sqrt(1.f) std::exp(1.f)
        pow(1.f,1.f) std::fmax(1.f,1.f) min(1.f,1.f) fma(1.f,1.f,1.f) ldexp(1.f,1)""",
    "double": """HUGE_VAL M_PI sqrt(1) std::exp(1u) fabs(1L) pow(1,1) std::pow(1.f,1.) fmax(1.f,0)
        std::fmin(0,1.f) atan2(1.f,1) copysign(1.f,1) fma(1.f,1,1.f) ldexp(1,1) max(1.f,1.)""",
}
VALUES = {
    "abs(-x)": 1.5,
    "sqrt(n)": 2,
    "fmax(x, 16777217) - 16777216": 1,
    "signbit(-x) + signbit(-double(x)) + std::isinf(-x / 0) + isnan(n)": 3,
    "float(std::numeric_limits<__half>::lowest())": 0,
    "float(std::numeric_limits<__nv_bfloat16>::infinity())": 0,
    "std::numeric_limits<__half>::is_specialized": 0,
    "std::numeric_limits<const float>::lowest() == -FLT_MAX": 1,
    "std::numeric_limits<int_fast16_t>::digits": 63,
    "uint_fast32_t(-n) >> 60": 15,
    "INT_FAST16_MAX == LONG_MAX && INT64_MIN + INT64_MAX == -1": 1,
    "alignof(CUtensorMap)": 128,
}

pytestmark = pytest.mark.parametrize("nvcc", [False, pytest.param(True, marks=pytest.mark.nvcc)])


def run(file, text, nvcc, count):
    file.write_text(text)
    options = {"arrays": [f"y=f32[{count}]:out"], "params": ["ptr:y", "float:1.5", "int:4"]}
    return warpproof.run(file, block=1, nvcc=nvcc, **options)


def test_types_and_values(tmp_path, nvcc):
    claims = "".join(
        f"static_assert(std::is_same_v<decltype({expression}), {type}>);\n"
        for type, expressions in TYPES.items()
        for expression in expressions.split()
    )
    stores = "".join(f"y[{n}] = {it};\n" for n, it in enumerate(VALUES))
    text = f"{HEADERS}__global__ void k(float* y, float x, int n) {{\n{claims}{stores}}}"
    found = run(tmp_path / "k.cu", text, nvcc, len(VALUES)).arrays["y"]
    assert dict(zip(VALUES, np.ravel(found).tolist())) == VALUES


@pytest.mark.parametrize(("top", "is_checked"), [("", True), ("#define NDEBUG", False)])
def test_assert_heeds_ndebug(tmp_path, nvcc, top, is_checked):
    kernel = "__global__ void k(float* y, float x, int n) { assert(n++ < 0); y[0] = n; }"
    report = run(tmp_path / "k.cu", f"{top}\n#include <cassert>\n{kernel}", nvcc, 1)
    assert "assertion" in report.report.summary if is_checked else report.arrays["y"][0] == 4


def test_cudas_own_headers_agree_on_uint64_t(tmp_path, nvcc):
    headers = ["cuda_pipeline.h", "cuda_awbarrier.h", "cuda/std/limits"]
    text = "".join(f"#include <{it}>\n" for it in headers) + "__global__ void k(uint64_t*) {}"
    (file := tmp_path / "k.cu").write_text(text)
    assert load_file(file, Build(nvcc=nvcc)).entries[0].name == "_Z1kPm"


def test_a_tensor_map_lies_where_the_compiler_puts_it(tmp_path, nvcc):
    (file := tmp_path / "k.cu").write_text("""#include <cuda.h>
    struct Job { int first; CUtensorMap map; int last; };
    __global__ void k(int* y, const __grid_constant__ Job job) { *y = job.last; }""")
    arrays = ["y=i32[1]:out", "a=f32[8,8]:in"]
    params = ["ptr:y", "struct:int:1,tensormap:a:box=8x8,int:7"]
    assert warpproof.run(file, block=1, nvcc=nvcc, arrays=arrays, params=params).arrays["y"][0] == 7
