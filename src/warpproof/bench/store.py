"""The harness's folder: dumps with their manifest, and results documents."""

import hashlib
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from warpproof.check import dumps
from warpproof.findings import InputError
from warpproof.runtime.atomic_write import write_file

FORMAT = 1


def read_document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot read it: {getattr(error, 'strerror', error)}") from None
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise InputError(f"{path}: this file is not from `warpproof bench`")
    if (found := document["format"]) > FORMAT:
        raise InputError(f"{path}: its format, {found}, is newer than this warpproof's")
    return document


def write_document(path: Path, document: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT} | document, indent=1)
    write_file(path, f"{text}\n".encode(), makes_folder=True)


class Store:
    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self.folder, self.warn, self._manifest = folder, warn, folder / "vcs" / "manifest.json"

    def _path(self, name: str) -> Path:
        return self.folder / "vcs" / f"{re.sub('[^a-z0-9]+', '-', name.lower()).strip('-')}.vcdump"

    def entries(self) -> dict[str, dict[str, Any]]:
        entries = read_document(self._manifest).get("dumps") if self._manifest.exists() else {}
        if isinstance(entries, dict) and all(isinstance(it, dict) for it in entries.values()):
            return entries
        raise InputError(f"{self._manifest}: the manifest is malformed")

    def save(self, name: str, data: bytes, elements: dict[str, int]) -> Path:
        write_file(path := self._path(name), data, makes_folder=True)
        entry = {
            "benchmark": name,
            "timestamp_unix": int(time.time()),
            "sha256": hashlib.sha256(data).hexdigest(),
            "elements": elements,
        }
        write_document(self._manifest, {"dumps": self.entries() | {path.name: entry}})
        return path

    def discard(self, name: str) -> None:
        """So that nobody solves what an earlier version generated."""
        path, entries = self._path(name), self.entries()
        path.unlink(missing_ok=True)
        if entries.pop(path.name, None):
            write_document(self._manifest, {"dumps": entries})

    def load(self, name: str) -> tuple[Path, bytes]:
        if not (path := self._path(name)).exists():
            raise InputError(f"{path}: there is no such dump; run `warpproof bench generate` first")
        data, entry = dumps.read(path), self.entries().get(path.name)
        if entry is None:
            self.warn(f"{path} is not in the manifest, so it may be stale")
        elif entry.get("sha256") != hashlib.sha256(data).hexdigest():
            problem = "it is not the dump that the manifest lists"
            raise InputError(f"{path}: {problem}; generate it again")
        return path, data

    def check_contents(self, name: str, own_name: str, elements: dict[str, int]) -> None:
        entry = self.entries().get((path := self._path(name)).name)
        if entry and (own_name != name or elements != entry.get("elements")):
            raise InputError(f"{path}: it holds other conditions than the manifest says")
