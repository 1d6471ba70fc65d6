"""Takes one symbolic thread through a program, once through each loop."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from warpproof.bounds import loops
from warpproof.bounds.accesses import Accesses, Obligation, needed_operands
from warpproof.bounds.integers import reduced
from warpproof.bounds.launch import Setting
from warpproof.bounds.loops import Guess, Registers
from warpproof.bounds.terms import FALSE, TRUE, Formula, all_of, any_of, lifted
from warpproof.bounds.values import Number, Value, anything
from warpproof.findings import Event, Stop
from warpproof.ir import flow
from warpproof.ir.instructions import Arbitrary, Branch, Compute, Instr, Move, Require
from warpproof.ir.operations import is_arithmetic_on_floats
from warpproof.ir.program import Block
from warpproof.runtime.budget import Budget

_MOST_UNROLLED = 40


class State(Struct):
    path: Formula
    registers: Registers


Edges = dict[int, list[State]]
"""By the block that they lead to."""


def _sliced(blocks: list[Block]) -> tuple[list[Block], dict[Instr, Instr]]:
    """Without what no address or branch needs; and each effect as it was before."""
    originals: dict[Instr, Instr] = {}

    def cut(instr: Instr) -> Instr:
        if isinstance(instr, Compute) and is_arithmetic_on_floats(instr.op):
            return Arbitrary(instr.results, (), instr.location, "a float")
        if isinstance(instr, Compute | Move | Arbitrary):
            return instr
        originals[own := replace(instr, operands=needed_operands(instr))] = instr
        return own

    shortened = [Block(list(map(cut, it.body)), cut(it.last), it.successors) for it in blocks]
    return flow.needed_only(shortened), originals


class Walker:
    def __init__(self, setting: Setting, budget: Budget) -> None:
        self.setting, self.values, self.budget = setting, setting.values, budget
        self.program, self.accesses = setting.program, Accesses(setting)
        self.blocks, self._originals = _sliced(self.program.blocks)
        self.live = flow.live_registers(self.blocks)
        self.guesses: list[Guess] = []
        self.counters: list[loops.Counter] = []
        self.promises: list[Formula] = []
        """The conditions of the contracts that have been passed."""
        self.assumed: list[Obligation] = []
        """A device function's own `requires`, when it is checked by itself."""
        self._is_trial = False
        self._ends: dict[int, int] = {}
        for number in reversed(range(len(self.blocks))):
            for head in (it for it in self.blocks[number].successors if it <= number):
                self._ends.setdefault(head, number)
        for head in sorted(self._ends, reverse=True):
            self._ends[head] = max(
                end for at, end in self._ends.items() if head <= at <= self._ends[head]
            )

    def walk(self) -> None:
        self._run(0, len(self.blocks) - 1, State(TRUE, {}), is_lap=False)

    def _read(self, state: State, register: int) -> Value:
        program = self.program
        if register in program.constants:
            return Number(reduced(lifted(program.constants[register]), 64), 64)
        if register in program.specials:
            return self.setting.special(program.specials[register])
        if register not in state.registers:
            state.registers[register] = anything(program.widths[register])
        return state.registers[register]

    def _run(self, first: int, last: int, entry: State, is_lap: bool) -> Edges:
        """Gives the edges that leave these blocks, or go back to the first."""
        edges: Edges = defaultdict(list, {first: [entry]})
        number = first
        while number <= last:
            is_loop = number in self._ends and not (is_lap and number == first)
            end = self._ends[number] if is_loop else number
            if any(edges.get(inner) for inner in range(number + 1, end + 1)):
                event = Event("it is here", self.blocks[number].last.location)
                raise Stop("unsupported", "a loop with two entries is not covered", event)
            if arriving := edges.pop(number, None):
                state = self._merged(arriving, number)
                for target, states in (self._loop if is_loop else self._block)(
                    number, state
                ).items():
                    edges[target] += [it for it in states if it.path is not FALSE]
            number = end + 1
        return edges

    def _merged(self, states: list[State], number: int) -> State:
        live = self.live[number]
        names = sorted({it for state in states for it in state.registers if live >> it & 1})
        *others, result = states
        result = State(result.path, {it: self._read(result, it) for it in names})
        for state in reversed(others):
            shared = set(state.path.conjuncts) & set(result.path.conjuncts)
            mine, theirs = (
                all_of(c for c in it.path.conjuncts if c not in shared) for it in (state, result)
            )
            common = all_of(it for it in state.path.conjuncts if it in shared)
            result.path = common if mine is ~theirs else common & any_of([mine, theirs])
            for register, value in result.registers.items():
                result.registers[register] = self.values.selected(
                    mine, self._read(state, register), value, self.program.widths[register]
                )
        return result

    def _block(self, number: int, state: State) -> Edges:
        self.budget.check()
        block = self.blocks[number]
        for instr in (*block.body, block.last):
            self._execute(instr, state)
        if not isinstance(block.last, Branch):
            return {target: [state] for target in block.successors}
        condition, edges = (
            self.values.truth(self._read(state, block.last.operands[0])),
            defaultdict(list),
        )
        for target, holds in zip(block.successors, (condition, ~condition)):
            edges[target].append(State(state.path & holds, dict(state.registers)))
        return edges

    def _execute(self, instr: Instr, state: State) -> None:
        operands, results = [self._read(state, register) for register in instr.operands], []
        if isinstance(instr, Compute | Move):
            results = (
                [self.values.computed(instr, operands)] if isinstance(instr, Compute) else operands
            )
        elif isinstance(instr, Require):
            contract, holds = instr.requirement, self.values.truth(operands[0])
            owed = Obligation(state.path, holds, instr.location, contract.verdict, contract.message)
            is_own = contract.is_precondition and not self.setting.has_launch
            (self.assumed if is_own else self.accesses.obligations).append(owed)
            self.promises.append(holds)
            state.path &= holds
        elif not isinstance(instr, Arbitrary):
            results = self.accesses.perform(self._originals.get(instr, instr), operands, state.path)
        for register in instr.results:
            state.registers.pop(register, None)
        state.registers.update(zip(instr.results, results))

    @contextmanager
    def _tentatively(self) -> Iterator[list[bool]]:
        """What is recorded meanwhile is dropped, unless the list is given an item."""
        records: list[list[Any]] = [
            self.accesses.obligations,
            self.assumed,
            self.guesses,
            self.counters,
        ]
        lengths, keeps = list(map(len, records)), list[bool]()
        yield keeps
        for record, length in () if keeps else zip(records, lengths):
            del record[length:]

    def _lap(self, head: int, state: State) -> tuple[State | None, Edges]:
        """The state in which it comes round again, and the ways out."""
        edges = self._run(head, self._ends[head], State(state.path, dict(state.registers)), True)
        again = edges.pop(head, None)
        return self._merged(again, head) if again else None, edges

    def _loop(self, head: int, entry: State) -> Edges:
        blocks = self.blocks[head : self._ends[head] + 1]
        written = {r for block in blocks for it in (*block.body, block.last) for r in it.results}
        starts = {it: self._read(entry, it) for it in sorted(written) if self.live[head] >> it & 1}
        for operand in (r for block in blocks for step in block.body for r in step.operands):
            if operand not in written:
                self._read(entry, operand)  # what nothing wrote stays one value throughout
        loop, promised = loops.Loop(self.values, self.program.widths, starts), len(self.promises)
        with self._tentatively():
            was_trial, self._is_trial = self._is_trial, True
            unknowns = loop.unknowns()
            some_threads = self.values.truth(anything(1))
            trial, _ = self._lap(head, State(some_threads, entry.registers | unknowns))
            self._is_trial = was_trial
        if trial is None:
            return self._lap(head, entry)[1]
        loop.learn(
            trial.path, {it: self._read(trial, it) for it in starts}, self.promises[promised:]
        )
        if loop.is_irregular and (edges := self._unrolled(head, entry)) is not None:
            return edges
        guesses = [] if self._is_trial else loop.guesses()
        path = entry.path & loop.reached & all_of(it.assumed for it in guesses)
        again, edges = self._lap(head, State(path, entry.registers | loop.now))
        following = {it: self._read(again, it) for it in starts} if again else starts
        self.guesses += loop.with_conditions(
            guesses, entry.path, again.path if again else FALSE, following
        )
        self.counters.append(loop.counter)
        return edges

    def _unrolled(self, head: int, entry: State) -> Edges | None:
        """For a short loop with a fixed count, such as one that halves a stride."""
        exits: Edges = defaultdict(list)
        state: State | None = entry
        with self._tentatively() as keeps:
            for _ in range(_MOST_UNROLLED):
                assert state is not None
                state, edges = self._lap(head, state)
                for target, states in edges.items():
                    exits[target] += states
                if state is None:
                    keeps.append(True)
                    return exits
                if any(exits.values()):
                    break
        return None
