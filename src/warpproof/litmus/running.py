"""Runs a test many times on a Vulkan device, and holds what it saw against the model."""

import os
from collections import Counter

import numpy as np
from msgspec.structs import replace

from warpproof.findings import InputError, count
from warpproof.litmus import reading
from warpproof.litmus.claims import TRUE
from warpproof.litmus.executions import Progress
from warpproof.litmus.program import NoAnswer, Scope, Test
from warpproof.litmus.results import LitmusRun, Permission, Tally, Verdict
from warpproof.litmus.vulkan import shader
from warpproof.litmus.vulkan.executions import VulkanExecutions, read_labels
from warpproof.litmus.vulkan.placement import Placement
from warpproof.vulkan.spirv import tools
from warpproof.vulkan.spirv.device import Device, DriverError

MAX_RUNS = 10**9
_ROUNDS_AT_ONCE = 256


def run_litmus(
    file: str | os.PathLike[str],
    *,
    device: str | None = None,
    runs: int = 100_000,
    progress: Progress | None = None,
) -> LitmusRun:
    """Runs a test at least `runs` times, and says of each outcome what the model says.

    `device` is a Vulkan device's number or a part of its name. The default is a GPU, if there is
    one. The test's claims, its filter and the values that it fixes play no part.
    """
    if not 1 <= runs <= MAX_RUNS:
        raise InputError(f"the number of runs must be from 1 to {MAX_RUNS:,}")
    try:
        test = reading.read_all(file)[0]
        if test.model != "Vulkan":
            raise InputError(f"{test.name}: this is a PTX test, and only Vulkan tests can run")
        with Device(device) as opened:
            return run(test, opened, runs, progress)
    except (NoAnswer, DriverError, tools.InvalidModule) as reason:
        return LitmusRun(name=os.fspath(file), verdict="unknown", summary=str(reason))


def run(test: Test, device: Device, runs: int, progress: Progress | None = None) -> LitmusRun:
    if not device.has_device_scope and any(it.scope == Scope.DEVICE for it in test.instructions):
        raise NoAnswer(f"{device.name} has no device scope")
    seen = _histogram(test, device, runs, progress)
    if not seen:
        raise NoAnswer(f"{device.name} did not make the subgroups that this test needs")
    return judge(test, seen, device.name, device.has_chains)


def _histogram(
    test: Test, device: Device, runs: int, progress: Progress | None
) -> Counter[tuple[int, ...]]:
    placement = Placement(test, device.subgroup_size, device.largest_workgroup)
    dispatches = []
    for at, stage in enumerate(placement.stages):
        module = tools.assemble(shader.assembly(placement, at))
        tools.validate(module)
        dispatches.append((module, len(stage) * placement.instances // placement.copies))
    seen: Counter[tuple[int, ...]] = Counter()
    rounds = range(-(-runs // placement.instances))
    for first in rounds[::_ROUNDS_AT_ONCE]:
        if progress:
            progress(f"running {test.name}, {seen.total():,} of {runs:,} runs done")
        starts = [placement.start(it) for it in rounds[first : first + _ROUNDS_AT_ONCE]]
        table = np.concatenate([placement.results(it) for it in device.run(dispatches, starts)])
        seen.update(map(tuple, table.tolist()))
    return seen


def judge(test: Test, seen: Counter[tuple[int, ...]], device: str, chains: bool) -> LitmusRun:
    executions = VulkanExecutions(unconstrained(test))
    allowed = {tuple(it.values.values()): it for it in executions.outcomes(chains)}
    interleaved = VulkanExecutions(executions.test, "vulkan/interleaving.lp").outcomes(chains)
    strong = {tuple(it.values.values()) for it in interleaved}
    labels = read_labels(test).values()
    histogram = []
    for values in sorted({*seen, *allowed}):
        outcome = allowed.get(values)
        model: Permission = "forbidden" if not outcome else "racy" if outcome.races else "allowed"
        is_weak = values not in strong
        histogram.append(Tally(dict(zip(labels, values)), seen[values], model, is_weak))
    is_racy = any(it.races for it in allowed.values())
    verdict: Verdict
    if forbidden := len({*seen} - {*allowed}):
        is_open = is_racy or executions.doubt(chains)
        verdict = "unknown" if is_open else "fails"
        summary = f"saw {count(forbidden, 'outcome')} that the model forbids"
    else:
        verdict, weak = "holds", len({*seen} - strong) or "none"
        summary = f"saw {len(seen)} of {count(len(allowed), 'allowed outcome')}, {weak} weak"
    return LitmusRun(
        name=test.name,
        verdict=verdict,
        summary=summary,
        device=device,
        runs=seen.total(),
        histogram=histogram,
        warnings=["the program can race, so a device may do anything"] * is_racy,
    )


def unconstrained(test: Test) -> Test:
    threads = (
        replace(own, instructions=tuple(replace(it, expected=None) for it in own.instructions))
        for own in test.threads
    )
    return replace(test, threads=tuple(threads), claims=(), filter=TRUE)
