"""Each test plants a fault that gives a false proof, and the audit must withdraw that proof."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import warpproof as wp
from tests.support import formulas
from warpproof.frontend.torch import escapes, fake_cuda, tracing
from warpproof.frontend.torch.rules import operators
from warpproof.frontend.torch.rules import table as rules
from warpproof.graph.terms import Terms
from warpproof.ir.operations import operation
from warpproof.prove import cuts, normal, spreading, transfer

X = torch.empty(3, 5)


def require_caught(monkeypatch, plant, compare):
    compare = partial(compare, mode="reals")  # the search of the floats would catch some too
    assert compare().verdict == "different"
    plant(monkeypatch.setattr)
    assert compare(audit=False).verdict == "equivalent"
    report = compare()
    assert report.verdict == "unknown" and "a fault in warpproof" in report.summary


def misreading(name, other):
    """The prover takes one operation for another."""

    def parts(self, ref, right=Terms.parts):
        op, operands = right(self, ref)
        return operation(other, op.type, *op.operands) if op.name == name else op, operands

    return lambda put: put(Terms, "parts", parts)


def truncating_literals(put):
    def constant(self, bits, type, right=normal.Normaliser._constant):
        return right(self, bits & -(1 << 12) if type.is_float else bits, type)

    put(normal.Normaliser, "_constant", constant)


@pytest.mark.parametrize(
    ("plant", "reference", "candidate"),
    [
        (misreading("sub", "add"), "x - y", "y - x"),
        (misreading("min", "max"), "max(x, y)", "min(x, y)"),
        (misreading("rsqrt", "sqrt"), "sqrt(x) * y", "rsqrt(x) * y"),
        (misreading("shr", "shl"), "a << 3", "a >> 3"),
        (truncating_literals, "x * 1.0 + y", "x * 1.000244140625 + y"),
    ],
)
def test_a_fault_in_the_normal_forms(monkeypatch, plant, reference, candidate):
    require_caught(
        monkeypatch, plant, lambda **more: formulas.compare(reference, candidate, **more)
    )


def test_a_candidate_that_is_undefined_where_the_reference_is_not(monkeypatch):
    pair = "x", "sqrt(x) * sqrt(x)"
    assert formulas.compare(*pair).verdict != "equivalent"
    monkeypatch.setattr(normal, "_follows", lambda *_: True)
    assert formulas.compare(*pair, audit=False).verdict == "equivalent"
    assert "a fault in warpproof" in formulas.compare(*pair).summary


def with_one_wrong(size, at):
    def candidate(x):
        y = x * 2
        y[at] = x[at] * 3
        return y

    return lambda **options: wp.compare(lambda x: x * 2, candidate, torch.empty(size), **options)


@pytest.mark.parametrize(("size", "at"), [(40, 39), (100_000, 54_321)])
def test_a_transfer_that_matches_too_much(monkeypatch, size, at):
    def plant(put):
        put(transfer.Template, "matches", lambda _, roots, __: np.ones(roots.shape[1], bool))

    require_caught(monkeypatch, plant, with_one_wrong(size, at))


def test_a_search_that_passes_over_the_last_element(monkeypatch):
    def next_open(is_open, position, right=spreading._next_open):
        found = right(is_open, position)
        return found + (found == len(is_open) - 1)

    require_caught(
        monkeypatch, lambda put: put(spreading, "_next_open", next_open), with_one_wrong(9, 8)
    )


def test_cuts_that_take_two_dot_products_for_one(monkeypatch):
    def classes(graph, roots, budget, right=cuts._classes):
        return right(graph, roots, budget).clip(max=0)

    def compare(**options):
        def attend(q, k):
            return (q @ k.T).exp().sum(1) + (q @ k.T).exp()[:, 0]

        def shifted(q, k):
            return (q @ k.T).exp().sum(1) + (q @ k.T).exp()[:, 1]

        return wp.compare(attend, shifted, torch.empty(16, 8), torch.empty(64, 8), **options)

    require_caught(monkeypatch, lambda put: put(cuts, "_classes", classes), compare)


def with_rule(table, name, rule):
    return lambda put: put(rules, table, getattr(rules, table) | {name: rule})


def unscaled_attention(put):
    def wrong(*operands, right=fake_cuda.attention, **options):
        return right(*operands, **options | {"scale": 1})

    for module in (fake_cuda, tracing, escapes):
        put(module, "attention", wrong)


def biased_variance(type, values, *axes, **options):
    return operators.GENERAL["var"](type, values, *axes, **options | {"correction": 0})


@pytest.mark.parametrize(
    ("plant", "reference", "candidate"),
    [
        (with_rule("POINTWISE", "floor", operators.POINTWISE["trunc"]), torch.floor, torch.trunc),
        (with_rule("POINTWISE", "cos", operators.POINTWISE["sin"]), torch.cos, torch.sin),
        (
            with_rule("RULES", "var", biased_variance),
            lambda x: x.var(1),
            lambda x: (x - x.mean(1, True)).square().mean(1),
        ),
        (
            unscaled_attention,
            lambda x: functional.scaled_dot_product_attention(x[None], x[None], x[None])[0],
            lambda x: (x @ x.T).softmax(1) @ x,
        ),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_fault_in_a_rule_for_pytorch(monkeypatch, plant, reference, candidate, dtype):
    x = X.to(dtype)
    require_caught(monkeypatch, plant, lambda **more: wp.compare(reference, candidate, x, **more))


def test_a_fault_in_a_rule_that_only_a_gradient_needs(monkeypatch):
    class Sine(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: (ctx.save_for_backward(x), x.sin())[1])
        backward = staticmethod(lambda ctx, flow: flow * ctx.saved_tensors[0].sin())

    plant = with_rule("POINTWISE", "cos", operators.POINTWISE["sin"])
    require_caught(
        monkeypatch,
        plant,
        lambda **more: wp.compare(torch.sin, Sine.apply, X, backward=True, **more),
    )


def test_a_fault_under_a_numpy_reference(monkeypatch):
    plant = with_rule("POINTWISE", "cos", operators.POINTWISE["sin"])
    x = np.empty(4, np.float32)
    require_caught(monkeypatch, plant, lambda **more: wp.compare(np.cos, torch.sin, x, **more))
