"""Arrays of refs with a type, and arithmetic on them that broadcasts as NumPy's does."""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch

from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, CLOSED, NODE
from warpproof.ir import floats
from warpproof.ir.operations import INNER, Operation, binary, dot, extract, operation, select
from warpproof.ir.types import BF16, E4M3, F32, F64, PRED, S32, S64, U8, U32, Lanes, Type
from warpproof.launch.arg_syntax import as_float
from warpproof.runtime.budget import check_watching

Number = int | float
_SIGNLESS = frozenset(["add", "sub", "mul", "and", "or", "xor", "shl", "eq"])
_ON_TRUTHS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_CHUNK = 1 << 20


@cache
def _saturates_e4m3() -> bool:
    """Older versions of PyTorch give NaN instead."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return bool(torch.full((), 1e3).to(torch.float8_e4m3fn).float().isfinite())


def _on_the_way(source: Type, type: Type) -> Type | None:
    """What a cast goes through on a GPU, where that changes its result.

    c10 takes a float to uint8 through int64, and nvcc takes it to the other narrow integers
    through 32 bits. So they wrap, and do not saturate. The narrow floats are made from an f32.
    """
    if type.bits >= 32:
        return None
    if type.is_float:
        is_rounded_twice = source is F64 or (type is BF16 and source.bits >= 32)
        is_clamped = type is E4M3 and not (source.is_float and source.bits > 8)
        return F32 if source is not F32 and (is_rounded_twice or is_clamped) else None
    if not source.is_float:
        return None
    return S64 if type is U8 else S32 if type.is_signed else U32


def compute_type(type: Type) -> Type:
    """PyTorch computes on narrow floats in f32."""
    return F32 if type.is_float and type.bits < 32 else type


class Values(Protocol):
    """What a tensor holds: its elements, or a way to build them."""

    @property
    def type(self) -> Type: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


class Elements:
    def __init__(self, graph: Graph, refs: Lanes, type: Type) -> None:
        self.graph, self.refs, self.type = graph, np.asarray(refs), type

    @staticmethod
    def stored(graph: Graph, refs: Lanes, type: Type) -> "Elements":
        """From the cells of a storage, where a kernel may have put a byte for a truth."""
        if type is PRED and (graph.widths_of(refs.ravel()) > 1).any():
            return Elements(graph, refs, U8).to(PRED)
        return Elements(graph, refs, type)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.refs.shape

    @property
    def is_concrete(self) -> bool:
        return bool(self.refs.min(initial=0) >= CLOSED)

    def with_refs(self, refs: Lanes) -> "Elements":
        return Elements(self.graph, refs, self.type)

    def __getitem__(self, key: Any) -> "Elements":
        return self.with_refs(self.refs[key])

    def reshape(self, *shape: int) -> "Elements":
        return self.with_refs(self.refs.reshape(shape))

    def transpose(self, *axes: int) -> "Elements":
        return self.with_refs(self.refs.transpose(axes))

    def like(self, other: "Operand", type: Type | None = None) -> "Elements":
        """A number is rounded to the type, by default this one."""
        type = type or self.type
        if isinstance(other, Elements):
            return other.to(type)
        if type.is_float:
            bits = floats.encode_one(as_float(other), type)
        else:
            bits = int(bool(other)) if type is PRED else int(other) & type.mask
        return Elements(self.graph, np.array(self.graph.as_ref(bits)), type)

    def _made(self, op: Operation, type: Type, *others: "Elements") -> "Elements":
        arrays = np.broadcast_arrays(self.refs, *(other.refs for other in others))
        if not arrays[0].size:
            return Elements(self.graph, arrays[0], type)
        operands, parts = [array.ravel() for array in arrays], []
        for start in range(0, arrays[0].size, _CHUNK):
            check_watching()
            parts.append(self.graph.on_refs(op, *(row[start : start + _CHUNK] for row in operands)))
        refs = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return Elements(self.graph, refs.reshape(arrays[0].shape), type)

    def to(self, type: Type) -> "Elements":
        source = self.type
        if type is source:
            return self
        if type is PRED:
            return ~self.equals(0)
        if source is PRED:
            return self.choose(self.like(1, type), self.like(0, type))
        if middle := _on_the_way(source, type):
            return self.to(middle).to(type)
        if type is E4M3 and _saturates_e4m3():
            return self._clamped(floats.largest(type))._converted(type)
        return self._converted(type)

    def _clamped(self, limit: float) -> "Elements":
        """As `cvt.satfinite` does it, so NaN stays."""
        result, type = self, self.type
        for name, bound in (("min", limit), ("max", -limit)):
            step = operation(name, type, type, type, flags=frozenset(["NaN"]))
            result = result._made(step, type, self.like(bound))
        return result

    def _converted(self, type: Type) -> "Elements":
        source = self.type
        if type.is_float or source.is_float:
            flags = frozenset([] if type.is_float else ["rz"])
            result = self._made(operation("convert", type, source, flags=flags), type)
            if not (self.is_concrete and self.refs.size):
                return result
            bits = self.graph.bits_of(result.refs.ravel())  # a constant is rounded at once
            return result.with_refs(self.graph.as_refs(bits.view(BITS), 0).reshape(self.shape))
        if type.bits < source.bits:
            return self._made(extract(source.bits, 0, type.bits), type)
        if type.bits > source.bits and source.is_signed:
            return self._made(operation("convert", type.storage, source), type)
        return Elements(self.graph, self.refs, type)

    def apply(self, name: str, rounding: str | None = None) -> "Elements":
        flags = frozenset([rounding] if rounding else [])
        return self._made(operation(name, self.type, self.type, flags=flags), self.type)

    def do(self, name: str, other: "Operand") -> "Elements":
        name = _ON_TRUTHS.get(name, name) if self.type is PRED else name
        op = binary(name, self.type.storage if name in _SIGNLESS else self.type)
        other = self.like(other)
        if name in ("shl", "shr"):  # a negative or long shift moves every bit out
            other = Elements(self.graph, other.refs, self.type.storage)
            other = (other.do("min", 64) if self.type.bits > 32 else other).to(U32)
        return self._made(op, PRED if op.type is PRED else self.type, other)

    def inner(self, name: str, *others: "Operand") -> "Elements":
        """A step of a formula that PyTorch's own routine computes more carefully."""
        types = [self.type] * (1 + len(others))
        op = operation(name, self.type, *types, flags=INNER)
        return self._made(op, self.type, *map(self.like, others))

    def choose(self, yes: "Elements", no: "Operand") -> "Elements":
        return self._made(select(yes.type.storage), yes.type, yes, yes.like(no))

    def equals(self, other: "Operand") -> "Elements":
        return self.do("eq", other)

    def __add__(self, other: "Operand") -> "Elements":
        return self.do("add", other)

    def __sub__(self, other: "Operand") -> "Elements":
        return self.do("sub", other)

    def __mul__(self, other: "Operand") -> "Elements":
        return self.do("mul", other)

    def __truediv__(self, other: "Operand") -> "Elements":
        return self.do("div", other)

    def __and__(self, other: "Operand") -> "Elements":
        return self.do("and", other)

    def __lt__(self, other: "Operand") -> "Elements":
        return self.do("lt", other)

    def __gt__(self, other: "Operand") -> "Elements":
        return self.like(other) < self

    def __invert__(self) -> "Elements":
        return self.do("xor", -1)

    def __neg__(self) -> "Elements":
        return self.apply("neg") if self.type.is_float else self.like(0) - self

    def __matmul__(self, other: "Elements") -> "Elements":
        """For stacks of matrices. A narrow float's result is in f32."""
        type, (count, rows, length) = compute_type(self.type), self.shape
        columns = other.to(self.type).transpose(0, 2, 1)
        zeros = np.zeros((count, rows, columns.shape[1]), self.refs.dtype)
        if length < 2 or not zeros.size or not type.is_float:
            return self.to(type)._summed_products(columns)
        op = dot(type, self.type, self.type, type, length)
        check_watching()
        refs = self.graph.dot_products(op, self.refs, columns.refs, zeros)
        return Elements(self.graph, refs, type)

    def _summed_products(self, columns: "Elements") -> "Elements":
        """A band of rows at a time, since all the products together may not fit in memory."""
        step = max(_CHUNK // max(columns.refs.size, 1), 1)
        bands = [
            (self[:, start : start + step, None] * columns[:, None]).reduce("add", 0).refs
            for start in range(0, max(self.shape[1], 1), step)
        ]
        return self.with_refs(np.concatenate(bands, axis=1))

    def reduce(self, name: str, identity: Number) -> "Elements":
        """Along the last axis."""
        if not self.shape[-1]:
            return self.with_refs(np.broadcast_to(self.like(identity).refs, self.shape[:-1]))
        return tournament([self], lambda left, right: [left[0].do(name, right[0])])[0]

    def extreme(self, name: str, labels: Lanes | None = None) -> list["Elements"]:
        """Along the last axis: the `min` or `max`, and the first index or label that has it."""

        def winner(left: list[Elements], right: list[Elements]) -> list[Elements]:
            is_right = left[0] < right[0] if name == "max" else right[0] < left[0]
            return [left[0].do(name, right[0]), is_right.choose(right[1], left[1])]

        labels = np.arange(self.shape[-1]) if labels is None else labels
        indices = np.broadcast_to(labels, self.shape)
        value, index = tournament([self, Elements(self.graph, indices, S32)], winner)
        return [value, index.to(S64)]

    def possible_values(self) -> set[int] | None:
        """Of integers that are chosen among constants, as `extreme`'s indices are. Else None."""
        seen, pending = set(), self.refs.ravel().tolist()
        while pending:
            if (ref := pending.pop()) not in seen:
                seen.add(ref)
                if ref < NODE:
                    return None
                if ref < 0:
                    op, operands = self.graph.parts(ref)
                    if op.type is PRED:
                        pending += [0, 1]
                    elif op.name == "select" or (op.name, op.operands) == ("convert", (S32,)):
                        pending += operands[op.name == "select" :]
                    else:
                        return None
        return {ref for ref in seen if ref >= 0}

    def add_at(self, positions: Lanes, values: "Elements") -> "Elements":
        """Adds values at flat positions, which may repeat. A negative position is left out."""
        total, positions = self.refs.ravel().copy(), positions.ravel()
        addends, left = values.to(self.type).reshape(-1), np.flatnonzero(positions >= 0)
        while len(left):
            at, first = np.unique(positions[left], return_index=True)
            total[at] = (self.with_refs(total[at]) + addends[left[first]]).refs
            left = np.delete(left, first)
        return self.with_refs(total.reshape(self.shape))


Operand = Elements | Number


def tournament(
    columns: list[Elements], combine: Callable[[list[Elements], list[Elements]], list[Elements]]
) -> list[Elements]:
    """Combines neighbours along the last axis until one is left, which keeps the graph shallow."""
    while (length := columns[0].shape[-1]) > 1:
        paired = length // 2 * 2
        winners = combine(*([it[..., at:paired:2] for it in columns] for at in (0, 1)))
        columns = [
            elements.with_refs(np.concatenate([winner.refs, elements.refs[..., paired:]], axis=-1))
            for elements, winner in zip(columns, winners)
        ]
    return [it[..., 0] for it in columns]
