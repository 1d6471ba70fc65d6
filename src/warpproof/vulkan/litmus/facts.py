"""Turns a test into the facts that `model.lp` and `outcomes.lp` start from."""

import operator
from collections.abc import Callable, Iterator
from itertools import count, product

from warpproof.vulkan.litmus.claims import Comparison, Condition, Register, comparisons
from warpproof.vulkan.litmus.mnemonics import LARGEST
from warpproof.vulkan.litmus.program import Instruction, NoAnswer, Operand, Scope, Test

MAX_VALUES = 128
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "copy": lambda first, _: first,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}


def layout(test: Test, sets: list[tuple[int, ...]] | None = None) -> Iterator[str]:
    """Who executes what, and on which memory. Users' names become numbers."""
    references = sorted({it.reference for it in test.instructions})
    for event, thread, instr in test.events():
        yield f"instruction({event},{thread.number},{event})"
        if instr.reference:
            yield f"reference({event},{references.index(instr.reference)})"
            yield f"location({event},{_location(test, instr.reference)})"
            yield f"storage_class({event},{instr.storage_class})"
    for scope, thread in product(Scope, test.threads):
        first = next(it for it in test.threads if it.instance(scope) == thread.instance(scope))
        yield f"instance({scope:d},{thread.number},{first.number})"
    yield from (f"execution_dependency({first},{second})" for first, second in test.dependencies)
    for number, classes in enumerate(class_sets(test) if sets is None else sets):
        yield from (f"class_set({number},{it})" for it in classes)


def class_sets(test: Test) -> list[tuple[int, ...]]:
    """The sets of storage classes worth trying: what the semantics along a chain have in common.

    A smaller set orders no more along that chain. Where there are no semantics, any set will do.
    """
    found: set[tuple[int, ...]] = set()
    for own in {it.semantics for it in test.instructions}:
        found |= {own, *(tuple(it for it in other if it in own) for other in found)}
    return sorted(found - {()}) or [(0,)]


def behaviour(event: int, instr: Instruction) -> list[str]:
    """What an instruction does. Without these facts, it might as well not be there."""
    flags = {
        "read": instr.reads,
        "write": instr.writes,
        "memory_barrier": instr.is_barrier,
        "device_available": instr.kind == "avdevice",
        "device_visible": instr.kind == "visdevice",
        "atomic": instr.atomic,
        "non_private": instr.non_private and not instr.atomic,
        "pointer_available": instr.coherent and instr.writes,
        "pointer_visible": instr.coherent and instr.reads,
        "acquire": instr.acquire,
        "release": instr.release,
        "make_available": instr.make_available,
        "make_visible": instr.make_visible,
    }
    facts = [f"{name}({event})" for name, applies in flags.items() if applies]
    facts += [f"semantics({event},{own})" for own in instr.semantics]
    facts += [f"control_barrier({event},{instr.barrier})"] if instr.kind == "cbar" else []
    return facts if instr.scope is None else [*facts, f"scope({event},{instr.scope:d})"]


def sources(test: Test, read: Instruction) -> list[str]:
    """The writes that a read's fixed value names. With none, it may read from any."""
    if read.expected == 0:
        return ["initial"]
    wanted = read.reference, (read.expected,)
    writes = ((event, it) for event, _, it in test.events() if it.writes and it is not read)
    return [str(event) for event, it in writes if (it.reference, it.operands) == wanted]


def counts(condition: Condition) -> bool:
    """Whether it asks about the size of a relation, and not about values."""
    return any(isinstance(it.left, str) for it in comparisons(condition))


def _location(test: Test, reference: str) -> int:
    """The first access to the same memory."""
    own = test.location(reference)
    return next(event for event, _, it in test.events() if test.location(it.reference) == own)


class Dataflow:
    """The values of a test, as nodes that `outcomes.lp` evaluates."""

    def __init__(self, test: Test) -> None:
        self.test = test
        self.constants: dict[str, int] = {}
        self.computed: dict[str, tuple[str, str, str]] = {}
        starts = {Register(it.number, name): n for it in test.threads for name, n in it.registers}
        self.registers = {register: self.node(value) for register, value in starts.items()}
        self.terms = count()
        self.stores_registers = False
        for event, thread, instr in test.events():
            operands = [self._operand(thread.number, own) for own in instr.operands]
            if instr.kind == "rmw" and instr.operation != "copy":
                operands.insert(0, f"loaded({event})")
            if operands:
                self.computed[f"stored({event})"] = (instr.operation, operands[0], operands[-1])
            if instr.register:
                result = "loaded" if instr.reads else "stored"
                self.registers[Register(thread.number, instr.register)] = f"{result}({event})"
            self.stores_registers |= instr.writes and isinstance(instr.operands[0], str)

    def _operand(self, thread: int, operand: Operand) -> str:
        return self.node(Register(thread, operand) if isinstance(operand, str) else operand)

    def node(self, term: Register | int) -> str:
        """A number, or what a register was last given."""
        if isinstance(term, Register):
            return self.registers.get(term) or self.node(0)
        self.constants[f"number({term})"] = term
        return f"number({term})"

    def facts(self) -> Iterator[str]:
        values = self._possible_values()
        for event, _, instr in self.test.events():
            if instr.reads:
                location = _location(self.test, instr.reference)
                yield f"initially({location},{self.test.initially(instr.reference)})"
                yield from (f"may_load({event},{it})" for it in sorted(values[f"loaded({event})"]))
                yield from (f"may_read({own},{event})" for own in sources(self.test, instr))
        yield from (f"constant({node},{value})" for node, value in self.constants.items())
        yield from (f"computes({node},{','.join(how)})" for node, how in self.computed.items())

    def _possible_values(self) -> dict[str, set[int]]:
        """Every value that a chain of writes can hand on, and those that the test asks about."""
        test = self.test
        conditions = [test.filter, *(claim.condition for claim in test.claims)]
        terms = [it for own in conditions for c in comparisons(own) for it in (c.left, c.right)]
        asked = {it for it in terms if isinstance(it, int) and self.stores_registers}
        events = [(event, it, test.location(it.reference)) for event, _, it in test.events()]
        memory = {location: {test.initially(location), *asked} for _, _, location in events}
        values = {node: {value} for node, value in self.constants.items()}
        for _ in range(1 + sum(it.writes for _, it, _ in events)):
            for event, _, location in events:
                values[f"loaded({event})"] = set(memory[location])
            for event, instr, location in events:
                if how := self.computed.get(f"stored({event})"):
                    pairs = product(values[how[1]], values[how[2]])
                    stored = {_OPERATIONS[how[0]](*pair) for pair in pairs}
                    values[f"stored({event})"] = stored
                    memory[location] |= stored if instr.writes else set()
                    if max(len(stored), len(memory[location])) > MAX_VALUES:
                        raise NoAnswer(f"line {instr.line} may give more than {MAX_VALUES} values")
                    if max(map(abs, stored)) > LARGEST:
                        raise NoAnswer(f"line {instr.line} may give a value past 32 bits")
        return values

    def rules(self, head: str, condition: Condition) -> Iterator[str]:
        """Rules by which `head` holds just when the condition does."""
        if isinstance(condition, Comparison):
            yield f"{head} :- {self._comparison(condition)}"
            return
        parts = [f"term({next(self.terms)})" for _ in condition.parts]
        for name, part in zip(parts, condition.parts):
            yield from self.rules(name, part)
        conjunction, negations = ", ".join(parts) or "#true", [f"not {it}" for it in parts]
        bodies = {"and": [conjunction], "or": parts, "not": negations}
        yield from (f"{head} :- {body}" for body in bodies[condition.name])

    def _comparison(self, comparison: Comparison) -> str:
        if isinstance(comparison.left, str):
            relation = "race" if comparison.left == "#dr" else "released"
            return f"#count {{ X,Y : {relation}(X,Y) }} {comparison.relation} {comparison.right}"
        left, right = self.node(comparison.left), self.node(comparison.right)
        return f"value({left},X), value({right},Y), X {comparison.relation} Y"
