"""What each side left in an array, with the unwritten and the undefined taken out."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from warpproof.exec.record import Obligation, Record
from warpproof.exec.run import Side
from warpproof.exec.storage.cells import Paged
from warpproof.findings import Event, Finding, Location, Stop
from warpproof.graph.refs import REFS, origin_of
from warpproof.graph.terms import Terms
from warpproof.ir.types import TYPES, Lanes, Type
from warpproof.launch.model import CALL_MARK, Array

Writer = Callable[[int], Location | None]
"""Where the element at a flat index was last written."""


class Output(Struct):
    values: Lanes
    unwritten: Lanes
    """For each element of an `out` array, the condition under which it keeps no value."""
    is_known: Lanes
    """False where a block that did not run may have a say."""
    writer: Writer

    def only(self, chosen: Lanes) -> "Output":
        return Output(
            self.values[chosen], self.unwritten[chosen], self.is_known[chosen], self.writer
        )


class Pair(Struct):
    """The elements of an array that either side writes."""

    array: Array
    indices: Lanes
    reference: Output
    candidate: Output

    @property
    def name(self) -> str:
        """The array's, whichever call it belongs to."""
        return self.array.name.rstrip(CALL_MARK)

    @property
    def type(self) -> Type:
        """For an array that declares one."""
        return TYPES[self.array.type or ""]

    @property
    def goals(self) -> Lanes:
        """The refs of the two sides, as rows."""
        return np.stack([self.reference.values, self.candidate.values])

    def known(self, most: int = 0) -> "Pair":
        """The elements that no block outside the check has a say in, or the first so many."""
        return self.only(
            np.flatnonzero(self.reference.is_known & self.candidate.is_known)[: most or None]
        )

    def only(self, at: Lanes) -> "Pair":
        return Pair(self.array, self.indices[at], self.reference.only(at), self.candidate.only(at))


class Members(Struct):
    """The tiles of one class."""

    own: Lanes
    """The representative's elements."""
    starts: Lanes
    """Where each tile starts, in the order in which the array lies in memory."""
    shifts: dict[int, Lanes]
    """For each input, by its number, how far it is shifted for each tile."""
    order: tuple[int, ...]
    """That of the axes in memory."""
    elements: Callable[[Lanes], Lanes]
    """From some starts to those tiles' elements, with a row for each."""


def element_type(terms: Terms, array: Array, *values: Lanes) -> Type:
    """The declared type, or else the one that the values stored in the array have."""
    if array.type:
        return TYPES[array.type]
    samples = [ref for refs in values for ref in refs[refs < 0][:2].tolist()]
    return terms.natural_type(samples, 8 * array.width)


def written_elements(side: Side, array: Array) -> Lanes:
    storage = side.arrays[array.name]
    return storage.written_elements() if isinstance(storage, Paged) else np.zeros(0, REFS)


def read_output(side: Side, array: Array, indices: Lanes) -> Output:
    storage, first = side.arrays[array.name], side.inputs.firsts.get(array.name, 0)
    own = indices + first if array.kind == "out" else np.zeros_like(indices)
    if not isinstance(storage, Paged):  # an input, which only the other side writes
        return settled(side.record, array, indices, storage.initial(indices), own, lambda _: None)
    writer = storage.writers(array.width)
    return settled(side.record, array, indices, storage.elements(indices), own, writer)


def settled(
    record: Record, array: Array, indices: Lanes, values: Lanes, own: Lanes, writer: Writer
) -> Output:
    """Raises, or leaves to the prover, the fault of an undefined value that reaches an element.

    `own` has the ref with which each element counts as not written, or 0.
    """
    values, skipped = values.copy(), origin_of(record.skipped)
    is_unwritten = (values == own) & (own < 0)
    output = Output(values, is_unwritten.astype(REFS), origin_of(values) != skipped, writer)
    values[is_unwritten | ~output.is_known] = 0
    conditions, culprits = np.zeros((2, len(indices)), REFS)

    def finding(position: int) -> Finding:
        index = int(indices[position])
        events = [Event("written here", it) for it in [writer(index)] if it]
        use = f"output `{array.element(index)}`"
        return record.undefined_finding(int(culprits[position]), use, *events)

    tainted = np.flatnonzero(record.poison.is_tainted(values))
    values[tainted], output.unwritten[tainted] = record.poison.all_without_kept(
        values[tainted], own[tainted]
    )
    if record.may_vary:
        varies = tainted[record.varying.is_all_that_is_open(values[tainted])]
        values[varies], output.is_known[varies] = 0, False
    for position in tainted[record.poison.is_tainted(values[tainted])].tolist():
        record.budget.check()
        exposure = record.poison.exposure(int(values[position]))
        values[position] = exposure.value
        if origin_of(exposure.culprit) == skipped:
            output.is_known[position] = False
            continue
        conditions[position], culprits[position] = exposure.condition, exposure.culprit
        if exposure.condition == 1:
            if record.graph.explain(exposure.culprit)[0] != "unknown":
                raise Stop.of(finding(position))
            record.doubt = record.doubt or finding(position)
            conditions[position], output.is_known[position] = 0, False
    if conditions.any():
        record.obligations.append(Obligation(conditions, finding))
    return output
