"""Reads the name that a kernel had in C++ from its mangled name."""

import re
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

_TYPES = {
    "v": "void",
    "b": "bool",
    "c": "char",
    "a": "signed char",
    "h": "unsigned char",
    "s": "short",
    "t": "unsigned short",
    "i": "int",
    "j": "unsigned int",
    "l": "long",
    "m": "unsigned long",
    "x": "long long",
    "y": "unsigned long long",
    "f": "float",
    "d": "double",
}
_HIDDEN_SCOPES = ("_GLOBAL__N", "_INTERNAL_")
_LENGTH = re.compile(r"L?(\d{1,4})")
_LITERAL = re.compile(r"L([a-z])(n?)(\d+)E")
_UNREAD = "<...>"


class SourceName(Struct, frozen=True):
    parts: tuple[str, ...]
    """The namespaces that can be spelled, and then the kernel's own name."""
    arguments: str = ""
    """A template's, as `<float, 256>`."""

    def __str__(self) -> str:
        return "::".join(self.parts) + self.arguments

    def closeness(self, spelling: str) -> int:
        """0 if the spelling means something else, 1 if it leaves out namespaces, and else 2."""
        name, bracket, arguments = "".join(spelling.split()).partition("<")
        if bracket and bracket + arguments != self.arguments.replace(" ", ""):
            return 0
        parts = tuple(name.split("::"))
        if parts in (self.parts, ("", *self.parts)):
            return 2
        return int(self.parts[-len(parts) :] == parts)


def demangled(name: str) -> SourceName:
    """A name that is not mangled, as those of `extern "C"` are not, stands for itself."""
    if not name.startswith("_Z"):
        return SourceName((name,))
    reader = _Reader(name)
    parts = reader.parts(reader.accept("N"))
    if not parts:
        return SourceName((name,))
    try:
        return SourceName(parts, reader.arguments())
    except (ValueError, RecursionError):
        return SourceName(parts, _UNREAD)


def listed(names: Iterable[str]) -> list[str]:
    """Source names, each with the mangled name beside it if only that can pick the kernel."""
    spelled = {name: str(demangled(name)) for name in names}
    uses = Counter(spelled.values())
    unclear = {it for it in uses if uses[it] > 1 or it.endswith(_UNREAD)}
    return [
        f"{it} ({name})" if it != name and it in unclear else it for name, it in spelled.items()
    ]


class _Reader:
    """Knows the Itanium ABI's plain types and integers, and raises ValueError at the rest."""

    def __init__(self, text: str) -> None:
        self.text, self.position = text, len("_Z")

    def accept(self, letter: str) -> bool:
        found = self.text.startswith(letter, self.position)
        self.position += found
        return found

    def parts(self, is_nested: bool) -> tuple[str, ...]:
        parts: list[str] = []
        while (is_nested or not parts) and (length := _LENGTH.match(self.text, self.position)):
            self.position = length.end() + int(length[1])
            parts.append(self.text[length.end() : self.position])
        return tuple(part for part in parts if not part.startswith(_HIDDEN_SCOPES))

    def arguments(self) -> str:
        return f"<{self._list()}>" if self.accept("I") else ""

    def _list(self) -> str:
        items = []
        while not self.accept("E"):
            items.append(self._argument())
        return ", ".join(filter(None, items))

    def _argument(self) -> str:
        if literal := _LITERAL.match(self.text, self.position):
            self.position = literal.end()
            if literal[1] == "b":
                return "false" if literal[3] == "0" else "true"
            return "-" * len(literal[2]) + literal[3]
        if self.accept("J"):
            return self._list()
        if self.accept("P"):
            return f"{self._argument()}*"
        if self.accept("K"):
            inner = self._argument()
            return f"{inner} const" if inner.endswith("*") else f"const {inner}"
        for letter, spelling in _TYPES.items():
            if self.accept(letter):
                return spelling
        if self.accept("L"):  # an enumerator, or an address
            raise ValueError(self.text)
        is_nested = self.accept("N")
        parts, arguments = self.parts(is_nested), self.arguments()
        if not parts or (is_nested and not self.accept("E")):
            raise ValueError(self.text)
        return "::".join(parts) + arguments
