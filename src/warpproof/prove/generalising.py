"""Makes a question small: what both sides compute alike becomes a variable.

Two ways to round one scaled value then differ in a few linear steps, which Z3 decides at once. A
proof holds for the real thing. A failure refutes nothing.
"""

from collections.abc import Hashable

from gmpy2 import mpq
from msgspec import Struct

from warpproof.graph.build import Graph
from warpproof.graph.refs import NODE, source_of
from warpproof.graph.store import Source
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import Step, walk
from warpproof.ir import floats
from warpproof.ir.operations import binary, operation
from warpproof.ir.types import F64, Type
from warpproof.prove.atoms import Atoms
from warpproof.prove.normal import Normaliser
from warpproof.prove.polynomial import Frozen

_MOST_NODES = 80


class Question(Struct, frozen=True):
    order: list[Step]
    roots: tuple[int, int]
    type: Type

    @property
    def shape(self) -> Hashable:
        """The same for questions that differ only in the names of their nodes and inputs."""
        numbers: dict[int, int] = {}

        def renamed(refs: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(it if it >= 0 else numbers.setdefault(it, ~len(numbers)) for it in refs)

        steps = tuple((op, renamed((ref, *operands))) for ref, op, operands in self.order)
        return steps, renamed(self.roots), self.type


def rounds(order: list[Step]) -> bool:
    """Whether a float is made whole."""
    return any(
        op.name == "round" or (op.name == "convert" and op.operands[0].is_float > op.type.is_float)
        for _, op, _ in order
    )


def _top(terms: Terms, root: int) -> list[int]:
    found = [root]
    for ref in found:
        if NODE <= ref < 0 and len(found) < _MOST_NODES:
            found += (it for it in terms.parts(ref)[1][:3] if it not in found)
    return [it for it in found if NODE <= it < 0 and terms.type_of(it).is_float]


def _limit(atoms: Atoms, form: Frozen) -> mpq | None:
    """On the size of a value over a largest size that it is among, as a quantiser has."""
    (monomial, coefficient), *others = form or [(frozenset(), 0)]
    for peak, power in () if others else monomial:
        if power == -1 and atoms.kind(peak) == "max":
            rest = monomial - {(peak, power)}
            scales = [
                own[rest] for it in atoms.table[peak].key if (own := dict(it)).keys() == {rest}
            ]
            if scales and min(scales) < 0 < max(scales):
                return abs(mpq(coefficient)) / min(max(scales), -min(scales))
    return None


def _as_real(terms: Terms, root: int) -> int | None:
    """The whole number that an integer was converted from, since Z3 is slow to make bits of one."""
    op, operands = terms.parts(root) if NODE <= root < 0 else (None, ())
    if op and op.name == "extract" and not op.detail:
        return _as_real(terms, operands[0])
    if not (op and op.name == "convert" and op.operands[0].is_float and op.type.bits <= 32):
        return None
    graph, least = terms.graph, -op.type.sign * op.type.is_signed
    value = graph.node(operation("convert", F64, op.operands[0]).code, operands[0])
    value = graph.node(operation("round", F64, F64, flags=frozenset([op.rounding])).code, value)
    return _clamped(graph, value, least, least + op.type.mask)


def _clamped(graph: Graph, value: int, low: float, high: float) -> int:
    for name, bound in (("min", high), ("max", low)):
        bits = graph.as_ref(floats.encode_one(float(bound), F64))
        value = graph.node(binary(name, F64).code, value, bits)
    return value


def generalised(by: Normaliser, reference: int, candidate: int, type: Type) -> Question | None:
    """None if the two share nothing that would make it small."""
    terms, graph, given = by.terms, by.terms.graph, by.needs_under(reference, type)
    ours, theirs = (
        {ref: by.identity(ref, terms.type_of(ref)) for ref in _top(terms, root) if ref != root}
        for root in (reference, candidate)
    )
    common = {it for it in set(ours.values()) & set(theirs.values()) if it and it[1] <= given}
    # A variable in a clamp's place would lose its limits.
    common -= {it for ref, it in ours.items() if terms.parts(ref)[0].name in ("min", "max")}
    variables: dict[Hashable, int] = {}
    stand_ins = {}
    for ref, identity in (ours | theirs).items():
        if identity is None or identity not in common or not any(m for m, _ in identity[0]):
            continue
        if identity not in variables:
            variable = graph.add_source(Source("a shared value", F64, 1, str, is_bounded=False))
            if (limit := _limit(by.algebra, identity[0])) is not None:
                size = float(limit) * (1 + 1e-9)
                variable = _clamped(graph, variable, -size, size)
            variables[identity] = variable
        convert = operation("convert", terms.type_of(ref), F64)
        stand_ins[ref] = graph.node(convert.code, variables[identity])
    if (
        not type.is_float
        and (left := _as_real(terms, reference))
        and (right := _as_real(terms, candidate))
    ):
        reference, candidate, type = left, right, F64
    order, uses = walk(Terms(graph, terms.equals | stand_ins).parts, [reference, candidate])
    is_general = not any(graph.sources[source_of(it)].is_bounded for it in uses if it < NODE)
    is_small = stand_ins and is_general and len(order) <= 2 * _MOST_NODES
    return Question(order, (reference, candidate), type) if is_small else None
