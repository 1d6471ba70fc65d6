"""Triton's autotuner, with the config that `Tuning` picks in the place of the fastest."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any
from unittest.mock import patch

import numpy as np
from msgspec.structs import replace
from torch import Tensor
from triton.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import PTXASError
from triton.runtime.jit import KernelInterface

from warpproof.findings import Stop
from warpproof.frontend.torch import objects
from warpproof.frontend.torch.deadline import Abort
from warpproof.frontend.torch.frames import is_users
from warpproof.frontend.torch.heap import type_of
from warpproof.frontend.torch.patches import around, patched
from warpproof.frontend.torch.python_state import Snapshot
from warpproof.frontend.torch.session import Session
from warpproof.frontend.torch.tuning import Site
from warpproof.ir.types import Lanes


class PassedOver(Stop):
    """A reason for which Triton's autotuner goes on to the next config."""


def _attribute(tuner: Any, name: str) -> Any:
    """Sends a subclass with a `run` of its own through ours first."""
    if name == "best_config" and is_users(sys._getframe(1)):
        _observe(tuner)
    if name == "run" and type(tuner).run is not Autotuner.run and not _narrowed(tuner):
        return partial(Autotuner.run, tuner)
    return object.__getattribute__(tuner, name)


def _observe(tuner: Any) -> None:
    host = Session.current
    if host is None or host.tuning.running is None:  # and so not a subclass's own `run`
        vars(tuner)["warpproof_is_observed"] = True
    if host and host.tuning.running is None:
        sites: list[Any] = host.tuning.sites
        host.tuning.observe(*(it for it in sites if isinstance(it, tuple) and it[0] is tuner))


def _narrowed(tuner: Any) -> Any:
    """The list of one config that a subclass's own `run` has been left with, while it runs."""
    return vars(tuner).get("warpproof_configs")


def run_config(tuner: Any, config: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A subclass's own `run` is left with one config, so that it has nothing to time."""
    if type(tuner).run is not Autotuner.run and not _narrowed(tuner):
        only, inner, wanted = [config], tuner.fn.run, config.all_kwargs()
        launched: list[bool] = []

        def watched(*args: Any, **kwargs: Any) -> Any:
            launched.append(all(kwargs.get(name) == it for name, it in wanted.items()))
            return inner(*args, **kwargs)

        cache = {} if type(tuner.cache) is dict else tuner.cache
        with (
            patched((tuner.fn, "run", watched), (tuner, "cache", cache), (tuner, "configs", only)),
            patch.object(tuner, "warpproof_configs", only, create=True),
        ):
            kernel = tuner.run(*args, **kwargs)
        if Session.current and not (launched and all(launched)):
            kind = type(tuner).__name__
            message = f"`{kind}` did not launch {describe_config(config)} when asked"
            raise Session.current.abort(Stop("unknown", message))
        return kernel
    if config.pre_hook is not None:
        config.pre_hook(dict(zip(tuner.arg_names, args)) | kwargs | config.all_kwargs())
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def _tuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    host = Session.current
    while host and host.passes_over_configs:
        try:
            return _with_its_config(tuner, *args, **kwargs)
        except Abort:
            site = host.tuning.running
            if not (isinstance(host.stop, PassedOver) and host.tuning.pass_over(site)):
                raise
            host.stop = host.tuning.running = None
    return _with_its_config(tuner, *args, **kwargs)


def _with_its_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs the config whose turn it is, where Triton would time them all."""
    tuner.nargs = dict(zip(tuner.arg_names, args))
    if tuner.configs is _narrowed(tuner) and len(tuner.configs) == 1:  # from `super().run`
        return run_config(tuner, tuner.configs[0], args, kwargs)
    host, named, name = Session.current, tuner.nargs | kwargs, tuner.base_fn.__name__
    key = [named.get(it) for it in tuner.keys], [getattr(it, "dtype", 0) for it in named.values()]
    site = tuner, repr(key), bool(_narrowed(tuner))
    pruned = host.pruned if host else {}
    if site not in pruned:  # Triton keeps a key's winner, whatever it would prune by now
        pruned[site] = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    configs = pruned[site]
    labels = [f"{name}({describe_config(config)})" for config in configs]
    is_first = bool(host and not host.tuning.has_picked(site))
    at = host.tuning.pick(site, labels) if host else 0
    config = tuner.best_config = configs[at]

    def run() -> Any:
        if isinstance(kernel := run_config(tuner, config, args, kwargs), CompiledKernel):
            kernel.warpproof_choice = site, labels, at
        return kernel

    if host is None:
        return run()
    tuning = host.tuning
    tuning.running = site
    tuning.note(name, config.all_kwargs())
    try:
        if is_first:
            _time(tuner, [configs[it] for it in tuning.timing_launches(site)], args, kwargs)
        tensors = list(objects.tensors("", (args, kwargs)).values())
        start = 0

        def launch(which: int) -> Any:
            nonlocal start
            if which != at:
                return run_config(tuner, configs[which], args, kwargs)
            grid, start = Snapshot(kwargs.get("grid")), len(host.effects)
            kernel = run()
            if grid.first_change():
                tuning.observe(site)
            return kernel

        kernel = run_picked(host, site, at, tensors, launch)
        if is_first:
            tuning.note_effects(site, tuple(host.effects[start:]), _has_hooks(tuner))
        return kernel
    except (CompileTimeAssertionFailure, PTXASError) as error:
        lines = [it.strip() for it in str(error).splitlines() if it.strip(" ^")]
        reason = lines[-1] if lines else type(error).__name__
        message = f"`{name}` does not compile: {reason}"
        raise host.abort(PassedOver("unable-to-launch", message)) from None
    finally:
        if not isinstance(host.stop, PassedOver):
            tuning.running = None


def run_picked(
    host: Session, site: Site, at: int, tensors: list[Tensor], launch: Callable[[int], Any]
) -> Any:
    """Launches a site's config, and tells the tuning if it leaves what the site's base would."""
    tuning, expected = host.tuning, None
    if tuning.wants_comparison(site) and host.heap.is_lazy:
        tuning.compared(site, False)
    elif tuning.wants_comparison(site):
        expected = _tried(host, tensors, partial(launch, tuning.base(site)))
    kernel = launch(at)
    if expected is not None:
        tuning.compared(site, _leaves_the_same(host, tensors, expected))
    return kernel


def _has_hooks(tuner: Any) -> bool:
    is_own = tuner.user_defined_pre_hook or tuner.user_defined_post_hook
    return bool(is_own or tuner.reset_to_zero or tuner.restore_value)


def _time(tuner: Any, configs: list[Any], args: Any, kwargs: dict[str, Any]) -> None:
    """As Triton does on a first call, hooks and all. The last config is the winner."""
    with patch.dict(vars(tuner), do_bench=lambda call, **_: call()):
        for config in configs:
            Autotuner._bench(tuner, *args, config=config, **kwargs)
    if configs:
        tuner.pre_hook(tuner.nargs | kwargs | configs[-1].all_kwargs(), reset_only=True)


def _tried(host: Session, tensors: list[Tensor], launch: Callable[[], Any]) -> list[Lanes]:
    """What a launch would leave in the tensors' storages."""
    with host.engine():
        shadows = [host.heap.shadow(it) for it in tensors]
        saved = [replace(it, refs=it.refs.copy(), writers=list(it.writers)) for it in shadows]
    unfinished = host.unfinished.copy()
    launch()
    with host.engine():
        left = [host.heap.shadow(it).refs.copy() for it in tensors]
        for tensor, shadow in zip(tensors, saved):
            host.heap.put_back(tensor, shadow)
    host.unfinished = unfinished
    return left


def _leaves_the_same(host: Session, tensors: list[Tensor], expected: list[Lanes]) -> bool:
    with host.engine():
        for tensor, theirs in zip(tensors, expected):
            own = host.heap.shadow(tensor).refs
            left, right = (it[own != theirs] for it in (theirs, own))
            if host.record.poison.is_tainted(np.concatenate([left, right])).any():
                return False
            if len(left) and not host.are_equal(left, right, type_of(tensor.dtype)):
                return False
    return True


def note_launch(kernel: Any, is_direct: bool) -> None:
    """Host code may launch the winner by itself, having kept the kernel or its config."""
    host, choice = Session.current, getattr(kernel, "warpproof_choice", None)
    if host and choice and host.tuning.running is None:
        tuner = choice[0][0]
        if is_direct or vars(tuner).get("warpproof_is_observed"):
            host.tuning.bypass(*choice)


def _launched_directly(original: Any, kernel: Any, grid: Any) -> Any:
    note_launch(kernel, is_direct=True)
    return original(kernel, grid)


def _tables(value: Any, depth: int = 3) -> Iterator[dict[Any, Any]]:
    if isinstance(value, dict) and "__builtins__" not in value:
        yield value
        value = list(value.values())
    if depth and isinstance(value, list | tuple):
        for part in value:
            yield from _tables(part, depth - 1)


@contextmanager
def _forgetful_wrappers() -> Iterator[None]:
    """A wrapper that keeps an autotuner's choice, as FlagGems's does, would hide other configs."""
    seen: dict[int, list[tuple[dict[Any, Any], set[Any]]]] = {}

    def indexed(original: Any, wrapper: Any, grid: Any) -> Any:
        inner = getattr(wrapper, "fn", None)
        while isinstance(inner, KernelInterface) and not isinstance(inner, Autotuner):
            inner = getattr(inner, "fn", None)
        if isinstance(inner, Autotuner) and id(wrapper) not in seen:
            seen[id(wrapper)] = [(it, set(it)) for it in _tables(list(vars(wrapper).values()))]
        return original(wrapper, grid)

    try:
        with patched(around(KernelInterface, "__getitem__", indexed)):
            yield
    finally:
        for table, keys in chain(*seen.values()):
            for key in table.keys() - keys:
                del table[key]


def describe_config(config: Any) -> str:
    settings = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return ", ".join(f"{name}={value}" for name, value in settings.items())


@contextmanager
def stand_in_autotuner() -> Iterator[None]:
    tuning = (Autotuner, "run", _tuned), (Autotuner, "__getattribute__", _attribute)
    direct = around(CompiledKernel, "__getitem__", _launched_directly)
    with patched(*tuning, direct), _forgetful_wrappers():
        yield
