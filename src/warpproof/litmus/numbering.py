"""The numbers by which both models know memory, and groups of threads."""

from collections.abc import Iterator
from itertools import product

from warpproof.litmus.program import Scope, Test


def location(test: Test, reference: str) -> int:
    """The model's number for a name's memory."""
    names = [it.reference for it in test.instructions] + [name for name, _ in test.initial]
    names += [it for pair in test.aliases for it in pair]
    return [test.location(it) for it in names].index(test.location(reference))


def instances(test: Test) -> Iterator[str]:
    """Facts that name each instance of a scope by its first thread."""
    for scope, thread in product(Scope, test.threads):
        first = next(it for it in test.threads if it.instance(scope) == thread.instance(scope))
        yield f"instance({scope:d},{thread.number},{first.number})"
