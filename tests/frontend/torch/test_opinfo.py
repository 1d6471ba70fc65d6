"""The tracer against eager PyTorch, on a seeded sample of PyTorch's own test inputs.

`OPINFO_SAMPLES=5 OPINFO_SEED=7 pytest -k test_opinfo` takes every operator, and other inputs.
"""

import os
import random
import re
import warnings
from itertools import islice
from unittest.mock import patch

import pytest
import torch
from hypothesis import settings
from torch.utils._pytree import tree_flatten, tree_unflatten

from tests.support.eager import SEEDS, assert_same, cells, copied, gradients_of, tensors_in, traced
from tests.support.randomness import PROFILE
from warpproof.findings import Stop

SAMPLES, SEED = int(os.getenv("OPINFO_SAMPLES", 1)), int(os.getenv("OPINFO_SEED", 0))
MOST_ELEMENTS = 700
VARIANTS = {
    "float32": (torch.float32, 3, 145),
    "strided": (torch.float32, 6, 62),
    "gradient": (torch.float32, 4, 62),
    "in place": (torch.float32, 4, 22),
    "float16": (torch.float16, 8, 44),
    "int64": (torch.int64, 8, 35),
    "int8": (torch.int8, 8, 42),
    "uint8": (torch.uint8, 8, 30),
    "bool": (torch.bool, 8, 29),
}
"""Each with its type, one in how many operators a quick run takes, and how many must be covered."""
LEFT_OUT = {
    # The reals give no sign to a zero, and no value to a pole or a power of a negative number.
    *("copysign", "corrcoef", "linalg.norm.subgradients_at_zero", "__rpow__", "masked.logsumexp"),
    # Their samples hold NaN.
    *("masked.argmax", "masked.argmin"),
    # Eager's rounding or overflow shows.
    *("half", "bfloat16", "linspace.tensor_overload", "nn.functional.soft_margin_loss"),
    *("logcumsumexp", "native_layer_norm"),
}
LAID_OUT_FOR_A_GPU = ("scaled_dot_product_attention",)


@pytest.fixture(scope="module")
def operators():
    flags_stay_free = patch.object(torch.backends, "disable_global_flags")
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]), flags_stay_free:
        from torch.testing._internal.common_methods_invocations import op_db
    settings.load_profile(PROFILE)  # that import loads one of PyTorch's own

    usable = [it for it in op_db if not re.search("empty|jiterator", it.name)]
    return [it for it in usable if it.full_name not in LEFT_OUT]


def is_small_and_plain(tree):
    return all(
        tensor.layout is torch.strided
        and not tensor.is_complex()
        and len(cells(tensor)) <= MOST_ELEMENTS
        for tensor in tensors_in(tree)
    )


def samples_of(operator, variant):
    dtype, is_gradient = VARIANTS[variant][0], variant == "gradient"
    has_variant = {"gradient": operator.supports_autograd, "in place": operator.inplace_variant}
    if not (operator.supports_dtype(dtype, "cpu") and has_variant.get(variant, True)):
        return []
    torch.manual_seed(SEED)
    # Not `sample_inputs`, which walks the stack for each sample.
    made = operator.sample_inputs_func(operator, "cpu", dtype, is_gradient)
    small = [it for it in islice(made, 16 * SAMPLES) if is_small_and_plain(arguments_of(it))]
    chosen = random.Random(f"{SEED} {operator.full_name} {variant}").sample(
        small, min(SAMPLES, len(small))
    )
    return [it.noncontiguous() for it in chosen] if variant == "strided" else chosen


def arguments_of(sample):
    return (sample.input, *sample.args), sample.kwargs


def as_function(operator, sample, variant):
    """A function of the sample's tensors, and those tensors."""
    leaves, structure = tree_flatten(arguments_of(sample))
    examples = tensors_in(leaves)

    def function(*tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(it) else it for it in leaves]
        args, kwargs = tree_unflatten(filled, structure)
        return (operator.inplace_variant if variant == "in place" else operator.op)(*args, **kwargs)

    if variant != "gradient":
        return function, examples
    wanted = [it.requires_grad for it in examples]
    return gradients_of(function, wanted), [*(it.detach() for it in examples), SEEDS]


def is_covered(operator, sample, variant):
    """Raises if the tracer gives another answer than PyTorch."""
    function, examples = as_function(operator, sample, variant)
    try:
        expected = tensors_in(function(*map(copied, examples)))
    except (RuntimeError, TypeError, ValueError):  # the sample does not suit the variant
        return False
    if not is_small_and_plain(expected):
        return False
    try:
        found = traced(function, examples)
    except Stop as stop:
        assert stop.finding.verdict == "unsupported"
        return False
    assert_same(found, expected, has_layout=not operator.name.endswith(LAID_OUT_FOR_A_GPU))
    return True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_tracer_agrees_with_pytorch(operators, variant):
    (_, share, least), covered, wrong = VARIANTS[variant], set(), []
    count = len(operators) // (share if SAMPLES == 1 else 1)
    for operator in random.Random(f"{SEED} {variant}").sample(operators, count):
        for sample in samples_of(operator, variant):
            try:
                if is_covered(operator, sample, variant):
                    covered.add(operator.full_name)
            except AssertionError as error:
                wrong.append(f"{operator.full_name} on {sample.summary()}: {error}")
    assert not wrong, "\n".join(wrong)
    assert len(covered) >= least
