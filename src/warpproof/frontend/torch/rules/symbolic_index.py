"""An operator with one symbolic index, as a choice among its results for each value of that."""

from collections.abc import Iterator
from typing import Any

import torch
from msgspec import Struct
from torch import Tensor

from warpproof.frontend.torch.elements import Elements

_BY_LIST = ("index", "_unsafe_index", "index_put", "_unsafe_index_put")
_BY_AXIS = ("index_select", "gather", "scatter_add", "scatter")
MOST_CHOICES = 1 << 21


class SymbolicIndex(Struct):
    name: str
    args: list[Any]
    axis: int
    """Of the first operand."""

    @staticmethod
    def candidates(name: str, args: Any) -> Iterator["SymbolicIndex"]:
        """One for each index that is a tensor of integers."""
        if name in _BY_LIST and all(it is None or it.element_size() > 1 for it in args[1]):
            axes = [axis for axis, it in enumerate(args[1]) if it is not None]
        else:
            axes = [0] if name == "embedding" else [args[1]] if name in _BY_AXIS else []
        return (SymbolicIndex(name, list(args), it) for it in axes if args[0].dim())

    @property
    def extent(self) -> int:
        return int(self.args[0].shape[self.axis])

    @property
    def tensor(self) -> Tensor:
        index: Tensor = self.args[1 + (self.name in _BY_AXIS)]
        return index[self.axis] if self.name in _BY_LIST else index

    def given(self, index: Tensor) -> list[Any]:
        """The operands, with this in place of the index."""
        args = list(self.args)
        if self.name in _BY_LIST:
            args[1] = [index if axis == self.axis else it for axis, it in enumerate(args[1])]
        else:
            args[1 + (self.name in _BY_AXIS)] = index
        return args

    def constant(self, value: int) -> list[Any]:
        return self.given(torch.full(self.tensor.shape, value))

    def spread(self, values: Elements) -> Elements:
        """The index of each element that is read, or stored."""
        count, shape = self.tensor.numel(), list(self.args[0].shape)
        ones = [1] * len(shape)
        shape[self.axis] = ones[self.axis] = count
        _, *rest = self.given(torch.arange(count).view(self.tensor.shape))
        numbers, aten = torch.arange(count).view(ones).expand(shape), torch.ops.aten
        if self.name in _BY_LIST:
            at = aten.index(numbers, rest[0])
        elif self.name == "embedding":
            at = numbers[rest[0]]
        else:
            at = (aten.index_select if self.name == "index_select" else aten.gather)(
                numbers, *rest[:2]
            )
        return values.reshape(-1)[at.numpy()]
