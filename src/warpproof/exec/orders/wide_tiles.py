"""The barriers of cooperative groups' wide tiles, which share a word of the driver's memory.

Each warp has a bit there, and the library looks only at its own tile's. So each tile's bits are a
cell of their own, and the orders of two tiles do not mix. A tile shows which bits it has when it
clears them, so a first run has the word whole.
"""

from warpproof.exec.batch import WARP
from warpproof.exec.plan import Plan
from warpproof.ir.instructions import Atomic, Load, Store
from warpproof.ir.types import U32


class WideTiles:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._seen = plan, {offset: list(it) for offset, it in plan.tiles.items()}

    def bits(
        self, offset: int, thread: int, instr: Load | Store | Atomic, operands: list[int]
    ) -> int:
        """Those of the cell that an access is to."""
        own = used = 1 << thread // WARP
        if not isinstance(instr, Load):
            name = instr.update.name if isinstance(instr, Atomic) else "store"
            changed = {"or": operands[0], "and": ~operands[0]}.get(name, -1)
            used |= U32.mask & (changed if operands[0] >= 0 else -1)
        tiles = self._seen.setdefault(offset, [1 << it for it in range(WARP)])
        tiles[:] = sorted(
            [sum(it for it in tiles if it & used), *(it for it in tiles if not it & used)]
        )
        return next(it for it in self.plan.tiles.get(offset, [U32.mask]) if it & own)

    def have_changed(self) -> bool:
        if has_changed := self.plan.tiles != self._seen:
            self.plan.tiles, self.plan.cuts, self.plan.singles = self._seen, {}, set()
        return has_changed
