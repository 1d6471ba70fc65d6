"""Random control flow with no structure, as `goto` can write it."""

from random import Random

from warpproof.flesh import graphs
from warpproof.flesh.fleshing import Flesher
from warpproof.ir.dominance import immediate_dominators


def _forward_graph(random: Random, numbers: list[int]) -> dict[int, list[int]]:
    """Every block can be reached, and only the last is an exit."""
    graph: dict[int, list[int]] = {it: [] for it in numbers}
    for at, number in enumerate(numbers[1:], 1):
        graph[random.choice(numbers[max(0, at - 2) : at])].append(number)
    for at, number in enumerate(numbers[:-1], 1):
        reach = numbers[at : at + random.choice((3, 3, 6, len(numbers)))]
        while len(graph[number]) < random.choice((1, 1, 1, 2, 2, 2, 2, 4)):
            graph[number].append(random.choice(reach))
    return graph


def _skeleton(random: Random, numbers: list[int], is_reducible: bool) -> dict[int, list[int]]:
    while True:
        graph = _forward_graph(random, numbers)
        above = graphs.dominators(graph)
        for _ in range(random.randint(1, 1 + len(numbers) // 4)):
            source = random.choice(numbers[1:-1])
            earlier = sorted(above[source]) if is_reducible else [n for n in numbers if n <= source]
            graph[source].append(random.choice(earlier[1:][-random.choice((3, 6, len(numbers))) :]))
        if graphs.is_reducible(graph) == is_reducible:
            return graph


def grow(flesher: Flesher, blocks: int, is_reducible: bool) -> None:
    random, level = flesher.random, flesher.levels[0]
    graph = _skeleton(random, [flesher.reserve() for _ in range(blocks)], is_reducible)
    above = immediate_dominators(graph)
    for number in graph:
        flesher.place(number, level)
    for number, targets in graph.items():
        block = flesher.blocks[number]
        if len(targets) < 2:
            block.successors = tuple(targets)
        elif len(targets) == 2 and targets[1] <= number and flesher.wants_count():
            flesher.count(flesher.blocks[above[targets[1]]], block, targets[1], targets[0], level)
        else:
            random.shuffle(targets)
            flesher.branch(block, tuple(targets), level, is_switch=len(targets) > 2)
