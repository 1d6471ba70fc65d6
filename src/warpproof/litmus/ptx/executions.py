"""The executions of a test under the PTX memory model."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from warpproof.litmus.claims import Location, Register
from warpproof.litmus.dataflow import Dataflow
from warpproof.litmus.executions import Atoms, Executions
from warpproof.litmus.program import Test
from warpproof.litmus.ptx.facts import Unrolled
from warpproof.litmus.ptx.mnemonics import spell
from warpproof.litmus.ptx.unrolling import LAPS
from warpproof.litmus.results import Edge, Operation

_AXIOMS = {
    "fence_sc": "Fence-SC",
    "coherence": "Coherence",
    "atomicity": "Atomicity",
    "causality": "Causality",
    "per_location": "Sequential Consistency Per Location",
    "thin_air": "No Thin Air",
}
"""Of several that a candidate breaks, a report names the first."""


def final_terms(test: Test) -> dict[str, Register | Location]:
    """What makes an outcome: each register that is set, and each location that is written."""
    registers = {(own.number, it.register) for _, own, it in test.events() if it.register}
    written = {test.location(it.reference) for it in test.instructions if it.writes}
    return {
        **{f"P{thread}:{name}": Register(thread, name) for thread, name in sorted(registers)},
        **{name: Location(name) for name in sorted(written)},
    }


class PtxExecutions(Executions):
    RELATIONS: ClassVar = {
        "reads_from": "reads-from",
        "coherence": "coherence order",
        "from_reads": "from-reads",
        "causality": "causality order",
        "base": "base causality order",
        "fence_order": "Fence-SC order",
        "program_order": "program order",
        "dependency": "dependency",
    }

    def __init__(self, test: Test, statements: Iterable[str] = ()) -> None:
        unrolled = Unrolled(test)
        dataflow = Dataflow(unrolled.test)
        observed = {label: dataflow.node(it) for label, it in final_terms(test).items()}
        files = ("ptx/model.lp", "ptx/flow.lp", "ptx/outcomes.lp")
        statements = [*unrolled.facts(), *statements]
        super().__init__(dataflow, list(unrolled.names()), observed, statements, *files)

    def doubt(self, chains: bool, *atoms: str) -> str | None:
        assumed = [self.solver.literal(it) for it in ("with_values", "consistent", "cut_short")]
        if self.solver.is_satisfiable(assumed):
            return f"a loop that does more than wait was followed for only {LAPS} laps"
        return None

    def warnings(self, chains: bool) -> Iterator[str]:
        assumed = [self.solver.literal(it) for it in ("with_values", "consistent", "finished")]
        if not self.solver.is_satisfiable(assumed) and not self.doubt(chains):
            yield "no allowed execution ends: some thread always waits for ever"

    def _operations(self, atoms: Atoms) -> dict[int, Operation]:
        return {
            event: Operation(self.names[event], thread.number, instr.line, spell(instr))
            for event, thread, instr in self.test.events()
            if ["executed", str(event)] in atoms
        }

    def _violation(self, atoms: Atoms, edges: list[Edge]) -> tuple[str, list[Edge]]:
        broken = [it[1:] for it in atoms if it[0] == "broken"]
        axiom = min((it[0] for it in broken), key=list(_AXIOMS).index)
        own = [self._edge(a, b, self.RELATIONS[how]) for it, a, b, how in broken if it == axiom]
        return _AXIOMS[axiom], own
