"""A Triton kernel that scales a vector, with its host code and a reference."""

import torch
import triton
import triton.language as tl

X = torch.empty(100)


@triton.jit
def scale_kernel(x, y, n, factor, BLOCK: tl.constexpr, stride=1):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at * stride, mask=at < n) * factor, mask=at < n)


def scale(x, factor=2.0, kernel=scale_kernel, count=None, **options):
    assert x.is_cuda and x.device.type == "cuda"
    y = torch.empty(x.numel(), dtype=x.dtype, device="cuda")
    options = options or {"BLOCK": 64} if kernel is scale_kernel else options
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](
        x, y, count or x.numel(), factor, stride=x.stride(0), **options
    )
    return y


def double(x):
    return x + x
