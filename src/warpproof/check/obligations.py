"""Has the prover settle the questions that the machine left open."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from warpproof.exec.record import Obligation, Record
from warpproof.findings import DEFAULT_RANGE, EVERY_INPUT, Finding, Stop, Witness
from warpproof.graph.build import Graph
from warpproof.graph.refs import NODE
from warpproof.graph.traversal import walk
from warpproof.ir.operations import OPERATIONS, reads_a_float, select
from warpproof.ir.types import PRED, UNSIGNED, Lanes, Type
from warpproof.prove.prover import Prover

_PICKING = ("select", "min", "max")


class RoundingFault(Stop):
    """One that rounding alone brings about. It counts once the simulator has met it."""


def discharge(record: Record, prover: Prover) -> None:
    """Raises a fault that can happen. One that can be neither shown nor ruled out is a doubt."""
    obligations, record.obligations = record.obligations, []
    record.budget.stage = lambda: "deciding whether a fault can happen"
    for obligation in (part for whole in obligations for part in _defined(record, whole)):
        if obligation.values and _have_one_form(record, prover, obligation.values, obligation.bits):
            continue
        record.assume("inputs are finite")
        if not record.checks_floats:
            record.assume("branches on floats go as they would over the reals")
        left, right, type = _goals(record, prover, obligation)
        outcome = prover.decide_all(left, right, type)
        if outcome.position is None and not (
            obligation.values and _has_rounding(record, prover, obligation.values, obligation.bits)
        ):
            # The two zeros are one real. Which of them is the greatest of several is left open.
            if type.is_float and (
                record.graph.is_bitwise
                or not _are_picks(record, obligation.values or (left, right), obligation.bits)
            ):
                outcome = prover.decide_all(left, right, UNSIGNED[type.bits])
            if outcome.position is None:
                _require_with_rounding(record, prover, obligation, np.stack([left, right]), type)
                continue
        finding = obligation.finding(outcome.position or 0)
        if outcome.witness is not None:
            raise Stop.of(finding, Witness(outcome.witness.inputs))
        reason = outcome.reason or "the values are equal over the reals, but their bits may differ"
        message = f"cannot rule out {finding.verdict}: {finding.message}; {reason}"
        record.doubts(message, *finding.events)


def _require_with_rounding(
    record: Record, prover: Prover, obligation: Obligation, goals: Lanes, type: Type
) -> None:
    """What holds over the reals must also hold however the floats that decide it are rounded."""
    if not (record.checks_floats and _has_decisions(record.graph)):
        return
    from warpproof.numerics.decisions import Decisions

    outcome = (decisions := Decisions(prover)).spread(goals, type, is_open=goals[0] != goals[1])
    if decisions.has_rounding and EVERY_INPUT not in record.graph.ranges:
        record.assume(
            f"where rounding decides a branch, inputs are at most {DEFAULT_RANGE[1]:,g} in size"
        )
    if outcome.position is None:
        return
    finding = obligation.finding(outcome.position)
    if outcome.witness is not None:
        raise RoundingFault.of(finding, outcome.witness)
    record.doubts(
        f"cannot rule out {finding.verdict}: {finding.message}; {outcome.reason}", *finding.events
    )


def _has_decisions(graph: Graph) -> bool:
    """Whether some float becomes an integer or a truth."""
    return bool(np.array(list(map(reads_a_float, OPERATIONS)))[graph.codes[: graph.size]].any())


def _defined(record: Record, obligation: Obligation) -> Iterator[Obligation]:
    """A fault behind a branch on an undefined value is first of all the fault of that branch."""
    tainted = np.flatnonzero(record.poison.is_tainted(obligation.conditions))
    if len(tainted):
        exposures = [record.poison.exposure(it) for it in obligation.conditions[tainted].tolist()]

        def finding(at: int) -> Finding:
            fault = obligation.finding(int(tainted[at]))
            use = f"whether there is a fault ({fault.verdict})"
            return record.undefined_finding(exposures[at].culprit, use, *fault.events)

        yield Obligation(np.array([it.condition for it in exposures]), finding)
        conditions = obligation.conditions.copy()
        conditions[tainted] = [it.value for it in exposures]
        yield replace(obligation, conditions=conditions)
    else:
        yield obligation


def _have_one_form(record: Record, prover: Prover, values: tuple[Lanes, Lanes], bits: int) -> bool:
    """Threads that store one maximum often come to it in different orders."""
    from warpproof.bits.forms import Forms

    if record.poison.is_tainted(np.concatenate(values)).any():
        return False
    forms = Forms(prover.terms, record.budget, "", record.library)
    type = prover.terms.natural_type([it.item(0) for it in values], bits)
    pairs = zip(*(it.tolist() for it in values))
    return all(forms.of(a, type) == forms.of(b, type) for a, b in pairs)


def _has_rounding(record: Record, prover: Prover, values: tuple[Lanes, Lanes], bits: int) -> bool:
    """Values that are equal over the reals have the same bits only if nothing rounds.

    Or if they are one pick from keys that round alike.
    """
    if not (prover.has_selected or _are_picks(record, values, bits)):
        order = walk(record.graph.parts, np.concatenate(values).tolist())[0]
        return any(op.type.is_float for _, op, _ in order)
    orders = (walk(record.graph.parts, it.tolist())[0] for it in values)
    rounded = (
        [ref for ref, op, _ in order if op.type.is_float and op.name not in _PICKING]
        for order in orders
    )
    left, right = (set(record.shapes.of(np.array([0, *it])).tolist()) for it in rounded)
    return left != right


def _are_picks(record: Record, values: tuple[Lanes, Lanes], bits: int) -> bool:
    """Whether both values are picked from the same keys, which are not the two zeros themselves."""

    def keys(root: int) -> set[int]:
        found, pending = set(), [root]
        while pending:
            if (ref := pending.pop()) not in found:
                found.add(ref)
                op, operands = record.graph.parts(ref) if NODE <= ref < 0 else (None, ())
                pending += operands[-2:] if op and op.name in _PICKING else ()
        leaves = (it for it in found if not NODE <= it < 0 or parts(it)[0].name not in _PICKING)
        return set(record.shapes.of(np.array(list(leaves))).tolist())

    parts = record.graph.parts
    zeros = np.array([0, record.graph.as_ref(1 << bits - 1)])
    literal = set(record.shapes.of(zeros).tolist())
    pairs = set(zip(*(it.tolist() for it in values)))
    return all((own := keys(a)) == keys(b) and not literal <= own for a, b in pairs)


def _goals(record: Record, prover: Prover, obligation: Obligation) -> tuple[Lanes, Lanes, Type]:
    """Values that are equal exactly if there is no fault."""
    zeros = np.zeros_like(obligation.conditions)
    if obligation.values is None:
        return zeros, obligation.conditions, PRED
    choose = select(UNSIGNED[obligation.bits])
    left, right = (
        record.graph.on_refs(choose, obligation.conditions, side, zeros)
        for side in obligation.values
    )
    # An undefined value may differ from anything.
    tainted = record.poison.is_tainted(left) | record.poison.is_tainted(right)
    left, right = np.where(tainted, 0, left), np.where(tainted, obligation.conditions, right)
    return left, right, prover.terms.natural_type([left.item(0), right.item(0)], obligation.bits)
