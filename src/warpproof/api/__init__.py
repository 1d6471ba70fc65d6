"""The commands, as functions that return plain data."""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from warpproof.findings import Entry, InputError, ModuleSummary, Report
from warpproof.launch import arg_syntax
from warpproof.launch.arg_syntax import Dimensions, Globals
from warpproof.launch.model import Build, Case, Launch
from warpproof.options import Options
from warpproof.report.files import Files
from warpproof.runtime.atomic_write import write_file
from warpproof.runtime.budget import Budget

File = str | PathLike[str]
Subject = File | Callable[..., Any]
"""A .ptx or .cu file, a .py file in KernelBench's convention, or a function or module."""
Progress = Callable[[str], None]
Sizes = Mapping[str, int | Sequence[int]]


def parse(
    file: File,
    *,
    arch: str = "sm_80",
    includes: Sequence[File] = (),
    defines: Sequence[str] = (),
    nvcc: bool = False,
) -> ModuleSummary:
    """Checks the syntax of a PTX or CUDA file, and lists its kernels. Raises `InputError`."""
    from warpproof.frontend.cuda.loading import load_file
    from warpproof.frontend.ptx.mangling import demangled

    module = load_file(Path(file), build_of(arch, includes, defines, nvcc))
    entries = [
        Entry(
            entry.name,
            [str(parameter) for parameter in entry.parameters],
            sum(1 for _ in entry.body.instructions()),
            str(demangled(entry.name)),
        )
        for entry in module.entries
        if entry.body is not None
    ]
    functions = [name for name, it in module.functions.items() if not it.is_entry]
    return ModuleSummary(str(file), module.version, module.target, entries, functions)


def analyze(
    file: Subject,
    *examples: Any,
    kernel: str | None = None,
    block: Dimensions = 1,
    grid: Dimensions = 1,
    arrays: Sequence[str] = (),
    params: Sequence[str] = (),
    dyn_shared: int = 0,
    globals: Globals | None = None,
    blocks: str | Sequence[int] | None = None,
    barriers: bool = False,
    print_outputs: int = 0,
    profile: bool = False,
    arch: str = "sm_80",
    includes: Sequence[File] = (),
    defines: Sequence[str] = (),
    nvcc: bool = False,
    backward: bool = False,
    require_kernel: bool = False,
    shrink: bool = False,
    sizes: Sizes | None = None,
    html: File | None = None,
    sarif: File | None = None,
    witness: File | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Looks for races, deadlocks and bad accesses. Raises `InputError`.

    A function is called on `examples`, whose shapes, strides and types count but not their values.
    """
    files, budget = files_of([file], html, sarif, witness), Budget(timeout, max_memory, progress)
    options = Options(
        print_outputs=print_outputs,
        profile=profile,
        arch=arch,
        backward=backward,
        require_kernel=require_kernel,
        shrink=shrink,
        sizes=sizes or {},
    )
    if callable(file) or is_python(file):
        refuse(
            "Python",
            kernel=kernel,
            arrays=arrays,
            params=params,
            blocks=blocks,
            barriers=barriers,
            block=str(block) != "1",
            grid=str(grid) != "1",
            dyn_shared=dyn_shared,
            globals=globals,
            includes=includes,
            defines=defines,
            nvcc=nvcc,
        )
        report = check_python([file], examples, options, budget, compares=False)
    else:
        refuse("PTX or CUDA", examples=examples, **options.for_python())
        build = build_of(arch, includes, defines, nvcc)
        launch = arg_syntax.launch(
            Path(file), kernel, grid, block, params, dyn_shared, globals or {}, build
        )
        case = case_of(Path(file).name, arrays, (), (launch,), blocks, None)
        report = check_case(case, options, budget, barriers)
    files.write([report])
    return report


def compare(
    reference: Subject | None = None,
    candidate: Subject | None = None,
    *examples: Any,
    kernel1: str | None = None,
    kernel2: str | None = None,
    block: Dimensions = 1,
    grid: Dimensions = 1,
    arrays: Sequence[str] = (),
    params: Sequence[str] = (),
    dyn_shared: int = 0,
    globals: Globals | None = None,
    block2: Dimensions | None = None,
    grid2: Dimensions | None = None,
    params2: Sequence[str] | None = None,
    dyn_shared2: int | None = None,
    globals2: Globals | None = None,
    check: Sequence[str] | None = None,
    blocks: str | Sequence[int] | None = None,
    mode: str = "reals",
    exact_constants: bool = False,
    sample: int = 0,
    backend: str = "decision",
    exp_axiom: bool = False,
    z3_timeout: float = 30.0,
    save_queries: File | None = None,
    verify_numeric: bool = False,
    recycle_terms: int = 0,
    iterations: int = 1,
    dump_vcs: File | None = None,
    from_dump: File | None = None,
    locate: bool = False,
    print_outputs: int = 0,
    profile: bool = False,
    arch: str = "sm_80",
    includes: Sequence[File] = (),
    defines: Sequence[str] = (),
    nvcc: bool = False,
    backward: bool = False,
    require_kernel: bool = False,
    shrink: bool = False,
    sizes: Sizes | None = None,
    html: File | None = None,
    sarif: File | None = None,
    witness: File | None = None,
    timeout: float | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Proves two things equal, or finds a fault or a witness. Raises `InputError`.

    Functions are called on `examples`, whose shapes, strides and types count but not their values.
    For kernels, the arguments that end in 2 are the candidate's, and default to the reference's.
    """
    subjects = [it for it in (reference, candidate) if it is not None]
    files = files_of([*subjects, *[from_dump] * bool(from_dump)], html, sarif, witness, dump_vcs)
    budget = Budget(timeout, max_memory, progress)
    options = Options(
        mode=mode,
        exact_constants=exact_constants,
        print_outputs=print_outputs,
        maps=html is not None,
        arch=arch,
        backward=backward,
        require_kernel=require_kernel,
        shrink=shrink,
        sizes=sizes or {},
        profile=profile,
        sample=sample,
        backend=backend,
        exp_axiom=exp_axiom,
        z3_timeout=z3_timeout,
        save_queries=None if save_queries is None else Path(save_queries),
        verify_numeric=verify_numeric,
        recycle_terms=recycle_terms,
        iterations=iterations,
        locates=locate,
    )
    if mode == "bits":
        refuse("a comparison of bits", dump_vcs=dump_vcs, from_dump=from_dump)
    if from_dump is not None:
        refuse(
            "a dump",
            files=subjects,
            arrays=arrays,
            params=params,
            blocks=blocks,
            dump_vcs=dump_vcs,
            locate=locate,
        )
        report = _replay(Path(from_dump), list(check or ()), options, budget)
    elif reference is None:
        raise InputError("give a reference and a candidate, a model file, or --from-dump")
    elif callable(reference) or callable(candidate) or any(map(is_python, subjects)):
        refuse(
            "Python",
            dump_vcs=dump_vcs,
            iterations=iterations > 1,
            kernel1=kernel1,
            kernel2=kernel2,
            arrays=arrays,
            params=params,
            check=check,
            blocks=blocks,
            block=str(block) != "1",
            grid=str(grid) != "1",
            dyn_shared=dyn_shared,
            globals=globals,
            block2=block2,
            grid2=grid2,
            params2=params2,
            dyn_shared2=dyn_shared2,
            globals2=globals2,
            includes=includes,
            defines=defines,
            nvcc=nvcc,
        )
        report = check_python(subjects, examples, options, budget, compares=True)
    elif candidate is None:
        raise InputError(f"{reference}: give a candidate too; only a model .py file holds both")
    else:
        refuse("PTX or CUDA", examples=examples, **options.for_python())
        build = build_of(arch, includes, defines, nvcc)
        first = arg_syntax.launch(
            Path(reference), kernel1, grid, block, params, dyn_shared, globals or {}, build
        )
        second = arg_syntax.launch(
            Path(candidate),
            kernel2,
            grid if grid2 is None else grid2,
            block if block2 is None else block2,
            params if params2 is None else params2,
            dyn_shared if dyn_shared2 is None else dyn_shared2,
            (globals if globals2 is None else globals2) or {},
            build,
        )
        name = f"({kernel1 or Path(reference).name}, {kernel2 or Path(candidate).name})"
        case = case_of(name, arrays, (first,), (second,), blocks, check)
        report = check_case(case, options, budget, dump=files.dump)
    files.write([report])
    return report


def build_of(arch: str, includes: Sequence[File], defines: Sequence[str], nvcc: bool) -> Build:
    return Build(arch, tuple(map(str, includes)), tuple(defines), nvcc)


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError("this needs PyTorch: run pip install '.[triton]' in warpproof's folder")


def files_of(subjects: Sequence[Subject | None], *outputs: File | None) -> Files:
    sources = [Path(it) for it in subjects if isinstance(it, str | PathLike)]
    return Files(sources, *(None if it is None else Path(it) for it in outputs))


def is_python(subject: Subject) -> bool:
    if not isinstance(subject, str | PathLike):
        raise InputError(f"expected a file or a function, not a {type(subject).__name__}")
    return Path(subject).suffix.lower() == ".py"


def refuse(kind: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise InputError(f"`{name}` does not apply to {kind}")


def check_python(
    subjects: list[Subject],
    examples: Sequence[Any],
    options: Options,
    budget: Budget,
    compares: bool,
) -> Report:
    functions = [it for it in subjects if callable(it)]
    paths = [Path(it) for it in subjects if not callable(it) and is_python(it)]
    if len(paths) != len(subjects) and len(functions) != 1 + compares:
        raise InputError("compare two functions, one or two model files, or two PTX or CUDA files")
    require_torch()
    with without_cycle_collection():
        if paths:
            from warpproof.subjects.models import check_models

            refuse("a model file", examples=len(examples))
            return check_models(paths, compares, options, budget)
        from warpproof.subjects.functions import Task, check_functions

        refuse("functions", shrink=options.shrink, sizes=options.sizes)
        names = ", ".join(getattr(it, "__name__", type(it).__name__) for it in functions)
        task = Task(f"({names})" if compares else names, functions, list(examples))
        return check_functions(task, options, budget)


def case_of(
    name: str,
    arrays: Iterable[str],
    reference: tuple[Launch, ...],
    candidate: tuple[Launch, ...],
    blocks: str | Sequence[int] | None,
    check: Sequence[str] | None,
) -> Case:
    parsed = tuple(map(arg_syntax.array_flag, arrays))
    default = "first" if any(array.base is not None for array in parsed) else "all"  # as in Volta
    scope = arg_syntax.blocks(default if blocks is None else blocks)
    return Case(name, parsed, candidate, reference, scope, tuple(check) if check else None)


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """A check makes millions of small containers that live until it ends, and few cycles."""
    was_enabled = gc.isenabled()
    gc.collect(0)  # what the last check left
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def check_case(
    case: Case, options: Options, budget: Budget, barriers: bool = False, dump: Path | None = None
) -> Report:
    from warpproof.check.conditions import solve
    from warpproof.subjects.cases import CaseCheck
    from warpproof.subjects.kernels import Kernels

    if case.family:
        from warpproof.api.bounding import BoundsCheck

        return BoundsCheck(case.name, budget).of_case(case)
    kernels, options = Kernels(), options.for_case(case)
    budget.may_fork &= dump is None  # a dump is the same on every machine
    with without_cycle_collection():
        conditions = CaseCheck(case, options, budget).generate(kernels)
        if dump is not None:
            from warpproof.check import dumps

            write_file(dump, dumps.encode(conditions))
        report = solve(conditions, options, budget)
        del conditions  # before the collector wakes, and moves it to an older generation
    if barriers and report.verdict == "clean":
        from warpproof.subjects.barrier_survey import survey

        report.barriers = survey(case, kernels, options, budget)
    return report


def _replay(path: Path, names: list[str], options: Options, budget: Budget) -> Report:
    from warpproof.check import dumps
    from warpproof.check.conditions import solve

    with without_cycle_collection():
        conditions = dumps.only(dumps.decode(dumps.read(path), path), names, path)
        conditions.report.profile = conditions.report.profile if options.profile else {}
        return solve(conditions, options, budget)
