"""Checks many cases."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from warpproof.batch.items import Item, find_items
from warpproof.batch.solutions import find_solutions
from warpproof.batch.work import Result, Work, check, encodable
from warpproof.findings import InputError, Report
from warpproof.launch import arg_syntax
from warpproof.launch.model import Case
from warpproof.options import File, Options, Progress, path_of, with_options
from warpproof.report.files import Files, check_writable
from warpproof.runtime.budget import Budget
from warpproof.subjects.selection import paths_in

_FOR_CASES = [
    "mode",
    "ranges",
    "tolerance",
    "non_finite",
    "exact_constants",
    "audit",
    "html",
    "arch",
]
_FOR_MODELS = ["backward", "require_kernel", "shrink", "sizes"]


@with_options
def verify(*files: File, **options: Any) -> list[Report]:
    """Checks case files, model files, and folders of them. Raises `InputError`.

    A case that is malformed or crashes gets the verdict `error`. The limits are for each case.
    `on_start` gets the number of cases, and `on_report` each report as soon as it is ready.
    The list is in the order of the cases; without `keep_reports` it is empty, to save memory.
    """
    chosen, paths = Options.of("verify", options), list(map(Path, files))
    if not files:
        raise InputError("no case file was given")
    return _check_all(find_items(paths, path_of(chosen.root), chosen.build), paths, chosen)


@with_options
def grade(problems: File, solutions: File, **options: Any) -> list[Report]:
    """`verify` for a folder of generated solutions, each against its KernelBench problem."""
    chosen, paths = Options.of("grade", options), [Path(problems), Path(solutions)]
    return _check_all(find_solutions(*paths), paths, chosen)


def _check_all(items: list[Item], paths: list[Path], chosen: Options) -> list[Report]:
    if chosen.jobs is not None and (type(chosen.jobs) is not int or chosen.jobs < 1):
        raise InputError("`jobs` must be a whole number, from 1")
    if chosen.cluster is not None and not chosen.cluster.strip():
        raise InputError("`cluster` must be a scheduler's address, as in tcp://HOST:8786")
    sources = list(dict.fromkeys(it for item in items for it in (item.file, *item.model_files)))
    pages = Files.of(sources, chosen)
    check_writable(sources, paths_in(chosen.html, chosen.sarif, chosen.junit, chosen.output))
    for name in filter(chosen.is_given, _FOR_MODELS):
        if not any(source.suffix.lower() == ".py" for source in sources):
            raise InputError(f"`{name}` applies only to model files, and the batch has none")
    works = [_work(item, chosen) for item in _chosen(items, chosen.only, chosen.blocks)]
    kept: dict[int, Report] = {}
    with ExitStack() as stack:
        results, suite = _results(stack, works, paths, chosen), None
        if chosen.junit is not None:
            from warpproof.report.junit import JUnit

            suite = stack.enter_context(closing(JUnit(Path(chosen.junit))))
        if chosen.on_start:
            chosen.on_start(len(works))
        for at, report in results:
            if chosen.keep_reports or pages.html or pages.sarif:
                kept[at] = report
            if suite:
                suite.add(report)
            if chosen.on_report:
                chosen.on_report(report)
        if suite:
            suite.write()
    pages.write(reports := [kept[at] for at in sorted(kept)])
    return reports if chosen.keep_reports else []


def _work(item: Item, options: Options) -> Work:
    names = _FOR_CASES + [*_FOR_MODELS, "blocks"] * isinstance(item.subject, Path)
    return Work(
        item,
        options.keeping(names).but(ranges=options.limits or None),
        options.timeout,
        options.max_memory,
    )


def _results(
    stack: ExitStack, works: list[Work], paths: list[Path], options: Options
) -> Iterable[tuple[int, Report]]:
    is_plain = options.cluster is None and options.output is None and not options.resume
    if is_plain and len(works) == 1 and not isinstance(works[0].item.subject, Path):
        return ((0, _check_alone(work, options.progress)) for work in works)
    from warpproof.batch.running import Batch  # one case need not wait for it

    name_parts = sorted(map(os.path.abspath, paths)), path_of(options.root), options.only
    where = options.jobs, options.cluster, path_of(options.output), options.resume
    return Batch(stack, works, name_parts, *where).results(options.progress)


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
