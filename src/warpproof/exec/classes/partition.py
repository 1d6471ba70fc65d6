"""Picks representatives, one after the other, until each member is in a class or time is up."""

import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from warpproof.exec.classes.shifts import Conditions
from warpproof.ir.types import Lanes
from warpproof.runtime.budget import Budget

_FEWEST_CLASSES = 6
"""So many are tried, even where the rest is out of reach."""
_GOLDEN = 0.6180339887


class Group:
    """Members that may share a class. They are numbered from 0."""

    def __init__(self, number: int, size: int, first: int) -> None:
        self.number, self.rest, self._first = number, np.arange(size), first
        self._turns, self._largest = 0, 1

    def pick(self) -> int:
        """After the first comes the last, where ragged edges are, and then some from all over."""
        share = 1.0 if self._turns == 1 else self._turns * _GOLDEN % 1
        return self.rest.item(int(share * (len(self.rest) - 1))) if self._turns else self._first

    def take(self, conditions: Conditions) -> Lanes:
        """The representative's class, in order."""
        members = conditions.met_by(self.rest)
        assert conditions.representative in members
        self.rest = np.delete(self.rest, self.rest.searchsorted(members))
        self._turns, self._largest = self._turns + 1, max(self._largest, len(members))
        return members

    def give_up(self) -> None:
        self.rest = self.rest[:0]

    @property
    def classes_left(self) -> int:
        """If they are all as large as the largest so far."""
        return -(-len(self.rest) // self._largest)


def turns(
    groups: list[Group], seconds: float, budget: Budget
) -> Iterator[tuple[Group, Conditions]]:
    """The caller runs each representative, and has its group `take` the class."""
    waiting, started, done = deque(groups), time.monotonic(), 0
    while waiting:
        if not len((group := waiting.popleft()).rest):
            continue
        spent = time.monotonic() - started
        left = sum(it.classes_left for it in (group, *waiting)) * (done >= _FEWEST_CLASSES)
        if done > 1 and spent + spent / done * left > seconds:
            return
        yield group, Conditions(group.pick(), budget)
        waiting.append(group)
        done += 1
