"""A file in KernelBench's convention. Its kernel is right only for whole blocks of features.

warpproof compare examples/rms_norm_model.py --set rows=3 --set features=128    equivalent
warpproof compare examples/rms_norm_model.py --shrink                           different
"""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def rms_norm_kernel(x, weight, y, features, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * features + columns, columns < features
    row = tl.load(x + at, mask=inside, other=0.0)
    scale = tl.rsqrt(tl.sum(row * row) / BLOCK + 1e-6)  # should divide by `features`
    tl.store(y + at, row * scale * tl.load(weight + columns, mask=inside), mask=inside)


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(features))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight


class ModelNew(Model):
    def forward(self, x):
        y, (count, width) = torch.empty_like(x), x.shape
        rms_norm_kernel[(count,)](x, self.weight, y, width, BLOCK=triton.next_power_of_2(width))
        return y


rows = 16384
features = 5120


def get_inputs():
    return [torch.randn(rows, features)]


def get_init_inputs():
    return [features]
