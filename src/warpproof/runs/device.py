"""A simulated GPU for Python: allocate, write, launch, read."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from warpproof.findings import InputError, Report, Stop
from warpproof.ir.accumulation import capability
from warpproof.ir.program import source_name
from warpproof.ir.types import TYPES
from warpproof.launch import arg_syntax
from warpproof.launch.arg_syntax import Dimensions, Globals
from warpproof.launch.model import Array, Parameter, Pointer, Scalar
from warpproof.observations import Hook
from warpproof.options import File, Options
from warpproof.runtime.budget import Budget
from warpproof.runtime.collector import without_cycle_collection
from warpproof.simulator.arrays import Contents, from_numpy, to_numpy
from warpproof.simulator.data import Data
from warpproof.simulator.execution import MAX_READ, Job
from warpproof.simulator.observing import Runs
from warpproof.subjects.jobs import Setup
from warpproof.subjects.kernels import Kernels


class Buffer(Struct, frozen=True):
    """An allocation on a `Device`. As an argument, it is a pointer to its start."""

    name: str
    type: str
    shape: tuple[int, ...]


class Device:
    """Its memory, and the variables of its modules, last from one launch to the next."""

    def __init__(self, *, arch: str = "sm_80", schedule: str = "lockstep", seed: int = 0) -> None:
        if not re.fullmatch(r"sm_?\d+a?|gfx942", arch):
            raise InputError(f"`{arch}` is not an architecture, such as sm_80")
        self._arch, self._setup = arch, Setup(seed, schedule)
        self._arrays: dict[str, Array] = {}
        self._memory: dict[str, Contents] = {}
        self._kernels, self._runs = Kernels(), Runs(Budget())
        self._constants: dict[object, dict[str, tuple[int | float, ...]]] = {}

    def allocate(
        self, shape: int | Sequence[int], type: str = "f32", name: str | None = None
    ) -> Buffer:
        """It starts unwritten. `type` is spelled as in `--array`."""
        name, extents = name or f"buffer{len(self._arrays)}", ",".join(map(str, np.ravel(shape)))
        array = arg_syntax.array(name, f"{type}[{extents}]:inout")
        if name in self._arrays:
            raise InputError(f"`{name}` is allocated already")
        if array.length > MAX_READ:
            raise InputError(f"`{name}` is past the limit of {MAX_READ:,} elements")
        self._arrays[name] = array
        self._memory[name] = Contents(
            np.zeros(array.length, f"u{array.width}"), np.ones(array.length, bool)
        )
        return Buffer(name, type, array.shape)

    def _array(self, buffer: Buffer) -> Array:
        array = self._arrays.get(getattr(buffer, "name", ""))
        if array is None or (array.type, array.shape) != (buffer.type, buffer.shape):
            raise InputError("that is not a buffer of this device")
        return array

    def write(self, buffer: Buffer, values: Any) -> None:
        """As many values as it has elements, or one for all."""
        array = self._array(buffer)
        values = np.full(array.length, values) if np.ndim(values) == 0 else values
        self._memory[array.name] = Contents(
            from_numpy(values, TYPES[buffer.type], array.length, array.name)
        )

    def read(self, buffer: Buffer) -> Any:
        """A NumPy array. What nothing wrote is NaN, or 0."""
        return to_numpy(self._memory[self._array(buffer).name], TYPES[buffer.type], buffer.shape)

    def _parameter(self, argument: Any, is_float: bool) -> Parameter:
        argument = argument.item() if isinstance(argument, np.generic) else argument
        if isinstance(argument, str):
            return arg_syntax.parameter(argument)
        if isinstance(argument, int | float):
            return Scalar(
                float(argument) if is_float or isinstance(argument, float) else int(argument)
            )
        return Pointer(self._array(argument).name)

    def launch(
        self,
        file: File,
        kernel: str | None,
        grid: Dimensions,
        block: Dimensions,
        *arguments: Buffer | int | float | str,
        dyn_shared: int = 0,
        globals: Globals | None = None,
        includes: Sequence[File] = (),
        defines: Sequence[str] = (),
        watch: Sequence[str] = (),
        hooks: Sequence[Hook] = (),
        filters: Sequence[str] = (),
        timeout: float | None = None,
    ) -> Report:
        """Text is spelled as in `--param`. A fault leaves memory as it stood then."""
        build, runs = Options(arch=self._arch, includes=includes, defines=defines).build, self._runs
        launch = arg_syntax.launch(
            Path(file), kernel, grid, block, (), dyn_shared, globals or {}, build
        )
        module, entry = self._kernels.module(launch)
        floats = [it.type.startswith("f") for it in entry.parameters] + [False] * len(arguments)
        constants = self._constants.setdefault(launch.module, {})
        launch = replace(
            launch,
            parameters=tuple(map(self._parameter, arguments, floats)),
            globals=tuple((constants | dict(launch.globals)).items()),
        )
        try:
            program = self._kernels.load(launch, as_written=True)
        except Stop as end:
            return Report(
                name=entry.name, verdict=end.finding.verdict, summary=str(end), finding=end.finding
            )
        writable = {
            text
            for name, decl in module.variables.items()
            if decl.space == "global"
            for text in (name, source_name(name))
        }
        constants |= {name: values for name, values in launch.globals if name not in writable}
        data, setup = Data(self._setup.seed, dict(self._memory)), self._setup
        generation = capability(self._arch, module.target)
        job = Job(
            kernel or entry.name,
            tuple(self._arrays.values()),
            [(program, launch)],
            data,
            generation,
            "all",
            setup.schedule,
            True,
        )
        runs.budget = Budget(timeout)
        with runs.observed(job.name, hooks, filters, watch, None, None), without_cycle_collection():
            execution = runs.run(job)
        for name in self._arrays:
            if len(execution.written(name)):
                self._memory[name] = execution.contents(name)
        return execution.report()
