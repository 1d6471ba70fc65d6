"""Finds out which barriers a launch needs, by running it without each in turn."""

from msgspec.structs import replace

from warpproof.check import driver
from warpproof.findings import FAULT, BarrierUse, Location
from warpproof.ir.instructions import Barrier, Collective, Instr, Jump
from warpproof.ir.program import Block, Program
from warpproof.launch.model import Case
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects.kernels import Kernels
from warpproof.subjects.launches import CaseLaunches


def _only_orders(instr: Instr) -> bool:
    if isinstance(instr, Barrier):
        return bool(instr.waits and not instr.reduction)
    return isinstance(instr, Collective) and instr.name == "sync" and not instr.is_aligned


def _without(program: Program, location: Location) -> Program:
    def edited(block: Block) -> Block:
        is_removed = _only_orders(block.last) and block.last.location == location
        return replace(block, last=Jump((), (), location)) if is_removed else block

    return replace(program, blocks=list(map(edited, program.blocks)))


def survey(case: Case, kernels: Kernels, options: Options, budget: Budget) -> list[BarrierUse]:
    """For a case that is clean as it stands."""
    launches = [(kernels.load(launch), launch) for launch in case.candidate]
    found = {
        block.last.location
        for program, _ in launches
        for block in program.blocks
        if _only_orders(block.last)
    }
    uses = []
    for location in sorted(found, key=lambda location: (location.file, location.line)):
        edited = [(_without(program, location), launch) for program, launch in launches]
        report = driver.check(CaseLaunches(case, kernels, edited), options, budget)
        needed = False if report.verdict == "clean" else True if report.status == FAULT else None
        uses.append(BarrierUse(location, needed, report.finding))
    return uses
