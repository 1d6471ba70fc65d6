"""Runs host code on real tensors, with its kernels simulated, and keeps a tape of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace
from torch import Tensor, UntypedStorage
from torch._C import DispatchKey
from torch._library import custom_ops
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from warpproof.exec.record import Record
from warpproof.findings import Stop
from warpproof.frontend.torch import overlaps
from warpproof.frontend.torch.concrete import RealBinding, RealHost, Stores, simulated
from warpproof.frontend.torch.fake_cuda import run_custom
from warpproof.frontend.torch.launches import Fields, Launched, Manner, Tiled, Used, binding_for
from warpproof.frontend.torch.likeness import Operator, has_kernel, tensors_in
from warpproof.frontend.torch.session import Session, untraced
from warpproof.frontend.torch.torch_cuda import gpu_of
from warpproof.frontend.torch.tuning import Tuning
from warpproof.graph.build import Graph
from warpproof.ir.destinations import stored_through
from warpproof.runtime.budget import Budget
from warpproof.suites.comparisons import Looks
from warpproof.suites.draws import Draw, Draws, generator_state
from warpproof.suites.tape import Replay, Slot, Step, Tape, is_plain, restored

_COMPOSITE = DispatchKey.CompositeImplicitAutograd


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
        is_custom = func.namespace not in ("aten", "profiler") and func.name() in custom_ops.OPDEFS
        if is_custom and all(map(is_plain, tensors_in((args, kwargs)))):
            with self:
                return run_custom(func, args, kwargs or {})
        with torch._C.DisableTorchFunction():  # to which autograd's own calls would look like ours
            has = partial(has_kernel, func)
            if func.namespace == "aten" and has(_COMPOSITE) and not has(DispatchKey.CPU):
                with self:  # under `inference_mode`, where even a `reshape` that copies comes whole
                    return func._op_dk(_COMPOSITE, *args, **(kwargs or {}))
            return self.host.operator(func, args, kwargs or {})


class Recorder(RealHost):
    def __init__(self, arch: str, budget: Budget) -> None:
        record = Record(Graph(is_bitwise=True), budget)
        super().__init__(record, arch, Tuning(), simulated(gpu_of(arch), budget))
        self.tape, self._draws = Tape(), Draws()
        self.looks = Looks(self.tape, self.place_of)
        self.passes_over_configs = True

    @contextmanager
    def modes(self) -> Iterator[None]:
        with self.allocations, _Operators(self):
            yield
        self.looks.settle()

    def operator(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        name, tensors = operator.overloadpacket.__name__, tensors_in((args, kwargs))
        is_view = operator.is_view or torch.Tag.inplace_view in operator.tags or name == "set_"
        if (is_view and name != "resize_") or Session.current is not self:
            return operator(*args, **kwargs)
        if not all(map(is_plain, tensors)):
            result = operator(*args, **kwargs)
            with untraced():
                self._note_read(list(filter(is_plain, tensors)))
                self.lose_sight_of(tensors_in(result), f"`{name}` is given a special tensor")
            return result
        with untraced():
            self.name_draws(tensors)
            slots = tree_map_only(Tensor, self.tape.slot, (args, kwargs))
            changed = overlaps.written_operands(operator, args, kwargs)
            changed += tensors_in(args[3:5]) if "batch_norm" in name and "back" not in name else []
            is_random = torch.Tag.nondeterministic_seeded in operator.tags
            state = generator_state(kwargs) if is_random else 0
        result = operator(*args, **kwargs)
        with untraced():
            if is_random:
                self._note_draws(state, operator, args, kwargs, result)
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
            if is_plain(it) and not self.tape.knows(it)
        }

        def redo(replay: Replay) -> None:
            args, kwargs = restored(replay, slots)
            tensors = tensors_in(operator(*args, **kwargs))
            for at, slot in made.items():
                replay.bind(slot, tensors[at])

        if writes := _numbers(made, list(map(self.tape.slot, changed))):
            self.tape.steps.append(Step(_numbers(slots), writes, redo, self.location()))

    def _note_draws(
        self, state: int, operator: Operator, args: Any, kwargs: Any, result: Any
    ) -> None:
        is_in_place = operator._schema.is_mutable
        for tensor in filter(is_plain, tensors_in(result)):
            draw = self._draws.note(state, operator, args, kwargs, tensor)
            if not draw.is_input:
                self._note_read(tensors_in((args[is_in_place:], kwargs)))
            slot = self.tape.slot(tensor) if is_in_place else self.tape.fresh(tensor)
            redo = partial(_drawn, slot, draw, is_in_place)
            step = Step(_numbers([slot] * is_in_place), _numbers(slot), redo, self.location())
            step.draw = draw if draw.is_input else None
            step.is_data = not draw.is_input and tensor.is_floating_point()
            self.tape.steps.append(step)
            self._draws.by_storage[slot.storage] = draw

    def name_draws(self, tensors: list[Tensor]) -> None:
        """By the variable that holds one when it is first used."""
        for tensor in tensors if self._draws.by_storage else ():
            draw = self._draws.by_storage.get(self.tape.slot(tensor).storage)
            if draw and not draw.name:
                draw.name = self.name_of(tensor) or ""

    def _note_looks(self, operator: Operator, name: str, args: Any, result: Any) -> None:
        tensors, draws = tensors_in(args), self._draws.by_storage
        if name in ("allclose", "equal") and result:
            self.looks.note_match(tensors[:2])
        elif name == "index":
            self._note_read([it for it in tensors[1:] if it.dtype in (torch.bool, torch.uint8)])
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}:
            self._note_read(tensors)
        elif isinstance(result, Tensor) and is_plain(result) and tensors:
            self.looks.note_operator(name, tensors, result)
            first, made = (self.tape.slot(it).storage for it in (tensors[0], result))
            if name in ("clone", "_to_copy") and first in draws:
                draws[made] = draws[first]

    def _note_read(self, tensors: list[Tensor]) -> None:
        if tensors:
            self.looks.note_read(tensors)

    def looks_at(self, tensor: Tensor, how: str) -> None:
        with untraced():
            if is_plain(tensor):
                self.looks.note_read([tensor], is_harmless=how == "shown")
                self.lose_sight_of([tensor] * (how == "shared"), "NumPy may have changed a tensor")

    def lose_sight_of(self, tensors: list[Tensor], reason: str) -> None:
        def redo(_: Replay) -> None:
            raise Stop("unsupported", reason)

        if storages := _numbers([self.tape.slot(it) for it in tensors if is_plain(it)]):
            self.tape.steps.append(Step(storages, storages, redo, self.location()))

    def note_launch(self, call: Launched, writes: frozenset[int]) -> None:
        """`call` has slots in the place of its tensors."""
        self.looks.note_work()
        self.tape.launches += 1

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
        written = _numbers(list(map(self.host.tape.slot, self._written)))
        self.host.note_launch(slotted, written | _numbers(self._may_write(slotted)))
        return used

    def _may_write(self, call: Launched) -> list[Slot]:
        """On other inputs it may store where it now does not."""
        if any(isinstance(it, Fields) for it in call.arguments):  # whose numbers may be addresses
            return call.held(Slot)
        pointers = {at for at, it in enumerate(call.arguments) if isinstance(it, Slot | Tiled)}
        found = stored_through(self.program(call.module, call.entry), pointers)
        if found is not None:
            call = replace(call, arguments=[call.arguments[at] for at in found], manner=Manner())
        return call.held(Slot)

    def store(self, storage: UntypedStorage, stores: Stores) -> None:
        super().store(storage, stores)
        self._written += [self.arrays[storage][1]] * bool(len(stores.indices))


binding_for.register(Recorder, _Binding)
