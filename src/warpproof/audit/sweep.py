"""One pass over a graph, which gives each node its value in some domain."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from warpproof.audit.schedule import SEGMENT, Batch, is_local, segments
from warpproof.graph.arrays import distinct
from warpproof.graph.refs import BITS, INDEX_BITS, INDEX_MASK, INPUT, NODE, REFS, is_node, source_of
from warpproof.graph.store import BOX, Source, Store
from warpproof.ir.operations import OPERATIONS, Operation
from warpproof.ir.types import Lanes, Type
from warpproof.runtime import paging

_RING = 2 * SEGMENT


class Domain(Protocol):
    """What a value is. An array has a row for each node, and the domain chooses its columns."""

    def empty(self, count: int) -> Lanes: ...

    def inputs(self, refs: Lanes, source: Source) -> Lanes: ...

    def gather(self, first: int, source: Source, offsets: Lanes) -> Lanes:
        """The elements of an input at these byte offsets. `first` is its first ref."""

    def constants(self, bits: Lanes, type: Type) -> Lanes: ...

    def reinterpret(self, values: Lanes, source: Type, target: Type) -> Lanes: ...

    def apply(self, op: Operation, *operands: Lanes) -> Lanes:
        """A dot product's operands are two arrays of vectors, and the addends."""


class Sweep:
    def __init__(self, graph: Store, domain: Domain, rounds_constants: bool = False) -> None:
        """With `rounds_constants`, a node that depends on no input has the hardware's value."""
        self.graph, self.domain, self.rounds_constants = graph, domain, rounds_constants
        self._types = list(dict.fromkeys(op.type.storage for op in OPERATIONS))

    def run(self, roots: Lanes, check: Callable[[], None]) -> "Sweep":
        """Afterwards the roots can be read. `check` may raise, to end the pass."""
        graph, wanted = self.graph, distinct(roots[is_node(roots)] & INDEX_MASK)
        end = int(wanted.max(initial=0)) + 1
        # Where every value is soon dead, they share a ring, and only the roots get their own rows.
        has_ring = end > 2 * _RING and is_local(graph, end)
        self._mask = _RING - 1 if has_ring else INDEX_MASK
        whole = self.domain.empty(end), np.zeros(end, np.uint8)
        ring = self.domain.empty(_RING * has_ring), np.zeros(_RING * has_ring, np.uint8)
        self._values, self._kinds = ring if has_ring else whole
        if end > SEGMENT:
            paging.prepare([self._values, self._kinds])
        for begin, batches in segments(graph, end):
            for number, batch in enumerate(batches):
                self._store(batch)
                if not number % 64:
                    check()
            own = wanted[slice(*wanted.searchsorted([begin, begin + SEGMENT * has_ring]))]
            for kept, passing in zip(whole, ring):
                kept[own] = passing[own & self._mask]
        (self._values, self._kinds), self._mask = whole, INDEX_MASK
        return self

    def _store(self, batch: Batch) -> None:
        rows: Batch
        if isinstance(batch, slice):
            first = batch.start
            rows = slice(start := first & self._mask, start + batch.stop - first)
        else:
            first, rows = batch[0], batch & self._mask
        op = OPERATIONS[self.graph.codes[first]]
        self._values[rows] = self._evaluate(op, batch)
        self._kinds[rows] = self._types.index(op.type.storage)
        if self.rounds_constants and (bits := self.graph.hardware[batch]).any():
            rounded = self.domain.constants(bits, op.type.storage)
            self._values[rows] = np.where(bits[:, None], rounded, self._values[rows])

    def _evaluate(self, op: Operation, batch: Batch) -> Lanes:
        graph, domain = self.graph, self.domain
        if not op.operands:
            return domain.constants(graph.hardware[batch], BOX.type)
        if op.name == "dot":
            length = len(op.operands) // 2
            left, right, addends = (column[batch] for column in graph.columns)
            vectors = (
                self._vectors(offsets, length, op.operands[at])
                for offsets, at in ((left, 0), (right, length))
            )
            return domain.apply(op, *vectors, self.read(addends, op.operands[-1]))
        operands = [self.read(refs[batch], type) for refs, type in zip(graph.columns, op.operands)]
        if op.name != "gather":
            return domain.apply(op, *operands)
        source = graph.sources[op.detail]
        found = domain.gather(INPUT + (op.detail << INDEX_BITS), source, *operands)
        return self._as_type(found, source.type.storage, op.type.storage)

    def _vectors(self, offsets: Lanes, length: int, type: Type) -> Lanes:
        """Each is read once, though many products share it."""
        low, high = offsets.item(offsets.argmin()), offsets.item(offsets.argmax())
        if high - low < 4 * len(offsets):  # they lie close together, which saves sorting them
            places, numbers = offsets - low, np.zeros(high - low + 1, REFS)
            numbers[places] = 1
            starts = np.flatnonzero(numbers)
            numbers[starts] = np.arange(len(starts))
            starts, which = starts + low, numbers.take(places)
        else:
            starts, which = np.unique(offsets, return_inverse=True)
        values = self.read(self.graph.vectors[(starts[:, None] + np.arange(length)).ravel()], type)
        return np.asarray(values.reshape(len(starts), length, -1).take(which, axis=0))

    def _as_type(self, values: Lanes, source: Type, target: Type) -> Lanes:
        return values if source is target else self.domain.reinterpret(values, source, target)

    def read(self, refs: Lanes, type: Type) -> Lanes:
        """The values of refs of any kind, as this type."""
        low, high, type = refs.item(refs.argmin()), refs.item(refs.argmax()), type.storage
        if low >= 0:
            return self.domain.constants(refs.view(BITS), type)
        if low >= NODE and high < 0:
            indices = refs & self._mask
            if (groups := self._kinds.take(indices)).tobytes().count(groups.item(0)) == len(refs):
                values = self._values.take(indices, axis=0)
                return self._as_type(values, self._types[groups.item(0)], type)
        elif high < INPUT:  # undefined, and so on a path that is not taken
            return self.domain.constants(np.zeros(len(refs), BITS), type)
        elif high < NODE and source_of(low) == source_of(high):
            source = self.graph.sources[source_of(low)]
            return self._as_type(self.domain.inputs(refs, source), source.type.storage, type)
        elif low >= NODE:  # constants among nodes, as a rule zeros of padding
            values = self.read(np.where(refs < 0, refs, low), type)
            at = np.flatnonzero(refs >= 0)
            values[at] = self.read(refs[at], type)
            return values
        else:
            groups = np.where(refs >= NODE, refs >= 0, source_of(refs).clip(-1) + 3)
        values = self.domain.empty(len(refs))
        for group in np.flatnonzero(np.bincount(groups)).tolist():
            at = np.flatnonzero(groups == group)
            values[at] = self.read(refs[at], type)
        return values


def cone(graph: Store, roots: list[int]) -> tuple[Store, Lanes]:
    """A graph with only what some values need, and their refs in it."""
    found, pending = {0}, list(roots)
    while pending:
        if NODE <= (ref := pending.pop()) < 0 and ref & INDEX_MASK not in found:
            found.add(ref & INDEX_MASK)
            pending += graph.parts(ref)[1]
    kept = np.array(sorted(found))

    def renumbered(refs: Lanes) -> Lanes:
        indices = kept.searchsorted(refs & INDEX_MASK).clip(max=len(kept) - 1)
        return np.where(is_node(refs), NODE + indices, refs)

    part, columns = Store(), [renumbered(column[kept]) for column in graph.columns]
    vectors = renumbered(graph.vectors[: graph.vectors_size])
    part.adopt(graph.codes[kept], columns, graph.hardware[kept], vectors)
    part.sources = graph.sources
    return part, renumbered(np.array(roots, REFS))
