"""Knows an example that holds no values. A tensor does not say so itself, but its call does."""

import ast
import linecache
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from warpproof.frontend.torch.frames import is_users, stack_from
from warpproof.frontend.torch.unwritten import ALLOCATING

_blanks: WeakIdKeyDictionary = WeakIdKeyDictionary()


def holds_values(tensor: Tensor) -> bool:
    """Whatever fills a tensor in place gives it a new version."""
    return not (tensor.is_meta or (tensor in _blanks and not tensor._version))


def _allocates(node: ast.AST) -> bool:
    is_method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return is_method and node.func.attr in ALLOCATING  # type: ignore[attr-defined]


def note_call(examples: Sequence[Any]) -> None:
    """Notes which of them the caller's source makes by `torch.empty` or its like."""
    frame = next(filter(is_users, stack_from(sys._getframe())), None)
    if frame is None or not (tensors := [it for it in examples if isinstance(it, Tensor)]):
        return
    code, line = frame.f_code, frame.f_lineno
    with suppress(SyntaxError, ValueError):
        nodes = list(ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))))
        first, *_, last_column = [*code.co_positions()][frame.f_lasti // 2]
        calls = (it for it in nodes if isinstance(it, ast.Call))
        call = next(
            (it for it in calls if (it.lineno, it.end_col_offset) == (first, last_column)), None
        )
        for node, example in zip(reversed(call.args if call else ()), reversed(examples)):
            if isinstance(node, ast.Starred):
                break
            if isinstance(node, ast.Name):
                own = (
                    it
                    for it in nodes
                    if isinstance(it, ast.Assign) and code.co_firstlineno <= it.lineno <= line
                )
                values = [
                    it.value for it in own if [ast.unparse(to) for to in it.targets] == [node.id]
                ]
                node = values[0] if len(values) == 1 else node
            if _allocates(node) and any(example is it for it in tensors):
                _blanks[example] = True
