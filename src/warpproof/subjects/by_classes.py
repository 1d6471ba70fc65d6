"""Host code at a size where only one block and one tile of each class can be built."""

from functools import partial
from itertools import compress

import numpy as np
from msgspec.structs import replace

import warpproof.frontend.torch.lazy.launches  # noqa: F401  (it registers its binding)
from warpproof.audit.auditor import Eager
from warpproof.check import obligations
from warpproof.check.context import Context
from warpproof.check.outputs import Members, Output, Pair, settled
from warpproof.check.subject import Execution
from warpproof.exec.classes.survey import Survey
from warpproof.findings import Finding, Location, Reach, Stop, Witness
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.lazy.cover import Cover
from warpproof.frontend.torch.lazy.heap import LazyHeap
from warpproof.frontend.torch.lazy.host import LazyHost
from warpproof.frontend.torch.lazy.nodes import Layout
from warpproof.ir.types import Lanes
from warpproof.launch.model import CALL_MARK
from warpproof.report import summary
from warpproof.runtime.budget import Budget
from warpproof.subjects.contents import Contents, Deferred, Match
from warpproof.subjects.traced import Traced

_MOST_RUN = 1 << 18
"""With more elements of input and output, the audit does not run the reference's own code."""


class ByClasses(Traced):
    _heap_type, _host_type = LazyHeap, LazyHost

    @property
    def surveys(self) -> list[Survey]:
        return [
            it for host in self._hosts.values() if isinstance(host, LazyHost) for it in host.surveys
        ]

    def execute(self, context: Context) -> Execution:
        self.covers: list[Cover] = []
        context.record.is_by_classes = True
        execution = super().execute(context)
        reach, doubt = context.report.reach, None
        assert reach is not None
        if gap := self._gap():
            doubt = Finding("unknown", summary.partly_proved(reach, gap, execution.compares))
            if not execution.pairs:
                raise Stop.of(doubt)
        members = [_members(it) for it in self.covers if it.built]
        classes = sum(len(it.built) for it in self.covers)
        coverage = replace(execution.coverage, classes=classes, represented=reach.covered)
        return replace(
            execution, coverage=coverage, if_proved=doubt or execution.if_proved, classes=members
        )

    def _gap(self) -> str:
        reasons = [*(it.doubt for it in self.surveys), *(it.gap for it in self.covers)]
        return next(filter(None, reasons), "")

    def _pairs(self, matches: list[Match]) -> list[Pair]:
        context, surveys = self.context, self.surveys
        if context.record.doubt:
            raise Stop.of(context.record.doubt)
        matches = [it for it in matches if it.like.array.length]
        picked = context.options.check
        counts = [not picked or it.like.array.name.rstrip(CALL_MARK) in picked for it in matches]
        safe = sum(it.total if it.is_in_bounds else it.covered for it in surveys)
        elements = sum(it.like.array.length for it in compress(matches, counts))
        context.report.reach = reach = Reach(sum(it.total for it in surveys), safe, elements, 0)
        pairs = list(filter(None, map(self._pair, matches)))
        obligations.discharge(context.record, context.prover)
        covered = sum(it.covered for it in compress(self.covers, counts))
        context.report.reach = replace(reach, covered=covered)
        return pairs

    def _pair(self, match: Match) -> Pair | None:
        array, record = match.like.array, self.context.record
        sides = [_shaped(it, array.shape) for it in (match.reference, match.candidate)]
        self.covers.append(cover := Cover(record, [it.values for it in sides]))
        record.budget.stage = lambda: (
            f"building a tile of each class of `{array.name}`, {len(cover.built):,} done"
        )
        cover.build()
        if not cover.built:
            return None
        order = np.argsort(elements := np.concatenate([it.elements for it in cover.built]))
        cells = np.concatenate([it.cells for it in cover.built], axis=1)[:, order]
        refs = np.concatenate([it.refs for it in cover.built], axis=1)[:, order]
        outputs = [self._output(match.like, elements[order], *it) for it in zip(sides, cells, refs)]
        return Pair(array, elements[order], *outputs)

    def _output(
        self, like: Contents, indices: Lanes, side: Deferred, cells: Lanes, refs: Lanes
    ) -> Output:
        record, view = self.context.record, side.values
        values = Elements.stored(record.graph, refs, view.type).to(like.values.type).refs
        own = (side.unwritten + cells * view.node.width) * bool(side.unwritten)

        def writer(index: int) -> Location | None:
            return view.node.writer(cells.item(indices.searchsorted(index)))

        return settled(record, like.array, indices, values, own, writer)

    def _excuse(self, is_partial: bool) -> Finding | None:
        for survey in (it for it in self.surveys if not it.classes):  # it may have written anything
            return Finding("unknown", survey.doubt)
        return super()._excuse(is_partial)

    def _other_class(self, pairs: list[Pair]) -> Finding | None:
        if self.context.graph.is_bitwise and len(self.calls) > 1 and self.tuning.has_combinations:
            return Finding("unknown", "autotuners that may choose apart need every element built")
        return None

    def _lacking_kernel(self) -> Finding | None:
        found = super()._lacking_kernel()
        if not found and self.context.options.require_kernel and self.context.report.operators:
            message = "at this size, a kernel that only hands on PyTorch's result would go unseen"
            return Finding("unknown", message)
        return found

    def replayed(self, witness: Witness, budget: Budget) -> list[str] | None:
        return None

    def eager(self, pair: Pair, context: Context) -> Eager | None:
        is_small = self.examples.size + pair.array.length <= _MOST_RUN
        return super().eager(pair, context) if is_small else None


def _members(cover: Cover) -> list[Members]:
    return [
        Members(it.elements, it.starts, it.shifts, cover.order, partial(cover.numbered, it.pattern))
        for it in cover.built
    ]


def _shaped(contents: Contents, shape: tuple[int, ...]) -> Deferred:
    """The sides may shape a parameter differently."""
    assert isinstance(contents, Deferred)
    if (view := contents.values).shape == shape:
        return contents
    if not view.is_whole:
        raise Stop("unknown", f"comparing `{contents.array.name}` needs every element built")
    return replace(contents, values=view.laid_out(Layout.plain(shape)))
