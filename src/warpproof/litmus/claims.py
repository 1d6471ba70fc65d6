"""What a litmus test claims about its executions."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct


class Register(Struct, frozen=True):
    thread: int
    name: str


class Location(Struct, frozen=True):
    """What it holds when all threads are done."""

    name: str


Term = Register | Location | int


class Comparison(Struct, frozen=True):
    left: Term | Literal["#dr", "#rs"]
    relation: str
    right: Term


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


def counts(condition: Condition) -> bool:
    """Whether it asks about the size of a relation, and not about values."""
    return any(isinstance(it.left, str) for it in comparisons(condition))
