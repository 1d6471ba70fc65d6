"""Normal forms of `select`, and of what is computed from several selects on one condition."""

from collections.abc import Callable

from msgspec import Struct

from warpproof.ir.operations import Operation, binary
from warpproof.ir.types import PRED, Type
from warpproof.prove.atoms import POSITIVE
from warpproof.prove.forms import Extended, Forms, Settled, wrapped
from warpproof.prove.polynomial import (
    Frozen,
    Polynomial,
    accumulate,
    as_multiple,
    constant,
    difference,
    freeze,
    scaled,
    variable,
)

_LIFTED = frozenset(["add", "sub", "mul", "fma", "neg", "exp", "ex2"])
_MOST_LIFTS = 4
_SHORT = 2


class Arms(Struct, frozen=True):
    """What a value is when a comparison holds, and when it does not."""

    truth: Frozen
    yes: Polynomial
    no: Polynomial
    lifts: int = 0


class Choices:
    def __init__(self, forms: Forms) -> None:
        self.forms, self.algebra = forms, forms.algebra
        self.arms: dict[int, Arms] = {}

    def select(self, op: Operation, truth: Polynomial, yes: Settled, no: Settled) -> Settled:
        """The truth is neither constant nor a negation."""
        if isinstance(yes, Extended) or isinstance(no, Extended):
            return yes if yes == no else Extended(0, self.forms.opaque(op, [truth, yes, no]))
        if not op.type.is_float:
            yes, no = wrapped(yes, op.type), wrapped(no, op.type)
        if (result := self._rescaled(Arms(freeze(truth), yes, no), op.type)) is not None:
            return result
        if not op.type.is_float and (result := self._extreme_integer(op, truth, yes, no)):
            return result
        common = {monomial: value for monomial, value in yes.items() if no.get(monomial) == value}
        yes, no = difference(yes, common), difference(no, common)
        return accumulate(common, self._apart(op, truth, yes, no))

    def _apart(
        self, op: Operation, truth: Polynomial, yes: Polynomial, no: Polynomial
    ) -> Polynomial:
        """For arms with no term in common."""
        algebra, forms, type, gap = self.algebra, self.forms, op.type, difference(yes, no)
        if forms.key(yes, type) == forms.key(no, type):
            return no
        if type.is_float and algebra.vanishes(gap) == truth:
            return no
        for name, sign in (("min", 1), ("max", -1)) if type.is_float else ():
            if algebra.is_negative(scaled(gap, sign)) == truth:
                return forms.extreme(name, type, yes, no)
        # A term that is added on a condition is that term times 0 or 1.
        if type is not PRED and len(gap) <= _SHORT and len(gap) == max(len(yes), len(no)):
            indicator = forms.indicator(truth, type)
            # Outside its arm, a divisor may be zero. A form must be defined wherever its node is.
            if not any(
                algebra.kind(atom) == "indicator" or (n < 0 and algebra.atom_sign(atom) != POSITIVE)
                for monomial in gap
                for atom, n in monomial
            ):
                return accumulate(algebra.product(indicator, gap), no)
        sign = min(algebra.sign(yes), algebra.sign(no)) if type.is_float else 0
        return variable(forms.opaque(op, [truth, yes, no], sign))

    def _extreme_integer(
        self, op: Operation, truth: Polynomial, yes: Polynomial, no: Polynomial
    ) -> Polynomial | None:
        single = as_multiple(truth)
        if single is None or self.algebra.kind(single[0]) != "lt of":
            return None
        (_, compared, _), _, _, *keys = self.algebra.table[single[0]].key
        arms = [freeze(yes), freeze(no)]
        if compared is None or compared.bits != op.type.bits or keys not in (arms, arms[::-1]):
            return None
        return self.forms.extreme("min" if keys == arms else "max", compared, yes, no)

    def _rescaled(self, arms: Arms, type: Type) -> Polynomial | None:
        """Online softmax by cases: `t * exp(-high)` or `t * exp(-low)` is `t * exp(-max)`.

        Where `low < high` holds, the maximum is `high`, so that arm may have either.
        """
        algebra, sides = self.algebra, self.forms.comparisons.get(arms.truth)
        if sides is None or not type.is_float:
            return None
        kinds = {algebra.kind(atom) for monomial in arms.yes | arms.no for atom, _ in monomial}
        if kinds.isdisjoint(("exp", "max")):
            return None
        peak = self.forms.extreme("max", type, *sides)
        if (arms.yes, arms.no) == (peak, sides[0]):
            return peak
        for base in (constant(1), variable(algebra.log2e, -1)) if "exp" in kinds else ():
            low, high, top = (algebra.exp(algebra.product(it, base)) for it in (*sides, peak))
            total = algebra.product(arms.no, low)
            if any(algebra.product(arms.yes, factor) == total for factor in (high, top)):
                exponent = algebra.product(peak, base)
                return algebra.product(total, algebra.exp(scaled(exponent, -1)))
        return None

    def remember(self, ref: int, truth: Polynomial, yes: Settled, no: Settled) -> None:
        if isinstance(yes, Extended) or isinstance(no, Extended):
            return
        if freeze(truth) in self.forms.comparisons:
            self.arms[ref] = Arms(freeze(truth), dict(yes), dict(no))

    def lifted(
        self, ref: int, op: Operation, operands: tuple[int, ...], form_of: Callable[[int], Settled]
    ) -> Polynomial | None:
        """Works out an operation on each arm. Returns its form if the two arms then agree."""
        known = [self.arms[operand] for operand in operands if operand in self.arms]
        if (
            not known
            or op.name not in _LIFTED
            or any(arms.truth != known[0].truth for arms in known)
        ):
            return None
        lifts = 1 + max(arms.lifts for arms in known)
        if lifts > _MOST_LIFTS or (lifts == 1 and len(known) == 1):
            return None
        pairs = [
            (arms.yes, arms.no) if (arms := self.arms.get(operand)) else (form_of(position),) * 2
            for position, operand in enumerate(operands)
        ]
        yes, no = (self._apply(op, list(side)) for side in zip(*pairs))
        if isinstance(yes, Extended) or isinstance(no, Extended):
            return None
        self.arms[ref] = Arms(known[0].truth, yes, no, lifts)
        return dict(yes) if yes == no else self._rescaled(self.arms[ref], op.type)

    def _apply(self, op: Operation, operands: list[Settled]) -> Settled:
        if any(isinstance(form, Extended) for form in operands):
            return Extended(0)
        if op.name != "fma":
            return self.forms.apply(op, operands)
        product = self.forms.apply(binary("mul", op.type), operands[:2])
        return self.forms.apply(binary("add", op.type), [product, operands[2]])
