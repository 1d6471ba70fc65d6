"""The compilers that can be tested, by the names that `--target` takes."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from warpproof.findings import InputError

_LEVELS = ("-O0", "-O1", "-O2", "-O3", "-Os")
_CRANELIFT = ("none", "speed", "speed_and_size")
_TRANSLATORS = ("spirv-opt", "spirv-cross", "naga")
_DRIVERS = ("swiftshader", "lavapipe")
# A cache would hide a crash, and idle threads only cost time.
_QUIET_VULKAN = (("MESA_SHADER_CACHE_DISABLE", "true"), ("LP_NUM_THREADS", "1"))


class Target(Struct, frozen=True):
    name: str
    emitter: str
    """A module of `languages`."""
    runner: str
    """A module of `runners`."""
    options: tuple[str, ...]
    batch: int = 1
    """How many programs it compiles at a time."""
    environment: tuple[tuple[str, str], ...] = ()
    takes_vulkan_model: bool = True
    is_driver: bool = False
    driver: "Target | None" = None
    """For a translator: the driver that runs its output."""
    second_opinion: "Target | None" = None
    """The same translator on another driver, to tell its faults from the driver's."""


def usual(language: str) -> list[str]:
    return {
        "spirv": ["lavapipe", "swiftshader", "radv", "spirv-opt -O", "spirv-cross", "naga"],
        "ptx": ["nvptx -O0", "nvptx -O3", "ptxas -O3"],
        "c": [f"{it} {level}" for it in ("gcc", _clang()) for level in _LEVELS],
        "llvm": [f"llvm {it}" for it in _LEVELS[:4]],
        "wasm": [f"cranelift {it}" for it in _CRANELIFT],
    }[language]


def _clang() -> str:
    """Debian's may have only a numbered name."""
    names = ["clang", *(f"clang-{it}" for it in range(40, 7, -1))]
    return next((it for it in names if shutil.which(it)), "clang")


def named(language: str, name: str) -> Target:
    try:
        words = shlex.split(name)
    except ValueError as error:
        raise InputError(f"--target `{name}`: {str(error).lower()}") from None
    if words and os.sep in words[0]:  # workers have a directory of their own
        words[0] = os.path.abspath(words[0])
    match language, words:
        case "c", [_, *_]:
            return Target(name, "c", "native", tuple(words), 32)
        case "llvm", ["llvm", level] if level in _LEVELS[:4]:
            return Target(name, "llvm", "jit", (level[2:],), 16)
        case "wasm", ["cranelift", level] if level in _CRANELIFT:
            return Target(name, "wasm", "cranelift", (level,), 32)
        case "ptx", ["nvptx", level] if level in _LEVELS[:4]:
            return Target(name, "llvm", "nvptx", (level[2:],), 8)
        case "ptx", [program, *_] if Path(program).name.startswith("ptxas"):
            return Target(name, "llvm", "nvptx", ("3", *words), 8)
        case "spirv", [program, *_] if Path(program).name.startswith(_TRANSLATORS):
            if words[-2:-1] == ["on"]:
                drivers = [*words[-1].split(","), *(it for it in _DRIVERS if it != words[-1])]
                return _translator(name, words[:-2], drivers[:2])
            return _translator(name, words, _DRIVERS)
        case "spirv", [_, *_]:
            return _driver(name)
    raise InputError(f"`{name}` is no target for {language}; try: {', '.join(usual(language))}")


def _driver(name: str) -> Target:
    device, environment = name, {}
    if name.lower().endswith(".json"):
        if not os.path.isfile(name):
            raise InputError(f"{name}: there is no such driver manifest")
        variables = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES")
        device, environment = "", dict.fromkeys(variables, os.path.abspath(name))
    elif family := re.fullmatch(r"radv(?: (\w+))?", name):
        device, environment["RADV_FORCE_FAMILY"] = "null", family[1] or "navi21"
        environment["ACO_DEBUG"] = "validateir,validatera"
    settings = (*_QUIET_VULKAN, *environment.items())
    return Target(name, "spirv", "shaders", (device,), environment=settings, is_driver=True)


def _translator(name: str, command: list[str], drivers: Sequence[str]) -> Target:
    driver, program, others = _driver(drivers[0]), Path(command[0]).name, drivers[1:]
    return Target(
        name,
        "spirv",
        "naga" if program == "naga" else "shaders",
        driver.options if program == "naga" else (*driver.options, *command),
        environment=driver.environment,
        takes_vulkan_model=program.startswith("spirv-opt"),
        driver=driver,
        second_opinion=_translator(name, command, others) if others else None,
    )
