"""Takes a loop of compare-and-swap as the one update that it makes in the end.

Each try finds a variable, and the machine follows both ways of each branch on it. Once the loop has
come round twice, its function of the old value is known. It stands for the loop if every try stores
that function of what it expects, if giving up changes nothing, and if such functions commute.
"""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache, partial
from itertools import combinations_with_replacement, pairwise

import numpy as np
from msgspec import Struct

from warpproof.exec.groups import PATH, Group
from warpproof.exec.memory import accesses, indirect
from warpproof.exec.memory.addressing import Memory
from warpproof.exec.memory.places import Request
from warpproof.exec.ordering.clocks import Points
from warpproof.exec.record import Dropped
from warpproof.exec.storage.cells import Paged
from warpproof.graph.arrays import distinct
from warpproof.graph.refs import REFS, Value, is_node
from warpproof.graph.unknowns import Unknowns
from warpproof.ir import spinning
from warpproof.ir.instructions import Atomic, Load
from warpproof.ir.operations import OPERATIONS, Operation, pack, select
from warpproof.ir.program import Program
from warpproof.ir.types import UNSIGNED, Lanes

_LAPS = 3
_EXACT = ("min", "max", "select", "lt", "le", "eq", "unordered", "abs", "neg", "convert")
Pairs = list[tuple[Lanes, Lanes]]
"""For each lane, a ref and what replaces it."""


class _Try(Struct):
    """One lane's. A load that seeds the loop expects nothing."""

    instr: Load | Atomic
    address: int
    clock: tuple[int, ...]
    """The thread's. The update must have one place among its barriers. A seed's is the memory's."""
    path: int
    expected: int
    new: int
    found: int
    state: tuple[int, ...] = ()


class _Tries(Struct):
    """The same try of several lanes."""

    paths: Lanes
    expected: Lanes
    new: Lanes
    found: Lanes


class Swaps(Unknowns):
    def __init__(self, memory: Memory, program: Program) -> None:
        super().__init__(memory.graph, "what a compare-and-swap finds")
        self.memory, self.record, self.plan = memory, memory.record, memory.plan
        self._start = self.record.mark()
        self._open: dict[int, list[_Try]] = {}
        """Each lane's tries so far, by the variable that the last one found."""
        self._forms: dict[tuple[str, int], dict[Hashable, tuple[int, int]]] = defaultdict(dict)
        """For each array and size, an example of each function, with its variable."""
        self._carried = cache(partial(spinning.retry_state, program))

    def _refs(self, group: Group, register: int) -> list[int]:
        refs: list[int] = self.graph.as_refs(group[register], len(group.lanes)).tolist()
        return refs

    def _addresses(self, instr: Load | Atomic, group: Group) -> list[int]:
        bases = self.record.shapes.of(np.array(self._refs(group, instr.operands[0]))).tolist()
        offset = accesses.site_of(self.memory, instr).offset
        return [it + offset * (it >= 0) for it in bases]

    def seed(self, instr: Load, group: Group) -> None:
        """After the load itself."""
        if len(instr.results) > 1:
            raise self.plan.unfold()
        found = group[instr.results[0]] = self.fresh(
            UNSIGNED[8 * instr.access.size], len(group.lanes)
        )
        for address, path, ref in zip(
            self._addresses(instr, group), self._refs(group, PATH), found.tolist()
        ):
            self._open[ref] = [_Try(instr, address, self._moment(), path, 0, 0, ref)]

    def _moment(self) -> tuple[int, int]:
        return self.memory.version, self.memory.clocks.now.time

    def swap(self, instr: Atomic, group: Group) -> None:
        """Raises `Dropped` for the lanes whose loop has become an update."""
        found = self.fresh(UNSIGNED[8 * instr.access.size], len(group.lanes))
        columns = [self._refs(group, it) for it in (PATH, *instr.operands[1:])]
        now, loops = Points.at(self.memory.clocks.now, group.lanes), []
        clocks = zip(now.blocks.tolist(), now.warps.tolist(), now.rows.tolist())
        carried = self._carried(instr)
        states = zip(*(self._refs(group, it) for it in carried or [PATH]))
        for row in zip(self._addresses(instr, group), clocks, *columns, found.tolist(), states):
            this = _Try(instr, *row)
            loops.append(own := [*self._open.pop(this.expected, ()), this])
            if isinstance(own[0].instr, Load) and len(own) == 2:
                # A seed from before a store or a barrier is a guess, and no reason to give up.
                if own[0].clock != self._moment() and self.taints(this.path):
                    raise self.plan.unfold()
                own[0].clock = this.clock
            if any((it.address, it.clock) != (this.address, this.clock) for it in own):
                raise self.plan.unfold()
        laps = {
            (len(own), sum(it.instr is instr for it in own), type(own[0].instr)) for own in loops
        }
        if all(count < _LAPS for _, count, _ in laps):
            self._open |= {own[-1].found: own for own in loops}
            group[instr.results[0]] = found
            return
        if len(laps) > 1 or not (carried and self.taints(group[PATH])):
            raise self.plan.unfold()
        rows = ([(it.path, it.expected, it.new, it.found) for it in own] for own in loops)
        tries = [_Tries(*it) for it in np.array(list(rows), REFS).transpose(1, 2, 0)]
        # Each later lap is like this one, if this is the one before it with other variables.
        before, after = (np.array([own[at].state for own in loops], REFS).T for at in (-2, -1))
        later = [(one.found, other.found) for one, other in pairwise(tries[:-1])]
        for old, new in zip(before, after):
            if not self.record.shapes.are_alike(self._replaced(old, later), new).all():
                raise self.plan.unfold()
        self._update(instr, group, tries, isinstance(loops[0][0].instr, Load))
        raise Dropped

    def _replaced(self, refs: Lanes, pairs: Pairs, won: tuple[_Tries, int] | None = None) -> Lanes:
        """`won` says whether that try found what it expected."""
        graph, done = self.graph, dict[bytes, Lanes]()

        def replaced(refs: Lanes, at: Lanes) -> Lanes:
            if (key := refs.tobytes() + at.tobytes()) in done:
                return done[key]
            result = done[key] = refs.copy()
            is_open = self.is_tainted(refs) & is_node(refs)
            for old, new in pairs:
                is_old = (refs == old[at]) & (refs < 0)
                result[is_old], is_open[is_old] = new[at][is_old], False
            codes = graph.codes_of(refs)
            for code in distinct(codes[is_open]).tolist():
                op, some = OPERATIONS[code], np.flatnonzero(is_open & (codes == code))
                if len(operands := graph.operands_of(op, refs[some])) > 3:
                    raise self.plan.unfold()
                result[some] = graph.on_refs(op, *(replaced(it, at[some]) for it in operands))
                if won and op.name == "eq" and not op.operands[0].is_float:
                    sides = np.sort([won[0].found[at[some]], won[0].expected[at[some]]], axis=0)
                    result[some[(np.sort(operands, axis=0) == sides).all(axis=0)]] = won[1]
            return result

        return replaced(refs, np.arange(len(refs)))

    def _goes_on(self, this: _Tries, following: _Tries, won: int) -> Lanes:
        """When one try leads to the next."""
        return self._replaced(
            following.paths, [(this.paths, np.ones_like(this.paths))], (this, won)
        )

    def _update(self, instr: Atomic, group: Group, tries: list[_Tries], is_seeded: bool) -> None:
        graph, bits = self.graph, 8 * instr.access.size
        choose, variable = partial(graph.on_refs, select(UNSIGNED[bits])), tries[-2].found
        function = choose(self._goes_on(tries[-2], tries[-1], 0), tries[-1].new, variable)

        def at(values: Lanes) -> Lanes:
            return self._replaced(function, [(variable, values)])

        if self.taints(at(0 * variable)) or self.taints(tries[0].paths):
            raise self.plan.unfold()
        if not self.is_tainted(function).all():  # an exchange
            raise self.plan.unfold()
        if (again := self._goes_on(tries[-2], tries[-1], 1)).any():
            # One that goes on after a win must stop when it sees its own result.
            lost, never = self._goes_on(tries[-2], tries[-1], 0), 0 * variable
            self._require(choose(again, choose(lost, never, never + 1), never), never, bits)
            at_result = self._replaced(lost, [(variable, function)])
            self._require(choose(at_result, never + 1, never), never, bits)
        for number, (this, following) in enumerate(pairwise(tries)):
            updated, wanted = at(this.found), at(this.expected)
            self._require(
                choose(self._goes_on(this, following, 0), updated, this.found), updated, bits
            )
            if number or not is_seeded:
                if number:
                    stored = choose(self._goes_on(tries[number - 1], this, 0), this.new, wanted)
                self._require(stored if number else this.new, wanted, bits)
                if self._goes_on(this, following, 1).any():  # it may be made twice
                    self._require(at(function), function, bits)
        variables = dict(zip(function.tolist(), variable.tolist()))
        kind = self._kind(variables)

        def combine(old: Value, own: Value) -> Value:
            functions = graph.as_refs(own, np.size(old))
            places = np.array([variables[it] for it in functions.tolist()])
            news = self._replaced(functions, [(places, graph.as_refs(old, len(places)))])
            return news.item() if type(own) is int else graph.as_value(news)

        def change(request: Request, values: list[Value]) -> None:
            for storage, *_ in self.memory.places(request, "writes"):
                forms = self._forms[storage.name, bits]
                for example in variables.items():
                    forms.setdefault(self._form(*example), example)
            self.memory.update(request, kind, values, combine)

        site, path = accesses.site_of(self.memory, instr), graph.as_value(tries[0].paths)
        request = Request(site, group.lanes, group[instr.operands[0]], path)
        indirect.change(self.memory, request, [function], change)

    def _require(self, left: Lanes, right: Lanes, bits: int) -> None:
        if not self._are_equal(left, right, bits):
            raise self.plan.unfold()

    def _are_equal(self, left: Lanes, right: Lanes, bits: int) -> bool:
        graph, is_open = self.graph, ~self.record.shapes.are_alike(left, right)
        if not is_open.any():
            return True
        left, right = left[is_open], right[is_open]
        if bits > 16 and (graph.codes_of(np.append(left, right)) == pack(bits // 2).code).any():
            halves = zip(*(graph.split(it, bits, bits // 2) for it in (left, right)))
            return all(self._are_equal(one, other, bits // 2) for one, other in halves)
        is_defined = not self.record.poison.is_tainted(np.append(left, right)).any()
        return is_defined and not self.record.unproved(left, right, bits)[0].any()

    def _kind(self, variables: dict[int, int]) -> str:
        """For the log, to which a kind that starts with `add f` rounds."""
        operations = {op for _, op, _ in self.above(variables)[0]}
        if any(it.type.is_float and it.name not in _EXACT for it in operations):
            self.record.has_float_atomics = True
            return "add floats by compare-and-swap"
        return "compare-and-swap"

    def _form(self, function: int, variable: int) -> tuple[tuple[Operation, tuple[int, ...]], ...]:
        """The same for functions that differ only in the values that they are given."""
        numbers, form = {variable: -1}, []
        for ref, op, operands in self.above([function])[0]:
            own = (it if it >= 0 else numbers.setdefault(it, -1 - len(numbers)) for it in operands)
            form.append((op, tuple(own)))
            numbers[ref] = -1 - len(numbers)
        return tuple(form)

    def _general(self, function: int, variable: int) -> int:
        """With a variable for each value that it is given."""
        steps = self.above([function])[0]
        inner, holes = {variable, *(it[0] for it in steps)}, {}
        for _, op, operands in steps:
            for operand, type in zip(operands, op.operands):
                if not (
                    operand in inner
                    or operand in holes
                    or self.graph.is_plain(np.array([operand]))[0]
                ):
                    holes[operand] = self.fresh(type.storage, 1).item()
        return self.graph.as_ref(self.substituted([function], holes)[0])

    def _commute(self, first: tuple[int, int], second: tuple[int, int], bits: int) -> bool:
        functions = [(np.array([self._general(*it)]), np.array([it[1]])) for it in (first, second)]
        starts = [self.fresh(UNSIGNED[bits], 1)]
        if bits == 32:
            starts.append(self.graph.join([self.fresh(UNSIGNED[16], 1) for _ in "lh"], 16))

        def after(start: Lanes, order: Pairs) -> Lanes:
            for function, variable in order:
                start = self._replaced(function, [(variable, start)])
            return start

        return any(
            self._are_equal(after(it, functions), after(it, functions[::-1]), bits) for it in starts
        )

    def finish(self) -> None:
        """Raises `Refined` unless every loop was one update, and left nothing else behind."""
        if not self:
            return
        storages = (it for it in self.memory.storages.values() if isinstance(it, Paged))
        left = [*self.record.owed_since(self._start), *(it.cells for it in storages)]
        has_open = any(isinstance(own[-1].instr, Atomic) for own in self._open.values())
        if has_open or any(map(self.taints, left)):
            raise self.plan.unfold()
        for (_, bits), forms in self._forms.items():
            if not all(
                self._commute(*it, bits) for it in combinations_with_replacement(forms.values(), 2)
            ):
                raise self.plan.unfold()
