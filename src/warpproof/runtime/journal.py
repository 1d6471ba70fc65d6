"""A file that a run adds lines to as it goes, and from which a later run resumes."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from warpproof.findings import InputError


def state_folder(name: str) -> Path:
    """Where runs leave what the user did not ask them to keep."""
    chosen = os.environ.get("XDG_STATE_HOME", "")
    state = chosen if os.path.isabs(chosen) else Path.home() / ".local/state"
    return Path(state, "warpproof", name)


class Journal:
    """Keeps other runs out until it is closed. Not for several threads at once.

    Raises `OSError`, or `InputError` for a file that is in use or is not its own.
    """

    def __init__(self, path: Path, resumes: bool) -> None:
        self.path, self._file = path, open(path, "a+b")  # noqa: SIM115
        try:
            self._lock()
            if resumes and self._file.seek(0, os.SEEK_END):
                self._resume()
                # A kill may have cut the last line short.
                self._file.truncate(sum(len(it) for _, it in self._lines() if it.endswith(b"\n")))
            else:
                self._start()
        except BaseException:
            self._file.close()
            raise

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self.path}: {reason}")

    def _lock(self) -> None:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # a file system without locks
                try:
                    fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise self._refusal("another run is writing it") from None

    def _start(self) -> None:
        self._file.truncate(0)

    def _resume(self) -> None:
        """Reads the lines, and refuses a file of any other kind before it is changed."""
        raise NotImplementedError

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        """Each with its offset."""
        offset = self._file.seek(0)
        for line in self._file:
            yield offset, line
            offset += len(line)

    def _append(self, line: bytes) -> int:
        """Gives its offset."""
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(line + b"\n")
        self._file.flush()
        return offset

    def close(self) -> None:
        self._file.close()
