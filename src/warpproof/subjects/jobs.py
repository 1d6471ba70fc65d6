"""Turns a case, and what the user gave for its inputs, into a job for the simulator."""

import zipfile
import zlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.exec.run import Launches
from warpproof.exec.setup.inputs import VARIABLE_MARK
from warpproof.exec.simulation import Simulation
from warpproof.findings import InputError, Witness
from warpproof.ir.accumulation import capability
from warpproof.ir.program import Program, source_name
from warpproof.ir.types import TYPES
from warpproof.launch import arg_syntax
from warpproof.launch.model import ELEMENT_BYTES, Array, Case, Launch, Structure, Symbol
from warpproof.simulator.arrays import Contents, from_numpy
from warpproof.simulator.data import Data
from warpproof.simulator.execution import Job
from warpproof.simulator.registers import float_uses
from warpproof.subjects.kernels import Kernels


class Setup(Struct, frozen=True):
    seed: int = 0
    schedule: str = "lockstep"
    load: Mapping[str, Any] = {}
    """For each name, a .npy file or the values."""
    replay: str | PathLike[str] | Witness | None = None

    def __post_init__(self) -> None:
        Simulation(self.schedule, self.seed)  # which checks them

    @property
    def witness(self) -> Witness | None:
        return self.replay if isinstance(self.replay, Witness) else None

    def replayed(self) -> dict[str, Any]:
        return (
            {}
            if self.replay is None or isinstance(self.replay, Witness)
            else _read(Path(self.replay), True)
        )

    def loaded(self) -> dict[str, Any]:
        return {
            name: _read(Path(file), False) if isinstance(file, str | PathLike) else file
            for name, file in self.load.items()
        }


def _read(path: Path, is_archive: bool) -> Any:
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            if isinstance(found, np.ndarray) != is_archive:
                return (
                    {name: found[name] for name in found if name != "reproduce.py"}
                    if is_archive
                    else found
                )
    except OSError as error:
        if error.strerror:
            raise InputError(f"{path}: cannot read it: {error.strerror.lower()}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        pass
    raise InputError(
        f"{path}: this is not a whole {'.npz' if is_archive else '.npy'} file of numbers"
    )


def _typed(array: Array, launches: Launches, hint: str | None) -> Array:
    """Where only a width was given: the commonest float of that width in the kernels, if any."""
    if array.type is not None:
        return array
    if hint in ELEMENT_BYTES and ELEMENT_BYTES[hint] == array.width:
        return replace(array, type=hint)
    code = (it for program, _ in launches for b in program.blocks for it in (*b.body, b.last))
    types = [
        type.storage.name
        for instr in code
        for _, type in float_uses(instr)
        if type.bits == 8 * array.width
    ]
    is_float = types and array.kind != "index"
    return replace(
        array, type=max(sorted(set(types)), key=types.count) if is_float else f"i{8 * array.width}"
    )


def _symbols(launches: tuple[Launch, ...]) -> set[str]:
    given = [it for launch in launches for it in launch.parameters]
    given += [field for it in given if isinstance(it, Structure) for _, field in it.fields]
    return {it.name for it in given if isinstance(it, Symbol)}


def _variables(
    replayed: dict[str, Any], witness: Witness | None
) -> dict[str, tuple[int | float, ...]]:
    """Takes out of a witness its values for module variables."""
    found = {it: replayed.pop(it).ravel().tolist() for it in list(replayed) if _is_variable(it)}
    witness = witness or Witness({})
    for name in filter(_is_variable, witness.arrays):
        array = arg_syntax.array("_", f"{witness.arrays[name]}:in")
        values = witness.inputs.get(name, {})
        number = float if TYPES[array.type or ""].is_float else int
        found[name] = [number(values.get(at, 0)) for at in range(array.length)]
    return {name.removeprefix(VARIABLE_MARK): tuple(it) for name, it in found.items()}


def _is_variable(name: str) -> bool:
    return name.startswith(VARIABLE_MARK)


def _setting(
    launch: Launch, variables: dict[str, tuple[int | float, ...]], program: Program
) -> Launch:
    unset = {source_name(it.name) for it in program.variables if not it.has_initialiser}
    given = {name: it for name, it in variables.items() if name in unset} | dict(launch.globals)
    return replace(launch, globals=tuple(given.items()))


def job_of(case: Case, launches: tuple[Launch, ...], kernels: Kernels, setup: Setup) -> Job:
    """For one side of the case."""
    replayed, witness = setup.replayed(), setup.witness
    variables = _variables(replayed, witness)
    programs = [(kernels.load(it, as_written=True), it) for it in launches]
    programs = [(program, _setting(it, variables, program)) for program, it in programs]
    hints = {name: it.partition("[")[0] for name, it in witness.arrays.items()} if witness else {}
    hints |= {name: f"{it.dtype.kind}{8 * it.itemsize}" for name, it in replayed.items()}
    both = programs + [(kernels.load(it, as_written=True), it) for it in case.reference]
    arrays = {it.name: _typed(it, both, hints.get(it.name)) for it in case.arrays}
    # A witness has every array, and zeros for those that it says nothing about.
    starts = {name for name, it in arrays.items() if it.kind in ("in", "inout")}
    values = {name: it for name, it in replayed.items() if name in starts or name not in arrays}
    symbols = _symbols(case.reference + case.candidate)
    data = Data(setup.seed, {}, Witness({}) if replayed else witness, symbols={})
    for name, contents in (values | setup.loaded()).items():
        if name in symbols:
            data.symbols[name] = contents
        elif (array := arrays.get(name)) is not None:
            data.given[name] = Contents(
                from_numpy(contents, TYPES[array.type or ""], array.length, name)
            )
        else:
            known = ", ".join([*arrays, *sorted(symbols)]) or "none"
            raise InputError(f"values were given for `{name}`, but the inputs are: {known}")
    targets = (text for it in launches for text in (it.build.arch, kernels.module(it)[0].target))
    return Job(
        case.name,
        tuple(arrays.values()),
        programs,
        data,
        capability(*targets),
        case.blocks,
        setup.schedule,
    )
