"""`diff` and `mutate`, which build on the checker."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from warpproof.api import File, Progress, Subject, check_case, compare, files_of, refuse
from warpproof.findings import InputError, Report
from warpproof.observations import Mutants
from warpproof.options import Options
from warpproof.runs.launching import Launching
from warpproof.runtime.budget import Budget


def diff(
    reference: Subject,
    candidate: Subject | None = None,
    *examples: Any,
    case: str | None = None,
    root: File | None = None,
    **options: Any,
) -> Report:
    """`compare`, and after `different` the report's `divergence`. It also takes a case file."""
    if callable(reference) or Path(reference).suffix.lower() != ".toml":
        refuse("anything but a case file", case=case, root=root)
        return compare(reference, candidate, *examples, locate=True, **options)
    given = {key: options.pop(key) for key in Launching.__struct_fields__ if key in options}
    chosen = Launching(case=case, root=root, **given).read(reference)
    files = files_of([reference], *(options.pop(key, None) for key in ("html", "sarif", "witness")))
    budget = Budget(*(options.pop(key, None) for key in ("timeout", "max_memory", "progress")))
    is_exact = options.pop("exact_constants", False)
    refuse("a case file", candidate=candidate, examples=len(examples), **options)
    if not chosen.reference:
        raise InputError(f"{reference}: {chosen.name} has no reference")
    settings = Options(exact_constants=is_exact, maps=files.html is not None, locates=True)
    files.write([report := check_case(chosen, settings, budget)])
    return report


def mutate(
    file: File,
    *,
    count: int = 20,
    seed: int = 0,
    kinds: Sequence[str] = (),
    trials: int = 8,
    out: File | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
    **launch: Any,
) -> Mutants:
    """Makes `count` kernels that each differ in one line, and checks them. Raises `InputError`.

    `launch` is as for `run`. `timeout` is for each mutant, and `trials` runs give its difficulty.
    """
    from warpproof.runs import mutants

    plan = mutants.Plan(count, seed, kinds, trials, timeout, progress)
    return mutants.mutate(Launching(**launch), file, plan, None if out is None else Path(out))
