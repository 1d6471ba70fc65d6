"""A CUDA or PTX kernel that host code launches as it would a Triton kernel."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from warpproof.findings import InputError, Stop
from warpproof.frontend.cuda.loading import Modules, load_module
from warpproof.frontend.ptx.targets import Architecture, architecture
from warpproof.launch.model import Build


class Kernel:
    """`kernel[grid, block](*arguments)`, or `kernel[grid, block, shared_bytes](*arguments)`."""

    def __init__(self, file: Path, name: str | None, build: Build) -> None:
        self._file, self._name, self._build = file, name, build
        self._modules: Modules = {}

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        if not isinstance(configuration, tuple) or len(configuration) not in (2, 3):
            raise InputError("launch a kernel as kernel[grid, block](...)")
        grid, block, shared = (*configuration, 0)[:3]
        return lambda *arguments: self._launch(_extents(grid), _extents(block), shared, arguments)

    def _launch(
        self, grid: Sequence[int], block: Sequence[int], shared: int, arguments: Any
    ) -> None:
        from warpproof.frontend.torch.launches import launch
        from warpproof.frontend.torch.session import Session

        if (host := Session.current) is None:
            raise InputError("this kernel runs only in a function that warpproof is checking")
        build = replace(self._build, arch=host.arch)
        module, entry = load_module(self._file, self._name, build, self._modules)
        if not _loads_on(host.arch, module.target):
            with host.engine():
                raise Stop(
                    "unable-to-launch",
                    f"{self._file} is for {module.target}, so it cannot be loaded on "
                    f"{host.arch}; pass its GPU as `arch`, or compile it again",
                )
        name = self._name or entry.name
        launch(module, entry, name, grid, block, shared, lambda _: list(arguments))


def _loads_on(arch: str, target: str) -> bool:
    gpu, needed = architecture(arch), architecture(target)
    if gpu is None or needed is None:
        return arch.startswith("gfx") == target.startswith("gfx")
    return Architecture(gpu.number, "a").covers(needed)  # a GPU has all of its own features


def _extents(size: int | Sequence[int]) -> Sequence[int]:
    return size if isinstance(size, Sequence) else [size]
