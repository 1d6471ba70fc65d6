"""Reads maxima, arg-maxima, sorting networks and look-ups by their indices as `ranks`.

Nodes with one reading are equal, so the first then stands in for the others. Each key is any finite
value, known by its normal form.
"""

import itertools
import math
import operator
from collections.abc import Hashable, Iterable, Iterator
from functools import cache, partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from warpproof.graph.refs import NODE
from warpproof.graph.traversal import Step, walk
from warpproof.ir import floats
from warpproof.ir.operations import Operation, binary, only_changes_format, operation, select
from warpproof.ir.types import PRED, SIGNED, Type
from warpproof.prove.diagrams import FALSE, TRUE
from warpproof.prove.hits import Hits, merged
from warpproof.prove.normal import Normaliser, Pick
from warpproof.prove.ranks import Labels, Place, Ranks, Value, span

_TESTS = {"lt": operator.lt, "le": operator.le, "eq": operator.eq}
_LOGIC = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_MOST_CONNECTIVES = 24


class _Unreadable(Exception):
    pass


class _Table(Struct, frozen=True, cache_hash=True):
    """The entry at a place."""

    place: Place
    entries: frozenset[tuple[int, Value]]
    default: Value


def may_select(order: list[Step]) -> bool:
    return sum(op.name in ("min", "max", "lt", "le") for _, op, _ in order) > 2


def has_indices(order: list[Step]) -> bool:
    return any(op.name == "select" and not op.type.is_float for _, op, _ in order)


class Selection:
    def __init__(self, normaliser: Normaliser) -> None:
        self.normaliser, self.terms, self.ranks = normaliser, normaliser.terms, Ranks()
        self._values: dict[int, Value] = {}
        self._places: dict[int, list[Place]] = {}
        """Of two keys alone, an index can be read both as the greater's and as the less's."""
        self._hits: dict[int, Hits] = {}
        self._tables: dict[int, _Table] = {}
        self._keys: dict[Hashable, Value] = {}
        self._key_refs: list[int] = []
        self._shared: set[int] = set()
        """The nodes that stand in for some of the candidate's."""
        self._firsts: dict[Hashable, int] = {}
        self._done: set[int] = set()
        self._is_reference = self._are_total = True
        self._merged_hits, self._merged_tables = (
            cache(partial(merged, self.ranks)),
            cache(self._table_of),
        )

    def read(self, reference: int, candidate: int) -> bool:
        """Adds to the terms' equal nodes, and says whether it did."""
        count = len(self.terms.equals)
        for root, self._is_reference in ((reference, True), (candidate, False)):
            for ref, _, _ in walk(self.terms.parts, [root], self._done)[0]:
                op, operands = self.terms.parts(ref)  # with what has since been found equal
                self._done.add(ref)
                self.normaliser.algebra.spend(1)
                try:
                    (self._float if op.type.is_float else self._integer)(ref, op, operands)
                except _Unreadable:
                    continue
                self._identify(ref, op.type.storage)
        return len(self.terms.equals) > count

    def _identify(self, ref: int, type: Type) -> None:
        readings: list[Hashable] = [
            (it, type) for it in self._places.get(ref, ()) if it.value.is_finite
        ]
        if ref in self._values:
            readings.append(self._values[ref])
        elif (table := self._tables.get(ref)) and (entries := self._entries(table)):
            readings.append((table.place, entries))
        first = min((self._firsts.setdefault(it, ref) for it in readings), default=ref)
        if (first := self.terms.equals.get(first, first)) != ref:
            if (own := self.terms.type_of(first)) is not type:
                first = self.terms.graph.node(operation("convert", type, own).code, first)
                self._done.add(first)
            every: list[dict[int, Any]] = [self._values, self._places, self._tables, self._hits]
            for known in every:
                if ref in known:
                    known.setdefault(first, known[ref])
            self.terms.equals[ref] = first
            if not self._is_reference:
                self._shared.add(first)

    def pick(self, ref: int) -> Pick | None:
        """For a node that both sides share, and whose insides need not be looked at again."""
        if ref not in self._shared:
            return None
        diagrams, value, table = self.ranks.diagrams, self._values.get(ref), self._tables.get(ref)
        if value and value.is_finite:
            keys = [diagrams.nodes[it][0] for it in diagrams.below(value.pick)]
            is_plain = len(keys) == len(set(keys))  # the normal form of a maximum says more
            return None if is_plain else Pick(self._refs_of(keys), ())
        if table and (entries := self._entries(table)):
            results = [self.ranks.key_of(it) for _, it in entries if not it.struck]
            if len(known := [it for it in results if it is not None]) == len(entries):
                return Pick(self._refs_of(known), self._refs_of(dict(table.place.labels)))
        place = next((it for it in self._places.get(ref, ()) if it.value.is_finite), None)
        return Pick((), self._refs_of(dict(place.labels))) if place else None

    def _refs_of(self, keys: Iterable[int]) -> tuple[int, ...]:
        return tuple(self._key_refs[it] for it in set(keys))

    def _value(self, ref: int, type: Type) -> Value:
        if ref in self._values:
            return self._values[ref]
        if ref >= 0 and math.isinf(number := floats.decode_one(ref, type)):
            return Value(TRUE if number > 0 else FALSE)
        if (key := self.normaliser.identity(ref, type)) is None:
            raise _Unreadable
        if key not in self._keys:
            # The reference is taken to be defined. A key of the candidate's own must always be.
            if key[1] and not self._is_reference:
                raise _Unreadable
            self._are_total &= not key[1]
            self._key_refs.append(ref)
            self._keys[key] = Value(self.ranks.diagrams.node(len(self._keys)))
        if ref < 0:
            self._values[ref] = self._keys[key]
        return self._keys[key]

    def _float(self, ref: int, op: Operation, operands: tuple[int, ...]) -> None:
        result, type = None, op.type
        if only_changes_format(op):
            if operands[0] in self._tables:
                self._tables[ref] = self._tables[operands[0]]
            result = self._values.get(operands[0])
        elif op.name in ("min", "max"):
            if any(it >= 0 and math.isfinite(floats.decode_one(it, type)) for it in operands):
                return  # a clamp, which makes a key
            a, b = (self._value(it, type) for it in operands)
            result = self.ranks.joined(TRUE if op.name == "min" else FALSE, a, b)
        elif op.name == "select":
            result = self._chosen(ref, type, *operands)
        elif op.name == "add" and all(it in self._tables or it == 0 for it in operands):
            tables = [self._tables[it] for it in operands if it]
            if tables and (table := self._merged_tables(self._value(0, type), *tables)):
                self._tables[ref] = table
        if (table := self._tables.get(ref)) and (entries := self._entries(table)):
            labels = table.place.labels
            is_own = all(
                it.is_finite and (self.ranks.key_of(it), at) in labels for at, it in entries
            )
            result = table.place.value if is_own else None
        if result is not None:
            self._values[ref] = self.ranks.settled(result)

    def _test(self, truth: int, yes: int, no: int) -> tuple[Operation, tuple[int, ...], int, int]:
        """A condition's operation and the arms, with no negation."""
        op, operands = self.terms.parts(truth) if NODE <= truth < 0 else (None, ())
        if op is None:
            raise _Unreadable
        if op.name == "xor" and 1 in operands:
            return self._test(min(operands), no, yes)
        return op, operands, yes, no

    def _chosen(self, ref: int, type: Type, truth: int, yes: int, no: int) -> Value | None:
        test, sides, hit, miss = self._test(truth, yes, no)
        if test.name == "eq" and min(sides) in self._places and (index := max(sides)) >= 0:
            places, entry = self._places[min(sides)], self._value(hit, type)
            if entry.pick <= TRUE:
                rest = self._value(miss, type)
                return rest if rest == entry else self.ranks.struck(rest, places, index, entry.pick)
            table = self._tables.get(miss)
            if table is None or table.place not in places:
                table = _Table(places[0], frozenset(), self._value(miss, type))
            if table.place.value.is_finite and index not in dict(table.entries):
                self._tables[ref] = replace(table, entries=table.entries | {(index, entry)})
            return None
        a, b = self._value(yes, type), self._value(no, type)
        if a == b:
            return a
        cases = list(self._cases(self._connectives(truth), a, b, None))
        if len(results := {holds for *_, holds in cases}) == 1:  # as a test for NaN is
            return a if results.pop() else b
        outcomes = {(order, holds) for order, _, holds in cases if order}
        for neutral, sign in ((FALSE, 1), (TRUE, -1)):
            if all(holds == (order == sign) for order, holds in outcomes):
                return self.ranks.joined(neutral, a, b)
        return None

    def _table_of(self, zero: Value, first: _Table, second: _Table | None = None) -> _Table | None:
        second = second or replace(first, entries=frozenset())
        entries = first.entries | second.entries
        is_apart = len(dict(entries)) == len(first.entries) + len(second.entries)
        is_sum = first.place == second.place and first.default == second.default == zero
        return replace(first, entries=entries) if is_apart and is_sum else None

    def _entries(self, table: _Table) -> frozenset[tuple[int, Value]] | None:
        if len(table.entries) + 1 < len(table.place.labels):
            return None
        entries = dict(table.entries)
        return frozenset((at, entries.get(at, table.default)) for _, at in table.place.labels)

    def _connectives(self, truth: int) -> list[Step]:
        """A condition down to its comparisons, operands first."""
        budget = iter(range(_MOST_CONNECTIVES))

        def steps(ref: int) -> Iterator[Step]:
            if ref < NODE or next(budget, None) is None:
                raise _Unreadable
            op, operands = self.terms.parts(ref)
            for operand in operands if op.operands[-1] is PRED else ():
                yield from steps(operand) if operand < 0 else ()
            yield ref, op, operands

        return list(steps(truth))

    def _cases(
        self, steps: list[Step], a: Value, b: Value, indices: tuple[int, int] | None
    ) -> Iterator[tuple[int, int, bool]]:
        """How the values may compare, how their indices may, and whether the condition then holds.

        With no indices given, it is only known that all comparisons of integers are of one pair.
        """
        pairs = {
            own for _, op, own in steps if not (op.operands[0].is_float or op.operands[0] is PRED)
        }
        one, other, *_ = indices or min(pairs, default=(0, 0))
        lowest = 0 if a == b or b.pick == FALSE or a.pick == TRUE else -1
        highest = 0 if a == b or a.pick == FALSE or b.pick == TRUE else 1
        for order, index_order in itertools.product(range(lowest, highest + 1), (-1, 0, 1)):
            truths = {0: False, 1: True}
            for ref, op, operands in steps:
                type = op.operands[-1]
                if type is PRED and op.name in (*_LOGIC, "select"):
                    first, *rest = (truths[it] for it in operands)
                    truths[ref] = (
                        _LOGIC[op.name](first, *rest) if op.name in _LOGIC else rest[not first]
                    )
                    continue
                sides = [self._value(it, type) if type.is_float else it for it in operands]
                levels = {a: order, b: 0, one: index_order, other: 0}
                tests_for_nan = op.name == "unordered" or (sides[0] == sides[-1] and a != b)
                is_known = op.name in (*_TESTS, "unordered") and all(it in levels for it in sides)
                if not is_known or (tests_for_nan and self._is_reference and not self._are_total):
                    raise _Unreadable
                truths[ref] = op.name in _TESTS and _TESTS[op.name](*map(levels.__getitem__, sides))
            yield order, index_order, truths[steps[-1][0]]

    def _integer(self, ref: int, op: Operation, operands: tuple[int, ...]) -> None:
        if op.type is PRED:
            return
        places: list[Place] = []
        if op.name == "convert" and op.operands[0] is PRED:
            op, operands = select(op.type), (operands[0], 1, 0)
        is_widening = op.name == "convert" or (op.name == "pack" and not operands[1])
        if is_widening or (op.name == "extract" and not op.detail):
            places = self._places.get(operands[0], [])
        elif op.name == "add" and min(operands) in self._places and (shift := max(operands)) >= 0:
            places = [
                replace(it, labels=frozenset((key, at + shift) for key, at in it.labels))
                for it in self._places[min(operands)]
            ]
        elif op.name in ("min", "max"):
            places = self._first_hit(ref, op, operands)
        elif op.name == "select":
            hit = self._hit(op.type, *operands)
            places = self._note_hit(ref, op.type, *hit) if hit else list(self._winners(*operands))
        if places := [it for it in places if span(it.labels).stop <= op.type.sign]:
            self._places[ref] = list(dict.fromkeys(map(self.ranks.settled_place, places)))

    def _places_of(self, ref: int, value: Value) -> Iterator[Place]:
        if value.pick <= TRUE:
            yield Place(value, frozenset())
        elif ref >= 0 and (key := self.ranks.key_of(value)) is not None:
            yield Place(value, frozenset([(key, ref)]))
        else:
            yield from (it for it in self._places.get(ref, ()) if it.value == value)

    def _winners(self, truth: int, yes: int, no: int) -> Iterator[Place]:
        """The readings of a choice between two indices by a comparison of their values."""
        if not all(it >= 0 or it in self._places for it in (yes, no)):
            return
        steps = self._connectives(truth)
        sides = (
            self._value(it, op.operands[0])
            for _, op, own in steps
            if op.operands[0].is_float
            for it in own
        )
        if not 0 < len(values := list(dict.fromkeys(sides))) <= 2:
            return
        for a, b in dict.fromkeys([(values[0], values[-1]), (values[-1], values[0])]):
            for one, other in itertools.product(self._places_of(yes, a), self._places_of(no, b)):
                if (labels := self.ranks.union(one.labels, other.labels)) is None:
                    continue
                cases = list(self._cases(steps, a, b, (yes, no)))
                yield from self._picks(cases, one, other, labels)

    def _picks(
        self, cases: list[tuple[int, int, bool]], one: Place, other: Place, labels: Labels
    ) -> Iterator[Place]:
        ours, theirs = span(one.labels), span(other.labels)
        may_tie = {-1: ours[0] < theirs[-1], 0: False, 1: ours[-1] > theirs[0]}
        is_finite = bool(one.labels and other.labels)
        for (neutral, sign), tie in itertools.product(((FALSE, 1), (TRUE, -1)), (-1, 1)):
            is_right = all(
                holds == ((order or tie * index_order) == sign)
                for order, index_order, holds in cases
                if order or (is_finite and may_tie[index_order])
            )
            value = self.ranks.joined(neutral, one.value, other.value)
            if is_right and value is not None and {one.tie, other.tie} <= {0, tie}:
                yield Place(value, labels, tie * (len(labels) > 1))

    def _hit(self, type: Type, truth: int, yes: int, no: int) -> tuple[Hits, int, int] | None:
        """For a choice of an index if its key is the best. With that index, and the other arm."""
        test, sides, index, other = self._test(truth, yes, no)
        is_fit = 0 <= index < type.sign and (other >= 0 or other in self._hits)
        if not (is_fit and test.name == "eq" and test.operands[0].is_float):
            return None
        default = other if other >= 0 else self._hits[other].default
        values = [self._value(it, test.operands[0]) for it in sides]
        for item, best in (values, values[::-1]):
            if best.is_finite and self.ranks.key_of(best) is None:
                if item.pick <= TRUE:
                    return Hits(best, frozenset(), frozenset(), default), index, other
                if (key := self.ranks.key_of(item)) is not None:
                    own = Hits(best, frozenset([item]), frozenset([(key, index)]), default)
                    return own, index, other
        return None

    def _note_hit(self, ref: int, type: Type, own: Hits, index: int, other: int) -> list[Place]:
        """A compiler turns the least of two such choices into one within the other."""
        if other >= 0:
            self._hits[ref] = own
            return []
        rest, type = self._hits[other], SIGNED[type.bits]
        others = [at for _, at in rest.labels]
        if index <= min([*others, type.signed_value(rest.default)]):
            return self._merge(ref, binary("min", type), own, rest)
        if index >= max([*others, type.signed_value(rest.default)]):
            return self._merge(ref, binary("max", type), own, rest)
        return []

    def _merge(self, ref: int, op: Operation, one: Hits, other: Hits) -> list[Place]:
        if (both := self._merged_hits(op, one, other)) is None:
            return []
        self._hits[ref], places = both
        return places

    def _first_hit(self, ref: int, op: Operation, operands: tuple[int, ...]) -> list[Place]:
        if not (some := self._hits.get(min(operands))):
            return []
        other = self._hits.get(max(operands), some if max(operands) == some.default else None)
        return self._merge(ref, op, some, other) if other else []
