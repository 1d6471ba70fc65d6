"""Stand-ins for the standard headers, which NVRTC lacks.

Most lean on CUDA's own libcu++. Where that differs from what nvcc finds on Linux, they follow nvcc,
since a kernel must be checked as it will be built.
"""

from pathlib import Path


def _from_libcudacxx(header: str, names: str) -> str:
    lines = "".join(f"using ::cuda::std::{name};\n" for name in names.split())
    return f"#include <cuda/std/{header}>\nnamespace std {{\n{lines}}}\n"


def _redefined(values: dict[str, str]) -> str:
    return "".join(
        f"#undef {name.partition('(')[0]}\n#define {name} {value}\n"
        for name, value in values.items()
    )


def _macros(**values: object) -> str:
    return "".join(
        f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items()
    )


def _in_std(names: str) -> str:
    return "namespace std {\n" + "".join(f"using ::{name};\n" for name in names.split()) + "}\n"


def _fixed_width_integers() -> str:
    """Under NVRTC, libcu++ has `long long` for glibc's `long`, and narrower fast types."""
    long_kinds = ["64", "_least64", "_fast16", "_fast32", "_fast64", "ptr", "max"]
    kinds = [*long_kinds, "_fast8", *(f"{it}{8 << n}" for it in ("", "_least") for n in range(3))]
    types = {f"int{it}_t": "long" for it in long_kinds}
    types |= {f"u{name}": "unsigned long" for name in types}
    macros = {"PTRDIFF_MIN": "LONG_MIN", "PTRDIFF_MAX": "LONG_MAX", "SIZE_MAX": "ULONG_MAX"}
    for kind in map(str.upper, long_kinds):
        macros |= {f"INT{kind}_MIN": "LONG_MIN", f"INT{kind}_MAX": "LONG_MAX"}
        macros[f"UINT{kind}_MAX"] = "ULONG_MAX"
    macros |= {f"{it}_C(n)": "n" for it in ("INT8", "INT16", "INT32", "UINT8", "UINT16")}
    macros |= {"UINT32_C(n)": "n##U", "INT64_C(n)": "n##L", "UINT64_C(n)": "n##UL"}
    macros |= {"INTMAX_C(n)": "n##L", "UINTMAX_C(n)": "n##UL"}
    return (
        "#include <limits.h>\n"
        + "".join(f"#define {name} __libcudacxx_{name}\n" for name in types)
        + "#include <cuda/std/cstdint>\n"
        + "".join(f"#undef {name}\ntypedef {type} {name};\n" for name, type in types.items())
        + f"namespace cuda {{ {_in_std(' '.join(types))} }}\n"
        + _in_std(" ".join(f"int{it}_t uint{it}_t" for it in kinds))
        + _redefined(macros)
    )


def _promoting(names: str, count: int, result: str = "double") -> str:
    """Arguments that are integers, or of different types, are taken as doubles."""
    numbers = range(count)
    classes = ", ".join(f"class T{n}" for n in numbers)
    guards = ", ".join(f"int = __is_number<T{n}>::yes" for n in numbers)
    parameters = ", ".join(f"T{n} x{n}" for n in numbers)
    arguments = ", ".join(f"double(x{n})" for n in numbers)
    return "".join(
        f"template <{classes}, {guards}> __device__ inline {result} {name}({parameters}) "
        f"{{ return ::{name}({arguments}); }}\n"
        for name in names.split()
    )


_UNARY = """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor
    lgamma log log10 log1p log2 nearbyint rint round sin sinh sqrt tan tanh tgamma trunc"""
_BINARY = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"
_TESTS = "isfinite isinf isnan signbit"
_FUNCTIONS = f"{_UNARY} {_BINARY} fma frexp ldexp llrint llround lrint lround modf scalbn"
_NUMBERS = (
    *("bool", "char", "float", "double"),
    *(f"{it} {size}" for it in ("signed", "unsigned") for size in ("char", "short", "int", "long")),
    *("long long", "unsigned long long"),
)
_OVERLOADS = (
    "template <class> struct __is_number {};\n"
    + "".join(f"template <> struct __is_number<{it}> {{ enum {{ yes }}; }};\n" for it in _NUMBERS)
    + _promoting(_UNARY, 1)
    + _promoting(_BINARY, 2)
    + _promoting("fma", 3)
    + _promoting(_TESTS, 1, "bool")
    + _promoting("lrint lround", 1, "long")
    + _promoting("llrint llround", 1, "long long")
    + "".join(
        f"template <class T, int = __is_number<T>::yes> __device__ inline double "
        f"{name}(T x, int n) {{ return ::{name}(double(x), n); }}\n"
        for name in ("ldexp", "scalbn")
    )
)
# libcu++ knows the limits of `__half` and its like. The standard library gives zeros for them.
_ZEROS = ["min", "max", "lowest", "epsilon", "round_error"]
_ZEROS += ["infinity", "quiet_NaN", "signaling_NaN", "denorm_min"]
_NUMERIC_LIMITS = (
    """#include <cuda/std/limits>
#include <cuda/std/type_traits>
namespace std {
struct __no_number {};
template <class T, bool = ::cuda::std::is_arithmetic<T>::value>
struct __limits : ::cuda::std::numeric_limits<T> {};
template <class T> struct __limits<T, false> : ::cuda::std::numeric_limits<__no_number> {
"""
    + "".join(f"__device__ static constexpr T {it}() noexcept {{ return T(); }}\n" for it in _ZEROS)
    + "};\ntemplate <class T> struct numeric_limits : __limits<T> {};\n}\n"
)
_TRAITS = """bool_constant common_type common_type_t conditional conditional_t decay decay_t
    enable_if enable_if_t false_type integral_constant is_arithmetic is_arithmetic_v
    is_base_of is_base_of_v
    is_const is_const_v is_convertible is_convertible_v is_floating_point is_floating_point_v
    is_integral is_integral_v is_pointer is_pointer_v is_same is_same_v is_signed is_signed_v
    is_unsigned is_unsigned_v make_signed make_signed_t make_unsigned make_unsigned_t remove_const
    remove_const_t remove_cv remove_cv_t remove_pointer remove_pointer_t remove_reference
    remove_reference_t true_type void_t"""
_MATH = _macros(
    INFINITY="__builtin_bit_cast(float, 0x7f800000u)",
    NAN="__builtin_bit_cast(float, 0x7fc00000u)",
    HUGE_VALF="__builtin_bit_cast(float, 0x7f800000u)",
    HUGE_VAL="__builtin_bit_cast(double, 0x7ff0000000000000ull)",
    MAXFLOAT="3.40282347e+38F",
    M_E="2.7182818284590452354",
    M_LOG2E="1.4426950408889634074",
    M_LOG10E="0.43429448190325182765",
    M_LN2="0.69314718055994530942",
    M_LN10="2.30258509299404568402",
    M_PI="3.14159265358979323846",
    M_PI_2="1.57079632679489661923",
    M_PI_4="0.78539816339744830962",
    M_1_PI="0.31830988618379067154",
    M_2_PI="0.63661977236758134308",
    M_2_SQRTPI="1.12837916709551257390",
    M_SQRT2="1.41421356237309504880",
    M_SQRT1_2="0.70710678118654752440",
)
_C_HEADERS = {
    "float": "#include <cuda/std/cfloat>\n",
    "inttypes": "#include <stdint.h>\n",
    "limits": "#include <cuda/std/climits>\n"
    + _redefined(
        {
            "LONG_MAX": "0x7fffffffffffffffL",
            "LONG_MIN": "(-LONG_MAX - 1L)",
            "ULONG_MAX": "0xffffffffffffffffUL",
            "ULLONG_MAX": "0xffffffffffffffffULL",
            "SSIZE_MAX": "LONG_MAX",
        }
    ),
    "math": _MATH
    + "typedef float float_t;\ntypedef double double_t;\n"
    + _OVERLOADS
    + _in_std(f"abs float_t double_t {_TESTS} {_FUNCTIONS}")
    + _in_std(" ".join(f"{name}f" for name in _FUNCTIONS.split())),
    "stddef": _redefined({"NULL": "0L"}) + _in_std("size_t ptrdiff_t"),
    "stdint": _fixed_width_integers(),
    "stdio": _in_std("printf"),
    "stdlib": _in_std("abs labs llabs malloc free"),
    "string": _in_std("memcpy memset"),
}
_HEADERS = {
    **{f"{name}.h": text for name, text in _C_HEADERS.items()},
    **{f"c{name}": f"#include <{name}.h>\n" for name in _C_HEADERS},
    "algorithm": "#include <cuda/std/__algorithm/clamp.h>\n#include <cuda/std/__algorithm/max.h>\n"
    + _from_libcudacxx("__algorithm/min.h", "clamp max min"),
    "array": _from_libcudacxx("array", "array"),
    "limits": _NUMERIC_LIMITS,
    "stdbool.h": "",
    "type_traits": _from_libcudacxx("type_traits", _TRAITS),
    "utility": _from_libcudacxx(
        "utility",
        "declval forward index_sequence integer_sequence make_index_sequence "
        "make_integer_sequence make_pair move pair swap",
    ),
    "cuda.h": "#include <stdint.h>\n"
    "typedef struct alignas(128) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;\n",
    # nvcc includes this in every file, so people use what it brings without asking for it.
    "cuda_runtime.h": "#include <limits.h>\n#include <math.h>\n#include <stddef.h>\n"
    "#include <stdint.h>\n"
    "typedef long ssize_t;\n"
    "typedef unsigned short ushort;\ntypedef unsigned int uint;\ntypedef unsigned long ulong;\n"
    # nvcc has these from its host compiler.
    "#define __builtin_memcpy(...) ::memcpy(__VA_ARGS__)\n"
    "#define __builtin_memset(...) ::memset(__VA_ARGS__)\n"
    "#ifndef __CUDACC_RDC__\n"  # with which NVRTC has them
    "__device__ inline void cudaGridDependencySynchronize() {\n"
    '  asm volatile("griddepcontrol.wait;" ::: "memory");\n}\n'
    "__device__ inline void cudaTriggerProgrammaticLaunchCompletion() {\n"
    '  asm volatile("griddepcontrol.launch_dependents;");\n}\n#endif\n',
    "cuda_runtime_api.h": "",
    "device_launch_parameters.h": "",
}
STAND_INS = {name: f"#pragma once\n{text}" for name, text in _HEADERS.items()}
# NDEBUG is looked at anew each time that one of these is included.
STAND_INS |= dict.fromkeys(
    ["assert.h", "cassert"],
    """#undef assert
#ifdef NDEBUG
#define assert(e) static_cast<void>(0)
#else
#define assert(e) \\
  (static_cast<bool>(e) ? void(0) : __assertfail(#e, __FILE__, __LINE__, __PRETTY_FUNCTION__, 1))
#endif
""",
)
WRAPPERS = {
    name: f"""#include <nv/target>
#undef __CUDACC_RTC__
#include_next <{name}>
#define __CUDACC_RTC__ 1
"""
    for kind in ("awbarrier", "pipeline")
    for name in (f"cuda_{kind}.h", f"cuda_{kind}_primitives.h", f"cuda_{kind}_helpers.h")
}
"""Around CUDA's headers that would declare a `uint64_t` of their own if they saw NVRTC."""


def write_headers(folder: Path, headers: dict[str, str]) -> Path:
    # Under `include`, so that a finding skips their lines as it does a library's.
    folder = folder / "include"
    for name, text in headers.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder
