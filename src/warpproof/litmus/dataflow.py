"""The values that a test computes, as the facts that `values.lp` starts from."""

import operator
from collections.abc import Callable, Iterator
from itertools import count, product

from warpproof.litmus.claims import Comparison, Condition, Location, Register, Term, comparisons
from warpproof.litmus.numbering import location
from warpproof.litmus.program import LARGEST, Instruction, NoAnswer, Operand, Test

MAX_VALUES = 128
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "copy": lambda first, _: first,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


class Dataflow:
    """Each value is a node. Branches must go forward."""

    def __init__(self, test: Test) -> None:
        self.test = test
        self.constants: dict[str, int] = {}
        self.computed: dict[str, tuple[str, str, str]] = {}
        self.makers: dict[str, Instruction] = {}
        self.finals: set[str] = set()
        starts = {Register(it.number, name): n for it in test.threads for name, n in it.registers}
        self.registers = {register: self.node(value) for register, value in starts.items()}
        self.terms = count()
        self.stores_registers = False
        branched = set()
        for event, thread, instr in test.events():
            operands = [self._operand(thread.number, own) for own in instr.operands]
            loaded, stored = f"loaded({event})", f"stored({event})"
            if instr.operation == "cas":
                self._compute(f"matches({event})", instr, "eq", loaded, operands[0])
                self._compute(stored, instr, "copy", operands[1], operands[1])
            elif operands:
                first = loaded if instr.kind == "rmw" and instr.operation != "copy" else operands[0]
                self._compute(stored, instr, instr.operation, first, operands[-1])
            if instr.register:
                register = Register(thread.number, instr.register)
                result = loaded if instr.reads else stored
                if thread.number in branched:
                    self._compute(f"kept({event})", instr, "either", result, self.node(register))
                    result = f"kept({event})"
                self.registers[register] = result
            if instr.kind == "branch":
                branched.add(thread.number)
            self.stores_registers |= instr.writes and isinstance(instr.operands[0], str)

    def _compute(self, node: str, instr: Instruction, operation: str, a: str, b: str) -> None:
        self.computed[node], self.makers[node] = (operation, a, b), instr

    def _operand(self, thread: int, operand: Operand) -> str:
        return self.node(Register(thread, operand) if isinstance(operand, str) else operand)

    def node(self, term: Term) -> str:
        """A number, what a register was last given, or what a location ends with."""
        if isinstance(term, Register):
            return self.registers.get(term) or self.node(0)
        if isinstance(term, Location):
            self.finals.add(term.name)
            return f"final({location(self.test, term.name)})"
        self.constants[f"number({term})"] = term
        return f"number({term})"

    def facts(self) -> Iterator[str]:
        test, values = self.test, self._possible_values()
        for name in sorted({it.reference for it in test.instructions if it.reads} | self.finals):
            yield f"initially({location(test, name)},{test.initially(name)})"
        yield from (f"ends({location(test, it)})" for it in sorted(self.finals))
        for event, _, instr in test.events():
            if instr.reads:
                yield from (f"may_load({event},{it})" for it in sorted(values[f"loaded({event})"]))
        yield from (f"constant({node},{value})" for node, value in self.constants.items())
        yield from (f"computes({node},{','.join(how)})" for node, how in self.computed.items())

    def _possible_values(self) -> dict[str, set[int]]:
        """Every value that a chain of writes can hand on, and those that the test asks about."""
        test = self.test
        conditions = [test.filter, *(claim.condition for claim in test.claims)]
        terms = [it for own in conditions for c in comparisons(own) for it in (c.left, c.right)]
        asked = {it for it in terms if isinstance(it, int) and self.stores_registers}
        events = [(event, it, test.location(it.reference)) for event, _, it in test.events()]
        memory = {place: {test.initially(place), *asked} for _, _, place in events}
        values = {node: {value} for node, value in self.constants.items()}
        for _ in range(1 + sum(it.writes for _, it, _ in events)):
            for event, _, place in events:
                values[f"loaded({event})"] = set(memory[place])
            for node, (operation, a, b) in self.computed.items():
                instr = self.makers[node]
                if operation == "either":
                    values[node] = values[a] | values[b]
                else:
                    pairs = product(values[a], values[b])
                    values[node] = {int(_OPERATIONS[operation](*pair)) for pair in pairs}
                held = values[node]
                if instr.writes and node.startswith("stored"):
                    held = memory[test.location(instr.reference)]
                    held |= values[node]
                if len(held) > MAX_VALUES:
                    raise NoAnswer(f"line {instr.line} may give more than {MAX_VALUES} values")
                if max(map(abs, values[node])) > LARGEST:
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
