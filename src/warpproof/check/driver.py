"""The one pipeline: execute a variant, decide what is left, audit the proof, and report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from warpproof.check import obligations, witnesses
from warpproof.check.context import Context
from warpproof.check.deciding import decide, show_outputs
from warpproof.check.subject import Execution, Subject, Variant
from warpproof.findings import EVERY_INPUT, InputError, Report, Stop
from warpproof.launch.model import call_of
from warpproof.options import Options
from warpproof.result import Result
from warpproof.runtime.atomic_write import write_file
from warpproof.runtime.budget import Budget
from warpproof.runtime.collector import without_cycle_collection

Decide = Callable[[Variant, Execution, Context], Result]


class Executed(Struct):
    variant: Variant
    context: Context
    outcome: Execution | Result
    """A result if there is nothing left to decide."""


def check(subject: Subject, options: Options, budget: Budget) -> Report:
    budget.may_fork &= options.dump_vcs is None  # a dump is the same on every machine
    with without_cycle_collection():
        return subject.explore(partial(check_variant, options=options, budget=budget))


def check_variant(
    variant: Variant, options: Options, budget: Budget, decide: Decide = decide
) -> Report:
    executed = execute(variant, options, budget)
    if options.dump_vcs is not None:
        from warpproof.check import dumps

        data = dumps.encode(variant, executed.context, executed.outcome)
        write_file(Path(options.dump_vcs), data)
    return solve(executed, options, budget, decide)


def execute(variant: Variant, options: Options, budget: Budget) -> Executed:
    context = Context(variant.name, options, budget)

    def stage() -> Execution:
        try:
            return _executed(variant, context)
        except obligations.RoundingFault as fault:
            raise witnesses.confirmed(fault, variant, context) from None
        except Stop as end:
            if context.record.schedules is None:
                raise
            from warpproof.check.schedules import fault_behind

            raise fault_behind(end, variant, context) from None

    if not isinstance(outcome := context.attempt(stage), Execution):
        context.conclude(outcome)
        witnesses.complete(variant, context)
    return Executed(variant, context, outcome)


def _executed(variant: Variant, context: Context) -> Execution:
    execution = _in_ranges(_picked(variant.execute(context), context.options), context)
    context.report.side = None
    show_outputs(execution, context)
    if context.record.doubt:
        raise Stop.of(context.record.doubt)
    if context.record.gathers:
        event = context.record.gathers[0].event(0)
        raise Stop("unknown", "an index from the inputs needs every block run", event)
    return execution


def _picked(execution: Execution, options: Options) -> Execution:
    if not options.check:
        return execution
    known = dict.fromkeys(pair.name for pair in execution.pairs)
    if missing := set(options.check) - known.keys():
        raise InputError(f"cannot check `{min(missing)}`; there are: {', '.join(known) or 'none'}")
    return replace(execution, pairs=[it for it in execution.pairs if it.name in options.check])


def _in_ranges(execution: Execution, context: Context) -> Execution:
    limits = context.graph.ranges
    names = (it.name for it in context.graph.sources if it.is_bounded and not call_of(it.name))
    known = {name.removesuffix(".storage") for name in names}
    if missing := limits.keys() - known - {EVERY_INPUT}:
        there = f"the inputs that can have one are: {', '.join(sorted(known)) or 'none'}"
        raise InputError(f"a range was given for `{min(missing)}`, but {there}")
    return replace(execution, coverage=replace(execution.coverage, limits=dict(limits)))


def solve(executed: Executed, options: Options, budget: Budget, decide: Decide = decide) -> Report:
    """Decides as often as `iterations` says. It changes nothing, so it can be called again."""
    variant, execution, before = executed.variant, executed.outcome, executed.context.report
    if not isinstance(execution, Execution):
        return before

    def once(options: Options) -> Context:
        context = executed.context.again(options, budget)
        context.conclude(context.attempt(partial(decide, variant, execution, context)))
        times.append(round(context.report.seconds - before.seconds, 6))
        return context

    times: list[float] = []
    report = (context := once(options)).report
    witnesses.complete(variant, context)
    witnesses.replay(variant, context)
    for _ in range(options.iterations - 1 if options.backend == "decision" else 0):
        budget.restart()
        again = once(options.but(html=None, audit=False, verify_numeric=False)).report
        if (again.verdict, again.elements_checked) != (report.verdict, report.elements_checked):
            text = (
                f"iteration {len(times)} gave `{again.verdict}: {again.summary}`, unlike the first"
            )
            report = replace(report, verdict="unknown", summary=text, finding=None, witness=None)
            break
    report.seconds = round(before.seconds + sum(times), 3)
    return replace(report, solve_seconds=times if execution.compares else [])
