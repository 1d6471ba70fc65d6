"""The host functions of a .cu file, called from Python with tensors for their pointers."""

import re
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.frontend.cpp.executable import unit_of
from warpproof.frontend.cpp.library import Library
from warpproof.frontend.structs import members_of
from warpproof.frontend.torch.session import Session, untraced
from warpproof.launch.model import Build

_NAME = re.compile(r"[\w:]+(<[\w :<>,*&()+\-]*>)?")


class HostFunctions:
    """They share one process, as they share the file's variables."""

    def __init__(self, file: Path, build: Build) -> None:
        self._file, self._build = file, build
        self._exports: list[str] = []
        """The C++ that wraps each function, for the way that its arguments were given."""
        self._library: Library | None = None
        self._caller: weakref.ref[Session] | None = None

    def call(self, host: Session, name: str, arguments: Sequence[Any]) -> Any:
        if not _NAME.fullmatch(name):
            raise InputError(f"{self._file}: `{name}` is not a function's name")
        export = f"warpproof::wrap_filling({', '.join([name, *map(_filler, arguments)])})"
        if export not in self._exports:
            self._exports.append(export)
            self._library = None
            if self._caller and self._caller() is host:
                host.record.is_to_be_repeated = True
                raise host.refusal(f"`{name}` was not yet built when its file first ran")
        self._caller = weakref.ref(host)
        with untraced():
            library = self._built()
        try:
            number = str(self._exports.index(export))
            return library.call(number, host.arch, list(map(_plain, arguments)), {})
        except TypeError as error:
            raise TypeError(str(error).replace(f"{number}()", f"{name}()", 1)) from None
        finally:
            if host.stop and host.stop.finding.verdict == "error":  # it may be a wrong name
                self._exports, self._library = [], None

    def _built(self) -> Library:
        lines = (f'warpproof::publish("{at}", {it});' for at, it in enumerate(self._exports))
        ending = (
            '\n#include "warpproof/filling.h"\n'
            f"static warpproof::AtStart warpproof_exports([] {{ {' '.join(lines)} }});\n"
        )
        relaxed = "--expt-relaxed-constexpr", "--extended-lambda"
        build = replace(self._build, flags=(*relaxed, *self._build.flags))
        unit = unit_of(self._file, build, ending)
        if not (self._library and self._library.units == [unit]):  # the file may have been edited
            self._library = Library(self._file.name, [unit])
        return self._library


def _filler(value: Any) -> str:
    """A lambda that sets a C++ variable from such a value. The compiler knows the fields' types."""
    if (members := members_of(value)) is None:
        return "warpproof::fill"
    if is_positional := all(type(key) is int for key in members):
        fields = [f"field{at}" for at in range(len(members))]
    elif wrong := [key for key in members if not str(key).isidentifier()]:
        raise InputError(f"`{wrong[0]}` is not the name of a field")
    else:
        fields = [f"whole.{key}" for key in members]
    lines = [f"auto& [{', '.join(fields)}] = whole;"] if members and is_positional else []
    for at, (field, member) in enumerate(zip(fields, members.values())):
        lines.append(f"{_filler(member)}({field}, value.items[{at}]);")
    return f"[](auto& whole, const warpproof::Value& value) {{ {' '.join(lines)} }}"


def _plain(value: Any) -> Any:
    return value if (members := members_of(value)) is None else list(map(_plain, members.values()))


_known: dict[tuple[Path, Build], HostFunctions] = {}


def host_functions(file: Path, build: Build) -> HostFunctions:
    return _known.setdefault((file, build), HostFunctions(file, build))
