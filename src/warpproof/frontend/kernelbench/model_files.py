"""Runs Python files in KernelBench's convention, with some of their sizes overridden."""

import ast
import builtins
import itertools
import linecache
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from warpproof.findings import InputError
from warpproof.runtime.text import read_text

MAKERS = ("get_inputs", "get_init_inputs")
Sizes = dict[str, int]
"""By a constant's name. A size that is written as a number goes by that number."""
_SMALLEST_LITERAL = 16
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_AS_WRITTEN = "_as_written_"
"""Before a constant's name, for the value that an override replaced."""
_numbers = itertools.count()


def _targets(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) or not statement.value:
        return []
    names = (it for it in ast.walk(statement) if isinstance(it, ast.Name))
    return [it.id for it in names if isinstance(it.ctx, ast.Store)]


def _defined(statement: ast.stmt) -> list[str]:
    return [statement.name] if isinstance(statement, ast.FunctionDef) else _targets(statement)


def _uses_names(statement: ast.stmt) -> set[str]:
    names = (it for it in ast.walk(statement) if isinstance(it, ast.Name))
    return {it.id for it in names if isinstance(it.ctx, ast.Load)}


def _integer(node: ast.AST) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


class _Folding(ast.NodeTransformer):
    """`8192 * 2` is one size."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        left, right = _integer(node.left), _integer(node.right)
        if left is None or right is None or type(node.op) not in _ARITHMETIC:
            return node
        if isinstance(node.op, ast.Pow | ast.LShift) and right > 64:
            return node
        return ast.copy_location(ast.Constant(_ARITHMETIC[type(node.op)](left, right)), node)


def _literal_sizes(statement: ast.stmt) -> Iterator[ast.Constant]:
    """Large integers, other than those that a constant of their own names."""
    value = getattr(statement, "value", None)
    targets = getattr(statement, "targets", ())
    is_unpacked = any(isinstance(it, ast.Tuple | ast.List) for it in targets)
    is_table = isinstance(value, ast.Tuple | ast.List | ast.Dict) and not is_unpacked
    if isinstance(statement, ast.FunctionDef) or is_table:
        for node in ast.walk(_Folding().visit(statement)):
            if isinstance(node, ast.Constant) and (_integer(node) or 0) >= _SMALLEST_LITERAL:
                yield node


def _sizing(body: list[ast.stmt]) -> dict[int, ast.stmt]:
    """The statements that the inputs' sizes come from, by their place in the file."""
    wanted = set(MAKERS)
    found = {at: it for at, it in enumerate(body) if getattr(it, "module", "") == "__future__"}
    while fresh := {
        at: it for at, it in enumerate(body) if at not in found and wanted & set(_defined(it))
    }:
        found |= fresh
        wanted = wanted.union(*map(_uses_names, fresh.values()))
    return dict(sorted(found.items()))


def as_written(namespace: dict[str, Any]) -> Sizes:
    """What the overridden constants of a loaded file would have been."""
    found = {k: it for k, it in namespace.items() if k.startswith(_AS_WRITTEN) and type(it) is int}
    return {name.removeprefix(_AS_WRITTEN): it for name, it in found.items()}


class ModelFile:
    def __init__(self, path: Path) -> None:
        self.path, self.text = path, read_text(path)
        self.filename, self._modules_before = str(path.resolve()), set[str]()
        try:
            self._body = ast.parse(self.text, self.filename).body
            self._sizing = {at: ast.unparse(it) for at, it in _sizing(self._body).items()}
            self._literals = {
                at: [str(it.value) for it in _literal_sizes(ast.parse(text).body[0])]
                for at, text in self._sizing.items()
            }
        except (SyntaxError, RecursionError, MemoryError, ValueError) as error:
            place = f":{error.lineno}:{error.offset}" if isinstance(error, SyntaxError) else ""
            raise InputError(f"{self.path}{place}: {getattr(error, 'msg', error)}") from None

    def constants(self, namespace: dict[str, Any]) -> Sizes:
        """Those that the inputs depend on, and that are not worked out from others."""
        sizes: Sizes = {}
        for at, literals in self._literals.items():
            sizes |= {it: int(it) for it in literals}
            if not _uses_names(self._body[at]) - {"int"}:
                names = _targets(self._body[at])
                sizes |= {it: namespace[it] for it in names if type(namespace.get(it)) is int}
        return sizes

    def settable(self) -> set[str]:
        return set[str]().union(*self._literals.values(), *map(_targets, self._body))

    def edits(self, sizes: Sizes, only_if: Mapping[str, int]) -> dict[int, str]:
        """Code to run in place of some statements.

        A constant in `only_if` is overridden only if it has that value: a candidate's `N` that
        differs from the reference's is another thing, or a mistake that must not be hidden.
        """
        edits = {}
        for at, statement in enumerate(self._body):
            names = [it for it in _targets(statement) if it in sizes]
            if has_literals := sizes.keys() & self._literals.get(at, ()):
                statement = ast.parse(self._sizing[at]).body[0]
                for literal in list(_literal_sizes(statement)):
                    literal.value = sizes.get(str(literal.value), literal.value)
            overrides = [
                f"if type({name}) is int and {name} == {only_if[name]}: {name} = {sizes[name]}"
                if name in only_if
                else f"{_AS_WRITTEN}{name}, {name} = {name}, {sizes[name]}"
                for name in names
            ]
            if names or has_literals:
                edits[at] = "\n".join([ast.unparse(statement), *overrides])
        return edits

    def _run(self, places: Iterable[int], edits: dict[int, str], namespace: dict[str, Any]) -> None:
        body = []
        for at in places:
            original = self._body[at]
            if at in edits:
                for statement in ast.parse(edits[at]).body:
                    for node in ast.walk(statement):
                        ast.copy_location(node, original)
                    body.append(statement)
            else:
                body.append(original)
        exec(compile(ast.Module(body, []), self.filename, "exec", dont_inherit=True), namespace)

    def resize(self, namespace: dict[str, Any], sizes: Sizes) -> None:
        """Runs again what sets the sizes."""
        self._run(self._sizing, self.edits(sizes, {}), namespace)

    def make_way_for(self, other: "ModelFile") -> None:
        """While this file is loaded: lets the other import its own neighbours of the same names."""
        folder, others = Path(self.filename).parent, Path(other.filename).parent
        if folder != others:
            names = sys.modules.keys() - self._modules_before
            stems = {it.stem for it in others.iterdir()}
            _forget_neighbours({it for it in names if it.partition(".")[0] in stems}, folder)

    @contextmanager
    def loaded(
        self, edits: dict[int, str], problem: Mapping[str, Any] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Runs the file as a module of its own, and gives its names.

        As in KernelBench, it may use those of its problem, where it has none of its own.
        """
        module, folder = ModuleType(f"warpproof_model_{next(_numbers)}"), Path(self.filename).parent
        module.__file__ = self.filename
        if problem:
            vars(module)["__builtins__"] = vars(builtins) | {
                k: it for k, it in problem.items() if not k.startswith("__")
            }
        # Triton reads a kernel's source again, and must find what we read.
        lines = [f"{line}\n" for line in self.text.split("\n")]
        linecache.cache[self.filename] = (len(self.text), None, lines, self.filename)
        before = self._modules_before = set(sys.modules)
        sys.modules[module.__name__] = module
        sys.path.insert(0, str(folder))
        if self.path.stem not in sys.modules and _is_found_at(self.path.stem, self.filename):
            sys.modules[self.path.stem] = module  # a candidate that imports it gets these sizes
        try:
            self._run(range(len(self._body)), edits, vars(module))
            yield vars(module)
        finally:
            with suppress(ValueError):
                sys.path.remove(str(folder))
            sys.modules.pop(module.__name__, None)
            _forget_neighbours(sys.modules.keys() - before, folder)


def _is_found_at(name: str, filename: str) -> bool:
    """Whether the name can mean only this file. One called `triton.py` must not hide Triton."""
    elsewhere = [it for it in sys.path if Path(it).resolve() != Path(filename).parent]
    return Path(filename).stem == name and PathFinder.find_spec(name, elsewhere) is None


def _forget_neighbours(names: set[str], folder: Path) -> None:
    """The next file to be checked may have another `kernels.py` beside it."""
    for name in names:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        stem = folder / name.partition(".")[0]
        if isinstance(file, str) and (file == f"{stem}.py" or Path(file).is_relative_to(stem)):
            del sys.modules[name]
