"""Makes a Triton GEMM that gives a descriptor's bits."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

from warpproof.findings import InputError
from warpproof.runtime.budget import Budget
from warpproof.tune.descriptor import GemmDescriptor


def generate_gemm(
    descriptor: GemmDescriptor,
    *,
    block_m: int | None = None,
    block_n: int = 64,
    block_k: int = 32,
    num_warps: int = 4,
    num_stages: int = 3,
    timeout: float | None = None,
) -> Callable[[Any, Any], Any]:
    """A function of `a` and `b` that follows the descriptor. The knobs decide only its speed.

    It is proved to, for a result of 16 by 16. Raises `InputError` if that fails.
    """
    if not isinstance(descriptor, GemmDescriptor):
        raise InputError(f"expected a GemmDescriptor, not a {type(descriptor).__name__}")
    if block_m is None:  # Triton takes `wgmma` for 64 rows or more, where there is one
        block_m = 32 if descriptor.instruction == "mma" else 64
    sizes = {"block_m": block_m, "block_n": block_n, "block_k": block_k, "num_warps": num_warps}
    for name, size in sizes.items():
        if type(size) is not int or size < 1 or size.bit_count() > 1:
            raise InputError(f"`{name}` must be a power of two, not {size!r}")
    if type(num_stages) is not int or num_stages < 1:
        raise InputError(f"`num_stages` must be a positive integer, not {num_stages!r}")
    if block_k < descriptor.step:
        raise InputError(f"`block_k` must be at least the step, {descriptor.step}")
    if find_spec("torch") is None or find_spec("triton") is None:
        raise InputError("this needs Triton: run pip install '.[triton]' in warpproof's folder")
    from warpproof.tune import products
    from warpproof.tune.gemm_launches import Gemm, Knobs

    # Which instructions Triton picks is its own affair, so what it compiled is put to the proof.
    gemm = Gemm(descriptor, Knobs(block_m, block_n, block_k, num_warps, num_stages))
    arch, check = descriptor.target or "sm_80", partial(products.proved, descriptor)
    found = products.for_each_config(gemm, *gemm.examples(), arch, Budget(timeout), check)
    if isinstance(found, str):
        raise InputError(f"with these knobs the descriptor's bits are not proved: {found}")
    return gemm
