"""Wraps a few lines of PTX in a kernel, and checks it through the public API.

`arrays` maps names to spellings. For an array `x`, the body finds its address in `%x`, and in
`%x_t` the address of the element that has this thread's number in the grid. `%t` is `%tid.x`, and
`%g` is that number. The registers `%p`, `%h` (16 bits), `%r`, `%rd`, `%f` and `%fd` are declared.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import warpproof

ROOT = Path(__file__).parents[2]
EXAMPLES, KERNELS = ROOT / "examples", ROOT / "tests" / "kernels"

HEADER = ".version 8.8\n.target sm_90a\n.address_size 64\n"
_PROLOGUE = """
.reg .pred %p<64>; .reg .b16 %h<64>; .reg .b32 %r<512>, %t, %g; .reg .b64 %rd<64>;
.reg .f32 %f<512>; .reg .f64 %fd<64>;
mov.u32 %t, %tid.x; mad.lo.u32 %g, %ctaid.x, %ntid.x, %t;
"""


def module(body, arrays, top="", parameters=(), target="sm_90a"):
    """`top` goes before the kernel. `parameters` are declarations that follow the arrays'."""
    declared = [f".param .u64 {name}_address" for name in arrays] + list(parameters)
    lines = []
    for name, spelling in arrays.items():
        width = 1 if spelling.startswith("e") else int(re.search(r"\d+", spelling)[0]) // 8
        lines.append(
            f".reg .b64 %{name}, %{name}_t; ld.param.u64 %{name}, [{name}_address]; "
            f"mad.wide.u32 %{name}_t, %g, {width}, %{name};"
        )
    entry = f".visible .entry k({', '.join(declared)})"
    header = HEADER.replace("sm_90a", target)
    return "\n".join([header, top, entry, "{", _PROLOGUE, *lines, body, "ret;", "}", ""])


def _check(command, bodies, arrays, top, parameters, options):
    arrays, parameters = arrays or {}, parameters or {}
    target = options.pop("target", "sm_90a")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"k{number}.ptx") for number in range(len(bodies))]
        for path, body in zip(paths, bodies):
            path.write_text(module(body, arrays, top, parameters, target))
        return command(
            *paths,
            arrays=[f"{name}={spelling}" for name, spelling in arrays.items()],
            params=[f"ptr:{name}" for name in arrays] + list(parameters.values()),
            **{"block": 1, "timeout": 60} | options,
        )


def analyze(body, arrays=None, top="", parameters=None, **options):
    """`parameters` maps further declarations to their values: {".param .u32 n": "int:4"}."""
    return _check(warpproof.analyze, [body], arrays, top, parameters, options)


def compare(reference, candidate, arrays, top="", parameters=None, **options):
    """Over the reals, unless `mode` says otherwise."""
    options = {"mode": "reals"} | options
    return _check(warpproof.compare, [reference, candidate], arrays, top, parameters, options)


def run(body, arrays=None, top="", parameters=None, **options):
    return _check(warpproof.run, [body], arrays, top, parameters, options)


def debug(body, arrays=None, top="", **options):
    return _check(warpproof.debug, [body], arrays, top, None, options)


def command(arguments, *more, typed=None):
    """Runs the command line in the project's folder."""
    words = [sys.executable, "-m", "warpproof", *shlex.split(arguments), *map(str, more)]
    done = subprocess.run(words, capture_output=True, text=True, cwd=ROOT, input=typed)
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr
    return done


def outputs(body, arrays, **options):
    """What a clean kernel leaves in its written elements, in order. Integer arrays give ints."""
    report = analyze(body, arrays, print_outputs=1 << 20, **options)
    assert report.verdict == "clean", report.summary
    found = {}
    for element, text in report.outputs.items():
        value = int(text) if re.fullmatch(r"-?\d+", text) else text
        found.setdefault(element.partition("[")[0], []).append(value)
    return found
