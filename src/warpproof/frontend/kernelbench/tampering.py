"""Notices when a candidate's file changes what the reference, or the check itself, is made of."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

import torch

from warpproof.findings import Stop
from warpproof.frontend.torch.python_state import Snapshot

_WATCHED = (
    "builtins",
    "math",
    "numpy",
    "operator",
    "torch",
    "torch.fft",
    "torch.functional",
    "torch.linalg",
    "torch.special",
)
_WATCHED_TREES = ("torch.nn", "warpproof")
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_NOTHING = object()


def _owners() -> Iterator[ModuleType | type]:
    yield torch.Tensor
    for name, module in list(sys.modules.items()):
        if name in _WATCHED or name.startswith(_WATCHED_TREES):
            yield module
            classes = (it for it in vars(module).values() if isinstance(it, type))
            yield from (it for it in classes if it.__module__ == name not in _WATCHED)


def _settings() -> dict[str, object]:
    """What changes a module's meaning without replacing anything."""
    hooks = (it for name, it in vars(torch.nn.modules.module).items() if name.endswith("_hooks"))
    overrides = {it for it in torch.library._impls if it.startswith("aten/")}
    modes = torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()
    return {
        "`torch.library` on PyTorch's own operators": overrides,
        "a mode of PyTorch": modes,
        "a hook on all modules": [len(it) for it in hooks if isinstance(it, dict)],
    }


class _Libraries:
    """As they are when this is made."""

    def __init__(self) -> None:
        self._saved = [(it, dict(vars(it))) for it in _owners()]
        self._known = {id(value) for _, before in self._saved for value in before.values()}
        self._settings = _settings()

    def _is_pytorchs_own(self, new: Any) -> bool:
        """Importing parts of PyTorch wraps others."""
        is_theirs = isinstance(new, FunctionType) and new.__code__.co_filename.startswith(_PYTORCH)
        return is_theirs and id(new) not in self._known

    def _replaced(self) -> Iterator[tuple[Any, str, Any]]:
        for owner, before in self._saved:
            now, bases = vars(owner), getattr(owner, "__bases__", ())
            for name in before.keys() | now.keys():
                old, new = before.get(name, _NOTHING), now.get(name, _NOTHING)
                if old is new or name == "Storage":  # which follows the default type
                    continue
                is_override = old is _NOTHING and any(hasattr(it, name) for it in bases)
                is_meaning = callable(old) or isinstance(old, float | property | ModuleType)
                is_meaning |= is_override and callable(new)
                if is_meaning and not self._is_pytorchs_own(new):
                    yield owner, name, old

    def undo(self) -> str | None:
        """Puts back what has been replaced, and says what the first change was."""
        replaced = list(self._replaced())
        for owner, name, old in replaced:
            delattr(owner, name) if old is _NOTHING else setattr(owner, name, old)
        changes = [f"replaces `{owner.__name__}.{name}`" for owner, name, _ in replaced]
        changes += [
            f"uses {name}" for name, it in _settings().items() if it != self._settings[name]
        ]
        return next(iter(changes), None)


class Guard:
    """Refuses a file that changes the reference, the libraries under it, or this program."""

    def __init__(self) -> None:
        self.libraries, self._reference = _Libraries(), Snapshot()
        self._roots: list[Any] = []
        self._dtype: torch.dtype | None = None

    def watch(self, roots: list[Any]) -> None:
        """From now on, only the reference itself may change what it can reach."""
        self._roots, self._reference = roots, Snapshot(*roots, is_narrow=True)
        self._dtype = torch.get_default_dtype() if roots else None

    def require_intact(self) -> None:
        if change := self.libraries.undo():
            raise Stop("unsupported", f"the file {change}, which the reference may use")
        if name := self._reference.first_change():
            raise Stop("unsupported", f"the candidate changes `{name}`, which the reference uses")

    @contextmanager
    def around(self) -> Iterator[None]:
        """Around a run of the reference."""
        self.require_intact()
        candidates = torch.get_default_dtype()
        torch.set_default_dtype(self._dtype or candidates)
        try:
            yield
        finally:
            self.watch(self._roots)
            torch.set_default_dtype(candidates)


@contextmanager
def guarded() -> Iterator[Guard]:
    guard = Guard()
    require_intact = guard.require_intact
    try:
        yield guard
    except BaseException:
        guard.libraries.undo()
        raise
    require_intact()
