"""Sums up each vector of a dot product that is a piece of an input, as a row or a column is.

Such a vector has a *pattern*: its input, how each element is converted, its constants, and how far
each element is from the first. Two vectors with one pattern are the same but for a shift.
"""

import numpy as np

from warpproof.graph.arrays import distinct
from warpproof.graph.refs import INDEX_BITS, INDEX_MASK, REFS, is_input, is_node, source_of
from warpproof.graph.store import Store
from warpproof.ir.operations import OPERATIONS, only_changes_format
from warpproof.ir.types import Lanes

_MOST_CONVERSIONS, _MOST_PATTERNS = 2, 1 << 14
_CELLS_AT_ONCE = 1 << 16


class Patterns:
    def __init__(self, graph: Store) -> None:
        self.graph, self._scanned = graph, 0
        self.signatures = np.zeros(0, REFS)
        """At a vector's offset: its pattern, above the index of its first element. Or else 0."""
        self._numbers: dict[bytes, int] = {}
        self._kinds = [(0, 0)]
        """For each pattern its length, and the first ref of its input or else 0."""

    def stand_in(self, offset: int, length: int) -> int | None:
        """The ref of its first element, or its signature if it has only constants."""
        signature: int = self.signatures.item(offset)
        own, start = self._kinds[signature >> INDEX_BITS]
        return None if own != length else start + (signature & INDEX_MASK) if start else signature

    def catch_up(self) -> None:
        graph, fresh = self.graph, slice(self._scanned, self.graph.size)
        self._scanned = graph.size
        if len(self.signatures) < graph.vectors_size:
            known, self.signatures = self.signatures, np.zeros(len(graph.vectors), REFS)
            at = np.flatnonzero(known)
            self.signatures[at] = known[at]
        lengths = np.array([len(op.operands) // 2 * (op.name == "dot") for op in OPERATIONS], "i4")
        at_offset = np.zeros(graph.vectors_size, "i4")
        for start in range(fresh.start, fresh.stop, _CELLS_AT_ONCE):
            span = slice(start, min(start + _CELLS_AT_ONCE, fresh.stop))
            own = lengths.take(graph.codes[span])
            dots = slice(None) if own.all() else own.nonzero()
            for column in graph.columns[:2]:
                at_offset[column[span][dots]] = own[dots]
        offsets = np.flatnonzero(at_offset)
        for length in distinct(at_offset[offsets]).tolist():
            alike, step = offsets[at_offset[offsets] == length], 1 + _CELLS_AT_ONCE // length
            for start in range(0, len(alike), step):
                self._describe(alike[start : start + step], length)

    def _describe(self, offsets: Lanes, length: int) -> None:
        graph = self.graph
        if len(self._kinds) > _MOST_PATTERNS:
            return
        refs = graph.vectors[offsets[:, None] + np.arange(length)]
        converts, codes = np.array(list(map(only_changes_format, OPERATIONS))), np.zeros_like(refs)
        for _ in range(_MOST_CONVERSIONS):
            if not is_node(refs).any():
                break
            own = graph.codes_of(refs)
            own *= converts[own]
            refs = np.where(own, graph.columns[0].take(refs & INDEX_MASK, mode="clip"), refs)
            codes = codes << 16 | own
        first = refs.min(axis=1).clip(max=0)
        is_constant = refs >= 0
        is_plain = (is_constant | ((refs ^ first[:, None]) >> INDEX_BITS == 0)).all(axis=1)
        # A cut edits nodes into conversions of an unbounded input, and later takes that back.
        is_real = np.array([it.is_bounded for it in graph.sources] + [False])
        is_plain &= (first == 0) | is_real[np.where(is_input(first), source_of(first), -1)]
        indices = first & INDEX_MASK
        shapes = np.hstack([np.where(is_constant, refs, refs - indices[:, None]), codes])[is_plain]
        if not len(shapes):
            return
        is_new = np.append(True, (shapes[1:] != shapes[:-1]).any(axis=1))
        starts = (first - indices)[is_plain][is_new].tolist()
        numbers = np.array(list(map(self._number, shapes[is_new], starts)))[np.cumsum(is_new) - 1]
        self.signatures[offsets[is_plain]] = numbers << INDEX_BITS | indices[is_plain]

    def _number(self, shape: Lanes, start: int) -> int:
        number = self._numbers.setdefault(shape.tobytes(), len(self._kinds))
        if number == len(self._kinds):
            self._kinds.append((len(shape) // 2, start))
        return number
