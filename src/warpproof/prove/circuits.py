"""Integers that only tests of single inputs decide, as a decision diagram for each bit.

Ballots and prefix counts are of this kind, and a solver does badly on their adders. Each test is
taken to be free of the others, so equal diagrams are a proof and unequal ones show nothing.
"""

import math
from functools import reduce
from itertools import zip_longest

from warpproof.graph.refs import NODE, is_input
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import Step, walk
from warpproof.ir import floats
from warpproof.ir.operations import COMPARISONS, Operation
from warpproof.ir.types import PRED, Type
from warpproof.prove.atoms import TooLarge
from warpproof.prove.diagrams import FALSE, TRUE, Diagrams

Word = list[int]
"""Lowest bit first."""
_FEWEST_TESTS, _MOST_TESTS = 8, 256
_FIRST_TEST = 1 << 40
"""Tests stand above the inputs that they pick."""
_ON_WORDS = COMPARISONS | {"and", "or", "xor", "add", "sub", "mul", "shl", "shr", "min", "max"}
_ON_WORDS |= {"popc", "convert", "extract", "pack"}


def _is_leaf(ref: int, type: Type) -> bool:
    if ref < 0:
        return bool(is_input(ref))
    return not type.is_float or math.isfinite(floats.decode_one(ref, type))


def _is_test(op: Operation, refs: tuple[int, ...]) -> bool:
    return op.name in COMPARISONS and all(map(_is_leaf, refs, op.operands))


def _fit(order: list[Step], data: set[int]) -> bool:
    """An input's own bits may only be picked. The nodes that hold some are added to `data`."""
    for ref, op, refs in (it for it in order if not _is_test(*it[1:])):
        holds = [it < NODE or it in data for it in refs]
        if op.name in ("select", "bitcast"):
            if any(holds[:-2]) or not all(it >= NODE or is_input(it) for it in refs):
                return False
            data.update([ref] * any(holds))
            continue
        has_floats = any(it.is_float for it in (op.type, *op.operands))
        if op.name not in _ON_WORDS or op.flags or has_floats or any(holds):
            return False
        if op.name == "convert" and op.type is PRED:
            return False
    return True


def are_likely(order: list[Step]) -> bool:
    return _fit(order, set()) and sum(_is_test(op, refs) for _, op, refs in order) >= _FEWEST_TESTS


class Circuits:
    def __init__(self, terms: Terms) -> None:
        self._terms, self._choice = terms, (diagrams := Diagrams()).choice
        self._variable = diagrams.node
        self._tests: dict[object, int] = {}
        self._words: dict[int, Word] = {}
        self._data: set[int] = set()
        self._inputs: dict[int, int] = {}

    def are_equal(self, left: int, right: int, type: Type) -> bool:
        left, right = (self._terms.read(it, type) for it in (left, right))
        if min(left, right) < NODE:
            return False
        order = walk(self._terms.parts, [left, right], self._words)[0]
        if not _fit(order, self._data):
            return False
        # The tests first, so that the variables are in the order of the inputs.
        tests = sorted((it for it in order if _is_test(*it[1:])), key=lambda it: min(it[2]))
        self._words |= {ref: [self._test(op, refs)] for ref, op, refs in tests}
        for ref, op, refs in order:
            if ref not in self._words:
                self._words[ref] = self._applied(op, *map(self._word, refs, op.operands))
        return self._word(left, type) == self._word(right, type)

    def _test(self, op: Operation, refs: tuple[int, ...]) -> int:
        if op.name == "unordered":
            return FALSE
        key = op.name == "eq", op.operands[0], refs[::-1] if op.name == "le" else refs
        if (number := self._tests.setdefault(key, len(self._tests))) >= _MOST_TESTS:
            raise TooLarge
        holds = self._variable(_FIRST_TEST + number)
        return self._not(holds) if op.name == "le" else holds

    def _word(self, ref: int, type: Type) -> Word:
        if ref < NODE:  # one variable serves for all its bits, since they never meet
            return [self._variable(self._inputs.setdefault(ref, len(self._inputs)))] * type.bits
        return self._words[ref] if ref < 0 else [ref >> at & 1 for at in range(type.bits)]

    def _not(self, a: int) -> int:
        return self._choice(a, FALSE, TRUE)

    def _xor(self, a: int, b: int) -> int:
        return self._choice(a, self._not(b), b)

    def _either(self, condition: int, yes: Word, no: Word) -> Word:
        return [self._choice(condition, *it) for it in zip(yes, no, strict=True)]

    def _sum(self, a: Word, b: Word, carry: int = FALSE) -> Word:
        """As wide as the first."""
        total = []
        for x, y in zip_longest(a, b[: len(a)], fillvalue=FALSE):
            differ = self._xor(x, y)
            total.append(self._xor(differ, carry))
            carry = self._choice(differ, carry, x)
        return total

    def _less(self, a: Word, b: Word, is_signed: bool) -> int:
        less = FALSE
        for at, (x, y) in enumerate(zip(a, b, strict=True), 1):
            less = self._choice(self._xor(x, y), x if is_signed and at == len(a) else y, less)
        return less

    def _shifted(self, a: Word, count: Word, fill: int | None) -> Word:
        """To the right, if there is a bit to fill with. A count past the width is clamped."""
        for at, bit in enumerate(count):
            step = min(1 << at, len(a))
            moved = (
                [FALSE] * step + a[: len(a) - step] if fill is None else a[step:] + [fill] * step
            )
            a = self._either(bit, moved, a) if bit else a
        return a

    def _applied(self, op: Operation, *words: Word) -> Word:
        a, b, c, *_ = *words, list[int](), list[int]()
        bits, is_signed, choice = op.type.bits, op.operands[0].is_signed, self._choice
        sign, zero = a[-1] if is_signed else FALSE, [FALSE] * op.type.bits
        match op.name:
            case "and":
                return [choice(x, y, FALSE) for x, y in zip(a, b, strict=True)]
            case "or":
                return [choice(x, TRUE, y) for x, y in zip(a, b, strict=True)]
            case "xor":
                return list(map(self._xor, a, b))
            case "add":
                return self._sum(a, b)
            case "sub":
                return self._sum(a, list(map(self._not, b)), TRUE)
            case "mul":
                rows = (zero[:at] + self._either(it, a, zero) for at, it in enumerate(b) if it)
                return reduce(self._sum, rows, zero)
            case "shl" | "shr":
                return self._shifted(a, b, sign if op.name == "shr" else None)
            case "popc":
                return reduce(self._sum, ([it] for it in a if it), zero)
            case "eq":
                return [
                    reduce(lambda same, it: choice(it, FALSE, same), map(self._xor, a, b), TRUE)
                ]
            case "lt":
                return [self._less(a, b, is_signed)]
            case "le":
                return [self._not(self._less(b, a, is_signed))]
            case "min":
                return self._either(self._less(a, b, is_signed), a, b)
            case "max":
                return self._either(self._less(a, b, is_signed), b, a)
            case "select":
                return self._either(a[0], b, c)
            case "convert":
                return (a + [sign] * bits)[:bits]
            case "extract":
                return a[op.detail : op.detail + bits]
        return a + b  # `pack`, or `bitcast`
