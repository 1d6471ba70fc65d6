"""What the 64 lanes of an AMD wave exchange. They never part, so none has to wait."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np

from warpproof.graph import idioms, logic
from warpproof.graph.arrays import distinct
from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, INDEX_MASK, REFS, Value, is_concrete, uniform
from warpproof.ir.instructions import Fragment, Product
from warpproof.ir.operations import Operation, binary, extract, operation, pack, select
from warpproof.ir.program import WAVE
from warpproof.ir.types import F32, F64, PRED, S8, S32, U32, U64, Lanes

Concrete = Callable[[Value, str], Value]
"""The bits of a value that cannot stay symbolic, given what it is used as."""
_LANE = np.arange(WAVE)


@cache
def _places(fragment: Fragment) -> tuple[Lanes, Lanes]:
    """Each element's row and column, by [element of a lane, lane]. A and B have k in columns."""
    element, lane = np.indices((fragment.rows * fragment.columns // WAVE, WAVE))
    if fragment.role != "c":
        return lane % fragment.rows, lane // fragment.rows * len(element) + element
    return element // 4 * (
        4 * WAVE // fragment.rows
    ) + lane // fragment.rows * 4 + element % 4, lane % fragment.rows


class Exchanges:
    """For one step, of whole waves. Each public method is an `Exchange` of that name."""

    def __init__(self, graph: Graph, count: int, concrete: Concrete) -> None:
        self.graph, self.count, self.concrete = graph, count, concrete

    def _by_wave(self, value: Value) -> Lanes:
        return self.graph.as_refs(value, self.count).reshape(-1, WAVE)

    def _to_all(self, refs: Lanes) -> Value:
        """From one ref for each wave."""
        return uniform(self.graph.as_value(np.repeat(refs, WAVE)))

    def _folded(self, combine: Operation, rows: Lanes) -> Lanes:
        return reduce(lambda a, b: self.graph.on_refs(combine, a, b), rows.T)

    def table(self, values: tuple[int, ...]) -> Value:
        return np.tile(np.array(values, BITS), self.count // WAVE)

    def bit(self, _: None, low: Value, high: Value) -> Value:
        """This lane's bit of a mask."""
        graph, lane = self.graph, np.tile(_LANE, self.count // WAVE).view(BITS)
        word = graph.apply(select(U32), lane >> 5, high, low)
        return graph.apply(
            binary("lt", U32), 0, graph.apply(binary("and", U32), word, 1 << lane % 32)
        )

    def ballot(self, half: int, truth: Value) -> Value:
        rows = self._by_wave(truth)[:, 32 * half : 32 * half + 32]
        if rows.min() >= 0:
            return self._to_all((rows << _LANE[:32]).sum(axis=1))
        weights = np.tile(1 << _LANE[:32], len(rows))
        terms = self.graph.on_refs(select(U32), rows.ravel(), weights, 0 * weights)
        return self._to_all(self._folded(binary("or", U32), terms.reshape(rows.shape)))

    def any(self, _: None, truth: Value) -> Value:
        if type(truth) is int:
            return truth
        if is_concrete(truth):
            return self._to_all(self._by_wave(truth).max(axis=1))
        # Each lane's own truth stays in sight, for `merged`.
        return self.graph.either(
            truth, self._to_all(self._folded(binary("or", PRED), self._by_wave(truth)))
        )

    def settle(self, _: None, truth: Value) -> Value:
        return logic.simplified(self.graph, truth)

    def permute(self, _: None, value: Value, source: Value) -> Value:
        if type(value) is int:
            return value
        sources = self._by_wave(self.concrete(source, "the number of a lane"))
        return uniform(
            self.graph.as_value(np.take_along_axis(self._by_wave(value), sources, 1).ravel())
        )

    def first(self, _: None, value: Value, is_active: Value) -> Value:
        rows = self._by_wave(value)
        if (rows == rows[:, :1]).all():
            return self._to_all(rows[:, 0])
        lanes = self._by_wave(self.concrete(is_active, "the first active lane")).argmax(axis=1)
        return self._to_all(rows[np.arange(len(rows)), lanes])

    def scatter(self, _: None, value: Value, target: Value, is_active: Value) -> Value:
        """Where several lanes send to one, the highest wins."""
        targets = self._by_wave(self.concrete(target, "the number of a lane"))
        waves, lanes = np.nonzero(self._by_wave(self.concrete(is_active, "whether a lane sends")))
        senders = np.full(targets.shape, -1)
        np.maximum.at(senders, (waves, targets[waves, lanes]), lanes)
        sent = np.take_along_axis(self._by_wave(value), senders, 1)
        return self.graph.as_value(np.where(senders < 0, 0, sent).ravel())

    def bytes(self, _: None, high: Value, low: Value, selector: Value) -> Value:
        graph, selector = self.graph, self.concrete(selector, "a choice of bytes")

        def part(index: int, bits: int) -> Value:
            return graph.apply(extract(32, 8 * (index % 4), bits), high if index > 3 else low)

        def byte(code: int) -> Value:
            if 8 <= code < 12:  # a sign
                return graph.apply(binary("shr", S8), part(2 * code - 15, 8), 7)
            return part(code, 8) if code < 8 else 0xFF * (code > 12)

        def half(codes: int) -> Value:
            if codes in (0x100, 0x302, 0x504, 0x706):
                return part(codes & 7, 16)
            return graph.apply(pack(8), byte(codes & 0xFF), byte(codes >> 8))

        result = None
        for codes in distinct(selector).tolist():
            word = graph.apply(pack(16), half(codes & 0xFFFF), half(codes >> 16))
            is_mine = graph.apply(binary("eq", U32), selector, codes)
            result = word if result is None else graph.apply(select(U32), is_mine, word, result)
        return result

    def scale(self, multiply: Operation, value: Value, exponent: Value) -> Value:
        """`ldexp`. A choice between two exponents becomes a choice between two factors."""
        graph, refs = self.graph, self.graph.as_refs(exponent, self.count)
        is_choice = graph.codes_of(refs) == select(U32).code
        parts = np.array([column[(refs & INDEX_MASK) * is_choice] for column in graph.columns])
        exponents = np.where(is_choice, parts[1:], refs)
        biased = exponents + 127 & U32.mask
        if ((exponents >= 0) & (biased > 0) & (biased < 255)).all():
            factor = graph.on_refs(select(U32), np.where(is_choice, parts[0], 1), *(biased << 23))
            return idioms.recognising(graph, multiply)(value, graph.as_value(factor))
        exponent = graph.apply(
            binary("min", S32), graph.apply(binary("max", S32), exponent, -400 & U32.mask), 400
        )
        factor = graph.apply(
            binary("shl", U64), graph.apply(binary("add", U32), exponent, 1023), 52
        )
        wide = graph.apply(operation("convert", F64, F32, flags=multiply.flags), value)
        wide = graph.apply(operation("mul", F64, F64, F64), wide, factor)
        return graph.apply(operation("convert", F32, F64, flags=multiply.flags), wide)

    def _matrices(self, fragment: Fragment, registers: tuple[Value, ...]) -> Lanes:
        graph, (row, column) = self.graph, _places(fragment)
        words = (graph.as_refs(value, self.count) for value in registers)
        elements = np.array(
            [part for word in words for part in graph.split(word, 32, fragment.type.bits)]
        )
        if fragment.type.is_signed:
            elements = graph.on_refs(operation("convert", U32, fragment.type), elements.ravel())
        matrices = np.empty((self.count // WAVE, fragment.rows, fragment.columns), REFS)
        matrices[:, row, column] = elements.reshape(len(row), -1, WAVE).swapaxes(0, 1)
        return matrices

    def mfma(self, product: Product, *values: Value) -> list[Value]:
        first, second = product.a.registers, product.a.registers + product.b.registers
        parts = values[:first], values[first:second], values[second:]
        results = self.graph.dot_products(
            product.dot, *map(self._matrices, (product.a, product.b, product.c), parts)
        )
        row, column = _places(product.d)
        return [self.graph.as_value(one.ravel()) for one in results[:, row, column].swapaxes(0, 1)]


def merged(
    graph: Graph, choose: Operation, condition: Value, yes: Value, no: Value, count: int
) -> Value:
    """A register after a branch that skips some code when EXEC is empty.

    Where the code wrote it under a condition that implies the branch's, the branch adds nothing.
    """
    refs, olds = graph.as_refs(yes, count), graph.as_refs(no, count)
    is_masked = graph.codes_of(refs) == choose.code
    inner, first, second = (column[(refs & INDEX_MASK) * is_masked] for column in graph.columns)
    is_masked &= (first == olds) | (second == olds)
    if not is_masked.any():
        return graph.apply(choose, condition, yes, no)
    changes = graph.on_refs(binary("xor", PRED), inner * is_masked, (second != olds).astype(REFS))
    escapes = graph.both(graph.as_value(changes * is_masked), graph.negation(condition))
    is_implied = is_masked & (graph.as_refs(logic.simplified(graph, escapes), count) == 0)
    deciding = np.where(is_implied, 1, graph.as_refs(condition, count))
    return graph.apply(choose, graph.as_value(deciding), yes, no)
