"""A driver for Triton that has no GPU. Triton specialises and compiles as usual; we launch."""

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast
from unittest.mock import patch

import torch
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import make_tensordesc_arg
from triton.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import KernelInterface

from warpproof.findings import InputError, Stop
from warpproof.launch.model import Pointer, Scalar, TensorMap
from warpproof.ptx.syntax import Module
from warpproof.sources.cuda import parse_assembly
from warpproof.sources.device import GPU, Illusion
from warpproof.sources.launches import Argument, Tiled, launch

_FLOATS = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "f32": "f32", "fp64": "f64"}
_SWIZZLES = (0, 32, 64, 128)


class _Driver:
    """Also its own `utils`."""

    def __init__(self, gpu: SimpleNamespace) -> None:
        self.gpu, self.utils = gpu, self

    def get_current_device(self) -> int:
        return int(self.gpu.capability)  # Triton keeps compiled kernels by device

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_current_target(self) -> Any:
        if self.gpu.warp_size == 64:
            return GPUTarget("hip", self.gpu.gcnArchName, 64)
        return GPUTarget("cuda", self.gpu.capability, 32)

    def get_active_torch_device(self) -> torch.device:
        return GPU

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        return {
            "max_shared_mem": self.gpu.shared_memory_per_block_optin,
            "max_num_regs": self.gpu.regs_per_multiprocessor,
            "multiprocessor_count": self.gpu.multi_processor_count,
            "warpSize": self.gpu.warp_size,
        }

    def launcher_cls(self, *_: object) -> None:
        return None

    def load_binary(self, *_: object) -> tuple[None, None, int, int, int]:
        """No module or function, then registers, spills and the most threads."""
        return None, None, 32, 0, 1024


def _ptxas_options(metadata: Any) -> tuple[str, ...]:
    """Those of Triton's `make_cubin` that a user decides."""
    return (
        *["--fmad=false"] * (not getattr(metadata, "enable_fp_fusion", True)),
        *["--opt-level=0"] * bool(knobs.nvidia.disable_ptxas_opt),
        *(getattr(metadata, "ptx_options", None) or "").split(),
    )


def module_of_kernel(kernel: Any) -> Module:
    if not hasattr(kernel, "warpproof_module"):
        language = "ptx" if "ptx" in kernel.asm else "amdgcn"
        module = parse_assembly(kernel.asm[language], Path(f"{kernel.name}.{language}"))
        kernel.warpproof_module = module
        module.ptxas_options = _ptxas_options(kernel.metadata)
        # Triton's cache may serve a kernel that was compiled from a copy in another file.
        source = inspect.getsourcefile(kernel.src.fn.fn)
        if source and source not in module.files.values():
            module.files[1] = source
    result: Module = kernel.warpproof_module
    return result


def _arguments(type: Any, value: Any, tilings: Iterator[Any]) -> Iterator[Argument]:
    if isinstance(type, tuple):
        for part in zip(type, value):
            yield from _arguments(*part, tilings)
    elif type.startswith("tensordesc"):
        yield from _descriptor(value, next(tilings, None))
    elif type in _FLOATS:
        yield Scalar(float(value), _FLOATS[type])
    elif type != "constexpr":
        is_wrapped = hasattr(value, "data_ptr") and not isinstance(value, torch.Tensor)
        yield _pointee(value) if is_wrapped else value


def _pointee(wrapper: Any) -> torch.Tensor:
    """Triton takes anything with a `data_ptr`, which may point into a tensor that it holds."""
    address = wrapper.data_ptr()
    for _, it in inspect.getmembers_static(wrapper, torch.is_tensor):
        storage, tensor = it.untyped_storage(), cast(torch.Tensor, it)
        if address == tensor.data_ptr():
            return tensor
        offset, rest = divmod(address - storage.data_ptr(), tensor.element_size())
        if not rest and 0 <= address - storage.data_ptr() < storage.nbytes():
            return tensor.detach().as_strided([0], [1], offset)
    message = f"a `{type(wrapper).__name__}` points to no element of a tensor that it holds"
    raise Stop("unsupported", message)


def _descriptor(it: Any, tiling: dict[str, Any] | None) -> list[Argument]:
    if tiling is None:
        unused = [None] * (len(inspect.signature(make_tensordesc_arg).parameters) - 1)
        return list(make_tensordesc_arg(it, *unused))
    if tiling.get("fp4_padded") or tiling.get("is_im2col"):
        raise Stop("unsupported", "a tensor descriptor for fp4 or `im2col` is not modelled")
    layout = map(tuple, (tiling["block_size"], it.shape, it.strides))
    box, shape, strides = layout
    fill = getattr(it, "padding", "zero")
    tiles = TensorMap(Pointer(""), box, shape, strides, _SWIZZLES[tiling["swizzle"]], fill)
    return [Tiled(it.base, tiles), *it.shape, *it.strides]


def _launch(kernel: Any, x: int, y: int, z: int, *rest: Any) -> None:
    metadata, types = kernel.metadata, tuple(kernel.src.signature.values())

    def arguments(count: int) -> list[Argument]:
        tilings = iter(getattr(metadata, "tensordesc_meta", None) or ())
        given = list(_arguments(types, rest[len(rest) - len(types) :], tilings))
        if size := getattr(metadata, "global_scratch_size", 0) * x * y * z:
            given.append(torch.zeros(size // 4, dtype=torch.int32))
        return given + [0] * (count - len(given))  # scratch memory that the kernel does not use

    module = module_of_kernel(kernel)
    entry = module.entries[0]
    threads = entry.directives.get("reqntid") or (metadata.target.warp_size * metadata.num_warps,)
    launch(module, entry, kernel.name, (x, y, z), threads, metadata.shared, arguments)


def _initialised(original: Any, kernel: Any) -> None:
    try:
        original(kernel)
    except OutOfResources as error:
        kernel._run = None
        if Illusion.host is None:
            raise
        raise Illusion.host.unable_to_launch(
            kernel.name, error.name, error.required, error.limit
        ) from None
    kernel._run = partial(_launch, kernel)


def _attribute(tuner: Any, name: str) -> Any:
    """Sends a subclass with a `run` of its own through ours first."""
    if name == "run" and type(tuner).run is not Autotuner.run and not _narrowed(tuner):
        return partial(Autotuner.run, tuner)
    return object.__getattribute__(tuner, name)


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

        with (
            patch.object(tuner.fn, "run", watched),
            patch.object(tuner, "cache", {} if type(tuner.cache) is dict else tuner.cache),
            patch.object(tuner, "configs", only),
            patch.object(tuner, "warpproof_configs", only, create=True),
        ):
            kernel = tuner.run(*args, **kwargs)
        if Illusion.host and not (launched and all(launched)):
            message = (
                f"`{type(tuner).__name__}` did not launch {describe_config(config)} when asked"
            )
            raise Illusion.host.abort(Stop("unknown", message))
        return kernel
    if config.pre_hook is not None:
        config.pre_hook(dict(zip(tuner.arg_names, args)) | kwargs | config.all_kwargs())
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def _tuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs the config whose turn it is, where Triton would time them all."""
    tuner.nargs = dict(zip(tuner.arg_names, args))
    if tuner.configs is _narrowed(tuner) and len(tuner.configs) == 1:  # from `super().run`
        return run_config(tuner, tuner.configs[0], args, kwargs)
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    host, named, name = Illusion.host, tuner.nargs | kwargs, tuner.base_fn.__name__
    key = [named.get(it) for it in tuner.keys], [getattr(it, "dtype", 0) for it in named.values()]
    labels = [f"{name}({describe_config(config)})" for config in configs]
    site = tuner, repr(key), bool(_narrowed(tuner))
    at = host.tuning.pick(site, labels) if host else 0
    config = tuner.best_config = configs[at]

    def run() -> Any:
        if isinstance(kernel := run_config(tuner, config, args, kwargs), CompiledKernel):
            kernel.warpproof_choice = site, labels, at
        return kernel

    if host is None:
        return run()
    host.tuning.running = site
    host.tuning.note(name, config.all_kwargs())
    try:
        return run()
    except (CompileTimeAssertionFailure, PTXASError) as error:  # Triton passes over such a config
        lines = [it.strip() for it in str(error).splitlines() if it.strip(" ^")]
        reason = lines[-1] if lines else type(error).__name__
        raise host.abort(Stop("unable-to-launch", f"`{name}` does not compile: {reason}")) from None
    finally:
        if host.stop is None:
            host.tuning.running = None


def _launched_directly(original: Any, kernel: Any, grid: Any) -> Any:
    if Illusion.host and (choice := getattr(kernel, "warpproof_choice", None)):
        Illusion.host.tuning.bypass(*choice)
    return original(kernel, grid)


def _tables(it: Any, depth: int = 3) -> Iterator[dict[Any, Any]]:
    if isinstance(it, dict) and "__builtins__" not in it:
        yield it
        it = list(it.values())
    if depth and isinstance(it, list | tuple):
        for part in it:
            yield from _tables(part, depth - 1)


@contextmanager
def _forgetful_wrappers() -> Iterator[None]:
    """A wrapper that keeps an autotuner's choice, as FlagGems's does, would hide other configs."""
    original = KernelInterface.__getitem__
    seen: dict[int, list[tuple[dict[Any, Any], set[Any]]]] = {}

    def indexed(wrapper: Any, grid: Any) -> Any:
        inner = getattr(wrapper, "fn", None)
        while isinstance(inner, KernelInterface) and not isinstance(inner, Autotuner):
            inner = getattr(inner, "fn", None)
        if isinstance(inner, Autotuner) and id(wrapper) not in seen:
            seen[id(wrapper)] = [(it, set(it)) for it in _tables(list(vars(wrapper).values()))]
        return original(wrapper, grid)

    try:
        with patch.object(KernelInterface, "__getitem__", indexed):
            yield
    finally:
        for table, keys in chain(*seen.values()):
            for key in table.keys() - keys:
                del table[key]


def describe_config(config: Any) -> str:
    settings = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return ", ".join(f"{name}={value}" for name, value in settings.items())


@contextmanager
def stand_in_driver(gpu: SimpleNamespace) -> Iterator[None]:
    if os.environ.get("TRITON_INTERPRET", "0") not in ("", "0"):
        raise InputError("TRITON_INTERPRET is set, so Triton would compile nothing; unset it")
    original, indexed = CompiledKernel._init_handles, CompiledKernel.__getitem__
    with (
        patch.object(driver, "_active", _Driver(gpu)),
        patch.object(CompiledKernel, "_init_handles", lambda it: _initialised(original, it)),
        patch.object(Autotuner, "run", _tuned),
        patch.object(Autotuner, "__getattribute__", _attribute),
        patch.object(CompiledKernel, "__getitem__", lambda *it: _launched_directly(indexed, *it)),
        _forgetful_wrappers(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")  # nothing, over the reals
        yield
