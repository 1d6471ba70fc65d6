"""Evaluates the graph on one input, over the reals, in high precision."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr

from warpproof.graph import ranges
from warpproof.graph.refs import BITS, INDEX_BITS, INPUT, NODE
from warpproof.graph.store import Source
from warpproof.graph.traversal import Step
from warpproof.ir import floats
from warpproof.ir.operations import Operation, is_arithmetic_on_floats, meaning
from warpproof.ir.types import Type
from warpproof.prove.literals import Idealised, multiplicands

Number = Any
"""An `mpfr`, the bits of an integer, or None where there is no value that a witness may rest on."""
Literals = Callable[[int, Type, bool], Number]
"""From a literal's bits, its type, and whether it multiplies, to its value."""

PRECISION = 256
_TO_INTEGRAL = {
    "rn": gmpy2.rint,
    "rz": gmpy2.rint_trunc,
    "rm": gmpy2.rint_floor,
    "rp": gmpy2.rint_ceil,
}


_is_missing = partial(operator.is_, None)


def _dot(*operands: Number) -> Number:
    length = len(operands) // 2
    return sum(map(operator.mul, operands[:length], operands[length:]), operands[-1])


def _above_zero(power: Number, exponent: Number) -> Number:
    """An exponential that underflows is still positive."""
    return power if power or gmpy2.is_infinite(exponent) else gmpy2.next_above(power)


REALS: dict[str, Callable[..., Number]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "fma": gmpy2.fma,
    "dot": _dot,
    "div": lambda a, b: a / b if b else None,
    "rcp": lambda a: 1 / a if a else None,
    "neg": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
    "copysign": lambda sign, size: gmpy2.copy_sign(size, sign) if sign or not size else None,
    "saturate": lambda a: min(max(a, mpfr(0)), mpfr(1)),
    "sqrt": gmpy2.sqrt,
    "rsqrt": lambda a: gmpy2.rec_sqrt(a) if a else None,
    "ex2": lambda a: _above_zero(gmpy2.exp2(a), a),
    "exp": lambda a: _above_zero(gmpy2.exp(a), a),
    "lg2": lambda a: gmpy2.log2(a) if a else None,
    "log": lambda a: gmpy2.log(a) if a else None,
    "sin": lambda a: gmpy2.sin(a) if abs(a) < 2.0**128 else None,
    "cos": lambda a: gmpy2.cos(a) if abs(a) < 2.0**128 else None,
    "tanh": gmpy2.tanh,
    "erf": gmpy2.erf,
    "pow": lambda a, b: a**b if a > 0 or (a == 0 and b >= 0) else None,
    "unordered": lambda a, b: 0,
}


def exactly(bits: int, type: Type, _: bool = False) -> Number:
    value = floats.decode_one(bits, type)
    return mpfr(value) if value == value else None


def as_read(readings: Idealised, bits: int, type: Type, multiplies: bool) -> Number:
    if (reading := readings.get((bits, type))) and (multiplies or reading.is_epsilon):
        return reading.value()
    return exactly(bits, type)


def _is_too_close(a: Number, b: Number) -> bool:
    """Whether the precision's own error may have decided between the two."""
    return bool(a != b and abs(a - b) < abs(a) * 2.0 ** (40 - PRECISION))


def _integral(op: Operation, value: Number) -> Number:
    if gmpy2.is_finite(value) and _is_too_close(2 * value, gmpy2.rint(2 * value)):
        return None
    whole, type = _TO_INTEGRAL[op.rounding](value), op.type
    if type.is_float:
        return whole
    low, high = (-type.sign, type.sign - 1) if type.is_signed else (0, type.mask)
    return int(min(max(whole, low), high)) & type.mask


def _reinterpreted(op: Operation, value: Number) -> Number:
    source, bits = op.operands[0], value
    if source.is_float:
        bits = floats.encode_one(float(value), source)
        if floats.decode_one(bits, source) != value:
            return None  # a real that the format lacks has no bits
    return exactly(bits, op.type) if op.type.is_float else bits


def _rounded(value: Number, type: Type) -> Number:
    """Leaves out subnormal numbers, which is close enough for its purpose."""
    rounded = mpfr(value, type.precision)
    return rounded if abs(rounded) <= floats.largest(type) else rounded * gmpy2.inf()


def _in_range(value: Number, source: Source) -> Number:
    if not (source.wanted or source.needed) or (limits := source.limits) is None:
        return value
    if not source.type.is_float:
        return ranges.folded_bits(np.array([value], BITS), source.type, limits).item()
    is_inside = limits[0] <= value <= limits[1]
    return (
        value if is_inside else ranges.folded(np.array([value], float), source.type, limits).item()
    )


def function(op: Operation) -> Callable[..., Number]:
    """For operands that all have values."""
    name, source = op.name, op.operands[0]
    if name == "bitcast":
        return lambda value: _reinterpreted(op, value)
    if not is_arithmetic_on_floats(op):
        divides = name in ("div", "rem")
        return (lambda a, b: meaning(op)(a, b) if b else None) if divides else meaning(op)
    if name in ("eq", "lt", "le"):
        return lambda a, b: None if _is_too_close(a, b) else int(getattr(operator, name)(a, b))
    if name == "round" or (name == "convert" and not op.type.is_float):
        return lambda value: _integral(op, value)
    if name != "convert":
        return REALS[name]
    if not source.is_float:
        return lambda bits: mpfr(source.signed_value(bits))
    return lambda value: value


class Evaluation:
    """`inputs` gives each input's value as it is asked for, and `used` keeps them."""

    precision = PRECISION

    def __init__(
        self,
        sources: list[Source],
        inputs: Callable[[int, Type], Number],
        literals: Literals = exactly,
        rounds: bool = False,
    ) -> None:
        """With `rounds`, each result has only its format's precision, much as on a GPU."""
        self.sources, self.inputs, self.literals, self.rounds = sources, inputs, literals, rounds
        self.values: dict[int, Number] = {}
        self.used: dict[int, Number] = {}
        self._constants: dict[tuple[int, Type, bool], Number] = {}

    def value(self, ref: int, type: Type, multiplies: bool = False) -> Number:
        if ref in self.values:
            return self.values[ref]
        if ref < NODE:
            source = self.sources[(ref - INPUT) >> INDEX_BITS]
            value = self.used[ref] = _in_range(self.inputs(ref, source.type), source)
            self.values[ref] = mpfr(value) if isinstance(value, float) else value
            return self.values[ref]
        if not type.is_float:
            return ref
        if (key := (ref, type.storage, multiplies)) not in self._constants:
            self._constants[key] = self.literals(*key)
        return self._constants[key]

    def _gather(self, op: Operation, offset: int) -> Number:
        source = self.sources[op.detail]
        index, rest = divmod(offset, source.type.bits // 8)
        if rest or index >= source.length:
            return None
        return self.value(INPUT + (op.detail << INDEX_BITS) + index, op.type)

    def _function(self, op: Operation) -> Callable[..., Number]:
        return partial(self._gather, op) if op.name == "gather" else function(op)

    def run(self, order: list[Step]) -> "Evaluation":
        values = self.values
        functions: dict[Operation, Callable[..., Number]] = {}
        with gmpy2.context(precision=self.precision) as context, np.errstate(all="ignore"):
            for ref, op, operands in order:
                try:
                    given = [values[operand] for operand in operands]
                except KeyError:
                    count, typed = multiplicands(op), enumerate(zip(operands, op.operands))
                    given = [self.value(operand, type, n < count) for n, (operand, type) in typed]
                if op.name == "select":
                    values[ref] = None if given[0] is None else given[2 - given[0]]
                    continue
                if any(map(_is_missing, given)):  # `in` would compare, which is slow for `mpfr`
                    decisive = {"and": 0, "or": op.type.mask}.get(op.name)
                    values[ref] = decisive if decisive in given else None
                    continue
                if op not in functions:
                    functions[op] = self._function(op)
                result = functions[op](*given)
                if result != result or context.overflow:
                    result = None
                    context.clear_flags()
                is_rounded = self.rounds and op.type.is_float and result is not None
                values[ref] = _rounded(result, op.type) if is_rounded else result
        return self


class SecondOpinion(Evaluation):
    """Errs differently, so that a difference that comes from an evaluation's own error moves.

    It gives no value for a comparison or a rounding that such error could have decided.
    """

    precision = 4 * PRECISION

    def __init__(self, sources: list[Source], inputs: Callable[[int, Type], Number]) -> None:
        super().__init__(sources, inputs)
        self._inexact: dict[int, Number] = {}
        """By identity, since a value passes through `select` and `max` as it is."""
        self._largest = mpfr(1)

    def _function(self, op: Operation) -> Callable[..., Number]:
        plain = super()._function(op)
        is_comparison = op.name in ("eq", "lt", "le")
        rounds = op.name == "round" or (op.name == "convert" and not op.type.is_float)

        def careful(*operands: Number) -> Number:
            context = gmpy2.get_context()
            context.inexact = context.underflow = False
            result, is_inexact = plain(*operands), any(id(x) in self._inexact for x in operands)
            if is_comparison or rounds or op.name == "copysign":
                a = operands[0]
                edge = operands[1] if is_comparison else gmpy2.rint(2 * a) / 2 if rounds else 0
                is_close = abs(a - edge) < self._largest * 2.0**-PRECISION
                if is_inexact and is_close and a is not edge:
                    return None
            if type(result) is not mpfr or rounds or any(result is x for x in operands):
                return result
            if context.underflow:  # how small it really is must not matter
                result *= 3 + len(self._inexact)
            if is_inexact or context.inexact:
                self._inexact[id(result)] = result
                self._largest = max(self._largest, abs(result) if gmpy2.is_finite(result) else 0)
            return result

        return careful if op.operands[0].is_float else plain
