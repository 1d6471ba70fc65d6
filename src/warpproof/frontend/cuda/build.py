"""Turns a CUDA file into a module: through the cache, or else through a compiler."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable
from functools import cache as once
from pathlib import Path

from warpproof.findings import InputError
from warpproof.frontend.cuda import cache
from warpproof.frontend.cuda.compilers import Nvcc, Nvrtc
from warpproof.frontend.cuda.includes import INCLUDE, Sources, gather, line_directive
from warpproof.frontend.ptx.parser import parse_text
from warpproof.frontend.ptx.syntax import Module, Name
from warpproof.frontend.ptx.targets import check_target
from warpproof.ir.mangling import demangled
from warpproof.launch.model import Build

_REQUEST = "warpproof_requested_kernel"
_ASSEMBLY = re.compile(r"\b(__)?asm(__)?\b")
_ERROR = re.compile(r"^ptxas .*, line \d+; (?:error|fatal) *: (.*)", re.MULTILINE)
_DEFINE = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?(=[^\n\r\0]*)?(?<!\\)")


def compile_module(file: Path, build: Build, instance: str | None) -> Module:
    """With `instance`, such as `reduce<float, 256>`, that is the module's only kernel."""
    check_defines(build.defines)
    compiler = Nvcc(build) if build.nvcc else Nvrtc(build)
    sources = gather(file, [*build.includes, str(INCLUDE)], compiler.libraries)
    ending = ""
    if instance is not None:
        # Taking its address instantiates it, and shows in the PTX what it was named.
        ending = f"\n{line_directive('<kernel name>')}__device__ auto {_REQUEST} = &{instance};\n"
    text = _output(compiler, sources, ending, assembles=False)
    # A location has a line of PTX too, which must not pass for a line of the source.
    module = parse_text(text, file.with_name(f"{file.name}.ptx"))
    log = once(lambda: _output(compiler, sources, ending, assembles=True))
    name_files(module, sources)
    _keep_kernels(module, file, instance)
    module.registers = lambda: _registers(log())
    if not build.contracts:
        with_assembler(module, sources, log)
    return module


def check_defines(defines: Iterable[str]) -> None:
    for define in defines:
        if not _DEFINE.fullmatch(define):
            raise InputError(f"`{define}` is not a definition: write NAME or NAME=VALUE")


def with_assembler(module: Module, sources: Sources, log: Callable[[], str]) -> None:
    """`log` gives what ptxas says of the module. Only ptxas looks into inline assembly."""
    module.registers = lambda: _registers(log())
    own = (sources.texts.get(Path(module.files[it]).resolve(), "") for it in module.own_files)
    if any(map(_ASSEMBLY.search, own)):
        check_target(module)  # for its advice
        if errors := _ERROR.findall(log()):
            listed = "; ".join(dict.fromkeys(errors))
            raise InputError(f"{sources.main}: ptxas cannot assemble it: {listed}")


def _output(compiler: Nvcc | Nvrtc, sources: Sources, ending: str, assembles: bool) -> str:
    try:
        with tempfile.TemporaryDirectory(prefix="warpproof") as root:
            return _cached(compiler, sources, ending, Path(root), assembles)
    except OSError as error:
        raise InputError(f"{sources.main}: cannot copy it to a temporary folder: {error}") from None


def _cached(
    compiler: Nvcc | Nvrtc, sources: Sources, ending: str, root: Path, assembles: bool
) -> str:
    identity = compiler.identity(sources, ending, root)
    if identity is None:
        return compiler.compile(sources, ending, root, assembles)
    key = cache.key_of(identity, assembles)
    if (kept := cache.read(key)) is not None:
        return kept.decode()
    text = compiler.compile(sources, ending, root, assembles)
    if compiler.identity(sources, ending, root) == identity:  # nothing was saved meanwhile
        cache.write(key, text.encode())
    return text


def _registers(log: str) -> dict[str, int]:
    found = re.findall(r"entry function '([^']+)'.*?Used (\d+) registers", log, re.DOTALL)
    return {name: int(count) for name, count in found}


def name_files(module: Module, sources: Sources) -> None:
    toolkits = [it for it in sources.folders if os.path.exists(it / "crt" / "host_defines.h")]
    own = set()
    for number, name in module.files.items():
        # Bytes past ASCII are written in octal.
        data = re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), os.fsencode(name))
        path = Path(os.fsdecode(data))
        module.files[number] = str(path)
        is_library = "site-packages" in path.parts or any(map(path.is_relative_to, toolkits))
        if path == sources.main or (path.resolve() in sources.texts and not is_library):
            own.add(number)
    module.own_files = frozenset(own)


def _keep_kernels(module: Module, file: Path, instance: str | None) -> None:
    """Drops the empty kernel that CUB adds, or all but the one that was asked for."""
    names = {it.name: demangled(it.name).parts for it in module.entries}
    kept = {name for name, it in names.items() if (it[0], it[-1]) != ("cub", "EmptyKernel")}
    if instance is not None:
        request = module.variables.pop(_REQUEST, None)
        address = request.initialiser if request else None
        if not isinstance(address, Name) or address.text not in names:
            raise InputError(f"{file}: `{instance}` is not a kernel (a `__global__` function)")
        kept = {address.text}
    for name in names.keys() - kept:
        del module.functions[name]
