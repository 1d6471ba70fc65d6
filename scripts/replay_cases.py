"""Checks verdicts against runs: equivalent sides give close outputs, and witnesses differ.

python scripts/replay_cases.py FILE.toml... [--root DIR]
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from warpproof.ir.types import TYPES
from warpproof.launch.casefile import read_cases
from warpproof.launch.model import Build
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.simulator.arrays import are_close
from warpproof.simulator.execution import Execution
from warpproof.subjects.jobs import Setup, job_of
from warpproof.subjects.kernels import Kernels
from warpproof.subjects.selection import check_case


def outcome(case):
    if "different" in case.expect:
        report = check_case(case, Options(mode="reals"), Budget())
        if any(it.startswith("With a GPU's rounding") for it in report.notes):
            return "shows", ""
        said = [it for it in report.warnings + report.notes if it.startswith("Rounding")]
        return ("hidden", said[0]) if said else ("FAILED", report.summary)
    kernels = Kernels()
    jobs = [job_of(case, side, kernels, Setup()) for side in (case.reference, case.candidate)]
    runs = [Execution(job, Budget()).run() for job in jobs]
    if findings := [it.finding for it in runs if it.finding]:
        return "FAILED", findings[0].message
    for array in jobs[0].arrays:
        if array.is_output and array.name in (case.check or [array.name]):
            at = np.intersect1d(*(it.written(array.name) for it in runs))
            left, right = (it.values(array.name, at) for it in runs)
            precision = min(TYPES[array.type].precision, *(job.precision for job in jobs))
            if not are_close(left, right, precision).all():
                return (
                    "FAILED",
                    f"`{array.name}` differs by {np.abs(left - right).max()}",
                )
    return "close", ""


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--root", type=Path)
    arguments, counts = parser.parse_args(), Counter()
    for file in arguments.files:
        for case in read_cases(file, arguments.root, Build()):
            if case.reference and {"equivalent", "different"} & set(case.expect or ()):
                result, why = outcome(case)
                counts[result] += 1
                if why:
                    print(f"{result:8}{case.name}: {why}", flush=True)
    print(", ".join(f"{number} {it}" for it, number in counts.most_common()))
    return int("FAILED" in counts)


if __name__ == "__main__":
    sys.exit(main())
