"""Classifies configs of the kernels in examples/tunable.py, and checks the classes by simulation.

python scripts/class_study.py [--only TEXT]    TEXT picks rows, as in "matmul gfx942 f16"
"""

import argparse
import itertools
import statistics
import sys
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import torch

import warpproof as wp

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from examples import tunable

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
FP8 = {"sm_90a": torch.float8_e4m3fn, "gfx942": torch.float8_e4m3fnuz}
ROW, TILE = "BLOCK num_warps num_stages", "BLOCK_M BLOCK_N BLOCK_K SPLIT_K num_warps num_stages"
IN_ROWS = [(256, 1, 1), (256, 1, 3), (256, 2, 1), (256, 4, 1), (256, 4, 3), (1024, 4, 1)]
KERNELS = {
    "swish": ([(1008,)] * 2, ROW, [(128, 4, 1), (256, 1, 1), (512, 2, 3), (1024, 4, 1)]),
    "row_sum": ([(8, 1008)], ROW, IN_ROWS),
    "softmax": (
        [(8, 496)],
        "ROWS num_warps num_stages",
        [(1, 1, 1), (1, 2, 1), (1, 4, 1), (2, 2, 1), (4, 4, 1), (4, 4, 3)],
    ),
    "layer_norm": ([(8, 1008), (1008,)], ROW, IN_ROWS),
    "matmul": (
        [(128, 128), (128, 64)],
        TILE,
        [
            (32, 32, 32, 1, 2, 2),
            (64, 64, 32, 1, 4, 1),
            (64, 64, 64, 1, 4, 3),
            (64, 32, 32, 1, 4, 2),
            (64, 64, 32, 2, 4, 2),
            (64, 32, 64, 2, 4, 2),
            (64, 64, 32, 4, 4, 2),
        ],
    ),
    "attention": (
        [(64, 32), (128, 32), (128, 32)],
        "BLOCK_M BLOCK_N num_warps num_stages",
        [(32, 32, 2, 1), (64, 32, 4, 1), (64, 32, 4, 2), (64, 64, 4, 2), (32, 64, 2, 2)],
    ),
}
SPECIALISED = [(128, 64, 32, 1, 4, 2), (128, 64, 64, 2, 4, 2)]
TRIALS, SPARE = 8, 12


def of_unit_variance(normal, dtype):
    """Normalising such rows changes almost nothing, so a narrow output lies at its ties."""
    columns = normal.shape[-1]
    half = (normal[..., : columns // 2] * 0.8).to(dtype).double()
    half[..., :SPARE] = 0
    for at in range(SPARE):
        lacking = columns / 2 * (1 - 1e-5) - half.square().sum(-1)
        half[..., at] = (lacking.sqrt() * 0.93).to(dtype).double()
    return torch.cat([half, -half], -1).nan_to_num()


def inputs(shapes, dtype, trial):
    """Normal values, values of many sizes, a few tiny among many large, and ties."""
    random = torch.Generator().manual_seed(trial)
    for shape in shapes:
        normal = torch.randn(shape, generator=random)
        sizes = 2 ** (torch.rand(shape, generator=random) * 16 - 9)
        lopsided = torch.where(normal > -1, 200, sizes / 128)
        kinds = normal, normal.sign() * sizes, lopsided, of_unit_variance(normal, dtype)
        yield kinds[trial % 4].to(dtype)


def bits_of(function, config, arch, arguments):
    run = wp.run(partial(function, **config), *arguments, arch=arch)
    assert run.report.verdict == "ran", run.report.summary
    return hash(run.value.float().nan_to_num(1e30, 2e30, -2e30).numpy().tobytes())


def study(name, arch, dtype):
    shapes, knobs, rows = KERNELS[name]
    configs = [dict(zip(knobs.split(), row)) for row in rows]
    if name == "matmul" and arch == "sm_90a" and dtype.itemsize == 2:
        configs += [dict(zip(knobs.split(), row), SPECIALISE=True) for row in SPECIALISED]
    function = getattr(tunable, name)
    found = wp.classes(function, configs, *inputs(shapes, dtype, 0), arch=arch)
    for config in found.configs:
        if config.number is None:
            print("   no class:", config.settings, config.report.summary, file=sys.stderr)
    bits = {
        at: [bits_of(function, configs[at], arch, inputs(shapes, dtype, n)) for n in range(TRIALS)]
        for at in itertools.chain(*found.classes)
    }
    differing = sum(bits[at] != bits[own[0]] for own in found.classes for at in own)
    pairs = list(itertools.combinations([own[0] for own in found.classes], 2))
    tally = Counter(
        configs=len(configs),
        classified=len(bits),
        classes=len(found.classes),
        differing=differing,
        pairs=len(pairs),
        apart=sum(bits[a] != bits[b] for a, b in pairs),
    )
    return tally, [it.report.seconds for it in found.configs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    only = parser.parse_args().only
    totals, seconds = defaultdict(Counter), defaultdict(list)
    for name, arch in itertools.product(KERNELS, ("sm_80", "sm_90a", "gfx942")):
        for type, dtype in (TYPES | ({"fp8": FP8[arch]} if arch in FP8 else {})).items():
            if only in (label := f"{name} {arch} {type}"):
                tally, times = study(name, arch, dtype)
                print(label, dict(tally), file=sys.stderr)
                for key in (name, arch, "all"):
                    totals[key].update(tally)
                    seconds[key] += times
    columns = ["configs", "classified", "classes", "differing", "pairs", "apart"]
    print("| |", " | ".join(columns), "| median, s |\n| --- |" + " ---: |" * 7)
    for key in sorted(totals, key=lambda name: (name not in KERNELS, name == "all")):
        counts = " | ".join(str(totals[key][it]) for it in columns)
        print(f"| {key} | {counts} | {statistics.median(seconds[key]):.2f} |")


if __name__ == "__main__":
    main()
