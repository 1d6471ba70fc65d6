"""A heap whose shadows are nodes, so that a tensor of any size costs nothing to hold."""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, UntypedStorage

from warpproof.findings import Location, Stop
from warpproof.frontend.torch import overlaps, unwritten
from warpproof.frontend.torch.elements import Elements, Values
from warpproof.frontend.torch.heap import Heap, Shadow, is_spent, require_small, spend, type_of
from warpproof.frontend.torch.lazy.elementwise import Elementwise
from warpproof.graph.build import Graph
from warpproof.graph.refs import REFS
from warpproof.ir.types import Lanes
from warpproof.tiles.nodes import (
    Counting,
    Filled,
    Layout,
    Node,
    Overlay,
    Table,
    View,
)

_NO_REFS = np.zeros(0, REFS)


def layout_of(tensor: Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def _length(tensor: Tensor) -> int:
    """Of its storage."""
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def needs_every_element(what: str) -> Stop:
    return Stop("unknown", f"{what} needs every element built")


class LazyHeap(Heap):
    is_lazy = True

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._nodes: WeakKeyDictionary[UntypedStorage, Node] = WeakKeyDictionary()

    def shadow(self, tensor: Tensor) -> Shadow:
        raise needs_every_element("this use of a tensor")

    def set_contents(self, tensor: Tensor, refs: Lanes | None, name: str = "") -> Shadow:
        raise needs_every_element("this use of a tensor")

    def read(self, tensor: Tensor) -> Elements:
        raise needs_every_element("host code that reads a tensor's values")

    def real(self, tensor: Tensor) -> Tensor | None:
        return None if self.is_symbolic(tensor) else tensor

    def is_blank(self, tensor: Tensor) -> bool:
        return False

    def _saved(self, tensor: Tensor) -> UntypedStorage | None:
        return None if self.has_shadow(tensor) else super()._saved(tensor)

    def unwritten(self, tensor: Tensor) -> int:
        """The ref that the first byte of its storage started as, if it started unwritten."""
        return self._shadows[tensor.untyped_storage()].unwritten if self.has_shadow(tensor) else 0

    def put(self, tensor: Tensor, node: Node, is_from_kernel: bool = False) -> None:
        storage = tensor.untyped_storage()
        shadow = self._shadows.setdefault(storage, Shadow(_NO_REFS, node.width))
        self._nodes[storage], shadow.is_from_kernel = node, is_from_kernel
        if not shadow.name:
            spend(tensor)

    def allocate(self, tensor: Tensor, location: Location) -> None:
        width, first = tensor.element_size(), self._blank(tensor, location)
        self._shadows[tensor.untyped_storage()] = Shadow(_NO_REFS, width, unwritten=first)
        self.put(tensor, Counting(_length(tensor), width, first, width))
        self.note_made(tensor)

    def node(self, tensor: Tensor) -> Node:
        """That of its storage, with cells as wide as its elements."""
        length, width = _length(tensor), tensor.element_size()
        if (node := self._nodes.get(tensor.untyped_storage())) is None:
            return self._unseen(tensor)
        if (node.length, node.width) == (length, width):
            return node
        if node.length * node.width == length * width:
            if isinstance(node, Filled) and not node.ref:
                return Filled(length, width, 0)
            if isinstance(node, Counting) and node.first == self.unwritten(tensor):
                return Counting(length, width, node.first, width)
        raise needs_every_element("a tensor that is resized, or read in another width,")

    def _unseen(self, tensor: Tensor) -> Node:
        length, width, storage = _length(tensor), tensor.element_size(), tensor.untyped_storage()
        if is_spent(tensor):
            first = self.graph.add_origin(
                "unknown", lambda _: "a tensor that an earlier call wrote"
            )
            return Counting(length, width, first)
        require_small(length, "a tensor of constants")
        if (blank := unwritten.cells(tensor)) is not None:
            if not blank.all():
                raise needs_every_element("a tensor that was partly written before the check")
            first = self.graph.add_origin(
                "uninitialized", lambda at: f"element {at} of an empty tensor, which nothing wrote"
            )
            return Counting(length, width, first)
        bits = unwritten.bytes_of(storage).clone().numpy()[: length * width].view(f"<u{width}")
        if (bits == bits[:1]).all():
            return Filled(length, width, self.graph.as_ref(int(bits[:1].sum())))
        return Table(self.graph, bits)

    def values(self, tensor: Tensor) -> View:
        return View(self.node(tensor), layout_of(tensor), type_of(tensor.dtype))

    def symbols(self, name: str, like: Tensor) -> View:
        node = Counting(like.numel(), like.element_size(), self._source(name, like))
        return View(node, Layout.plain(like.shape), type_of(like.dtype))

    def filled(self, like: Tensor, value: object) -> View:
        bits = torch.full((1,), value, dtype=like.dtype).view(torch.uint8).numpy()  # type: ignore[call-overload]
        ref = self.graph.as_ref(bits.view(f"<u{like.element_size()}").item())
        node = Filled(like.numel(), like.element_size(), ref)
        return View(node, Layout.plain(like.shape), type_of(like.dtype))

    def mapped(
        self,
        function: Callable[..., Elements],
        operands: Sequence[View],
        like: Tensor,
        location: Location | None,
    ) -> View:
        """Element by element, with the shape, the type and the order in memory of `like`."""
        order, type = layout_of(like).order, type_of(like.dtype)
        operands = [
            it.laid_out(it.layout.broadcast_to(like.shape).permuted(order)) for it in operands
        ]
        node = Elementwise(
            self.graph,
            lambda *own: function(*own).to(type),
            operands,
            like.element_size(),
            location,
        )
        return View(
            node, Layout.plain(operands[0].shape).permuted(np.argsort(order).tolist()), type
        )

    def _as_node(self, values: View, like: Tensor, location: Location | None) -> Node:
        """With its cells in the order in which `like` has its elements in memory."""
        if values.type is type_of(like.dtype):
            if isinstance(values.node, Filled):
                return Filled(like.numel(), values.node.width, values.node.ref)
            layout = values.layout.broadcast_to(like.shape).permuted(layout_of(like).order)
            if layout.is_all_of(values.node.length):
                return values.node
        return self.mapped(lambda same: same, [values], like, location).node

    def _written(self, tensor: Tensor, values: Values, location: Location | None) -> Node:
        """Its storage, with these values in it."""
        assert isinstance(values, View)
        layout = layout_of(tensor).permuted(layout_of(tensor).order)
        if not tensor.numel():
            return self.node(tensor)
        if layout.is_all_of(_length(tensor)):
            return self._as_node(values, tensor, location)
        if not overlaps.axes_nest(tensor):
            raise needs_every_element("a tensor whose axes interleave")
        return Overlay(self.node(tensor), layout, self._as_node(values, tensor, location))

    def write(
        self, tensor: Tensor, values: Values, location: Location, is_from_kernel: bool
    ) -> None:
        is_from_kernel |= self.is_from_kernel(tensor) and tensor.numel() < _length(tensor)
        self.put(tensor, self._written(tensor, values, location), is_from_kernel)

    def place(
        self, tensor: Tensor, values: Values, name: str, beside: Callable[[], Values]
    ) -> None:
        assert isinstance(values, View)
        storage = tensor.untyped_storage()
        if not self.has_shadow(tensor):
            self._shadows[storage] = Shadow(_NO_REFS, tensor.element_size())
            if (
                tensor.numel() < _length(tensor)
                or not overlaps.axes_nest(tensor)
                or not tensor.numel()
            ):
                rest = beside()
                assert isinstance(rest, View)
                self._nodes[storage] = rest.node
        if values.shape != tuple(tensor.shape):  # a parameter that the other side shapes otherwise
            values = values.laid_out(Layout.plain(tensor.shape))
        self._nodes[storage] = self._written(tensor, values, None)
        self._shadows[storage].name = name
