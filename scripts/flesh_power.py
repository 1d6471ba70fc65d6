"""Compares `flesh` with Csmith: on faults planted in GCC's x86 code, and on older compilers.

It needs Csmith: apt-get install csmith libcsmith-dev
"""

import argparse
import os
import re
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from random import Random

from flesh_campaigns import OLD, compiler

from warpproof.flesh.generating import generate
from warpproof.flesh.languages import c
from warpproof.flesh.lowering import lower

CSMITH = ["-w", "-I/usr/include/csmith"]
DESIGNS = ("", "opaque", "constant", "partial", "correlated", "counted", "trace", "hash", "sparse")
OPPOSITE = {"e": "ne", "l": "ge", "le": "g", "b": "nb", "be": "a", "s": "ns", "c": "nc", "o": "no"}
OPPOSITE |= {right: left for left, right in OPPOSITE.items()}
MAIN = """\
#include <string.h>
void test(const unsigned *, unsigned *, unsigned);
unsigned in[9999] = {{{inputs}}}, expected[9999] = {{{outputs}}}, out[9999];
int main(void) {{
  for (unsigned call = 0; call < {calls}; ++call) test(in, out, call);
  return memcmp(out, expected, sizeof out) != 0;
}}
"""


def shell(*command: object) -> bool:
    return subprocess.run([*map(str, command)], capture_output=True, check=False).returncode == 0


def behaviour(seconds: float) -> object:
    """None for a hang."""
    start = partial(signal.setitimer, signal.ITIMER_PROF, seconds)  # the timer outlives `exec`
    done = subprocess.run(["./a.out"], capture_output=True, preexec_fn=start, check=False)
    return None if done.returncode == -signal.SIGPROF else (done.returncode, done.stdout)


def jumps(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Each jump in a generated function, with that function's labels of code."""
    labels: list[str] | None = None
    for at, line in enumerate(lines):
        if name := re.fullmatch(r"(\w[\w.]*):", line):
            labels = [] if name[1].startswith(("test", "func_")) else None
        elif labels is not None and (jump := re.fullmatch(r"\tj\w+\t(\.L\d+)", line)):
            labels.append(jump[1])
            yield at, labels


def planted(text: str, random: Random, faults: int) -> Iterator[str]:
    """One jump is reversed, dropped, or sent elsewhere."""
    lines = text.splitlines()
    sites = list(jumps(lines))
    for at, labels in random.choices(sites, k=faults) if sites else ():
        _, opcode, target = lines[at].split("\t")
        changes = [""]
        if opcode[1:] in OPPOSITE:
            changes.append(f"\tj{OPPOSITE[opcode[1:]]}\t{target}")
        if others := sorted({*labels} - {target}):
            changes.append(f"\t{opcode}\t{random.choice(others)}")
        yield "\n".join([*lines[:at], random.choice(changes), *lines[at + 1 :], ""])


def write_program(design: str, number: int) -> list[str]:
    """Writes t.c, and gives what else must be linked."""
    if design == "Csmith":
        shell("csmith", "--seed", number + 1, "-o", "t.c")
        return []
    case, expected = generate("c", 200, number, design.split())
    Path("t.c").write_text(c.emit([lower("test", case.program, expected)]))
    inputs, outputs = (", ".join(map(str, own)) for own in (expected.inputs, expected.outputs))
    Path("main.c").write_text(MAIN.format(inputs=inputs, outputs=outputs, calls=len(case.groups)))
    shell("gcc", "-c", "main.c")
    return ["main.o"]


def power(design: str, programs: int, faults: int) -> str:
    tally, random, patience = Counter(), Random(0), 0.3 if design == "Csmith" else 0.02
    for number in range(programs):
        others = write_program(design, number)
        # Csmith's first function would vanish into `main`, among the loops of its checksum.
        shell("gcc", "-O2", "-fno-inline-functions-called-once", "-S", *CSMITH, "t.c")
        text = Path("t.s").read_text()
        assert shell("gcc", "t.s", *others)
        if (right := behaviour(patience / 2)) is None:
            continue
        tally.update(programs=1, jumps=len(list(jumps(text.splitlines()))))
        for mutant in planted(text, random, faults):
            Path("t.s").write_text(mutant)
            assert shell("gcc", "t.s", *others)
            tally.update(faults=1, caught=behaviour(patience) != right)
    caught, size = tally["caught"] / tally["faults"], tally["jumps"] / tally["programs"]
    return f"| {design or 'the usual mix'} | {tally['faults']} | {caught:.0%} | {size:.0f} |"


def csmith_campaign(root: Path, seconds: float) -> None:
    """Each program goes to each target, and any disagreement counts."""
    targets = [(compiler(root, it), level) for it in OLD for level in ("-O2", "-O3")]
    tally = Counter()
    for number in count():
        if sum(os.times()[:4]) > seconds:
            break
        write_program("Csmith", number)
        results = {}
        for target in targets:
            results[target] = behaviour(1) if shell(*target, *CSMITH, "t.c") else "crash"
            if [*results.values()] == [None]:  # Csmith's programs need not end
                break
        else:
            tally.update(programs=1, tests=len(targets))
            if len({*results.values()}) > 1:
                tally.update(disagreements=1)
                print(f"csmith --seed {number + 1}: {results}")
    print(dict(tally))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=60, help="of each design")
    parser.add_argument("--faults", type=int, default=3, help="for each program")
    parser.add_argument(
        "--compilers", type=Path, help="run Csmith on the older ones that are there"
    )
    parser.add_argument("--seconds", type=float, default=66, help="of processor time, for that")
    options = parser.parse_args()
    root = options.compilers and options.compilers.absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if root:
            return csmith_campaign(root, options.seconds)
        print("| programs | faults | caught | jumps in a program |\n| --- | --- | --- | --- |")
        for design in (*DESIGNS, "Csmith"):
            print(power(design, options.programs, options.faults), flush=True)


if __name__ == "__main__":
    main()
