"""Identities that keep every bit, applied as nodes are made.

Their main work is to see through packing, so that a half in a pair is the same node as the half
alone. Each rule yields the lanes where it applies, and a function that gives their new refs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from warpproof.graph.extents import Extents
from warpproof.graph.refs import INDEX_MASK, INPUT, NODE, is_input, is_open, origin_of, source_of
from warpproof.graph.store import Store
from warpproof.ir.operations import (
    IS_FLOAT,
    OPERATIONS,
    Operation,
    binary,
    extract,
    operation,
    pack,
    select,
)
from warpproof.ir.types import PRED, SIGNED, UNSIGNED, Lanes

Where = Lanes | slice
Replacement = Callable[[Where], Lanes]
Candidates = Iterator[tuple[Lanes, Replacement]]


class Rewritable(Store, ABC):
    """What the rules need of a graph."""

    def __init__(self) -> None:
        super().__init__()
        self.division_by_zero = self.add_origin("unknown", lambda _: "an integer divided by zero")
        self.in_flight = self.add_origin(
            "race", lambda _: "a `wgmma` accumulator that was read before its `wgmma.wait_group`"
        )

    @cached_property
    def extents(self) -> Extents:
        return Extents(self)

    @abstractmethod
    def on_refs(self, op: Operation, *operands: Lanes) -> Lanes:
        """Applies an operation, and these rules in turn."""

    def split(self, refs: Lanes, whole_bits: int, bits: int) -> list[Lanes]:
        """Lowest part first."""
        if whole_bits == bits:
            return [refs]
        half = whole_bits // 2
        if (self.codes_of(refs) == pack(half).code).all():
            low, high = self.operands_of(pack(half), refs)
        else:
            low, high = (self.on_refs(extract(whole_bits, at, half), refs) for at in (0, half))
        return self.split(low, half, bits) + self.split(high, half, bits)

    def join(self, parts: list[Lanes], bits: int) -> Lanes:
        while len(parts) > 1:
            op, bits = pack(bits), 2 * bits
            parts = [self._pack(op, low, high) for low, high in zip(parts[::2], parts[1::2])]
        return parts[0]

    def _pack(self, op: Operation, low: Lanes, high: Lanes) -> Lanes:
        """`on_refs`, with a short cut where no rewrite can apply."""
        is_plain = is_open(low) and is_open(high) and low.min() >= INPUT
        if is_plain and (low.max() < NODE or IS_FLOAT[self.codes_of(low)].all()):
            return self.nodes(op.code, len(low), low, high)
        return self.on_refs(op, low, high)


def candidates(graph: Rewritable, op: Operation, operands: tuple[Lanes, ...]) -> Candidates:
    is_on_bits = op.name == "select" or not (op.type.is_float or op.operands[0].is_float)
    if is_on_bits and op.name in _RULES:
        yield from _RULES[op.name](graph, op, *operands)


def _same(refs: Lanes) -> Replacement:
    return lambda at: refs[at]


def _made_by(graph: Rewritable, refs: Lanes, *names: str) -> Iterator[tuple[Operation, Lanes]]:
    """Each operation of these names that made some of the refs, with the lanes where it did."""
    codes = graph.codes_of(refs)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        if OPERATIONS[code].name in names:
            yield OPERATIONS[code], codes == code


def _operand(graph: Rewritable, refs: Lanes, where: Lanes, position: int) -> Lanes:
    operand: Lanes = graph.columns[position][(refs & INDEX_MASK) * where]
    return operand


def _field(graph: Rewritable, refs: Lanes, whole_bits: int, start: int, bits: int) -> Lanes:
    return refs if bits == whole_bits else graph.on_refs(extract(whole_bits, start, bits), refs)


def _is_undefined(graph: Rewritable, refs: Lanes) -> Lanes:
    """An accumulator in flight is left whole, since a value will replace it."""
    result: Lanes = (refs < INPUT) & (origin_of(refs) != origin_of(graph.in_flight))
    return result


def _extract(graph: Rewritable, op: Operation, whole: Lanes) -> Candidates:
    start, bits = op.detail, op.type.bits

    def within(inner: Operation, where: Lanes, position: int, at_bit: int) -> Replacement:
        part, width = _operand(graph, whole, where, position), inner.operands[0].bits
        return lambda at: _field(graph, part[at], width, at_bit, bits)

    for inner, where in _made_by(graph, whole, "pack", "extract", "convert"):
        width = inner.operands[0].bits
        if inner.name == "pack" and start + bits <= 2 * width and start % width + bits <= width:
            yield where, within(inner, where, start // width, start % width)
        elif inner.name == "extract" and start + bits <= inner.type.bits:
            yield where, within(inner, where, 0, start + inner.detail)
        elif _is_sign_extension(inner) and start + bits <= width:
            yield where, within(inner, where, 0, start)
    widths = graph.widths_of(whole)
    yield widths <= start, _same(np.zeros_like(whole))
    yield (widths <= (bits if start == 0 else 0)) | _is_undefined(graph, whole), _same(whole)


def _is_sign_extension(op: Operation) -> bool:
    return op.name == "convert" and not op.type.is_float and not op.operands[0].is_float


def _pack(graph: Rewritable, op: Operation, low: Lanes, high: Lanes) -> Candidates:
    half = op.operands[0].bits
    yield np.where(_is_undefined(graph, low), low == high, high == 0), _same(low)

    def rejoined(inner: Operation, whole: Lanes) -> Replacement:
        return lambda at: _field(graph, whole[at], inner.operands[0].bits, inner.detail, 2 * half)

    for inner, where in _made_by(graph, low, "extract"):
        width = inner.operands[0].bits
        if inner.type.bits == half and inner.detail % (2 * half) == 0:
            where &= graph.codes_of(high) == extract(width, inner.detail + half, half).code
            whole = _operand(graph, low, where, 0)
            yield where & (whole == _operand(graph, high, where, 0)), rejoined(inner, whole)


def _is_packed(graph: Rewritable, refs: Lanes, bits: int) -> Lanes:
    packed: Lanes = graph.codes_of(refs) == pack(max(bits // 2, 8)).code
    return packed & (bits >= 16)


def _by_halves(
    graph: Rewritable, bits: int, combine: Callable[..., Lanes], *operands: Lanes
) -> Lanes:
    halves = zip(*(graph.split(operand, bits, bits // 2) for operand in operands))
    return graph.join([combine(*parts) for parts in halves], bits // 2)


def _select(
    graph: Rewritable, op: Operation, condition: Lanes, yes: Lanes, no: Lanes
) -> Candidates:
    yield (condition == 1) | (yes == no), _same(yes)
    yield condition == 0, _same(no)
    yield (yes == 1) & (no == 0), _same(condition)
    negated = graph.codes_of(condition) == binary("xor", PRED).code
    negated &= _operand(graph, condition, negated, 1) == 1
    plain = _operand(graph, condition, negated, 0)
    yield negated, lambda at: graph.on_refs(op, plain[at], no[at], yes[at])

    def without_retest(position: int, inner: Lanes) -> Replacement:
        arms = (inner, no) if position == 1 else (yes, inner)
        return lambda at: graph.on_refs(op, condition[at], arms[0][at], arms[1][at])

    for position, arm in ((1, yes), (2, no)):
        for _, where in _made_by(graph, arm, "select"):
            where &= _operand(graph, arm, where, 0) == condition
            yield where, without_retest(position, _operand(graph, arm, where, position))

    def each_half(at: Where) -> Lanes:
        half = select(UNSIGNED[op.type.bits // 2])
        choose = partial(graph.on_refs, half, condition[at])
        return _by_halves(graph, op.type.bits, choose, yes[at], no[at])

    yield _is_packed(graph, yes, op.type.bits) | _is_packed(graph, no, op.type.bits), each_half


def _logic(graph: Rewritable, op: Operation, a: Lanes, b: Lanes) -> Candidates:
    bits = op.type.bits
    ones = graph.as_ref(op.type.mask)
    for one, other in ((a, b), (b, a)):
        yield other == (ones if op.name == "and" else 0), _same(one)
        if op.name != "xor":
            yield (other == (0 if op.name == "and" else ones)) | (a == b), _same(other)
    if op.name == "and" and bits > 1:  # a mask that keeps every bit that there is
        for one, other in ((a, b), (b, a)):
            width = np.minimum(graph.widths_of(one), 63)
            yield (other >= 0) & (width < 63) & (~other << (64 - width) == 0), _same(one)
    if op.name == "xor":
        for one, other in ((a, b), (b, a)):  # which is how `tl.sort` gets a neighbour's value
            twice = (graph.codes_of(one) == op.code) & (other >= INPUT)
            first, second = (_operand(graph, one, twice, it) for it in (0, 1))
            yield twice & (second == other), _same(first)
            yield twice & (first == other), _same(second)

    def each_half(at: Where) -> Lanes:
        half = binary(op.name, UNSIGNED[bits // 2])
        return _by_halves(graph, bits, lambda x, y: graph.on_refs(half, x, y), a[at], b[at])

    yield _is_packed(graph, a, bits) | _is_packed(graph, b, bits), each_half
    yield _is_packed(graph, a, bits // 2) | _is_packed(graph, b, bits // 2), each_half
    for one, other in ((a, b), (b, a)) if op.name == "or" and bits >= 32 else ():
        if (is_constant := graph.is_plain(other)).any():  # a float gets a constant beside it
            is_high = graph.bits_of(other * is_constant) & (1 << bits // 2) - 1 == 0
            yield is_constant & is_high & _is_narrow_float(graph, one, bits), each_half


def _is_narrow_float(graph: Rewritable, refs: Lanes, bits: int) -> Lanes:
    """Whether it may be one. A wrong guess only costs the prover its simplest form."""
    codes = graph.codes_of(refs)
    maybe: Lanes = IS_FLOAT[codes] | (codes == select(UNSIGNED[bits // 2]).code)
    inputs = is_input(refs)
    if inputs.any():
        is_float = np.array([it.type.is_float for it in graph.sources])
        maybe[inputs] = is_float[source_of(refs[inputs])]
    return maybe & (graph.widths_of(refs) < bits)


def _shift(graph: Rewritable, op: Operation, value: Lanes, amount: Lanes) -> Candidates:
    yield (amount == 0) | (value == 0), _same(value)
    bits = op.type.bits
    if bits < 16:
        return
    has_parts = _is_packed(graph, value, bits) | _is_narrow_float(graph, value, bits)
    has_parts |= graph.codes_of(value) == pack(max(bits // 4, 8)).code
    if op.name == "shl" and bits == 64:  # a double that was shuffled in halves is put together
        has_parts |= (amount == 32) & (graph.codes_of(value) == extract(64, 32, 32).code)

    def moved(distance: int) -> Replacement:
        def replacement(at: Where) -> Lanes:
            unit = distance & -distance
            parts, steps = graph.split(value[at], bits, unit), distance // unit
            zeros = [np.zeros_like(parts[0])] * steps
            if op.name == "shl":
                return graph.join(zeros + parts[:-steps], unit)
            if op.type.is_signed:
                return graph.on_refs(_sign_extension(bits, unit), parts[-1])
            return graph.join(parts[steps:] + zeros, unit)

        return replacement

    if has_parts.any():
        for distance in range(8, bits, 8):
            if not op.type.is_signed or bits - distance == distance & -distance:
                yield has_parts & (amount == distance), moved(distance)


def _sign_extension(bits: int, source_bits: int) -> Operation:
    return operation("convert", UNSIGNED[bits], SIGNED[source_bits])


def _convert(graph: Rewritable, op: Operation, value: Lanes) -> Candidates:
    """Between integers, this is always a sign extension."""
    source_bits = op.operands[0].bits
    yield graph.widths_of(value) < source_bits, _same(value)

    def at_once(inner: Operation, narrow: Lanes) -> Replacement:
        return lambda at: graph.on_refs(
            _sign_extension(op.type.bits, inner.operands[0].bits), narrow[at]
        )

    for inner, where in _made_by(graph, value, "convert"):
        if _is_sign_extension(inner) and inner.type.bits == source_bits:
            yield where, at_once(inner, _operand(graph, value, where, 0))


def _arithmetic(graph: Rewritable, op: Operation, a: Lanes, b: Lanes) -> Candidates:
    neutral = int(op.name == "mul")
    yield b == neutral, _same(a)
    if op.name != "sub":
        yield a == neutral, _same(b)
    if op.name == "mul":
        yield (a == 0) | (b == 0), _same(np.zeros_like(a))


def _comparison(graph: Rewritable, op: Operation, a: Lanes, b: Lanes) -> Candidates:
    """An index's range may settle it."""
    if (a.min() >= 0 or b.min() >= 0) and any(it.needed for it in graph.sources):
        pairs = list(zip(a.tolist(), b.tolist()))
        known = {it: graph.extents.truth(op, *it) for it in set(pairs)}
        truths = np.array([known[it] for it in pairs])
        yield truths >= 0, _same(truths)


_RULES: dict[str, Callable[..., Candidates]] = {
    "extract": _extract,
    "pack": _pack,
    "select": _select,
    "convert": _convert,
    **dict.fromkeys(["lt", "le", "eq"], _comparison),
    **dict.fromkeys(["and", "or", "xor"], _logic),
    **dict.fromkeys(["shl", "shr"], _shift),
    **dict.fromkeys(["add", "sub", "mul"], _arithmetic),
}
