"""The log of a run. One that cannot be written never fails the run."""

import logging
import os
import re
import shlex
import sys
import time
from contextlib import suppress
from pathlib import Path

from warpproof.report.text import printable
from warpproof.runtime.journal import state_folder

LEVELS = ("off", "error", "warn", "info", "debug", "trace")
MOST_LOGS = 200
_NAME = re.compile(r"\d{10,}-\d+-[a-z]+\.log")


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Says nothing of a full disk."""


class Log:
    def __init__(self) -> None:
        self.folder: str | None = None
        self.has_no_file, self.level = False, "warn"
        self._logger = logging.Logger("warpproof")  # with no parent for a model file to configure

    def open(self, command: str) -> None:
        """Only the default folder is pruned: one that the user names is theirs."""
        self.close()
        with suppress(OSError, RuntimeError, ValueError):
            if self.has_no_file:
                return
            folder = Path(self.folder) if self.folder else state_folder("logs")
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{int(time.time())}-{os.getpid()}-{command}.log"
            file = _File(path, encoding="utf-8", errors="replace")
            file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S"))
            self._logger.addHandler(file)
            self.record(shlex.join(["warpproof", *sys.argv[1:]]))
            names = [] if self.folder else sorted(filter(_NAME.fullmatch, os.listdir(folder)))
            for name in names[:-MOST_LOGS]:
                (folder / name).unlink()

    def record(self, text: str) -> None:
        """To the file alone, at any level."""
        self._logger.info(printable(text))

    def is_on(self, level: str) -> bool:
        return LEVELS.index(level) <= LEVELS.index(self.level)

    def say(self, level: str, text: str) -> None:
        if self.is_on(level):
            self.record(f"{level}: {text}")
            print(f"{level}: {printable(text)}", file=sys.stderr)

    def close(self) -> None:
        while self._logger.handlers:
            with suppress(OSError):
                self._logger.handlers.pop().close()


LOG = Log()
