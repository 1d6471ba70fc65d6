"""Puts what was proved before the audit. A proof that fails it is withdrawn."""

import numpy as np
from msgspec.structs import replace

from warpproof.audit.auditor import Auditor, Claim
from warpproof.check.context import Context
from warpproof.check.outputs import Pair, element_type
from warpproof.check.subject import Variant
from warpproof.findings import Coverage, Stop
from warpproof.ir.types import PRED

_ADVICE = "Please report it, with the kernels and the command. The kernels may be right or wrong."


def audited(variant: Variant, pairs: list[Pair], coverage: Coverage, context: Context) -> Coverage:
    graph, options, claims = context.graph, context.options, []
    context.budget.stage = lambda: "auditing the proof on random inputs"
    for pair in pairs:
        left, right = pair.reference, pair.candidate
        type = element_type(context.prover.terms, pair.array, left.values, right.values)
        eager = None if graph.is_bitwise else variant.eager(pair, context)
        claims.append(Claim(left.values, right.values, type, eager))
    partly = [it for it in pairs if np.any(it.reference.unwritten | it.candidate.unwritten)]
    conditions = [Claim(it.reference.unwritten, it.candidate.unwritten, PRED) for it in partly]
    auditor = Auditor(graph, context.budget.check, graph.is_bitwise, bool(context.prover.readings))
    if found := auditor.run(claims + conditions, options.verify_numeric):
        pair = (pairs + partly)[found.claim]
        element, (first, second) = (
            pair.array.element(int(pair.indices[found.position])),
            found.values,
        )
        sides = (
            "as we read the reference, and {} when it is really run"
            if found.is_with_eager
            else "in the reference and {} in the candidate"
        )
        message = (
            f"the audit refutes the proof, which is a fault in warpproof: on a random input, "
            f"`{element}` is {first:.9g} {sides.format(f'{second:.9g}')}"
        )
        context.report.elements_checked = 0
        raise Stop("unknown", message, advice=_ADVICE)
    for pair in pairs if options.verify_numeric else ():
        note = f"Evaluation on random inputs agrees with the proof of `{pair.array.name}`."
        context.record.notes[note] = None
    audited = sum(auditor.evaluated[: len(claims)])
    return replace(coverage, audited=audited, is_reference_run=auditor.has_run_eager)
