"""Decides a test's claims, or lists its outcomes."""

import os
from contextlib import closing
from itertools import islice

from warpproof.findings import count
from warpproof.litmus import reading
from warpproof.litmus.claims import TRUE, Claim, counts
from warpproof.litmus.executions import Executions, Progress
from warpproof.litmus.program import NoAnswer, Test
from warpproof.litmus.ptx.executions import PtxExecutions
from warpproof.litmus.results import Answer, Execution, LitmusCheck, Verdict
from warpproof.litmus.vulkan.executions import VulkanExecutions

_MOST_CYCLES = 8


def check_litmus(
    file: str | os.PathLike[str], *, chains: bool = True, progress: Progress | None = None
) -> LitmusCheck:
    """Decides the claims of a Vulkan or PTX test, and explains each answer.

    With no claims, it lists the allowed outcomes and their races. `chains=False` asks about a
    Vulkan device without availability and visibility chains.
    """
    try:
        return _joined([check(it, chains, progress) for it in reading.read_all(file)])
    except NoAnswer as reason:
        return LitmusCheck(name=os.fspath(file), verdict="unknown", summary=str(reason))


def check(test: Test, chains: bool = True, progress: Progress | None = None) -> LitmusCheck:
    executions = PtxExecutions(test) if test.model == "PTX" else VulkanExecutions(test)
    race = executions.find(chains, "consistent", "racy")
    answers = [_answer(executions, at, it, chains) for at, it in enumerate(test.claims)]
    outcomes = [] if answers else executions.outcomes(chains, progress)
    shown = [race] if race else []
    verdict: Verdict
    if answers:
        verdict, summary = _tally(answers)
    elif doubt := executions.doubt(chains):
        verdict, summary = "unknown", f"the list is not complete: {doubt}"
    elif outcomes:
        racy = sum(bool(it.races) for it in outcomes)
        verdict = "listed"
        summary = f"{count(len(outcomes), 'allowed outcome')}, {racy or 'none'} with a race"
    else:
        reason, shown = _why_none(executions, chains)
        verdict, summary = "listed", f"no allowed outcome: {reason}"
    is_undecided = not race and executions.doubt(chains, "racy")
    warnings = list(executions.warnings(chains))
    if test.filter != TRUE and not executions.exists(chains, "consistent"):
        warnings.append("no allowed execution passes the filter")
    return LitmusCheck(
        name=test.name,
        verdict=verdict,
        summary=summary,
        racy=None if is_undecided else bool(race),
        answers=answers,
        outcomes=outcomes,
        executions=shown,
        warnings=warnings,
    )


def _tally(answers: list[Answer]) -> tuple[Verdict, str]:
    verdicts = [it.verdict for it in answers]
    summary = f"{verdicts.count('holds')} of {count(len(answers), 'claim')}"
    summary += " holds" if 1 in (verdicts.count("holds"), len(answers)) else " hold"
    return min(verdicts, key=("fails", "unknown", "holds").index), summary


def _joined(rows: list[LitmusCheck]) -> LitmusCheck:
    """One result for a file that holds a table of tests."""
    if len(rows) == 1:
        return rows[0]
    answers = [it for row in rows for it in row.answers]
    verdict, summary = _tally(answers)
    return LitmusCheck(
        name=rows[0].name,
        verdict=verdict,
        summary=summary,
        racy=min((it.racy for it in rows), key=(True, None, False).index),
        answers=answers,
        executions=[it for row in rows for it in row.executions][:1],
        warnings=sorted({it for row in rows for it in row.warnings}),
    )


def _answer(executions: Executions, at: int, claim: Claim, chains: bool) -> Answer:
    def answer(is_met: bool, reason: str, shown: list[Execution]) -> Answer:
        verdict: Verdict = "holds" if is_met == claim.satisfiable else "fails"
        return Answer(claim.text, claim.line, verdict, reason, shown)

    chains &= claim.chains
    condition = f"claimed({at})"
    if found := executions.find(chains, "consistent", condition):
        return answer(True, f"this execution is allowed, {_races(found)}", [found])
    if not claim.consistent and (found := executions.find(chains, condition)):
        return answer(True, "this candidate meets it, though the model forbids it", [found])
    if doubt := executions.doubt(chains):
        return Answer(claim.text, claim.line, "unknown", doubt, [])
    is_about_sizes = counts(claim.condition)
    if is_about_sizes and (found := executions.find(chains, "consistent")):
        reason = f"no allowed execution meets it; here is one, {_races(found)}"
        return answer(False, reason, [found])
    return answer(False, *_why_none(executions, chains, *([] if is_about_sizes else [condition])))


def _races(execution: Execution) -> str:
    races = sum(it.relation == "race" for it in execution.edges)
    return f"with {count(races, 'race') if races else 'no race'}"


def _why_none(executions: Executions, chains: bool, *atoms: str) -> tuple[str, list[Execution]]:
    with closing(executions.forbidden(chains, *atoms)) as candidates:
        shown = list(islice(candidates, _MOST_CYCLES + 1))
    if not shown:
        return "no choice of writes for the reads gives such values", []
    if len(shown) > _MOST_CYCLES:
        cycles = f"a cycle, such as these {_MOST_CYCLES}"
    else:
        cycles = "this cycle" if len(shown) == 1 else f"one of these {len(shown)} cycles"
    axioms = " or ".join(sorted({it.axiom for it in shown}))
    return f"forbidden by {axioms}: every candidate has {cycles}", shown[:_MOST_CYCLES]
