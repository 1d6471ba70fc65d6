"""The addresses that a language's own host code is given for tensors, and the way back from them.

Nothing can be mapped at one, so that code never reads a tensor's real bytes, which mean nothing.
"""

import ctypes
import itertools
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.utils._pytree import tree_map_only

from warpproof.frontend.languages.host_side import refusal
from warpproof.frontend.torch.session import untraced

_SPAN = 1 << 40
"""What each storage has. It starts in the middle, so a pointer that strays still leads to it."""
_CUDA = 2
"""DLPack's number for the kind of device."""
_next_span = itertools.count(0x5A << 16)
_spans: "WeakKeyDictionary[UntypedStorage, tuple[int, torch.dtype]]" = WeakKeyDictionary()
_storages: "WeakValueDictionary[int, UntypedStorage]" = WeakValueDictionary()
_tensors: "WeakValueDictionary[int, Tensor]" = WeakValueDictionary()
"""The very ones that were given, since a finding calls them by their variables."""


def address_of(tensor: Tensor) -> int:
    with untraced():
        storage, offset = tensor.untyped_storage(), tensor.storage_offset() * tensor.element_size()
        span = _spans[storage][0] if storage in _spans else next(_next_span)
        _spans[storage], _storages[span] = (span, tensor.dtype), storage
    address = span * _SPAN + _SPAN // 2 + int(offset)
    _tensors[address] = tensor
    return address


def tensor_at(address: int) -> Tensor | None:
    """One that starts there. None if the number is no address of a storage that still lives."""
    if (storage := _storages.get(address // _SPAN)) is None:
        return None
    dtype, offset = _spans[storage][1], address % _SPAN - _SPAN // 2
    with untraced():
        given = _tensors.get(address)
        if given is not None and given.data_ptr() == storage.data_ptr() + offset:
            return given
        if offset < 0 or offset % dtype.itemsize:
            raise refusal("a kernel is given a pointer before a tensor, or into an element")
        return torch.empty(0, dtype=dtype).set_(storage, offset // dtype.itemsize, [0], [1])


class _Header(ctypes.Structure):
    """The first fields of DLPack's `DLTensor`."""

    _fields_ = (("data", ctypes.c_uint64), ("kind", ctypes.c_int32), ("device", ctypes.c_int32))


_contents = ctypes.PYFUNCTYPE(ctypes.POINTER(_Header), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported:
    """A tensor as DLPack would export it from a GPU."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, 0

    def __dlpack__(self, **_: object) -> Any:
        with untraced():
            capsule = torch._C._to_dlpack(self.tensor)
        header = _contents(capsule, b"dltensor").contents
        header.data, header.kind, header.device = address_of(self.tensor), _CUDA, 0
        return capsule


def exported(tensor: Tensor) -> Exported:
    """As by `Tensor.__dlpack__`."""
    if tensor.requires_grad:
        raise BufferError("cannot export a tensor that requires a gradient; use `detach()`")
    return Exported(tensor)


def for_tvm(arguments: Any) -> Any:
    """With tensors as TVM's FFI takes them, which is whether or not they require a gradient."""
    import tvm_ffi

    return tree_map_only(Tensor, lambda it: tvm_ffi.from_dlpack(Exported(it)), arguments)
