"""Finds the tensors in an argument or a result: in containers, dataclasses and other objects."""

import copy
import inspect
from collections.abc import Callable
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils._pytree import KeyPath, tree_flatten_with_path, tree_leaves, tree_unflatten

from warpproof.findings import Stop
from warpproof.sources.numpy_arrays import NumpyArray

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


def holds_a_tensor(root: Any) -> bool:
    pending, seen = tree_leaves(root), set[int]()
    while pending:
        leaf = pending.pop()
        if isinstance(leaf, Tensor):
            return True
        if id(leaf) not in seen:
            seen.add(id(leaf))
            pending += tree_leaves([list(table.values()) for table in _parts(leaf)])
    return False


def mapped(name: str, value: Any, change: Change, copies: dict[int, Any] | None = None) -> Any:
    """A copy with its leaves changed. An object with no tensor in it is one leaf.

    `copies` has the objects that are being copied, for those that point back at them.
    """
    pairs, structure = tree_flatten_with_path(value)
    changed = [_mapped_leaf(leaf_name(name, path), it, change, copies or {}) for path, it in pairs]
    return tree_unflatten(changed, structure)


def _mapped_leaf(name: str, leaf: Any, change: Change, copies: dict[int, Any]) -> Any:
    if id(leaf) in copies:
        return copies[id(leaf)]
    if isinstance(leaf, Tensor) or not holds_a_tensor(leaf):
        return change(name, leaf)
    (fields, items), kind = _parts(leaf), type(leaf).__name__
    try:
        clone = copy.copy(leaf)
    except (TypeError, copy.Error, RecursionError):
        clone = leaf
    if clone is leaf:
        raise Stop("unsupported", f"`{name}` holds tensors, but a {kind} cannot be copied")
    copies = copies | {id(leaf): clone}
    for key, part in fields.items():
        own = name if key in _TABLES_OF_A_MODULE else f"{name}.{key}"
        object.__setattr__(clone, key, mapped(own, part, change, copies))
    for key, part in items.items():
        clone[key] = mapped(f"{name}.{key}", part, change, copies)
    return clone


def leaves(name: str, value: Any) -> dict[str, Any]:
    """By their names, such as `weights.bias`."""
    found: dict[str, Any] = {}

    def note(key: str, leaf: Any) -> Any:
        found[key] = leaf
        return leaf

    mapped(name, value, note)
    return found


def tensors(name: str, value: Any) -> dict[str, Tensor]:
    return {key: it for key, it in leaves(name, value).items() if isinstance(it, Tensor)}
