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

from warpproof.check.outputs import Pair
from warpproof.exec.record import Record
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.examples import Function, module_of, symbols
from warpproof.frontend.torch.heap import Heap
from warpproof.frontend.torch.likeness import Operator, tensors_in
from warpproof.options import Options
from warpproof.subjects.calls import Contents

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


def is_worth_trying(functions: list[Function], options: Options) -> bool:
    """One layer is better written out, which also bounds the error of the whole."""
    modules = list(map(module_of, functions))
    counts = [
        sum(isinstance(part, _MODULES) for part in it.modules()) if it is not None else 0
        for it in modules
    ]
    is_plain = options.mode != "bits" and not any(map(options.is_given, _NEED_THE_WHOLE.split()))
    return is_plain and len(counts) == 2 and counts[0] > 1 and counts[1] > 0


class _Call(Struct):
    operands: list[Contents | bytes]
    """An input or a parameter has only a digest."""
    results: list[Elements]


class SharedLayers:
    """Of one variant."""

    def __init__(self, record: Record, written_out: set[Hashable]) -> None:
        """`written_out` has the reference's calls that the candidate is known not to make."""
        self._record, self._written_out = record, written_out
        self._counts = Counter[Hashable]()
        self.waiting: dict[Hashable, _Call] = {}
        self.pairs: list[Pair] = []
        self.shared = 0

    def results(
        self, side: int, heap: Heap, operator: Operator, args: Any, likes: list[Tensor]
    ) -> list[Elements] | None:
        """None if the operator is to be written out."""

        def traits(it: Tensor) -> Hashable:
            return it.shape, it.dtype, heap.name_of(it.untyped_storage())

        kind = str(operator), repr(tree_map_only(Tensor, traits, list(args)))
        self._counts[side, kind] += 1
        key, name = (kind, self._counts[side, kind]), operator.overloadpacket.__name__
        if key in self._written_out or (side and key not in self.waiting):
            return None
        name = f"{name}{self._counts.total()}"
        operands = [
            _kept(heap, f"{name}.operand{at}", it) for at, it in enumerate(tensors_in(args))
        ]
        if not side:
            results = [symbols(heap.graph, f"{name}.{at}", it) for at, it in enumerate(likes)]
            self.waiting[key] = _Call(operands, results)
            return results
        both = list(zip(self.waiting[key].operands, operands))
        if any(left != right for left, right in both if isinstance(left, bytes)):
            return None
        for left, right in both:
            if isinstance(left, Contents) and isinstance(right, Contents):
                self._compare(left, right)
        self.shared += 1
        return self.waiting.pop(key).results

    def _compare(self, left: Contents, right: Contents) -> None:
        if len(at := np.flatnonzero(left.values.refs.ravel() != right.values.refs.ravel())):
            sides = (it.output(self._record, at) for it in (left, right))
            self.pairs.append(Pair(right.array, at, *sides))


def _kept(heap: Heap, name: str, tensor: Tensor) -> Contents | bytes:
    if heap.name_of(tensor.untyped_storage()):
        return hashlib.sha256(np.ascontiguousarray(heap.read(tensor).refs).data).digest()
    return Contents.of(heap, name, tensor, False)
