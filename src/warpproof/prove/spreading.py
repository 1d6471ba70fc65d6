"""Settles many goals: a few one by one, and the rest as instances of those."""

from abc import ABC, abstractmethod

import numpy as np
from msgspec import Struct

from warpproof.findings import Witness
from warpproof.graph.build import Graph
from warpproof.ir.types import Lanes, Type
from warpproof.prove.transfer import Template
from warpproof.runtime.budget import Budget

_SPARSEST_ROW = 4
"""Where transfers closed more of a row than this to each proof, they will do for the next too."""
_FEWEST_FOR_PATTERNS, _TRIES_WITHOUT_PATTERNS = 16, 2
_MISSES_FORGIVEN = 8
_CHEAPEST_ALONE = 10
"""A proof that is so many times cheaper than its row's first is best transferred with the row."""


class Outcome(Struct):
    """All are proved if `position` is None. Otherwise that one differs, or has no answer."""

    proved: int
    is_open: Lanes
    """Which are not proved."""
    position: int | None = None
    witness: Witness | None = None
    reason: str = ""


class Spreading(ABC):
    """For any claim that stays true when other elements of the same inputs are put in."""

    def __init__(self, graph: Graph, budget: Budget) -> None:
        self.graph, self.budget, self.proved = graph, budget, 0
        self._work = 0
        """What the last goal cost."""
        self._tries_without_patterns = _TRIES_WITHOUT_PATTERNS
        self._misses = 0
        """The transfers since the last that closed a goal. Each costs the next more credit."""
        self._edition = 0
        """It changes when the graph's nodes are edited."""

    @abstractmethod
    def _settle(self, refs: list[int], type: Type) -> Witness | str | None:
        """None for a proof. Otherwise a witness, or why there is no answer."""

    def spread(
        self, goals: Lanes, type: Type, most_undecided: int = 1, is_open: Lanes | None = None
    ) -> Outcome:
        """`goals` has a column for each, with the refs that it is about."""
        is_open = np.ones(goals.shape[1], bool) if is_open is None else is_open
        self.proved = len(is_open) - int(is_open.sum())
        undecided: list[tuple[int, str]] = []
        is_undecided, is_stale = np.zeros((2, len(is_open)), bool)
        row_costs: list[int] = []
        # Each kind of transfer may lose only as much work as proofs have taken.
        credit = credit_of_rows = credit_in_row = row_start = period = position = 0

        def end_row(length: int) -> None:
            nonlocal credit, credit_of_rows
            credit_of_rows += sum(row_costs)
            is_proved_here = not (undecided or is_stale[row_start : row_start + length].any())
            if (
                1 < len(row_costs) > length / _SPARSEST_ROW
                and is_proved_here
                and credit_of_rows > 0
            ):
                saved = self._transfer(goals, is_open, row_start, length, sum(row_costs))[0]
                credit, credit_of_rows = credit + saved, credit_of_rows + saved

        while len(undecided) < most_undecided:
            if (position := _next_open(is_open, position)) == len(is_open):
                break
            if period and position >= row_start + period:
                end_row(period)
                period, row_costs = 0, []
                continue
            edition = self._edition
            answer = self._settle(goals[:, position].tolist(), type)
            if isinstance(answer, Witness):
                return Outcome(self.proved, is_open | is_undecided, position, answer)
            if self._edition != edition:  # a proof transfers only on the graph that it was made on
                row_costs, is_stale = [], ~is_open
            before = is_open if answer is None else is_open.copy()
            is_open[position], cost = False, self._work
            if answer is not None:  # its instances have no answer either, so they need no look
                undecided.append((position, answer))
                self._transfer(goals, is_open, position, 1, cost, is_proved=False)
                is_undecided |= before & ~is_open
                continue
            self.proved += 1
            # Elements of one row share most of their work, so a costly proof starts a new row.
            # The row before may then transfer whole, where its elements one by one could not.
            if not row_costs or (not period and cost > 0.8 * row_costs[0]):
                end_row(position - row_start)
                row_start, row_costs, credit_in_row, period = position, [], 0, 0
            row_costs.append(cost)
            if period and cost * _CHEAPEST_ALONE < row_costs[0]:
                if (credit_in_row := credit_in_row + cost) > 0:
                    credit_in_row += self._transfer(goals, is_open, position, 1, cost)[0]
            elif (credit := credit + cost) > 0:
                saved, step = self._transfer(goals, is_open, position, 1, cost)
                credit += saved
                period = step if position == row_start and step > 1 else period
        if undecided:
            position, reason = undecided[0]
            return Outcome(self.proved, is_open | is_undecided, position, None, reason)
        return Outcome(self.proved, is_open)

    def _transfer(
        self,
        goals: Lanes,
        is_open: Lanes,
        start: int,
        length: int,
        worth: int,
        is_proved: bool = True,
    ) -> tuple[int, int]:
        """Closes later runs of goals that are instances of this run.

        Gives the work saved, and how many runs later the first of them is, or 0.
        """
        whole_runs = (len(is_open) - start) // length
        flags = is_open[start : start + whole_runs * length].reshape(-1, length)
        runs = np.flatnonzero(flags.any(axis=1))
        if not len(runs) or flags[0].any():
            return 0, 0
        columns = goals[:, start : start + whole_runs * length].reshape(len(goals), -1, length)
        roots, others = columns[:, 0].ravel().tolist(), columns.swapaxes(1, 2)

        def close(template: Template, runs: Lanes) -> tuple[int, int]:
            width, saved, step = template.first_width, 0, 0
            while len(runs):
                tried, runs, width = runs[:width], runs[width:], 8 * width
                matched = tried[
                    template.matches(others[..., tried].reshape(len(roots), -1), self.budget)
                ]
                self.proved += int(flags[matched].sum()) * is_proved
                flags[matched] = False
                saved += worth * len(matched)
                step = step or int(matched[:1].sum())
                if saved < template.cost or not len(matched):
                    break
            return saved - template.cost, step

        by_vectors = len(runs) >= _FEWEST_FOR_PATTERNS
        quick = Template(self.graph, roots, len(runs), by_vectors=by_vectors)
        (saved, step), runs = close(quick, runs), np.flatnonzero(flags.any(axis=1))
        # Patterns miss an instance that is more than a shift.
        if quick.has_patterns and len(runs) and self._tries_without_patterns:
            more, other = close(Template(self.graph, roots, len(runs)), runs)
            self._tries_without_patterns -= more < 0
            saved, step = saved + more, min(step, other) or step or other
        self._misses = 0 if step else self._misses + 1
        return saved * (1 + self._misses // _MISSES_FORGIVEN), step


def _next_open(is_open: Lanes, position: int) -> int:
    rest = is_open[position:]
    step = int(rest.argmax()) if len(rest) else 0
    return position + step if len(rest) and rest[step] else len(is_open)
