"""Lets names past ASCII through, whatever the locale."""

import codecs
import io
import json
import os
import sys


def leave_ascii() -> None:
    """Starts Python again in UTF-8 mode: only at its start does it choose how to encode file names.

    Python does the same in the C locale, unless it is told not to.
    """
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        arguments = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {"PYTHONUTF8": "1"})


def _escaped(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


def escape_output() -> None:
    """What the output's encoding lacks is written as JSON writes it, so that JSON stays valid."""
    codecs.register_error("json-escape", _escaped)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="json-escape")
