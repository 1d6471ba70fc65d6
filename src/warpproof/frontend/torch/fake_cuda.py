"""Lets host code believe that it has a GPU. Its tensors stay on the CPU."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial, wraps
from typing import Any

import torch
import torch.utils._device
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._pytree import tree_map_only

from warpproof.findings import Event, Stop
from warpproof.frontend.torch import (
    autocast,
    cuda_streams,
    heap,
    masked,
    placement,
    torch_cuda,
    two_devices,
    unwritten,
)
from warpproof.frontend.torch.likeness import has_kernel, tensors_in
from warpproof.frontend.torch.numpy_arrays import NumpyArray
from warpproof.frontend.torch.patches import (
    around,
    for_a_compiler,
    patched,
    patched_but_for_compilers,
)
from warpproof.frontend.torch.placement import CPU, GPU, named_device
from warpproof.frontend.torch.rules import fused_attention
from warpproof.frontend.torch.rules.attention import attention
from warpproof.frontend.torch.session import Session

_READERS = frozenset(["tolist", "__array__", "__dlpack__", "__reduce_ex__", "apply_", "map_"])
_REAL_COMPILE = torch.compile
_LOOKING = {"__repr__": "shown", "tolist": "read", "__reduce_ex__": "read"}
_LOOKING |= dict.fromkeys(["numpy", "__array__", "__dlpack__"], "shared")
"""The ways to a tensor's values that are no operators."""


def _without_the_gpu(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The same call, for tensors that are really on the CPU."""
    if name == "to":
        args = [args[0].device if named_device(it) == GPU else it for it in args]
    if named_device(kwargs.get("device")) == GPU:
        kwargs["device"] = None if name != "to" else args[0].device
    is_in_context = named_device(torch.utils._device.CURRENT_DEVICE) == GPU
    if is_in_context and kwargs.get("device") is None and name in _constructors():
        kwargs["device"] = CPU
    if kwargs.get("pin_memory"):
        kwargs["pin_memory"] = False
    return args, kwargs


@cache
def _constructors() -> set[str]:
    return {it.__name__ for it in torch.utils._device._device_constructors()}


class FakeCudaMode(TorchFunctionMode):
    """Also catches the ways to read a tensor that are not operators."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if masked.Selected in types:
            return NotImplemented
        name = getattr(func, "__name__", "").partition(".")[0]  # an overload's follows the dot
        kwargs, host = dict(kwargs or {}), Session.current
        if name in ("__get__", "get_device"):
            return self._attribute(func, name, args)
        operands, asked = tensors_in((args, kwargs)), placement.asked_for(name, args, kwargs)
        if host and name in _LOOKING:
            host.looks_at(args[0], _LOOKING[name])
        if host and name in ("tensor", "as_tensor") and args and not isinstance(args[0], Tensor):
            for element in operands:
                host.looks_at(element, "read")
        if host and name == "data_ptr":
            return host.address_of(args[0], func(*args), sys._getframe(1))
        if name == "type" and len(args) == 1 and not (kwargs or placement.is_on_cpu(args[0])):
            return func(*args).replace("torch.", "torch.cuda.")
        pins = name == "pin_memory" or kwargs.get("pin_memory")
        device = asked or _device_of(operands)
        args, kwargs = _without_the_gpu(name, args, kwargs)
        if host and (reason := two_devices.refusal(name, operands, host.heap.is_symbolic)):
            host.note_cpu_only(reason)
        if host and not host.mixed and two_devices.mixes(name, operands, host.heap.is_symbolic):
            message = f"`{name}` is given a tensor on the CPU and one on the GPU"
            host.mixed = Stop("unable-to-launch", message, Event("here", host.location()))
        is_sure = device == GPU and (
            asked or not operands or any(map(placement.is_seen_on_gpu, operands))
        )
        if name in ("cuda", "pin_memory"):
            result = args[0]
        elif host is None:
            with placement.drawing_on(GPU if is_sure else CPU):
                result = func(*args, **kwargs)
        else:
            result = self._traced(host, func, name, args, kwargs)
            result = host.gradients.after_call(name, operands, result)
        if asked or device == CPU:
            result = _placed(result, device, bool(asked), operands)
        if pins:
            placement.pin(result)
        if host is None:
            placement.note_on_gpu(tensors_in(result) if is_sure else ())
            return _outside_a_check(result, name, operands)
        with host.engine():
            host.transfers.after_call(name, args, kwargs, result, host.location)
        return result

    def _attribute(self, func: Any, name: str, args: Any) -> Any:
        field = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        if Session.current:
            Session.current.gradients.after_call(field, args[:1], None)
        is_cpu = placement.is_on_cpu(args[0])
        answers = {
            "is_cuda": not is_cpu,
            "is_cpu": is_cpu,
            "get_device": -is_cpu,
            "device": CPU if is_cpu else GPU,
        }
        return answers[field] if field in answers and not args[0].is_meta else func(*args)

    def _traced(self, host: Session, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in fused_attention.OPERATORS:
            return fused_attention.run(host, name, args, kwargs)
        if name == "scaled_dot_product_attention":
            return autocast.lowered(partial(attention, host), *args, **kwargs)
        if name == "__getitem__" and (rows := masked.selected(host, *args)) is not None:
            return rows
        if name == "tensor_split":  # which reads its indices before any operator is called
            with host.engine():
                real = partial(tree_map_only, Tensor, host.values_of)
                args = (*args[:1], *real(args[1:]))
                kwargs = {key: it if key == "input" else real(it) for key, it in kwargs.items()}
        if args and isinstance(args[0], Tensor) and host.heap.is_symbolic(args[0]):
            return self._on_symbolic(host, func, name, args, kwargs)
        return func(*args, **kwargs)

    def _on_symbolic(self, host: Session, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name == "numpy":
            return NumpyArray(args[0])
        if name in ("__repr__", "__format__"):
            return f"tensor(symbolic, size={tuple(args[0].shape)}, dtype={args[0].dtype})"
        if name in _READERS:
            with host.engine():
                is_write = name.endswith("_") != name.startswith("_")
                if is_write or (real := host.heap.real(args[0])) is None:
                    raise host.reads_values()
                return func(real, *args[1:], **kwargs)
        return func(*args, **kwargs)


def _device_of(operands: list[Tensor]) -> torch.device:
    """That of an operator's result. Where it mixes devices, the GPU wins."""
    if not operands:
        return placement.default()
    return CPU if all(map(placement.is_on_cpu, operands)) else GPU


def _placed(result: Any, device: torch.device, is_asked: bool, operands: list[Tensor]) -> Any:
    """A move from one device to the other copies."""
    given = {placement.storage_of(it) for it in operands}
    is_alias = isinstance(result, Tensor) and placement.storage_of(result) in given
    if is_alias and is_asked and not result.is_meta:
        is_numpys = not result.untyped_storage().resizable()
        was_on_host = is_numpys or placement.is_in_host_memory(result)
        if was_on_host != (device == CPU):
            result = result.clone()

    for tensor in tensors_in(result) if device == CPU else ():
        if placement.storage_of(tensor) not in given:
            placement.put_on_cpu(tensor)
    return result


def _outside_a_check(result: Any, name: str, operands: list[Tensor]) -> Any:
    """What has no value yet must not pass for a constant in a later check."""
    for tensor in tensors_in(result) if any(map(heap.is_spent, operands)) else ():
        heap.spend(tensor)
    if type(result) is Tensor and not result.is_meta and torch._C._has_storage(result):
        if name in unwritten.ALLOCATING:
            unwritten.mark(result)
        elif any(map(unwritten.may_be_marked, operands)):
            unwritten.note(result)
    return result


def _in_the_mode() -> AbstractContextManager[object]:
    """A second would take what the first has made for the GPU to be meant for the CPU."""
    is_on = any(isinstance(it, FakeCudaMode) for it in _get_current_function_mode_stack())
    return nullcontext() if is_on else FakeCudaMode()


def run_custom(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The Python of an operator such as a `torch.library.triton_op`, as for a GPU's tensors."""
    has_own = has_kernel(operator, DispatchKey.CUDA)
    keys = DispatchKeySet(DispatchKey.CUDA if has_own else DispatchKey.CPU)
    with torch._C._EnableTorchFunction(), _in_the_mode():
        return operator.redispatch(keys, *args, **kwargs)


def _run_backward(original: Any, *args: Any, **kwargs: Any) -> Any:
    """`backward` comes through our modes, which are then off while it runs."""
    with _in_the_mode():
        return original(*args, **kwargs)


def is_pretending() -> bool:
    return torch.compile is _compile


def _compile(subject: Any = None, **options: Any) -> Any:
    """It waits for a run, since the compiler is slow to import. Outside one it is eager."""
    if subject is None or options.get("disable"):
        return partial(_compile, **options) if subject is None else subject
    if isinstance(subject, torch.nn.Module):
        compiled = copy.copy(subject)
        vars(compiled)["forward"] = _compile(subject.forward, **options)
        return compiled

    options.pop("mode", None)  # each asks for CUDA graphs, or for choices by timing

    @cache
    def compiled_function() -> Any:
        assert Session.current
        with for_a_compiler(), Session.current.set_aside():
            return _REAL_COMPILE(subject, **options)

    @wraps(subject)
    def function(*args: Any, **kwargs: Any) -> Any:
        return (compiled_function() if Session.current else subject)(*args, **kwargs)

    return function


@contextmanager
def fake_cuda(arch: str, stop: Callable[[Stop], None] | None = None) -> Iterator[None]:
    """`stop` is told of what is not modelled, where no run is under way."""

    def refuse(message: str) -> None:
        if host := Session.current:
            raise host.refusal(message)
        if stop:
            stop(Stop("unsupported", message))

    from_numpy = torch.from_numpy
    streams = cuda_streams.stand_ins(refuse)
    raw = (it for it in streams if it[0] is torch._C)  # which generated code binds as it loads
    queries = patched(*torch_cuda.stand_ins(arch, refuse), *raw)
    stand_ins = patched_but_for_compilers(
        *streams,
        (torch, "compile", _compile),
        around(torch.autograd, "_engine_run_backward", _run_backward),
        (torch, "set_default_device", placement.set_default),
        (torch, "from_numpy", wraps(from_numpy)(lambda a: placement.put_on_cpu(from_numpy(a)))),
    )
    with queries, stand_ins, autocast.stand_in_autocast(), _in_the_mode():
        yield
