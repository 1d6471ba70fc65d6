"""Presents a sum, a dot product or a matrix product as one kind of thing, on doubles."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from warpproof.findings import InputError, Stop
from warpproof.ir.types import TYPES, Lanes, Type
from warpproof.runtime.budget import Budget

DTYPES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}
"""As NumPy and PyTorch name them."""


def _is_tensor(array: object) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def _type_of(array: Any, what: str) -> Type:
    dtype = str(array.dtype).removeprefix("torch.")
    for name, own in DTYPES.items():
        if own == dtype:
            return TYPES[name]
    raise InputError(f"{what} must hold floats, not {dtype}")


def _strides(array: Any) -> list[int]:
    return [*array.stride()] if _is_tensor(array) else [n // array.itemsize for n in array.strides]


def _check_example(array: Any, what: str) -> None:
    if not (_is_tensor(array) or isinstance(array, np.ndarray)):
        raise InputError(f"{what} must be an array or a tensor, not a {type(array).__name__}")
    if _is_tensor(array) and (array.is_meta or array.is_sparse):
        raise InputError(f"{what} must be a dense tensor on a real device")
    if not array.shape or 0 in array.shape:
        raise InputError(f"{what} has no terms to add")
    reach = 0
    for stride, extent in sorted(zip(map(abs, _strides(array)), array.shape)):
        if extent > 1 and stride <= reach:
            raise InputError(f"the elements of {what} overlap")
        reach += stride * (extent - 1)


def _like(example: Any, values: Lanes) -> Any:
    """With the example's strides, since a library picks its order by them."""
    shape, strides = tuple(example.shape), _strides(example)
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, shape)]
    size = 1 + sum(map(abs, reaches))
    if _is_tensor(example):
        offset = example.storage_offset()
        tensor = example.new_zeros(offset + size).as_strided(shape, strides, offset)
        return tensor.copy_(sys.modules["torch"].from_numpy(values.reshape(shape).copy()))
    start = -sum(it for it in reaches if it < 0)
    array = as_strided(np.zeros(size, example.dtype)[start:], shape, example.strides)
    array[...] = values.reshape(shape)
    return array


class BlackBox:
    """From `a`, m by k, and `b`, n by k, to their m by n products. A sum's `b` is all ones."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Any], budget: Budget):
        if not callable(function):
            raise InputError(f"expected a function, not a {type(function).__name__}")
        if len(examples) not in (1, 2):
            raise InputError("give one example for a sum, or two for a product")
        names = [f"example {number + 1}" for number in range(len(examples))]
        for example, name in zip(examples, names):
            _check_example(example, name)
        self.function, self.examples, self.budget = function, examples, budget
        self.inputs = _type_of(examples[0], names[0]), _type_of(examples[-1], names[-1])
        self.is_sum, self.calls = len(examples) == 1, 0
        self.output = self.inputs[0]
        """The type of the latest result."""
        self.axis: int | None = None
        """What a sum runs along, if not over everything."""
        self.rows = self.columns = 1
        self.terms = math.prod(examples[0].shape)
        if not self.is_sum:
            a, b = (tuple(it.shape) for it in examples)
            if max(len(a), len(b)) > 2 or a[-1] != b[0]:
                raise InputError(f"arrays of the shapes {a} and {b} cannot be multiplied")
            self.rows, self.terms, self.columns = math.prod(a[:-1]), b[0], math.prod(b[1:])

    @property
    def architecture(self) -> str | None:
        """That of the examples' GPU, if they are on one."""
        if not (_is_tensor(example := self.examples[0]) and example.is_cuda):
            return None
        torch = sys.modules["torch"]
        gpu = torch.cuda.get_device_properties(example.device)
        return gpu.gcnArchName.split(":")[0] if torch.version.hip else f"sm_{gpu.major}{gpu.minor}"

    def __call__(self, a: Lanes, b: Lanes) -> Lanes:
        if self.axis is not None:
            others = np.delete(self.examples[0].shape, self.axis)
            a = np.moveaxis(a.reshape(*others, self.terms), -1, self.axis)
        result = self._call(*([a] if self.is_sum else [a, b.T]))
        if result.size != self.rows * self.columns:
            wanted = self.rows * self.columns
            raise InputError(f"the function returned {result.size:,} numbers, not {wanted:,}")
        return result.reshape(self.rows, self.columns)

    def _call(self, *values: Lanes) -> Lanes:
        self.budget.check()
        self.calls += 1
        arguments = list(map(_like, self.examples, values))
        try:
            with np.errstate(all="ignore"):
                result: Any = self.function(*arguments)
        except (Exception, SystemExit) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"the function raised {type(error).__name__}: {reason}") from error
        if not (_is_tensor(result) or isinstance(result, np.ndarray | np.generic | float)):
            raise InputError(f"the function returned a {type(result).__name__}, not floats")
        array: Any = result.detach().cpu() if _is_tensor(result) else np.asarray(result)
        self.output = _type_of(array, "the result")
        doubles: Lanes = array.double().numpy() if _is_tensor(array) else array.astype(float)
        return doubles.ravel()

    def identify(self, random: np.random.Generator) -> None:
        """Checks that it adds at all, and finds a sum's axis. The sums tried are exact."""
        if self.is_sum:
            self._find_axis(random)
            return
        a, b = _sparse(random, (self.rows, self.terms)), np.ones((self.columns, self.terms))
        b *= random.choice([-1, 1], b.shape)
        if not np.array_equal(self(a, b), a @ b.T):
            raise Stop("unknown", "the function does not compute `a @ b`")

    def _find_axis(self, random: np.random.Generator) -> None:
        shape = tuple(self.examples[0].shape)
        axes: list[int | None] = [None, *range(len(shape))]
        for _ in range(min(len(shape) ** 2, 8)):  # one test may fit several axes by chance
            values = _sparse(random, (1, self.terms)).reshape(shape)
            result = self._call(values)
            axes = [it for it in axes if np.array_equal(values.sum(it).ravel(), result)]
        if not axes:
            raise Stop("unknown", "the function does not sum its argument, or one axis of it")
        if (axis := axes[0]) is not None:
            self.axis, self.rows, self.terms = axis, self.terms // shape[axis], shape[axis]


def _sparse(random: np.random.Generator, shape: tuple[int, int]) -> Lanes:
    """Rows of up to seven ones, whose sums every format holds."""
    values = np.zeros(shape)
    np.put_along_axis(values, random.integers(shape[1], size=(shape[0], 7)), 1, 1)
    return values
