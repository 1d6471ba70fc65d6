"""Runs a witness, to say whether its difference outlasts the hardware's rounding."""

import numpy as np

from warpproof.findings import Report
from warpproof.runtime.budget import Budget
from warpproof.simulator.execution import Execution, Job

_LEAST_SECONDS = 2.0


def try_out(report: Report, jobs: tuple[Job, Job], budget: Budget) -> None:
    """It may take about as long again as the check did."""
    witness, values = report.witness, []
    assert witness is not None and witness.array is not None
    seconds = min(max(budget.elapsed, _LEAST_SECONDS), max(budget.remaining, 1e-3))
    own = Budget(seconds, budget.max_memory)
    for job in jobs:
        execution = Execution(job, own).run()
        if not execution.has_finished:
            is_late = own.remaining < 0
            reason = "ran out of time" if is_late else f"ended in `{execution.report().verdict}`"
            report.notes.append(f"Rounding may hide the difference: a run of the witness {reason}.")
            return
        is_written = witness.index in execution.written(witness.array)
        value = execution.values(witness.array, np.array([witness.index]))[0]
        has_value = is_written or job.array(witness.array).kind != "out"
        values.append(str(value + 0) if has_value else "not written")
    if values[0] == values[1]:
        hidden = f"run on the witness, both sides give {values[0]}"
        report.warnings.append(f"Rounding hides the difference: {hidden}.")
    else:
        report.notes.append(f"With a GPU's rounding, it is {values[0]} and {values[1]}.")
