"""Reads text files as people really save them."""

import tokenize
from contextlib import suppress
from pathlib import Path

import webencodings

from warpproof.findings import InputError

MAX_FILE_BYTES = 64 << 20


class EmptyFile(InputError):
    pass


def decoded(path: Path) -> tuple[str, str]:
    """The file's text, and the name of its codec."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise InputError(f"{path}: cannot read it: {reason.lower()}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: the file is past the limit of {MAX_FILE_BYTES >> 20} MiB")
    if path.suffix.lower() == ".py" and path.is_file():
        # What Python itself cannot decode, such as UTF-16, is read as other text is.
        with suppress(SyntaxError, UnicodeError, LookupError), tokenize.open(path) as source:
            return source.read(), source.encoding
    # A single NUL after UTF-16 would be half a character.
    text, encoding = webencodings.decode(data + b"\0" * (len(data) % 2), "utf-8")
    return text, encoding.codec_info.name


def read_text(path: Path) -> str:
    """The file's text with plain newlines, and without a byte-order mark or trailing NULs."""
    text = decoded(path)[0]
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\0\x1a \t\n") + "\n"
    if "\0" in text:
        raise InputError(f"{path}: this is a binary file, not text")
    if not text.strip():
        raise EmptyFile(f"{path}: the file is empty")
    return text
