"""One report for several runs: the configs of autotuned kernels, or the points of a sweep."""

from msgspec.structs import replace

from warpproof.findings import BAD_INPUT, FAULT, NO_ANSWER, PROVED, Report, count

_WORST_FIRST = (FAULT, BAD_INPUT, NO_ANSWER, PROVED)


def _worst(counted: list[Report], runs: list[Report], label: str, noun: str) -> Report:
    """`label` is the field that tells the runs apart."""
    worst = min(counted, key=lambda report: _WORST_FIRST.index(report.status))
    report = replace(worst, runs=runs if len(runs) > 1 else worst.runs)
    for field in ("assumptions", "warnings", "notes", "kernels", "operators"):
        setattr(
            report, field, list(dict.fromkeys(it for run in runs for it in getattr(run, field)))
        )
    report.seconds = round(sum(run.seconds for run in runs), 3)
    if len(runs) > 1 and report.status == PROVED:
        report.summary += f", in each of {count(len(counted), noun)}"
        setattr(report, label, None if label == "config" else {})
    return report


def of_configs(runs: list[Report], passed_over: list[bool], unchecked: list[str]) -> Report:
    """Triton passes over a config that cannot launch, so it is a fault only if none can."""
    counted = [run for run, is_passed_over in zip(runs, passed_over) if not is_passed_over]
    report = _worst(counted or runs, runs, "config", "config")
    for run, is_passed_over in zip(runs, passed_over):
        if is_passed_over and counted:
            report.warnings.append(f"{run.config} is unable to launch: {run.summary}.")

    if report.status != PROVED and report.config:
        report.summary += f", with {report.config}"
    elif report.status == PROVED and unchecked:
        report.verdict, report.summary = "unknown", f"no run reached the config {unchecked[0]}"
    return report


def of_sweep(runs: list[Report]) -> Report:
    report = _worst(runs, runs, "sizes", "size")
    if len(runs) > 1 and report.status == PROVED:
        report.config = None
        report.elements_checked = sum(run.elements_checked or 0 for run in runs) or None
        report.elements_total = sum(run.elements_total or 0 for run in runs) or None
        checked, total = report.elements_checked, report.elements_total
        amount = "every element" if checked == total else f"{checked:,} of {total:,} elements"
        amount += " (a sample)" * (checked != total)
        claims = {
            "equivalent": f"{amount} proved equal over the reals",
            "bit-identical": f"{amount} proved to have the same bits",
        }
        found = claims.get(report.verdict, "no race, deadlock or memory fault")
        kept = [run.summary.partition(", with the given")[1:] for run in runs]
        report.summary = f"{found} at each of {count(len(runs), 'size')}{''.join(max(kept))}"
    elif report.sizes:
        sizes = ", ".join(f"{name}={value}" for name, value in report.sizes.items())
        report.summary += f", at {sizes}"
    return report
