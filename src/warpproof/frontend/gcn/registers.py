"""A wave's registers, as each of its 64 lanes sees them.

Every lane runs every instruction. A scalar register has the same value in all of them, and a vector
register changes only where EXEC is set. A pair of scalar registers may be a mask, so beside it is
kept the lane's own bit. Whichever of the two is not used is dropped as dead code.
"""

from warpproof.findings import Location
from warpproof.ir.builder import Builder, Word
from warpproof.ir.instructions import Compute, Exchange, Instruction, Move, Require, Requirement
from warpproof.ir.operations import COMMUTATIVE, Operation, select
from warpproof.ir.types import PRED, S32, U32, Type

QUEUES = {"vm": "vmcnt", "lds": "lgkmcnt"}
"""Their results come back in order, each counted by that field of `s_waitcnt`."""
UNORDERED = {"scalar": "lgkmcnt", "flat_vm": "vmcnt", "flat_lds": "lgkmcnt"}
"""Only a count of 0 says anything about these."""


def is_vector(name: str) -> bool:
    return name[0] in "va" and name[1].isdigit()


def halves_of(mask: str) -> tuple[str, str]:
    if mask in ("vcc", "exec"):
        return f"{mask}_lo", f"{mask}_hi"
    return mask[:-1], f"s{int(mask[1:-1]) + 1}"


def mask_of(name: str) -> str | None:
    """The name of the lane's bit of the pair that a scalar register is in."""
    if name.endswith(("_lo", "_hi")):
        return name[:-3]
    return f"s{int(name[1:]) & ~1}:" if name[0] == "s" else None


class _Use(Instruction):
    """Of a register that a load may still owe. It lasts until `resolve_uses`."""

    name: str
    behind: tuple[str, ...]


class Wave(Builder):
    """From one label to the next, values are temporaries that are set once and never repeated."""

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.state: dict[str, Word] = {}
        self.specials: dict[str, Word] = {}
        self.assumptions: set[str] = set()
        self.flushes = self.may_clamp = False
        self.shown: list[Instruction] = []
        """Writes that a debugger should see, even if only their temporaries are used."""
        self.loaded: dict[str, set[str]] = {}
        """For each register, the queues that it is anywhere a result of."""
        self._of_division: set[int] = set()
        self.forget()

    def forget(self) -> None:
        self._current: dict[str, Word] = {}
        self._before: dict[str, Word] = {}
        """What the lanes outside EXEC have, in the vector registers written since it changed."""
        self._computed: dict[tuple[object, ...], Word] = {}
        self._awaited: set[str] = set()

    def compute(self, op: Operation, *operands: Word) -> Word:
        registers = [operand.register for operand in operands]
        if op.name in COMMUTATIVE:
            registers[:2] = sorted(registers[:2])
        if (key := (op, *registers)) not in self._computed:
            made = self._computed[key] = super().compute(op, *operands)
            if not self._of_division.isdisjoint(registers):
                self._of_division.add(made.register)
        return self._computed[key]

    def division_step(self, name: str, type: Type, *operands: Word) -> Word:
        """It has a meaning only within a whole division."""
        if (key := (name, type, *(it.register for it in operands))) not in self._computed:
            self._computed[key] = self.unknown(f"a part of a division, from `{name}`,", type)
            self._of_division.add(self._computed[key].register)
        return self._computed[key]

    def split(self, value: Word) -> list[Word]:
        parts = value.fields(U32) if value.type.bits == 64 else [value.view(U32)]
        self._computed[("split", *(it.register for it in parts))] = value
        return parts

    def joined(self, parts: list[Word]) -> Word | None:
        """The value that was split into these, if one was."""
        return self._computed.get(("split", *(it.register for it in parts)))

    def special(self, name: str) -> Word:
        return self.specials.setdefault(name, self.variable(U32))

    def exchange(
        self,
        name: str,
        type: Type,
        *operands: Word,
        mode: int | tuple[int, ...] | Operation | None = None,
    ) -> Word:
        if (key := (name, mode, *(it.register for it in operands))) not in self._computed:
            self._computed[key] = self.variable(type)
            self.emit(Exchange, [self._computed[key]], list(operands), name, mode)
            if not self._of_division.isdisjoint(key[2:]):
                self._of_division.add(self._computed[key].register)
        return self._computed[key].view(type)

    def by_lane(self, values: list[int], type: Type = U32) -> Word:
        if len(set(values)) == 1:
            return self.constant(values[0], type)
        return self.exchange("table", type, mode=tuple(values))

    def require(self, condition: Word, requirement: Requirement) -> None:
        if condition.value != 1:
            self.emit(Require, [], [condition], requirement)

    def _lasting(self, name: str, type: Type) -> Word:
        if name not in self.state:
            self.state[name] = self.variable(type)
        return self.state[name]

    def _copy(self, name: str, type: Type) -> Word:
        self.emit(Move, [copy := self.variable(type)], [self._lasting(name, type)])
        return copy

    def get(self, name: str, type: Type = U32) -> Word:
        """Of a vector register, only the lanes in EXEC are right."""
        if name not in self._current:
            self._current[name] = self._copy(name, type)
        return self._current[name].view(type)

    def set(self, name: str, value: Word) -> None:
        self.emit(Move, [self._lasting(name, value.type.storage)], [value])
        self._current[name] = value

    @property
    def exec(self) -> Word:
        return self.get("exec", PRED)

    def read(self, name: str) -> Word:
        self.await_result(name)
        return self.get(name)

    def read_whole(self, name: str) -> Word:
        """For the instructions that ignore EXEC."""
        value = self.read(name)
        return self._copy(name, U32) if name in self._before else value

    def read_mask(self, mask: str) -> Word:
        for name in halves_of(mask):
            self.await_result(name)
        return self.get(mask, PRED)

    def write(self, name: str, value: Word, queues: tuple[str, ...] = ()) -> None:
        """`queues` are those in which a load's result is still on its way."""
        self.await_result(name, tuple(it for it in queues if it in QUEUES))
        if is_vector(name):
            before = self._before.setdefault(name, self.get(name))
            self.emit(Compute, [self._lasting(name, U32)], [self.exec, value, before], select(U32))
            self._current[name] = value
        else:
            self.set(name, value.view(U32))
        self._show(value)
        if not is_vector(name) and (mask := mask_of(name)):
            self._set_bit(mask, self.exchange("bit", PRED, *map(self.get, halves_of(mask))))
        for queue in queues:
            self.loaded.setdefault(name, set()).add(queue)
            self.set(f"{name} in {queue}", self.get(queue))
            self._awaited.discard(name)

    def write_whole(self, name: str, value: Word) -> None:
        self.await_result(name)
        self._before.pop(name, None)
        self.set(name, value.view(U32))
        self._show(value)

    def write_mask(self, mask: str, bit: Word, words: list[Word] | None = None) -> None:
        for half, name in enumerate(halves_of(mask)):
            self.await_result(name)
            self.set(name, words[half] if words else self.exchange("ballot", U32, bit, mode=half))
        self._set_bit(mask, bit)

    def _show(self, value: Word) -> None:
        if value.register not in self._of_division and isinstance(self.code[-1], Instruction):
            self.shown.append(self.code[-1])

    def _set_bit(self, mask: str, bit: Word) -> None:
        if mask == "exec":
            bit = self.exchange("settle", PRED, bit)
            for name in self._before:
                del self._current[name]
            self._before = {}
        self.set(mask, bit)

    def issue(self, *queues: str) -> None:
        for queue in queues:
            self.set(queue, self.get(queue) + 1)

    def wait(self, counter: str, count: int) -> None:
        for queue, own in (QUEUES if count else QUEUES | UNORDERED).items():
            if own == counter:
                done = self.get(queue, S32)
                done = (done - count).do("max", self.get(f"{queue} done")) if count else done
                self.set(f"{queue} done", done)

    def await_result(self, name: str, behind: tuple[str, ...] = ()) -> None:
        """Marks the use. Which queues can matter is known only once all has been lowered."""
        if name not in self._awaited:
            self.emit(_Use, [], [], name, behind)
            if not behind:
                self._awaited.add(name)

    def resolve_uses(self) -> None:
        """Turns each use of a load's register into a check that a wait has covered the load."""
        code, self.code, zero = self.code, [], self.constant(0)
        counts = [name for it in QUEUES | UNORDERED for name in (it, f"{it} done")]
        tickets = [f"{name} in {it}" for name, queues in self.loaded.items() for it in queues]
        for name in (*counts, *tickets, "lds written"):
            self.set(name, zero)
        for item in code:
            if not isinstance(item, _Use):
                self.code.append(item)
                continue
            self.location, name, behind = item.location, item.name, item.behind
            for queue in sorted(self.loaded.get(name, set()).difference(behind)):
                ticket, done = self.state[f"{name} in {queue}"], self.state[f"{queue} done"]
                counter = (QUEUES | UNORDERED)[queue]
                message = f"`{name}` is used before an `s_waitcnt {counter}` covers its load"
                self._computed.clear()  # these are no temporaries
                self.require(ticket.do("le", done), Requirement("race", message))
