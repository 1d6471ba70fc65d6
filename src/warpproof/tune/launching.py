"""Turns a Triton kernel and a config into a host function of plain tensors."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from warpproof.findings import InputError
from warpproof.subjects.traced import Task


def is_kernel(function: object) -> bool:
    return hasattr(function, "arg_names") and hasattr(function, "run")


def active_architecture() -> str:
    """That of the GPU which Triton would compile for."""
    from triton.runtime import driver

    arch = driver.active.get_current_target().arch
    return f"sm_{arch}" if isinstance(arch, int) else str(arch)


def settings_of(config: Any) -> dict[str, Any]:
    if isinstance(config, Mapping):
        return dict(config)
    if not hasattr(config, "all_kwargs"):
        raise InputError(f"a config is a dict or a `triton.Config`, not a {type(config).__name__}")
    return dict(config.all_kwargs())


def tensor_in(argument: Any) -> Any:
    """That of a tensor descriptor or of `triton.reinterpret`, or else the argument itself."""
    if isinstance(argument, tuple):
        return [tensor_in(it) for it in argument]
    if isinstance(base := getattr(argument, "base", None), Tensor):
        return base
    if hasattr(argument, "data_ptr") and not isinstance(argument, Tensor):
        raise InputError(f"a {type(argument).__name__} points at memory, but is not a tensor")
    return argument


def _rewrapped(argument: Any, plain: Any) -> Any:
    if isinstance(argument, tuple):
        parts = list(map(_rewrapped, argument, plain))
        return type(argument)(*parts) if hasattr(argument, "_fields") else tuple(parts)
    if tensor_in(argument) is argument:
        return plain
    wrapper = copy.copy(argument)
    wrapper.base = plain
    return wrapper


def task_of(kernel: Any, grid: Any, arguments: Mapping[str, Any], config: Any) -> Task:
    """`arguments` go by name, and may hold options such as `num_warps`."""
    settings = settings_of(config)

    def launch(*plain: Any) -> None:
        named = dict(zip(arguments, map(_rewrapped, arguments.values(), plain))) | settings
        if hook := getattr(config, "pre_hook", None):
            hook(named)
        kernel[grid](**named)

    parameters = [inspect.Parameter(it, inspect.Parameter.POSITIONAL_ONLY) for it in arguments]
    vars(launch)["__signature__"] = inspect.Signature(parameters)
    return Task(name_of(kernel), [launch], list(map(tensor_in, arguments.values())))


def name_of(function: Any) -> str:
    while is_kernel(function):
        function = function.fn
    return str(getattr(function, "__name__", type(function).__name__))
