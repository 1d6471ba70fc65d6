"""The operators that add floats by atomics on CUDA, or in a scan whose blocks race.

The docstring of `torch.use_deterministic_algorithms` lists them.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

_UNORDERED = (
    "scatter_add", "scatter_reduce", "index_add", "index_reduce", "cumsum", "cumprod",
    "logcumsumexp", "histc", "bincount", "nll_loss_forward", "nll_loss2d_forward", "max_unpool",
)  # fmt: skip
_UNORDERED_BACKWARD = (
    "embedding", "ctc_loss", "grid_sampler", "reflection_pad", "replication_pad", "avg_pool3d",
    "adaptive_avg_pool", "adaptive_max_pool", "max_pool3d", "fractional_max_pool",
    "upsample_linear", "upsample_bilinear", "upsample_bicubic", "upsample_trilinear",
)  # fmt: skip
"""Both hold the beginnings of names."""


def adds_in_any_order(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if not any(torch.is_tensor(it) and it.is_floating_point() for it in tree_leaves(args)):
        return False
    if name == "convolution_backward" or (name == "convolution" and args[6]):  # transposed
        is_asked = torch.are_deterministic_algorithms_enabled()
        return not (is_asked or torch.backends.cudnn.deterministic)
    if name == "put" or "index_put" in name:
        return bool(kwargs.get("accumulate") or any(args[3:4]))
    is_backward = name.endswith("_backward") and name.lstrip("_").startswith(_UNORDERED_BACKWARD)
    return is_backward or name.lstrip("_").startswith(_UNORDERED)
