"""The host code of a generated GEMM."""

import math
from itertools import accumulate
from typing import Any

import torch
import triton
import triton.language as tl
from msgspec import Struct
from torch import Tensor

from warpproof.findings import InputError
from warpproof.tune.descriptor import SCALAR, GemmDescriptor
from warpproof.tune.gemm_kernels import merge_parts, sum_parts
from warpproof.tune.launching import active_architecture

_TYPES: dict[str, tuple[torch.dtype, Any]] = {
    "f16": (torch.float16, tl.float16),
    "bf16": (torch.bfloat16, tl.bfloat16),
    "tf32": (torch.float32, tl.float32),
    "f32": (torch.float32, tl.float32),
    "f64": (torch.float64, tl.float64),
    "e4m3": (torch.float8_e4m3fn, tl.float8e4nv),
    "e5m2": (torch.float8_e5m2, tl.float8e5),
}
_MERGE_BLOCK, _LEAST_DOT, _WIDEST_LOAD = 512, 16, 16


class Knobs(Struct, frozen=True):
    block_m: int
    block_n: int
    block_k: int
    num_warps: int
    num_stages: int


class Gemm:
    def __init__(self, descriptor: GemmDescriptor, knobs: Knobs) -> None:
        self.descriptor, self.knobs = descriptor, knobs
        tables = [self._table(part) for part in range(len(descriptor.parts))]
        self._runs = [run for table in tables for run in table]
        self._first_runs = [0, *accumulate(map(len, tables))]

    def _table(self, part: int) -> list[tuple[int, int, int]]:
        descriptor = self.descriptor
        runs = list(descriptor.parts[part])
        if not descriptor.starts_at_zero:  # the first term is a run of its own
            start, stop = runs[0]
            runs[:1] = (start, start + 1), (start + 1, stop)
        padding = [(0, 0, 1)] if part in descriptor.padded else []
        return [(start, stop, stop) for start, stop in runs] + padding

    def examples(self) -> tuple[Tensor, Tensor]:
        k, (a, b) = self.descriptor.k, (_TYPES[name][0] for name in self.descriptor.inputs)
        return torch.empty(16, k, dtype=a), torch.empty(k, 16, dtype=b)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        descriptor = self.descriptor
        self._check(a, b)
        output = a.new_empty((a.shape[0], b.shape[1]), dtype=_TYPES[descriptor.output][0])
        has_merge = len(descriptor.parts) > 1 or descriptor.merge_adds_zero
        if not has_merge and descriptor.accumulator == descriptor.partials == descriptor.merge:
            self._sum_parts(a, b, output, descriptor.output_rounding)
            return output
        partials = _TYPES[descriptor.partials][0]
        sums = a.new_empty((len(descriptor.parts), *output.shape), dtype=partials)
        self._sum_parts(a, b, sums, "rn")
        merge_parts[(triton.cdiv(output.numel(), _MERGE_BLOCK),)](
            sums,
            output,
            output.numel(),
            PARTS=len(descriptor.parts),
            MERGE=_TYPES[descriptor.merge][1],
            ORDER=tuple(number for pair in descriptor.merge_order for number in pair),
            ADDS_ZERO=descriptor.merge_adds_zero,
            MODE=descriptor.output_rounding,
            BLOCK=_MERGE_BLOCK,
        )
        return output

    def _check(self, a: Tensor, b: Tensor) -> None:
        descriptor, k = self.descriptor, self.descriptor.k
        for name, matrix, type, axis in zip("ab", (a, b), descriptor.inputs, (1, 0)):
            is_matrix = isinstance(matrix, Tensor) and matrix.dim() == 2
            if not (is_matrix and matrix.dtype is _TYPES[type][0] and matrix.shape[axis] == k):
                lines = "columns" if axis else "rows"
                raise InputError(f"`{name}` must be a matrix of {type} with {k:,} {lines}")
        if not (a.is_cuda and b.is_cuda):
            raise InputError("the matrices must be on a GPU; `warpproof.run` simulates one")
        if descriptor.target and descriptor.target != (arch := active_architecture()):
            raise InputError(f"the descriptor is for {descriptor.target}, and this GPU is {arch}")

    def _precision(self) -> str:
        """For `tl.dot`, or empty where that cannot do the work."""
        descriptor, knobs = self.descriptor, self.knobs
        if descriptor.instruction not in SCALAR:
            return "tf32" if "tf32" in descriptor.operands else "ieee"
        fits = min(knobs.block_m, knobs.block_n, knobs.block_k) >= _LEAST_DOT
        is_fused = (descriptor.instruction, descriptor.accumulator) == ("fma", "f32")
        # On AMD it would go to the matrix cores.
        return "ieee" if fits and is_fused and active_architecture().startswith("sm_") else ""

    def _sum_parts(self, a: Tensor, b: Tensor, sums: Tensor, rounding: str) -> None:
        descriptor, knobs, m, n = self.descriptor, self.knobs, a.shape[0], b.shape[1]
        rounds_to_tf32 = "tf32" in descriptor.operands and descriptor.operand_rounding != "rz"
        tiles = triton.cdiv(m, knobs.block_m) * triton.cdiv(n, knobs.block_n)
        sum_parts[tiles, len(descriptor.parts)](
            a,
            b,
            sums,
            torch.tensor(self._runs, dtype=torch.int64, device=a.device),
            torch.tensor(self._first_runs, dtype=torch.int32, device=a.device),
            m,
            n,
            *a.stride(),
            *b.stride(),
            A=_TYPES[descriptor.operands[0]][1],
            B=_TYPES[descriptor.operands[1]][1],
            MODE=descriptor.operand_rounding,
            TO_TF32=f"cvt.{descriptor.operand_rounding}.tf32.f32 $0, $1;" if rounds_to_tf32 else "",
            INSTRUCTION=descriptor.instruction,
            PRECISION=self._precision(),
            STEP=descriptor.step,
            ACCUMULATOR=_TYPES[descriptor.accumulator][1],
            STARTS_AT_ZERO=descriptor.starts_at_zero,
            SUM_MODE=rounding,
            ALIGNMENT=math.gcd(_WIDEST_LOAD, *(start for start, *_ in self._runs)),
            BLOCK_M=knobs.block_m,
            BLOCK_N=knobs.block_n,
            BLOCK_K=knobs.block_k,
            num_warps=knobs.num_warps,
            num_stages=knobs.num_stages,
            enable_fp_fusion=descriptor.instruction != "mul+add",
        )
