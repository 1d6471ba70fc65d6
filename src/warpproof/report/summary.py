"""Puts a result into words, and joins the reports of several variants into one."""

from collections.abc import Sequence

from msgspec.structs import astuple, replace

from warpproof.findings import (
    BAD_INPUT,
    FAULT,
    NO_ANSWER,
    PROVED,
    Accuracy,
    Coverage,
    Errors,
    Finding,
    Reach,
    Report,
    count,
)
from warpproof.launch.model import on_call
from warpproof.report import floats
from warpproof.result import EverySize, Proved, Refuted, Result, Unknown

_WORST_FIRST = (FAULT, BAD_INPUT, NO_ANSWER, PROVED)
_CLAIMS = {
    "equivalent": "proved equal over the reals",
    "bit-identical": "proved to have the same bits",
}
_OWN_SIZE = {
    None: "",
    "checked": ", at the file's own size",
    "same": ", and at the file's own size",
    "sampled": "; at the file's own size, memory safety is proved, and some tiles agree",
    "tested": "; at the file's own size, it was only run once",
    "memory-safe": "; at the file's own size, only memory safety is proved",
    "unchecked": "; nothing is proved at the file's own size",
}
_CLEAN = "no race, deadlock or memory fault"


def state(report: Report, result: Result, call: int = 0) -> None:
    """Gives the report its verdict. `call` is the number of the one that the result is from."""
    match result:
        case Refuted(finding) | Unknown(finding):
            report.verdict, report.summary = finding.verdict, finding.message + on_call(call)
            report.finding = finding
            report.witness = result.witness if isinstance(result, Refuted) else None
        case Proved(verdict, EverySize() as sizes):
            report.verdict, report.summary = verdict, _in_bounds(sizes)
        case Proved(verdict, Coverage() as coverage):
            report.verdict, report.coverage = verdict, coverage
            checked, total = report.elements_checked or 0, report.elements_total or 0
            is_part = checked < total or coverage.is_sample
            amount = (f"{checked:,} of " if is_part else "all " * (total > 1)) + count(
                total, "element"
            )
            claim = _claim(verdict, amount, coverage) or f"{_CLEAN} {_inputs(coverage)}"
            report.summary = f"{claim}, {scope(coverage)}"


def _inputs(coverage: Coverage) -> str:
    launches = f"{coverage.launches:,} launch{'es' * (coverage.launches > 1)}"
    return f"in {launches}, on the program's own data" if coverage.launches else "for any input"


def _claim(verdict: str, amount: str, coverage: Coverage) -> str | None:
    if coverage.distance:
        near = f"within the tolerance, at most {floats.rounded_up(coverage.distance)} apart"
        return f"{amount} proved {near} over the reals"
    return f"{amount} {_CLAIMS[verdict]}" if verdict in _CLAIMS else None


def scope(coverage: Coverage) -> str:
    blocks = coverage.blocks
    which = f"the {blocks} block" if blocks.isalpha() else f"block {blocks}"
    parts = [f"for {coverage.arch}"] if coverage.arch else []
    if blocks != "all":
        parts.append(f"in {which} only (--blocks all checks the whole grid)")
    parts = parts or ["over the whole grid"]
    parts += [f"for {coverage.ranges}"] * bool(coverage.ranges)
    parts += [f"for {floats.ranges(coverage.limits)}"] * bool(coverage.limits)
    if shared := coverage.shared_layers:
        parts.append(f"between {count(shared, 'call')} of layers that both sides make")
    parts += [f"by {count(coverage.classes, 'class')}"] * bool(coverage.classes)
    calls = ("two", "three", "four")[coverage.calls - 2]
    return (
        ", ".join(parts)
        + _kept(coverage.kept)
        + f", on each of {calls} calls" * (coverage.calls > 1)
    )


def partly_proved(reach: Reach, reason: str, compares: bool) -> str:
    """For a check by classes that found no fault."""
    parts = [f"{reach.covered:,} of {count(reach.elements, 'element')} are proved equal"] * compares
    if reach.blocks:
        some = f"only {reach.safe_blocks:,} of {count(reach.blocks, 'block')}"
        which = "every block" if reach.safe_blocks == reach.blocks else some
        parts.append(f"memory safety is proved for {which}")
    return f"{reason}; {', and '.join(parts) or 'no fault was found'}"


def _kept(inputs: Sequence[str]) -> str:
    names = " and ".join(f"`{name}`" for name in inputs)
    return f", with the given values of {names} only" * bool(inputs)


def _in_bounds(sizes: EverySize) -> str:
    names = ", ".join(f"`{name}`" for name in sizes.contracts)
    contracts = f"{count(len(sizes.contracts), 'contract')} proved: {names}"
    if not sizes.has_kernels:
        return f"{contracts}; no kernel was checked"
    text = "every access of every thread" + ", apart from those asserted," * sizes.has_assertions
    text += " is inside its array and aligned, "
    text += f"whenever {' and '.join(sizes.requires)}" if sizes.requires else "at every size"
    text += " and the host code accepts the sizes" * sizes.has_refusals
    text += f", in {count(sizes.specialisations, 'specialisation')}" * bool(sizes.specialisations)
    return text + f"; {contracts}" * bool(sizes.contracts)


def _distance(report: Report) -> float:
    return (report.coverage and report.coverage.distance) or 0.0


def _weakest(parts: list[Accuracy]) -> Accuracy:
    """What holds for all of several runs."""

    def largest(seen: list[Errors]) -> Errors | None:
        return Errors(*map(max, zip(*map(astuple, seen)))) if seen else None

    bounds = [it.bound for it in parts if it.bound is not None]
    return Accuracy(
        tolerance=max(it.tolerance for it in parts),
        elements=sum(it.elements for it in parts),
        samples=max(it.samples for it in parts),
        reference=largest([it.reference for it in parts if it.reference]),
        candidate=largest([it.candidate for it in parts if it.candidate]),
        is_proved_finite=all(it.is_proved_finite for it in parts),
        bound=max(bounds) if len(bounds) == len(parts) else None,
    )


def joined(runs: list[Report], counted: list[Report]) -> Report:
    """The worst of those that count, with what all of them have to say."""
    worst = min(counted, key=lambda run: (_WORST_FIRST.index(run.status), -_distance(run)))
    report = replace(worst, runs=runs if len(runs) > 1 else worst.runs)
    report.floats = {
        name: _weakest(
            [run.floats.get(name, Accuracy(tolerance=0, elements=0, samples=0)) for run in counted]
        )
        for name in worst.floats
    }
    for field in ("assumptions", "warnings", "notes", "kernels", "operators"):
        texts = (text for run in runs for text in getattr(run, field))
        setattr(report, field, list(dict.fromkeys(texts)))
    report.seconds = round(sum(run.seconds for run in runs), 3)
    return report


def of_configs(
    runs: list[Report], passed_over: list[Report], unchecked: list[str], unsearched: list[str]
) -> Report:
    """Triton passes over a config that cannot launch, so it is a fault only if none can."""
    counted = [run for run in runs if not any(run is other for other in passed_over)]
    report = joined(runs, counted or runs)
    for run in passed_over if counted else ():
        report.warnings.append(f"{run.config} is unable to launch: {run.summary}.")
    if report.status != PROVED:
        report.summary += f", with {report.config}" * bool(report.config)
    elif unchecked:
        report.verdict, report.summary = "unknown", f"no run reached the config {unchecked[0]}"
        report.coverage = None
    elif len(runs) > 1:
        report.summary += f", in each of {count(len(counted), 'config')}"
        report.config = None
    if report.status == PROVED and unsearched:
        report.summary += f", with only the default config of {' and '.join(unsearched)}"
    return report


def of_sweep(runs: list[Report]) -> Report:
    report = joined(runs, runs)
    if len(runs) == 1 or report.status != PROVED or report.coverage is None:
        sizes = ", ".join(f"{name}={value}" for name, value in report.sizes.items())
        report.summary += f", at {sizes}" * bool(sizes) + _OWN_SIZE[report.own_size]
        return report
    checked = sum(run.elements_checked or 0 for run in runs)
    total = sum(run.elements_total or 0 for run in runs)
    parts = [run.coverage for run in runs if run.coverage]
    coverage = replace(
        report.coverage,
        kept=tuple(sorted({name for part in parts for name in part.kept})),
        distance=max(part.distance or 0 for part in parts) or None,
        audited=sum(part.audited for part in parts),
    )
    amount = "every element" if checked == total else f"{checked:,} of {total:,} elements"
    amount += " (a sample)" * (checked != total and coverage.is_sample)
    claim = _claim(report.verdict, amount, coverage) or _CLEAN
    report.summary = f"{claim} at each of {count(len(runs), 'size')}{_kept(coverage.kept)}"
    report.summary += f", {scope(Coverage(blocks=coverage.blocks))}" * (coverage.blocks != "all")
    report.summary += f", for {floats.ranges(coverage.limits)}" * bool(coverage.limits)
    report.elements_checked, report.elements_total = checked or None, total or None
    return replace(report, config=None, sizes={}, coverage=coverage)


def only_tested(report: Report, names: list[str]) -> Report:
    """In the place of a proof that holds for one value of every float."""
    listed = " and ".join(f"`{it}`" for it in names)
    message = f"an address or a loop depends on {listed}, so only the example's values were tried"
    finding = Finding("unknown", message, advice="To accept that, name each in `keep`.")
    return replace(report, verdict="unknown", summary=message, finding=finding)
