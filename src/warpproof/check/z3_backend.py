"""Puts each element to Z3, with no help from our own prover."""

import re
from pathlib import Path

import numpy as np

from warpproof.findings import Query, Witness
from warpproof.ir.types import Lanes, Type
from warpproof.options import Options
from warpproof.prove.prover import Prover
from warpproof.prove.spreading import Outcome
from warpproof.prove.witness import drawn
from warpproof.runtime.atomic_write import write_file


def decide_all(
    prover: Prover,
    goals: list[Lanes],
    type: Type,
    names: list[str],
    options: Options,
    log: list[Query],
) -> Outcome:
    """Asks about every element, whatever became of the others."""
    is_open, budget = np.ones(len(names), bool), prover.budget
    outcome, prover.proved = Outcome(0, is_open), 0
    for position, (name, *refs) in enumerate(zip(names, *(side.tolist() for side in goals))):
        budget.check()
        query, answer = _ask(prover, refs, type, name, options)
        log.append(query)
        if answer is None:
            is_open[position] = False
            outcome.proved = prover.proved = prover.proved + 1
        elif isinstance(answer, Witness) and outcome.witness is None:
            outcome.position, outcome.witness = position, answer
        elif isinstance(answer, str) and outcome.position is None:
            outcome.position, outcome.reason = position, answer
    return outcome


def _ask(
    prover: Prover, refs: list[int], type: Type, name: str, options: Options
) -> tuple[Query, Witness | str | None]:
    from warpproof.prove.smtlib import Translation, Untranslatable
    from warpproof.prove.worker import SOLVER

    reference, candidate = (prover.terms.read(ref, type) for ref in refs)
    try:
        translation = Translation(prover.terms, (reference, candidate), type, options.exp_axiom)
    except Untranslatable as what:
        return Query(name, "unsupported", 0.0), f"{what} has no translation for Z3"
    if options.save_queries is not None:
        _save(Path(options.save_queries), name, translation.text)
    seconds = min(options.z3_timeout or float("inf"), max(prover.budget.remaining, 0))
    answer = SOLVER.ask(translation.text, seconds)
    if answer.outcome == "unsat":
        return Query(name, "equivalent", answer.seconds), None
    if answer.outcome != "sat":
        return Query(name, answer.outcome, answer.seconds), f"Z3 ended with `{answer.outcome}`"
    model = {
        translation.inputs[key]: it for key, it in answer.model.items() if key in translation.inputs
    }
    if witness := prover.search(reference, candidate, type).confirm(drawn(lambda: 0, model)):
        prover.shrinks = False  # only the first is shown
        return Query(name, "different", answer.seconds), witness
    return Query(name, "unknown", answer.seconds), "Z3's model shows no difference when evaluated"


def _save(folder: Path, element: str, text: str) -> None:
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", element).strip("-")
    write_file(folder / f"{name}.smt2", text.encode(), makes_folder=True)
