"""Checks a launch against its kernel, and lays its arguments out in parameter memory."""

import math

import numpy as np

from warpproof.exec.nvidia import tensor_maps
from warpproof.exec.setup.inputs import Inputs, encoded
from warpproof.findings import InputError, count
from warpproof.graph.refs import REFS
from warpproof.ir import layout
from warpproof.ir.program import Program, Variable
from warpproof.ir.types import F16, F32, F64, TYPES, U32, UNSIGNED, Lanes, Type
from warpproof.launch.gpus import MAX_BLOCK, MAX_THREADS
from warpproof.launch.model import (
    Array,
    Computed,
    Launch,
    Parameter,
    Pointer,
    Scalar,
    Structure,
    Symbol,
    TensorMap,
)

_FLOATS = {2: F16, 4: F32, 8: F64}

Piece = tuple[int, int, int]
"""An offset, a size in bytes, and a ref."""


def check_launch(program: Program, launch: Launch) -> None:
    where, threads = f"{launch.file}: `{program.name}`", math.prod(launch.block)
    if threads > MAX_THREADS:
        raise InputError(
            f"{where}: a block of {threads:,} threads is past the limit of {MAX_THREADS:,}"
        )
    if launch.block[2] > MAX_BLOCK[2] and not program.wave:
        raise InputError(f"{where}: a block has at most {MAX_BLOCK[2]} threads along z")
    required, most = program.directives.get("reqntid"), program.directives.get("maxntid")
    if required and (*required, 1, 1)[:3] != launch.block:
        wanted, given = (",".join(map(str, extents)) for extents in (required, launch.block))
        raise InputError(f"{where} needs a block of {wanted} (`.reqntid`), not {given}")
    if most and threads > math.prod(most):
        raise InputError(
            f"{where} allows {math.prod(most)} threads in a block (`.maxntid`), not {threads}"
        )
    if launch.dynamic_shared > layout.MAX_VARIABLE_BYTES:
        raise InputError(f"{where}: dynamic shared memory is past the limit of 1 MiB")
    if len(launch.parameters) != len(program.parameters):
        raise InputError(
            f"{launch.file}: {count(len(launch.parameters), 'parameter')} given, "
            f"but the kernel takes {len(program.parameters)}: {program.signature}"
        )


def argument(
    inputs: Inputs, program: Program, position: int, given: Parameter
) -> tuple[int, Lanes]:
    """The width of a parameter's cells, and the cells. Padding is unwritten."""
    declared, graph = program.parameters[position], inputs.graph
    size = declared.size or 0
    try:
        pieces = _pieces(inputs, given, declared)
    except InputError as error:
        raise InputError(
            f"parameter {position + 1}: {error}; the kernel is {program.signature}"
        ) from None
    width = math.gcd(8, size, *(number for piece in pieces for number in piece[:2]))
    padding = graph.add_origin(
        "uninitialized", lambda at: f"byte {at} of `{declared.name}`, which no field was given for"
    )
    cells = padding + np.arange(0, size, width)
    for offset, length, ref in pieces:
        parts = graph.split(np.array([ref], REFS), 8 * length, 8 * width)
        cells[offset // width : (offset + length) // width] = np.concatenate(parts)
    return width, cells


def pointers_in(inputs: Inputs, address: int, width: int, cells: Lanes) -> dict[int, Array]:
    """The arrays that a parameter points into, by where in the parameters' space it does."""
    if len(cells) * width % 8:
        return {}
    arrays = {layout.allocation_key(at): name for name, at in inputs.addresses.items()}
    words = np.maximum(cells, 0).astype(f"<u{width}").view("<u8").tolist()
    keys = {address + 8 * at: layout.allocation_key(it) for at, it in enumerate(words)}
    return {at: inputs.arrays[arrays[key]] for at, key in keys.items() if key in arrays}


def _pieces(inputs: Inputs, given: Parameter, declared: Variable) -> list[Piece]:
    size = declared.size or 0
    if isinstance(given, Scalar) and isinstance(given.value, float) and declared.is_integer:
        raise InputError("it is an integer, not a float")
    if not isinstance(given, Structure):
        pieces = _field(
            inputs,
            given,
            declared.type if declared.type.bits == 8 * size <= 64 else UNSIGNED.get(8 * size),
        )
        if (length := sum(piece[1] for piece in pieces)) != size:
            raise InputError(f"it has {size} bytes, but the value given has {length}")
        return pieces
    pieces, end = [], 0
    for offset, field in given.fields:
        parts = _field(inputs, field, U32)
        # CUDA 13 aligns a map to 128 bytes, and CUDA 12 to 64. The struct's address shows which.
        alignment = max(math.gcd(declared.address, 128), 64)
        alignment = alignment if isinstance(field, TensorMap) else parts[0][1]
        start = -(-end // alignment) * alignment if offset is None else offset
        if start < end:
            raise InputError(f"the field at byte {start} overlaps the one before it")
        pieces += [(start + at, length, ref) for at, length, ref in parts]
        end = sum(pieces[-1][:2])
    if end > size:
        raise InputError(f"it has {size} bytes, but the fields given take {end}")
    return pieces


def _address(inputs: Inputs, pointer: Pointer) -> int:
    if pointer.array not in inputs.arrays:
        raise InputError(
            f"no array is named `{pointer.array}`; there are: {', '.join(inputs.arrays) or 'none'}"
        )
    if abs(pointer.offset) >> (layout.REGION_BITS - 2):
        raise InputError(f"the offset {pointer.offset} is out of range")
    return inputs.addresses[pointer.array] + pointer.offset


def _field(inputs: Inputs, given: Parameter, declared: Type | None) -> list[Piece]:
    if isinstance(given, TensorMap):
        address = _address(inputs, given.pointer)
        data = tensor_maps.encode(given, inputs.arrays[given.pointer.array], address)
        return [(4 * n, 4, word) for n, word in enumerate(np.frombuffer(data, "<u4").tolist())]
    if declared is None or isinstance(given, Structure):
        raise InputError("it is a struct, so write struct:FIELD,FIELD,... or tensormap:...")
    if isinstance(given, Computed):
        return [(0, 4, given.ref)]
    if isinstance(given, Pointer):
        if declared.is_float:
            raise InputError(f"it is a {declared}, not a pointer")
        return [(0, 8, _address(inputs, given))]
    type = TYPES[given.type] if given.type else declared
    if isinstance(given, Symbol):
        return [
            (0, type.bits // 8, inputs.symbol(given.name, type, not (given.type or type.is_float)))
        ]
    if isinstance(given.value, float) and not type.is_float:
        if type.bits < 16:
            raise InputError("it is an integer, not a float")
        type = _FLOATS[type.bits // 8]
    if type.is_float and not isinstance(given.value, float):
        raise InputError(f"it is a {type}, so write float:{given.value}")
    return [
        (0, type.bits // 8, inputs.graph.as_ref(encoded((given.value,), type, "the value").item()))
    ]
