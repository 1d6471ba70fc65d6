"""Lets host code believe that it has a GPU. Its tensors stay on the CPU."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.util import find_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from warpproof.findings import InputError
from warpproof.sources.attention import attention

if TYPE_CHECKING:
    from warpproof.sources.host import Host

GPU = torch.device("cuda", 0)
_MODELS = {80: ("A100", 108, 163), 86: ("A10", 72, 99), 89: ("L4", 58, 99), 90: ("H100", 132, 227)}
"""For each architecture a typical GPU, its multiprocessors, and the KiB that a block may share."""
_MI300X = {
    "name": "AMD Instinct MI300X",
    "gcnArchName": "gfx942",
    "capability": 942,
    "minor": 4,
    "multi_processor_count": 304,
    "warp_size": 64,
    **{f"shared_memory_per_{it}": 64 << 10 for it in ("block", "block_optin", "multiprocessor")},
}
_READERS = frozenset(["tolist", "__array__", "__dlpack__", "__reduce_ex__", "apply_", "map_"])


def properties(arch: str) -> SimpleNamespace:
    if arch == "gfx942":
        return SimpleNamespace(**vars(properties("sm_90")) | _MI300X)
    match = re.fullmatch(r"sm_?(\d+)a?", arch)
    if not match or (capability := int(match[1])) not in _MODELS:
        known = ", ".join([*(f"sm_{number}" for number in _MODELS), "gfx942"])
        raise InputError(f"host code cannot run for the architecture `{arch}`; use {known}")
    name, processors, shared = _MODELS[capability]
    return SimpleNamespace(
        name=f"NVIDIA {name}",
        capability=capability,
        major=capability // 10,
        minor=capability % 10,
        multi_processor_count=processors,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=shared << 10,
        shared_memory_per_multiprocessor=shared + 1 << 10,
        regs_per_multiprocessor=1 << 16,
        max_threads_per_multi_processor=1536 if capability in (86, 89) else 2048,
        total_memory=24 << 30,
        warp_size=32,
    )


def _is_gpu(it: object) -> bool:
    return (it.type if isinstance(it, torch.device) else it if type(it) is str else "")[
        :4
    ] == "cuda"


def _crosses(name: str, tensor: Tensor, *args: Any, **kwargs: Any) -> bool:
    """Whether a move would copy: to the CPU, or from memory that NumPy shares."""
    targets = [name, *(str(it) for it in (*args, kwargs.get("device")) if not torch.is_tensor(it))]
    is_shared = torch._C._has_storage(tensor) and not tensor.untyped_storage().resizable()
    return "cpu" in targets or (is_shared and any(map(_is_gpu, targets)))


class Illusion(TorchFunctionMode):
    """Also catches the ways to read a tensor that are not operators."""

    host: "Host | None" = None
    """The run under way, if there is one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, host = getattr(func, "__name__", ""), dict(kwargs or {}), Illusion.host
        if name == "__get__":
            pretended = {"is_cuda": True, "is_cpu": False, "device": GPU}
            field = getattr(func.__self__, "__name__", "")
            return pretended[field] if field in pretended and not args[0].is_meta else func(*args)
        if host and name in ("cpu", "cuda", "to") and _crosses(name, *args, **kwargs):
            args = [args[0].clone(), *args[1:]]
        if name in ("cuda", "pin_memory", "get_device"):
            return 0 if name == "get_device" else args[0]
        if _is_gpu(kwargs.get("device")) or type(kwargs.get("device")) is int:
            kwargs["device"] = None if name != "to" else args[0].device
        if name == "to":
            args = [args[0].device if _is_gpu(it) or type(it) is int else it for it in args]
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        if host is None:
            return func(*args, **kwargs)
        if name == "data_ptr":
            host.note_address(sys._getframe(1))
        if name == "scaled_dot_product_attention":
            return attention(host, *args, **kwargs)
        if args and isinstance(args[0], Tensor) and host.heap.is_symbolic(args[0]):
            return self._on_symbolic(host, func, name, args, kwargs)
        return func(*args, **kwargs)

    def _on_symbolic(self, host: "Host", func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name == "numpy":
            from warpproof.sources.numpy_arrays import NumpyArray

            return NumpyArray(args[0])
        if name in ("__repr__", "__format__"):
            return f"tensor(symbolic, size={tuple(args[0].shape)}, dtype={args[0].dtype})"
        if name in _READERS:
            with host.engine():
                if (
                    name.endswith("_") != name.startswith("_")
                    or (real := host.heap.real(args[0])) is None
                ):
                    raise host.reads_values()
                return func(real, *args[1:], **kwargs)
        return func(*args, **kwargs)


def _constant(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


@contextmanager
def pretend_gpu(arch: str) -> Iterator[None]:
    gpu = properties(arch)
    stream = SimpleNamespace(cuda_stream=0, synchronize=_constant(None))
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "current_stream": stream,
        "device": nullcontext(),
        "get_device_capability": (gpu.major, gpu.minor),
        "get_device_name": gpu.name,
        "get_device_properties": gpu,
        **dict.fromkeys(["synchronize", "set_device", "empty_cache"]),
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            stack.enter_context(patch.object(torch.cuda, name, _constant(answer)))
        # Compiled or not, a function means the same.
        stack.enter_context(
            patch.object(torch, "compile", lambda it=None, **_: it or (lambda f: f))
        )
        if find_spec("triton"):
            from warpproof.sources.triton_driver import stand_in_driver

            stack.enter_context(stand_in_driver(gpu))
        stack.enter_context(Illusion())
        yield
