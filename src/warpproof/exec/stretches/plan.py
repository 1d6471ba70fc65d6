"""Finds which instructions of a block can form a stretch, and names the values that they make."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from warpproof.exec.dispatch import Dispatcher
from warpproof.exec.memory.accesses import Step
from warpproof.exec.storage.sites import Site
from warpproof.ir.instructions import Compute, Instr, Load, Move
from warpproof.ir.operations import Operation, is_arithmetic_on_floats, only_changes_format

_FEWEST_LOADS = 2

Name = tuple[Any, ...]
"""Of a value: a register as the stretch finds it, a load, its conversion, a vector or a node."""
Planned = dict[Name, tuple[Operation, list[Name]]]
"""Nodes, each after its operands."""


def unconverted(name: Name) -> Name:
    return name[1] if name[0] == "convert" else name


def may_move(instr: Instr) -> bool:
    if isinstance(instr, Load):
        return instr.access.scope is None and not instr.access.is_volatile
    return isinstance(instr, Compute | Move)


def shares_its_base(body: list[Instr]) -> Iterator[bool]:
    """For each instruction, whether it is one of several loads from one address plus offsets."""
    versions, keys = Counter[int](), list[object]()
    for instr in body:
        is_load = isinstance(instr, Load) and instr.access.size < 8
        keys.append((instr.operands, versions[instr.operands[0]]) if is_load else None)
        versions.update(instr.results)
    counts = Counter(key for key, it in zip(keys, body) for _ in it.results)
    return (key is not None and counts[key] >= _FEWEST_LOADS for key in keys)


class Plan:
    """Sorts instructions into those of the table, and others that can run before them all."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.before: list[Step] = []
        self.one_by_one: list[Step] = []
        self.tabulated: list[Instr] = []
        self.names: dict[int, Name] = {}
        """What the table's instructions have put in each register."""
        self.found: dict[int, None] = {}
        self.loads: dict[tuple[int, str, int], list[Site]] = {}
        self.nodes: Planned = {}
        self._read: set[int] = set()

    def takes(self, instr: Instr, step: Step, shares_base: bool) -> bool:
        if not may_move(instr):
            return False
        if made := self._tabulate(instr, shares_base):
            self._read.update(instr.operands)
            self.names.update(zip(instr.results, made))
            self.one_by_one.append(step)
            self.tabulated.append(instr)
        elif self._read.isdisjoint(instr.results) and not self.names.keys() & (
            instr.results + instr.operands
        ):
            self.before.append(step)
        else:
            return False
        return True

    def _tabulate(self, instr: Instr, shares_base: bool) -> list[Name]:
        first = self.names.get(instr.operands[0])
        if isinstance(instr, Move):
            return [first] if first else []
        if isinstance(instr, Load):
            if first or not shares_base:
                return []
            key = instr.operands[0], instr.access.space, instr.access.size
            sites = self.loads.setdefault(key, [])
            sites.append(Site(instr.access, len(instr.results), instr.location))
            return [("load", key, len(sites) - 1, n) for n in range(len(instr.results))]
        assert isinstance(instr, Compute)
        operation = instr.op
        is_narrow = all(type.bits < 64 for type in (operation.type, *operation.operands))
        if not (is_arithmetic_on_floats(operation) and is_narrow) or self.dispatcher.is_butterfly(
            instr
        ):
            return []
        if operation.name == "convert" and not first:
            if not only_changes_format(operation):
                return []
            self.found[instr.operands[0]] = None
            return [("convert", ("found", instr.operands[0]), operation)]
        if operation.name == "convert" and first and first[0] == "load":
            return [("convert", first, operation)]
        self.found.update(dict.fromkeys(r for r in instr.operands if r not in self.names))
        name = "node", len(self.nodes)
        self.nodes[name] = operation, [self.names.get(r, ("found", r)) for r in instr.operands]
        return [name]
