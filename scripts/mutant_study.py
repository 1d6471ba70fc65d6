"""Mutates the candidates of some cases, and scores the checker and `diff` on the mutants.

python scripts/mutant_study.py FILE.toml... [--each N] [--seed N] [--only TEXT]... [--across]

With --across, a mutant is compared with the reference of its case, and not with its own original.
"""

import argparse
import gc
import itertools
import re
import sys
import time
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from warpproof.check import driver
from warpproof.findings import FAULT, PROVED
from warpproof.frontend.ptx.mutations import KINDS
from warpproof.launch.casefile import read_cases
from warpproof.launch.model import Build
from warpproof.options import Options
from warpproof.runs import mutants
from warpproof.runtime.budget import Budget
from warpproof.simulator.data import STYLES, Data
from warpproof.simulator.execution import Execution
from warpproof.subjects.jobs import Setup, job_of
from warpproof.subjects.launches import CaseLaunches


def runs_alike(case, kernels):
    """On random inputs, and on zeros, negatives, ties and large values."""
    jobs = [job_of(case, side, kernels, Setup()) for side in (case.reference, case.candidate)]
    for seed, style in enumerate(["random", *STYLES]):
        first, second = (
            Execution(replace(it, data=Data(seed, style=style)), Budget(60)).run() for it in jobs
        )
        if first.finding is None and (second.finding or mutants.differ(first, second)):
            return False
    return True


def names_it(edit, lines, location):
    """Whether it is the changed line, or the next one that uses the changed line's result."""
    result = re.search(r"%\w+", re.sub(r"^\W*@\S+", "", edit.location.text))
    later = enumerate(lines[edit.location.line :], edit.location.line + 1)
    uses = (number for number, text in later if result and re.search(rf"{result[0]}\b", text))
    return location is not None and location.line in (edit.location.line, next(uses, None))


def study(case, each, seed, across):
    mutator = mutants.Mutator(case, Options(seed=seed))
    for edit in itertools.islice(mutants.drawn(mutator.edits(), list(KINDS), seed), each):
        gc.collect()  # the last one's graphs
        mutated, kernels = mutator.mutated(edit)
        mutated = replace(mutated, reference=case.reference) if across else mutated
        started = time.monotonic()
        budget = Budget(mutants.DEFAULT_TIMEOUT)
        report = driver.check(
            CaseLaunches(mutated, kernels), Options(mode="reals", locate=True), budget
        )
        outcome = {PROVED: "equivalent", FAULT: "other fault"}.get(report.status, "NO ANSWER")
        if report.verdict == "different":
            lines, place = (
                kernels.module(edit.launch)[0].lines,
                report.divergence and report.divergence.location,
            )
            outcome = "located" if names_it(edit, lines, place) else "NOT LOCATED"
            report.summary = f"{place and place.line} {place and place.text}"
        elif report.status == PROVED and not runs_alike(mutated, kernels):
            outcome = "RUNS DIFFER"
        if outcome.isupper():
            change = f"{edit.location.line} {edit.location.text} -> {edit.text.strip()}"
            seconds = time.monotonic() - started
            print(f"  {outcome}: {change}: {report.summary} ({seconds:.0f} s)", file=sys.stderr)
        yield outcome


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--each", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", default=[])
    parser.add_argument("--across", action="store_true")
    arguments, total, seen = parser.parse_args(), Counter(), set()
    for case in (it for file in arguments.files for it in read_cases(file, None, Build())):
        key = tuple((it.file, it.kernel) for it in case.candidate)
        is_chosen = any(text in case.name for text in arguments.only or [""])
        if is_chosen and case.expect == ("equivalent",) and key not in seen:
            seen.add(key)
            started = time.monotonic()
            total += (
                counts := Counter(
                    study(
                        replace(case, expect=None), arguments.each, arguments.seed, arguments.across
                    )
                )
            )
            print(f"{case.name}: {dict(counts)} in {time.monotonic() - started:.0f} s", flush=True)
    print(f"{total.total()} mutants of {len(seen)} kernels: {dict(total)}")


if __name__ == "__main__":
    main()
