"""`torch.autocast("cuda")` for tensors that are really on the CPU.

PyTorch's own kernels for it leave such tensors alone. Ours take their place under a dispatch key
that nothing else uses, for the operators that the installed version's header lists.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKeySet
from torch.utils._pytree import tree_map_only

from warpproof.frontend.torch import placement
from warpproof.frontend.torch.likeness import Operator, tensors_in
from warpproof.frontend.torch.patches import around, patched

_KEY = torch._C._dispatch_key_parse("AutocastPrivateUse1")
_UNSAFE = "binary_cross_entropy and BCELoss are unsafe to autocast"


def _is_eligible(tensor: Tensor) -> bool:
    is_narrow = tensor.is_floating_point() and tensor.dtype is not torch.float64
    return is_narrow and not placement.is_on_cpu(tensor)


def _cast(dtype: torch.dtype, tree: Any) -> Any:
    return tree_map_only(Tensor, lambda it: it.to(dtype) if _is_eligible(it) else it, tree)


def _lowered(operator: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = _cast(torch.get_autocast_dtype("cuda"), (args, kwargs))
    return operator(*args, **kwargs)


def _widened(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = _cast(torch.float32, (args, kwargs))
    return operator(*args, **kwargs)


def _widened_unless_told(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    is_told = any(isinstance(it, torch.dtype) for it in (*args, *kwargs.values()))
    is_left = is_told or not _is_eligible(args[0])
    return operator(*args, **kwargs if is_left else kwargs | {"dtype": torch.float32})


def _promoted(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    widest = torch.get_autocast_dtype("cuda")
    for tensor in filter(_is_eligible, tensors_in((args, kwargs))):
        if torch.float32 in (widest, tensor.dtype):
            widest = torch.float32
        elif tensor.dtype is not widest:
            raise RuntimeError("Unexpected floating ScalarType in at::autocast::prioritize")
    args, kwargs = _cast(widest, (args, kwargs))
    return operator(*args, **kwargs)


def _banned(*_: Any, **__: Any) -> None:
    raise RuntimeError(_UNSAFE)


_POLICIES: dict[str, Callable[..., Any]] = {
    "LOWER_PRECISION_FP": _lowered,
    "FP32": _widened,
    "FP32_SET_OPT_DTYPE": _widened_unless_told,
    "PROMOTE": _promoted,
}


def _policies() -> Iterator[tuple[str, Callable[..., Any]]]:
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    for name, policy in _POLICIES.items():
        macro = header.partition(f"#define AT_FORALL_{name}(_)")[2].partition("\n\n")[0]
        yield from ((it.replace(", ", "."), policy) for it in re.findall(r"\b_\((.+?)\)", macro))
    yield from [("norm.Scalar", _widened), ("norm.ScalarOpt_dim", _widened)]
    yield "binary_cross_entropy", _banned


def _kernel(policy: Callable[..., Any], operator: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(_KEY)), torch._C.DisableTorchFunction():
        return policy(operator, *args, **kwargs)


@cache
def _libraries() -> list[torch.library.Library]:
    """Their kernels last as long as they do."""
    libraries = every, aten = [torch.library.Library(it, "IMPL") for it in ("_", "aten")]
    every.fallback(torch.library.fallthrough_kernel, _KEY.name)
    for name, policy in _policies():
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        aten.impl(operator, partial(_kernel, policy, operator), _KEY.name)
    return libraries


def _follow() -> None:
    if is_on := torch.is_autocast_enabled("cuda"):
        _libraries()
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, is_on)
    torch._C._dispatch_tls_set_dispatch_key_excluded(_KEY, not is_on)


def _switched(original: Callable[..., None], *args: Any) -> None:
    original(*args)
    _follow()


def lowered(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """For an operator of low precision whose rule goes around the dispatcher."""
    is_on = torch.is_autocast_enabled("cuda")
    result: Tensor = (partial(_kernel, _lowered, function) if is_on else function)(*args, **kwargs)
    return result


@contextmanager
def stand_in_autocast() -> Iterator[None]:
    _follow()
    try:
        with patched(around(torch, "set_autocast_enabled", _switched)):
            yield
    finally:
        torch._C._dispatch_tls_set_dispatch_key_included(_KEY, False)
