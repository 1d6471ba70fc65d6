"""Saves a comparison's conditions, to be decided later. docs/backends.md describes the format."""

import hashlib
import struct
import zlib
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from warpproof.check.context import Context
from warpproof.check.outputs import Output, Pair
from warpproof.check.subject import Check, Execution, Variant
from warpproof.findings import PASSING, Coverage, Finding, InputError, Report
from warpproof.graph import packing
from warpproof.graph.build import Graph
from warpproof.graph.refs import REFS
from warpproof.graph.store import Source
from warpproof.ir.types import TYPES, Lanes
from warpproof.launch.model import Array
from warpproof.result import Result

MAGIC, VERSION = b"WARPPROOF-VCS\r\n\x1a", 2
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
    needed: tuple[int, int] | None = None


class _Header(Struct):
    report: Report
    inputs: list[Array]
    outputs: list[Array] | None
    sources: list[_Source]
    operations: list[packing.Kind]
    lengths: list[int]
    coverage: Coverage = Coverage()
    if_proved: Finding | None = None
    if_different: Finding | None = None
    checks_floats: bool = False
    is_as_computed: bool = False
    scope: str | None = None
    """Format 1 has this sentence in the place of `coverage`."""


def _compressed(column: Lanes) -> list[bytes]:
    """Neighbours differ little, so their differences, byte by byte, are mostly runs."""
    parts = []
    for start in range(0, len(column), _BLOCK):
        steps = np.diff(column[start : start + _BLOCK].astype("<i8"), prepend=0)
        data = zlib.compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes(), 1)
        parts += [_LENGTH.pack(len(data)), data]
    return parts


def encode(variant: Variant, context: Context, outcome: Execution | Result) -> bytes:
    execution = outcome if isinstance(outcome, Execution) else Execution([], Coverage())
    graph, pairs = context.graph, execution.pairs
    sides = [side for pair in pairs for side in (pair.reference, pair.candidate)]
    roots = [refs for side in sides for refs in (side.values, side.unwritten)]
    packed, numbers = packing.pack(graph, np.concatenate([np.zeros(0, REFS), *roots]))
    roots, columns = np.split(numbers, np.cumsum([len(refs) for refs in roots])), packed.columns
    for number, pair in enumerate(pairs):
        is_known = pair.reference.is_known & pair.candidate.is_known
        columns += [pair.indices, is_known, *roots[4 * number : 4 * number + 4]]
    header = _Header(
        replace(context.report, seconds=0.0),
        variant.inputs(context),
        [pair.array for pair in pairs] if execution is outcome else None,
        [_Source(it.name, it.type.name, it.length, it.is_open, it.needed) for it in graph.sources],
        packed.kinds,
        [len(column) for column in columns],
        execution.coverage,
        execution.if_proved,
        execution.if_different,
        context.options.checks_floats,
        execution.is_as_computed,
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


def decode(data: bytes, path: Path) -> "Dump":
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
        return Dump(header, _columns(body[at + size :], header.lengths))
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


class Dump(Variant):
    """A subject whose sides have already run."""

    def __init__(self, header: _Header, columns: list[Lanes]) -> None:
        self.name, self._header, self._graph = header.report.name, header, Graph()
        arrays = {array.name: array for array in header.inputs}
        self._graph.ranges.update(header.coverage.limits)
        self.mode = "floats" if header.checks_floats else "reals"
        for name, type, length, is_open, needed in map(astuple, header.sources):
            array = arrays.get(name, Array(name, None, 1, (), "in"))
            self._graph.add_source(
                Source(name, TYPES[type], length, array.element, is_open, needed=needed)
            )
        packing.unpack(self._graph, packing.Packed(header.operations, columns[:6]))
        if header.outputs is None and header.report.verdict in PASSING:
            raise ValueError("it claims a proof")
        self.pairs = [
            self._pair(array, columns[6 * number : 6 * number + _COLUMNS_OF_A_PAIR])
            for number, array in enumerate(header.outputs or (), 1)
        ]

    def _pair(self, array: Array, columns: list[Lanes]) -> Pair:
        indices, is_known, *roots = columns
        is_inside = not len(indices) or 0 <= indices.min() <= indices.max() < array.length
        is_typed = array.type in TYPES or (array.type is None and array.width in (1, 2, 4, 8))
        if len({len(column) for column in columns}) != 1 or not is_inside or not is_typed:
            raise ValueError(f"the elements of `{array.name}` do not fit it")
        packing.check_refs(self._graph, np.concatenate(roots), self._graph.size)
        sides = (Output(roots[at], roots[at + 1], is_known != 0, lambda _: None) for at in (0, 2))
        return Pair(array, indices, *sides)

    def explore(self, check: Check) -> Report:
        return check(self) if self._header.outputs is not None else self._header.report

    def execute(self, context: Context) -> Execution:
        header, stored, coverage = self._header, self._header.report, self._header.coverage
        context.use(self._graph)
        context.report = replace(stored, profile=stored.profile if context.options.profile else {})
        record, remarks = context.record, (stored.assumptions, stored.warnings, stored.notes)
        record.assumptions, record.warnings, record.notes = map(dict.fromkeys, remarks)
        if header.scope not in (None, "over the whole grid"):
            coverage = Coverage(blocks=stored.blocks)
        ends = header.if_proved, header.if_different
        return Execution(
            self.pairs, coverage, True, (), *ends, is_as_computed=header.is_as_computed
        )

    def inputs(self, context: Context) -> list[Array]:
        return self._header.inputs
