"""Where an operator on a GPU is less kind than its formula."""

import warnings

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import warpproof
from tests.support.eager import traced
from tests.support.expressions import function_of, table, verdict
from warpproof.findings import Stop
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.heap import Heap
from warpproof.frontend.torch.likeness import likeness
from warpproof.graph.build import Graph
from warpproof.ir.types import S32
from warpproof.runtime.budget import Budget, watched_by

F = torch.nn.functional


@pytest.mark.parametrize(
    "text",
    table("""
        mm(w, w.clone(), out=w); mm(w.clone(), w, out=w); w.addmm_(w, w.clone())
        matmul(w, w, out=w); aminmax(w, dim=0, out=(v, v))
        addmm(v, w, w.clone(), out=w); mv(w, v, out=v); bmm(w[None], w[None], out=w[None])
        cumsum(x, 0, out=x); torch.softmax(x, 1, out=x); index_select(x, 0, at, out=x)
        gather(v, 0, tensor([3, 2, 1, 0]), out=v); sum(w, 0, out=w[0]); v.addmv_(w, v); w.add_(w.T)
        x.index_add_(0, at, x); x.index_copy_(0, tensor([2, 0, 1]), x); add(v[:2], 1, out=v)
        v.unfold(0, 2, 1).add_(1); torch._foreach_add_([x, y], [y, x])
        v.view(int32)[:2].copy_(v.view(int16)[1:4:2]); torch.cross(w[0, :3], v[:3], 0, out=v[:3])
    """),
)
def test_writing_over_an_operand_is_refused_with_its_line(text):
    function, examples = function_of(text)
    with warnings.catch_warnings(action="ignore"):  # of resizing `out`
        report = warpproof.analyze(function, *examples)
    assert report.verdict == "unsupported"
    assert "an operator writes" in report.summary
    assert report.finding.events[0].location.line


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (torch.uint8, [300.0, -2.0, 2.0**32 + 512, 1e30], [44, 254, 0, 255]),
        (torch.int8, [200.0, -200.0, 3e9, -3e9], [-56, 56, -1, 0]),
        (torch.int16, [40000.0, -40000.0, 3e9, -3e9], [-25536, 25536, -1, 0]),
        (torch.uint16, [70000.0, -2.0, 5e9, 1.9], [4464, 0, 65535, 1]),
        (torch.int32, [3e9, -3e9, -1.9, 0.0], [2**31 - 1, -(2**31), -1, 0]),
        (torch.bool, [0.5, 256.0, -1e-30, 0.0], [1, 1, 1, 0]),
    ],
)
def test_casts_out_of_range_are_those_of_a_gpu(dtype, values, expected):
    [(_, numbers)] = traced(lambda v: v.to(dtype), [torch.tensor(values)])
    assert numbers == expected


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
def test_a_cast_is_no_clamp(dtype):
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max

    def clamped(v):
        return v.clamp(*limits).to(dtype)

    assert verdict(clamped, lambda v: v.clamp(*limits).int().to(dtype)).verdict == "equivalent"
    assert verdict(clamped, lambda v: v.to(dtype)).verdict == "different"


def test_a_double_is_rounded_twice_on_its_way_to_a_half():
    example = torch.zeros(4, dtype=torch.float64)
    report = verdict(lambda v: v.half(), lambda v: v.float().half(), example, mode="bits")
    assert report.verdict == "bit-identical"


@pytest.mark.parametrize(
    "text",
    table("""
        interpolate(image, scale_factor=1.1, mode='bicubic'); interpolate(image, scale_factor=2.1)
        interpolate(image, scale_factor=(2, 1.1), mode='bilinear')
        interpolate(image, scale_factor=1.19, mode='nearest-exact')
        interpolate(image.byte(), 3, mode='bilinear')
    """),
)
def test_resizing_that_depends_on_the_device_is_refused(text):
    function, examples = function_of(text)
    assert warpproof.analyze(function, *examples).verdict == "unsupported"


@pytest.mark.parametrize(("factor", "expected"), [(1.2, "equivalent"), (1.25, "different")])
def test_only_resizing_to_the_same_size_copies(factor, expected):
    def resized(x):
        return F.interpolate(x, scale_factor=factor, mode="bilinear")[..., :4, :4]

    assert verdict(resized, torch.clone, torch.zeros(1, 1, 4, 4)).verdict == expected


@pytest.mark.parametrize(
    "text", ["zeros(2).resize_(4) + v", "zeros(2).resize_as_(v) + v", "v[:2].clone().resize_(4)"]
)
def test_what_resizing_adds_is_unwritten(text):
    assert verdict(torch.clone, function_of(text)[0]).verdict == "uninitialized"


def test_a_pool_into_a_strided_tensor_is_refused():
    function, examples = function_of("avg_pool3d(volume, 2, out=empty(1, 2, 1, 2, 2)[..., :1])")
    assert warpproof.analyze(function, *examples).verdict == "unsupported"


def test_a_zero_tensor_is_zeros():
    assert verdict(torch.sgn, torch.sign, backward=True).verdict == "equivalent"
    assert verdict(torch.sgn, lambda v: v.sign() + v - v.detach(), backward=True).verdict == (
        "different"
    )
    assert verdict(torch.zeros_like, lambda v: torch._efficientzerotensor(4)).verdict == (
        "equivalent"
    )


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("conv3d(volume.contiguous(memory_format=channels_last_3d), k3)", torch.channels_last_3d),
        ("conv2d(image[:, :2], k2.contiguous(memory_format=channels_last))", torch.channels_last),
        (
            "conv2d(image.double().to(memory_format=channels_last), k2.double(), groups=2)",
            torch.contiguous_format,
        ),
    ],
)
def test_convolutions_have_the_layout_of_cudnn(text, layout):
    [(result, _)] = traced(*function_of(text))
    assert result.is_contiguous(memory_format=layout)


class Multiplications(TorchDispatchMode):
    """Notes the operators that really run, on operands that are not empty."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(it in func.__name__ for it in ("mm", "conv")):
            self.names += [func.__name__] * (not args[0].is_meta and args[0].numel() > 0)
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("operator", "shapes", "rest"),
    [
        (torch.ops.aten.mm.default, [(300, 200), (200, 100)], []),
        (torch.ops.aten.bmm.default, [(4, 100, 200), (4, 200, 100)], []),
        (torch.ops.aten.addmm_.default, [(300, 100), (300, 200), (200, 100)], []),
        (
            torch.ops.aten.convolution.default,
            [(2, 16, 40, 30), (8, 16, 3, 3), (8,)],
            [[2, 1], [1, 0], [1, 1], False, [0, 0], 1],
        ),
    ],
)
def test_large_products_are_not_really_run(operator, shapes, rest):
    heap, operands = Heap(Graph()), [torch.zeros(it, dtype=torch.bfloat16) for it in shapes]
    with Multiplications() as run:
        found = likeness(heap, operator, [*operands, *rest], {})
    wanted = operator(*operands, *rest)
    assert not run.names
    assert (found.shape, found.stride(), found.dtype) == (
        wanted.shape,
        wanted.stride(),
        wanted.dtype,
    )
    for wrong in (operands[1].float(), operands[1][1:]):
        with pytest.raises(RuntimeError):
            likeness(heap, operator, [operands[0], wrong, *operands[2:], *rest], {})


def test_a_rule_stops_when_the_budget_is_spent():
    graph, budget = Graph(), Budget(timeout=1)
    budget.started -= 2
    matrix = Elements(graph, np.ones((1, 3, 3), np.int64), S32)
    with watched_by(budget), pytest.raises(Stop, match="time limit"):
        matrix @ matrix
