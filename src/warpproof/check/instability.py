"""Replays what a search of the floats found, and reports the fault with the operation to blame."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from warpproof.check import witnesses
from warpproof.check.context import Context
from warpproof.check.outputs import Pair
from warpproof.check.subject import Variant
from warpproof.exec.record import Record, find_provenance
from warpproof.findings import InputError, Location, Stop, Witness
from warpproof.graph.refs import INDEX_MASK, is_node
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir.instructions import Store
from warpproof.ir.types import Type
from warpproof.numerics.blame import Blame
from warpproof.numerics.culprits import Blamed
from warpproof.numerics.judging import Suspect
from warpproof.numerics.samples import Samples, shown
from warpproof.numerics.search import Search
from warpproof.numerics.tape import Tape
from warpproof.report import floats as words

_WORK_SEARCHED, _MOST_SEARCHED = 8_000, 512
"""In operands, and in elements."""
_MOST_REPLAYED = 4
_FOR_EXECUTING = ["arch", "blocks", "mode", "ranges", "exact_constants"]
_GOLDEN = 0.6180339887


def _chosen(terms: Terms, pair: Pair, type: Type, first: list[int]) -> dict[int, list[int]]:
    """As many elements as are cheap to search, by position, with each side's ref."""
    goals: dict[int, list[int]] = {}
    count, seen = len(pair.indices), set[int]()

    def take(positions: Iterable[int], work: int, fewest: int = 0) -> None:
        for at in (at for at in positions if at not in goals):
            if len(goals) == _MOST_SEARCHED or (work < 0 and len(goals) >= fewest):
                return
            goals[at] = [
                terms.read(it.values.item(at), type) for it in (pair.reference, pair.candidate)
            ]
            for ref, _, operands in walk(terms.graph.parts, goals[at], seen)[0]:
                seen.add(ref)
                work -= len(operands)

    spread_out = (int(step * _GOLDEN % 1 * count) for step in range(min(4 * count, _MOST_SEARCHED)))
    take([*first, 0, count - 1, *spread_out], _WORK_SEARCHED, max(2, len(set(first))))
    neighbours = range(next(iter(goals)), count)  # which share most of their work, as a rule
    take(neighbours, _WORK_SEARCHED // 4)
    return goals


class Replays:
    """A search of some of a pair's elements, with those at the positions `first` among them."""

    def __init__(
        self, variant: Variant, context: Context, pair: Pair, type: Type, first: list[int]
    ) -> None:
        self.variant, self.context, self.pair = variant, context, pair
        self.type, self._terms = type, Terms(context.graph)
        self._goals = _chosen(self._terms, pair, type, first)
        self.positions = list(self._goals)
        self.doubt: Stop | None = None
        """About a suspect that could not be replayed."""

    @cached_property
    def search(self) -> Search:
        sides, context = list(map(list, zip(*self._goals.values()))), self.context
        return Search(
            self._terms, sides, self.type, context.options.tolerance, context.budget.check
        )

    def suspects(self, hint: dict[int, int | float]) -> list[Suspect]:
        """Over the reals, only an input on which the candidate has no value is a fault."""
        options, search = self.context.options, self.search
        found = search.run(hint, options.non_finite)
        found = found if options.checks_floats else list(filter(search.is_undefined, found))
        return found if options.non_finite else found[:_MOST_REPLAYED]

    def confirm(self, suspect: Suspect, plain: Suspect | None = None) -> None:
        """Raises the fault if the simulator shows it."""
        if (witness := self._replayed(suspect)) is None:
            return
        plain = plain or self.search.shrunk(suspect)
        may_count = self.context.options.checks_floats or self.search.is_undefined(plain)
        witness = (may_count and self._replayed(plain)) or witness
        is_real = not self.context.options.checks_floats
        blamed, side, location = self._blamed(witness)
        at = location or self.pair.candidate.writer(witness.index or 0)
        finding = words.instability(witness, self.search.tolerance, blamed, side, at, is_real)
        self.context.report.side = None
        raise Stop.of(finding, witness)

    def _replayed(self, suspect: Suspect) -> Witness | None:
        search, array = self.search, self.pair.array
        index = self.pair.indices.item(self.positions[suspect.element])
        roots = [side[suspect.element] for side in search.goals]
        order, uses = walk(search.tape.parts, roots)
        needs_all = any(op.name == "gather" for _, op, _ in order)
        witness = search.samples.witness(suspect.inputs, None if needs_all else uses)
        element = array.element(index)
        witness = replace(witness, array=array.name, index=index, element=element, is_replayed=True)
        self.context.budget.stage = lambda: f"replaying inputs that may ruin `{witness.element}`"
        try:
            runnable = witnesses.runnable(witness, self.variant, self.context)
            values = self.variant.replayed(runnable, self.context.budget)
            reason = "it cannot be replayed here"
        except Stop as end:
            values, reason = None, f"its replay ended in `{end.finding.verdict}`: {end}"
        if not values:
            message = f"rounding seems to ruin `{witness.element}` on some input, but {reason}"
            self.doubt = self.doubt or Stop("unknown", message, advice=words.ONLY_THE_REALS)
        if not values or witnesses.NOT_WRITTEN in values:
            return None
        reference, candidate = map(float, values)
        if not suspect.is_shown_by(reference, candidate, self.context.options.non_finite):
            return None
        first, second = (shown(value, search.type) for value in (reference, candidate))
        return replace(witness, reference=first, candidate=second)

    def _blamed(self, witness: Witness) -> tuple[Blamed | None, str, Location | None]:
        """Only a second execution, which notes who makes each node, has the operation's line."""
        context, pair = self.context, self.pair
        if variant := self.variant.again():
            options = context.options.keeping(_FOR_EXECUTING).but(locate=True)
            again = Context(variant.name, options, context.budget)
            with suppress(Stop, InputError, StopIteration, MemoryError):
                pair = next(it for it in variant.execute(again).pairs if it.array == pair.array)
                context = again
        blamed, side = _culprit(Terms(context.graph), pair, self.search.type, witness)
        return blamed, side, _location(context.record, blamed.ref) if blamed else None


def _culprit(terms: Terms, pair: Pair, type: Type, witness: Witness) -> tuple[Blamed | None, str]:
    """On the side that is farther from its exact value: rounding may be the reference's aim."""
    at = int(pair.indices.searchsorted(witness.index or 0))
    roots = [terms.read(side.values.item(at), type) for side in (pair.reference, pair.candidate)]
    samples = Samples(tape := Tape(terms, roots, type))
    blame = Blame(tape, samples.held(samples.column(witness)[:, None]))
    if isinstance(witness.reference, str) and not isinstance(witness.candidate, str):
        rows = [tape.rows[ref] for ref, _, _ in walk(terms.parts, roots[1:])[0]]
        return blame.swallowing(rows), "candidate"
    reference, candidate = tape.roots.tolist()
    is_finite = not isinstance(witness.candidate, str)
    if is_finite and blame.share_lost(reference) > blame.share_lost(candidate):
        return blame.first(reference), "reference"
    return blame.first(candidate), "candidate"


def _location(record: Record, ref: int) -> Location | None:
    """A compiler gives some instructions no line. That of an operand's is then the nearest."""
    steps = [it for it in record.provenance or () if not isinstance(it.instruction, Store)]
    if found := find_provenance(steps, ref):
        operands = sorted(filter(is_node, record.graph.parts(ref)[1]), reverse=True)
        provenance = chain([found], filter(None, (find_provenance(steps, it) for it in operands)))
        places = (made.instruction.location for made, _ in provenance)
        own = found[0].instruction.location
        near = next((place for place in places if place.source_line), own)
        return replace(own, source_file=near.source_file, source_line=near.source_line)
    places = (at for start, end, at in record.operators if start <= ref & INDEX_MASK < end)
    return next(places, None)
