"""numba's device arrays, each of which is a view of a tensor."""

from typing import Any

import numpy as np
import torch
from numba.cuda.cudadrv import driver
from numba.cuda.cudadrv.devicearray import DeviceNDArrayBase
from torch import Tensor
from torch.utils._device import _device_constructors

from warpproof.frontend.languages.addresses import address_of, tensor_at
from warpproof.frontend.languages.host_side import refusal
from warpproof.frontend.torch.patches import Patch, around
from warpproof.frontend.torch.placement import GPU


def _interface(tensor: Tensor) -> dict[str, Any]:
    """As PyTorch gives it on a GPU."""
    if not tensor.is_cuda:
        raise AttributeError("a tensor on the CPU has no `__cuda_array_interface__`")
    if tensor.requires_grad:
        raise RuntimeError("cannot export a tensor that requires a gradient; use `detach()`")
    name, strides = str(tensor.dtype).removeprefix("torch."), tensor.stride()
    return {
        "typestr": "<V2" if name == "bfloat16" else np.dtype(name).str,
        "shape": tuple(tensor.shape),
        "strides": None
        if tensor.is_contiguous()
        else tuple(it * tensor.itemsize for it in strides),
        "data": (address_of(tensor) if tensor.numel() else 0, False),
        "version": 2,
    }


def _torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    if not isinstance(found := getattr(torch, dtype.name, None), torch.dtype):
        raise refusal(f"a device array of `{dtype}` is not modelled")
    return found


def _allocated(
    original: Any,
    array: Any,
    shape: Any,
    strides: Any,
    dtype: Any,
    stream: Any = 0,
    gpu_data: Any = None,
) -> None:
    if gpu_data is None and np.prod(shape):
        type = _torch_type(np.dtype(dtype))
        extents, steps = (tuple(np.atleast_1d(it).tolist()) for it in (shape, strides))
        size = driver.memory_size_from_info(extents, steps, type.itemsize)
        tensor = torch.empty(size // type.itemsize, dtype=type, device=GPU)
        address = driver.binding.CUdeviceptr(address_of(tensor))
        gpu_data = driver.MemoryPointer(None, address, size, owner=tensor)
    original(array, shape, strides, dtype, stream, gpu_data)


def _as_tensor(array: Any) -> Tensor:
    dtype = _torch_type(array.dtype)
    if (start := tensor_at(array.device_ctypes_pointer.value or 0)) is None:
        return torch.empty(array.shape, dtype=dtype, device=GPU)
    if start.dtype != dtype or any(it < 0 or it % dtype.itemsize for it in array.strides):
        raise refusal("a device array with this type and these strides has no tensor")
    return start.detach().as_strided(array.shape, [it // dtype.itemsize for it in array.strides])


def _converted(original: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
    is_array = isinstance(data, DeviceNDArrayBase)
    return original(_as_tensor(data) if is_array else data, *args, **kwargs)


def _copy(target: Any, source: Any, size: int, stream: Any = 0) -> None:
    """numba has checked that the two are alike."""
    if stream or not isinstance(target, DeviceNDArrayBase):
        raise refusal("this copy of a device array is not modelled", "Copy its tensor.")
    values = torch.tensor(source) if isinstance(source, np.ndarray) else _as_tensor(source)
    with torch.cuda.stream(torch.cuda.default_stream()):
        _as_tensor(target).copy_(values.reshape(target.shape))


def _on_host(array: Any, ary: Any = None, stream: Any = 0) -> Any:
    if ary is not None or stream or array.stream:
        raise refusal("`copy_to_host` is modelled only without arguments")
    with torch.cuda.stream(torch.cuda.default_stream()):
        return _as_tensor(array).cpu().numpy()


def stand_ins() -> list[Patch]:
    _device_constructors()  # which PyTorch caches, and must not find replaced
    return [
        (Tensor, "__cuda_array_interface__", property(_interface)),
        around(torch, "as_tensor", _converted),
        around(DeviceNDArrayBase, "__init__", _allocated),
        (DeviceNDArrayBase, "copy_to_host", _on_host),
        (driver, "host_to_device", _copy),
        (driver, "device_to_device", _copy),
    ]
