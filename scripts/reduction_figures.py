"""Prints the tables of docs/reductions.md. It takes a few minutes."""

import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import warpproof as wp

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.support.gemms import GEMMS
from tests.support.row_sums import instructions, row_sums

LIBRARIES = {
    "`numpy.sum`, f32[1000]": (np.sum, np.zeros(1000, np.float32)),
    "`numpy.sum`, f64[1000]": (np.sum, np.zeros(1000)),
    "`torch.sum`, f32[1000]": (torch.sum, torch.zeros(1000)),
    "`torch.sum`, bf16[1000]": (torch.sum, torch.zeros(1000, dtype=torch.bfloat16)),
    "`torch.sum` by rows, f32[256,4096]": (partial(torch.sum, dim=1), torch.zeros(256, 4096)),
    "`torch.matmul`, f32, 64 by 600 by 64": (torch.mm, torch.zeros(64, 600), torch.zeros(600, 64)),
    "`numpy.dot`, f32[100]": (np.dot, *np.zeros((2, 100), np.float32)),
}
BLOCKS, WARPS, MOST_PER_THREAD = (128, 256, 1024, 4096), (1, 2, 4, 8, 16), 64
ROWS = {
    "f32, aligned, one block": (torch.float32, 1, 16, None),
    "f16, aligned, one block": (torch.float16, 1, 16, None),
    "f32, aligned, 5 blocks": (torch.float32, 5, 16, None),
    "f32, odd length, one block, `vector=1`": (torch.float32, 1, 3, 1),
    "f32, odd length, 5 blocks, `vector=1`": (torch.float32, 5, 3, 1),
    "f32, odd length, one block, no `vector`": (torch.float32, 1, 3, None),
}
"""The type, the blocks in a row, how far short of them it ends, and `vector`."""


def show(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells):
    print()
    show(*cells)
    show(*["---"] * len(cells))


def libraries():
    heading("function", "verdict", "calls", "results matched")
    for name, arguments in LIBRARIES.items():
        found = wp.probe(*arguments)
        show(name, found.verdict, f"{found.calls:,}", f"{found.results_matched:,}")


def simulated(function, arch, a, b):
    return wp.run(function, a, b, arch=arch).value


def gemms():
    heading("kernel", "k", "calls", "probed equals read", "undecided", "generated")
    for name, (function, examples, arch) in GEMMS.items():
        descriptor = wp.describe_gemm(function, *examples, arch=arch)
        found = wp.probe(partial(simulated, function, arch), *examples)
        generated = wp.generate_gemm(descriptor, block_n=16, block_k=64, num_warps=8, num_stages=2)
        report = wp.compare(function, generated, *examples, mode="bits", arch=arch)
        is_equal = "yes" if found.descriptor == descriptor else "no"
        show(name, descriptor.k, found.calls, is_equal, ", ".join(found.undecided), report.verdict)


def measured(dtype, blocks, short, vector, block, warps):
    """Instructions over those with `tl.sum`, and whether the bits are proved."""
    x = torch.empty(2, blocks * block - short, dtype=dtype)
    reference = partial(row_sums, block=512, warps=4)
    candidate = partial(row_sums, block=block, warps=warps, vector=vector)
    ratio = instructions(x, block, warps, vector=vector) / instructions(x, block, warps, False)
    return ratio, wp.compare(reference, candidate, x, mode="bits").verdict == "bit-identical"


def balanced_sums():
    heading("rows", "least", "median", "most", "within 1.5", "proved")
    usual = [(b, w) for b in BLOCKS for w in WARPS if 1 <= b / (32 * w) <= MOST_PER_THREAD]
    crowded = [(b, w) for b in (32, 64, 128) for w in WARPS if b < 32 * w]
    cases = [(name, row, usual) for name, row in ROWS.items()]
    cases.append(("f32, one block, more threads than elements", cases[0][1], crowded))
    for name, row, knobs in cases:
        ratios, proofs = zip(*sorted(measured(*row, *it) for it in knobs))
        figures = [f"{it:.2f}" for it in (ratios[0], statistics.median(ratios), ratios[-1])]
        counts = sum(it <= 1.5 for it in ratios), sum(proofs)
        show(name, *figures, *(f"{it} of {len(knobs)}" for it in counts))


if __name__ == "__main__":
    libraries()
    gemms()
    balanced_sums()
