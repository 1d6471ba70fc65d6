"""Orders of summation, as plain data.

An order of `n` terms lists its steps. Each step lists what it adds: a number below `n` is a term,
and `n + i` is the result of step `i`. `((0, 1), (2, 3), (4, 5))` is `(x0 + x1) + (x2 + x3)`.
"""

from collections.abc import Sequence

from msgspec import Struct

from warpproof.findings import Tree, count

Order = tuple[tuple[int, ...], ...]
Runs = tuple[tuple[int, int], ...]
"""Stretches of terms, each from a start to just before a stop."""
_MOST_ROWS, _MOST_NAMED = 24, 4


def canonical(terms: int, steps: Sequence[Sequence[int]]) -> Order:
    """The one spelling of a tree, whose steps may be given in any sequence."""
    used = {it for step in steps for it in step}
    nodes = [it for it in range(terms, terms + len(steps)) if it not in used]
    for node in nodes:
        nodes += [it for it in steps[node - terms] if it >= terms]
    last, size = {it: it for it in range(terms)}, dict.fromkeys(range(terms), 1)
    for node in reversed(nodes):
        last[node] = max(last[it] for it in steps[node - terms])
        size[node] = sum(size[it] for it in steps[node - terms])
    nodes.sort(key=lambda node: (last[node], size[node]))
    numbers = {node: terms + at for at, node in enumerate(nodes)}
    return tuple(
        tuple(numbers.get(it, it) for it in sorted(steps[node - terms], key=last.__getitem__))
        for node in nodes
    )


def is_order(terms: int, order: Order) -> bool:
    """Whether each term and each result is added once, after it is made."""
    used = sorted(it for step in order for it in step)
    is_timely = all(step and max(step) < terms + at for at, step in enumerate(order))
    return is_timely and used == list(range(terms + len(order) - 1))


class Chain(Struct, eq=False):
    """The terms that go into one accumulator, step by step."""

    steps: list[list[int]]
    is_padded: bool = False
    """Whether a step of nothing but zeros ends it."""

    @property
    def terms(self) -> list[int]:
        return [term for step in self.steps for term in step]

    @property
    def is_one_term(self) -> bool:
        return len(self.steps) == 1 == len(self.steps[0])

    def runs(self, width: int) -> Runs:
        """A step of fewer than `width` terms ends its run."""
        runs: list[tuple[int, int]] = []
        for step in self.steps if width > 1 else [[it] for it in self.terms]:
            goes_on = runs and runs[-1][1] == step[0] and not (runs[-1][1] - runs[-1][0]) % width
            runs.append((runs.pop()[0] if goes_on else step[0], step[-1] + 1))
        return tuple(runs)


class Merge(Struct, eq=False):
    """A step that adds whole chains, or the results of other merges."""

    addends: list["Chain | Merge"]


def joined(addends: Sequence[Chain | Merge]) -> Chain | Merge:
    """A step that adds only single terms to a chain lengthens that chain."""
    singles = [it for it in addends if isinstance(it, Chain) and it.is_one_term]
    others = [it for it in addends if it not in singles]
    terms = sorted(it.steps[0][0] for it in singles)
    if not others:
        return Chain([terms])
    if len(others) == 1 and isinstance(others[0], Chain):
        others[0].steps.append(terms)
        return others[0]
    return Merge(list(addends))


def chained(terms: int, order: Order) -> Chain | Merge:
    sums: list[Chain | Merge] = [Chain([[it]]) for it in range(terms)]
    for step in order:
        sums.append(joined([sums[it] for it in step]))
    return sums[-1]


def taken_apart(top: Chain | Merge) -> tuple[list[Chain], Order]:
    """The chains, by their first terms, and the order in which they are merged."""
    nodes = [top]
    for node in nodes:
        nodes += node.addends if isinstance(node, Merge) else []
    chains = sorted((it for it in nodes if isinstance(it, Chain)), key=lambda chain: chain.steps)
    merges = [it for it in nodes if isinstance(it, Merge)]
    numbers = {id(it): number for number, it in enumerate([*chains, *merges])}
    steps = [[numbers[id(it)] for it in merge.addends] for merge in merges]
    return chains, canonical(len(chains), steps)


def drawing(terms: int, order: Order) -> Tree:
    """Level by level, for as many rows as fit. What is below them is summarised."""
    root = Tree("", [])
    level, rows = [(root, chained(terms, order))], 1
    while level:
        for tree, node in level:
            tree.label = _summary(node)
        merges = [(tree, it, _in_turn(it)) for tree, it in level if isinstance(it, Merge)]
        rows, level = rows + sum(len(addends) for *_, addends in merges), []
        for tree, merge, addends in merges if rows <= _MOST_ROWS else ():
            tree.label = "add" + f", {len(addends)} in turn" * (len(addends) > len(merge.addends))
            tree.branches = [Tree("", []) for _ in addends]
            level += zip(tree.branches, addends)
    return root


def _in_turn(merge: Merge) -> list[Chain | Merge]:
    """A run of merges that each add one chain to the last is one row."""
    addends, later = merge.addends, list[Chain | Merge]()
    while len(inner := [own for own in addends if isinstance(own, Merge)]) == 1:
        if len(addends) > 2 or len(inner[0].addends) > 2:
            break
        later += [own for own in addends if own is not inner[0]]
        addends = inner[0].addends
    return addends + later[::-1]


def _summary(node: Chain | Merge) -> str:
    terms, manner = sorted(term for chain in taken_apart(node)[0] for term in chain.terms), ""
    if isinstance(node, Chain) and len(terms) > 2:
        width = max(map(len, node.steps[1:] or node.steps))
        terms, manner = node.terms, " in turn" if width == 1 else f", {width} to a step"
    names = [str(term) for term in terms[:_MOST_NAMED]]
    if len(terms) > _MOST_NAMED:
        names[-1:] = ["...", str(terms[-1])]
    return f"{count(len(terms), 'term')}{manner}: {', '.join(names)}"
