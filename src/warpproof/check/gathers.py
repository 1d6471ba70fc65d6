"""Shows that reads at indices from the inputs stay in bounds.

A reference, or a kernel by itself, may need its indices to be in a range, which is then part of the
verdict's scope. A candidate may need only what the reference needs too.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec import Struct

from warpproof.check import obligations
from warpproof.check.context import Context
from warpproof.exec.record import Gather, Obligation, Record
from warpproof.findings import Finding
from warpproof.graph.refs import INDEX_MASK, NODE, REFS, is_input, source_of
from warpproof.graph.traversal import walk
from warpproof.ir.operations import binary, is_arithmetic_on_floats, select
from warpproof.ir.types import PRED, U64, Lanes
from warpproof.prove.index_ranges import (
    Range,
    Reads,
    down_to_indices,
    source_of_index,
    whole_range,
)
from warpproof.prove.prover import Prover

_READS_IN_QUERY = 64
_MOST_NAMED = 3


class _Read(Struct):
    gather: Gather
    position: int
    fault: int
    """The condition under which it is one."""
    stray: int
    """The same, for its bounds alone."""
    has_floats: bool = False


_Owed = tuple[list[_Read], list[int]]
"""Reads, with the premises under which none may be a fault."""


class _Group(Struct):
    """The reads that depend on the same indices."""

    reads: list[_Read] = []
    names: dict[int, int] = {}
    """Each index, with the one ref that stands for all that equal it."""
    has_floats: bool = False


class Gathers:
    """Leaves its obligations in the record."""

    def __init__(self, record: Record, prover: Prover) -> None:
        self.record, self.prover, self.graph = record, prover, record.graph
        self._ranges: dict[int, Range] = {}
        self._guesses: dict[object, list[Range]] = {}
        self._reference: list[_Group] = []

    def check_alone(self, gathers: list[Gather], is_reference: bool) -> str:
        """Gives the ranges that are needed, in words."""
        self._reference = self._grouped(gathers)
        for group in self._reference:
            if not group.has_floats:
                self._guess(group)
        owed = []
        for group in self._reference:
            if group.has_floats and is_reference:
                name = group.reads[0].gather.name
                self.record.assume(f"the indices that the reference computes are within `{name}`")
            else:
                owed.append((group.reads, self._in_range(group)))
        for reads, number in self._unproved(owed):
            self._oblige(reads, owed[number][1])
        if any(it.missed is not None for it in gathers):
            self._narrow()
        return self._described()

    def check_candidate(self, gathers: list[Gather]) -> None:
        theirs = [read.fault for group in self._reference for read in group.reads]
        shapes = set(self.record.shapes.of(np.array(theirs, REFS)).tolist()) if theirs else set()
        users: dict[int, list[int]] = defaultdict(list)
        for number, group in enumerate(self._reference):
            for ref in self._inputs_under(group):
                users[ref].append(number)
        owed = []
        for group in self._grouped(gathers):
            own = self.record.shapes.of(np.array([it.fault for it in group.reads], REFS)).tolist()
            if reads := [read for read, shape in zip(group.reads, own) if shape not in shapes]:
                numbers = sorted({it for ref in self._inputs_under(group) for it in users[ref]})
                owed.append((reads, [self._reference[it].reads for it in numbers]))
        # The reference's first and last reads are as a rule enough, and make smaller queries.
        half = _READS_IN_QUERY // 2
        ends = [
            (reads, [self._none_of(it[:half] + it[half:][-half:]) for it in related])
            for reads, related in owed
        ]
        for reads, number in self._unproved(ends):
            self._oblige(reads, [self._none_of(it) for it in owed[number][1]])

    def _grouped(self, gathers: list[Gather]) -> list[_Group]:
        """In the order in which they ran, so a gathered index comes before its users."""
        terms, shapes = self.prover.terms, self.record.shapes
        groups: dict[frozenset[int], _Group] = {}
        indices: dict[int, frozenset[int]] = {}
        floats: set[int] = set()
        for read in (it for gather in gathers for it in self._reads(gather)):
            self.record.budget.check()
            roots = [read.fault, read.gather.offsets.item(read.position)]
            for ref, operation, operands in walk(partial(down_to_indices, terms), roots, indices)[
                0
            ]:
                parts = (indices.get(it, [it] * bool(is_input(it))) for it in operands)
                is_gather = operation.name == "gather"
                indices[ref] = frozenset([ref] if is_gather else ()).union(*parts)
                if is_arithmetic_on_floats(operation) or not floats.isdisjoint(operands):
                    floats.add(ref)
            own = sorted(indices.get(read.fault, ()))
            names = dict(zip(own, shapes.of(np.array(own, REFS)).tolist())) if own else {}
            group = groups.setdefault(frozenset(names.values()), _Group())
            group.reads.append(read)
            group.names |= names
            read.has_floats = read.fault in floats
            group.has_floats |= read.has_floats or not names
        return list(groups.values())

    def _reads(self, gather: Gather) -> Iterator[_Read]:
        graph, count = self.graph, len(gather.offsets)
        offsets, paths = graph.as_value(gather.offsets), graph.as_value(gather.paths)
        room = gather.size - gather.total
        is_outside = graph.apply(binary("lt", U64), room, offsets) if room >= 0 else 1
        if gather.missed is not None:
            is_outside = graph.either(is_outside, graph.as_value(gather.missed))
        addresses = graph.apply(binary("add", U64), offsets, gather.base % gather.alignment)
        rest = graph.apply(binary("and", U64), addresses, gather.alignment - 1)
        is_askew = graph.negation(graph.apply(binary("eq", U64), rest, 0))
        faults, strays = (
            graph.as_refs(graph.both(paths, condition), count).tolist()
            for condition in (graph.either(is_outside, is_askew), is_outside)
        )
        # What is behind a branch on an undefined value has no range.
        is_tainted = self.record.poison.is_tainted(np.array(faults, REFS))
        reads = list(map(partial(_Read, gather), range(count), faults, strays))
        self._oblige([it for it, tainted in zip(reads, is_tainted) if tainted], [])
        return (it for it, tainted in zip(reads, is_tainted) if it.fault and not tainted)

    def _inputs_under(self, group: _Group) -> list[int]:
        return [it for it in walk(self.graph.parts, group.names)[1] if it < NODE]

    def _guess(self, group: _Group) -> None:
        offsets = [it.gather.offsets.item(it.position) for it in group.reads]
        reads = Reads(self.prover.terms, [it.fault for it in group.reads], offsets, group.names)
        known = [self._ranges.get(it, whole_range(type)) for it, type in reads.types.items()]
        if (key := (reads.form(), *known)) not in self._guesses:
            self.record.budget.check()
            self._guesses[key] = reads.ranges(known)
        for (index, type), guess in zip(reads.types.items(), self._guesses[key]):
            if guess != whole_range(type):
                self._ranges[index] = guess

    def _in_range(self, group: _Group) -> list[int]:
        """A condition for each index under the group that has a range, the innermost first."""
        graph, terms = self.graph, self.prover.terms
        steps, uses = walk(graph.parts, group.names)
        refs = sorted(it for it in uses if it < NODE)
        refs += [ref for ref, operation, _ in steps if operation.name == "gather"]
        conditions = []
        for ref, name in zip(refs, self.record.shapes.of(np.array(refs, REFS)).tolist()):
            if name in self._ranges:
                type = graph.sources[source_of_index(terms, ref)].type
                low, high = (it & type.mask for it in self._ranges[name])
                below, above = (
                    graph.apply(binary("lt", type), *it) for it in ((ref, low), (high, ref))
                )
                conditions.append(graph.negation(graph.either(below, above)))
        return conditions

    def _none_of(self, reads: list[_Read]) -> int:
        return int(self.graph.negation(self._any([it.fault for it in reads])))

    def _any(self, conditions: list[int]) -> int:
        refs = np.array(conditions, REFS)
        while len(refs) > 1:
            half = len(refs) // 2
            merged = self.graph.on_refs(binary("or", PRED), refs[:half], refs[half : 2 * half])
            refs = np.append(merged, refs[2 * half :])
        return refs.item()

    def _given(self, premises: list[int], conditions: Lanes) -> Lanes:
        """By `select`, since a gather has no value where an earlier premise fails."""
        for premise in reversed(premises):
            holds = np.full(len(conditions), premise)
            conditions = self.graph.on_refs(select(PRED), holds, conditions, 0 * holds)
        return conditions

    def _unproved(self, owed: list[_Owed]) -> list[tuple[list[_Read], int]]:
        """Asks about many reads at once. Gives those that are left, each with its place."""
        self.record.budget.stage = lambda: "deciding whether gathers stay in bounds"
        chunks = [
            (reads[at : at + _READS_IN_QUERY], number)
            for number, (reads, _) in enumerate(owed)
            for at in range(0, len(reads), _READS_IN_QUERY)
        ]
        faults = [np.array([self._any([it.fault for it in reads])]) for reads, _ in chunks]
        given = [self._given(owed[number][1], it) for (_, number), it in zip(chunks, faults)]
        conditions = np.concatenate([np.zeros(0, REFS), *given])
        outcome = self.prover.decide_all(0 * conditions, conditions, PRED, most_undecided=1)
        left = [] if outcome.position is None else [outcome.position]
        left += np.flatnonzero(outcome.is_open).tolist()
        if self.record.checks_floats:  # what holds over the reals may fail with rounding
            left += [
                at for at, (reads, _) in enumerate(chunks) if any(it.has_floats for it in reads)
            ]
        return [chunks[at] for at in dict.fromkeys(left)]

    def _oblige(self, reads: list[_Read], premises: list[int]) -> None:
        for is_stray in (True, False) if reads else ():
            faults = np.array([it.stray if is_stray else it.fault for it in reads], REFS)
            finding = partial(_finding, reads, is_stray)
            self.record.obligations.append(Obligation(self._given(premises, faults), finding))

    def _narrow(self) -> None:
        """A gather has no value out of range. A scatter has, so its whole input must keep to it."""
        by_source: dict[int, list[Range]] = defaultdict(list)
        for index, span in self._ranges.items():
            by_source[source_of(index)] += [span] * (index < NODE)
        for number, spans in by_source.items():
            if spans and len(set(spans)) == 1 and len(spans) == self.graph.sources[number].length:
                source = self.graph.sources[number]
                source.needed = source.needed if source.limits else spans[0]

    def _described(self) -> str:
        terms, sources = self.prover.terms, self.graph.sources
        by_source: dict[int, dict[int, Range]] = defaultdict(dict)
        for index, span in self._ranges.items():
            by_source[source_of_index(terms, index)][index] = span
        phrases = []
        for number, spans in by_source.items():
            source = sources[number]
            if len(set(spans.values())) > 1 and len(spans) <= _MOST_NAMED and max(spans) < NODE:
                names = [source.element(it & INDEX_MASK) for it in spans]
                phrases += [
                    f"`{name}` from {low} to {high}"
                    for name, (low, high) in zip(names, spans.values())
                ]
            else:
                lows, highs = zip(*spans.values())
                phrases.append(f"`{source.name}` from {max(lows)} to {min(highs)}")
        return " and ".join(phrases)


def _finding(reads: list[_Read], is_stray: bool, at: int) -> Finding:
    gather, event = reads[at].gather, reads[at].gather.event(reads[at].position)
    if not is_stray:
        message = f"a gather from `{gather.name}` is not aligned to {gather.alignment} bytes"
        return Finding("misaligned", message, (event,))
    length = gather.size // gather.width
    message = f"an index from the inputs leaves `{gather.name}`, which has {length:,} elements"
    return Finding("out-of-bounds", message, (event,))


def check_sides(context: Context, sides: list[list[Gather]], has_reference: bool) -> str:
    """The reference's come first. Gives the ranges that they need, in words."""
    check, ranges = Gathers(context.record, context.prover), ""
    for number, gathers in enumerate(sides):
        context.report.side = ("candidate" if number else "reference") if has_reference else None
        if number:
            check.check_candidate(gathers)
        elif ranges := check.check_alone(gathers, has_reference):
            context.record.assume(f"indices are in range: {ranges}")
        obligations.discharge(context.record, context.prover)
    return ranges
