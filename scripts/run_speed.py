"""Measures the simulator on a tiled f32 matmul, and against Triton's interpreter.

python scripts/run_speed.py
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import warpproof as wp

KERNELS = Path(__file__).resolve().parent.parent / "tests" / "kernels" / "concrete.ptx"


def median_seconds(work):
    work()  # compiles
    times = []
    for _ in range(5):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def tiled(size=256):
    def run():
        return wp.run(
            KERNELS,
            kernel="matmul_tiled",
            grid=(size // 16, size // 16),
            block=(16, 16),
            arrays=[f"{it}=f32[{size},{size}]:{'out' if it == 'c' else 'in'}" for it in "abc"],
            params=["ptr:a", "ptr:b", "ptr:c", f"int:{size}"],
            profile=True,
        )

    result, seconds = run(), median_seconds(run)
    expected = np.maximum(result.arrays["a"] @ result.arrays["b"] / 2, 0)
    assert result.report.verdict == "ran" and np.allclose(result.arrays["c"], expected, atol=1e-4)
    count = sum(result.report.profile["kernel"].values())
    rate = f"{count / seconds / 1e6:.0f} million a second"
    print(f"matmul of {size}: {count:,} thread-instructions in {seconds:.2f} s, {rate}")


def softmax(is_interpreted):
    import torch

    sys.path.insert(0, str(KERNELS.parents[2]))
    from examples.triton_softmax import softmax_kernel

    x, y = torch.randn(1024, 781), torch.empty(1024, 781)

    def launch(x, y):
        softmax_kernel[(len(x),)](x, y, x.shape[1], BLOCK=1024)

    seconds = median_seconds(lambda: launch(x, y) if is_interpreted else wp.run(launch, x, y))
    torch.testing.assert_close(y, x.softmax(1))
    print(
        f"softmax of 1024 by 781 in {'Triton' if is_interpreted else 'warpproof'}: {seconds:.2f} s",
        flush=True,
    )


if __name__ == "__main__":
    if os.environ.get("TRITON_INTERPRET"):
        softmax(is_interpreted=True)
    else:
        tiled()
        softmax(is_interpreted=False)
        subprocess.run(
            [sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
        )
