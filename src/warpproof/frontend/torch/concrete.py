"""Runs host code on real tensors. PyTorch computes as usual, and the simulator runs the kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from warpproof.exec.record import Record
from warpproof.exec.setup import parameters
from warpproof.findings import Finding, Stop, Witness
from warpproof.frontend.torch import unwritten
from warpproof.frontend.torch.heap import describe
from warpproof.frontend.torch.launches import Binding, binding_for
from warpproof.frontend.torch.session import Session
from warpproof.frontend.torch.tuning import Tuning
from warpproof.ir.program import Program
from warpproof.ir.types import Lanes
from warpproof.launch.model import Array, Launch
from warpproof.simulator.arrays import Contents
from warpproof.simulator.data import Data
from warpproof.simulator.execution import Execution

Execute = Callable[[tuple[Array, ...], list[tuple[Program, Launch]], Data], Execution]


def witness_values(witness: Witness, name: str, like: Tensor) -> Lanes:
    """An input's elements. Those that the witness leaves open are zero."""
    own = witness.inputs.get(name, {})
    values = np.zeros(like.numel(), float if like.is_floating_point() else np.int64)
    values[list(own)] = [float(it) if isinstance(it, str) else it for it in own.values()]
    return values


class _Allocations(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.marked: WeakSet[UntypedStorage] = WeakSet()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.overloadpacket.__name__ in unwritten.ALLOCATING and not result.is_meta:
            unwritten.fill(result.untyped_storage())
            # A narrow integer may well have such a value.
            if result.element_size() > (1 if result.is_floating_point() else 2):
                self.marked.add(result.untyped_storage())
        return result


class _RealBinding(Binding):
    host: "RealHost"

    def array(self, tensor: Tensor, shape: tuple[int, ...]) -> Array:
        type = describe("", tensor).type
        kind = "inout" if tensor.untyped_storage() in self.host.allocations.marked else "in"
        return Array("", "u8" if type == "pred" else type, tensor.element_size(), shape, kind)

    def run(self, program: Program, launch: Launch) -> None:
        host, given = self.host, {}
        parameters.check_launch(program, launch)
        for storage, (array, _) in self.arrays.items():
            data = unwritten.bytes_of(storage)[: array.length * array.width]
            bits = data.clone().numpy().view(f"<u{array.width}")
            given[array.name] = Contents(bits, host.unwritten(storage, bits))
        arrays = tuple(array for array, _ in self.arrays.values())
        execution = host.execute(arrays, [(program, launch)], Data(given=given))
        for storage, (array, _) in self.arrays.items():
            if len(written := execution.written(array.name)):
                new, bits = execution.contents(array.name, written), given[array.name].bits.copy()
                bits[written] = new.bits
                if new.is_unwritten is not None:
                    bits[written[new.is_unwritten]] = unwritten.marker(array.width)
                    host.allocations.marked.add(storage)
                unwritten.bytes_of(storage)[: bits.nbytes] = torch.from_numpy(bits.view(np.uint8))
        host.fault = host.fault or execution.finding
        if execution.finding and not execution.has_finished:
            raise Stop.of(execution.finding)


class RealHost(Session):
    def __init__(self, record: Record, arch: str, tuning: Tuning, execute: Execute) -> None:
        super().__init__(record, "the function", arch, tuning)
        self.execute, self.allocations = execute, _Allocations()
        self.fault: Finding | None = None
        """The first. After a race, the host code goes on."""

    def modes(self) -> AbstractContextManager[object]:
        return self.allocations

    def unwritten(self, storage: UntypedStorage, bits: Lanes) -> Lanes | None:
        is_known = storage in self.allocations.marked and bits.itemsize > 1
        return bits == unwritten.marker(bits.itemsize) if is_known else None

    def first_unwritten(self, tensor: Tensor) -> int | None:
        """A flat index."""
        data = tensor.detach().contiguous().clone().reshape(-1).view(torch.uint8).numpy()
        found = self.unwritten(tensor.untyped_storage(), data.view(f"<u{tensor.element_size()}"))
        return int(np.argmax(found)) if found is not None and found.any() else None


binding_for.register(RealHost, _RealBinding)
