"""Checks files in KernelBench's convention: `ModelNew` against `Model`, on `get_inputs()`."""

import itertools
import os
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from msgspec.structs import replace
from torch import Tensor
from torch.nn import Parameter
from torch.utils._pytree import tree_leaves

from warpproof.check.subject import Check
from warpproof.findings import Finding, InputError, Report, Stop
from warpproof.frontend.fake_gpu import pretend_gpu
from warpproof.frontend.kernelbench import shrinking
from warpproof.frontend.kernelbench.model_files import MAKERS, ModelFile, Sizes, as_written
from warpproof.frontend.kernelbench.tampering import guarded
from warpproof.frontend.torch import placement
from warpproof.frontend.torch.deadline import Abort, deadline
from warpproof.frontend.torch.examples import are_built_apart, state_of
from warpproof.frontend.torch.frames import explained
from warpproof.frontend.torch.likeness import tensors_in
from warpproof.frontend.torch.matching import Matching
from warpproof.frontend.torch.session import Session
from warpproof.options import Options
from warpproof.options import refuse as refuse_option
from warpproof.report import summary
from warpproof.runtime.budget import Budget
from warpproof.runtime.isolation import Tell, isolated, warm_up
from warpproof.runtime.streams import output_to_standard_error
from warpproof.runtime.tasks import Ended
from warpproof.runtime.text import decoded
from warpproof.subjects import own_size, trial_runs
from warpproof.subjects.functions import Functions
from warpproof.subjects.traced import Task

MAX_POINTS = 1000
_GRACE_SECONDS = 1
_MOST_DRAWN, _MOST_MADE, _MOST_BUILT_IN_A_HURRY = 1 << 22, 1 << 28, 1 << 14
_ONE_SCALAR = 1e-4
"""The share by which a scale such as `2.236`, for the root of 5, may move initial values."""
_LOADER = """\
import ast, linecache, os, sys
def run(path, encoding, edits, earlier={}):  # the edits set the sizes
    sys.path.insert(0, os.path.dirname(path))
    with open(path, encoding=encoding, errors='replace') as file:
        text = file.read().lstrip('\\ufeff').rstrip('\\0\\x1a\\ufffd \\t\\n')
    linecache.cache[path] = 0, None, [it + '\\n' for it in text.split('\\n')], path  # for Triton
    tree = ast.parse(text)
    for at in sorted(edits, reverse=True):
        tree.body[at : at + 1] = ast.parse(edits[at]).body
    exec(compile(tree, path, 'exec'), names := earlier | {'__name__': 'model', '__file__': path})
    return names"""
Refuse = Callable[[Stop], None]
Running = Callable[[], AbstractContextManager[None]]


class _Loading(Struct, frozen=True):
    shrinks: bool = False
    is_round: bool = False
    may_be_refused: bool = False
    """Whether the caller has another way, if no size can shrink or the file refuses them."""
    needs_values: bool = False
    """Whether even large examples are really made."""


class _Attempts:
    """At one point of a sweep."""

    def __init__(self, files: "ModelFiles", sizes: Sizes, check: Check) -> None:
        self.files, self.sizes, self.check, self.options = files, sizes, check, files.options
        self.compares = len(files.classes) > 1

    def _check(self, task: Task, is_hurried: bool = False) -> Report:
        # One layer is better written out, which also bounds the error of the whole.
        task.fewest_shared = 1 if is_hurried else 2
        if is_hurried:
            task.most_built, task.patience = _MOST_BUILT_IN_A_HURRY, own_size.SECONDS_FOR_A_PROOF
        return Functions(task, self.options).explore(self.check)

    def small(self, is_round: bool) -> Report | None:
        if is_round and self.options.dump_vcs:
            return None
        report = self.files.isolated(dict(self.sizes), self._check, _Loading(True, is_round, True))
        return None if report.sizes == self.sizes else report

    def own(self, is_hurried: bool) -> Report:
        if is_hurried and self.options.dump_vcs:
            return Stop("unknown", "a dump holds one run").report(self.files.name)
        check = partial(self._check, is_hurried=is_hurried)
        return self.files.isolated(dict(self.sizes), check, _Loading())

    def tested(self, like: Report | None) -> Report:
        sizes = {k: it for k, it in like.sizes.items() if type(it) is int} if like else self.sizes
        check = partial(trial_runs.tested, options=self.options, budget=self.files.budget)
        return self.files.isolated(dict(sizes), check, _Loading(needs_values=True))


class ModelFiles:
    """One file has everything, or else the first has all but `ModelNew`."""

    def __init__(
        self, paths: Sequence[Path], compares: bool, options: Options, budget: Budget
    ) -> None:
        self.files, self.options, self.budget = list(map(ModelFile, paths)), options, budget
        self.name, self.classes = paths[-1].name, ["Model"] * compares + ["ModelNew"]

    def explore(self, check: Check) -> Report:
        def at_point(sizes: Sizes) -> Report:
            attempts = _Attempts(self, sizes, check)
            if self.options.shrink:
                return own_size.explore(attempts, self.budget)
            return attempts.own(is_hurried=False)

        return self._swept(at_point)

    def sweep(self, check: Callable[[Task], Report]) -> Report:
        """In this process, and only at the sizes that are given or picked."""
        how = _Loading(shrinks=self.options.shrink)
        return self._swept(lambda sizes: self._report_at(sizes, check, how))

    def _swept(self, at_point: Callable[[Sizes], Report]) -> Report:
        reports, points = [], self._points()
        for sizes in points:
            try:
                reports.append(at_point(sizes))
            except InputError as error:
                if len(points) == 1:
                    raise
                failure = Report(name=self.name, verdict="error", summary=str(error))
                reports.append(replace(failure, sizes=dict(sizes)))
        return summary.of_sweep(reports)

    def isolated(self, sizes: Sizes, check: Callable[[Task], Report], how: _Loading) -> Report:
        try:
            return _apart(partial(self._report_at, sizes, check, how), self.budget)
        except Stop as end:
            return replace(end.report(self.name), sizes=dict(sizes))

    def _points(self) -> list[Sizes]:
        sizes, known = self.options.sizes or {}, set().union(*(it.settable() for it in self.files))
        if unknown := sizes.keys() - known:
            names, path = ", ".join(sorted(known)) or "none", self.files[0].path
            raise InputError(f"{path}: no constant is named `{min(unknown)}`; there are: {names}")
        choices = [[value] if isinstance(value, int) else value for value in sizes.values()]
        for name, values in zip(sizes, choices):
            if not isinstance(values, Sequence) or any(type(it) is not int for it in values):
                raise InputError(f"`{name}` must be set to an integer, or to several")
        points = list(itertools.islice(itertools.product(*choices), MAX_POINTS + 1))
        if not 0 < len(points) <= MAX_POINTS:
            raise InputError(f"a sweep must have from 1 to {MAX_POINTS:,} points")
        refuse_option("a sweep", dump_vcs=self.options.dump_vcs and points[1:])
        return [dict(zip(sizes, point)) for point in points]

    def _report_at(self, sizes: Sizes, check: Callable[[Task], Report], how: _Loading) -> Report:
        self.budget.restart()
        given = dict(sizes)
        try:
            with (
                output_to_standard_error(),
                _settings_restored(),
                self._loaded(sizes, how) as task,
            ):
                report = check(task)
        except InputError as error:
            if sizes == given or not how.may_be_refused:
                raise
            report = Report(name=self.name, verdict="error", summary=str(error))
        except Stop as end:
            report = end.report(self.name)
            if self.options.dump_vcs and not how.needs_values:
                # It may be of a file that has changed its reference.
                Path(self.options.dump_vcs).unlink(missing_ok=True)
        seconds = max(report.seconds, round(self.budget.elapsed, 3))  # with loading and compiling
        return replace(report, sizes=dict(sizes), seconds=seconds)

    @contextmanager
    def _loaded(self, sizes: Sizes, how: _Loading) -> Iterator[Task]:
        """Adds to `sizes` what `--shrink` picks. The reference is built before the other loads."""
        files, classes, options, budget = self.files, self.classes, self.options, self.budget
        with ExitStack() as stack:
            running = stack.enter_context(_watched(budget, options.arch))
            guard = stack.enter_context(guarded())
            with running():
                if how.shrinks:
                    sizes |= (picked := _shrunk(files[0], sizes, budget, how.is_round))
                    if how.may_be_refused and not picked:
                        raise Stop("unknown", "no size can shrink")
                budget.stage = lambda: "running the file"
                edits = [files[0].edits(sizes, {})]
                space = stack.enter_context(files[0].loaded(edits[0]))
                get_inputs, get_init_inputs = (_defined(files[0], space, name) for name in MAKERS)
                build = partial(_built, get_init_inputs)
                models = [build(_defined(files[0], space, name)) for name in classes[:-1]]
                guard.watch([*models, get_inputs, get_init_inputs] if len(files) > 1 else models)
                for file in files[1:]:
                    files[0].make_way_for(file)
                    edits.append(file.edits(sizes, as_written(space)))
                    space = stack.enter_context(file.loaded(edits[-1], space))
                models.append(build(_defined(files[-1], space, classes[-1])))
            with guard.around(), running():
                arguments = _examples(get_inputs, options.seed, how.needs_values)
            if not isinstance(arguments, list | tuple):
                raise InputError(f"{files[0].path}: `get_inputs` must return a list")
            preamble = _preamble(files, edits, classes)
            task = Task(self.name, models, list(arguments), preamble, guard.around, False)
            task.if_proved, task.if_different = _built_apart(models), _stale_copy(models)
            yield task


def _apart(check: Callable[[], Report], budget: Budget) -> Report:
    """In a process of its own, so that the file can neither end ours nor leave anything in it."""
    if budget.is_isolated or not hasattr(os, "fork"):
        return check()

    def work(tell: Tell) -> Report:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        budget.progress = tell
        return check()

    def tell(stage: str) -> None:
        budget.stage = lambda: stage

        if budget.progress:
            budget.progress(stage)

    warm_up()
    budget.restart()
    result = isolated(work, tell, lambda: budget.remaining < -_GRACE_SECONDS)
    if not isinstance(result, Ended):
        return result
    if result.cause == "time":
        raise budget.out_of_time()
    if result.cause == "killed":
        raise Stop("unknown", f"the check {result.detail}, as when the machine runs out of memory")
    raise InputError(f"the file ended its check: the process {result.detail}")


def _stale_copy(models: list[Any]) -> Finding | None:
    """Such a copy keeps its values while the parameter is symbolic, so it alone may differ."""
    for copy, parameter in (pair for model in models for pair in _copies_of_parameters(model)):
        message = f"they differ, but `{copy}` is a copy of `{parameter}` that does not follow it"
        return Finding("unknown", message, advice="Make the copy in `forward`.")
    return None


def _defined(file: ModelFile, space: dict[str, Any], name: str) -> Any:
    if not callable(space.get(name)):
        raise InputError(f"{file.path}: the file does not define `{name}`")
    return space[name]


def _built(get_init_inputs: Any, make: Any) -> Any:
    _refuse_if_large(
        _without_data(lambda: list(make(*get_init_inputs()).parameters())), "parameters"
    )
    arguments = _seeded(get_init_inputs)
    placement.put_on_gpu(it for it in tree_leaves(arguments) if isinstance(it, Tensor))
    return _seeded(make, *arguments)


def _built_apart(models: list[Any]) -> Finding | None:
    """A test builds each module for itself, and never copies the parameters across."""
    first, second = state_of(models[0]), state_of(models[-1])
    for name, key in Matching(first, second).keys.items():
        pair = first[name], second[key]
        if any(isinstance(it, Parameter) for it in pair) and are_built_apart(*pair, _ONE_SCALAR):
            text = f"under one seed they build `{name}` differently"
            advice = "Initialise the parameters alike, in the same order."
            return Finding("unknown", f"they agree on equal parameters, but {text}", advice=advice)
    return None


def _seeded(make: Any, *arguments: Any, seed: int = 0) -> Any:
    torch.default_generator.manual_seed(seed := seed % (1 << 32))
    np.random.seed(seed)
    random.seed(seed)
    with placement.seeded_gpu(seed):
        return make(*arguments)


@contextmanager
def _settings_restored() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        yield


def _without_data(make: Callable[[], Any]) -> Any:
    with suppress(Exception), shrinking.without_data():
        return make()
    return None


def _refuse_if_large(tensors: Any, what: str) -> None:
    """Before gigabytes of examples are made."""
    if (size := sum(it.numel() for it in tensors_in(tensors))) > _MOST_MADE:
        message = f"the {what} have {size:,} elements, past the limit of {_MOST_MADE:,}"
        raise Stop("unknown", message, advice="Use smaller sizes: see --shrink and --set.")


def _examples(get_inputs: Any, seed: int, needs_values: bool) -> Any:
    """Large ones have no values. Integers keep theirs, since a check may need them."""
    tensors = tensors_in(shapes := _without_data(get_inputs))
    is_large = sum(it.numel() for it in tensors) > _MOST_DRAWN
    if is_large and not needs_values and all(it.is_floating_point() for it in tensors):
        return shapes
    _refuse_if_large(tensors, "inputs")
    return _seeded(get_inputs, seed=seed)


def _copies_of_parameters(model: Any) -> Iterator[tuple[str, str]]:
    """Attributes outside the `state_dict` that hold a parameter's values, in any order or type."""
    if not isinstance(model, torch.nn.Module):
        return
    known = model.state_dict(keep_vars=True).values()
    for prefix, part in model.named_modules():
        for name, attribute in (vars(part) | dict(part.named_buffers(recurse=False))).items():
            if not isinstance(attribute, Tensor) or not attribute.is_floating_point():
                continue
            if any(
                attribute.untyped_storage() is other.untyped_storage()
                for other in known
                if isinstance(other, Tensor)
            ):
                continue
            for key, parameter in model.named_parameters():
                if torch.equal(
                    attribute.flatten().sort()[0], parameter.to(attribute.dtype).flatten().sort()[0]
                ):
                    yield f"{prefix}.{name}".lstrip("."), key


def _shrunk(file: ModelFile, given: Sizes, budget: Budget, is_round: bool) -> Sizes:
    budget.stage = lambda: "picking small sizes"
    with file.loaded(file.edits(given, {})) as namespace:

        def trial_at(sizes: Sizes) -> shrinking.Trial | None:
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                file.resize(namespace, sizes | given)
                return shrinking.trial_of(namespace)
            return None

        constants = {
            name: size for name, size in file.constants(namespace).items() if name not in given
        }
        return shrinking.shrunk(constants, trial_at, budget, is_round)


def _preamble(files: list[ModelFile], edits: list[dict[int, str]], classes: list[str]) -> str:
    lines = [_LOADER, "files = []"] + [
        f"files += [run({file.filename!r}, {decoded(file.path)[1]!r}, {edit!r}, *files)]"
        for file, edit in zip(files, edits)
    ]
    for role, name in zip(("reference", "candidate")[-len(classes) :], classes):
        make = f"files[{-1 if name == 'ModelNew' else 0}][{name!r}]"
        lines += ["torch.manual_seed(0)", f"{role} = {make}(*files[0]['get_init_inputs']())"]
    return "\n".join(lines)


@contextmanager
def users_code(arch: str, refuse: Refuse = lambda _: None) -> Iterator[None]:
    try:
        with pretend_gpu(arch, refuse):
            yield
    except (Stop, MemoryError, Abort, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise explained(error, "the file") from error


@contextmanager
def _watched(budget: Budget, arch: str) -> Iterator[Running]:
    """Gives a context to run the user's code in, where no `try` undoes a stop."""
    stops: list[Stop] = []

    def abort(stop: Stop) -> BaseException:
        stops.append(stop)
        return Abort()

    def refuse(stop: Stop) -> None:
        raise (Session.current.abort if Session.current else abort)(stop)

    @contextmanager
    def running() -> Iterator[None]:
        with users_code(arch, refuse), deadline(budget, abort):
            yield

    try:
        yield running
    except (Abort, InputError, Stop):
        if not stops:
            raise
    if stops:
        raise stops[0].or_error()
