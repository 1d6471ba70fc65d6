"""Host functions of a .cu file, and whole programs."""

import dataclasses

import pytest
import torch

import warpproof as wp
from warpproof.findings import InputError

pytestmark = pytest.mark.nvcc

FUNCTIONS = """
struct Line { const float* __restrict__ x; float2 by; long long n; };
__constant__ float gain;
__global__ void line(Line it, float* y) {
  if (threadIdx.x < it.n) y[threadIdx.x] = gain * it.by.x * it.x[threadIdx.x] + it.by.y;
}
void set_gain(float value) { cudaMemcpyToSymbol(gain, &value, sizeof value); }
cudaError_t run(const Line& it, float* y, cudaStream_t stream) {
  line<<<1, WIDTH, 0, stream>>>(it, y);
  return cudaGetLastError();
}
"""
PROGRAM = """#include <cstdlib>
#include <string>
__global__ void reverse(float* x, bool waits) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  if (waits) __syncthreads();
  x[threadIdx.x] = tile[63 - threadIdx.x];
}
int main(int, char** arguments) {
  std::string fault = arguments[1];
  float *host = (float*)malloc(fault == "short block" ? 64 : 256), *device;
  if (fault == "nothing") return 0;
  for (int i = 0; i < 64 && fault != "short block"; ++i) host[i] = i;
  int bytes = fault == "short array" ? 128 : 256;
  cudaMalloc(&device, bytes);
  cudaMemcpy(device, host, fault == "elements" ? 64 : bytes, cudaMemcpyDefault);
  for (int i = 0; i < 7; ++i) reverse<<<1, 64>>>(device, fault != "barrier" || i < 6);
  if (fault == "reset") cudaDeviceReset();
  if (fault == "managed") {
    cudaMallocManaged(&host, 256), cudaMemcpy(host, device, 256, cudaMemcpyDefault);
    reverse<<<1, 64>>>(host, true);
    return host[0];
  }
  cudaMemcpy(host, device, 256, cudaMemcpyDeviceToHost);
  return host[1] != (fault == "wrong" ? 1 : 62);
}
"""


@dataclasses.dataclass
class Line:
    n: int
    x: torch.Tensor
    by: tuple


def test_host_functions_share_their_file(tmp_path):
    (file := tmp_path / "line.cu").write_text(FUNCTIONS)
    set_gain, run = (wp.kernel(file, it, flags=["-DWIDTH=32"]) for it in ("set_gain", "run"))

    def compare(gain, n):
        def candidate(x):
            y = torch.empty_like(x)
            set_gain(gain)
            assert run(Line(n, x, (3, 1)), y, None) == 0
            return y

        return wp.compare(lambda x: 6 * x + 1, candidate, torch.empty(20)).verdict

    assert [compare(2, 20), compare(3, 20), compare(2, 21)] == [
        "equivalent",
        "different",
        "out-of-bounds",
    ]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    (file := tmp_path_factory.mktemp("program") / "reverse.cu").write_text(PROGRAM)
    return file


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ("none", "clean", "in 7 launches, on the program's own data"),
        ("barrier", "race", "tile"),
        ("short array", "out-of-bounds", "device"),
        ("short block", "out-of-bounds", "room for 64"),
        ("elements", "uninitialized", "`device`"),
        ("managed", "race", "host code reads"),
        ("reset", "out-of-bounds", "freed"),
        ("wrong", "trap", "status 1"),
        ("nothing", "unknown", "no kernel"),
    ],
)
def test_a_program_runs(program, fault, verdict, words):
    report = wp.analyze(program, arguments=[fault])
    assert (report.verdict, words in report.summary) == (verdict, True), report.summary


def test_arguments_are_for_programs(program):
    with pytest.raises(InputError, match="`arguments` does not apply"):
        wp.analyze(program, block="64", arguments=["none"])
