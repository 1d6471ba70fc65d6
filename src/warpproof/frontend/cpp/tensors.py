"""What C++ asks of tensors. Each request is the same call in Python, which the tracer sees."""

import math
import re
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from warpproof.findings import InputError, Stop
from warpproof.frontend.cpp import memory
from warpproof.frontend.cpp.memory import Memory
from warpproof.frontend.cpp.process import Thrown
from warpproof.frontend.torch import placement
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.likeness import tensors_in
from warpproof.frontend.torch.session import Session, untraced
from warpproof.frontend.torch.unwritten import bytes_of
from warpproof.ir.types import F32

_NAMED = re.compile(r"(\w+)\s*=[^=]")


class Tensors:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._blobs: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()
        """Each stands for the host's own memory at that address."""

    def operator(self, name: str, *values: Any) -> Any:
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        given = list(zip(operator._schema.arguments, values))
        options = {it.name: value for it, value in given if it.kwarg_only and value is not None}
        if any(it.name == "device" and value is None for it, value in given) and not tensors_in(
            values
        ):
            options["device"] = placement.CPU  # whatever Python's default is
        return self._called(
            operator, *(value for it, value in given if not it.kwarg_only), **options
        )

    def method(self, tensor: Tensor | None, name: str, *values: Any) -> Any:
        if tensor is None:
            raise Thrown(f"`{name}` is asked of an undefined tensor")
        if not callable(found := getattr(tensor, name)):
            return found
        return self._called(lambda _, *rest: found(*rest), tensor, *values)

    def float_item(self, tensor: Tensor | None) -> Any:
        self._memory.recall()
        found = (
            Session.current.as_unread(tensor) if Session.current and tensor is not None else None
        )
        return self.operator("item", tensor) if found is None else found

    def root(self, bits: int) -> Any:
        """Of a signalling NaN."""
        if not ((host := Session.current) and host.unread):
            return math.nan
        if not (known := [it.ref for it in host.unread if it.bits == bits]):
            raise host.reads_values()
        return host.new_unread(
            Elements(host.heap.graph, np.array(known), F32).apply("sqrt").refs.item()
        )

    def is_contiguous(self, tensor: Tensor | None, format: torch.memory_format) -> bool:
        return tensor is None or tensor.is_contiguous(memory_format=format)

    def is_same(self, first: Tensor | None, second: Tensor | None) -> bool:
        return first is second

    def index(self, tensor: Tensor, indices: list[Any]) -> Any:
        return self._called(Tensor.__getitem__, tensor, _index(indices))

    def index_put(self, tensor: Tensor, indices: list[Any], values: Any) -> None:
        self._called(Tensor.__setitem__, tensor, _index(indices), values)

    def tensor(self, values: Any, dtype: torch.dtype | None, device: torch.device) -> Any:
        return self._called(torch.tensor, values, dtype=dtype, device=device)

    def record_stream(self, tensor: Tensor) -> None:
        if host := Session.current:
            with untraced():
                host.streams.keep_from_reuse(tensor.untyped_storage())

    def set_grad_enabled(self, is_enabled: bool) -> bool:
        before = torch.is_grad_enabled()
        torch.set_grad_enabled(is_enabled)
        return before

    def address(self, tensor: Tensor | None) -> int:
        if tensor is None:
            raise Thrown("`data_ptr` is asked of an undefined tensor")
        with untraced():
            name, host = "", Session.current
            if blob := self._blobs.get(storage := tensor.untyped_storage()):
                return blob + int(tensor.storage_offset()) * tensor.element_size()
            if host:
                host.gradients.after_call("data_ptr", [tensor], None)
                name = host.heap.name_of(storage) or host.name_of(tensor) or ""
        return self._memory.address_of(tensor, name)

    def from_blob(
        self,
        address: int,
        shape: list[int],
        strides: list[int] | None,
        dtype: torch.dtype,
        device: torch.device,
    ) -> Tensor:
        with untraced():
            like = (
                torch.empty(shape, dtype=dtype)
                if strides is None
                else torch.empty_strided(shape, strides, dtype=dtype)
            )
            if device.type == "cuda" or self._memory.region_at(address):
                blob = self._memory.view(address, dtype, shape, like.stride(), "`from_blob`")
                if device.type != "cuda" and not placement.is_in_host_memory(blob):
                    message = "`from_blob` makes a CPU tensor of memory that is on the GPU"
                    raise Stop("out-of-bounds", message, advice="Give it options with the device.")
                self._memory.borrow(blob.untyped_storage())
                return blob
            self._blobs[like.untyped_storage()] = address
            return placement.put_on_cpu(like)

    def _called(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with untraced():
            given = {it.untyped_storage() for it in tensors_in((args, kwargs))}
            blobs = [
                (bytes_of(it), self._blobs[it]) for it in given if it in self._blobs and it.nbytes()
            ]
        self._memory.recall()
        self._memory.require_owned((args, kwargs), "uses")
        if any(isinstance(it, torch.device) and it.index for it in (*args, *kwargs.values())):
            raise Thrown("CUDA error: invalid device ordinal")
        for blob, address in blobs:
            memory.store(blob, self._memory.read(address, len(blob), "`from_blob`"))
        try:
            result = function(*args, **kwargs)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise Thrown(error) from None
        for blob, address in blobs:
            if (data := memory.contents(blob)) != self._memory.read(
                address, len(blob), "`from_blob`"
            ):
                self._memory.process.command("write", address, data)
        with untraced():
            made = {it.untyped_storage() for it in tensors_in(result)} - given
        if made:
            # Only now can the allocator have handed out what was freed.
            self._memory.process.release()
            _name(made)
            if host := Session.current:
                host.streams.require_no_reuse(max(it.nbytes() for it in made))
        return result


def _name(storages: set[UntypedStorage]) -> None:
    """By the variable that the running line sets."""
    if (host := Session.current) and (match := _NAMED.search(host.location().text)):
        host.cpp_names.update(dict.fromkeys(storages, match[1]))


def _index(parts: list[Any]) -> tuple[Any, ...]:
    return tuple(
        slice(*it) if isinstance(it, list) else ... if isinstance(it, str) else it for it in parts
    )
