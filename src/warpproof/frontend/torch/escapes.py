"""The ways around tracing: each would read or write real bytes, which mean nothing."""

import sys
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.utils.dlpack
from torch import Tensor, UntypedStorage
from torch.jit._fuser import optimized_execution
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_leaves, tree_map_only

from warpproof.frontend.torch import autocast
from warpproof.frontend.torch.frames import is_users, stack_from
from warpproof.frontend.torch.numpy_arrays import NumpyArray
from warpproof.frontend.torch.patches import Patch, patched_but_for_compilers
from warpproof.frontend.torch.rules.attention import attention
from warpproof.frontend.torch.session import Session

_CONSTRUCTORS = ("tensor", "as_tensor", "asarray")
_SCALARS = ("__float__", "__int__", "__index__", "__complex__")
_CLOCKS = tuple(it + unit for it in ("time", "perf_counter", "monotonic") for unit in ("", "_ns"))
_TOUCHING_BYTES: dict[Any, tuple[str, ...]] = {
    Tensor: ("apply_", "map_", "map2_", "share_memory_"),
    UntypedStorage: (
        "__getitem__",
        "_write_file",
        "_share_fd_cpu_",
        "_share_filename_cpu_",
        "byteswap",
        "resize_",
    ),
    torch: ("to_dlpack", "save", "choose_qparams_optimized", "_saturate_weight_to_fp16"),
    torch.utils.dlpack: ("to_dlpack",),
}


class _Guards:
    """Each takes the function that it stands in for, and then that function's arguments."""

    def __init__(self, host: Session) -> None:
        self.host = host
        self._launches_at_clock: int | None = None

    def _has_symbols(self, tree: Any) -> bool:
        with self.host.engine():
            leaves = [it for it in tree_leaves(tree) if isinstance(it, Tensor | UntypedStorage)]
            empty = partial(torch.empty, 0, dtype=torch.uint8)
            tensors = (it if isinstance(it, Tensor) else empty().set_(it) for it in leaves)
            return any(map(self.host.heap.is_symbolic, tensors))

    def _real(self, tensor: Tensor) -> Tensor:
        with self.host.engine():
            if (real := self.host.heap.real(plain := torch.func.debug_unwrap(tensor))) is None:
                raise self.host.reads_values(plain)
            return real

    def refusing(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._has_symbols((args, kwargs)):
            raise self.host.abort(self.host.reads_values())
        return original(*args, **kwargs)

    def reading(self, original: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        return original(self._real(tensor), *args, **kwargs)

    def taking_item(self, original: Any, tensor: Tensor) -> Any:
        with self.host.engine():
            plain = torch.func.debug_unwrap(tensor)
        if plain.dtype is torch.bool:
            return self.branching(original, tensor)
        found = self.host.as_unread(plain, sys._getframe(2))
        return self.reading(original, tensor) if found is None else found

    def constructing(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """PyTorch reads the tensors in a list with tracing off."""

        def readable(data: Any) -> Any:
            if isinstance(data, list | tuple):
                data = tree_map_only(NumpyArray, lambda array: array.current(), data)
                return tree_map_only(Tensor, self._real, data)
            return data.current() if isinstance(data, NumpyArray) else data

        if args and isinstance(args[0], NumpyArray) and original.__name__ == "tensor":
            # PyTorch warns when it is asked to copy a tensor in this way.
            return torch.asarray(args[0].current().detach(), copy=True, **kwargs)
        return original(*map(readable, args), **{key: readable(it) for key, it in kwargs.items()})

    def from_numpy(self, original: Any, array: Any) -> Any:
        return array.current() if isinstance(array, NumpyArray) else original(array)

    def attending(self, _: Any, *args: Any, **kwargs: Any) -> Any:
        """For calls from PyTorch's own Python, which `FakeCudaMode` does not see."""
        return autocast.lowered(partial(attention, self.host), *args, **kwargs)

    def one_hot(self, original: Any, tensor: Tensor, num_classes: int = -1) -> Any:
        """As on a GPU, where it does not read the labels to check them."""
        if num_classes < 0:
            return original(tensor)
        return tensor.new_zeros(*tensor.shape, num_classes).scatter(-1, tensor[..., None], 1)

    def branching(self, original: Any, tensor: Tensor) -> Any:
        with self.host.engine():
            plain = torch.func.debug_unwrap(tensor)
            answer = self.host.branch_on(plain)
        return self.reading(original, tensor) if answer is None else answer

    def comparing(self, original: Any, first: Tensor, second: Tensor, *args: Any, **kw: Any) -> Any:
        if not self._has_symbols((first, second)):
            return original(first, second, *args, **kw)
        if original.__name__ == "allclose":
            return bool(first.isclose(second, *args, **kw).all())
        return first.shape == second.shape and bool((first == second).all())

    def timing(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(2)
        if is_users(caller):
            if self._launches_at_clock not in (None, launches := len(self.host.effects)):
                message = "host code times its launches, and may choose by the result"
                advice = "Use `triton.autotune`, whose every choice is checked."
                raise self.host.refusal(message, advice)
            self._launches_at_clock = launches
        return original(*args, **kwargs)

    def clocking(self, original: Any, timer: Any, *args: Any, **kwargs: Any) -> Any:
        """`timeit` took its clock before the guards were up."""
        timer.timer = time.perf_counter
        return original(timer, *args, **kwargs)

    def threading(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        for frame in stack_from(sys._getframe()):
            # Triton's compiler, and progress bars, touch no tensor.
            if frame.f_globals.get("__name__", "").partition(".")[0] in ("triton", "tqdm"):
                return original(*args, **kwargs)
        raise self.host.refusal("work on another thread is not traced")


@contextmanager
def guarded(host: Session) -> Iterator[None]:
    guards = _Guards(host)
    _device_constructors()  # which PyTorch caches, and must not find replaced
    table: list[tuple[Any, tuple[str, ...], Callable[..., Any]]] = [
        *((owner, names, guards.refusing) for owner, names in _TOUCHING_BYTES.items()),
        (Tensor, (*_SCALARS, "tolist"), guards.reading),
        (Tensor, ("item",), guards.taking_item),
        (Tensor, ("__bool__",), guards.branching),
        *((owner, ("equal", "allclose"), guards.comparing) for owner in (torch, Tensor)),
        (torch, _CONSTRUCTORS, guards.constructing),
        (Tensor, ("new_tensor", "new"), guards.constructing),
        (torch, ("from_numpy",), guards.from_numpy),
        (torch.nn.functional, ("scaled_dot_product_attention",), guards.attending),
        (torch.nn.functional, ("one_hot",), guards.one_hot),
        (time, _CLOCKS, guards.timing),
        (timeit, ("default_timer",), guards.timing),
        (timeit.Timer, ("timeit",), guards.clocking),
        (threading.Thread, ("start",), guards.threading),
        (ThreadPoolExecutor, ("submit",), guards.threading),
    ]

    def stand_in(guard: Callable[..., Any], original: Any) -> Callable[..., Any]:
        def function(*args: Any, **kwargs: Any) -> Any:
            is_traced = Session.current is host and torch._C._len_torch_dispatch_stack()
            return guard(original, *args, **kwargs) if is_traced else original(*args, **kwargs)

        function.__name__ = original.__name__
        return function

    stand_ins, patches = {}, list[Patch]()
    for owner, names, guard in table:
        for name in names:
            if original := getattr(owner, name, None):
                stand_ins[id(original)] = original, stand_in(guard, original)
                patches.append((owner, name, stand_ins[id(original)][1]))
    with patched_but_for_compilers(*patches), ExitStack() as stack:
        for namespace in host.namespaces:
            for name, value in list(namespace.items()):
                if id(value) in stand_ins:
                    stack.callback(namespace.__setitem__, name, value)
                    namespace[name] = stand_ins[id(value)][1]
        # A fused or compiled graph would not call the operators.
        stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        stack.enter_context(optimized_execution(False))
        yield
