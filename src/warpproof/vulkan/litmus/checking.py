"""Decides a test's claims, or lists its outcomes."""

import os
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from warpproof.findings import count
from warpproof.vulkan.litmus import facts, reading
from warpproof.vulkan.litmus.claims import TRUE, Claim
from warpproof.vulkan.litmus.executions import Executions, Progress
from warpproof.vulkan.litmus.program import NoAnswer, Test
from warpproof.vulkan.litmus.results import Answer, Execution, LitmusCheck, Verdict

_MOST_CYCLES = 8
_THIN_AIR = "a value can come out of thin air, and only the test's own numbers were tried"


def check_litmus(
    file: str | os.PathLike[str], *, chains: bool = True, progress: Progress | None = None
) -> LitmusCheck:
    """Decides the claims of a Khronos `.test` or Dat3M `.litmus` file, and explains each answer.

    With no claims, it lists the allowed outcomes and their races. `chains=False` asks about a
    device without availability and visibility chains.
    """
    try:
        return check(reading.read(file), chains, progress)
    except NoAnswer as reason:
        return LitmusCheck(name=os.fspath(file), verdict="unknown", summary=str(reason))


def check(test: Test, chains: bool = True, progress: Progress | None = None) -> LitmusCheck:
    executions = Executions(test)
    race = executions.find(chains, "consistent", "racy")
    answers = [_answer(executions, at, it, chains) for at, it in enumerate(test.claims)]
    outcomes = [] if answers else executions.outcomes(chains, progress)
    shown = [race] if race else []
    verdict: Verdict
    if answers:
        verdicts = [it.verdict for it in answers]
        verdict = min(verdicts, key=("fails", "unknown", "holds").index)
        summary = f"{verdicts.count('holds')} of {count(len(answers), 'claim')}"
        summary += " holds" if 1 in (verdicts.count("holds"), len(answers)) else " hold"
    elif executions.has_thin_air(chains, "consistent"):
        verdict, summary = "unknown", f"the list is not complete: {_THIN_AIR}"
    elif outcomes:
        racy = sum(bool(it.races) for it in outcomes)
        verdict = "listed"
        summary = f"{count(len(outcomes), 'allowed outcome')}, {racy or 'none'} with a race"
    else:
        reason, shown = _why_none(executions, chains)
        verdict, summary = "listed", f"no allowed outcome: {reason}"
    is_undecided = not race and executions.has_thin_air(chains, "consistent", "racy")
    return LitmusCheck(
        name=test.name,
        verdict=verdict,
        summary=summary,
        racy=None if is_undecided else bool(race),
        answers=answers,
        outcomes=outcomes,
        executions=shown,
        warnings=list(_warnings(executions, chains)),
    )


def _warnings(executions: Executions, chains: bool) -> Iterator[str]:
    """Of slips that make a claim hold for the wrong reason."""
    test = executions.test
    instructions = test.instructions
    zeroed = {it.reference for it in instructions if it.writes and it.operands == (0,)}
    for instr in instructions:
        if instr.expected is not None and not facts.sources(test, instr):
            slip = f"nothing stores {instr.expected} through `{instr.reference}`"
            yield f"line {instr.line}: {slip}, so this read may return anything"
        if instr.expected == 0 and instr.reference in zeroed:
            yield f"line {instr.line}: 0 means the initial value, not the 0 that the test stores"
    known = {it.reference for it in instructions} | {name for name, _ in test.initial}
    for name in sorted({it for pair in test.aliases for it in pair} - known):
        yield f"no instruction accesses the alias `{name}`"
    if test.filter != TRUE and not executions.exists(chains, "consistent"):
        yield "no allowed execution passes the filter"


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
    if executions.has_thin_air(chains, "consistent"):
        return Answer(claim.text, claim.line, "unknown", _THIN_AIR, [])
    is_about_sizes = facts.counts(claim.condition)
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
    return f"forbidden by Acyclicity: every candidate has {cycles}", shown[:_MOST_CYCLES]
