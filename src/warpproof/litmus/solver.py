"""Grounds a model once for a program, and answers questions about its executions."""

from collections.abc import Generator, Iterable, Sequence
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

from warpproof.findings import InputError
from warpproof.litmus.program import NoAnswer

if TYPE_CHECKING:
    from clingo import Model

Answers = Generator["Model", None, None]
MAX_CONFLICTS = 200_000
"""A limit that, unlike a time, gives the same answer on every machine."""


@cache
def source(name: str) -> str:
    return resources.files("warpproof.litmus").joinpath(name).read_text("utf-8")


class Solver:
    def __init__(self, statements: Iterable[str], *files: str) -> None:
        """Grounds the files of rules and the statements."""
        try:
            import clingo
        except ImportError:
            raise InputError("litmus tests need clingo: pip install 'warpproof[litmus]'") from None
        self._parse = clingo.parse_term
        flags = ["--warn=none", "--models=0", f"--solve-limit={MAX_CONFLICTS}"]
        self._control = clingo.Control(flags)
        self._control.add("".join(map(source, files)))
        self._control.add("".join(f"{it}.\n" for it in statements))
        self._control.ground()
        self._literals: dict[str, int] = {}
        with self._control.backend() as backend:
            self._never = backend.add_atom()
            backend.add_rule([self._never], choice=True)
            backend.add_rule([], [self._never])

    def literal(self, atom: str) -> int:
        """What to assume for the atom to hold. Its negative assumes that it does not."""
        if atom not in self._literals:
            found = self._control.symbolic_atoms[self._parse(atom)]
            self._literals[atom] = (found and found.literal) or self._never
        return self._literals[atom]

    def answers(self, assumed: Sequence[int], projected: bool = False) -> Answers:
        """Each answer is valid until the next is asked for."""
        self._control.configuration.solve.project = "project" if projected else "no"  # type: ignore[union-attr]
        with self._control.solve(assumed, yield_=True) as handle:
            yield from handle
            if not handle.get().exhausted:
                raise NoAnswer(f"the search is past its limit of {MAX_CONFLICTS:,} conflicts")

    def is_satisfiable(self, assumed: Sequence[int]) -> bool:
        result = self._control.solve(assumed, on_model=lambda _: False)
        if result.unknown:
            raise NoAnswer(f"the search is past its limit of {MAX_CONFLICTS:,} conflicts")
        return bool(result.satisfiable)
