"""What some values need of a graph, laid out to be evaluated on many inputs at once."""

from collections.abc import Callable, Container, Sequence
from itertools import groupby

import numpy as np
from msgspec import Struct

from warpproof.graph.refs import BITS, INDEX_BITS, INPUT, NODE, REFS, source_of
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import Parts, Step, walk
from warpproof.ir import floats
from warpproof.ir.operations import Operation, reads_a_float
from warpproof.ir.types import Lanes, Type
from warpproof.runtime.budget import check_watching

Arithmetic = Callable[..., Lanes]
_MOST_GATHERED = 1 << 12
"""Of an array that is read at computed indices. Past them it has no value."""


class _Batch(Struct):
    """Adjacent rows of one operation, whose operands are all in earlier batches."""

    op: Operation
    rows: slice
    operands: list[Lanes]


class Tape:
    """A table has a row for each input, node and constant, and a column for each sample."""

    def __init__(
        self, terms: Terms, roots: Sequence[int], type: Type, leaves: Container[int] = ()
    ) -> None:
        """The roots have been read as the type. The nodes in `leaves` count as inputs."""
        self.terms, self.type = terms, type
        order, uses = walk(terms.parts, roots, leaves)
        inputs = {ref for ref in uses if ref < NODE or ref in leaves}
        for number in {op.detail for _, op, _ in order if op.name == "gather"}:
            first, length = INPUT + (number << INDEX_BITS), terms.graph.sources[number].length
            inputs.update(range(first, first + min(length, _MOST_GATHERED)))
        self.inputs = np.array(sorted(inputs), REFS)
        levels: dict[int, int] = {}
        for ref, _, operands in order:
            levels[ref] = 1 + max([levels.get(operand, 0) for operand in operands])
        self.steps = sorted(order, key=lambda step: (levels[step[0]], step[1].code))
        refs = [*self.inputs.tolist(), *(ref for ref, _, _ in self.steps)]
        self.rows = {ref: row for row, ref in enumerate(refs)}
        self.constants: dict[tuple[int, Type], int] = {}
        """The row of each, by its bits and type."""
        groups = groupby(self.steps, lambda step: (levels[step[0]], step[1]))
        self._batches = [self._batch(op, list(steps)) for (_, op), steps in groups]
        self.roots = np.array([self.row(ref, type) for ref in roots])
        self._literals = np.array([_value(*constant) for constant in self.constants])
        self.has_floats = any(it.op.type.is_float or reads_a_float(it.op) for it in self._batches)
        self.cost = len(refs) + sum(len(operands) for _, _, operands in order)
        """Of one column, in cells that are read or written."""

    def row(self, ref: int, type: Type) -> int:
        if ref < 0:
            return self.rows[ref]
        return self.constants.setdefault((ref, type.storage), len(self.rows) + len(self.constants))

    def _batch(self, op: Operation, steps: list[Step]) -> _Batch:
        check_watching()
        rows, first = self.rows, self.rows[steps[0][0]]
        table = np.array(
            [
                [rows[ref] if ref < 0 else self.row(ref, t) for ref, t in zip(refs, op.operands)]
                for _, _, refs in steps
            ]
        )
        half = table.shape[1] // 2
        operands = (
            [table[:, :half], table[:, half:-1], table[:, -1]] if op.name == "dot" else table.T
        )
        return _Batch(op, slice(first, first + len(steps)), list(operands))

    def parts(self, ref: int) -> Parts:
        return self.steps[self.rows[ref] - len(self.inputs)][1:]

    def step_at(self, row: int) -> Step | None:
        return (
            self.steps[row - len(self.inputs)] if len(self.inputs) <= row < len(self.rows) else None
        )

    def by_source(self) -> list[tuple[int, slice]]:
        """Each input array's number, with its rows."""
        numbers = source_of(self.inputs)
        starts = np.flatnonzero(np.diff(numbers, prepend=-1)).tolist()
        ends = [*starts[1:], len(numbers)]
        return [(numbers.item(start), slice(start, end)) for start, end in zip(starts, ends)]

    def run(self, inputs: Lanes, arithmetic: Arithmetic) -> Lanes:
        table = np.empty((len(self.rows) + len(self.constants), inputs.shape[1]))
        table[: len(inputs)], table[len(self.rows) :] = inputs, self._literals[:, None]
        with np.errstate(all="ignore"):
            for batch in self._batches:
                operands = [table.take(rows, axis=0) for rows in batch.operands]
                if batch.op.name == "gather":
                    table[batch.rows] = self._gathered(batch.op, table, *operands)
                else:
                    table[batch.rows] = arithmetic(batch.op, *operands)
        return table

    def _gathered(self, op: Operation, table: Lanes, offsets: Lanes) -> Lanes:
        source = self.terms.graph.sources[op.detail]
        indices = offsets.view(BITS) // max(source.type.bits // 8, 1)
        is_inside = indices < min(source.length, _MOST_GATHERED)
        rows = self.rows[INPUT + (op.detail << INDEX_BITS)] + (indices * is_inside).view(REFS)
        return np.where(
            is_inside, np.take_along_axis(table, rows, 0), np.nan if op.type.is_float else 0
        )


def _value(bits: int, type: Type) -> float:
    return (
        floats.decode_one(bits, type) if type.is_float else np.array(bits, BITS).view(float).item()
    )
