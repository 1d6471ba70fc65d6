"""Reads the canonical form of all that a subject computes, in the place of comparing it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from warpproof.bits.forms import Form, Forms, Namer
from warpproof.check import bitwise, driver
from warpproof.check.context import Context
from warpproof.check.outputs import Pair
from warpproof.check.subject import Check, Execution, Variant
from warpproof.exec.record import Record
from warpproof.findings import Report, Stop
from warpproof.launch.model import Array, Case
from warpproof.options import Options
from warpproof.result import Proved, Result
from warpproof.runtime.budget import Budget
from warpproof.subjects.kernels import Kernels
from warpproof.subjects.launches import CaseLaunches


class Computed(Struct):
    """By one run that had no fault. It lives only as long as the run's graph."""

    record: Record
    forms: Forms
    inputs: list[Array]
    outputs: list[Pair]
    """With the inputs that were changed."""
    execution: Execution

    def renamed(self, namer: Namer) -> Forms:
        forms = self.forms
        return Forms(forms.terms, forms.budget, forms.target, forms.library, namer)


def reading(arch: str, budget: Budget, use: Callable[[Computed], None]) -> Check:
    """A check whose verdict is `clean` if `use` does not raise `Stop`."""

    def decide(variant: Variant, execution: Execution, context: Context) -> Result:
        record = context.record
        bitwise.require_repeatable(record)
        if execution.coverage.classes and execution.if_proved:  # some elements are in no class
            raise Stop.of(execution.if_proved)
        for pair in execution.pairs:
            if not pair.candidate.is_known.all():
                raise Stop("unknown", f"not all of `{pair.name}` is known, so it has no class")
        forms = Forms(context.prover.terms, budget, execution.targets[0], record.library)
        budget.stage = lambda: "reading the order of operations"
        use(Computed(record, forms, variant.inputs(context), execution.pairs, execution))
        bitwise.state_scope(record, [forms])
        return Proved("clean", execution.coverage)

    def check(variant: Variant) -> Report:
        budget.restart()
        return driver.check_variant(variant, Options(mode="bits", arch=arch), budget, decide)

    return check


def case_form(case: Case, kernels: Kernels, budget: Budget) -> tuple[Form | None, Report]:
    given = sorted((it.name, it.spelling) for it in case.arrays if it.kind in ("in", "inout"))
    forms = []

    def use(computed: Computed) -> None:
        outputs = sorted(computed.outputs, key=lambda pair: pair.array.name)
        forms.append(bitwise.whole_form(computed.forms, outputs, given))

    alone = replace(case, reference=(), expect=None, blocks="all")
    report = reading(Options().arch, budget, use)(CaseLaunches(alone, kernels))
    return forms[0] if forms else None, report
