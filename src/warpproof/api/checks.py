"""`parse`, `analyze`, `compare`, `diff` and `prove_bounds`. Each may raise `InputError`."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from warpproof.check import driver
from warpproof.findings import Entry, InputError, ModuleSummary, Report
from warpproof.frontend import require_torch
from warpproof.frontend.cuda.loading import load_file
from warpproof.ir.mangling import demangled
from warpproof.options import (
    CASE,
    DUMP,
    FUNCTIONS,
    KERNELS,
    MODEL,
    PROGRAM,
    File,
    Options,
    refuse,
    with_options,
)
from warpproof.report.files import Files
from warpproof.subjects import selection
from warpproof.subjects.selection import Given, kind_of, paths_in


@with_options
def parse(file: File, **options: Any) -> ModuleSummary:
    """Checks the syntax of a PTX or CUDA file, and lists its kernels."""
    module, entries = load_file(Path(file), Options.of("parse", options).build), []
    for entry in module.entries:
        size = sum(1 for _ in entry.body.instructions()) if entry.body else 0
        parameters = list(map(str, entry.parameters))
        entries.append(Entry(entry.name, parameters, size, str(demangled(entry.name))))
    functions = [name for name, it in module.functions.items() if not it.is_entry]
    return ModuleSummary(str(file), module.version, module.target, entries, functions)


@with_options
def analyze(file: Given, *examples: Any, **options: Any) -> Report:
    """Looks for races, deadlocks and bad accesses.

    A function is called on `examples`, whose shapes, strides and types count but not their values.
    For a program, whose `main` is run, they are its other source files.
    """
    if not selection.is_program(file, examples, chosen := Options.of("analyze", options)):
        return _check([file], examples, chosen, compares=False)
    require_torch()
    from warpproof.subjects.programs import Program

    refuse("a program", examples=len(paths := paths_in(file, *examples)) <= len(examples))
    files = Files.of(paths, chosen.applied_to(PROGRAM))
    files.write([report := driver.check(Program(paths), chosen, chosen.budget())])
    return report


@with_options
def compare(
    reference: Given | None = None, candidate: Given | None = None, *examples: Any, **options: Any
) -> Report:
    """Proves two things equal, or finds a fault or a witness.

    Functions are called on `examples`, whose shapes, strides and types count but not their values.
    For kernels, the options that end in 2 are the candidate's, and default to the reference's.
    """
    given = [it for it in (reference, candidate) if it is not None]
    chosen = Options.of("compare", options)
    if chosen.from_dump is not None:
        from warpproof.check import dumps

        refuse("a dump", files=given)
        files = Files.of([path := Path(chosen.from_dump)], chosen.applied_to(DUMP))
        dump = dumps.decode(dumps.read(path), path)
        chosen = chosen.but(mode=chosen.mode or dump.mode)
        files.write([report := driver.check(dump, chosen, chosen.budget())])
        return report
    if reference is None:
        raise InputError("give a reference and a candidate, a model file, or --from-dump")
    return _check(given, examples, chosen, compares=True)


@with_options
def diff(
    reference: Given, candidate: Given | None = None, *examples: Any, **options: Any
) -> Report:
    """`compare`, and after `different` the report's `divergence`. It also takes a case file."""
    given = [it for it in (reference, candidate) if it is not None]
    return _check(given, examples, Options.of("diff", options).but(locate=True), compares=True)


def _check(given: list[Given], examples: Sequence[Any], options: Options, compares: bool) -> Report:
    kind, paths, budget = kind_of(*given), paths_in(*given), options.budget()
    files = Files.of(paths, options.applied_to(kind))
    if compares and len(given) == 1 and kind in KERNELS | FUNCTIONS:
        name = selection.name_of(given[0])
        raise InputError(f"{name}: give a candidate too; only a model .py file holds both")
    if kind in FUNCTIONS | MODEL:
        from warpproof.frontend.torch.session import Session

        with Session.current.set_aside() if Session.current else nullcontext():  # as in a test
            subject = selection.host_code(given, examples, options, budget, compares)
            report = driver.check(subject, options, budget)
    else:
        refuse("PTX or CUDA", examples=len(examples))
        refuse("a case file", candidate=kind is CASE and paths[1:])
        case = selection.case_of(paths, options)
        if compares and not case.reference:
            raise InputError(f"{paths[0]}: {case.name} has no reference")
        report = selection.check_case(case, options, budget)
    files.write([report])
    return report


@with_options
def prove_bounds(subject: Given, *inputs: Any, **options: Any) -> Report:
    """Proves each access inside its array and aligned, at every size that `requires` allows.

    `subject` is a PTX or CUDA file, or a function that launches Triton kernels, whose `inputs` are
    written as `"f32[rows,cols]"`. A file with no `params` has only its functions' contracts proved.
    """
    chosen = Options.of("prove_bounds", options).applied_to(kind_of(subject))
    files = Files.of(paths_in(subject), chosen)
    if callable(subject):
        from warpproof.subjects.host_bounds import of_function

        report = of_function(subject, inputs, chosen)
    else:
        from warpproof.subjects.bounds import of_file

        refuse("a file", inputs=len(inputs))
        report = of_file(Path(subject), chosen)
    files.write([report])
    return report
