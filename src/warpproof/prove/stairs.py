"""Step functions of one float, such as a block's scale or the code of a 4-bit float.

The float's values are halved until the function is seen to be constant on each part. Its table
then names it, so exponent bits, rounded logarithms and chains of comparisons all meet.
"""

from collections.abc import Hashable

import gmpy2
from gmpy2 import mpq

from warpproof.graph.refs import NODE
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import Step, walk
from warpproof.ir import floats
from warpproof.ir.operations import Operation, only_changes_format, reads_a_float
from warpproof.ir.types import F32, F64, PRED, Type
from warpproof.prove.algebra import Algebra
from warpproof.prove.atoms import NONNEGATIVE, POSITIVE, UNKNOWN_SIGN
from warpproof.prove.evaluate import PRECISION, as_read, exactly
from warpproof.prove.literals import Idealised, multiplicands
from warpproof.prove.polynomial import Polynomial, constant, scaled
from warpproof.prove.spans import Span, span_of

Table = tuple[tuple[int, mpq], ...]
"""The bits at which each step starts, and its height."""
Program = tuple[tuple[Operation, tuple[int | Span, ...]], ...]
"""An operand is a constant's span, or the number of a result. Number 0 is the variable."""
Tables = dict[Hashable, Table | None]

_MOST_NODES, _MOST_PARTS = 200, 40_000
_PROBES = (0.0737, 0.613, 1.377, 3.21, 37.1, 2.1e6, 5.5e6, 3.3e7, 5.5e8)
_PICKING = ("min", "max", "select", "abs", "neg")


def _makes_a_step(op: Operation) -> bool:
    return op.name == "round" or (reads_a_float(op) and op.name != "unordered")


def are_likely(order: list[Step]) -> bool:
    return any(_makes_a_step(op) for _, op, _ in order)


def _span(program: Program, type: Type, first: int, last: int) -> Span:
    results: list[Span] = [tuple(sorted([exactly(first, type), exactly(last, type)]))]
    for op, operands in program:
        results.append(span_of(op, [results[it] if isinstance(it, int) else it for it in operands]))
    return results[-1]


def _looks_smooth(program: Program, type: Type) -> bool:
    probes = (it for it in _PROBES if it < floats.largest(type))
    places = (floats.encode_one(sign * it, type) for it in probes for sign in (1, -1))
    moves = [_span(program, type, it, it) != _span(program, type, it + 1, it + 1) for it in places]
    return sum(moves) > 2


class Stairs:
    def __init__(self, terms: Terms, algebra: Algebra, readings: Idealised, tables: Tables) -> None:
        self.terms, self.algebra, self.readings, self.tables = terms, algebra, readings, tables
        self._variables: dict[int, int] = {}
        """For each node, the lowest value that alone decides it, or 0 for a constant."""
        self._stepped: set[int] = set()
        self._found: dict[int, tuple[Type, Table]] = {}
        self._domains: dict[int, tuple[frozenset[Type], bool]] = {}
        """For each float, the types that it is picked from, and whether it is a magnitude."""

    def __contains__(self, ref: int) -> bool:
        return ref in self._found

    def variable_of(self, ref: int) -> int:
        return self._variables.get(ref, ref)

    def extend(self, *roots: int) -> None:
        tops = list(roots)
        for ref, op, operands in walk(self.terms.parts, roots, self._variables)[0]:
            below = {self.variable_of(it) for it in operands if it < 0} - {0}
            is_alone = len(below) <= 1 and op.name != "gather"
            self._variables[ref] = min(below, default=0) if is_alone else ref
            self._note_domain(ref, op, operands)
            if not is_alone:
                tops += operands
            elif _makes_a_step(op) or not self._stepped.isdisjoint(operands):
                self._stepped.add(ref)
        seen = set()
        while tops:
            if (ref := tops.pop()) in self._stepped and ref not in seen and ref not in self:
                seen.add(ref)
                tops += () if self._reads(ref) else self.terms.parts(ref)[1]

    def _domain(self, ref: int, type: Type) -> tuple[frozenset[Type], bool]:
        if ref >= 0:
            value = floats.decode_one(ref, type)
            return frozenset([F32] * (0 < abs(value) < float("inf"))), ref < type.sign
        return self._domains.get(ref) or (frozenset([type if ref < NODE else F32]), False)

    def _note_domain(self, ref: int, op: Operation, operands: tuple[int, ...]) -> None:
        if op.type.is_float and (op.name in _PICKING or only_changes_format(op)):
            typed = list(zip(operands, op.operands))[op.name == "select" :]
            types, signs = zip(*(self._domain(it, type.storage) for it, type in typed))
            is_magnitude = op.name == "abs" or (any if op.name == "max" else all)(signs)
            self._domains[ref] = frozenset().union(*types), is_magnitude and op.name != "neg"

    def _reads(self, ref: int) -> bool:
        if not (variable := self.variable_of(ref)):
            return False
        own = self.terms.type_of(variable)
        order = walk(self.terms.parts, [ref], {variable})[0]
        if not own.is_float or len(order) > _MOST_NODES or self.terms.type_of(ref) is PRED:
            return False
        types, is_magnitude = self._domain(variable, own)
        if F64 in (own, *types):
            return False
        type = next(iter(types)) if len(types) == 1 else F32
        with gmpy2.context(precision=PRECISION):
            key = self._program(variable, order), type, is_magnitude
            if key not in self.tables:
                self.tables[key] = self._table(*key)
        if table := self.tables[key]:
            self._found[ref] = type, table
        return bool(table)

    def _program(self, variable: int, order: list[Step]) -> Program:
        numbers = {ref: at for at, ref in enumerate([variable, *(it for it, _, _ in order)])}

        def operand(ref: int, op: Operation, at: int) -> int | Span:
            if ref < 0:
                return numbers[ref]
            if not (type := op.operands[at]).is_float:
                return ref, ref
            value = as_read(self.readings, ref, type.storage, at < multiplicands(op))
            return None if value is None else (value, value)

        return tuple(
            (op, tuple(operand(it, op, at) for at, it in enumerate(refs))) for _, op, refs in order
        )

    def _table(self, program: Program, type: Type, is_magnitude: bool) -> Table | None:
        if type.bits > 8 and _looks_smooth(program, type):
            return None
        top, steps = floats.encode_one(floats.largest(type), type), list[tuple[int, mpq]]()
        parts = [(type.sign, type.sign | top)] * (not is_magnitude) + [(0, top)]
        for _ in range(_MOST_PARTS):
            if not parts:
                return tuple(steps)
            self.algebra.budget.check()
            first, last = parts.pop()
            if (span := _span(program, type, first, last)) and span[0] == span[1]:
                # A height that no double holds may be off by the precision's own error.
                if not (gmpy2.is_finite(span[0]) and float(span[0]) == span[0]):
                    return None
                steps += [(first, mpq(span[0]))] * (not steps or steps[-1][1] != span[0])
            elif first == last:
                return None
            else:
                middle = last & -1 << (first ^ last).bit_length() - 1
                # A scale has its step at the same place in each binade.
                guess = steps[-1][0] + (1 << type.precision - 1) if steps else 0
                is_in_binade = not (first ^ last) >> type.precision - 1
                middle = guess if is_in_binade and first < guess <= last else middle
                parts += [(middle, last), (first, middle - 1)]
        return None

    def form(self, ref: int, argument: Polynomial) -> Polynomial:
        """A float's table is scaled and turned to rise, so that a reciprocal has the same atom."""
        type, table = self._found[ref]
        heights, scale, power = [it for _, it in table], 1, 1
        if len(table) == 1:
            return constant(heights[0] if heights[0] % 1 else int(heights[0]))
        if self.terms.type_of(ref).is_float:
            if (slope := _slope(type, table)) is not None:
                return scaled(argument, slope)
            scale = next(filter(None, heights))
            power = -1 if all(heights) and abs(heights[1]) < abs(scale) else 1
            heights = [(it / scale) ** power for it in heights]
        sign = POSITIVE if min(heights) > 0 else NONNEGATIVE if min(heights) == 0 else UNKNOWN_SIGN
        key = self.algebra.argument(argument), type, tuple(it for it, _ in table), tuple(heights)
        return {frozenset([(self.algebra.atom("stairs", key, sign), power)]): scale}


def _slope(type: Type, table: Table) -> mpq | None:
    """Of one that is proportional to its variable, as an 8-bit float decoded by hand is."""
    if len(table) != 2 * (floats.encode_one(floats.largest(type), type) + 1):
        return None
    slope = table[1][1] / mpq(exactly(table[1][0], type))
    return slope if all(it == slope * mpq(exactly(at, type)) for at, it in table) else None
