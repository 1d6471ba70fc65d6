"""Runs a matrix product on symbols, and holds each of its elements against a descriptor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import asdict

from warpproof.check.bitwise import BitComparison, Ran
from warpproof.check.comparison import Pair
from warpproof.check.outputs import Output
from warpproof.findings import Stop
from warpproof.frontend.torch.torch_cuda import properties
from warpproof.frontend.torch.tuning import Tuning
from warpproof.graph.refs import INDEX_BITS, INPUT
from warpproof.ir.types import Lanes
from warpproof.launch.model import Array
from warpproof.runtime.budget import Budget
from warpproof.subjects import fingerprints
from warpproof.subjects.fingerprints import Reading, Written
from warpproof.subjects.functions import Task
from warpproof.tune.descriptor import GemmDescriptor
from warpproof.tune.prediction import merged, part_sums
from warpproof.tune.reading import Reader, refuse


def for_each_config(
    function: Callable[..., Any],
    a: Any,
    b: Any,
    arch: str,
    budget: Budget,
    describe: Callable[[Reading], GemmDescriptor],
) -> GemmDescriptor | str:
    """The descriptor of every autotune config that can launch, or else why there is none."""
    properties(arch)
    found: dict[GemmDescriptor, str | None] = {}
    task, tuning, reason = Task("gemm", [function], [a, b]), Tuning(), ""
    for report, descriptor in fingerprints.read(task, arch, budget, describe, tuning):
        reason = report.summary + f" (with {report.config})" * bool(report.config)
        if descriptor is not None and report.verdict == "clean":
            found.setdefault(descriptor, report.config)
        elif report.verdict != "unable-to-launch":
            return reason
        if len(found) > 1:
            first, second = map(asdict, found)
            field = next(name for name in first if first[name] != second[name])
            return f"its configs differ in `{field}`: {' and '.join(map(str, found.values()))}"
    if found and tuning.unchecked:
        return f"the config {tuning.unchecked[0]} was never reached"
    return next(iter(found), reason)


def descriptor_of(reading: Reading) -> GemmDescriptor:
    (a, b), output = _inputs(reading), _output(reading)
    reader = Reader(reading.forms, output.array.element(0), a[0], b[0])
    descriptor = reader.descriptor(int(output.values[0]), output.type)
    reading.forms.of(int(output.values[0]), output.type)
    if reading.forms.choices:
        refuse("a `mul` and an `add` have no `.rn`, so ptxas may or may not fuse them")
    return proved(descriptor, reading)


def proved(descriptor: GemmDescriptor, reading: Reading) -> GemmDescriptor:
    """Raises `Stop` unless each element has the form that the descriptor alone gives it."""
    (a, b), output, forms = _inputs(reading), _output(reading), reading.forms
    sums = part_sums(forms.graph, descriptor, a[None], b[None])
    predicted = merged(forms.graph, descriptor, sums)
    everywhere = np.ones(len(predicted), bool)
    described = Output(predicted, np.zeros_like(predicted), everywhere, lambda _: None)
    computed = Output(output.values, output.unwritten, everywhere, lambda _: None)
    pair = Pair(output.array, output.indices, described, computed)
    ran = Ran(reading.record, [forms.target])
    try:
        BitComparison(reading.record, ran, forms.terms).run([pair], 0)
    except Stop as end:
        reason = str(end).replace("the reference", "the descriptor")
        refuse(reason.replace("the candidate", "the kernel"))
    return descriptor


def _inputs(reading: Reading) -> tuple[Lanes, Lanes]:
    """The symbols of `a` and of the transpose of `b`."""
    if reading.kept:
        refuse(f"the values of `{min(reading.kept)}` steer it")
    names = [it.name for it in reading.forms.graph.sources]

    def symbols(array: Array) -> Lanes:
        first = INPUT + (names.index(array.name) << INDEX_BITS)
        return (first + np.arange(array.length)).reshape(array.shape)

    return symbols(reading.inputs[0]), symbols(reading.inputs[1]).T


def _output(reading: Reading) -> Written:
    (written,), (a, b) = reading.sides, reading.inputs[:2]
    if changed := {it.array.name for it in written} & {it.name for it in reading.inputs}:
        refuse(f"it changes `{min(changed)}`")
    shapes = [it.array.shape for it in written]
    if shapes != [(a.shape[0], b.shape[1])] or reading.others[0] or not written[0].type.is_float:
        refuse(f"it does not return one matrix of floats, {a.shape[0]} by {b.shape[1]}")
    return written[0]
