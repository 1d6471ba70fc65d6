"""Functions and model files on real tensors."""

import json

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp
from examples.triton_softmax import torch_softmax, triton_softmax
from tests.support import EXAMPLES, KERNELS, command


@triton.autotune([triton.Config({"BLOCK": 64}, num_warps=64), triton.Config({"BLOCK": 32})], [])
@triton.jit
def double_kernel(x, y, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at * stride, mask=at < n), mask=at < n)


def double(x, left_out=0):
    y = torch.empty(len(x), dtype=x.dtype, device="cuda")
    double_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](
        x, y, len(x) - left_out, x.stride(0)
    )
    return y


def test_triton_gives_pytorchs_values():
    x = torch.randn(5, 203)
    result = wp.run(triton_softmax, x)
    assert (result.report.verdict, result.report.kernels) == ("ran", ["softmax_kernel"])
    torch.testing.assert_close(result.value, torch_softmax(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int8, torch.int64])
def test_views_types_and_several_launches(dtype):
    x, steps = (torch.randn(100) * 9).to(dtype)[1::2], []
    result = wp.run(lambda x: double(double(x) + 1), x, hooks=[steps.append], filters=["kind=exit"])
    assert torch.equal(result.value, 2 * (2 * x + 1))
    assert "BLOCK=32" in result.report.config
    assert {event.launch for event in steps} == {0, 1}


def test_what_no_kernel_wrote_is_a_fault():
    report = wp.run(double, torch.ones(40), 1).report
    assert (report.verdict, "`output[39]`" in report.summary) == ("uninitialized", True)


def test_host_code_may_read_values_and_kernels_write_in_place():
    def keep_positive(x, kept):
        count = torch.zeros(1, dtype=torch.int32, device="cuda")
        wp.kernel(KERNELS / "concrete.ptx", "compact")[1, 8](x, kept, count)
        return count.item()

    kept = torch.zeros(8)
    assert wp.run(keep_positive, torch.arange(8.0) - 4, kept).value == 3
    assert kept.tolist() == [1, 2, 3, 0, 0, 0, 0, 0]


def test_a_watch_and_the_debugger_name_the_python_line():
    x = torch.zeros(2, 10)
    x[1] = -torch.inf
    report = wp.run(triton_softmax, x, watch=["nan"]).report
    line = report.finding.events[0].location.source_line
    assert (
        "row - tl.max(row)" in (EXAMPLES / "triton_softmax.py").read_text().splitlines()[line - 1]
    )
    debugger = wp.debug(triton_softmax, x)
    debugger.break_at(f"triton_softmax.py:{line}", block=1)
    assert debugger.resume()["block"] == (1, 0, 0)
    with pytest.raises(wp.InputError, match="launch 1 is never made"):
        wp.debug(triton_softmax, x, launch_number=1)


def test_a_models_witness_replays_and_diff_finds_its_line(tmp_path):
    model = "examples/rms_norm_model.py --set rows=2 --set features=20 --json"
    report = json.loads(command(f"diff {model} --witness", tmp_path / "w.npz").stdout)
    assert report["divergence"]["location"]["source_line"] == 18
    for side in ("reference", "candidate"):
        command(
            f"run {model} --side {side} --replay {tmp_path}/w.npz --save output={tmp_path}/y.npy"
        )
        found = np.load(tmp_path / "y.npy").flat[report["witness"]["index"]]
        assert found == pytest.approx(report["witness"][side], 1e-5)


def test_replaying_leaves_the_callers_tensors_alone():
    x = torch.ones(4)
    witness = wp.compare(lambda x: 3 * x, double, x).witness
    assert wp.run(double, x, replay=witness).value[witness.index] == witness.candidate
    assert x.tolist() == [1] * 4
