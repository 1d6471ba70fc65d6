"""Reads a test in any format, and refuses one that describes no program."""

import os
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

from warpproof.findings import InputError
from warpproof.litmus.parsing import quoted
from warpproof.litmus.program import Test
from warpproof.litmus.ptx import dat3m as ptx_dat3m
from warpproof.litmus.ptx import mixedproxy
from warpproof.litmus.vulkan import dat3m as vulkan_dat3m
from warpproof.litmus.vulkan import khronos
from warpproof.runtime.text import read_text

MAX_CHARACTERS = 50_000
MAX_INSTRUCTIONS = 40
MAX_ACCESSES = 16
MAX_THREADS = 16
MAX_CLAIMS = 32


def read_all(file: str | os.PathLike[str]) -> list[Test]:
    """Only mixedproxy's format can hold more than one."""
    return parse_all(read_text(Path(file)), os.fspath(file))


def read(file: str | os.PathLike[str]) -> Test:
    (test,) = read_all(file)
    return test


def parse(text: str, name: str) -> Test:
    (test,) = parse_all(text, name)
    return test


def parse_all(text: str, name: str) -> list[Test]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name}: the file is past the limit of {MAX_CHARACTERS:,} characters")
    if vulkan_dat3m.HEADER.match(text):
        tests = [vulkan_dat3m.VulkanTable.parse(text, name)]
    elif ptx_dat3m.HEADER.match(text):
        tests = [ptx_dat3m.PtxTable.parse(text, name)]
    elif mixedproxy.HEADER.match(text):
        tests = mixedproxy.parse(text, name)
    elif name.lower().endswith(".litmus") and "NEWTHREAD" not in text:
        raise InputError(f"{name}:1: a .litmus file must start with `Vulkan` or `PTX`")
    else:
        tests = [khronos.parse(text, name)]
    for test in tests:
        if fault := _size_fault(test) or _name_fault(test) or _order_fault(test):
            raise InputError(f"{name}: {fault}")
    return tests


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
        if test.model == "Vulkan" and not test.initial and (unknown := {*pair} - known):
            return f"no instruction accesses the alias {quoted(min(unknown))}"
    for name, value in test.initial:
        if test.initially(name) != value:
            return f"{quoted(name)} and its alias have different initial values"
    return None


def _order_fault(test: Test) -> str | None:
    """Threads that wait for each other never finish, so every claim about them would be empty."""
    if test.model == "PTX":
        return None  # which barriers meet depends on the execution, so the model decides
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
