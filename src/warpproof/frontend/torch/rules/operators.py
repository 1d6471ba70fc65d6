"""The ATen operators that compute element by element, or along axes.

PyTorch's own decompositions bring the others down to these, and to those of `windows`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from warpproof.frontend.torch.elements import Elements, Operand, compute_type
from warpproof.ir import floats
from warpproof.ir.types import PRED, Type

Rule = Callable[..., Any]
Axes = int | Sequence[int] | None


def _scaled(value: Elements, factor: Any) -> Elements:
    return value if factor == 1 else value * factor


def _rounds_up(rest: Elements, divisor: Elements) -> Elements:
    """Whether the integer division that left this rest gave more than the floor."""
    return ~rest.equals(0) & (rest < 0).do("xor", divisor < 0)


def _floored_remainder(a: Elements, b: Elements) -> Elements:
    if a.type.is_float:
        return a - (a / b).apply("round", "rm") * b
    rest = a.do("rem", b)
    return _rounds_up(rest, b).choose(rest + b, rest)


def _divide(a: Elements, b: Elements, rounding_mode: str | None = None) -> Elements:
    if not a.type.is_float:
        return a / b - _rounds_up(a.do("rem", b), b) if rounding_mode == "floor" else a / b
    mode = {"floor": "rm", "trunc": "rz", None: None}[rounding_mode]
    return (a / b).apply("round", mode) if mode else a / b


def _rounder(mode: str) -> Rule:
    def rule(a: Elements, decimals: int = 0) -> Elements:
        if decimals:
            raise NotImplementedError
        return a.apply("round", mode) if a.type.is_float else a

    return rule


def _clamp(a: Elements, min: Elements | None = None, max: Elements | None = None) -> Elements:
    a = a if min is None else a.do("max", min)
    return a if max is None else a.do("min", max)


def _binary(name: str) -> Rule:
    return lambda a, b: a.do(name, b)


POINTWISE: dict[str, Rule] = {
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "mul": _binary("mul"),
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "remainder": _floored_remainder,
    "fmod": lambda a, b: a - _divide(a, b, "trunc") * b,
    "neg": lambda a: -a,
    "abs": lambda a: a.apply("abs") if a.type.is_float else (a < 0).choose(-a, a),
    "sign": lambda a: (a > 0).to(a.type) - (a < 0).to(a.type),
    "copysign": lambda a, b: b.do("copysign", a),
    "relu": lambda a: a.do("max", 0),
    "clamp": _clamp,
    **{name: _binary(name[:3]) for name in ("maximum", "minimum")},
    **{name: _binary(name[1:]) for name in ("fmax", "fmin")},
    **{f"bitwise_{name}": _binary(name) for name in ("and", "or", "xor")},
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], _binary("shl")),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], _binary("shr")),
    "bitwise_not": lambda a: ~a,
    **{
        name: partial(Elements.apply, name=name)
        for name in ("sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh", "erf")
    },
    "reciprocal": lambda a: a.apply("rcp"),
    "exp2": lambda a: a.apply("ex2"),
    "expm1": lambda a: a.inner("exp") - 1,
    "log2": lambda a: a.apply("lg2"),
    "log10": lambda a: a.apply("log") / a.like(10).apply("log"),
    "log1p": lambda a: a.inner("add", 1).apply("log"),
    "tan": lambda a: a.apply("sin") / a.apply("cos"),
    "sinh": lambda a: (a.inner("exp") - (-a).inner("exp")) / 2,
    "cosh": lambda a: (a.apply("exp") + (-a).apply("exp")) / 2,
    "asinh": lambda a: a.inner("mul", a).inner("add", 1).inner("sqrt").inner("add", a).apply("log"),
    "acosh": lambda a: (a + (a * a - 1).apply("sqrt")).apply("log"),
    "atanh": lambda a: a.inner("add", 1).inner("div", (-a).inner("add", 1)).apply("log") / 2,
    # PyTorch's decomposition goes through `softplus`, whose threshold its kernels do not have.
    "mish": lambda a: a * a.apply("exp").inner("add", 1).apply("log").apply("tanh"),
    "erfc": lambda a: a.like(1) - a.inner("erf"),
    "floor": _rounder("rm"),
    "ceil": _rounder("rp"),
    "trunc": _rounder("rz"),
    "round": _rounder("rn"),
}
"""Their positional operands come in the type that the result is computed in."""

COMPARISONS: dict[str, Rule] = {
    **{name: _binary(name) for name in ("eq", "lt", "le")},
    "ne": lambda a, b: ~a.equals(b),
    "gt": lambda a, b: b < a,
    "ge": lambda a, b: b.do("le", a),
}
"""Their operands come in the type that both promote to."""


def _whole_power(base: Elements, exponent: int) -> Elements:
    if exponent < 2:
        return base if exponent else base.like(1)
    root = _whole_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _power(type: Type, base: Operand, exponent: Operand) -> Elements:
    """`pow` is undefined for a negative base, so it must not stand for a whole power."""
    if not isinstance(exponent, Elements):
        assert isinstance(base, Elements)
        base = base.to(type)
        if not math.isfinite(exponent):
            raise NotImplementedError
        if exponent * 2 % 1:
            return base.do("pow", exponent)
        result = _whole_power(base, int(abs(exponent)))
        if exponent % 1:
            result = base.apply("sqrt") * result if abs(exponent) > 1 else base.apply("sqrt")
        return base.like(1) / result if exponent < 0 else result
    is_whole = not exponent.type.is_float
    exponent, base = exponent.to(type), exponent.like(base, type)
    if not type.is_float:
        raise NotImplementedError
    if exponent.is_concrete:
        bases, powers = np.broadcast_arrays(base.refs, exponent.refs)
        values = floats.decode(base.graph.bits_of(powers.ravel()), type).reshape(powers.shape)
        refs = bases.copy()
        for value in np.unique(values).tolist():
            refs[values == value] = _power(type, base.with_refs(bases[values == value]), value).refs
        return base.with_refs(refs)
    is_negative = base < 0
    if is_negative.refs.any() and (is_whole or is_negative.is_concrete):
        raise NotImplementedError
    return base.do("pow", exponent)


def along(a: Elements, dim: Axes) -> Elements:
    """With the axes that are reduced last, as one. None, or no axis, means all."""
    rank = len(a.shape)
    axes = [dim] if isinstance(dim, int) else list(dim or range(rank))
    refs = np.moveaxis(a.refs, axes, range(-len(axes), 0)) if rank else a.refs
    kept = rank - len(axes) if rank else 0
    return a.with_refs(refs.reshape(*refs.shape[:kept], math.prod(refs.shape[kept:])))


def _reducer(name: str, identity: int) -> Rule:
    def rule(type: Type, a: Elements, dim: Axes = None, *_: Any, **__: Any) -> Elements:
        return along(a.to(type), dim).reduce(name, identity)

    return rule


def _any(_: Type, a: Elements, dim: Axes = None, keepdim: bool = False) -> Elements:
    return a.to(PRED) if dim == [] else along(a.to(PRED), dim).reduce("or", 0)


def _mean(type: Type, a: Elements, dim: Axes = None, *_: Any, **__: Any) -> Elements:
    a = along(a.to(type), dim)
    return a.reduce("add", 0) / a.shape[-1]


def _moments(
    type: Type, a: Elements, dim: Axes = None, correction: float | None = None, **_: Any
) -> list[Elements]:
    a = along(a.to(type), dim)
    mean = _mean(type, a, -1)
    centred = a - mean[..., None]
    degrees = max(a.shape[-1] - (1 if correction is None else correction), 0)
    return [(centred * centred).reduce("add", 0) / degrees, mean]


def _extreme(name: str, is_index: bool) -> Rule:
    def rule(_: Type, a: Elements, dim: int | None = None, keepdim: bool = False) -> Any:
        a = along(a.to(compute_type(a.type)), dim)
        if is_index:
            return a.extreme(name)[1]
        return a.reduce(name, 0) if dim is None else a.extreme(name)

    return rule


def _scanner(name: str) -> Rule:
    def rule(type: Type, a: Elements, dim: int, **_: Any) -> Elements:
        rows = a.to(type).with_refs(np.moveaxis(np.array(a.to(type).refs, ndmin=1), dim, 0))
        for step in range(1, rows.shape[0]):
            rows.refs[step] = rows[step - 1].do(name, rows[step]).refs
        return rows.with_refs(np.moveaxis(rows.refs, 0, dim))

    return rule


_sums = _scanner("add")
GENERAL: dict[str, Rule] = {
    **dict.fromkeys(["clone", "_to_copy"], lambda _, a, **__: a),
    "copy": lambda _, __, source, *___, **____: source,
    "fill": lambda type, a, value: a.like(value, type),
    "zero": lambda _, a: a.like(0),
    "where": lambda type, truth, yes, no: truth.to(PRED).choose(yes.to(type), no),
    "isnan": lambda _, a: a.do("unordered", a) if a.type.is_float else a.like(0, PRED),
    "pow": _power,
    "sum": _reducer("add", 0),
    "prod": _reducer("mul", 1),
    "amax": _reducer("max", 0),
    "amin": _reducer("min", 0),
    "any": _any,
    "mean": _mean,
    "var": lambda *operands, **options: _moments(*operands, **options)[0],
    "var_mean": _moments,
    **{name: _extreme(name, False) for name in ("max", "min")},
    **{f"arg{name}": _extreme(name, True) for name in ("max", "min")},
    "cumsum": _sums,
    "cumprod": _scanner("mul"),
    "logcumsumexp": lambda type, a, dim: _sums(type, a.to(type).apply("exp"), dim).apply("log"),
}
"""They take the type that the first result is computed in, then their operands as they are.

A result is reshaped, or else broadcast, to the shape that PyTorch gives it.
"""
