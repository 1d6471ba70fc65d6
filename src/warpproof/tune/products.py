"""Runs a matrix product on symbols, and holds each of its elements against a descriptor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from warpproof.check.bitwise import BitComparison
from warpproof.check.outputs import Output, Pair
from warpproof.findings import Stop
from warpproof.frontend.torch.tuning import Tuning
from warpproof.graph.refs import INDEX_BITS, INPUT
from warpproof.ir.types import Lanes
from warpproof.options import Options
from warpproof.runtime.budget import Budget
from warpproof.subjects.fingerprints import Computed, reading
from warpproof.subjects.functions import Functions
from warpproof.subjects.traced import Task
from warpproof.tune.descriptor import GemmDescriptor
from warpproof.tune.prediction import merged, part_sums
from warpproof.tune.reading import Reader, refuse


def for_each_config(
    function: Callable[..., Any],
    a: Any,
    b: Any,
    arch: str,
    budget: Budget,
    describe: Callable[[Computed], GemmDescriptor],
) -> GemmDescriptor | str:
    """The descriptor of every autotune config that can launch, or else why there is none."""
    found: dict[GemmDescriptor, str | None] = {}
    latest: list[GemmDescriptor] = []
    functions = Functions(
        Task("gemm", [function], [a, b], most_calls=1, most_built=None), Options(arch=arch)
    )
    check, tuning, reason = (
        reading(arch, budget, lambda execution: latest.append(describe(execution))),
        Tuning(),
        "",
    )
    for report in functions.each_config(check, tuning):
        reason = report.summary + f" (with {report.config})" * bool(report.config)
        if report.verdict == "clean":
            found.setdefault(latest.pop(), report.config)
        elif report.verdict != "unable-to-launch":
            return reason
        if len(found) > 1:
            first, second = map(asdict, found)
            field = next(name for name in first if first[name] != second[name])
            return f"its configs differ in `{field}`: {' and '.join(map(str, found.values()))}"
    if found and tuning.unchecked:
        return f"the config {tuning.unchecked[0]} was never reached"
    return next(iter(found), reason)


def descriptor_of(computed: Computed) -> GemmDescriptor:
    (a, b), output = _inputs(computed), _output(computed)
    reader = Reader(computed.forms, output.array.element(0), a[0], b[0])
    descriptor = reader.descriptor(int(output.candidate.values[0]), output.type)
    computed.forms.of(int(output.candidate.values[0]), output.type)
    if computed.forms.choices:
        refuse("a `mul` and an `add` have no `.rn`, so ptxas may or may not fuse them")
    return proved(descriptor, computed)


def proved(descriptor: GemmDescriptor, computed: Computed) -> GemmDescriptor:
    """Raises `Stop` unless each element has the form that the descriptor alone gives it."""
    (a, b), output, forms = _inputs(computed), _output(computed), computed.forms
    predicted = merged(
        forms.graph, descriptor, part_sums(forms.graph, descriptor, a[None], b[None])
    )
    everywhere = np.ones(len(predicted), bool)
    expected = Output(predicted, np.zeros_like(predicted), everywhere, lambda _: None)
    comparison = BitComparison(
        computed.record, forms.terms, [forms.target], ("the descriptor", "the kernel")
    )
    try:
        comparison.run([replace(output, reference=expected)])
    except Stop as end:
        refuse(str(end))
    return descriptor


def _inputs(computed: Computed) -> tuple[Lanes, Lanes]:
    """The symbols of `a` and of the transpose of `b`."""
    if computed.execution.coverage.kept:
        refuse(f"the values of `{min(computed.execution.coverage.kept)}` steer it")
    names = [it.name for it in computed.forms.graph.sources]
    a, b = (
        (INPUT + (names.index(array.name) << INDEX_BITS) + np.arange(array.length)).reshape(
            array.shape
        )
        for array in computed.inputs[:2]
    )
    return a, b.T


def _output(computed: Computed) -> Pair:
    written, (a, b) = computed.outputs, computed.inputs[:2]
    if changed := {it.array.name for it in written} & {it.name for it in computed.inputs}:
        refuse(f"it changes `{min(changed)}`")
    shapes = [it.array.shape for it in written]
    if (
        shapes != [(a.shape[0], b.shape[1])]
        or computed.execution.plain
        or not written[0].type.is_float
    ):
        refuse(f"it does not return one matrix of floats, {a.shape[0]} by {b.shape[1]}")
    return written[0]
