"""Host code that works while every tensor is on the CPU, and not on a GPU."""

import importlib
import time
import timeit
from time import perf_counter

import pytest
import torch

import warpproof as wp
from tests.support.scaling import X, scale


def twice(x):
    return x * 2


def verdict(candidate, reference=twice, x=X):
    return wp.compare(reference, candidate, x).verdict


@torch.library.custom_op("tests::only_on_cpu", mutates_args=(), device_types="cpu")
def only_on_cpu(x: torch.Tensor) -> torch.Tensor:
    return x + 0


@torch.library.custom_op("tests::anywhere", mutates_args=())
def anywhere(x: torch.Tensor) -> torch.Tensor:
    return x + 0


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (lambda y: torch.from_numpy(y.numpy()).cuda(), "unable-to-launch"),
        (lambda y: y + 0 * (y.long() @ y.long()), "unable-to-launch"),
        (only_on_cpu, "unable-to-launch"),
        (lambda y: y.cpu(), "different"),
        (lambda y: torch.from_numpy(y.cpu().numpy()).cuda(), "equivalent"),
        (anywhere, "equivalent"),
    ],
)
def test_code_that_launches_a_kernel_is_held_to_two_devices(then, expected):
    assert verdict(lambda x: then(scale(x))) == expected


def test_a_function_may_mix_devices_and_is_told_that_a_gpu_would_not():
    report = wp.compare(twice, lambda x: scale(x) + torch.zeros(x.shape), X)
    assert report.verdict == "equivalent" and "PyTorch would raise" in report.warnings[0]


_MIXING = """
import torch
from tests.support.scaling import scale
class Model(torch.nn.Module):
    def forward(self, x):
        y = x * 2
        return {}
class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = scale(x)
        return {}
get_inputs, get_init_inputs = lambda: [torch.randn(4)], list
"""


@pytest.mark.parametrize(
    ("reference", "candidate", "expected"),
    [
        ("y", "y + torch.zeros(4)", "unable-to-launch"),
        ("y", "y.masked_fill(torch.zeros(4) > 0, 1)", "unable-to-launch"),
        ("y", "y[torch.arange(4)] + torch.tensor(0.0) + torch.zeros(4).cuda()", "equivalent"),
        ("y", "(y.cpu() + torch.zeros(4)).to(x.device)", "equivalent"),
        ("y + torch.zeros(4)", "y + torch.zeros(4)", "equivalent"),
    ],
)
def test_a_model_may_mix_devices_if_its_reference_does(tmp_path, reference, candidate, expected):
    (path := tmp_path / "model.py").write_text(_MIXING.format(reference, candidate))
    assert wp.compare(path).verdict == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (lambda x: torch.cuda.nvtx.range_push("scale") or True, "different"),
        (lambda x: torch.cuda.device_of(x), "different"),
        (lambda x: torch.cuda.get_device_properties(0).L2_cache_size, "different"),
        (lambda x: torch.cuda.current_stream().device == x.device, "different"),
        (lambda x: x.type() == "torch.cuda.FloatTensor", "different"),
        (lambda x: torch.accelerator.current_accelerator().type == "cuda", "different"),
        (lambda x: torch.cuda.mem_get_info(), "unsupported"),
        (lambda x: torch.cuda.temperature(), "unsupported"),
    ],
)
def test_a_fallback_does_not_hide_the_path_for_a_gpu(query, expected):
    def candidate(x):
        try:
            return x if query(x) else x * 2
        except Exception:
            return x * 2

    assert verdict(candidate) == expected


_GUARDED = """
import torch
from tests.support.scaling import scale
HAS_GPU = torch.cuda.is_available()
def candidate(x):
    return scale(x) + 1 if HAS_GPU else x * 2
"""


def test_a_module_that_asked_for_a_gpu_too_early_is_not_proved(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("asked_early", "asked_in_time"):
        (tmp_path / f"{name}.py").write_text(_GUARDED)
    report = wp.compare(twice, importlib.import_module("asked_early").candidate, X)
    assert report.verdict == "unknown" and "`HAS_GPU`" in report.summary
    with wp.pretend_gpu():
        module = importlib.import_module("asked_in_time")
    assert verdict(module.candidate) == "different"


@pytest.mark.parametrize(
    "measure",
    [
        lambda run: -time.perf_counter() + (run(), time.perf_counter())[1],
        lambda run: -perf_counter() + (run(), perf_counter())[1],
        lambda run: timeit.timeit(run, number=1),
    ],
)
def test_a_choice_by_the_clock_has_no_answer(measure):
    def candidate(x):
        return scale(x) if measure(lambda: scale(x)) > 0 else x

    assert verdict(candidate) == "unsupported"


@pytest.mark.parametrize("waits", [False, True])
def test_a_copy_to_the_host_must_have_arrived(waits):
    def candidate(x):
        on_host = scale(x).to("cpu", non_blocking=True)
        if waits:
            torch.cuda.synchronize()
        return (on_host + 0).cuda()

    assert verdict(candidate) == ("equivalent" if waits else "race")


@pytest.mark.parametrize("waits", [False, True])
def test_pinned_memory_must_have_been_read_before_it_is_written(waits):
    def candidate(x):
        staging = torch.ones(1).pin_memory()
        factor = staging.to(x.device, non_blocking=True)
        if waits:
            torch.cuda.current_stream().synchronize()
        staging.fill_(0)
        return scale(x) * factor

    assert verdict(candidate) == ("equivalent" if waits else "race")


_MODELS = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w", torch.randn(4))
    def forward(self, x):
        return x * self.w
class ModelNew(Model):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.w = torch.nn.Parameter({})
get_inputs, get_init_inputs = lambda: [torch.randn(4)], list
"""


@pytest.mark.parametrize(
    ("weight", "expected"),
    [
        ("torch.randn(4).cuda()", "equivalent"),
        ("torch.randn(4, device='cuda')", "unknown"),
        ("torch.empty(4, device='cuda').normal_()", "unknown"),
        ("torch.ones(4)", "unknown"),
    ],
)
def test_a_gpu_draws_other_numbers_from_one_seed(tmp_path, weight, expected):
    (path := tmp_path / "model.py").write_text(_MODELS.format(weight))
    assert wp.compare(path).verdict == expected
