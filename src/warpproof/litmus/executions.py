"""The executions of one test: finds them, and says what forbids those that cannot happen."""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from warpproof.litmus.claims import TRUE
from warpproof.litmus.dataflow import Dataflow
from warpproof.litmus.program import NoAnswer
from warpproof.litmus.results import Edge, Execution, Operation, Outcome
from warpproof.litmus.solver import Solver

if TYPE_CHECKING:
    from clingo import Model

Progress = Callable[[str], None]
Atoms = list[list[str]]
"""What an answer set shows, each atom as its name and its arguments, flattened."""
MAX_OUTCOMES = 4096


class Executions(ABC):
    """`chains` says whether a Vulkan device has availability and visibility chains."""

    RELATIONS: ClassVar[dict[str, str]]
    """The words for each kind of the model's `edge`."""

    def __init__(
        self,
        dataflow: Dataflow,
        names: list[str],
        observed: dict[str, str],
        statements: Iterable[str],
        *files: str,
    ) -> None:
        """`names` has one for each event. `observed` labels the nodes that make an outcome."""
        self.test = test = dataflow.test
        self.dataflow, self.names, self.observed = dataflow, names, observed
        statements = [*statements, "{ chains }", *(f"observed({it})" for it in observed.values())]
        statements += dataflow.rules("passes", test.filter)
        # Threads that never finish can still race, but have no final values to filter by.
        statements.append("selected" if test.filter == TRUE else "selected :- passes, finished")
        for at, claim in enumerate(test.claims):
            statements += dataflow.rules(f"met({at})", claim.condition)
            statements.append(f"claimed({at}) :- met({at}), finished")
        self.solver = Solver([*statements, *dataflow.facts()], "values.lp", *files)

    @abstractmethod
    def doubt(self, chains: bool, *atoms: str) -> str | None:
        """Why an allowed execution with these atoms may exist, though none is found."""

    @abstractmethod
    def warnings(self, chains: bool) -> Iterator[str]:
        """Of slips that make a claim hold for the wrong reason."""

    @abstractmethod
    def _operations(self, atoms: Atoms) -> dict[int, Operation]:
        """Those that are executed, by event, without their values."""

    @abstractmethod
    def _violation(self, atoms: Atoms, edges: list[Edge]) -> tuple[str, list[Edge]]:
        """An axiom that a forbidden candidate breaks, and edges that have the cycle among them."""

    def _edges(self, atoms: Atoms) -> Iterator[Edge]:
        for atom in atoms:
            match atom:
                case ["edge", first, second, relation] if first != "initial":
                    yield self._edge(first, second, self.RELATIONS[relation])
                case ["synchronizes_with", first, second]:
                    yield self._edge(first, second, "synchronizes-with")
                case ["race", first, second] if int(first) < int(second):
                    yield self._edge(first, second, "race")

    def _edge(self, first: str, second: str, relation: str) -> Edge:
        return Edge(self.names[int(first)], self.names[int(second)], relation)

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

    def forbidden(self, chains: bool, *atoms: str) -> Generator[Execution, None, None]:
        """Candidates whose cycles, between them, are in every candidate. None may be allowed."""
        kinds = {words: kind for kind, words in self.RELATIONS.items()}
        event, literal = self.names.index, self.solver.literal
        for answer in self.solver.answers(self._assume(chains, ["finished", *atoms])):
            yield (execution := self._execution(answer))
            cycle = execution.cycle
            edges = [(event(it.source), event(it.target), kinds[it.relation]) for it in cycle]
            answer.context.add_nogood([literal("edge({},{},{})".format(*it)) for it in edges])

    def outcomes(self, chains: bool, progress: Progress | None = None) -> list[Outcome]:
        found: dict[tuple[int, ...], tuple[Execution, set[tuple[str, str]]]] = {}
        assumed = self._assume(chains, ["consistent", "finished"])
        with closing(self.solver.answers(assumed, projected=True)) as answers:
            for number, answer in enumerate(answers):
                if number == MAX_OUTCOMES:
                    raise NoAnswer(f"there are more than {MAX_OUTCOMES:,} outcomes and races")
                if progress:
                    progress(f"listing the outcomes of {self.test.name}, {len(found):,} so far")
                execution, nodes = self._execution(answer), _values(answer)
                values = tuple(nodes[it] for it in self.observed.values())
                races = {(it.source, it.target) for it in execution.edges if it.relation == "race"}
                shown, known = found.get(values, (execution, set()))
                found[values] = (shown if known else execution, known | races)
        return [
            Outcome(dict(zip(self.observed, values)), sorted(races), execution)
            for values, (execution, races) in sorted(found.items())
        ]

    def _execution(self, answer: "Model") -> Execution:
        # Text is several times quicker to take apart than clingo's symbols.
        atoms = [re.findall(r"[^(),]+", it) for it in sorted({*str(answer).split()})]
        values, edges = _values(answer), list(self._edges(atoms))
        operations = [
            replace(it, value=values.get(f"loaded({event})"))
            for event, it in sorted(self._operations(atoms).items())
        ]
        if answer.is_true(self.solver.literal("consistent")):
            return Execution(operations, edges, [])
        axiom, suspects = self._violation(atoms, edges)
        return Execution(operations, edges, _shortest_cycle(suspects), axiom)


def _values(answer: "Model") -> dict[str, int]:
    return {node: int(it) for node, it in re.findall(r"value\((\S+),(-?\d+)\)", str(answer))}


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
