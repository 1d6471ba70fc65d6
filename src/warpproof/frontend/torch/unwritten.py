"""Marks the real bytes of a tensor that `torch.empty` makes where nothing traces it."""

from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes

from warpproof.ir.types import Lanes

_MARK = 0x7FF57FF57FF57FF5
"""A NaN in each float format of 16 bits or more, that none computes."""
_MOST_BYTES = 1 << 28
_marked: "WeakSet[UntypedStorage]" = WeakSet()
ALLOCATING = frozenset(
    ["empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"]
)


def bytes_of(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)


def marker(width: int) -> int:
    return _MARK >> 64 - 8 * width


def fill(storage: UntypedStorage) -> None:
    data = bytes_of(storage)
    data[::2], data[1::2] = _MARK & 0xFF, _MARK >> 56


def mark(tensor: Tensor) -> None:
    if tensor.untyped_storage().nbytes() < _MOST_BYTES:
        fill(tensor.untyped_storage())
        note(tensor)


def note(tensor: Tensor) -> None:
    """It may be a copy of one that is marked."""
    _marked.add(tensor.untyped_storage())


def may_be_marked(tensor: Tensor) -> bool:
    return bool(torch._C._has_storage(tensor)) and tensor.untyped_storage() in _marked


def cells(tensor: Tensor) -> Lanes | None:
    """Which elements of its storage still bear the mark, if any do."""
    if not may_be_marked(tensor):
        return None
    width = tensor.element_size()
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        data = bytes_of(tensor.untyped_storage()).clone().numpy()
    unit = min(max(width, 2), 8)
    found = data[: len(data) // unit * unit].view(f"<u{unit}") == marker(unit)
    # A narrow number may well have such a value, but hardly all of them.
    is_narrow = width <= (1 if tensor.is_floating_point() else 2)
    if not found.any() or (is_narrow and not found.all()):
        _marked.discard(tensor.untyped_storage())
        return None
    return np.ones(len(data) // width, bool) if is_narrow else found[:: width // unit]
