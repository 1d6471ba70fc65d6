"""Tensor maps: what their bytes mean, and which elements a tile covers."""

import math

import numpy as np
from msgspec import Struct

from warpproof.findings import InputError, Verdict
from warpproof.ir.layout import TENSOR_MAP_BYTES, TENSOR_MAP_FIELDS
from warpproof.ir.types import TYPES, Lanes, Type
from warpproof.launch.model import Array, TensorMap

_ELEMENT_TYPES = (
    "u8",
    "u16",
    "u32",
    "s32",
    "u64",
    "s64",
    "f16",
    "f32",
    "f32",
    "f64",
    "bf16",
    "tf32",
    "tf32",
)
_SWIZZLES = (0, 32, 64, 128)


def swizzled(addresses: Lanes, span: int) -> Lanes:
    """Exchanges 16-byte pieces within each row of `span` bytes, as copies and `wgmma` both do."""
    return addresses ^ ((addresses >> 7 & span // 16 - 1) << 4) if span else addresses


class Tiling(Struct, frozen=True):
    """Dimensions run innermost first, and strides count bytes."""

    address: int
    type: Type
    extents: list[int]
    strides: list[int]
    box: list[int]
    steps: list[int]
    swizzle: int
    fills_with_nan: bool

    def refuses(self, corner: list[int], is_load: bool) -> tuple[Verdict, str] | None:
        """Why a box may not start there."""
        if (start := corner[0] * self.strides[0]) % 16:
            return "misaligned", f"a tensor copy's box starts at byte {start}, not a multiple of 16"
        if not is_load and min(corner) < 0:
            where = tuple(reversed(corner))
            return (
                "out-of-bounds",
                f"a tensor copy to global memory starts below zero, at {where}",
            )
        return None

    def tile(self, corner: list[int]) -> tuple[Lanes, Lanes]:
        """The address of each element of the box, in order, and whether it is inside the tensor."""
        addresses, inside = np.array([self.address]), np.array([True])
        for start, extent, stride, size, step in zip(
            corner, self.extents, self.strides, self.box, self.steps
        ):
            indices = np.arange(start, start + size, step)[:, None]
            addresses = (indices * stride + addresses).ravel()
            inside = ((indices >= 0) & (indices < extent) & inside).ravel()
        return addresses, inside


def decode(data: bytes, rank: int) -> Tiling | str:
    """The tiling, or else what is wrong with the map."""
    fields = {
        name: [
            int.from_bytes(data[at : at + size], "little")
            for at in range(offset, offset + size * count, size)
        ]
        for name, (offset, size, count) in TENSOR_MAP_FIELDS.items()
    }
    (element,), (swizzle,) = fields["elemtype"], fields["swizzle_mode"]
    if fields["rank"] != [rank - 1]:
        return f"a copy of rank {rank} through a map of rank {fields['rank'][0] + 1}"
    if (
        element >= len(_ELEMENT_TYPES)
        or swizzle > 3
        or any(fields["interleave_layout"] + fields["swizzle_atomicity"])
    ):
        return "a tensor map with this element type, swizzle or interleave"
    type, box = TYPES[_ELEMENT_TYPES[element]], fields["box_dim"][:rank]
    strides, steps = (
        [type.bits // 8, *fields["global_stride"]][:rank],
        [1, *fields["element_stride"][1:rank]],
    )
    address, row = fields["global_address"][0], box[0] * strides[0]
    if (
        not all(1 <= it <= 256 for it in box + steps)
        or math.prod(box) > 1 << 18
        or max(address, *strides) >> 62
    ):
        return "a tensor map whose box or strides are out of range"
    if any(it % 16 for it in (address, row, *strides[1:])):
        return "a tensor map whose address, strides or rows are not multiples of 16 bytes"
    if swizzle and row != _SWIZZLES[swizzle]:
        return "a swizzled box whose rows are not as long as the swizzle"
    return Tiling(
        address,
        type,
        fields["global_dim"][:rank],
        strides,
        box,
        steps,
        _SWIZZLES[swizzle],
        fields["fill_mode"] != [0],
    )


def encode(tensor_map: TensorMap, array: Array, address: int) -> bytes:
    """The bytes of a map that is passed as a parameter."""
    shape = tensor_map.shape or array.shape
    strides = tensor_map.strides or tuple(
        math.prod(shape[axis + 1 :]) for axis in range(len(shape))
    )
    if not 1 <= len(shape) == len(tensor_map.box) == len(strides) <= 5 or strides[-1] != 1:
        raise InputError(
            f"tensor map of `{array.name}`: give box, shape and strides of one rank, "
            "at most 5, with a last stride of 1"
        )
    if not all(0 <= value < 1 << 32 for value in (*shape, *strides, *tensor_map.box)):
        raise InputError(f"tensor map of `{array.name}`: an extent or a stride is out of range")
    name = (tensor_map.type or array.type or "").replace("i", "s")
    fields = {
        "global_address": [address],
        "global_dim": list(shape[::-1]),
        "global_stride": [stride * array.width for stride in strides[-2::-1]],
        "box_dim": list(tensor_map.box[::-1]),
        "element_stride": [1] * len(shape),
        "rank": [len(shape) - 1],
        "elemtype": [
            _ELEMENT_TYPES.index(name if name in _ELEMENT_TYPES else f"u{8 * array.width}")
        ],
        "swizzle_mode": [_SWIZZLES.index(tensor_map.swizzle)],
        "fill_mode": [int(tensor_map.fill == "nan")],
    }
    data = bytearray(TENSOR_MAP_BYTES)
    for field, values in fields.items():
        offset, size, _ = TENSOR_MAP_FIELDS[field]
        data[offset : offset + size * len(values)] = b"".join(
            value.to_bytes(size, "little") for value in values
        )
    if isinstance(problem := decode(bytes(data), len(shape)), str):
        raise InputError(f"tensor map of `{array.name}`: cannot use {problem}")
    return bytes(data)
