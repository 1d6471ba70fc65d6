"""Tells the user's code from ours and from its libraries."""

import sysconfig
from pathlib import Path
from types import FrameType

import torch

_PACKAGES = Path(torch.__file__).parent.parent
_LIBRARIES = (
    f"{Path(__file__).parents[2]}/",
    *(f"{_PACKAGES / name}/" for name in ("torch", "numpy", "_pytest")),
    "<frozen",
)
_STANDARD = sysconfig.get_path("stdlib")


def is_users_file(file: str, module: str) -> bool:
    is_standard = file.startswith(_STANDARD) and "-packages" not in file
    return not (is_standard or module.partition(".")[0] == "triton" or file.startswith(_LIBRARIES))


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename, frame.f_globals.get("__name__", ""))
