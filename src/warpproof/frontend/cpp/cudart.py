"""What C++ asks of the CUDA runtime, apart from its kernels: memory, streams and the device."""

import math
import re
from itertools import count

import torch
from torch import Tensor

from warpproof.exec.ordering.log import READ, WRITE
from warpproof.findings import Stop
from warpproof.frontend.cpp import memory
from warpproof.frontend.cpp.memory import Memory, on_stream
from warpproof.frontend.torch import heap, placement
from warpproof.frontend.torch.heap import INTEGERS
from warpproof.frontend.torch.session import Session, untraced
from warpproof.frontend.torch.streams import DEFAULT, stream_number, use_of
from warpproof.frontend.torch.torch_cuda import gpu_of, properties
from warpproof.launch.gpus import MAX_BLOCK, MAX_GRID, MAX_THREADS, REGISTERS, STATIC_SHARED

_FROM_DEVICE, _TO_DEVICE = (2, 3), (1, 3)
"""Values of `cudaMemcpyKind`."""
_LEGACY = 1
_ALLOCATED = re.compile(r"&\s*\(?([\w.>-]+)")
_SERIALS = count(1)
"""Of streams and events."""
_PRESENT = [
    "ConcurrentKernels",
    "CooperativeLaunch",
    "UnifiedAddressing",
    "ManagedMemory",
    "ConcurrentManagedAccess",
    "CanMapHostMemory",
    "MemoryPoolsSupported",
]


def stream_of(handle: int) -> int:
    return DEFAULT if handle == _LEGACY else handle


def _properties(arch: str) -> dict[str, int | str]:
    """By the names of `cudaDeviceAttr`. Clocks and buses are an A100's, and only serve reports."""
    gpu, known = gpu_of(arch), properties(arch)
    return {
        "Name": gpu.name,
        "TotalMemory": known.total_memory,
        "ComputeCapabilityMajor": known.major,
        "ComputeCapabilityMinor": known.minor,
        "MultiProcessorCount": gpu.processors,
        "WarpSize": known.warp_size,
        "MaxThreadsPerBlock": MAX_THREADS,
        "MaxThreadsPerMultiProcessor": gpu.resident_threads,
        "MaxBlocksPerMultiprocessor": gpu.resident_blocks,
        **{f"MaxBlockDim{axis}": most for axis, most in zip("XYZ", MAX_BLOCK)},
        **{f"MaxGridDim{axis}": most for axis, most in zip("XYZ", MAX_GRID)},
        "MaxSharedMemoryPerBlock": STATIC_SHARED,
        "MaxSharedMemoryPerBlockOptin": gpu.shared,
        "MaxSharedMemoryPerMultiprocessor": known.shared_memory_per_multiprocessor,
        "ReservedSharedMemoryPerBlock": known.shared_memory_per_multiprocessor - gpu.shared,
        "MaxRegistersPerBlock": REGISTERS,
        "MaxRegistersPerMultiprocessor": REGISTERS,
        "TotalConstantMemory": 64 << 10,
        "L2CacheSize": known.L2_cache_size,
        "GlobalMemoryBusWidth": 5120,
        "ClockRate": 1_410_000,
        "MemoryClockRate": 1_215_000,
        "AsyncEngineCount": 2,
        "ComputeMode": 0,
        "Integrated": 0,
        **dict.fromkeys(_PRESENT, 1),
    }


class Runtime:
    def __init__(self, memory: Memory, arch: str, is_program: bool) -> None:
        self._memory, self._properties, self._is_program = memory, _properties(arch), is_program

    def property(self, name: str) -> int | str:
        return self._properties[name]

    def allocate(self, size: int, kind: str) -> int:
        if not 0 < size <= int(self._properties["TotalMemory"]):
            return 0
        with torch._C.DisableTorchFunction():
            unit = math.gcd(size, 4)  # most elements are of that size
            tensor = torch.empty(size // unit, dtype=INTEGERS[unit])
            name, host = "", Session.current
            if host and (match := _ALLOCATED.search(host.location().text)):
                name = host.cpp_names[tensor.untyped_storage()] = match[1]
            if kind != "device":
                placement.pin(tensor)
        self._memory.allocations[address := self._memory.address_of(tensor, name)] = tensor
        if kind != "device":
            self._memory.lend(address, size)  # now, since a system call cannot fault
        return address

    def free(self, address: int, stream: int | None) -> None:
        if not address:
            return
        self._memory.recall()
        if (tensor := self._memory.allocations.pop(address, None)) is None:
            region = self._memory.region_at(address)
            what = memory.described(region) if region else f"{address:#x}"
            raise Stop(
                "out-of-bounds",
                f"host code frees {what}, which it did not allocate, or has freed already",
            )
        if stream is None:
            self.wait_for_device()
        elif host := Session.current:
            with untraced(), on_stream(stream_of(stream)):
                host.streams.note("`cudaFreeAsync`", [use_of(tensor, WRITE)])

    def fill(self, address: int, value: int, size: int, stream: int) -> None:
        if size:
            self._memory.recall()
            unit = self._memory.unit(size, address)
            span = self._memory.span(address, size, unit, "`cudaMemset`")
            with on_stream(stream_of(stream)), torch._C.DisableTorchFunction():
                span.fill_(int.from_bytes(bytes([value & 0xFF] * unit), signed=True))

    def copy(self, target: int, source: int, size: int, kind: int, given: int | None) -> None:
        """`given` is the stream of an asynchronous one. NVIDIA's manual says which return early."""
        if not size:
            return
        self._memory.recall()
        stream, unit = stream_of(given or DEFAULT), self._memory.unit(size, target, source)
        # The driver tells a device's address from the host's, unless it is told to expect one.
        to_span, from_span = (
            self._memory.span(at, size, unit, "`cudaMemcpy`")
            if kind in kinds or self._memory.region_at(at)
            else None
            for at, kinds in ((target, _TO_DEVICE), (source, _FROM_DEVICE))
        )
        with untraced():
            to_pageable, from_pageable = (
                it is None or placement.is_on_cpu(it) for it in (to_span, from_span)
            )
            has_pinned = any(
                it is not None and placement.is_pinned(it) for it in (to_span, from_span)
            )
        if from_pageable and given is None:
            self.wait_for_stream(stream)
        with on_stream(stream):
            self._transfer(target, source, size, to_span, from_span)
        if to_pageable or (has_pinned and given is None):
            self.wait_for_stream(stream)

    def _transfer(
        self, target: int, source: int, size: int, to_span: Tensor | None, from_span: Tensor | None
    ) -> None:
        host = Session.current
        if to_span is None:
            with untraced():
                if host and from_span is not None:
                    host.streams.note("`cudaMemcpy`", [use_of(from_span, READ)])
            self._memory.process.command(
                "write", target, self._memory.read(source, size, "`cudaMemcpy`")
            )
        elif from_span is None:
            memory.store(to_span, self._memory.read(source, size, "`cudaMemcpy`"))
        else:
            memory.move(to_span, from_span)
            with untraced():
                if not (host or placement.is_on_cpu(from_span)):
                    heap.spend(to_span)  # its source may be an input of a later check

    def refuse(self, reason: str) -> None:
        raise Stop("unable-to-launch", reason)

    def new_stream(self, is_blocking: bool) -> int:
        return stream_number(next(_SERIALS), is_blocking)

    def new_event(self) -> int:
        return next(_SERIALS)

    def current_stream(self) -> int:
        return (Session.current and Session.current.streams.current) or DEFAULT

    def set_stream(self, stream: int) -> None:
        if Session.current:
            Session.current.streams.current = stream_of(stream)

    def record(self, event: int, stream: int) -> None:
        if Session.current:
            Session.current.streams.record(event, stream_of(stream))

    def wait_for_event(self, event: int, stream: int | None) -> None:
        if Session.current:
            Session.current.streams.wait_for_event(event, stream and stream_of(stream))

    def wait_for_stream(self, stream: int) -> None:
        if host := Session.current:
            host.unfinished.clear()
            host.streams.wait_for_stream(stream_of(stream))
            if stream_of(stream) == DEFAULT:
                with on_stream(DEFAULT):
                    host.transfers.wait()

    def wait_for_device(self) -> None:
        self.wait_for_stream(DEFAULT)
        if Session.current:
            Session.current.streams.wait_for_device()

    def elapsed(self) -> float:
        if not self._is_program:
            raise Stop("unsupported", "host code times its launches, and may choose by the result")
        return 1.0
