"""The names that sizes go by, and the conditions on them."""

import ast
import math
import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial, reduce

from warpproof.bounds.integers import Integers
from warpproof.bounds.terms import (
    Atom,
    Formula,
    Polynomial,
    all_of,
    any_of,
    at_least,
    equal,
    lifted,
)
from warpproof.findings import InputError
from warpproof.launch.family import expression

_RING = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_MOST_BITS, _MOST_TERMS, _MOST_DEGREE = 256, 256, 8
_ROUNDS = 4


class Sizes:
    """With `known`, every expression comes out as a constant."""

    def __init__(self, integers: Integers, known: Mapping[str, int] | None = None) -> None:
        self.integers, self.known = integers, known
        self.names: dict[str, Polynomial] = {}
        self.divisors: list[Polynomial] = []

    def require(self, conditions: Iterable[str]) -> Formula:
        """To be called first, since it narrows the names themselves."""
        trees = list(map(expression, conditions))
        steps = {it.id: 1 for tree in trees for it in _names_in(tree)}
        for tree in trees:  # a multiple of 16 is 16 times something
            match tree:
                case ast.Compare(
                    ast.BinOp(ast.Name(name), ast.Mod(), ast.Constant(int(step))),
                    [ast.Eq()],
                    [ast.Constant(0)],
                ) if step > 0:
                    steps[name] = math.lcm(steps[name], step)
        self.names = {name: Atom().value * step for name, step in steps.items()}
        formula = all_of(self._condition(tree) for tree in trees)
        own = {atom for it in self.names.values() for atom in it.atoms}
        for conjunct in formula.conjuncts * _ROUNDS:
            for monomial, factor in conjunct.term.terms.items():
                if len(monomial) == 1 and monomial[0] in own:
                    _narrow(monomial[0], factor, conjunct.term)
        return formula

    def term(self, text: str) -> Polynomial:
        return self._term(expression(text))

    def number(self, text: str) -> int:
        if (value := self.term(text).constant) is None:
            raise InputError(f"`{text}` divides by zero")
        return value

    def condition(self, text: str) -> Formula:
        return self._condition(expression(text))

    def _condition(self, node: ast.expr) -> Formula:
        match node:
            case ast.BoolOp(kind, parts):
                return (all_of if isinstance(kind, ast.And) else any_of)(
                    map(self._condition, parts)
                )
            case ast.UnaryOp(ast.Not(), inner):
                return ~self._condition(inner)
            case ast.Compare(first, relations, rest):
                terms = list(map(self._term, [first, *rest]))
                return all_of(map(_related, relations, terms, terms[1:]))
        raise InputError(f"`{ast.unparse(node)}` is not a condition, such as 1 <= n <= 4096")

    def _term(self, node: ast.expr) -> Polynomial:
        match node:
            case ast.Constant(int(value)):
                return lifted(value)
            case ast.Name(name) if self.known is not None:
                return lifted(self.known.get(name, 0))
            case ast.Name(name):
                return self.names.setdefault(name, Atom().value)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, inner):
                return self._term(inner) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.Call(ast.Name(name), parts):
                return reduce(partial(self.integers.extreme, name), map(self._term, parts))
            case ast.BinOp(left, kind, right):
                with suppress(OverflowError):
                    return self._combined(kind, self._term(left), self._term(right))
                raise InputError(f"`{ast.unparse(node)[:80]}` is too large, or has no value")
        raise InputError(f"`{ast.unparse(node)}` is not a size")

    def _combined(self, kind: ast.operator, a: Polynomial, b: Polynomial) -> Polynomial:
        if isinstance(kind, ast.Pow):
            if b.constant not in range(_MOST_BITS):
                raise OverflowError
            return reduce(partial(self._combined, ast.Mult()), [a] * b.offset, lifted(1))
        if type(kind) not in _RING:
            self.divisors.append(b)
            if a.constant is not None and b.constant:
                return lifted(divmod(a.constant, b.constant)[isinstance(kind, ast.Mod)])
            return self.integers.divide_downwards(a, b)[isinstance(kind, ast.Mod)]
        result: Polynomial = _RING[type(kind)](a, b)
        if len(result.terms) > _MOST_TERMS or any(
            len(m) > _MOST_DEGREE or factor.bit_length() > _MOST_BITS
            for m, factor in result.terms.items()
        ):
            raise OverflowError
        return result


def _names_in(tree: ast.expr) -> list[ast.Name]:
    functions = {it.func for it in ast.walk(tree) if isinstance(it, ast.Call)}
    found = [it for it in ast.walk(tree) if isinstance(it, ast.Name) and it not in functions]
    return sorted(found, key=lambda name: name.col_offset)


def _narrow(atom: Atom, factor: int, term: Polynomial) -> None:
    """By `term >= 0`. Ends never cross: the solver is left to find a contradiction."""
    if isinstance(most := (term - atom.value * factor).range[1], float):
        return
    if factor > 0:
        atom.low = min(max(atom.low, -(most // factor)), atom.high)
    else:
        atom.high = max(min(atom.high, most // -factor), atom.low)


def _related(relation: ast.cmpop, a: Polynomial, b: Polynomial) -> Formula:
    if isinstance(relation, ast.Eq | ast.NotEq):
        return equal(a, b) if isinstance(relation, ast.Eq) else ~equal(a, b)
    a, b = (b, a) if isinstance(relation, ast.Lt | ast.LtE) else (a, b)
    return at_least(a - b, isinstance(relation, ast.Lt | ast.Gt))
