"""PyTorch extensions. The functions share one build, since a build takes seconds."""

import pytest
import torch
from torch.utils import cpp_extension

import warpproof as wp
from warpproof.findings import InputError

pytestmark = pytest.mark.nvcc

PRELUDE = r"""
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <cublas_v2.h>
#include <cudnn.h>
using T = torch::Tensor;
#define P(t) (t).data_ptr<float>()
template <class S> __global__ void scale(const S* x, S* y, float by, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = by * x[i];
}
__global__ void add_twice(const float* x, float* y) { y[threadIdx.x] += 2 * x[threadIdx.x]; }
using Rows = torch::PackedTensorAccessor32<float, 2>;
__global__ void by_rows(Rows x, Rows y) {
  y[blockIdx.x][threadIdx.x] = 2 * x[blockIdx.x][threadIdx.x];
}
__global__ void staged(const float* x, float* y) {
  extern __shared__ float tile[];
  tile[threadIdx.x] = x[threadIdx.x];
  y[threadIdx.x] = 2 * tile[threadIdx.x];
}
__constant__ float factor;
__global__ void by_constant(const float* x, float* y) { y[threadIdx.x] = factor * x[threadIdx.x]; }
struct Table { const float* from; float* to; };
__global__ void by_table(const Table* it) { it->to[threadIdx.x] = 2 * it->from[threadIdx.x]; }
void twice(const float* x, float* y, cudaStream_t s = 0) { scale<<<1, 16, 0, s>>>(x, y, 2, 16); }
void copy(const float* x, float* y, cudaStream_t s = 0) { scale<<<1, 16, 0, s>>>(x, y, 1, 16); }
cudaStream_t apart() { return at::cuda::getStreamFromPool(); }
void after(cudaStream_t first, cudaStream_t second) {
  cudaEvent_t event;
  cudaEventCreate(&event), cudaEventRecord(event, first), cudaStreamWaitEvent(second, event);
}
float* scratch(size_t bytes = 64) { float* p; cudaMalloc(&p, bytes); return p; }
void gemm(T a, T b, T c, cublasOperation_t op = CUBLAS_OP_N, int lda = 4) {
  float one = 1, zero = 0;
  auto handle = at::cuda::getCurrentCUDABlasHandle();
  cublasSgemm(handle, op, CUBLAS_OP_N, 4, 4, 4, &one, P(a), lda, P(b), 4, &zero, P(c), 4);
}
int cudnnCreate(void*) asm("cudnnCreate");
TORCH_LIBRARY(warpproof_tests, m) { m.def("times(Tensor x, float by=2.) -> Tensor"); }
TORCH_LIBRARY_IMPL(warpproof_tests, CUDA, m) {
  m.impl("times", [](const T& x, double by) {
    T y = torch::empty_like(x);
    return scale<<<1, 16>>>(P(x), P(y), by, 16), y;
  });
}
T scaled(T x, float by) {
  T y = torch::empty_like(x);
  return scale<<<1, 16>>>(P(x), P(y), by, 16), y;
}
std::tuple<T, int64_t> mixed(std::vector<T> all, c10::optional<T> bias, bool is_negated) {
  T sum = all[0] + all[1];
  return {(is_negated ? -sum : sum) + bias.value_or(torch::zeros_like(sum)), all.size()};
}
"""
DISPATCH = (
    'AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "scale", [&] {'
    " scale<<<1, 32>>>(x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), 2, x.numel()); });"
)
ACCESSORS = "by_rows<<<4, 4>>>(x.packed_accessor32<float, 2>(), y.packed_accessor32<float, 2>());"
UPLOAD = "cudaMemcpy(table, &own, sizeof own, cudaMemcpyHostToDevice); by_table<<<1, 16>>>(table);"
BLOB = "float* p = scratch(); twice(P(x), p); y = torch::from_blob(p, {4, 4}, x.options())"
SIDE = "auto s = apart(); after(0, s);"
TEMPORARY = f"T t = x + x; {SIDE} copy(P(t), P(y), s);"
REUSE = "t.reset(); T other = torch::zeros_like(x); after(s, 0);"
OPT_IN = "cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);"
ITEM = "(x.sum() - x.t().sum() + 2).item<float>()"
BY = "scale<<<1, 16>>>(P(x), P(y), {}, 16);"
WORKSPACE = "static T w = torch::zeros_like(x);"

# Each fills `y`, which is to be twice `x`.
CASES = {
    "dispatched": (DISPATCH, "equivalent", ""),
    "short": ("y.zero_(); scale<<<1, 15>>>(P(x), P(y), 2, 16);", "different", "output[3,3]"),
    "long": ("scale<<<1, 32>>>(P(x), P(y), 2, 17);", "out-of-bounds", "`x`"),
    "accessors": (ACCESSORS, "equivalent", ""),
    "operators": ("copy(P(at::add(x, x.to(x.dtype()))), P(y));", "equivalent", ""),
    "wrong_operator": ("copy(P(at::add(x, x.t()).contiguous()), P(y));", "different", ""),
    "whole_minuend": (
        "copy(P(x * (2.5 - torch::zeros({}, torch::kInt))), P(y));",
        "equivalent",
        "",
    ),
    "constant": (
        "float by = 2; cudaMemcpyToSymbol(factor, &by, 4); by_constant<<<1, 16>>>(P(x), P(y));",
        "equivalent",
        "",
    ),
    "unset_constant": ("by_constant<<<1, 16>>>(P(x), P(y));", "different", ""),
    "table": (f"Table own{{P(x), P(y)}}, *table = (Table*)scratch(); {UPLOAD}", "equivalent", ""),
    "cleared": ("cudaMemset(P(y), 0, 64); add_twice<<<1, 16>>>(P(x), P(y));", "equivalent", ""),
    "half_cleared": (
        "cudaMemset(P(y), 0, 16); add_twice<<<1, 16>>>(P(x), P(y));",
        "uninitialized",
        "",
    ),
    "long_copy": ("cudaMemcpy(P(y), P(x), 68, cudaMemcpyDefault);", "out-of-bounds", "cudaMemcpy"),
    "freed": ("float* p = scratch(); cudaFree(p); twice(P(x), p);", "out-of-bounds", "freed"),
    "resized": (
        "float* p = P(y); y.resize_({8, 4}); twice(P(x), p); y = y.slice(0, 0, 4);",
        "out-of-bounds",
        "freed",
    ),
    "cloned_blob": (f"{BLOB}.clone(); cudaFree(p);", "equivalent", ""),
    "dangling_blob": (f"{BLOB}; cudaFree(p);", "out-of-bounds", "from_blob"),
    "on_the_cpu": ("y = torch::empty({4, 4}); twice(P(x), P(y));", "unable-to-launch", "CPU"),
    "dereferenced": ("P(y)[0] = 2 * P(x)[0];", "out-of-bounds", "dereferences"),
    "handed_on": (BY.format(ITEM), "equivalent", ""),
    "item_root": (BY.format("sqrtf((x.sum() - x.t().sum() + 4).item<float>())"), "equivalent", ""),
    "other_root": (BY.format(f"sqrtf({ITEM})"), "different", ""),
    "other_item": (BY.format("x.sum().item<float>()"), "different", ""),
    "item_sum": (BY.format(f"{ITEM} + 0.f * x.dim()"), "unsupported", "reads a value"),
    "item_test": (BY.format(f"{ITEM} > 3 ? 1 : 2"), "unsupported", "reads a value"),
    "item_size": (BY.format(f"fabsf({ITEM})"), "unsupported", "reads a value"),
    "item_sign": (BY.format(f"copysignf(2, {ITEM})"), "different", "second"),
    "wide_block": (
        "y = x + x; scale<<<1, 2048>>>(P(x), P(y), 2, 16);",
        "unable-to-launch",
        "1,024",
    ),
    "no_blocks": ("y = x + x; scale<<<0, 16>>>(P(x), P(y), 2, 16);", "unable-to-launch", "empty"),
    "opted_in": (f"{OPT_IN} staged<<<1, 16, 60000>>>(P(x), P(y));", "equivalent", ""),
    "not_opted_in": ("staged<<<1, 16, 60000>>>(P(x), P(y));", "unable-to-launch", "60,000"),
    "joined": (f"{SIDE} twice(P(x), P(y), s); after(s, 0);", "equivalent", ""),
    "not_joined": (f"{SIDE} twice(P(x), P(y), s);", "race", "returns while"),
    "too_early": ("auto s = apart(); twice(P(x), P(y), s); after(s, 0);", "race", "two streams"),
    "recorded": (f"{TEMPORARY} t.record_stream(s); {REUSE}", "equivalent", ""),
    "not_recorded": (f"{TEMPORARY} {REUSE}", "race", "freed while"),
    "destroyed": (
        f"{SIDE} cudaStreamDestroy(s); twice(P(x), P(y), s); cudaDeviceSynchronize();",
        "unable-to-launch",
        "destroyed",
    ),
    "queried": (f"{SIDE} twice(P(x), P(y), s); cudaStreamQuery(s);", "unsupported", "finished"),
    "product": ("gemm(x, 2 * torch::eye(4, x.options()), y);", "equivalent", ""),
    "transposed": ("gemm(x, 2 * torch::eye(4, x.options()), y, CUBLAS_OP_T);", "different", ""),
    "in_place": ("y = x.clone(); gemm(y, 2 * torch::eye(4, x.options()), y);", "race", "overlaps"),
    "short_rows": ("gemm(x, x, y, CUBLAS_OP_N, 3);", "unable-to-launch", "lda"),
    "library": ("cudnnCreate(nullptr);", "unsupported", "cudnnCreate"),
    "workspace": (
        f"{WORKSPACE} add_twice<<<1, 16>>>(P(x), P(w.zero_())); y.copy_(w);",
        "equivalent",
        "",
    ),
    "stale": (f"{WORKSPACE} add_twice<<<1, 16>>>(P(x), P(w)); y.copy_(w);", "different", "second"),
    "crash": ("*(volatile int*)8 = 1;", "trap", "segmentation"),
    "exits": ("exit(0);", "trap", "exits"),
}
OTHERS = {
    "checked": 'TORCH_CHECK(x.dim() == 3, "three axes, not ", x.dim());',
    "mistyped": "x.data_ptr<double>();",
    "hangs": "for (volatile bool on = true; on;);",
}


def load(name, source, functions=(), declarations=""):
    with wp.pretend_gpu():
        return cpp_extension.load_inline(
            name, declarations, source, functions=list(functions) or None
        )


@pytest.fixture(scope="module")
def extension():
    bodies = {f"f_{name}": it[0] for name, it in CASES.items()} | OTHERS
    definitions = (
        f"T {name}(T x) {{ T y = torch::empty_like(x); {it} return y; }}"
        for name, it in bodies.items()
    )
    declarations = [
        "using T = torch::Tensor; T scaled(T, float);",
        "std::tuple<T, int64_t> mixed(std::vector<T>, c10::optional<T>, bool);",
        *(f"T {name}(T);" for name in bodies),
    ]
    return load(
        "cases", "\n".join([PRELUDE, *definitions]), [*bodies, "mixed", "scaled"], declarations
    )


def compare(function, dtype=torch.float32, **options):
    example = torch.empty(4, 4, dtype=dtype)
    return wp.compare(lambda x: 2 * x, lambda x: function(x), example, **options)


@pytest.mark.parametrize("name", CASES)
def test_verdicts(extension, name):
    _, verdict, words = CASES[name]
    report = compare(getattr(extension, f"f_{name}"))
    assert (report.verdict, words in report.summary) == (verdict, True), report.summary


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.double])
def test_dispatch_takes_each_type(extension, dtype):
    assert compare(extension.f_dispatched, dtype).verdict == "equivalent"


def test_vectors_options_and_tuples(extension):
    def candidate(x):
        (first, count), (second, _) = (extension.mixed([x, x], it, True) for it in (None, x))
        return -count * (second - first) * -1

    assert compare(candidate).verdict == "equivalent"
    with pytest.raises(InputError, match=r"mixed\(\) takes \(Tensor\[\], Tensor\?, bool\)"):
        compare(extension.mixed)


def test_python_may_hand_on_an_item(extension):
    def verdict(by):
        sides = lambda x: x * x[1, 1], lambda x: extension.scaled(x, by(x))
        return wp.compare(*sides, torch.empty(4, 4)).verdict

    assert verdict(lambda x: x[1, 1].item()) == verdict(lambda x: x[1, 1]) == "equivalent"
    assert verdict(lambda x: x[1, 2].item()) == "different"
    assert verdict(lambda x: 1 * x[1, 1].item()) == "unsupported"


def test_operators_of_a_library(extension):
    times = torch.ops.warpproof_tests.times
    assert compare(times).verdict == "equivalent"
    assert compare(lambda x: times(x, by=3.0)).verdict == "different"


@pytest.mark.parametrize(
    ("name", "message"), [("checked", "three axes, not 2"), ("mistyped", "Double but found Float")]
)
def test_an_exception_reaches_python(extension, name, message):
    with pytest.raises(InputError, match=message):
        compare(getattr(extension, name))


def test_a_hang_ends_nothing_else(extension):
    report = compare(extension.hangs, timeout=0.5)
    assert (report.verdict, "C++ host code" in report.summary) == ("unknown", True)
    assert compare(extension.f_dispatched).verdict == "equivalent"


def test_a_run_takes_an_extension(extension):
    x = torch.arange(16.0).view(4, 4)
    assert wp.run(lambda x: extension.f_joined(x), x).arrays["output"].tolist() == (2 * x).tolist()


def test_a_kernel_must_fit_its_schema():
    source = """#include <torch/extension.h>
    TORCH_LIBRARY(warpproof_misfit, m) { m.def("f(float x) -> float", [](float x) { return x; }); }
    """
    with pytest.raises(InputError, match="`float` is `double`"):
        load("misfit", None, declarations=source)


def test_a_compiler_error_has_its_line_and_no_try_hides_it(tmp_path):
    (file := tmp_path / "model.py").write_text(
        "from torch.utils.cpp_extension import load_inline\n"
        'SOURCE = """\nint fine() { return 1; }\nint broken() { return nothing; }\n"""\n'
        'try: load_inline("broken", SOURCE, functions=["fine"])\nexcept BaseException: pass\n'
    )
    with pytest.raises(InputError, match=r"model\.py:4:\d+: error: .nothing."):
        wp.analyze(file)
