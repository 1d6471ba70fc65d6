"""The log of a run. One that cannot be written never fails the run."""

import os
import re
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from warpproof.report.text import printable

LEVELS = ("off", "error", "warn", "info", "debug", "trace")
MOST_LOGS = 200
_NAME = re.compile(r"\d{10,}-\d+-[a-z]+\.log")


def _default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    return (
        Path(state) if os.path.isabs(state) else Path.home() / ".local/state"
    ) / "warpproof/logs"


class Log:
    def __init__(self) -> None:
        self.folder: str | None = None
        self.has_no_file, self.level = False, "warn"
        self._file: TextIO | None = None

    def open(self, command: str) -> None:
        """Only the default folder is pruned: one that the user names is theirs."""
        self.close()
        with suppress(OSError, RuntimeError, ValueError):
            if self.has_no_file:
                return
            folder = Path(self.folder) if self.folder else _default_folder()
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{int(time.time())}-{os.getpid()}-{command}.log"
            self._file = path.open("a", buffering=1, encoding="utf-8", errors="replace")
            self.record(shlex.join(["warpproof", *sys.argv[1:]]))
            names = [] if self.folder else sorted(filter(_NAME.fullmatch, os.listdir(folder)))
            for name in names[:-MOST_LOGS]:
                (folder / name).unlink()

    def record(self, text: str) -> None:
        """To the file alone, at any level."""
        with suppress(OSError):
            if self._file is not None:
                self._file.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S')} {printable(text)}\n")

    def is_on(self, level: str) -> bool:
        return LEVELS.index(level) <= LEVELS.index(self.level)

    def say(self, level: str, text: str) -> None:
        if self.is_on(level):
            self.record(f"{level}: {text}")
            print(f"{level}: {printable(text)}", file=sys.stderr)

    def close(self) -> None:
        with suppress(OSError):
            file, self._file = self._file, None
            if file is not None:
                file.close()


LOG = Log()
