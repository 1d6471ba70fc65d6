"""Visits the nodes under some roots, without recursion."""

from collections.abc import Callable, Container, Iterable

from warpproof.graph.refs import NODE
from warpproof.ir.operations import Operation
from warpproof.runtime.budget import check_watching

Parts = tuple[Operation, tuple[int, ...]]
Step = tuple[int, Operation, tuple[int, ...]]


def walk(
    parts: Callable[[int], Parts], roots: Iterable[int], done: Container[int] = ()
) -> tuple[list[Step], dict[int, int]]:
    """The nodes under the roots, operands first, and how often each ref is used.

    It does not go into what is `done`. Constants are left out, and leaves are only counted.
    """
    order: list[Step] = []
    uses: dict[int, int] = {}
    stack: list[int | Step] = list(roots)
    while stack:
        item = stack.pop()
        if type(item) is tuple:
            order.append(item)
            if not len(order) & 0x3FFF:
                check_watching()
        elif type(item) is int and item < 0:
            if item in uses:
                uses[item] += 1
                continue
            uses[item] = 1
            if item >= NODE and item not in done:
                op, operands = parts(item)
                stack.append((item, op, operands))
                stack += operands
    return order, uses
