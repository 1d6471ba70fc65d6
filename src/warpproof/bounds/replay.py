"""Runs a counterexample's block on the machine, which must meet the fault for it to count."""

import math
import re
from collections.abc import Callable, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.bounds.integers import Integers
from warpproof.bounds.sizes import Sizes
from warpproof.exec.record import Record
from warpproof.exec.run import run_side
from warpproof.exec.setup.inputs import Inputs
from warpproof.exec.simulation import Simulation
from warpproof.exec.storage.cells import Contents
from warpproof.findings import Finding, Stop
from warpproof.graph.hardware import Hardware
from warpproof.graph.refs import BITS, Value
from warpproof.ir import floats
from warpproof.ir.layout import MAX_VARIABLE_BYTES
from warpproof.ir.program import Program
from warpproof.ir.types import TYPES
from warpproof.launch import arg_syntax
from warpproof.launch.model import (
    ELEMENT_BYTES,
    MAX_ARRAY_BYTES,
    Array,
    Family,
    Launch,
    Parameter,
    ShapedLaunch,
    Triple,
)
from warpproof.runtime.budget import Budget

_FILLS = (0.0, 1.0, -1.0)
_FAULTS = ("out-of-bounds", "misaligned", "contract-broken")
_MOST_SECONDS = 8.0


class Example(Struct):
    sizes: dict[str, int]
    block: Triple
    elements: dict[str, dict[int, int]]
    """The integers that arrays must hold, by flat index."""


def _parameter(text: str, number: Callable[[str], int], size: int) -> str:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    if kind == "struct":
        fields = (it.partition("@") for it in rest.split(","))
        return "struct:" + ",".join(
            _parameter(field, number, 4) + at + start for field, at, start in fields
        )
    if kind == "ptr":
        name, _, shift = rest.partition("+")
        return f"ptr:{name}+{number(shift or '0')}"
    if kind == "sym":
        return f"u{8 * ELEMENT_BYTES.get(rest.partition(':')[2], size)}:0"
    if re.fullmatch(r"int|[iu]\d+", kind):
        return f"{kind}:{number(rest) % (1 << 8 * ELEMENT_BYTES.get(kind, size))}"
    return text


def parameters_at(
    shaped: ShapedLaunch, program: Program, known: Mapping[str, int] | None
) -> tuple[Parameter, ...]:
    """With no sizes, every integer is 0."""
    number = Sizes(Integers(), known).number if known is not None else lambda _: 0
    widths = [min(it.size or 4, 8) for it in program.parameters] + [4] * len(shaped.parameters)
    texts = (_parameter(text, number, width) for text, width in zip(shaped.parameters, widths))
    return tuple(map(arg_syntax.parameter, texts))


def arrays_at(family: Family, known: Mapping[str, int]) -> tuple[Array, ...]:
    sizes = Sizes(Integers(), known)
    return tuple(
        Array(
            array.name,
            array.type,
            ELEMENT_BYTES[array.type],
            tuple(map(sizes.number, array.shape)),
            "index" if array.counts else "inout",
        )
        for array in family.arrays
    )


def _contents(graph: Hardware, usual: int, given: Mapping[int, int]) -> Contents:
    def contents(indices: Value) -> Value:
        bits = np.full(np.size(indices), usual, BITS)
        for index, value in given.items():
            bits[np.atleast_1d(indices) == index] = value
        refs = graph.as_refs(bits, 0)
        return refs.item() if type(indices) is int else refs

    return contents


def replayed(
    program: Program,
    family: Family,
    shaped: ShapedLaunch,
    launch: Launch,
    example: Example,
    budget: Budget,
) -> Finding | None:
    sizes, arrays = Sizes(Integers(), example.sizes), arrays_at(family, example.sizes)
    x, y, z = map(sizes.number, shaped.grid)
    if sizes.number(shaped.dynamic_shared) not in range(MAX_VARIABLE_BYTES + 1):
        return None
    launch = replace(
        launch,
        grid=(x, y, z),
        parameters=parameters_at(shaped, program, example.sizes),
        dynamic_shared=sizes.number(shaped.dynamic_shared),
    )
    if any(math.prod(array.shape) * array.width > MAX_ARRAY_BYTES for array in arrays):
        return None
    for fill in _FILLS:  # a branch on a float may stand in the way
        budget.check()
        graph, limit = Hardware(80), Budget(min(_MOST_SECONDS, budget.remaining), budget.max_memory)
        inputs = Inputs(graph, arrays)
        for array in (one for one in family.arrays if not one.counts):
            type = TYPES[array.type]
            usual = (
                floats.encode_one(fill, type)
                if type.is_float
                else sizes.number([*array.contents, "0"][0])
            )
            given = {
                at: value & type.mask for at, value in example.elements.get(array.name, {}).items()
            }
            inputs.contents[array.name] = _contents(graph, usual & type.mask, given)
        try:
            run_side(
                Record(graph, limit, Simulation()),
                inputs,
                [(program, launch)],
                example.block,
                "kernel",
            )
        except Stop as end:
            return end.finding if end.finding.verdict in _FAULTS else None
    return None
