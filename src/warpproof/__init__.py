"""Proves GPU kernels free of races and equal to their reference, with no GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warpproof.api.batches import grade, verify
    from warpproof.api.checks import analyze, compare, diff, parse, prove_bounds
    from warpproof.api.host_code import assert_equivalent, kernel, pretend_gpu
    from warpproof.api.running import debug, mutate, read_trace, run
    from warpproof.findings import (
        Accuracy,
        BarrierUse,
        Divergence,
        ElementMap,
        Entry,
        Errors,
        Event,
        Finding,
        InputError,
        Location,
        ModuleSummary,
        NoAnswer,
        Passage,
        Phase,
        Query,
        Report,
        Tree,
        Witness,
    )
    from warpproof.flesh.campaign import run_flesh
    from warpproof.flesh.results import FleshSummary
    from warpproof.litmus.checking import check_litmus
    from warpproof.litmus.results import LitmusCheck, LitmusRun, LitmusTest
    from warpproof.litmus.running import run_litmus
    from warpproof.litmus.vulkan.generating import generate_litmus
    from warpproof.observations import Mutant, Mutants, Run, TraceEvent
    from warpproof.runs.device import Buffer, Device
    from warpproof.simulator.debugger import Debugger
    from warpproof.tune.classifying import classes
    from warpproof.tune.describing import describe_gemm
    from warpproof.tune.descriptor import GemmDescriptor
    from warpproof.tune.generating import generate_gemm
    from warpproof.tune.invariance import batch_invariant
    from warpproof.tune.partition import Classes, Classified
    from warpproof.tune.probing import Probe, probe
    from warpproof.tune.pruning import same_bits

_HOMES = {
    "api.checks": "analyze compare diff parse prove_bounds",
    "api.batches": "grade verify",
    "runs.device": "Buffer Device",
    "api.host_code": "assert_equivalent kernel pretend_gpu",
    "api.running": "debug mutate read_trace run",
    "findings": "Accuracy BarrierUse Divergence ElementMap Entry Errors Event Finding InputError "
    "Location ModuleSummary NoAnswer Passage Phase Query Report Tree Witness",
    "flesh.campaign": "run_flesh",
    "flesh.results": "FleshSummary",
    "litmus.checking": "check_litmus",
    "litmus.vulkan.generating": "generate_litmus",
    "litmus.results": "LitmusCheck LitmusRun LitmusTest",
    "litmus.running": "run_litmus",
    "observations": "Mutant Mutants Run TraceEvent",
    "simulator.debugger": "Debugger",
    "tune.classifying": "classes",
    "tune.describing": "describe_gemm",
    "tune.descriptor": "GemmDescriptor",
    "tune.generating": "generate_gemm",
    "tune.invariance": "batch_invariant",
    "tune.partition": "Classes Classified",
    "tune.probing": "Probe probe",
    "tune.pruning": "same_bits",
}
"""Each name loads when it is first used, so that a command waits only for what it needs."""

__all__ = [
    "Accuracy",
    "BarrierUse",
    "Buffer",
    "Classes",
    "Classified",
    "Debugger",
    "Device",
    "Divergence",
    "ElementMap",
    "Entry",
    "Errors",
    "Event",
    "Finding",
    "FleshSummary",
    "GemmDescriptor",
    "InputError",
    "LitmusCheck",
    "LitmusRun",
    "LitmusTest",
    "Location",
    "ModuleSummary",
    "Mutant",
    "Mutants",
    "NoAnswer",
    "Passage",
    "Phase",
    "Probe",
    "Query",
    "Report",
    "Run",
    "TraceEvent",
    "Tree",
    "Witness",
    "analyze",
    "assert_equivalent",
    "batch_invariant",
    "check_litmus",
    "classes",
    "compare",
    "debug",
    "describe_gemm",
    "diff",
    "generate_gemm",
    "generate_litmus",
    "grade",
    "kernel",
    "mutate",
    "parse",
    "pretend_gpu",
    "probe",
    "prove_bounds",
    "read_trace",
    "run",
    "run_flesh",
    "run_litmus",
    "same_bits",
    "verify",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"warpproof.{home}"), name)
    raise AttributeError(f"module 'warpproof' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
