
import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <torch/extension.h>
#include <cuda_runtime.h>
__device__ float bend(float v, float slope) { return v > 0 ? v : slope * v; }
__global__ void bend4(const float* x, float* y, float slope, int n) {
  int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x);
  if (i + 4 <= n) {
    float4 v = *reinterpret_cast<const float4*>(x + i);
    *reinterpret_cast<float4*>(y + i) = make_float4(bend(v.x, slope), bend(v.y, slope), bend(v.z, slope), bend(v.w, slope));
  } else {
    for (; i < n; ++i) y[i] = bend(x[i], slope);
  }
}
torch::Tensor leaky(torch::Tensor x, float slope) {
  auto y = torch::zeros_like(x);
  const int n = x.numel(), groups = (n + 3) / 4;
  bend4<<<(groups + 63) / 64, 64>>>(x.data_ptr<float>(), y.data_ptr<float>(), slope, n);
  return y;
}
"""
ext = load_inline(
    name="leaky_ext",
    cpp_sources="torch::Tensor leaky(torch::Tensor x, float slope);",
    cuda_sources=CUDA,
    functions=["leaky"],
    extra_cuda_cflags=["-O3"],
)


class Model(nn.Module):
    def forward(self, x):
        return nn.functional.leaky_relu(x, 0.125)


class ModelNew(nn.Module):
    def forward(self, x):
        return ext.leaky(x, 0.125)


def get_inputs():
    return [torch.rand(5, 103)]


def get_init_inputs():
    return []
