"""Helion writes Triton and its host code, which then run as any do. We stand in for its tuner."""

import ast
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from helion import _compat, _hardware, exc
from helion.runtime.kernel import BoundKernel, Kernel
from torch._dynamo.device_interface import CudaInterface
from torch._inductor.runtime.hints import DeviceProperties
from triton.compiler import CompiledKernel

from warpproof.frontend.languages.host_side import (
    aside,
    compiling,
    config_in_turn,
    note_unsearched,
    refusal,
    refusing,
)
from warpproof.frontend.torch.patches import around, patched
from warpproof.frontend.torch.placement import CPU, GPU, is_on_cpu
from warpproof.frontend.triton.driver import module_of_kernel

_ORIGIN = re.compile(r"\s*# src\[(.*?)(?::([\d-]+))?\]")
_SETS_ALLOCATOR = "helion.runtime.set_triton_allocator()"
_origins: dict[str, dict[int, tuple[str, int]]] = {}
"""For each generated file, the user's line behind each of its own."""


def _read_origins(generated: str, source: str) -> dict[int, tuple[str, int]]:
    """Helion quotes a statement of the user's in comments, above the code that it makes of it."""
    found, origin, is_in_quote = {}, None, False
    for number, text in enumerate(generated.splitlines(), 1):
        if (quote := _ORIGIN.match(text)) and not is_in_quote:
            origin = int(quote[2]) if quote[1] == Path(source).name else None
        elif not text.startswith(" "):
            origin = None
        elif origin:
            found[number] = source, origin
        is_in_quote = bool(quote)
    return found


def _on_users_lines(generated: str, user: CodeType, origins: dict[int, Any]) -> CodeType:
    """The generated host function, such that its frames name the user's lines."""
    statements = ast.parse(generated).body
    definitions = (it for it in statements if isinstance(it, ast.FunctionDef))
    function = [it for it in definitions if it.name == user.co_name][-1]
    # The module sets Triton's allocator on import, but that does not outlast a run.
    function.body[:0] = [it for it in statements if ast.unparse(it) == _SETS_ALLOCATOR]
    for node in ast.walk(function):
        if line := getattr(node, "lineno", None):
            line = origins[line][1] if line in origins else user.co_firstlineno
            vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    constants = compile(ast.Module([function], []), user.co_filename, "exec").co_consts
    return next(it for it in constants if isinstance(it, CodeType) and it.co_name == user.co_name)


def _bound(original: Any, bound: Any, *args: Any, **kwargs: Any) -> None:
    """PyTorch's C++ knows where tensors really are, and writes that into the traced graphs."""
    aside(original, bound, *args, **kwargs)
    graphs = bound.host_function.device_ir.graphs if bound.host_function else ()
    for node in (node for it in graphs for node in it.graph.nodes):
        if node.kwargs.get("device") == CPU and not is_on_cpu(node.meta["val"]):
            node.update_kwarg("device", GPU)


def _compiled(original: Any, bound: Any, config: Any = None, **options: Any) -> Any:
    if bound.settings.backend != "triton":
        raise refusal(f"Helion's `{bound.settings.backend}` back end is not modelled")
    function, user = aside(original, bound, config, **options), bound.kernel.fn.__code__
    if function.__code__.co_filename != user.co_filename:
        file = function.__globals__["__file__"]
        generated = Path(file).read_text("utf-8")
        _origins[file] = _read_origins(generated, user.co_filename)
        function.__code__ = _on_users_lines(generated, user, _origins[file])
    return function


def _with_origins(original: Any, kernel: Any) -> None:
    if origins := _origins.get(kernel.src.fn.fn.__code__.co_filename):
        module = module_of_kernel(kernel)
        module.origins = {(module.files[1], line): it for line, it in origins.items()}
    original(kernel)


def _tuned(bound: Any, *args: Any) -> Any:
    """Runs the config whose turn it is. The space that Helion would search is beyond counting."""
    name, configs = bound.kernel.name, bound.kernel.configs
    if configs and not bound.settings.force_autotune:
        settings = [dict(it) for it in configs]
    else:
        bound.settings.check_autotuning_disabled()
        note_unsearched(name)
        with compiling():
            configs = [bound.config_spec.default_config()]
        settings = [{"config": "default", "block_sizes": configs[0].block_sizes}]
    with config_in_turn(name, bound, settings, exc.InvalidConfig) as at:
        return bound.compile_config(configs[at])(*args)


def _configured(stack: ExitStack, bound: Any, _: Any) -> None:
    if (config := bound._implicit_config()) is not None:
        bound.set_config(config)
    else:
        stack.enter_context(patched((bound, "_run", partial(_tuned, bound))))


def _called(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """Without Helion's short cuts, which take the GPU to be the same as last time."""
    args = kernel.normalize_args(*args, **kwargs)
    return kernel.bind(args)(*args)


def _forget_the_gpu() -> None:
    """Helion asks what the GPU can do once for the whole process."""
    for function in (*vars(_compat).values(), _hardware.get_hardware_info):
        if hasattr(function, "cache_clear"):
            function.cache_clear()
    DeviceProperties.create.cache_clear()


@contextmanager
def stand_in() -> Iterator[None]:
    searching = refusing("Helion's search for a config is not modelled", "Give it `configs`.")
    with (
        ExitStack() as stack,
        patched(
            (Kernel, "__call__", _called),
            around(BoundKernel, "__init__", _bound),
            around(BoundKernel, "to_code", aside),
            around(BoundKernel, "compile_config", _compiled),
            (BoundKernel, "ensure_config_exists", lambda *args: _configured(stack, *args)),
            (BoundKernel, "autotune", searching),
            (BoundKernel, "run_ref", refusing("in `ref_mode`, Helion compiles no kernel")),
            around(CompiledKernel, "_init_handles", _with_origins),
            # Inductor holds on to the function that it found on import.
            (CudaInterface, "get_device_properties", torch.cuda.get_device_properties),
        ),
    ):
        _forget_the_gpu()
        stack.callback(_forget_the_gpu)
        yield
