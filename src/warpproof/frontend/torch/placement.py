"""Which tensors host code has left on the CPU. All really are there, but most pretend not to be.

Only one that was seen to be made on the CPU counts as being there. A tensor from before the
pretence began had no way to be on a GPU, so it gets the benefit of the doubt.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
import torch.utils._device
from torch import Tensor, UntypedStorage

from warpproof.findings import Stop

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
_MOVES = {"cpu": CPU, "cuda": GPU, "pin_memory": GPU}
"""A kernel can reach pinned memory."""
_on_cpu: "WeakSet[UntypedStorage]" = WeakSet()
_pinned: "WeakSet[UntypedStorage]" = WeakSet()
_seen_on_gpu: "WeakSet[UntypedStorage]" = WeakSet()
"""`torch.Tensor(2, 3)` is made unseen, and draws its numbers on the CPU."""
_default = [CPU]
_gpu_generators: list[torch.Generator] = []


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def is_on_cpu(tensor: Tensor) -> bool:
    return storage_of(tensor) in _on_cpu


def is_seen_on_gpu(tensor: Tensor) -> bool:
    return storage_of(tensor) in _seen_on_gpu and not is_on_cpu(tensor)


def note_on_gpu(tensors: Iterable[Tensor]) -> None:
    _seen_on_gpu.update(storage for it in tensors if (storage := storage_of(it)) is not None)


def is_pinned(tensor: Tensor) -> bool:
    return storage_of(tensor) in _pinned


def is_in_host_memory(tensor: Tensor) -> bool:
    return is_on_cpu(tensor) or is_pinned(tensor)


def pin(tensor: Tensor) -> None:
    _pinned.add(tensor.untyped_storage())


def put_on_cpu(tensor: Tensor) -> Tensor:
    if (storage := storage_of(tensor)) is not None:
        _on_cpu.add(storage)
    return tensor


def put_on_gpu(tensors: Iterable[Tensor]) -> list[UntypedStorage]:
    """Gives the storages that were not."""
    note_on_gpu(tensors := list(tensors))
    moved = [it.untyped_storage() for it in tensors if is_on_cpu(it)]
    _on_cpu.difference_update(moved)
    return moved


@contextmanager
def on_gpu(tensors: Iterable[Tensor]) -> Iterator[None]:
    """As a test would have moved its examples and its module."""
    moved = put_on_gpu(tensors)
    try:
        yield
    finally:
        _on_cpu.update(moved)


def refusal(kernel: str, name: str | None) -> Stop:
    what = f"`{name}`, which is" if name else "a tensor that is"
    advice = "Give the tensor a `device` where it is made, or move it with `.to`."
    return Stop("unable-to-launch", f"`{kernel}` is given {what} on the CPU", advice=advice)


def named_device(value: object) -> torch.device | None:
    """The CPU or the GPU, if the value names one."""
    kind = value.type if isinstance(value, torch.device) else value if type(value) is str else ""
    if type(value) is int or kind.startswith("cuda"):
        return GPU
    return CPU if kind.startswith("cpu") else None


def set_default(device: object) -> None:
    _default[0] = named_device(device) or CPU


def default() -> torch.device:
    return named_device(torch.utils._device.CURRENT_DEVICE) or _default[0]


def asked_for(name: str, args: Any, kwargs: dict[str, Any]) -> torch.device | None:
    """Where a call says that its result should be."""
    if name in _MOVES or kwargs.get("pin_memory"):
        return _MOVES.get(name, GPU)
    for value in (kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())):
        if isinstance(value, Tensor):
            return CPU if is_on_cpu(value) else GPU
        if (device := named_device(value)) is not None:
            return device
    return None


@contextmanager
def seeded_gpu(seed: int) -> Iterator[None]:
    """A GPU has a generator of its own, which draws other numbers from the same seed."""
    _gpu_generators.append(torch.Generator())
    seed_gpu(seed)
    try:
        yield
    finally:
        _gpu_generators.pop()


def gpu_generator() -> torch.Generator:
    return _gpu_generators[-1] if _gpu_generators else torch.default_generator


def seed_gpu(seed: int) -> None:
    for generator in _gpu_generators[-1:]:
        generator.manual_seed(~int(seed))


@contextmanager
def drawing_on(device: torch.device) -> Iterator[None]:
    def swap() -> None:
        if device == GPU and _gpu_generators:
            state = torch.default_generator.get_state()
            torch.default_generator.set_state(_gpu_generators[-1].get_state())
            _gpu_generators[-1].set_state(state)

    swap()
    try:
        yield
    finally:
        swap()
