"""What a litmus test claims about its executions."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct


class Register(Struct, frozen=True):
    thread: int
    name: str


class Comparison(Struct, frozen=True):
    left: Register | int | Literal["#dr", "#rs"]
    relation: str
    right: Register | int


class Connective(Struct, frozen=True):
    name: Literal["and", "or", "not"]
    parts: tuple["Condition", ...]


Condition = Comparison | Connective
TRUE = Connective("and", ())


class Claim(Struct, frozen=True):
    """That some candidate execution meets the condition, or that none does."""

    text: str
    satisfiable: bool
    condition: Condition = TRUE
    consistent: bool = True
    chains: bool = True
    line: int = 0


def comparisons(condition: Condition) -> Iterator[Comparison]:
    if isinstance(condition, Comparison):
        yield condition
    else:
        for part in condition.parts:
            yield from comparisons(part)
