"""Has Inductor generate its Triton kernels and wrapper for graphs that were traced on the CPU."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.device_interface import CudaInterface
from torch._functorch import config as autograd_config
from torch._guards import detect_fake_mode
from torch._inductor import compile_fx, config
from torch._prims_common import suggest_memory_format
from torch._subclasses import fake_tensor
from torch.fx import GraphModule
from torch.fx.node import map_aggregate
from torch.utils._triton import has_triton

from warpproof.frontend.torch import placement
from warpproof.frontend.torch.patches import around, patched
from warpproof.frontend.torch.placement import CPU, GPU
from warpproof.frontend.torch.session import Session

_SETTINGS = {
    "compile_threads": 1,
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "triton.cudagraphs": False,
    # These choose by timing.
    "shape_padding": False,
    "max_autotune": False,
    "max_autotune_gemm": False,
    "coordinate_descent_tuning": False,
}
_GUARDS, _CUDA, _META = "_ZN3c104impl26device_guard_impl_registryE", 1, 14
"""c10's table, and two values of its `DeviceType`."""
_SETTINGS_OF_AUTOGRAD = {"enable_autograd_cache": False, "force_non_lazy_backward_lowering": True}


def _on_the_gpu(value: Any) -> Any:
    if isinstance(value, torch.device):
        return GPU if value == CPU else value
    if not isinstance(value, Tensor):
        return value
    with value.fake_mode:  # type: ignore[attr-defined]
        like = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
        like = like.as_strided(value.shape, value.stride(), value.storage_offset())
    like.fake_device = GPU  # type: ignore[attr-defined]
    return like


def _lifted_constants(module: GraphModule) -> list[Tensor]:
    """They become its last inputs, since their own device cannot be feigned."""
    graph, constants = module.graph, []
    first = next(it for it in graph.nodes if it.op != "placeholder")
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(value := getattr(module, str(node.target)), Tensor):
            constants.append(value)
            if node is first:
                first = node.next
            else:
                first.prepend(node)
            node.replace_all_uses_with(own := graph.placeholder(f"constant_{len(constants)}"))
            node.prepend(own)
            own.meta = node.meta
            graph.erase_node(node)
    return constants


def _compiled(original: Any, module: GraphModule, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    mode, constants = detect_fake_mode(inputs) or detect_fake_mode(), _lifted_constants(module)
    assert mode
    inputs = [*inputs, *(mode.from_tensor(it, static_shapes=True) for it in constants)]
    fakes = (mode.from_tensor(it) if type(it) is Tensor else it for it in inputs)
    for part in (it for it in module.modules() if isinstance(it, GraphModule)):
        for node in part.graph.nodes:
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), _on_the_gpu)
            if "val" in node.meta:
                node.meta["val"] = map_aggregate(node.meta["val"], _on_the_gpu)
        part.recompile()
    formats = patched((torch._C, "_conv_determine_backend_memory_format", _format_on_cudnn))
    with config.patch(_SETTINGS), _device_guards(), formats:
        output = original(module, list(map(_on_the_gpu, fakes)), *args, **kwargs)
    wrapper = output.current_callable

    def call(given: list[Any]) -> Any:
        tensors = [it for it in given if isinstance(it, Tensor)]
        placement.put_on_gpu(it for it in tensors if not it.dim())  # Python's numbers
        if host := Session.current:
            host.record.assume("Inductor makes no choice by timing, but that of a kernel's config")
            if any(map(placement.is_on_cpu, tensors)):
                raise host.refusal("`torch.compile` is not modelled for tensors on the CPU")
        given += constants
        return wrapper(given)

    output.current_callable = call
    return output


def _format_on_cudnn(*operands: Any) -> torch.memory_format:
    formats = map(suggest_memory_format, operands[:2])
    return next((it for it in formats if it != torch.contiguous_format), torch.contiguous_format)


@contextmanager
def _device_guards() -> Iterator[None]:
    """A build without CUDA has none, so it gets the meta device's, which do nothing."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    guards = (ctypes.c_void_p * (_META + 1)).in_dll(library, _GUARDS)
    before, guards[_CUDA] = guards[_CUDA], guards[_CUDA] or guards[_META]
    try:
        yield
    finally:
        guards[_CUDA] = before


@contextmanager
def compiling_for_a_gpu() -> Iterator[None]:
    stand_ins = patched(
        around(compile_fx, "fx_codegen_and_compile", _compiled),
        (fake_tensor.FakeTensorMode, "avoid_device_init", True),
        (fake_tensor, "init_gpu_context", lambda _: None),
        (compile_fx, "_warn_tf32_disabled", lambda: None),
        (torch.cuda, "_lazy_init", lambda: None),
        (CudaInterface, "get_device_properties", torch.cuda.get_device_properties),
        (CudaInterface.Worker, "get_device_properties", torch.cuda.get_device_properties),
    )
    has_triton.cache_clear()  # a compilation for the CPU may have asked
    with stand_ins, config.patch(_SETTINGS), autograd_config.patch(_SETTINGS_OF_AUTOGRAD):
        yield
