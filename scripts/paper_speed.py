"""Prints tables of speed, in Markdown. KERNELS is Volta's crates/volta_bench/kernels.

python scripts/paper_speed.py start            the time that any command takes
python scripts/paper_speed.py volta KERNELS    the paper's benchmarks, on two cores and on one
python scripts/paper_speed.py z3 KERNELS       one element of each, by both back ends
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VOLTA = tomllib.loads((ROOT / "scripts/volta_seconds.toml").read_text())


def timed(*arguments, cores=2):
    """From the start of a process to its exit. Memory is that of its largest process."""
    command, own = ["warpproof", *map(str, arguments)], {"WARPPROOF_CORES": str(cores)}
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | own) as child:
        output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed: {output.decode()}")
    return time.perf_counter() - started, usage.ru_maxrss >> 10


def row(*cells):
    print("|", " | ".join(cells), "|")


def head(*names):
    row(*names)
    row("---", *["---:"] * (len(names) - 1))


def start():
    head("command", "seconds, median of 15")
    for words in ("--help", "parse examples/softmax.ptx", "verify examples/matmul.toml"):
        seconds = statistics.median(timed(*words.split())[0] for _ in range(15))
        row(f"`warpproof {words}`", f"{seconds:.2f}")


def volta(kernels):
    cases, groups = ROOT / "src/warpproof/bench/paper.toml", defaultdict(list)
    times = {it: timed("verify", cases, "--root", kernels, "--only", it, cores=2) for it in VOLTA}
    for name, seconds in VOLTA.items():
        groups[name if seconds >= 1 else "the others, together"].append(name)
    head("benchmark", "Volta, s", "two cores, s", "ratio", "MiB")
    for label, names in [*sorted(groups.items()), (f"**all {len(VOLTA)}**", VOLTA)]:
        theirs, ours = sum(VOLTA[it] for it in names), sum(times[it][0] for it in names)
        peak = max(times[it][1] for it in names)
        row(label, f"{theirs:,.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}", str(peak))


def z3(kernels):
    def answer(result):
        if not result:
            return ""
        return f"{result['elements'][0]['outcome']}, {result['solve_median_secs']:.3f} s"

    with tempfile.TemporaryDirectory() as folder:
        flags = ["--iterations", "1", "--sample", "1", "--z3", "--z3-timeout", "20"]
        results = Path(folder, "results.json")
        timed("bench", "--root", kernels, "--out-dir", folder, "--json", results, *flags, "all")
        benchmarks = json.loads(results.read_text())["benchmarks"]
    head("benchmark", "warpproof", "Z3", "Z3 with `--exp-axiom`")
    for benchmark in benchmarks:
        if benchmark.get("z3") and benchmark["status"] == "EQUIV":
            own = f"equivalent, {benchmark['solve_median_secs']:.3f} s"
            row(
                benchmark["name"],
                own,
                answer(benchmark["z3"]),
                answer(benchmark["z3"].get("axiom")),
            )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["start"]:
            start()
        case ["volta", folder]:
            volta(folder)
        case ["z3", folder]:
            z3(folder)
        case _:
            sys.exit(__doc__)
