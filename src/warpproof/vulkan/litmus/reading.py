"""Reads a test in either format, and refuses one that describes no program."""

import os
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

from warpproof.findings import InputError
from warpproof.runtime.text import read_text
from warpproof.vulkan.litmus import dat3m, khronos
from warpproof.vulkan.litmus.mnemonics import quoted
from warpproof.vulkan.litmus.program import Test

MAX_CHARACTERS = 50_000
MAX_INSTRUCTIONS = 40
MAX_ACCESSES = 16
MAX_THREADS = 16
MAX_CLAIMS = 32


def read(file: str | os.PathLike[str]) -> Test:
    return parse(read_text(Path(file)), os.fspath(file))


def parse(text: str, name: str) -> Test:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name}: the file is past the limit of {MAX_CHARACTERS:,} characters")
    is_dat3m = dat3m.HEADER.match(text)
    if not is_dat3m and name.lower().endswith(".litmus") and "NEWTHREAD" not in text:
        raise InputError(f"{name}:1: a .litmus file must start with `Vulkan`")
    test = dat3m.parse(text, name) if is_dat3m else khronos.parse(text, name)
    if fault := _size_fault(test) or _name_fault(test) or _order_fault(test):
        raise InputError(f"{name}: {fault}")
    return test


def _size_fault(test: Test) -> str | None:
    instructions = len(test.instructions)
    accesses = Counter(it.reference for it in test.instructions if it.reference)
    for noun, size, limit in (
        ("instructions", instructions, MAX_INSTRUCTIONS),
        ("accesses through one name", max(accesses.values(), default=0), MAX_ACCESSES),
        ("threads", len(test.threads), MAX_THREADS),
        ("claims", len(test.claims), MAX_CLAIMS),
        ("aliases", len(test.aliases), MAX_INSTRUCTIONS),
    ):
        if size > limit:
            return f"its {size:,} {noun} are past the limit of {limit}"
    return None if instructions else "the test has no instructions"


def _name_fault(test: Test) -> str | None:
    numbers = [it.number for it in test.threads]
    if twice := [it for it in numbers if numbers.count(it) > 1]:
        return f"two threads have the number {twice[0]}"
    if missing := {it for pair in test.dependencies for it in pair} - {*numbers}:
        return f"SSW names thread {min(missing)}, and there is none"
    known = {it.reference for it in test.instructions} | {name for name, _ in test.initial}
    for pair in test.aliases:
        # A misspelt name in SLOC would hide the races between the two.
        if not test.initial and (unknown := {*pair} - known):
            return f"no instruction accesses the alias {quoted(min(unknown))}"
    for name, value in test.initial:
        if test.initially(name) != value:
            return f"{quoted(name)} and its alias have different initial values"
    return None


def _order_fault(test: Test) -> str | None:
    """Threads that wait for each other never finish, so every claim about them would be empty."""
    order: TopologicalSorter[tuple[str, int | None]] = TopologicalSorter()
    for thread in test.threads:
        barriers = [("barrier", it.barrier) for it in thread.instructions if it.kind == "cbar"]
        if len({*barriers}) < len(barriers):
            return f"thread {thread.number} executes one instance of a control barrier twice"
        steps = [("start", thread.number), *barriers, ("end", thread.number)]
        for before, after in pairwise(steps):
            order.add(after, before)
    for first, second in test.dependencies:
        order.add(("start", second), ("end", first))
    try:
        order.prepare()
    except CycleError:
        return "its control barriers or SSW lines make threads wait for each other for ever"
    return None
