"""Finds a block that waits for one that need not have started.

Only a cooperative launch keeps all of its blocks resident. Otherwise a block may wait for one that
it knows to have started, or for one with a lower number.
"""

from warpproof.exec.ordering.chains import PLANES
from warpproof.exec.orders.history import STARTED
from warpproof.exec.orders.interleaving import Interleaving
from warpproof.findings import Stop

IN_ORDER = "blocks start in the order of their numbers"
_ADVICE = (
    "A block that has not started may never start while another spins. Launch the kernel "
    "cooperatively, or have blocks draw their work from a counter, and wait only for earlier work."
)


def require_progress(order: Interleaving) -> None:
    blocks = len(order.memory.batch.blocks)
    mask = ((1 << PLANES * blocks) - 1) // ((1 << PLANES) - 1) << STARTED
    for event in order.events:
        waiter, known = event.waiter, event.past & mask
        versions = waiter.cell.versions[: event.rank + 1]
        if not (waiter.is_polling and versions[-1].past & mask & ~known):
            continue
        lower = (1 << known.bit_length()) - 1
        by_lower, by_known = (
            next(it for it in reversed(versions) if not it.past & mask & ~started)
            for started in (lower, known)
        )
        if order.is_futile(waiter, by_lower.value):
            writer = max(versions[-1].writers, key=lambda it: it.past & mask).waiter
            message = f"{order.memory.batch.block_name(waiter.lane)} waits for a block that "
            lines = order.line(waiter, "spins"), order.line(writer, "would end that")
            raise Stop("deadlock", message + "need not be resident", *lines, advice=_ADVICE)
        if order.is_futile(waiter, by_known.value):
            order.memory.record.assume(IN_ORDER)
