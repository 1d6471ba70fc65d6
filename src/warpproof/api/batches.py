"""Checks many cases."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from warpproof.api import File, Progress, Sizes, build_of, files_of
from warpproof.batch.items import Item, find_items
from warpproof.batch.work import Result, Work, check, encodable
from warpproof.findings import InputError, Report
from warpproof.launch import arg_syntax
from warpproof.launch.model import Case
from warpproof.options import Options
from warpproof.runtime.budget import Budget


def verify(
    *files: File,
    root: File | None = None,
    only: str | None = None,
    blocks: str | Sequence[int] | None = None,
    mode: str = "reals",
    exact_constants: bool = False,
    arch: str = "sm_80",
    includes: Sequence[File] = (),
    defines: Sequence[str] = (),
    nvcc: bool = False,
    backward: bool = False,
    require_kernel: bool = False,
    shrink: bool = False,
    sizes: Sizes | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    output: File | None = None,
    resume: bool = False,
    junit: File | None = None,
    html: File | None = None,
    sarif: File | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
    on_start: Callable[[int], None] | None = None,
    on_report: Callable[[Report], None] | None = None,
    keep_reports: bool = True,
) -> list[Report]:
    """Checks case files, model files, and folders of them. Raises `InputError`.

    A case that is malformed or crashes gets the verdict `error`. The limits are for each case.
    `on_start` gets the number of cases, and `on_report` each report as soon as it is ready.
    The list is in the order of the cases; without `keep_reports` it is empty, to save memory.
    """
    if not files:
        raise InputError("no case file was given")
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise InputError("`jobs` must be a whole number, from 1")
    if cluster is not None and not cluster.strip():
        raise InputError("`cluster` must be a scheduler's address, as in tcp://HOST:8786")
    paths, folder = list(map(Path, files)), None if root is None else Path(root)
    items = find_items(paths, folder, build_of(arch, includes, defines, nvcc))
    sources = list(dict.fromkeys(it.file for it in items))
    pages = files_of(sources, html, sarif, None)
    files_of([*sources, *filter(None, (html, sarif))], junit, output, None)  # only to refuse them
    for_cases = Options(
        mode=mode, exact_constants=exact_constants, maps=html is not None, arch=arch
    )
    for_models = replace(
        for_cases,
        backward=backward,
        require_kernel=require_kernel,
        shrink=shrink,
        sizes=dict(sizes or {}),
    )
    if for_models != for_cases and not any(it.suffix.lower() == ".py" for it in sources):
        name = next(name for name, value in for_models.for_python().items() if value)
        raise InputError(f"`{name}` applies only to model files, and the batch has none")
    works = [
        Work(item, for_models if isinstance(item.subject, Path) else for_cases, timeout, max_memory)
        for item in _chosen(items, only, blocks)
    ]
    kept: dict[int, Report] = {}
    with ExitStack() as stack:
        results: Iterable[tuple[int, Report]]
        is_plain = cluster is None and output is None and not resume
        if is_plain and len(works) == 1 and not isinstance(works[0].item.subject, Path):
            results = ((0, _check_alone(it, progress)) for it in works)
        else:
            from warpproof.batch.running import Batch  # one case need not wait for it

            name_parts = sorted(map(os.path.abspath, paths)), folder, only
            journal = None if output is None else Path(output)
            results = Batch(stack, works, name_parts, jobs, cluster, journal, resume).results(
                progress
            )
        suite = None
        if junit is not None:
            from warpproof.report.junit import JUnit

            suite = stack.enter_context(closing(JUnit(Path(junit))))
        if on_start:
            on_start(len(works))
        for at, report in results:
            if keep_reports or html is not None or sarif is not None:
                kept[at] = report
            if suite:
                suite.add(report)
            if on_report:
                on_report(report)
        if suite:
            suite.write()
    reports = [kept[at] for at in sorted(kept)]
    pages.write(reports)
    return reports if keep_reports else []


def _chosen(items: list[Item], only: str | None, blocks: str | Sequence[int] | None) -> list[Item]:
    chosen = [it for it in items if only is None or it.matches(only)]
    if not chosen:
        raise InputError(f"no case has `{only}` in its name, or as its category")
    if blocks is None:
        return chosen
    scope = arg_syntax.blocks(blocks)
    return [
        replace(item, subject=replace(item.subject, blocks=scope))
        if isinstance(item.subject, Case)
        else item
        for item in chosen
    ]


def _check_alone(work: Work, progress: Progress | None) -> Report:
    report = check(work, Budget(work.timeout, work.max_memory, progress))
    report.file = str(work.item.file)
    return encodable(Result(report)).report
