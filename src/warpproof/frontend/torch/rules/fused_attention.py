"""The operators behind `scaled_dot_product_attention`, which compiled code calls directly."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from warpproof.frontend.torch.likeness import arguments_by_name
from warpproof.frontend.torch.session import Session, untraced

_KINDS = ("flash_attention", "flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
OPERATORS = {f"_scaled_dot_product_{it}{end}" for it in _KINDS for end in ("", "_backward")}


def _scores(given: dict[str, Any], query: Tensor, key: Tensor, scale: float) -> Tensor:
    scores = query @ key.mT * scale
    for bias in (it for it in map(given.get, ("attn_bias", "attn_mask")) if it is not None):
        scores = scores + bias
    if given.get("is_causal"):
        is_seen = torch.ones(scores.shape[-2:], dtype=torch.bool, device=query.device).tril()
        scores = scores.where(is_seen, -math.inf)
    return scores


def _results(given: dict[str, Any]) -> list[Tensor]:
    """The output and its log-sum-exp, or the gradients, from what the forward pass saved."""
    wide = torch.promote_types(given["query"].dtype, torch.float32)
    query, key, value = (given[it].to(wide) for it in ("query", "key", "value"))
    group, scale = query.size(1) // key.size(1), given.get("scale") or query.size(-1) ** -0.5
    key, value = (it.repeat_interleave(group, 1) for it in (key, value))
    scores = _scores(given, query, key, scale)
    if (incoming := given.get("grad_out", given.get("grad_out_"))) is None:
        return [scores.softmax(-1) @ value, scores.logsumexp(-1)]
    incoming, saved = incoming.to(wide), given["logsumexp"].flatten(2)[..., : query.size(2), None]
    weights = (scores - saved).exp()
    steep = weights * (incoming @ value.mT - (incoming * given["out"]).sum(-1, keepdim=True))
    shared = steep.mT @ query * scale, weights.mT @ incoming
    return [steep @ key * scale, *(it.unflatten(1, (-1, group)).sum(2) for it in shared)]


def run(host: Session, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """The results have the layouts that PyTorch declares for them."""
    operator = getattr(torch.ops.aten, name).default
    given = arguments_by_name(operator, args, kwargs)
    is_skewed = given.get("is_causal") and given["query"].size(2) != given["key"].size(2)
    wants_more = given.get("return_debug_mask") or any(given.get("grad_input_mask", ())[3:])
    if (
        given.get("dropout_p")
        or is_skewed
        or wants_more
        or host.heap.graph.is_bitwise > host.is_real
    ):
        raise host.refusal(f"this use of `{name}` is not modelled")
    with untraced():
        metas = tree_map_only(
            Tensor, lambda it: torch.empty_like(it, device="meta"), (args, kwargs)
        )
        likes = operator(*metas[0], **metas[1])
    results = tree_map_only(
        Tensor,
        lambda it: torch.empty_strided(it.shape, it.stride(), dtype=it.dtype).zero_(),
        likes,
    )
    for result, values in zip(results, _results(given)):
        if result.numel():  # a log-sum-exp may be padded, or not asked for
            part = result[:, :, : values.size(2)]
            part.copy_(values.view(part.shape))
    return results
