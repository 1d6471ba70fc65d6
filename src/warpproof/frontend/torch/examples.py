"""Turns example tensors, and a module's parameters and buffers, into symbolic inputs."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, UntypedStorage
from torch.nn import Module, Parameter

from warpproof.findings import InputError, Range
from warpproof.frontend.torch import objects, placement
from warpproof.frontend.torch.blanks import holds_values
from warpproof.frontend.torch.elements import Values
from warpproof.frontend.torch.heap import Heap, describe, require_small, within
from warpproof.frontend.torch.likeness import untouched
from warpproof.frontend.torch.matching import Matching
from warpproof.frontend.torch.python_state import Snapshot
from warpproof.launch.model import CALL_MARK, Array

Function = Callable[..., Any]


def module_of(function: Function) -> Module | None:
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, Module) else None


def state_of(function: Function) -> dict[str, Tensor]:
    module = module_of(function)
    state = module.state_dict(keep_vars=True) if module is not None else {}
    return {name: it for name, it in state.items() if isinstance(it, Tensor)}


def held_by(function: Function) -> dict[str, Tensor]:
    """With the buffers that are not persistent."""
    module = module_of(function)
    buffers = module.named_buffers(remove_duplicate=False) if module is not None else ()
    return dict(buffers) | state_of(function)


@contextmanager
def restoring(function: Function) -> Iterator[None]:
    """What a module keeps from one run, such as a transposed weight, must not reach the next."""
    module = module_of(function)
    owners = [vars(it) for it in module.modules()] if module is not None else []
    tables = [it for own in owners for it in (own, *own.values()) if isinstance(it, dict)]
    saved = [dict(table) for table in tables]
    tensors = [(it, it.detach()) for it in held_by(function).values()]
    try:
        with placement.on_gpu(it for it, _ in tensors):
            yield
    finally:
        for table, contents in zip(tables, saved):
            table.clear()
            table.update(contents)
        for tensor, alias in tensors:
            tensor.data = alias


def argument_names(function: Function, count: int) -> list[str]:
    try:
        called = function.forward if isinstance(function, Module) else function
        declared = list(inspect.signature(called).parameters.values())
    except (TypeError, ValueError):
        declared = []
    names = [
        it.name for it in declared if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)
    ]
    return (names + [f"input{number}" for number in range(len(names), count)])[:count]


def are_built_apart(first: Tensor, second: Tensor, share: float = 0) -> bool:
    if first.is_meta or second.is_meta:
        return False
    values = first.to(second.dtype).double().reshape(second.shape), second.double()
    size = (
        float(values[1].detach().nan_to_num(0, 0, 0).abs().max()) if share and first.numel() else 0
    )
    return not torch.allclose(*values, 0, share * size, equal_nan=True)


def _cells(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _overlap(first: Tensor, second: Tensor) -> bool:
    """For two views of one storage."""
    require_small(_cells(first), "a storage that two inputs share")
    cells = np.zeros(_cells(first), bool)
    within(cells, first)[...] = True
    return first.element_size() != second.element_size() or bool(within(cells, second).any())


def _attributes(function: Function) -> dict[str, Tensor]:
    module = module_of(function)
    return {
        f"self.{prefix}.{key}".replace("..", "."): value
        for prefix, part in (module.named_modules() if module is not None else ())
        for key, value in vars(part).items()
        if isinstance(value, Tensor)
    }


def _captured(functions: Sequence[Function]) -> tuple[list[dict[str, Tensor]], set[str]]:
    """Two sides have one tensor, or attributes of one name and shape."""
    reached = [Snapshot(function).tensors() for function in functions]
    held = {id(it) for function in functions for it in held_by(function).values()}
    common = set.intersection(*({*map(id, own.values())} for own in reached)) - held
    shared = {name: it for name, it in reached[0].items() if id(it) in common}
    attributes = list(map(_attributes, functions))
    paired = [
        name
        for name, first in attributes[0].items()
        if id(first) not in common
        and all(name in own and own[name].shape == first.shape for own in attributes)
    ]
    return [shared | {name: own[name] for name in paired} for own in attributes], set(shared)


class Examples:
    """What both sides are given."""

    def __init__(self, functions: Sequence[Function], arguments: Sequence[Any]) -> None:
        """The reference is first."""
        self.is_numpy = False
        self.names = argument_names(functions[0], len(arguments))
        self.arguments = list(arguments)
        self.arguments = self.mapped(self._from_numpy)
        self.tensors = self.named(self.arguments)
        self._homes = self._storages()
        states = [state_of(function) for function in functions]
        self.state_names = [{self._free(name): name for name in states[0]}]
        """For each side, from an input's name to its key in the `state_dict`."""
        self.matching = Matching(states[0], states[-1])
        matched = {
            self._free(key): self.matching.keys[key]
            for key in states[0]
            if key in self.matching.keys
        }
        self.state_names += [matched] * len(states[1:])
        self.doubt = self.matching.doubt(bool(_attributes(functions[-1])))
        self.buffer_names = self._constant_buffers(functions, states)
        """The same for the buffers that are no inputs, where every side has one of the name."""
        self.captured, self.shared = _captured(functions)
        """For each side, the other tensors that it can reach and that have a counterpart. The
        shared ones are their own."""
        self.tensors |= {name: states[0][key] for name, key in self.state_names[0].items()}
        self.size = sum(map(_cells, self.tensors.values()))
        """The elements in the inputs' storages."""
        self.kept: set[str] = set()
        """The inputs that keep their values."""
        self.needed: dict[str, tuple[int, int]] = {}
        """The range in which the reference needs each index input."""

    def _from_numpy(self, _: str, leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or leaf.dtype.hasobject:
            return leaf
        self.is_numpy = True
        return torch.from_numpy(leaf.copy())

    def mapped(self, change: objects.Change) -> list[Any]:
        """Fresh arguments, with other leaves."""
        return [objects.mapped(*pair, change, True) for pair in zip(self.names, self.arguments)]

    def leaves(self, arguments: list[Any]) -> dict[str, Any]:
        parts = (objects.leaves(*pair, True) for pair in zip(self.names, arguments))
        return {name: leaf for part in parts for name, leaf in part.items()}

    def named(self, arguments: list[Any]) -> dict[str, Tensor]:
        return {name: it for name, it in self.leaves(arguments).items() if isinstance(it, Tensor)}

    def _storages(self) -> dict[str, str]:
        """For each argument, the first that shares its storage. Two that overlap get one each."""
        groups: dict[int, list[list[str]]] = defaultdict(list)
        for name, tensor in self.tensors.items():
            own = groups[tensor.untyped_storage()._cdata]
            apart = (it for it in own if not any(_overlap(tensor, self.tensors[n]) for n in it))
            if (group := next(apart, None)) is None:
                own.append(group := [])
            group.append(name)
        return {name: group[0] for own in groups.values() for group in own for name in group}

    def _constant_buffers(
        self, functions: Sequence[Function], states: list[dict[str, Tensor]]
    ) -> list[dict[str, str]]:
        """Takes out of the inputs those that the sides build differently."""
        names: list[dict[str, str]] = [{} for _ in functions]
        for name in list(self.state_names[-1]):
            first, *others = (state[keys[name]] for state, keys in zip(states, self.state_names))
            is_buffer = not any(isinstance(it, Parameter) for it in (first, *others))
            if is_buffer and any(are_built_apart(first, it) for it in others):
                for own, keys in zip(names, self.state_names):
                    own[name] = keys.pop(name)
        held = [
            {key: it.shape for key, it in held_by(function).items() if key not in state}
            for function, state in zip(functions, states)
        ]
        common = [key for key, shape in held[0].items() if all(it.get(key) == shape for it in held)]
        return [own | {self._free(key): key for key in common} for own in names]

    def _free(self, key: str) -> str:
        return f"self.{key}" if key in self.tensors else key

    def arrays(self) -> list[Array]:
        arrays = {name: describe(name, tensor) for name, tensor in self.tensors.items()}
        for name in self.kept:
            values = tuple(it + 0 for it in self.tensors[name].reshape(-1).tolist())
            arrays[name] = replace(arrays[name], values=values)
        return list(arrays.values())

    def can_keep(self, names: set[str]) -> set[str]:
        """Those that are not kept yet."""
        fresh = {it.rstrip(CALL_MARK) for it in names} - self.kept
        return {it for it in fresh if it in self.tensors and holds_values(self.tensors[it])}

    def keep(self, names: set[str]) -> bool:
        """Says whether that changes anything."""
        self.kept |= (fresh := self.can_keep(names))
        return bool(fresh)

    def only_data(self, asked: Sequence[str]) -> list[str]:
        """The floats that had to keep their values, if that left none to vary."""
        floats = {name for name, it in self.tensors.items() if it.is_floating_point()}
        return sorted(floats - set(asked)) if floats <= self.kept else []

    def keep_named(self, names: Sequence[str]) -> None:
        for name in sorted(set(names) - self.tensors.keys()):
            raise InputError(f"cannot keep `{name}`; the inputs are: {', '.join(self.tensors)}")
        self.require_values(set(names))
        self.kept.update(names)

    def require_values(self, names: set[str]) -> None:
        for name in sorted(it.rstrip(CALL_MARK) for it in names):
            if name in self.tensors and not holds_values(self.tensors[name]):
                raise InputError(
                    f"`{name}` must keep its example's values, but that example holds none; "
                    "pass one with real values, and not from `torch.empty` or on `meta`"
                )

    def is_within(self, name: str, limits: Range | None) -> bool:
        """Whether the example's values are, if it holds any."""
        if (tensor := self.tensors.get(name)) is None or limits is None:
            return False
        values = tensor.detach().long() if holds_values(tensor) else torch.zeros(0)
        return bool(((limits[0] <= values) & (values <= limits[1])).all())

    def declare(self, heap: Heap) -> dict[str, Values]:
        if not heap.is_lazy:
            require_small(sum(it.numel() for it in self.tensors.values()), "the input")
        return {name: self._values(heap, name, "") for name in self.tensors}

    def _values(self, heap: Heap, name: str, mark: str) -> Values:
        tensor = self.tensors[name]
        if name in self.kept:
            return type(heap)(heap.graph).values(tensor.detach().cpu().contiguous())
        return heap.symbols(name + mark, tensor)

    def place_state(
        self, heap: Heap, values: dict[str, Values], side: int, function: Function
    ) -> dict[str, Tensor]:
        """Gives one side's parameters and buffers their values."""
        state = state_of(function)
        tensors = {name: state[key] for name, key in self.state_names[side].items()}
        _fill(heap, values, tensors, "")
        return tensors

    def refill(
        self, heap: Heap, values: dict[str, Values], tensors: dict[str, Tensor], mark: str
    ) -> None:
        """Gives inputs other values in place, as `copy_` or an optimiser's step would."""
        for name in tensors:
            if name + mark not in values:
                values[name + mark] = self._values(heap, name, mark)
        _fill(heap, values, tensors, mark)
        torch.autograd.graph.increment_version(tensors.values())

    def place_arguments(
        self, heap: Heap, values: dict[str, Values], mark: str, used: dict[str, Tensor]
    ) -> list[Any]:
        """Fresh ones for a call, but for the tensors in `used`. `mark` follows their names."""
        storages: dict[str, UntypedStorage] = {}

        def stand_in(name: str, example: Any) -> Any:
            if not isinstance(example, Tensor):
                return example
            if name in used and _layout(used[name]) == _layout(example):
                return used[name]
            if (home := self._homes[name]) not in storages:
                storages[home] = _stand_in(name, example, heap)
            dtype, *layout = _layout(example)
            return torch.empty(0, dtype=dtype).set_(storages[home], *layout)

        arguments = self.mapped(stand_in)
        tensors = {name: it for name, it in self.named(arguments).items() if name in self.tensors}
        self.refill(heap, values, tensors, mark)
        return arguments


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def _stand_in(name: str, example: Tensor, heap: Heap) -> UntypedStorage:
    size = example.untyped_storage().nbytes()
    if heap.is_lazy and size:
        return untouched(size)
    require_small(_cells(example), f"the storage of `{name}`")
    return torch.full((size,), 255, dtype=torch.uint8).untyped_storage()  # NaN, should it be read


def _fill(heap: Heap, values: dict[str, Values], tensors: dict[str, Tensor], mark: str) -> None:
    def beside(key: str, tensor: Tensor) -> Values:
        """Both sides must find the same values in the rest of the storage."""
        if key not in values or values[key].shape != (_cells(tensor),):
            values[key] = heap.symbols(
                key, torch.empty(_cells(tensor), dtype=tensor.dtype, device="meta")
            )
        return values[key]

    for name, tensor in reversed(tensors.items()):  # where two overlap, the first names it
        heap.place(
            tensor,
            values[name + mark],
            name + mark,
            partial(beside, f"{name}.storage{mark}", tensor),
        )
