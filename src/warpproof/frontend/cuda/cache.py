"""Keeps what compilers made between runs. Whatever goes wrong with the cache is only a miss."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 256 << 20
MAX_ENTRIES = 2000
_FORMAT = "ptx-v1"


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def read(key: str) -> bytes | None:
    with suppress(OSError, RuntimeError, ValueError):
        path = _folder() / key
        seal, _, data = path.read_bytes().partition(b"\n")
        if seal == _seal(key, data):
            with suppress(OSError):
                path.touch()  # the least recently used go first
            return data
    return None


def write(key: str, data: bytes) -> None:
    with suppress(OSError, RuntimeError, ValueError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=folder)
        try:
            with open(handle, "wb") as file:
                file.write(_seal(key, data) + b"\n" + data)
            os.replace(draft, folder / key)
        finally:
            Path(draft).unlink(missing_ok=True)
        _trim(folder)


def _folder() -> Path:
    if chosen := os.environ.get("WARPPROOF_CACHE"):
        return Path(chosen).expanduser() / _FORMAT
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "warpproof", _FORMAT)


def _seal(key: str, data: bytes) -> bytes:
    """It covers the key, so that a whole entry under another's name is also refused."""
    return hashlib.sha256(key.encode() + data).hexdigest().encode()


def _trim(folder: Path) -> None:
    entries = []
    for path in folder.iterdir():
        with suppress(OSError):  # another run may be trimming too
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for count, (_, size, path) in enumerate(sorted(entries, reverse=True), 1):
        total += size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            with suppress(OSError):
                path.unlink()
