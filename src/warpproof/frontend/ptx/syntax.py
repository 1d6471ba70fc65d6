"""A PTX module as it was written, whether or not its instructions are modelled."""

from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from warpproof.findings import InputError, Location
from warpproof.ir.mangling import demangled, listed
from warpproof.ir.program import Program


class Name(Struct, frozen=True):
    """A register, variable, label or function, as in `!%p1`, `table+8` or `generic(table)`."""

    text: str
    prefix: str = ""
    offset: int = 0
    index: int = 0
    """The `3` of `table[3]`, which counts elements where `offset` counts bytes."""
    byte: int | None = None
    """An initialiser's `0xFF00(table)` picks one byte of the address."""


class FloatBits(Struct, frozen=True):
    """A literal such as `0f3F800000`."""

    bits: int
    width: int


class Address(Struct, frozen=True):
    base: Name | None
    offset: int
    rest: tuple["Operand", ...] = ()
    """The coordinates in `[map, {x, y}]`."""


class Items(Struct, frozen=True):
    """A vector `{a, b}`, a call's list `(a, b)`, or the two results `a|b`."""

    bracket: str
    items: tuple["Operand", ...]


Operand = Name | int | float | FloatBits | Address | Items


class SourceLine(Struct, frozen=True):
    file: int
    line: int
    inlined_at: "SourceLine | None"


class Instruction(Struct, frozen=True):
    opcode: str
    operands: tuple[Operand, ...]
    guard: Name | None
    line: int
    source: SourceLine | None


class Label(Struct, frozen=True):
    name: str
    targets: tuple[str, ...] = ()
    """The list of a `.branchtargets` directive."""


class Declaration(Struct, frozen=True):
    space: str
    type: str
    name: str
    line: int
    vector: int = 1
    alignment: int | None = None
    count: int | None = None
    """The `N` of `%r<N>`."""
    extents: tuple[int | None, ...] = ()
    initialiser: Operand | None = None
    is_extern: bool = False

    def __str__(self) -> str:
        return f".{self.type} {self.name}" + "".join(f"[{n or ''}]" for n in self.extents)


class Scope(Struct, frozen=True):
    statements: list["Instruction | Label | Declaration | Scope"]

    def instructions(self) -> Iterator[Instruction]:
        for statement in self.statements:
            if isinstance(statement, Scope):
                yield from statement.instructions()
            elif isinstance(statement, Instruction):
                yield statement


class Function(Struct, frozen=True):
    name: str
    line: int
    is_entry: bool
    parameters: list[Declaration]
    results: list[Declaration]
    directives: dict[str, tuple[int, ...]]
    body: Scope | None


_LIBRARY_FOLDERS = ("/include/", "/site-packages/", "/triton/language/")


class Module(Struct):
    path: Path
    lines: list[str]
    version: str = ""
    target: str = ""
    address_size: int = 64
    functions: dict[str, Function] = {}
    variables: dict[str, Declaration] = {}
    files: dict[int, str] = {}
    programs: dict[str, Program] = {}
    """The kernels that have been lowered."""
    own_files: frozenset[int] = frozenset()
    """Those known to be the user's, even if their folder is named like a library's."""
    ptxas_options: tuple[str, ...] = ()
    """Those that it is known to be assembled with."""
    lowering: "Callable[[Module, Function, bool], Program] | None" = None
    """For AMD's assembly. It is told whether the kernel is wanted as it is written."""
    registers: Callable[[], dict[str, int]] = dict
    """For CUDA source, how many ptxas gives a thread of each kernel. Asking assembles it."""
    first_variable: int = 0
    """Its variables are numbered from here, so that linked modules give theirs other addresses."""
    origins: dict[tuple[str, int], tuple[str, int]] = {}
    """For a line of generated source, the user's line that it was made from."""

    @property
    def entries(self) -> list[Function]:
        return [it for it in self.functions.values() if it.is_entry and it.body is not None]

    def entry(self, name: str | None) -> Function:
        """The kernel of that name, in PTX or in C++. By default, the first."""
        entries = self.entries
        if not entries:
            raise InputError(f"{self.path}: the file has no kernel (no `.entry`)")
        matches = entries[:1] if name is None else self.entries_named(name)
        if len(matches) == 1:
            return matches[0]
        problem = "several kernels match" if matches else "no kernel is named"
        names = ", ".join(listed(it.name for it in matches or entries))
        raise InputError(f"{self.path}: {problem} `{name}`; there are: {names}")

    def entries_named(self, name: str) -> list[Function]:
        """A name in full hides those that only end with it."""
        ranked = [(demangled(it.name).closeness(name), it) for it in self.entries]
        best = max((closeness for closeness, _ in ranked), default=0)
        exact = [it for it in self.entries if it.name == name]
        return exact or [it for closeness, it in ranked if closeness == best > 0]

    def location(self, line: int, source: SourceLine | None = None) -> Location:
        text = " ".join(self.lines[line - 1].partition("//")[0].split())
        # A line of the user's own file says more than one of a header that it inlined.
        while source and source.inlined_at and (self._is_library(source.file) or not source.line):
            source = source.inlined_at
        if source is None or not source.line or source.file not in self.files:
            return Location(str(self.path), line, text)
        place = self.files[source.file], source.line
        return Location(str(self.path), line, text, *self.origins.get(place, place))

    def _is_library(self, file: int) -> bool:
        name = self.files.get(file, "").replace("\\", "/")
        return file not in self.own_files and any(folder in name for folder in _LIBRARY_FOLDERS)
