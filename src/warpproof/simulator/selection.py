"""The spellings that pick threads, lines and memory, in filters and in the debugger."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from msgspec import Struct

from warpproof.exec.batch import Batch, coordinates
from warpproof.findings import InputError, Location
from warpproof.ir.program import Program, source_name
from warpproof.ir.types import Lanes
from warpproof.launch import arg_syntax
from warpproof.launch.model import Array, Triple

Spans = list[tuple[int, int]]
"""Each with its first and its last."""
_MEMORY = re.compile(r"([\w.$]+)(?:\[([^\]]+)\]|\+(\w+))?")


def spans(text: str, what: str) -> Spans:
    """`3`, `0-7` or `0,32-63`."""
    if not re.fullmatch(r"\d{1,18}(-\d{1,18})?(,\d{1,18}(-\d{1,18})?)*", text, re.ASCII):
        raise InputError(f"{what}: `{text}` should read like 3, 0-7 or 0,32-63")
    return [(int(it.partition("-")[0]), int(it.rpartition("-")[2])) for it in text.split(",")]


def within(numbers: Lanes, chosen: Spans) -> Lanes:
    return np.asarray(np.any([(low <= numbers) & (numbers <= high) for low, high in chosen], 0))


def block(text: str) -> Triple:
    if isinstance(found := arg_syntax.blocks(text), str):
        raise InputError(f"block: `{text}` should read like 2 or 2,1,0")
    return found


def line(text: str) -> Callable[[Location], bool]:
    """`42` is a line of PTX. `softmax.cu:26` is one of the file that it names. `40-50` is many."""
    file, _, numbers = text.rpartition(":")
    chosen, name = spans(numbers, "line"), Path(file).name

    def matches(location: Location) -> bool:
        is_source = bool(name) and Path(location.source_file or "").name == name
        number = location.source_line or 0 if is_source else location.line
        is_here = is_source or name in ("", Path(location.file).name)
        return is_here and any(low <= number <= high for low, high in chosen)

    return matches


def locations(programs: Iterable[Program]) -> list[Location]:
    blocks = (block for program in programs for block in program.blocks)
    return [it.location for block in blocks for it in (*block.body, block.last)]


class Region(Struct, frozen=True):
    """`x`, `x[2,5]`, `x[13]` by flat index, or `x+52` by byte."""

    name: str
    index: tuple[int, ...] | None = None
    byte: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Region":
        if not (match := _MEMORY.fullmatch(text.replace(" ", ""))):
            raise InputError(f"`{text}` should read like x, x[2,5] or x+52")
        what = f"`{text}`"
        index = match[2] and tuple(arg_syntax.integer(it, what) for it in match[2].split(","))
        return cls(
            match[1], index or None, arg_syntax.integer(match[3], what) if match[3] else None
        )

    def extent(self, shape: tuple[int, ...], width: int) -> tuple[int, int]:
        """Its first byte and its size."""
        length = int(np.prod(shape))
        if self.index is None:
            start, size = (0, length * width) if self.byte is None else (self.byte, 1)
        elif len(self.index) == 1:
            start, size = self.index[0] * width, width
        elif len(self.index) == len(shape) and all(0 <= at < n for at, n in zip(self.index, shape)):
            start, size = int(np.ravel_multi_index(self.index, shape)) * width, width
        else:
            start, size = -1, 0
        if not 0 <= start < length * width:
            extents = ",".join(map(str, shape))
            raise InputError(
                f"that is outside `{self.name}[{extents}]`, which has {length * width:,} bytes"
            )
        return start, size

    def check(self, arrays: Iterable[Array], programs: Iterable[Program]) -> None:
        """Refuses now what no access could ever match."""
        named = {it.name: it for it in arrays}
        known = [*named, *(source_name(it.name) for p in programs for it in p.variables)]
        if self.name not in known:
            names = ", ".join(dict.fromkeys(known)) or "none"
            raise InputError(f"no array or variable is named `{self.name}`; there are: {names}")
        if self.name in named:
            self.in_array(named[self.name])

    def in_array(self, array: Array) -> tuple[int, int]:
        return self.extent(array.shape, array.width)


def block_of(batch: Batch, lane: int) -> Triple:
    return coordinates(batch.blocks[lane // batch.stride], batch.launch.grid)
