"""Puts what was proved before the audit. A proof that fails it is withdrawn."""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np
from msgspec.structs import replace

from warpproof.audit.auditor import Auditor, Claim, Evaluated, farthest
from warpproof.check.context import Context
from warpproof.check.outputs import Pair, element_type
from warpproof.check.subject import Variant
from warpproof.findings import Coverage, Stop
from warpproof.graph.traversal import walk
from warpproof.ir.types import PRED
from warpproof.prove import literals
from warpproof.runtime.fork import forked, has_second_core

_FEWEST_NODES = 300_000
_ADVICE = "Please report it, with the kernels and the command. The kernels may be right or wrong."


def _claims(pairs: list[Pair], context: Context) -> tuple[list[Claim], list[Pair]]:
    """One for each pair, and one more for each that is written only on some inputs."""
    claims = []
    for pair in pairs:
        left, right = pair.reference.values, pair.candidate.values
        claims.append(
            Claim(left, right, element_type(context.prover.terms, pair.array, left, right))
        )
    partly = [it for it in pairs if np.any(it.reference.unwritten | it.candidate.unwritten)]
    claims += [Claim(it.reference.unwritten, it.candidate.unwritten, PRED) for it in partly]
    return claims, pairs + partly


@contextmanager
def head_start(
    pairs: list[Pair], context: Context, known: Evaluated | None
) -> Iterator[Callable[[], Evaluated | None]]:
    """Has a second core evaluate a large graph while the first one proves."""
    graph, budget, terms = context.graph, context.budget, context.prover.terms
    is_worth_it = (
        context.options.audit and pairs and graph.size + graph.vectors_size > _FEWEST_NODES
    )
    if known or not (is_worth_it and budget.may_fork and has_second_core()):
        yield lambda: known
        return

    def types() -> str:
        """An input that has only a width gets its type when it is first read."""
        own = [it.type for it in graph.sources if it.is_bounded]
        return repr(own + [claim.type for claim in _claims(pairs, context)[0]])

    def evaluate(pipe: BinaryIO, end_with_owner: Callable[[], None]) -> None:
        for claim in _claims(pairs, context)[0] if any(it.is_open for it in graph.sources) else ():
            walk(terms.parts, [terms.read(claim.candidate.item(-1), claim.type)])
        auditor = Auditor(graph, end_with_owner, graph.is_bitwise, 0.0)
        pickle.dump((types(), auditor.evaluate(_claims(pairs, context)[0])), pipe)

    def taken() -> Evaluated | None:
        with suppress(EOFError, pickle.UnpicklingError):
            theirs, values = pickle.load(answer())
            return list(values) if theirs == types() else None
        return None

    with forked(evaluate, budget.check) as answer:
        yield taken


def screened(pairs: list[Pair], context: Context) -> tuple[Evaluated, list[int | None]]:
    """The audit's first pass, ahead of the proof. Also for each pair, where it plainly differs."""
    claims = _claims(pairs, context)[0]
    context.budget.stage = lambda: "trying a random input"
    values = Auditor(context.graph, context.budget.check, False, 0.0).evaluate(claims)
    return values, [farthest(sides, it.type) for it, sides, _ in zip(claims, values, pairs)]


def audited(
    variant: Variant,
    pairs: list[Pair],
    coverage: Coverage,
    context: Context,
    evaluated: Evaluated | None,
) -> Coverage:
    graph, options, (claims, owners) = context.graph, context.options, _claims(pairs, context)
    for claim, pair in zip(claims, pairs):
        claim.eager = None if graph.is_bitwise else variant.eager(pair, context)
        claim.distance = coverage.distance or 0.0
    readings = context.prover.readings
    move = max(literals.largest_move(readings), sys.float_info.epsilon) if readings else 0.0
    auditor = Auditor(graph, context.budget.check, graph.is_bitwise, move)
    if found := auditor.run(claims, options.verify_numeric, evaluated):
        pair = owners[found.claim]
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
    audited = sum(auditor.evaluated[: len(pairs)])
    return replace(coverage, audited=audited, is_reference_run=auditor.has_run_eager)
