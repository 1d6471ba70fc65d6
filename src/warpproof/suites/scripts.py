"""Runs a Python script as it would run on a GPU, and proves what it compares."""

import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path

from warpproof.findings import Finding, Report, count
from warpproof.frontend.torch.frames import explained
from warpproof.frontend.torch.patches import patched
from warpproof.options import Options
from warpproof.suites.trials import Trial

_PROOF_SECONDS = 120.0


def run_script(path: Path, options: Options) -> Report:
    """What it prints goes to standard error."""
    trial = Trial(
        path.name, options.keeping(["arch", "timeout", "max_memory", "progress"]).but(mode="reals")
    )
    surroundings = patched(
        (sys, "argv", [str(path), *options.arguments]), (sys, "path", [str(path.parent), *sys.path])
    )
    failure = None
    try:
        with surroundings, redirect_stdout(sys.stderr), trial.running():
            runpy.run_path(str(path), run_name="__main__")
    except SystemExit as end:
        failure = f"the script exits with {end.code!r}" if end.code else None
    except AssertionError as error:
        failure = str(explained(error, "the script"))
    except Exception as error:
        if not trial.end:
            raise explained(error, "the script") from error
    if failure and not trial.end:
        return Report(
            name=path.name, verdict="trap", summary=failure, finding=Finding("trap", failure)
        )
    outcome = trial.proved(min(_PROOF_SECONDS, max(trial.host.record.budget.remaining, 1)))
    if outcome.grade in ("faulty", "out of reach"):
        return outcome.reports[0]
    host, proofs = trial.host, sum(it.verdict == "equivalent" for it in outcome.reports)
    launches = f"{host.tape.launches:,} launch" + "es" * (host.tape.launches != 1)
    proved = f"{proofs} of {count(len(outcome.reports), 'comparison')} proved"
    summary = f"{launches} ran with no fault on these inputs; {proved}"
    report = Report(name=path.name, verdict="ran", summary=summary, kernels=list(host.kernels))
    report.config, report.seconds = host.tuning.config, round(host.record.budget.elapsed, 3)
    report.notes = [
        *(f"{it.name}: {it.verdict}: {it.summary}" for it in outcome.reports),
        *host.record.notes,
    ]
    return report
