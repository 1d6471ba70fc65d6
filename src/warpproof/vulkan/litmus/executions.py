"""The executions of one test: finds them, and says what forbids those that cannot happen."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from warpproof.vulkan.litmus import facts
from warpproof.vulkan.litmus.mnemonics import spell
from warpproof.vulkan.litmus.program import NoAnswer, Test
from warpproof.vulkan.litmus.results import Edge, Execution, Operation, Outcome
from warpproof.vulkan.litmus.solver import Solver

if TYPE_CHECKING:
    from clingo import Model

Progress = Callable[[str], None]
MAX_OUTCOMES = 4096
_RELATIONS = {
    "reads_from": "reads-from",
    "location_ordered": "location-ordered",
    "modification_order": "modification order",
    "from_reads": "from-reads",
}
_ATOMS = {relation: atom for atom, relation in _RELATIONS.items()}
_CASES = {
    "same_agent": "one agent, through one reference",
    "read_first": "a non-private read happens-before a non-private access",
    "system": "the read system-synchronizes-with the other access",
    "available": "the write is made available before the other write",
    "visible": "the write is made available, and then visible to the read",
    "device": "the write passes through the device domain",
}


def names(test: Test) -> list[str]:
    """Of the instructions, in the order of their events."""
    return [f"T{it.number}.{at + 1}" for it in test.threads for at in range(len(it.instructions))]


def read_labels(test: Test) -> dict[int, str]:
    """`T1.2:x`, or with the register in a format that has them."""
    own = names(test)
    return {e: f"{own[e]}:{it.register or it.reference}" for e, _, it in test.events() if it.reads}


class Executions:
    def __init__(self, test: Test, *parts: str) -> None:
        self.test = test
        self.names = names(test)
        self.dataflow = flow = facts.Dataflow(test)
        statements = [*facts.layout(test), "{ chains }", *flow.rules("selected", test.filter)]
        for event, _, instr in test.events():
            statements += facts.behaviour(event, instr)
        for at, claim in enumerate(test.claims):
            statements += flow.rules(f"claimed({at})", claim.condition)
        self.solver = Solver([*statements, *flow.facts()], "outcomes.lp", *parts)

    def _assume(self, chains: bool, atoms: Sequence[str]) -> list[int]:
        literal = self.solver.literal
        wanted = ("with_values", "selected", *atoms)
        return [literal("chains") * (1 if chains else -1), *map(literal, wanted)]

    def exists(self, chains: bool, *atoms: str) -> bool:
        return self.solver.is_satisfiable(self._assume(chains, atoms))

    def find(self, chains: bool, *atoms: str) -> Execution | None:
        answers = self.solver.answers(self._assume(chains, atoms))
        with closing(answers):
            return next(map(self._execution, answers), None)

    def has_thin_air(self, chains: bool, *atoms: str) -> bool:
        """Whether a value can justify itself. It can then be anything, and we try only a few."""
        literal = self.solver.literal
        assumed = [literal("chains") * (1 if chains else -1), -literal("with_values")]
        return self.dataflow.stores_registers and self.solver.is_satisfiable(
            [*assumed, *map(literal, ("thin_air", *atoms))]
        )

    def forbidden(self, chains: bool, *atoms: str) -> Generator[Execution, None, None]:
        """Candidates whose cycles, between them, are in every candidate. None may be allowed."""
        for answer in self.solver.answers(self._assume(chains, atoms)):
            yield (execution := self._execution(answer))
            cycle = execution.cycle
            event, literal = self.names.index, self.solver.literal
            edges = [(event(it.source), event(it.target), _ATOMS[it.relation]) for it in cycle]
            answer.context.add_nogood([literal("edge({},{},{})".format(*it)) for it in edges])

    def outcomes(self, chains: bool, progress: Progress | None = None) -> list[Outcome]:
        labels = read_labels(self.test)
        found: dict[tuple[int, ...], tuple[Execution, set[tuple[str, str]]]] = {}
        answers = self.solver.answers(self._assume(chains, ["consistent"]), projected=True)
        with closing(answers):
            for number, execution in enumerate(map(self._execution, answers)):
                if number == MAX_OUTCOMES:
                    raise NoAnswer(f"there are more than {MAX_OUTCOMES:,} outcomes and races")
                if progress:
                    progress(f"listing the outcomes of {self.test.name}, {len(found):,} so far")
                values = tuple(it.value for it in execution.operations if it.value is not None)
                races = {(it.source, it.target) for it in execution.edges if it.relation == "race"}
                shown, known = found.get(values, (execution, set()))
                found[values] = (shown if known else execution, known | races)
        return [
            Outcome(dict(zip(labels.values(), values)), sorted(races), execution)
            for values, (execution, races) in sorted(found.items())
        ]

    def _execution(self, answer: "Model") -> Execution:
        values: dict[int, int] = {}
        cases: dict[tuple[str, str], str] = {}
        edges: list[tuple[str, str, str]] = []
        # Text is several times quicker to take apart than clingo's symbols.
        for atom in sorted(str(answer).split()):
            match atom.replace("(", " ").replace(",", " ").replace(")", " ").split():
                case ["value", "loaded", event, value]:
                    values[int(event)] = int(value)
                case ["location_ordered", first, second, case]:
                    cases[first, second] = _CASES[case]
                case ["edge", first, second, relation] if first != "initial":
                    edges.append((first, second, _RELATIONS[relation]))
                case ["synchronizes_with", first, second]:
                    edges.append((first, second, "synchronizes-with"))
                case ["race", first, second] if int(first) < int(second):
                    edges.append((first, second, "race"))
        named = []
        for first, second, relation in edges:
            reason = cases[first, second] if relation == "location-ordered" else ""
            named.append(Edge(self.names[int(first)], self.names[int(second)], relation, reason))
        operations = [
            Operation(self.names[event], thread.number, instr.line, spell(instr), values.get(event))
            for event, thread, instr in self.test.events()
        ]
        is_allowed = answer.is_true(self.solver.literal("consistent"))
        cycle = [] if is_allowed else _shortest_cycle([it for it in named if it.relation in _ATOMS])
        return Execution(operations, named, cycle)


def _shortest_cycle(edges: list[Edge]) -> list[Edge]:
    cycles = []
    for start in sorted({it.source for it in edges}):
        paths: dict[str, list[Edge]] = {}
        queue: deque[tuple[str, list[Edge]]] = deque([(start, [])])
        while queue and start not in paths:
            node, path = queue.popleft()
            for edge in edges:
                if edge.source == node and edge.target not in paths:
                    paths[edge.target] = [*path, edge]
                    queue.append((edge.target, paths[edge.target]))
        if start in paths:
            cycles.append(paths[start])
    return min(cycles, key=len)
