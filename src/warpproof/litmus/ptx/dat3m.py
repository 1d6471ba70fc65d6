"""Reads the PTX dialect of Dat3M's `.litmus` format."""

import re

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.litmus.claims import Location, Term
from warpproof.litmus.dat3m import OPERATIONS, Table
from warpproof.litmus.parsing import NAME, REGISTER, number, quoted
from warpproof.litmus.program import Instruction, Scope, Test, Thread
from warpproof.litmus.ptx.mnemonics import PROXIES, decode, has_result

HEADER = re.compile(r"\s*(PTX|ptx)\b")

_BRANCH = re.compile(r"b(eq|ne|lt|gt|le|ge)")
_CTA_BARRIER = re.compile(r"bar(?:rier)?(?:\.cta)?\.(sync|arrive)")
_CLUSTER_BARRIER = re.compile(r"barrier\.cluster\.(arrive|wait)")


class PtxTable(Table):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.handles: list[tuple[str, str]] = []
        self.clusters: dict[tuple[int, int], int] = {}
        self.quorums: dict[tuple[tuple[int, ...], int], int | None] = {}

    def test(self, name: str) -> Test:
        test = replace(super().test(name), model="PTX", handles=tuple(self.handles))
        for _, thread, instr in test.events():
            if instr.label and instr.label not in dict(thread.labels):
                self.line = instr.line
                raise InputError(f"thread {thread.number} has no label {quoted(instr.label)}")
        return test

    def alias(self, name: str) -> bool:
        if not self.accept("@"):
            return False
        if (proxy := self.take()) not in ("generic", *PROXIES):
            raise InputError(f"{quoted(proxy)} is no proxy")
        self.expect("aliases")
        self.aliases.append(pair := (name, self.matching(NAME, "a location")))
        self.handles += [] if proxy == "generic" else [pair]
        return True

    def place(self) -> tuple[int, int, int]:
        cta = self.numbered("cta", ",")
        # A CTA that names no cluster is one of its own.
        cluster = self.numbered("cluster", ",") if self.peek() == "cluster" else ~cta
        gpu = self.numbered("gpu")
        if self.clusters.setdefault((gpu, cta), cluster) != cluster:
            raise InputError(f"CTA {cta} is in two clusters")
        return gpu, cluster, cta

    def cell(self, thread: Thread) -> Thread:
        if self.peek(1) != ":":
            return replace(thread, instructions=(*thread.instructions, self.instruction(thread)))
        label = self.matching(NAME, "a label")
        self.expect(":")
        if label in dict(thread.labels):
            raise InputError(f"thread {thread.number} has the label {quoted(label)} twice")
        return replace(thread, labels=(*thread.labels, (label, len(thread.instructions))))

    def instruction(self, thread: Thread) -> Instruction:
        mnemonic = self.take()
        if mnemonic in OPERATIONS:
            return self.computation(mnemonic)
        if mnemonic == "ld" and (REGISTER.fullmatch(self.peek(2)) or not NAME.match(self.peek(2))):
            move = Instruction("compute", line=self.line)
            register = self.matching(REGISTER, "a register")
            return replace(move, register=register, operands=self.operands(1))
        if mnemonic == "goto" or _BRANCH.fullmatch(mnemonic):
            return self.branch(mnemonic)
        if found := _CTA_BARRIER.fullmatch(mnemonic):
            return self.barrier(thread, waits=found[1] == "sync")
        if found := _CLUSTER_BARRIER.fullmatch(mnemonic):
            instr = Instruction("cbar", scope=Scope.CLUSTER, line=self.line)
            return replace(instr, acquire=found[1] == "wait", release=found[1] == "arrive")
        instr = decode(mnemonic, self.line)
        if not (instr.reads or instr.writes):
            return instr
        return self.access(instr, has_result(mnemonic), instr.writes + (instr.operation == "cas"))

    def branch(self, mnemonic: str) -> Instruction:
        instr = Instruction("branch", line=self.line)
        if mnemonic != "goto":
            operands = (self.operand(), *self.operands(1))
            instr = replace(instr, operation=mnemonic.removeprefix("b"), operands=operands)
            self.expect(",")
        return replace(instr, label=self.matching(NAME, "a label"))

    def barrier(self, thread: Thread, waits: bool) -> Instruction:
        instr = Instruction("cbar", scope=Scope.CTA, acquire=waits, release=True, line=self.line)
        barrier = number(self.take())
        name = (self.operand(),) if self.accept(",") else ()
        quorum = number(self.take()) if self.accept(",") else None
        if quorum is not None and quorum < 1:
            raise InputError("a barrier's count of threads must be at least 1")
        if self.quorums.setdefault((thread.place, barrier), quorum) != quorum:
            raise InputError(f"barrier {barrier} has two counts of threads")
        return replace(instr, barrier=barrier, operands=name, quorum=quorum)

    def final_value(self, location: str) -> Term:
        return Location(location)
