"""Reads the graph one node at a time, with every change of type made explicit."""

import itertools
from collections.abc import Hashable, Iterable
from operator import eq

from warpproof.graph.build import Graph
from warpproof.graph.refs import CLOSED, INDEX_BITS, INDEX_MASK, INPUT, NODE
from warpproof.graph.store import BOX
from warpproof.graph.traversal import Parts, walk
from warpproof.ir.operations import OPERATIONS, Operation, operation, select
from warpproof.ir.types import BF16, E5M2, F16, F32, F64, UNSIGNED, Type

_OPEN = Type("open", 1)
_HIGH_HALVES = {F32: BF16, F16: E5M2}


class Terms:
    """The graph as deciders see it: each operand has the type that its user reads it as.

    A constant is its bits, of any width. Bit tricks that have a meaning over the reals get it.
    """

    def __init__(
        self, graph: Graph, equals: dict[int, int] | None = None, keeps_chains: bool = False
    ) -> None:
        self.graph = graph
        self.equals = {} if equals is None else equals
        """Nodes that are proved equal to others, which then stand in for them as operands."""
        self.keeps_chains = keeps_chains
        """Whether a chain of products of inputs stays one node, since no rounding matters."""
        self._retyped: dict[tuple[int, Type], int] = {}
        self._clamped: dict[int, int] = {}
        self._shapes: dict[int, int] = {}
        self._firsts: dict[Hashable, int] = {}

    def type_of(self, ref: int) -> Type:
        if ref < NODE:
            source = self.graph.sources[(ref - INPUT) >> INDEX_BITS]
            return _OPEN if source.is_open else source.type.storage
        code: int = self.graph.views[0][ref & INDEX_MASK]
        return OPERATIONS[code].type.storage

    def parts(self, ref: int) -> Parts:
        op, operands = self.graph.parts(ref)
        if len(operands) > 3 and not (self.keeps_chains and _are_plain_products(operands[:-1])):
            op, operands = self.graph.unchained(ref)
        if op.name == "select" and (clamp := self._clamp(ref, *operands)):
            op, operands = clamp
        type_of = self.type_of
        for operand, type in zip(operands, op.operands):
            if operand < 0 and (operand >= CLOSED or type_of(operand) is not type.storage):
                operands = tuple(map(self.read, operands, op.operands))
                break
        while self.equals and not self.equals.keys().isdisjoint(operands):
            operands = tuple(self.equals.get(operand, operand) for operand in operands)
        return op, operands

    def read(self, ref: int, type: Type) -> int:
        """A ref of this type with the same bits."""
        as_read, type = (type.storage if type.is_float else type), type.storage
        if ref >= 0:
            return ref
        if ref >= CLOSED and self.graph.parts(ref)[0] is BOX:
            return int(self.graph.hardware[ref - CLOSED])
        if self.type_of(ref) is _OPEN:
            source = self.graph.sources[(ref - INPUT) >> INDEX_BITS]
            source.type = as_read if as_read.bits == source.type.bits else source.type
            source.is_open = False
        if self.type_of(ref) is type:
            return ref
        if (ref, type) not in self._retyped:
            self._retyped[ref, type] = self._reinterpreted(ref, type)
        return self._retyped[ref, type]

    def natural_type(self, refs: Iterable[int], bits: int) -> Type:
        """The float type of this width that one of the values has, or else an unsigned one."""
        pending = list(refs)
        deepest = min(pending, default=0)
        while NODE <= deepest < 0 and (parts := self.graph.parts(deepest))[0].name == "select":
            deepest = min(parts[1][1:])
        pending.append(deepest)  # a wide tree of choices has its values far down
        for ref in itertools.islice(pending, 64):
            op, operands = self.graph.parts(ref) if NODE <= ref < 0 else (BOX, ())
            if op.name == "select":
                walk(self.parts, operands[:1])  # which may settle an input's type
            if op.name in ("select", "xor", "and", "or"):
                pending += operands[op.name == "select" :]
            elif INPUT <= ref < 0 and (type := self.type_of(ref)).is_float and type.bits == bits:
                return type
        return UNSIGNED[bits]

    def _node(self, op: Operation, *operands: int) -> int:
        return self.graph.node(op.code, *operands)

    def _reinterpreted(self, ref: int, type: Type) -> int:
        actual = self.type_of(ref)
        op, operands = self.graph.parts(ref) if ref >= NODE else (BOX, ())
        if op.name == "select":
            return self._node(select(type), *operands)
        if actual.bits < type.bits:
            widen = operation("convert", UNSIGNED[type.bits], UNSIGNED[actual.bits])
            return self.read(self._node(widen, ref), type)
        if type in _HIGH_HALVES and op.name == "pack" and operands[0] == 0:
            return self._node(operation("convert", type, _HIGH_HALVES[type]), operands[1])
        if type is F64 and op.name == "pack" and (choice := self._choice_of_halves(op, operands)):
            return choice
        if type.is_float and op.name == "xor" and (rest := self._uncancelled(ref, type)):
            return self.read(rest, type)
        if type.is_float and (as_float := self._sign_trick(op, operands, type)):
            return as_float
        if ref >= CLOSED and not type.is_float:
            return int(self.graph.hardware[ref - CLOSED])
        return self._node(operation("bitcast", type, actual), ref)

    def _choice_of_halves(self, op: Operation, halves: tuple[int, ...]) -> int | None:
        """AMD selects a double one word at a time."""
        parts = [self.graph.parts(half) if NODE <= half < 0 else (BOX, ()) for half in halves]
        (first, low), (second, high) = parts
        if not first.name == second.name == "select" or low[0] != high[0]:
            return None
        arms = (self.graph.as_ref(self.graph.apply(op, *arm)) for arm in zip(low[1:], high[1:]))
        return self._node(select(F64), low[0], *arms)

    def _clamp(self, ref: int, test: int, size: int, signed: int) -> Parts | None:
        """`min.xorsign.abs` with a positive constant, which is how Triton clamps on Hopper."""
        if not NODE <= signed < 0 or (last := self.graph.parts(signed))[0].name != "copysign":
            return None
        op, operands = self.graph.parts(size) if NODE <= size < 0 else (BOX, ())
        if op.name != "min" or last[1][1] != size or self.graph.is_bitwise:
            return None
        is_nan, tested = self.graph.parts(test) if NODE <= test < 0 else (BOX, ())
        if (is_nan.name, tested) != ("unordered", (size, size)):
            return None
        magnitude, limit = sorted(operands)
        value, type = self._masked(last[1][0], "xor", limit) if limit > 0 else None, op.type
        is_of_value = NODE <= magnitude < 0 and self.graph.parts(magnitude)[1] == (value,)
        if not (value and is_of_value and self.graph.parts(magnitude)[0].name == "abs"):
            return None
        if limit >= type.sign or self.type_of(ref) is not type.storage:
            return None
        if size not in self._clamped:
            self._clamped[size] = self._node(op, value, limit)
        lower = operation("max", type, type, type, flags=op.flags)
        return lower, (self._clamped[size], self.graph.as_ref(limit | type.sign))

    def _uncancelled(self, ref: int, type: Type) -> int | None:
        """`b` in `a ^ b ^ a`, as `tl.sort` gets a neighbour's value. Each `a` may be a copy."""
        op, operands = self.graph.parts(ref)
        for inner, outer in () if self.graph.is_bitwise else (operands, operands[::-1]):
            is_chain = NODE <= inner < 0 and (parts := self.graph.parts(inner))[0] is op
            if is_chain and NODE <= outer < 0 and self.graph.parts(outer)[0].name == "select":
                own, *others = (self._shape(self.read(it, type)) for it in (outer, *parts[1]))
                if own in others:
                    return parts[1][own == others[0]]
        return None

    def _shape(self, root: int) -> int:
        """The first ref that was seen to be computed in just this way."""
        for ref, op, operands in walk(self.parts, [root], self._shapes)[0]:
            key = op, *(self._shapes.get(it, it) for it in operands)
            self._shapes[ref] = self._firsts.setdefault(key, ref) if operands else ref
        return self._shapes.get(root, root)

    def _masked(self, ref: int, name: str, mask: int) -> int | None:
        """`x`, if the ref is `x <name> mask`."""
        op, operands = self.graph.parts(ref) if NODE <= ref < 0 else (BOX, ())
        return _other(operands, self.graph.as_ref(mask)) if op.name == name else None

    def _sign_trick(self, op: Operation, operands: tuple[int, ...], type: Type) -> int | None:
        sign, magnitude = self.graph.as_ref(type.sign), type.sign - 1
        if op.name == "xor" and (value := _other(operands, sign)):
            return self._node(operation("neg", type, type), value)
        if op.name == "and" and (value := _other(operands, magnitude)):
            return self._node(operation("abs", type, type), value)
        for first, second in (operands, operands[::-1]) if op.name == "or" else ():
            signed = self._masked(first, "and", type.sign)
            size = second if 0 <= second < type.sign else self._masked(second, "and", magnitude)
            if signed is not None and size is not None:
                return self._node(operation("copysign", type, type, type), signed, size)
        return None


def _are_plain_products(factors: tuple[int, ...]) -> bool:
    """Squares are not: the prover learns their sign one by one."""
    return max(factors) < NODE and not any(map(eq, factors, factors[len(factors) // 2 :]))


def _other(operands: tuple[int, ...], known: int) -> int | None:
    return operands[0] if operands[1] == known else operands[1] if operands[0] == known else None
