"""What the user's source says about the expression that is running."""

import ast
import dis
import linecache
from functools import cache
from types import FrameType

from warpproof.frontend.torch.frames import is_users


@cache
def _parents(source: str) -> dict[ast.AST, ast.AST]:
    return {part: it for it in ast.walk(ast.parse(source)) for part in ast.iter_child_nodes(it)}


def is_only_compared(frame: FrameType) -> bool:
    """Whether the running call's result goes to comparisons alone, at once or by a local name."""
    parents = _parents("".join(linecache.getlines(frame.f_code.co_filename)))
    _, line, _, column = [*frame.f_code.co_positions()][frame.f_lasti // 2]
    calls = [it for it in parents if isinstance(it, ast.Call)]
    calls = [it for it in calls if (it.end_lineno, it.end_col_offset) == (line, column)]
    if len(calls) != 1:
        return False
    scope = use = parents[calls[0]]
    match use:
        case ast.Compare():
            return True
        case ast.Assign([ast.Name(name)]) if name in frame.f_code.co_varnames:
            while not isinstance(scope, ast.FunctionDef):
                scope = parents[scope]
            names = (it for it in ast.walk(scope) if isinstance(it, ast.Name) and it.id == name)
            return all(
                isinstance(parents[it], ast.Compare) for it in names if parents[it] is not use
            )
    return False


def is_deliberate(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` of the user's own made it, with no error before it."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or error.__context__ or not is_users(last.tb_frame):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
