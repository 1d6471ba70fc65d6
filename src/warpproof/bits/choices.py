"""Tells whether two trees differ only in what ptxas may make of them."""

from typing import Self

from warpproof.bits.forms import Form, Forms
from warpproof.ir.operations import Operation, operation
from warpproof.ir.situations import Situation


class AsWritten(Forms):
    """As if ptxas had no choice. Equal forms of this kind prove nothing."""

    @classmethod
    def like(cls, forms: Forms) -> Self:
        return cls(forms.terms, forms.budget, forms.target, forms.library, forms.namer)

    def _situation(self, ref: int, op: Operation, operands: tuple[int, ...]) -> None:
        super()._situation(ref, op, operands)


class Unfused(AsWritten):
    """The same, and an `fma` counts as the `mul` and the `add` that ptxas could make it from."""

    def _node(self, ref: int, op: Operation, operands: tuple[int, ...], forms: list[Form]) -> Form:
        if op.name != "fma" or op.rounding != "rn":
            return super()._node(ref, op, operands, forms)
        product, total = (
            operation(name, op.type, op.type, op.type, flags=op.flags) for name in ("mul", "add")
        )
        rounded = super()._node(ref, product, operands[:2], forms[:2])
        return super()._node(ref, total, (ref, operands[2]), [rounded, forms[2]])


def first_unmatched(exact: tuple[Forms, Forms], unfused: list[Unfused]) -> tuple[int, int] | None:
    """The side and the ref of the earliest choice that the other tree does not have."""
    for side, (own, other) in enumerate(zip(unfused, unfused[::-1])):
        theirs = {exact[1 - side].known[ref] for ref in other.choices}
        for ref in own.choices:
            if exact[side].known[ref] not in theirs:
                return side, ref
    return None


def explained(situation: Situation) -> tuple[str, str]:
    """Why the bits are not certain, and what to do about it."""
    if situation.products:
        return (
            "ptxas may fuse a product with what uses it, on one side and not on the other",
            "Write `fma` where you want it, and elsewhere `.rn`: `__fmul_rn` and `__fadd_rn` in"
            " CUDA, or `enable_fp_fusion=False` in Triton.",
        )
    return (
        "ptxas may work out an approximate instruction on a constant, on one side only",
        "Give the constant to both sides in the same way, or use `.rn`, as `tl.div_rn` does.",
    )
