"""What the code that Inductor generates calls, whether it was saved or has just been made."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._inductor import async_compile
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties
from torch._inductor.runtime.triton_heuristics import CachingAutotuner, StaticTritonCompileResult

from warpproof.frontend.languages.host_side import compiling
from warpproof.frontend.torch.likeness import tensors_in
from warpproof.frontend.torch.patches import patched
from warpproof.frontend.torch.session import Session
from warpproof.frontend.triton.autotuner import describe_config, run_picked


def _empty(size: Any, stride: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _run(kernel: Any, *args: Any, stream: int, **kwargs: Any) -> None:
    """With the config whose turn it is, where Inductor would time them all on copies."""
    compiled = vars(kernel).setdefault("warpproof_compiled", {})

    def launch(at: int) -> None:
        if at not in compiled:
            with compiling():
                compiled[at] = kernel._precompile_config(kernel.configs[at])
        compiled[at].make_launcher()(*args, **kwargs, stream=stream)

    labels = [f"{kernel.fn.__name__}({describe_config(it)})" for it in kernel.configs]
    if (host := Session.current) and labels[1:]:
        run_picked(host, kernel, host.tuning.pick(kernel, labels), tensors_in(args), launch)
    else:
        launch(0)


@contextmanager
def stand_in() -> Iterator[None]:
    stand_ins = patched(
        (CachingAutotuner, "precompile", lambda *_, **__: None),
        (CachingAutotuner, "run", _run),
        (async_compile, "get_compile_threads", lambda: 1),
        (triton_heuristics, "check_autotune_cache", lambda configs, *_, **__: (configs, None, {})),
        (StaticTritonCompileResult, "can_statically_launch", lambda *_: None),
        (triton_helpers, "set_driver_to_gpu", lambda: None),
        (torch._C._dynamo.guards, "_empty_strided_cuda", _empty),
    )
    DeviceProperties.create.cache_clear()
    with stand_ins:
        try:
            yield
        finally:
            DeviceProperties.create.cache_clear()
