"""Reads the `.test` format of NVlabs/mixedproxy: a block for each thread, and then claims.

After a line `$$` comes a table. Each row gives one test, with its cells for `$0`, `$1` and so on.
"""

import re
from typing import ClassVar

from msgspec.structs import replace

from warpproof.findings import InputError, count
from warpproof.litmus.claims import Claim, Comparison, Condition, Connective, Register, Term
from warpproof.litmus.parsing import NAME, REGISTER, Parser, number, quoted
from warpproof.litmus.program import Instruction, NoAnswer, Test, Thread
from warpproof.litmus.ptx.mnemonics import decode, has_result

HEADER = re.compile(r"(\s|//[^\n]*\n)*(\.(global|shared|texref|surfref)\b|d[0-9]+\.b[0-9])")
MAX_ROWS = 100

_THREAD = re.compile(r"d([0-9]+)\.b([0-9]+)\.t[0-9]+")
_COMMANDS = ("assert", "permit", "check")


def parse(text: str, name: str) -> list[Test]:
    template, has_table, table = re.sub(r"//.*", "", text).partition("$$")
    if not has_table:
        return [_parse(template, name)]
    first = template.count("\n") + 1
    rows = [(line, row) for line, row in enumerate(table.split("\n"), first) if row.strip()]
    if not 1 <= len(rows) <= MAX_ROWS:
        raise InputError(f"{name}:{first}: a table has from 1 to {MAX_ROWS} rows")
    return [_row(template, name, line, row) for line, row in rows]


def _row(template: str, name: str, line: int, row: str) -> Test:
    cells = [" ".join(it.split()) for it in row.split("|")]

    def cell(found: re.Match[str]) -> str:
        if int(found[1]) >= len(cells):
            size = count(len(cells), "cell")
            raise InputError(f"{name}:{line}: this row has {size}, and so no `{found[0]}`")
        return cells[int(found[1])]

    text = re.sub(r"\$([0-9]{1,3})", cell, template)
    try:
        test = _parse(text, name)
    except InputError as error:
        raise InputError(f"{error}, with the row on line {line}") from None
    if not test.claims:
        raise InputError(f"{name}:{line}: a test with a table needs a claim")
    claims = (replace(it, text=f"line {line}: {it.text}", line=line) for it in test.claims)
    return replace(test, claims=tuple(claims))


def _parse(text: str, name: str) -> Test:
    parser = _Blocks(text)
    with parser.locating(name):
        return parser.test(name)


class _Blocks(Parser):
    SYMBOLS: ClassVar = {"and": "&&", "or": "||"}

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.declared: list[str] = []
        self.shared: set[str] = set()
        self.aliases: list[tuple[str, str]] = []
        self.handles: list[tuple[str, str]] = []
        self.threads: dict[str, Thread] = {}
        self.registers: dict[str, Register] = {}
        self.fixed: list[Condition] = []

    def test(self, name: str) -> Test:
        while self.accept("."):
            self.declaration()
        while not self.threads or self.peek() not in (*_COMMANDS, ""):
            self.thread()
        claims = []
        while self.tokens:
            claims.append(self.claim())
        test = Test(
            name,
            tuple(self.threads.values()),
            tuple(claims),
            tuple(self.aliases),
            filter=Connective("and", tuple(self.fixed)),
            model="PTX",
            handles=tuple(self.handles),
        )
        for shared in sorted(map(test.location, self.shared)):
            users = {t.place for _, t, it in test.events() if test.location(it.reference) == shared}
            if len(users) > 1:
                raise NoAnswer(f"several CTAs use the shared {quoted(shared)}")
        return test

    def declaration(self) -> None:
        space = self.take()
        if space not in ("global", "shared", "texref", "surfref"):
            raise InputError(f"{quoted('.' + space)} declares nothing")
        name = self.matching(NAME, "a location")
        if name in self.declared:
            raise InputError(f"{quoted(name)} is declared twice")
        is_handle = space.endswith("ref")
        if is_handle or self.peek() != ";":
            self.expect("virtually" if is_handle else "physically")
            self.expect("aliases")
            self.aliases.append(pair := (name, self.location()))
            self.handles += [pair] if is_handle else []
        self.expect(";")
        self.declared.append(name)
        self.shared |= {name} if space == "shared" else set()

    def location(self) -> str:
        if (name := self.take()) not in self.declared:
            raise InputError(f"there is no location {quoted(name)}")
        return name

    def thread(self) -> None:
        name = self.matching(_THREAD, "a thread, such as `d0.b0.t0`")
        if name in self.threads:
            raise InputError(f"there are two threads {quoted(name)}")
        gpu, cta = (number(it[1:]) for it in name.split(".")[:2])
        self.expect("{")
        instructions = []
        while not self.accept("}"):
            instructions.append(self.instruction())
            self.expect(";")
        self.threads[name] = Thread(len(self.threads), (gpu, cta, cta), tuple(instructions))

    def instruction(self) -> Instruction:
        mnemonic = self.take()
        instr = decode(mnemonic, self.line)
        if not (instr.reads or instr.writes):
            return instr
        if has_result(mnemonic):
            instr = replace(instr, register=self.matching(REGISTER, "a register"))
            self.expect(",")
        self.expect("[")
        instr = replace(instr, reference=self.location())
        self.expect("]")
        instr = replace(instr, operands=self.operands(instr.writes + (instr.operation == "cas")))
        for name in instr.operands:
            if isinstance(name, str) and self.register(name).thread != len(self.threads):
                raise InputError(f"{quoted(name)} is another thread's register")
        if instr.register:
            # Claims name a register without its thread.
            if instr.register in self.registers:
                raise InputError(f"{quoted(instr.register)} is written twice")
            self.registers[instr.register] = own = Register(len(self.threads), instr.register)
            self.fixed += [Comparison(own, "=", number(self.take()))] if self.accept("==") else []
        return instr

    def register(self, name: str) -> Register:
        if name not in self.registers:
            raise InputError(f"nothing has written {quoted(name)}")
        return self.registers[name]

    def claim(self) -> Claim:
        before = [token for token, _ in reversed(self.tokens)]
        if (command := self.take()) not in _COMMANDS:
            raise InputError(f"expected `assert` or `permit`, not {quoted(command)}")
        line, condition = self.line, self.disjunction(0)
        self.expect("as")
        self.matching(NAME, "the claim's name")
        text = re.sub(r"(?<=\() | (?=\))", "", " ".join(before[: len(before) - len(self.tokens)]))
        self.expect(";")
        if command == "assert":
            return Claim(text, False, Connective("not", (condition,)), line=line)
        return Claim(text, True, condition, line=line)

    def term(self) -> Term:
        found = self.operand()
        return self.register(found) if isinstance(found, str) else found
