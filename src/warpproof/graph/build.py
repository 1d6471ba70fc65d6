"""Applies operations to values: folds what is concrete and exact, and makes nodes of the rest."""

from collections.abc import Callable
from functools import cached_property, lru_cache, reduce
from typing import TYPE_CHECKING

import numpy as np

from warpproof.graph import rewrites
from warpproof.graph.arrays import distinct
from warpproof.graph.enclosures import Enclosures
from warpproof.graph.patterns import Patterns
from warpproof.graph.refs import (
    BITS,
    CLOSED,
    INDEX_MASK,
    INPUT,
    NODE,
    REFS,
    Value,
    is_concrete,
    is_open,
    source_of,
    uniform,
)
from warpproof.ir import operations
from warpproof.ir.operations import (
    Operation,
    binary,
    is_approximate,
    is_arithmetic_on_floats,
    meaning,
)
from warpproof.ir.types import F32, PRED, Lanes

if TYPE_CHECKING:
    from warpproof.ir.situations import Situations

Function = Callable[..., Value]
_LAYOUT = frozenset(["pack", "extract", "select", "bitcast"])
_MOST_REMEMBERED, _MOST_RECENT = 1 << 26, 64
_NEIGHBOURS = 32


@lru_cache(maxsize=1 << 12)
def _evaluate_once(op: Operation, bits: tuple[int, ...]) -> tuple[Lanes, Value]:
    return operations.evaluate_float(op, *np.array(bits, BITS)[:, None])


class Graph(rewrites.Rewritable):
    def __init__(self, is_bitwise: bool = False) -> None:
        super().__init__()
        self.is_bitwise = is_bitwise
        """Whether bits will be compared. Then nothing is taken for what it only approximates."""
        self._functions: dict[Operation, Function] = {}
        self._constant_results: dict[tuple[Operation, tuple[int, ...]], int] = {}

    @cached_property
    def situations(self) -> "Situations":
        from warpproof.ir.situations import Situations

        return Situations()

    @cached_property
    def patterns(self) -> Patterns:
        return Patterns(self)

    def apply(self, op: Operation, *values: Value) -> Value:
        return self.function(op)(*values)

    def apply_once_per_pair(self, op: Operation, a: Value, b: Value) -> Value:
        """For a commutative operation. After a butterfly's steps, all lanes then hold one node."""
        if type(a) is int or type(b) is int or (is_concrete(a) and is_concrete(b)):
            return self.apply(op, a, b)
        a, b = self.as_refs(a, 0), self.as_refs(b, 0)
        low, high = np.minimum(a, b), np.maximum(a, b)
        order = np.lexsort((low, high))
        is_first = np.insert((np.diff(low[order]) | np.diff(high[order])) != 0, 0, True)
        result = np.empty_like(a)
        made = self.on_refs(op, a[order[is_first]], b[order[is_first]])
        result[order] = made[np.cumsum(is_first) - 1]
        return self.as_value(result)

    def both(self, a: Value, b: Value) -> Value:
        return self.apply(binary("and", PRED), a, b)

    def either(self, a: Value, b: Value) -> Value:
        return self.apply(binary("or", PRED), a, b)

    def negation(self, a: Value) -> Value:
        return self.apply(binary("xor", PRED), a, 1)

    def function(self, op: Operation) -> Function:
        """`apply` for one operation, with its common cases first."""
        if op not in self._functions:
            is_float = is_arithmetic_on_floats(op)
            self._functions[op] = self._on_floats(op) if is_float else self._on_integers(op)
            if self.is_bitwise and is_float and op.operands[0] is F32 and not op.type.is_float:
                self._functions[op] = Enclosures(self).deciding(op, self._functions[op])
        return self._functions[op]

    def _on_floats(self, op: Operation) -> Function:
        code, count, node, nodes = op.code, len(op.operands), self.node, self.nodes
        if any(type.bits == 64 for type in op.operands):  # its constants may need boxes
            return lambda *values: self._in_general(op, values)

        def build(a: Value, b: Value = 0, c: Value = 0) -> Value:
            if type(a) is int and type(b) is int and type(c) is int:
                if a < CLOSED or b < CLOSED or c < CLOSED:
                    return node(code, a, b, c)
            elif is_open(c) or is_open(a) or is_open(b):
                last = c if type(c) is not int else b if type(b) is not int else a
                if len(last) > 1 and last.item(0) == last.item(1):
                    return self._once_per_run(code, (a, b, c)[:count])
                return nodes(code, len(last), *(a, b, c)[:count])
            return self._in_general(op, (a, b, c)[:count])

        return self._remembering(build) if op.name == "convert" else build

    def _once_per_run(self, code: int, values: tuple[Value, ...]) -> Lanes:
        """Neighbouring lanes with the same operands share a node, so their work is proved once."""
        arrays = [value for value in values if type(value) is not int]
        is_first = np.ones(len(arrays[0]), bool)
        is_first[1:] = reduce(np.logical_or, (array[1:] != array[:-1] for array in arrays))
        firsts = [value if type(value) is int else value[is_first] for value in values]
        made = self.nodes(code, int(np.count_nonzero(is_first)), *firsts)
        result: Lanes = made[np.cumsum(is_first) - 1]
        return result

    def _remembering(self, convert: Function) -> Function:
        """Converts each element of an input once, however many threads load it."""
        tables: dict[int, Lanes] = {}
        recent: dict[int, tuple[Lanes, Value]] = {}

        def remembered(value: Value) -> Value:
            if type(value) is int:
                return convert(value)
            if id(value) not in recent:  # a register is often converted once for each use
                if len(recent) == _MOST_RECENT:
                    recent.clear()
                recent[id(value)] = value, by_element(value)
            return recent[id(value)][1]

        def by_element(value: Lanes) -> Value:
            if (
                value.item(value.argmax()) == 0
                and INPUT <= (first := value.item(value.argmin())) < NODE
            ):
                is_padding = value == 0
                others = by_element(np.where(is_padding, first, value))
                return np.where(is_padding, self.as_ref(convert(0)), others)
            if not INPUT <= (first := value.item(0)) < NODE:
                return convert(value)
            source, start = source_of(first), first & ~INDEX_MASK
            if (length := self.sources[source].length) > _MOST_REMEMBERED:
                return convert(value)
            if source not in tables:
                tables[source] = np.zeros(length, REFS)
            table, indices = tables[source], value - start
            try:
                result = table.take(indices)
            except IndexError:  # some lanes hold something else
                return convert(value)
            if result.item(result.argmax()):
                return result
            # Their neighbours will be wanted next, as a rule.
            missed = indices[result == 0] & -_NEIGHBOURS
            starts = distinct(missed[np.insert(missed[1:] != missed[:-1], 0, True)])
            fresh = (starts[:, None] + np.arange(_NEIGHBOURS)).ravel()
            fresh = fresh[fresh < length]
            table[fresh] = convert(fresh + start)
            return table.take(indices)

        return remembered

    def _on_integers(self, op: Operation) -> Function:
        on_bits, divides = meaning(op), op.name in ("div", "rem")

        def build(*values: Value) -> Value:
            for value in values:
                if value < 0 if type(value) is int else value.dtype is not BITS:
                    return self._in_general(op, values)
            if divides and not (values[1] if type(values[1]) is int else values[1].all()):
                return self._in_general(op, values)
            return on_bits(*values)

        def choose(condition: Value, yes: Value, no: Value) -> Value:
            if type(condition) is int and condition >= 0:
                return yes if condition else no
            if is_concrete(condition) and not (is_concrete(yes) and is_concrete(no)):
                arms = self.as_refs(yes, len(condition)), self.as_refs(no, len(condition))
                return self.as_value(np.where(condition, *arms))
            return build(condition, yes, no)

        return choose if op.name == "select" else build

    def _in_general(self, op: Operation, values: tuple[Value, ...]) -> Value:
        count = next((len(value) for value in values if type(value) is not int), 0)
        if (
            count
            and all(map(is_concrete, values))
            and op.name == "convert"
            and type(alike := uniform(values[0])) is int
        ):
            count, values = 0, (alike,)
        if count:
            return self.as_value(self.on_refs(op, *(self.as_refs(it, count) for it in values)))
        if (op, values) in self._constant_results:
            return self._constant_results[op, values]
        result = self.as_value(self.on_refs(op, *(self.as_refs(it, 1) for it in values))).item()
        if min(values) >= CLOSED:
            self._constant_results[op, values] = result
        return result

    def on_refs(self, op: Operation, *operands: Lanes) -> Lanes:
        """`apply` for equally long arrays of refs."""
        result = np.empty(len(operands[0]), REFS)
        known = reduce(np.minimum, operands) >= CLOSED
        left = np.ones(len(result), bool)
        if op.name in ("div", "rem") and not op.type.is_float:
            left = operands[1] != 0
            result[~left] = self.division_by_zero
        bits = None
        if (known := known & left).any():
            bits, folds = np.zeros(len(result), BITS), np.zeros(len(result), bool)
            bits[known], folds[known] = self._evaluate(op, [operand[known] for operand in operands])
            if folds.all():
                return self.as_refs(bits, 0)
            if folds.any():
                result[folds] = self.as_refs(bits[folds], 0)
                left &= ~folds
        for applies, replacement in rewrites.candidates(self, op, operands):
            if (at := applies & left).all():
                return replacement(slice(None))
            if at.any():
                result[at] = replacement(at)
                left &= ~at
                if not left.any():
                    return result
        count = int(left.sum())
        result[left] = self.nodes(op.code, count, *(operand[left] for operand in operands))
        if bits is not None and op.situation:
            self.has_open_constants = True
        elif bits is not None:
            closed = known & left
            self.hardware[result[closed] - NODE] = bits[closed]
            result[closed] += CLOSED - NODE
        return result

    def _evaluate(self, op: Operation, operands: list[Lanes]) -> tuple[Lanes, Value]:
        """The hardware's result, and where it may replace the node without losing a real value."""
        bits = [self.bits_of(operand) for operand in operands]
        plain = reduce(np.logical_and, map(self.is_plain, operands))
        if not is_arithmetic_on_floats(op):
            return meaning(op)(*bits), plain | (op.name not in _LAYOUT)
        alike = tuple(map(uniform, bits))  # zeros of padding, as a rule
        is_alike = all(type(value) is int for value in alike)
        result, exact = (
            _evaluate_once(op, alike) if is_alike else operations.evaluate_float(op, *bits)
        )
        if self.is_bitwise and is_approximate(op):
            exact = exact & (op.name == "ex2")  # of 0 and the infinities, which the ISA gives
        return result, plain & exact if op.type.is_float else True

    def dot_products(self, op: Operation, left: Lanes, right: Lanes, addend: Lanes) -> Lanes:
        """For stacks of matrices: `left` is m by k, `right` is n by k, and `addend` m by n."""
        if not op.type.is_float and min(left.min(), right.min(), addend.min()) >= 0:
            products = left.view(BITS) @ right.view(BITS).swapaxes(1, 2)
            folded: Lanes = (products + addend.view(BITS) & op.type.mask).view(REFS)
            return folded
        rows = np.broadcast_to(self.add_vectors(left)[:, :, None], addend.shape)
        columns = np.broadcast_to(self.add_vectors(right)[:, None, :], addend.shape)
        made = self.nodes(op.code, addend.size, rows.ravel(), columns.ravel(), addend.ravel())
        return made.reshape(addend.shape)
