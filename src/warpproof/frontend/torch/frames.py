"""Tells the user's code from ours and from its libraries."""

import sysconfig
from collections.abc import Iterator
from pathlib import Path
from traceback import walk_tb
from types import FrameType

import torch

from warpproof.findings import InputError

_PACKAGES = Path(torch.__file__).parent.parent
_LIBRARIES = (
    f"{Path(__file__).parents[2]}/",
    *(f"{_PACKAGES / name}/" for name in ("torch", "numpy", "_pytest")),
    "<frozen",
)
_STANDARD = sysconfig.get_path("stdlib")
LANGUAGES = ("triton", "helion", "tilelang", "tvm", "tvm_ffi", "cutlass", "numba")
"""The packages that compile and launch kernels."""
_COMPILED = (".cc", ".h", ".pyx", ".pxi")
"""Those packages add frames of their compiled parts to tracebacks."""


def is_users_file(file: str, module: str) -> bool:
    is_standard = file.startswith(_STANDARD) and "-packages" not in file
    is_language = module.partition(".")[0] in LANGUAGES or file.endswith(_COMPILED)
    return not (is_standard or is_language or file.startswith(_LIBRARIES))


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename, frame.f_globals.get("__name__", ""))


def stack_from(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame, and then its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def place_of(error: BaseException) -> str:
    """The last line of the user's that it passed, as the start of a message."""
    own = [(frame, line) for frame, line in walk_tb(error.__traceback__) if is_users(frame)]
    return "".join(f"{frame.f_code.co_filename}:{line}: " for frame, line in own[-1:])


def explained(error: BaseException, who: str) -> InputError:
    """An exception from a user's code, with the line that it came from."""
    place = place_of(error)
    if isinstance(error, InputError):
        return InputError(f"{place}{error}")
    cause, text = error, str(error)
    while type(cause).__name__ == "CompilationError" and cause.__cause__:  # Triton nests them
        cause = cause.__cause__
        text += f"\n{cause}" * (str(cause) not in text)
    return InputError(f"{place}{who} raised {type(error).__name__}: {text}".removesuffix(": "))
