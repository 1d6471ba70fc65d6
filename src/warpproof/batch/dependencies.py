"""The files that a result depends on: to tell whether it is stale, and to send to a cluster."""

import ast
import hashlib
import itertools
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from warpproof.batch.items import Item, parsed
from warpproof.findings import InputError
from warpproof.frontend.cuda.includes import gather
from warpproof.frontend.cuda.loading import is_cuda
from warpproof.launch.model import Build, Case
from warpproof.runtime.text import read_text

_HEADERS = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl")
_DATA = (".json", ".toml", ".yaml", ".npy", ".npz", ".pt")
_NAMED = (*_HEADERS, ".c", ".cc", ".cpp", ".py", ".ptx", ".amdgcn", ".s", *_DATA)
_MOST_FILES = 2000


def digest(path: Path | str) -> str:
    """Empty for a file that cannot be read."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return ""


def anchored(file: Path) -> Path:
    """An absolute path to the file, from which its neighbours are still found if it is a link."""
    return Path(os.path.realpath(file.parent), file.name)


def inputs_of(item: Item) -> list[Path]:
    """As absolute paths. Some may not exist."""
    found: set[Path] = set()
    if isinstance(item.subject, Case):
        for file, build in {it.module for it in item.subject.reference + item.subject.candidate}:
            found.update([anchored(file)], _headers(file, build) if is_cuda(file) else ())
    for file in item.model_files:
        found |= _model_inputs(Path(os.path.realpath(file)))
    return sorted(found)


@lru_cache(maxsize=8)
def _libraries(arch: str, nvcc: bool) -> Sequence[Path]:
    from warpproof.frontend.cuda.compilers import Nvcc, Nvrtc

    with suppress(InputError):  # only the cluster's workers need have a compiler
        return (Nvcc if nvcc else Nvrtc)(Build(arch, nvcc=nvcc)).libraries
    return ()


def _headers(file: Path, build: Build) -> Iterator[Path]:
    try:
        sources = gather(file, build.includes, _libraries(build.arch, build.nvcc))
    except InputError:  # the check will say so
        return
    yield from sources.texts
    if not sources.is_complete:  # as when a macro names a header: it may be any within reach
        for top in sources.folders:
            folders = itertools.islice(os.walk(top, followlinks=True), _MOST_FILES)
            files = (Path(folder, name) for folder, _, names in folders for name in sorted(names))
            headers = (it for it in files if it.suffix.lower() in _HEADERS)
            yield from itertools.islice(headers, _MOST_FILES)


def _model_inputs(model: Path) -> set[Path]:
    """The modules near it that it imports, the files that it names, and theirs in turn."""
    found, waiting = set[Path](), [model]
    roots = [model.parent]
    while waiting and len(found) < _MOST_FILES:
        if (file := waiting.pop()) in found:
            continue
        found.add(file)
        if is_cuda(file):
            found.update(_headers(file, Build()))
        with suppress(InputError):
            if file.suffix.lower() == ".py" and (tree := parsed(text := read_text(file))):
                if "sys.path" in text:
                    roots += _likely_roots(file, tree)
                places = dict.fromkeys(_mentioned(file, tree, roots))
                waiting += [Path(os.path.abspath(it)) for it in places if os.path.isfile(it)]
    return found


def _strings(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            yield from [text] * (0 < len(text) < 256 and text.isprintable())


def _likely_roots(file: Path, tree: ast.AST) -> list[Path]:
    above = list(file.parents[:3])
    named = (folder / text for text in _strings(tree) for folder in above)
    return [*above, *filter(os.path.isdir, named)]


def _mentioned(file: Path, tree: ast.AST, roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _modules(roots, alias.name)
        elif isinstance(node, ast.ImportFrom):
            bases = list(file.parents[node.level - 1 : node.level]) if node.level else roots
            for alias in node.names:
                yield from _modules(bases, f"{node.module or ''}.{alias.name}")
    for text in _strings(tree):
        if text.lower().endswith(_NAMED):
            yield from (folder / text for folder in (file.parent, *roots, Path.cwd()))
        elif all(map(str.isidentifier, text.split("."))):  # perhaps for `import_module`
            yield from _modules(roots, text)


def _modules(roots: Sequence[Path], name: str) -> Iterator[Path]:
    for folder in roots:
        for part in filter(None, name.split(".")):
            yield folder / f"{part}.py"
            folder /= part
            yield folder / "__init__.py"


def watch_reads() -> dict[str, str]:
    """Fills with the digest of each source file of the user's that this process goes on to use.

    It catches the imports that no reading of a model file could foresee. It cannot be undone.
    """
    read: dict[str, str] = {}
    folders = [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[1])]
    installed = tuple(it + os.sep for it in (*folders, sysconfig.get_path("stdlib")))
    suffixes = (".py", *_HEADERS)

    def hook(event: str, arguments: tuple[object, ...]) -> None:
        if event == "exec":
            name = getattr(arguments[0], "co_filename", None)
        elif event == "open" and arguments[1] == "r":
            name = arguments[0]
        else:
            return
        if isinstance(name, str | Path) and str(name).lower().endswith(suffixes):
            path = os.path.abspath(name)
            if path not in read and not path.startswith(installed):
                read[path] = ""  # taking the digest comes here again
                read[path] = digest(path)

    sys.addaudithook(hook)
    return read
