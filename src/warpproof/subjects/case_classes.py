"""A case at a size where only one block and one tile of each class can be built."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from warpproof.check.context import Context
from warpproof.check.outputs import Pair, settled
from warpproof.check.subject import Execution
from warpproof.exec.classes.survey import Survey
from warpproof.findings import Finding, Witness
from warpproof.launch.model import Array
from warpproof.subjects.covering import Covering
from warpproof.subjects.launches import CaseLaunches, Role
from warpproof.tiles.launches import Stores, launched
from warpproof.tiles.nodes import Counting, Filled, Fixed, Layout, Node, View

if TYPE_CHECKING:
    from warpproof.simulator.execution import Job


class CaseByClasses(CaseLaunches):
    def execute(self, context: Context) -> Execution:
        context.record.is_by_classes, self._surveys = True, list[Survey]()
        execution = super().execute(context)
        lost = (Finding("unknown", it.doubt) for it in self._surveys if not it.classes)
        return self._covering.concluded(replace(execution, if_different=next(lost, None)))

    def _run(self) -> list[Pair]:
        case, first = self.case, {it.name: self._initial(it) for it in self.case.arrays}
        roles: list[Role] = ["reference", "candidate"] if case.reference else ["candidate"]
        sides = [self._after(role, dict(first)) for role in roles]
        arrays = self.arrays if case.check is not None else case.arrays
        written = [it for it in arrays if any(own[it.name] is not first[it.name] for own in sides)]
        self._covering = Covering(self.context, self._surveys, sum(it.length for it in written))
        pairs = (self._pair(it, [own[it.name] for own in (sides[0], sides[-1])]) for it in written)
        return list(filter(None, pairs))

    def _initial(self, array: Array) -> Node:
        if array.name in self._inputs.firsts:
            return Counting(array.length, array.width, self._inputs.firsts[array.name])
        if array.kind == "zeros":
            return Filled(array.length, array.width, 0)
        return Fixed(array.length, array.width, self._inputs.contents[array.name])

    def _after(self, role: Role, nodes: dict[str, Node]) -> dict[str, Node]:
        """What each array holds once a side has run."""
        name, inputs = self._start(role), self._inputs
        for program, launch in self._sides[role]:
            done = launched(self.record, inputs, program, launch, name, dict(nodes), inputs.types)
            self._surveys.append(done.survey)
            nodes |= {it: Stores(done, it) for it in done.survey.written}
        return nodes

    def _pair(self, array: Array, nodes: list[Node]) -> Pair | None:
        self.context.report.side = None
        type = self._inputs.types[array.name]
        views = [View(it, Layout.plain(array.shape), type) for it in nodes]
        if not (built := self._covering.built(array.name, views)):
            return None
        indices, _, refs = built
        own = (indices + self._inputs.firsts.get(array.name, 0)) * (array.kind == "out")
        outputs = (
            settled(self.record, array, indices, values, own, node.writer)
            for node, values in zip(nodes, refs)
        )
        return Pair(array, indices, *outputs)

    def jobs(self, witness: Witness) -> "tuple[Job, Job] | None":
        return None

    def again(self) -> "CaseByClasses":
        return CaseByClasses(self.case, self.kernels)
