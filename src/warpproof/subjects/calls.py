"""Calls one side's function on symbolic tensors, and reads what it returned and what it changed."""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_map_only

from warpproof.findings import Stop
from warpproof.frontend.fake_gpu import pretend_gpu
from warpproof.frontend.torch import import_flags, library_settings, objects, placement
from warpproof.frontend.torch.elements import Values
from warpproof.frontend.torch.examples import Examples, Function, held_by, restoring
from warpproof.frontend.torch.gradients import Layout
from warpproof.frontend.torch.heap import describe, require_small, within
from warpproof.frontend.torch.masked import Selected
from warpproof.frontend.torch.numpy_arrays import NumpyArray, symbolic_numpy
from warpproof.frontend.torch.overlaps import axes_nest
from warpproof.frontend.torch.python_state import Snapshot
from warpproof.frontend.torch.session import Session
from warpproof.ir.types import Lanes
from warpproof.launch.model import CALL_MARK, ORDINALS, Array
from warpproof.subjects.contents import Built, Contents, changes, contents_of


class Results(Struct):
    """Those of one call. Each tensor is a `Contents`."""

    returned: dict[str, Any]
    """With the gradients."""
    inputs: dict[str, Contents]
    """With the buffers, and what lies beside a view in its storage."""
    changed: dict[str, Lanes]
    """Which elements of each are not what they were, row by row."""
    members: dict[str, Any]
    """What the arguments' containers and objects hold afterwards."""
    rebound: set[str]
    """The members that the call replaced or removed, or that it added if it is the reference."""
    layouts: dict[str, tuple[str, str]]
    """Each argument's type and shape, before and after."""
    captured: dict[str, tuple[Contents, Lanes] | Tensor]
    """Those of `Examples.captured`. If one was written, also which of its elements changed."""
    earlier: dict[tuple[int, str], Contents]
    """What each call before this one returned, as it is now."""

    def plain_values(self) -> dict[str, object]:
        return {name: it for name, it in self.returned.items() if not isinstance(it, Contents)}


class Given(Struct):
    """What both sides of one run share."""

    examples: Examples
    values: dict[str, Values]
    layout: Layout | None
    """That of the gradients which flow into the outputs, if there is a backward pass."""
    seeds: dict[str, Array] = {}
    strides: dict[str, tuple[tuple[int, ...], tuple[int, ...]] | None] = {}
    """The shape and strides of each seed that is not contiguous."""

    def variables(
        self, arguments: dict[str, Tensor], state: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """What gradients are taken for: what asks for them, or else every float argument."""
        examples = self.examples.tensors
        chosen = [name for name in arguments if examples[name].requires_grad]
        if self.layout:
            chosen = chosen or [name for name, it in arguments.items() if it.is_floating_point()]
        trained = {k: it for k, it in state.items() if self.layout and examples[k].requires_grad}
        return {name: arguments[name].requires_grad_() for name in chosen} | trained


class Caller:
    """One side, to be called once or more. What it leaves behind lasts as long as `open`."""

    def __init__(self, host: Session, given: Given, function: Function, side: int) -> None:
        self.host, self.heap, self.given, self.examples = host, host.heap, given, given.examples
        self.function, self.side = function, side
        self.has_rival = len(self.examples.state_names) > 1
        self.takes_numpy = self.examples.is_numpy and self.has_rival and side == 0
        self.wants_another = False
        """Whether the next call might go a way that none so far has."""
        self._keeps_tensors = self._keeps_arguments = False
        self._outputs: dict[tuple[int, str], Tensor] = {}
        self._arguments: dict[str, Tensor] = {}
        """Those of the second call, which the later ones get again."""
        self._freed: dict[str, tuple[weakref.ref[Any], int]] = {}
        """The storage of each argument of the first call, and its address."""

    @contextmanager
    def open(self) -> Iterator[None]:
        """Tensors from a run, and an autotuner's choice, mean nothing in the next one."""
        if self.takes_numpy and self.heap.graph.is_bitwise:
            raise Stop("unsupported", "a NumPy reference has no order of operations to compare")
        self._python = Snapshot(self.function, self.examples.arguments)
        self._context, self.host.namespaces = copy_context(), self._python.namespaces
        with restoring(self.function), library_settings.restored():
            self._state = self.examples.place_state(
                self.heap, self.given.values, self.side, self.function
            )
            try:
                yield
            finally:
                has_branched = self.host.way and self.host.way.taken
                is_observed = self.host.tuning.is_observed
                if self._keeps_tensors or self.host.stop or is_observed or has_branched:
                    self._python.restore()
                self.heap.restore()

    def call(self, number: int) -> Results:
        """The second call has fresh arguments, and later ones have the same, filled anew."""
        settings = library_settings.all_of_them()
        self._before = Snapshot(self.function) if number else self._python
        self._has_changed, self.host.call_number = False, number
        results = self._call(number)
        if (
            self.host.way
            and self.host.way.taken
            and (self.host.has_cpp_state or self._python.has_iterators)
        ):
            raise Stop(
                "unsupported", "host code branches on floats, and has state that we cannot undo"
            )
        if number:
            is_retained = self._keeps_arguments or (self.given.layout and self._keeps_tensors)
            has_moved_on = self._before.has_moved_on() or self.host.has_cpp_state
            self.wants_another = bool(number == 1 and is_retained) or has_moved_on
            return results
        if self._holds_tensors():
            gc.collect(0)
            self._keeps_tensors |= self._holds_tensors()
        self._keeps_arguments |= self._holds_arguments()
        # An output that is kept as well may be handed out again.
        self._keeps_tensors |= self._has_changed and self._python.holds_new_tensors()
        self.wants_another = (
            self._keeps_tensors
            or self._keeps_arguments
            or self._has_changed
            or bool(self.host.variables)
            or self.host.has_cpp_state
            or any(it.is_handed_on for it in self.host.unread)
            or self._python.has_iterators
            or settings != library_settings.all_of_them()
        )
        return results

    def require_its_kernels(self) -> None:
        """Raises `Stop` if it launched none, for a reason that need not hold on a GPU."""
        if self.host.kernels or not self._python.reaches_a_kernel:
            return
        if self.wants_another and self._before is not self._python:
            raise Stop("unknown", "no kernel was launched yet, and each call changes some state")
        flags = {name for it in self._python.namespaces for name in import_flags.flags(it)}
        if names := flags & self._python.names:
            message = f"no kernel was launched, and `{min(names)}` was set when there was no GPU"
            raise Stop("unknown", message, advice="Import its module under `pretend_gpu`.")

    def _holds_arguments(self) -> bool:
        return any(storage() is not None for storage, _ in self._freed.values())

    def _holds_tensors(self) -> bool:
        """Whether something has kept an argument, or a tensor that the call made or wrote."""
        return self._holds_arguments() or self.heap.outlasting(self._outputs.values())

    def _placed(self, number: int) -> list[Any]:
        examples, values, mark = self.examples, self.given.values, CALL_MARK * number
        arguments = examples.place_arguments(self.heap, values, mark, self._arguments)
        if number:
            self._arguments = examples.named(arguments)
        if number > 1 and self.given.layout:
            trained = {k: it for k, it in self._state.items() if examples.tensors[k].requires_grad}
            examples.refill(self.heap, values, trained, mark)
        return arguments

    def _call(self, number: int) -> Results:
        examples, heap, mark = self.examples, self.heap, CALL_MARK * number
        arguments = self._placed(number)
        members = examples.leaves(arguments)
        tensors = {name: it for name, it in members.items() if name in examples.tensors}
        self._reuse_addresses(tensors)
        placement.put_on_gpu(tensors.values())  # the check itself may be under `pretend_gpu`

        beside, types = _beside(tensors), {k: describe(k, it).spelling for k, it in tensors.items()}
        watched = tensors | {name: whole for name, (whole, _) in beside.items()}
        before = {name: heap.values(it) for name, it in (watched | self._held()).items()}
        returned, seeds = self._returned(arguments, tensors, number)
        before |= {name: self.given.values[name + mark] for name in seeds}
        inputs = {
            name: self._read(name + mark, tensor)
            for name, tensor in (watched | self._held() | seeds).items()
        }
        changed = {name: changes(before[name], it.values) for name, it in inputs.items()}
        changed |= {name: changed[name] & is_beside for name, (_, is_beside) in beside.items()}
        after = examples.leaves(arguments)
        self._keeps_arguments |= bool(after.keys() - members.keys())
        self._has_changed = bool(self._before.first_change())  # while the arguments still live
        rebound = members.keys() - after.keys() if self.side else members.keys() ^ after.keys()
        rebound |= {name for name, it in members.items() if after.get(name) is not it}
        results = Results(
            {name: self._read(name + mark, it) for name, it in returned.items()},
            inputs,
            changed,
            {
                name: self._read(name + mark, tensor)
                if name in rebound or name not in inputs
                else inputs[name]
                for name, tensor in after.items()
            },
            rebound,
            {name: (it, inputs[name].array.spelling) for name, it in types.items()},
            {
                name: self._captured(name + mark, tensor)
                for name, tensor in examples.captured[self.side].items()
            },
            {
                (call, name): self._read(f"{ORDINALS[call]}_{name}{mark}", tensor)
                for (call, name), tensor in self._outputs.items()
            },
        )
        own = {it.untyped_storage() for it in (*tensors.values(), *seeds.values())}
        for name, output in returned.items():
            if isinstance(output, Tensor) and placement.is_on_cpu(output):
                self.host.note_cpu_only(f"`{name}` is left on the CPU", "different")
            if isinstance(output, Tensor) and output.untyped_storage() not in own:
                self._outputs[number, name] = output.detach()
        return results

    def _captured(self, name: str, tensor: Tensor) -> tuple[Contents, Lanes] | Tensor:
        if not (torch._C._has_storage(tensor) and self.heap.has_written(tensor)):
            return tensor
        if not isinstance(contents := contents_of(self.heap, name, tensor, True), Built):
            raise Stop(
                "unknown", f"`{name}` is written, and comparing it needs every element built"
            )
        refs = contents.values.refs.ravel()
        is_defined = ~self.host.record.poison.is_tainted(refs)
        return contents, is_defined & (refs != self.heap.at_first(tensor).ravel())

    def _read(self, name: str, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if isinstance(value, Selected):
            raise Stop("unsupported", f"the length of `{name}` depends on a mask of floats")
        return contents_of(self.heap, name, value, self.has_rival)

    def _held(self) -> dict[str, Tensor]:
        held, examples = held_by(self.function), self.examples
        names = examples.state_names[self.side] | examples.buffer_names[self.side]
        return {name: held[key] for name, key in names.items() if key in held}

    def _reuse_addresses(self, tensors: dict[str, Tensor]) -> None:
        """A GPU's allocator hands out again what was freed, so an address is no key for a cache."""
        for name, storage in ((name, it.untyped_storage()) for name, it in tensors.items()):
            if name in self._freed and self._freed[name][0]() is None:
                self.host.addresses[storage] = self._freed[name][1]
            self._freed[name] = weakref.ref(storage), storage.data_ptr()

    def _returned(
        self, arguments: list[Any], tensors: dict[str, Tensor], number: int
    ) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What it returns, with the gradients; and the gradients that flowed in."""
        variables, between = self.given.variables(tensors, self._state), None
        if self.given.layout and number == 1:  # what the backward pass needs must survive a call
            between = self.examples.place_arguments(self.heap, self.given.values, "", {})
            placement.put_on_gpu(self.examples.named(between).values())
            self.given.variables(self.examples.named(between), {})
        if self.takes_numpy:
            arguments = tree_map_only(Tensor, NumpyArray, arguments)

        def call() -> tuple[dict[str, Any], dict[str, Tensor]]:
            with torch.set_grad_enabled(bool(variables)):
                value = self.function(*arguments)
                if between is not None:
                    self.function(*between)
            with self.host.engine():
                found = objects.leaves("output", value)
            returned = {name: _unwrapped(it) for name, it in found.items()}
            if (layout := self.given.layout) is None:
                return returned, {}
            gradients, seeds = self._gradients(returned, variables, layout, CALL_MARK * number)
            return returned | gradients, seeds

        numpy = symbolic_numpy(self.function) if self.takes_numpy else nullcontext()
        with pretend_gpu(self.host.arch), numpy:
            result: tuple[Any, Any] = self._context.run(self.host.call, call)
        return result

    def _gradients(
        self, returned: dict[str, Any], variables: dict[str, Tensor], layout: Layout, mark: str
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Those of the variables, and the storages of those that flowed in."""
        outputs = {
            k: it for k, it in returned.items() if isinstance(it, Tensor) and it.requires_grad
        }
        # Edges, since with tensors PyTorch would leave our pretence of a GPU while it runs.
        edges = list(map(get_gradient_edge, outputs.values()))
        wanted = {name: get_gradient_edge(it) for name, it in variables.items() if it.requires_grad}
        with self.host.engine():
            names = [f"grad_{name}" for name in outputs]
            seeds = [
                self._seed(name + mark, layout.empty(output, at))
                for at, (name, output) in enumerate(zip(names, outputs.values()))
            ]
            wholes = {
                name: _whole_storage(seed).view(self.given.seeds[name + mark].shape)
                for name, seed in zip(names, seeds)
            }
        found = {}
        self.host.record.assume("each backward pass runs once, with no `retain_graph`")
        if edges and wanted:
            self.host.gradients.watch(it.node for it in edges)
            gradients = torch.autograd.grad(edges, list(wanted.values()), seeds, allow_unused=True)
            self.host.gradients.forget()
            found = {name: it for name, it in zip(wanted, gradients) if it is not None}
        return {
            f"grad_{name}": found[name] if name in found else torch.zeros_like(tensor)
            for name, tensor in variables.items()
        }, wholes

    def _seed(self, name: str, seed: Tensor) -> Tensor:
        """An input that is the whole of its storage."""
        given, whole = self.given, _whole_storage(seed)
        is_plain = seed.is_contiguous() and seed.numel() == whole.numel()
        array = describe(name, seed if is_plain else whole)
        if given.seeds.get(name) != array:
            given.seeds[name] = array
            given.values[name] = self.heap.symbols(name, whole.view(array.shape))
        given.strides[name] = None if is_plain else (tuple(seed.shape), seed.stride())
        self.heap.place(
            whole.view(array.shape), given.values[name], name, lambda: given.values[name]
        )
        return seed


def _whole_storage(tensor: Tensor) -> Tensor:
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided([count], [1], 0)


def _beside(tensors: dict[str, Tensor]) -> dict[str, tuple[Tensor, Lanes]]:
    """Each storage that has elements in none of these views, and which those are."""
    found: dict[Any, tuple[str, Tensor, Lanes]] = {}
    covered = set()
    for name, tensor in reversed(tensors.items()):
        whole = _whole_storage(tensor)
        if tensor.numel() == len(whole) and axes_nest(tensor):
            covered.add(tensor.untyped_storage())
            continue
        require_small(len(whole), f"the storage of `{name}`")
        fresh = f"{name}.storage", whole, np.ones(len(whole), bool)
        within(found.setdefault(tensor.untyped_storage(), fresh)[2], tensor)[...] = False
    return {
        name: (whole, rest)
        for key, (name, whole, rest) in found.items()
        if key not in covered and rest.any()
    }


def _unwrapped(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return torch.from_numpy(np.array(value))
    return value.current() if isinstance(value, NumpyArray) else value
