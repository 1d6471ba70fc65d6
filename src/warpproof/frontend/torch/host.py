"""One run of a user's host code, with its operators traced and its launches executed."""

import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import _disable_current_modes

from warpproof.exec.ordering.log import WRITE
from warpproof.exec.record import Record
from warpproof.exec.setup.inputs import LeftBehind
from warpproof.exec.storage.cells import Footprint, Stored
from warpproof.findings import Event, InputError, Location, Stop, Verdict
from warpproof.frontend.torch import placement
from warpproof.frontend.torch.deadline import Abort, deadline
from warpproof.frontend.torch.escapes import guarded
from warpproof.frontend.torch.fake_cuda import FakeCudaMode
from warpproof.frontend.torch.frames import is_users
from warpproof.frontend.torch.gradients import GradientWatch
from warpproof.frontend.torch.heap import Heap
from warpproof.frontend.torch.launches import Binding
from warpproof.frontend.torch.torch_cuda import gpu_of
from warpproof.frontend.torch.tracing import Tracer
from warpproof.frontend.torch.tuning import Effect, Site, Tuning
from warpproof.frontend.torch.two_devices import Transfers
from warpproof.graph.refs import CLOSED
from warpproof.ir.types import Lanes, Type


def _location(file: str, line: int) -> Location:
    return Location(file, line, linecache.getline(file, line).strip(), file, line)


def explained(error: BaseException, who: str) -> InputError:
    """An exception from a user's code, with the line that it came from."""
    place, trace = "", error.__traceback__
    while trace:
        if is_users(trace.tb_frame):
            place = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}: "
        trace = trace.tb_next
    if isinstance(error, InputError):
        return InputError(f"{place}{error}")
    cause, text = error, str(error)
    while type(cause).__name__ == "CompilationError" and cause.__cause__:  # Triton nests them
        cause = cause.__cause__
        text += f"\n{cause}" * (str(cause) not in text)
    return InputError(f"{place}{who} raised {type(error).__name__}: {text}".removesuffix(": "))


class Host:
    binding: type[Binding] = Binding

    def __init__(self, record: Record, role: str, arch: str, tuning: Tuning) -> None:
        self.record, self.role, self.arch, self.tuning = record, role, arch, tuning
        self.gpu, self.heap = gpu_of(arch), Heap(record.graph)
        self.gradients = GradientWatch()
        self.pruned: dict[Site, list[Any]] = {}
        """The configs that each autotuner chose among."""
        self.transfers = Transfers()
        self.cpu_only: Stop | None = None
        """The first thing that the code did which works only if all tensors are on the CPU."""
        self.mixed: Stop | None = None
        """The first operator that it gave tensors of both devices."""
        self.namespaces: list[dict[str, Any]] = []
        """The user's modules, which may have imported by name what must be guarded."""
        self.variables: LeftBehind = {}
        self.unfinished: WeakKeyDictionary[UntypedStorage, list[Footprint]] = WeakKeyDictionary()
        """What the last kernel did, which a dependent launch may overtake."""
        self.addresses: WeakKeyDictionary[UntypedStorage, int] = WeakKeyDictionary()
        """Where a GPU's allocator would have put a tensor in the place of one that was freed."""
        self.effects: list[Effect] = []
        """One for each launch."""
        self.are_equal: Callable[[Lanes, Lanes, Type], bool] = lambda *_: False
        """Whether values are proved equal, as the check counts that."""
        self.kernels: dict[str, None] = {}
        self.operators: dict[str, None] = {}
        self.stop: Stop | None = None
        self.has_raw_addresses = False
        self._tracer = Tracer(self)

    def call(self, function: Callable[[], Any]) -> Any:
        """To be called under `pretend_gpu`. Raises `Stop` or `InputError`."""
        self.record.budget.stage = lambda: f"running {self.role}"
        outer, FakeCudaMode.host, result = FakeCudaMode.host, self, None
        try:
            with deadline(self.record.budget, self.abort), self.modes():
                result = function()
        except Abort:
            pass
        except (MemoryError, KeyboardInterrupt):
            raise
        except BaseException as error:
            if self.stop is None:
                raise explained(error, self.role) from error
        finally:
            FakeCudaMode.host = outer
        if self.stop is not None:
            raise self.stop
        return result

    def modes(self) -> AbstractContextManager[Any]:
        """Those that the user's code runs under."""
        with ExitStack() as stack:
            stack.enter_context(guarded(self))
            stack.enter_context(self._tracer)
            return stack.pop_all()

    def abort(self, stop: Stop) -> BaseException:
        self.stop = self.stop or stop
        return Abort()

    @contextmanager
    def engine(self) -> Iterator[None]:
        """For our own work in the midst of the user's, which sees tensors as they really are."""
        try:
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                if self.stop is not None:
                    raise self.stop
                yield
        except Stop as stop:
            raise self.abort(stop) from None

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """For another check in the midst of this one."""
        with _disable_current_modes(), patch.object(FakeCudaMode, "host", None):
            yield

    @contextmanager
    def traced(self, functions: bool = True) -> Iterator[None]:
        """Undoes `engine` for a while."""
        with ExitStack() as stack:
            stack.enter_context(self._tracer)
            if functions:
                stack.enter_context(torch._C._EnableTorchFunction())
                stack.enter_context(FakeCudaMode())
            yield

    def _frames(self) -> Iterator[FrameType]:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not Host.call.__code__:
            if is_users(frame):
                yield frame
            frame = frame.f_back

    def location(self) -> Location:
        """The line of the user's code that is running."""
        frame = next(self._frames(), None)
        return (
            _location(frame.f_code.co_filename, frame.f_lineno) if frame else Location(self.role, 0)
        )

    def name_of(self, tensor: Tensor) -> str | None:
        """What the running code calls it."""
        variables = (pair for frame in self._frames() for pair in frame.f_locals.items())
        return next((name for name, value in variables if value is tensor), None)

    def _event(self, action: str) -> tuple[Event, ...]:
        return (Event(action, place),) if (place := self.location()).line else ()

    def unsupported(self, message: str, advice: str = "") -> Stop:
        return Stop("unsupported", message, *self._event("here"), advice=advice)

    def reads_values(self) -> Stop:
        advice = "Keep the value in a tensor. For a NumPy reference, give NumPy examples."
        return self.unsupported("host code reads a value that depends on the inputs", advice)

    def at_launch(self, stop: Stop) -> Stop:
        stop.finding = replace(stop.finding, events=self._event("launched here"))
        return stop

    def note_cpu_only(self, reason: str, verdict: Verdict = "unable-to-launch") -> None:
        self.cpu_only = self.cpu_only or Stop(verdict, reason, *self._event("here"))

    def note_operator(self, written: list[Tensor]) -> None:
        """One of PyTorch's kernels has run. It started only when all earlier ones had ended."""
        if not all(map(placement.is_on_cpu, written)):
            self.unfinished.clear()
            for storage in (it.untyped_storage() for it in written):
                stores = [Stored(0, storage.nbytes(), self.location())]
                self.unfinished[storage] = [Footprint(WRITE, stores)]

    def values_of(self, indices: Tensor) -> Tensor:
        if (real := self.heap.real(indices)) is not None:
            return real
        refs, event = self.heap.read(indices).refs.ravel(), Event("uses it", self.location())
        if self.record.poison.is_tainted(refs).any():
            culprit = int(refs[np.argmax(self.record.poison.is_tainted(refs))])
            finding = self.record.undefined_finding(
                self.record.poison.exposure(culprit).culprit, "an index"
            )
            raise Stop(finding.verdict, finding.message, event)
        raise self.record.needs_values(int(refs[refs < CLOSED][0]), "an index", event)

    def address_of(self, tensor: Tensor, address: int, caller: FrameType) -> int:
        """Triton takes addresses only to see how they are aligned."""
        is_raw = is_users(caller) and caller.f_code.co_filename != "<string>"
        self.has_raw_addresses |= is_raw
        self.gradients.after_call("data_ptr", [tensor], None)
        if is_users(caller) and "ctypes" in {*caller.f_globals, *caller.f_locals}:
            raise self.abort(self.unsupported("`ctypes` may be given a tensor's address"))
        storage = tensor.untyped_storage()
        if is_raw and storage in self.addresses:
            return address - storage.data_ptr() + self.addresses[storage]
        return address

    def note_constants(self, tensors: list[Tensor]) -> None:
        if any(
            isinstance(it, torch.nn.Parameter) and not self.heap.is_symbolic(it) for it in tensors
        ):
            self.record.assume("parameters outside the module that was given keep their values")
