"""`torch.cuda`'s streams and events, which tell `streams` what is ordered."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from warpproof.frontend.torch import placement
from warpproof.frontend.torch.patches import Patch
from warpproof.frontend.torch.session import Session
from warpproof.frontend.torch.streams import DEFAULT, Streams, stream_number

_SERIALS = itertools.count(1 << 20)
"""Apart from those of C++."""


def _streams() -> Streams:
    """Outside a check no work is done, so any will do."""
    if (host := Session.current) is None:
        return Streams(lambda: None, str)  # type: ignore[arg-type,return-value]
    return host.streams


def _refuse(message: str) -> None:
    if host := Session.current:
        raise host.refusal(message)


def current_number(*_: object) -> int:
    return _streams().current or DEFAULT


def new_number(is_blocking: bool) -> int:
    return stream_number(next(_SERIALS), is_blocking)


class Event:
    def __init__(self, *_: object, **__: object) -> None:
        self.cuda_event = next(_SERIALS)

    def record(self, stream: "Stream | None" = None) -> None:
        _streams().record(self.cuda_event, (stream or _current()).cuda_stream)

    def wait(self, stream: "Stream | None" = None) -> None:
        _streams().wait_for_event(self.cuda_event, (stream or _current()).cuda_stream)

    def synchronize(self) -> None:
        _streams().wait_for_event(self.cuda_event, None)
        if (host := Session.current) and host.streams.is_over(None, current_number()):
            host.transfers.wait()

    def query(self, *_: object) -> Any:
        _refuse("timing the GPU's work, and asking whether it has finished, are not modelled")
        return True

    elapsed_time = query


class Stream:
    """As those of PyTorch's pool, it is not ordered with the default one."""

    device, device_index, priority = placement.GPU, 0, 0
    query = Event.query

    def __init__(self, *_: object, **__: object) -> None:
        self.cuda_stream = self.stream_id = new_number(is_blocking=False)
        self._before: list[Stream] = []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.cuda_stream == other.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream

    def __enter__(self) -> "Stream":
        self._before.append(_current())
        _set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        _set_stream(self._before.pop())

    def is_capturing(self) -> bool:
        return False

    def record_event(self, event: Event | None = None) -> Event:
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        _streams().wait_for_stream(self.cuda_stream)
        if self == _current():
            synchronize(False)


def numbered(number: int, *_: object, **__: object) -> Stream:
    stream = Stream()
    stream.cuda_stream = stream.stream_id = number
    return stream


def _current(*_: object, **__: object) -> Stream:
    return numbered(current_number())


def _set_stream(stream: Stream) -> None:
    streams = _streams()
    streams.is_watching |= stream.cuda_stream != DEFAULT
    streams.current = stream.cuda_stream


@contextmanager
def _on(stream: Stream | None) -> Iterator[None]:
    with stream or nullcontext():
        yield


def _record_stream(tensor: Tensor, _: Stream) -> None:
    if host := Session.current:
        with host.engine():
            host.streams.keep_from_reuse(tensor.untyped_storage())


def synchronize(is_whole_device: bool, *_: object, **__: object) -> None:
    if host := Session.current:
        host.unfinished.clear()
        host.transfers.wait()
        if is_whole_device:
            host.streams.wait_for_device()


def stand_ins(refuse: Callable[[str], None]) -> list[Patch]:
    def unusable(*_: object, **__: object) -> None:
        refuse("CUDA graphs and external streams are not modelled")

    class Other:
        """A module may make one without ever using it."""

        def __init__(self, *_: object, **__: object) -> None:
            pass

        __enter__ = __exit__ = replay = capture_begin = synchronize = wait_stream = unusable

    patches: list[Patch] = [
        *((torch.cuda, name, Other) for name in ("ExternalStream", "CUDAGraph", "graph")),
        *((torch.cuda, it.__name__, it) for it in (Stream, Event)),
        *((torch.cuda, name, _on) for name in ("stream", "StreamContext")),
        (torch.cuda, "default_stream", partial(numbered, DEFAULT)),
        (torch._C, "_cuda_getCurrentRawStream", current_number),
        (Tensor, "record_stream", _record_stream),
    ]
    for owner in (torch.cuda, torch.accelerator):
        patches += [
            (owner, "current_stream", _current),
            (owner, "set_stream", _set_stream),
            (owner, "synchronize", partial(synchronize, True)),
        ]
    return patches
