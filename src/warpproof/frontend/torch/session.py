"""A run of host code: the state that its operators and launches share, and how it stops."""

import linecache
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, UntypedStorage
from torch.nn import Parameter
from torch.utils._python_dispatch import _disable_current_modes

from warpproof.exec.ordering.log import READ, WRITE
from warpproof.exec.record import Record
from warpproof.exec.setup.inputs import LeftBehind
from warpproof.exec.storage.cells import Footprint, Stored
from warpproof.findings import Event, Location, Stop, Verdict
from warpproof.frontend.torch import placement, syntax, unread, versions
from warpproof.frontend.torch.branches import MOST_BRANCHES, Way
from warpproof.frontend.torch.deadline import Abort, deadline
from warpproof.frontend.torch.elements import Elements, Values
from warpproof.frontend.torch.frames import explained, is_users, stack_from
from warpproof.frontend.torch.gradients import GradientWatch
from warpproof.frontend.torch.heap import Heap
from warpproof.frontend.torch.patches import patched
from warpproof.frontend.torch.streams import Streams, use_of
from warpproof.frontend.torch.torch_cuda import gpu_of
from warpproof.frontend.torch.tuning import Effect, Site, Tuning
from warpproof.frontend.torch.two_devices import Transfers
from warpproof.frontend.torch.unread import Unread
from warpproof.graph.refs import CLOSED
from warpproof.ir.types import F64, PRED, Lanes, Type
from warpproof.launch.model import Triple


@contextmanager
def untraced() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


class Session(ABC):
    current: ClassVar["Session | None"] = None
    """The run under way. Like the patches that ask for it, it holds in every thread and context."""

    is_real: ClassVar = False
    """Whether its tensors hold their values."""

    def __init__(self, record: Record, role: str, arch: str, tuning: Tuning) -> None:
        self.record, self.role, self.arch, self.tuning = record, role, arch, tuning
        self.gpu, self.heap = gpu_of(arch), Heap(record.graph)
        self.gradients = GradientWatch()
        self.pruned: dict[Site, list[Any]] = {}
        """The configs that each autotuner chose among."""
        self.streams = Streams(self.location, self._described)
        self.transfers = Transfers(lambda: self.streams.wait_for_stream(self.streams.current or 0))
        self.cpp_location: Callable[[], Location | None] = lambda: None
        """The line of C++ that is running, if one is."""
        self.running_at: Location | None = None
        """Where the step that is being done again was first done."""
        self.passes_over_configs = False
        """Whether an autotuner goes on to its next config at once, and not in another run."""
        self.cpp_names: WeakKeyDictionary[UntypedStorage, str] = WeakKeyDictionary()
        self.has_cpp_state = False
        """Whether C++ that it called has static variables, which any call may change."""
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
        self.pointees: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        """The tensor behind each address that `data_ptr` has given."""
        self.effects: list[Effect] = []
        """One for each launch."""
        self.admits_index: Callable[[Lanes, int], bool] = lambda *_: False
        """Whether an operator's indices into so many elements may stay symbolic."""
        self.are_equal: Callable[[Lanes, Lanes, Type], bool] = lambda *_: False
        """Whether values are proved equal, as the check counts that."""
        self.kernels: dict[str, None] = {}
        self.reorders = False
        """Whether an operator has computed in a way that PyTorch's own kernel need not take."""
        self.operators: dict[str, None] = {}
        self.stop: Stop | None = None
        self.has_raw_addresses = self.is_partial = self.is_program = False
        self.requires_kernel = False
        """Whether it matters if a kernel only copies."""
        self.by_pytorch: list[tuple[Lanes, Type]] = []
        """If it does, the results of operators that owe nothing to a kernel."""
        self.shared_results: Callable[..., list[Values] | None] | None = None
        """Gives those of a layer that both sides call."""
        self.unread: list[Unread] = []
        self.way: Way | None = None
        """Set if host code may branch on symbolic values."""
        self.call_number = 0
        self.ways: dict[Path, set[str]] = {}
        """For each file of CUDA with variables, whether its kernels or its host code were run."""
        self.blocks: str | Triple = "all"
        """Those of each launch that run."""

    def carry_on_from(self, other: "Session") -> None:
        """What was learnt on another way through the same code holds for it as a whole."""
        self.kernels, self.operators, self.by_pytorch = (
            other.kernels,
            other.operators,
            other.by_pytorch,
        )
        self.reorders, self.is_partial = other.reorders, other.is_partial
        if self.role == "the reference":  # the candidate's are faults of their own way
            self.cpu_only, self.mixed = other.cpu_only, other.mixed
        self.gradients.layout_matters = other.gradients.layout_matters

    def call(self, function: Callable[[], Any]) -> Any:
        """To be called under `pretend_gpu`. Raises `Stop` or `InputError`."""
        self.record.budget.stage = lambda: f"running {self.role}"
        outer, Session.current, result = Session.current, self, None
        self.streams.note_unseen_work()
        try:
            with deadline(self.record.budget, self.abort), self.modes():
                result = function()
        except Abort:
            pass
        except (MemoryError, KeyboardInterrupt):
            raise
        except BaseException as error:
            self.stop = self.stop or versions.behind(error)
            if self.stop is None and all(it.is_used for it in self.unread):
                raise explained(error, self.role) from error
        finally:
            Session.current = outer
        self.stop = next((it.refusal for it in self.unread if not it.is_used), self.stop)
        if self.stop is not None:
            raise self.stop.or_error()
        if not self.is_program:  # whose end waits for the GPU
            self.streams.require_joined()
        return result

    @abstractmethod
    def modes(self) -> AbstractContextManager[object]:
        """Those that the user's code runs under."""

    def abort(self, stop: Stop) -> BaseException:
        self.stop = self.stop or stop
        return Abort()

    @contextmanager
    def engine(self) -> Iterator[None]:
        """For our own work in the midst of the user's, which sees tensors as they really are."""
        try:
            with untraced():
                if self.stop is not None:
                    raise self.stop
                yield
        except Stop as stop:
            raise self.abort(stop) from None

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """For another check in the midst of this one."""
        with _disable_current_modes(), patched((Session, "current", None)):
            yield

    def _frames(self) -> Iterator[FrameType]:
        frames = stack_from(sys._getframe())
        within = takewhile(lambda frame: frame.f_code is not Session.call.__code__, frames)
        return filter(is_users, within)

    def location(self) -> Location:
        """The line of the user's code that is running."""
        return self.running_at or self.cpp_location() or self.place_of(next(self._frames(), None))

    def place_of(self, frame: FrameType | None) -> Location:
        if frame is None:
            return Location(self.role, 0)
        file, line = frame.f_code.co_filename, frame.f_lineno
        return Location(file, line, linecache.getline(file, line).strip(), file, line)

    def name_of(self, tensor: Tensor) -> str | None:
        """What the running code calls it."""
        variables = (pair for frame in self._frames() for pair in frame.f_locals.items())
        names = (name for name, value in variables if value is tensor)
        return next(names, self.cpp_names.get(tensor.untyped_storage()))

    def _described(self, storage: UntypedStorage) -> str:
        name = self.heap.name_of(storage) or self.cpp_names.get(storage)
        return f"`{name}`" if name else "a tensor"

    def _event(self, action: str) -> tuple[Event, ...]:
        return (Event(action, place),) if (place := self.location()).line else ()

    def unsupported(self, message: str, advice: str = "") -> Stop:
        return Stop("unsupported", message, *self._event("here"), advice=advice)

    def refusal(self, message: str, advice: str = "") -> BaseException:
        """To raise in the midst of the user's code, where no `try` undoes it."""
        return self.abort(self.unsupported(message, advice))

    def reads_values(self, tensor: Tensor | None = None) -> Stop:
        """Integer inputs can keep their examples' values instead."""
        if not (tensor is None or tensor.is_floating_point() or self.heap.is_lazy):
            numbers = self.record.sources_under(*self.heap.read(tensor).refs.ravel().tolist())
            sources = [self.record.graph.sources[it] for it in numbers]
            if not any(it.type.is_float for it in sources):
                self.record.needed = {it.name for it in sources}
        advice = "Keep the value in a tensor. For a NumPy reference, give NumPy examples."
        return self.unsupported("host code reads a value that depends on the inputs", advice)

    def may_follow(self, tensor: Tensor) -> bool:
        """Whether floats decide it, and each outcome can be followed. Integers can be kept."""
        if self.way is None or self.heap.real(tensor) is not None:
            return False
        refs = self.heap.read(tensor).refs.ravel()
        sources = (
            self.record.graph.sources[it] for it in self.record.sources_under(*refs.tolist())
        )
        return (
            any(it.type.is_float for it in sources)
            and not self.record.poison.is_tainted(refs).any()
        )

    def branch_on(self, tensor: Tensor) -> bool | None:
        """None if its truth is known, or cannot be followed."""
        if tensor.numel() != 1 or not self.may_follow(tensor):
            return None
        self.streams.note("`item`", [use_of(tensor, READ)])
        self.transfers.wait()
        return self._branch(self.heap.read(tensor).to(PRED))

    def _branch(self, truth: Elements) -> bool:
        if truth.is_concrete:
            return bool(truth.refs.item())
        if self.way is None or self.record.poison.is_tainted(truth.refs.ravel()).any():
            raise self.reads_values()
        if len(self.way.taken) == MOST_BRANCHES:
            raise self.unsupported(f"host code branches on floats more than {MOST_BRANCHES} times")
        return self.way.take(truth.refs.item())

    def _compared(self, value: Elements, name: str, other: float, is_swapped: bool) -> bool:
        """As Python compares an item with a number: in doubles."""
        with self.engine():
            own = value.to(F64)
            left, right = (own.like(other), own) if is_swapped else (own, own.like(other))
            return self._branch(left.do(name, right))

    def as_unread(self, tensor: Tensor, caller: FrameType | None = None) -> Unread | None:
        """None unless it is one float that depends on the inputs, and can go on unread."""
        with self.engine():
            if not (
                tensor.is_floating_point()
                and tensor.numel() == 1
                and self.heap.real(tensor) is None
            ):
                return None
            is_compared = caller and is_users(caller) and syntax.is_only_compared(caller)
            if not (is_compared or tensor.dtype is torch.float32):
                return None
            self.streams.note("`item`", [use_of(tensor, READ)])
            self.transfers.wait()
            value = self.heap.read(tensor)
            compare = partial(self._compared, value) if is_compared else None
            return self.new_unread(value.refs.item(), compare)

    def new_unread(self, ref: int, compare: Callable[..., bool] | None = None) -> Unread:
        refusal, is_negative = self.reads_values(), bool(self.call_number % 2)
        if len(self.unread) == unread.MOST:
            raise refusal
        self.unread.append(Unread(ref, len(self.unread), is_negative, refusal, self.abort, compare))
        return self.unread[-1]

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
        try:
            return self._known_values(indices)
        except Stop as stop:
            names = [it.name for it in self.record.graph.sources if it.type.is_float]
            if not (names := [f"`{it}`" for it in names if it in self.record.needed]):
                raise
            # With the data fixed at the example's values, a proof would say next to nothing.
            self.record.needed = set()
            message = f"an index or a mask depends on the floats in {' and '.join(names)}"
            raise self.unsupported(message, "Select with `torch.where`.") from stop

    def _known_values(self, indices: Tensor) -> Tensor:
        if (real := self.heap.real(indices)) is not None:
            return real
        refs, event = self.heap.read(indices).refs.ravel(), Event("uses it", self.location())
        if (is_tainted := self.record.poison.is_tainted(refs)).any():
            culprit = self.record.poison.exposure(int(refs[np.argmax(is_tainted)])).culprit
            finding = self.record.undefined_finding(culprit, "an index")
            raise Stop(finding.verdict, finding.message, event)
        raise self.record.needs_values(int(refs[refs < CLOSED][0]), "an index", event)

    def address_of(self, tensor: Tensor, address: int, caller: FrameType) -> int:
        """Triton takes addresses only to see how they are aligned."""
        is_raw = is_users(caller) and caller.f_code.co_filename != "<string>"
        self.has_raw_addresses |= is_raw
        self.gradients.after_call("data_ptr", [tensor], None)
        if is_users(caller) and "ctypes" in {*caller.f_globals, *caller.f_locals}:
            raise self.refusal("`ctypes` may be given a tensor's address")
        storage = tensor.untyped_storage()
        if is_raw and storage in self.addresses:
            address += self.addresses[storage] - storage.data_ptr()
        self.pointees[address] = tensor
        return address

    def looks_at(self, tensor: Tensor, how: str) -> None:  # noqa: B027
        """Its values are `shown` or `read`, or its memory is `shared` with NumPy."""

    def note_constants(self, tensors: list[Tensor]) -> None:
        if any(isinstance(it, Parameter) and not self.heap.is_symbolic(it) for it in tensors):
            self.record.assume("parameters outside the module that was given keep their values")
