"""Reads a sum as a tree, whatever instructions add it up, and draws it."""

from collections.abc import Iterator

from msgspec import Struct

from warpproof.bits.forms import Form, Forms
from warpproof.findings import Tree, count
from warpproof.graph import show
from warpproof.graph.refs import NODE
from warpproof.ir.operations import Operation, only_changes_format
from warpproof.ir.types import Type

Typed = tuple[int, Type]
SUMS = frozenset(["add", "sub", "fma", "dot"])
_MOST_PARTS, _MOST_ROWS, _MOST_NAMED = 1 << 18, 24, 3


class Part(Struct):
    """A term, which has factors; or an operation that adds or rounds its parts."""

    ref: int
    operation: Operation | None
    factors: list[Typed] = []
    parts: list["Part"] = []

    def walk(self) -> Iterator["Part"]:
        pending = [self]
        while pending:
            yield (part := pending.pop())
            pending += reversed(part.parts)

    def terms(self) -> list["Part"]:
        return [it for it in self.walk() if it.factors]


def operation_of(forms: Forms, ref: int) -> Operation | None:
    is_plain_node = NODE <= ref < 0 and ref not in forms.library
    return forms.terms.parts(ref)[0] if is_plain_node else None


def typed_operands(forms: Forms, ref: int) -> list[Typed]:
    op, operands = forms.terms.parts(ref)
    return list(zip(operands, op.operands))


def unconverted(forms: Forms, typed: Typed, only_widened: bool = False) -> Typed:
    while (step := operation_of(forms, typed[0])) and only_changes_format(step):
        if only_widened and step.type.precision < step.operands[0].precision:
            break
        typed = typed_operands(forms, typed[0])[0]
    return typed


def is_sum(forms: Forms, typed: Typed) -> bool:
    step = operation_of(forms, unconverted(forms, typed)[0])
    return step is not None and step.name in SUMS and step.type.is_float


def read(forms: Forms, root: Typed) -> Part:
    """A `sub` is read as one term, since it is seldom part of a reduction."""
    top = Part(root[0], None)
    pending = [(top, root)]
    for part, typed in pending:
        op = operation_of(forms, typed[0])
        is_inner = op is not None and is_sum(forms, typed) and (op.name != "sub" or part is top)
        if op is None or not is_inner or len(pending) > _MOST_PARTS:
            is_product = op is not None and op.name == "mul"
            part.operation = op if is_product else None
            part.factors = typed_operands(forms, typed[0]) if is_product else [typed]
            continue
        part.operation, operands = op, typed_operands(forms, typed[0])
        half = len(operands) // 2 if op.name in ("fma", "dot") else 0
        inner = [(Part(ref, None), (ref, type)) for ref, type in operands[2 * half :] if ref]
        products = [Part(typed[0], None, [a, b]) for a, b in zip(operands[:half], operands[half:])]
        part.parts = [own for own, _ in inner] + products
        pending += inner
    return top


def key(forms: Forms, term: Part) -> tuple[Form, ...]:
    return tuple(sorted(forms.of(*unconverted(forms, it, True)) for it in term.factors))


def _term(forms: Forms, part: Part) -> str:
    text = " * ".join(show.formula(forms.terms, *factor) for factor in part.factors)
    return text if len(text) <= 44 else f"{text[:26]}...{text[-15:]}"


def _label(op: Operation) -> str:
    if op.name == "convert":
        return f"to {op.type}"
    return (
        f"tensor core, k{len(op.operands) // 2}, {op.type}"
        if op.name == "dot"
        else f"{op.name}.{op.type}"
    )


def _chain(part: Part) -> tuple[str, list[Part]]:
    """A run of steps that each add to the last is one row."""
    assert part.operation is not None
    label, steps, parts = _label(part.operation), 1, list(part.parts)
    while len(inner := [p for p in parts if p.parts]) == 1 and inner[0].operation is part.operation:
        parts, steps = inner[0].parts + [p for p in parts if p is not inner[0]], steps + 1
    return label + f", {steps:,} in turn" * (steps > 1), parts


def _summary(forms: Forms, terms: list[Part]) -> str:
    names = [_term(forms, it) for it in terms[:_MOST_NAMED]]
    if len(terms) > _MOST_NAMED:
        names[-1:] = ["...", _term(forms, terms[-1])]
    return f"{count(len(terms), 'term')}: {', '.join(names)}" if len(terms) > 1 else "".join(names)


def drawing(forms: Forms, top: Part) -> Tree:
    """Level by level, for as many rows as fit. What is below them is summarised."""
    root = Tree("", [])
    level, rows = [(root, top)], 1
    while level:
        inner = [(tree, *_chain(part)) for tree, part in level if part.parts]
        rows += sum(
            sum(bool(p.parts) for p in parts) + any(p.factors for p in parts) for *_, parts in inner
        )
        for tree, part in level:
            tree.label = _summary(forms, part.terms())
        level = []
        for tree, label, parts in inner if rows <= _MOST_ROWS else ():
            below = [(Tree("", []), it) for it in parts if it.parts]
            tree.label, tree.branches = label, [it for it, _ in below]
            if terms := [it for it in parts if it.factors]:
                tree.branches.append(Tree(_summary(forms, terms), []))
            level += below
    return root
