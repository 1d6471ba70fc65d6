"""`scaled_dot_product_attention`, as PyTorch runs it on a GPU."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from warpproof.sources.host import Host


def attention(
    host: "Host",
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's own decomposition scales by a rounded root of the scale, which no kernel does."""
    if host.heap.graph.is_bitwise and host.heap.is_symbolic(query):
        raise host.abort(host.unsupported("the bits of PyTorch's attention depend on its back end"))
    if enable_gqa:
        key, value = (
            it.repeat_interleave(query.size(-3) // it.size(-3), -3) for it in (key, value)
        )
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).mT * (query.size(-1) ** -0.5 if scale is None else scale)
    if is_causal:
        scores = scores.where(torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    if attn_mask is not None:
        is_flag = attn_mask.dtype is torch.bool
        scores = scores.where(attn_mask, -math.inf) if is_flag else scores + attn_mask
    return (torch.dropout(scores.softmax(-1), dropout_p, True) @ value.to(wide)).to(query.dtype)
