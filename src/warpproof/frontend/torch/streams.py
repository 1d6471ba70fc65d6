"""Which work on the GPU is ordered: by its stream, by events, and by the host's waiting.

Work runs in the order in which it is queued. Two pieces that nothing orders, and that use the same
bytes, are a race.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor, UntypedStorage

from warpproof.exec.ordering.log import EXCHANGE, READ, WRITE
from warpproof.findings import Event, Location, Stop
from warpproof.frontend.torch import overlaps, placement
from warpproof.frontend.torch.heap import require_small, within
from warpproof.frontend.torch.likeness import Operator, tensors_in
from warpproof.frontend.torch.unwritten import ALLOCATING
from warpproof.ir.types import Lanes

DEFAULT = 0
"""The legacy stream, which PyTorch works on."""
Use = tuple[UntypedStorage, str, Lanes]
"""A kind of access, and a mask of the bytes."""
_LEAST_BLOCK = 512
_ADVICE = "Record an event on the one stream, and have the other wait for it."


def stream_number(serial: int, is_blocking: bool) -> int:
    """A blocking stream is ordered with the default one. The number tells which kind it is."""
    return 16 * serial + (not is_blocking)


class _Access(Struct):
    stream: int
    time: int
    kind: str
    bytes: Lanes
    event: Event

    def clashes(self, kind: str, bytes: Lanes) -> bool:
        commutes = kind == self.kind and kind not in (WRITE, EXCHANGE)
        common = min(len(bytes), len(self.bytes))
        return not commutes and bool((bytes[:common] & self.bytes[:common]).any())


class _Block(Struct):
    """Of PyTorch's allocator, which hands it out again on its own stream as soon as it is freed."""

    stream: int
    size: int
    name: str
    accesses: list[_Access]


class Streams:
    def __init__(self, here: Callable[[], Location], name: Callable[[UntypedStorage], str]) -> None:
        self._here, self._name = here, name
        self.current: int | None = DEFAULT
        """None while the host itself does the work."""
        self.is_watching = False
        """Until there can be a second stream, accesses are not kept."""
        self._clocks: dict[int, Counter[int]] = defaultdict(Counter)
        self._events: dict[int, Counter[int]] = {}
        self._host = Counter[int]()
        """What the host knows to be over."""
        self._unseen = 0
        """When the default stream last did something that was not kept."""
        self._accesses: WeakKeyDictionary[UntypedStorage, list[_Access]] = WeakKeyDictionary()
        self._shared: dict[weakref.ref[UntypedStorage], _Block] = {}
        """Those that another stream has used."""
        self._homes: WeakKeyDictionary[UntypedStorage, int | None] = WeakKeyDictionary()
        """The stream that each was allocated on. None if it is not handed out again early."""

    @contextmanager
    def on(self, stream: int | None) -> Iterator[None]:
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    def _queued(self, stream: int) -> Counter[int]:
        """The clock of its next piece of work."""
        clock = self._clocks[stream]
        clock |= self._host
        for other, theirs in list(self._clocks.items()):
            if DEFAULT in (stream, other) and not (stream | other) % 2:
                clock |= theirs
        clock[stream] += 1
        return clock

    def note_unseen_work(self) -> None:
        """Such as made a call's arguments."""
        self._unseen = self._queued(DEFAULT)[DEFAULT]

    def record(self, event: int, stream: int) -> None:
        self._events[event] = self._queued(stream).copy()

    def wait_for_event(self, event: int, stream: int | None) -> None:
        clock = self._host if stream is None else self._queued(stream)
        clock |= self._events.get(event, Counter())

    def wait_for_stream(self, stream: int) -> None:
        self._host |= self._queued(stream)

    def wait_for_device(self) -> None:
        for clock in self._clocks.values():
            self._host |= clock

    def _of(self, storage: UntypedStorage) -> list[_Access]:
        if storage not in self._accesses:
            event = Event("work on the default stream may still write it", self._here())
            everything = np.ones(storage.nbytes(), bool)
            self._accesses[storage] = [_Access(DEFAULT, self._unseen, WRITE, everything, event)]
        return self._accesses[storage]

    def _pending(self, storage: UntypedStorage, clock: Counter[int]) -> list[_Access]:
        return [it for it in self._of(storage) if it.time > clock[it.stream]]

    def note_allocation(self, storage: UntypedStorage) -> None:
        self._accesses[storage], self._homes[storage] = [], self.current

    def keep_from_reuse(self, storage: UntypedStorage) -> None:
        self._homes[storage] = None
        self._shared.pop(weakref.ref(storage), None)

    def require_no_reuse(self, size: int = 0) -> None:
        """For a new tensor of this size, which the current stream is about to use."""
        for key, block in self._shared.items():
            if key() is None and block.stream == self.current and size <= block.size:
                clock = self._queued(block.stream)
                for access in (it for it in block.accesses if it.time > clock[it.stream]):
                    message = f"{block.name} is freed while another stream may use it"
                    event = Event("its memory may be handed out again", self._here())
                    raise Stop("race", message, access.event, event, advice="Call `record_stream`.")

    def is_over(self, event: int | None, stream: int = DEFAULT) -> bool:
        """Whether the host knows that an event, or else a stream's work, is."""
        clock = self._clocks[stream] if event is None else self._events.get(event, Counter())
        return clock <= self._host

    def note(self, who: str, uses: Iterable[Use]) -> None:
        """One piece of work on the current stream. Raises its race."""
        if (stream := self.current) is None:
            return
        if not self.is_watching:
            return self.note_unseen_work()
        clock, place = self._queued(stream), self._here()
        for storage, kind, bytes in uses:
            event = Event(f"{who} {kind if kind in (READ, WRITE) else 'updates'} it", place)
            for rival in self._pending(storage, clock):
                if rival.clashes(kind, bytes):
                    message = f"two streams use {self._name(storage)}, and nothing orders them"
                    raise Stop("race", message, rival.event, event, advice=_ADVICE)
            self._accesses[storage] = [
                old
                for old in self._pending(storage, self._host)
                if (old.stream, old.kind, len(old.bytes)) != (stream, kind, len(bytes))
                or (old.bytes & ~bytes).any()
            ] + [_Access(stream, clock[stream], kind, bytes, event)]
            if (home := self._homes.get(storage)) not in (None, stream):
                size = storage.nbytes() + -storage.nbytes() % _LEAST_BLOCK
                block = _Block(home or DEFAULT, size, self._name(storage), self._accesses[storage])
                self._shared[weakref.ref(storage)] = block

    def note_operator(self, operator: Operator, args: Any, kwargs: Any, result: Any) -> None:
        name = operator.overloadpacket.__name__
        if not self.is_watching:
            return self.note(name, ())
        given, results = _with_storage((args, kwargs)), _with_storage(result)
        known = {it.untyped_storage() for it in given}
        made = [it for it in results if it.untyped_storage() not in known]
        for tensor in made:
            self.note_allocation(tensor.untyped_storage())
        if operator.is_view or torch.Tag.inplace_view in operator.tags or name in ALLOCATING:
            return None
        written = [*overlaps.written_operands(operator, args, kwargs), *made]
        read = [] if name.endswith("_like") or name.startswith("new_") else given
        uses = [(it, WRITE) for it in written] + [(it, READ) for it in read]
        on_gpu = [(it, kind) for it, kind in uses if not placement.is_on_cpu(it)]
        return self.note(f"`{name}`", (use_of(*it) for it in on_gpu))

    def require_over(self, storage: UntypedStorage, kind: str, offset: int) -> None:
        """Before the host itself uses memory that the GPU can reach."""
        event, everything = Event(f"host code {kind} it", self._here()), storage.nbytes()
        rivals = self._pending(storage, self._host)
        for rival in rivals:
            if rival.clashes(kind, np.arange(everything) == offset):
                message = f"host code {kind} {self._name(storage)} while the GPU may be using it"
                raise Stop("race", message, rival.event, event, advice="Synchronise first.")
        for rival in rivals:
            if rival.clashes(kind, np.ones(everything, bool)):
                message = f"host code {kind} a part of {self._name(storage)}, and the GPU another"
                raise Stop("unsupported", message, rival.event, event)

    def require_joined(self) -> None:
        """A caller goes on on the default stream, and may use or free anything."""
        self.require_no_reuse()
        clock = self._queued(DEFAULT)
        for storage in list(self._accesses):
            for access in self._pending(storage, clock):
                message = f"the call returns while another stream may use {self._name(storage)}"
                raise Stop("race", message, access.event, advice=_ADVICE)


def _with_storage(tree: Any) -> list[Tensor]:
    return [it for it in tensors_in(tree) if torch._C._has_storage(it)]


def use_of(tensor: Tensor, kind: str) -> Use:
    storage, width = tensor.untyped_storage(), tensor.element_size()
    require_small(storage.nbytes() // width, "a tensor that streams share")
    elements = np.zeros(-(-storage.nbytes() // width), bool)
    within(elements, tensor)[...] = True
    return storage, kind, np.repeat(elements, width)[: storage.nbytes()]
