"""Builds what `torch.utils.cpp_extension` is asked to, with our headers and runtime."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from msgspec.structs import replace
from torch.utils import cpp_extension

from warpproof.findings import InputError
from warpproof.frontend.cpp.executable import unit_of
from warpproof.frontend.cpp.library import Export, Instance, Library, Overload, Refuse
from warpproof.frontend.cpp.origins import Origin
from warpproof.frontend.cpp.toolchain import Unit
from warpproof.frontend.cuda.includes import Sources
from warpproof.frontend.torch import placement
from warpproof.frontend.torch.frames import is_users, stack_from
from warpproof.frontend.torch.likeness import tensors_in
from warpproof.frontend.torch.session import untraced
from warpproof.frontend.torch.tracing import FROM_EXTENSIONS
from warpproof.launch.model import Build

_INLINE = Path("/inline")
"""Where generated files seem to be, so that the cache finds them again."""
_FOR_ANY_DEVICE = ("CompositeExplicitAutograd", "CompositeImplicitAutograd")
_IN_SCHEMAS = {"number": "Scalar", "ScalarType": "int", "SymInt": "int"}
_registered: dict[str, list[torch.library.Library]] = {}
"""By the extension's name."""


def _words(flags: Sequence[str] | None) -> list[str]:
    """PyTorch joins them into a command for a shell."""
    try:
        return shlex.split(" ".join(flags or ()))
    except ValueError as error:
        raise InputError(f"the compiler's flags cannot be read: {error}") from None


def _for_host(flag: str) -> list[str]:
    is_ours = flag.startswith(("-D", "-U", "-I", "-O", "-std=", "-l", "-L")) or not flag.startswith(
        "-"
    )
    return [flag] if is_ours else ["-Xcompiler", flag.replace(",", "\\,")]


def _as_inline(unit: Unit) -> Unit:
    """Its errors and lines are then those of the Python that holds its text."""
    sources, real = unit.sources, unit.sources.main
    main, text = _INLINE / real.name, sources.texts[real]
    texts = {main if path == real else path: it for path, it in sources.texts.items()}
    folders = [it for it in sources.folders if it != real.parent]
    files = dict.fromkeys(
        it.f_code.co_filename for it in stack_from(sys._getframe()) if is_users(it)
    )
    origin = next(filter(None, (Origin.of(main, text, file) for file in list(files)[:2])), None)
    return replace(unit, sources=Sources(main, folders, texts, sources.is_complete), origin=origin)


def build(
    name: str,
    files: Sequence[str],
    options: dict[str, Any],
    arch: str,
    refuse: Refuse,
    is_inline: bool,
) -> ModuleType | str:
    """`options` are those of PyTorch's `_jit_compile`."""
    includes = tuple(
        it.strip() for it in options["extra_include_paths"] or () if os.path.isdir(it.strip())
    )
    common = Build(
        arch, includes, (f"TORCH_EXTENSION_NAME={name}", "TORCH_API_INCLUDE_EXTENSION_H")
    )
    for_cuda = (*cpp_extension.COMMON_NVCC_FLAGS, *_words(options["extra_cuda_cflags"]))
    for_host = tuple(word for flag in _words(options["extra_cflags"]) for word in _for_host(flag))
    units = [
        unit_of(
            file, replace(common, flags=for_cuda if file.suffix in (".cu", ".cuh") else for_host)
        )
        for file in map(Path, files)
    ]
    library = Library(name, list(map(_as_inline, units)) if is_inline else units, refuse)
    first, module = library.load(arch), ModuleType(name)
    _register(library, first, arch)
    vars(module).update({it: Export(library, it, arch) for it in first.functions if "/" not in it})
    return module if options["is_python_module"] else f"{name}.so"


def _register(library: Library, first: Instance, arch: str) -> None:
    """The operators of `TORCH_LIBRARY`. They replace those of an earlier build."""
    for earlier in _registered.pop(library.name, []):
        earlier._destroy()
    kernels: dict[str, dict[str, Export]] = {}
    for name in first.functions:
        if "/" in name:
            operator, _, key = name.partition("/")
            kernels.setdefault(operator, {})[key] = Export(library, name, arch)
    spaces = {*(space for space, _ in first.schemas), *(it.partition("::")[0] for it in kernels)}
    owners = {space: torch.library.Library(space, "FRAGMENT") for space in spaces}
    _registered[library.name] = list(owners.values())
    for space, schema in first.schemas:
        owners[space].define(schema)
    for operator, by_key in kernels.items():
        space, _, name = operator.partition("::")
        for key in by_key:
            _require_fit(operator, first.functions[f"{operator}/{key}"][0])
        owners[space].impl(name, partial(_dispatched, operator, by_key), _FOR_ANY_DEVICE[0])
        FROM_EXTENSIONS.add(operator)


def _schema(name: str) -> torch.FunctionSchema:
    space, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    found = getattr(getattr(getattr(torch.ops, space), packet), overload or "default")
    schema: torch.FunctionSchema = found._schema
    return schema


def _require_fit(name: str, function: Overload) -> None:
    """PyTorch refuses to build or to load such a kernel."""

    def kinds(types: Iterable[object]) -> list[str]:
        words = re.findall(r"\w+", " ".join(map(str, types)))
        return [_IN_SCHEMAS.get(it, it) for it in words if it not in ("List", "Optional")]

    schema = _schema(name)
    for own, declared in (function.types, schema.arguments), ([function.result], schema.returns):
        if kinds(own) != kinds(it.type for it in declared):
            has = f"({', '.join(function.types)}) -> {function.result}"
            advice = "its `int` is C++'s `int64_t`, and its `float` is `double`"
            raise InputError(f"the C++ has `{has}` for the schema `{schema}`; {advice}")


def _dispatched(name: str, kernels: dict[str, Export], *args: Any, **kwargs: Any) -> Any:
    """All tensors are really on the CPU, so PyTorch's dispatcher cannot pick the kernel."""
    with untraced():
        device = "CPU" if all(map(placement.is_on_cpu, tensors_in((args, kwargs)))) else "CUDA"
    if not (keys := [it for it in (device, *_FOR_ANY_DEVICE) if it in kernels]):
        raise NotImplementedError(f"`{name}` has no kernel for {device}")
    others = [kwargs.get(it.name, it.default_value) for it in _schema(name).arguments[len(args) :]]
    return kernels[keys[0]](*args, *others)
