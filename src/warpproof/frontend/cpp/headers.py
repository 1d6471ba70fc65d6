"""The headers that one file gets in the place of PyTorch's, and of libraries that we lack."""

import re
from functools import cache

from warpproof.frontend.cpp import aten
from warpproof.frontend.cuda.includes import INCLUDE, Sources

OWN = INCLUDE / "host"
_CORE = """
    ATen/ATen.h ATen/AccumulateType.h ATen/Context.h ATen/Device.h ATen/DeviceGuard.h
    ATen/Dispatch.h ATen/Functions.h ATen/NativeFunctions.h ATen/OpMathType.h ATen/Operators.h
    ATen/ScalarType.h ATen/Tensor.h ATen/TensorIndexing.h ATen/TensorOperators.h ATen/TensorUtils.h
    ATen/core/Tensor.h ATen/core/TensorAccessor.h ATen/core/TensorBase.h ATen/core/TensorBody.h
    c10/core/Device.h c10/core/DeviceType.h c10/core/Scalar.h c10/core/ScalarType.h
    c10/core/TensorOptions.h c10/util/ArrayRef.h c10/util/Exception.h c10/util/Optional.h
    pybind11/pybind11.h pybind11/stl.h torch/all.h torch/csrc/utils/pybind.h torch/extension.h
    torch/library.h torch/nn/functional.h torch/python.h torch/script.h torch/serialize/tensor.h
    torch/torch.h torch/types.h
"""
_WITH_CUDA = """
    ATen/cuda/CUDABlas.h ATen/cuda/CUDAContext.h ATen/cuda/CUDAContextLight.h ATen/cuda/CUDAEvent.h
    ATen/cuda/CUDAGeneratorImpl.h ATen/cuda/Exceptions.h c10/core/DeviceGuard.h
    c10/cuda/CUDAException.h c10/cuda/CUDAFunctions.h c10/cuda/CUDAGuard.h c10/cuda/CUDAStream.h
    torch/cuda.h
"""
_LIBRARIES = """
    cublasLt.h cudnn.h cufft.h curand.h curand_kernel.h cusolverDn.h cusparse.h nccl.h nvrtc.h
    ATen/cudnn/Descriptors.h ATen/cudnn/Handle.h ATen/cudnn/Types.h
"""
"""Generated code often includes these and never uses them."""
_OF_A_LIBRARY = re.compile(
    r"\b(?:(?:cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc)[A-Z]\w*|curand_(?!kernel)\w+"
    r"|torch::(?:autograd|jit|nn|optim)::\w+|(?:py|pybind11)::(?:class_|dict|enum_|list|object|tuple))"
)
_STANDARD = (
    "algorithm functional iomanip iostream map memory mutex numeric set sstream unordered_map"
)
"""PyTorch's headers bring these along, and code relies on that. They are slow to compile."""
_FLOAT8 = ("c10/util/Float8_e4m3fn.h", "c10/util/Float8_e5m2.h")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def _including(*names: str) -> str:
    return "".join(f"#include <{name}>\n" for name in names)


@cache
def own_texts() -> dict[str, str]:
    files = sorted(it for it in OWN.rglob("*") if it.is_file())
    return {str(it.relative_to(OWN)): it.read_text(encoding="utf-8") for it in files}


def stand_ins(sources: Sources) -> dict[str, str]:
    """By the name that each is included by."""
    text = "\n".join(sources.texts.values())
    headers = dict.fromkeys(_LIBRARIES.split(), "")
    if not re.search(r"include *[<\"](ATen|c10|pybind11|torch)/", text):
        return headers
    extras = [*_STANDARD.split() * bool(re.search(r"\bstd\b", text)), *_FLOAT8 * ("Float8" in text)]
    core = _including(*extras, "warpproof/bindings.h", "warpproof/dispatch.h")
    with_cuda = core + _including("warpproof/torch_cuda.h")
    core = with_cuda if "torch::cuda::" in text else core
    operators = re.findall(r"include *[<\"](ATen/ops/\w+\.h)", text)
    headers |= dict.fromkeys([*_CORE.split(), *operators], core)
    headers |= dict.fromkeys(_WITH_CUDA.split(), with_cuda)
    return headers | aten.declarations(set(re.findall(r"\w+(?=\s*\()", text)))


def missing_name(sources: Sources, log: str) -> str | None:
    """Something of a library that we lack, on a line that the compiler complains of."""
    known = set(_OF_A_LIBRARY.findall(own_texts()["cublas_v2.h"]))
    known |= {f"cublas{it}gemm{kind}" for it in "HSD" for kind in ("", "Batched", "StridedBatched")}
    used = _OF_A_LIBRARY.findall(_COMMENT.sub("", "\n".join(sources.texts.values())))
    return next((name for name in used if name not in known and name in log), None)
