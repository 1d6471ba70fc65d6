"""Splits PTX into tokens, and reads constant expressions from them."""

import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from warpproof.findings import InputError
from warpproof.frontend.ptx.syntax import FloatBits

_TOKEN = re.compile(
    r"""\n | \.section\b[^{}]*\{[^{}]*\}
    | \.?[A-Za-z_$%][\w$]*(?:(?:\.|::)[\w$]+)*
    | //[^\n]* | /\*(?s:.*?)(?:\*/|\Z) | ^[ \t]*\#[^\n]* | @@DWARF[^\n]*
    | 0[xXfFdDbB][0-9a-fA-F]+U? | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?
    | "(?:[^"\\\n]|\\.)*" | << | >> | [<>=!]= | && | \|\| | \.\.\. | \S""",
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
_SKIPPED = ("//", "/*", "#", "@@DWARF")
_MASK = (1 << 64) - 1
END = "end of file"


def _quotient(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << min(b, 64) & _MASK, ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": lambda a, b: (a & _MASK) % (b & _MASK)},
]
_BINARY = {sign: (level, it) for level, row in enumerate(_LEVELS) for sign, it in row.items()}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "+": operator.pos,
    "-": operator.neg,
    "!": lambda a: int(not a),
    "~": lambda a: ~a & _MASK,
}


def is_name(token: str) -> bool:
    first = token[0]
    return (first.isalpha() or first in "_$%") and token not in (END, "%") and token.isascii()


class Tokens:
    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.tokens: list[str] = []
        self.lines: list[int] = []
        line = 1
        for token in _TOKEN.findall(text):
            if token == "\n":
                line += 1
                continue
            if not token.lstrip().startswith(_SKIPPED):
                self.tokens.append(token)
                self.lines.append(line)
            line += token.count("\n")
        self.tokens += [END, END]
        self.lines += [max(line - 1, 1)] * 2
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.position + ahead]

    @property
    def line(self) -> int:
        return self.lines[self.position]

    def take(self) -> str:
        token = self.tokens[self.position]
        if token is END:
            self.fail("the file ends too early; is it cut off?")
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.tokens[self.position] == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(f"`{token}`")

    def name(self) -> str:
        if not is_name(self.peek()):
            self.expected("a name")
        return self.take()

    def expected(self, what: str) -> NoReturn:
        if self.peek() is END:
            self.fail(f"expected {what}, but the file ends; is it cut off?")
        self.fail(f"expected {what}, found `{self.peek()[:40].splitlines()[0]}`")

    def fail(self, message: str) -> NoReturn:
        kept = (m for m in _TOKEN.finditer(self.text) if not m[0].lstrip().startswith(_SKIPPED))
        starts = [match.start() for match in kept if match[0] != "\n"]
        start = starts[self.position] if self.position < len(starts) else len(self.text) - 1
        column = start - self.text.rfind("\n", 0, start)
        raise InputError(f"{self.path}:{self.line}:{column}: {message}")

    def integer(self) -> int:
        """A literal or a bracketed expression, where an operator may not follow."""
        return self._whole(self._unary)

    def integer_expression(self) -> int:
        return self._whole(self.expression)

    def _whole(self, read: Callable[[], Any]) -> int:
        start, value = self.position, read()
        if not isinstance(value, int):
            self.position = start
            self.expected("an integer")
        return value

    def expression(self, lowest: int = 0) -> Any:
        value = self._unary()
        while self.peek() in _BINARY and _BINARY[self.peek()][0] >= lowest:
            level, function = _BINARY[self.take()]
            value = self._apply(function, value, self.expression(level + 1))
        if lowest == 0 and self.accept("?"):
            yes = self.expression()
            self.expect(":")
            no = self.expression()
            return yes if value else no
        return value

    def _apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        try:
            result = function(*operands)
        except (TypeError, ArithmeticError, ValueError):
            self.fail("this constant expression has no value")
        is_too_wide = isinstance(result, int) and abs(result) > _MASK
        return result & _MASK if is_too_wide else result + 0 if result is True else result

    def _unary(self) -> Any:
        token = self.peek()
        if token in _UNARY:
            self.take()
            value = self._unary()
            if token == "-" and isinstance(value, FloatBits):
                return FloatBits(value.bits ^ 1 << (value.width - 1), value.width)
            return self._apply(_UNARY[token], value)
        if self.accept("("):
            if self.peek() in (".s64", ".u64"):
                sign = (self.take() == ".s64") << 63
                self.expect(")")
                return ((self.integer() & _MASK) ^ sign) - sign
            value = self.expression()
            self.expect(")")
            return value
        value = 32 if token == "WARP_SZ" else _literal(token)
        if value is None:
            self.expected("a number")
        self.take()
        return value


def _literal(token: str) -> int | float | FloatBits | None:
    text, prefix = token.removesuffix("U"), token[:2].lower()
    try:
        if prefix in ("0f", "0d"):
            width = 32 if prefix == "0f" else 64
            return FloatBits(int(text[2:], 16), width) if len(text) == 2 + width // 4 else None
        if prefix in ("0x", "0b"):
            return int(text, 0) & _MASK
        if text.isdigit():
            return int(text, 8 if text[0] == "0" else 10) & _MASK
        return float(text) if token[0] in "0123456789." else None
    except ValueError:
        return None
