"""Runs each `warpproof` command that the docs show in a shell block, in a copy of the examples.

A command passes if it ends with a verdict: a proof or a fault. Those that need what is not in the
project, or many minutes, are listed and left out.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NEEDS_MORE = re.compile(r"HOST|PROBLEMS|--device cuda|^warpproof bench |--minutes")


def commands():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            lines = block.replace("\\\n", "").splitlines()
            yield from (it for it in lines if it.startswith("warpproof "))


def main():
    failures = 0
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "examples", Path(folder, "examples"))
        for command in commands():
            if NEEDS_MORE.search(command):
                print(f"left out  {command}")
                continue
            options = {"cwd": folder, "env": os.environ | path, "input": "", "text": True}
            done = subprocess.run(command, shell=True, capture_output=True, **options)
            passes = done.returncode in (0, 1) and "Traceback" not in done.stderr
            print(f"{'ran' if passes else 'FAILED':10}{command}", flush=True)
            if not passes:
                print(done.stdout[-500:], done.stderr[-500:])
                failures += 1
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
