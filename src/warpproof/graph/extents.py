"""The least and the greatest value of an integer, read as unsigned, on some path."""

from collections.abc import Iterator

from warpproof.graph.refs import CLOSED, NODE, is_input, source_of
from warpproof.graph.store import Store
from warpproof.graph.traversal import Parts, walk
from warpproof.ir.operations import Operation, is_arithmetic_on_floats
from warpproof.ir.types import PRED, Type

Extent = tuple[int, int]
_WHOLE = 0, (1 << 64) - 1


class Extents:
    def __init__(self, graph: Store) -> None:
        self.graph = graph
        self._known: dict[int, Extent] = {}

    def _parts(self, ref: int) -> Parts:
        op, operands = self.graph.parts(ref)
        if op.name == "select":
            return op, operands[1:]
        is_opaque = op.type is PRED or op.name in ("gather", "dot") or ref >= CLOSED
        return op, () if is_opaque or is_arithmetic_on_floats(op) else operands

    def of(self, ref: int, path: int = 1) -> Extent:
        """It may be empty if the path cannot be taken."""
        for node, op, operands in walk(self._parts, [ref], self._known)[0]:
            self._known[node] = (
                self.leaf(node, op) if not operands else _of(op, [*map(self._any, operands)])
            )
        if not (facts := self._facts(path)):
            return self._any(ref)
        for node, op, operands in walk(self._parts, [ref], facts)[0]:
            if not facts.keys().isdisjoint(operands):
                facts[node] = _of(op, [facts.get(it) or self._any(it) for it in operands])
        return facts.get(ref) or self._any(ref)

    def _any(self, ref: int) -> Extent:
        if ref >= 0:
            return ref, ref
        return self._known[ref] if ref >= NODE else self.leaf(ref, None)

    def leaf(self, ref: int, op: Operation | None) -> Extent:
        if (bits := self.graph.concrete(ref)) is not None:
            return bits, bits
        if op is not None and op.name != "gather":
            return 0, op.type.mask
        if op is None and not is_input(ref):
            return _WHOLE
        source = self.graph.sources[op.detail if op else source_of(ref)]
        limits = None if source.type.is_float or source.is_open else source.limits
        return (
            (int(limits[0]), int(limits[1])) if limits and limits[0] >= 0 else (0, source.type.mask)
        )

    def truth(self, op: Operation, a: int, b: int) -> int:
        """Of a comparison of integers, or -1 if it can go either way."""
        (least, most), (low, high) = (_as(op.operands[0], self.of(it)) for it in (a, b))
        if op.name == "eq":
            return 0 if most < low or high < least else -1
        gap = op.name == "lt"
        return 1 if most + gap <= low else 0 if least + gap > high else -1

    def _facts(self, path: int) -> dict[int, Extent]:
        bounds: dict[tuple[int, Type], Extent] = {}
        for ref, holds in conjuncts(self.graph, path):
            op, operands = self.graph.parts(ref)
            if op.name not in ("lt", "le", "eq") or op.operands[0].is_float:
                continue
            a, b = operands
            type, gap = op.operands[0], int((op.name == "lt") == holds)
            orders = [(a, b, gap) if holds else (b, a, gap)]
            if op.name == "eq":
                orders = [(a, b, 0), (b, a, 0)] * holds
            for less, more, gap in orders:
                low, high = (
                    bounds.get((it, type)) or _as(type, self.of(it)) for it in (less, more)
                )
                bounds[less, type] = low[0], min(low[1], high[1] - gap)
                bounds[more, type] = max(high[0], low[0] + gap), high[1]
        facts: dict[int, Extent] = {}
        for (ref, type), (least, most) in bounds.items():
            before = facts.get(ref) or self.of(ref)
            if ref < 0 <= least and before[1] <= type.mask:
                facts[ref] = max(least, before[0]), min(most, before[1])
        return facts


def conjuncts(graph: Store, path: int) -> Iterator[tuple[int, bool]]:
    """The nodes that a path settles, each with its truth there."""
    pending, seen = [(path, True)], set()
    for ref, holds in pending:
        if not NODE <= ref < CLOSED or ref in seen:
            continue
        seen.add(ref)
        yield ref, holds
        op, operands = graph.parts(ref)
        if op.name == "xor" and operands[1] == 1:
            pending.append((operands[0], not holds))
        elif op.name == ("and" if holds else "or"):
            pending += [(it, holds) for it in operands]


def _as(type: Type, extent: Extent) -> Extent:
    if extent[1] <= (type.sign - 1 if type.is_signed else type.mask):
        return extent
    if type.is_signed and extent[0] == extent[1] <= type.mask:
        return (extent[0] - 2 * type.sign,) * 2
    return (-type.sign, type.sign - 1) if type.is_signed else (0, type.mask)


def _of(op: Operation, operands: list[Extent]) -> Extent:
    whole, (a, b), (c, d) = (0, op.type.mask), operands[0], operands[-1]
    type = op.operands[0]
    if op.name == "select":
        return min(a, c), max(b, d)
    is_natural = not type.is_signed or max(b, d * (op.name != "shr")) < type.sign
    match op.name:
        case "add":
            extent = a + c, b + d
        case "sub":
            extent = a - d, b - c
        case "mul":
            extent = a * c, b * d
        case "shl" if d < type.bits:
            extent = a << c, b << d
        case "pack":
            extent = a + (c << type.bits), min(b, type.mask) + (d << type.bits)
        case "extract" if b >> op.detail <= op.type.mask:
            extent = a >> op.detail, b >> op.detail
        case "and":
            extent = 0, min(b, d)
        case "or" | "xor":
            extent = 0, (1 << max(b, d).bit_length()) - 1
        case "popc" | "clz":
            extent = 0, type.bits
        case "shr" if is_natural:
            extent = a >> min(d, 64), b >> min(c, 64)
        case "div" if is_natural and c:
            extent = a // d, b // c
        case "rem" if is_natural and c:
            extent = 0, min(b, d - 1)
        case "min" | "max" if is_natural:
            extent = (min(a, c), min(b, d)) if op.name == "min" else (max(a, c), max(b, d))
        case "max" if min(b, d) < type.sign:  # one is not negative
            extent = 0, type.sign - 1
        case "convert" if is_natural:
            extent = a, b
        case _:
            return whole
    laps = extent[0] >> op.type.bits  # as when a negative constant is added
    low, high = (it - (laps << op.type.bits) for it in extent)
    is_within = all(it[1] <= own.mask for it, own in zip(operands, op.operands)) or op.name == "and"
    return (low, high) if high <= op.type.mask and is_within else whole
