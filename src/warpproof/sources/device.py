"""Lets host code believe that it has a GPU. Its tensors stay on the CPU."""

import copy
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial, wraps
from importlib.util import find_spec
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import torch
import torch.utils._device
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from warpproof.findings import InputError
from warpproof.launch.gpus import GPUS, REGISTERS, Gpu
from warpproof.sources import heap, placement
from warpproof.sources.attention import attention
from warpproof.sources.likeness import tensors_in
from warpproof.sources.placement import CPU, GPU, named_device
from warpproof.sources.tracing import ALLOCATING, values_of

if TYPE_CHECKING:
    from warpproof.sources.host import Host

_VERSIONS = {"cuda": {"cuda": "13.0", "hip": None}, "hip": {"cuda": None, "hip": "7.0"}}
_MOST_FILLED = 1 << 28
_READERS = frozenset(["tolist", "__array__", "__dlpack__", "__reduce_ex__", "apply_", "map_"])


def gpu_of(arch: str) -> Gpu:
    match = re.fullmatch(r"sm_?(\d\d)a?|gfx(942)", arch)
    if not match or (gpu := GPUS.get(int(match[1] or match[2]))) is None:
        known = ", ".join(it.arch for it in GPUS.values())
        raise InputError(f"host code cannot run for the architecture `{arch}`; use {known}")
    return gpu


def properties(arch: str) -> SimpleNamespace:
    gpu = gpu_of(arch)
    is_amd, capability = gpu.arch.startswith("gfx"), gpu.capability
    return SimpleNamespace(
        name=gpu.name,
        capability=capability,
        major=9 if is_amd else capability // 10,
        minor=4 if is_amd else capability % 10,
        multi_processor_count=gpu.processors,
        shared_memory_per_block=gpu.shared if is_amd else 48 << 10,
        shared_memory_per_block_optin=gpu.shared,
        shared_memory_per_multiprocessor=gpu.shared + (0 if is_amd else 1 << 10),
        regs_per_multiprocessor=REGISTERS,
        max_threads_per_multi_processor=gpu.resident_threads,
        total_memory=24 << 30,
        warp_size=64 if is_amd else 32,
        **{"gcnArchName": gpu.arch} if is_amd else {},
    )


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


class Illusion(TorchFunctionMode):
    """Also catches the ways to read a tensor that are not operators."""

    host: "Host | None" = None
    """The run under way, if there is one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, host = getattr(func, "__name__", ""), dict(kwargs or {}), Illusion.host
        if name in ("__get__", "get_device"):
            return self._attribute(func, name, args)
        operands, asked = tensors_in((args, kwargs)), placement.asked_for(name, args, kwargs)
        if host and name == "data_ptr":
            return host.address_of(args[0], func(*args), sys._getframe(1))
        args, kwargs = _without_the_gpu(name, args, kwargs)
        if name in ("cuda", "pin_memory"):
            result = args[0]
        elif host is None:
            result = _outside_a_check(func(*args, **kwargs), name, operands)
        else:
            result = self._traced(host, func, name, args, kwargs)
            result = host.gradients.after_call(name, operands, result)
        return _placed(result, asked, operands)

    def _attribute(self, func: Any, name: str, args: Any) -> Any:
        field = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        if Illusion.host:
            Illusion.host.gradients.after_call(field, args[:1], None)
        is_cpu = placement.is_on_cpu(args[0])
        answers = {
            "is_cuda": not is_cpu,
            "is_cpu": is_cpu,
            "get_device": -is_cpu,
            "device": CPU if is_cpu else GPU,
        }
        return answers[field] if field in answers and not args[0].is_meta else func(*args)

    def _traced(self, host: "Host", func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name == "scaled_dot_product_attention":
            return attention(host, *args, **kwargs)
        if name == "tensor_split":  # which reads its indices before any operator is called
            with host.engine():
                real = partial(tree_map_only, Tensor, partial(values_of, host))
                args = (*args[:1], *real(args[1:]))
                kwargs = {key: it if key == "input" else real(it) for key, it in kwargs.items()}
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


def _placed(result: Any, asked: torch.device | None, operands: list[Tensor]) -> Any:
    """Operators may mix devices, and the GPU then wins. A move from one to the other copies."""
    are_on_cpu = list(map(placement.is_on_cpu, operands))
    device = asked or (placement.default() if not operands else CPU if all(are_on_cpu) else GPU)
    if asked is None and device == GPU:
        return result
    given = {placement.storage_of(it) for it in operands}
    is_alias = isinstance(result, Tensor) and placement.storage_of(result) in given
    if is_alias and asked and not result.is_meta:
        is_numpys = not result.untyped_storage().resizable()
        if (is_numpys or placement.is_on_cpu(result)) != (asked == CPU):
            result = result.clone()

    for tensor in tensors_in(result) if device == CPU else ():
        if placement.storage_of(tensor) not in given:
            placement.put_on_cpu(tensor)
    return result


def _outside_a_check(result: Any, name: str, operands: list[Tensor]) -> Any:
    """What has no value yet must not pass for a constant in a later check."""
    for tensor in tensors_in(result) if any(map(heap.is_spent, operands)) else ():
        heap.spend(tensor)
    is_real = type(result) is Tensor and not result.is_meta and name in ALLOCATING
    if is_real and result.is_floating_point() and result.untyped_storage().nbytes() < _MOST_FILLED:
        result.untyped_storage().fill_(0xFF)  # NaN
    return result


def _constant(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


def _synchronize(*_: object, **__: object) -> None:
    if Illusion.host:
        Illusion.host.unfinished.clear()


def _refuse_streams(*_: object, **__: object) -> Any:
    if host := Illusion.host:
        raise host.abort(host.unsupported("other streams, events and CUDA graphs are not modelled"))
    return nullcontext()


class _Unusable:
    """A stream, an event or a graph, which a module may make without ever using it."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    __enter__ = __exit__ = record = wait = wait_stream = wait_event = replay = _refuse_streams
    record_event = synchronize = query = elapsed_time = capture_begin = _refuse_streams


def _switch_stream(stream: object) -> Any:
    return _refuse_streams() if isinstance(stream, _Unusable) else nullcontext()


def refuse_compiled() -> None:
    """What the compiler makes of a function is not that function."""
    if host := Illusion.host:
        advice = "Check the function that it compiles, or the kernels that it generates."
        raise host.abort(host.unsupported("`torch.compile` is not modelled", advice))


def _compile(subject: Any = None, **options: Any) -> Any:
    """Outside a check, as on import, the result runs eagerly."""
    if subject is None or options.get("disable"):
        return partial(_compile, **options) if subject is None else subject
    if isinstance(subject, torch.nn.Module):
        compiled = copy.copy(subject)
        vars(compiled)["forward"] = _compile(subject.forward)
        return compiled

    @wraps(subject)
    def function(*args: Any, **kwargs: Any) -> Any:
        refuse_compiled()
        return subject(*args, **kwargs)

    return function


@contextmanager
def pretend_gpu(arch: str) -> Iterator[None]:
    gpu = properties(arch)
    stream = SimpleNamespace(cuda_stream=0, synchronize=_synchronize, wait_stream=_switch_stream)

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
        **dict.fromkeys(["set_device", "empty_cache"]),
    }
    versions = _VERSIONS["hip" if gpu.warp_size == 64 else "cuda"]
    from_numpy = torch.from_numpy
    stand_ins = [
        *((torch.cuda, name, _constant(answer)) for name, answer in answers.items()),
        *((torch.version, name, version) for name, version in versions.items()),
        (torch.backends.cuda, "is_built", _constant(True)),
        (torch.accelerator, "is_available", _constant(True)),
        (torch.accelerator, "device_count", _constant(1)),
        (torch.cuda, "synchronize", _synchronize),
        *((torch.cuda, name, _Unusable) for name in ("Stream", "Event", "CUDAGraph", "graph")),
        *((torch.cuda, name, _switch_stream) for name in ("stream", "set_stream")),
        (torch, "compile", _compile),
        (torch, "set_default_device", placement.set_default),
        (torch, "from_numpy", wraps(from_numpy)(lambda it: placement.put_on_cpu(from_numpy(it)))),
    ]
    with ExitStack() as stack:
        for stand_in in stand_ins:
            stack.enter_context(patch.object(*stand_in))
        if find_spec("triton"):
            from warpproof.sources.triton_driver import stand_in_driver

            stack.enter_context(stand_in_driver(gpu))
        stack.enter_context(Illusion())
        yield
