"""Excuses a spare thread's read of global memory that races, if its value goes nowhere.

Where a tile has fewer elements than a block has threads, Triton has several threads load each
element, and only one store it. So the side runs again with such reads giving an undefined value,
which stands for whatever they may see. The race is reported if that value is ever used.
"""

from collections.abc import Callable, Iterable

import numpy as np

from warpproof.exec.record import Record
from warpproof.exec.storage.cells import Paged
from warpproof.findings import Finding, Location, Stop
from warpproof.graph.refs import INDEX_BITS, INDEX_MASK, REFS, Value, origin_of
from warpproof.graph.traversal import walk
from warpproof.graph.undefined import Poison
from warpproof.ir.instructions import Load
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes

Site = tuple[str, Location]
"""An array's name, and a load."""
MOST_THREADS = 1 << (63 - INDEX_BITS)
_MOST_RUNS = 16


def keys_of(threads: Lanes, offsets: Value) -> Lanes:
    keys: Lanes = threads << INDEX_BITS | offsets
    return keys


def _dead_loads(program: Program) -> set[Location]:
    """No thread needs these, so none is spare: they are there for the sake of the access."""
    instructions = [it for block in program.blocks for it in (*block.body, block.last)]
    used = {register for it in instructions for register in it.operands}
    return {
        it.location for it in instructions if isinstance(it, Load) and used.isdisjoint(it.results)
    }


class ReadsRace(Stop):
    """A race of which every pair found so far is a write, and a copy of the writer's own read."""

    def __init__(
        self, finding: Finding, reads: list[tuple[Site, int]], of: Callable[[int], Finding]
    ):
        super().__init__(finding.verdict, finding.message)
        self.finding, self.reads, self.finding_of = finding, reads, of


class BenignRaces:
    """Those of one side. They are told apart by launch, load, thread and address."""

    def __init__(self, record: Record) -> None:
        self.record, self.launch = record, 0
        self._races: list[ReadsRace] = []
        self._numbers: dict[tuple[int, Site], dict[int, int]] = {}
        self._findings: list[tuple[ReadsRace, int]] = []

    def __bool__(self) -> bool:
        return bool(self._races)

    def try_without(self, end: Stop, program: Program) -> None:
        """Returns if the side should run again. Otherwise it raises what should be reported."""
        if (
            not isinstance(end, ReadsRace)
            or len(self._races) == _MOST_RUNS
            or {load for (_, load), _ in end.reads} & _dead_loads(program)
        ):
            is_another_race = end.finding.verdict == "race" and len(end.finding.events) == 2
            raise Stop.of(
                self._races[0].finding if self and not is_another_race else end.finding, end.witness
            )
        if not self:
            graph = self.record.graph
            self._first = graph.add_origin("race", self._describe)
            self._poison = Poison(graph, origin_of(self._first))
        end.__context__ = end.__traceback__ = None  # or they would keep the caller's tensors alive
        self._races.append(end)
        for at, (site, key) in enumerate(end.reads):
            self._numbers.setdefault((self.launch, site), {})[key] = len(self._findings)
            self._findings.append((end, at))

    def _finding(self, number: int) -> Finding:
        race, at = self._findings[number]
        return race.finding_of(at)

    def _describe(self, number: int) -> str:
        return f"a read that races, of {self._finding(number).message}"

    def refs(self, site: Site, threads: Lanes, offsets: Value) -> Lanes | None:
        """For each access, what it gives if it is one of these reads, and else 0."""
        if (numbers := self._numbers.get((self.launch, site))) is None:
            return None
        found = np.array([numbers.get(it, -1) for it in keys_of(threads, offsets).tolist()], REFS)
        return np.where((found < 0) | (threads >= MOST_THREADS), 0, self._first + found)

    def check(self, storages: Iterable[object]) -> None:
        """Raises the race of a read whose value has reached global memory."""
        for storage in storages if self else ():
            if (
                isinstance(storage, Paged)
                and (used := self._poison.is_tainted(storage.cells)).any()
            ):
                leaves = walk(self.record.graph.parts, [storage.cells.item(used.argmax())])[1]
                culprit = min(it for it in leaves if origin_of(it) == origin_of(self._first))
                raise Stop.of(self._finding(culprit & INDEX_MASK))

    def warn(self) -> None:
        if self:
            first, second = (
                f"{it.action} at {it.location}" for it in self._races[0].finding.events
            )
            self.record.assume("a load that races has no effect but its value")
            self.record.warnings[
                f"A read races with a write, but its value is never used: {first}, and {second}."
            ] = None
