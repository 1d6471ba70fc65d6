"""numba-cuda compiles and lays out arguments as usual. We stand in for its context and driver."""

import ctypes
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numba.cuda import dispatcher, types
from numba.cuda.core.errors import NumbaPerformanceWarning
from numba.cuda.cudadrv import devices, driver
from numba.cuda.np import arrayobj
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from warpproof.frontend.cuda.loading import parse_assembly
from warpproof.frontend.languages import numba_arrays
from warpproof.frontend.languages.addresses import exported, tensor_at
from warpproof.frontend.languages.host_side import (
    Request,
    aside,
    capability,
    compiling,
    refusal,
    refusing,
)
from warpproof.frontend.ptx.syntax import Module
from warpproof.frontend.torch import cuda_streams
from warpproof.frontend.torch.launches import Argument, Manner
from warpproof.frontend.torch.patches import around, patched
from warpproof.launch.gpus import MAX_BLOCK, MAX_GRID, MAX_THREADS
from warpproof.launch.model import Scalar

_LINES_FLAGS = 'i32 2, !"Debug Info Version"', 'i32 1, !"Debug Info Version"'
"""As numba writes it, and as NVRTC does."""


class _Modelled(SimpleNamespace):
    """Any attribute that it was not given is `unsupported`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise refusal(f"numba's `{name}` is not modelled")


def _context(*_: object) -> _Modelled:
    gpu = torch.cuda.get_device_properties()
    limits = {"BLOCK": MAX_BLOCK, "GRID": MAX_GRID}
    device = _Modelled(
        id=0,
        name=gpu.name,
        compute_capability=capability("numba-cuda"),
        WARP_SIZE=gpu.warp_size,
        MULTIPROCESSOR_COUNT=gpu.multi_processor_count,
        MAX_THREADS_PER_BLOCK=MAX_THREADS,
        MAX_SHARED_MEMORY_PER_BLOCK=gpu.shared_memory_per_block,
        **{f"MAX_{k}_DIM_{axis}": n for k, it in limits.items() for axis, n in zip("XYZ", it)},
    )
    return _Modelled(
        device=device,
        synchronize=torch.cuda.synchronize,
        get_default_stream=lambda: driver.Stream(0),
        create_stream=lambda: driver.Stream(cuda_streams.new_number(is_blocking=True)),
        create_external_stream=lambda number: driver.Stream(number, external=True),
    )


def _stream_of(stream: Any) -> cuda_streams.Stream:
    """PyTorch's, of the same number."""
    return cuda_streams.numbered(int(stream.handle or 0) if stream else 0)


def _with_lines(original: Any, *args: Any, **options: Any) -> Any:
    return aside(original, *args, **options | {"lineinfo": not options.get("debug")})


def _linked(library: Any) -> Any:
    """With the C++ that it calls, as for f16. The linker wants their lines flagged alike."""
    try:
        return library.get_lto_ptx()
    except Exception as error:
        if "Debug Info Version" not in str(error):
            raise
    library._llvm_strs = [it.replace(*_LINES_FLAGS) for it in library.llvm_strs]
    library._ltoir_cache.clear()
    return library.get_lto_ptx()


def _module_of(kernel: Any) -> Module:
    library, gpu = kernel._codelibrary, capability("numba-cuda")
    modules: dict[tuple[int, int], Module] = vars(kernel).setdefault("warpproof_modules", {})
    if gpu not in modules:
        with compiling():
            text = _linked(library) if library._lto else library.get_asm_str()
        modules[gpu] = parse_assembly(text.rstrip("\0"), Path(f"{_name_of(kernel)}.ptx"))
    return modules[gpu]


def _name_of(kernel: Any) -> str:
    return kernel.py_func.__name__ if hasattr(kernel, "py_func") else str(kernel.entry_name)


def _argument(value: Any) -> Argument:
    """From what numba would give the driver, for which a plain integer has eight bytes."""
    if isinstance(value, ctypes._SimpleCData):
        return Scalar(int.from_bytes(bytes(value), "little"), f"u{8 * ctypes.sizeof(value)}")
    tensor = tensor_at(int(value or 0))
    return int(value or 0) if tensor is None else tensor


def _launch(kernel: Any, args: Any, grid: Any, block: Any, stream: Any, shared: int) -> None:
    name, flat = _name_of(kernel), list[Any]()
    if kernel.debug:
        raise refusal(f"`{name}` has `debug=True`, whose exceptions are not modelled")
    if any(isinstance(it, types.CPointer) for it in kernel.argument_types):
        raise refusal(f"`{name}` takes a raw pointer", "Pass the tensor itself.")
    if any(isinstance(it, np.ndarray | np.void) for it in tree_leaves(args)):
        raise refusal(f"`{name}` is given an array on the host", "Pass a tensor.")
    for type, value in zip(kernel.argument_types, args):
        kernel._prepare_args(type, value, 0, [], flat)
    module, arguments = _module_of(kernel), list(map(_argument, flat))
    most = torch.cuda.get_device_properties().shared_memory_per_block
    manner, number = Manner(kernel.cooperative, False), _stream_of(stream).cuda_stream
    request = Request(
        module, kernel.entry_name, name, grid, block, shared, arguments, number, manner
    )
    request.require_shared_within(most)  # numba never asks for more
    request.launch()


def _called(original: Any, function: Any, args: Any, config: Any) -> None:
    if any(isinstance(it, Tensor) for it in tree_leaves(args)):
        # DLPack makes the stream that takes a tensor wait for PyTorch's.
        _stream_of(config.stream).wait_stream(cuda_streams.numbered(cuda_streams.current_number()))
    original(function, tree_map_only(Tensor, exported, args), config)


def _block_size(launcher: Any, _: Any) -> Any:
    if not launcher.thread_per_block:
        raise refusal("the block that a GPU picks for `forall` is not modelled", "Give it `tpb`.")
    return launcher.thread_per_block


def _typed(original: Any, function: Any, value: Any) -> Any:
    return original(function, tree_map_only(Tensor, exported, value))


@contextmanager
def stand_in() -> Iterator[None]:
    function, kernel = dispatcher.CUDADispatcher, dispatcher._Kernel
    captured = refusing("a kernel captures an array on the GPU", "Pass it as an argument.")
    stand_ins = patched(
        (devices._Runtime, "get_or_create_context", _context),
        (devices._Runtime, "ensure_context", lambda _: nullcontext()),
        (driver.Driver, "is_available", True),
        (driver.Driver, "__getattr__", _Modelled.__getattr__),
        (driver.Stream, "synchronize", lambda it: _stream_of(it).synchronize()),
        (driver, "_to_core_stream", lambda it: it),
        (arrayobj, "_lower_constant_device_array", captured),
        around(dispatcher, "compile_cuda", _with_lines),
        # What numba keeps on disk has no lines, and is bound to a real GPU.
        (dispatcher.CUDACache, "load_overload", lambda *_: None),
        (dispatcher.CUDACache, "save_overload", lambda *_: None),
        (function, "configure", inspect.unwrap(function.configure)),
        around(function, "call", _called),
        around(function, "typeof_pyval", _typed),
        (dispatcher.ForAll, "_compute_thread_per_block", _block_size),
        (kernel, "bind", lambda _: None),
        (kernel, "launch", _launch),
        *numba_arrays.stand_ins(),
    )
    with stand_ins, warnings.catch_warnings():
        warnings.simplefilter("ignore", NumbaPerformanceWarning)  # small grids are the point
        yield
