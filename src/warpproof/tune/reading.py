"""Reads a descriptor off the operations under one element of a product.

This only proposes. What it overlooks is caught when every element is held against the proposal.
"""

from operator import attrgetter
from typing import NoReturn

from msgspec import Struct

from warpproof.bits.forms import Forms, operator_of
from warpproof.findings import InputError, Stop
from warpproof.graph import show
from warpproof.graph.traversal import walk
from warpproof.ir.operations import Operation, only_changes_format
from warpproof.ir.types import TF32, Lanes, Type
from warpproof.tune.descriptor import GemmDescriptor, Instruction
from warpproof.tune.orders import Chain, Merge, joined, taken_apart


class Factor(Struct):
    side: int
    """0 for `a`, and 1 for `b`."""
    k: int
    rounding: str | None = None
    """That of its conversion, if it has had one that rounds."""


class Closed(Struct):
    """A sum that was converted, and so takes no more terms."""

    sum: Chain | Merge


_Meaning = Factor | Chain | Merge | Closed | None
"""None is +0."""


def refuse(reason: str) -> NoReturn:
    raise Stop("unknown", reason)


class Reader:
    def __init__(self, forms: Forms, element: str, row: Lanes, column: Lanes) -> None:
        """`row` and `column` are the inputs that the element should be made of."""
        self.forms, self.element, self.length = forms, element, len(row)
        self.inputs = [forms.terms.type_of(int(it[0])).name for it in (row, column)]
        self.known: dict[int, _Meaning] = {0: None}
        for side, refs in enumerate((row, column)):
            self.known |= {ref: Factor(side, k) for k, ref in enumerate(refs.tolist())}
        self.spent: set[int] = set()
        self.product: Operation | None = None
        """The instruction that multiplies."""
        self.operands: dict[int, Type] = {}
        self.operand_rounding = "rn"
        self.accumulator: Type | None = None
        self.roundings: list[Type] = []
        """The types that sums are converted to."""
        self.starts_at_zero = self.merge_adds_zero = False

    def descriptor(self, root: int, output: Type) -> GemmDescriptor:
        terms, rounding = self.forms.terms, "rn"
        root = terms.read(root, output)
        steps = walk(terms.parts, [root])[0]
        for ref, *_ in steps:
            if ref in self.forms.library:
                name = operator_of(self.forms.library[ref])
                refuse(f"it uses PyTorch's `{name}`, whose own way of computing is not known")
        if steps and only_changes_format(steps[-1][1]):
            _, last, (root,) = steps.pop()
            rounding = last.rounding
        for ref, op, operands in steps:
            self.known[ref] = self._step(op, operands)
        top = self._sum(self._meaning(root, output))
        if top is None or self.product is None or self.accumulator is None:
            refuse(f"`{self.element}` is not a sum of products")
        return self._assembled(top, terms.type_of(root), output, rounding)

    def _meaning(self, ref: int, type: Type) -> _Meaning:
        if ref not in self.known:
            refuse(f"`{self.element}` depends on `{show.formula(self.forms.terms, ref, type)}`")
        return self.known[ref]

    def _sum(self, meaning: _Meaning) -> Chain | Merge | None:
        if isinstance(meaning, Factor):
            refuse(f"`{self.element}` has a term that is not a product")
        return meaning.sum if isinstance(meaning, Closed) else meaning

    def _step(self, op: Operation, operands: tuple[int, ...]) -> _Meaning:
        is_known = op.name in ("mul", "fma", "dot", "add") or only_changes_format(op)
        if not (is_known and op.type.is_float):
            refuse(f"`{self.element}` uses `{op}`")
        meanings = list(map(self._meaning, operands, op.operands))
        for ref, meaning in zip(operands, meanings):
            if isinstance(meaning, Chain | Merge | Closed):
                if ref in self.spent:
                    refuse(f"`{self.element}` uses one sum twice")
                self.spent.add(ref)
        if op.name == "convert":
            return self._converted(op, meanings[0])
        if op.name == "add":
            return self._added(op, meanings)
        terms, addend = self._terms(op, meanings), None if op.name == "mul" else meanings[-1]
        if op.name != "mul" or self.product is None:
            self.product, self.accumulator = op, op.type
        if op.name != "mul" and addend is None:
            self.starts_at_zero = True
        chain = Chain([]) if addend is None else addend
        if not isinstance(chain, Chain):
            refuse(f"`{self.element}` adds products to a sum that was merged or rounded")
        chain.steps += [terms] if terms else []
        chain.is_padded = not terms
        return chain

    def _terms(self, op: Operation, meanings: list[_Meaning]) -> list[int]:
        half, terms = len(meanings) // 2, []
        for x, y in zip(meanings[:half], meanings[half:]):
            if x is None and y is None:
                continue
            if not (isinstance(x, Factor) and isinstance(y, Factor)):
                refuse(f"`{self.element}` multiplies something other than two inputs")
            if x.side == y.side or x.k != y.k:
                refuse(f"`{self.element}` has a product that is not a term of `a @ b`")
            self.operands = {x.side: op.operands[0], y.side: op.operands[half]}
            for factor in (x, y):
                if factor.rounding or op.operands[0] is TF32:
                    self.operand_rounding = factor.rounding or "rz"
            terms.append(x.k)
        if terms and terms != list(range(terms[0], terms[0] + len(terms))):
            refuse(f"`{self.element}` has a step whose terms are not consecutive")
        return terms

    def _converted(self, op: Operation, value: _Meaning) -> _Meaning:
        if isinstance(value, Factor):
            is_exact = op.type.precision > op.operands[0].precision
            return Factor(value.side, value.k, None if is_exact else op.rounding)
        if isinstance(value, Chain) and value.is_one_term and self._is_unfused:
            self.accumulator = op.type
            return value
        self.roundings.append(op.type)
        return Closed(inner) if (inner := self._sum(value)) else None

    @property
    def _is_unfused(self) -> bool:
        return self.product is not None and self.product.name == "mul"

    def _added(self, op: Operation, meanings: list[_Meaning]) -> _Meaning:
        """Where nothing is fused, an addition may lie within a part, and a +0 may move there."""
        sums = [own for own in map(self._sum, meanings) if own is not None]
        is_in_part = self._is_unfused and not any(isinstance(own, Closed) for own in meanings)
        if len(sums) == 2:
            return joined(sums) if is_in_part else Merge(sums)
        if is_in_part and not self.roundings:
            self.starts_at_zero = True
        elif not (is_in_part and any(isinstance(own, Chain) for own in sums)):
            self.merge_adds_zero = True
        return meanings[meanings[0] is None]

    def _instruction(self, op: Operation) -> Instruction:
        if op.name != "dot":
            return "fma" if op.name == "fma" else "mul+add"
        if self.forms.target.startswith("gfx"):
            return "mfma"
        return "wgmma" if "group" in op.flags else "mma"

    def _assembled(
        self, top: Chain | Merge, merge: Type, output: Type, rounding: str
    ) -> GemmDescriptor:
        assert self.product is not None and self.accumulator is not None
        chains, merge_order = taken_apart(top)
        step = len(self.product.operands) // 2
        terms = sorted(k for chain in chains for k in chain.terms)
        if terms != list(range(self.length)):
            refuse(f"`{self.element}` does not add each of its {self.length:,} terms once")
        try:
            return GemmDescriptor(
                inputs=(self.inputs[0], self.inputs[1]),
                operands=(self.operands[0].name, self.operands[1].name),
                operand_rounding=self.operand_rounding,
                instruction=self._instruction(self.product),
                target=self.forms.target if self.product.name == "dot" else "",
                step=step,
                accumulator=self.accumulator.name,
                starts_at_zero=self.starts_at_zero,
                parts=tuple(it.runs(step) for it in chains),
                padded=tuple(number for number, it in enumerate(chains) if it.is_padded),
                partials=min([self.accumulator, *self.roundings], key=attrgetter("bits")).name,
                merge=merge.name,
                merge_order=merge_order,
                merge_adds_zero=self.merge_adds_zero,
                output=output.name,
                output_rounding=rounding,
            )
        except InputError as error:
            refuse(str(error))
