"""Index tables: where the elements of a matrix lie in registers, and in shared memory."""

from functools import cache

import numpy as np

from warpproof.exec.batch import WARP
from warpproof.exec.nvidia.tensor_maps import swizzled
from warpproof.ir.instructions import Fragment
from warpproof.ir.types import Lanes

WARP_ROWS = 16
"""Each warp's share of a `wgmma`."""


def register_bits(fragment: Fragment) -> int:
    return max(fragment.type.bits, 32)


def shape(fragment: Fragment) -> tuple[int, int, int]:
    """How many matrices one warp holds, and their rows and columns."""
    rows = WARP_ROWS if fragment.layout == "wgmma" else fragment.rows
    return 4 if fragment.layout.startswith("quad") else 1, rows, fragment.columns


@cache
def coordinates(fragment: Fragment) -> tuple[Lanes, Lanes, Lanes]:
    """The matrix, row and column of each element, indexed by [element of a lane, lane]."""
    each, (_, rows, columns) = register_bits(fragment) // fragment.type.bits, shape(fragment)
    element, lane = np.indices((fragment.registers * each, WARP))
    if fragment.layout.startswith("quad"):
        return _quad_coordinates(fragment, element, lane)
    element %= rows * columns // WARP
    register, within, group, thread = element // each, element % each, lane // 4, lane % 4
    if fragment.role == "a":
        across, down = np.divmod(register, rows // 8)
        row, column = 8 * down + group, (4 * across + thread) * each + within
    elif fragment.role == "b":
        across, down = np.divmod(register, rows // (4 * each))
        row, column = (4 * down + thread) * each + within, 8 * across + group
    else:
        across, down = np.divmod(element // 2, rows // 8)
        row, column = 8 * down + group, 8 * across + 2 * thread + element % 2
    return np.zeros_like(lane), row, column


def _quad_coordinates(
    fragment: Fragment, element: Lanes, lane: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """`m8n8k4` on f16 is four products, each by two quads."""
    matrix, high, thread, by_rows = (
        lane // 4 % 4,
        lane // 16 * 4,
        lane % 4,
        fragment.layout == "quad.row",
    )
    if fragment.role == "a":
        return (matrix, thread + high, element) if by_rows else (matrix, element + high, thread)
    if fragment.role == "b":
        return (matrix, thread, element + high) if by_rows else (matrix, element, thread + high)
    if fragment.type.bits == 16:
        return matrix, thread + high, element
    return matrix, (lane & 1) + (element & 2) + high, (element & 4) + (lane & 2) + (element & 1)


@cache
def holders(fragment: Fragment) -> tuple[Lanes, Lanes]:
    """The inverse of `coordinates`: for each place in the matrices, an element and a lane."""
    where = coordinates(fragment)
    element, lane = np.zeros((2, *shape(fragment)), np.int64)
    element[where], lane[where] = np.indices(where[0].shape)
    return element, lane


def descriptor_offsets(descriptor: int, count: int, bits: int, is_transposed: bool) -> Lanes:
    """The offset in shared memory of each element of a `wgmma` operand, by [row or column, k]."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    span, size = (0, 128, 64, 32)[descriptor >> 62], bits // 8
    outer, k = np.indices((count, 256 // bits))
    if not is_transposed:
        along = k * size if span else k * size % 16 + k * size // 16 * leading
        offsets = outer % 8 * (span or 16) + outer // 8 * stride + along
    elif span:
        offsets = (
            outer * size % span + outer * size // span * leading + k % 8 * span + k // 8 * stride
        )
    else:
        offsets = outer * size % 16 + outer * size // 16 * stride + k % 8 * 16 + k // 8 * leading
    phase = (descriptor >> 49 & 7) << 7
    return swizzled(start + offsets - phase, span) + phase
