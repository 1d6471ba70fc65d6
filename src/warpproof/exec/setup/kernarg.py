"""Lays an AMD kernel's arguments out in one segment, with those that the runtime adds."""

import numpy as np

from warpproof.exec.setup import parameters
from warpproof.exec.setup.inputs import Inputs, table
from warpproof.exec.storage.cells import Storage
from warpproof.ir import layout
from warpproof.ir.program import Program
from warpproof.launch.model import Launch

_SLACK = 64
"""A wide scalar load may reach past the last argument."""


def _hidden_values(launch: Launch) -> dict[str, int]:
    used = [number for number in range(3) if launch.grid[number] * launch.block[number] > 1]
    values = {"grid_dims": max(used, default=0) + 1, "dynamic_lds_size": launch.dynamic_shared}
    for axis, blocks, threads in zip("xyz", launch.grid, launch.block):
        values |= {f"block_count_{axis}": blocks, f"group_size_{axis}": threads}
        values |= {f"remainder_{axis}": 0, f"global_offset_{axis}": 0}
    return values


def segment(inputs: Inputs, program: Program, launch: Launch) -> list[Storage]:
    if not (everything := program.parameters + program.hidden):
        return []
    graph, start = inputs.graph, everything[0].address & -(1 << layout.SLOT_BITS)
    cells = np.zeros(
        max(it.address + (it.size or 0) for it in everything) - start + _SLACK, np.int64
    )
    for position, (variable, given) in enumerate(zip(program.parameters, launch.parameters)):
        width, own = parameters.argument(inputs, program, position, given)
        own = np.stack(graph.split(own, 8 * width, 8), axis=1).ravel()
        cells[variable.address - start :][: len(own)] = own
    known = _hidden_values(launch)
    unknown = graph.add_origin("unknown", lambda _: "a hidden argument that the runtime sets")
    for variable in program.hidden:
        value, size = known.get(variable.name.removeprefix("hidden_")), variable.size or 0
        own = np.array(
            [unknown + n if value is None else value >> 8 * n & 0xFF for n in range(size)]
        )
        cells[variable.address - start :][:size] = own
    base = start + layout.WINDOWS["param"]
    return [Storage(graph, "kernarg", "param", base, len(cells), 1, table(cells))]
