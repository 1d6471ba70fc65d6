"""NumPy references: checked against NumPy itself, and compared with PyTorch candidates."""

import math
import re

import numpy as np
import pytest
import torch

import warpproof
from tests.support.eager import traced
from tests.support.expressions import assigned, table
from warpproof.frontend.torch.numpy_arrays import NumpyArray, symbolic_numpy

_random = np.random.default_rng(0)
INPUTS = {
    "x": _random.normal(size=(3, 4)).astype(np.float32),
    "w": _random.normal(size=(4, 4)),
    "v": _random.normal(size=4).astype(np.float32),
    "i": np.array([-7, 7, -8, 3], np.int32),
}


def function_of(text):
    names = [name for name in INPUTS if re.search(rf"(?<![\w.'])\b{name}\b", text)]
    scope = {"np": np, "math": math, "assigned": assigned}
    return eval(f"lambda {', '.join(names)}: ({text})", scope), [INPUTS[name] for name in names]


@pytest.mark.parametrize(
    "text",
    table("""
        x @ w; np.dot(x, v); np.einsum('ab,cb->ac', x, x); np.outer(v, v); x.T; x * v - 2; 2 / v
        np.exp(x - x.max(1, keepdims=True)); np.sqrt(np.abs(x)); np.tanh(x) ** 2; 2.0 ** v; 1 - v
        x.sum(); x.sum(0); x.mean(axis=(0, 1)); x.var(1); np.std(x, 0, ddof=1); x.argmax(1)
        np.linalg.norm(x, axis=1); np.cumsum(x); np.add.reduce(x); np.maximum.reduce(x, 1)
        np.maximum(x, 0); np.clip(x, -0.5, 0.5); np.where(x > 0, x, 0.1 * x); (x > 0).sum()
        i // 2; i % -3; i / 2; i * 0.5; i + v; i.sum(); i.mean(); i >> 1; np.sqrt(abs(i)); -7 // i
        x.astype(np.float16); (x * 4).astype(int); v * np.float64(2); v + np.arange(4); x.round()
        x[::-1]; x[..., ::-1]; x[None, ::-1]; v[3:0:-1]; v[2::-1]; v[::-3]; v[0::-1]; x[1, 2]; x[:0]
        x[[2, 0]]; x[[0, 1], [3, 2]]; x[:, np.array([True, False, True, True])]; x[0][-1]
        x.reshape(2, 3, 2)[0, :, [1, 0]]; x.T.ravel(); x.transpose(1, 0).reshape(-1); x.flatten()
        np.concatenate([x, w]); np.stack([v, v], 1); np.split(x, 2, 1)[1]; np.tril(w); np.flip(x)
        np.pad(x, ((1, 0), (0, 2))); np.roll(x, 1, 1); np.tile(v, 2); np.repeat(v, 2); np.diff(v)
        np.array([v[0], v[1] * 2]); np.array(x, np.float64); np.full(3, v[0]); np.ones_like(x) + x
        assigned(x, x < 0, 0); assigned(v, slice(None), v[::-1]); assigned(v, [0, 0], v[2:])
        assigned(np.zeros((2, 4)), 1, v); assigned(v, slice(None, None, -2), [1, 2]); sum(v)
        np.add(v[1:], v[:-1], out=v[1:]); (assigned(x.T, 0, 1), x)[1]
        (assigned(x.copy(), 0, 1), x)[1]
        (v[0], assigned(v, 0, 1))[0]; (assigned(np.array(v), 0, 1), v)[1]
        x * isinstance(x, np.ndarray)
        (assigned(np.asarray(v), 0, 1), v)[1]; (assigned(v.flatten(), 0, 1), v)[1]; x / x.shape[1]
        (assigned(v.astype(np.float32), 0, 1), v)[1]; (v.fill(2), v)[1]
        np.sum([v[0], v[1]] + v[2:])
    """),
)
def test_values_are_numpys(text):
    function, examples = function_of(text)
    expected = function(*(it.copy() for it in examples))
    with symbolic_numpy(function):
        [(result, numbers)] = traced(
            lambda *tensors: function(*map(NumpyArray, tensors)).current(),
            [torch.tensor(it) for it in examples],
        )
    assert (result.shape, str(result.dtype)) == (expected.shape, f"torch.{expected.dtype}")
    np.testing.assert_allclose(numbers, expected.ravel(), 1e-3, 1e-5)


def softmax(x):
    powers = np.exp(x - np.max(x, axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def product_by_loops(x):
    result = np.zeros((len(x), len(x)), x.dtype)
    for row, column in np.ndindex(result.shape):
        for step in range(x.shape[1]):
            result[row, column] += x[row, step] * x[column, step]
    return result


def totals_by_loops(x):
    result = np.empty(len(x))
    for number, row in enumerate(x):
        total = row[0]  # a scalar, so adding to it leaves `x` alone
        for value in row[1:]:
            total += value
        result[number] = total
    return result


def swapping(x):
    for row in x:
        row[0], row[1] = row[1], row[0]


def windows_by_loops(x):
    return np.array([[row[at : at + 2].max() for at in range(3)] for row in x])


def swap_first(x, other):
    x[:, [0, other]] = x[:, [other, 0]]


F = torch.nn.functional


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (softmax, lambda x: x.softmax(1), lambda x: x.softmax(0)),
        (normalised, lambda x: F.layer_norm(x, (4,)), lambda x: F.layer_norm(x, (4,), eps=1e-3)),
        (product_by_loops, lambda x: x @ x.T, lambda x: x[:, :3] @ x[:, :3].T),
        (totals_by_loops, lambda x: x.sum(1), lambda x: x.mean(1)),
        (swapping, lambda x: swap_first(x, 1), lambda x: swap_first(x, 2)),
        (windows_by_loops, lambda x: F.max_pool1d(x, 2, 1), lambda x: F.avg_pool1d(x, 2, 1)),
    ],
)
def test_references(reference, right, wrong):
    example = np.zeros((3, 4), np.float32)
    assert warpproof.compare(reference, right, example).verdict == "equivalent"
    assert warpproof.compare(reference, wrong, example).verdict == "different"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("np.unwrap(v)", "numpy.unwrap"),
        ("np.linalg.inv(w)", "inv"),
        ("np.fft.fft(v)", "fft"),
        ("np.add.at(v, [0], 1)", "numpy.add.at"),
        ("v.tobytes()", "numpy.ndarray.tobytes"),
        ("np.copyto(np.arange(4.0), v)", "numpy.copyto"),
        ("np.add(v, 1, out=np.arange(4.0))", "numpy.add"),
        ("assigned(np.arange(4.0), 0, v[0])", "reads a value"),
        ("math.exp(v[0])", "reads a value"),
        ("max(v)", "reads a value"),
        ("v[v > 0]", "mask"),
        ("assigned(v[::-1], 0, 1)", "reversed view"),
        ("(np.flip(v), assigned(v, 0, 1))", "reversed view"),
    ],
)
def test_what_is_not_covered_is_named(text, words):
    function, examples = function_of(text)
    report = warpproof.compare(function, torch.clone, *examples)
    assert report.verdict == "unsupported"
    assert words in report.summary
