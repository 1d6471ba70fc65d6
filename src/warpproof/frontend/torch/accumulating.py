"""Runs an operator on real tensors, adding in 32 bits where a GPU does and a CPU does not."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from warpproof.frontend.torch.likeness import Operator, tensors_in

_NARROW_ON_A_CPU = frozenset(
    ["native_layer_norm_backward", "embedding_dense_backward", "convolution_backward"]
)


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.float16, torch.bfloat16)


def as_on_a_gpu(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    results = operator(*args, **kwargs)
    is_listed = operator.overloadpacket.__name__ in _NARROW_ON_A_CPU
    if is_listed and not operator._schema.is_mutable and any(map(_is_narrow, tensors_in(args))):
        wide = tree_map_only(Tensor, lambda it: it.float() if _is_narrow(it) else it, args)
        if "layer_norm" in operator.name():  # whose mean a GPU has kept in 32 bits
            axes = list(range(-len(wide[2]), 0))
            wide = (*wide[:3], wide[1].mean(axes, keepdim=True), *wide[4:])
        for result, values in zip(tensors_in(results), tensors_in(operator(*wide, **kwargs))):
            result.copy_(values)
    return results
