"""Confirms a failure, finds whose it is, and makes a finding of it unless there is one already."""

import re
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.flesh import reducing
from warpproof.flesh.journal import Batch, Fault
from warpproof.flesh.program import Case
from warpproof.flesh.results import FleshFinding
from warpproof.flesh.saving import save
from warpproof.flesh.targets import Target
from warpproof.flesh.trials import Failure, Limits, Trials

_MOST_TRIALS = 1500
_MOST_HANGS = 40
"""In one reduction."""


class _Blame(Struct, frozen=True):
    """Whose fault it is, and the evidence, which a reduced test must keep."""

    name: str
    failure: Failure
    failing: list[Target]
    passing: list[Target]


class Triage:
    def __init__(self, trials: Trials, folder: Path, earlier: list[Batch]) -> None:
        self._trials, self._folder, self._lock = trials, folder, threading.Lock()
        self._seen = Counter((it.target, it.symptom) for own in earlier for it in own.faults)
        self._findings = [it for own in earlier for it in own.findings]

    def examine(
        self, target: Target, number: int, first: Failure
    ) -> tuple[Fault, FleshFinding | None]:
        case, _ = self._trials.suite.test(number, self._trials.describe(target).subgroup_size)
        failure = first if first.kind == "no answer" else self._outcome(target, case, is_alone=True)
        failure = failure or Failure("no answer", f"it did not come again alone: {first.symptom}")
        if failure.kind == "no answer":
            return Fault(number, failure.kind, target.name, failure.symptom), None
        blame = self._blame(target, case, failure)
        name, failure, target = blame.name, blame.failure, blame.failing[0]
        fault = Fault(number, failure.kind, name, failure.symptom)
        if not self._is_worth_reducing(fault, failure.is_vague):
            return fault, None
        reduced = self._reduce(case, blame)
        last = self._outcome(target, reduced, is_alone=True)
        if not last or not _is_like(last, failure):
            reduced, last = case, failure
        finding = FleshFinding(
            kind=last.kind,
            target=name,
            symptom=last.symptom,
            detail=last.detail,
            features=reducing.features(reduced.program),
            test=number,
            blocks=len(reduced.program.blocks),
            folder=str(self._folder / f"{_slug(target.name)}-{number}"),
        )
        with self._lock:
            if any(_is_same(it, finding) for it in self._findings):
                return fault, None
            self._findings.append(finding)
        version = self._trials.describe(target).version
        save(finding, target, version, self._trials.limits, reduced, case)
        return fault, finding

    def _blame(self, target: Target, case: Case, failure: Failure) -> _Blame:
        """A translator is at fault if two drivers are right without it, and wrong with it."""
        # wgpu gives naga's output straight to the driver, so either may have crashed.
        if not target.driver or (failure.kind == "crash" and target.runner != "naga"):
            return _Blame(target.name, failure, [target], [])
        alone = self._outcome(target.driver, case, is_alone=True)
        if alone and alone.kind != "no answer":
            return _Blame(target.driver.name, alone, [target.driver], [])
        second = target.second_opinion
        with suppress(InputError):  # the second driver may not be installed
            if second and second.driver and not self._outcome(second.driver, case):
                drivers = [target.driver, second.driver]
                if _is_like(self._outcome(second, case), failure):
                    return _Blame(target.name, failure, [target, second], drivers)
        return _Blame(f"{target.name} or its driver", failure, [target], [target.driver])

    def _outcome(
        self, target: Target, case: Case, limits: Limits | None = None, *, is_alone: bool = False
    ) -> Failure | None:
        if case.program.subgroups > 1:
            lanes = self._trials.describe(target).subgroup_size
            case = replace(case, program=replace(case.program, lanes=lanes))
        return self._trials.failure(target, case, limits, is_alone=is_alone)

    def _is_worth_reducing(self, fault: Fault, is_vague: bool) -> bool:
        """A message names its bug. A wrong path or a bare signal may hide several, so of those the
        1st, 2nd, 4th, 8th and so on are reduced."""
        with self._lock:
            self._seen[fault.target, fault.symptom] += 1
            seen = self._seen[fault.target, fault.symptom]
        return seen == 1 or (is_vague and seen.bit_count() == 1)

    def _reduce(self, case: Case, blame: _Blame) -> Case:
        spent: Counter[str] = Counter()
        limits, failure = self._trials.limits, blame.failure
        if failure.is_hang:  # each step forward costs the whole limit, so it is shortened
            limits = replace(limits, seconds=min(limits.seconds, max(1, limits.seconds / 10)))

        def still_fails(candidate: Case) -> bool:
            for target in blame.failing:
                if spent["trials"] > _MOST_TRIALS or spent["hangs"] > _MOST_HANGS:
                    return False
                outcome = self._outcome(target, candidate, limits)
                spent.update(trials=1, hangs=bool(outcome and outcome.is_hang))
                if not _is_like(outcome, failure):
                    return False
            return not any(self._outcome(it, candidate) for it in blame.passing)

        return reducing.reduce(case, still_fails)


def _is_like(outcome: Failure | None, failure: Failure) -> bool:
    if not outcome or outcome.kind != failure.kind:
        return False
    return outcome.kind == "miscompilation" or outcome.symptom == failure.symptom


def _is_same(known: FleshFinding, new: FleshFinding) -> bool:
    return (known.target, known.symptom, known.features) == (new.target, new.symptom, new.features)


def _slug(name: str) -> str:
    return re.sub(r"[^\w+]+", "-", re.sub(r" on .*|\S*/", "", name)).strip("-")[:80]
