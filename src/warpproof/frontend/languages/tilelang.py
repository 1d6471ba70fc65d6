"""TileLang lowers as usual. Its own host stub then runs, and calls us where it would call CUDA."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilelang import env
from tilelang.autotuner.tuner import AutoTuneImpl, AutoTuner
from tilelang.jit import JITImpl, JITKernel
from tilelang.jit.adapter import TVMFFIKernelAdapter
from tilelang.transform import PassConfigKey
from tvm import tirx

from warpproof.frontend.languages.host_side import capability, compiling, refusal
from warpproof.frontend.languages.tilelang_stub import Stub
from warpproof.frontend.languages.tilelang_tuner import search
from warpproof.frontend.torch.patches import around, patched

_CACHES = ("_kernel_cache", "_call_form_cache", "_tuner_cache")
_EVERY_LINE = {PassConfigKey.TL_EMIT_LINE_DIRECTIVES.value: 2}


def _require_modelled(kernel: Any) -> None:
    capability("TileLang")
    if kernel.backend.name != "cuda":
        raise refusal(f"TileLang's `{kernel.backend.name}` target is not modelled")
    compiler = kernel.pass_configs.get(PassConfigKey.TL_CUDA_COMPILER, "nvcc")
    if (kernel.execution_backend, compiler) != ("tvm_ffi", "nvcc"):
        message = (
            f"TileLang's `{kernel.execution_backend}` back end with {compiler} is not modelled"
        )
        raise refusal(message, "Leave `execution_backend` and the compiler at their defaults.")


def _adapter(original: Any, kernel: Any, function: Any, out_idx: Any) -> Any:
    """With no cubin, and with outputs that Python allocates, so that they are traced."""
    _require_modelled(kernel)
    stages = ("enable_host_codegen", "enable_device_compile", "supports_callee_allocated_outputs")
    lowering = dataclasses.replace(kernel.execution_backend_spec, **dict.fromkeys(stages, False))
    kernel.execution_backend_spec, kernel.pass_configs = lowering, kernel.pass_configs | _EVERY_LINE
    with compiling():
        adapter = original(kernel, function, out_idx)
    for shape in (adapter.params[at].shape for at in adapter.result_idx):
        if not (shape and all(isinstance(it, int | tirx.IntImm | tirx.Var) for it in shape)):
            message = f"an output of shape {list(shape)} is not modelled"
            raise refusal(message, "Allocate it with PyTorch, and pass it in.")
    return adapter


def _from_artifact(
    kernel: Any, function: Any, out_idx: Any, artifact: Any, config: Any, _: Any
) -> Any:
    source = artifact.kernel_source
    adapter = TVMFFIKernelAdapter(
        artifact.params, out_idx, kernel.target, function, device_kernel_source=source
    )
    adapter.executable = Stub(function, artifact, kernel.backend_context, config)
    return adapter


def _called(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """One that was compiled outside the pretence is compiled again."""
    if not isinstance(getattr(kernel.adapter, "executable", None), Stub):
        if "warpproof_twin" not in vars(kernel):
            kernel.warpproof_twin = JITKernel(
                kernel.prim_func,
                kernel.adapter.result_idx,
                pass_configs=kernel.pass_configs,
                compile_flags=kernel.compile_flags,
                backend_context=kernel.backend_context,
            )
        kernel = kernel.warpproof_twin
    return kernel.torch_function(*args, **kwargs)


def _with_own_caches(original: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
    """TileLang's are for one GPU, and what we compile must never reach a real one."""
    kinds = {it: type(vars(function)[it]) for it in _CACHES if it in vars(function)}
    caches = vars(function).setdefault("warpproof_caches", {})
    own = caches.setdefault(capability("TileLang"), {name: it() for name, it in kinds.items()})
    with patched(*((function, *it) for it in own.items())):
        return original(function, *args, **kwargs)


@contextmanager
def stand_in() -> Iterator[None]:
    with patched(
        (type(env), "is_cache_enabled", lambda _: False),
        around(JITImpl, "__call__", _with_own_caches),
        around(AutoTuneImpl, "__call__", _with_own_caches),
        around(JITKernel, "_compile_and_create_adapter", _adapter),
        (JITKernel, "_create_adapter_from_artifact", _from_artifact),
        (JITKernel, "__call__", _called),
        (AutoTuner, "run", search),
    ):
        yield
