"""The gradients that flow into a function's outputs, in the layouts that autograd passes."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

_BLIND = frozenset(["shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_cuda"])
"""What can be asked of a tensor without depending on its layout."""


class Layout(Enum):
    """Each is what some later operator leaves: a sum, a transpose, or a concatenation."""

    CONTIGUOUS = "contiguous"
    EXPANDED = "expanded"
    TRANSPOSED = "transposed"
    PADDED = "sliced from wider rows"
    MIXED = "laid out differently for each output"

    def empty(self, like: Tensor, number: int) -> Tensor:
        """For the output of that number."""
        if self is Layout.MIXED:
            turns = (Layout.CONTIGUOUS, Layout.PADDED, Layout.EXPANDED, Layout.TRANSPOSED)
            return turns[number % len(turns)].empty(like, number)

        def new(*extents: int) -> Tensor:
            return torch.empty(extents, dtype=like.dtype)

        shape = tuple(like.shape)
        if self is Layout.CONTIGUOUS or like.numel() < 2:
            return new(*shape)
        if self is Layout.EXPANDED:
            return new().expand(shape)
        if len(shape) == 1:
            return new(*shape, 2)[:, 0]
        if self is Layout.TRANSPOSED:
            return new(*shape[::-1]).permute(*reversed(range(len(shape))))
        return new(*shape[:-1], 2 * shape[-1])[..., : shape[-1]]


class GradientWatch:
    """Tells whether a backward pass that is written in Python could tell the layouts apart.

    PyTorch's own operators cannot, and nor can code that first makes a gradient contiguous.
    """

    def __init__(self) -> None:
        self.layout_matters = False
        self._incoming: list[Tensor] = []
        self._node: object = None
        """The function whose gradients arrived last."""

    def watch(self, roots: Iterable[Any]) -> None:
        """`roots` are the nodes at which the pass starts."""
        pending, seen = list(roots), set[Any]()
        while pending:
            if (node := pending.pop()) is not None and node not in seen:
                seen.add(node)
                pending += [following for following, _ in node.next_functions]
                if isinstance(node, BackwardCFunction):
                    node.register_prehook(self._arrive)

    def _arrive(self, gradients: tuple[Tensor | None, ...]) -> None:
        self._node = torch._C._current_autograd_node()
        self._incoming += [it for it in gradients if it is not None]

    def forget(self) -> None:
        self._incoming, self._node = [], None

    def after_call(self, name: str, operands: Sequence[Any], result: Any) -> Any:
        """Gives the result, as a tensor of its own if it was made contiguous."""
        if torch._C._current_autograd_node() not in (None, self._node):
            self.layout_matters = True  # a hook is running
        if name in _BLIND or not any(it is own for it in operands for own in self._incoming):
            return result
        self.layout_matters |= name != "contiguous"
        return result.detach() if name == "contiguous" and result is operands[0] else result
