"""Finds what a batch is to check, without running any of it."""

import ast
import math
import os
import re
import tomllib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from warpproof.findings import InputError
from warpproof.launch.casefile import Malformed, read_cases
from warpproof.launch.model import Build, Case
from warpproof.runtime.text import read_text

_NOT_THE_USERS = ("__pycache__", "node_modules", "site-packages")
_MODEL_NAMES = {"Model", "ModelNew", "get_inputs"}


class Item(Struct, frozen=True):
    """One result's worth of work."""

    file: Path
    name: str
    subject: Case | Malformed | Path
    """A path is that of a model file."""
    is_unreadable: bool = False
    problem: Path | None = None
    """The file with the reference, if the model file has only a solution."""

    @property
    def model_files(self) -> list[Path]:
        return [it for it in (self.problem, self.subject) if isinstance(it, Path)]

    def matches(self, text: str) -> bool:
        """A file that cannot be read might have held a match."""
        category = None if isinstance(self.subject, Path) else self.subject.category
        return self.is_unreadable or text in self.name or text == category

    @property
    def size(self) -> float:
        """A guess at the work, good only for starting long cases before short ones."""
        case = self.subject
        if not isinstance(case, Case):
            return math.inf
        launches = case.reference + case.candidate
        grids = [max(math.prod(it.grid), 1) for it in launches]
        share = 1 if case.blocks == "all" else min(grids, default=1)
        return sum(it.length for it in case.arrays) // share


def find_items(paths: Sequence[Path], root: Path | None, build: Build) -> list[Item]:
    """Raises `InputError` for a folder with nothing to check, or if the only file is unreadable."""
    items: list[Item] = []
    seen = {os.path.realpath(it) for it in paths}
    for path in paths:
        files = [path]
        if is_folder := os.path.isdir(path):
            if not (found := list(_search(path))):
                raise InputError(f"{path}: the folder has no case file and no model file")
            files = []
            for file in found:
                if (real := os.path.realpath(file)) not in seen:
                    seen.add(real)
                    files.append(file)
        for file in files:
            try:
                items += _items_in(file, root, build)
            except InputError as error:
                if len(paths) == 1 and not is_folder:
                    raise
                items.append(Item(file, file.name, Malformed(file.name, str(error)), True))
    return items


def _items_in(file: Path, root: Path | None, build: Build) -> list[Item]:
    if file.suffix.lower() == ".py":
        read_text(file)
        return [Item(file, file.name, file)]
    return [Item(file, case.name, case) for case in read_cases(file, root, build)]


def _search(top: Path) -> Iterator[Path]:
    """What cannot be opened is given too, since it may hold cases and must not pass unseen."""
    for path in files_under(top):
        if path.is_dir() or (
            path.suffix.lower() in (".toml", ".py")
            and (not os.access(path, os.R_OK) or (path.is_file() and _is_for_checking(path)))
        ):
            yield path


def files_under(top: Path) -> Iterator[Path]:
    """The user's own, and then the folders that cannot be opened."""
    closed: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=closed.append):
        folders[:] = sorted(it for it in folders if _is_the_users(Path(folder, it)))
        yield from (Path(folder, it) for it in sorted(names) if not it.startswith("."))
    yield from (Path(it.filename) for it in closed)


def _is_the_users(folder: Path) -> bool:
    is_hidden = folder.name.startswith(".") or folder.name in _NOT_THE_USERS
    return not is_hidden and not os.path.exists(folder / "pyvenv.cfg")


def _is_for_checking(path: Path) -> bool:
    try:
        text = read_text(path)
    except InputError:  # empty or binary
        return False
    return _is_model_file(text) if path.suffix.lower() == ".py" else _is_case_file(text)


def _is_case_file(text: str) -> bool:
    if re.search(r"^[ \t]*\[\[[ \t]*case[ \t]*[\].]", text, re.MULTILINE):
        return True
    try:
        return isinstance(tomllib.loads(text).get("case"), list)
    except (tomllib.TOMLDecodeError, RecursionError):
        return False


def parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_model_file(text: str) -> bool:
    """It has `ModelNew` and something to compare it with, and does more than import them."""
    if "ModelNew" not in text:
        return False
    if (tree := parsed(text)) is None:
        return bool(re.search(r"^(class|def)\s+ModelNew\b|^ModelNew\s*=", text, re.MULTILINE))
    defined, imported = set(), set()
    waiting: list[ast.AST] = [tree]
    while waiting:
        match node := waiting.pop():
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.Name(name, ast.Store()):
                defined.add(name)
            case ast.alias():
                imported.add(node.asname or node.name)
            case _:
                waiting += ast.iter_child_nodes(node)
    names = (defined | imported) & _MODEL_NAMES
    is_whole = "*" in imported or len(names) > 1
    return is_whole and "ModelNew" in names and bool(defined & _MODEL_NAMES)
