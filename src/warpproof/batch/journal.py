"""Stores results as they come, so that a batch can be resumed.

A line is a report, as `--json` prints it, with a first field `resume` that holds a `Stamp`. Only
the stamp has to stay readable: a report is used only by the version of warpproof that wrote it.
"""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from warpproof.batch.dependencies import digest
from warpproof.batch.work import Result
from warpproof.findings import InputError, Report
from warpproof.runtime.atomic_write import written
from warpproof.runtime.journal import Journal, state_folder

FORMAT = 1
MOST_JOURNALS, MOST_BYTES, MOST_DAYS = 50, 256 << 20, 30
_OPENING = b'{"resume":'
T = TypeVar("T")


class Stamp(Struct, omit_defaults=True):
    format: int
    case: str
    """Which case this is. A later line for the same one replaces this."""
    inputs: str
    """A hash of all that the result was known beforehand to depend on."""
    read: dict[str, str] = {}


class _AnyStamp(Struct):
    format: int


class _Line(Struct, Generic[T]):
    resume: T


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class BatchJournal(Journal):
    def __init__(self, path: Path, resumes: bool, is_users: bool) -> None:
        self.is_users, self._has_waste = is_users, False
        self._offsets: dict[str, int] = {}
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{path}: results can be kept only in a plain file")
        super().__init__(path, resumes)

    def _start(self) -> None:
        if self.is_users and self._file.tell():
            raise self._refusal("the file exists; add --resume to continue, or delete it")
        super()._start()

    def _resume(self) -> None:
        for offset, line in self._lines():
            try:
                if msgspec.json.decode(line, type=_Line[_AnyStamp]).resume.format > FORMAT:
                    raise self._refusal("a newer warpproof wrote it")
                if line.endswith(b"\n"):
                    self._note(msgspec.json.decode(line, type=_Line[Stamp]).resume.case, offset)
            except (msgspec.DecodeError, UnicodeDecodeError):
                if not offset and not _OPENING.startswith(line[: len(_OPENING)].rstrip(b"\0")):
                    raise self._refusal("this is not a file that --output wrote") from None
                self._has_waste = True

    def _note(self, case: str, offset: int) -> None:
        self._has_waste |= case in self._offsets
        self._offsets[case] = offset

    def _line_at(self, offset: int) -> bytes:
        self._file.seek(offset)
        return self._file.readline()

    def find(self, case: str, inputs: str) -> Result | None:
        """The stored result, unless it is stale."""
        if case in self._offsets:
            line = self._line_at(self._offsets[case])
            stamp = msgspec.json.decode(line, type=_Line[Stamp]).resume
            if stamp.inputs == inputs and all(digest(k) == it for k, it in stamp.read.items()):
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    return Result(msgspec.json.decode(line, type=Report), stamp.read)
        return None

    def add(self, case: str, inputs: str, result: Result) -> None:
        stamp = msgspec.json.encode(Stamp(FORMAT, case, inputs, result.read))
        report = msgspec.json.encode(result.report)
        self._note(case, self._append(b"%s%s,%s" % (_OPENING, stamp, report[1:])))
        if self.is_users:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        """Leaves one line for each case."""
        with suppress(OSError, InputError), self._file:
            if self._has_waste:
                with written(self.path) as file:
                    file.writelines(map(self._line_at, sorted(self._offsets.values())))
                    file.flush()
                    os.fsync(file.fileno())


def own_journal(name: str, resumes: bool) -> BatchJournal | None:
    """The one in the user's state folder, if it can be written."""
    with suppress(OSError, RuntimeError, InputError):
        folder = state_folder("batches")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _prune(folder, path := folder / f"{name}.jsonl")
        return BatchJournal(path, resumes, is_users=False)
    return None


def _prune(folder: Path, kept: Path) -> None:
    entries, total = [], 0
    for path in set(folder.glob("*.jsonl")) - {kept}:
        with suppress(OSError):  # another run may be pruning too
            status = path.stat()
            entries.append((time.time() - status.st_mtime, status.st_size, path))
    for count, (age, size, path) in enumerate(sorted(entries), 1):
        total += size
        is_too_much = count >= MOST_JOURNALS or (total > MOST_BYTES and count > 1)
        if is_too_much or age > MOST_DAYS * 24 * 3600:
            with suppress(OSError):
                path.unlink()
