"""`pytest --warpproof`, and scripts."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

import warpproof as wp
from examples.triton_softmax import triton_softmax

SUITE = Path(__file__).with_name("gpu_suite.py")

FETCHING = """
__global__ void scale(const float* x, float* y, float by) { y[threadIdx.x] = x[threadIdx.x] * by; }
torch::Tensor twice(torch::Tensor x) {
  float first;
  cudaMemcpy(&first, x.data_ptr<float>(), 4, cudaMemcpyDeviceToHost);
  auto y = torch::empty_like(x);
  scale<<<1, 4>>>(x.data_ptr<float>(), y.data_ptr<float>(), first > 9 ? 0 : 2);
  return y;
}"""
CALLING = """
import torch
from torch.utils.cpp_extension import load_inline
built = load_inline("fetching", "torch::Tensor twice(torch::Tensor);", SOURCE, functions=["twice"])
x = torch.randn(4, device="cuda")
assert torch.allclose(built.twice(x), 2 * x)
"""


def run_pytest(folder, *flags):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *map(str, flags)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / "test_gpu.py").write_text(SUITE.read_text())
    (folder / "conftest.py").write_text("import torch\nassert torch.cuda.is_available()\n")
    flags = "--warpproof -n 1 --junitxml out.xml --warpproof-sarif out.sarif"
    return folder, run_pytest(folder, *flags.split())


def test_each_test_ends_as_its_name_says(session):
    folder, result = session
    cases = list(ElementTree.parse(folder / "out.xml").iter("testcase"))
    assert len(cases) == 29, result.stdout
    for case in cases:
        name, kinds = case.get("name"), {it.tag for it in case}
        grade = next((it.get("value") for it in case.iter("property")), "its own")
        assert name.startswith(f"test_{grade.replace(' ', '_')}"), result.stdout
        assert ("failure" in kinds) == (grade in ("faulty", "its own"))
        assert ("skipped" in kinds) == (grade == "out of reach")


def test_a_fault_is_shown_as_a_report_and_counted(session):
    folder, result = session
    assert result.returncode == 1
    assert "8 proved, 8 only run, 2 out of reach, 8 faulty, 2 with no kernel" in result.stdout
    assert "compared here" in result.stdout
    assert "with x[" in result.stdout
    rules = {
        it["ruleId"] for it in json.loads((folder / "out.sarif").read_text())["runs"][0]["results"]
    }
    assert rules == {"different", "out-of-bounds", "race"}


def test_without_the_flag_nothing_more_is_imported(tmp_path):
    check = "assert not {'torch', 'numpy', 'warpproof.findings'} & sys.modules.keys()"
    (tmp_path / "test_plain.py").write_text(f"import sys\ndef test():\n    {check}\n")
    assert run_pytest(tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("ending", "verdict", "words"),
    [
        ("assert torch.allclose(y, x.softmax(1))", "ran", "1 of 1 comparison proved"),
        ("assert torch.allclose(y, x.clamp(max=9).softmax(1))", "different", "in the reference"),
        ("print((y - x.clamp(max=9).softmax(1)).abs().max())", "ran", "0 of 1 comparison proved"),
        ("assert y.sum() < 0", "trap", "script.py:6"),
        ("triton.testing.do_bench(lambda: triton_softmax(x))", "ran", "2 launches"),
    ],
)
def test_a_script(tmp_path, ending, verdict, words):
    (script := tmp_path / "script.py").write_text(
        "import sys, torch, triton\n"
        "from examples.triton_softmax import triton_softmax\n"
        "if __name__ == '__main__':\n"
        "    x = torch.randn(2, int(sys.argv[1]), device='cuda')\n"
        f"    y = triton_softmax(x)\n    {ending}\n"
    )
    report = wp.run(script, arguments=["9"]).report
    assert report.verdict == verdict
    assert words in report.summary


@pytest.mark.nvcc
def test_a_value_that_cpp_copies_back_is_read(tmp_path):
    (script := tmp_path / "script.py").write_text(f"SOURCE = {FETCHING!r}\n{CALLING}")
    report = wp.run(script).report
    assert "0 of 1 comparison proved" in report.summary
    assert "host code reads a value" in report.notes[0]


def test_kernels_run_under_pretend_gpu():
    with wp.pretend_gpu():
        x = torch.randn(2, 9, device="cuda")
        torch.testing.assert_close(triton_softmax(x), x.softmax(1))


def test_no_answer_has_a_class_of_its_own():
    with pytest.raises(wp.NoAnswer, match="unsupported"):
        wp.assert_equivalent(torch.fft.fft, torch.fft.fft, torch.empty(4))
    with pytest.raises(AssertionError) as caught:
        wp.assert_equivalent(torch.abs, torch.neg, torch.empty(4))
    assert not isinstance(caught.value, wp.NoAnswer)
