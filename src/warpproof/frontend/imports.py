"""Acts on a module once something has imported it, so that a check never waits for one in vain."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


class _Finder:
    def __init__(self, name: str, action: Action) -> None:
        self._name, self._action, self._is_searching = name, action, False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        if not (spec := self._found_by_others(name, path, target)) or not (loader := spec.loader):
            return None
        execute = loader.exec_module

        def executed(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:  # a loader may be shared
                self._action(module)

        vars(loader)["exec_module"] = executed
        return spec

    def _found_by_others(self, *request: Any) -> ModuleSpec | None:
        """One of them may redirect the import, and ask every finder again."""
        self._is_searching = True
        try:
            finders = [it for it in sys.meta_path if hasattr(it, "find_spec")]
            return next(filter(None, (it.find_spec(*request) for it in finders)), None)
        finally:
            self._is_searching = False


@contextmanager
def when_imported(name: str, action: Action) -> Iterator[None]:
    """At once, if it is imported already."""
    if name in sys.modules:
        action(sys.modules[name])
        yield
        return
    sys.meta_path.insert(0, finder := _Finder(name, action))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
