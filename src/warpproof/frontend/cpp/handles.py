"""What C++ asks of the CUDA runtime's streams and events."""

from itertools import count

from warpproof.findings import Stop
from warpproof.frontend.cpp.memory import on_stream
from warpproof.frontend.torch.session import Session
from warpproof.frontend.torch.streams import DEFAULT, stream_number

_LEGACY, _PER_THREAD = 1, 2
_SERIALS = count(1)
_QUERIES = 3
"""So many in a row find work unfinished. A loop gets past them."""


class Handles:
    def __init__(self, is_program: bool, earlier: "Handles | None" = None) -> None:
        self.is_program, self._queries = is_program, 0
        self._streams: set[int] = set(earlier._streams) if earlier else set()
        self._events: set[int] = set(earlier._events) if earlier else set()

    def stream(self, handle: int) -> int:
        if handle not in (DEFAULT, _LEGACY, _PER_THREAD):
            _require_known(handle, self._streams, "a stream")
        return DEFAULT if handle == _LEGACY else handle

    def _event(self, handle: int) -> int:
        return _require_known(handle, self._events, "an event")

    def new_stream(self, is_blocking: bool) -> int:
        self._streams.add(handle := stream_number(next(_SERIALS), is_blocking))
        return handle

    def new_event(self) -> int:
        self._events.add(handle := next(_SERIALS))
        return handle

    def destroy_stream(self, handle: int) -> None:
        self._streams.remove(_require_known(handle, self._streams, "a stream"))

    def destroy_event(self, handle: int) -> None:
        self._events.remove(self._event(handle))

    def clear(self) -> None:
        self._streams, self._events = set(), set()

    def current_stream(self) -> int:
        return (Session.current and Session.current.streams.current) or DEFAULT

    def set_stream(self, stream: int) -> None:
        if Session.current:
            Session.current.streams.current = self.stream(stream)

    def record(self, event: int, stream: int) -> None:
        if Session.current:
            Session.current.streams.record(self._event(event), self.stream(stream))

    def wait_for_event(self, event: int, stream: int | None) -> None:
        if Session.current:
            Session.current.streams.wait_for_event(
                self._event(event), stream and self.stream(stream)
            )

    def wait_for_stream(self, stream: int) -> None:
        if host := Session.current:
            host.unfinished.clear()
            host.streams.wait_for_stream(stream := self.stream(stream))
            if stream in (DEFAULT, host.streams.current):
                with on_stream(stream):
                    host.transfers.wait()

    def wait_for_device(self) -> None:
        self.wait_for_stream(DEFAULT)
        if Session.current:
            Session.current.streams.wait_for_device()

    def query_stream(self, stream: int) -> bool:
        if is_over := self._query(None, self.stream(stream)):
            self.wait_for_stream(stream)
        return is_over

    def query_event(self, event: int) -> bool:
        if is_over := self._query(self._event(event), DEFAULT):
            self.wait_for_event(event, None)
        return is_over

    def _query(self, event: int | None, stream: int) -> bool:
        if (host := Session.current) is None or host.streams.is_over(event, stream):
            return True
        if not self.is_program:
            message = "host code asks whether the GPU has finished, and may choose by the answer"
            raise Stop("unsupported", message, advice="Synchronise instead.")
        self._queries += 1
        return not self._queries % (_QUERIES + 1)

    def elapsed(self, *events: int) -> float:
        if not self.is_program:
            raise Stop("unsupported", "host code times its launches, and may choose by the result")
        if (host := Session.current) and not all(
            host.streams.is_over(self._event(it)) for it in events
        ):
            message = "`cudaEventElapsedTime` is given an event that may not have happened yet"
            raise Stop("race", message, advice="Call `cudaEventSynchronize` first.")
        return 1.0


def _require_known(handle: int, known: set[int], what: str) -> int:
    if handle not in known:
        message = f"the runtime is given {what} that was never created, or has been destroyed"
        raise Stop("unable-to-launch", message)
    return handle
