"""Traces the operators that move or store values at indices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from warpproof.frontend.torch.decomposing import Decomposing, Kwargs
from warpproof.frontend.torch.elements import Elements, compute_type
from warpproof.frontend.torch.heap import type_of
from warpproof.frontend.torch.likeness import (
    Operator,
    tensors_in,
)
from warpproof.frontend.torch.rules.indexing import CHOSEN, put_where
from warpproof.frontend.torch.rules.symbolic_index import MOST_CHOICES, SymbolicIndex
from warpproof.ir.types import Lanes

MOVING: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["cat", "flip", "repeat", "roll", "tril", "triu", "embedding"], (0,)),
    **dict.fromkeys(["index", "_unsafe_index", "index_select", "gather", "masked_select"], (0,)),
    **dict.fromkeys(["constant_pad_nd", "masked_scatter"], (0, 2)),
    **dict.fromkeys(["slice_scatter", "select_scatter", "diagonal_scatter"], (0, 1)),
}
"""These only move values, from the operands at these positions. So they can move refs instead."""
STORING = {
    "index_put": (0, 2),
    "_unsafe_index_put": (0, 2),
    "scatter": (0, 3),
    "scatter_add": (0, 3),
}
"""The same, where indices may repeat."""


class Indexing(Decomposing):
    def _indexed(self, operator: Operator, name: str, args: Any, kwargs: Kwargs) -> Any:
        if "reduce" in kwargs:
            raise self._not_covered(operator)
        if function := self._without_values(name, args):
            return self._decomposed(operator, function, args, kwargs)
        if (chosen := self._by_cases(operator, name, args, kwargs)) is not None:
            return chosen
        positions = (MOVING | STORING)[name]
        sources = tensors_in([args[at] for at in positions if at < len(args)])
        known = partial(tree_map_only, Tensor, self.host.values_of)
        given = [it if at in positions else known(it) for at, it in enumerate(args)]
        like = self._likeness(operator, given, kwargs)
        zero = Elements(self.heap.graph, np.zeros((), np.int64), type_of(like.dtype))

        def refs(operand: Any) -> Any:
            if isinstance(operand, Tensor):
                return torch.from_numpy(self.heap.read(operand).to(zero.type).refs)
            return (
                list(map(refs, operand))
                if isinstance(operand, list | tuple)
                else int(zero.like(operand).refs)
            )

        with self._covering(operator):
            if name in STORING:
                return self._tensor(like, self._stored(name, given), sources)
            operands = [refs(it) if at in positions else it for at, it in enumerate(given)]
            moved = operator(*operands, **kwargs)
            return self._tensor(like, zero.with_refs(moved.numpy()), sources)

    def _without_values(self, name: str, args: Any) -> Callable[..., Tensor] | None:
        """A way to index that leaves the indices symbolic, if they are and there is one."""
        if name in CHOSEN and args[0].dim() and not (index := self.heap.read(args[2])).is_concrete:
            values = index.possible_values()
            return CHOSEN[name] if values and max(values) < args[0].shape[args[1]] else None
        if name == "index_put" and args[2].numel() == 1:
            *others, mask = args[1]
            if not tensors_in(others) and mask is not None and mask.dtype is torch.bool:
                return put_where
        return None

    def _by_cases(self, operator: Operator, name: str, args: Any, kwargs: Kwargs) -> Tensor | None:
        """For one symbolic index. A store that does not add is undefined if two are equal."""
        adds = name == "scatter_add" or (name.endswith("index_put") and any(args[3:4]))
        found = [it for it in SymbolicIndex.candidates(name, args) if self._real(it.tensor) is None]
        if len(found) != 1 or self.heap.is_lazy or (name in STORING and not adds):
            return None
        (index,), positions = found, (MOVING | STORING)[name]
        values = self.heap.read(index.tensor)
        index.args = [
            it if at in positions else tree_map_only(Tensor, self._known_or_same, it)
            for at, it in enumerate(args)
        ]
        index.args = index.given(torch.zeros(values.shape, dtype=torch.long))
        like = self._likeness(operator, index.args, kwargs)
        if not (values.refs.size and like.numel()):
            return None
        with self._covering(operator):
            spread = index.spread(values)
        if spread.refs.size * index.extent > MOST_CHOICES:
            return None
        is_picked = max(values.possible_values() or [index.extent]) < index.extent
        if not (is_picked or self.host.admits_index(values.refs, index.extent)):
            return None
        sources, base = tensors_in([args[at] for at in positions]), self.heap.read(args[0])
        with self._covering(operator):
            result = base.to(compute_type(base.type)) if adds else None
            for value in range(index.extent):
                given, is_it = index.constant(value), spread.equals(value)
                if result is not None and adds:
                    at, addends = self._places(name, given)
                    result = result.add_at(at, is_it.choose(addends.to(result.type), 0))
                    self.host.reorders = True
                    continue
                moved = base.with_refs(
                    operator(torch.from_numpy(base.refs), *given[1:], **kwargs).numpy()
                )
                result = moved if result is None else is_it.choose(moved, result)
            assert result is not None
            return self._tensor(like, result, sources)

    def _known_or_same(self, tensor: Tensor) -> Tensor:
        return real if (real := self._real(tensor)) is not None else tensor

    def _places(self, name: str, given: list[Any]) -> tuple[Lanes, Elements]:
        """The flat position of each value that is stored, and those values."""
        base, source = self.heap.read(given[0]), given[STORING[name][1]]
        values = self.heap.read(source) if isinstance(source, Tensor) else base.like(source)
        places = torch.arange(given[0].numel()).view(base.shape)
        if name.startswith("scatter"):
            at = places.gather(given[1], given[2]).numpy()
            values = values[tuple(map(slice, at.shape[: len(values.shape)]))]
        else:
            at = torch.ops.aten.index(places, given[1]).numpy()
        refs = np.broadcast_to(values.refs, (1,) * len(values.shape) + at.shape).reshape(at.shape)
        return at, values.with_refs(refs)

    def _stored(self, name: str, given: list[Any]) -> Elements:
        base = self.heap.read(given[0])
        if name.startswith("scatter") and not given[2].numel():
            return base
        at, values = self._places(name, given)
        if name == "scatter_add" or (name.endswith("index_put") and any(given[3:4])):
            self.host.reorders = True
            return base.to(compute_type(base.type)).add_at(at, values)
        base.refs.flat[at.ravel()] = values.refs.ravel()
        if (base.refs.flat[at.ravel()] != values.refs.ravel()).any():
            raise self.host.unsupported("an index repeats, and a GPU may store either value")
        return base
