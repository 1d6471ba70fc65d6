"""Trace files: JSON lines of our own, and the JSON that Perfetto opens."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec
import webencodings
from msgspec import Struct

from warpproof.findings import InputError
from warpproof.observations import Hook, TraceEvent
from warpproof.runtime.atomic_write import written

FORMAT, VERSION = "warpproof-trace", 1
_LONGEST = 1 << 24


class _Header(Struct):
    format: str
    version: int
    name: str = ""


@contextmanager
def lines_to(path: Path, name: str) -> Iterator[Hook]:
    encode = msgspec.json.Encoder().encode
    with written(path) as file:
        file.write(encode(_Header(FORMAT, VERSION, name)) + b"\n")
        yield lambda event: file.write(encode(event) + b"\n")


def read(path: Path) -> Iterator[TraceEvent]:
    """Checks the header at once, and each event as it is reached."""
    lines = _lines(path)
    try:
        header = msgspec.json.decode(next(lines, (0, b""))[1], type=_Header)
    except (msgspec.DecodeError, RecursionError):
        header = None
    if header is None or header.format != FORMAT:
        raise InputError(f"{path}: this is not a trace")
    if header.version > VERSION:
        raise InputError(f"{path}: a newer warpproof wrote this trace (version {header.version})")
    return _events(path, lines)


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as file:
            encoding = webencodings.decode(file.peek(3), "utf-8")[1].codec_info.name
            with io.TextIOWrapper(file, encoding, "replace") as decoded:
                for number, line in enumerate(iter(partial(decoded.readline, _LONGEST), ""), 1):
                    if text := line.strip("\ufeff\0 \t\n"):
                        yield number, text.encode()
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {(error.strerror or '').lower()}") from None


def _events(path: Path, lines: Iterable[tuple[int, bytes]]) -> Iterator[TraceEvent]:
    decode = msgspec.json.Decoder(TraceEvent).decode
    for number, line in lines:
        try:
            yield decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}:{number}: the event is damaged or cut off: {error}") from None


class _Perfetto:
    """A block is a process and a step a microsecond. A wait is one slice, until its release."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._separator = file, b""
        self._processes: dict[tuple[object, ...], int] = {}
        self._threads: set[tuple[int, int]] = set()

    def _put(self, **record: Any) -> None:
        self._file.write(self._separator + msgspec.json.encode(record))
        self._separator = b",\n"

    def __call__(self, event: TraceEvent) -> None:
        if (key := (event.launch, event.block)) not in self._processes:
            self._processes[key] = len(self._processes) + 1
            name = "launch {}, block ({},{},{})".format(event.launch, *event.block)
            self._put(ph="M", name="process_name", pid=self._processes[key], args={"name": name})
        # Perfetto takes thread 0 for the idle task.
        track = {"pid": self._processes[key], "tid": (self._processes[key] << 11) + event.thread}
        if (self._processes[key], event.thread) not in self._threads:
            self._threads.add((self._processes[key], event.thread))
            self._put(ph="M", name="thread_name", args={"name": f"thread {event.thread}"}, **track)
        details = {"at": str(event.location), "instruction": event.location.text}
        for field in ("name", "value", "space", "offset", "size", "by_thread", "by_location"):
            if (value := getattr(event, field)) is not None:
                details[field] = str(value) if field == "by_location" else value
        phase = {"wait": "B", "release": "E"}.get(event.kind, "i")
        name = event.location.text if phase != "i" else f"{event.kind} {event.name or ''}".strip()
        self._put(ph=phase, name=name, cat=event.kind, ts=event.step, args=details, **track)


@contextmanager
def perfetto_to(path: Path) -> Iterator[Hook]:
    with written(path) as file:
        file.write(b'{"traceEvents":[\n')
        yield _Perfetto(file)
        file.write(b"\n]}\n")
