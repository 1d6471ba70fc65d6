"""Finds the user's source file behind a line of PTX."""

from functools import lru_cache
from pathlib import Path

from warpproof.findings import InputError, Location
from warpproof.runtime.text import read_text


@lru_cache(maxsize=64)
def _read(path: Path, version: tuple[int, int]) -> list[str]:
    """`version` is only part of the cache's key, so that an edited file is read again."""
    return read_text(path).removesuffix("\n").split("\n")


def file_lines(path: Path) -> list[str]:
    """The lines of a text file, or none if it cannot be read. Callers share the list."""
    try:
        if not path.is_file():
            return []
        status = path.stat()
        return _read(path.absolute(), (status.st_mtime_ns, status.st_size))
    except (InputError, OSError):
        return []


def source_path(location: Location) -> Path | None:
    """The readable source file that the location names. It may have moved with its PTX."""
    if location.source_file is None:
        return None
    folder, name = Path(location.file).parent, Path(location.source_file)
    places = (folder / name, folder.parent / name, name, folder / name.name)
    return next((path for path in places if file_lines(path)), None)


def source_lines(location: Location) -> list[str]:
    """The lines of that file, or none."""
    path = source_path(location)
    return file_lines(path) if path else []


def place_on_disk(location: Location) -> tuple[Path, int] | None:
    """A file and line that a reader can open: the source if it is there, or else the PTX."""
    choices = (source_path(location), location.source_line), (Path(location.file), location.line)
    for path, line in choices:
        if path and line and 0 < line <= len(file_lines(path)):
            return path, line
    return None


def ptx_place(location: Location) -> str:
    return f"{Path(location.file).name}:{location.line}"
