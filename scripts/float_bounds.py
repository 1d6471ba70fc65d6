"""Sets the proved bound on each error beside the worst that was found, for examples/tunable.py."""

import runpy
from pathlib import Path

import torch

import warpproof as wp
from warpproof.report.floats import rounded_up

KERNELS = runpy.run_path(str(Path(__file__).parent.parent / "examples/tunable.py"))
CHECKS = {
    "swish": (lambda x, y: torch.nn.functional.silu(x) * y + 0.5, [(1000,), (1000,)]),
    "row_sum": (lambda x: x.sum(1), [(2, 1000)]),
    "softmax": (lambda x: x.softmax(1), [(2, 1000)]),
    "layer_norm": (
        lambda x, w: torch.nn.functional.layer_norm(x, w.shape, w),
        [(2, 1000), (1000,)],
    ),
    "matmul": (lambda a, b: a @ b, [(32, 256), (256, 32)]),
    "attention": (
        lambda q, k, v: (q @ k.T * q.shape[1] ** -0.5).softmax(1) @ v,
        [(32, 64), (128, 64), (128, 64)],
    ),
}


def check(name, dtype):
    """The reference computes in f32, and gives the kernel's type."""
    (formula, shapes), kernel = CHECKS[name], KERNELS[name]
    result = dtype if name in ("swish", "layer_norm") else torch.float32

    def reference(*inputs):
        return formula(*(tensor.float() for tensor in inputs)).to(result)

    examples = (torch.empty(shape, dtype=dtype) for shape in shapes)
    return wp.compare(reference, kernel, *examples, ranges=10)


if __name__ == "__main__":
    print("| kernel | inputs | finite | proved bound | worst found |")
    print("| --- | --- | --- | ---: | ---: |")
    for name, (_, shapes) in CHECKS.items():
        for label, dtype in (("f32", torch.float32), ("f16", torch.float16)):
            report = check(name, dtype)
            assert report.verdict == "equivalent", report
            found = report.floats["output"]
            inputs = f"{label}{list(shapes[0])}".replace(" ", "")
            proof = (
                f"proved | {rounded_up(found.bound)}" if found.is_proved_finite else "searched |"
            )
            print(f"| {name} | `{inputs}` | {proof} | {found.candidate.absolute:.2g} |")
