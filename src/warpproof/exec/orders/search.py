"""Runs a launch that has strong accesses, as often as it takes to cover every order.

The first try takes all orders at once: whatever a poll reads may be anything. That is enough where
no thread acts on it. Otherwise the accesses wait for their turns, and each order has a run.
"""

import math
import time
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from msgspec import Struct

from warpproof.exec.orders import outcomes
from warpproof.exec.orders.parts import Parts
from warpproof.exec.orders.tree import Tree
from warpproof.exec.orders.turns import Turns
from warpproof.exec.plan import Plan, Refined
from warpproof.exec.record import Record
from warpproof.exec.storage.cells import Paged
from warpproof.findings import NO_ANSWERS, Finding, Location, Stop, count
from warpproof.ir.polls import Polls
from warpproof.ir.types import Lanes

State = TypeVar("State")
_SHARE_OF_TIME, _SECONDS_IF_DIFFERENT = 0.5, 3.0
_FEWEST_RUNS, _MOST_NODES = 4, 1 << 25


class Attempt(Struct, Generic[State]):
    """One run, on a copy of the memory. It is filled in as the run goes."""

    plan: Plan
    tree: Tree | None = None
    state: State | None = None
    storages: list[Paged] = []
    contested: set[Location] = set()
    turns: Turns | None = None
    before_end: Callable[[], None] = lambda: None
    """Called while the logs are still there."""


class Search(Generic[State]):
    def __init__(
        self, record: Record, polls: Polls, blocks: int, run: Callable[[Attempt[State]], None]
    ) -> None:
        """`blocks` is 0 unless they can all run together."""
        self.record, self.polls, self.blocks, self.run = record, polls, blocks, run
        self._doubt, self._start = record.doubt, record.mark()

    def _forget(self) -> Callable[[], None]:
        """Takes back what the runs have added to the record."""
        self.record.doubt = None
        return self.record.take_back(self._start)

    def result(self) -> State:
        try:
            attempt = self._best()
        finally:
            self.record.settle, self.record.doubt = None, self._doubt or self.record.doubt
        assert attempt.state is not None
        return attempt.state

    def _best(self) -> Attempt[State]:
        record, plan = self.record, Plan(self.polls)
        try:
            loose: Attempt[State] | None = self._at_once(plan)
        except Stop as end:
            if end.finding.verdict not in NO_ANSWERS or not self._has_guessed():
                raise
            if not self.blocks:
                raise
            loose = None
        if loose and (self._is_enough(loose) or not self.blocks):
            return loose
        doubt, put_back = record.doubt, self._forget()
        plan.turns = set(plan.loads | plan.atomics | plan.contested)
        try:
            ordered = self._in_order(plan)
            if not (loose and record.doubt and not doubt):
                return ordered
        except Stop as end:
            if not loose or end.finding.verdict not in NO_ANSWERS:
                raise
        put_back()
        record.doubt = doubt
        return loose

    def _has_guessed(self) -> bool:
        """Whether some value was taken as arbitrary, so that there may be no answer."""
        if has_guessed := self.record.varying.count > self._start.varying:
            self.record.suspect()
        return has_guessed

    def _at_once(self, plan: Plan) -> Attempt[State]:
        while True:
            self._forget()
            try:
                self.run(attempt := Attempt[State](plan))
            except Refined:
                continue
            if attempt.contested <= plan.contested:
                return attempt
            plan.contested |= attempt.contested
            plan.may_fold &= plan.contested.isdisjoint(self.polls.swaps)

    def _is_enough(self, attempt: Attempt[State]) -> bool:
        if not self._has_guessed():
            return True
        record, left = self.record, self.record.owed_since(self._start)
        left += [] if record.may_vary else [it.cells for it in attempt.storages]
        return not (record.doubt or any(record.varying.is_tainted(it).any() for it in left))

    def _in_order(self, plan: Plan) -> Attempt[State]:
        parts: Parts = Parts(self.blocks)
        division = None
        while True:
            self._forget()
            try:
                return self._every_order(Tree(plan, division if plan.may_part else None), parts)
            except _Joined as joined:
                division = joined.parts
            except Refined:
                parts, division = Parts(self.blocks), None

    def _every_order(self, tree: Tree, parts: Parts) -> Attempt[State]:
        record, started, nodes = self.record, time.monotonic(), self.record.graph.size
        first, runs = self._once(tree, parts), 1
        assert first.turns is not None
        visits, suspicions = len(record.visits), len(record.schedules or ())
        while tree.has_more and not record.doubt:
            spent, share = time.monotonic() - started, max(tree.share_done(), 1e-18)
            differs = any(it.witness for it in (record.schedules or [])[suspicions:])
            patience = min(
                _SHARE_OF_TIME * record.budget.remaining,
                _SECONDS_IF_DIFFERENT if differs else math.inf,
            )
            is_long = spent / share - spent > patience
            if (is_long and runs >= _FEWEST_RUNS) or record.graph.size - nodes > _MOST_NODES:
                self._give_up(first.turns, runs)
                break
            tree.advance()
            other, runs = self._once(tree, parts), runs + 1
            assert other.turns is not None
            del record.visits[visits:]
            what = (
                f"the order of the accesses at {first.turns.order.events[0].waiter.instr.location}"
            )
            for own, theirs in zip(first.storages, other.storages):
                outcomes.merge(
                    record, own, theirs, what, (first.turns.schedule, other.turns.schedule)
                )
        if record.doubt and first.turns.rivals.are_seated:
            raise tree.plan.unseat()
        return first

    def _give_up(self, turns: Turns, runs: int) -> None:
        first = turns.order.events[0].waiter
        message = f"its atomics have too many orders to search; {count(runs, 'order')} had no fault"
        advice = "Check a launch in which fewer threads contend, or raise --timeout."
        self.record.doubt = Finding(
            "unknown", message, (turns.order.line(first, "is one"),), advice
        )

    def _once(self, tree: Tree, parts: Parts) -> Attempt[State]:
        attempt = Attempt[State](tree.plan, tree)

        def divide() -> None:
            if not tree.plan.may_part or (tree.parts is None and not tree.has_more):
                return
            found = parts.after(attempt.storages)
            if tree.parts is None:
                tree.divide(found)
            elif not np.array_equal(found, tree.parts):
                raise _Joined(found)

        attempt.before_end = divide
        try:
            self.run(attempt)
        except Stop as end:
            if (turns := attempt.turns) is None or self.record.budget.remaining <= 0:
                raise
            turns.require_complete()
            raise turns.explained(end) from None
        return attempt


class _Joined(Exception):
    """Blocks that were taken to be apart have met."""

    def __init__(self, parts: Lanes) -> None:
        self.parts = parts
