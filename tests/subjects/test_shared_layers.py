"""Layers that both modules call are unknown functions, and their operands are compared."""

import pytest

import warpproof as wp

NETWORK = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, 3)
    def forward(self, x):
        return self.last(self.last(self.norm(self.first(x)).relu()).relu())

class ModelNew(Model):
    def forward(self, x):
        relu = lambda x: torch.where(x > 0, x, 0)
        {}

get_inputs = lambda: [torch.rand(2, 4)]
get_init_inputs = lambda: []
"""
HIDDEN = "relu(self.norm(self.first(x)))"
BY_HAND = "relu(self.norm((x[:, None] * self.first.weight).sum(2) + self.first.bias))"


@pytest.fixture
def compare(tmp_path):
    def check(forward, **options):
        (file := tmp_path / "network.py").write_text(NETWORK.format(forward))
        return wp.compare(file, **options)

    return check


@pytest.mark.parametrize(("hidden", "calls"), [(HIDDEN, 4), (BY_HAND, 3)])
def test_a_network_is_proved_between_its_layers(compare, hidden, calls):
    report = compare(f"return self.last(relu(self.last({hidden})))")
    assert (report.verdict, report.coverage.shared_layers) == ("equivalent", 2 * calls)
    assert f"between {2 * calls} calls of layers" in report.summary
    assert not report.floats


@pytest.mark.parametrize(
    "forward",
    [
        "return self.last(relu(self.last(self.norm(self.first(x)))))",
        f"return self.last(self.last({HIDDEN}))",
        f"return relu(self.last({HIDDEN}))",
        "return self.last(relu(self.last(relu(self.norm(self.first(x.flip(0)))))))",
        f"self.norm.eps = 0.1; return self.last(relu(self.last({HIDDEN})))",
        f"self.norm.momentum = 0.2; return self.last(relu(self.last({HIDDEN})))",
        f"self.last.bias.data.mul_(2); return self.last(relu(self.last({HIDDEN})))",
        f"self.norm(self.first(x)); return self.last(relu(self.last({HIDDEN})))",
    ],
)
def test_a_near_miss_has_a_witness_of_the_real_inputs(compare, forward):
    report = compare(forward)
    assert report.verdict == "different"
    assert not any("addmm" in name or "native" in name for name in report.witness.inputs)


def test_a_range_is_for_the_real_inputs(compare):
    report = compare(f"return self.last(relu(self.last({HIDDEN})))", ranges={"x": 1}, mode="reals")
    assert (report.verdict, report.coverage.shared_layers) == ("equivalent", 0)
