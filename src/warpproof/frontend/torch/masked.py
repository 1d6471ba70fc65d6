"""What `x[mask]` gives where floats decide the mask, so that its length is not known.

It keeps every row, with the mask beside it. Only operators that treat each row alone are followed,
until a sum or a store through the same mask drops the other rows.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from warpproof.frontend.torch import overlaps
from warpproof.frontend.torch.session import Session, untraced
from warpproof.ir.types import PRED

_ELEMENTWISE = frozenset(
    [
        "truediv",
        "radd",
        "rsub",
        "rmul",
        "rtruediv",
        "rdiv",
        "rpow",
        "and",
        "or",
        "invert",
        "iadd",
        "isub",
        "imul",
        "itruediv",
        "idiv",
        "mod",
        "floordiv",
        "square",
        "to",
        "type_as",
        "float",
        "half",
        "bfloat16",
        "contiguous",
        "relu",
        "silu",
        "where",
    ]
)
_KNOWN = frozenset(["dtype", "device", "ndim", "dim", "is_cuda", "requires_grad"])
_PRODUCTS = frozenset(["linear", "matmul", "mm"])
_ALONG_AN_AXIS = frozenset(
    ["softmax", "log_softmax", "logsumexp", "sum", "mean", "amax", "amin", "unsqueeze"]
)


def _is_plain(index: Any) -> bool:
    return index is None or index is ... or type(index) in (int, slice)


def _mask_in(host: Session, tensor: Tensor, key: Any) -> tuple[Tensor, tuple[Any, ...]] | None:
    """One that comes first among plain slices, and those."""
    mask, *rest = key if isinstance(key, tuple) and key else (key,)
    if not (isinstance(mask, Tensor) and mask.dtype is torch.bool and mask.dim()):
        return None
    with host.engine():
        is_fit = all(map(_is_plain, rest)) and mask.shape == tensor.shape[: mask.dim()]
        return (mask, tuple(rest)) if is_fit and host.may_follow(mask) else None


def selected(host: Session, tensor: Tensor, key: Any) -> "Selected | None":
    if tensor.requires_grad or (found := _mask_in(host, tensor, key)) is None:
        return None
    mask, rest = found
    rows = tensor.flatten(0, mask.dim() - 1)[slice(None), *rest]
    return Selected.of(host, rows.clone(), mask.flatten().clone())


class Selected(Tensor):
    """A tensor in name only, so that host code can neither tell, nor use it unseen."""

    _host: Session
    _rows: Tensor
    _mask: Tensor

    @staticmethod
    def of(host: Session, rows: Tensor, mask: Tensor) -> "Selected":
        with untraced():
            made = torch.empty([0] * rows.ndim, dtype=rows.dtype).as_subclass(Selected)
        made._host, made._rows, made._mask = host, rows, mask
        return made

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        first = next(it for it in tree_leaves((args, kwargs)) if isinstance(it, Selected))
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _KNOWN:
            return func(first._rows)
        return first._apply(name, func, args, kwargs or {})

    def _refuse(self, name: str) -> NoReturn:
        message = f"`{name.strip('_')}` is given the rows of a mask that depends on floats"
        raise self._host.refusal(message, "Select with `torch.where`.")

    def _has_mask(self, mask: Tensor) -> bool:
        with self._host.engine():
            own, other = (self._host.heap.read(it).refs.ravel() for it in (self._mask, mask))
            return mask is self._mask or (
                len(own) == len(other) and self._host.are_equal(own, other, PRED)
            )

    def _kept(self) -> Tensor:
        return self._mask.view(-1, *[1] * (self.ndim - 1))

    def _apply(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if name == "__setitem__" and not isinstance(args[0], Selected) and args[2] is self:
            return self._store(*args[:2])
        leaves = tree_leaves((args, kwargs))
        others = [it for it in leaves if isinstance(it, Selected)]
        if not all(it.ndim == self.ndim and self._has_mask(it._mask) for it in others):
            self._refuse(name)
        if any(isinstance(it, Tensor) and it.requires_grad for it in leaves) and (
            torch.is_grad_enabled()
        ):
            self._refuse(name)
        if len(leaves) == 1 and name in ("sum", "mean")[: 1 + self._rows.is_floating_point()]:
            total = self._rows.where(self._kept(), self._rows.new_zeros(())).sum()
            count = self._kept().expand_as(self._rows).sum()
            return total if name == "sum" else total / count
        if not self._keeps_rows_apart(name, args, kwargs):
            self._refuse(name)
        args, kwargs = tree_map_only(Selected, lambda it: it._rows, (args, kwargs))
        return Selected.of(self._host, function(*args, **kwargs), self._mask)

    def _keeps_rows_apart(self, name: str, args: Any, kwargs: Any) -> bool:
        leaves, is_first = tree_leaves((args, kwargs)), bool(args) and args[0] is self
        is_alone = is_first and sum(isinstance(it, Selected) for it in leaves) == 1
        tensors, plain = (
            [it for it in leaves if isinstance(it, Tensor) and type(it) is not Selected],
            name.strip("_"),
        )
        if plain == "getitem":
            first, *rest = args[1] if isinstance(args[1], tuple) else args[1:]
            is_whole = isinstance(first, slice) and first == slice(None)
            return is_alone and is_whole and all(map(_is_plain, rest))
        if plain in _PRODUCTS:
            return is_alone and self.ndim > 1 and all(it.ndim <= 2 for it in tensors)
        if plain in _ALONG_AN_AXIS:
            axis = kwargs.get("dim", args[1] if args[1:] else 0)
            return (
                is_alone and type(axis) is int and axis % (self.ndim + (plain == "unsqueeze")) > 0
            )
        if name in ("__len__", "__bool__", "__iter__", "__float__", "__int__", "__index__"):
            return False
        is_pointwise = hasattr(torch.ops.aten, plain) and overlaps.is_pointwise(plain)
        is_in_place = name.endswith("_") != name.startswith("_") or name.startswith("__i")
        return (
            (is_pointwise or plain in _ELEMENTWISE)
            and (is_first or not is_in_place)
            and "out" not in kwargs
            and (plain != "where" or len(leaves) == 3)
            and all(
                it.ndim < self.ndim or (it.ndim == self.ndim and len(it) == 1) for it in tensors
            )
        )

    def _store(self, target: Tensor, key: Any) -> None:
        found = _mask_in(self._host, target, key)
        if found is None or target.requires_grad or not self._has_mask(mask := found[0]):
            self._refuse("setitem")
        part = target[*[slice(None)] * mask.dim(), *found[1]]
        if part.ndim - mask.dim() != self.ndim - 1 or target.dtype is not self.dtype:
            self._refuse("setitem")
        is_here = mask.view(*mask.shape, *[1] * (self.ndim - 1))
        part.copy_(self._rows.unflatten(0, mask.shape).where(is_here, part))
