"""Takes a layer that both sides call as an unknown function, so that a deep network can be proved.

Its results are fresh inputs, the same for both, and its operands are compared as outputs are.
Equal operands give equal results, so by induction a proof holds for the real layer. A failure
refutes nothing.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from msgspec import Struct
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from warpproof.check.context import Context
from warpproof.frontend.torch.elements import Values
from warpproof.frontend.torch.examples import Function, module_of
from warpproof.frontend.torch.heap import Heap
from warpproof.frontend.torch.likeness import Operator, tensors_in
from warpproof.launch.model import CALL_MARK
from warpproof.options import Options
from warpproof.subjects.contents import Contents, Match, changes, contents_of

_MODULES = (
    nn.Linear,
    nn.LayerNorm,
    nn.GroupNorm,
    nn.modules.conv._ConvNd,
    nn.modules.batchnorm._NormBase,
)
_NEED_THE_WHOLE = (
    "backward blocks check sample ranges tolerance non_finite dump_vcs locate html print_outputs"
)


def is_worth_trying(functions: list[Function], options: Options, fewest: int) -> bool:
    is_plain = options.mode != "bits" and not any(map(options.is_given, _NEED_THE_WHOLE.split()))
    if not (
        is_plain and len(modules := [it for it in map(module_of, functions) if it is not None]) == 2
    ):
        return False
    layers = [sum(isinstance(it, _MODULES) for it in module.modules()) for module in modules]
    has_pooling = any("Pool" in type(it).__name__ for it in modules[0].modules())
    return all(layers) and layers[0] + has_pooling >= fewest


class _Call(Struct):
    operands: list[Contents | bytes]
    """An input or a parameter whose elements are built has only a digest."""
    results: list[Values]
    sides: list[int]
    """Those that made it, in order."""


class SharedLayers:
    """Of one variant."""

    def __init__(self, context: Context, written_out: set[Hashable]) -> None:
        """`written_out` has the calls that only one side is known to make."""
        self._context, self._written_out = context, written_out
        self._counts = Counter[Hashable]()
        self.calls: dict[Hashable, _Call] = {}
        self.matches: list[Match] = []

    @property
    def one_sided(self) -> list[Hashable]:
        return [key for key, it in self.calls.items() if len(set(it.sides)) == 1]

    def results(
        self, side: int, heap: Heap, operator: Operator, args: Any, likes: list[Tensor]
    ) -> list[Values] | None:
        """None if the operator is to be written out."""

        def traits(it: Tensor) -> Hashable:
            return it.shape, it.dtype, heap.name_of(it.untyped_storage())

        kind = self._context.call, str(operator), repr(tree_map_only(Tensor, traits, list(args)))
        self._counts[heap, kind] += 1
        if (key := (kind, self._counts[heap, kind])) in self._written_out:
            return None
        name, mark = (
            f"{operator.overloadpacket.__name__}{self._counts.total()}",
            CALL_MARK * kind[0],
        )
        operands = [
            _kept(heap, f"{name}.operand{at}{mark}", it) for at, it in enumerate(tensors_in(args))
        ]
        if (first := self.calls.get(key)) is None:
            results = [heap.symbols(f"{name}.{at}", it) for at, it in enumerate(likes)]
            self.calls[key] = _Call(operands, results, [side])
            return results
        both = list(
            zip(operands, first.operands) if first.sides[0] else zip(first.operands, operands)
        )
        if any(left != right for left, right in both if isinstance(left, bytes)):
            return None
        for left, right in both:
            if isinstance(left, Contents) and isinstance(right, Contents):
                self._compare(left, right)
        first.sides.append(side)
        return first.results

    def _compare(self, left: Contents, right: Contents) -> None:
        if len(at := np.flatnonzero(changes(left.values, right.values))):
            self.matches.append(Match(left, right, right, at))


def _kept(heap: Heap, name: str, tensor: Tensor) -> Contents | bytes:
    if heap.name_of(tensor.untyped_storage()) and not heap.is_lazy:
        return hashlib.sha256(np.ascontiguousarray(heap.read(tensor).refs).data).digest()
    return contents_of(heap, name, tensor, False)
