"""What the formats' readers share: tokens, numbers and conditions."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal

from warpproof.findings import InputError
from warpproof.litmus.claims import Comparison, Condition, Connective, Term
from warpproof.litmus.program import LARGEST, NoAnswer, Operand

NAME = re.compile(r"[A-Za-z_]\w*")
REGISTER = re.compile(r"r[0-9]+")

_TOKEN = r"[A-Za-z_][\w.]*|-?[0-9]+|[=!<>]=|\S"
_RELATIONS = {"==": "=", "=": "=", "!=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_DEEPEST = 50


def quoted(text: str) -> str:
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"


def number(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]+", text):
        raise InputError(f"{quoted(text)} is not a number")
    if len(text) > 20 or abs(int(text)) > LARGEST:
        raise InputError(f"{quoted(text)} does not fit in 32 bits")
    return int(text)


class Parser(ABC):
    SYMBOLS: ClassVar[dict[str, str]]
    """How the format writes `and` and `or`."""

    def __init__(self, text: str) -> None:
        pattern = "|".join([*map(re.escape, self.SYMBOLS.values()), _TOKEN])
        rows = enumerate(text.split("\n"), 1)
        self.tokens: list[tuple[str, int]] = [
            (token, line) for line, row in rows for token in re.findall(pattern, row)
        ][::-1]
        self.line = 1

    @contextmanager
    def locating(self, file: str) -> Iterator[None]:
        """Adds the line to what goes wrong."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{file}:{self.line}: {error}") from None
        except NoAnswer as reason:
            raise NoAnswer(f"line {self.line}: {reason}") from None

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

    def operand(self) -> Operand:
        token = self.take()
        return token if REGISTER.fullmatch(token) else number(token)

    def operands(self, size: int) -> tuple[Operand, ...]:
        """Each after a comma."""
        found = []
        for _ in range(size):
            self.expect(",")
            found.append(self.operand())
        return tuple(found)

    def disjunction(self, depth: int) -> Condition:
        return self.joined("or", lambda: self.joined("and", lambda: self.atom(depth)))

    def joined(self, name: Literal["and", "or"], part: Callable[[], Condition]) -> Condition:
        parts = [part()]
        while self.accept(self.SYMBOLS[name]):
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

    @abstractmethod
    def term(self) -> Term:
        """One side of a comparison."""
