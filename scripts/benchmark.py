"""Regenerates the figures in docs/performance.md.

python scripts/benchmark.py [TEXT]    only the figures whose command has this text

In the page, each figure stands between a comment with the command that prints it, and one that says
`end`. A command that names $KERNELS is left out unless that variable is set.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from warpproof.runtime.atomic_write import write_file

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/performance.md"
FIGURE = r"(<!-- ({}) -->\n).*?(<!-- end -->)"


def main(only=""):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for _, command, _ in re.findall(FIGURE.format(r"python [^\n]*?"), PAGE.read_text(), re.DOTALL):
        if only not in command or ("$KERNELS" in command and not os.environ.get("KERNELS")):
            print(f"left out: {command}", file=sys.stderr)
            continue
        print(command, file=sys.stderr)
        options = {"shell": True, "cwd": ROOT, "env": os.environ | path, "text": True}
        output = subprocess.check_output(command, **options)
        figure = output if output.startswith("|") else f"```\n{output}```\n"
        page = PAGE.read_text()
        old = re.search(FIGURE.format(re.escape(command)), page, re.DOTALL)
        write_file(PAGE, f"{page[: old.end(1)]}{figure}\n{page[old.start(3) :]}".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
