"""Finds the products that ptxas may fuse with an instruction that uses them.

The ISA lets it fuse any `mul` and `add` that have no rounding modifier. It does so if every use of
the product is such an addition, in the same run of straight code. It folds a small power of two
into a product likewise, and it ends an approximate division with a product of its own.
"""

from collections import Counter, defaultdict
from typing import Literal, TypeGuard, get_args

from warpproof.ir import floats
from warpproof.ir.chains import Use
from warpproof.ir.foresight import Foresight, Unknown, is_shuffle
from warpproof.ir.instructions import Compute, Instr, Load, Move, Store, operation_of
from warpproof.ir.operations import COMPARISONS, is_approximate, is_arithmetic_on_floats
from warpproof.ir.program import Assembly
from warpproof.ir.types import F32, PRED

Fate = Literal["fused", "rounded", "open"]
"""Every use can take in the product; some use needs it rounded; or it is up to the optimiser."""
_SCALES = frozenset([0.125, 0.25, 0.5, 2.0, 4.0, 8.0])
_NEUTRAL = frozenset([1.0, float("inf")])


def is_product(instruction: Instr) -> TypeGuard[Compute]:
    operation = operation_of(instruction)
    if operation is None or not operation.type.is_float:
        return False
    is_quotient = operation.name in ("div", "rcp") and is_approximate(operation)
    return is_quotient or (operation.name == "mul" and operation.flags <= {"ftz"})


def is_loose_sum(instruction: Instr) -> bool:
    operation = operation_of(instruction)
    if operation is None or not operation.type.is_float:
        return False
    return operation.name in ("add", "sub") and operation.flags <= {"ftz"}


class Contraction:
    def __init__(self, sight: Foresight, assembly: Assembly) -> None:
        self.sight, self.assembly = sight, assembly
        self.fates: dict[Use, Fate] = {}
        """For each operand that an instruction might take in, that of the products in it."""
        steps = [it for it in sight.chains.places if it in sight.needed]
        self._local_loads = [it for it in steps if isinstance(it, Load) and sight.is_local(it)]
        # Each PTX statement has a location of its own, which its instructions share.
        self._sums = {id(it.location) for it in steps if is_loose_sum(it)}
        fates = {it: self._fate(it) for it in steps if is_product(it)}
        self.unrounded = {product for product, fate in fates.items() if fate != "rounded"}
        """The products whose rounded value may never be formed."""
        for fate in get_args(Fate):
            self._spread([it for it in fates if fates[it] == fate], fate)
        for product, fate in fates.items():
            if fate == "fused" and self._competes(product, uses := self._direct_uses(product)[0]):
                self.fates.update(dict.fromkeys(uses, "open"))

    def _direct_uses(
        self, product: Compute, through: tuple[str, ...] = ("move", "neg")
    ) -> tuple[list[Use], bool]:
        """Those beyond such instructions, and whether all lie in the product's own run."""
        found: list[Use] = []
        pending: list[tuple[Instr, bool]] = [(product, False)]
        seen, is_near = set[Instr]([product]), True
        for source, is_packed in pending:
            for user, position in self.sight.uses(source):
                name = (
                    operation.name
                    if (operation := operation_of(user))
                    else "move" * isinstance(user, Move)
                )
                packs = name == "pack" and user.location is product.location
                unpacks = name == "extract" and is_packed and id(user.location) in self._sums
                is_near &= self.sight.chains.is_near(source, user)
                flushes = (
                    operation and name == "neg" and "ftz" in operation.flags - product.op.flags
                )
                if flushes or not (name in through or packs or unpacks):
                    found.append((user, position))
                    is_near &= self.assembly.is_straight(product.location, user.location)
                elif user not in seen:
                    seen.add(user)
                    pending.append((user, packs or (is_packed and not unpacks)))
        return found, is_near

    def _fate(self, product: Compute) -> Fate:
        # For ptxas a negation is an addition, so what uses that needs no rounded product.
        uses = self._direct_uses(product, ("move",))[0]
        if self._is_needed_rounded(
            product, [it for it in uses if it[0] in self.sight.surely_needed]
        ):
            return "rounded"
        uses, is_near = self._direct_uses(product)
        is_summed = all(is_loose_sum(user) for user, _ in uses) and len(dict(uses)) == len(uses)
        is_scaled = len(uses) == 1 and self._size_beside(uses[0]) in _SCALES
        is_plain = (is_summed or is_scaled) and not self._is_needed_rounded(product, uses)
        return "fused" if is_near and is_plain and not self._may_fold(product) else "open"

    def _may_fold(self, product: Compute) -> bool:
        """To a constant, or to one of its operands."""
        operands = [(product, position) for position in range(len(product.operands))]
        survivors = {"mul": operands, "div": operands[:1], "rcp": []}[product.op.name]
        is_constant = not any(map(self.sight.is_at_run_time, operands))
        return is_constant or any(self._may_be_beside(it, _NEUTRAL) for it in survivors)

    def _is_needed_rounded(self, product: Compute, uses: list[Use]) -> bool:
        counts = Counter(user for user, _ in uses)
        for use in uses:
            user = use[0]
            if self._may_take_in(use) and isinstance(user, Compute):
                own, other = product.op, user.op
                if own.type is not other.type or ("ftz" in own.flags) != ("ftz" in other.flags):
                    return True
            elif not self._may_vanish(use, is_twice := counts[user] > 1):
                operation = operation_of(user)
                if not (is_twice and operation and operation.name in COMPARISONS):  # which folds
                    return True
        return False

    def _competes(self, product: Compute, uses: list[Use]) -> bool:
        """Whether it may take in a product itself, or one of its several additions another."""
        if any((product, position) in self.fates for position in range(len(product.operands))):
            return True
        is_shared = len({id(user.location) for user, _ in uses}) > 1
        return is_shared and any((user, 1 - position) in self.fates for user, position in uses)

    def _size_beside(self, use: Use) -> float | None:
        """That of the other operand of two, if it is a literal."""
        user, position = use
        if (operation := operation_of(user)) is None or len(user.operands) != 2:
            return None
        bits, type = self.sight.literal((user, 1 - position)), operation.operands[0]
        return abs(floats.decode_one(bits, type)) if bits is not None and type.is_float else None

    def _may_be_beside(self, use: Use, sizes: frozenset[float]) -> bool:
        if (size := self._size_beside(use)) is not None:
            return size in sizes
        return not self.sight.is_at_run_time((use[0], 1 - use[1]))

    def _may_take_in(self, use: Use) -> bool:
        operation = operation_of(use[0])
        if operation is None or operation.type is not F32 or is_loose_sum(use[0]):
            return is_loose_sum(use[0])
        divides = operation.name == "div" and is_approximate(operation) and use[1] == 0
        return (divides or operation.name == "mul") and self._may_be_beside(use, _SCALES)

    def _may_vanish(self, use: Use, is_twice: bool) -> bool:
        """Whether ptxas might replace the instruction by this operand, or by all its operands."""
        user = use[0]
        if (operation := operation_of(user)) is None:
            if is_shuffle(user):
                return use[1] == 1 and Unknown.LANES not in self.sight.unknown(use)
            return isinstance(user, Move) or (isinstance(user, Store) and self.sight.is_local(user))
        if operation.name == "select":
            return is_twice or not self.sight.is_at_run_time((user, 0))
        if not is_arithmetic_on_floats(operation):
            return operation.type is not PRED
        if operation.name in ("mul", "div", "min", "max", "copysign"):
            is_idempotent = operation.name not in ("mul", "div")
            return (is_twice and is_idempotent) or self._may_be_beside(use, _NEUTRAL)
        is_same_type = operation.type is operation.operands[0]
        return operation.name == "neg" or (operation.name == "convert" and is_same_type)

    def _spread(self, products: list[Instr], fate: Fate) -> None:
        """Notes the fate wherever these products may get to."""
        pending = list(products)
        seen = set(pending)
        reached: dict[Instr, set[int]] = defaultdict(set)
        while pending:
            for use in self.sight.uses(pending.pop()):
                user, position = use
                reached[user].add(position)
                if is_loose_sum(user) or (fate != "rounded" and self._may_take_in(use)):
                    self.fates[use] = fate if self.fates.get(use, fate) == fate else "open"
                name = operation.name if (operation := operation_of(user)) else ""
                is_twice = len(reached[user]) > 1 and self._has_one_source(user)
                if name in ("select", "abs") or self._may_vanish(use, is_twice):
                    holders = self._local_loads if isinstance(user, Store) else [user]
                    pending += (fresh := [it for it in holders if it not in seen])
                    seen.update(fresh)

    def _has_one_source(self, user: Instr) -> bool:
        """Whether its last two operands may be copies of one value."""
        sources: list[set[Instr]] = []
        for position in range(len(user.operands))[-2:]:
            sources.append(found := set(self.sight.chains.definitions[user, position]))
            for copy in (pending := list(found)):
                if isinstance(copy, Move):
                    pending += (fresh := set(self.sight.chains.definitions[copy, 0]) - found)
                    found |= fresh
        return not sources[0].isdisjoint(sources[1])
