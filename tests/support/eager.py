"""Traces a function of tensors, evaluates its graph at their values, and compares with PyTorch."""

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from warpproof.exec.record import Record
from warpproof.findings import Stop
from warpproof.frontend.fake_gpu import pretend_gpu
from warpproof.frontend.torch.heap import type_of
from warpproof.frontend.torch.host import Host
from warpproof.frontend.torch.tuning import Tuning
from warpproof.graph.build import Graph
from warpproof.graph.refs import INDEX_MASK, source_of
from warpproof.graph.store import Source
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.prove.evaluate import Evaluation
from warpproof.runtime.budget import Budget

SEEDS = torch.arange(1500.0).cos()


def tensors_in(tree):
    return [it for it in tree_leaves(tree) if isinstance(it, Tensor)]


def cells(tensor):
    """All of its storage."""
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())


def copied(tensor):
    """With the same strides and offset."""
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    return cells(tensor).clone().as_strided(*layout).detach()


def traced(function, examples, kept=frozenset(), arch="sm_80"):
    """The tensors that a function returns, each with what its graph gives for the examples.

    An example that is needed as an index, or is not finite, keeps its values.
    """
    graph, arguments, values = Graph(), [copied(it) for it in examples], []
    host = Host(Record(graph, Budget(60, None, None)), "the function", arch, Tuning())
    for number, argument in enumerate(arguments):
        whole = cells(argument)
        if str(number) not in kept and argument.double().isfinite().all():
            first = graph.add_source(Source(str(number), type_of(whole.dtype), len(whole), str))
            host.heap.set_contents(argument, first + np.arange(len(whole)), str(number))
            values.append(whole.tolist())
            whole.view(torch.uint8).fill_(255)  # so that reading the real bytes shows
    try:
        with pretend_gpu(arch):
            results = tensors_in(host.call(lambda: function(*arguments)))
    except Stop:
        if host.record.needed <= kept:
            raise
        return traced(function, examples, kept | host.record.needed, arch)

    def value(ref, type):
        number = values[source_of(ref)][ref & INDEX_MASK]
        return number if type.is_float else int(number) & type.mask

    terms, evaluation = Terms(graph), Evaluation(graph.sources, value)

    def numbers(result):
        elements = host.heap.read(result)
        type = elements.type
        assert not host.record.poison.is_tainted(elements.refs.ravel()).any(), "unwritten"
        refs = [terms.read(ref, type) for ref in elements.refs.ravel().tolist()]
        evaluation.run(walk(terms.parts, refs)[0])
        convert = float if type.is_float else type.signed_value
        found = (evaluation.value(ref, type) for ref in refs)
        return [np.nan if it is None else convert(it) for it in found]

    return [(it, numbers(it)) for it in results]


def strides(tensor):
    return [it for it, size in zip(tensor.stride(), tensor.shape) if size > 1 and tensor.numel()]


def assert_same(found, expected, has_layout=True):
    """The reals have no value for a division by zero, so there an infinity is as good as NaN."""
    assert len(found) == len(expected)
    for (result, numbers), wanted in zip(found, expected):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), "shape or type"
        assert not has_layout or strides(result) == strides(wanted), "strides"
        if not wanted.is_floating_point():
            assert numbers == wanted.flatten().tolist(), "integers"
            continue
        reals = wanted.detach().double().flatten().numpy()
        rounded = torch.tensor(numbers, dtype=torch.float64).to(wanted.dtype).double().numpy()
        rounded = np.where(np.isnan(rounded) & np.isinf(reals), reals, rounded)
        error = min(max(1e-4, 8 * torch.finfo(wanted.dtype).eps), 0.1)
        size = np.abs(reals[np.isfinite(reals)]).mean() if np.isfinite(reals).any() else 0
        np.testing.assert_allclose(rounded, reals, error, error * max(size, 1))


def check(function, examples, has_layout=True):
    expected = tensors_in(function(*map(copied, examples)))
    assert_same(traced(function, examples), expected, has_layout)


def gradients_of(function, wanted):
    """It takes one more tensor, from which the gradients of the results are cut."""

    def gradients(*arguments):
        *arguments, pool = arguments
        variables = [it.requires_grad_() for it, is_wanted in zip(arguments, wanted) if is_wanted]
        results = [it for it in tensors_in(function(*arguments)) if it.requires_grad]
        seeds = [pool[: it.numel()].view(it.shape).to(it.dtype) for it in results]
        return torch.autograd.grad(results, variables, seeds, allow_unused=True)

    return gradients


def check_gradients(function, examples, has_layout=True):
    """The incoming gradients are symbolic too, or the backward operators would really run."""
    gradients = gradients_of(function, [it.is_floating_point() for it in examples])
    check(gradients, [*examples, SEEDS], has_layout)
