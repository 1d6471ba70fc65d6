"""Proves accesses in bounds for every size: of a case, or of the launches of host code."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from warpproof import api
from warpproof.check.checking import Check
from warpproof.exec.setup import parameters
from warpproof.exec.setup.inputs import Inputs
from warpproof.findings import InputError, Location, Report, Stop, Verdict, count
from warpproof.frontend.cuda.loading import load_file
from warpproof.frontend.ptx.lower import program_of
from warpproof.frontend.ptx.mangling import demangled
from warpproof.frontend.ptx.syntax import Function, Module
from warpproof.graph.build import Graph
from warpproof.ir.program import Program, source_name
from warpproof.launch import arg_syntax, family
from warpproof.launch.arg_syntax import Dimensions
from warpproof.launch.gpus import Gpu, gpu_for
from warpproof.launch.model import Case, Family, Launch, ShapedLaunch
from warpproof.options import Options
from warpproof.report.source import source_lines
from warpproof.runtime.budget import Budget
from warpproof.runtime.text import read_text
from warpproof.subjects.kernels import Kernels, check_limits

_ASSERTED = re.compile(r"(//|#)\s*warpproof:\s*asserted\b")
Extent = str | int


def prove_bounds(
    subject: api.Subject,
    *inputs: Any,
    requires: Sequence[str] = (),
    kernel: str | None = None,
    block: Dimensions = 1,
    grid: Extent | Sequence[Extent] = 1,
    arrays: Sequence[str] = (),
    params: Sequence[str] = (),
    dyn_shared: Extent = 0,
    arch: str = "sm_80",
    includes: Sequence[api.File] = (),
    defines: Sequence[str] = (),
    nvcc: bool = False,
    html: api.File | None = None,
    sarif: api.File | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Proves each access inside its array and aligned, at every size that `requires` allows.

    `subject` is a PTX or CUDA file, or a function that launches Triton kernels, whose `inputs` are
    written as `"f32[rows,cols]"`. A file with no `params` has only its functions' contracts proved.
    """
    budget, files = (
        Budget(timeout, max_memory, progress),
        api.files_of([subject], html, sarif, None),
    )
    requires = family.listed([requires] if isinstance(requires, str) else requires)
    if callable(subject):
        api.refuse("a function", arrays=arrays, params=params, kernel=kernel)
        api.require_torch()
        from warpproof.subjects.host_bounds import HostBounds

        files.write([report := HostBounds(subject, inputs, requires, arch, budget).run()])
        return report
    api.refuse("a file", inputs=len(inputs))
    declared = [family.array(*map(str.strip, it.partition("=")[::2])) for it in arrays]
    launch = arg_syntax.launch(
        Path(subject), kernel, 1, block, (), 0, {}, api.build_of(arch, includes, defines, nvcc)
    )
    shaped = [family.launch(grid, params, dyn_shared)] if params or kernel or arrays else []
    case = Case(
        kernel or Path(subject).name,
        (),
        (launch,),
        mode="bounds",
        family=family.family(requires, declared, shaped),
    )
    files.write([report := BoundsCheck(case.name, budget).of_case(case)])
    return report


def _is_asserted(place: Location) -> bool:
    lines, number = source_lines(place), place.source_line or 0
    return 0 < number <= len(lines) and bool(_ASSERTED.search(lines[number - 1]))


def _has_contract(function: Function) -> bool:
    return function.body is not None and any(
        one.opcode.startswith("warpproof.") for one in function.body.instructions()
    )


class BoundsCheck(Check):
    skips_empty_grids = False
    """As Triton does."""

    def __init__(self, name: str, budget: Budget) -> None:
        super().__init__(name, Options(), budget)
        self._contracts: dict[str, None] = {}

    def of_case(self, case: Case) -> Report:
        self.report.expect = None if case.expect is None else list(case.expect)
        return self.conclude(lambda: self._decide(case))

    def _decide(self, case: Case) -> tuple[Verdict, str]:
        assert case.family is not None
        if not case.family.launches:
            self._prove_contracts(first := case.candidate[0])
            if not self._contracts:
                raise InputError(
                    f"{first.file}: no function has a contract; give a launch with --param"
                )
            return "in-bounds", f"{self._kept()}; no kernel was checked"
        kernels = Kernels()
        for shaped, launch in zip(case.family.launches, case.candidate):
            module, entry = kernels.module(
                replace(launch, build=replace(launch.build, contracts="inlined"))
            )
            if "warpproof.h" in read_text(launch.file) or any(
                map(_has_contract, module.functions.values())
            ):
                self._prove_contracts(launch)
                self.record.assume(
                    "a contract's own arithmetic does not overflow where it is inlined"
                )
            if not self.prove(module, entry, case.family, shaped, launch):
                raise InputError(
                    "the conditions contradict each other, or leave no block to launch"
                )
        contracts = f"; {self._kept()}" * bool(self._contracts)
        return "in-bounds", self.claim(case.family.requires) + contracts

    def _kept(self) -> str:
        return f"{count(len(self._contracts), 'contract')} proved: {', '.join(self._contracts)}"

    def claim(self, requires: Sequence[str]) -> str:
        exceptions = ", apart from those asserted," * any(
            "asserted" in it for it in self.record.warnings
        )
        scope = f"whenever {' and '.join(requires)}" if requires else "at every size"
        return f"every access of every thread{exceptions} is inside its array and aligned, {scope}"

    def _prove_contracts(self, launch: Launch) -> None:
        module = load_file(launch.file, replace(launch.build, contracts="alone"))
        for function in module.functions.values():
            if not function.is_entry and _has_contract(function):
                self._run(program_of(module, function))
                self._contracts[f"`{demangled(function.name).parts[-1]}`"] = None

    def prove(
        self, module: Module, entry: Function, sizes: Family, shaped: ShapedLaunch, launch: Launch
    ) -> bool:
        """Says whether any size launches a block."""
        from warpproof.bounds.replay import parameters_at

        if (program := program_of(module, entry)).wave:
            raise Stop("unsupported", "`bounds` covers PTX, and not AMD's assembly")
        # The parameters' count and kinds do not depend on the sizes.
        sample = replace(launch, parameters=parameters_at(shaped, program, None))
        parameters.check_launch(program, sample)
        check_limits(module, program, sample)

        inputs = Inputs(
            Graph(), tuple(arg_syntax.array(it.name, f"{it.type}[1]:in") for it in sizes.arrays)
        )
        for position, given in enumerate(sample.parameters):
            parameters.argument(inputs, program, position, given)
        self.record.assume("arrays do not overlap, and are aligned to 256 bytes")
        gpu = gpu_for(module.target, launch.build.arch)
        return self._run(program, (sizes, shaped, launch), gpu)

    def _run(
        self,
        program: Program,
        subject: tuple[Family, ShapedLaunch, Launch] | None = None,
        gpu: Gpu | None = None,
    ) -> bool:
        from warpproof.bounds.proof import Proof

        for text in sorted(program.assumptions):
            self.record.assume(text)
        try:
            has_blocks = (proof := Proof(program, subject, self.record, _is_asserted)).run()
            if gpu:
                proof.require_launchable(gpu)
            if gpu and not self.skips_empty_grids:
                proof.require_blocks()
            return has_blocks
        except (RecursionError, OverflowError):
            message = f"the arithmetic in `{source_name(program.name)}` is too involved to follow"
            raise Stop("unknown", message) from None
