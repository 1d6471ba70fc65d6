"""Picks small sizes that a model accepts, awkward or round. It tries them on empty tensors."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from msgspec import Struct
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from warpproof.frontend.kernelbench.model_files import Sizes
from warpproof.frontend.torch.likeness import tensors_in
from warpproof.runtime.budget import Budget

_AWKWARD = (1031, 263, 131, 67, 37, 19, 13, 11, 7, 5, 3, 2)
"""The larger ones lie just past the usual block sizes."""
_BETWEEN = (47, 29, 23, 17, 9)
"""For when the next awkward size is too small for a window, or is taken."""
_FACTORS = (2, 3, 4, 8, 16, 32, 64)
"""For sizes that a number in the model's own code must divide."""
_MOST_WORK = 300_000
_MOST_WORK_IF_ROUND = 16 * _MOST_WORK
"""Such sizes must still hold a kernel's tile."""
_WORK_OF_AN_ELEMENT = 10
_WORK_IN_ONE_PROOF = 50
_SMALLEST_SIZE = 16
"""A smaller setting is more often a window, a stride or an axis, which kernels may build in."""
Shape = tuple[int, ...]


class Trial(Struct):
    """What a model did at some sizes."""

    inputs: list[Shape]
    steps: list[list[Shape]]
    """The shapes that each operator saw."""
    work: int
    """How much there is to prove."""
    given: int = 0
    """The elements of its inputs and parameters."""
    has_product: bool = False
    failure: str = ""
    """At full size, this means that the model needs data, and was followed only so far."""

    def resembles(self, full: "Trial") -> bool:
        """An axis that shrank to one element would hide every fault along it."""
        if self.failure != full.failure or (self.failure and len(self.steps) < len(full.steps)):
            return False
        pairs = [(self.inputs, full.inputs)]
        pairs += zip(self.steps, full.steps) if len(self.steps) == len(full.steps) else ()
        return all(
            extent >= min(before, 2)
            for shapes, full_shapes in pairs
            for shape, full_shape in zip(shapes, full_shapes)
            for extent, before in zip(shape, full_shape)
        )


def _shapes(tree: Any) -> list[Shape]:
    return [tuple(it.shape) for it in tensors_in(tree)]


class _Placeless(TorchFunctionMode):
    """Even code that names a device must allocate nothing."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in ("cpu", "item") and args[0].is_meta:
            return args[0] if name == "cpu" else 1  # any value gives shapes to go on with
        if name == "to":
            args = ["meta" if isinstance(it, str | torch.device) else it for it in args]
        if "device" in kwargs:
            kwargs["device"] = "meta"
        return func(*args, **kwargs)


@contextmanager
def without_data() -> Iterator[None]:
    with torch.device("meta"), _Placeless():
        yield


class _Meter(TorchDispatchMode):
    """Adds up elements computed and products summed."""

    trial: Trial

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name, trial = func(*args, **kwargs or {}), func.overloadpacket.__name__, self.trial
        trial.steps.append(shapes := _shapes((result, args)))
        if not func.is_view:
            trial.work += _WORK_OF_AN_ELEMENT * max(map(math.prod, shapes), default=0)
        if name in ("mm", "bmm", "addmm", "baddbmm"):
            trial.work += result.numel() * args[-1].shape[-2]
            trial.has_product = True
        elif name == "convolution":
            trial.work += (args[0] if args[6] else result).numel() * math.prod(args[1].shape[1:])
            shapes.append((result.shape[1] // args[8],))  # the channels in a group
        elif name in ("cumsum", "cumprod", "logcumsumexp") and result.dim():
            trial.work += result.numel() * result.shape[args[1]] // 4
        elif name == "native_group_norm":
            shapes.append((args[4] // args[6],))
        elif "_pool" in name and "adaptive" not in name:
            window = args[1] if len(args[1]) > 1 else args[1] * (2 + ("3d" in name))
            trial.work += math.prod(shapes[0]) * math.prod(window) * _WORK_OF_AN_ELEMENT
        return result


def trial_of(namespace: dict[str, Any]) -> Trial:
    """Runs the namespace's `Model`. Raises whatever making it and its inputs raises."""
    with without_data(), torch.no_grad():
        model = (namespace.get("Model") or namespace["ModelNew"])(*namespace["get_init_inputs"]())
        inputs, meter = namespace["get_inputs"](), _Meter()  # type: ignore[no-untyped-call]
        trial = meter.trial = Trial(_shapes(inputs), [], 0)
        try:
            if "Model" in namespace:
                with meter:
                    outputs = _shapes(model(*inputs))
                # Proofs transfer between elements, so one that takes in everything costs most.
                row = sum(map(math.prod, trial.inputs)) // max(sum(map(math.prod, outputs)), 1)
                trial.work += row * _WORK_IN_ONE_PROOF
        except Exception as error:
            trial.failure = type(error).__name__
    trial.given = sum(map(math.prod, trial.inputs + _shapes(list(model.parameters()))))
    is_followed = trial.steps and not trial.failure
    trial.work += trial.given * (1 if is_followed else 4 * _WORK_OF_AN_ELEMENT)
    return trial


class _Search:
    def __init__(
        self, constants: Sizes, full: Trial, attempt: Callable[[Sizes], Trial | None]
    ) -> None:
        self.constants, self.full, self.attempt = constants, full, attempt
        self.sizes, self.current = dict(constants), full
        self.extents, self.innermost = set[str](), set[str]()
        """The constants that the inputs' shapes, and their last axes, depend on."""
        for name, size in constants.items():
            if size > 1 and (doubled := attempt(constants | {name: 2 * size})):
                pairs = [it for it in zip(doubled.inputs, full.inputs) if it[0] != it[1]]
                self.extents |= {name} if pairs else set()
                self.innermost |= {name for new, old in pairs if new[-1:] != old[-1:]}

    def _weight(self, name: str) -> float:
        """A batch's items are all alike, and kernels most often tile the last axis."""
        size = self.sizes[name]
        has_rows = self.full.has_product and all(len(it) <= 2 for it in self.full.inputs)
        if "batch" in name.lower() and not has_rows:
            return size * size
        return size * (0.3 if name in self.innermost else 1)

    def _take(self, changes: Sizes, is_better: Callable[[Trial], bool]) -> bool:
        trial = self.attempt(self.sizes | changes)
        if trial is None or not is_better(trial) or not trial.resembles(self.full):
            return False
        self.sizes, self.current = self.sizes | changes, trial
        return True

    def _steps_down(self, name: str, least: int) -> Iterator[Sizes]:
        """From the most awkward to the least."""
        size, others = self.sizes[name], {k: it for k, it in self.sizes.items() if k != name}
        twins = [other for other, it in others.items() if it == size]
        groups = [[name], *([name, it] for it in twins), *[[name, *twins]] * (len(twins) > 1)]

        def below(factor: int, ladder: tuple[int, ...] = _AWKWARD) -> Iterator[Sizes]:
            values = [factor * it for it in ladder if least <= factor * it < size]
            limited = [it for it in values if it <= 1.1 * _AWKWARD[0]]
            return (dict.fromkeys(group, it) for it in limited[:1] for group in groups)

        yield from below(1)
        yield from below(1, _BETWEEN)
        next_up = self.attempt(self.sizes | {name: size + 1})
        if next_up and next_up.resembles(self.full):
            return  # nothing ties it to another number
        for other, divisor in others.items():  # a number of groups or heads, perhaps
            if other not in self.extents and 1 < divisor < size and size % divisor == 0:
                for factor in dict.fromkeys([min(divisor, 3), min(divisor, 4), divisor]):
                    yield from (it | {other: factor} for it in below(factor))
        for factor in _FACTORS:
            yield from below(factor)
        for other, part in others.items():  # in proportion, as across a stride
            if part > 1 and size % part == 0 and 1 < (ratio := size // part) <= 8:
                yield from (it | {other: it[name] // ratio} for it in below(ratio))

    def lower(self, names: list[str], least: int, most_work: int, cost: str = "given") -> None:
        """A step at a time, the largest first. What does not lessen the `cost` is left alone."""
        stuck, is_fresh = set[str](), False
        while self.current.work > most_work:
            if not (movable := [it for it in names if it not in stuck and self.sizes[it] > least]):
                if not is_fresh:
                    return
                stuck, is_fresh = set(), False  # the others' steps may have freed them
            elif self.step(name := max(movable, key=self._weight), least, cost):
                is_fresh = bool(stuck)
            else:
                stuck.add(name)

    def step(self, name: str, least: int, cost: str = "given") -> bool:
        before = getattr(self.current, cost)
        steps = self._steps_down(name, least)
        return any(self._take(step, lambda trial: getattr(trial, cost) < before) for step in steps)

    def make_awkward(self, names: list[str]) -> None:
        self.lower(names, 3, _MOST_WORK)
        self.lower(names, 2, _MOST_WORK)
        self.lower(list(self.constants), 2, 5 * _MOST_WORK, "work")
        for name in names:  # what is small already must still be made awkward
            if self.sizes[name] == self.constants[name] and self.constants[name] % 4 == 0:
                self.step(name, 3)
        self._separate()

    def _separate(self) -> None:
        """Sizes that differ show up axes that were swapped."""
        most_work = 1.5 * max(self.current.work, _MOST_WORK)
        for name in sorted(self.sizes, key=self._weight, reverse=True):
            size, taken = self.sizes[name], [it for k, it in self.sizes.items() if k != name]
            if size != self.constants[name] and size in taken:
                near = [it for it in range(max(size - 6, 2), size + 7) if it not in taken]
                near = [it for it in near if it % 4]
                near.sort(key=lambda new: (new % 2 == 0, abs(new - size - 0.5)))
                any(self._take({name: new}, lambda trial: trial.work < most_work) for new in near)


class _RoundSearch(_Search):
    """Each size stays a divisor of what it was, and keeps its factors of two the longest."""

    def _steps_down(self, name: str, least: int) -> Iterator[Sizes]:
        size = self.sizes[name]
        twins = [other for other, it in self.sizes.items() if it == size]
        for factor in (*(it for it in range(3, 32, 2) if not size % it), 2):
            if not size % factor and size // factor >= least:
                yield from (dict.fromkeys(it, size // factor) for it in ([name], twins))


def shrunk(
    constants: Sizes,
    trial_at: Callable[[Sizes], Trial | None],
    budget: Budget,
    is_round: bool = False,
) -> Sizes:
    """The constants to change. `trial_at` gives None for sizes that are refused."""

    def attempt(sizes: Sizes) -> Trial | None:
        budget.check()
        return trial_at(sizes)

    if (full := attempt(constants)) is None:
        return {}
    search = (_RoundSearch if is_round else _Search)(constants, full, attempt)
    names = [k for k, it in constants.items() if it >= _SMALLEST_SIZE or k in search.extents]
    if is_round:
        search.lower(names, 2, _MOST_WORK_IF_ROUND)
    else:
        search.make_awkward(names)
    return {name: size for name, size in search.sizes.items() if size != constants[name]}
