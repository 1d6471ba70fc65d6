"""Finds the part in which two formulas differ, by taking away what has one value in both."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import TypeVar

import gmpy2

from warpproof.graph import show
from warpproof.graph.refs import NODE
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir.operations import only_changes_format
from warpproof.ir.types import Type
from warpproof.prove.evaluate import Evaluation
from warpproof.prove.witness import drawn

T = TypeVar("T")
Factor = tuple[int, Type, int]
"""With its type, and a power of 1 or -1."""
Term = tuple[int, tuple[Factor, ...]]
"""A sign, and factors."""
_MOST_NODES, _MOST_ROUNDS = 20_000, 20
_RANGES = ((0, 1), (-2, 2), (-20, 20))


class _Parts:
    def __init__(self, terms: Terms, samples: list[Evaluation]) -> None:
        self.terms, self.samples = terms, samples

    def node(self, ref: int) -> tuple[str, list[tuple[int, Type]]]:
        if not NODE <= ref < 0:
            return "", []
        op, operands = self.terms.parts(ref)
        name = "same" if only_changes_format(op) else op.name if op.type.is_float else ""
        return name, list(zip(operands, op.operands))

    def factors(self, *typed: tuple[int, Type], power: int = 1) -> Iterator[Factor]:
        pending = [(*it, power) for it in reversed(typed)]
        for _ in range(_MOST_NODES):
            if not pending:
                break
            ref, type, power = pending.pop()
            name, operands = self.node(ref)
            signs = {"same": [1], "mul": [1, 1], "div": [1, -1], "rcp": [-1]}.get(name, [])
            pending += reversed([(*it, power * sign) for it, sign in zip(operands, signs)])
            yield from [] if signs else [(ref, type, power)]
        yield from pending

    def addends(self, ref: int, type: Type) -> Iterator[Term]:
        pending = [(1, ref, type)]
        for _ in range(_MOST_NODES):
            if not pending:
                break
            sign, ref, type = pending.pop()
            name, operands = self.node(ref)
            if name in ("fma", "dot"):
                half = len(operands) // 2
                pairs = (
                    it for it in zip(operands[:half], operands[half:]) if it[0][0] and it[1][0]
                )
                yield from ((sign, tuple(self.factors(*it))) for it in pairs)
                pending.append((sign, *operands[-1]))
            elif signs := {"same": [1], "add": [1, 1], "sub": [1, -1], "neg": [-1]}.get(name):
                pending += reversed([(sign * own, *it) for it, own in zip(operands, signs)])
            elif ref:
                yield sign, tuple(self.factors((ref, type)))

    def look(self, term: Term) -> Hashable:
        """Its value on each sample, to a few digits, since literals may be rounded apart."""
        looks = []
        for sample in self.samples:
            product = gmpy2.mpfr(term[0])
            for ref, type, power in term[1]:
                value = sample.value(ref, type)
                product *= gmpy2.nan() if value is None else gmpy2.mpfr(value) ** power
            looks.append(f"{product:.5e}")
        return tuple(looks)

    def factor_look(self, factor: Factor) -> Hashable:
        return self.look((1, (factor,)))

    def narrowed(self, left: list[Term], right: list[Term]) -> tuple[list[Term], list[Term]]:
        left, right = _unmatched(left, right, self.look)
        if not (len(left) == len(right) == 1 and left[0][0] == right[0][0]):
            return left, right
        ours, theirs = _unmatched(list(left[0][1]), list(right[0][1]), self.factor_look)
        if not (len(ours) == len(theirs) == 1 and ours[0][2] == theirs[0][2]):
            return [(1, tuple(ours))], [(1, tuple(theirs))]
        (name, first), (other, second) = self.node(ours[0][0]), self.node(theirs[0][0])
        pair = [ours[0][:2], theirs[0][:2]]
        if name and name == other and name not in ("add", "sub", "fma", "dot", "neg"):
            apart = [
                [a, b]
                for a, b in zip(first, second)
                if self.factor_look((*a, 1)) != self.factor_look((*b, 1))
            ]
            pair = apart[0] if len(apart) == 1 and apart[0][0][1].is_float else pair
        return list(self.addends(*pair[0])), list(self.addends(*pair[1]))

    def text(self, sum: list[Term]) -> str:
        written = partial(show.factor, self.terms)

        def product(sign: int, factors: tuple[Factor, ...]) -> str:
            above = " * ".join(written(ref, type) for ref, type, it in factors if it > 0)
            below = "".join(f" / {written(ref, type)}" for ref, type, it in factors if it < 0)
            return "-" * (sign < 0) + (above or "1") + below

        return show.total([product(*it) for it in sum[:1024]])


def _unmatched(
    left: list[T], right: list[T], look: Callable[[T], Hashable]
) -> tuple[list[T], list[T]]:
    looks = [list(map(look, it)) for it in (left, right)]
    rests = []
    for items, own in zip((left, right), looks):
        common, rest = Counter(looks[0]) & Counter(looks[1]), []
        for item, key in zip(items, own):
            common[key] -= 1
            rest += [item] * (common[key] < 0)
        rests.append(rest)
    return rests[0], rests[1]


def where_they_part(terms: Terms, reference: int, candidate: int, type: Type) -> str:
    """Empty unless they share something. Samples decide, so it is only a hint."""
    roots = [terms.read(it, type) for it in (reference, candidate)]
    if not type.is_float or len(order := walk(terms.parts, roots)[0]) > _MOST_NODES:
        return ""
    draws = (partial(random.Random(0).uniform, *it) for it in _RANGES)
    parts = _Parts(terms, [Evaluation(terms.graph.sources, drawn(it)).run(order) for it in draws])
    whole = sides = list(parts.addends(roots[0], type)), list(parts.addends(roots[1], type))
    for _ in range(_MOST_ROUNDS):
        if (inner := parts.narrowed(*sides)) == sides:
            break
        sides = inner
    if sides == whole or not any(sides):
        return ""
    return "they differ in: {} against {}".format(*map(parts.text, sides))
