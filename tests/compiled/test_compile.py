"""`torch.compile`: Inductor's kernels and wrapper against eager."""

import importlib.util
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._inductor.codecache import PyCodeCache
from torch._inductor.scheduler import Scheduler

import warpproof as wp
from tests.compiled.functions import BACKWARD, FORWARD

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
X = torch.empty(3, 11)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


@pytest.mark.parametrize("name", FORWARD)
def test_a_compiled_function_is_proved(name):
    function, *shapes = FORWARD[name]
    report = wp.assert_equivalent(function, torch.compile(function), *map(torch.empty, shapes))
    assert any(it.startswith("triton_") for it in report.kernels)


@pytest.mark.parametrize("name", BACKWARD)
def test_its_gradients_are_proved(name):
    function, *shapes = BACKWARD[name]
    mode = "reals" if isinstance(function, nn.Module) else "floats"
    examples = map(torch.empty, shapes)
    report = wp.compare(function, torch.compile(function), *examples, backward=True, mode=mode)
    assert report.verdict == "equivalent", report.summary
    assert any(it.startswith("triton_") for it in report.kernels)


def test_it_is_compiled_wherever_that_was_asked_for():
    with wp.pretend_gpu():
        early, module = torch.compile(lambda x: x.relu()), torch.compile(nn.ReLU())
        disabled = torch.compile(torch.relu, disable=True)
    for compiled in (early, module, lambda x: torch.compile(lambda y: y.relu())(x)):
        assert wp.assert_equivalent(torch.relu, compiled, X).kernels
    assert not wp.assert_equivalent(torch.relu, disabled, X).kernels


def test_code_that_was_compiled_for_the_cpu_is_kept_apart():
    def negating(module, _):
        return lambda *inputs: [-it for it in module(*inputs)]

    compiled = torch.compile(lambda x: x.relu(), backend=negating)
    assert compiled(torch.ones(3, 11)).max() == -1
    assert wp.compare(torch.relu, compiled, X).verdict == "different"
    assert compiled(torch.ones(3, 11)).max() == -1


def test_it_sees_the_gpu_in_any_mode_and_after_a_reset():
    def placed(x):
        return x + x.get_device() + ("cuda" in x.type())

    def compiled(x):
        torch._dynamo.reset()
        return torch.compile(placed, mode="max-autotune")(x)

    assert wp.assert_equivalent(lambda x: x + 1, compiled, X).kernels


def test_other_sizes_make_it_dynamic():
    compiled = torch.compile(lambda x: (x * 3).softmax(1))
    for shape in ((3, 11), (5, 13)):
        assert wp.assert_equivalent(
            lambda x: (x * 3).softmax(1), compiled, torch.empty(shape)
        ).kernels


@pytest.fixture
def saved(tmp_path):
    """The `call` of what Inductor generates for a function, once its text has been edited."""

    def load(function, *examples, edits=()):
        torch._dynamo.reset()
        PyCodeCache.cache_clear()
        wp.analyze(torch.compile(function), *examples)
        text = next(it for it in PyCodeCache.modules if hasattr(it, "call")).__file__
        text = Path(text).read_text()
        for old, new in edits:
            assert old in text, text
            text = text.replace(old, new)
        (path := tmp_path / "output_code.py").write_text(text)
        spec = importlib.util.spec_from_file_location("output_code", path)
        with wp.pretend_gpu():
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return lambda *inputs: module.call(list(inputs))[0]

    return load


@pytest.mark.parametrize(
    ("edit", "expected"),
    [(("", ""), "equivalent"), (("r0_index < r0_numel", "r0_index < 10"), "different")],
)
def test_a_saved_output_code(saved, edit, expected):
    candidate = saved(lambda x: x.softmax(1), X, edits=[edit])
    assert wp.compare(lambda x: x.softmax(1), candidate, X).verdict == expected


def shared_out(values, groups):
    totals = values.new_zeros(2).index_add_(0, groups, values)
    return values + totals[groups]


def test_an_index_takes_only_the_values_that_eager_allows():
    examples = torch.empty(3), torch.zeros(3, dtype=torch.long)
    report = wp.assert_equivalent(shared_out, torch.compile(shared_out), *examples)
    assert "`groups` from 0 to 1" in report.summary


# Miscompilations from PyTorch's tracker, each planted by undoing what now prevents it.


def test_a_store_fused_with_a_read_of_other_elements(monkeypatch):
    """pytorch/pytorch#162410"""

    def mirrored(x):
        return x.copy_(x.flip(1)) + 1

    wp.assert_equivalent(mirrored, torch.compile(mirrored), X)
    torch._dynamo.reset()
    monkeypatch.setattr(Scheduler, "fusable_weak_dep", lambda *_: True)
    assert wp.compare(mirrored, torch.compile(mirrored), X).verdict == "race"


def test_a_read_fused_with_the_atomic_sum_that_it_needs(monkeypatch):
    """pytorch/pytorch#171493"""

    def shares(values, groups):
        return values - values.new_zeros(1, 1).index_add_(0, groups, values)[groups]

    examples = torch.empty(9, 1), torch.zeros(9, dtype=torch.long)
    wp.assert_equivalent(shares, torch.compile(shares), *examples)
    torch._dynamo.reset()
    monkeypatch.setattr(Scheduler, "mode_requires_synchronization", lambda *_: False)
    assert wp.compare(shares, torch.compile(shares), *examples).verdict in ("race", "different")


def test_a_buffer_reused_while_it_is_live(saved):
    """pytorch/pytorch#183575"""

    def step(mean, gradient):
        mean.lerp_(gradient, 0.25)
        return gradient @ gradient.T @ gradient

    fresh = "empty_strided_cuda((3, 11), (11, 1), torch.float32)"
    for edit, expected in ((fresh, "equivalent"), ("reused", "different")):
        edits = [(fresh, edit), ("args.clear()", "reused = args[0]")]
        assert wp.compare(step, saved(step, X, X, edits=edits), X, X).verdict == expected
