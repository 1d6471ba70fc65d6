"""What goes wrong only once the CPU and the GPU are two devices."""

from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from warpproof.findings import Event, Location, Stop
from warpproof.frontend.torch import overlaps, placement

Here = Callable[[], Location]
_PRODUCTS = frozenset(
    ["matmul", "mm", "bmm", "mv", "dot", "addmm", "addmv", "addbmm", "baddbmm", "linear"]
)
_ON_ONE_DEVICE = _PRODUCTS | {
    *("and", "or", "xor", "rsub", "rdiv", "rpow", "floordiv", "iadd", "isub", "imul", "idiv"),
    *("cat", "concat", "stack", "einsum", "outer", "where", "masked_fill", "masked_select"),
    *("embedding", "gather", "index_select", "index_add", "index_copy", "scatter", "scatter_add"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    *(f"{kind}_norm" for kind in ("batch", "group", "instance", "layer", "rms")),
    *("scaled_dot_product_attention", "cross_entropy", "nll_loss", "mse_loss"),
}
_WAITING = frozenset(["item", "tolist", "bool", "int", "float", "index", "nonzero", "equal"])
"""Given a tensor on the GPU, these wait for its stream. The four that are types are its dunders."""
_MOVING = frozenset(["to", "cpu", "cuda", "copy_", "type_as", "tensor", "as_tensor"])
_BLIND = frozenset(["size", "dim", "numel", "stride", "view", "detach", "__len__", "__getitem__"])


@cache
def _needs_one_device(name: str) -> bool:
    name = name.strip("_")
    is_pointwise = name != "copy" and hasattr(torch.ops.aten, name) and overlaps.is_pointwise(name)
    return is_pointwise or name in _ON_ONE_DEVICE


def _is_on_gpu(operands: list[Tensor], is_symbolic: Callable[[Tensor], bool]) -> bool:
    """Only what comes from the inputs is surely there."""
    return any(not placement.is_in_host_memory(it) and is_symbolic(it) for it in operands)


def mixes(name: str, operands: list[Tensor], is_symbolic: Callable[[Tensor], bool]) -> bool:
    """Whether PyTorch would raise, since it expects all of the tensors on one device."""
    is_on_cpu = any(placement.is_on_cpu(it) and it.dim() for it in operands)
    return is_on_cpu and _needs_one_device(name) and _is_on_gpu(operands, is_symbolic)


def refusal(name: str, operands: list[Tensor], is_symbolic: Callable[[Tensor], bool]) -> str | None:
    """Another reason for which it would raise on a GPU."""
    reason = None
    if name in ("numpy", "__array__"):
        reason = "NumPy is given a tensor that is on the GPU"
    elif name.strip("_") in _PRODUCTS and operands and not operands[0].is_floating_point():
        reason = f"`{name}` has no kernel for integers on a GPU"
    return reason if reason and _is_on_gpu(operands, is_symbolic) else None


class Transfers:
    """The copies with `non_blocking` that the host has not waited for, by their host memory."""

    def __init__(self, on_wait: Callable[[], None]) -> None:
        self._on_wait = on_wait
        self._arriving: WeakKeyDictionary[UntypedStorage, Location] = WeakKeyDictionary()
        self._leaving: WeakKeyDictionary[UntypedStorage, Location] = WeakKeyDictionary()

    def wait(self) -> None:
        self._on_wait()
        self._arriving.clear()
        self._leaving.clear()

    def after_call(
        self, name: str, args: Any, kwargs: dict[str, Any], result: Any, location: Here
    ) -> None:
        """Raises the race of a call that uses the memory of such a copy."""
        if not (args and isinstance(args[0], Tensor) and torch._C._has_storage(args[0])):
            if name in _MOVING and isinstance(result, Tensor) and not placement.is_on_cpu(result):
                self.wait()
        elif name in _MOVING and isinstance(source := args[name == "copy_"], Tensor):
            is_async = kwargs.get("non_blocking") or any(it is True for it in args)
            self._after_move(source, result, bool(is_async), name == "copy_", location)
        elif name.strip("_") in _WAITING and not placement.is_in_host_memory(args[0]):
            if not isinstance(result, Tensor) or name == "nonzero":
                self.wait()
        elif name not in _BLIND and self._arriving:
            self.require_arrived([it for it in args if isinstance(it, Tensor)], location)
        is_write = name == "__setitem__" or (name.endswith("_") and not name.startswith("__"))
        if is_write and self._leaving and args and isinstance(args[0], Tensor):
            is_queued = name == "copy_" and not placement.is_in_host_memory(args[1])
            if (start := self._leaving.get(args[0].untyped_storage())) and not is_queued:
                raise _race("writes pinned memory that a copy may still read", start, location())

    def _after_move(
        self, source: Tensor, target: Tensor, is_async: bool, is_in_place: bool, location: Here
    ) -> None:
        is_from_host, is_to_host = map(placement.is_in_host_memory, (source, target))
        if is_from_host and is_to_host:
            self.require_arrived([source], location)
        elif is_from_host != is_to_host and not is_async:
            self.wait()
        elif is_from_host and placement.is_pinned(source):
            self._leaving[source.untyped_storage()] = location()
        elif is_to_host and (placement.is_pinned(target) or not is_in_place):
            self._arriving[target.untyped_storage()] = location()

    def require_arrived(self, tensors: list[Tensor], location: Here) -> None:
        for tensor in filter(torch._C._has_storage, tensors):
            if start := self._arriving.get(tensor.untyped_storage()):
                what = "reads a copy from the GPU that may not have arrived"
                raise _race(what, start, location())


def _race(what: str, start: Location, use: Location) -> Stop:
    events = Event("starts the copy, with `non_blocking`", start), Event("uses its memory", use)
    advice = "Call `torch.cuda.synchronize()` between the two, or drop `non_blocking`."
    return Stop("race", f"host code {what}", *events, advice=advice)
