"""Runs the campaigns of docs/flesh-results.md, or resumes them, and prints their tables.

It needs what scripts/install_compilers.sh installs, ptxas, and micromamba, with which it installs
older and newer compilers from conda-forge.
"""

import argparse
import os
import subprocess
from collections import Counter
from pathlib import Path

from warpproof import run_flesh
from warpproof.flesh.targets import usual

PACKAGES = {
    "gcc7": ["gcc_impl_linux-64=7.3.0"],
    "gcc9": ["gcc_impl_linux-64=9.3.0"],
    "gcc16": ["gcc_impl_linux-64=16.2.0"],
    "clang8": ["clang=8.0.0"],
    "clang11": ["clang=11.1.0"],
    "clang23": ["clang=23.1.3"],
    "vulkan": ["mesa-lavapipe=26.2.3", "spirv-tools=2026.4"],
}
OLD = ("gcc7", "gcc9", "clang8", "clang11")
LEVELS = ("-O0", "-O1", "-O2", "-O3", "-Os")


def installed(root: Path, name: str) -> Path:
    if not (prefix := root.absolute() / name).exists():
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", prefix]
        subprocess.run([*create, *PACKAGES[name]], check=True)
    return prefix


def compiler(root: Path, name: str) -> Path:
    return min(installed(root, name).glob("bin/clang" if "clang" in name else "bin/*-gnu-gcc"))


def campaigns(root: Path) -> dict[str, tuple[str, dict]]:
    """Each has a seed of its own: its place in this table."""

    def at_levels(names: tuple[str, ...], levels: tuple[str, ...]) -> list[str]:
        return [f"{compiler(root, it)} {level}" for it in names for level in levels]

    vulkan = installed(root, "vulkan")
    lavapipe = str(min(vulkan.glob("share/vulkan/icd.d/lvp_icd*.json")))
    on = f"on swiftshader,{lavapipe}"
    optimisers = [
        "/usr/bin/spirv-opt -O",
        f"{vulkan}/bin/spirv-opt -O",
        f"{vulkan}/bin/spirv-opt -Os",
    ]
    return {
        "lavapipe": ("spirv", {"tests": 5000, "targets": ["lavapipe", lavapipe], "timeout": 3}),
        "naga": ("spirv", {"tests": 200, "targets": [f"naga {on}"], "timeout": 1}),
        "spirv-opt": (
            "spirv",
            {"tests": 4200, "targets": [f"{it} {on}" for it in optimisers], "timeout": 2},
        ),
        "spirv-cross": ("spirv", {"tests": 600, "targets": [f"spirv-cross {on}"], "timeout": 2}),
        "drivers": ("spirv", {"tests": 7200, "targets": ["swiftshader", "radv"], "timeout": 4}),
        "ptx": ("ptx", {"tests": 3000}),
        "c": ("c", {"tests": 5000, "timeout": 60}),
        "newest": (
            "c",
            {"tests": 4000, "targets": at_levels(("gcc16", "clang23"), LEVELS), "timeout": 60},
        ),
        "llvm": ("llvm", {"tests": 4000, "timeout": 60}),
        "wasm": ("wasm", {"tests": 3000}),
        "old": ("c", {"tests": 6000, "targets": at_levels(OLD, ("-O2", "-O3")), "timeout": 60}),
        "every-c": (
            "c",
            {"exhaustive": 4, "targets": usual("c") + at_levels(("gcc16", "clang23"), ("-O3",))},
        ),
        "every-llvm": ("llvm", {"exhaustive": 4}),
        "every-wasm": ("wasm", {"exhaustive": 4}),
        "every-spirv": (
            "spirv",
            {"exhaustive": 3, "targets": [*usual("spirv"), lavapipe], "timeout": 2},
        ),
        "every-radv": ("spirv", {"exhaustive": 4, "targets": ["radv"]}),
        "every-ptx": ("ptx", {"exhaustive": 4}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the records and the findings")
    parser.add_argument("names", nargs="*", help="of the campaigns; default: all")
    parser.add_argument("--compilers", type=Path, required=True, help="where to install them")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_intermixed_args()
    # Debian's spirv-val refuses a valid break from a switch that only a merge declaration reaches.
    os.environ["PATH"] = f"{installed(options.compilers, 'vulkan')}/bin:{os.environ['PATH']}"
    totals: dict[str, Counter] = {}
    for seed, (name, (language, flags)) in enumerate(campaigns(options.compilers).items()):
        if options.names and name not in options.names:
            continue
        flags = flags if "exhaustive" in flags else {"seed": seed, **flags}
        started = sum(os.times()[:4])
        summary = run_flesh(
            language, out=options.folder / name, jobs=options.jobs, resume=True, **flags
        )
        print(
            f"\n{name}: seed {summary.seed}, {summary.unanswered} unanswered",
            *summary.warnings,
            sep="\n",
        )
        print(f"{sum(os.times()[:4]) - started:.0f} s of processor time in this run")
        for target in summary.targets:
            counts = f"{target.tests:,} | {target.miscompilations:,} | {target.crashes:,}"
            short = os.path.basename(target.name.partition(" on ")[0])
            print(f"| {short} | {target.version} | {counts} |")
        for finding in summary.findings:
            print(
                f"{finding.kind}, {finding.symptom}, {finding.blocks} blocks, "
                f"{finding.features}: {finding.folder}",
                flush=True,
            )
        total = totals.setdefault(name if "exhaustive" in flags else language, Counter())
        total.update(summary.traits, tests=summary.tests)
    for name, total in totals.items():
        shares = (f"  {trait}: {it:,} ({it / total['tests']:.1%})" for trait, it in total.items())
        print(f"\n{name}", *shares, sep="\n")


if __name__ == "__main__":
    main()
