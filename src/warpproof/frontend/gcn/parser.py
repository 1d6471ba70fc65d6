"""Reads the kernels of an assembly file, with their descriptors and their metadata."""

import re
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import yaml

from warpproof.findings import InputError
from warpproof.frontend.gcn.entry import Argument, Descriptor
from warpproof.frontend.gcn.lower import PRELOADED, lower
from warpproof.frontend.ptx.syntax import (
    Declaration,
    Function,
    Instruction,
    Label,
    Module,
    Name,
    Scope,
    SourceLine,
)

_LABEL = re.compile(r"([\w.$]+):\s*")
_INSTRUCTION = re.compile(r"([a-z]\w*)(?:\s+(.*))?")
_CALLER = re.compile(r"@\[ (\S+):(\d+):\d+")
_PADDING = re.compile(r"\.p2align\s+8|\.fill\s")
_DATA = (".byte", ".short", ".long", ".int", ".quad", ".inst", ".macro", ".rept", ".irp", ".if")
"""In a kernel's body, these make instructions that we cannot see."""


def parse_text(text: str, path: Path) -> Module:
    return _Parser(text, path).parse()


class _Parser:
    def __init__(self, text: str, path: Path) -> None:
        self.raw, self.path = text.split("\n"), path
        self.module = Module(path, [re.split(";|//", line)[0].strip() for line in self.raw])
        self.settings: dict[str, dict[str, int]] = {}

    def fail(self, line: int, problem: str) -> NoReturn:
        raise InputError(f"{self.path}:{line}: {problem}")

    def parse(self) -> Module:
        module, lines, settings = self.module, self.module.lines, None
        for line in lines:
            directive, rest = (*line.split(None, 1), "", "")[:2]
            if directive == ".amdgcn_target":
                module.target = "".join(re.findall(r"gfx\w+", rest)[:1])
            elif directive == ".file" and (match := re.match(r'(\d+) (".*")', rest)):
                module.files[int(match[1])] = str(Path(*re.findall(r'"(.*?)"', match[2])))
            elif directive == ".amdhsa_kernel":
                settings = self.settings[rest] = {}
            elif directive == ".end_amdhsa_kernel":
                settings = None
            elif settings is not None and re.fullmatch(r"\d{1,10}", rest):
                settings[directive.removeprefix(".amdhsa_")] = int(rest)
        if not module.target:
            self.fail(1, "expected `.amdgcn_target`, with which AMD's assembly begins")
        descriptors = self._descriptors()
        for name, descriptor in descriptors.items():
            module.functions[name] = self._function(name, descriptor)
        module.lowering = partial(lower, descriptors)
        return module

    def _descriptors(self) -> dict[str, Descriptor]:
        lines = self.module.lines
        if ".end_amdgpu_metadata" not in lines or ".amdgpu_metadata" not in lines:
            self.fail(len(lines) - 1, "the file ends before its `.amdgpu_metadata` does")
        start, end = lines.index(".amdgpu_metadata") + 1, lines.index(".end_amdgpu_metadata")
        try:
            loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # all values stay text
            kernels = yaml.load("\n".join(self.raw[start:end]).rstrip(), loader)["amdhsa.kernels"]
            return {it[".name"]: self._descriptor(it) for it in kernels}
        except KeyError as error:
            self.fail(start, f"the metadata needs {error}")
        except (yaml.YAMLError, TypeError, ValueError, AttributeError, RecursionError):
            self.fail(start, "the metadata is not a list of kernels in YAML")

    def _descriptor(self, kernel: dict[str, Any]) -> Descriptor:
        arguments = [
            Argument(
                argument.get(".name", ""),
                argument[".value_kind"],
                int(argument[".offset"]),
                int(argument[".size"]),
            )
            for argument in kernel.get(".args", ())
        ]
        if not all(0 <= it.offset < it.offset + it.size <= 1 << 16 for it in arguments):
            raise ValueError
        limits = {
            "maxntid": (int(kernel.get(".max_flat_workgroup_size", 1024)),),
            "reqntid": tuple(map(int, kernel.get(".reqd_workgroup_size", ()))),
        }
        return Descriptor(self.settings[kernel[".name"]], arguments, limits)

    def _function(self, name: str, descriptor: Descriptor) -> Function:
        if f"{name}:" not in self.module.lines:
            self.fail(1, f"the metadata names `{name}`, but the file has no such label")
        first = self.module.lines.index(f"{name}:") + 1
        parameters = [
            Declaration("param", type, argument.name or f"argument{number}", first, extents=extents)
            for number, argument in enumerate(descriptor.explicit, 1)
            for type, extents in [
                (f"b{8 * argument.size}", ())
                if argument.size in (1, 2, 4, 8)
                else ("b8", (argument.size,))
            ]
        ]
        skips = bool(descriptor.settings.get("user_sgpr_kernarg_preload_length"))
        return Function(
            name, first, True, parameters, [], descriptor.limits, self._body(first, skips)
        )

    def _body(self, first: int, skips: bool) -> Scope:
        """With preloaded arguments, the hardware starts after the padding that follows a stub."""
        body, source = Scope([]), None
        for number, line in enumerate(self.module.lines[first:], first + 1):
            if line.startswith((".Lfunc_end", ".section", ".amdhsa_kernel", ".size", ".rodata")):
                break
            if label := _LABEL.match(line):
                body.statements.append(Label(label[1]))
                line = line[label.end() :]
            if skips and _PADDING.match(line):
                body.statements.append(Label(PRELOADED))
                skips = False
            elif line.startswith(".loc"):
                source = self._source(self.raw[number - 1])
            elif line.startswith(_DATA):
                body.statements.append(
                    Instruction(line.split()[0], (Name(""),), None, number, source)
                )
            elif line and not line.startswith("."):
                if not (match := _INSTRUCTION.fullmatch(line)):
                    self.fail(number, f"expected an instruction, not `{line[:40]}`")
                operands = (Name(match[2] or ""),)
                body.statements.append(Instruction(match[1], operands, None, number, source))
        return body

    def _source(self, line: str) -> SourceLine | None:
        """Only the comment says where a function was inlined."""
        if not (own := re.match(r"\s*\.loc\s+(\d+) (\d+)", line)):
            return None
        caller = None
        for name, number in reversed(_CALLER.findall(line)):
            files = (key for key, it in self.module.files.items() if it.endswith(Path(name).name))
            caller = SourceLine(next(files, -1), int(number), caller)
        return SourceLine(int(own[1]), int(own[2]), caller)
