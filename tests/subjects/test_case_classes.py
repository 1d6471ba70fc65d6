"""Files of kernels at sizes where not every block can be run."""

import pytest

import warpproof as wp
from warpproof.report import text

KERNELS = """
__global__ void twice(const float* x, float* y, long n, float a) {
  long i = blockIdx.x * 256L + threadIdx.x;
  if (i < n) y[i] = a * (x[i] + x[i]);
}
__global__ void other(const float* x, float* y, long n, float a) {
  INDEX i = (INDEX)blockIdx.x * 256 + threadIdx.x;
  if (i < n) { BODY; }
}
"""
RIGHT = "y[i] = 2 * a * x[i]"


def compare(folder, body=RIGHT, index="long", length=300_000_007):
    (file := folder / "k.cu").write_text(KERNELS.replace("BODY", body).replace("INDEX", index))
    return wp.compare(
        file,
        file,
        kernel1="twice",
        kernel2="other",
        grid=-(-length // 256),
        block=256,
        arrays=[f"x=f32[{length}]:in", f"y=f32[{length}]:out"],
        params=["ptr:x", "ptr:y", f"int:{length}", "sym:a"],
        mode="reals",
    )


def test_every_element_of_a_large_launch_is_proved(tmp_path):
    report = compare(tmp_path)
    assert (report.verdict, report.elements_checked) == ("equivalent", 300_000_007)
    assert (report.coverage.classes, report.wraps) == (2, [])


@pytest.mark.parametrize(
    ("body", "verdict", "place"),
    [
        (f"{RIGHT} + (blockIdx.x == 765432)", "different", "`y[195950"),
        (f"if (blockIdx.x != 765432) {RIGHT}", "different", "`y[195950"),
        ("y[i] = 2 * a * x[i + (blockIdx.x == 765432)]", "different", "`y[195950"),
        ("y[i] = 2 * a * x[i + 1]", "out-of-bounds", "300,000,007"),
        ("y[i - (i == 999 * 256)] = 2 * a * x[i]", "race", "y[255743]"),
        (f"{RIGHT} + y[i]", "uninitialized", "y["),
    ],
)
def test_a_fault_in_one_block_is_found(tmp_path, body, verdict, place):
    report = compare(tmp_path, body, length=300_000_007 if "i + 1" in body else 200_000_007)
    assert report.verdict == verdict, report.summary
    assert place in report.summary
    assert verdict != "different" or report.witness.index // 256 == 765432


@pytest.mark.parametrize(("index", "elements"), [("int", 1 << 31), ("unsigned", 1 << 32)])
def test_a_proof_says_where_an_offset_would_wrap(tmp_path, index, elements):
    report = compare(tmp_path, index=index, length=1000)
    assert [(it.array, it.elements) for it in report.wraps] == [
        ("x", elements + 1),
        ("y", elements + 1),
    ]
    assert f"would wrap once `x` has {elements + 1:,} elements" in text.report(report)
