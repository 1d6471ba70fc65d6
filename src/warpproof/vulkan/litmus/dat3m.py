"""Reads the Vulkan `.litmus` format of Dat3M: a column for each thread, and a final condition."""

import re
from collections.abc import Callable
from typing import Literal

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.vulkan.litmus.claims import TRUE, Claim, Comparison, Condition, Connective, Register
from warpproof.vulkan.litmus.mnemonics import decode, number, quoted
from warpproof.vulkan.litmus.program import Instruction, NoAnswer, Operand, Scope, Test, Thread

HEADER = re.compile(r"\s*(VULKAN|Vulkan|vulkan)\b")

_COMMENT = re.compile(r'"[^"]*"|\(\*.*?(?:\*\)|\Z)|//[^\n]*', re.DOTALL)
_TOKEN = re.compile(r"[A-Za-z_][\w.]*|-?[0-9]+|/\\|\\/|[=!<>]=|\S")
_NAME = re.compile(r"[A-Za-z_]\w*")
_REGISTER = re.compile(r"r[0-9]+")
_SCOPES = {"sg": ["scopesg"], "wg": ["scopewg"], "qf": ["scopeqf"], "dv": ["scopedev"]}
_SPELLINGS = {**_SCOPES, "acq_rel": ["acq", "rel"]}
_OPERATIONS = {"add", "sub", "mul", "and", "or", "xor"}
_BRANCH = re.compile(r"LC[0-9]+|goto|b(eq|ne|lt|gt|le|ge)")
_RELATIONS = {"==": "=", "=": "=", "!=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_ENDINGS = ("locations", "filter", "exists", "forall", "~", "not", "")
_DEEPEST = 50


def parse(text: str, name: str) -> Test:
    def blank(comment: re.Match[str]) -> str:
        # Left open, it would swallow the claim, and the file would pass.
        if comment[0].startswith("(*") and not comment[0][2:].endswith("*)"):
            line = text.count("\n", 0, comment.start()) + 1
            raise InputError(f"{name}:{line}: this comment is never closed")
        return " " + "\n" * comment[0].count("\n")

    parser = _Parser(_COMMENT.sub(blank, text))
    try:
        return parser.test(name)
    except InputError as error:
        raise InputError(f"{name}:{parser.line}: {error}") from None
    except NoAnswer as reason:
        raise NoAnswer(f"line {parser.line}: {reason}") from None


class _Parser:
    def __init__(self, text: str) -> None:
        rows = text.split("\n")
        self.tokens: list[tuple[str, int]] = [
            (token, line) for line, row in enumerate(rows, 1) for token in _TOKEN.findall(row)
        ][::-1]
        self.line = 1
        self.initial: dict[str, int] = {}
        self.aliases: list[tuple[str, str]] = []
        self.registers: dict[Register, int] = {}
        self.threads: list[Thread] = []
        self.barriers: dict[tuple[tuple[int, ...], int], int] = {}
        self.final: dict[str, Instruction] = {}

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[-1 - ahead][0] if ahead < len(self.tokens) else ""

    def take(self) -> str:
        if not self.tokens:
            raise InputError("the file ends too soon")
        token, self.line = self.tokens.pop()
        return token

    def accept(self, *tokens: str) -> bool:
        return self.peek() in tokens and bool(self.take())

    def expect(self, token: str) -> None:
        if (found := self.take()) != token:
            raise InputError(f"expected `{token}`, not {quoted(found)}")

    def matching(self, pattern: re.Pattern[str], what: str) -> str:
        if not pattern.fullmatch(found := self.take()):
            raise InputError(f"expected {what}, not {quoted(found)}")
        return found

    def test(self, name: str) -> Test:
        while self.peek() != "{":
            self.take()
        self.block(self.declaration)
        dependencies: list[tuple[int, int]] = []
        if self.peek() == "{":
            self.block(lambda: dependencies.append(self.dependency()))
        self.program()
        if self.accept("locations"):
            self.block(self.term, "[", "]")
        only = self.disjunction(0) if self.accept("filter") else TRUE
        claims = (self.claim(),) if self.tokens else ()
        self.accept(";")
        if self.tokens:
            raise InputError(f"expected the end of the file, not {quoted(self.take())}")
        aliases, initial = tuple(self.aliases), tuple(self.initial.items())
        test = Test(name, tuple(self.threads), claims, aliases, tuple(dependencies), initial, only)
        return test.with_observer(self.final.values()) if self.final else test

    def block(self, item: Callable[[], object], opening: str = "{", closing: str = "}") -> None:
        self.expect(opening)
        while not self.accept(closing):
            if not self.accept(";"):
                item()
        self.accept(";")

    def declaration(self) -> None:
        register = self.register() if self.peek(1) == ":" else None
        name = "" if register else self.matching(_NAME, "a location")
        if name and self.accept("aliases"):
            self.aliases.append((name, self.matching(_NAME, "a location")))
            return
        self.expect("=")
        if self.peek() == "&" or _NAME.fullmatch(self.peek()):
            raise NoAnswer("pointers are not modelled")
        value = number(self.take())
        if register:
            first = self.registers.setdefault(register, value)
        else:
            first = self.initial.setdefault(name, value)
        if first != value:
            name = register.name if register else name
            raise InputError(f"{quoted(name)} has two initial values")

    def dependency(self) -> tuple[int, int]:
        self.expect("ssw")
        return self.thread_number(), self.thread_number()

    def thread_number(self) -> int:
        return number(self.take().removeprefix("P"))

    def register(self) -> Register:
        thread = self.thread_number()
        self.expect(":")
        return Register(thread, self.matching(_REGISTER, "a register"))

    def program(self) -> None:
        while not self.threads or self.accept("|"):
            own, place = self.thread_number(), []
            for separator, level in (("@", "sg"), (",", "wg"), (",", "qf")):
                self.expect(separator)
                self.expect(level)
                place.append(number(self.take()))
            start = tuple((it.name, n) for it, n in self.registers.items() if it.thread == own)
            self.threads.append(Thread(own, (place[2], place[1], place[0]), (), start))
        self.expect(";")
        while self.peek() not in _ENDINGS:
            for at, thread in enumerate(self.threads):
                if self.peek() not in ("|", ";"):
                    instructions = (*thread.instructions, self.instruction(thread))
                    self.threads[at] = replace(thread, instructions=instructions)
                self.expect(";" if at == len(self.threads) - 1 else "|")

    def instruction(self, thread: Thread) -> Instruction:
        mnemonic = self.take()
        tokens = {it for token in mnemonic.split(".") for it in _SPELLINGS.get(token, [token])}
        if _BRANCH.fullmatch(mnemonic):
            raise NoAnswer("branches and loops are not modelled")
        if "div" in tokens:
            raise NoAnswer("division is not modelled")
        if mnemonic in _OPERATIONS:
            instr = Instruction("compute", operation=mnemonic, line=self.line)
            register = self.matching(_REGISTER, "a register")
            return replace(instr, register=register, operands=(self.operand(), self.operand()))
        operation = min(tokens & _OPERATIONS, default="") if "rmw" in tokens else ""
        if operation == "mul":
            raise NoAnswer("SPIR-V has no atomic multiplication")
        instr = decode(tokens - {operation} if operation else tokens, self.line)
        if instr.kind == "cbar":
            # Here the scope is only the memory scope. The execution scope is the workgroup.
            instance = (thread.instance(Scope.WORKGROUP), number(self.take()))
            instr = replace(instr, barrier=self.barriers.setdefault(instance, len(self.barriers)))
            if self.peek() == ",":
                raise NoAnswer("barriers with an identifier or a quorum are not modelled")
        if instr.reads:
            instr = replace(instr, register=self.matching(_REGISTER, "a register"))
            self.expect(",")
        if instr.reads or instr.writes:
            instr = replace(instr, reference=self.matching(_NAME, "a location"))
        if instr.writes:
            instr = replace(instr, operation=operation or "copy", operands=(self.operand(),))
        return instr

    def operand(self) -> Operand:
        self.expect(",")
        token = self.take()
        return token if _REGISTER.fullmatch(token) else number(token)

    def claim(self) -> Claim:
        line, words = self.tokens[-1][1], [token for token, _ in reversed(self.tokens)]
        text = re.sub(r"(?<=[(~:]) | (?=[):])", "", " ".join(words))
        if self.accept("forall"):
            return Claim(text, False, Connective("not", (self.disjunction(0),)), line=line)
        is_denied = self.accept("~", "not")
        self.expect("exists")
        return Claim(text, not is_denied, self.disjunction(0), line=line)

    def disjunction(self, depth: int) -> Condition:
        return self.joined("or", lambda: self.joined("and", lambda: self.atom(depth)))

    def joined(self, name: Literal["and", "or"], part: Callable[[], Condition]) -> Condition:
        parts = [part()]
        while self.accept("/\\" if name == "and" else "\\/"):
            parts.append(part())
        return Connective(name, tuple(parts)) if len(parts) > 1 else parts[0]

    def atom(self, depth: int) -> Condition:
        if depth > _DEEPEST:
            raise InputError(f"the condition is nested past the limit of {_DEEPEST} levels")
        if self.accept("~", "not"):
            return Connective("not", (self.atom(depth + 1),))
        if self.accept("("):
            inner = self.disjunction(depth + 1)
            self.expect(")")
            return inner
        if self.peek() in ("true", "false"):
            return Connective("and" if self.take() == "true" else "or", ())
        left, relation = self.term(), self.take()
        if relation not in _RELATIONS:
            raise InputError(f"expected a comparison, not {quoted(relation)}")
        return Comparison(left, _RELATIONS[relation], self.term())

    def term(self) -> Register | int:
        if self.peek(1) == ":":
            register = self.register()
            own = [it for it in self.threads if it.number == register.thread]
            written = {it.register for thread in own for it in thread.instructions}
            if not own or (register.name not in written and register not in self.registers):
                raise InputError(f"thread {register.thread} has no register `{register.name}`")
            return register
        if not _NAME.fullmatch(name := self.take()):
            return number(name)
        accessed = {it.reference for thread in self.threads for it in thread.instructions}
        if name not in {*accessed, *self.initial, *(it for pair in self.aliases for it in pair)}:
            raise InputError(f"there is no location {quoted(name)}")
        read = Instruction("ld", storage_class=0, reference=name, register=name, line=self.line)
        self.final[name] = read
        return Register(max(it.number for it in self.threads) + 1, name)
