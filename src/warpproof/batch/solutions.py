"""Pairs generated solutions with their problems, as KernelBench lays the two out."""

import os
import re
from contextlib import suppress
from pathlib import Path

from warpproof.batch.items import Item, files_under
from warpproof.findings import InputError
from warpproof.launch.casefile import Malformed
from warpproof.runtime.text import read_text

_GENERATED = re.compile(r"level_?(?P<level>\d+)_problem_?(?P<number>\d+)")
_NUMBERED = re.compile(r"(\d+)_")
_LEVEL = re.compile(r"level_?(\d+)")
Key = tuple[int | None, int]
"""A problem's level, where that is known, and its number."""


def find_solutions(problems: Path, solutions: Path) -> list[Item]:
    """A solution with no problem is an item too, so that it gets its row."""
    known = [(key, it) for it in _python_in(problems) if (key := _key(it))]
    if not known:
        raise InputError(f"{problems}: the folder has no problem, such as `level1/19_ReLU.py`")
    found = [(_key(it), it) for it in _python_in(solutions)]
    found.sort(key=lambda pair: (pair[0][0] or 0, pair[0][1]) if pair[0] else (0, 0))
    items = [
        _item(file, str(file.relative_to(solutions)), key, known)
        for key, file in found
        if key or _has_candidate(file)
    ]
    if not items:
        example = "level_1_problem_19_sample_0_kernel.py"
        raise InputError(f"{solutions}: the folder has no solution, such as `{example}`")
    return items


def _python_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    return [it for it in files_under(folder) if it.suffix.lower() == ".py" or it.is_dir()]


def _key(file: Path) -> Key | None:
    if match := _GENERATED.match(file.name):
        return int(match["level"]), int(match["number"])
    if match := _NUMBERED.match(file.name):
        level = _LEVEL.fullmatch(Path(os.path.abspath(file)).parent.name)
        return int(level[1]) if level else None, int(match[1])
    return None


def _has_candidate(file: Path) -> bool:
    """What cannot be opened may have one."""
    with suppress(InputError):
        return "ModelNew" in read_text(file)
    return not os.access(file, os.R_OK)


def _item(file: Path, name: str, key: Key | None, known: list[tuple[Key, Path]]) -> Item:
    fitting = [
        problem
        for (level, number), problem in known
        if key and number == key[1] and (level == key[0] or None in (level, key[0]))
    ]
    fitting = [it for it in fitting if it.name == file.name] or fitting
    if len(fitting) == 1:
        return Item(file, name, file, problem=fitting[0])
    listed = " and ".join(map(str, fitting[:2]))
    reason = f"its name fits {listed}" if fitting else "its name fits no problem"
    return Item(file, name, Malformed(name, f"{file}: {reason}"))
