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
        is_stuck = order.is_futile(waiter, by_lower.value)
        if is_stuck or (waiter.lane, waiter.cell, by_lower.value) in order.circles:
            writer = max(versions[-1].writers, key=lambda it: it.past & mask).waiter
            name = order.memory.batch.block_name(waiter.lane)
            lines = order.line(waiter, "spins"), order.line(writer, "would end that")
            # A loop that polls several cells may have another way out.
            verb = "waits" if is_stuck else "may wait"
            message = f"{name} {verb} for a block that need not be resident"
            raise Stop("deadlock" if is_stuck else "unknown", message, *lines, advice=_ADVICE)
        has_circled = (waiter.lane, waiter.cell, by_known.value) in order.circles
        if has_circled or order.is_futile(waiter, by_known.value):
            order.memory.record.assume(IN_ORDER)
