"""cuBLAS's matrix products, as PyTorch's. Its matrices are in column order."""

from typing import Any

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor, UntypedStorage

from warpproof.findings import Stop
from warpproof.frontend.cpp import memory
from warpproof.frontend.cpp.handles import Handles
from warpproof.frontend.cpp.memory import Memory, Region, on_stream
from warpproof.frontend.torch import heap, placement
from warpproof.frontend.torch.host import Host
from warpproof.frontend.torch.session import Session, untraced
from warpproof.frontend.torch.streams import use_of
from warpproof.ir.types import Lanes

_WHO = "cuBLAS"
_TYPES = {
    0: torch.float32,
    1: torch.float64,
    2: torch.float16,
    3: torch.int8,
    10: torch.int32,
    14: torch.bfloat16,
}
"""By `cudaDataType`."""
_COMPUTING = {64: 2, 65: 2, 68: 0, 69: 0, 70: 1, 71: 1, 72: 10, 73: 10, 74: 0, 75: 0, 77: 0}
"""From `cublasComputeType_t` to the type of the sums, and of alpha and beta."""
_NARROWED = {74: torch.float16, 75: torch.bfloat16}
_ALLOWED = {
    (2, 2, 2),
    (10, 3, 10),
    (0, 14, 14),
    (0, 2, 2),
    (0, 3, 0),
    (0, 14, 0),
    (0, 2, 0),
    (0, 0, 0),
    (1, 1, 1),
}
"""The types of the sums, of A and B, and of C, as the manual lists them for `cublasGemmEx`."""


class Matrices(Struct):
    address: int
    type: int
    leading: int
    stride: int | None
    """None if `address` is that of an array of pointers."""
    is_transposed: bool


class Cublas:
    def __init__(self, memory: Memory, handles: Handles) -> None:
        self._memory, self._handles = memory, handles

    def gemm(
        self, stream: int, sizes: list[int], is_on_device: int, scalars: list[int], *rest: Any
    ) -> None:
        (m, n, k, count), computing, host = sizes, rest[3], Session.current
        a, b, c = (Matrices(*it) for it in rest[:3])
        if isinstance(host, Host) and host.heap.graph.is_bitwise:
            raise Stop(
                "unsupported", "cuBLAS picks its own order of sums, so its bits are not known"
            )
        wide = _COMPUTING.get(computing, computing)
        if not {wide, a.type, b.type, c.type} <= _TYPES.keys():
            raise Stop("unsupported", "cuBLAS's complex and 8-bit float types are not modelled")
        if (wide, a.type, c.type) not in _ALLOWED or a.type != b.type:
            raise Stop("unable-to-launch", "cuBLAS has no product for this combination of types")
        if min(sizes) < 0:
            raise Stop("unable-to-launch", "cuBLAS is given a negative size")
        shapes = {"a": (a, m, k), "b": (b, k, n), "c": (c, m, n)}
        for letter, (matrices, rows, columns) in shapes.items():
            if matrices.leading < (least := max(columns if matrices.is_transposed else rows, 1)):
                raise Stop(
                    "unable-to-launch",
                    f"cuBLAS is given `ld{letter}` = {matrices.leading}, and needs {least}",
                )
        self._memory.recall()
        if host:
            host.kernels[_WHO] = None
        alpha, beta = (self._scalar(it, _TYPES[wide], bool(is_on_device)) for it in scalars)
        numbers = range(count if m and n else 0)
        products = [[self._matrix(*it, number) for it in shapes.values()] for number in numbers]
        _require_apart(products)
        for left, right, result in products:
            with (
                on_stream(self._handles.stream(stream)),
                torch._C.DisableTorchFunction(),
                torch.no_grad(),
            ):
                narrow = _NARROWED.get(computing, left.dtype) if a.type == 0 else left.dtype
                total = _scaled(
                    left.to(narrow).to(_TYPES[wide]) @ right.to(narrow).to(_TYPES[wide]), alpha
                )
                if isinstance(beta, Tensor) or beta:  # or else C need not hold numbers
                    total = total + _scaled(result.to(_TYPES[wide]), beta)
                result.copy_(total)
                if host is None:
                    heap.spend(result)

    def _scalar(self, address: int, dtype: torch.dtype, is_on_device: bool) -> Tensor | float:
        if is_on_device:
            scalar = self._memory.view(address, dtype, [], [], _WHO)
            with untraced():
                real = Session.current.heap.real(scalar) if Session.current else scalar
                return scalar if real is None else real.item()
        if (region := self._memory.region_at(address)) and not _is_hosts(region):
            raise Stop(
                "out-of-bounds",
                f"cuBLAS reads a scalar on the host, and {memory.described(region)} is on the GPU",
            )
        with untraced():
            return torch.frombuffer(
                bytearray(self._memory.read(address, dtype.itemsize, _WHO)), dtype=dtype
            ).item()

    def _matrix(self, matrices: Matrices, rows: int, columns: int, number: int) -> Tensor:
        dtype, address = _TYPES[matrices.type], matrices.address
        if not rows * columns:
            with untraced():
                return torch.zeros(rows, columns, dtype=dtype)
        if matrices.stride is None:
            pointer = self._on_gpu(self._memory.span(address + 8 * number, 8, 4, _WHO))
            address = int(np.frombuffer(memory.contents(pointer), "<i8")[0])
        else:
            address += number * matrices.stride * dtype.itemsize
        strides = (matrices.leading, 1) if matrices.is_transposed else (1, matrices.leading)
        return self._on_gpu(self._memory.view(address, dtype, (rows, columns), strides, _WHO))

    def _on_gpu(self, tensor: Tensor) -> Tensor:
        with untraced():
            if placement.is_on_cpu(tensor):
                raise placement.refusal(_WHO, None)
        return tensor


def _require_apart(products: list[list[Tensor]]) -> None:
    written: dict[UntypedStorage, Lanes] = {}
    operands = [it for left, right, _ in products for it in (left, right)]
    with untraced():
        for at, matrix in enumerate([*(it[2] for it in products), *operands]):
            if (is_result := at < len(products)) or matrix.untyped_storage() in written:
                storage, _, mask = use_of(matrix, "")
                if (mask & written.get(storage, False)).any():
                    other = "another result of the batch" if is_result else "an operand"
                    raise Stop("race", f"cuBLAS is given a result that overlaps {other}")
                written[storage] = written.get(storage, False) | (mask & is_result)


def _is_hosts(region: Region) -> bool:
    with untraced():
        return (whole := region.whole()) is not None and placement.is_in_host_memory(whole)


def _scaled(values: Tensor, factor: Tensor | float) -> Tensor:
    return values if not isinstance(factor, Tensor) and factor == 1 else values * factor
