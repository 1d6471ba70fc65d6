"""A launch whose blocks are sorted into classes at once, and run when their stores are needed."""

from functools import cache, partial

import numpy as np
from msgspec.structs import replace

from warpproof.exec.classes.owners import runs_of
from warpproof.exec.classes.shifts import Index, Shift, on_distinct
from warpproof.exec.classes.survey import BlockClass, Survey
from warpproof.exec.record import Obligation, Record
from warpproof.exec.setup.inputs import Inputs
from warpproof.exec.storage.cells import Contents, Paged
from warpproof.findings import Finding, Location, Stop
from warpproof.graph.arrays import distinct
from warpproof.graph.build import Graph
from warpproof.graph.refs import REFS
from warpproof.graph.store import Source
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes, Type
from warpproof.launch.model import Array, Launch
from warpproof.runtime.budget import Budget
from warpproof.tiles.in_bounds import prove_in_bounds
from warpproof.tiles.nodes import Counting, Leaf, Node, Read, Step, Tiles

_LONGEST_TILE = 1024
_SHARE_OF_THE_TIME = 1 / 3


class Launched:
    def __init__(self, survey: Survey, before: dict[str, Node]) -> None:
        self.survey, self.before = survey, before
        self._classes = np.zeros(survey.total, np.int32)
        self._stored: dict[int, dict[str, Lanes]] = {}
        """For each block that has run on the real contents, its refs in each array."""
        for number, own in enumerate(survey.classes):
            self._classes[own.blocks] = number
            if self.reads_only_leaves(own):
                self._stored[own.representative] = {k: it.refs for k, it in own.writes.items()}

    def reads_only_leaves(self, own: BlockClass) -> bool:
        return all(isinstance(self.before[name], Leaf) for name in own.reads)

    def by_class(self, blocks: Lanes) -> list[tuple[BlockClass, Lanes]]:
        """With the blocks' positions in it."""
        numbers, classes = self._classes[blocks], self.survey.classes
        return [
            (classes[it], classes[it].blocks.searchsorted(blocks[numbers == it]))
            for it in distinct(numbers).tolist()
        ]

    def stored(self, blocks: Lanes, name: str, read: Read) -> tuple[Lanes, Lanes]:
        """The cells of one array that these blocks write, and their refs."""
        if fresh := [it for it in blocks.tolist() if it not in self._stored]:
            contents: dict[str, Contents] = {k: partial(read, it) for k, it in self.before.items()}
            side = self.survey.run(self.survey.inputs.holding(contents), fresh)
            for own, members in self.by_class(np.array(fresh)):
                for array in own.writes:
                    storage, cells = side.arrays[array], _written(own, members, array)
                    assert isinstance(storage, Paged)
                    rows = storage.elements(cells.ravel()).reshape(cells.shape)
                    for block, refs in zip(own.blocks[members].tolist(), rows):
                        self._stored.setdefault(block, {})[array] = refs
        groups = self.by_class(blocks)
        return (
            np.concatenate([_written(*it, name).ravel() for it in groups]),
            np.concatenate(
                [self._stored[it][name] for own, at in groups for it in own.blocks[at].tolist()]
            ),
        )


def _written(own: BlockClass, members: Lanes, name: str) -> Lanes:
    cells: Lanes = own.shifts[name][members, None] + own.writes[name].elements
    return cells


class Stores(Node):
    """An array as a launch leaves it."""

    def __init__(self, launched: Launched, name: str) -> None:
        super().__init__(launched.before[name].length, launched.before[name].width)
        self._launched, self._survey, self._name = launched, launched.survey, name
        self._before, self.has_launches = launched.before[name], True
        self._order = cache(lambda own: np.argsort(own.shifts[name], kind="stable"))

    def step(self, at: Index) -> Step:
        survey, launched = self._survey, self._launched
        if not (survey.are_independent and self._name in survey.owners):
            raise Stop("unknown", survey.doubt)
        owners = survey.owners[self._name].of(at.values)
        is_kept, blocks = owners < 0, distinct(owners[owners >= 0])
        needs, work = [(self._before, self._kept(at[is_kept]))], 0
        for own, members in launched.by_class(blocks):
            work += (
                own.nodes * len(members) * (not launched.reads_only_leaves(own) or len(members) > 1)
            )
            for name, shift in self._shifts(own, members, at).items():
                node = launched.before[name]
                cells = own.reads[name][: 1 if isinstance(node, Leaf) else None]
                needs.append(
                    (node, Index(own.shifts[name][members, None] + cells, shift, at.conditions))
                )

        def compute(read: Read) -> Lanes:
            refs = np.empty(len(is_kept), REFS)
            refs[is_kept] = read(self._before, at.values[is_kept])
            if len(blocks):
                cells, stored = launched.stored(blocks, self._name, read)
                order = np.argsort(cells, kind="stable")
                refs[~is_kept] = stored[
                    order[cells.searchsorted(at.values[~is_kept], sorter=order)]
                ]
            return refs

        return Step(needs, compute, work)

    def _kept(self, at: Index) -> Index:
        """For cells that no block writes."""
        if at.values.size:
            if self._survey.doubt:
                raise Stop("unknown", self._survey.doubt)
            owners, (starts, ends) = self._survey.owners[self._name], runs_of(at.values)

            def is_written(column: Lanes) -> Lanes:
                return np.asarray(owners.are_touched(starts + column, ends + column).any(axis=1))

            check = on_distinct(is_written, len(starts))
            at.conditions.pin(at.conditions.derived((self, "kept"), check, at.shift))
        return at

    def _shifts(self, own: BlockClass, members: Lanes, at: Index) -> dict[str, Shift]:
        """As the cells shift, other members write them. Gives how the reads of those shift."""
        written, order = own.shifts[self._name], self._order(own)

        def partners(column: Lanes, among: Lanes) -> Lanes:
            found: Lanes = order.take(
                written.searchsorted(written[among] + column, sorter=order), mode="clip"
            )
            return found

        def are_unlike(column: Lanes) -> Lanes:
            others = partners(column, members)
            found: Lanes = (written[others] != written[members] + column).any(axis=1)
            for shifts in (own.shifts[name] for name in own.reads):
                found |= np.ptp(shifts[others] - shifts[members], axis=1) != 0
            return found

        def change(shifts: Lanes, amounts: Lanes) -> Lanes:
            found: Lanes = shifts[partners(amounts, members[:1])] - shifts[members[0]]
            return found

        derived = at.conditions.derived
        at.conditions.pin(derived((self, own), on_distinct(are_unlike, len(members)), at.shift))
        return {
            name: derived((self, own, name), partial(change, own.shifts[name]), at.shift)
            for name in own.reads
        }

    def tiles(self) -> list[Tiles] | None:
        survey, name = self._survey, self._name
        if not (survey.are_independent and name in survey.owners):
            return None
        if earlier := self._tiles_handed_on():
            return earlier
        found = [
            Tiles(
                it.writes[name].elements,
                it.shifts[name],
                int(it.blocks.searchsorted(it.representative)),
            )
            for it in survey.classes
            if name in it.writes
        ]
        return found if survey.doubt else found + _of_runs(*survey.owners[name].gaps(self.length))

    def _tiles_handed_on(self) -> list[Tiles] | None:
        """If it goes element by element over what larger blocks wrote, theirs suit it better."""
        first = self._survey.classes[0]
        for name, cells in first.reads.items() if self._name in first.writes else ():
            node, written = self._launched.before[name], first.writes[self._name].elements
            is_in_step = np.array_equal(first.shifts[name], first.shifts[self._name])
            is_in_step &= np.array_equal(cells, written) and node.length == self.length
            if is_in_step and (found := node.tiles()) and len(found[0].pattern) > len(written):
                return None if self._survey.doubt else found
        return None

    def writer(self, cell: int) -> Location | None:
        if (block := self._survey.owners[self._name].of(np.array([cell]))) < 0:
            return self._before.writer(cell)
        ((own, (member,)),) = self._launched.by_class(block)
        return own.writes[self._name].writer(cell - own.shifts[self._name].item(member))


def _of_runs(starts: Lanes, ends: Lanes) -> list[Tiles]:
    whole, rest = np.divmod(ends - starts, _LONGEST_TILE)
    steps = np.arange(whole.sum()) - np.repeat(np.cumsum(whole) - whole, whole)
    found = [Tiles(np.arange(_LONGEST_TILE), np.repeat(starts, whole) + steps * _LONGEST_TILE)]
    found += [Tiles(np.arange(it), ends[rest == it] - it) for it in distinct(rest).tolist() if it]
    return [it for it in found if len(it.starts)]


def launched(
    record: Record,
    inputs: Inputs,
    program: Program,
    launch: Launch,
    role: str,
    before: dict[str, Node],
    types: dict[str, Type],
) -> Launched:
    """Sorts its blocks. `before` has what each array holds, and `types` those of all but leaves."""
    if launch.has_rivals or launch.is_dependent:
        raise Stop("unknown", "launches that may overlap need every block run")
    contents = {
        name: it.refs
        if isinstance(it, Leaf)
        else _any(record.graph, inputs.arrays[name], types[name])
        for name, it in before.items()
    }
    ties = {
        name: it.first if isinstance(it, Counting) else None
        for name, it in before.items()
        if isinstance(it, Leaf) and it.moves_as_one
    }
    survey = Survey(record, inputs.holding(contents), program, launch, role, ties)
    known = len(record.obligations)
    survey.take(record.budget.remaining * _SHARE_OF_THE_TIME)
    if survey.covered < survey.total:
        seconds = max(record.budget.remaining * _SHARE_OF_THE_TIME, 1e-3)
        survey.is_in_bounds = prove_in_bounds(survey, Budget(seconds, record.budget.max_memory))
    result = Launched(survey, before)
    if survey.covered < survey.total or not all(map(result.reads_only_leaves, survey.classes)):
        record.obligations[known:] = map(_without_verdict, record.obligations[known:])
    return result


def _any(graph: Graph, array: Array, type: Type) -> Contents:
    """What has yet to be computed may be anything."""
    source = Source(f"{array.name}.any", type, array.length, array.element, is_bounded=False)
    first = cache(partial(graph.add_source, source))
    return lambda cells: first() + cells


def _without_verdict(obligation: Obligation) -> Obligation:
    """Its fault may need values that the earlier work never gives."""

    def finding(at: int) -> Finding:
        fault = obligation.finding(at)
        message = f"on some contents of its arrays, a kernel is `{fault.verdict}`: {fault.message}"
        return Finding("unknown", message, fault.events)

    return replace(obligation, finding=finding)
