"""Calls through pointers to functions."""

import pytest

import warpproof
from tests.support import analyze

SOURCE = """
__noinline__ __device__ float twice(float x) { return 2 * x; }
__noinline__ __device__ float square(float x) { return x * x; }
__noinline__ __device__ float wide(double x) { return x; }
typedef float (*Function)(float);
__device__ Function table[] = {twice, square, nullptr};
__device__ float (*other)(double) = wide;
struct Shape { __device__ virtual float of(float x) const = 0; };
struct Twice : Shape { __device__ float of(float x) const override { return 2 * x; } };
struct Square : Shape { __device__ float of(float x) const override { return x * x; } };
__noinline__ __device__ float apply(const Shape* it, float x) { return it->of(x); }
#define KERNEL(name) __global__ void name(float* y, const float* x, int n)
#define T threadIdx.x
KERNEL(plain) { y[T] = T % 2 ? x[T] * x[T] : 2 * x[T]; }
KERNEL(listed) { y[T] = table[(T + n) % 2](x[T]); }
KERNEL(overridden) { Twice a; Square b; y[T] = apply((T + n) % 2 ? (Shape*)&b : &a, x[T]); }
KERNEL(chosen) { y[T] = (n < 3 ? table[n] : (Function)other)(x[T]); }
"""
LAUNCH = {"block": 4, "arrays": ["y=f32[4]:out", "x=f32[4]:in"]}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("calls") / "calls.cu").write_text(SOURCE)
    return path


@pytest.mark.parametrize("kernel", ["listed", "overridden"])
@pytest.mark.parametrize(("n", "verdict"), [(0, "equivalent"), (1, "different")])
def test_each_thread_calls_its_own_function(file, kernel, n, verdict):
    params = ["ptr:y", "ptr:x", f"int:{n}"]
    report = warpproof.compare(file, file, kernel1="plain", kernel2=kernel, params=params, **LAUNCH)
    assert report.verdict == verdict


@pytest.mark.parametrize("n", [2, 3], ids=["null", "another type"])
def test_an_undefined_call_is_not_clean(file, n):
    report = warpproof.analyze(
        file, kernel="chosen", params=["ptr:y", "ptr:x", f"int:{n}"], **LAUNCH
    )
    assert report.verdict == "unsupported" and "no function of this type" in report.summary


@pytest.mark.parametrize(("name", "verdict"), [("f", "clean"), ("g", "unsupported")])
def test_a_list_of_targets_is_complete(name, verdict):
    body = f"mov.u64 %rd0, {name}; targets: .calltargets f; call %rd0, targets;"
    assert analyze(body, top=".func f() { ret; } .func g() { ret; }").verdict == verdict


def test_recursion_through_a_pointer_is_not_clean():
    call = "mov.u64 %a, f; targets: .calltargets f; call %a, targets;"
    report = analyze("call f;", top=f".func f() {{ .reg .b64 %a; {call} ret; }}")
    assert report.verdict == "unsupported" and "recursion" in report.summary
