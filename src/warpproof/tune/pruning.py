"""A hook for Triton's autotuner that keeps only the configs that give the reference's bits."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from warpproof.findings import InputError
from warpproof.frontend.cuda import cache
from warpproof.frontend.fake_gpu import pretend_gpu
from warpproof.frontend.torch.session import Session
from warpproof.runtime.budget import Budget
from warpproof.runtime.collector import without_cycle_collection
from warpproof.tune.classifying import Reader
from warpproof.tune.launching import active_architecture, name_of, settings_of, task_of, tensor_in

Hook = Callable[..., list[Any]]
_RULES = "form 3"
"""Changes with what counts as the same bits, so that forms by other rules are not reused."""


def same_bits(reference: int = 0, *, timeout: float = 60.0) -> Hook:
    """For `prune_configs_by={"early_config_prune": ...}`. `reference` is a config's position.

    A config with a fault, or with no answer within the time limit, is left out.
    """

    def prune(configs: list[Any], named_args: Mapping[str, Any], **keywords: Any) -> list[Any]:
        if not -len(configs) <= reference < len(configs):
            raise InputError(f"there is no config {reference} among {len(configs)}")
        grid, kernel, arch = keywords.pop("grid", None), _tuned_kernel(), active_architecture()
        keywords.pop("warmup", None)
        chosen = configs[reference]
        pruner = _Pruner(kernel, grid, {**named_args, **keywords}, arch, timeout)
        host = Session.current  # host code that is being checked may itself reach this hook
        with host.set_aside() if host else nullcontext(), without_cycle_collection():
            if (wanted := pruner.form(chosen)) is None:
                message = f"`{name_of(kernel)}` keeps only its reference config, which has no class"
                warnings.warn(f"{message}: {pruner.problem}", stacklevel=2)
                return [chosen]
            return [it for it in configs if it is chosen or pruner.form(it) == wanted]

    return prune


def _tuned_kernel() -> Any:
    """Triton does not tell a hook whose configs it prunes."""
    from triton.runtime.autotuner import Autotuner

    frame = sys._getframe().f_back
    while frame is not None:
        if isinstance(tuner := frame.f_locals.get("self"), Autotuner):
            return tuner.fn
        frame = frame.f_back
    raise InputError("this hook works only as the `early_config_prune` of `triton.autotune`")


def _architecture() -> str:
    from triton.runtime import driver

    arch = driver.active.get_current_target().arch
    return f"sm_{arch}" if isinstance(arch, int) else str(arch)


class _Pruner:
    def __init__(
        self, kernel: Any, grid: Any, arguments: dict[str, Any], arch: str, timeout: float
    ) -> None:
        self.kernel, self.grid, self.arguments = kernel, grid, arguments
        self.arch, self.timeout, self.problem = arch, timeout, ""

    def form(self, config: Any) -> str | None:
        if (key := self._key(config)) and (known := cache.read(key)):
            return known.decode()
        reader = Reader(self.arch, Budget(self.timeout))
        try:
            task = task_of(self.kernel, self.grid, self.arguments, config)
            ((_, form, report),) = reader.of_task(task, {}, "")
        except InputError as error:
            self.problem = str(error)
            return None
        self.problem = report.summary
        if reader.has_used_values:  # Triton would keep the choice for other values
            self.problem = "it would hold only for these values of an input"
        if form is None or reader.has_used_values:
            return None
        if key:
            cache.write(key, form.hex().encode())
        return form.hex()

    def _key(self, config: Any) -> str | None:
        """Triton's hash covers the source, the constants, the options, the target and itself."""
        if config.pre_hook is not None:  # which may do anything
            return None
        with suppress(Exception), pretend_gpu(self.arch):
            named, kernel = self.arguments | settings_of(config), self.kernel
            while hasattr(kernel, "values"):  # `triton.heuristics`
                for name, heuristic in kernel.values.items():
                    named[name] = heuristic(named)
                kernel = kernel.fn
            compiled = kernel.run(grid=self.grid, warmup=True, **named)
            grid = self.grid(named) if callable(self.grid) else self.grid
            versions = _RULES, version("warpproof"), torch.__version__
            switch = os.environ.get("DISABLE_PTXAS_OPT")
            return cache.key_of(*versions, compiled.hash, switch, grid, self._layout(named))
        return None

    def _layout(self, named: dict[str, Any]) -> list[object]:
        storages: dict[int, int] = {}
        parts: list[object] = [*named]
        for argument in named.values():
            fields = ("shape", "strides", "padding")
            parts.append([repr(getattr(argument, it, None)) for it in fields])
            for leaf in tree_leaves(tensor_in(argument)):
                if isinstance(leaf, Tensor):
                    storage, offset = leaf.untyped_storage(), leaf.storage_offset()
                    shared = storages.setdefault(storage._cdata, len(storages)), storage.nbytes()
                    parts.append((leaf.dtype, leaf.shape, leaf.stride(), offset, shared))
                else:
                    parts.append(repr(leaf) if isinstance(leaf, int | float | None) else type(leaf))
        return parts
