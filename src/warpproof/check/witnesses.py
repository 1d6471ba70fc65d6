"""Makes a witness fit to be run, and runs it."""

from msgspec.structs import replace

from warpproof.check.context import Context
from warpproof.check.subject import Variant
from warpproof.findings import Number, Stop, Witness
from warpproof.launch.model import call_of
from warpproof.report.floats import BY_ROUNDING
from warpproof.runtime.budget import Budget

NOT_WRITTEN = "not written"
_LEAST_SECONDS = 2.0


def complete(variant: Variant, context: Context) -> None:
    """Adds the shapes, the values that were not symbolic, and a script."""
    report = context.report
    if report.witness is not None:
        report.witness = runnable(report.witness, variant, context)
        report.witness = replace(report.witness, snippet=variant.script(report, context))


def runnable(witness: Witness, variant: Variant, context: Context) -> Witness:
    inputs = variant.inputs(context)
    types = {it.name: it.type.name.replace("s", "i") for it in context.graph.sources}
    arrays = {it.name: replace(it, type=it.type or types.get(it.name)).spelling for it in inputs}
    fixed: dict[str, dict[int, Number]] = {
        it.name: dict(enumerate(it.values)) for it in inputs if it.values
    }
    symbols = {it: types[it] for it in witness.inputs if it in types and it not in arrays}
    return replace(witness, inputs=witness.inputs | fixed, arrays=arrays, symbols=symbols)


def confirmed(fault: Stop, variant: Variant, context: Context) -> Stop:
    """The fault if a run of its witness meets it. Otherwise there is no answer."""
    assert fault.witness is not None
    finding = fault.finding
    try:
        variant.replayed(runnable(fault.witness, variant, context), context.budget)
    except Stop as end:
        if end.finding.verdict == finding.verdict:
            return Stop.of(replace(finding, advice=BY_ROUNDING), fault.witness)
    message = (
        f"cannot rule out {finding.verdict}: {finding.message}; a float's rounding may decide it"
    )
    return Stop("unknown", message, *finding.events)


def replay(variant: Variant, context: Context) -> None:
    """Says whether a difference outlasts rounding. It may take as long again as the check did."""
    report, budget, witness = context.report, context.budget, context.report.witness
    if (
        report.verdict != "different"
        or not witness
        or witness.index is None
        or witness.is_replayed
        or call_of(witness.array)
    ):
        return
    own = Budget(
        min(max(budget.elapsed, _LEAST_SECONDS), max(budget.remaining, 1e-3)), budget.max_memory
    )
    try:
        values = variant.replayed(witness, own)
    except Stop as end:
        reason = "ran out of time" if own.remaining < 0 else f"ended in `{end.finding.verdict}`"
        report.notes.append(f"Rounding may hide the difference: a run of the witness {reason}.")
        return
    if values and values[0] == values[1]:
        hidden = f"run on the witness, both sides give {values[0]}"
        report.warnings.append(f"Rounding hides the difference: {hidden}.")
    elif values:
        report.notes.append(f"With a GPU's rounding, it is {values[0]} and {values[1]}.")
