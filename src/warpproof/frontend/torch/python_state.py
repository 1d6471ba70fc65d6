"""The Python state that a function can reach: what a call changed in it, and how to undo that.

It follows closures, attributes and containers, and the globals that the user's own code names.
"""

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, MutableMapping
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import Module

from warpproof.frontend.torch.frames import LANGUAGES, is_users_file
from warpproof.frontend.torch.objects import attributes, holds_a_tensor

_NOTHING = object()
_PLAIN = (int, float, str, bytes, type(None))
_BOOKKEEPING = ("__warningregistry__", "__slotnames__", "__annotations__", "__builtins__")
_DYNAMOS = ("__compiled_fn", "__resume_at", "__import_", "__builtins_dict_", "___", "__temp_")
"""What a compiled function's module gains."""
_OPEN = (Module, SimpleNamespace, threading.local, MutableMapping)
_KERNELS = {"Autotuner", "JITFunction", "Heuristics", "Kernel", "Export"}
_KERNELS |= {"JITImpl", "JITKernel", "AutoTuneImpl", "JitCompiledFunction", "CUDADispatcher"}


def _is_kernel(value: Any) -> bool:
    """A language's, or ours."""
    makers = (*LANGUAGES, "warpproof")
    kinds = (it for it in type(value).__mro__ if it.__module__.startswith(makers))
    return any(it.__name__ in _KERNELS for it in kinds)


def _is_users(kind: type | ModuleType) -> bool:
    module = kind if isinstance(kind, ModuleType) else sys.modules.get(kind.__module__)
    if module is None:  # it was loaded from a path, and not registered
        return True
    name = vars(module).get("__name__", "")
    file = vars(module).get("__file__") or "<input>" * (name == "__main__")
    return isinstance(file, str) and bool(file) and is_users_file(file, name)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def _is_bookkeeping(key: object) -> bool:
    return type(key) is str and (key in _BOOKKEEPING or key.startswith(_DYNAMOS))


def _contents(holder: Any) -> dict[Any, Any]:
    """All that can change in it, as a table."""
    if isinstance(holder, dict):
        return {key: it for key, it in dict.items(holder) if not _is_bookkeeping(key)}
    if isinstance(holder, list | deque | set):
        return dict(enumerate(holder))
    if isinstance(holder, CellType):
        try:
            return {0: holder.cell_contents}
        except ValueError:
            return {}
    if isinstance(holder, np.ndarray | bytearray):
        return {0: bytes(holder) if isinstance(holder, bytearray) else holder.tobytes()}
    if _is_cache(holder):
        return {0: holder.cache_info().currsize}
    found = dict(vars(holder)) if isinstance(holder, type) else attributes(holder)
    return {key: it for key, it in found.items() if key not in _BOOKKEEPING}


def _is_cache(holder: Any) -> bool:
    return type(holder).__name__ == "_lru_cache_wrapper"


def _put_back(holder: Any, before: dict[Any, Any], keys: list[Any]) -> None:
    if isinstance(holder, list | deque | set):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(before.values())
    elif isinstance(holder, CellType):
        holder.cell_contents = before.get(0)
    elif isinstance(holder, np.ndarray):
        holder[...] = np.frombuffer(before[0], holder.dtype).reshape(holder.shape)
    elif isinstance(holder, bytearray):
        holder[:] = before[0]
    elif _is_cache(holder):
        holder.cache_clear()
    else:
        kind: Any = type if isinstance(holder, type) else object
        is_table = isinstance(holder, dict)
        put = type(holder).__setitem__ if is_table else kind.__setattr__
        remove = type(holder).__delitem__ if is_table else kind.__delattr__
        for key in keys:
            put(holder, key, before[key]) if key in before else remove(holder, key)


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and isinstance(old, _PLAIN) and old == new)


class Snapshot:
    def __init__(self, *roots: Any, is_narrow: bool = False) -> None:
        """A narrow one leaves out the globals that the code does not name."""
        self._is_narrow = is_narrow
        self._named: dict[int, set[str]] = defaultdict(set)
        self._saved: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self._seen: dict[int, Any] = {}
        self._modules = len(sys.modules)
        self._foreign: dict[int, Any] = {}
        """Objects of libraries. Only the attributes that the user's code names count in them."""
        self.namespaces: list[dict[str, Any]] = []
        pending = list(roots)
        while pending:
            if not isinstance(part := pending.pop(), _PLAIN) and id(part) not in self._seen:
                self._seen[id(part)] = part
                pending += self._within(part)
        self.names: set[str] = set().union(*self._named.values())
        for holder in self._foreign.values():
            self._save(holder)

    def _save(self, holder: Any) -> list[Any]:
        if id(holder) not in self._saved:
            self._saved[id(holder)] = holder, _contents(holder)
        return list(self._saved[id(holder)][1].values())

    def _within(self, part: Any) -> list[Any]:
        kind = type(part)
        if isinstance(part, FunctionType):
            return self._of_function(part)
        if isinstance(part, MethodType):
            return [part.__self__, part.__func__]
        if isinstance(part, partial):
            return [part.func, part.args, part.keywords]
        if isinstance(part, staticmethod | classmethod | property):
            return [part.fget if isinstance(part, property) else part.__func__]
        if isinstance(part, type):
            return [*self._save(part), *part.__bases__] if _is_users(part) else []
        if isinstance(part, np.ndarray):
            return self._save(part) if part.flags.writeable and not part.dtype.hasobject else []
        if isinstance(part, tuple | frozenset):
            return list(part)
        if isinstance(part, dict | list | deque | set | CellType | bytearray):
            return self._save(part)
        if _is_cache(part):
            return [*self._save(part), part.__wrapped__]
        if isinstance(part, ModuleType):
            return []
        if kind.__name__ == "CustomOpDef":
            return [part._init_fn, part._backend_fns, part._backward_fn]
        if not _is_kernel(part) and (isinstance(part, _OPEN) or _is_users(kind)):
            return [*self._save(part), kind]
        self._foreign[id(part)] = part
        # A Helion kernel has host code of its own.
        return [getattr(part, "__wrapped__", None)] if _is_kernel(part) else []

    def _of_function(self, function: FunctionType) -> list[Any]:
        code, space, cells = function.__code__, function.__globals__, function.__closure__ or ()
        if not is_users_file(code.co_filename, space.get("__name__", "")):
            return [value for cell in cells for value in _contents(cell).values()]  # a decorator's
        found: list[Any] = [*cells, function.__defaults__, function.__kwdefaults__]
        if "_decorator_kind" not in vars(function):  # CuTe DSL notes there that it rewrote the code
            found.append(vars(function))
        names, spaces = set(_names_in(code)), [space]
        modules = [*(sys.modules.get(it) for it in names)]
        modules += [value for cell in cells for value in _contents(cell).values()]
        for table in spaces:  # which grows, by the modules that the code may reach through
            if id(table) not in self._named:
                self.namespaces.append(table)
            self._save(table)
            self._named[id(table)] |= names
            found += (named := [table[it] for it in names if it in table])
            for module in (it for it in (*named, *modules) if isinstance(it, ModuleType)):
                if _is_users(module) and not any(vars(module) is it for it in spaces):
                    spaces.append(vars(module))
        return found

    def _changes(self) -> Iterator[tuple[Any, dict[Any, Any], list[Any]]]:
        """An import is not run again, so what it registered is no change."""
        has_imported = len(sys.modules) > self._modules
        for holder, before in self._saved.values():
            now = _contents(holder)
            watched = self._named.get(id(holder)) if self._is_narrow else None
            if id(holder) in self._foreign:
                watched = self.names & (before.keys() | now.keys())
            keys = [
                key
                for key in (before.keys() | now.keys() if watched is None else watched)
                if not _is_same(before.get(key, _NOTHING), new := now.get(key, _NOTHING))
                and (
                    key in before
                    or not (isinstance(new, ModuleType) or (has_imported and _is_code(new)))
                )
            ]
            if keys:
                yield holder, before, keys

    def first_change(self) -> str | None:
        """Its name, as far as it has one."""
        for holder, _, keys in self._changes():
            owner = f"{holder.__name__}." if isinstance(holder, type) else ""
            return owner + keys[0] if isinstance(keys[0], str) else f"a {type(holder).__name__}"
        return None

    def has_moved_on(self) -> bool:
        """Whether a next call may go another way. A new tensor in an old one's place is no sign."""
        return self.has_iterators or any(
            not isinstance(before.get(key), Tensor) or id(_contents(holder).get(key)) in self._seen
            for holder, before, keys in self._changes()
            for key in keys
        )

    @property
    def has_iterators(self) -> bool:
        """Their state cannot be seen."""
        return "next" in self.names and any(isinstance(it, Iterator) for it in self._seen.values())

    @property
    def reaches_a_kernel(self) -> bool:
        return any(map(_is_kernel, self._foreign.values()))

    def tensors(self) -> dict[str, Tensor]:
        """Those that the code can reach, by the names that they go by."""
        tables = (before for _, before in self._saved.values())
        names = {id(it): key for table in tables for key, it in table.items() if type(key) is str}
        found: dict[str, Tensor] = {}
        for tensor in (it for it in self._seen.values() if isinstance(it, Tensor)):
            name = names.get(id(tensor), "captured")
            found[name + f".{len(found)}" * (name in found)] = tensor
        return found

    def holds_new_tensors(self) -> bool:
        return any(
            _is_cache(holder) or holds_a_tensor([_contents(holder).get(it) for it in keys])
            for holder, _, keys in self._changes()
        )

    def restore(self) -> None:
        for change in list(self._changes()):
            _put_back(*change)


def _is_code(value: Any) -> bool:
    return isinstance(value, type | FunctionType)
