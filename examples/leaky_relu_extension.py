"""A KernelBench file that builds CUDA. Its kernel forgets the elements after the last four."""

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

SOURCE = """
__device__ float bend(float x) { return x > 0 ? x : 0.01f * x; }

__global__ void bend_four(const float4* x, float4* y, int groups) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < groups) y[i] = make_float4(bend(x[i].x), bend(x[i].y), bend(x[i].z), bend(x[i].w));
}

torch::Tensor leaky_relu(torch::Tensor x) {
  auto y = torch::zeros_like(x);
  int groups = x.numel() / 4;
  bend_four<<<(groups + 255) / 256, 256>>>((float4*)x.data_ptr(), (float4*)y.data_ptr(), groups);
  return y;
}
"""
extension = load_inline(
    "leaky", "torch::Tensor leaky_relu(torch::Tensor);", SOURCE, functions=["leaky_relu"]
)


class Model(nn.Module):
    def forward(self, x):
        return nn.functional.leaky_relu(x)


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.leaky_relu(x)


rows, features = 16, 16384


def get_inputs():
    return [torch.randn(rows, features)]


def get_init_inputs():
    return []
