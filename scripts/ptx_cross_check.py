"""Checks the PTX memory model against other suites, and prints the counts of litmus-ptx.md.

With --kernels it compares the kernel checker's races with the model's instead, on the same tests
written as kernels. It exits with 1 if anything disagrees.
"""

import argparse
import csv
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from warpproof import check_litmus
from warpproof.litmus import reading
from warpproof.litmus.program import NoAnswer, Test

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.litmus_kernels import NoKernel, as_kernel
from tests.support.litmus_oracle import has_race
from tests.support.litmus_programs import random_test

WRONG = "DISAGREES"


def dat3m_table(root: Path, version: str) -> dict[Path, bool]:
    """Whether each file's claim is to hold."""
    table = root / "dartagnan/src/test/resources" / f"PTX{version}-expected.csv"
    return {root / name: it == "1" for name, it in csv.reader(table.read_text().split())}


def dat3m_results(root: Path) -> Iterator[str]:
    for version in ("v6_0", "v7_5"):
        for file, holds in dat3m_table(root, version).items():
            if not file.exists():
                yield f"{version}: listed, but there is no such file"
            elif (checked := check_litmus(file)).verdict == "unknown":
                yield f"{version}: unknown: {file.name}"
            elif (checked.verdict == "holds") == holds:
                yield f"{version}: agrees"
            else:
                yield f"{version}: {WRONG}: {file.name} {checked.verdict}"


def mixedproxy_files(root: Path) -> list[Path]:
    return sorted(root.glob("tests/*.test"))


def mixedproxy_results(root: Path) -> Iterator[str]:
    for file in mixedproxy_files(root):
        checked = check_litmus(file)
        yield "files" if checked.answers else f"{WRONG}: {file.name}: {checked.summary}"
        for it in checked.answers:
            yield "claims hold" if it.verdict == "holds" else f"{WRONG}: {file.name}: {it.claim}"


def tests_in(files: Iterable[Path]) -> Iterator[Test]:
    return (test for file in files if file.exists() for test in reading.read_all(file))


def kernel_results(tests: Iterable[Test]) -> Iterator[str]:
    for test in tests:
        try:
            kernel, is_racy = as_kernel(test), has_race(test, weak_or_out_of_scope=True)
        except (NoKernel, NoAnswer) as reason:
            yield f"left out: {reason}"
            continue
        verdict = kernel.analyze(timeout=60).verdict
        result = f"the model finds {'a' if is_racy else 'no'} race, and the checker says {verdict}"
        is_wrong = verdict == ("clean" if is_racy else "race")
        yield f"{WRONG}: {Path(test.name).name}: {result}" if is_wrong else result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dat3m", type=Path, help="a checkout of Dat3M")
    parser.add_argument("--mixedproxy", type=Path, help="a checkout of mixedproxy")
    parser.add_argument("--kernels", action="store_true", help="check the kernel checker")
    parser.add_argument("--random", type=int, metavar="N", help="with --kernels: N seeded tests")
    given = parser.parse_args()
    if given.random and not given.kernels:
        parser.error("--random needs --kernels")
    suites = {}
    if root := given.dat3m:
        tests = tests_in(dat3m_table(root, "v7_5"))
        suites["Dat3M"] = kernel_results(tests) if given.kernels else dat3m_results(root)
    if root := given.mixedproxy:
        tests = tests_in(mixedproxy_files(root))
        suites["mixedproxy"] = kernel_results(tests) if given.kernels else mixedproxy_results(root)
    if given.random:
        suites["random"] = kernel_results(map(random_test, range(given.random)))
    if not suites:
        parser.error("choose at least one suite")
    status = 0
    for name, results in suites.items():
        counts = Counter(results) or Counter([f"{WRONG}: there are no tests"])
        print(name, *(f"{n:>8,}  {it}" for it, n in sorted(counts.items())), sep="\n", flush=True)
        status |= any(WRONG in it for it in counts)
    return status


if __name__ == "__main__":
    sys.exit(main())
