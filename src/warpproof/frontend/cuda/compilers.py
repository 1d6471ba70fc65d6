"""NVRTC and nvcc, behind one interface. Neither needs a driver or a GPU."""

import importlib
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.frontend.cuda.headers import STAND_INS, WRAPPERS, write_headers
from warpproof.frontend.cuda.includes import Sources
from warpproof.launch.model import Build

_INSTALL = "run `pip install '.[cuda]'` in warpproof's folder"
_HOST_CODE = re.compile(
    r"could not open source file|cannot open source file|host function|<<<|__host__"
    r'|"cuda[A-Z]\w+" is undefined|namespace "std" has no member'
)
STANDARD = "-std=c++20"
_PLAIN = re.compile(r"[\w/:.+-]+", re.ASCII)
_VARIANTS = {"": 0, "a": 90, "f": 100}
"""The suffixes of architectures, and the first to have each."""
NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


class CompileError(InputError):
    def __init__(self, message: str, log: str) -> None:
        super().__init__(message)
        self.log = log


def _rejection(compiler: str, sources: Sources, log: str, advice: str = "") -> CompileError:
    log = log.strip()
    return CompileError(f"{sources.main}: {compiler} cannot compile it:\n{log}{advice}", log)


def _options(build: Build, folders: Sequence[Path]) -> list[str]:
    return [
        f"-arch={build.arch.replace('sm_', 'compute_')}",
        *([] if any(map(names_standard, build.flags)) else [STANDARD]),
        # An optimiser would take signed overflow not to happen, and so `x + 1 > x` to be true.
        *(["-G", "-rdc=true"] if build.contracts == "alone" else ["-lineinfo"]),
        *(f"-I{folder}" for folder in folders),
        *(f"-D{define}" for define in build.defines),
        *["-DWARPPROOF_CONTRACTS"] * bool(build.contracts),
        *build.flags,
    ]


def names_standard(flag: str) -> bool:
    return flag.startswith(("-std", "--std"))


def find_nvcc() -> str:
    """The one on PATH, or else that of NVIDIA's wheel."""
    wheels = find_spec("nvidia")
    folders = [
        str(it)
        for top in (wheels and wheels.submodule_search_locations) or ()
        for it in Path(top).glob("cu*/bin")
    ]
    if program := shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(folders)):
        return program
    advice = "install the CUDA Toolkit, or run `pip install '.[nvcc]'` in warpproof's folder"
    raise InputError(f"nvcc is not on PATH: {advice}")


def definitions_header(defines: Sequence[str], root: Path) -> Path:
    """nvcc hands its arguments to a shell, and splits them at commas. A header keeps them whole."""
    lines = [define.partition("=") for define in defines]
    text = "".join(f"#define {name} {value if sign else 1}\n" for name, sign, value in lines)
    (root / "definitions.h").write_text(text, encoding="utf-8", errors="replace")
    return root / "definitions.h"


def staged(sources: Sources, ending: str, root: Path) -> tuple[Path, list[str]]:
    """The main file and the include options, by names that are safe in nvcc's shell."""
    main, folders = sources.stage(root / "files", ending)
    options = [
        f"-I{plainly_named(folder, root / f'folder{number}')}"
        for number, folder in enumerate(dict.fromkeys([*folders, *sources.folders]))
    ]
    if not _PLAIN.fullmatch(main.name):
        main = plainly_named(main, main.with_name(f"warpproof_main{main.suffix}"))
    return plainly_named(main.parent, root / "main") / main.name, options


def _check_architecture(compiler: str, build: Build, numbers: Sequence[int]) -> None:
    known = []
    for number in sorted(numbers):
        known += [f"sm_{number}{suffix}" for suffix, first in _VARIANTS.items() if number >= first]
    if build.arch not in known:
        listed = ", ".join(known)
        raise InputError(f"{compiler} has no architecture `{build.arch}`; there are: {listed}")


class Nvrtc:
    def __init__(self, build: Build) -> None:
        self._build = build
        try:
            self._nvrtc: Any = importlib.import_module("cuda.bindings.nvrtc")
            finder = importlib.import_module("cuda.pathfinder")
            library = finder.load_nvidia_dynamic_lib("nvrtc").abs_path
            found = [finder.find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
            numbers = self._nvrtc.nvrtcGetSupportedArchs()[1]
        except (ImportError, RuntimeError, OSError, AttributeError):
            raise InputError(f"compiling CUDA needs NVRTC: {_INSTALL}, or use --nvcc") from None
        if None in found:
            raise InputError(f"compiling CUDA needs its headers: {_INSTALL}, or use --nvcc")
        _check_architecture("NVRTC", build, numbers)
        self.libraries = [Path(folder) for folder in found]
        # The version number leaves out patches, and the headers are upgraded separately.
        marks = ("cuda_runtime_api.h", "crt/mma.h", "cub/version.cuh")
        files = [library, *(folder / mark for folder in self.libraries for mark in marks)]
        self._version = self._nvrtc.nvrtcVersion()[1:], [stamp(file) for file in files if file]

    def identity(self, sources: Sources, ending: str, root: Path) -> object | None:
        """All that the PTX depends on, or None if that is not known."""
        if not sources.is_complete:
            return None
        options = _options(self._build, sources.folders)
        texts = sorted(sources.texts.items())
        return "NVRTC", self._version, STAND_INS | WRAPPERS, options, sources.main, texts, ending

    def compile(self, sources: Sources, ending: str, root: Path, assembles: bool = False) -> str:
        """Gives the PTX, or else what the assembler says of each kernel's needs."""
        nvrtc = self._nvrtc
        main, folders = sources.stage(root / "files", ending)
        standard = write_headers(root / "standard", STAND_INS)
        wrappers = write_headers(root / "wrappers", WRAPPERS)
        options = _options(self._build, [wrappers, *folders, standard, *self.libraries])
        options.append(f"--pre-include={standard / 'cuda_runtime.h'}")
        options.append("--no-cache")  # its own cache would start the driver
        if assembles:
            options[:1] = [f"-arch={self._build.arch}", "--ptxas-options=-v"]
        status, program = nvrtc.nvrtcCreateProgram(main.read_bytes(), os.fsencode(main), 0, [], [])
        if status:
            raise _rejection("NVRTC", sources, status.name)
        try:
            encoded = list(map(os.fsencode, options))
            (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
            if not (status or assembles):
                return _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        finally:
            nvrtc.nvrtcDestroyProgram(program)
        if assembles:
            return log
        advice = "\nNVRTC takes only device code; for host code or host headers, use --nvcc."
        log = log.replace(str(root / "files"), "") or status.name
        raise _rejection("NVRTC", sources, log, advice if _HOST_CODE.search(log) else "")


def _fetch(program: object, get_size: Any, get_text: Any) -> str:
    buffer = bytearray(get_size(program)[1])
    get_text(program, buffer)
    return buffer.rstrip(b"\0").decode(errors="replace")


def stamp(file: Path | str) -> tuple[str, int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return str(file), status.st_size, status.st_mtime_ns


class Nvcc:
    def __init__(self, build: Build) -> None:
        self._build, self._program = build, find_nvcc()
        self.libraries: list[Path] = []
        listed = re.findall(r"compute_(\d+)", self._run("--list-gpu-arch").stdout)
        if listed:
            _check_architecture("nvcc", build, [int(number) for number in set(listed)])

    def identity(self, sources: Sources, ending: str, root: Path) -> object | None:
        """The preprocessor's output has all that was read, whichever headers those were."""
        result = self._run("-E", *self._arguments(sources, ending, root))
        if result.returncode:
            return None
        return (
            self._run("--version").stdout,
            [os.environ.get(name) for name in NVCC_VARIABLES],
            _options(self._build, sources.folders),
            result.stdout.replace(str(root), ""),
        )

    def compile(self, sources: Sources, ending: str, root: Path, assembles: bool = False) -> str:
        output = root / "output.ptx"
        arguments = self._arguments(sources, ending, root)
        if assembles:
            options = "-cubin", f"-arch={self._build.arch}", "-Xptxas=-v", "-o", str(output)
            return self._run(*options, *arguments[1:]).stderr
        result = self._run("-ptx", "-o", str(output), *arguments)
        if result.returncode or not output.exists():
            log = (result.stdout + result.stderr).replace(arguments[-1], str(sources.main))
            raise _rejection("nvcc", sources, log.replace(str(root / "files"), ""))
        return output.read_text(encoding="utf-8", errors="replace")

    def _arguments(self, sources: Sources, ending: str, root: Path) -> list[str]:
        main, includes = staged(sources, ending, root)
        options = [*_options(replace(self._build, defines=()), []), *includes]
        # A definition must come before cuda_runtime.h, which nvcc includes ahead of `-include`.
        options += ["-Xcompiler", f"-include,{definitions_header(self._build.defines, root)}"]
        return [*options, "--expt-relaxed-constexpr", "--extended-lambda", "-x", "cu", str(main)]

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [self._program, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="backslashreplace",
            )
        except OSError as error:
            raise InputError(f"{self._program}: cannot run it: {error.strerror}") from None


def plainly_named(path: Path, link: Path) -> Path:
    if _PLAIN.fullmatch(str(path)):
        return path
    if not link.is_symlink():
        link.symlink_to(path)
    return link
