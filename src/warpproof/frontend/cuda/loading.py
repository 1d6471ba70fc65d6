"""Loads a file of PTX or of CUDA, and finds a kernel in it by the name that the user knows."""

import re
from pathlib import Path

from warpproof.findings import InputError
from warpproof.frontend.ptx.parser import parse_text
from warpproof.frontend.ptx.syntax import Function, Module
from warpproof.ir.mangling import demangled, listed
from warpproof.launch.model import Build
from warpproof.runtime.text import read_text

SUFFIXES = (".cu", ".cuh")

Modules = dict[tuple[Path, Build, str | None], Module]
"""What was loaded before, by file, build and the instance of a template that was asked for."""

_INSTANCE = r"[\w :]+<[\w :<>,*&()+\-/%|~!.]*>"
_COMMENT = r"//[^\n]*|/\*(?s:.*?)\*/"
_TEMPLATE = r"\btemplate\s*<[^;{}]*?\b__global__\b([^;{}]*)"


def is_cuda(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def parse_assembly(text: str, file: Path) -> Module:
    """PTX, or AMD's assembly."""
    if file.suffix.lower() == ".amdgcn" or ".amdgcn_target" in text[:4096].split():
        from warpproof.frontend.gcn import parser

        return parser.parse_text(text, file)
    return parse_text(text, file)


def load_file(file: Path, build: Build) -> Module:
    """The file's PTX, with only those instances of templates that the file itself makes."""
    return _load(file, build, None, {})


def load_module(
    file: Path, kernel: str | None, build: Build, loaded: Modules | None = None
) -> tuple[Module, Function]:
    """The kernel of that name, by default the first, and its module. `loaded` is added to."""
    loaded = {} if loaded is None else loaded
    if not is_cuda(file):
        module = _load(file, Build(), None, loaded)
        return module, module.entry(kernel)
    if kernel is not None and "<" in kernel:
        return _instantiate(file, kernel.strip(), build, loaded)
    module = _load(file, build, None, loaded)
    matches = module.entries[:1] if kernel is None else module.entries_named(kernel)
    # Whichever instance the file happens to make may not be the one that the user means.
    if len(matches) == 1 and (
        kernel in (None, matches[0].name) or not demangled(matches[0].name).arguments
    ):
        return module, matches[0]
    raise _not_found(file, module, kernel, matches)


def _load(file: Path, build: Build, instance: str | None, loaded: Modules) -> Module:
    key = file, build, instance
    if key not in loaded:
        if is_cuda(file):
            from warpproof.frontend.cuda.build import compile_module  # PTX need not wait for it

            loaded[key] = compile_module(file, build, instance)
        else:
            loaded[key] = parse_assembly(read_text(file), file)
    return loaded[key]


def _instantiate(file: Path, kernel: str, build: Build, loaded: Modules) -> tuple[Module, Function]:
    from warpproof.frontend.cuda.compilers import CompileError

    if not re.fullmatch(_INSTANCE, kernel) or re.search(_COMMENT, kernel):
        raise InputError(f"{file}: `{kernel}` is not a kernel's name, such as `reduce<float, 256>`")
    try:
        module = _load(file, build, kernel, loaded)
    except CompileError as error:
        # If the file compiles without the request, then the request is at fault.
        module = _load(file, build, None, loaded)
        if len(matches := module.entries_named(kernel)) == 1:  # in a namespace that was left out
            return module, matches[0]
        raise InputError(
            f"{file}: cannot instantiate `{kernel}`; there are: {_known(file, module)}\n{error.log}"
        ) from None
    return module, module.entries[0]


def _not_found(
    file: Path, module: Module, kernel: str | None, matches: list[Function]
) -> InputError:
    templates, known = _templates(file), _known(file, module)
    if kernel is None:
        is_template = bool(templates)
        kernel = templates[0] if templates else None
    elif matches:
        is_template = all(demangled(it.name).arguments for it in matches)
    else:
        is_template = kernel.rpartition("::")[2] in templates
    if kernel is None:
        return InputError(f"{file}: the file has no kernel (no `__global__` function)")
    if is_template:
        return InputError(
            f"{file}: `{kernel}` is a template, so name it with its arguments, "
            f"as `{kernel}<...>`; there are: {known}"
        )
    if matches:
        names = ", ".join(listed(it.name for it in matches))
        return InputError(f"{file}: several kernels match `{kernel}`; there are: {names}")
    return InputError(f"{file}: no kernel is named `{kernel}`; there are: {known}")


def _known(file: Path, module: Module) -> str:
    made = {demangled(it.name).parts[-1:] for it in module.entries}
    others = [f"{name}<...>" for name in _templates(file) if (name,) not in made]
    return ", ".join(listed(it.name for it in module.entries) + others) or "none"


def _templates(file: Path) -> list[str]:
    """A template leaves nothing in PTX until it is instantiated. This guess serves messages."""
    names = []
    for declaration in re.findall(_TEMPLATE, re.sub(_COMMENT, " ", read_text(file))):
        called = re.findall(r"\b(?!__)([A-Za-z_]\w*)\s*\(", declaration)
        names += called[:1]
    return list(dict.fromkeys(names))
