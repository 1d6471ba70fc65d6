"""State that only a later call, or a backward pass, brings to light."""

import functools
import itertools
import threading
import weakref

import pytest
import torch
from torch import nn

import warpproof as wp
from tests.support.scaling import scale, scale_kernel

X = torch.empty(4)


def verdict(*arguments, **options):
    return wp.compare(*arguments, **options).verdict


def by_iterator():
    calls = itertools.count(1)
    return lambda x: x * next(calls)


def by_flag(owner):
    def function(x):
        has_run, owner.has_run = getattr(owner, "has_run", False), True
        return x * 2 if has_run else x + 0

    return function


def by_cache(remember):
    cached = remember(lambda x: x + 0)
    return lambda x: cached(x).clone()


def on_the_input(compute):
    def function(x):
        if not hasattr(x, "copied"):
            x.copied = compute(x)
        return x.copied

    return function


def by_identity(compute, key=id):
    cache = {}
    return lambda x: cache.setdefault(key(x), (x, compute(x)))[1]


def weakly(compute):
    cache = weakref.WeakKeyDictionary()
    return lambda x: cache.setdefault(x.untyped_storage(), compute(x))


def in_turns(count, clears):
    buffers, state = [torch.zeros(4) for _ in range(count)], {"turn": 0}

    def function(x):
        state["turn"] = (state["turn"] + 1) % count
        buffer = buffers[state["turn"]]
        return (buffer.zero_() if clears else buffer).add_(x).clone()

    return function


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (by_iterator, "second"),
        (lambda: by_flag(threading.local()), "second"),
        (lambda: by_flag(scale_kernel), "second"),
        (lambda: by_cache(functools.lru_cache(1)), "third"),
        (lambda: by_cache(on_the_input), "third"),
        (lambda: by_cache(by_identity), "third"),
        (lambda: by_cache(weakly), "third"),
        (lambda: in_turns(2, clears=False), "third"),
        (lambda: in_turns(3, clears=False), "fourth"),
        (lambda: in_turns(2, clears=True), None),
        (lambda: by_cache(lambda tensor: by_identity(tensor, lambda x: (id(x), x._version))), None),
    ],
)
def test_calls_go_on_while_state_may_change_their_way(make, call):
    report = wp.compare(torch.clone, make(), X)
    assert report.verdict == ("different" if call else "equivalent")
    if call:
        assert f"on a {call} call" in report.summary
        compile(report.witness.snippet, "witness", "exec")
    vars(scale_kernel).pop("has_run", None)


def test_a_kernel_that_waits_for_a_warm_up_is_not_passed_over():
    calls = []

    def candidate(x):
        calls.append(None)
        return scale(x) if len(calls) > 10 else x + 0

    assert verdict(torch.clone, candidate, X) == "unknown"


def test_an_output_must_survive_every_later_call():
    buffers = [torch.zeros(4), torch.zeros(4)]

    def candidate(x):
        buffers.reverse()
        return buffers[0].copy_(x)

    assert wp.compare(torch.clone, candidate, X).witness.array.startswith("first_output")


def test_a_gradient_and_attributes_of_an_example_are_inputs():
    weight = torch.zeros(4)
    weight.grad, weight.scale = torch.zeros(4), torch.ones(())

    def step(w):
        return w - w.grad * w.scale

    assert verdict(step, lambda w: w - w.scale * w.grad, weight) == "equivalent"
    assert verdict(step, lambda w: w - w.grad, weight) == "different"
    assert verdict(step, lambda w: step(w) + 0 * w.grad.mul_(2), weight) == "different"


@pytest.mark.parametrize(
    "change", [lambda x: x.unsqueeze_(0), lambda x: setattr(x, "data", x.double())]
)
def test_an_argument_keeps_its_shape_and_type(change):
    def changing(x):
        return (x + 0, change(x))[0]

    assert verdict(torch.clone, changing, X) == "different"
    assert verdict(changing, functools.partial(changing), X) == "equivalent"


class Caching(nn.Module):
    def __init__(self, slot):
        super().__init__()
        self.slot, self.cache = slot, torch.zeros(2, 4)

    def forward(self, x):
        if self.slot is not None:
            self.cache[self.slot] = x
        return x + 0


def test_an_attribute_that_the_reference_writes_is_compared():
    assert verdict(Caching(0), Caching(0), X) == "equivalent"
    assert (
        verdict(Caching(0), Caching(1), X) == verdict(Caching(0), Caching(None), X) == "different"
    )
    assert verdict(Caching(None), Caching(1), X) == "equivalent"  # a workspace


def test_a_tensor_that_both_sides_capture_is_compared():
    weight, out = torch.ones(4), torch.zeros(4)

    def store(x, factor=1):
        out.copy_(x * factor)

    assert verdict(store, functools.partial(store), X) == "equivalent"
    assert verdict(store, functools.partial(store, factor=2), X) == "different"
    assert verdict(lambda x: x * weight, lambda x: weight.mul_(x), X) == "different"
    assert weight.tolist() == [1] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.int8])
def test_what_was_empty_before_the_check_is_unwritten(dtype):
    with wp.pretend_gpu():
        blank, cleared = torch.empty(4, dtype=dtype).cuda(), torch.empty(4, dtype=dtype).zero_()
    assert wp.analyze(lambda x: x + blank, X).verdict == "uninitialized"
    assert verdict(torch.clone, lambda x: x + cleared, X) == "equivalent"
    assert verdict(torch.clone, lambda x: x + blank.zero_(), X) == "equivalent"


def test_a_switch_that_a_side_leaves_on_reaches_its_next_call_and_nothing_else():
    def candidate(x):
        product = x @ x
        torch.backends.cuda.matmul.allow_tf32 = True
        return product

    assert wp.compare(lambda x: x @ x, candidate, torch.empty(2, 2), mode="bits").status != 0
    assert not torch.backends.cuda.matmul.allow_tf32


def function_of(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (torch.autograd.Function,), methods).apply


def test_each_incoming_gradient_has_a_layout_of_its_own():
    def backward(ctx, first, second):
        if second.untyped_storage().nbytes() >= first.untyped_storage().nbytes():
            second = second.as_strided(first.shape, first.stride())
        return first + 2 * second

    candidate = function_of(lambda ctx, x: (x + 0, x * 2), backward)
    report = wp.compare(lambda x: (x + 0, x * 2), candidate, X, backward=True)
    assert report.verdict == "different" and "for each output" in report.summary


def test_a_hook_sees_every_layout():
    def candidate(x):
        y = x + 0
        y.register_hook(lambda gradient: gradient * gradient.is_contiguous())
        return y

    assert verdict(torch.clone, candidate, X, backward=True) == "different"


def test_an_incoming_gradient_is_left_as_it_came():
    candidate = function_of(
        lambda ctx, x: x * 2, lambda ctx, gradient: gradient.contiguous().mul_(2)
    )
    report = wp.compare(lambda x: x * 2, candidate, X, backward=True)
    assert report.verdict == "different" and report.witness.array == "grad_output"


def test_what_the_backward_pass_needs_survives_another_call():
    def squaring(home):
        def forward(ctx, x):
            home(ctx).saved = x.detach()
            return x * x

        return function_of(forward, lambda ctx, gradient: 2 * home(ctx).saved * gradient)

    assert verdict(torch.square, squaring(lambda ctx: ctx), X, backward=True) == "equivalent"
    shared = type("Shared", (), {})
    assert verdict(torch.square, squaring(lambda ctx: shared), X, backward=True) == "different"


class Scaling(nn.Module):
    def __init__(self, remembers):
        super().__init__()
        self.weight, self.remembers, self.copy = nn.Parameter(torch.ones(4)), remembers, None

    def forward(self, x):
        if self.copy is None or not self.remembers:
            self.copy = self.weight.detach().clone()
        return x * (self.weight - self.weight.detach() + self.copy)


def test_parameters_change_between_calls_only_in_training():
    assert verdict(Scaling(False), Scaling(True), X) == "equivalent"
    assert verdict(Scaling(False), Scaling(True), X, backward=True) == "different"
    assert verdict(Scaling(False), Scaling(False), X, backward=True) == "equivalent"
