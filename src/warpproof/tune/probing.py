"""Recovers how a closed library sums, by testing it."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any, Literal

from msgspec import Struct
from numpy.random import Generator, default_rng

from warpproof.findings import NO_ANSWER, PROVED, InputError, Stop, count
from warpproof.options import Progress
from warpproof.runtime.budget import Budget
from warpproof.tune import cancelling
from warpproof.tune.black_box import BlackBox
from warpproof.tune.candidates import candidates, zero_variants
from warpproof.tune.descriptor import GemmDescriptor
from warpproof.tune.orders import Order
from warpproof.tune.trials import Trials, random_inputs, vanishing_inputs

_TARGETS = ("sm_80", "sm_86", "sm_89", "sm_90")
_LEAST_CALLS, _LEAST_RESULTS, _MOST_ROUNDS = 8, 256, 3
_LINES_TO_CHOOSE, _LINES_TO_CONFIRM, _LINES_IN_DOUBLES = 6, 64, 12
"""How many rows and columns of a result are compared. Doubles are simulated one at a time."""


class Probe(Struct, kw_only=True):
    """What tests of a function showed. It is evidence, and not a proof."""

    verdict: Literal["confirmed", "unconfirmed", "unknown"]
    """`unconfirmed` has an order that random inputs did not bear out, and `unknown` has none."""
    summary: str
    terms: int
    """In each sum."""
    order: Order | None = None
    """What each step adds. A number below `terms` is a term, and `terms + i` is step `i`."""
    descriptor: GemmDescriptor | None = None
    """Only if it is confirmed. A sum is described as a product with ones."""
    undecided: tuple[str, ...] = ()
    """The descriptor's fields for which another value passes the same tests."""
    calls: int = 0
    results_matched: int = 0
    """On fresh random inputs, bit for bit."""

    @property
    def status(self) -> int:
        """The exit status of `warpproof probe`."""
        return PROVED if self.verdict == "confirmed" else NO_ANSWER


def probe(
    function: Callable[..., Any],
    *examples: Any,
    arch: str | None = None,
    seed: int = 0,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Probe:
    """Finds the order in which a sum `function(x)` or a product `function(a, b)` adds.

    The examples give shapes, strides, types and a device. `arch` says whose tensor cores it may
    use, where the device does not. Raises `InputError`.
    """
    if arch is not None and not re.fullmatch(r"sm_\d+|gfx\d\w+", arch):
        raise InputError(f"`{arch}` is not an architecture; write it as in sm_90")
    if type(seed) is not int or seed < 0:
        raise InputError(f"the seed must be a whole number, not {seed!r}")
    box = BlackBox(function, examples, Budget(timeout, None, progress))
    target, random = arch or box.architecture, default_rng(seed)
    found = Probe(verdict="unknown", summary="", terms=box.terms)
    try:
        box.budget.stage = lambda: "calling the function"
        box.identify(random)
        found.terms = box.terms
        found.order, found.verdict = cancelling.recover(box, random), "unconfirmed"
        box.budget.stage = lambda: f"testing on random inputs, after {count(box.calls, 'call')}"
        _confirm(found, box, candidates(box, found.order, [target] if target else _TARGETS), random)
    except Stop as end:
        found.summary = str(end)
    except MemoryError:
        found.summary = f"ran out of memory while {box.budget.stage()}"
    found.calls = box.calls
    return found


def _confirm(
    found: Probe, box: BlackBox, possible: list[GemmDescriptor], random: Generator
) -> None:
    """Raises `Stop` if not even the order is confirmed."""
    order = f"the order of {count(box.terms, 'term')}"
    fitting, matched = _tested(box, possible, random, has_exact_products=False)
    if fitting:
        found.descriptor, found.undecided = fitting[0], _differing_fields(fitting)
        claim = f"{order} and a descriptor match"
    else:  # where products are exact, it does not matter which of them are fused
        fitting, matched = _tested(box, possible, random, has_exact_products=True)
        claim = f"no descriptor fits, but with exact products {order} matches"
    if not fitting:
        raise Stop("unknown", f"cancelling suggests {order}, but random inputs do not confirm it")
    found.verdict, found.results_matched = "confirmed", matched
    found.summary = (
        f"{claim} {matched:,} results on fresh random inputs, bit for bit;"
        " this is evidence from tests, not a proof"
    )


def _tested(
    box: BlackBox, possible: list[GemmDescriptor], random: Generator, has_exact_products: bool
) -> tuple[list[GemmDescriptor], int]:
    """Those that pass, and how many results the first matched that had no part in choosing it."""
    if not possible:
        return [], 0
    inputs = random_inputs(box, random, possible[0].parts, has_exact_products)

    def fresh(lines: int) -> Trials:
        results = min(box.rows, lines) * min(box.columns, lines)
        calls = max(_LEAST_CALLS, -(-_LEAST_RESULTS // results))
        return Trials(box, islice(inputs, calls), random, lines)

    fitting = list(filter(fresh(_LINES_TO_CHOOSE).agree_with, possible))
    if not has_exact_products:
        zeros = Trials(box, vanishing_inputs(box), random, 2)
        fitting = [own for it in fitting for own in zero_variants(it) if zeros.agree_with(own)]
    for _ in range(_MOST_ROUNDS):
        if not fitting:
            break
        is_slow = any((it.instruction, it.accumulator) == ("fma", "f64") for it in fitting)
        trials = fresh(_LINES_IN_DOUBLES if is_slow else _LINES_TO_CONFIRM)
        if trials.agree_with(fitting[0]):
            return fitting, len(trials.results)
        fitting = list(filter(trials.agree_with, fitting))
    return [], 0


def _differing_fields(descriptors: list[GemmDescriptor]) -> tuple[str, ...]:
    fields = GemmDescriptor.__struct_fields__
    return tuple(name for name in fields if len({getattr(it, name) for it in descriptors}) > 1)
