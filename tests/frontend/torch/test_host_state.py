"""What a function is given, what it changes, and what it leaves behind for its next call."""

import functools
import threading
import time
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import warpproof as wp

X = torch.empty(4)


def verdict(*arguments, **options):
    return wp.compare(*arguments, **options).verdict


@pytest.mark.parametrize("views", [lambda x: (x, x), lambda x: (x, x[:]), lambda x: (x, x.T)])
def test_examples_that_overlap_are_separate_inputs(views):
    examples = views(torch.empty(1, 1))
    assert verdict(torch.sub, lambda a, b: b - a, *examples) == "different"
    assert verdict(torch.add, lambda a, b: b + a, *examples) == "equivalent"


@dataclass(frozen=True, slots=True)
class Frozen:
    bias: torch.Tensor


class Linked:
    def __init__(self, bias):
        self.bias, self.owner = bias, self


class Options(dict):
    __getattr__ = dict.get


@pytest.mark.parametrize(
    "holder",
    [Frozen, Linked, lambda bias: SimpleNamespace(bias=bias), lambda bias: Options(bias=bias)],
)
def test_a_tensor_in_an_object_is_symbolic(holder):
    def reference(x, held):
        return x + held.bias

    held = holder(torch.zeros(4))
    assert verdict(reference, lambda x, held: x + 0, X, held) == "different"
    assert verdict(reference, lambda x, held: held.bias + x, X, held) == "equivalent"


def test_a_module_as_an_argument_has_symbolic_parameters():
    norm = nn.LayerNorm(4)
    report = wp.compare(lambda x, m: m(x), lambda x, m: nn.functional.layer_norm(x, [4]), X, norm)
    assert report.verdict == "different" and {"m.weight", "m.bias"} & report.witness.inputs.keys()


def test_what_a_call_does_to_an_object_is_compared():
    def append(x, cache, step=1, order=1):
        cache.keys, cache.length = torch.cat([cache.keys, x][::order]), cache.length + step

    cache = SimpleNamespace(keys=torch.empty(2), length=2)
    assert verdict(append, functools.partial(append), X, cache) == "equivalent"
    assert verdict(append, functools.partial(append, step=2), X, cache) == "different"
    assert verdict(append, functools.partial(append, order=-1), X, cache) == "different"
    assert (cache.length, len(cache.keys)) == (2, 2)


def test_a_result_may_be_an_object():
    assert verdict(lambda x: Frozen(x * 2), lambda x: Frozen(x + x), X) == "equivalent"
    assert verdict(lambda x: Frozen(x * 2), lambda x: Frozen(x * x), X) == "different"


def test_the_storage_beside_a_view_is_compared():
    def wider(x):
        x.as_strided([3], [1]).mul_(2)
        return x

    report = wp.compare(lambda x: x.mul_(2), wider, X[:2])
    assert report.verdict == "different" and report.witness.element == "x.storage[2]"


class Scaled(nn.Module):
    def __init__(self, values, persistent=True, stores=False, uses=True):
        super().__init__()
        self.register_buffer("scale", torch.tensor(values), persistent=persistent)
        self.stores, self.uses = stores, uses

    def forward(self, x):
        y = x * self.scale if self.uses else x + 0
        if self.stores:
            self.scale.copy_(x[0])
        return y


def test_buffers_are_one_input_only_if_they_are_built_alike():
    assert verdict(Scaled(2.0), Scaled(2.0), X) == "equivalent"
    assert verdict(Scaled(2.0), Scaled(3.0), X) == "different"
    assert verdict(Scaled(1.0), Scaled(1.0, uses=False), X) == "different"


def test_a_buffer_that_is_not_persistent_is_compared_and_left_as_it_was():
    storing = Scaled(1.0, persistent=False, stores=True, uses=False)
    assert verdict(storing, Scaled(1.0, persistent=False, uses=False), X) == "different"
    assert verdict(storing, Scaled(1.0, False, True, False), X) == "equivalent"
    assert verdict(Scaled(1.0, persistent=False), lambda x: x * storing.scale, X) == "equivalent"


def accumulating(resets):
    total = torch.zeros(4)
    return lambda x: (total.zero_() if resets else total).add_(x).clone()


def memoised(key):
    cache = {}
    return lambda x: cache.setdefault(key(x), x + 0).clone()


def counting():
    calls = 0

    def function(x):
        nonlocal calls
        calls += 1
        return x * calls

    return function


def reusing(copies):
    workspace = functools.cache(lambda size: torch.empty(size, device="cuda"))
    return lambda x: workspace(4).copy_(x).clone() if copies else workspace(4).copy_(x)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: accumulating(resets=True), "equivalent"),
        (lambda: accumulating(resets=False), "different"),
        (lambda: memoised(lambda x: x.shape), "different"),
        (lambda: memoised(lambda x: x.data_ptr()), "different"),
        (lambda: memoised(lambda x: (x, x._version)), "equivalent"),
        (counting, "different"),
        (lambda: reusing(copies=True), "equivalent"),
        (lambda: reusing(copies=False), "different"),
    ],
)
def test_state_is_met_again_by_a_second_call(make, expected):
    candidate = make()
    report = wp.compare(torch.clone, candidate, X)
    assert report.verdict == expected and "call" in report.summary
    if expected == "equivalent":
        assert verdict(torch.clone, candidate, X) == expected  # nothing of the first check is left


def test_a_function_with_no_state_is_called_once():
    assert "call" not in wp.compare(torch.clone, lambda x: torch.empty_like(x).copy_(x), X).summary


def test_the_witness_of_a_second_call_makes_both_calls():
    witness = wp.compare(torch.clone, accumulating(resets=False), X).witness
    assert witness.array == "output'" and witness.snippet.count("output = candidate(") == 2
    assert witness.arrays.keys() == {"input0", "input0'"}


def test_a_workspace_from_before_the_check_is_not_zero():
    with wp.pretend_gpu():
        workspace = torch.empty(4, device="cuda")
    assert wp.compare(torch.clone, lambda x: x + workspace, X).status != 0


def doubling(read):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: read(gradient) * 2)

    return Double.apply


def by_rows(gradient):
    gradient = gradient if gradient.stride(1) == 1 else gradient.contiguous()
    return gradient.as_strided((2, 3), (3, 1))


@pytest.mark.parametrize(
    ("read", "layout"),
    [
        (lambda tensor: tensor.contiguous().as_strided((2, 3), (3, 1)), None),
        (lambda tensor: tensor.reshape(-1).view(2, 3), None),
        (
            lambda tensor: (
                tensor.as_strided((2, 3), (3, 1)) if 0 not in tensor.stride() else tensor
            ),
            "transposed",
        ),
        (lambda tensor: tensor * 0 if 0 in tensor.stride() else tensor, "expanded"),
        (by_rows, "sliced"),
    ],
)
def test_an_incoming_gradient_has_any_layout(read, layout):
    report = wp.compare(lambda x: x * 2, doubling(read), torch.empty(2, 3), backward=True)
    assert report.verdict == ("different" if layout else "equivalent")
    assert layout is None or (layout in report.summary and "as_strided" in report.witness.snippet)


def test_outputs_are_shown_as_formulas():
    assert list(wp.analyze(lambda x: x * 2, X, print_outputs=2).outputs.values()) == [
        "x[0] * 2",
        "x[1] * 2",
    ]


@pytest.mark.parametrize("option", [{"block": 32}, {"defines": ["A"]}, {"globals": {"a": 1}}])
def test_an_option_for_kernel_files_is_refused(option):
    with pytest.raises(wp.InputError, match="does not apply"):
        wp.analyze(torch.clone, X, **option)


def spin(x):
    while True:
        pass


def stubborn(x):
    while True:
        try:
            time.sleep(1000)
        except BaseException:
            continue


@pytest.mark.parametrize("function", [spin, stubborn])
def test_the_time_limit_ends_the_users_code(function):
    assert "time limit" in wp.analyze(function, X, timeout=0.2).summary


def test_the_time_limit_holds_on_any_thread():
    reports = []
    thread = threading.Thread(target=lambda: reports.append(wp.analyze(spin, X, timeout=0.2)))
    thread.start()
    thread.join()
    assert "time limit" in reports[0].summary


@pytest.mark.parametrize(
    ("forks", "joins", "verdict"),
    [(True, True, "equivalent"), (False, True, "race"), (True, False, "race")],
)
def test_work_on_another_stream_is_ordered_by_its_waits(forks, joins, verdict):
    def candidate(x):
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        if forks:
            side.wait_stream(main)
        with torch.cuda.stream(side):
            y = x + x
            done = side.record_event()
        if joins:
            main.wait_event(done)
        return y

    assert wp.compare(lambda x: x + x, candidate, torch.empty(3)).verdict == verdict


def test_a_cuda_graph_has_no_answer_and_no_fallback():
    def candidate(x):
        try:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                return x
        except RuntimeError:
            return x + x

    report = wp.compare(lambda x: x + x, candidate, torch.empty(3))
    assert report.verdict == "unsupported" and "graphs" in report.summary
