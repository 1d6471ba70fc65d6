"""Calls one side on real tensors: the reference for the audit, and either side on a witness."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

from warpproof.audit import samples
from warpproof.check.context import Context
from warpproof.check.outputs import Pair
from warpproof.frontend.fake_gpu import pretend_gpu
from warpproof.frontend.torch import library_settings, objects, placement
from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.examples import Function, held_by, restoring, state_of
from warpproof.frontend.torch.python_state import Snapshot
from warpproof.graph.refs import source_of
from warpproof.ir.types import Lanes
from warpproof.subjects.calls import Given
from warpproof.tiles.nodes import Leaf, View

if TYPE_CHECKING:
    from warpproof.frontend.torch.concrete import RealHost

Values = Callable[[str, Tensor], Lanes | Tensor]
"""From an input's name and its example, to its elements."""


class _InDoubles(TorchDispatchMode):
    """Every operator computes in doubles, whatever types the code asks for."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares its slow import

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value.is_floating_point:
                return torch.double
            is_copied = isinstance(value, Tensor) and not (func.is_view or func._schema.is_mutable)
            return value.double() if is_copied and value.is_floating_point() else value

        args, kwargs = tree_map(widened, (args, kwargs or {}))
        result = func(*args, **kwargs)
        return widened(result)


@contextmanager
def _leaving_no_trace(function: Function) -> Iterator[None]:
    snapshot = Snapshot(function)
    reached = [*snapshot.tensors().values(), *held_by(function).values()]
    storages = {
        it.untyped_storage() for it in reached if torch._C._has_storage(it) and not it.is_meta
    }
    with ExitStack() as stack:
        for storage in storages:
            stack.callback(storage.copy_, storage.clone())
        stack.callback(snapshot.restore)
        stack.enter_context(restoring(function))
        stack.enter_context(library_settings.restored())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        yield


def call(
    given: Given,
    function: Function,
    side: int,
    values: Values,
    run: Callable[[Callable[[], Any]], Any],
    is_wide: bool = False,
    keep: Callable[[Any], Any] | None = None,
) -> dict[str, Any]:
    """Its outputs and gradients, and its inputs as it leaves them. `run` makes the call."""
    examples = given.examples

    def real(name: str, like: Any) -> Any:
        if not isinstance(like, Tensor):
            return like
        dtype = torch.double if is_wide and like.is_floating_point() else like.dtype
        data = like.detach() if name in examples.kept else torch.as_tensor(values(name, like))
        strides = like.contiguous().stride() if 0 in like.stride() else like.stride()
        return torch.empty_strided(like.shape, strides, dtype=dtype).copy_(data.reshape(like.shape))

    def seed(name: str, output: Tensor) -> Tensor:
        like = torch.empty(given.seeds[name].shape, dtype=output.dtype, device="meta")
        whole = torch.as_tensor(values(name, like)).to(output.dtype)
        return (
            whole.as_strided(*layout) if (layout := given.strides[name]) else whole.view_as(output)
        )

    def make() -> dict[str, Any]:
        with torch.set_grad_enabled(bool(variables)):
            found = objects.leaves("output", function(*passed))
        outputs = {
            f"grad_{name}": it for name, it in found.items() if f"grad_{name}" in given.seeds
        }
        if not (outputs and variables):
            return found
        seeds = [seed(name, output) for name, output in outputs.items()]
        placement.put_on_gpu(seeds)
        # Edges, since with tensors PyTorch would leave our pretence of a GPU while it runs.
        edges = (list(map(get_gradient_edge, it.values())) for it in (outputs, variables))
        flows = torch.autograd.grad(next(edges), next(edges), seeds, allow_unused=True)
        return found | {f"grad_{name}": flow for name, flow in zip(variables, flows)}

    with _leaving_no_trace(function):
        passed = arguments = examples.mapped(real)
        state = {name: state_of(function)[key] for name, key in examples.state_names[side].items()}
        for name, tensor in state.items():
            tensor.data = real(name, tensor)
        inputs = examples.named(arguments)
        placement.put_on_gpu([*inputs.values(), *state.values()])
        variables = given.variables(inputs, state)
        if examples.is_numpy and side == 0:
            passed = tree_map_only(Tensor, Tensor.numpy, arguments)
        found = inputs | state | copy_context().run(run, make)
        return {
            k: (keep or _flat)(tensor)
            for k, tensor in found.items()
            if isinstance(tensor, Tensor | np.ndarray | np.generic)
        }


def _refs(symbols: object) -> Lanes:
    """Those of an input."""
    if isinstance(symbols, Elements):
        return symbols.refs.ravel()
    assert isinstance(symbols, View)
    assert isinstance(symbols.node, Leaf)
    return np.asarray(symbols.node.refs(np.arange(symbols.node.length)))


def _flat(value: Any) -> Lanes:
    if isinstance(value, Tensor):
        value = (value.double() if value.is_floating_point() else value).detach().numpy()
    return np.array(value).ravel()


class Reference:
    """Runs PyTorch's or NumPy's own kernels on the audit's samples."""

    def __init__(
        self,
        function: Function,
        given: Given,
        context: Context,
        around: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.function, self.given, self.context, self.around = function, given, context, around
        self._runs: dict[tuple[int, bool], dict[str, Lanes]] = {}

    def elements(self, pair: Pair, sample: int, is_wide: bool) -> Lanes | None:
        if (sample, is_wide) not in self._runs:
            self._runs[sample, is_wide] = self._run(sample, is_wide)
        found = self._runs[sample, is_wide].get(pair.name)
        if found is None or len(found) != pair.array.length or pair.reference.unwritten.any():
            return None
        return np.asarray(found[pair.indices])

    def _run(self, sample: int, is_wide: bool) -> dict[str, Lanes]:
        def values(name: str, like: Tensor) -> Lanes:
            if not (refs := _refs(symbols := self.given.values[name])).size:
                return np.zeros(0)
            drawn = samples.values(
                refs, self.context.graph.sources[source_of(refs.item(0))], sample
            )
            return drawn if symbols.type.is_float else drawn.view(np.int64)

        def run(make: Callable[[], Any]) -> Any:
            mode = _InDoubles() if is_wide else nullcontext()  # type: ignore[no-untyped-call]
            with pretend_gpu(self.context.options.arch), mode:
                return make()

        with self.around():
            try:
                return call(self.given, self.function, 0, values, run, is_wide)
            except Exception:  # these inputs are outside its domain, or it needs its own types
                return {}


def simulated(
    given: Given, function: Function, side: int, values: Values, host: "RealHost", keep: Any = None
) -> dict[str, Any]:
    """`call`, with the side's kernels on the simulator. `host` then has its first fault."""

    def run(make: Callable[[], Any]) -> Any:
        with pretend_gpu(host.gpu.arch):
            return host.call(make)

    return call(given, function, side, values, run, keep=keep)
