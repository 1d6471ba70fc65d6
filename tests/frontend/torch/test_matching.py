"""Parameters that the two modules name differently, or that only one has."""

import pytest
import torch
from torch import nn

import warpproof as wp


class Affine(nn.Module):
    def __init__(self, function, **shapes):
        super().__init__()
        self.function = function
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(torch.rand(shape)))

    def forward(self, x):
        return self.function(x, *self.parameters())


def line(x, weight, bias):
    return x * weight + bias


def compare(function, **shapes):
    reference = Affine(line, weight=3, bias=(2, 1))
    return wp.compare(reference, Affine(function, **shapes), torch.empty(2, 3))


@pytest.mark.parametrize(
    ("function", "shapes", "verdict"),
    [
        (line, {"gamma": 3, "beta": (2, 1)}, "equivalent"),
        (lambda x, w, b: line(x, w, b[:, None]), {"weight": 3, "bias": 2}, "equivalent"),
        (lambda x, w, b: line(x, w, -b[:, None]), {"weight": 3, "bias": 2}, "different"),
        (lambda x, w, b: line(x, 1 + w, b), {"gamma": 3, "bias": (2, 1)}, "unknown"),
        (lambda x, w, _, b: line(x, w, b), {"one": 3, "other": 3, "bias": (2, 1)}, "unknown"),
        (lambda x, w: x * w, {"weight": 3}, "different"),
        (lambda x, w, b, _: line(x, w, b), {"weight": 3, "bias": (2, 1), "spare": 5}, "equivalent"),
        (lambda x, w, b, c: line(x, w, b) * c, {"weight": 3, "bias": (2, 1), "c": ()}, "different"),
    ],
)
def test_verdicts(function, shapes, verdict):
    assert compare(function, **shapes).verdict == verdict


def test_statistics_that_only_the_reference_keeps():
    candidate = nn.BatchNorm1d(3, track_running_stats=False)
    report = wp.compare(nn.BatchNorm1d(3), candidate, torch.empty(2, 3))
    assert (report.verdict, "running_mean" in report.summary) == ("different", True)
