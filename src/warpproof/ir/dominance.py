"""Dominators in any graph. Its first key is its entry."""

from collections.abc import Mapping, Sequence

Graph = Mapping[int, Sequence[int]]


def predecessors(graph: Graph) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {it: [] for it in graph}
    for source, targets in graph.items():
        for target in dict.fromkeys(targets):
            found[target].append(source)
    return found


def reverse_postorder(graph: Graph) -> list[int]:
    """Of the blocks that can be reached."""
    entry = next(iter(graph))
    order, seen, stack = [], {entry}, [(entry, iter(graph[entry]))]
    while stack:
        following = next((it for it in stack[-1][1] if it not in seen), None)
        if following is None:
            order.append(stack.pop()[0])
        else:
            seen.add(following)
            stack.append((following, iter(graph[following])))
    return order[::-1]


def immediate_dominators(graph: Graph) -> dict[int, int]:
    """Each reachable block's, in reverse postorder. The entry gets itself."""
    order, before = reverse_postorder(graph), predecessors(graph)
    rank = {block: at for at, block in enumerate(order)}
    found, has_changed = {order[0]: order[0]}, True
    while has_changed:
        has_changed = False
        for block in order[1:]:
            best, *others = [it for it in before[block] if it in found]
            for other in others:
                while best != other:
                    best, other = (
                        (found[best], other) if rank[best] > rank[other] else (other, best)
                    )
            has_changed |= found.get(block) != best
            found[block] = best
    return found
