"""With a range, a proof that two sides are within the tolerance. Each has a near miss."""

import math

import pytest
import torch
from torch.nn import functional

import warpproof as wp
from warpproof.numerics import nearness

CAUSAL, X = torch.ones(5, 5).tril().bool(), torch.empty(5, 4)


def attention(fill):
    return lambda x: (x @ x.flip(0).T).masked_fill(~CAUSAL, fill).softmax(1) @ x


def softmax(epsilon):
    def function(x):
        weights = (x - x.amax(1, True)).exp()
        return weights / (weights.sum(1, True) + epsilon)

    return function


def softplus(x):
    return (1 + x.exp()).log()


def tanh_gelu(x):
    return functional.gelu(x, approximate="tanh")


PAIRS = {
    "a finite mask": (attention(-math.inf), attention(-1e8), attention(-20.0), 10),
    "an epsilon": (lambda x: x.softmax(1), softmax(1e-6), softmax(1e-1), 10),
    "a threshold": (
        lambda x: functional.softplus(x) * x.flip(0),
        lambda x: softplus(x) * x.flip(0),
        lambda x: torch.where(x > 3, x, softplus(x)) * x.flip(0),
        50,
    ),
    "a function of one input": (
        functional.gelu,
        tanh_gelu,
        lambda x: x * (1.702 * x).sigmoid(),
        10,
    ),
    "a decided maximum": (torch.relu, torch.clone, lambda x: x.clamp(max=9.9), (0, 10)),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_slight_difference_is_accepted_and_a_larger_one_is_not(name):
    reference, near, far, limits = PAIRS[name]
    report = wp.compare(reference, near, X, ranges=limits)
    assert report.verdict == "equivalent" and " to " in report.summary
    assert ("within the tolerance" in report.summary) == bool(report.coverage.distance)
    assert wp.compare(reference, near, X, timeout=5).status != 0
    assert wp.compare(reference, far, X, ranges=limits, timeout=20).status == 1


def test_the_distance_is_a_bound():
    report = wp.compare(functional.gelu, tanh_gelu, X, ranges=10)
    x = torch.linspace(-10, 10, 100_001, dtype=torch.double)
    assert 0 < (functional.gelu(x) - tanh_gelu(x)).abs().max() <= report.coverage.distance


def test_a_tighter_tolerance_refuses_it_and_so_do_the_reals():
    assert wp.compare(functional.gelu, tanh_gelu, X, ranges=10, tolerance=1e-5).status == 1
    assert wp.compare(functional.gelu, tanh_gelu, X, ranges=10, mode="reals").status == 1


def test_an_epsilon_matters_where_the_denominator_may_be_small():
    pair = lambda x, y: x / y, lambda x, y: x / (y + 1e-6), X, X
    assert wp.compare(*pair, ranges={"y": (0.5, 5)}).verdict == "equivalent"
    report = wp.compare(*pair, ranges={"y": (1e-5, 5)})
    assert report.verdict == "different" and min(report.witness.inputs["y"].values()) >= 1e-5


def test_a_threshold_that_is_left_out_overflows_in_a_wider_range():
    assert wp.compare(functional.softplus, softplus, X, ranges=200).verdict == "unstable"


def test_the_audit_catches_a_distance_that_is_too_small(monkeypatch):
    monkeypatch.setattr(nearness.Nearness, "_between", lambda *_: 1e-12)
    report = wp.compare(lambda x: x.softmax(1), softmax(1e-4), X, ranges=10)
    assert report.verdict == "unknown" and "a fault in warpproof" in report.summary
