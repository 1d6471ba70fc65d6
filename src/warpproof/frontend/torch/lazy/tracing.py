"""Notes each of PyTorch's operators as a node, in the place of computing it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_map_only

from warpproof.frontend.torch.decomposing import Kwargs
from warpproof.frontend.torch.heap import MAX_ELEMENTS, type_of
from warpproof.frontend.torch.lazy.heap import LazyHeap, needs_every_element
from warpproof.frontend.torch.lazy.operators import POINTWISE_RULES, Call, Result
from warpproof.frontend.torch.likeness import Operator, hollow, on_meta, tensors_in
from warpproof.frontend.torch.rules.operators import COMPARISONS, POINTWISE
from warpproof.frontend.torch.rules.table import rule_for
from warpproof.frontend.torch.tracing import Tracer
from warpproof.frontend.torch.unwritten import ALLOCATING
from warpproof.tiles.nodes import Layout, View

_FILLING = {"zeros": 0, "ones": 1, "full": None}
"""Each with its value, unless that is its last operand."""
_BY_PYTORCHS_PARTS = frozenset(["constant_pad_nd", "repeat", "tril", "triu"])


def _cat(tensors: list[Tensor], dim: int = 0) -> Tensor:
    parts = [it for it in tensors if it.shape != (0,)]
    shape = list(parts[0].shape)
    shape[dim] = sum(it.shape[dim] for it in parts)
    dtype = parts[0].dtype
    for part in tensors:
        dtype = torch.promote_types(dtype, part.dtype)
    result = parts[0].new_empty(shape, dtype=dtype)
    for target, part in zip(result.split([it.shape[dim] for it in parts], dim), parts):
        target.copy_(part)
    return result


def _roll(x: Tensor, shifts: list[int], dims: Sequence[int] = ()) -> Tensor:
    result = x if dims else x.flatten()
    for shift, dim in zip(shifts, dims or [0]):
        result = torch.cat(
            result.tensor_split([-shift % max(result.shape[dim], 1)], dim)[::-1], dim
        )
    return result.view(x.shape)


_BY_OUR_PARTS: dict[str, Callable[..., Tensor]] = {"cat": _cat, "roll": _roll}


class LazyTracer(Tracer):
    heap: LazyHeap

    def _made(self, operator: Operator, name: str, args: Any, kwargs: Kwargs) -> Tensor:
        result: Tensor = hollow(on_meta(operator, args, kwargs))
        if name in ALLOCATING:
            self.heap.allocate(result, self.host.location())
            return result
        value = _FILLING.get(name.removesuffix("_like").removeprefix("new_"))
        values = self.heap.filled(result, args[-1] if value is None else value)
        return self._tensor(result, values, [])

    def _dispatch(self, operator: Operator, name: str, args: Any, kwargs: Kwargs) -> Any:
        is_filling = name.removesuffix("_like").removeprefix("new_") in _FILLING
        is_plain = operator.namespace == "aten" and "out" not in kwargs
        if (is_filling or name in ALLOCATING) and is_plain:
            like = on_meta(operator, args, kwargs)
            if like.layout is torch.strided and like.numel() > MAX_ELEMENTS:
                return self._made(operator, name, args, kwargs)
        return super()._dispatch(operator, name, args, kwargs)

    def _by_rule(self, name: str, likes: Any, args: Any, kwargs: Kwargs) -> Any:
        heap, location, first = self.heap, self.host.location(), tensors_in(likes)[0]
        if name == "zero" or (name == "fill" and not isinstance(args[1], Tensor)):
            return heap.filled(first, args[1] if args[1:] else 0)
        if name in ("copy", "fill", "clone"):
            return heap.values(args[name != "clone"])
        if heap.graph.is_bitwise and name != "_to_copy":
            raise needs_every_element("comparing the bits of PyTorch's operators")
        rule = rule_for(name, first.dtype, args)
        views, options = tree_map_only(Tensor, heap.values, (args, kwargs))
        if name in POINTWISE or name in COMPARISONS or name in POINTWISE_RULES:
            call = Call(name, rule, views, options, tuple(first.shape), None)
            return heap.mapped(call.with_tensors, call.views(), first, location)

        def result(like: Tensor, part: int | None) -> View:
            call, type = (
                Call(name, rule, views, options, tuple(like.shape), part),
                type_of(like.dtype),
            )
            node = Result(heap.graph, call, type, like.element_size(), location)
            return View(node, Layout.plain(like.shape), type)

        if isinstance(likes, Tensor):
            return result(likes, None)
        return [like if like is None else result(like, at) for at, like in enumerate(likes)]

    def _indexed(self, operator: Operator, name: str, args: Any, kwargs: Kwargs) -> Any:
        if name == "flip":
            return self._tensor(
                self._likeness(operator, args, kwargs), self._flipped(*args), args[:1]
            )
        parts: Callable[..., Any] | None = _BY_OUR_PARTS.get(name)
        if name in _BY_PYTORCHS_PARTS:
            parts = decomposition_table.get(operator)
        if parts is None:
            raise needs_every_element(f"`{operator.overloadpacket}`")
        return self._decomposed(operator, parts, args, kwargs)

    def _flipped(self, x: Tensor, axes: list[int]) -> View:
        view = self.heap.values(x)
        strides, offset = list(view.layout.strides), view.layout.offset
        for axis in axes if x.dim() else ():
            offset += strides[axis] * (x.shape[axis] - 1)
            strides[axis] *= -1
        return view.laid_out(Layout(view.shape, tuple(strides), offset))
