"""Names the narrowest float format on each side, which equality over the reals cannot see."""

from warpproof.exec.record import Record
from warpproof.graph.refs import INDEX_MASK, NODE, is_node
from warpproof.graph.terms import Terms
from warpproof.ir.operations import OPERATIONS, Operation
from warpproof.ir.types import TF32, Lanes, Type

_KEEP_PRECISION = frozenset(["select", "bitcast", "gather", "neg", "abs", "min", "max", "copysign"])
_LOOKS = (2_000, 20_000, 200_000)


def _narrowest(terms: Terms, refs: Lanes, type: Type) -> Type | None:
    """By the first and last elements. The final rounding to the array's type does not count."""
    roots = {terms.read(refs.item(at), type) for at in (0, -1)}
    graph, seen, pending = terms.graph, set(roots), list(roots)
    operations = set[Operation]()
    for done, ref in enumerate(pending):
        if done in _LOOKS:
            # Nodes come after their operands, so nothing narrower is left if none came before.
            end = max(it & INDEX_MASK for it in roots if is_node(it)) + 1
            found = _narrowest_of(operations)
            narrower = [it.code for it in OPERATIONS if _narrowest_of({*operations, it}) != found]
            if not any((graph.codes[:end] == code).any() for code in narrower):
                break
        if is_node(ref):
            op, operands = graph.parts(ref)
            if ref not in roots or op.name != "convert":
                operations.add(op)
            pending += [own for own in operands if own >= NODE and own not in seen]
            seen.update(operands)
    return _narrowest_of(operations)


def _narrowest_of(operations: set[Operation]) -> Type | None:
    types = {it.type for it in operations if it.type.is_float and it.name not in _KEEP_PRECISION}
    types |= {TF32 for it in operations if it.name == "dot" and it.operands[0] is TF32}
    return min(types, key=lambda format: (format.precision, format.bits), default=None)


def compare(
    record: Record, terms: Terms, name: str, reference: Lanes, candidate: Lanes, type: Type
) -> None:
    first, second = (_narrowest(terms, refs, type) for refs in (reference, candidate))
    if first is None and second is None:
        return
    sides = f"{first or 'none'} in the reference and {second or 'none'} in the candidate"
    sides = f"{first} on both sides" if first is second else sides
    text = f"The narrowest format on the way to `{name}` is {sides}."
    is_narrower = second is not None and second.precision < (first or type).precision
    (record.warnings if is_narrower else record.notes)[text] = None
