"""Proves accesses in bounds for every size: of a case, or of the launches of host code."""

import re
from pathlib import Path

from msgspec.structs import replace

from warpproof.check.context import Context
from warpproof.exec.setup import parameters
from warpproof.exec.setup.inputs import Inputs
from warpproof.findings import InputError, Location, Report, Stop
from warpproof.frontend.cuda.loading import load_file
from warpproof.frontend.ptx.lower import program_of
from warpproof.frontend.ptx.syntax import Function, Module
from warpproof.graph.build import Graph
from warpproof.ir.mangling import demangled
from warpproof.ir.program import Program, source_name
from warpproof.launch import arg_syntax, family
from warpproof.launch.gpus import Gpu, gpu_for
from warpproof.launch.model import Case, Family, Launch, ShapedLaunch
from warpproof.options import Options
from warpproof.report.source import source_lines
from warpproof.result import EverySize, Proved
from warpproof.runtime.budget import Budget
from warpproof.runtime.text import read_text
from warpproof.subjects.kernels import Kernels, check_limits

_ASSERTED = re.compile(r"(//|#)\s*warpproof:\s*asserted\b")


def conditions_of(options: Options) -> tuple[str, ...]:
    requires = options.requires
    return family.listed([requires] if isinstance(requires, str) else requires)


def of_file(file: Path, options: Options) -> Report:
    declared = [family.array(*map(str.strip, it.partition("=")[::2])) for it in options.arrays]
    launch = arg_syntax.launch(file, options.kernel, 1, options.block, (), 0, {}, options.build)
    has_launch = options.params or options.kernel or options.arrays
    shaped = [family.launch(options.grid, options.params, options.dyn_shared)] if has_launch else []
    sizes = family.family(conditions_of(options), declared, shaped)
    case = Case(options.kernel or file.name, (), (launch,), mode="bounds", family=sizes)
    return of_case(case, options.budget())


def of_case(case: Case, budget: Budget) -> Report:
    context = Context(case.name, Options(), budget)
    context.report.expect = None if case.expect is None else list(case.expect)
    return context.conclude(context.attempt(lambda: Bounds(context).of_case(case)))


def _is_asserted(place: Location) -> bool:
    lines, number = source_lines(place), place.source_line or 0
    return 0 < number <= len(lines) and bool(_ASSERTED.search(lines[number - 1]))


def _has_contract(function: Function) -> bool:
    return function.body is not None and any(
        one.opcode.startswith("warpproof.") for one in function.body.instructions()
    )


class Bounds:
    def __init__(self, context: Context, skips_empty_grids: bool = False) -> None:
        """Triton skips them."""
        self.record, self.skips_empty_grids = context.record, skips_empty_grids
        self.has_assertions = False
        self._contracts: dict[str, None] = {}

    def of_case(self, case: Case) -> Proved:
        assert case.family is not None
        if not case.family.launches:
            self._prove_contracts(first := case.candidate[0])
            if not self._contracts:
                raise InputError(
                    f"{first.file}: no function has a contract; give a launch with --param"
                )
            return Proved("in-bounds", EverySize(has_kernels=False, contracts=(*self._contracts,)))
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
        covered = EverySize(case.family.requires, True, (*self._contracts,), self.has_assertions)
        return Proved("in-bounds", covered)

    def _prove_contracts(self, launch: Launch) -> None:
        module = load_file(launch.file, replace(launch.build, contracts="alone"))
        for function in module.functions.values():
            if not function.is_entry and _has_contract(function):
                self._run(program_of(module, function))
                self._contracts[demangled(function.name).parts[-1]] = None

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
            self.has_assertions |= proof.has_assertions
            if gpu:
                proof.require_launchable(gpu)
            if gpu and not self.skips_empty_grids:
                proof.require_blocks()
            return has_blocks
        except (RecursionError, OverflowError):
            message = f"the arithmetic in `{source_name(program.name)}` is too involved to follow"
            raise Stop("unknown", message) from None
