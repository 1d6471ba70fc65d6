"""Reads the Vulkan dialect of Dat3M's `.litmus` format."""

import re

from msgspec.structs import replace

from warpproof.litmus.claims import Register, Term
from warpproof.litmus.dat3m import OPERATIONS, Table
from warpproof.litmus.parsing import NAME, number
from warpproof.litmus.program import Instruction, NoAnswer, Scope, Test, Thread
from warpproof.litmus.vulkan.mnemonics import decode

HEADER = re.compile(r"\s*(VULKAN|Vulkan|vulkan)\b")

_SCOPES = {"sg": ["scopesg"], "wg": ["scopewg"], "qf": ["scopeqf"], "dv": ["scopedev"]}
_SPELLINGS = {**_SCOPES, "acq_rel": ["acq", "rel"]}
_BRANCH = re.compile(r"LC[0-9]+|goto|b(eq|ne|lt|gt|le|ge)")


class VulkanTable(Table):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.dependencies: list[tuple[int, int]] = []
        self.barriers: dict[tuple[tuple[int, ...], int], int] = {}
        self.final: dict[str, Instruction] = {}

    def test(self, name: str) -> Test:
        test = replace(super().test(name), dependencies=tuple(self.dependencies))
        return test.with_observer(self.final.values()) if self.final else test

    def declarations(self) -> None:
        super().declarations()
        if self.peek() == "{":
            self.block(self.dependency)

    def dependency(self) -> None:
        self.expect("ssw")
        self.dependencies.append((self.thread_number(), self.thread_number()))

    def alias(self, name: str) -> bool:
        if is_alias := self.accept("aliases"):
            self.aliases.append((name, self.matching(NAME, "a location")))
        return is_alias

    def place(self) -> tuple[int, int, int]:
        subgroup = self.numbered("sg", ",")
        workgroup = self.numbered("wg", ",")
        return self.numbered("qf"), workgroup, subgroup

    def cell(self, thread: Thread) -> Thread:
        return replace(thread, instructions=(*thread.instructions, self.instruction(thread)))

    def instruction(self, thread: Thread) -> Instruction:
        mnemonic = self.take()
        tokens = {it for token in mnemonic.split(".") for it in _SPELLINGS.get(token, [token])}
        if _BRANCH.fullmatch(mnemonic):
            raise NoAnswer("branches and loops are not modelled")
        if "div" in tokens:
            raise NoAnswer("division is not modelled")
        if mnemonic in OPERATIONS:
            return self.computation(mnemonic)
        operation = min(tokens & OPERATIONS, default="") if "rmw" in tokens else ""
        if operation == "mul":
            raise NoAnswer("SPIR-V has no atomic multiplication")
        instr = decode(tokens - {operation} if operation else tokens, self.line)
        if instr.kind == "cbar":
            # Here the scope is only the memory scope. The execution scope is the workgroup.
            instance = (thread.instance(Scope.WORKGROUP), number(self.take()))
            instr = replace(instr, barrier=self.barriers.setdefault(instance, len(self.barriers)))
            if self.peek() == ",":
                raise NoAnswer("barriers with an identifier or a quorum are not modelled")
        if instr.reads or instr.writes:
            instr = replace(instr, operation=operation or "copy")
            return self.access(instr, instr.reads, values=instr.writes)
        return instr

    def final_value(self, location: str) -> Term:
        read = Instruction("ld", storage_class=0, reference=location, line=self.line)
        self.final[location] = replace(read, register=location)
        return Register(max(it.number for it in self.threads) + 1, location)
