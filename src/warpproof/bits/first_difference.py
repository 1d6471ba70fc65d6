"""Finds the first place at which two trees part, and says why."""

from collections import Counter

from msgspec import Struct

from warpproof.bits import choices, sums
from warpproof.bits.choices import AsWritten, Unfused
from warpproof.bits.forms import Form, Forms, operator_of
from warpproof.bits.sums import Part, Typed
from warpproof.findings import Tree
from warpproof.graph import show
from warpproof.ir.operations import Operation, is_approximate, only_changes_format

Pair = tuple[Typed, Typed]
_NAMES = "the reference", "the candidate"


class Difference(Struct):
    reason: str
    refs: tuple[int, int]
    trees: tuple[Tree, Tree] | None = None
    is_certain: bool = True
    """Not where ptxas or one of PyTorch's operators decides."""
    advice: str = ""


class Sides:
    def __init__(self, forms: tuple[Forms, Forms], names: tuple[str, str] = _NAMES) -> None:
        self.forms, self.names = forms, names

    def _both(self, first: object, second: object) -> str:
        return f"{first} in {self.names[0]}, and {second} in {self.names[1]}"

    def first_difference(self, roots: Pair) -> Difference:
        """For values whose forms have been found to differ."""
        if not any(it.choices for it in self.forms):
            return self._earliest(roots)
        first, second = map(AsWritten.like, self.forms)
        return self._by_ptxas(roots) or Sides((first, second), self.names)._earliest(roots)

    def _by_ptxas(self, roots: Pair) -> Difference | None:
        unfused = [Unfused.like(it) for it in self.forms]
        if unfused[0].of(*roots[0]) != unfused[1].of(*roots[1]):
            return None
        if (found := choices.first_unmatched(self.forms, unfused)) is None:
            return None
        side, ref = found
        form, others = unfused[side].known[ref], unfused[1 - side].known
        twin = next((it for it in others if others[it] == form), roots[1 - side][0])
        reason, advice = choices.explained(unfused[side].choices[ref])
        return Difference(reason, (twin, ref) if side else (ref, twin), None, False, advice)

    def _earliest(self, roots: Pair) -> Difference:
        """Goes down to the earliest difference, since all above it differs on its account."""
        (a, b), terms = roots, self.forms[0].terms
        found: Difference | Pair = (terms.read(*a), a[1]), (terms.read(*b), b[1])
        while not isinstance(found, Difference):
            self.forms[0].budget.check()
            found = self._look(found)
        return found

    def _look(self, pair: Pair) -> Difference | Pair:
        refs = pair[0][0], pair[1][0]
        for forms, ref in zip(self.forms, refs):
            if ref in forms.library:
                return self._library(pair, forms.library[ref])
        first, second = (sums.operation_of(forms, ref) for forms, ref in zip(self.forms, refs))
        are_sums = [sums.is_sum(forms, it) for forms, it in zip(self.forms, pair)]
        left, right = self.forms
        is_alike = bool(first and second and left.describe(first) == right.describe(second))
        if all(are_sums) and not (is_alike and first and first.name == "convert"):
            return self._sums(pair)
        if is_alike and (below := self._unmatched(self._operands(pair))):
            return below
        shown = self._shown(0, pair[0], first), self._shown(1, pair[1], second)
        is_one_kind = first and second and first.name == second.name and shown[0] == shown[1]
        if is_one_kind and first and is_approximate(first):
            targets = self._both(*(it.target for it in self.forms))
            return Difference(f"{shown[0]} is approximate, and is for {targets}", refs)
        if any(it and only_changes_format(it) for it in (first, second)):
            formats = [self._narrowest(side, it) for side, it in enumerate(pair)]
            if formats[0] != formats[1]:
                targets = self._both(*(f"to {it}" for it in formats))
                return Difference(f"another rounding: {targets}", refs)
        return Difference(f"another operation: {self._both(*shown)}", refs)

    def _narrowest(self, side: int, typed: Typed) -> str:
        forms, types = self.forms[side], [typed[1]]
        while (step := sums.operation_of(forms, typed[0])) and only_changes_format(step):
            types.append((typed := sums.typed_operands(forms, typed[0])[0])[1])
        return min(types, key=lambda type: type.precision).name

    def _library(self, pair: Pair, tag: str) -> Difference | Pair:
        refs = pair[0][0], pair[1][0]
        if all(forms.library.get(ref) == tag for forms, ref in zip(self.forms, refs)):
            return self._unmatched(self._operands(pair)) or Difference("another operand", refs)
        name = operator_of(tag)
        reason = f"it comes from PyTorch's `{name}`, whose own way of computing is not known"
        tags = [forms.library.get(ref, "") for forms, ref in zip(self.forms, refs)]
        if all(it and operator_of(it) == name for it in tags):
            facts = [it.split("; ")[1:] for it in tags]
            unlike = next((own for own in zip(*facts) if own[0] != own[1]), None)
            reason += f", with {self._both(*unlike)}" if unlike else ""
        return Difference(reason, refs, is_certain=False)

    def _shown(self, side: int, typed: Typed, step: Operation | None) -> str:
        return f"`{step or show.formula(self.forms[side].terms, *typed)}`".replace(".rn.", ".")

    def _operands(self, pair: Pair) -> list[list[Typed]]:
        return [sums.typed_operands(forms, ref) for forms, (ref, _) in zip(self.forms, pair)]

    def _unmatched(self, sides: list[list[Typed]]) -> Pair | None:
        """The first on each side that the other lacks, and of one kind if there are such."""
        keys = [[forms.of(*it) for it in side] for forms, side in zip(self.forms, sides)]
        left = [it for it, key in zip(sides[0], keys[0]) if key not in keys[1]]
        right = [it for it, key in zip(sides[1], keys[1]) if key not in keys[0]]
        if not (left and right):
            return None

        def name(side: int, typed: Typed) -> str:
            step = sums.operation_of(self.forms[side], typed[0])
            if sums.is_sum(self.forms[side], typed):
                return "sum"
            return step.name if step else str(typed[0] < 0)

        return left[0], next((it for it in right if name(1, it) == name(0, left[0])), right[0])

    def _sums(self, pair: Pair) -> Difference | Pair:
        tops = [sums.read(forms, it) for forms, it in zip(self.forms, pair)]
        terms = [[t for t in top.terms() if all(ref for ref, _ in t.factors)] for top in tops]
        keys = [Counter(sums.key(forms, it) for it in own) for forms, own in zip(self.forms, terms)]
        refs = pair[0][0], pair[1][0]
        if keys[0] != keys[1] and keys[0].total() == keys[1].total():
            spare = [
                [
                    sums.unconverted(forms, factor, True)
                    for part in own
                    if sums.key(forms, part) not in other
                    for factor in part.factors
                ]
                for forms, own, other in zip(self.forms, terms, keys[::-1])
            ]
            if below := self._unmatched(spare):
                return below
        trees = sums.drawing(self.forms[0], tops[0]), sums.drawing(self.forms[1], tops[1])
        if keys[0] != keys[1]:
            sizes = self._both(*(f"{it.total():,}" for it in keys))
            return Difference(f"a sum of other terms: {sizes}", refs, trees)
        return Difference(self._why(tops), refs, trees)

    def _why(self, tops: list[Part]) -> str:
        """For two sums of the same terms."""
        steps = [[it.operation for it in top.walk() if it.operation] for top in tops]
        for own in steps:  # the last rounding is to the output's type
            del own[: own[0].name == "convert"]
        formats = [min((it.type for it in own), key=lambda type: type.precision) for own in steps]
        if formats[0].precision != formats[1].precision:
            narrower = self.names[formats[1].precision < formats[0].precision]
            return f"a narrower accumulator in {narrower}: {self._both(*formats)}"
        cores = [
            sorted({f"{_core(it)} for {forms.target}" for it in own if it.name == "dot"})
            for forms, own in zip(self.forms, steps)
        ]
        if cores[0] != cores[1]:
            return f"other tensor cores: {self._both(*(', '.join(it) or 'none' for it in cores))}"
        if self._order(0, tops[0]) != self._order(1, tops[1]):
            return "another order of summation"
        fused = [sum(it.name == "fma" for it in own) for own in steps]
        if fused[0] != fused[1]:
            fuser = self.names[fused[1] > fused[0]]
            return f"a fused multiply-add in {fuser}, which rounds once and not twice"
        if fused[0]:
            return "a fused multiply-add, of another product on each side"
        return "another rounding, or an added zero, in a sum of the same order"

    def _order(self, side: int, top: Part) -> int:
        """A hash of the grouping alone, which only picks the words."""
        hashes: dict[int, int] = {}
        for node in reversed(list(top.walk())):
            below = sorted(hashes[id(part)] for part in node.parts)
            own: tuple[Form, ...] | tuple[int, ...] = sums.key(self.forms[side], node) or tuple(
                below
            )
            hashes[id(node)] = below[0] if len(below) == 1 else hash(own)
        return hashes[id(top)]


def _core(op: Operation) -> str:
    kind = "wgmma " * ("group" in op.flags) + "wmma " * ("halved" in op.flags)
    return f"{kind}k{len(op.operands) // 2} on {op.operands[0]}"
