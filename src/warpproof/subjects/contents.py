"""A tensor as a call left it: built, or ready to be."""

import numpy as np
from msgspec import Struct
from torch import Tensor

from warpproof.check.outputs import Output, Writer, settled
from warpproof.exec.record import Record
from warpproof.findings import Location
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.heap import Heap, describe, within
from warpproof.frontend.torch.lazy.heap import LazyHeap
from warpproof.ir.types import Lanes
from warpproof.launch.model import Array
from warpproof.tiles.nodes import View


class Built(Struct):
    array: Array
    values: Elements
    own: Lanes
    """For each element, the ref with which it counts as not written, or 0."""
    writer: Writer
    is_from_kernel: bool = False

    def output(self, record: Record, indices: Lanes, like: "Contents | None" = None) -> Output:
        """Raises the fault of an undefined value."""
        like = like or self
        values = self.values.to(like.values.type).refs.ravel()[indices]
        return settled(record, like.array, indices, values, self.own[indices], self.writer)


class Deferred(Struct):
    array: Array
    values: View
    unwritten: int
    """If not 0, the ref with which the first byte of its storage counts as not written."""
    is_from_kernel: bool


Contents = Built | Deferred


class Match(Struct):
    """Two that are to be compared."""

    reference: Contents
    candidate: Contents
    like: Contents
    """The one whose name and type count."""
    indices: Lanes | None = None
    """Unless all elements are."""


def contents_of(heap: Heap, name: str, tensor: Tensor, may_be_left_out: bool) -> Contents:
    array = describe(name, tensor)
    if isinstance(heap, LazyHeap):
        unwritten = heap.unwritten(tensor) * may_be_left_out
        return Deferred(array, heap.values(tensor), unwritten, heap.is_from_kernel(tensor))
    values = heap.read(tensor)
    if not heap.is_symbolic(tensor):
        return Built(array, values, np.zeros(array.length, np.int64), lambda _: None)
    shadow = heap.shadow(tensor)
    offsets = within(np.arange(len(shadow.refs)) * shadow.width, tensor).ravel()
    writers = list(shadow.writers)

    def writer(index: int) -> Location | None:
        places = (it(int(offsets[index])) for it in reversed(writers))
        return next((place for place in places if place and place.line), None)

    own = offsets + shadow.unwritten if shadow.unwritten and may_be_left_out else 0 * offsets
    return Built(array, values, own, writer, shadow.is_from_kernel)


def changes(before: object, after: object) -> Lanes:
    """Which elements may differ, row by row. Of those that are not built, one speaks for all."""
    if isinstance(before, Elements) and isinstance(after, Elements):
        if before.shape != after.shape:
            return np.ones(after.refs.size, bool)
        return np.ravel(before.refs != after.refs)
    assert isinstance(before, View)
    assert isinstance(after, View)
    return np.array([before.layout != after.layout or not before.node.is_same(after.node)])
