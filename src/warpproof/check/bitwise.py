"""Compares what two sides left in their arrays, bit for bit."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from warpproof.bits import examples
from warpproof.bits.first_difference import Difference, Sides
from warpproof.bits.forms import Form, Forms, digest, named
from warpproof.check.outputs import Pair, element_type
from warpproof.exec.record import Record, find_provenance
from warpproof.findings import Event, Finding, Location, Stop, count
from warpproof.graph.terms import Terms
from warpproof.ir.instructions import Store
from warpproof.ir.types import PRED, Lanes, Type
from warpproof.prove.transfer import Template

_NODES_BEFORE_TRANSFERS = 100_000
_SIDES = "the reference", "the candidate"


def require_repeatable(record: Record) -> None:
    if record.unordered is not None:
        message = "float atomics add in an order that varies from run to run"
        raise Stop("bits-differ", message, *record.unordered.events)


def state_scope(record: Record, sides: list[Forms]) -> None:
    record.assume("which NaN a result is does not count")
    if any(it.library for it in sides):
        record.assume("a PyTorch operator gives the same bits for the same operands and settings")
    if any(it.choices for it in sides):
        record.assume("one ptxas assembles all of the PTX, with no options but those of Triton")


def place(record: Record, ref: int) -> Location | None:
    steps = [it for it in record.provenance or () if not isinstance(it.instruction, Store)]
    found = find_provenance(steps, ref) if ref < 0 else None
    return found[0].instruction.location if found else None


def difference(record: Record, sides: Sides, found: Difference, what: str) -> Finding:
    places = zip(sides.names, (place(record, ref) for ref in found.refs))
    events = tuple(Event(f"in {name}", where) for name, where in places if where)[::-1]
    if not found.is_certain:
        return Finding("unknown", f"{what} has no answer: {found.reason}", events, found.advice)
    trees = {name.removeprefix("the "): it for name, it in zip(sides.names, found.trees or ())}
    return Finding("bits-differ", f"{what} has {found.reason}", events, trees=trees)


class BitComparison:
    def __init__(
        self, record: Record, terms: Terms, targets: Sequence[str], names: tuple[str, str] = _SIDES
    ) -> None:
        self.names = names
        self.record, self.terms, self.checked = record, terms, 0
        made = {it: Forms(terms, record.budget, it, record.library) for it in targets}
        self.forms = made[targets[0]], made[targets[-1]]

    def run(self, pairs: list[Pair]) -> None:
        require_repeatable(self.record)
        try:
            for pair in pairs:
                self._array(pair)
        finally:
            state_scope(self.record, list(self.forms))

    def _array(self, pair: Pair) -> None:
        left, right, budget = pair.reference, pair.candidate, self.record.budget
        type = element_type(self.terms, pair.array, left.values, right.values)
        budget.stage = lambda: (
            f"comparing the bits of `{pair.array.name}`, {count(len(pair.indices), 'element')}"
        )
        if (
            at := self._first_unlike(np.stack([left.unwritten, right.unwritten]), PRED)
        ) is not None:
            element = pair.array.element(int(pair.indices[at]))
            raise Stop("bits-differ", f"the two sides do not write `{element}` alike")
        if (at := self._first_unlike(np.stack([left.values, right.values]), type)) is None:
            self.checked += len(pair.indices)
            return
        index, roots = int(pair.indices[at]), (left.values.item(at), right.values.item(at))
        element, sides = pair.array.element(index), Sides(self.forms, self.names)
        found = sides.first_difference(((roots[0], type), (roots[1], type)))
        finding = difference(self.record, sides, found, f"`{element}`")
        if finding.verdict == "unknown":
            raise Stop.of(finding)
        witness = examples.witness(self.forms, roots, type)
        if witness is not None:
            witness = replace(witness, array=pair.array.name, index=index, element=element)
            advice = (
                f"The reference gives {witness.reference}, and the candidate {witness.candidate}."
            )
            finding = replace(finding, advice=advice)
        else:
            finding = replace(finding, advice="No input was found on which the bits differ.")
        raise Stop.of(finding, witness)

    def _first_unlike(self, goals: Lanes, type: Type) -> int | None:
        graph, (first, second) = self.terms.graph, self.forms
        is_open = (goals[0] != goals[1]) | (goals[0] < 0)
        # Equal trees stay equal with other inputs in their leaves. PyTorch's marks do not transfer.
        transfers = graph.size > _NODES_BEFORE_TRANSFERS and not first.library
        for at in np.flatnonzero(is_open).tolist():
            if not is_open[at]:
                continue
            if first.of(goals.item(0, at), type) != second.of(goals.item(1, at), type):
                return int(at)
            is_open[at] = False
            if transfers and len(rest := np.flatnonzero(is_open)):
                template = Template(graph, goals[:, at].tolist(), len(rest))
                is_open[rest[matches := template.matches(goals[:, rest], self.record.budget)]] = (
                    False
                )
                transfers = bool(np.count_nonzero(matches) > 8)
        return None


def whole_form(forms: Forms, pairs: list[Pair], others: object = "") -> Form:
    """Of all that the candidate computed."""
    parts = [named(repr(others))]
    for pair in pairs:
        array, output = pair.array, pair.candidate
        parts += [
            named(f"{array.name} {array.spelling}"),
            digest(pair.indices.astype("<i8").tobytes()),
        ]
        parts.append(forms.of_all(output.values, element_type(forms.terms, array, output.values)))
        parts.append(forms.of_all(output.unwritten, PRED))
    return digest(*parts)
