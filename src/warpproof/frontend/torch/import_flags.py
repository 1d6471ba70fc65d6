"""Finds what a module decided on import by asking for a GPU, when nothing pretended one."""

import ast
import linecache
from collections.abc import Iterator
from types import FrameType
from typing import Any

_QUESTIONS = ("cuda.is_available", "accelerator.is_available", "cuda.device_count")
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_answered: set[str] = set()


def note_answer(caller: FrameType) -> None:
    """The caller has been told that there is a GPU."""
    if caller.f_code.co_name == "<module>":
        _answered.add(caller.f_globals.get("__file__", ""))


def _bound(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, _DEFINITIONS):
            yield node.name


def flags(namespace: dict[str, Any]) -> set[str]:
    """The globals that rest on the answer."""
    file = namespace.get("__file__")
    if not isinstance(file, str) or file in _answered:
        return set()
    text = "".join(linecache.getlines(file))
    if not any(it in text for it in _QUESTIONS):
        return set()
    statements = (it for it in ast.parse(text).body if not isinstance(it, _DEFINITIONS))
    asking = (it for it in statements if any(q in ast.unparse(it) for q in _QUESTIONS))
    return {name for statement in asking for name in _bound(statement)}
