"""The memory that C++ has addresses of.

An address is the very one that a kernel sees, so it may go anywhere: into a struct, or into device
memory. Nothing is mapped there in the host's process. When the host touches memory that it may, the
fault comes here, and the bytes are *lent* to it until its next request of the GPU.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, count
from typing import Any
from weakref import WeakKeyDictionary

import torch
from msgspec import Struct
from torch import Tensor, UntypedStorage

from warpproof.exec.ordering.log import READ, WRITE
from warpproof.findings import Stop
from warpproof.frontend.cpp.process import Process
from warpproof.frontend.torch import heap, placement, unwritten
from warpproof.frontend.torch.heap import INTEGERS
from warpproof.frontend.torch.likeness import tensors_in
from warpproof.frontend.torch.session import Session, untraced
from warpproof.frontend.torch.unread import tags_in
from warpproof.ir import layout

_FIRST = layout.FIRST_GLOBAL >> layout.REGION_BITS
_MAPPABLE = 100
"""So many regions lie below those that the process itself uses."""
_NEAR = 1 << 34


class Region(Struct):
    address: int
    held: "weakref.ref[UntypedStorage]"
    dtype: torch.dtype
    shape: tuple[int, ...]
    name: str
    size: int

    def storage(self) -> UntypedStorage | None:
        """None once it has been freed. `resize_` frees it too."""
        storage = self.held()
        return storage if storage is not None and storage.nbytes() == self.size else None

    def whole(self) -> Tensor | None:
        if (storage := self.storage()) is None:
            return None
        with untraced():
            flat = torch.empty(0, dtype=self.dtype).set_(storage)
            return flat.view(self.shape) if flat.numel() == math.prod(self.shape) else flat


def on_stream(stream: int | None) -> AbstractContextManager[None]:
    """None is the host itself."""
    return Session.current.streams.on(stream) if Session.current else nullcontext()


class Memory:
    def __init__(self, process: Process, earlier: "Memory | None" = None) -> None:
        self.process = process
        self._regions: dict[int, Region] = dict(earlier._regions) if earlier else {}
        self._of_storage: WeakKeyDictionary[UntypedStorage, Region] = WeakKeyDictionary(
            earlier._of_storage if earlier else {}
        )
        self.allocations: dict[int, Tensor] = dict(earlier.allocations) if earlier else {}
        """Those of `cudaMalloc` and its like, by address."""
        self.kinds: dict[int, str] = dict(earlier.kinds) if earlier else {}
        self.borrowed: WeakKeyDictionary[UntypedStorage, list[weakref.ref[Tensor]]]
        self.borrowed = WeakKeyDictionary()
        """The owners of what `from_blob` wraps. A real blob does not keep its memory alive."""
        self._serial: int = earlier._serial if earlier else 0
        self._lent: dict[int, tuple[Tensor, bool]] = {}
        """By address: its bytes, and whether the host has written any."""

    def _free_address(self) -> int:
        """Regions are used in turn, each time from another start, so a stale pointer is caught."""
        self._serial += 1
        turns = [(self._serial + step) % _MAPPABLE for step in range(_MAPPABLE)]
        for number in chain(turns, count(2 * _MAPPABLE)):
            if (taken := self._regions.get(_FIRST + number)) is None or taken.storage() is None:
                start = layout.array_address(self._serial, None) % (1 << layout.REGION_BITS)
                return (_FIRST + number << layout.REGION_BITS) + start
        raise AssertionError

    def address_of(self, tensor: Tensor, name: str = "", at: int | None = None) -> int:
        with untraced():
            if tensor.is_meta or not (storage := tensor.untyped_storage()).nbytes():
                return 0
            if storage not in self._of_storage or self._of_storage[storage].storage() is None:
                address, shape = (
                    at or self._free_address(),
                    tuple(tensor.shape) if tensor.is_contiguous() else (0,),
                )
                region = Region(
                    address, weakref.ref(storage), tensor.dtype, shape, name, storage.nbytes()
                )
                self._of_storage[storage] = self._regions[address >> layout.REGION_BITS] = region
            return (
                self._of_storage[storage].address
                + int(tensor.storage_offset()) * tensor.element_size()
            )

    def region_at(self, address: int) -> Region | None:
        region = self._regions.get(address >> layout.REGION_BITS)
        return region if region and abs(address - region.address) < _NEAR else None

    def borrow(self, storage: UntypedStorage) -> None:
        holders = [*self.process.tensors.values(), *self.allocations.values()]
        owners = [weakref.ref(it) for it in holders if it.untyped_storage() is storage]
        if owners:
            self.borrowed.setdefault(storage, owners)

    def is_dangling(self, storage: UntypedStorage) -> bool:
        return storage in self.borrowed and all(it() is None for it in self.borrowed[storage])

    def require_owned(self, tree: Any, use: str) -> None:
        with untraced():
            if self.borrowed and any(
                self.is_dangling(it.untyped_storage()) for it in tensors_in(tree)
            ):
                message = f"host code {use} a tensor from `from_blob`, whose memory has been freed"
                raise Stop("out-of-bounds", message, advice="`clone` it while the memory is there.")

    def living(self) -> Iterator[tuple[Region, Tensor]]:
        return (
            (it, whole)
            for it in list(self._regions.values())
            if (whole := it.whole()) is not None and not self.is_dangling(whole.untyped_storage())
        )

    def view(
        self,
        address: int,
        dtype: torch.dtype,
        shape: Sequence[int],
        strides: Sequence[int],
        who: str,
    ) -> Tensor:
        """Raises the fault of `who` if it is not all inside one allocation."""
        region, width = self.region_at(address), dtype.itemsize
        if region is None or (storage := region.storage()) is None:
            what = (
                f"{described(region)}, which has been freed"
                if region
                else f"{address:#x}, which is not device memory"
            )
            raise Stop("out-of-bounds", f"{who} is given {what}")
        start = address - region.address
        end = start + width * (1 + sum((extent - 1) * step for extent, step in zip(shape, strides)))
        if start < 0 or end > storage.nbytes() or min(strides, default=0) < 0:
            message = f"{who} uses bytes {start:,} to {end:,} of {described(region)}"
            raise Stop("out-of-bounds", f"{message}, which has {storage.nbytes():,}")
        if start % width:
            raise Stop(
                "misaligned",
                f"{who} is given byte {start:,} of {described(region)}, for a {dtype}",
            )
        with untraced():
            return torch.empty(0, dtype=dtype).set_(
                storage, start // width, tuple(shape), tuple(strides)
            )

    def unit(self, size: int, *addresses: int) -> int:
        """The bytes to move at a time: whole elements, if that can be."""
        regions = [(at, region) for at in addresses if (region := self.region_at(at))]
        sizes = [storage.nbytes() for _, it in regions if (storage := it.storage()) is not None]
        widest = max((it.dtype.itemsize for _, it in regions), default=1)
        return math.gcd(min(widest, 8), size, *sizes, *(at for at, _ in regions))

    def span(self, address: int, size: int, unit: int, who: str) -> Tensor:
        return self.view(address, INTEGERS[unit], [size // unit], [1], who)

    def read(self, address: int, size: int, who: str) -> bytes:
        """From either side's memory."""
        if not self.region_at(address):
            return bytes(self.process.command("read", address, size))
        return contents(self.span(address, size, self.unit(size, address), who))

    def touch(self, region: Region, address: int) -> None:
        """Host code has tried to use this address. Lends the memory, or raises the fault."""
        whole, offset, name = region.whole(), address - region.address, described(region)
        if whole is None:
            raise Stop("out-of-bounds", f"host code uses {name}, which has been freed")
        with untraced():
            storage, is_reachable = whole.untyped_storage(), placement.is_in_host_memory(whole)
            is_shared = placement.is_pinned(whole)
        if not is_reachable:
            advice = "Copy it to the host first."
            raise Stop(
                "out-of-bounds",
                f"host code dereferences {name}, which is on the GPU",
                advice=advice,
            )
        if not 0 <= offset < storage.nbytes():
            raise Stop(
                "out-of-bounds",
                f"host code uses byte {offset:,} of {name}, which has {storage.nbytes():,}",
            )
        # It is lent for reading first, so a second fault is a write.
        kind = WRITE if region.address in self._lent else READ
        if host := Session.current:
            with untraced():
                host.transfers.require_arrived([whole], host.location)
            if is_shared:
                host.streams.require_over(storage, kind, offset)
        if kind == READ:
            self.lend(region.address, storage.nbytes())
        self.process.command(
            "unlock" if kind == WRITE else "lock", region.address, storage.nbytes()
        )
        self._lent[region.address] = self._lent[region.address][0], kind == WRITE

    def lend(self, address: int, size: int) -> None:
        span = self.span(address, size, self.unit(size, address), "host code")
        if not self.process.command("map", address, size):
            raise Stop(
                "unsupported",
                f"host code has over {_MAPPABLE} allocations, and uses the memory of a later one",
            )
        self.process.command("write", address, contents(span, may_be_blank=True))
        self._lent[address] = span, True

    def recall(self) -> None:
        """Takes back all that was lent."""
        while self._lent:
            address, (span, is_written) = self._lent.popitem()
            size = _size(span)
            if is_written:
                with on_stream(None):
                    store(span, self.process.command("read", address, size))
            if not self.process.command("unmap", address, size):
                name = described(self._regions[address >> layout.REGION_BITS])
                raise Stop("out-of-bounds", f"before this, host code wrote just outside {name}")


def described(region: Region) -> str:
    return f"`{region.name}`" if region.name else "a tensor"


def _size(span: Tensor) -> int:
    with untraced():
        return span.numel() * span.element_size()


def contents(span: Tensor, may_be_blank: bool = False) -> bytes:
    """Raises `Stop` if they depend on the inputs."""
    with untraced():
        if (host := Session.current) is None:
            if heap.is_spent(span):
                raise Stop(
                    "unsupported",
                    "outside a check, host code reads what a kernel would have written",
                )
            return span.clone().numpy().tobytes()
        host.looks_at(span, "read")
        if may_be_blank and host.heap.is_blank(span):
            return (
                unwritten.marker(width := span.element_size()).to_bytes(width, "little")
                * span.numel()
            )
        try:
            return host.values_of(span).clone().numpy().tobytes()
        except Stop as stop:
            is_on_floats = stop.finding.verdict == "unsupported" and not host.record.needed
            raise host.reads_values() if is_on_floats else stop from None


def store(span: Tensor, data: bytes) -> None:
    if (host := Session.current) and host.unread and len(tags_in(data)):
        raise host.reads_values()
    with untraced():
        values = placement.put_on_cpu(torch.frombuffer(bytearray(data), dtype=span.dtype))
    move(span, values)


def move(target: Tensor, source: Tensor) -> None:
    """The tracer sees it. Which device each is on has been checked."""
    with torch._C.DisableTorchFunction():
        target.copy_(source)
