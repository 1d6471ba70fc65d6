"""What each tensor's storage holds, as refs.

Host code works on real CPU tensors, so views, strides and autograd behave as they always do. A
storage whose contents are symbolic has a *shadow*, and its real bytes then mean nothing.
"""

from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch
from msgspec import Struct
from numpy.lib.stride_tricks import as_strided
from torch import Tensor, UntypedStorage

from warpproof.findings import Location, Stop, TooLarge
from warpproof.frontend.torch import unwritten
from warpproof.frontend.torch.elements import Elements, Values
from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, REFS
from warpproof.graph.store import Source
from warpproof.ir.types import TYPES, Lanes, Type
from warpproof.launch.model import Array

MAX_ELEMENTS = 1 << 25
TYPE_NAMES = {
    torch.bool: "pred",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.float8_e4m3fnuz: "e4m3fnuz",
    torch.float8_e5m2fnuz: "e5m2fnuz",
    **{getattr(torch, f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"u{bits}" for bits in (8, 16, 32, 64)},
}
INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""By their bytes. Moving these changes no bits."""
Writer = Callable[[int], Location | None]
"""Where the byte at some offset was stored, if it was."""

_spent: "WeakSet[UntypedStorage]" = WeakSet()
"""Storages that had a shadow in some run, and so hold nothing that another may use."""


def type_of(dtype: torch.dtype) -> Type:
    if dtype not in TYPE_NAMES:
        raise Stop("unsupported", f"tensors of `{dtype}` are not modelled")
    return TYPES[TYPE_NAMES[dtype]]


def describe(name: str, tensor: Tensor, kind: str = "in") -> Array:
    type_of(tensor.dtype)
    return Array(name, TYPE_NAMES[tensor.dtype], tensor.element_size(), tuple(tensor.shape), kind)


def require_small(elements: int, what: str) -> None:
    if elements > MAX_ELEMENTS:
        message = f"{what} has {elements:,} elements, past the limit of {MAX_ELEMENTS:,}"
        advice = "Use smaller sizes: see --shrink and --set."
        raise Stop.of(TooLarge("unknown", message, advice=advice))


def is_spent(tensor: Tensor) -> bool:
    return bool(torch._C._has_storage(tensor)) and tensor.untyped_storage() in _spent


def spend(tensor: Tensor) -> None:
    _spent.add(tensor.untyped_storage())


def within(cells: Lanes, tensor: Tensor) -> Lanes:
    """The tensor's view of something that has a cell for each element of its storage."""
    strides = [stride * cells.itemsize for stride in tensor.stride()]
    return as_strided(cells[tensor.storage_offset() :], tuple(tensor.shape), strides)


def _built(values: Values) -> Elements:
    assert isinstance(values, Elements)
    return values


class Shadow(Struct):
    refs: Lanes
    width: int
    name: str = ""
    unwritten: int = 0
    """The ref that the first byte started as, if the storage started unwritten."""
    is_from_kernel: bool = False
    writers: list[Writer] = []


class Heap:
    is_lazy = False

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._shadows: WeakKeyDictionary[UntypedStorage, Shadow] = WeakKeyDictionary()
        self._made: WeakSet[UntypedStorage] = WeakSet()
        self._borrowed: WeakKeyDictionary[UntypedStorage, tuple[UntypedStorage | None, bool]]
        self._borrowed = WeakKeyDictionary()
        """What this run wrote but did not make, with its bytes and whether it was spent."""

    def note_made(self, tensor: Tensor) -> None:
        self._made.add(tensor.untyped_storage())

    def before_write(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._made and storage not in self._borrowed:
            self._borrowed[storage] = self._saved(tensor), storage in _spent

    def _saved(self, tensor: Tensor) -> UntypedStorage | None:
        """Its bytes, to be given back."""
        require_small(tensor.untyped_storage().nbytes() // tensor.element_size(), "a tensor")
        saved: UntypedStorage = tensor.untyped_storage().clone()
        return saved

    def outlasting(self, known: Iterable[Tensor]) -> bool:
        """Whether something that the run made or wrote still lives, apart from these."""
        own = {it.untyped_storage() for it in known}
        return bool(self._borrowed) or any(it not in own for it in self._made)

    def has_written(self, tensor: Tensor) -> bool:
        """For one from before the run."""
        return tensor.untyped_storage() in self._borrowed

    def at_first(self, tensor: Tensor) -> Lanes:
        """The real contents, before the run, of one that it has written."""
        before = self._borrowed[tensor.untyped_storage()][0]
        assert before is not None
        return within(self._real_refs(before, tensor.element_size()), tensor)

    def restore(self) -> None:
        """Gives back what was there before the run as it was."""
        for storage, (before, was_spent) in self._borrowed.items():
            if before is not None:
                if storage.nbytes() != before.nbytes():
                    storage.resize_(before.nbytes())
                storage.copy_(before)
            if not was_spent:
                _spent.discard(storage)

    def has_shadow(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._shadows

    def name_of(self, storage: UntypedStorage) -> str:
        """That of the input that it is, if it is one."""
        return self._shadows[storage].name if storage in self._shadows else ""

    def is_from_kernel(self, tensor: Tensor) -> bool:
        is_known = torch._C._has_storage(tensor) and self.has_shadow(tensor)
        return is_known and self._shadows[tensor.untyped_storage()].is_from_kernel

    def is_symbolic(self, tensor: Tensor) -> bool:
        if not torch._C._has_storage(tensor):  # sparse, or wrapped by `vmap` or `grad`
            return False
        return self.has_shadow(tensor) or is_spent(tensor) or unwritten.cells(tensor) is not None

    def is_blank(self, tensor: Tensor) -> bool:
        """Whether nothing has written to its storage since `torch.empty`."""
        if not (self.is_symbolic(tensor) and (shadow := self.shadow(tensor)).unwritten):
            return False
        return np.array_equal(
            shadow.refs, shadow.unwritten + shadow.width * np.arange(len(shadow.refs))
        )

    def set_contents(self, tensor: Tensor, refs: Lanes | None, name: str = "") -> Shadow:
        """Gives a storage a new shadow. With no refs, its real contents."""
        storage, width = tensor.untyped_storage(), tensor.element_size()
        if refs is None:
            refs = self._real_refs(storage, width)
        shadow = self._shadows[storage] = Shadow(refs, width, name)
        return shadow

    def put_back(self, tensor: Tensor, shadow: Shadow) -> None:
        self._shadows[tensor.untyped_storage()] = shadow

    def allocate(self, tensor: Tensor, location: Location) -> None:
        """As `torch.empty` leaves it."""
        size, width = tensor.untyped_storage().nbytes(), tensor.element_size()
        require_small(size // width, f"the tensor made at {location}")
        first = self._blank(tensor, location)
        self.set_contents(tensor, first + np.arange(0, size, width)).unwritten = first
        self.note_made(tensor)
        spend(tensor)

    def _blank(self, tensor: Tensor, location: Location) -> int:
        """The ref of its first byte."""
        width, what = (
            tensor.element_size(),
            f"of the tensor made at {location}, which nothing wrote",
        )
        return self.graph.add_origin("uninitialized", lambda at: f"element {at // width} {what}")

    def _source(self, name: str, like: Tensor) -> int:
        array = describe(name, like)
        return self.graph.add_source(Source(name, type_of(like.dtype), array.length, array.element))

    def symbols(self, name: str, like: Tensor) -> Values:
        """A new input."""
        refs = self._source(name, like) + np.arange(like.numel())
        return Elements(self.graph, refs.reshape(like.shape), type_of(like.dtype))

    def place(
        self, tensor: Tensor, values: Values, name: str, beside: Callable[[], Values]
    ) -> None:
        """Makes it an input. `beside` gives what is in the rest of its storage."""
        type = type_of(tensor.dtype)
        if not self.has_shadow(tensor):
            require_small(
                tensor.untyped_storage().nbytes() // tensor.element_size(),
                f"the storage of `{name}`",
            )
            self.set_contents(tensor, _built(beside()).to(type).refs.ravel().copy())
        shadow = self.shadow(tensor)
        within(shadow.refs, tensor)[...] = _built(values).to(type).refs.reshape(tensor.shape)
        shadow.name = name

    def _real_refs(self, storage: UntypedStorage, width: int) -> Lanes:
        require_small(storage.nbytes() // width, "a tensor")
        data = torch.empty(0, dtype=torch.uint8).set_(storage).clone().numpy()
        bits = data[: len(data) // width * width].view(f"<u{width}").astype(BITS)
        return self.graph.as_refs(bits, 0) if len(bits) else bits.view(REFS)

    def shadow(self, tensor: Tensor) -> Shadow:
        """Made if need be, and with cells as wide as the tensor's elements."""
        storage, width, graph = tensor.untyped_storage(), tensor.element_size(), self.graph
        count = storage.nbytes() // width
        if storage in _spent and storage not in self._shadows:
            first = graph.add_origin("unknown", lambda _: "a tensor that an earlier call wrote")
            self.set_contents(tensor, first + np.arange(count))
        if (shadow := self._shadows.get(storage)) is None:
            shadow = self.set_contents(tensor, None)
            if (blank := unwritten.cells(tensor)) is not None:
                what = "of an empty tensor, which nothing wrote"
                first = graph.add_origin(
                    "uninitialized", lambda at: f"element {at // width} {what}"
                )
                shadow.refs[blank], shadow.unwritten = first + width * np.flatnonzero(blank), first
        if (lacking := count * width // shadow.width - len(shadow.refs)) > 0:
            first = graph.add_origin("uninitialized", lambda _: "what `resize_` added")
            shadow.refs = np.concatenate([shadow.refs, first + np.arange(lacking)])
        if width > shadow.width and count:
            parts = shadow.refs[: count * width // shadow.width].reshape(count, -1)
            shadow.refs = graph.join(list(parts.T), 8 * shadow.width)
        elif width < shadow.width and count:
            shadow.refs = np.stack(graph.split(shadow.refs, 8 * shadow.width, 8 * width), 1).ravel()
        shadow.width = width
        return shadow

    def read(self, tensor: Tensor) -> Elements:
        type, storage = type_of(tensor.dtype), tensor.untyped_storage()
        require_small(tensor.numel(), "a tensor")
        if self.is_symbolic(tensor):
            cells = self.shadow(tensor).refs
        else:
            cells = self._real_refs(storage, tensor.element_size())
        return Elements.stored(self.graph, within(cells, tensor).copy(), type)

    def values(self, tensor: Tensor) -> Values:
        """For those who only hand them on."""
        return self.read(tensor)

    def write(
        self, tensor: Tensor, values: Values, location: Location, is_from_kernel: bool
    ) -> None:
        """They are reshaped, or else broadcast."""
        shadow, refs = self.shadow(tensor), _built(values).to(type_of(tensor.dtype)).refs
        within(shadow.refs, tensor)[...] = (
            refs.reshape(tensor.shape) if refs.size == tensor.numel() else refs
        )
        is_whole = tensor.numel() == len(shadow.refs)
        shadow.is_from_kernel = is_from_kernel or (shadow.is_from_kernel and not is_whole)
        if is_whole:
            shadow.writers = [lambda _: location]
        if not shadow.name:
            spend(tensor)

    def real(self, tensor: Tensor) -> Tensor | None:
        """A plain tensor with the same values, if they depend on no input."""
        if not self.is_symbolic(tensor):
            return tensor
        if not (values := self.read(tensor)).is_concrete:
            return None
        result = torch.empty(tensor.shape, dtype=tensor.dtype)
        bits = self.graph.bits_of(values.refs.ravel()).astype(f"<u{tensor.element_size()}")
        result.view(-1).view(torch.uint8).numpy()[:] = bits.view(np.uint8)
        return result
