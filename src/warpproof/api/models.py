"""Checks files in KernelBench's convention: `ModelNew` against `Model`, on `get_inputs()`."""

import itertools
import linecache
import os
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from warpproof.api import runs
from warpproof.api.functions import Task, check_functions
from warpproof.api.options import Options
from warpproof.api.streams import output_to_standard_error
from warpproof.budget import Budget
from warpproof.findings import Event, InputError, Location, Report, Stop
from warpproof.launch.text import decoded
from warpproof.sources import shrinking
from warpproof.sources.device import Illusion, pretend_gpu
from warpproof.sources.heap import require_small
from warpproof.sources.host import Abort, explained
from warpproof.sources.model_files import MAKERS, ModelFile, Sizes, as_written

MAX_POINTS = 1000
_GRACE_SECONDS = 2
_LOADER = """\
import ast, linecache, os, sys
def run(path, encoding, edits):  # the edits set the sizes
    sys.path.insert(0, os.path.dirname(path))
    with open(path, encoding=encoding, errors='replace') as file:
        text = file.read().lstrip('\\ufeff').rstrip('\\0\\x1a\\ufffd \\t\\n')
    linecache.cache[path] = 0, None, [it + '\\n' for it in text.split('\\n')], path  # for Triton
    tree = ast.parse(text)
    for at in sorted(edits, reverse=True):
        tree.body[at : at + 1] = ast.parse(edits[at]).body
    exec(compile(tree, path, 'exec'), names := {'__name__': 'model', '__file__': path})
    return names"""
Refuse = Callable[[Stop], None]


def check_models(
    paths: Sequence[Path],
    compares: bool,
    options: Options,
    budget: Budget,
    check: Callable[[Task], Report] | None = None,
) -> Report:
    """One file has everything, or else the first has all but `ModelNew`."""
    check = check or (lambda task: check_functions(task, options, budget))
    classes = ["Model", "ModelNew"] if compares else ["ModelNew"]
    files = [ModelFile(path) for path in paths]
    known = set().union(*(file.settable() for file in files))
    if unknown := options.sizes.keys() - known:
        names = ", ".join(sorted(known)) or "none"
        raise InputError(f"{paths[0]}: no constant is named `{min(unknown)}`; there are: {names}")
    choices = [[value] if isinstance(value, int) else value for value in options.sizes.values()]
    for name, values in zip(options.sizes, choices):
        if not isinstance(values, Sequence) or any(type(it) is not int for it in values):
            raise InputError(f"`{name}` must be set to an integer, or to several")
    points = list(itertools.islice(itertools.product(*choices), MAX_POINTS + 1))
    if not 0 < len(points) <= MAX_POINTS:
        raise InputError(f"a sweep must have from 1 to {MAX_POINTS:,} points")
    reports = []
    with output_to_standard_error(), _settings_restored():
        for point in points:
            sizes, name = dict(zip(options.sizes, point)), paths[-1].name
            budget.restart()
            try:
                reports.append(_check_point(files, classes, sizes, options, budget, check))
            except Stop as end:
                finding = end.finding
                reports.append(
                    Report(name=name, verdict=finding.verdict, summary=str(end), finding=finding)
                )
            except InputError as error:
                if len(points) == 1:
                    raise
                reports.append(Report(name=name, verdict="error", summary=str(error)))
            reports[-1].sizes = dict(sizes)
    return runs.of_sweep(reports)


def _check_point(
    files: list[ModelFile],
    classes: list[str],
    sizes: Sizes,
    options: Options,
    budget: Budget,
    check: Callable[[Task], Report],
) -> Report:
    """Adds to `sizes` what `--shrink` picks."""
    with ExitStack() as stack:
        refuse = stack.enter_context(_watched(budget))
        stack.enter_context(_without_extensions(refuse))
        stack.enter_context(_pytorch_unchanged())
        with users_code(options.arch):
            if options.shrink:
                sizes |= _shrunk(files[0], sizes, budget)
            budget.stage = lambda: "running the file"
            edits = [files[0].edits(sizes, {})]
            spaces = [stack.enter_context(files[0].loaded(edits[0]))]
            for file in files[1:]:
                files[0].make_way_for(file)
                edits.append(file.edits(sizes, as_written(spaces[0])))
                spaces.append(stack.enter_context(file.loaded(edits[-1])))
            for name in (*classes, *MAKERS):
                at = -1 if name == "ModelNew" else 0
                if not callable(spaces[at].get(name)):
                    raise InputError(f"{files[at].path}: the file does not define `{name}`")
            makers = [spaces[-1 if name == "ModelNew" else 0][name] for name in classes]
            get_inputs, get_init_inputs = (spaces[0][name] for name in MAKERS)
            _refuse_if_large(makers, get_inputs, get_init_inputs)
            models = [_seeded(make, *_seeded(get_init_inputs)) for make in makers]
            arguments = _seeded(get_inputs, seed=options.seed)
        if not isinstance(arguments, list | tuple):
            raise InputError(f"{files[0].path}: `get_inputs` must return a list")
        task = Task(files[-1].path.name, models, list(arguments), _preamble(files, edits, classes))
        copies = [pair for model in models for pair in _copies_of_parameters(model)]
        report = check(task)
    # Such a copy keeps its first values while the parameter is symbolic, so it alone may differ.
    if copies and report.verdict == "different" and report.witness and report.witness.inputs:
        message = "they differ, but `{}` is a copy of `{}` that does not follow it".format(
            *copies[0]
        )
        raise Stop("unknown", message, advice="Make the copy in `forward`.")
    return report


def _seeded(make: Any, *arguments: Any, seed: int = 0) -> Any:
    torch.default_generator.manual_seed(seed := seed % (1 << 32))
    np.random.seed(seed)
    random.seed(seed)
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


@contextmanager
def _pytorch_unchanged() -> Iterator[None]:
    """A candidate that replaces part of PyTorch would change what the reference means."""
    layers = [it for it in vars(torch.nn).values() if isinstance(it, type)]
    owners = [torch, torch.Tensor, torch.linalg, torch.special, torch.nn, torch.nn.functional]
    saved: list[Any] = [(it, dict(vars(it))) for it in (*owners, *layers)]
    replaced, own = [], os.path.dirname(torch.__file__) + os.sep
    try:
        yield
    finally:
        for owner, before in saved:
            for name, new in list(vars(owner).items()):
                if not callable(new) or new is before.get(name) or name == "Storage":
                    continue  # `Storage` follows the default type
                # Importing parts of PyTorch wraps others.
                is_own = isinstance(new, FunctionType) and new.__code__.co_filename.startswith(own)
                is_override = name in before or any(
                    hasattr(base, name) for base in getattr(owner, "__bases__", ())
                )
                if is_override and not is_own:
                    replaced.append(f"{owner.__name__}.{name}")
                    setattr(owner, name, before[name]) if name in before else delattr(owner, name)
    if replaced:
        message = f"the file replaces `{replaced[0]}`, which the reference may use"
        raise Stop("unsupported", message)


def _refuse_if_large(makers: list[Any], get_inputs: Any, get_init_inputs: Any) -> None:
    """Before gigabytes of examples are made."""
    for make in makers:
        tensors = []
        with suppress(Exception), shrinking.without_data():
            tensors += tree_leaves(get_inputs())
            tensors += make(*get_init_inputs()).parameters()
        require_small(sum(it.numel() for it in tensors if isinstance(it, Tensor)), "the input")


def _copies_of_parameters(model: Any) -> Iterator[tuple[str, str]]:
    """Attributes outside the `state_dict` that hold a parameter's values, in any order or type."""
    if not isinstance(model, torch.nn.Module):
        return
    known = model.state_dict(keep_vars=True).values()
    for prefix, part in model.named_modules():
        for name, it in (vars(part) | dict(part.named_buffers(recurse=False))).items():
            if not isinstance(it, Tensor) or not it.is_floating_point():
                continue
            if any(
                it.untyped_storage() is other.untyped_storage()
                for other in known
                if isinstance(other, Tensor)
            ):
                continue
            for key, parameter in model.named_parameters():
                if torch.equal(it.flatten().sort()[0], parameter.to(it.dtype).flatten().sort()[0]):
                    yield f"{prefix}.{name}".lstrip("."), key


def _shrunk(file: ModelFile, given: Sizes, budget: Budget) -> Sizes:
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
        return shrinking.shrunk(constants, trial_at, budget)


def _preamble(files: list[ModelFile], edits: list[dict[int, str]], classes: list[str]) -> str:
    loads = ", ".join(
        f"run({file.filename!r}, {decoded(file.path)[1]!r}, {it!r})"
        for file, it in zip(files, edits)
    )
    lines = [_LOADER, f"files = [{loads}]"]
    for role, name in zip(("reference", "candidate")[-len(classes) :], classes):
        make = f"files[{-1 if name == 'ModelNew' else 0}][{name!r}]"
        lines += ["torch.manual_seed(0)", f"{role} = {make}(*files[0]['get_init_inputs']())"]
    return "\n".join(lines)


@contextmanager
def users_code(arch: str) -> Iterator[None]:
    try:
        with pretend_gpu(arch):
            yield
    except (Stop, MemoryError, Abort, KeyboardInterrupt):
        raise
    except BaseException as error:
        raise explained(error, "the file") from error


@contextmanager
def _watched(budget: Budget) -> Iterator[Refuse]:
    """Gives a way to stop the user's code that no `try` undoes. The time limit uses it too."""
    stops: list[Stop] = []

    def refuse(stop: Stop) -> None:
        if (host := Illusion.host) is not None:
            raise host.abort(stop)
        stops.append(stop)
        raise Abort

    def on_alarm(*_: object) -> None:
        try:
            budget.check()
        except Stop as stop:
            refuse(stop)

    can_ring = (
        hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    )
    with ExitStack() as stack:
        if can_ring and budget.remaining < 1e8 and not signal.getitimer(signal.ITIMER_REAL)[0]:
            stack.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, on_alarm))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, max(budget.remaining, 0) + _GRACE_SECONDS, 1)
        try:
            yield refuse
        except (Abort, InputError, Stop):
            if not stops:
                raise
    if stops:
        raise stops[0]


@contextmanager
def _without_extensions(refuse: Refuse) -> Iterator[None]:
    """A stand-in, since the real module needs a compiler and is slow to import."""

    def builder(name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)
        advice = "Move the kernel to a .cu file, and launch it with `warpproof.kernel`."
        message = f"the file builds an extension with `{name}`, whose host code is not modelled"

        def build(*_: object, **__: object) -> None:
            file, line = sys._getframe(1).f_code.co_filename, sys._getframe(1).f_lineno
            place = Location(file, line, linecache.getline(file, line).strip(), file, line)
            refuse(Stop("unsupported", message, Event("here", place), advice=advice))

        return build

    # Every name is there, or the file might take a fallback that it would not take on a GPU.
    module = ModuleType(name := "torch.utils.cpp_extension")
    vars(module).update(
        {it: builder(it) for it in ("load", "load_inline")},
        __getattr__=builder,
        CUDA_HOME="/usr/local/cuda",
    )
    before, sys.modules[name] = sys.modules.get(name), module
    try:
        with patch.object(torch.utils, "cpp_extension", module, create=True):
            yield
    finally:
        sys.modules.pop(name, None)
        sys.modules.update({name: before} if before else {})
