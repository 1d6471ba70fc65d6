"""`scaled_dot_product_attention`, as PyTorch runs it on a GPU."""

import math
from functools import partial

import torch
from torch import Tensor

from warpproof.frontend.torch.rules.attention_backends import Call
from warpproof.frontend.torch.session import Session


def attention(
    host: Session,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's own decomposition scales by a rounded root of the scale, which no kernel does."""
    call = Call(query, key, value, attn_mask, is_causal, enable_gqa)
    _require_modelled(host, call)
    _require_valid(call)
    if not all(it.numel() for it in call.operands):
        zeros = query.new_zeros(*query.shape[:-1], value.size(-1))
        return zeros + (query.sum() + key.sum() + value.sum()) * 0  # so that there are gradients
    backends = call.backends(host.gpu.capability)
    for backend in backends:
        call.require_accepted(backend)
    is_empty = None if attn_mask is None else _sees_no_key(call, attn_mask)
    if "cudnn" in backends and attn_mask is not None and attn_mask.dtype is torch.bool:
        _require_none(host, is_empty)
    backend = _picked(host, call, backends)
    query, key, value = (_with_gradient_of(call, backend, it) for it in call.operands)
    if enable_gqa:
        key, value = (
            it.repeat_interleave(query.size(-3) // it.size(-3), -3) for it in (key, value)
        )
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).mT * (query.size(-1) ** -0.5 if scale is None else scale)
    weights = torch.dropout(_masked(call, scores, is_empty).softmax(-1), dropout_p, True)
    result = weights @ value.to(wide)
    if is_empty is not None:
        result = torch.where(is_empty, 0, result)
    return call.as_output(backend, result.to(query.dtype))


def _require_modelled(host: Session, call: Call) -> None:
    tensors = [*call.operands, *([] if call.mask is None else [call.mask])]
    if host.heap.graph.is_bitwise and any(map(host.heap.is_symbolic, tensors)):
        raise host.refusal("the bits of PyTorch's attention depend on its back end")
    if type(call.mask).__module__ == "torch.nn.attention.bias":
        advice = "Use `is_causal`, or a boolean mask."
        raise host.refusal("a `CausalBias` is not modelled", advice)


def _require_valid(call: Call) -> None:
    """What PyTorch asks before it picks a back end, and what every back end asks."""
    query, key, value = call.operands
    if not (query.dtype == key.dtype == value.dtype):
        raise RuntimeError("query, key and value must have the same dtype")
    if not query.is_floating_point() or query.element_size() == 1:
        raise RuntimeError(f"attention is not implemented for {query.dtype}")
    if min(it.dim() for it in call.operands) < 2:
        raise RuntimeError("query, key and value must have at least 2 dimensions")
    if call.mask is not None and call.mask.dtype not in (torch.bool, torch.float32, query.dtype):
        raise RuntimeError(f"attn_mask must be bool, float32 or {query.dtype}")
    if call.is_grouped and any(it.numel() and query.size(-3) % it.size(-3) for it in (key, value)):
        raise RuntimeError("the number of heads in key and value must divide that in query")


def _picked(host: Session, call: Call, backends: list[str]) -> str:
    """Where the layout depends on the back end, the candidate has a run for each layout."""
    distinct = list({call.layouts(it): it for it in reversed(backends)}.values())[::-1]
    if len(distinct) == 1 or host.role == "the reference":
        return backends[0]
    labels = [f"attention={it}" for it in distinct]
    return distinct[host.tuning.pick(tuple(labels), labels)]


def _with_gradient_of(call: Call, backend: str, operand: Tensor) -> Tensor:
    if backend == "math" or not (operand.requires_grad and torch.is_grad_enabled()):
        return operand
    alias = operand.view_as(operand)
    alias.register_hook(partial(call.as_gradient, backend, operand))
    return alias


def _causal(call: Call) -> Tensor:
    return torch.ones(call.query.size(-2), call.key.size(-2), dtype=torch.bool).tril()


def _sees_no_key(call: Call, mask: Tensor) -> Tensor:
    """For each query. A causal mask alone leaves it the first key."""
    is_seen = mask if mask.dtype is torch.bool else mask != -math.inf
    return ~(is_seen & _causal(call) if call.is_causal else is_seen).any(-1, keepdim=True)


def _require_none(host: Session, is_empty: Tensor | None) -> None:
    """For cuDNN, PyTorch turns False into -65504, which a whole row of it does not mask."""
    with host.engine():
        if is_empty is not None and ((real := host.heap.real(is_empty)) is None or real.any()):
            message = "a query may see no key, and its result then depends on PyTorch's back end"
            raise host.unsupported(message, "Use an additive mask with `-inf`.")


def _masked(call: Call, scores: Tensor, is_empty: Tensor | None) -> Tensor:
    """A row with no key gets zeros, so that neither its softmax nor its gradient is NaN."""
    if call.is_causal:
        scores = scores.where(_causal(call), -math.inf)
    if call.mask is None or is_empty is None:
        return scores
    mask = call.mask.expand(scores.shape)
    scores = scores.where(mask, -math.inf) if mask.dtype is torch.bool else scores + mask
    return torch.where(is_empty, 0, scores)
