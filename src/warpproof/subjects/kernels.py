"""Loads the kernels that launches name."""

from pathlib import Path

from msgspec.structs import replace

from warpproof.exec.setup import limits
from warpproof.exec.setup.parameters import check_launch
from warpproof.findings import InputError
from warpproof.frontend.cuda.loading import Modules, is_cuda, load_module
from warpproof.frontend.ptx.lower import program_as_written, program_of
from warpproof.frontend.ptx.parser import parse_text
from warpproof.frontend.ptx.syntax import Function, Module
from warpproof.ir.program import Program, source_name
from warpproof.launch.gpus import STATIC_SHARED, gpu_for
from warpproof.launch.model import Build, Launch


class Kernels:
    """Compiles and parses each file, and lowers each kernel, once."""

    def __init__(self) -> None:
        self._modules: Modules = {}

    def forget_programs(self) -> None:
        for module in self._modules.values():
            module.programs.clear()

    def module(self, launch: Launch) -> tuple[Module, Function]:
        return load_module(launch.file, launch.kernel, launch.build, self._modules)

    def edited_text(self, launch: Launch, line: int, text: str) -> str:
        lines = self.module(launch)[0].lines
        return "\n".join([*lines[: line - 1], text, *lines[line:]])

    def with_edit(self, launch: Launch, file: Path, line: int, text: str) -> "Kernels":
        """Kernels for which `file` is the launch's PTX with one line replaced."""
        result, original = Kernels(), self.module(launch)[0]
        module = parse_text(self.edited_text(launch, line, text), file)
        module.files, module.own_files = original.files, original.own_files
        result._modules = self._modules | {(file, Build(), None): module}
        return result

    def load(self, launch: Launch, as_written: bool = False) -> Program:
        module, entry = self.module(launch)
        program = (program_as_written if as_written else program_of)(module, entry)
        check_launch(program, launch)
        _check_globals(module, launch)
        check_limits(module, program, launch)
        return program


def check_limits(module: Module, program: Program, launch: Launch) -> None:
    """PTX by itself does not say what it will be assembled for, and sm_90a has more room."""
    gpu = gpu_for(module.target, launch.build.arch)
    limits.require_launchable(program, launch, gpu, module.registers)
    if is_cuda(launch.file):
        is_general = launch.build.arch[-1].isdigit()  # only `sm_90a` and its like have more
        limits.require_static_shared(
            program, replace(gpu, static_shared=STATIC_SHARED) if is_general else gpu
        )
    elif program.static_shared > gpu.static_shared:
        text = f"the PTX is assembled for sm_90a, since {gpu.arch} has less static shared memory"
        program.assumptions = program.assumptions | {text}


def _check_globals(module: Module, launch: Launch) -> None:
    known = [name for name, it in module.variables.items() if it.space in ("global", "const")]
    for name, _ in launch.globals:
        if name not in known and name not in map(source_name, known):
            names = ", ".join(known) or "none"
            raise InputError(f"{launch.file}: no variable is named `{name}`; there are: {names}")
