"""Host code at a size where only one block and one tile of each class can be built."""

from itertools import compress

from msgspec.structs import replace

import warpproof.frontend.torch.lazy.binding  # noqa: F401  (it registers its binding)
from warpproof.audit.auditor import Eager
from warpproof.check.context import Context
from warpproof.check.outputs import Output, Pair, settled
from warpproof.check.subject import Execution
from warpproof.exec.classes.survey import Survey
from warpproof.findings import Finding, Location, Stop, Witness
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.lazy.heap import LazyHeap
from warpproof.frontend.torch.lazy.host import LazyHost
from warpproof.ir.types import Lanes
from warpproof.launch.model import CALL_MARK
from warpproof.runtime.budget import Budget
from warpproof.subjects.contents import Contents, Deferred, Match
from warpproof.subjects.covering import Covering
from warpproof.subjects.traced import Traced
from warpproof.tiles.nodes import Layout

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
        context.record.is_by_classes = True
        execution = super().execute(context)
        return self._covering.concluded(execution)

    def _pairs(self, matches: list[Match]) -> list[Pair]:
        matches, picked = [it for it in matches if it.like.array.length], self.context.options.check
        counts = [not picked or it.like.array.name.rstrip(CALL_MARK) in picked for it in matches]
        elements = sum(it.like.array.length for it in compress(matches, counts))
        self._covering = Covering(self.context, self.surveys, elements)
        return list(filter(None, map(self._pair, matches, counts)))

    def _pair(self, match: Match, counts: bool) -> Pair | None:
        array = match.like.array
        sides = [_shaped(it, array.shape) for it in (match.reference, match.candidate)]
        if not (built := self._covering.built(array.name, [it.values for it in sides], counts)):
            return None
        outputs = [self._output(match.like, built[0], *it) for it in zip(sides, *built[1:])]
        return Pair(array, built[0], *outputs)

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


def _shaped(contents: Contents, shape: tuple[int, ...]) -> Deferred:
    """The sides may shape a parameter differently."""
    assert isinstance(contents, Deferred)
    if (view := contents.values).shape == shape:
        return contents
    if not view.is_whole:
        raise Stop("unknown", f"comparing `{contents.array.name}` needs every element built")
    return replace(contents, values=view.laid_out(Layout.plain(shape)))
