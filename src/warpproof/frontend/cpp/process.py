"""The process that runs C++ host code, and the messages that pass between it and us.

It may crash or hang, and its static variables end with it. `include/host/runtime` has its side.
"""

import os
import select
import signal
import socket
import subprocess
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.msgpack import Ext
from torch import Tensor

from warpproof.findings import Stop
from warpproof.frontend.torch import unwritten
from warpproof.frontend.torch.unread import Unread

_TEXT, _TENSOR, _CONSTANT, _DEVICE, _UNREAD = 4, 8, 9, 10, 11
"""As `Value::Kind` numbers them."""
_POLL_SECONDS = 0.1
_STANDARD_ERROR = 2


class Thrown(Exception):
    """To be thrown in the C++, as the answer to its request."""


def _end(
    channel: socket.socket, number: int, child: "subprocess.Popen[bytes] | None", owner: int
) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.kill(number, signal.SIGKILL)
        if child:
            child.wait()
    channel.close()


class Process:
    def __init__(
        self, channel: socket.socket, number: int, child: "subprocess.Popen[bytes] | None" = None
    ) -> None:
        self._channel, self.end = (
            channel,
            weakref.finalize(self, _end, channel, number, child, os.getpid()),
        )
        self.serve: Callable[[str, list[Any]], Any] = lambda *_: None
        """Answers a request."""
        self.check: Callable[[], None] = lambda: None
        """Called while we wait."""
        self.callers: list[int] = []
        """The return addresses under the last request."""
        self.tensors: dict[int, Tensor] = {}
        """Those that the C++ has handles to."""
        self._released: list[int] = []
        self._last_handle = 0

    @staticmethod
    def start(executable: Path, arguments: Sequence[str]) -> "Process":
        """Its static objects are made during the first `finish`."""
        ours, theirs = socket.socketpair()
        # Fresh memory is not to be zero by luck.
        environment = os.environ | {
            "WARPPROOF_SOCKET": str(theirs.fileno()),
            "MALLOC_PERTURB_": "1",
            "WARPPROOF_UNWRITTEN": str(unwritten.marker(2)),
        }
        with theirs:
            child = subprocess.Popen(
                arguments,
                executable=executable,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=[theirs.fileno()],
            )
        return Process(ours, child.pid, child)

    def forked(self) -> "Process":
        ours, theirs = socket.socketpair()
        self._send("fork")
        with theirs:
            socket.send_fds(self._channel, [b"\0"], [theirs.fileno()])
        copy = Process(ours, self.finish())
        copy.tensors, copy._last_handle = dict(self.tensors), self._last_handle
        copy.finish()
        return copy

    def command(self, name: str, *arguments: Any) -> Any:
        self._send(name, *arguments)
        return self.finish()

    def finish(self) -> Any:
        """Serves requests until the command is done."""
        while True:
            request, callers, released, arguments = self._receive()
            self._released += released
            if request == "done":
                return arguments[0]
            self.callers = callers
            try:
                answer = self.serve(request, arguments)
            except Thrown as error:
                self._send("raise", str(error))
            else:
                self._send("return", answer)

    def release(self) -> None:
        """Lets go of the tensors whose handles are gone."""
        while self._released:
            self.tensors.pop(self._released.pop(), None)

    def _send(self, command: str, *arguments: Any) -> None:
        data = msgspec.msgpack.encode([command, self._packed(arguments)])
        with suppress(ConnectionError):  # which the next read finds
            self._channel.sendall(len(data).to_bytes(8, "little") + data, socket.MSG_NOSIGNAL)

    def _packed(self, value: Any) -> Any:
        match value:
            case list() | tuple():
                return list(map(self._packed, value))
            case Tensor():
                self._last_handle += 1
                self.tensors[self._last_handle] = value
                return Ext(_TENSOR, b"%d" % self._last_handle)
            case Unread():
                value.is_handed_on = True
                return Ext(_UNREAD, value.bits.to_bytes(4, "little"))
            case torch.dtype():
                return Ext(_CONSTANT, str(value).removeprefix("torch.").encode())
            case torch.device():
                return Ext(_DEVICE, str(value).encode())
            case np.generic():
                return value.item()
            case None | bool() | float() | str() | bytes():
                return value
            case int() if -(1 << 63) <= value < 1 << 63:
                return int(value)
        raise TypeError(f"C++ cannot be given this `{type(value).__name__}`")

    def _unpacked(self, kind: int, data: memoryview) -> Any:
        text = str(data, "utf-8", "replace")
        if kind == _TENSOR:
            return self.tensors[int(text)]
        return (
            text
            if kind == _TEXT
            else getattr(torch, text)
            if kind == _CONSTANT
            else torch.device(text)
        )

    def _receive(self) -> Any:
        size = int.from_bytes(self._read(8), "little")
        return msgspec.msgpack.decode(self._read(size), ext_hook=self._unpacked)

    def _read(self, size: int) -> bytearray:
        data, poller = bytearray(), select.poll()
        poller.register(self._channel, select.POLLIN)
        while len(data) < size:
            self.check()
            if poller.poll(1000 * _POLL_SECONDS):
                with suppress(ConnectionError):
                    if part := self._channel.recv(size - len(data)):
                        data += part
                        continue
                raise Stop("trap", "the process of the C++ host code ended without a word")
        return data
