"""The choices that runs make, searched depth first.

Blocks that share no cell form separate *parts*. Each part has a path of its own, and one run takes
the next path of each, so the runs are as many as the largest part needs.
"""

from collections import defaultdict

from msgspec import Struct

from warpproof.exec.plan import Plan, Refined
from warpproof.ir.types import Lanes


class Choice(Struct, eq=False):
    block: int
    options: int
    taken: int = 0
    may_wait: bool = False
    """Whether a later access could have come first. Waiting for one is then the last option."""

    @property
    def waits(self) -> bool:
        return self.taken == self.options

    @property
    def count(self) -> int:
        return self.options + self.may_wait


class Tree:
    def __init__(self, plan: Plan, parts: Lanes | None = None) -> None:
        self.plan, self.parts = plan, parts
        self._paths: dict[int, list[Choice]] = defaultdict(list)
        self._depths: dict[int, int] = defaultdict(int)
        self.is_first = True
        self._finished: set[int] = set()
        self._repeating: set[int] = set()
        """The parts whose current run an earlier one has covered."""

    def _part(self, block: int) -> int:
        return 0 if self.parts is None else self.parts.item(block)

    def choose(self, block: int, options: int) -> Choice:
        part = self._part(block)
        if part in self._finished or part in self._repeating:
            return Choice(block, options)
        path, depth = self._paths[part], self._depths[part]
        self._depths[part] += 1
        if depth == len(path):
            path.append(Choice(block, options))
        elif (path[depth].block, path[depth].options) != (block, options):
            assert self.plan.may_part, "a run with the same choices went otherwise"
            self.plan.may_part = False
            raise Refined
        return path[depth]

    def repeats(self, block: int) -> None:
        self._repeating.add(self._part(block))

    @property
    def has_more(self) -> bool:
        return any(it.taken + 1 < it.count for path in self._paths.values() for it in path)

    def divide(self, parts: Lanes) -> None:
        """After the first run."""
        self.parts, choices = parts, self._paths.pop(0)
        for choice in choices:
            self._paths[self._part(choice.block)].append(choice)

    def share_done(self) -> float:
        """Of the largest part's runs, were its tree as even as the current path suggests."""
        shares = [1.0]
        for path in filter(None, self._paths.values()):
            share = 1.0
            for choice in reversed(path):
                share = (choice.taken + share) / min(choice.count, 1 << 60)
            shares.append(share)
        return min(shares)

    def advance(self) -> None:
        for part, path in self._paths.items():
            while path and path[-1].taken + 1 == path[-1].count:
                path.pop()
            if path:
                path[-1].taken += 1
            else:
                self._finished.add(part)
        self.is_first = False
        self._depths.clear()
        self._repeating.clear()
