"""Parses a PTX module."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from warpproof.frontend.ptx.syntax import (
    Address,
    Declaration,
    Function,
    Instruction,
    Items,
    Label,
    Module,
    Name,
    Operand,
    Scope,
    SourceLine,
)
from warpproof.frontend.ptx.tokens import END, Tokens, is_name

Item = TypeVar("Item")

_SPACES = frozenset(["reg", "sreg", "const", "global", "local", "param", "shared", "tex"])
_LINKAGES = frozenset([".visible", ".extern", ".weak", ".common"])
_TYPE = re.compile(r"[bsuf]\d+(x2)?|bf16(x2)?|tf32|u?e\dm\d(x\d)?|pred|(tex|sampler|surf)ref")
_BANNER = re.compile(r"^(?:member .*:|Fatbin \w+ code:(?:\n[\w=].*)*)$", re.MULTILINE)
"""What `cuobjdump` prints above, and between, the parts of a binary."""


def parse_text(text: str, path: Path) -> Module:
    parser = _Parser(path, _BANNER.sub(lambda banner: "\n" * banner[0].count("\n"), text))
    try:
        return parser.parse()
    except RecursionError:
        parser.fail("brackets are nested too deeply")


def _first_word(token: str) -> str:
    return token[1:].partition(".")[0].partition("::")[0] if token[0] == "." else ""


class _Parser(Tokens):
    def __init__(self, path: Path, text: str) -> None:
        super().__init__(path, text)
        self.module = Module(path, text.split("\n"))
        self.source: SourceLine | None = None
        self.sources: dict[tuple[int, int, int], SourceLine] = {}

    def parse(self) -> Module:
        if not self.accept(".version"):
            self.expected("`.version`, with which PTX begins")
        self.module.version = self.take()
        while self.peek() is not END:
            self._module_statement()
        return self.module

    def _separated(self, read: Callable[[], Item]) -> list[Item]:
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def _bracketed(self, read: Callable[[], Item], closing: str) -> list[Item]:
        items = [] if self.peek() == closing else self._separated(read)
        self.expect(closing)
        return items

    def _module_statement(self) -> None:
        module = self.module
        is_extern = self.peek() == ".extern"
        while self.peek() in _LINKAGES:
            self.take()
        if self.accept(".target"):
            module.target = ", ".join(self._separated(self.name))
        elif self.peek() == ".version":
            self.fail("a second module begins here; keep one in each file")
        elif self.accept(".address_size"):
            module.address_size = self.integer()
        elif self.accept(".alias"):
            alias = self.name()
            self.expect(",")
            if self.peek() not in module.functions:
                self.expected("a function")
            module.functions[alias] = module.functions[self.take()]
            self.expect(";")
        elif self.peek() in (".entry", ".func"):
            function = self._function()
            if function.body is not None or function.name not in module.functions:
                module.functions[function.name] = function
        elif _first_word(self.peek()) in _SPACES:
            module.variables |= {it.name: it for it in self._declarations(is_extern)}
        elif not self._annotation():
            self.expected("a directive")

    def _annotation(self) -> bool:
        """Reads a directive that has no effect on execution, if one is next."""
        if self.accept(".loc"):
            key, caller = (self.integer(), self.integer(), self.integer()), None
            if self.accept(","):
                while self.take() != "inlined_at":
                    pass
                at = self.integer(), self.integer(), self.integer()
                caller = self.sources.get(at) or SourceLine(at[0], at[1], None)
            self.source = self.sources[key] = SourceLine(key[0], key[1], caller)
        elif self.accept(".file"):
            number = self.integer()
            self.module.files[number] = self._string().replace("\\\\", "\\")
            while self.accept(","):
                self.integer()
        elif self.accept(".pragma"):
            self._separated(self._string)
            self.expect(";")
        elif self.peek().startswith(".section"):
            if not self.take().endswith("}"):
                self.fail("this section is not closed; is the file cut off?")
        else:
            return self.accept(";")
        return True

    def _string(self) -> str:
        if self.peek()[0] != '"' or len(self.peek()) < 2:
            self.expected("a string")
        return self.take()[1:-1]

    def _skip_brackets(self) -> None:
        self.expect("(")
        depth = 1
        while depth:
            depth += {"(": 1, ")": -1}.get(self.take(), 0)

    def _function(self) -> Function:
        line, is_entry = self.line, self.take() == ".entry"
        if self.accept(".attribute"):
            self._skip_brackets()
        results = self._parameters()
        name = self.name()
        parameters = self._parameters()
        directives: dict[str, tuple[int, ...]] = {}
        while self.peek()[0] == ".":
            if not self._annotation():
                directive = self.take()[1:]
                has_values = self.peek()[0].isdigit()
                directives[directive] = tuple(self._separated(self.integer) if has_values else ())
        self.source = None
        body = None if self.accept(";") else self._scope()
        return Function(name, line, is_entry, parameters, results, directives, body)

    def _parameters(self) -> list[Declaration]:
        if not self.accept("("):
            return []
        return self._bracketed(lambda: self._declarator(*self._qualifiers(), False), ")")

    def _qualifiers(self) -> tuple[str, str, int, int | None]:
        """The state space, type, vector length and alignment."""
        if _first_word(self.peek()) not in _SPACES:
            self.expected("a state space, such as `.param`")
        space, type, vector, alignment = _first_word(self.peek()), "", 1, None
        of_pointee = False
        while self.peek()[0] == ".":
            for word in self.peek()[1:].split("."):
                if _TYPE.fullmatch(word):
                    type = word
                elif word in ("v2", "v4", "v8"):
                    vector = int(word[1])
                elif word == "ptr":
                    of_pointee = True
                elif word.partition("::")[0] not in _SPACES | {"align", "attribute"}:
                    self.expected("a type or a name")
            if (token := self.take()).endswith(".attribute"):
                self._skip_brackets()
            elif token.endswith(".align"):
                given = self.integer()
                if given < 1 or given & (given - 1):
                    self.fail("an alignment must be a power of two")
                alignment = alignment if of_pointee else given
        if not type:
            self.expected("a type")
        return space, type, vector, alignment

    def _declarations(self, is_extern: bool = False) -> list[Declaration]:
        qualifiers = self._qualifiers()
        declarations = self._separated(lambda: self._declarator(*qualifiers, is_extern))
        self.expect(";")
        return declarations

    def _declarator(
        self, space: str, type: str, vector: int, alignment: int | None, is_extern: bool
    ) -> Declaration:
        line, name, count = self.line, self.name(), None
        if self.accept("<"):
            count = self.integer()
            self.expect(">")
        extents: list[int | None] = []
        while self.accept("["):
            extents.append(None if self.peek() == "]" else self.integer_expression())
            if (extents[-1] or 0) < 0:
                self.fail("an array cannot have a negative size")
            self.expect("]")
        initialiser = self._initialiser() if self.accept("=") else None
        return Declaration(
            space, type, name, line, vector, alignment, count, (*extents,), initialiser, is_extern
        )

    def _initialiser(self) -> Operand:
        if self.accept("{"):
            return Items("{", tuple(self._bracketed(self._initialiser, "}")))
        if self.peek(1) == "=":  # a field of a texture or sampler
            self.position += 2
        if self.peek(1) != "(" or not (self.peek() == "generic" or self.peek()[0].isdigit()):
            return self._operand()
        mask = 0 if self.accept("generic") else self.integer()
        self.expect("(")
        inner = self._initialiser()
        self.expect(")")
        byte = (mask.bit_length() - 1) // 8 if mask else None
        if isinstance(inner, int) and byte is not None:
            return inner >> 8 * byte & 0xFF
        if not isinstance(inner, Name):
            self.fail("expected a variable between the brackets")
        offset = inner.offset + (self.expression() if self.peek() in ("+", "-") else 0)
        return Name(inner.text, inner.prefix if mask else "generic", offset, inner.index, byte)

    def _scope(self) -> Scope:
        self.expect("{")
        scope = Scope([])
        while not self.accept("}"):
            token = self.peek()
            if token == "{":
                scope.statements.append(self._scope())
            elif token[0] not in ".;":
                scope.statements.append(
                    self._label() if self.peek(1) == ":" else self._instruction()
                )
            elif not self._annotation():
                is_extern = self.accept(".extern")
                scope.statements.extend(self._declarations(is_extern))
        return scope

    def _label(self) -> Label:
        name = self.name()
        self.expect(":")
        if self.accept(".branchtargets") or self.accept(".calltargets"):
            targets = [target for run in self._bracketed(self._targets, ";") for target in run]
            return Label(name, tuple(targets))
        if self.accept(".callprototype"):
            while self.take() != ";":
                pass
        return Label(name)

    def _targets(self) -> list[str]:
        name = self.name()
        if not self.accept("<"):
            return [name]
        if (count := self.integer()) > 1 << 16:
            self.fail("there are more than 65,536 branch targets")
        self.expect(">")
        return [f"{name}{number}" for number in range(count)]

    def _instruction(self) -> Instruction:
        guard = None
        if self.accept("@"):
            prefix = "!" if self.accept("!") else ""
            guard = Name(self.name(), prefix)
        if not self.peek()[0].isalpha() or self.peek() is END:
            self.expected("an instruction")
        line, opcode = self.line, self.take()
        while self.peek()[0] == "." and self.peek()[1:2].isalpha() and self.line == line:
            opcode += self.take()
        return Instruction(
            opcode, (*self._bracketed(self._operand, ";"),), guard, line, self.source
        )

    def _operand(self) -> Operand:
        token = self.peek()
        operand: Operand
        if is_name(token) and token != "WARP_SZ":
            operand = self._name()
        elif token in ("!", "-") and is_name(self.peek(1)):
            operand = Name(prefix=self.take(), text=self.take())
        elif self.accept("["):
            operand = self._address()
        elif self.accept("{"):
            operand = Items("{", tuple(self._bracketed(self._operand, "}")))
        elif token == "(" and (is_name(self.peek(1)) or self._is_argument_list()):
            self.take()
            operand = Items("(", tuple(self._bracketed(self._operand, ")")))
        else:
            if not (token[0].isdigit() or token[0] in "+-!~(.W"):
                self.expected("an operand")
            operand = self.expression()
        return Items("|", (operand, Name(self.name()))) if self.accept("|") else operand

    def _is_argument_list(self) -> bool:
        return self.peek(1) == ")" or (self.peek(1) is not END and self.peek(2) == ",")

    def _name(self) -> Name:
        text, index = self.take(), 0
        if self.accept("["):
            index = self.integer_expression()
            self.expect("]")
        return Name(text, "", self.integer_expression() if self.peek() in ("+", "-") else 0, index)

    def _address(self) -> Address:
        base = self._name() if is_name(self.peek()) else None
        offset = base.offset if base else self.integer_expression()
        rest = tuple(self._separated(self._operand)) if self.accept(",") else ()
        self.expect("]")
        self.accept(".unified")
        return Address(base and Name(base.text, index=base.index), offset, rest)
