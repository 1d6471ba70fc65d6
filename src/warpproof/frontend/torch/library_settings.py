"""PyTorch's global switches that decide which kernel an operator runs, and how it rounds."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import backends

_CUDNN = ("enabled", "benchmark", "benchmark_limit", "deterministic")
_CUBLAS = (
    "allow_fp16_accumulation",
    *(
        f"allow_{type}_reduced_precision_reduction{ending}"
        for type in ("fp16", "bf16")
        for ending in ("", "_split_k")
    ),
)
_ENVIRONMENT = ("NVIDIA_TF32_OVERRIDE", "CUBLAS_WORKSPACE_CONFIG", "DISABLE_ADDMM_CUDA_LT")


def _precision(*inherited: str) -> str:
    """`allow_tf32` and `set_float32_matmul_precision` set these too."""
    return next((it for it in inherited if it != "none"), "ieee")


def of_every_operator() -> dict[str, object]:
    is_on = torch.is_autocast_enabled("cuda")
    return {"autocast": torch.get_autocast_dtype("cuda") if is_on else "off"}


def of_reductions(is_on_cpu: bool) -> dict[str, object]:
    settings: dict[str, object] = {"deterministic": torch.are_deterministic_algorithms_enabled()}
    return settings | ({"threads": torch.get_num_threads()} if is_on_cpu else {})


def of_libraries(is_on_cpu: bool) -> dict[str, object]:
    """Those of cuBLAS and cuDNN, or of oneDNN."""
    precision = torch._C._get_fp32_precision_getter
    libraries = "mkldnn" if is_on_cpu else "cuda"
    settings: dict[str, object] = {
        f"{kind}.fp32_precision": _precision(
            precision(libraries, kind), precision(libraries, "all"), precision("generic", "all")
        )
        for kind in ("matmul", "conv", "rnn")
    }
    if is_on_cpu:
        return settings | {"mkldnn.enabled": backends.mkldnn.enabled}
    settings |= {f"cudnn.{it}": getattr(backends.cudnn, it) for it in _CUDNN}
    settings |= {it: getattr(backends.cuda.matmul, it, None) for it in _CUBLAS}
    return settings | {
        "preferred_blas_library": backends.cuda.preferred_blas_library(),
        **{it: os.environ.get(it) for it in _ENVIRONMENT},
    }


def all_of_them() -> dict[str, object]:
    return of_reductions(is_on_cpu=False) | of_libraries(is_on_cpu=False)


@contextmanager
def restored() -> Iterator[None]:
    """What one side switches must reach neither the other nor a later check."""
    kinds = [("generic", "all"), *(("cuda", it) for it in ("all", "matmul", "conv", "rnn"))]
    precisions = [(*kind, torch._C._get_fp32_precision_getter(*kind)) for kind in kinds]
    tables = ((backends.cudnn, _CUDNN), (backends.cuda.matmul, _CUBLAS[:1]))
    switches = [(owner, it, getattr(owner, it, None)) for owner, names in tables for it in names]
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    before = all_of_them()
    try:
        yield
    finally:
        if all_of_them() != before:
            torch._C._set_deterministic_algorithms(is_deterministic)
            is_ieee = before["matmul.fp32_precision"] == "ieee"
            torch.set_float32_matmul_precision("highest" if is_ieee else "high")
            backends.cudnn.allow_tf32 = before["conv.fp32_precision"] == "tf32"
            for precision in precisions:
                torch._C._set_fp32_precision_setter(*precision)
            for type in ("fp16", "bf16"):
                name = f"allow_{type}_reduced_precision_reduction"
                setattr(backends.cuda.matmul, name, (before[name], before[f"{name}_split_k"]))
            for owner, name, value in switches:
                if value is not None:
                    setattr(owner, name, value)
