"""Runs host code on real tensors, with its kernels simulated, and keeps a tape of it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._library import custom_ops
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from warpproof.exec.record import Record
from warpproof.findings import Location, Range, Stop
from warpproof.frontend.torch import overlaps
from warpproof.frontend.torch.concrete import RealBinding, RealHost, Stores, simulated
from warpproof.frontend.torch.fake_cuda import run_custom
from warpproof.frontend.torch.frames import is_users, stack_from
from warpproof.frontend.torch.launches import Launched, Used, binding_for
from warpproof.frontend.torch.likeness import Operator, tensors_in
from warpproof.frontend.torch.session import Session, untraced
from warpproof.frontend.torch.torch_cuda import gpu_of
from warpproof.frontend.torch.tuning import Tuning
from warpproof.graph.build import Graph
from warpproof.runtime.budget import Budget
from warpproof.suites.comparisons import Comparison, are_near, comparing_frame, statement
from warpproof.suites.tape import Draw, Replay, Slot, Step, Tape, restored

_MEASURING = frozenset(
    ["abs", "max", "amax", "mean", "sum", "lt", "le", "all", "_to_copy", "clone"]
)


def _limits(operator: Operator, name: str, args: Any, kwargs: Any) -> tuple[bool, Range | None]:
    """Whether it draws each element apart from the others, and from which range."""
    given = dict(zip((it.name for it in operator._schema.arguments), args)) | kwargs
    if name in ("randn", "randn_like", "normal_"):
        return True, None
    if name in ("rand", "rand_like", "uniform_"):
        return True, (given.get("from", 0), given.get("to", 1))
    if name in ("randint", "randint_like") and isinstance(given["high"], int):
        return True, (given.get("low", 0), given["high"] - 1)
    return False, None


def _is_plain(tensor: Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_meta)
    return type(tensor) in (Tensor, torch.nn.Parameter) and is_dense and not tensor.is_neg()


def _numbers(*slots: Any) -> frozenset[int]:
    return frozenset(it.storage for it in tree_leaves(slots) if isinstance(it, Slot))


class _Operators(TorchDispatchMode):
    def __init__(self, host: "Recorder") -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.host = host

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares its slow import

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace not in ("aten", "profiler") and func.name() in custom_ops.OPDEFS:
            with self:
                return run_custom(func, args, kwargs or {})
        with torch._C.DisableTorchFunction():  # to which autograd's own calls would look like ours
            return self.host.operator(func, args, kwargs or {})


class Recorder(RealHost):
    def __init__(self, arch: str, budget: Budget) -> None:
        record = Record(Graph(is_bitwise=True), budget)
        super().__init__(record, arch, Tuning(), simulated(gpu_of(arch), budget))
        self.tape, self.launches = Tape(), 0
        self.comparisons: list[Comparison] = []
        self.reads: list[tuple[int, list[Slot]]] = []
        """What host code has looked at, and may have gone by, after so many steps."""
        self._frame: FrameType | None = None
        self._frames_reads: list[tuple[int, list[Slot]]] = []
        """The last comparing function, and what it read."""
        self._differences: dict[int, tuple[Comparison, bool]] = {}
        """For a storage, the two tensors whose distance it holds, and whether that is a size."""
        self._draws: dict[int, Draw] = {}
        self.passes_over_configs = True

    @contextmanager
    def modes(self) -> Iterator[None]:
        with self.allocations, _Operators(self):
            yield
        self._frame = None

    def operator(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        name, tensors = operator.overloadpacket.__name__, tensors_in((args, kwargs))
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags or name == "set_"
        if (is_view and name != "resize_") or Session.current is not self:
            return operator(*args, **kwargs)
        if not all(map(_is_plain, tensors)):
            result = operator(*args, **kwargs)
            with untraced():
                self.note_read(list(filter(_is_plain, tensors)))
                self.lose_sight_of(tensors_in(result), f"`{name}` is given a special tensor")
            return result
        with untraced():
            self.name_draws(tensors)
            slots = tree_map_only(Tensor, self.tape.slot, (args, kwargs))
            changed = overlaps.written_operands(operator, args, kwargs)
            changed += tensors_in(args[3:5]) if "batch_norm" in name and "back" not in name else []
        result = operator(*args, **kwargs)
        with untraced():
            if torch.Tag.nondeterministic_seeded in operator.tags:
                self._note_draw(operator, name, args, kwargs, result)
            else:
                self._note_step(operator, slots, changed, result)
                self._note_looks(operator, name, args, result)
        return result

    def _note_step(
        self, operator: Operator, slots: Any, changed: list[Tensor], result: Any
    ) -> None:
        results = enumerate(tensors_in(result))
        made = {
            at: self.tape.fresh(it)
            for at, it in results
            if _is_plain(it) and not self.tape.knows(it)
        }

        def redo(replay: Replay) -> None:
            args, kwargs = restored(replay, slots)
            tensors = tensors_in(operator(*args, **kwargs))
            for at, slot in made.items():
                replay.bind(slot, tensors[at])

        if writes := _numbers(made, list(map(self.tape.slot, changed))):
            self.tape.steps.append(Step(_numbers(slots), writes, redo, self.location()))

    def _note_draw(
        self, operator: Operator, name: str, args: Any, kwargs: Any, result: Any
    ) -> None:
        is_input, limits = _limits(operator, name, args, kwargs)
        is_in_place = operator._schema.is_mutable
        if not is_input:  # a permutation or a dropout's mask, say
            self.note_read(tensors_in((args[is_in_place:], kwargs)))
        for tensor in tensors_in(result):
            slot = self.tape.slot(tensor) if is_in_place else self.tape.fresh(tensor)
            draw = Draw(tensor.detach().clone(memory_format=torch.contiguous_format), limits)
            redo = partial(_drawn, slot, draw, is_in_place)
            reads, location = _numbers([slot] * is_in_place), self.location()
            self.tape.steps.append(
                Step(reads, _numbers(slot), redo, location, draw if is_input else None)
            )
            self._draws[slot.storage] = draw

    def name_draws(self, tensors: list[Tensor]) -> None:
        """By the variable that holds one when it is first used."""
        for tensor in tensors if self._draws else ():
            number = self.tape.slot(tensor).storage
            if (draw := self._draws.get(number)) and not draw.name:
                draw.name = self.name_of(tensor) or ""

    def _note_looks(self, operator: Operator, name: str, args: Any, result: Any) -> None:
        tensors = tensors_in(args)
        if name in ("allclose", "equal") and result:
            self._compare(tensors[:2], is_claimed=True)
        if name == "index":
            self.note_read([it for it in tensors[1:] if it.dtype in (torch.bool, torch.uint8)])
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}:
            self.note_read(tensors)
        elif isinstance(result, Tensor) and _is_plain(result) and tensors:
            self._follow(name, tensors, self.tape.slot(result).storage)

    def _follow(self, name: str, operands: list[Tensor], result: int) -> None:
        """Keeps track of `(a - b).abs().max()`."""
        first = self.tape.slot(operands[0]).storage
        self._differences.pop(result, None)
        if name in ("clone", "_to_copy") and first in self._draws:
            self._draws[result] = self._draws[first]
        if name == "sub" and len(operands) == 2 and first != result:
            if found := self._comparison(operands, False):
                self._differences[result] = found, False
        elif name in _MEASURING and (known := self._differences.get(first)):
            self._differences[result] = known[0], known[1] or name == "abs"

    def _comparison(self, pair: list[Tensor], is_claimed: bool) -> Comparison | None:
        if not (self.launches and all(map(_is_plain, pair)) and are_near(*pair)):
            return None
        first, second = map(self.tape.slot, pair)
        return Comparison((first, second), len(self.tape.steps), self._caller(), is_claimed)

    def _caller(self) -> Location:
        """The line that asks for a comparison, and not one inside a helper."""
        found = comparing_frame()
        frames = filter(is_users, stack_from(found[0].f_back if found else sys._getframe()))
        return self.place_of(next(frames, None))

    def _compare(self, pair: list[Tensor], is_claimed: bool) -> None:
        if found := self._comparison(pair, is_claimed):
            self.comparisons.append(found)

    def note_read(self, tensors: list[Tensor], is_harmless: bool = False) -> None:
        if not tensors:
            return
        read = len(self.tape.steps), list(map(self.tape.slot, tensors))
        if found := comparing_frame():
            if found[0] is not self._frame:
                self._frame, self._frames_reads = found[0], []
                self._compare(found[1], is_claimed=True)
            self._frames_reads.append(read)
            return
        if (known := self._differences.get(read[1][0].storage)) and known[1]:
            known[0].is_claimed |= statement() == "assert"
            self.comparisons += [known[0]] * (known[0] not in self.comparisons)
        elif not (is_harmless or statement()):
            self.reads.append(read)

    def looks_at(self, tensor: Tensor, how: str) -> None:
        with untraced():
            if _is_plain(tensor):
                self.note_read([tensor], is_harmless=how == "shown")
                self.lose_sight_of([tensor] * (how == "shared"), "NumPy may have changed a tensor")

    def lose_sight_of(self, tensors: list[Tensor], reason: str) -> None:
        def redo(_: Replay) -> None:
            raise Stop("unsupported", reason)

        if storages := _numbers([self.tape.slot(it) for it in tensors if _is_plain(it)]):
            self.tape.steps.append(Step(storages, storages, redo, self.location()))

    def note_launch(self, call: Launched, written: list[Tensor]) -> None:
        """`call` has slots in the place of its tensors."""
        if (found := comparing_frame()) and found[0] is self._frame:  # which does more than compare
            self.reads += self._frames_reads
        self.launches += 1
        writes = _numbers(list(map(self.tape.slot, written)))

        def redo(replay: Replay) -> None:
            call.mapped(Slot, replay.__getitem__).again()

        self.tape.steps.append(
            Step(_numbers(call.held(Slot)), writes, redo, self.location(), is_launch=True)
        )


def _drawn(slot: Slot, draw: Draw, is_in_place: bool, replay: Replay) -> None:
    values = replay.inputs.get(draw, draw.example)
    if is_in_place:
        replay[slot].copy_(values)
    else:
        replay.bind(slot, values.clone())


class _Binding(RealBinding):
    host: Recorder

    def make(self, call: Launched) -> Used:
        self._written: list[Tensor] = []
        self.host.name_draws(call.held(Tensor))
        slotted = call.mapped(Tensor, self.host.tape.slot)
        used = super().make(call)
        self.host.note_launch(slotted, self._written)
        return used

    def store(self, storage: UntypedStorage, stores: Stores) -> None:
        super().store(storage, stores)
        self._written += [self.arrays[storage][1]] * bool(len(stores.indices))


binding_for.register(Recorder, _Binding)
