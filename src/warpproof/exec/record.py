"""What a run learns besides its outputs: its assumptions, and the questions it leaves open."""

import math
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from msgspec import Struct

from warpproof.exec.batch import Batch
from warpproof.exec.simulation import Simulation
from warpproof.findings import Event, Finding, Location, Stop, Witness
from warpproof.graph.build import Graph
from warpproof.graph.refs import CLOSED, REFS, Value, is_input, source_of
from warpproof.graph.traversal import walk
from warpproof.graph.undefined import Poison
from warpproof.graph.value_numbering import ValueNumbering
from warpproof.graph.varying import Varying
from warpproof.ir.instructions import Instr
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes
from warpproof.launch.model import Array
from warpproof.runtime.budget import Budget


class Obligation(Struct):
    """There is a fault if one of the conditions can hold, and with it the values can differ."""

    conditions: Lanes
    finding: Callable[[int], Finding]
    """Takes the position of the condition."""
    values: tuple[Lanes, Lanes] | None = None
    bits: int = 0


class Gather(Struct):
    """Accesses at offsets that depend on the inputs. Their bounds are checked later."""

    name: str
    size: int
    """Of the array, in bytes."""
    width: int
    """Of one of its elements."""
    total: int
    """Of one read."""
    alignment: int
    base: int
    offsets: Lanes
    paths: Lanes
    event: Callable[[int], Event]
    """Takes a read's position."""
    missed: Lanes | None = None
    """When each goes to a cell that was not listed for it, as only a wrapped offset can."""


class Suspicion(Struct):
    """Two schedules that may leave different values, with inputs on which they do."""

    schedules: tuple[str, ...]
    witness: Witness | None


class Mark(Struct):
    """How much a record held at some time."""

    obligations: int
    gathers: int
    visits: int
    varying: int


def _unalike(left: Lanes, right: Lanes, bits: int) -> tuple[Lanes, None]:
    return left != right, None


class Provenance(Struct):
    instruction: Instr
    batch: Batch
    lanes: Lanes
    results: list[Value]
    """Or what a store stored."""
    launch: int


def find_provenance(
    steps: list[Provenance], ref: int, lane: int | None = None
) -> tuple[Provenance, int] | None:
    """The first step that has the ref among its results, and its lane."""
    for step in steps:
        for value in step.results:
            holds = value == ref if type(value) is int else value.view(REFS) == ref
            if np.any(holds):
                lanes = step.lanes[np.broadcast_to(holds, len(step.lanes))]
                if lane is None or lane in lanes:
                    return step, int(lanes[0]) if lane is None else lane
    return None


class Fault(Exception):
    """Some lanes cannot go on. Under a path condition, that matters only if they can get here."""

    def __init__(self, lanes: Lanes, finding: Callable[[int], Finding]) -> None:
        self.lanes, self.finding = lanes, finding

    def on_paths(self, lanes: Lanes, paths: Lanes) -> Obligation:
        """Raises the fault if it is certain. Otherwise the prover must show that it is not."""
        if (paths == 1).any():
            raise Stop.of(self.finding(int(lanes[np.argmax(paths == 1)])))
        return Obligation(paths, lambda at: self.finding(int(lanes[at])))


class Dropped(Exception):
    """The threads need not go on, since they would only repeat what other paths have done."""


class Record:
    def __init__(self, graph: Graph, budget: Budget, simulation: Simulation | None = None) -> None:
        self.graph, self.budget, self.simulation = graph, budget, simulation
        self.provenance: list[Provenance] | None = None
        """If a list, each step of a symbolic run adds what it computed or loaded."""
        self.poison, self.shapes = Poison(graph), ValueNumbering(graph)
        self.varying = Varying(graph)
        self.obligations: list[Obligation] = []
        self.gathers: list[Gather] = []
        self.doubt: Finding | None = None
        """Why this one schedule may not speak for all. A fault found later is still reported."""
        self.visits: list[tuple[str, Program, list[int]]] = []
        """For each launch, its side, and how many threads went through each block."""
        self.pointers: dict[tuple[object, ...], tuple[Program, dict[int, Array]]] = {}
        """The candidate's kernels, each with the arrays that its parameters point into."""
        self.is_to_be_repeated = False
        """Whether the run stopped only for what a second run will have."""
        self.needed: set[str] = set()
        """The inputs for whose values the run stopped, if it did."""
        self.unordered: Finding | None = None
        """For a comparison of bits: two float atomics that may come in either order."""
        self.library: dict[int, str] = {}
        """For the same: the nodes that PyTorch's operators gave, each with which one and how."""
        self.operators: list[tuple[int, int, Location]] = []
        """With `provenance`: for each of PyTorch's, the range of its nodes, and its line."""
        self.checks_floats = self.has_float_atomics = False
        self.lists_cells = False
        """Whether an address from the inputs may become an access to each cell that it can be."""
        self.on_index: Callable[[int], None] = lambda _: None
        """Is told of each such address or index."""
        self.may_vary = False
        """Whether outputs may depend on the order of threads, since nothing is compared."""
        self.schedules: list[Suspicion] | None = None
        """A list once the order of threads has kept a check from an answer."""
        self.settle: Callable[[Lanes], Lanes] | None = None
        """Gives refs with no tickets in them, while a launch has any."""
        self.unproved: Callable[[Lanes, Lanes, int], tuple[Lanes, Witness | None]] = _unalike
        """Asks a prover which values of so many bits are not known to be equal."""
        self.skipped = graph.add_origin(
            "unknown", lambda _: "what a block outside --blocks may write"
        )
        self.unplanned = graph.add_origin("unknown", lambda _: "an element that was not built")
        self.is_by_classes = False
        """Whether some blocks ran for others, so that `visits` says little."""
        self.most_nodes = math.inf
        """A launch that is on its way to making more gives up."""
        self.stored_alike: set[str] = set()
        """The arrays and variables that have a note of stores of one value."""
        self.assumptions: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.notes: dict[str, None] = {}

    def continued(self, budget: Budget) -> "Record":
        """A copy that takes further remarks of its own."""
        other = copy(self)
        other.budget, other.assumptions = budget, dict(self.assumptions)
        other.warnings, other.notes = dict(self.warnings), dict(self.notes)
        return other

    def mark(self) -> Mark:
        return Mark(len(self.obligations), len(self.gathers), len(self.visits), self.varying.count)

    def take_back(self, mark: Mark) -> Callable[[], None]:
        """Forgets the questions that were left since. Gives what puts them back."""
        lists: list[list[Any]] = [self.obligations, self.gathers, self.visits]
        lengths = mark.obligations, mark.gathers, mark.visits
        taken = [own[length:] for own, length in zip(lists, lengths)]

        def put_back(some: list[list[Any]] = taken) -> None:
            for own, length, items in zip(lists, lengths, some):
                own[length:] = items

        put_back([[], [], []])
        return put_back

    def owed_since(self, mark: Mark) -> list[Lanes]:
        """The refs in those questions."""
        obligations = self.obligations[mark.obligations :]
        owed = [refs for it in obligations for refs in (it.conditions, *(it.values or ()))]
        return owed + [
            refs for it in self.gathers[mark.gathers :] for refs in (it.offsets, it.paths)
        ]

    def assume(self, text: str) -> None:
        self.assumptions[text] = None

    def doubts(self, message: str, *events: Event) -> None:
        self.doubt = self.doubt or Finding("unknown", message, events)

    def suspect(self, *suspicions: Suspicion) -> None:
        """Asks for a search of schedules on concrete values, should there be no answer."""
        self.schedules = [*(self.schedules or ()), *suspicions]

    def fault(self, finding: Finding) -> None:
        """Raises it. But a concrete run goes on after a race, to show what comes of it."""
        if self.simulation is None or finding.verdict != "race":
            raise Stop.of(finding)
        self.simulation.race = self.simulation.race or finding

    def fault_if(self, conditions: Lanes, finding: Callable[[int], Finding]) -> None:
        """Leaves to the prover what is not certain."""
        if (is_certain := conditions == 1).any():
            self.fault(finding(int(is_certain.argmax())))
        elif conditions.any():
            self.obligations.append(Obligation(conditions, finding))

    def undefined_finding(self, culprit: int, use: str, *events: Event) -> Finding:
        verdict, what = self.graph.explain(culprit)
        return Finding(verdict, f"{use} depends on {what}", events)

    def defined(
        self, value: Value, lanes: Lanes, path: Value, use: str, who: Callable[[int], Event]
    ) -> Value:
        """The value with nothing undefined left in it. Raises or records the fault if there was."""
        graph = self.graph
        refs = graph.as_refs(value, len(lanes))
        if self.settle is not None:
            value = graph.as_value(refs := self.settle(refs))
        tainted = np.flatnonzero(self.poison.is_tainted(refs))
        if not len(tainted):
            return value
        culprits, conditions, refs = np.zeros_like(refs), np.zeros_like(refs), refs.copy()

        def finding(position: int) -> Finding:
            return self.undefined_finding(int(culprits[position]), use, who(int(lanes[position])))

        for position in tainted.tolist():
            exposure = self.poison.exposure(int(refs[position]))
            refs[position], culprits[position] = exposure.value, exposure.culprit
            conditions[position] = exposure.condition
            if exposure.condition == 1 and type(path) is int and path == 1:
                raise Stop.of(finding(position))
        reached = graph.as_refs(graph.both(graph.as_value(conditions), path), len(lanes))
        if reached.any():
            self.obligations.append(Obligation(reached, finding))
        return graph.as_value(refs)

    def concrete(
        self, value: Value, lanes: Lanes, path: Value, use: str, who: Callable[[int], Event]
    ) -> Value:
        """The bits of a value that the machine cannot leave symbolic."""
        bits = self.graph.concrete(value)
        if bits is None:
            value = self.defined(value, lanes, path, use, who)
            bits = self.graph.concrete(value)
        if bits is None:
            refs = self.graph.as_refs(value, len(lanes))
            position = int(np.argmax(refs < CLOSED))
            raise self.needs_values(int(refs[position]), use, who(int(lanes[position])))
        return bits

    def sources_under(self, *refs: int) -> set[int]:
        order, uses = walk(self.graph.parts, refs)
        numbers = {source_of(it) for it in uses if is_input(it)}
        return numbers | {it.detail for _, it, _ in order if it.name == "gather"}

    def needs_values(self, ref: int, use: str, event: Event) -> Stop:
        if (exposure := self.poison.exposure(ref)).condition:
            return Stop.of(self.undefined_finding(exposure.culprit, use, event))
        numbers = self.sources_under(ref)
        if not all(self.graph.sources[it].is_bounded for it in numbers) and self.varying.count:
            return Stop("unknown", f"{use} depends on the order in which threads run", event)
        if not numbers and any(it.situation for _, it, _ in walk(self.graph.parts, [ref])[0]):
            advice = "Compute it with integers, or with `.rn` instructions such as `div.rn`."
            message = f"{use} depends on a rounding that is up to the hardware or to ptxas"
            return Stop("unknown", message, event, advice=advice)
        self.needed = {self.graph.sources[number].name for number in numbers}
        names = " and ".join(f"`{self.graph.sources[number].name}`" for number in sorted(numbers))
        advice = f"Give {names} concrete values, as in --array 'ids=i32[4]:in=2,0,3,1'."
        return Stop(
            "unsupported", f"{use} depends on the contents of {names}", event, advice=advice
        )
