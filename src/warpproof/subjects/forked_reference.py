"""Runs a case's reference on a second core, and takes over what it computed.

Only a run with nothing to report is taken over. After any other, the reference runs again here.
"""

import pickle
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from warpproof.check.context import Context
from warpproof.check.outputs import Output
from warpproof.graph.delta import Delta
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes
from warpproof.runtime.fork import forked

Written = list[tuple[Lanes, Output]]
"""For each array, the elements that a side wrote."""
_MOST_NODES, _MOST_NODES_A_SECOND = 4e6, 16e6
"""A larger or faster run is busy with memory, so copying it would cost as much as running it."""


class _Result(Struct):
    delta: Delta
    written: Written
    remarks: list[dict[str, None]]
    visits: list[list[int]]


@contextmanager
def forked_reference(
    context: Context, programs: list[Program], run: Callable[[], Written]
) -> Iterator[Callable[[], Written | None]]:
    graph, record, mark = context.graph, context.record, Delta.mark(context.graph)

    def remarks() -> list[dict[str, None]]:
        return [record.assumptions, record.warnings, record.notes]

    def work(pipe: BinaryIO, end_with_owner: Callable[[], None]) -> None:
        started = time.process_time()

        def watch(_: str) -> None:
            end_with_owner()
            nodes = graph.size + graph.vectors_size // 3
            if nodes > min(_MOST_NODES, _MOST_NODES_A_SECOND * (time.process_time() - started)):
                raise MemoryError

        context.budget.progress, context.prover.has_other_means = watch, False
        written = run()
        if written and not (record.doubt or context.prover.readings):
            visits = [counts for _, _, counts in record.visits]
            result = _Result(Delta.since(graph, mark), written, remarks(), visits)
            pickle.dump(result, pipe, protocol=5)

    def take_over() -> Written | None:
        try:
            result: _Result = pickle.load(answer())  # from a copy of this very process
        except (EOFError, pickle.UnpicklingError):
            return None
        if (moved := result.delta.add_to(graph)) is None:
            return None
        record.visits[:0] = [("the reference", *own) for own in zip(programs, result.visits)]
        record.assumptions, record.warnings, record.notes = (
            theirs | own for theirs, own in zip(result.remarks, remarks())
        )
        return [
            (indices, replace(own, values=moved(own.values), unwritten=moved(own.unwritten)))
            for indices, own in result.written
        ]

    with forked(work, context.budget.check) as answer:
        yield take_over
