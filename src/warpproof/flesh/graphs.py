"""Loops and distances in a graph whose first key is its entry."""

from collections.abc import Mapping
from typing import Protocol

from warpproof.ir.dominance import Graph, immediate_dominators, predecessors, reverse_postorder


class _Branching(Protocol):
    @property
    def successors(self) -> tuple[int, ...]: ...


def of(blocks: Mapping[int, _Branching]) -> Graph:
    return {number: it.successors for number, it in blocks.items()}


def dominators(graph: Graph) -> dict[int, set[int]]:
    """All of each reachable block's, itself among them."""
    found: dict[int, set[int]] = {}
    for block, nearest in immediate_dominators(graph).items():
        found[block] = {block, *found.get(nearest, ())}
    return found


def retreating_edges(graph: Graph) -> list[tuple[int, int]]:
    rank = {block: at for at, block in enumerate(reverse_postorder(graph))}
    return [(source, it) for source in rank for it in graph[source] if rank[it] <= rank[source]]


def is_reducible(graph: Graph) -> bool:
    above = dominators(graph)
    return all(target in above[source] for source, target in retreating_edges(graph))


def distances_to_exit(graph: Graph) -> dict[int, int]:
    """Blocks that reach no exit are left out."""
    before = predecessors(graph)
    found = {block: 0 for block, targets in graph.items() if not targets}
    queue = list(found)
    for block in queue:
        fresh = [it for it in before[block] if it not in found]
        found |= dict.fromkeys(fresh, found[block] + 1)
        queue += fresh
    return found
