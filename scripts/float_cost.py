"""What the check of the floats adds to the time of each case, with the process's start left out.

python scripts/float_cost.py CASE_FILE...
"""

import json
import statistics
import subprocess
import sys
import tomllib
from pathlib import Path

ROUNDS = 3


def timed(file, name, mode):
    command = [sys.executable, "-m", "warpproof", "verify", file, "--only", name, "--mode", mode]
    lines = subprocess.run(
        [*command, "--json"], capture_output=True, check=False
    ).stdout.splitlines()
    report = next(it for it in map(json.loads, lines) if it["name"] == name)
    return report["seconds"], report["verdict"]


def main(*files):
    ratios, proved = [], []
    for file in files:
        for case in tomllib.loads(Path(file).read_text())["case"]:
            rounds = [
                [timed(file, case["name"], mode) for mode in ("floats", "reals")]
                for _ in range(ROUNDS)
            ]
            floats, reals = (min(seconds for seconds, _ in side) for side in zip(*rounds))
            ratios.append(floats / reals)
            proved += ratios[-1:] if rounds[0][1][1] == "equivalent" else []
    for label, own in (("cases", ratios), ("that are equal over the reals", proved)):
        median, most = statistics.median(own), max(own)
        print(f"{len(own)} {label}: median {median:.2f} times as long, worst {most:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
