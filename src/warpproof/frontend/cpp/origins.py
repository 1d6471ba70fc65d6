"""From a line of generated C++, or an address in its executable, to the user's own line."""

import linecache
import re
import subprocess
import weakref
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from warpproof.findings import Location

_LAST_ADDRESS = 1 << 32
"""Shared libraries lie above it."""
_STUB = ".stub.c"


class Origin(Struct, frozen=True):
    """Where the text of a generated file is in the user's Python."""

    generated: str
    file: str
    lines: tuple[int, ...]

    @staticmethod
    def of(generated: Path, text: str, file: str) -> "Origin | None":
        """None if the text comes from somewhere else."""
        own = [line.strip() for line in text.split("\n")]
        written = [line.strip() for line in linecache.getlines(file)]
        matches = SequenceMatcher(None, own, written, autojunk=False).get_matching_blocks()
        blocks = [
            it for it in matches if any(re.search(r"\w", line) for line in own[it.a :][: it.size])
        ]
        if not blocks:
            return None
        # A line that an f-string has changed keeps its distance from the last that matched.
        shifts = {block.a: block.b - block.a for block in blocks}
        lines, shift = [], shifts[blocks[0].a]
        for at in range(len(own)):
            shift = shifts.get(at, shift)
            lines.append(max(at + shift + 1, 1))
        return Origin(str(generated), file, tuple(lines))

    def line(self, number: int | str) -> int:
        return self.lines[min(int(number), len(self.lines)) - 1] if int(number) else 0

    def in_log(self, log: str) -> str:
        place = re.escape(self.generated) + r"(?:([:(])(\d+))?"
        return re.sub(
            place, lambda it: self.file + (f"{it[1]}{self.line(it[2])}" if it[1] else ""), log
        )

    def in_ptx(self, ptx: str, number: int) -> str:
        """`number` is that of its `.file`."""
        place = rf"((?:\.loc|inlined_at)\s+{number} )(\d+)"
        return re.sub(place, lambda it: f"{it[1]}{self.line(it[2])}", ptx)


class Symbolizer:
    def __init__(self, executable: Path, own: Iterable[Path], origins: Iterable[Origin]) -> None:
        self._executable, self._own = executable, set(map(str, own))
        self._origins = {it.generated: it for it in origins}
        self._known: dict[int, list[tuple[str, str]]] = {}
        self._tool: subprocess.Popen[str] | None = None

    def location(self, callers: Sequence[int]) -> Location | None:
        """The innermost of the user's lines."""
        places = [place for it in callers if it < _LAST_ADDRESS for place in self._places(it - 1)]
        stubs = [at for at, (file, _) in enumerate(places) if file.endswith(_STUB)]
        # After nvcc's stubs comes the kernel's own name, and then the line that launches it.
        for file, number in places[stubs[-1] + 2 if stubs else 0 :]:
            if file in self._own and number.isdigit():
                origin = self._origins.get(file)
                file, line = (origin.file, origin.line(number)) if origin else (file, int(number))
                return Location(file, line, linecache.getline(file, line).strip(), file, line)
        return None

    def _places(self, address: int) -> list[tuple[str, str]]:
        """With the lines that it is inlined into."""
        if address not in self._known:
            tool = self._tool = self._tool or self._started()
            assert tool.stdin and tool.stdout
            print(hex(address), "0", sep="\n", file=tool.stdin, flush=True)  # 0 marks the end
            lines = iter(tool.stdout.readline, "")
            answer = list(takewhile(lambda line: not re.fullmatch(r"0x0+\n", line), lines))
            next(lines, None)
            places = (
                line.partition(" (discriminator")[0].strip().rpartition(":") for line in answer[1:]
            )
            self._known[address] = [(file, number) for file, _, number in places]
        return self._known[address]

    def _started(self) -> "subprocess.Popen[str]":
        command = ["addr2line", "--addresses", "--inlines", "-e", str(self._executable)]
        tool = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="surrogateescape",
        )
        weakref.finalize(self, _end, tool)
        return tool


def _end(tool: "subprocess.Popen[str]") -> None:
    with tool:
        tool.kill()
