"""CuTe DSL traces and compiles as usual. Its host code then runs, linked to us in CUDA's place."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import cutlass
from cutlass.base_dsl.compiler import DumpDir, KeepPTX
from cutlass.base_dsl.dsl import BaseDSL
from cutlass.base_dsl.env_manager import EnvironmentVarManager
from cutlass.base_dsl.jit_executor import JitExecutor
from cutlass.cute import runtime
from cutlass.cutlass_dsl.cuda_jit_executor import CudaDialectJitCompiledFunction
from cutlass.cutlass_dsl.cutlass import CutlassBaseDSL
from torch import Tensor
from torch.utils._pytree import tree_leaves

from warpproof.frontend.imports import when_imported
from warpproof.frontend.languages import cute_linking, cute_runtime
from warpproof.frontend.languages.addresses import address_of, exported, for_tvm
from warpproof.frontend.languages.host_side import aside, capability, refusal, refusing
from warpproof.frontend.torch.cuda_streams import current_number
from warpproof.frontend.torch.patches import around, patched
from warpproof.frontend.torch.session import Session

_FFI = "cutlass.cutlass_dsl.tvm_ffi_provider"
_names: dict[str, str] = {}
"""The name of the function behind each mangled one."""


def _architecture(_: object) -> str:
    major, minor = capability("CuTe DSL")
    return f"sm_{major}{minor}" + "a" * (major >= 9)


def _traced(original: Any, dsl: Any, *args: Any, **kwargs: Any) -> Any:
    """With a cache of its own, since what we link must never reach a real GPU."""
    if dsl.envar.compiler_backend != "legacy" or dsl.envar.dryrun:
        raise refusal("CuTe DSL is modelled only with its default compiler, and with no dry run")
    cache = vars(dsl).setdefault("warpproof_cache", type(dsl.jit_cache)())
    settings = (dsl.envar, "lineinfo", True), (dsl.envar, "disable_file_caching", True)
    with patched((dsl, "jit_cache", cache), *settings):
        return original(dsl, *args, **kwargs)


def _mangled(original: Any, dsl: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    _names[mangled := original(dsl, name, *args, **kwargs)] = name
    return mangled


def _compiled(
    original: Any, dsl: Any, module: Any, key: Any, name: str, *args: Any, **kwargs: Any
) -> Any:
    options, provider = dsl.compile_options, dsl.compiler_provider
    if "jit" in vars(provider):  # an inner pretence is linking it already
        return original(dsl, module, key, name, *args, **kwargs)

    def linked(jit: Any, lowered: Any, *args: Any, **kwargs: Any) -> Any:
        ptx = Path(options.full_ptx_path).read_text("utf-8") if dsl.num_kernels else ""
        return jit(cute_linking.linked(lowered, ptx, _names), *args, **kwargs)

    with tempfile.TemporaryDirectory(prefix="warpproof") as folder:
        if not options.options[KeepPTX].value:
            options.options[KeepPTX].value, options.options[DumpDir].value = True, folder
            options.apply_envar_settings(dsl.envar, name)
        with patched(around(provider, "jit", linked)):
            function = original(dsl, module, key, name, *args, **kwargs)
    function.execution_args.warpproof_is_linked = True
    return function


def _require_linked(function: Any) -> None:
    if not hasattr(function.execution_args, "warpproof_is_linked"):
        message = "a function of CuTe DSL was compiled with no GPU pretended"
        raise refusal(message, "Compile it, or import its module, under `pretend_gpu`.")


def _loaded(function: Any) -> list[Any]:
    _require_linked(function)
    return []


def _executed(original: Any, executor: Any, arguments: Any) -> Any:
    _require_linked(executor.jit_module)
    with cute_runtime.serving():
        return original(executor, arguments)


def _called_through_ffi(original: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    """TVM's FFI takes PyTorch's tensors as they are, and its current stream with them."""
    import tvm_ffi

    _require_linked(function)
    has_tensors = any(isinstance(it, Tensor) for it in tree_leaves((args, kwargs)))
    stream = tvm_ffi.use_raw_stream(tvm_ffi.device("cuda:0"), current_number())
    args, kwargs = for_tvm((args, kwargs))
    with cute_runtime.serving(), stream if has_tensors else nullcontext():
        return original(function, *args, **kwargs)


def _take_over_ffi(stack: ExitStack, provider: ModuleType) -> None:
    for kind in provider.TVMFFIJitCompiledFunction, provider.TVMFFIJitCompiledFunctionWithKwargs:
        stack.enter_context(patched(around(kind, "__call__", _called_through_ffi)))


def _from_dlpack(original: Any, wrapper: Any, tensor: Any, *args: Any, **kwargs: Any) -> None:
    original(wrapper, exported(tensor) if isinstance(tensor, Tensor) else tensor, *args, **kwargs)


def _from_address(original: Any, wrapper: Any, pointer: int, *args: Any, **kwargs: Any) -> None:
    tensor = Session.current.pointees.get(pointer) if Session.current else None
    original(wrapper, pointer if tensor is None else address_of(tensor), *args, **kwargs)


@contextmanager
def stand_in() -> Iterator[None]:
    asking = refusing("CuTe DSL's `HardwareInfo` is not modelled", "Ask `torch.cuda`.")
    stand_ins = patched(
        (EnvironmentVarManager, "arch", EnvironmentVarManager.arch.getter(_architecture)),
        around(BaseDSL, "_func", _traced),
        around(CutlassBaseDSL, "mangle_name", _mangled),
        around(BaseDSL, "compile_and_cache", _compiled),
        around(CutlassBaseDSL, "get_version", aside),
        (CudaDialectJitCompiledFunction, "_load_cuda_library", _loaded),
        around(JitExecutor, "run_compiled_program", _executed),
        around(runtime._Tensor, "__init__", _from_dlpack),
        around(runtime._Pointer, "__init__", _from_address),
        (cutlass.cuda, "initialize_cuda_context", lambda *_, **__: None),
        (cutlass.utils.HardwareInfo, "__init__", asking),
    )
    with stand_ins, ExitStack() as stack, when_imported(_FFI, partial(_take_over_ffi, stack)):
        yield
