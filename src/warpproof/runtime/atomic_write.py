"""Writes files so that Ctrl-C or a full disk leaves the old one or the new one, never a part."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from warpproof.findings import InputError


def cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot write it: {(error.strerror or str(error)).lower()}")


@contextmanager
def written(path: Path) -> Iterator[BinaryIO]:
    """The file takes its place when the block ends well. Raises `InputError`."""
    try:
        target = Path(os.path.realpath(path))
        is_stream = str(path).startswith("/dev/") or (target.exists() and not target.is_file())
        is_writable = all(os.access(it, os.W_OK) for it in (target.parent, target) if it.exists())
        if is_stream or not is_writable:  # so it cannot, or must not, be replaced
            with open(path, "wb") as file:
                yield file
            return
        draft = target.with_name(f".{os.urandom(8).hex()}.draft")
        try:
            with open(draft, "xb") as file:
                with suppress(OSError):
                    shutil.copymode(target, draft)
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from None


def write_file(path: Path, data: bytes, makes_folder: bool = False) -> None:
    if makes_folder:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(path, error) from None
    with written(path) as file:
        file.write(data)
