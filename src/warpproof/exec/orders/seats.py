"""Lets one order of rivals stand for all, where nothing but their values tells them apart.

Once a rival is *seated*, its own values are stand-ins, and it counts as another agent than before.
"""

from warpproof.exec.orders.history import Waiter
from warpproof.exec.orders.rivals import Rivals
from warpproof.exec.orders.stand_ins import StandIns
from warpproof.exec.storage.cells import Paged
from warpproof.ir.types import Lanes


class Seats:
    def __init__(self, rivals: Rivals) -> None:
        self.rivals, self.memory, self.plan = rivals, rivals.memory, rivals.plan
        self.stand_ins = StandIns(self.memory)

    def seat(self, waiters: list[Waiter]) -> bool:
        """Says whether it could."""
        rivals, seating = self.rivals, object()
        if not self.plan.may_seat or (state := rivals.state(waiters)) is None:
            return False
        for key, values in state.values.items():
            if (values != values[0]).any():
                rivals.put(state, key, self.stand_ins.of(values, rivals.bits(key), seating))
        rivals.link(waiters, state, seating, waiters[0].cell.number)
        return True

    def finish(self, owed: list[Lanes], varying_before: int) -> None:
        """Raises `Refined` unless this order stands for all."""
        storages = [it for it in self.memory.storages.values() if isinstance(it, Paged)]
        varying = self.memory.record.varying
        kept = [*owed, *(it.cells[it.written == 1] for it in storages)]
        if any(map(self.stand_ins.taints, owed)):
            raise self.plan.unseat()
        if varying.count > varying_before and any(varying.is_tainted(it).any() for it in kept):
            raise self.plan.unseat()
        for storage in storages if self.stand_ins else ():
            self.stand_ins.remove_from(storage)
