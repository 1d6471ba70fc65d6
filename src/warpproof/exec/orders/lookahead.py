"""What one thread would do with each value that its poll may read, as far as that is plain.

A value is *futile* if the thread only comes back to try again. It may as well wait for another, so
a spin adds no orders to the search. Two values with one `End` cannot be told apart.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.exec.orders.tickets import Tickets
from warpproof.exec.record import Record
from warpproof.ir import flow, spinning
from warpproof.ir.instructions import (
    Arbitrary,
    Barrier,
    Branch,
    Collective,
    Compute,
    Fence,
    Instr,
    Jump,
    Load,
    Move,
    Store,
    Turn,
)
from warpproof.ir.operations import Operation
from warpproof.ir.program import Block, Program

Registers = Callable[[int], int]
"""One thread's."""
_MOST_STEPS = 400


class End(Struct, frozen=True):
    """Where the thread gets to, and all that it has changed on the way."""

    block: int
    is_at_turn: bool
    """Whether it waits at the end of that block. Otherwise it is at the start."""
    registers: frozenset[tuple[int, int]]
    stored: frozenset[tuple[int, int]]
    """In shared memory, by address."""
    told: tuple[int, ...]
    """What it gave to votes and shuffles, which are taken to give it the same back."""
    hopes: frozenset[Barrier | Collective]
    """Those at which that is so only if no other thread sways the result."""
    company: range | None = None
    """The loop that it went round, if other threads take part in that."""

    def is_like(self, other: "End") -> bool:
        return self._state() == other._state()

    def _state(self) -> tuple[object, ...]:
        return self.block, self.is_at_turn, self.registers, self.stored, self.told


class _Thread:
    def __init__(self, registers: Registers, start: End | None) -> None:
        self.initial, self.read = registers, dict[int, int]()
        self.written = dict(start.registers if start else ())
        self.stored = dict(start.stored if start else ())
        self.told: tuple[int, ...] = ()
        self.hopes = set(start.hopes if start else ())

    def __getitem__(self, register: int) -> int:
        return self.written[register] if register in self.written else self.before(register)

    def before(self, register: int) -> int:
        if register not in self.read:
            self.read[register] = self.initial(register)
        return self.read[register]


class Lookahead:
    def __init__(self, program: Program, record: Record, tickets: Tickets, threads: int) -> None:
        self.program, self.record, self.graph, self.tickets = program, record, record.graph, tickets
        self.needed = flow.live_registers(flow.needed_only(program.blocks))
        self._apply = cache(self._applied)
        self._ends: dict[object, dict[tuple[int, ...], dict[tuple[int, ...], End]]] = {}
        """For each question, by the registers that were read, and then by their values."""
        self._spin_together = cache(
            lambda loop: spinning.spin_together(program, loop, self.needed, threads <= 32)
        )

    def end(self, number: int, registers: Registers, value: int, start: End | None = None) -> End:
        """After the turn that ends this block has given the value."""
        known = self._ends.setdefault((number, value, start), {})
        for read, ends in known.items():
            if (found := ends.get(tuple(map(registers, read)))) is not None:
                return found
        end = self._follow(number, thread := _Thread(registers, start), value)
        known.setdefault(tuple(thread.read), {})[tuple(thread.read.values())] = end
        return end

    def retry(self, number: int, registers: Registers, value: int) -> End | None:
        """Where the thread tries again, if the value is futile."""
        end, first = self.end(number, registers, value), self.program.blocks[number].last
        second = self.program.blocks[end.block].last
        if not (end.is_at_turn and isinstance(first, Turn) and isinstance(second, Turn)):
            return None
        now, again = dict(end.registers), self.end(end.block, registers, value, end)
        operands = [now[it] if it in now else registers(it) for it in second.operands]
        is_same = _manner(first) == _manner(second) and operands == [
            *map(registers, first.operands)
        ]
        has_company = again.company is not None or end.company is not None
        if has_company and not (again.company and self._spin_together(again.company)):
            return None
        return replace(end, hopes=again.hopes) if is_same and again.is_like(end) else None

    def _applied(self, op: Operation, *operands: int) -> int:
        value: int = self.graph.apply(op, *operands)
        return value

    def _follow(self, number: int, thread: _Thread, value: int) -> End:
        blocks, steps, has_company, loop = self.program.blocks, 0, False, range(0)
        thread.written.update(dict.fromkeys(blocks[number].last.results, value))
        (number,) = blocks[number].successors
        while True:
            block, before = blocks[number], (dict(thread.written), dict(thread.stored), thread.told)
            steps += len(block.body) + 1
            is_plain = steps < _MOST_STEPS and all(self._runs(it, thread) for it in block.body)
            is_at_turn = is_plain and isinstance(block.last, Turn)
            following = self._following(block, thread) if is_plain and not is_at_turn else None
            has_company |= thread.stored != before[1]
            if following is None:
                break
            has_company |= isinstance(block.last, Barrier | Collective)
            loop = range(following, number + 1) if following <= number else loop
            number = following
        needed = self.needed[number]
        if is_at_turn:
            needed = self.needed[block.successors[0]] & ~sum(1 << it for it in block.last.results)
            needed |= sum(1 << it for it in set(block.last.operands))
        else:
            thread.written, thread.stored, thread.told = before
        changes = (
            (register, own)
            for register, own in thread.written.items()
            if needed >> register & 1 and own != thread.before(register)
        )
        state = frozenset(changes), frozenset(thread.stored.items()), thread.told
        return End(
            number, is_at_turn, *state, frozenset(thread.hopes), loop if has_company else None
        )

    def _runs(self, instr: Instr, thread: _Thread) -> bool:
        values = [thread[it] for it in instr.operands]
        match instr:
            case Compute(op=op):
                thread.written[instr.results[0]] = self._apply(op, *values)
            case Move():
                thread.written[instr.results[0]] = values[0]
            case Arbitrary():
                return False
            case Store(access=access) if access.space == "shared" and access.size == 4:
                addresses = range(values[0] + access.offset, 1 << 64, access.size)
                thread.stored.update(zip(addresses, values[1:]))
                return values[0] >= 0
            case Load(access=access) if access.space == "shared" and access.size == 4:
                found = thread.stored.get(values[0] + access.offset)
                thread.written[instr.results[0]] = found or 0
                return found is not None and len(instr.results) == 1
            case _:
                return isinstance(instr, Fence)
        return True

    def _following(self, block: Block, thread: _Thread) -> int | None:
        match last := block.last:
            case Branch():
                taken = self._bits(thread[last.operands[0]])
                return None if taken is None else block.successors[not taken]
            case (
                Barrier(reduction="and" | "or")
                | Collective(name="vote", mode="any" | "all")
                | Collective(name="shfl", mode="idx")
            ):
                given = thread[last.operands[2 if isinstance(last, Barrier) else 1]]
                thread.told += (given,)
                kind = last.reduction if isinstance(last, Barrier) else last.mode
                if kind == "idx" or given != (kind in ("or", "any")):
                    thread.hopes.add(last)
                thread.written[last.results[0]] = given
            case Barrier(reduction=None) | Collective(name="sync") | Jump():
                pass
            case _:
                return None
        return block.successors[0]

    def _bits(self, ref: int) -> int | None:
        if (bits := self.graph.concrete(ref)) is not None:
            return int(bits)
        if self.tickets.is_tainted(np.array([ref]))[0]:
            return self.tickets.constant(ref)
        exposure = self.record.poison.exposure(ref)
        return exposure.value if exposure.value >= 0 and not exposure.condition else None


def _manner(turn: Turn) -> object:
    return getattr(turn.inner, "update", turn.inner.access)
