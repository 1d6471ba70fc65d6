"""Finds the tensors in an argument or a result: in containers, dataclasses and other objects."""

import copy
import inspect
from collections.abc import Callable, Iterator
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor
from torch.nn import Parameter
from torch.utils._pytree import KeyPath, tree_flatten_with_path, tree_leaves, tree_unflatten

from warpproof.findings import Stop
from warpproof.frontend.torch.numpy_arrays import NumpyArray

Change = Callable[[str, Any], Any]
"""From a leaf's name and value to what takes its place."""
_OPAQUE = (Tensor, np.ndarray, NumpyArray, type, ModuleType, Enum)
_TABLES_OF_A_MODULE = ("_parameters", "_buffers", "_modules")


def leaf_name(root: str, path: KeyPath) -> str:
    fields = ("idx", "key", "name")
    keys = (next(getattr(key, it) for it in fields if hasattr(key, it)) for key in path)
    return ".".join([root, *map(str, keys)])


def attributes(owner: Any) -> dict[str, Any]:
    """What an instance holds in its dictionary and in its slots."""
    found = dict(getattr(owner, "__dict__", ()))
    for kind in type(owner).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if inspect.ismemberdescriptor(slot) and hasattr(owner, name):
                found[name] = slot.__get__(owner)
    return found


def _parts(leaf: Any) -> tuple[dict[str, Any], dict[Any, Any]]:
    """The attributes, and the items, of something that PyTorch takes for a leaf."""
    if isinstance(leaf, _OPAQUE) or inspect.isroutine(leaf):
        return {}, {}
    items = dict(enumerate(leaf)) if isinstance(leaf, list) else {}
    return attributes(leaf), dict(leaf) if isinstance(leaf, dict) else items


def held_tensors(root: Any) -> Iterator[Tensor]:
    """At any depth."""
    pending, seen = tree_leaves(root), set[int]()
    while pending:
        leaf = pending.pop()
        if isinstance(leaf, Tensor):
            yield leaf
        elif id(leaf) not in seen:
            seen.add(id(leaf))
            pending += tree_leaves([list(table.values()) for table in _parts(leaf)])


def holds_a_tensor(root: Any) -> bool:
    return next(held_tensors(root), None) is not None


class _Mapping(Struct):
    change: Change
    opens_tensors: bool
    copies: dict[int, Any] = {}
    """The objects that are being copied, for those that point back at them."""

    def tree(self, name: str, value: Any) -> Any:
        pairs, structure = tree_flatten_with_path(value)
        return tree_unflatten([self._leaf(leaf_name(name, at), it) for at, it in pairs], structure)

    def _inside(self, original: Any, clone: Any) -> "_Mapping":
        return replace(self, copies=self.copies | {id(original): clone})

    def _leaf(self, name: str, leaf: Any) -> Any:
        if id(leaf) in self.copies:
            return self.copies[id(leaf)]
        if self.opens_tensors and type(leaf) in (Tensor, Parameter):
            return self._tensor(name, leaf)
        if isinstance(leaf, Tensor) or not holds_a_tensor(leaf):
            return self.change(name, leaf)
        (fields, items), kind = _parts(leaf), type(leaf).__name__
        try:
            clone = copy.copy(leaf)
        except (TypeError, copy.Error, RecursionError):
            clone = leaf
        if clone is leaf:
            raise Stop("unsupported", f"`{name}` holds tensors, but a {kind} cannot be copied")
        inside = self._inside(leaf, clone)
        for key, part in fields.items():
            own = name if key in _TABLES_OF_A_MODULE else f"{name}.{key}"
            object.__setattr__(clone, key, inside.tree(own, part))
        for key, part in items.items():
            clone[key] = inside.tree(f"{name}.{key}", part)
        return clone

    def _tensor(self, name: str, tensor: Tensor) -> Any:
        other, fields = self.change(name, tensor), dict(vars(tensor))
        if tensor.is_leaf and tensor.grad is not None:
            fields["grad"] = tensor.grad
        for key, part in fields.items():
            changed = self._inside(tensor, other).tree(f"{name}.{key}", part)
            if other is not tensor:
                setattr(other, key, changed)
        return other


def mapped(name: str, value: Any, change: Change, opens_tensors: bool = False) -> Any:
    """A copy with its leaves changed. An object with no tensor in it is one leaf.

    A tensor that is opened has its gradient and its attributes for further leaves.
    """
    return _Mapping(change, opens_tensors).tree(name, value)


def leaves(name: str, value: Any, opens_tensors: bool = False) -> dict[str, Any]:
    """By their names, such as `weights.bias`."""
    found: dict[str, Any] = {}

    def note(key: str, leaf: Any) -> Any:
        found[key] = leaf
        return leaf

    mapped(name, value, note, opens_tensors)
    return found


def tensors(name: str, value: Any) -> dict[str, Tensor]:
    return {key: it for key, it in leaves(name, value).items() if isinstance(it, Tensor)}
