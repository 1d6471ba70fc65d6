"""From an execution to a result."""

import numpy as np
from msgspec.structs import replace

from warpproof.audit.auditor import Evaluated
from warpproof.check import auditing
from warpproof.check.comparison import Comparison
from warpproof.check.context import Context
from warpproof.check.outputs import Pair, element_type
from warpproof.check.subject import Execution, Variant
from warpproof.check.wraps import wraps_of
from warpproof.findings import Stop
from warpproof.graph import show
from warpproof.report.summary import scope
from warpproof.result import Proved, Result

_DIFFERENCES = ("different", "bits-differ", "unstable")


def decide(variant: Variant, execution: Execution, context: Context) -> Result:
    """Raises `Stop` for anything but a proof."""
    result = Proved("clean", execution.coverage)
    try:
        if execution.compares:
            result = _compared(variant, execution, context)
    except Stop as end:
        if execution.if_different and end.finding.verdict in _DIFFERENCES:
            raise Stop.of(execution.if_different) from None
        raise
    if execution.if_proved:
        raise Stop.of(execution.if_proved)
    context.report.wraps = wraps_of(context.record)
    return result


def _compared(variant: Variant, execution: Execution, context: Context) -> Proved:
    options, report = context.options, context.report
    report.elements_total = sum(len(pair.indices) for pair in execution.pairs)
    report.elements_checked = 0
    pairs = [
        known for pair in execution.pairs if len((known := pair.known(options.sample)).indices)
    ]
    coverage = replace(execution.coverage, is_sample=bool(options.sample))
    is_bitwise = context.graph.is_bitwise
    first = (
        _screened(variant, pairs, context) if report.reach and pairs and not is_bitwise else None
    )
    with auditing.head_start(pairs, context, first) as evaluated:
        if is_bitwise:
            _compare_bits(execution, pairs, context)
        else:
            coverage = replace(coverage, distance=_compare_reals(variant, pairs, context) or None)
        if not report.elements_checked:
            raise Stop("unknown", f"no element is written by both sides, {scope(coverage)}")
        if options.audit or options.verify_numeric:
            context.budget.stage = lambda: "auditing the proof on random inputs"
            coverage = auditing.audited(variant, pairs, coverage, context, evaluated())
    if coverage.represented and not options.sample:
        report.elements_checked = coverage.represented
        report.elements_total = report.reach.elements if report.reach else coverage.represented
    if options.checks_floats:
        from warpproof.check.floats import Floats

        Floats(variant, context, pairs, execution.is_as_computed).check()
    return Proved("bit-identical" if is_bitwise else "equivalent", coverage)


def _screened(variant: Variant, pairs: list[Pair], context: Context) -> Evaluated:
    """At real sizes a failed proof takes long, so a plain difference is looked for first."""
    values, positions = auditing.screened(pairs, context)
    assert context.report.reach is not None
    context.report.reach = replace(
        context.report.reach, agrees=not any(it is not None for it in positions)
    )
    for pair, position in zip(pairs, positions):
        if position is not None and not context.graph.ranges:  # which allow for a tolerance
            Comparison(variant, context).refute(pair, position)
    if variant.patience and context.report.reach.agrees:
        context.budget.shorten(variant.patience)
    return values


def _compare_bits(execution: Execution, pairs: list[Pair], context: Context) -> None:
    from warpproof.check.bitwise import BitComparison

    comparison = BitComparison(context.record, context.prover.terms, execution.targets)
    try:
        comparison.run(pairs)
    finally:
        context.report.elements_checked = comparison.checked


def _compare_reals(variant: Variant, pairs: list[Pair], context: Context) -> float:
    """Gives the most by which the sides were proved to differ."""
    try:
        (comparison := Comparison(variant, context)).run(pairs)
    except Stop as end:
        has_element = end.witness and end.witness.index is not None and not end.witness.is_replayed
        if context.options.locate and end.witness and has_element:
            from warpproof.check.locating import locate

            jobs = variant.jobs(end.witness)
            context.report.divergence = locate(context, jobs, pairs, end.witness)
        raise
    return comparison.distance


def show_outputs(execution: Execution, context: Context) -> None:
    terms, most = context.prover.terms, context.options.print_outputs
    for pair in execution.pairs if most else ():
        output = pair.candidate
        shown = np.flatnonzero(output.is_known & (output.unwritten != 1))[:most]
        type = element_type(terms, pair.array, output.values[shown])
        for index, ref in zip(pair.indices[shown].tolist(), output.values[shown].tolist()):
            if pair.array.name == pair.name:
                context.report.outputs[pair.array.element(index)] = show.formula(terms, ref, type)
