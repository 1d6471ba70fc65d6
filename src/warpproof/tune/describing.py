"""Reads a kernel's GEMM descriptor, and proves that every element follows it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from warpproof.findings import InputError
from warpproof.frontend import require_torch
from warpproof.options import Progress
from warpproof.runtime.budget import Budget
from warpproof.tune.descriptor import GemmDescriptor


def describe_gemm(
    function: Callable[..., Any],
    a: Any,
    b: Any,
    *,
    arch: str = "sm_80",
    timeout: float | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> GemmDescriptor:
    """What decides the bits of `function(a, b)`, which computes `a @ b`, at these shapes.

    Raises `InputError`, with the reason, if it has no descriptor.
    """
    require_torch()
    from warpproof.tune import products

    if not callable(function):
        raise InputError(f"expected a function, not a {type(function).__name__}")
    shapes: list[tuple[int, ...]] = [getattr(it, "shape", ()) for it in (a, b)]
    if {*map(len, shapes)} != {2} or shapes[0][1] != shapes[1][0] or not np.all(shapes):
        raise InputError("the examples must be matrices, m by k and k by n, and not empty")
    budget = Budget(timeout, max_memory, progress)
    found = products.for_each_config(function, a, b, arch, budget, products.descriptor_of)
    if isinstance(found, str):
        raise InputError(f"the function has no descriptor: {found}")
    return found
