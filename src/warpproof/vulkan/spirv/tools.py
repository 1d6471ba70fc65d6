"""Khronos's assembler and validator."""

import shutil
import subprocess

from warpproof.findings import InputError

ENVIRONMENT = "vulkan1.2"


class InvalidModule(Exception):
    """With the tool's own words."""


def assemble(text: str) -> bytes:
    return _run("spirv-as", text.encode(), "-o", "-")


def validate(module: bytes) -> None:
    _run("spirv-val", module)


def _run(tool: str, source: bytes, *flags: str) -> bytes:
    if not (path := shutil.which(tool)):
        advice = "apt-get install spirv-tools, or get the Vulkan SDK"
        raise InputError(f"{tool} is not on PATH: {advice}")
    command = [path, "--target-env", ENVIRONMENT, *flags, "-"]
    done = subprocess.run(command, input=source, capture_output=True, check=False)
    if done.returncode:
        raise InvalidModule(f"{tool}: {' '.join(done.stderr.decode(errors='replace').split())}")
    return done.stdout
