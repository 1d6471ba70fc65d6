"""What a descriptor means. One definition serves a graph of symbols and a graph of bits."""

from collections.abc import Iterator

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import Value
from warpproof.ir import operations
from warpproof.ir.operations import Operation, operation
from warpproof.ir.types import F32, TF32, TYPES, Lanes
from warpproof.tune.descriptor import SCALAR, GemmDescriptor


def part_sums(graph: Graph, descriptor: GemmDescriptor, a: Lanes, b: Lanes) -> list[Value]:
    """For stacks of matrices: `a` is m by k, and `b` is n by k. Each sum is flat."""

    def operand(side: int, matrix: Lanes) -> Lanes:
        types = descriptor.inputs[side], descriptor.operands[side]
        flat: Lanes = _converted(graph, matrix.ravel(), *types, descriptor.operand_rounding)
        return flat.reshape(matrix.shape)

    a, b = operand(0, a), operand(1, b)
    summed = _term_by_term if descriptor.instruction in SCALAR else _on_tensor_cores
    return [summed(graph, descriptor, a, b, part) for part in range(len(descriptor.parts))]


def merged(graph: Graph, descriptor: GemmDescriptor, sums: list[Value]) -> Lanes:
    add = graph.function(_rounded("add", descriptor.merge, 2))
    sums = [_converted(graph, own, descriptor.accumulator, descriptor.partials) for own in sums]
    sums = [_converted(graph, own, descriptor.partials, descriptor.merge) for own in sums]
    for first, second in descriptor.merge_order:
        sums.append(add(sums[first], sums[second]))
    total = add(sums[-1], 0) if descriptor.merge_adds_zero else sums[-1]
    types = descriptor.merge, descriptor.output
    result: Lanes = _converted(graph, total, *types, descriptor.output_rounding)
    return result


def _rounded(name: str, type: str, operands: int) -> Operation:
    return operation(name, *[TYPES[type]] * (1 + operands), flags=frozenset(["rn"]))


def _converted(graph: Graph, value: Value, source: str, name: str, mode: str = "rn") -> Value:
    old, new = TYPES[source], TYPES[name]
    if new is TF32 and (old is not F32 or mode == "rz"):
        new, mode = F32, "rn"  # the tensor core drops the low bits itself
    if new is old:
        return value
    return graph.apply(operation("convert", new, old, flags=frozenset([mode])), value)


def _steps(descriptor: GemmDescriptor, part: int) -> Iterator[slice]:
    for start, stop in descriptor.parts[part]:
        for k in range(start, stop, descriptor.step):
            yield slice(k, min(k + descriptor.step, stop))
    if part in descriptor.padded:
        yield slice(0, 0)


def _term_by_term(graph: Graph, descriptor: GemmDescriptor, a: Lanes, b: Lanes, part: int) -> Value:
    multiply = graph.function(_rounded("mul", descriptor.operands[0], 2))
    fuse = graph.function(_rounded("fma", descriptor.accumulator, 3))
    add = graph.function(_rounded("add", descriptor.accumulator, 2))
    total: Value = 0 if descriptor.starts_at_zero else None
    for step in _steps(descriptor, part):
        factors: list[Value] = [0, 0]
        if step.stop:
            left, right = a[:, :, step], b[:, None, :, step.start]
            factors = [left.repeat(b.shape[1], 2).ravel(), right.repeat(a.shape[1], 1).ravel()]
        if descriptor.instruction == "fma" and total is not None:
            total = fuse(*factors, total)
        else:
            product = multiply(*factors)
            product = _converted(graph, product, descriptor.operands[0], descriptor.accumulator)
            total = product if total is None else add(total, product)
    return total


def _on_tensor_cores(
    graph: Graph, descriptor: GemmDescriptor, a: Lanes, b: Lanes, part: int
) -> Value:
    result, left, right = (TYPES[it] for it in (descriptor.accumulator, *descriptor.operands))
    flags = frozenset(["group"] if descriptor.instruction == "wgmma" else [])
    dot = operations.dot(result, left, right, result, descriptor.step, flags)
    total = np.zeros((len(a), a.shape[1], b.shape[1]), np.int64)
    for step in _steps(descriptor, part):
        filling = ((0, 0), (0, 0), (0, descriptor.step - (step.stop - step.start)))
        vectors = (graph.as_refs(np.pad(matrix[..., step], filling), 0) for matrix in (a, b))
        total = graph.dot_products(dot, next(vectors), next(vectors), total)
    return graph.as_value(total.ravel())
