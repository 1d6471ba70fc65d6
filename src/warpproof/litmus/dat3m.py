"""Dat3M's `.litmus` format, for either model: a column for each thread, and a final condition."""

import re
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.litmus.claims import TRUE, Claim, Connective, Register, Term
from warpproof.litmus.parsing import NAME, REGISTER, Parser, number, quoted
from warpproof.litmus.program import Instruction, NoAnswer, Test, Thread

OPERATIONS = {"add", "sub", "mul", "and", "or", "xor"}

_COMMENT = re.compile(r'"[^"]*"|\(\*.*?(?:\*\)|\Z)|//[^\n]*', re.DOTALL)
_ENDINGS = ("locations", "filter", "exists", "forall", "~", "not", "")


class Table(Parser):
    """A model's dialect says how threads are placed, and what the cells hold."""

    SYMBOLS: ClassVar = {"and": "/\\", "or": "\\/"}

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.initial: dict[str, int] = {}
        self.aliases: list[tuple[str, str]] = []
        self.registers: dict[Register, int] = {}
        self.threads: list[Thread] = []

    @classmethod
    def parse(cls, text: str, name: str) -> Test:
        def blank(comment: re.Match[str]) -> str:
            # Left open, it would swallow the claim, and the file would pass.
            if comment[0].startswith("(*") and not comment[0][2:].endswith("*)"):
                line = text.count("\n", 0, comment.start()) + 1
                raise InputError(f"{name}:{line}: this comment is never closed")
            return " " + "\n" * comment[0].count("\n")

        parser = cls(_COMMENT.sub(blank, text))
        with parser.locating(name):
            return parser.test(name)

    @abstractmethod
    def alias(self, name: str) -> bool:
        """Reads the rest of a declaration, if it is that of an alias."""

    @abstractmethod
    def place(self) -> tuple[int, int, int]:
        """What follows a thread's `@`."""

    @abstractmethod
    def cell(self, thread: Thread) -> Thread:
        """The thread, with what this row adds to it."""

    @abstractmethod
    def final_value(self, location: str) -> Term: ...

    def declarations(self) -> None:
        self.block(self.declaration)

    def test(self, name: str) -> Test:
        while self.peek() != "{":
            self.take()
        self.declarations()
        self.program()
        if self.accept("locations"):
            self.block(self.term, "[", "]")
        only = self.disjunction(0) if self.accept("filter") else TRUE
        claims = (self.claim(),) if self.tokens else ()
        self.accept(";")
        if self.tokens:
            raise InputError(f"expected the end of the file, not {quoted(self.take())}")
        aliases, initial = tuple(self.aliases), tuple(self.initial.items())
        return Test(name, tuple(self.threads), claims, aliases, initial=initial, filter=only)

    def block(self, item: Callable[[], object], opening: str = "{", closing: str = "}") -> None:
        self.expect(opening)
        while not self.accept(closing):
            if not self.accept(";"):
                item()
        self.accept(";")

    def declaration(self) -> None:
        register = self.register() if self.peek(1) == ":" else None
        name = "" if register else self.matching(NAME, "a location")
        if name and self.alias(name):
            return
        self.expect("=")
        if self.peek() == "&" or NAME.fullmatch(self.peek()):
            raise NoAnswer("pointers are not modelled")
        value = number(self.take())
        if register:
            first = self.registers.setdefault(register, value)
        else:
            first = self.initial.setdefault(name, value)
        if first != value:
            name = register.name if register else name
            raise InputError(f"{quoted(name)} has two initial values")

    def thread_number(self) -> int:
        return number(self.take().removeprefix("P"))

    def register(self) -> Register:
        thread = self.thread_number()
        self.expect(":")
        return Register(thread, self.matching(REGISTER, "a register"))

    def program(self) -> None:
        while not self.threads or self.accept("|"):
            own = self.thread_number()
            self.expect("@")
            start = tuple((it.name, n) for it, n in self.registers.items() if it.thread == own)
            self.threads.append(Thread(own, self.place(), (), start))
        self.expect(";")
        while self.peek() not in _ENDINGS:
            for at, thread in enumerate(self.threads):
                if self.peek() not in ("|", ";"):
                    self.threads[at] = self.cell(thread)
                self.expect(";" if at == len(self.threads) - 1 else "|")

    def numbered(self, level: str, separator: str = "") -> int:
        """A part of a place, such as `cta 0,`."""
        self.expect(level)
        found = number(self.take())
        if separator:
            self.expect(separator)
        return found

    def computation(self, operation: str) -> Instruction:
        instr = Instruction("compute", operation=operation, line=self.line)
        register = self.matching(REGISTER, "a register")
        return replace(instr, register=register, operands=self.operands(2))

    def access(self, instr: Instruction, has_result: bool, values: int) -> Instruction:
        """The instruction, with its register, its location and so many values."""
        if has_result:
            instr = replace(instr, register=self.matching(REGISTER, "a register"))
            self.expect(",")
        reference = self.matching(NAME, "a location")
        return replace(instr, reference=reference, operands=self.operands(values))

    def claim(self) -> Claim:
        line, words = self.tokens[-1][1], [token for token, _ in reversed(self.tokens)]
        text = re.sub(r"(?<=[(~:]) | (?=[):])", "", " ".join(words))
        if self.accept("forall"):
            return Claim(text, False, Connective("not", (self.disjunction(0),)), line=line)
        is_denied = self.accept("~", "not")
        self.expect("exists")
        return Claim(text, not is_denied, self.disjunction(0), line=line)

    def term(self) -> Term:
        if self.peek(1) == ":":
            register = self.register()
            own = [it for it in self.threads if it.number == register.thread]
            written = {it.register for thread in own for it in thread.instructions}
            if not own or (register.name not in written and register not in self.registers):
                raise InputError(f"thread {register.thread} has no register `{register.name}`")
            return register
        if not NAME.fullmatch(name := self.take()):
            return number(name)
        accessed = {it.reference for thread in self.threads for it in thread.instructions}
        if name not in {*accessed, *self.initial, *(it for pair in self.aliases for it in pair)}:
            raise InputError(f"there is no location {quoted(name)}")
        return self.final_value(name)
