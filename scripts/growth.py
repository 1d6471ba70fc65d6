"""Measures production tiles, and how time and memory grow with the job.

python scripts/growth.py tiles|axes|launches    a table, in Markdown
python scripts/growth.py AXIS SIZE              one point, as the tables run it
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import warpproof as wp

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))


def matmul(depth, tile=128, arch="sm_80"):
    import torch

    from examples import tunable

    kernel = partial(tunable.matmul, BLOCK_M=tile, BLOCK_N=tile, BLOCK_K=64, num_warps=8)
    a, b = torch.empty(tile, depth).half(), torch.empty(depth, tile).half()
    return wp.compare(lambda a, b: a.float() @ b.float(), kernel, a, b, arch=arch).verdict


def attention(keys, rows=128, width=128, arch="sm_80"):
    import torch

    from examples import tunable

    def reference(q, k, v):
        return torch.softmax(q.float() @ k.float().T * width**-0.5, -1) @ v.float()

    kernel = partial(tunable.attention, BLOCK_M=rows, BLOCK_N=64, num_warps=8, num_stages=2)
    q, k, v = (torch.empty(length, width).half() for length in (rows, keys, keys))
    return wp.compare(reference, kernel, q, k, v, arch=arch).verdict


def whole_launch(name, rows):
    import torch

    from examples import tunable

    reference, kernel, dtype, shapes = {
        "matmul": (
            lambda a, b: a.float() @ b.float(),
            partial(tunable.matmul, BLOCK_M=128, BLOCK_N=128, BLOCK_K=64, num_warps=8),
            torch.half,
            [(rows, 4096), (4096, 4096)],
        ),
        "softmax": (lambda x: x.softmax(1), tunable.softmax, torch.float, [(rows, 1000)]),
    }[name]
    examples = (torch.empty(it, dtype=dtype, device="meta") for it in shapes)
    return wp.compare(reference, kernel, *examples).verdict


def blocks(count):
    file = ROOT / "examples/softmax.ptx"
    return wp.compare(
        file,
        file,
        kernel1="softmax_naive",
        kernel2="softmax_online",
        grid=count,
        block2=64,
        arrays=[f"x=f32[{count},200]:in", f"y=f32[{count},200]:out"],
        params=["ptr:x", "ptr:y", "int:200"],
    ).verdict


def lines(count):
    """An unrolled sum of squares, forwards against backwards."""
    with tempfile.TemporaryDirectory() as folder:
        files, steps = [Path(folder, f"{it}.ptx") for it in "ab"], range(count // 2)
        for file, order in zip(files, (steps, steps[::-1])):
            body = "".join(
                f"ld.global.f32 %f{2 * n + 1}, [%rd0+{128 * at}];\n"
                f"fma.rn.f32 %f{2 * n + 2}, %f{2 * n + 1}, %f{2 * n + 1}, %f{2 * n};\n"
                for n, at in enumerate(order)
            )
            file.write_text(
                ".version 8.0\n.target sm_80\n.address_size 64\n"
                f".entry k(.param .u64 x, .param .u64 y) {{\n.reg .f32 %f<{count + 1}>;\n"
                ".reg .b64 %rd<2>; .reg .b32 %t; mov.u32 %t, %tid.x; mov.f32 %f0, 0f00000000;\n"
                "ld.param.u64 %rd0, [x]; mad.wide.u32 %rd0, %t, 4, %rd0;\n"
                "ld.param.u64 %rd1, [y]; mad.wide.u32 %rd1, %t, 4, %rd1;\n"
                f"{body}st.global.f32 [%rd1], %f{count};\nret;\n}}\n"
            )
        arrays = [f"x=f32[{16 * count}]:in", "y=f32[32]:out"]
        return wp.compare(*files, block=32, arrays=arrays, params=["ptr:x", "ptr:y"]).verdict


def cases(count):
    from batch_speed import write_small_cases

    with tempfile.TemporaryDirectory() as folder:
        write_small_cases(count, folder)
        statuses = set()
        note = lambda report: statuses.add(report.status)  # noqa: E731
        wp.verify(folder, root=ROOT / "examples", on_report=note, keep_reports=False)
    return "as expected" if statuses == {0} else "not as expected"


POINTS = {
    "matmul": matmul,
    "matmul-sm_90a": partial(matmul, arch="sm_90a"),
    "attention": attention,
    "attention-sm_90a": partial(attention, arch="sm_90a"),
    "K": partial(matmul, tile=64),
    "keys": partial(attention, rows=64, width=64),
    "whole matmul": partial(whole_launch, "matmul"),
    "whole softmax": partial(whole_launch, "softmax"),
    "blocks": blocks,
    "lines": lines,
    "cases": cases,
}
TILES = {"matmul": 4096, "matmul-sm_90a": 4096, "attention": 1024, "attention-sm_90a": 1024}
AXES = {"K": 1024, "keys": 512, "blocks": 1000, "lines": 20_000, "cases": 40}
LAUNCHES = {"whole matmul": 4096, "whole softmax": 100_000}


def measure(name, size):
    """In a process of its own, from start to exit, with nothing compiled beforehand."""
    with tempfile.TemporaryDirectory() as cache:
        own = dict.fromkeys(["WARPPROOF_CACHE", "TRITON_CACHE_DIR", "XDG_STATE_HOME"], cache)
        command, started = [sys.executable, __file__, name, str(size)], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | own) as child:
            verdict, usage = child.stdout.read().decode().strip(), os.wait4(child.pid, 0)[2]
    if verdict not in ("equivalent", "as expected"):
        sys.exit(f"{name} at {size}: {verdict or 'no verdict'}")
    return time.perf_counter() - started, usage.ru_maxrss >> 10


def tiles_table():
    yield from ("| tile | architecture | seconds | MiB |", "| --- | --- | ---: | ---: |")
    for name, size in TILES.items():
        (seconds, memory), (kind, _, arch) = measure(name, size), name.partition("-")
        yield f"| {kind} | {arch or 'sm_80'} | {seconds:.0f} | {memory:,} |"


def growth_table(axes):
    yield "| axis | size | seconds | MiB | seconds at 10x | MiB at 10x | time | memory |"
    yield "| --- |" + " ---: |" * 7
    for name, size in axes.items():
        (seconds, memory), (later, more) = measure(name, size), measure(name, 10 * size)
        yield (
            f"| {name} | {size:,} | {seconds:.1f} | {memory:,} | {later:.1f} | {more:,} "
            f"| {later / seconds:.1f}x | {more / memory:.1f}x |"
        )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["tiles"]:
            print(*tiles_table(), sep="\n")
        case ["axes"]:
            print(*growth_table(AXES), sep="\n")
        case ["launches"]:
            print(*growth_table(LAUNCHES), sep="\n")
        case [name, size] if name in POINTS:
            print(POINTS[name](int(size)))
        case _:
            print(__doc__)
