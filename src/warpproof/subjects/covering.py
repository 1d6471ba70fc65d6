"""What a check by classes has built of its outputs, and how far that reaches."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from warpproof.check import obligations
from warpproof.check.context import Context
from warpproof.check.outputs import Members
from warpproof.check.subject import Execution
from warpproof.exec.classes.survey import Survey
from warpproof.findings import Finding, Reach, Stop
from warpproof.ir.types import Lanes
from warpproof.report import summary
from warpproof.tiles.cover import Cover
from warpproof.tiles.nodes import View


class Covering:
    def __init__(self, context: Context, surveys: list[Survey], elements: int) -> None:
        """For when both sides have run. So many elements are to be compared."""
        if context.record.doubt:
            raise Stop.of(context.record.doubt)
        self.context, self.surveys, self.covers = context, surveys, list[Cover]()
        safe = sum(it.total if it.is_in_bounds else it.covered for it in surveys)
        self.reach = Reach(sum(it.total for it in surveys), safe, elements, 0)
        context.report.reach = self.reach

    def built(
        self, name: str, views: Sequence[View], counts: bool = True
    ) -> tuple[Lanes, Lanes, Lanes] | None:
        """One tile of each class: its elements in order, and each side's cells and refs."""
        record = self.context.record
        self.covers.append(cover := Cover(record, views))
        record.budget.stage = lambda: (
            f"building a tile of each class of `{name}`, {len(cover.built):,} done"
        )
        cover.build()
        self.reach = replace(self.reach, covered=self.reach.covered + cover.covered * counts)
        if not cover.built:
            return None
        order = np.argsort(elements := np.concatenate([it.elements for it in cover.built]))
        cells = np.concatenate([it.cells for it in cover.built], axis=1)[:, order]
        refs = np.concatenate([it.refs for it in cover.built], axis=1)[:, order]
        return elements[order], cells, refs

    def concluded(self, execution: Execution) -> Execution:
        """With the classes, and with a doubt if some element or block has none."""
        obligations.discharge(self.context.record, self.context.prover)
        reach = self.context.report.reach = self.reach
        reasons, doubt = [*(it.doubt for it in self.surveys), *(it.gap for it in self.covers)], None
        if gap := next(filter(None, reasons), ""):
            doubt = Finding("unknown", summary.partly_proved(reach, gap, execution.compares))
            if not execution.pairs:
                raise Stop.of(doubt)
        members = [_members(it) for it in self.covers if it.built]
        classes = sum(len(it.built) for it in self.covers)
        coverage = replace(execution.coverage, classes=classes, represented=reach.covered)
        return replace(
            execution, coverage=coverage, if_proved=doubt or execution.if_proved, classes=members
        )


def _members(cover: Cover) -> list[Members]:
    return [
        Members(it.elements, it.starts, it.shifts, cover.order, partial(cover.numbered, it.pattern))
        for it in cover.built
    ]
