"""Two domains of real numbers: doubles for every element, and 256 bits for one in doubt.

NaN stands for no real value, as after a division by zero.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr

from warpproof.audit import integers, samples
from warpproof.graph.refs import BITS
from warpproof.graph.store import Source
from warpproof.ir.operations import Operation
from warpproof.ir.types import F32, F64, Lanes, Type

PRECISION = 256
_ML_DTYPES = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn"}
_ROUNDINGS = {"rn": "rint", "rz": "trunc", "rm": "floor", "rp": "ceil"}
_FUNCTIONS = {"ex2": "exp2", "lg2": "log2"} | {
    name: name for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "erf")
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "fma": lambda a, b, c: a * b + c,
    "neg": operator.neg,
    "abs": abs,
    "min": lambda a, b: np.where((a < b) | (a != a), a, b),
    "max": lambda a, b: np.where((a > b) | (a != a), a, b),
    "saturate": lambda a: np.where(a < 0, 0.0, np.where(a > 1, 1.0, a)),
    "copysign": lambda sign, size: (
        abs(size) * np.where(sign < 0, -1, np.where(sign > 0, 1, np.nan))
    ),
    "div": lambda a, b: a / _nonzero(b),
    "rcp": lambda a: 1 / _nonzero(a),
    "rsqrt": lambda a: _nonzero(a) ** -0.5,
    "pow": lambda a, b: np.where((a < 0) | ((a == 0) & (b < 0)), np.nan, abs(a) ** b),
}


def _nonzero(values: Lanes) -> Lanes:
    return np.where(values == 0, np.nan, values)


def _format(type: Type) -> Any:
    if type.name in ("f16", "f32", "f64"):
        return f"f{type.bits // 8}"
    import ml_dtypes

    return getattr(ml_dtypes, _ML_DTYPES.get(type.name, f"float8_{type.name}"))


def _decoded(bits: Lanes, type: Type) -> Lanes:
    return np.asarray(bits.astype(f"u{type.bits // 8}").view(_format(type)), float)


def _encoded(values: Lanes, type: Type) -> Lanes:
    return values.astype(float).astype(_format(type)).view(f"u{type.bits // 8}").astype(BITS)


class Doubles:
    """A column for each sample. An integer's bits lie where a double would."""

    def __init__(self, chosen: Sequence[int]) -> None:
        self.samples = chosen

    def empty(self, count: int) -> Lanes:
        return np.empty((count, len(self.samples)))

    def _bits(self, values: Lanes) -> Lanes:
        return values.view(BITS)

    def _held(self, values: Lanes) -> Lanes:
        """From doubles, or from bits."""
        return values.view(float)

    def _function(self, name: str, values: Lanes) -> Lanes:
        function = np.vectorize(math.erf, [float]) if name == "erf" else getattr(np, name)
        return np.asarray(function(values))

    def inputs(self, refs: Lanes, source: Source) -> Lanes:
        columns = [samples.values(refs, source, sample) for sample in self.samples]
        return self._held(np.stack(columns, 1) if columns[1:] else columns[0][:, None])

    def gather(self, first: int, source: Source, offsets: Lanes) -> Lanes:
        """An index wraps around. A proof holds whatever lies past the end."""
        width = max(source.type.bits // 8, 1)
        refs = first + (self._bits(offsets) // width % source.length).view(np.int64)
        columns = (samples.values(own, source, n) for own, n in zip(refs.T, self.samples))
        return self._held(np.stack(list(columns), 1))

    def constants(self, bits: Lanes, type: Type) -> Lanes:
        values = _decoded(bits, type) if type.is_float else bits
        return self._held(values[:, None].repeat(len(self.samples), 1))

    def reinterpret(self, values: Lanes, source: Type, target: Type) -> Lanes:
        """A real that its format lacks is rounded."""
        bits = _encoded(values, source) if source.is_float else self._bits(values)
        return self._held(_decoded(bits, target) if target.is_float else bits)

    def apply(self, op: Operation, *operands: Lanes) -> Lanes:
        name, source, a = op.name, op.operands[0], operands[0]
        if name == "select":
            return np.where(self._bits(a), *operands[1:])
        if name == "bitcast":
            return self.reinterpret(a, source.storage, op.type.storage)
        if not source.is_float:
            bits = list(map(self._bits, operands))
            if op.type.is_float:
                return self._held(integers.numbers(bits[0], source).astype(float))
            return self._held(integers.apply(op, *bits))
        if name in integers.RELATIONS or name == "unordered":
            holds = integers.RELATIONS[name](*operands) if name != "unordered" else False
            return self._held(np.broadcast_to(holds, a.shape).astype(BITS))
        if name == "dot":
            return np.asarray(self._dot(a, operands[1]) + operands[2])
        if name == "round" or (name == "convert" and not op.type.is_float):
            whole = self._function(_ROUNDINGS[op.rounding], a)
            return whole if op.type.is_float else self._saturated(whole, op.type)
        if name in _FUNCTIONS:
            return self._function(_FUNCTIONS[name], _nonzero(a) if name in ("log", "lg2") else a)
        return a if name == "convert" else np.asarray(_ARITHMETIC[name](*operands))

    def _dot(self, left: Lanes, right: Lanes) -> Lanes:
        return np.asarray(np.einsum("nks,nks->ns", left, right))

    def _saturated(self, whole: Lanes, type: Type) -> Lanes:
        low, high = (-type.sign, type.sign - 1) if type.is_signed else (0, type.mask)
        inside = np.nan_to_num(whole.astype(float)).clip(low, np.nextafter(high + 1.0, 0))
        bits = inside.astype(np.int64 if type.is_signed else BITS).view(BITS)
        return self._held(np.where(whole >= high, np.uint64(high), bits) & type.mask)


class Precise(Doubles):
    """Objects: an `mpfr`, an integer's bits, or None where this evaluation cannot tell.

    Every column has the same sample. In all but the first, the literals are off by about `move`,
    as a share, since reading them as reals may move them so far.
    """

    def __init__(self, sample: int, move: float) -> None:
        super().__init__([sample] * (5 if move else 1))
        self._move = move

    def empty(self, count: int) -> Lanes:
        return np.empty((count, len(self.samples)), object)

    def _bits(self, values: Lanes) -> Lanes:
        return np.where(_is_unknown(values), 0, values).astype(BITS)

    def _held(self, values: Lanes) -> Lanes:
        return values.astype(object) if values.dtype == BITS else _each(mpfr, values)

    def _function(self, name: str, values: Lanes) -> Lanes:
        return _each(getattr(gmpy2, name), _each(mpfr, values))

    def _dot(self, left: Lanes, right: Lanes) -> Lanes:
        return np.asarray((left * right).sum(axis=1))

    def gather(self, first: int, source: Source, offsets: Lanes) -> Lanes:
        return _unless(_is_unknown(offsets), super().gather(first, source, offsets))

    def constants(self, bits: Lanes, type: Type) -> Lanes:
        values = super().constants(bits, type)
        if type in (F32, F64) and len(self.samples) > 1:
            up = np.ones(len(bits))
            random = (samples.hashed(bits.view(np.int64), F64, sample) for sample in (0, 2))
            values *= 1 + np.stack([0 * up, up, -up, *random], 1) * self._move
        return values

    def reinterpret(self, values: Lanes, source: Type, target: Type) -> Lanes:
        is_unknown = _is_unknown(values)
        if source.is_float:
            values = np.where(is_unknown, 0, values)
            is_unknown |= _decoded(_encoded(values, source), source) != values
        return _unless(is_unknown, super().reinterpret(values, source, target))

    def apply(self, op: Operation, *operands: Lanes) -> Lanes:
        if op.name == "select":
            return _unless(_is_unknown(operands[0]), super().apply(op, *operands))
        if op.name == "bitcast":
            return super().apply(op, *operands)
        gaps = list(map(_is_unknown, operands))
        is_unknown = np.any([gap.any(axis=1) if gap.ndim == 3 else gap for gap in gaps], axis=0)
        a, *others = known = [np.where(gap, 1, values) for gap, values in zip(gaps, operands)]
        if not op.operands[0].is_float:
            is_unknown |= others[0] == 0 if op.name in ("div", "rem") else False
            is_unknown |= op.type.is_float and a.astype(float) != a
        elif op.name in ("round", "copysign") or not op.type.is_float:
            edge = others[0] if op.name in integers.RELATIONS else self._function("rint", 2 * a) / 2
            is_unknown |= (a != a) | (edge != edge) | (op.name == "copysign") & (a == 0)
            is_unknown |= (a != edge) & (abs(a - edge) < (abs(a) + 1) * 2.0 ** (64 - PRECISION))
        result = super().apply(op, *known)
        return _unless(is_unknown, _each(mpfr, result) if op.type.is_float else result)


def _each(function: Callable[[Any], Any], values: Lanes) -> Lanes:
    return np.asarray(np.frompyfunc(function, 1, 1)(values))


def _is_unknown(values: Lanes) -> Lanes:
    return _each(lambda value: value is None, values).astype(bool)


def _unless(is_unknown: Lanes, values: Lanes) -> Lanes:
    return np.where(is_unknown, np.array(None), values)
