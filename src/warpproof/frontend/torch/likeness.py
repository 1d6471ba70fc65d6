"""The shapes, strides and types of an operator's results, and the errors of PyTorch.

The operator runs on stand-ins, since the `meta` device is laxer and errs in strides. No time limit
reaches into that call, so what would take long is asked in another way.
"""

import math
import mmap
import sys
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._C import DispatchKey
from torch._prims_common import suggest_memory_format
from torch.utils._pytree import tree_leaves, tree_map_only

from warpproof.findings import Stop
from warpproof.frontend.torch import overlaps
from warpproof.frontend.torch.heap import MAX_ELEMENTS, Heap, require_small
from warpproof.launch.model import MAX_ARRAY_BYTES

Operator = Any
_PRODUCTS = overlaps.ADDING_A_PRODUCT | {
    "mm",
    "bmm",
    "_addmm_activation",
    "_euclidean_dist",
    "_int_mm",
}
_MOST_STEPS = 1 << 22
"""Multiplications or taps that a CPU gets through at once, in any type."""
_MOST_BYTES = 8 * MAX_ELEMENTS
_MAP_NORESERVE = 0x4000
_FEW_ELEMENTS = 1 << 18
_REDUCING = frozenset(
    [
        "sum",
        "prod",
        "mean",
        "var",
        "var_mean",
        "amax",
        "amin",
        "any",
        "max",
        "min",
        "argmax",
        "argmin",
    ]
)


def has_kernel(operator: Operator, key: DispatchKey) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key))


def arguments_by_name(operator: Operator, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip((it.name for it in operator._schema.arguments), args)) | kwargs


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def hollow(tensor: Tensor, device: str = "cpu") -> Tensor:
    """One with its shape, strides and type. Its bytes are left as they come."""
    shape, strides = tensor.shape, tensor.stride()
    size = tensor.element_size() * (1 + sum((n - 1) * step for n, step in zip(shape, strides)))
    if device == "cpu" and tensor.numel() and size > _MOST_BYTES:
        return torch.empty(0, dtype=tensor.dtype).set_(untouched(size), 0, shape, strides)
    return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=device)


def untouched(size: int) -> UntypedStorage:
    """Bytes that take no memory until they are used."""
    if size > MAX_ARRAY_BYTES:
        message = f"a tensor has {size:,} bytes, past the limit of {MAX_ARRAY_BYTES >> 30} GiB"
        raise Stop("unknown", message, advice="Use smaller sizes: see --shrink and --set.")
    flags = mmap.MAP_PRIVATE | _MAP_NORESERVE * (sys.platform == "linux")
    return torch.frombuffer(mmap.mmap(-1, size, flags), dtype=torch.uint8).untyped_storage()


def laid_out_as(like: Tensor, values: Tensor) -> Tensor:
    """A copy that keeps even a stride of zero, since a result's strides depend on it."""
    copy, once = hollow(like), tuple(slice(None if it else 1) for it in like.stride())
    copy[once] = values[once]
    return copy


def likeness(heap: Heap, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """Raises what PyTorch would for these operands."""
    name = operator.overloadpacket.__name__
    if name == "convolution" and not kwargs:
        return _of_convolution(heap, operator, args)
    if name == "convolution_backward" and not kwargs:
        return _of_convolution_backward(*args)
    is_slow = _steps(name, args) > _MOST_STEPS
    if is_slow or math.prod(it.numel() for it in tensors_in(args)[:3]) > MAX_ELEMENTS:
        with suppress(RuntimeError):  # the real operator refuses them too, before it starts
            results = _on_meta(operator, args, kwargs)  # which also bounds their size
            if is_slow and len({it.dtype for it in tensors_in((args, kwargs))}) == 1:
                return results
    return _rehearsed(heap, operator, args, kwargs)


def large_likeness(heap: Heap, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    """The same with no limit on sizes, wherever the `meta` device can be trusted."""
    name, tensors = operator.overloadpacket.__name__, tensors_in((args, kwargs))
    if name == "convolution" and not kwargs:
        result = _rehearsed(heap, operator, (args[0][:0], *args[1:]), {})
        shape, layout = (len(args[0]), *result.shape[1:]), _convolution_format(*args[:2])
        return hollow(torch.empty(shape, dtype=result.dtype, device="meta", memory_format=layout))
    is_pointwise = overlaps.is_pointwise(name.removesuffix("_")) or name == "_to_copy"
    if is_pointwise and name.endswith("_") and not name.startswith("__"):
        for operand in tensors[1:]:
            operand.expand_as(args[0])  # `meta` would let the target grow
    is_plain = name in _PRODUCTS or all(map(_is_row_major, tensors))
    is_plain &= len({it.dtype for it in tensors}) == 1 and tensors[0].is_floating_point()
    if is_pointwise or name in _REDUCING or is_plain:
        results = tree_map_only(Tensor, hollow, on_meta(operator, args, kwargs))
        if max(it.numel() for it in (*tensors, *tensors_in(results))) > _FEW_ELEMENTS:
            if is_pointwise or name in _REDUCING:
                _require_accepted(heap, operator, args, kwargs)
            return results
    for tensor in tensors:
        require_small(tensor.numel(), f"an operand of `{operator.overloadpacket}`")
    return likeness(heap, operator, args, kwargs)


def _is_row_major(tensor: Tensor) -> bool:
    """With or without gaps."""
    strides = [stride for stride, extent in zip(tensor.stride(), tensor.shape) if extent > 1]
    return all(strides) and strides == sorted(strides, reverse=True)


def _require_accepted(heap: Heap, operator: Operator, args: Any, kwargs: dict[str, Any]) -> None:
    """Two elements along each axis keep the types, and which axes broadcast."""
    corners = tree_map_only(Tensor, lambda it: it[(slice(2),) * it.dim()], (args, kwargs))
    _rehearsed(heap, operator, *corners)


def _steps(name: str, args: Any) -> int:
    """For the operators whose work grows faster than their operands and results."""
    if name.removesuffix("_") in _PRODUCTS:
        left, right = tensors_in(args)[-2:]
        return left.numel() * max(right.shape[-2:], default=0)
    if name.startswith(("max_pool", "avg_pool")) and "backward" not in name:
        taps = math.prod(args[1]) if len(args[1]) > 1 else args[1][0] ** (args[0].dim() - 2)
        return int(args[0].numel() * taps) >> 8  # far cheaper than a product's
    return 0


def _rehearsed(heap: Heap, operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    divides = any(it in operator.overloadpacket.__name__ for it in ("div", "remainder", "mod"))

    def blank(tensor: Tensor) -> Tensor:
        if heap.is_symbolic(tensor):
            return hollow(tensor).fill_(int(divides))
        is_plain = tensor.is_contiguous() or tensor.is_meta
        return tensor.clone() if is_plain else laid_out_as(tensor, tensor)

    try:
        given, options = tree_map_only(Tensor, blank, (args, kwargs))
        return operator(*given, **options)
    except RuntimeError as error:
        if not isinstance(error, NotImplementedError) and "not implemented" not in str(error):
            raise
        if not any(it.is_floating_point() for it in tensors_in((args, kwargs))):
            raise NotImplementedError from error
    try:  # a type that only a GPU has the operator for
        return _on_meta(operator, args, kwargs)
    except RuntimeError as error:
        raise NotImplementedError from error


def on_meta(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    given, options = tree_map_only(Tensor, lambda tensor: hollow(tensor, "meta"), (args, kwargs))
    has_device = any(it.name == "device" and it.kwarg_only for it in operator._schema.arguments)
    return operator(*given, **options | ({"device": "meta"} if has_device else {}))


def _on_meta(operator: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
    results = on_meta(operator, args, kwargs)
    for result in tensors_in(results):
        require_small(result.numel(), f"the result of `{operator.overloadpacket}`")
    return tree_map_only(Tensor, hollow, results)


def _convolution_format(images: Tensor, weight: Tensor) -> torch.memory_format:
    """As cuDNN is given them."""
    formats = {suggest_memory_format(it) for it in (images, weight)} - {torch.contiguous_format}
    return formats.pop() if formats and images.dtype != torch.float64 else torch.contiguous_format


def _of_convolution(heap: Heap, operator: Operator, args: Any) -> Tensor:
    images, weight = args[:2]
    is_slow = images.numel() * weight.numel() > _MOST_STEPS
    if is_slow and len({it.dtype for it in tensors_in(args)}) == 1:
        # An empty batch is checked as any other, and costs nothing.
        result = _rehearsed(heap, operator, (images[:0], *args[1:]), {})
    else:
        result = _rehearsed(heap, operator, args, {})
    shape, layout = (len(images), *result.shape[1:]), _convolution_format(images, weight)
    require_small(math.prod(shape), f"the result of `{operator.overloadpacket}`")
    return torch.empty(shape, dtype=result.dtype, memory_format=layout)


def _of_convolution_backward(
    gradient: Tensor, images: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor | None, ...]:
    layout = _convolution_format(images, weight)
    results = [torch.empty_like(it, memory_format=layout) for it in (images, weight)]
    results.append(gradient.new_empty(gradient.size(1)))
    return tuple(it if is_wanted else None for it, is_wanted in zip(results, rest[-1]))
