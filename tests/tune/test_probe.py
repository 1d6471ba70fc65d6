"""Probing functions that are seen only as callables."""

import itertools
import json
import math
import subprocess
import sys
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import warpproof as wp
from tests.support import command
from tests.support.gemms import GEMMS
from tests.support.randomness import examples
from warpproof.tune.orders import canonical

X = np.zeros(40, np.float32)


def summed(order, values):
    """Along the last axis, in the values' own type."""
    results = list(np.moveaxis(values, -1, 0))
    for first, second in order:
        results.append(results[first] + results[second])
    return results[-1]


def random_order(terms, rng):
    pending, steps = list(range(terms)), []
    while len(pending) > 1:
        steps.append([pending.pop(rng.randrange(len(pending))) for _ in range(2)])
        pending.append(terms + len(steps) - 1)
    return canonical(terms, steps)


def in_turn(terms):
    terms = list(terms)
    later = ((len(terms) + at, it) for at, it in enumerate(terms[2:]))
    return canonical(len(terms), [terms[:2], *later])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@examples(5)
@given(terms=st.integers(30, 32), rng=st.randoms(), seed=st.integers(0, 9))
def test_any_tree_is_recovered(dtype, terms, rng, seed):
    order = random_order(terms, rng)
    found = wp.probe(lambda x: summed(order, x), np.zeros((9, terms), dtype), seed=seed)
    assert (found.verdict, found.order) == ("confirmed", order)
    if dtype is np.float16 and sum(max(step) < terms for step in order) == terms // 2:
        assert "accumulator" in found.undecided  # a pair's sum in f32 rounds to the same f16
    else:
        assert found.descriptor.accumulator == f"f{np.dtype(dtype).itemsize * 8}"
    assert "not a proof" in found.summary


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (np.sum, np.zeros(203, np.float32)),
        (np.sum, np.zeros(300)[::-2]),
        (torch.sum, torch.zeros(203)),
        (torch.sum, torch.zeros(150, dtype=torch.float64)),
    ],
    ids=["NumPy", "NumPy, strided", "PyTorch", "PyTorch, doubles"],
)
def test_the_order_of_a_library_s_sum_gives_its_bits(function, example):
    found, random = wp.probe(function, example), np.random.default_rng(1)
    assert (found.verdict, found.results_matched) == ("confirmed", 256)
    values = np.asarray(example) if isinstance(example, np.ndarray) else example.numpy()
    for _ in range(50):
        values[:] = random.normal(size=len(values))
        assert float(function(example)) == summed(found.order, values)


def test_the_axis_of_a_sum_is_found_and_its_rows_share_calls():
    order = in_turn(reversed(range(200)))
    found = wp.probe(lambda x: summed(order, x.T), np.zeros((200, 200), np.float32))
    assert (found.order, found.terms) == (order, 200) and found.calls < 100


def test_a_count_past_what_bf16_holds_is_split():
    order = in_turn(range(600))
    found = wp.probe(
        lambda x: x.double().cumsum(1)[:, -1].bfloat16(), torch.zeros(600, 600).bfloat16()
    )
    assert (found.verdict, found.order) == ("confirmed", order)


@pytest.mark.parametrize("shapes", [((24,), (24,)), ((5, 24), (24,)), ((24,), (24, 5))])
def test_products_of_vectors_are_probed(shapes):
    order = random_order(24, Random(0))
    found = wp.probe(lambda a, b: summed(order, a * b.T), *map(np.zeros, shapes))
    assert (found.order, found.descriptor.instruction) == (order, "mul+add")


@pytest.mark.parametrize(
    "name",
    [
        "fma, padded",
        "mul+add, 2 parts",
        "mma f16, 3 parts in f16",
        "mma tf32, 4 parts in pairs",
        "wgmma bf16, 2 parts",
    ],
)
def test_a_simulated_gemm_shows_the_descriptor_that_is_read_from_it(name):
    function, examples, arch = GEMMS[name]
    found = wp.probe(lambda a, b: wp.run(function, a, b, arch=arch).value, *examples)
    assert found.descriptor == wp.describe_gemm(function, *examples, arch=arch)
    assert found.calls < 100
    assert ("instruction" in found.undecided) == name.startswith("wgmma")


def test_an_order_that_only_cancelling_shows_is_not_confirmed():
    def two_faced(x):
        return summed(in_turn(range(40) if abs(x).max() > 1e20 else [*range(38), 39, 38]), x)

    found = wp.probe(two_faced, X)
    assert (found.verdict, found.order) == ("unconfirmed", in_turn(range(40)))
    assert (found.descriptor, found.results_matched, found.status) == (None, 0, 3)


def test_one_odd_element_of_a_product_spoils_the_descriptor():
    def product(a, b):
        terms = a[:, None] * b.T
        c = summed(in_turn(range(16)), terms)
        c[9, 11] = summed(in_turn([*range(14), 15, 14]), terms[9, 11])
        return c

    found = wp.probe(product, np.zeros((20, 16), np.float32), np.zeros((16, 20), np.float32))
    assert (found.verdict, found.descriptor) == ("unconfirmed", None)


def test_an_order_can_be_confirmed_where_no_descriptor_fits():
    def product(a, b):
        terms = a * b.T
        return summed(in_turn(range(16)), np.where(np.arange(16) % 2, terms, np.float32(terms)))

    def narrowed(a, b):
        return product(np.float64(a), np.float64(b))

    found = wp.probe(narrowed, *np.zeros((2, 16), np.float32))
    assert (found.verdict, found.order, found.descriptor) == ("confirmed", in_turn(range(16)), None)
    assert "no descriptor fits" in found.summary


def test_what_has_no_one_order_gets_no_answer():
    orders = itertools.cycle([random_order(40, Random(seed)) for seed in range(5)])
    for function, reason in [
        (lambda x: summed(next(orders), x), "no one order"),
        (math.fsum, "no one order"),
        (np.max, "does not sum"),
        (np.mean, "does not sum"),
    ]:
        found = wp.probe(function, X)
        assert (found.verdict, found.order) == ("unknown", None) and reason in found.summary
    assert "time limit" in wp.probe(np.sum, X, timeout=1e-9).summary


@pytest.mark.parametrize(
    ("function", "examples", "reason"),
    [
        (np.sum, [], "one example"),
        (np.sum, [[1.0, 2.0]], "not a list"),
        (np.sum, [np.zeros(3, int)], "must hold floats"),
        (np.sum, [np.zeros(0)], "no terms"),
        (np.sum, [np.broadcast_to(0.0, 5)], "overlap"),
        (torch.sum, [torch.empty(5, device="meta")], "real device"),
        (np.dot, [X, X[1:]], "cannot be multiplied"),
        (np.multiply, [X, X], "returned 40 numbers, not 1"),
        (lambda x: None, [X], "returned a NoneType"),
        (lambda x: 1 / 0, [X], "raised ZeroDivisionError"),
    ],
)
def test_bad_input_is_named(function, examples, reason):
    with pytest.raises(wp.InputError, match=reason):
        wp.probe(function, *examples)


def test_the_command(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import os\nprint('loading')\n"
        "def total(x):\n    os.write(1, b'.')\n    return x.cumsum()[-1]\n"
    )
    done = command("probe --json", f"{tmp_path}/noisy.py:total", "f32[4]")
    assert (json.loads(done.stdout)["order"], done.returncode) == ([[0, 1], [4, 2], [5, 3]], 0)
    assert (
        "4 terms in turn: 0, 1, 2, 3" in command(f"probe {tmp_path}/noisy.py:total f32[4]").stdout
    )
    assert command("probe math:fsum f64[9]").returncode == 3
    for arguments in ("numpy:sum i32[4]", "numpy:none f32[4]", "numpy:sum f32[4] --arch 90"):
        done = command(f"probe {arguments}")
        assert (done.returncode, done.stdout, done.stderr[:6]) == (2, "", "error:")


def test_probing_arrays_needs_neither_torch_nor_triton():
    code = (
        "import sys, numpy, warpproof as wp; wp.probe(numpy.sum, numpy.zeros(9));"
        "wp.describe_gemm, wp.generate_gemm; print({'torch', 'triton'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
