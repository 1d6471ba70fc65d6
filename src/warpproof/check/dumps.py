"""Saves a comparison's conditions, to be decided later. docs/backends.md describes the format."""

import hashlib
import struct
import zlib
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.check.comparison import Pair
from warpproof.check.conditions import Conditions
from warpproof.check.outputs import Output
from warpproof.findings import PASSING, InputError, Report
from warpproof.graph import packing
from warpproof.graph.build import Graph
from warpproof.graph.refs import REFS
from warpproof.graph.store import Source
from warpproof.ir.types import TYPES, Lanes
from warpproof.launch.model import Array

MAGIC, VERSION = b"WARPPROOF-VCS\r\n\x1a", 1
_VOLTA = b"VOLTAVCD"
_START, _LENGTH = struct.Struct("<IQ"), struct.Struct("<I")
"""The version and the size of the header; the size of a block."""
_BLOCK = 1 << 18
_MOST_EXPANSION = 1100
"""More than zlib can achieve."""
_COLUMNS_OF_A_PAIR = 6


class _Source(Struct):
    name: str
    type: str
    length: int
    is_open: bool


class _Header(Struct):
    report: Report
    scope: str
    inputs: list[Array]
    outputs: list[Array] | None
    sources: list[_Source]
    operations: list[packing.Kind]
    lengths: list[int]


def _compressed(column: Lanes) -> list[bytes]:
    """Neighbours differ little, so their differences, byte by byte, are mostly runs."""
    parts = []
    for start in range(0, len(column), _BLOCK):
        steps = np.diff(column[start : start + _BLOCK].astype("<i8"), prepend=0)
        data = zlib.compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes(), 1)
        parts += [_LENGTH.pack(len(data)), data]
    return parts


def encode(conditions: Conditions) -> bytes:
    pairs = conditions.pairs or []
    sides = [side for pair in pairs for side in (pair.reference, pair.candidate)]
    roots = [refs for side in sides for refs in (side.values, side.unwritten)]
    packed, numbers = packing.pack(conditions.graph, np.concatenate([np.zeros(0, REFS), *roots]))
    roots, columns = np.split(numbers, np.cumsum([len(refs) for refs in roots])), packed.columns
    for number, pair in enumerate(pairs):
        is_known = pair.reference.is_known & pair.candidate.is_known
        columns += [pair.indices, is_known, *roots[4 * number : 4 * number + 4]]
    header = _Header(
        replace(conditions.report, seconds=0.0),
        conditions.scope,
        conditions.inputs,
        None if conditions.pairs is None else [pair.array for pair in pairs],
        [
            _Source(own.name, own.type.name, own.length, own.is_open)
            for own in conditions.graph.sources
        ],
        packed.kinds,
        [len(column) for column in columns],
    )
    text = msgspec.msgpack.encode(header)
    blocks = [part for column in columns for part in _compressed(column)]
    data = b"".join([MAGIC, _START.pack(VERSION, len(text)), text, *blocks])
    return data + hashlib.sha256(data).digest()


def read(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            start = file.read(len(MAGIC))
            return start + file.read() if start == MAGIC else start
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(f"{path}: cannot read it: {reason.lower()}") from None


def decode(data: bytes, path: Path) -> Conditions:
    if data.startswith(_VOLTA):
        raise InputError(
            f"{path}: this is Volta's dump; make one with `warpproof compare --dump-vcs`"
        )
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise InputError(f"{path}: this is not a warpproof dump")
    body, at = memoryview(data)[:-32], len(MAGIC) + _START.size
    version, size = _START.unpack_from(data, len(MAGIC)) if len(data) >= at else (VERSION, 0)
    if version > VERSION:
        raise InputError(
            f"{path}: the dump has format {version}, newer than this warpproof's {VERSION}"
        )
    if hashlib.sha256(body).digest() != data[-32:]:
        raise InputError(f"{path}: the dump is cut off or corrupt")
    try:
        header = msgspec.msgpack.decode(body[at : at + size], type=_Header)
        return _conditions(header, _columns(body[at + size :], header.lengths))
    except (ValueError, LookupError, struct.error, zlib.error, msgspec.DecodeError) as error:
        raise InputError(f"{path}: the dump is malformed: {error}") from None


def _columns(data: memoryview, lengths: list[int]) -> list[Lanes]:
    if 8 * sum(map(abs, lengths)) > _MOST_EXPANSION * len(data):
        raise ValueError("it claims more than it holds")
    columns, at = [np.empty(length, REFS) for length in lengths], 0
    for column in columns:
        for start in range(0, len(column), _BLOCK):
            (size,), at = _LENGTH.unpack_from(data, at), at + _LENGTH.size
            planes = zlib.decompressobj().decompress(data[at : at + size], 8 * _BLOCK)
            steps = np.frombuffer(planes, np.uint8).reshape(8, -1).T.copy().view("<i8")
            np.cumsum(steps, out=column[start : start + _BLOCK])
            at += size
    return columns


def _conditions(header: _Header, columns: list[Lanes]) -> Conditions:
    graph, arrays = Graph(), {array.name: array for array in header.inputs}
    for source in header.sources:
        array = arrays.get(source.name, Array(source.name, None, 1, (), "in"))
        graph.add_source(
            Source(source.name, TYPES[source.type], source.length, array.element, source.is_open)
        )
    packing.unpack(graph, packing.Packed(header.operations, columns[:6]))
    if header.outputs is None:
        if header.report.verdict in PASSING:
            raise ValueError("it claims a proof")
        return Conditions(header.report, graph, header.inputs)
    pairs = []
    for number, array in enumerate(header.outputs, 1):
        indices, is_known, *roots = own = columns[6 * number : 6 * number + _COLUMNS_OF_A_PAIR]
        is_inside = not len(indices) or 0 <= indices.min() <= indices.max() < array.length
        is_typed = array.type in TYPES or (array.type is None and array.width in (1, 2, 4, 8))
        if len({len(column) for column in own}) != 1 or not is_inside or not is_typed:
            raise ValueError(f"the elements of `{array.name}` do not fit it")
        packing.check_refs(graph, np.concatenate(roots), graph.size)
        sides = (Output(roots[at], roots[at + 1], is_known != 0, lambda _: None) for at in (0, 2))
        pairs.append(Pair(array, indices, *sides))
    return Conditions(header.report, graph, header.inputs, pairs, header.scope)


def only(conditions: Conditions, names: list[str], path: Path) -> Conditions:
    if conditions.pairs is None or not names:
        return conditions
    known = [pair.array.name for pair in conditions.pairs]
    if missing := set(names) - set(known):
        raise InputError(f"{path}: cannot check `{min(missing)}`: the dump has {', '.join(known)}")
    return replace(
        conditions, pairs=[pair for pair in conditions.pairs if pair.array.name in names]
    )
